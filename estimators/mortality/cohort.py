"""From people and their claims to one data set: who is in it, who died, and where their windows end."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.tables import People, TableError
from estimators.evaluation.survival import censoring_weights
from estimators.mortality.covariates import Covariates
from estimators.mortality.history import History
from estimators.mortality.options import QUIET_DAYS, YEAR, StudyPeriod, Training
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import Streams

MIN_DEATHS = 40
PARTS = ("training", "validation", "test")


class PeopleAtRisk(NamedTuple):
    """People (as positions in the cohort), their outcomes, their weights, and where their windows end."""

    rows: Array
    died: Array
    weights: Array
    ends: Array

    def take(self, which: Array) -> "PeopleAtRisk":
        return PeopleAtRisk(*(column[which] for column in self))

    def undersample(self, ratio: int, rng: np.random.Generator) -> Array:
        """The positions of all of the rarer outcome, and of up to `ratio` times as many of the other."""
        rare, common = sorted((np.flatnonzero(self.died), np.flatnonzero(~self.died)), key=len)
        return np.sort(np.concatenate([rare, rng.permutation(common)[: ratio * len(rare)]]))


@dataclass(frozen=True)
class DataSet:
    period: StudyPeriod
    index_time: float
    training: PeopleAtRisk
    validation: PeopleAtRisk
    test: PeopleAtRisk
    left_out: dict[str, int]

    def sizes(self) -> pd.DataFrame:
        """The people and deaths in each part."""
        parts = (self.training, self.validation, self.test)
        return pd.DataFrame([(len(p.died), p.died.sum()) for p in parts], list(PARTS), ["people", "deaths"])


def _split(exit: Array, died: Array, shares: tuple[float, ...], rng: np.random.Generator) -> Array:
    """Each person's part. Dealt out evenly along the dates of death, so each year's deaths divide in step."""
    order = np.lexsort((rng.random(len(exit)), exit // 30, died))
    even = np.empty(len(exit))
    even[order] = (rng.random() + np.arange(len(exit)) * (np.sqrt(5) - 1) / 2) % 1
    return np.searchsorted(np.cumsum(shares)[:-1], even, "right")


@dataclass(frozen=True, eq=False)
class StudyCohort:
    """People in order of id, each in one part for every data set."""

    people: People
    exit: Array
    history: History
    covariates: Covariates
    complete: Array
    part: Array

    @classmethod
    def read(
        cls, events: pd.DataFrame, frame: pd.DataFrame, options: Training, streams: Streams
    ) -> "StudyCohort":
        people = People.read(frame)
        people.table.column("died")
        if not people.ids.is_monotonic_increasing:
            people = People.read(frame.iloc[np.argsort(pd.factorize(people.ids, sort=True)[0])])
        exit = people.table.numbers("exit")
        if (deaths := people.died.sum()) < MIN_DEATHS:
            raise TableError(
                "people",
                f"{deaths} deaths are too few to train on. Use a cohort with {MIN_DEATHS} or more in a year.",
            )
        history = History.read(events, people)
        if not len(history.time):
            raise TableError(
                "events", "there is no claim from anyone's lifetime. Check the file and its dates."
            )
        covariates = Covariates.choose(options.covariates, people)
        part = _split(exit, people.died, options.split, streams("split"))
        return cls(people, exit, history, covariates, covariates.complete(people.table), part)

    def start(self) -> float:
        """When both the claims and most people's follow-up have begun."""
        entry, first = float(np.quantile(self.people.entry, 0.5, method="lower")), self.history.span[0]
        return float(np.floor(first)) if first > entry + QUIET_DAYS else entry

    def latest_index(self, follow_up: int, distance: int) -> float:
        """The latest index date whose target year most survivors see out, and that the claims reach."""
        survivors = self.exit[~self.people.died]
        end = np.quantile(survivors if len(survivors) else self.exit, 0.5, method="higher")
        index, last = np.floor(end) - (distance + 1) * YEAR, self.history.span[1]
        index = np.floor(last) + 1 if index > last + QUIET_DAYS else index
        return float(max(index, self.start() + follow_up * YEAR))

    def _check_covered(self, opens: float, index: float, end: float) -> None:
        first, last = self.history.span
        entry = self.people.entry.min()
        if opens < max(entry, first - QUIET_DAYS):
            begin = np.floor(first) if first > entry + QUIET_DAYS else entry
            raise InputError(
                f"The window starts on day {opens:g}, before the data do (day {begin:g}). "
                f"Shorten follow_up, or set index_time to {begin + index - opens:g} or later."
            )
        if end - 1 > self.exit.max():
            raise InputError(
                f"The target year ends on day {end:g}, after the data do (day {self.exit.max():g}). "
                "Give times in days, and an earlier index_time or a shorter follow_up or distance."
            )
        if index > last + QUIET_DAYS:
            raise InputError(
                f"The window ends on day {index:g}, after the claims do (day {last:g}). "
                "Choose an earlier index_time, or a shorter follow_up."
            )

    def data_set(self, period: StudyPeriod, streams: Streams) -> DataSet:
        """Those who were followed through the windows and are alive when the target year starts."""
        index = period.index_time
        index = self.latest_index(period.follow_up, period.distance) if index is None else index
        opens, start = index - period.follow_up * YEAR, index + period.distance * YEAR
        self._check_covered(opens, index, start + YEAR)

        dies = self.people.died & (self.exit < start + YEAR)
        # An exit on the year's last day sees it out.
        leaves = ~self.people.died & (self.exit < start + YEAR - 1)
        reasons = {
            "people with a missing covariate": ~self.complete,
            "people who entered after the window opened": self.people.entry > opens,
            "people who died before the target year": dies & (self.exit < start),
            "people who left before the target year": leaves & (self.exit < start),
        }
        at_risk, left_out = np.ones(len(self.exit), bool), {}
        for reason, out in reasons.items():
            left_out[reason] = int(np.sum(at_risk & out))
            at_risk &= ~out
        left_out["people who left during the target year"] = int(np.sum(at_risk & leaves))
        left_out["claims dated after death"] = self.history.after_death

        ends = np.full(len(dies), index)
        if period.design == "death_anchored":
            anyday = start + YEAR * streams("anchors").random(len(dies))
            # A moment after death, so that the last day's claims are inside.
            ends = np.where(dies, self.exit + 1e-6, anyday) - period.distance * YEAR
        rows = np.flatnonzero(at_risk)
        weights = censoring_weights(self.exit[rows], leaves[rows])
        known = PeopleAtRisk(rows, dies[rows], weights, ends[rows]).take(~leaves[rows])
        parts = [known.take(self.part[known.rows] == i) for i in range(len(PARTS))]
        for name, outcome in (("deaths", True), ("survivors", False)):
            counts = [int(np.sum(part.died == outcome)) for part in parts]
            if sum(counts) < MIN_DEATHS or counts[0] < MIN_DEATHS // 2 or min(counts) < 2:
                raise InputError(
                    f"The {sum(counts)} {name} in the target year (days {start:g} to {start + YEAR:g}) are "
                    f"too few to train on: it takes {MIN_DEATHS}, with {MIN_DEATHS // 2} for training and 2 "
                    "each for validation and test. "
                    "Use a larger cohort, or another index_time."
                )
        training, validation, test = parts
        return DataSet(period, index, training, validation, test, {r: n for r, n in left_out.items() if n})
