"""Mortality prediction from claims, after Krasowski et al. (2022)."""
