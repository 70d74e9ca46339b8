"""Claims cohorts: recovering a known one, and fitting a user's."""

from scenarios.kinds.claims.fitted import FitClaims
from scenarios.kinds.claims.simulated import ClaimsScenario

SCENARIOS = {"claims": ClaimsScenario, "fit_claims": FitClaims}
