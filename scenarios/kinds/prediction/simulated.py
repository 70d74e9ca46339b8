"""Kind `prediction`: count claims by year, fit a joint model, and predict new people's deaths."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from estimators.joint.accuracy import score_survival
from estimators.joint.estimator import fit_joint
from estimators.joint.prediction import predict_survival
from estimators.mmmpp.decoding import filter_states
from scenarios.execution.runner import Runner
from scenarios.kinds.study.simulated import Study
from scenarios.recovery import RecoveryScenario, converged
from scenarios.report.outcome import Outcome
from sim.claims.design import CohortDesign
from sim.claims.process import simulate_cohort
from sim.core.errors import suggest
from sim.core.spec import Positive, Spec
from sim.core.streams import Streams
from sim.models.claims.cohort import YEAR, CohortModel

Tables = Mapping[str, pd.DataFrame]
METRICS = {"AUC": "auc", "Brier score": "squared_error", "Observed over predicted": "observed_over_predicted"}
PREDICTORS = {
    "joint": "The joint model of log(1 + the yearly count)",
    "covariates": "Survival on the covariates alone, without the claims",
    "true_model": "The model that made the data, given every claim and its date",
}


class Predictor(Spec):
    """Besides `predictor`, these are keywords of `fit_joint`."""

    predictor: Literal["joint", "covariates", "true_model"] = "joint"
    hazard: str | None = None
    random: str | None = None
    association: str | tuple[str, ...] | None = None
    baseline: str | None = None


def yearly_counts(events: pd.DataFrame, people: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`measurements` and `people` in years, given days from 0. Each whole year lived ends in a count.

    The clock starts with the first count, so those who left in their first year are not there.
    """
    people = people[people["exit"] > YEAR]
    years = (people["exit"].to_numpy() // YEAR).astype(int)
    first, person = np.cumsum(years) - years, pd.Index(people["id"]).get_indexer(events["id"])
    year = np.maximum(np.ceil(events["time"].to_numpy() / YEAR).astype(int) - 1, 0)
    whole = year < np.append(years, 0)[person]
    measurements = {
        "id": people["id"].to_numpy().repeat(years),
        "time": np.arange(years.sum()) - first.repeat(years),
        "count": np.bincount(first[person[whole]] + year[whole], minlength=years.sum()),
    }
    return pd.DataFrame(measurements), people.assign(exit=people["exit"] / YEAR - 1)


class PredictionScenario(RecoveryScenario):
    """The joint model is wrong for these data, so the estimands are measures of accuracy, with no truth."""

    kind: Literal["prediction"] = "prediction"
    title: str = "Predicting death from yearly counts of claims"
    model: CohortModel
    cohort: CohortDesign = Field(default_factory=CohortDesign)
    count: dict[str, str] = Field(default_factory=dict)
    """The claims to count, as a level of each categorical mark. By default all."""
    landmark: int = Field(3, ge=2)
    horizon: Positive = 5
    """Both in years from entry."""
    fit: Predictor = Field(default_factory=Predictor)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.model.death:
            raise ValueError("model: nobody dies in it. Add `death`.")
        if self.cohort.enrolment:
            raise ValueError("cohort.enrolment: everyone enters at time 0 here. Remove it.")
        if self.horizon <= self.landmark:
            raise ValueError("make `horizon` later than `landmark`; both are in years from entry.")
        known = [f"{name} = {level}" for name, mark in self.model.marks.items() for level in mark.levels()]
        for name, level in self.count.items():
            if (wanted := f"{name} = {level}") not in known:
                raise ValueError(f"count: no claim has {wanted}. {suggest(wanted, known)}")
        return self

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        old, new = (
            simulate_cohort(self.model, self.cohort, rng=streams.within(part)) for part in ("fit", "new")
        )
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
        events, people, at = tables["new_events"], tables["new_people"], self.landmark * YEAR
        people = people[people["exit"] > at]
        if self.fit.predictor == "true_model":
            states = filter_states(self.model, events[events["id"].isin(people["id"])], people, at)
            risk = self.model.death_risk(people, states, at, [self.horizon * YEAR - at])
            return pd.Series(1 - risk[:, 0], people["id"])
        options: dict[str, Any] = self.fit.model_dump(exclude={"predictor"})
        if self.fit.predictor == "covariates":
            options["association"] = "none"
        fit = fit_joint(
            *self._counted(tables["events"], tables["people"]), marker="log1p(count) ~ time", **options
        )
        predicted = predict_survival(
            converged(fit),
            *self._counted(events, people),
            landmark=self.landmark - 1,
            horizon=self.horizon - 1,
            draws=0,
        )
        return predicted.set_index("id")["mean"]

    def estimate(self, tables: Tables, streams: Streams) -> pd.DataFrame:
        times = {"landmark": self.landmark * YEAR, "horizon": self.horizon * YEAR}
        metrics = score_survival(self._survival(tables), tables["new_people"], **times).metrics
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
