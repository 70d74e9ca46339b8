"""A fitted predictor, and the result that holds it."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Summary
from estimators.core.tables import People, Table
from estimators.mortality.covariates import Covariates
from estimators.mortality.history import ONLY_KIND, Feature, History
from estimators.mortality.learners import raw_score
from estimators.mortality.options import DESIGNS, QUIET_DAYS, YEAR, StudyPeriod
from sim.core.errors import InputError
from sim.core.spec import Array

MANY_CLAIMS = 1_000


@dataclass(frozen=True)
class Inputs:
    """What the funnel kept: some covariates, then some features of the claims."""

    covariates: Covariates
    features: tuple[Feature, ...]

    @property
    def names(self) -> list[str]:
        return [*self.covariates.terms, *map(str, self.features)]

    def columns(self) -> list[str]:
        """The optional columns of `events` without which a feature would read as zero."""
        needed = {
            "kind": any(feature.kind != ONLY_KIND for feature in self.features),
            "code": any(feature.code for feature in self.features),
            "cost": any(feature.measure == "cost" for feature in self.features),
        }
        return [column for column in needed if needed[column]]

    def values(self, people: People, history: History, rows: Array, ends: Array, index_time: float) -> Array:
        """A row for each of `rows`, and a column for each input."""
        return np.hstack(
            [self.covariates.at(people, rows, index_time), history.values(self.features, rows, ends)]
        )


@dataclass(frozen=True)
class RiskPredictor:
    """A classifier, and the line that turns its log-odds into those of the real death rate."""

    inputs: Inputs
    classifier: Any
    intercept: float
    slope: float

    def risk(self, values: Array) -> Array:
        return np.asarray(special.expit(self.intercept + self.slope * raw_score(self.classifier, values)))


@dataclass(frozen=True, eq=False, repr=False)
class MortalityFit:
    """A predictor of death, and how it did on people whom it was neither trained nor tuned on."""

    learner: str
    period: StudyPeriod
    index_time: float
    predictor: RiskPredictor
    threshold: float
    """The risk from which a person is flagged: the death rate, as 0.5 is after balancing."""
    table: pd.DataFrame
    """`estimate`, `se`, `low` and `high` of each measure."""
    calibration: pd.DataFrame
    importances: pd.Series
    odds_ratios: pd.DataFrame
    funnel: pd.DataFrame
    search: pd.DataFrame
    sizes: pd.DataFrame
    left_out: Mapping[str, int]
    notes: tuple[str, ...]
    prospective: "MortalityFit | None" = None
    """Beside a death-anchored fit: the same learner on what is known in advance."""

    @property
    def metrics(self) -> dict[str, float]:
        """Each measure on the test people, such as `auc`, `balanced_accuracy` and `brier`."""
        return {str(name): float(value) for name, value in self.table["estimate"].items()}

    def predict(
        self, events: pd.DataFrame, people: pd.DataFrame, index_time: float | None = None
    ) -> pd.Series:
        """Each person's risk of dying in the target year, if alive at its start, by id.

        The windows end at `index_time`, which is the fit's unless given. The risk is NaN for whoever
        lacks a covariate, was not followed through the windows, or died before they ended.
        """
        if self.period.design == "death_anchored":
            raise InputError(
                "A death-anchored fit needs the date of death. Score with its `prospective` fit."
            )
        given = StudyPeriod.parse({"index_time": index_time}).index_time
        index, inputs = self.index_time if given is None else given, self.predictor.inputs
        table, given_people = Table("events", events), Table("people", people)
        # People who are still covered need no exit.
        still_covered = "exit" not in given_people and "died" not in given_people
        scored = People.read(people.assign(exit=np.finfo(float).max) if still_covered else people)
        for column in inputs.columns() if len(table) else ():
            table.column(column)
        opens = index - self.period.follow_up * YEAR
        followed = scored.entry <= opens
        if scored.exit is not None:
            followed &= scored.exit >= np.where(scored.died, index, index - 1)
        if not followed.any():
            raise InputError(
                f"Nobody is followed from day {opens:g} to day {index:g}. Give another index_time."
            )
        history, risk = History.read(events, scored), np.full(len(scored), np.nan)
        # A few people may well have no claim in the windows. A whole extract that has none is of other dates.
        if len(history.time) >= MANY_CLAIMS:
            first, last = history.span
            if first > opens + QUIET_DAYS or last < index - QUIET_DAYS:
                raise InputError(
                    f"The windows run from day {opens:g} to {index:g}, and the claims from {first:g} to "
                    f"{last:g}. Give an index_time whose windows the claims cover."
                )
        if len(rows := np.flatnonzero(followed & inputs.covariates.complete(scored.table))):
            risk[rows] = self.predictor.risk(
                inputs.values(scored, history, rows, np.full(len(rows), index), index)
            )
        return pd.Series(risk, scored.ids, name="risk")

    def remarks(self) -> list[str]:
        """All that a reader of the measures should be told."""
        remarks = [f"Left out: {count:,} {reason}." for reason, count in self.left_out.items()]
        if (deaths := self.sizes["deaths"]["test"]) < 30:
            remarks.append(f"The test people had only {deaths} deaths, so the measures are rough.")
        if self.period.design == "death_anchored":
            remarks.append("DEATH-ANCHORED windows use the date of death. No real prediction can do as well.")
        return [*remarks, *self.notes]

    def heading(self) -> str:
        start, test = self.index_time + self.period.distance * YEAR, self.sizes.loc["test"]
        return (
            f"{DESIGNS[self.period.design]} {self.learner}: death in days {start:g} to {start + YEAR:g} from "
            f"{self.period.follow_up * YEAR:,} days of claims, tested on {test['people']:,} people "
            f"({test['deaths']:,} deaths)"
        )

    def _shown(self) -> pd.DataFrame:
        beside = {"prospective": self.prospective.table["estimate"]} if self.prospective else {}
        return self.table.assign(**beside).rename_axis(None)

    def summary(self) -> Summary:
        """The fit as text."""
        table = self._shown().to_string(float_format="{:.3f}".format, na_rep="-")
        return Summary("\n".join([self.heading(), "", table, "", *self.remarks()]))

    def __repr__(self) -> str:
        return f"<MortalityFit: {self.heading()}; AUC {self.metrics['auc']:.3f}>"

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"
