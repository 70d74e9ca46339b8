"""The keys of kind `fit_hospital`."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from estimators.network.options import NetworkOptions
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.hospital.report import fitted_outcome
from scenarios.planning.backtest.twin import backtest_hospital
from scenarios.report.outcome import Outcome
from sim.core.clock import Clock
from sim.models.wards.beds import BedCount


class FitHospital(FitScenario):
    """Fit a network of wards to an extract of ward stays, back-test it, and write a plan from it."""

    main_table: ClassVar[str] = "visits"
    kind: Literal["fit_hospital"] = "fit_hospital"
    """The kind of scenario."""
    title: str = "A twin of the hospital"
    """The report's heading."""
    fit: NetworkOptions = NetworkOptions()
    """The options of the fit."""
    beds: dict[str, BedCount] = Field(default_factory=dict)
    """Each ward's beds, for the forecast and the plan. A ward that is not listed has unlimited beds."""

    def columns(self) -> list[str]:
        return []

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        twin = backtest_hospital(
            tables["visits"], beds=self.beds, options=self.fit, clock=clock, rng=self.seed, runner=runner
        )
        return fitted_outcome(twin, self.beds)
