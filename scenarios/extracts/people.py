"""A row for each person, from files that may have several rows for one, or each hold part of the story."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from scenarios.files.dates import FIRST_YEAR, LAST_YEAR, Times, first_of_year, holds_dates
from scenarios.files.reading import OpenFile
from scenarios.files.stack import Stack, stack_labels
from sim.core.spec import Array

PERSON_COLUMNS = ("id", "entry", "exit", "died", "death", "birth", "calendar_year")


def _period(file: OpenFile) -> tuple[Times, Times]:
    """The first and last day that each row covers."""
    ends = [Times(np.full(len(file.lines), np.nan))] * 2
    if "calendar_year" in file:
        cells = file.cells("calendar_year")
        years = cells.numbers("a year")
        odd = (years % 1 > 0) | (years < FIRST_YEAR) | (years > LAST_YEAR)
        cells.refuse(odd, "is not a year ({}). Write it as 2008.")
        ends = [Times(first_of_year(years), True), Times(first_of_year(years + 1) - 1, True)]
    entry, exit = (
        file.times(name) if name in file else end for name, end in zip(("entry", "exit"), ends, strict=True)
    )
    return entry, exit


def _fate(file: OpenFile) -> tuple[Array, Times]:
    """Whether and when each row's person died. Either column may hold either."""
    died, death = np.full(len(file.lines), np.nan), Times(np.full(len(file.lines), np.nan))
    for name in ("death", "died"):
        if name in file:
            cells = file.cells(name)
            flags = None if holds_dates(cells) else cells.flags()
            if flags is None and (name == "death" or holds_dates(cells)):
                death = file.times(name)
            elif flags is None:
                problem = "is {}. Use 1 for a death and 0 otherwise, or the date of death."
                cells.refuse(cells.not_flags(), problem)
            elif name == "died" or np.nansum(flags):
                # Where survivors are marked as such, an empty cell is not one of them.
                unknown = np.isnan(flags) & np.isnan(death.days) & (flags == 0).any()
                cells.refuse(unknown, "is empty. Use 1 for a death and 0 otherwise.")
                died = flags
    return died, death


@dataclass
class Register:
    """The rows of the people's files, and whose each is."""

    stack: Stack

    def __post_init__(self) -> None:
        stack = self.stack
        stack.need("id")
        ids = stack.column("id", "id")
        stack.refuse(ids.isna(), "'id' is empty. Fill it in, or remove the row.")
        self.ids: pd.Index = ids.categories
        self.person: Array = ids.codes
        self.index = stack.index[np.unique(self.person, return_index=True)[1]]
        entries, exits = zip(*map(_period, stack.files), strict=True)
        flags, deaths = zip(*map(_fate, stack.files), strict=True)
        if "died" not in stack and "death" not in stack:
            stack.hint("died", "death|died|dead|deceas|status", "nobody counts as having died")
        self.flags = np.concatenate(flags)
        self.times = {
            "'entry'": stack.join(entries, "entry"),
            "'exit'": stack.join(exits, "exit"),
            "'death'": stack.join(deaths, "death"),
        }

    def _each(self, reduce: np.ufunc, values: Array) -> Array:
        result = np.full(len(self.ids), np.nan)
        reduce.at(result, self.person, values)
        return result

    def _refuse(self, people: Array, problem: str, among: Any = True) -> None:
        if people.any():
            first = int(np.argmax(people))
            others = f" The same goes for {people.sum() - 1:,} more." * int(people.sum() > 1)
            self.stack.refuse((self.person == first) & among, f"id {self.ids[first]} {problem}{others}")

    def agreed(self, values: Array, problem: str) -> Array:
        """Each person's one value, from the rows that have any."""
        low = self._each(np.fmin, values)
        self._refuse(low < self._each(np.fmax, values), problem, ~np.isnan(values))
        return low

    def refuse_repeats(self) -> None:
        """Within a file, nobody may have two rows."""
        for people in np.split(self.person, np.cumsum([len(file.lines) for file in self.stack.files])):
            twice = np.bincount(people, minlength=len(self.ids)) > 1
            self._refuse(twice, "appears more than once. Keep one row a person.")

    def excluded(self) -> pd.Index:
        """The ids that a filter turned away in every row that it saw."""
        files = [file for file in self.stack.files if file.filters]
        if not files:
            return self.ids[:0]
        passed, failed = (
            stack_labels(
                [file.cells("id", file.keep == side).ids() for file in files], merge=False
            ).categories
            for side in (True, False)
        )
        return failed.difference(passed)

    def covariate(self, name: str) -> Any:
        """Each person's value in their earliest row that has one: a later value would tell of the future."""
        values = self.stack.column(name, "any")
        labelled = isinstance(values, pd.Categorical)
        numbers = np.where(values.codes < 0, np.nan, values.codes) if labelled else values
        begins = np.where(np.isnan(numbers), np.nan, np.nan_to_num(self.times["'entry'"].days, nan=-np.inf))
        earliest = begins == self._each(np.fmin, begins)[self.person]
        first = self.agreed(
            np.where(earliest, numbers, np.nan),
            f"has more than one value of '{name}'. Keep one, or map 'entry' or 'calendar_year' to say which "
            "row comes first.",
        )
        return (
            pd.Categorical.from_codes(np.nan_to_num(first, nan=-1).astype(int), values.categories)
            if labelled
            else first
        )

    def birth(self) -> Array:
        """Each person's date of birth."""
        return self.agreed(
            self.stack.times("birth").days, "has conflicting dates of birth. Keep the right one."
        )

    def follow_up(self) -> tuple[Array, Array, Array]:
        """Entry, exit and time of death. Follow-up ends at its first gap; an open end is infinite."""
        entry, exit, death = (times.days for times in self.times.values())
        self.stack.refuse(exit < entry, "the exit is before the entry. Correct the dates.")
        deaths = self.agreed(death, "has conflicting dates of death. Keep the right one.")
        self._refuse(
            (self._each(np.fmax, self.flags) == 0) & ~np.isnan(deaths),
            "has a date of death, and 'died' says no. Correct one of them.",
        )
        flagged = (self._each(np.fmax, self.flags) == 1) & np.isnan(deaths)
        deaths = np.where(flagged, self._each(np.fmax, exit), deaths)
        self._refuse(flagged & np.isnan(deaths), "died, and has no 'exit' or 'death' to say when. Add one.")
        periods = pd.DataFrame(
            {"person": self.person, "entry": entry, "exit": np.nan_to_num(exit, nan=np.inf)}
        )
        periods = periods[~np.isnan(entry)].sort_values(["person", "entry"])
        by_person = periods["person"]
        reach = periods["exit"].groupby(by_person).cummax()
        after_gap = (periods["entry"] > reach.groupby(by_person).shift() + 1).groupby(by_person).cummax()
        self.stack.leave_out(after_gap.to_numpy(bool), "periods of follow-up that come after a gap")
        # An exit in a row, or a file, that has no entry.
        stated = self._each(np.fmax, np.where(np.isnan(entry), exit, np.nan))
        ends = np.full(len(entry), np.nan)
        ends[periods.index[~after_gap]] = reach[~after_gap]
        return self._each(np.fmin, entry), np.fmin(self._each(np.fmax, ends), stated), deaths
