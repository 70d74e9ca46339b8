"""Simulation studies: their grids and trials, running them, and what stands out in their results."""
