"""Tests a fitted hospital against its own past."""
