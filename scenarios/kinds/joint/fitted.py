"""Kind `fit_joint`: the joint model of a user's files."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from estimators.core.fit import Fit
from estimators.core.tables import People, Table
from estimators.joint.accuracy import prediction_accuracy
from estimators.joint.bayes import fit_joint_bayes
from estimators.joint.data import JointData
from estimators.joint.estimator import WORDS, compare_associations, fit_joint, fit_separate
from estimators.joint.options import JointOptions
from scenarios.checks.check import Check
from scenarios.execution.runner import Runner
from scenarios.fit_scenario import FitScenario
from scenarios.kinds.joint import report
from scenarios.kinds.joint.example import Example, default_window
from scenarios.report.fits import fit_section
from scenarios.report.outcome import KeyFigure, Outcome, Section
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive
from sim.core.streams import Streams
from sim.joint.cohort import simulate_joint
from sim.models.joint.model import JointModel

COMPARE_UP_TO = 20_000
"""With more people, the other associations are fitted only if asked for."""
SIMULATED = 10_000


def _hazard_ratios(fit: Fit[JointModel]) -> tuple[list[str], list[KeyFigure]]:
    """Each association, for a round step in the marker that gives a ratio easy to read."""
    phrases, keys, table = [], [], fit.table()
    for kind in fit.model.association.kinds:
        row = table.loc[f"association.{kind}"]
        step = 10 ** np.floor(np.log10(2 / np.nanmax([abs(row["estimate"]), 2 * row["se"], 1e-12])))
        ratio, low, high = np.exp(step * row[["estimate", "low", "high"]])
        interval = f"95% interval {low:.3g} to {high:.3g}" if low > 0 else "these data give no interval"
        phrases.append(
            f"a rise of {step:,.10g} in the {WORDS[kind]} of {fit.model.marker.name} goes with "
            f"{ratio:.3g} times the hazard of death ({interval})"
        )
        keys.append(KeyFigure(f"Hazard ratio per {step:,.10g} of {WORDS[kind]}", f"{ratio:.3g}", interval))
    return phrases, keys


def _as_fitted(model: JointModel, tables: Mapping[str, pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The measurements (as `marker`) and the people that the fit used."""
    table, people = Table("measurements", tables["measurements"]), People.read(tables["people"])
    data = JointData.read(table, people, model.marker.name, model.covariates).complete(model.covariates)
    measurements, kept = data.tables("marker")
    return measurements, kept.assign(
        entry=data.people.entry, exit=data.exit, died=data.people.died.astype(int)
    )


class JointFitScenario(FitScenario):
    main_table: ClassVar[str] = "measurements"
    kind: Literal["fit_joint"] = "fit_joint"
    title: str = "A marker and survival"
    fit: JointOptions = Field(default_factory=JointOptions)
    landmark: NonNegative | None = None
    horizon: Positive | None = None
    compare: bool | None = None
    bayesian: bool = False
    example: Example | None = None
    time_unit: str = ""

    def columns(self) -> list[str]:
        return self.fit.columns()

    def covariates(self) -> list[str]:
        return [] if self.fit.response else self.columns()

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        given, options = (tables["measurements"], tables["people"]), dict(self.fit)
        fit, separate = fit_joint(*given, **options), fit_separate(*given, **options)
        unit, streams = "years since entry" if clock.since_entry else self.time_unit, Streams(self.seed)
        measurements, people = _as_fitted(fit.model, tables)
        phrases, keys = _hazard_ratios(fit)
        among = f"{fit.nobs:,} people, of whom {people['died'].sum():,} died"
        answer = (
            f"Among {among}, {', and '.join(phrases) or 'the marker and survival were fitted separately'}."
        )
        sections = [self._agreement(fit.model, measurements, people, unit, streams)]
        extra, tests, summary = {"separate": separate.table().reset_index()}, [], dict[str, Any]()
        if phrases and fit.converged and separate.converged:
            sections.append(report.side_by_side(fit, separate))
            summary["p_value"] = fit.compare_lr_test(separate)[1]
            keys.append(
                KeyFigure("Against no association", report.p_text(summary["p_value"]), "likelihood ratio")
            )
        start, end = people["entry"].min(), np.quantile(people["exit"][people["exit"] > people["entry"]], 0.9)
        landmark, horizon = default_window(start, end, self.landmark, self.horizon)
        named = measurements.rename(columns={"marker": fit.model.marker.name})
        try:
            joint, alone = (
                prediction_accuracy(one, named, people, landmark=landmark, horizon=horizon)
                for one in (fit, separate)
            )
        except InputError as error:
            if self.landmark is not None or self.horizon:
                raise
            sections.append(Section("How well it predicts", [f"{error} Set `landmark` and `horizon`."]))
        else:
            sections.append(report.accuracy_section(joint, alone, landmark, horizon))
            summary["accuracy"] = {"landmark": landmark, "horizon": horizon, **joint.metrics}
            if (auc := joint.metrics["auc"]) >= 0:
                detail = f"{alone.metrics['auc']:.2f} without the marker"
                keys.append(KeyFigure(f"AUC, from time {landmark:g} to {horizon:g}", f"{auc:.2f}", detail))
        if self.example:
            section, extra["example"] = self.example.section(fit, separate, unit, streams)
            sections.append(section)
        if fit.nobs <= COMPARE_UP_TO if self.compare is None else self.compare:
            ranking = compare_associations(*given, **options)
            sections.append(report.ranking_section(ranking))
            extra["associations"] = ranking.reset_index()
        if self.bayesian:
            posterior = fit_joint_bayes(*given, rng=streams, **options)
            sections.append(report.posterior_section(posterior))
            extra["posterior"] = posterior.table().reset_index()
            tests.append(Check.near("The chains converged", posterior.converged, 1))
        sections.append(fit_section(fit))
        results = fit.table().reset_index()
        return Outcome(answer, results, sections, keys, tests, tables=extra, fit=fit, summary=summary)

    @staticmethod
    def _agreement(
        model: JointModel, measurements: pd.DataFrame, people: pd.DataFrame, unit: str, streams: Streams
    ) -> Section:
        start, end = people["entry"].min(), people["exit"].max()
        like = people.loc[people["entry"] < end, list(dict.fromkeys(["entry", *model.covariates]))]
        like = like.sort_values(list(like)).iloc[
            np.linspace(0, len(like), SIMULATED, endpoint=False).astype(int)
        ]
        schedule = {"follow_up": end, "first": start, "every": (end - start) / 24, "lapse_rate": 0}
        try:
            drawn, cohort = simulate_joint(model, like, rng=streams, **schedule)
        except InputError as error:
            return Section("Does the model match the data?", [f"The fit cannot be simulated. {error}"])
        simulated = {"measurements": drawn.rename(columns={model.marker.name: "marker"}), "people": cohort}
        observed = {"measurements": measurements, "people": people}
        return report.agreement_section(observed, simulated, model.marker.name, unit)
