"""From people and their claims to one data set: who is in it, their outcomes, and where their windows end."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.tables import TableError
from estimators.mortality.covariates import PersonTerms
from estimators.mortality.history import History
from estimators.mortality.members import Members
from estimators.mortality.options import PAPER_SPLIT, QUIET_DAYS, YEAR, StudyPeriod, Training, day_text
from estimators.mortality.outcomes import OutcomeRecords, keep_others
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Array
from sim.core.streams import Streams

MIN_CASES = 40
PARTS = ("training", "validation", "test")
TRAINING, VALIDATION, TEST = range(3)
GOLDEN_RATIO = (np.sqrt(5) - 1) / 2


def deal(strata: Sequence[Array], shares: Sequence[float], rng: np.random.Generator) -> Array:
    """A part for each person, at random, so that every stratum divides almost exactly in these shares."""
    size = len(strata[0])
    order = np.lexsort((rng.random(size), *strata))
    # Multiples of the golden ratio spread any run of people evenly over the unit interval.
    position = np.empty(size)
    position[order] = (rng.random() + np.arange(size) * GOLDEN_RATIO) % 1
    return np.searchsorted(np.cumsum(shares)[:-1] / np.sum(shares), position, "right")


class PeopleAtRisk(NamedTuple):
    """People (as positions in the cohort), their outcomes, their weights, and where their windows end."""

    rows: Array
    outcome: Array
    weights: Array
    ends: Array

    def take(self, which: Array) -> "PeopleAtRisk":
        """Some of them."""
        return PeopleAtRisk(*(column[which] for column in self))

    def rate(self) -> float:
        """The share who have the outcome."""
        return float(np.average(self.outcome, weights=self.weights))


@dataclass(frozen=True, eq=False)
class DataSet:
    """The people whose outcome is known for one period, and each one's `part` in the cohort's split."""

    period: StudyPeriod
    index_time: float
    people: PeopleAtRisk
    part: Array
    left_out: dict[str, int]
    notes: tuple[str, ...]

    @property
    def validation(self) -> PeopleAtRisk:
        """The validation people of the split."""
        return self.people.take(self.part == VALIDATION)

    @property
    def test(self) -> PeopleAtRisk:
        """The test people of the split."""
        return self.people.take(self.part == TEST)

    @property
    def rarer_count(self) -> int:
        """How many have the outcome, or do not, whichever are fewer."""
        return int(np.bincount(self.people.outcome, minlength=2).min())


@dataclass(frozen=True, eq=False)
class StudyCohort:
    """People in order of id, with their claims. Each is in one `part` of the split for every data set."""

    members: Members
    history: History
    outcomes: OutcomeRecords
    covariates: PersonTerms
    has_covariates: Array
    part: Array
    notes: tuple[str, ...]

    @classmethod
    def read(
        cls,
        events: pd.DataFrame,
        people: pd.DataFrame,
        options: Training,
        streams: Streams,
        clock: Clock | None = None,
        complete_until: float | None = None,
    ) -> "StudyCohort":
        """The tables, checked and indexed."""
        if clock and clock.unit not in (None, "day"):
            problem = f"the times are in {clock.units}."
            raise InputError(problem, "Convert them to days.", key="clock")
        members = Members.read(people, by_id=True)
        table = members.people.table
        for column in ("death" if "death" in table else "died", *options.groups):
            table.column(column)
        history = History.read(events, members).by_person()
        if not len(history):
            problem = "there is no claim from anyone's lifetime."
            raise TableError("events", problem, "Check the file and its dates.")
        covariates, notes = PersonTerms.choose(options.covariates, members.people)
        # Dealt out along the months of death, so that each year's deaths divide in step.
        strata = (members.status_known_until // 30, np.isfinite(members.death))
        part = deal(strata, options.split or PAPER_SPLIT, streams("split"))
        outcomes = OutcomeRecords(members, history, clock or Clock(), complete_until)
        complete = covariates.complete(table)
        return cls(members, history, outcomes, covariates, complete, part, (*members.notes(), *notes))

    @property
    def clock(self) -> Clock:
        """The clock of the tables."""
        return self.outcomes.clock

    def start(self) -> float:
        """When both the claims and most people's follow-up have begun."""
        entry = float(np.quantile(self.members.people.entry, 0.5, method="lower"))
        first_claim = self.history.span[0]
        return float(np.floor(first_claim)) if first_claim > entry + QUIET_DAYS else entry

    def latest_index(self, period: StudyPeriod) -> float:
        """The latest index date whose outcomes are complete, and that the claims reach."""
        index = self.outcomes.last_complete_day(period.outcome) - period.distance * YEAR - period.horizon
        last_claim = self.history.span[1]
        if index > last_claim + QUIET_DAYS:
            index = np.floor(last_claim) + 1
        return float(max(index, self.start() + period.follow_up * YEAR))

    def _check_windows(self, period: StudyPeriod, index: float) -> None:
        first_claim, last_claim = self.history.span
        first_entry = self.members.entry.min()
        opens = period.window_start(index)
        if opens < max(first_entry, first_claim - QUIET_DAYS):
            begin = np.floor(first_claim) if first_claim > first_entry + QUIET_DAYS else first_entry
            earliest = day_text(self.clock, begin + index - opens)
            raise InputError(
                f"The window starts on {day_text(self.clock, opens)}, before the data do "
                f"({day_text(self.clock, begin)}).",
                f"Shorten {Option('follow_up')}, or set {Option('index_time')} to {earliest} or later.",
            )
        if index > last_claim + QUIET_DAYS:
            raise InputError(
                f"The window ends on {day_text(self.clock, index)}, after the claims do "
                f"({day_text(self.clock, np.floor(last_claim))}).",
                f"Choose an earlier {Option('index_time')}, or a shorter {Option('follow_up')}.",
            )

    def _check_size(self, data: DataSet) -> None:
        if data.rarer_count >= MIN_CASES:
            return
        cases = int(data.people.outcome.sum())
        who = data.period.outcome.cases if cases == data.rarer_count else "people without the outcome"
        start, end = (day_text(self.clock, time) for time in data.period.target(data.index_time))
        raise InputError(
            f"The {data.rarer_count} {who} in the target period ({start} to {end}) are too few to train on: "
            f"it takes {MIN_CASES}.",
            f"Use a larger cohort, or another {Option('index_time')} or {Option('horizon')}.",
        )

    def _window_ends(self, period: StudyPeriod, index: float, streams: Streams) -> Array:
        if period.design == "prospective":
            return np.full(len(self.members), index)
        start, end = period.target(index)
        any_day = start + period.horizon * streams("anchors").random(len(self.members))
        # A moment after death, so that the last day's claims are inside.
        anchors = np.where(self.members.death < end, self.members.death + 1e-6, any_day)
        return anchors - period.distance * YEAR

    def data_set(self, period: StudyPeriod, streams: Streams) -> DataSet:
        """Those who were covered through the windows, and whose outcome in the target period is known."""
        index = self.latest_index(period) if period.index_time is None else period.index_time
        self.outcomes.check(period.outcome, period.target(index)[1])
        self._check_windows(period, index)
        entry = self.members.cover_at(index)[0]
        eligible, left_out = keep_others(
            np.ones(len(self.members), bool),
            {
                "people with a missing covariate": ~self.has_covariates,
                "people who entered after the window opened": entry > period.window_start(index),
            },
        )
        known = self.outcomes.observe(period, index, eligible)
        left_out |= known.left_out
        if self.history.after_death:
            left_out["claims dated after death"] = self.history.after_death
        ends = self._window_ends(period, index, streams)[known.rows]
        people = PeopleAtRisk(known.rows, known.outcome, known.weights, ends)
        notes = self.notes
        if self.outcomes.shortfall(period.outcome):
            notes += (f"{self.outcomes.about_shortfall(period.outcome)} The target period ends before then.",)
        data = DataSet(period, index, people, self.part[known.rows], left_out, notes)
        self._check_size(data)
        return data
