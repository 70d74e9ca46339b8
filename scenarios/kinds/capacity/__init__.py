"""Capacity planning: what a network of wards does with its beds, and how many it needs."""

from scenarios.kinds.capacity.simulated import CapacityScenario

SCENARIOS = {"capacity": CapacityScenario}
