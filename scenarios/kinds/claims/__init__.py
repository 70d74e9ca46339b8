"""Claims cohorts: recovering a known one, and fitting a user's."""

from scenarios.kinds.claims.fitting import FitClaims
from scenarios.kinds.claims.scenario import ClaimsScenario

SCENARIOS = {"claims": ClaimsScenario, "fit_claims": FitClaims}
