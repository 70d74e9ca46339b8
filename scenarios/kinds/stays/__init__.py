"""Lengths of stay and target compliance."""

from scenarios.kinds.stays.fitted import FitStays
from scenarios.kinds.stays.simulated import StaysScenario

SCENARIOS = {"stays": StaysScenario, "fit_stays": FitStays}
