"""Kind `prediction`: count claims by year, fit a joint model, and predict new people's deaths."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from estimators.joint.accuracy import score_survival
from estimators.joint.counts import yearly_counts
from estimators.joint.estimator import fit_joint
from estimators.joint.prediction import predict_survival
from estimators.mmmpp.decoding import filter_states
from scenarios.execution.runner import Runner
from scenarios.kinds.study.simulated import Study
from scenarios.recovery import RecoveryScenario, converged
from scenarios.report.outcome import Outcome
from sim.claims.design import CohortDesign
from sim.claims.process import simulate_cohort
from sim.core.clock import YEAR
from sim.core.errors import InputError, suggest
from sim.core.spec import Positive, Spec
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel
from sim.models.joint.markers import MarkerFamily

Tables = Mapping[str, pd.DataFrame]
METRICS = {"AUC": "auc", "Brier score": "squared_error", "Observed over predicted": "observed_over_predicted"}
PREDICTORS = {
    "joint": "The joint model of the yearly count: of log(1 + count), unless it is given a family",
    "covariates": "Survival on the covariates alone, without the claims",
    "true_model": "The model that made the data, given every claim and its date",
}


class DeathPredictor(Spec):
    """What predicts, and the keywords of `fit_joint` for the joint model."""

    predictor: Literal["joint", "covariates", "true_model"] = "joint"
    """The joint model, the covariates alone, or the model that made the data."""
    hazard: str | None = None
    """A formula in the covariates of the hazard."""
    random: str | None = None
    """Either "time" (the default) for a random intercept and slope, or "1"."""
    association: str | tuple[str, ...] | None = None
    """The features of the marker that move the hazard. By default its value."""
    baseline: str | None = None
    """The form of the baseline hazard. By default a spline."""
    family: MarkerFamily = "normal"
    """The law of a yearly count. A normal one is fitted to log(1 + count)."""


class PredictionScenario(RecoveryScenario):
    """The joint model is wrong for these data, so the estimands are measures of accuracy, with no truth."""

    kind: Literal["prediction"] = "prediction"
    """The kind of scenario."""
    title: str = "Predicting death from yearly counts of claims"
    """The report's title."""
    model: CohortModel
    """The hidden-state model, with death, that makes the claims. Its times are days."""
    cohort: CohortDesign = Field(default_factory=CohortDesign)
    """The design of the fitted cohort, and of the new one."""
    count: dict[str, str] = Field(default_factory=dict)
    """The claims to count, as a level of each categorical mark. By default all."""
    landmark: int = Field(3, ge=2)
    """The years from entry at which the prediction is made, from the counts so far."""
    horizon: Positive = 5
    """The years from entry by which death is predicted."""
    fit: DeathPredictor = Field(default_factory=DeathPredictor)
    """The predictor. Run alone, the scenario compares all three."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.model.death:
            raise InputError("nobody dies in it.", "Add `death`.", key="model")
        if self.cohort.enrolment:
            raise InputError("everyone enters at time 0 here.", "Remove it.", key="cohort.enrolment")
        if self.horizon <= self.landmark:
            remedy = "Make it later than `landmark`; both are in years from entry."
            raise InputError("it is too early.", remedy, key="horizon")
        known = [f"{name} = {level}" for name, mark in self.model.marks.items() for level in mark.levels()]
        for name, level in self.count.items():
            wanted = f"{name} = {level}"
            if wanted not in known:
                raise InputError(f"no claim has {wanted}.", suggest(wanted, known), key="count")
        return self

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        old = simulate_cohort(self.model, self.cohort, rng=streams.within("fit"))
        new = simulate_cohort(self.model, self.cohort, rng=streams.within("new"))
        return {
            "events": old.events,
            "people": old.people,
            "new_events": new.events,
            "new_people": new.people,
        }

    def truth(self) -> Mapping[str, float]:
        return dict.fromkeys(METRICS, np.nan)

    def _counted(self, events: pd.DataFrame, people: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        for name, level in self.count.items():
            events = events[events[self.model.marks[name].column or name] == level]
        return yearly_counts(events, people)

    def _survival(self, tables: Tables) -> pd.Series:
        """Each new person's chance of living from the landmark to the horizon, by id."""
        at = self.landmark * YEAR
        events = tables["new_events"]
        people = tables["new_people"][tables["new_people"]["exit"] > at]
        if self.fit.predictor == "true_model":
            states = filter_states(self.model, events[events["id"].isin(people["id"])], people, at)
            risk = self.model.death_risk(people, states, at, [self.horizon * YEAR - at])
            return pd.Series(1 - risk[:, 0], people["id"])
        options: dict[str, Any] = self.fit.model_dump(exclude={"predictor"})
        if self.fit.predictor == "covariates":
            options["association"] = "none"
        marker = "log1p(count)" if self.fit.family == "normal" else "count"
        fit = fit_joint(*self._counted(tables["events"], tables["people"]), marker=marker, **options)
        predicted = predict_survival(
            converged(fit),
            *self._counted(events, people),
            landmark=self.landmark - 1,
            horizon=self.horizon - 1,
            draws=0,
        )
        return predicted.set_index("id")["mean"]

    def estimate(self, tables: Tables, streams: Streams) -> pd.DataFrame:
        survival = self._survival(tables)
        metrics, _ = score_survival(
            survival, tables["new_people"], landmark=self.landmark * YEAR, horizon=self.horizon * YEAR
        )
        metrics["observed_over_predicted"] = metrics["observed_risk"] / metrics["predicted_risk"]
        return pd.DataFrame({"estimate": {name: metrics[key] for name, key in METRICS.items()}})

    def run(self, runner: Runner) -> Outcome:
        """Compare the three predictors."""
        methods = {
            name: {"description": text, "fit": {"predictor": name}} for name, text in PREDICTORS.items()
        }
        aims = "To measure how well a joint model predicts death when its marker is a summary of claims."
        base = self.model_dump(mode="json", by_alias=True, exclude_defaults=True) | {"kind": self.kind}
        design = {"aims": aims, "base": base, "methods": methods, "replications": self.replications}
        return Study.parse(design).run(runner)
