"""Kind `fit_stays`: fit a file of stays, and report compliance and targets."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import pandas as pd
from pydantic import Field

from estimators.evaluation.stay_figures import summarise_stays
from estimators.stays.estimator import NoStayModel, fit_as_asked
from estimators.stays.options import StayOptions
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.stays.report.fit import FitReport
from scenarios.report.outcome import Outcome
from sim.core.clock import Clock
from sim.core.spec import Positive


class FitStays(FitScenario):
    """Fit a file of stays, and report the mean stay, exits and targets."""

    main_table: ClassVar[str] = "stays"
    optional_columns: ClassVar[tuple[str, ...]] = ("entry", "max_los")
    kind: Literal["fit_stays"] = "fit_stays"
    """What kind of scenario this is."""
    title: str = "Length of stay"
    """The report's heading."""
    fit: StayOptions = StayOptions()
    """Which model to fit. By default the best of every family."""
    targets: Positive | dict[str, Positive] | None = None
    """A target stay in days, for all exits or by exit. With whole nights, 3 means 3 nights or fewer."""
    compliance: float = Field(0.95, gt=0, lt=1)
    """The share of patients for which the target that they would meet is worked out."""

    def columns(self) -> list[str]:
        return self.fit.columns()

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        stays = tables["stays"]
        runner.step("Fitting the model")
        fit = None
        no_model = ""
        try:
            fit = fit_as_asked(stays, self.fit, clock, self.seed)
        except NoStayModel as error:
            no_model = error.problem
        runner.step("Working out the figures")
        figures = summarise_stays(
            stays,
            fit.model if fit else None,
            targets=self.targets,
            compliance=self.compliance,
            recorded=self.fit.recorded,
        )
        return FitReport(stays, self.fit.recorded, figures, self.compliance, fit, no_model).outcome()
