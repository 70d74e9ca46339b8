"""The `visits` table, checked and put in order: a row for each episode in a ward.

All that is worked out for an episode here rests on earlier episodes alone, so that `until` gives the
extract as it would have been on an earlier day.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from estimators.network.columns import take_rows
from sim.core.spec import Array

# Assumed: a patient who is back within a day has moved, by way of a theatre perhaps, and is no new arrival.
LONGEST_MOVE = 1.0
NONE = -1


@dataclass(frozen=True)
class Labels:
    """The names of the wards, classes and destinations, which the arrays hold by position."""

    wards: list[str]
    classes: list[str]
    destinations: list[str]


@dataclass(frozen=True)
class Episodes:
    """Episodes in order of person and time. Times are in days, and whole numbers are midnights."""

    labels: Labels
    timed: bool
    """Whether the times of day are known. If not, everything happens at noon."""
    person: Array
    ward: Array
    group: Array
    """The class of the spell's first episode."""
    start: Array
    end: Array
    """Infinite for an unfinished episode."""
    delay: Array
    """The days from being ready to leave until the end; NaN where that is not known."""
    destination: Array
    admitted: Array
    """Whether the episode begins a spell."""
    entry_ward: Array
    """The ward in which the spell began."""
    stay_start: Array
    """When the patient came to this ward, perhaps some episodes ago."""
    begins_stay: Array
    previous: Array
    """The ward before this one in the spell, or `NONE`."""
    guessed: Array
    """Whether `end` stands in for a discharge that was never recorded."""

    @classmethod
    def join(cls, labels: Labels, timed: bool, rows: pd.DataFrame) -> Self:
        """From rows in order, which have the fields from `person` to `destination`."""
        columns = {str(name): column.to_numpy() for name, column in rows.items()}
        person, ward, start = columns["person"], columns["ward"], columns["start"]
        ward_of = {name: position for position, name in enumerate(labels.wards)}
        named_ward = np.array([*(ward_of.get(name, NONE) for name in labels.destinations), NONE])
        soon = start[1:] - columns["end"][:-1] < LONGEST_MOVE
        if np.any(named_ward != NONE):
            # Destinations that name wards are each row's own, and not the spell's, so an exit means what it
            # says.
            soon &= (named_ward[columns["destination"][:-1]] != NONE) | (columns["destination"][:-1] == NONE)
        sent_here = named_ward[columns["destination"][:-1]] == ward[1:]
        admitted = np.append(True, (person[1:] != person[:-1]) | ~(soon | sent_here))
        begins_stay = admitted | np.append(True, ward[1:] != ward[:-1])
        first_of_spell = _latest(admitted)
        first_of_stay = _latest(begins_stay)
        columns["group"] = columns["group"][first_of_spell]
        return cls(
            labels,
            timed,
            **columns,
            admitted=admitted,
            entry_ward=ward[first_of_spell],
            stay_start=start[first_of_stay],
            begins_stay=begins_stay,
            previous=np.where(admitted[first_of_stay], NONE, ward[first_of_stay - 1]),
            guessed=np.zeros(len(start), bool),
        )

    def __len__(self) -> int:
        return len(self.start)

    def where(self, keep: Array) -> Self:
        """Some of the episodes."""
        return take_rows(self, keep)

    def until(self, time: float) -> Self:
        """The extract as it stood just before `time`: nothing later is in it."""
        known = self.where(self.start < time)
        unfinished = known.end >= time
        return replace(
            known,
            end=np.where(unfinished, np.inf, known.end),
            delay=np.where(unfinished, np.nan, known.delay),
            destination=np.where(unfinished, NONE, known.destination),
        )

    def present(self, time: float) -> Array:
        """The positions of the episodes that hold a bed at `time`."""
        return np.flatnonzero((self.start < time) & (time <= self.end))

    @property
    def ends_spell(self) -> Array:
        """Whether each episode is the last of its spell, so far."""
        return np.append(self.admitted[1:], True)[: len(self)]

    def census(self, first: int, last: int) -> Array:
        """The patients in each ward (columns) at each midnight from `first` to `last` (rows)."""
        return midnight_census(self.start, self.end, self.ward, len(self.labels.wards), first, last)


def midnight_census(start: Array, end: Array, column: Array, columns: int, first: int, last: int) -> Array:
    """How many stays of each column span each midnight from `first` to `last`, which are the rows."""
    nights = last - first + 1

    def before_each_midnight(times: Array) -> Array:
        night = np.clip(np.floor(times) + (1 - first), 0, nights).astype(np.intp)
        return np.bincount(night * columns + column, minlength=(nights + 1) * columns)

    changes = before_each_midnight(start) - before_each_midnight(end)
    return np.cumsum(changes.reshape(nights + 1, columns)[:-1], axis=0)


def _latest(marked: Array) -> Array:
    """For each row, the position of the latest marked row up to it."""
    return np.maximum.accumulate(np.where(marked, np.arange(len(marked)), 0))
