"""The simulator of claims cohorts."""
