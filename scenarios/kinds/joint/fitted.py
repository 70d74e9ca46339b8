"""Kind `fit_joint`: the joint model of a user's files."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import pandas as pd
from pydantic import Field

from estimators.core.fit import Fit
from estimators.core.tables import People
from estimators.joint.accuracy import predicted_risks
from estimators.joint.bayes import fit_joint_bayes
from estimators.joint.data import JointData
from estimators.joint.estimator import compare_associations, fit_joint, fit_separate
from estimators.joint.example import ExamplePerson
from estimators.joint.options import JointOptions
from estimators.joint.residuals import residuals_of
from estimators.joint.summaries import hazard_ratios, window_in
from scenarios.checks.check import Check
from scenarios.checks.joint_fit import agreement
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.joint.report import fit as report
from scenarios.kinds.joint.report.simulation import example_section
from scenarios.report.fits import fit_section
from scenarios.report.outcome import KeyFigure, Outcome, Section
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive
from sim.core.streams import Streams
from sim.models.joint.model import JointModel

COMPARE_UP_TO = 20_000
"""With more people, or more than one marker, the other associations are fitted only if asked for."""


class JointFitScenario(FitScenario):
    """Fits markers jointly with death or with competing events, from a user's files."""

    main_table: ClassVar[str] = "measurements"
    optional_columns: ClassVar[tuple[str, ...]] = ("cause",)
    detection_limits: ClassVar[bool] = True
    kind: Literal["fit_joint"] = "fit_joint"
    """The kind of scenario."""
    title: str = "A marker and survival"
    """The report's title."""
    fit: JointOptions = Field(default_factory=JointOptions)
    """The options of the fit."""
    landmark: NonNegative | None = None
    """The time of the predictions that are scored on the fitted people. By default, mid follow-up."""
    horizon: Positive | None = None
    """The time that those predictions are for."""
    compare: bool | None = None
    """Whether to rank other associations by AIC. By default yes, for one marker and up to 20,000 people."""
    bayesian: bool = False
    """Whether to add the Bayesian fit."""
    per_person: bool = False
    """Whether to write each person's random effects and residuals, in private files."""
    example: ExamplePerson | None = None
    """An invented person, for whom the report shows predictions."""
    time_unit: str = ""
    """The unit of time, for the axes, if the files do not say."""

    def columns(self) -> list[str]:
        return self.fit.columns()

    def covariates(self) -> list[str]:
        return [] if self.fit.names_markers else self.columns()

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        given = (tables["measurements"], tables["people"])
        clock = clock if clock.unit or not self.time_unit else Clock.parse(self.time_unit)
        streams = Streams(self.seed)
        runner.step("Fitting the joint model")
        fit = fit_joint(*given, clock=clock, **dict(self.fit))
        runner.step("Fitting the separate analyses")
        separate = fit_separate(*given, **dict(self.fit))
        model = fit.model
        data = JointData.for_model(model, given[0], People.read(given[1])).complete(model.covariates)
        ratios = hazard_ratios(fit)
        parts = _Parts(report.ratio_figures(ratios, model))
        parts.tables["separate"] = separate.table().reset_index()

        runner.step("Comparing the model with the data")
        parts.sections.append(_agreement_section(model, data, clock, streams))
        if len(ratios) and fit.converged and separate.converged:
            parts.sections.append(report.side_by_side(fit, separate))
            parts.summary["p_value"] = fit.compare_lr_test(separate)[1]
            parts.figures.append(report.test_figure(parts.summary["p_value"]))
        self._add_accuracy(parts, fit, separate, data)
        residuals = residuals_of(model, data, streams)
        parts.sections.append(report.residuals_section(residuals, clock.describe()))
        private = {f"private-{name}": table for name, table in residuals._asdict().items() if self.per_person}
        if self.example:
            outlooks = self.example.outlooks(model, separate.model, streams)
            parts.sections.append(example_section(self.example, model, outlooks, clock.describe()))
            parts.tables["example"] = outlooks.table
        self._add_other_fits(parts, fit, given, runner)
        return Outcome(
            report.answer(fit, ratios, data),
            fit.table().reset_index(),
            [*parts.sections, fit_section(fit)],
            parts.figures,
            parts.tests,
            tables=parts.tables | private,
            fit=fit,
            summary=parts.summary,
            private=[f"{name}.csv" for name in private],
        )

    def _add_accuracy(
        self, parts: "_Parts", fit: Fit[JointModel], separate: Fit[JointModel], data: JointData
    ) -> None:
        landmark, horizon = window_in(data, self.landmark, self.horizon)
        try:
            joint = predicted_risks(fit.model, data, landmark, horizon)
            alone = predicted_risks(separate.model, data, landmark, horizon)
        except InputError as error:
            if self.landmark is not None or self.horizon:
                raise
            parts.sections.append(report.unscored_section(error))
            return
        causes = list(fit.model.all_causes)
        scores = {cause: (joint[cause].accuracy(), alone[cause].accuracy()) for cause in causes}
        parts.sections.append(report.accuracy_section(scores, landmark, horizon))
        parts.figures += report.auc_figures(scores, landmark, horizon)
        overall = joint[None].accuracy().metrics
        parts.summary["accuracy"] = {"landmark": landmark, "horizon": horizon, **overall}
        if len(causes) > 1:
            parts.summary["accuracy"]["causes"] = {cause: dict(scores[cause][0].metrics) for cause in causes}

    def _add_other_fits(
        self, parts: "_Parts", fit: Fit[JointModel], given: tuple[pd.DataFrame, pd.DataFrame], runner: Runner
    ) -> None:
        is_small = fit.nobs <= COMPARE_UP_TO and len(fit.model.all_markers) == 1
        if self.compare or (self.compare is None and is_small):
            runner.step("Fitting the other associations")
            ranking = compare_associations(*given, **dict(self.fit))
            parts.sections.append(report.ranking_section(ranking))
            parts.tables["associations"] = ranking.reset_index()
        if self.bayesian:
            runner.step("Sampling the posterior")
            posterior = fit_joint_bayes(*given, rng=Streams(self.seed), **dict(self.fit))
            parts.sections.append(report.posterior_section(posterior))
            parts.tables["posterior"] = posterior.table().reset_index()
            parts.tests.append(Check.near("The chains converged", posterior.converged, 1))


class _Parts:
    """The parts of an outcome, as they are gathered."""

    def __init__(self, figures: list[KeyFigure]) -> None:
        self.figures = figures
        self.sections: list[Section] = []
        self.tables: dict[str, pd.DataFrame] = {}
        self.tests: list[Check] = []
        self.summary: dict[str, Any] = {}


def _agreement_section(model: JointModel, data: JointData, clock: Clock, streams: Streams) -> Section:
    try:
        return report.agreement_section(agreement(model, data, streams), clock.describe())
    except InputError as error:
        return report.unsimulated_section(error)
