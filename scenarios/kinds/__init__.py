"""A module per kind of scenario, found by its name."""
