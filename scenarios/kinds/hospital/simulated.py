"""The keys of kind `hospital`."""

from collections.abc import Mapping
from typing import Literal

import pandas as pd
from pydantic import Field

from estimators.network.estimator import fit_network
from estimators.network.options import NetworkOptions
from scenarios.checks import hospital_recovery
from scenarios.checks.measuring import converged
from scenarios.execution.runner import Runner
from scenarios.kinds.hospital.report import recovery_outcome
from scenarios.recovery import RecoveryScenario
from scenarios.report.outcome import Outcome
from sim.core.streams import Streams
from sim.models.wards.network import Network
from sim.wards.extract import simulate_extract


class HospitalScenario(RecoveryScenario):
    """Simulate a hospital's extract of ward stays, fit it again, and check that the fit finds the truth."""

    kind: Literal["hospital"] = "hospital"
    """The kind of scenario."""
    title: str = "Does the fit of a hospital find the truth?"
    """The report's heading."""
    model: Network
    """The true hospital."""
    days: int = Field(730, ge=1)
    """The days that each extract covers."""
    warm_up: int = Field(90, ge=0)
    """The days for which the hospital runs first. Patients who are still in on day 0 are in the extract."""
    fit: NetworkOptions = NetworkOptions()
    """The options of the fit."""

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return {"visits": simulate_extract(self.model, days=self.days, warm_up=self.warm_up, rng=streams)}

    def truth(self) -> Mapping[str, float]:
        return hospital_recovery.true_values(self.model, self.days)

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        fit = converged(fit_network(tables["visits"], holidays=self.fit.holidays, drift=self.fit.drift))
        return hospital_recovery.estimates(fit, self.model, self.days)

    def run(self, runner: Runner) -> Outcome:
        return recovery_outcome(self.recover(runner), self.model, self.days)
