"""A trained predictor, and its risks for new people."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.tables import Table
from estimators.mortality.covariates import PersonTerms
from estimators.mortality.drift import DataDifference, ScoredClaims, TrainingSummary
from estimators.mortality.history import ONLY_KIND, Feature, History
from estimators.mortality.members import Members
from estimators.mortality.options import QUIET_DAYS, StudyPeriod, day_text
from estimators.mortality.outcomes import keep_others
from estimators.mortality.scorers import ClassifierScorer, Scorer
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Array

MANY_CLAIMS = 1_000
ROWS_AT_ONCE = 2**16


@dataclass(frozen=True)
class PredictorInputs:
    """What the funnel kept: some covariates, then some features of the claims."""

    covariates: PersonTerms
    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        """Each input's name."""
        return [*self.covariates.terms, *map(str, self.features)]

    def columns(self) -> list[str]:
        """The optional columns of `events` without which a feature would read as zero."""
        needed = {
            "kind": any(feature.kind != ONLY_KIND for feature in self.features),
            "code": any(feature.code for feature in self.features),
            "cost": any(feature.measure == "cost" for feature in self.features),
        }
        return [column for column in needed if needed[column]]

    def values(self, members: Members, history: History, rows: Array, ends: Array, index: float) -> Array:
        """A row for each of `rows`, and a column for each input."""
        covariates = self.covariates.at(members.people, rows, index)
        return np.hstack([covariates, history.values(self.features, rows, ends)])


@dataclass(frozen=True, eq=False)
class CalibratedScorer:
    """A scorer, and the line that turns its scores into log-odds of the outcome."""

    scorer: Scorer
    intercept: float
    slope: float

    def risk(self, x: Array) -> Array:
        """The risk for each row of inputs."""
        scores = [self.scorer.score(x[i : i + ROWS_AT_ONCE]) for i in range(0, len(x), ROWS_AT_ONCE)]
        return self.risk_of(np.concatenate([[], *scores]))

    def risk_of(self, scores: Array) -> Array:
        """The risk that goes with each score."""
        return np.asarray(special.expit(self.intercept + self.slope * scores))


class NewPeople(NamedTuple):
    """New tables, read for a predictor. `rows` are the members who can be scored, and `x` their inputs."""

    members: Members
    history: History
    index_time: float
    rows: Array
    x: Array
    left_out: dict[str, int]


@dataclass(frozen=True, eq=False)
class RiskPredictor:
    """All that is needed to score new people, and to tell whether they resemble those of training."""

    period: StudyPeriod
    inputs: PredictorInputs
    model: CalibratedScorer
    importances: Array
    typical_contributions: Array
    """What each input adds to the score of an average member."""
    training: TrainingSummary

    def _check_claims_cover(self, history: History, index: float, clock: Clock) -> None:
        # A few people may well have no claim in the windows. A whole extract that has none is of other dates.
        if len(history) < MANY_CLAIMS:
            return
        opens = self.period.window_start(index)
        first, last = history.span
        if first > opens + QUIET_DAYS or last < index - QUIET_DAYS:
            days = [day_text(clock, np.floor(time)) for time in (opens, index, first, last)]
            raise InputError(
                "The windows run from {} to {}, and the claims from {} to {}.".format(*days),
                f"Give an {Option('index_time')} whose windows the claims cover.",
            )

    def read(self, events: pd.DataFrame, people: pd.DataFrame, index: float, clock: Clock) -> NewPeople:
        """The inputs of those who are alive and were covered through the windows that end at `index`."""
        if self.period.design == "death_anchored":
            raise InputError("A death-anchored fit needs the date of death.", "Use its `prospective` fit.")
        table = Table("events", events)
        if len(table):
            for column in self.inputs.columns():
                table.column(column)
        members = Members.read(people)
        opens = self.period.window_start(index)
        entry, exit = members.cover_at(index)
        followed, left_out = keep_others(
            np.ones(len(members), bool),
            {
                "people who died before the index date": members.death < index,
                "people who left before the index date": exit < index - 1,
                "people who entered after the window opened": entry > opens,
            },
        )
        if not followed.any():
            raise InputError(
                f"Nobody is followed from {day_text(clock, opens)} to {day_text(clock, index)}.",
                f"Give another {Option('index_time')}, or files that cover those days.",
            )
        complete = self.inputs.covariates.complete(members.people.table)
        scored, incomplete = keep_others(followed, {"people with a missing covariate": ~complete})
        history = History.read(events, members)
        self._check_claims_cover(history, index, clock)
        rows = np.flatnonzero(scored)
        x = self.inputs.values(members, history, rows, np.full(len(rows), index), index)
        return NewPeople(members, history, index, rows, x, left_out | incomplete)

    def differences(self, new: NewPeople) -> list[DataDifference]:
        """The ways in which the new data are unlike those of training."""
        if not len(new.rows):
            return []
        features = self.inputs.features
        claims = ScoredClaims(new.x, *new.history.by_month(new.rows, new.index_time, self.period.follow_up))
        of_features = pd.Series(self.importances[len(self.inputs.covariates.terms) :])
        of_kinds = of_features.groupby(np.array([feature.kind for feature in features], object)).sum()
        return [
            *self.training.unseen_kinds(claims),
            *self.training.late_claims(claims, of_kinds),
            *self.training.shifted_features(claims, features, self.importances),
            *self.training.implausible_covariates(claims, self.inputs.covariates.terms),
        ]

    def compare_with_training(self, new: NewPeople, accept: bool) -> list[str]:
        """Warnings of the differences. One that would make the risks wrong is refused, unless `accept`."""
        differences = self.differences(new)
        serious = [difference for difference in differences if difference.serious]
        if serious and not accept:
            anyway = f"If the difference is real, give {Option('accept_differences', True)}."
            raise InputError(serious[0].text, f"{serious[0].remedy} {anyway}")
        return [difference.text for difference in differences]

    def _with_reasons(self, x: Array, count: int) -> pd.DataFrame:
        """Each row's risk, the inputs that most raise it above an average member's, and their values."""
        scorer = self.model.scorer
        if isinstance(scorer, ClassifierScorer):
            remedy = f"Use a built-in one, such as {Option('learner', 'forest')}."
            raise InputError("Your own classifier cannot give reasons.", remedy)
        names = self.inputs.names
        scores = np.empty(len(x))
        chosen = np.full((len(x), count), -1)
        for first in range(0, len(x), ROWS_AT_ONCE):
            part = slice(first, first + ROWS_AT_ONCE)
            contributions = scorer.contributions(x[part])
            scores[part] = scorer.score_of(contributions)
            raised = contributions - self.typical_contributions
            rows = np.arange(len(raised))
            for rank in range(count):
                best = raised.argmax(axis=1)
                chosen[part, rank] = np.where(raised[rows, best] > 0, best, -1)
                raised[rows, best] = 0
        columns = {"risk": self.model.risk_of(scores)}
        for rank, inputs in enumerate(chosen.T, start=1):
            values = x[np.arange(len(x)), inputs].astype(float).round(2)
            columns[f"reason_{rank}"] = pd.Categorical.from_codes(inputs, names)
            columns[f"value_{rank}"] = np.where(inputs >= 0, values, np.nan)
        return pd.DataFrame(columns)

    def table(self, new: NewPeople, reasons: int = 0) -> pd.DataFrame:
        """By id: `risk` and so many reasons, which are empty for whoever could not be scored."""
        table = (
            self._with_reasons(new.x, reasons)
            if reasons > 0
            else pd.DataFrame({"risk": self.model.risk(new.x)})
        )
        everyone = table.set_axis(new.rows).reindex(range(len(new.members)))
        return everyone.set_axis(new.members.people.ids)
