"""The members of an insurer: when each was covered, and when they died."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from estimators.core.tables import People, Table
from sim.core.spec import Array

STILL_COVERED = 1e12
"""The exit of someone in a table that has none."""
# Insurers often end cover with the month before a death, and a month has up to 31 days.
GRACE_DAYS = 62
MIN_DEATHS_OF_LEAVERS = 5


def _deaths(rows: People, exit: Array) -> Array:
    """Each row's time of death, infinite for none. `death` may lie after the end of cover."""
    table = rows.table
    death = np.where(rows.died, exit, np.inf)
    if "death" in table:
        stated = table.numbers("death", allow_missing=True)
        problem = "'death' is before 'exit', or is not the exit at which 'died' is 1."
        remedy = "Give the day of death, and leave it empty for the living."
        table.refuse((stated < exit) | (rows.died & (stated > exit)), problem, remedy, key="death")
        death = np.fmin(death, stated)
    return death


@dataclass(frozen=True, eq=False)
class Members:
    """`people` has each person's first entry and last exit. `person`, `entry` and `exit` are by period."""

    people: People
    death: Array
    """Each person's time of death, infinite for none."""
    person: Array
    entry: Array
    exit: Array
    cover_extended: int
    """How many people's cover ended just before their death, and is taken to run until it."""

    @classmethod
    def read(cls, frame: pd.DataFrame, by_id: bool = False) -> "Members":
        """A table with a row for each person or each period of cover; in its own order, unless `by_id`."""
        table = Table("people", frame)
        person = pd.factorize(table.column("id"), sort=by_id)[0]
        if "exit" not in table and "died" not in table and "death" not in table:
            frame = frame.assign(exit=STILL_COVERED)
        rows = People.read(frame.assign(id=np.arange(len(frame))))
        exit = rows.table.numbers("exit")
        order = np.lexsort((rows.entry, person))
        death = _deaths(rows, exit)[order]
        person = person[order]
        entry = rows.entry[order]
        exit = exit[order]
        is_first = np.diff(person, prepend=-2) != 0
        overlaps = ~is_first & (entry < np.roll(exit, 1))
        remedy = "Keep one row a person, or rows whose periods do not overlap."
        table.refuse(overlaps[np.argsort(order)], "this 'id' appears more than once.", remedy, key="id")

        first = np.flatnonzero(is_first)
        last = np.append(first[1:], len(person)) - 1
        death = np.minimum.reduceat(death, first)
        extended = (exit[last] < death) & (death <= exit[last] + GRACE_DAYS)
        exit[last[extended]] = death[extended]
        people = People.read(frame.iloc[order[first]])
        people = replace(people, exit=exit[last], died=death == exit[last])
        return cls(people, death, person, entry, exit, int(extended.sum()))

    def __len__(self) -> int:
        return len(self.death)

    @cached_property
    def last_exit(self) -> Array:
        """The end of each person's last period."""
        return np.asarray(self.exit[np.diff(self.person, append=-1) != 0])

    def cover_at(self, time: float) -> tuple[Array, Array]:
        """The entry and exit of each person's latest period to have begun by `time`; else of their first."""
        first = np.searchsorted(self.person, np.arange(len(self)))
        begun = np.bincount(self.person[self.entry <= time], minlength=len(self))
        period = first + np.maximum(begun - 1, 0)
        return self.entry[period], self.exit[period]

    def usual_exit(self) -> float:
        """The last day that most survivors see."""
        survivors = self.last_exit[np.isinf(self.death)]
        return float(np.quantile(survivors if len(survivors) else self.last_exit, 0.5, method="higher"))

    @cached_property
    def _last_death(self) -> float:
        return float(np.max(self.death[np.isfinite(self.death)], initial=-np.inf))

    @cached_property
    def deaths_of_leavers_are_known(self) -> bool:
        """Whether people who left long before die, in this table, at half the members' rate or more."""
        late_deaths = np.sum(np.isfinite(self.death) & ~self.people.died)
        if late_deaths < MIN_DEATHS_OF_LEAVERS:
            return False
        covered_days = np.maximum(np.minimum(self.exit, self._last_death) - self.entry, 0).sum()
        days_after = np.maximum(
            np.minimum(self.death, self._last_death) - self.last_exit - GRACE_DAYS, 0
        ).sum()
        return bool(late_deaths * covered_days >= self.people.died.sum() * days_after / 2)

    @cached_property
    def status_known_until(self) -> Array:
        """Each person's death, or else the last day on which they are known to be alive."""
        alive = self.last_exit
        if self.deaths_of_leavers_are_known:
            alive = np.maximum(alive, self._last_death)
        return np.where(np.isfinite(self.death), self.death, alive)

    def notes(self) -> list[str]:
        """What was made of deaths that lie after the end of cover."""
        notes = []
        if self.cover_extended:
            notes.append(
                f"The cover of {self.cover_extended:,} people ended up to {GRACE_DAYS} days before their "
                "death. They count as covered until they died."
            )
        if self.deaths_of_leavers_are_known:
            notes.append("The files have the deaths of people who had left, so other leavers count as alive.")
        return notes
