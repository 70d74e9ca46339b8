"""The simulator of patient flow: from one unlimited ward to a network with queues and blocking."""

from sim.wards.tables import simulate_network, simulate_stays

__all__ = ["simulate_network", "simulate_stays"]
