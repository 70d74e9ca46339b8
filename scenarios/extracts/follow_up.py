"""When each person was followed, with stand-ins for what the files do not say."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scenarios.extracts.records import Records
from scenarios.extracts.screen import Screen
from sim.core.errors import Option
from sim.core.spec import Array

AFTER_A_GAP = "periods of follow-up that come after a gap"


@dataclass(frozen=True)
class FollowUp:
    """In the files' own time. Each array has an entry for each person, NaN if they were never followed."""

    periods: pd.DataFrame
    """`person`, `entry` and `exit`, in order, within the window and before death."""
    origin: Array
    """When each person first entered, even if that was before the window."""
    death: Array

    def _each(self, column: str, keep: str) -> Array:
        periods = self.periods.drop_duplicates("person", keep=keep)
        return np.asarray(periods.set_index("person")[column].reindex(range(len(self.origin))), float)

    @property
    def entry(self) -> Array:
        """The start of each person's first period."""
        return self._each("entry", "first")

    @property
    def exit(self) -> Array:
        """The end of each person's last period."""
        return self._each("exit", "last")

    def in_a_gap(self, records: Records) -> Array:
        """Which records fall between two periods of their person."""
        found = np.zeros(len(records.time), bool)
        later = self.periods["person"].duplicated().to_numpy()
        if later.any():
            gaps = self.periods.assign(start=self.periods["exit"].shift())[later].sort_values("start")
            rows = np.flatnonzero(np.isin(records.person, gaps["person"]) & ~np.isnan(records.time))
            times = pd.DataFrame(
                {"row": rows, "person": records.person[rows].astype(np.int64), "time": records.time[rows]}
            )
            before = pd.merge_asof(
                times.sort_values("time"),
                gaps,
                left_on="time",
                right_on="start",
                by="person",
                allow_exact_matches=False,
            )
            found[before["row"][before["time"] < before["entry"]]] = True
        return found


def _first_entries(records: Records, given: Array, person: Array, screen: Screen) -> Array:
    """The entry of each period, where its person's rows do not say."""
    bounds = records.bounds
    if np.isfinite(bounds.start):
        return np.where(np.isnan(given), bounds.start, given)
    if not np.isnan(given).all():
        return given
    if not bounds.dated:
        screen.serial_dates(records.time, "time")
        return np.zeros(len(given))
    if records.table == "measurements":
        return np.asarray(records.each(np.fmin)[person])
    first = -screen.last_date(-records.time, "time", dated=True)
    records.stack.warnings.append(
        "The files give no start of follow-up, so everyone counts as followed from the first date in them. "
        f"Give {Option('start')}, or a column 'entry'."
    )
    return np.full(len(given), first)


def _last_exits(records: Records, periods: pd.DataFrame, death: Array, screen: Screen) -> Array:
    """The exit of each period, where its person's rows do not say."""
    register, person = records.register, periods["person"].to_numpy()
    exit = np.fmin(periods["exit"].to_numpy(), records.bounds.end)
    unended = np.isinf(exit) & np.isnan(death[person]) & ~np.isinf(periods["entry"].to_numpy())
    if not unended.any():
        return np.asarray(exit)
    if register and not records.bounds.dated:
        register.stack.need("exit", f", or give {Option('end')}")
        problem = f"'{register.stack.title_of('exit')}' is empty."
        remedy = f"Fill it in, or give {Option('end')}."
        raise register.stack.error(problem, remedy, "exit", register.index[person[unended]])
    known = np.concatenate([periods["entry"], exit, death])
    last = screen.last_date(records.time, "time", dated=records.bounds.dated)
    records.stack.warnings.append(
        f"{unended.sum():,} people have no end of follow-up, and count as followed to the last date in the "
        f"files. Give {Option('end')}, or a column 'exit'."
    )
    last = np.max(known[np.isfinite(known)], initial=last)
    return np.asarray(np.where(unended, last, exit))


def follow_up_of(records: Records, screen: Screen, several_periods: bool) -> FollowUp | None:
    """Each person's follow-up, or None if nothing says when anyone was followed.

    records: The records, with their people and window.
    screen: The records' screen, which hears of any stray date that would set the start or the end.
    several_periods: Whether follow-up goes on after a gap.
    """
    register, bounds = records.register, records.bounds
    people = len(records.people)
    death = register.deaths() if register else np.full(people, np.nan)
    is_stated = register is not None and any(map(register.gives, register.times))
    if not is_stated and np.isinf(bounds.start) and np.isinf(bounds.end):
        return None
    periods = pd.DataFrame({"person": np.arange(people), "entry": np.nan, "exit": np.inf})
    if register:
        periods = register.periods(death)
    person, given = periods["person"].to_numpy(), periods["entry"].to_numpy()
    entry = _first_entries(records, given, person, screen)
    if (
        register
        and bounds.dated
        and records.table == "events"
        and "birth" in register.stack
        and np.isnan(given).any()
    ):
        unborn = np.isnan(given) & ~np.isnan(entry)
        entry = np.where(unborn, np.fmax(entry, register.birth()[person]), entry)
    origin = pd.Series(entry).groupby(person).min().to_numpy()
    exit = np.fmin(_last_exits(records, periods, death, screen), death[person])
    periods = periods.assign(entry=np.maximum(entry, bounds.start), exit=exit)
    periods = periods[np.isfinite(periods["entry"]) & (periods["entry"] <= periods["exit"])]
    if not several_periods:
        later = periods["person"].duplicated().to_numpy()
        periods = periods[records.account.leave_out(later, AFTER_A_GAP)]
    return FollowUp(periods.reset_index(drop=True), origin, death)
