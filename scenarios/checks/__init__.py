"""Checks against a truth, and the performance measures on which they rest."""
