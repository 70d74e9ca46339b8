"""Kind `joint`: does the fit recover a known joint model, and what is lost by analysing its parts apart?"""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy import special

from estimators.core.fit import Fit
from estimators.joint.accuracy import prediction_accuracy
from estimators.joint.estimator import fit_joint, fit_separate
from estimators.joint.options import JointOptions
from scenarios.checks.check import FALSE_FAILURE, Check
from scenarios.execution.runner import Runner
from scenarios.kinds.joint import report
from scenarios.kinds.joint.example import Example, default_window
from scenarios.recovery import RecoveryScenario, converged
from scenarios.report.outcome import KeyFigure, Outcome
from sim.core.spec import NonNegative, Positive, Spec
from sim.core.streams import Streams
from sim.joint.cohort import MAX_PEOPLE, check_size, simulate_joint
from sim.models.joint.model import JointModel, Schedule
from sim.models.population import Population

ENOUGH_DEATHS = 400
RUNS_TO_SHOW = 30
VAGUE = 0.3
"""A fitted SD or decay with a larger relative standard error is too near its boundary for Wald intervals."""
LEAST_BIAS = 0.1
"""In standard errors: the least that counts as a bias of the separate analyses."""


class Prediction(Spec):
    """When predictions for a new cohort are scored."""

    landmark: NonNegative | None = None
    horizon: Positive | None = None
    people: int | None = Field(None, ge=1, le=MAX_PEOPLE)


class JointScenario(RecoveryScenario):
    kind: Literal["joint"] = "joint"
    model: JointModel
    people: int | None = Field(None, ge=2, le=MAX_PEOPLE)
    population: Population = Field(default_factory=Population)
    schedule: dict[str, Any] = Field(default_factory=dict)
    fit: JointOptions = Field(default_factory=JointOptions)
    prediction: Prediction = Field(default_factory=Prediction)
    example: Example | None = None
    expect: tuple[Literal["separate_bias", "better_prediction"], ...] = ()
    time_unit: str = ""

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        check_size(max(self.people or 1, self.prediction.people or 1), self.plan)
        self.model.check_people(self._mix.draw(100, np.random.default_rng(0)))
        if not self.window[0] < self.window[1] <= self.plan.follow_up:
            raise ValueError("prediction: put `horizon` after `landmark`, and within the follow-up.")
        if self.example:
            self.model.check_people(self.example.person())
        return self

    @cached_property
    def plan(self) -> Schedule:
        return self.model.observed(self.schedule)

    @cached_property
    def _mix(self) -> Population:
        return self.model.population_with(self.population.covariates)

    @cached_property
    def size(self) -> int:
        """As given, or enough people for about `ENOUGH_DEATHS` deaths."""
        if self.people:
            return self.people
        risk = self._cohort(Streams(0).within("pilot"), 2000)["people"]["died"].mean()
        return int(np.clip(round(ENOUGH_DEATHS / max(risk, 1e-9), -2), 1000, 50_000))

    @property
    def window(self) -> tuple[float, float]:
        return default_window(
            self.plan.entry[0], self.plan.follow_up, self.prediction.landmark, self.prediction.horizon
        )

    def _cohort(self, streams: Streams, size: int) -> dict[str, pd.DataFrame]:
        return simulate_joint(self.model, size, population=self._mix, rng=streams, **self.schedule)._asdict()

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        return self._cohort(streams, self.size)

    def truth(self) -> Mapping[str, float]:
        truth, link = self.model.parameters(), self.model.association
        if self.fit.decay == "estimate" and link.decay:
            truth["decay"] = link.decay
        elif self.fit.decay or self.fit.weight:
            truth.pop("decay", None)
        if self.fit.knots is not None or self.fit.baseline not in (None, self.model.baseline.kind):
            return {name: value for name, value in truth.items() if not name.startswith("baseline.")}
        return truth

    def _fit(self, tables: Mapping[str, pd.DataFrame], separate: bool = False) -> Fit[JointModel]:
        method = fit_separate if separate else fit_joint
        return converged(method(tables["measurements"], tables["people"], like=self.model, **dict(self.fit)))

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        return self._fit(tables).table()

    def replication(self, streams: Streams) -> pd.DataFrame:
        """The joint fit's estimates; then the separate analyses', and how each predicts a new cohort."""
        tables, (landmark, horizon) = self.simulate(streams), self.window
        fits = {"joint": self._fit(tables), "separate": self._fit(tables, separate=True)}
        new = self._cohort(streams.within("new people"), self.prediction.people or self.size)
        rows = [fits["joint"].table(), fits["separate"].table().add_prefix("separate: ", axis=0)]
        for name, fit in fits.items():
            metrics = prediction_accuracy(fit, **new, landmark=landmark, horizon=horizon).metrics
            rows.append(metrics[list(report.MEASURES)].add_prefix(f"{name}: ").to_frame("estimate"))
        return pd.concat(rows).rename_axis("estimand").reset_index()

    def _unchecked(self) -> list[str]:
        """Parameters whose Wald intervals no right method would hold to 95%."""
        model, random = self.model, self.model.random
        spread = model.intervals(JointModel.parameters)
        vague = spread["se"] > VAGUE * spread["estimate"]
        names = [name for name in self.truth() if model.baseline.spline and name.startswith("baseline.")]
        if (
            0 in (random.intercept, random.slope)
            or abs(random.correlation) > 0.95
            or vague.filter(like="sd.").any()
        ):
            names += ["sd.intercept", "sd.slope", "correlation"]
        if model.uncertainty:
            names += model.uncertainty.boundary
        if "decay" in names or vague.get("decay"):
            names += ["decay", "association.weighted"]
        return [name for name in self.truth() if name in names]

    def run(self, runner: Runner) -> Outcome:
        recovered = self.recover(runner, unchecked=(unchecked := self._unchecked()))
        estimates = recovered.estimates.pivot(index="replication", columns="estimand", values="estimate")
        biases, gains = _biases(estimates, self.truth()), _gains(estimates)
        tests, worst, runs = list(recovered.tests), biases["shift"].abs().idxmax(), len(estimates)
        if "separate_bias" in self.expect:
            shift, mcse = biases.loc[worst, ["shift", "shift_mcse"]]
            name = f"The separate analyses are biased: the shift in {worst}, in SE"
            tests.append(_exceeds(name, abs(shift), mcse, LEAST_BIAS, runs))
        for measure, row in gains.iterrows() if "better_prediction" in self.expect else ():
            name = f"The joint model predicts better: the gain in {measure}"
            tests.append(_exceeds(name, row["gain"], row["mcse"], 0, runs))
        sections = [
            report.with_unchecked(recovered.section, unchecked),
            report.bias_section(biases),
            report.gain_section(gains, *self.window, self.prediction.people or self.size),
        ]
        tables = recovered.tables | {"separate": biases.reset_index(), "prediction": gains.reset_index()}
        if self.example:
            cohort = self.simulate(Streams(self.seed, int(estimates.index[0])))
            fits = self._fit(cohort), self._fit(cohort, separate=True)
            section, tables["example"] = self.example.section(*fits, self.time_unit, Streams(self.seed))
            sections.append(section)
        measures, auc = recovered.performance.set_index(["estimand", "measure"]), gains.loc["auc"]
        keys = [
            KeyFigure(
                f"Mean estimate of {name}",
                f"{measures['estimate'][name, 'mean']:#.4g}",
                f"the truth is {value:.4g}; coverage {measures['estimate'][name, 'coverage']:.1%}",
            )
            for name, value in self.truth().items()
            if name.startswith("association.") or name == "decay"
        ]
        keys += [
            KeyFigure(
                "Largest bias from analysing apart", f"{abs(biases['shift'][worst]):.2f} SE", f"in {worst}"
            ),
            KeyFigure(
                "AUC on new people", f"{auc['joint']:.3f}", f"{auc['separate']:.3f} without the marker"
            ),
        ]
        answer = (
            f"{recovered.sentence} With {self.size:,} people, the joint model's AUC on new people was "
            f"{auc['joint']:.3f}, against {auc['separate']:.3f} for survival alone."
        )
        return Outcome(answer, recovered.performance, sections, keys, tests, tables=tables)


def _exceeds(name: str, value: float, mcse: float, least: float, runs: int) -> Check:
    """That `value` is surely above `least`; or, with too few runs to show it, that it is not surely below."""
    if runs < RUNS_TO_SHOW:
        name += f" (under {RUNS_TO_SHOW} runs can only rule it out)"
        return Check.near(name, value, least, mcse, df=runs - 1, side="at_least")
    limit = value + special.stdtrit(runs - 1, FALSE_FAILURE) * mcse
    return Check.near(f"{name} (lower 99% limit)", limit, least, side="at_least")


def _biases(estimates: pd.DataFrame, truth: Mapping[str, float]) -> pd.DataFrame:
    """`shift` is how far the separate analyses lie from the joint fit of the same data, in its SEs."""
    rows = {}
    for name, value in truth.items():
        if f"separate: {name}" in estimates and not name.startswith("baseline."):
            joint, separate = estimates[name], estimates[f"separate: {name}"]
            shift = (separate - joint) / joint.std()
            rows[name] = (value, joint.mean(), separate.mean(), shift.mean(), shift.sem())
    columns = ["truth", "joint", "separate", "shift", "shift_mcse"]
    return pd.DataFrame(rows.values(), pd.Index(list(rows), name="parameter"), columns)


def _gains(estimates: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for measure in report.MEASURES:
        joint, separate = estimates[f"joint: {measure}"], estimates[f"separate: {measure}"]
        gain = joint - separate if measure == "auc" else separate - joint
        rows.append((joint.mean(), separate.mean(), gain.mean(), gain.sem()))
    return pd.DataFrame(
        rows, pd.Index(list(report.MEASURES), name="measure"), ["joint", "separate", "gain", "mcse"]
    )
