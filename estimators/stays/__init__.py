"""Fitting stays: a choice among families of laws."""
