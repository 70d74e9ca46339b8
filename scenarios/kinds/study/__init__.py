"""Simulation studies: a grid of settings crossed with methods, all on the same simulated data."""

from scenarios.kinds.study.simulated import Study

SCENARIOS = {"study": Study}
