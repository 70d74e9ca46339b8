"""A programme with limited places, run inside a simulated cohort, and what evaluations of it would find."""
