"""What only a simulation can tell: the best possible prediction, and which codes carry a signal."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit
from estimators.mmmpp.decoding import filter_states
from estimators.mmmpp.estimator import fit_mmmpp
from estimators.mortality.cohort import DataSet
from estimators.mortality.estimator import Comparison
from estimators.mortality.metrics import Predictions
from estimators.mortality.options import YEAR, Key
from estimators.mortality.pipeline import calibrate
from sim.claims.design import CohortDesign
from sim.claims.process import Cohort, state_at
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel


def informative_codes(model: CohortModel) -> list[str]:
    """The codes whose chance differs between the states."""
    marks = [mark for name, mark in model.marks.items() if (mark.column or name) == "code"]
    return [
        code
        for mark in marks
        for code, shares in zip(mark.probabilities or (), mark.shares(model.states).T, strict=False)
        if np.ptp(shares) > 1e-12
    ]


def filter_is_exact(design: CohortDesign) -> bool:
    """Whether the claims follow the model alone, so that its forward filter is the best there can be."""
    return not (design.frailty.model_dump(exclude_defaults=True) or design.split or design.whole_days)


def _tables(cohort: Cohort, chosen: Array) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The events and people of some of the cohort, whose ids are in order."""
    people = cohort.people[chosen]
    return cohort.events[cohort.events["id"].isin(people["id"])], people


class Forecaster:
    """A model's risks for some people. One run of the filter serves every distance from an index date."""

    def __init__(self, model: CohortModel, cohort: Cohort, chosen: Array, years: int) -> None:
        self.model, self.cohort, self.chosen = model, cohort, chosen
        self.events, self.people = _tables(cohort, chosen)
        self.years = years
        self._dead_by: dict[float, Array] = {}

    def _deaths(self, present: Array, at: float, horizons: list[int]) -> Array:
        states = filter_states(self.model, self.events, self.people, at=at).to_numpy()[present]
        return self.model.death_risk(self.people[present], states, at=at, horizons=horizons)

    def risk(self, data: DataSet, rows: Array) -> Array:
        """The risk of death in the target year for those alive at its start, as the learners predict it."""
        at, distance = data.index_time, data.period.distance
        if at not in self._dead_by:
            present = ((self.people["entry"] <= at) & (self.people["exit"] >= at)).to_numpy()
            horizons = [YEAR * (ahead + 1) for ahead in range(self.years + 1 - data.period.follow_up)]
            self._dead_by[at] = np.zeros((len(self.chosen), len(horizons) + 1))
            self._dead_by[at][np.flatnonzero(self.chosen)[present], 1:] = self._deaths(present, at, horizons)
        before, after = self._dead_by[at][rows, distance : distance + 2].T
        return np.asarray(np.clip((after - before) / np.maximum(1 - before, 1e-12), 1e-9, 1 - 1e-9))


class Seer(Forecaster):
    """Knows each person's true state and frailty, and so bounds what any history can tell."""

    def __init__(
        self, design: CohortDesign, model: CohortModel, cohort: Cohort, chosen: Array, years: int
    ) -> None:
        super().__init__(model, cohort, chosen, years)
        self.design = design

    def _deaths(self, present: Array, at: float, horizons: list[int]) -> Array:
        # A whole day is named after its end.
        dated = self.design.whole_days or self.model.recorded == "contact_days"
        people, at = self.people[present], at - dated
        state = pd.Index(self.model.states).get_indexer(state_at(self.cohort.path, people["id"], at))
        frailty = self.cohort.frailty[self.cohort.frailty["id"].isin(people["id"])]
        multipliers = self.design.frailty.multipliers(self.model, frailty) if len(frailty) else None
        known = np.eye(len(self.model.states))[state]
        return self.model.death_risk(people, known, at=at, horizons=horizons, multipliers=multipliers)


def predictions(
    comparison: Comparison, forecaster: Forecaster, calibrated: bool = False
) -> dict[Key, Predictions]:
    """A model's predictions for each prospective data set, `calibrated` as a learner's are if asked."""
    found = {}
    for key, trial in comparison.trials.items():
        if key[0] == "prospective":
            data, like = trial.data, next(iter(trial.predictions.values()))
            risk = forecaster.risk(data, data.test.rows)
            if calibrated:
                scores = special.logit(forecaster.risk(data, data.validation.rows))
                intercept, slope = calibrate(scores, data.validation, like.threshold)
                risk = special.expit(intercept + slope * special.logit(risk))
            found[key] = replace(like, risk=risk)
    return found


def fit_hidden_states(
    comparison: Comparison,
    cohort: Cohort,
    truth: CohortModel,
    states: int,
    people: int,
    rng: np.random.Generator,
) -> Fit[CohortModel]:
    """The hidden-state model of some training people's kinds of claim. It is told no true rate."""
    chosen = np.zeros(len(cohort.people), bool)
    chosen[rng.permutation(np.flatnonzero(comparison.cohort.part == 0))[:people]] = True
    terms, (events, sample) = comparison.cohort.covariates.terms, _tables(cohort, chosen)
    # A claim at the very moment of death would win a state of its own, whose likelihood has no bound.
    death = sample["exit"].where(sample["died"] == 1).set_axis(sample["id"])
    return fit_mmmpp(
        events[events["time"] != events["id"].map(death)],
        sample,
        states=states,
        marks={"kind": "categorical"} if "kind" in truth.marks else {},
        shared={"transitions": terms, "death": terms} if states > 1 else {"death": terms},
        steps=truth.steps,
        starts=states,
    )
