"""People with several periods of enrolment, as one follow-up with gaps in which contacts go unseen."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from estimators.core.tables import People, Table
from sim.core.spec import Array


def by_person_and_time(person: Array, time: Array) -> Array:
    """Keys that sort by person, and then by time, as complex numbers do by their two parts."""
    keys = 1j * time
    keys += person
    return np.asarray(keys)


@dataclass(frozen=True)
class EnrolmentGaps:
    """The times (`start`, `end`] in which a person's contacts go unseen, sorted by person and time."""

    person: Array
    start: Array
    end: Array

    @classmethod
    def none(cls) -> "EnrolmentGaps":
        return cls(np.empty(0, int), np.empty(0), np.empty(0))

    def __len__(self) -> int:
        return len(self.person)

    def within(self, entry: Array, exit: Array) -> "EnrolmentGaps":
        """The parts of the gaps that lie within each person's follow-up."""
        start = np.maximum(self.start, entry[self.person])
        end = np.minimum(self.end, exit[self.person])
        kept = start < end
        return EnrolmentGaps(self.person[kept], start[kept], end[kept])

    def of_people(self, kept: Array) -> "EnrolmentGaps":
        """Those of the people to keep, who are numbered afresh."""
        theirs = kept[self.person]
        return EnrolmentGaps((np.cumsum(kept) - 1)[self.person[theirs]], self.start[theirs], self.end[theirs])

    def containing(self, person: Array, time: Array) -> Array:
        """The gap in which each moment lies; -1 for none."""
        if not len(self):
            return np.full(len(person), -1, np.int8)
        last_begun = np.searchsorted(
            by_person_and_time(self.person, self.start), by_person_and_time(person, time)
        )
        last_begun -= 1
        inside = (last_begun >= 0) & (self.person[last_begun] == person) & (time <= self.end[last_begun])
        return np.where(inside, last_begun, -1)

    def overlap(self, person: Array, start: Array, end: Array) -> Array:
        """Whether any gap overlaps each of some stretches of time."""
        begun = np.searchsorted(by_person_and_time(self.person, self.start), by_person_and_time(person, end))
        over = np.searchsorted(
            by_person_and_time(self.person, self.end), by_person_and_time(person, start), "right"
        )
        return np.asarray(begun > over)


def read_enrolment(frame: pd.DataFrame) -> tuple[People, EnrolmentGaps]:
    """The people, from a table with a row for each person or for each period. Covariates are the first's."""
    table = Table("people", frame)
    has_periods = "entry" in table and "exit" in table and table.column("id").duplicated().any()
    if not has_periods:
        return People.read(frame), EnrolmentGaps.none()
    table.refuse(table.column("id").isna(), "'id' is empty.", "Fill it in, or remove the row.", key="id")
    periods = People.read(frame.assign(id=np.arange(len(frame))))
    assert periods.exit is not None
    person = pd.factorize(table.column("id"))[0]
    order = np.lexsort((periods.exit, periods.entry, person))
    table = Table("people", frame.iloc[order])
    person = person[order]
    entry = periods.entry[order]
    exit = periods.exit[order]
    died = periods.died[order]

    is_first = np.diff(person, prepend=-1) != 0
    is_last = np.roll(is_first, -1)
    exit_before = np.roll(exit, 1)
    problem = "this 'id' appears more than once, in periods that overlap."
    table.refuse(~is_first & (entry < exit_before), problem, "Keep one row for each period.", key="id")
    problem = "this person died, and has a later period."
    table.refuse(died & ~is_last, problem, "Mark a death in the last period only.", key="died")
    people = People.read(table.frame[is_first].assign(exit=exit[is_last], died=died[is_last].astype(int)))
    after_gap = ~is_first & (entry > exit_before)
    return people, EnrolmentGaps(person[after_gap], exit_before[after_gap], entry[after_gap])


def with_later_deaths(people: People, gaps: EnrolmentGaps) -> tuple[People, EnrolmentGaps, int]:
    """Follow-up that goes on unseen to the deaths that a column `death` dates after exit; and their number.

    If such deaths are on record, then everyone else is known to have lived to the last time in the table.
    Without that time at risk, counting the deaths would overstate the death rate.
    """
    table = people.table
    if people.exit is None or "died" not in table or "death" not in table:
        return people, gaps, 0
    if table.column("death").dtype.kind not in "iuf":
        return people, gaps, 0
    death = table.numbers("death", allow_missing=True)
    later = ~people.died & (death > people.exit)
    if not later.any():
        return people, gaps, 0
    last_time = max(people.exit.max(), death[later].max())
    exit = np.where(people.died, people.exit, np.where(later, death, last_time))
    extended = np.flatnonzero(exit > people.exit)
    person = np.append(gaps.person, extended)
    order = np.argsort(person, kind="stable")
    start = np.append(gaps.start, people.exit[extended])
    end = np.append(gaps.end, exit[extended])
    people = replace(people, exit=exit, died=people.died | later)
    return people, EnrolmentGaps(person[order], start[order], end[order]), int(later.sum())
