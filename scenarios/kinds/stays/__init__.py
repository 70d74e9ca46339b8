"""Phase-type stays and target compliance."""

from scenarios.kinds.stays.fitting import FitStays
from scenarios.kinds.stays.scenario import StaysScenario

SCENARIOS = {"stays": StaysScenario, "fit_stays": FitStays}
