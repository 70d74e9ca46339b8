"""What only a simulation can tell: the best possible prediction of death, and which codes carry a signal."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit
from estimators.mmmpp.decoding import filter_states
from estimators.mmmpp.estimator import fit_mmmpp
from estimators.mortality.cohort import DataSet
from estimators.mortality.estimator import MortalityComparison
from estimators.mortality.metrics import Predictions
from estimators.mortality.options import YEAR, Key
from estimators.mortality.pipeline import calibrate
from sim.claims.design import CohortDesign
from sim.claims.process import Cohort, state_at
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel


def informative_codes(model: CohortModel) -> list[str]:
    """The codes whose chance differs between the states."""
    codes = []
    for name, mark in model.marks.items():
        if (mark.column or name) == "code" and mark.probabilities:
            by_code = zip(mark.probabilities, mark.shares(model.states).T, strict=False)
            codes += [code for code, shares in by_code if np.ptp(shares) > 1e-12]
    return codes


def filter_is_exact(design: CohortDesign) -> bool:
    """Whether the claims follow the model alone, so that its forward filter is the best there can be."""
    return not (design.frailty.model_dump(exclude_defaults=True) or design.split or design.whole_days)


def _tables(cohort: Cohort, chosen: Array) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The events and people of some of the cohort, whose ids are in order."""
    people = cohort.people[chosen]
    return cohort.events[cohort.events["id"].isin(people["id"])], people


class FilteredRisks:
    """A model's risks of death for the `chosen` people, from their claims, up to `years` from the start."""

    def __init__(self, model: CohortModel, cohort: Cohort, chosen: Array, years: int) -> None:
        self.model = model
        self.cohort = cohort
        self.chosen = chosen
        self.years = years
        self.events, self.people = _tables(cohort, chosen)
        # One run of the filter serves every distance from an index date.
        self._cumulative: dict[float, Array] = {}

    def _risks_within(self, present: Array, at: float, horizons: list[int]) -> Array:
        states = filter_states(self.model, self.events, self.people, at=at).to_numpy()[present]
        return self.model.death_risk(self.people[present], states, at=at, horizons=horizons)

    def _cumulative_risks(self, at: float, years_ahead: int) -> Array:
        """By person, the risk of death within 0, 1, ... years of `at`."""
        if at not in self._cumulative:
            present = ((self.people["entry"] <= at) & (self.people["exit"] >= at)).to_numpy()
            horizons = [YEAR * ahead for ahead in range(1, years_ahead + 1)]
            risks = np.zeros((len(self.chosen), years_ahead + 1))
            risks[np.flatnonzero(self.chosen)[present], 1:] = self._risks_within(present, at, horizons)
            self._cumulative[at] = risks
        return self._cumulative[at]

    def risk(self, data: DataSet, rows: Array) -> Array:
        """The risk of death in the target year for those alive at its start, as the learners predict it."""
        cumulative = self._cumulative_risks(data.index_time, self.years + 1 - data.period.follow_up)
        before = cumulative[rows, data.period.distance]
        after = cumulative[rows, data.period.distance + 1]
        return np.asarray(np.clip((after - before) / np.maximum(1 - before, 1e-12), 1e-9, 1 - 1e-9))


class TrueStateRisks(FilteredRisks):
    """The risks given each person's true state and frailty, which bound what any history can tell."""

    def __init__(
        self, design: CohortDesign, model: CohortModel, cohort: Cohort, chosen: Array, years: int
    ) -> None:
        super().__init__(model, cohort, chosen, years)
        self.design = design

    def _risks_within(self, present: Array, at: float, horizons: list[int]) -> Array:
        if self.design.is_dated(self.model):
            # A whole day is named after its end.
            at -= 1
        people = self.people[present]
        state = pd.Index(self.model.states).get_indexer(state_at(self.cohort.path, people["id"], at))
        frailty = self.cohort.frailty[self.cohort.frailty["id"].isin(people["id"])]
        multipliers = self.design.frailty.multipliers(self.model, frailty) if len(frailty) else None
        known = np.eye(len(self.model.states))[state]
        return self.model.death_risk(people, known, at=at, horizons=horizons, multipliers=multipliers)


def model_predictions(
    comparison: MortalityComparison, risks: FilteredRisks, calibrated: bool = False
) -> dict[Key, Predictions]:
    """A model's predictions for each prospective data set, `calibrated` as a learner's are if asked."""
    found = {}
    for key, trial in comparison.trials.items():
        data = trial.data
        if data.period.design != "prospective":
            continue
        of_a_learner = next(iter(trial.predictions.values()))
        risk = risks.risk(data, data.test.rows)
        if calibrated:
            scores = special.logit(risks.risk(data, data.validation.rows))
            intercept, slope = calibrate(scores, data.validation, of_a_learner.threshold)
            risk = special.expit(intercept + slope * special.logit(risk))
        found[key] = replace(of_a_learner, risk=risk)
    return found


def fit_hidden_states(
    cohort: Cohort, chosen: Array, terms: tuple[str, ...], truth: CohortModel, states: int
) -> Fit[CohortModel]:
    """The hidden-state model of the `chosen` people's kinds of claim. It is told no true rate."""
    events, people = _tables(cohort, chosen)
    # A claim at the very moment of death would win a state of its own, whose likelihood has no bound.
    death = people["exit"].where(people["died"] == 1).set_axis(people["id"])
    return fit_mmmpp(
        events[events["time"] != events["id"].map(death)],
        people,
        states=states,
        frailty="none",
        marks={"kind": "categorical"} if "kind" in truth.marks else {},
        shared={"transitions": terms, "death": terms} if states > 1 else {"death": terms},
        steps=truth.steps,
        starts=states,
    )
