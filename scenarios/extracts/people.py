"""What is known of each person, from files that may have several rows for one, or each tell a part."""

from typing import Any

import numpy as np
import pandas as pd

from scenarios.extracts.names import ALIVE, DEAD
from scenarios.files.dates import holds_dates
from scenarios.files.reading import OpenFile, years_in
from scenarios.files.stack import Stack, stack_labels
from scenarios.files.times import Times, first_of_month
from sim.core.errors import plural
from sim.core.spec import Array

PERSON_COLUMNS = ("id", "entry", "exit", "died", "death", "birth", "calendar_year", "months_covered")


def _period(file: OpenFile) -> tuple[Times, Times]:
    """The first and last day that each row covers."""
    entry = exit = Times.empty(len(file.lines))
    if "calendar_year" in file:
        years = years_in(file.cells("calendar_year"))
        entry, exit = Times(first_of_month(years), True), Times(first_of_month(years + 1) - 1, True)
    return file.times("entry") if "entry" in file else entry, file.times("exit") if "exit" in file else exit


def _fate(file: OpenFile) -> tuple[Array, Times]:
    """Whether and when each row's person died. Either of the two columns may hold either."""
    died, death = np.full(len(file.lines), np.nan), Times.empty(len(file.lines))
    for name in ("death", "died"):
        if name not in file:
            continue
        cells = file.cells(name)
        if holds_dates(cells) or (name == "death" and not cells.holds_flags(DEAD, ALIVE)):
            death = file.times(name)
            continue
        flags = cells.flags(DEAD, ALIVE)
        if name == "died" or np.nansum(flags):
            # Where survivors are marked as such, an empty cell is not one of them.
            unknown = np.isnan(flags) & np.isnan(death.days) & (flags == 0).any()
            cells.refuse(unknown, "is empty.", "Use 1 for a death and 0 otherwise.")
            died = flags
    return died, death


class Register:
    """The rows of the people's files, and whose each is. A method's result has an entry for each person."""

    def __init__(self, stack: Stack) -> None:
        stack.need("id")
        ids = stack.column("id", "id")
        stack.refuse(
            ids.isna(), f"'{stack.title_of('id')}' is empty.", "Fill it in, or remove the row.", "id"
        )
        self.stack = stack
        self.ids: pd.Index = ids.categories
        self.person: Array = ids.codes.astype(np.int64)
        self.index = stack.index[np.unique(self.person, return_index=True)[1]]
        entries, exits = zip(*map(_period, stack.files), strict=True)
        flags, deaths = zip(*map(_fate, stack.files), strict=True)
        self.died = np.concatenate(flags)
        self.times = {
            "entry": stack.join(entries, "entry"),
            "exit": stack.join(exits, "exit"),
            "death": stack.join(deaths, "death"),
        }

    def gives(self, name: str) -> bool:
        """Whether any row has an `entry`, an `exit` or a `death`."""
        return not self.times[name].is_empty()

    def _each(self, reduce: np.ufunc, values: Array) -> Array:
        result = np.full(len(self.ids), np.nan)
        reduce.at(result, self.person, values)
        return result

    def _refuse(self, people: Array, name: str, problem: str, remedy: str, among: Any = True) -> None:
        """Raise if any of `people` is at fault, with the lines of the first. No id is shown."""
        count = int(people.sum())
        if count > 1:
            problem += f" That goes for {count:,} {plural('person', count)} in all."
        if count:
            self.stack.refuse((self.person == np.argmax(people)) & among, problem, remedy, name)

    def _agreed(self, values: Array, name: str, problem: str, remedy: str = "Keep the right one.") -> Array:
        """Each person's one value, from the rows that have any."""
        low = self._each(np.fmin, values)
        self._refuse(low < self._each(np.fmax, values), name, problem, remedy, ~np.isnan(values))
        return low

    def refuse_repeats(self) -> None:
        """Within a file, nobody may have two rows with the same entry, or with none."""
        sizes = [len(file.lines) for file in self.stack.files]
        file = np.repeat(np.arange(len(sizes)), sizes)
        rows = pd.DataFrame({"file": file, "person": self.person, "entry": self.times["entry"].days})
        twice = np.bincount(self.person, rows.duplicated(), len(self.ids)) > 0
        self._refuse(twice, "id", "one person appears more than once.", "Keep one row a person.")

    def excluded(self) -> pd.Index:
        """The ids that a filter turned away in every row that it saw."""
        files = [file for file in self.stack.files if file.filters]
        if not files:
            return self.ids[:0]
        passed = stack_labels([file.cells("id", file.keep).ids() for file in files], merge=False)
        failed = stack_labels([file.cells("id", ~file.keep).ids() for file in files], merge=False)
        return failed.categories.difference(passed.categories)

    def covariate(self, name: str, *, labels: bool = False) -> Any:
        """Each person's value in their earliest row that has one: a later value would tell of the future."""
        values = self.stack.column(name, "label" if labels else "any")
        is_labels = isinstance(values, pd.Categorical)
        numbers = np.where(values.codes < 0, np.nan, values.codes) if is_labels else values
        begins = np.where(np.isnan(numbers), np.nan, np.nan_to_num(self.times["entry"].days, nan=-np.inf))
        earliest = begins == self._each(np.fmin, begins)[self.person]
        first = self._agreed(
            np.where(earliest, numbers, np.nan),
            name,
            f"one person has more than one value of '{self.stack.title_of(name)}'.",
            "Keep one, or map 'entry' or 'calendar_year' to say which row comes first.",
        )
        if is_labels:
            return pd.Categorical.from_codes(np.nan_to_num(first, nan=-1).astype(int), values.categories)
        return first

    def birth(self) -> Array:
        """Each person's date of birth."""
        births = self.stack.dates_or_years("birth").days
        return self._agreed(births, "birth", "one person has conflicting dates of birth.")

    def last_exits(self) -> Array:
        """Each person's last exit in the files."""
        return self._each(np.fmax, self.times["exit"].days)

    def deaths(self) -> Array:
        """Each person's time of death: its date, or else the exit in a row that says that they died."""
        exit = self.times["exit"].days
        deaths = self._agreed(self.times["death"].days, "death", "one person has conflicting dates of death.")
        ever_died = self._each(np.fmax, self.died)
        problem = f"one person has a date of death, and '{self.stack.title_of('died')}' says no."
        self._refuse((ever_died == 0) & ~np.isnan(deaths), "died", problem, "Correct one of them.")
        exit_at_death = self._each(np.fmax, np.where(self.died == 1, exit, np.nan))
        flagged = (ever_died == 1) & np.isnan(deaths)
        deaths = np.where(
            flagged, np.where(np.isnan(exit_at_death), self.last_exits(), exit_at_death), deaths
        )
        problem = "one person died, and has no 'exit' or 'death' to say when."
        self._refuse(flagged & np.isnan(deaths), "died", problem, "Add one.")
        alive_until = self._each(np.fmax, np.where(self.died == 0, exit, np.nan))
        problem = "the rows disagree: one says that a person died, and another that they were alive later."
        self._refuse(alive_until > deaths, "died", problem, "Keep the right row for each.")
        return deaths

    def _with_months_covered(self, entry: Array, exit: Array, deaths: Array) -> tuple[Array, Array]:
        """Yearly rows cut down to their months of cover. A row with none gets an infinite entry.

        The files do not say which months. They are taken to be the first of the year if the year before had
        any or the person died in it, and otherwise the last.
        """
        stack = self.stack
        months = stack.column("months_covered", "number")
        problem = f"'{stack.title_of('months_covered')}' is not a number of months from 0 to 12."
        stack.refuse(
            (months < 0) | (months > 12) | (months % 1 > 0), problem, "Correct it.", "months_covered"
        )
        year = stack.column("calendar_year", "number")
        person_year = self.person * 10_000 + year
        continues = np.isin(person_year - 1, person_year[months > 0]) | (deaths[self.person] <= exit)
        # In the files' first year, cover that is not renewed ended in it.
        is_first_of_several = (year == np.fmin.reduce(year)) & (year < np.fmax.reduce(year))
        continues |= is_first_of_several & ~np.isin(person_year + 1, person_year[months > 0])
        partial = (months < 12) & ~np.isnan(year)
        entry = np.where(partial & ~continues, first_of_month(year, 12 - months), entry)
        exit = np.where(partial & continues, first_of_month(year, months) - 1, exit)
        stack.leave_out(months == 0, "yearly rows with no month of cover")
        return np.where(months == 0, np.inf, entry), np.where(months == 0, np.inf, exit)

    def periods(self, deaths: Array) -> pd.DataFrame:
        """`person`, `entry` and `exit` of each unbroken period, in order, and at least one for each person.

        An entry that is not given is NaN, and an exit infinite.
        """
        entry, exit = self.times["entry"].days, self.times["exit"].days
        self.stack.refuse(exit < entry, "the exit is before the entry.", "Correct the dates.", "exit")
        if "months_covered" in self.stack:
            next(file for file in self.stack.files if "months_covered" in file).need("calendar_year")
            entry, exit = self._with_months_covered(entry, exit, deaths)
        rows = pd.DataFrame(
            {"person": self.person, "entry": entry, "exit": np.where(np.isnan(exit), np.inf, exit)}
        )
        rows = rows[~np.isnan(entry)].sort_values(["person", "entry"])
        reach = rows["exit"].groupby(rows["person"]).cummax().groupby(rows["person"]).shift()
        # Whole days are covered to their end, so the next day follows on.
        step = 0 if (entry[np.isfinite(entry)] % 1).any() else 1
        period = (~(rows["entry"] <= reach + step)).cumsum()
        periods = rows.groupby(period).agg({"person": "first", "entry": "min", "exit": "max"})
        without = np.setdiff1d(np.arange(len(self.ids)), periods["person"])
        open_ended = pd.DataFrame({"person": without, "entry": np.nan, "exit": np.inf})
        periods = pd.concat([periods, open_ended]).sort_values("person", kind="stable", ignore_index=True)
        # An exit in a row, or a file, that has no entry.
        lone_exit = self._each(np.fmax, np.where(np.isnan(entry), exit, np.nan))
        return periods.assign(exit=np.fmin(periods["exit"], lone_exit[periods["person"]]))
