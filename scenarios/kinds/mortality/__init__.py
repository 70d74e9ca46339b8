"""Mortality prediction from claims: on a simulated cohort, and on a user's files."""

from scenarios.kinds.mortality.fitted import FitMortalityScenario
from scenarios.kinds.mortality.simulated import MortalityScenario

SCENARIOS = {"mortality": MortalityScenario, "fit_mortality": FitMortalityScenario}
