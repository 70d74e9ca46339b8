"""The simulator of patient flow: from one unlimited ward to a network with queues and blocking."""

from sim.wards.process import NetworkProcess
from sim.wards.simulate import simulate_network, simulate_stays

__all__ = ["NetworkProcess", "simulate_network", "simulate_stays"]
