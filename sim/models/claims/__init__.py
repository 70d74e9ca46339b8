"""The hidden-state model of a claims cohort."""
