"""From times that are numbers to dates."""

import datetime
from collections.abc import Mapping

import numpy as np
import pandas as pd

from sim.core.clock import DAYS_IN, Clock
from sim.core.errors import InputError, Option, listing
from sim.models.wards.periods import DEFAULT_START

Tables = Mapping[str, pd.DataFrame]

COHORT_START = datetime.date(2010, 1, 1)
"""Assumed: the date of time 0 of a cohort that has none."""
SECONDS_IN_DAY = 86_400
_TIMES = {
    "people": ("entry", "exit"),
    "events": ("time",),
    "measurements": ("time",),
    "changes": ("time",),
    "path": ("start", "end"),
    "stays": ("admitted",),
    "visits": ("requested", "admitted", "left", "ready", "referred", "moved_back"),
    "referrals": ("referred", "left"),
}
"""The columns that hold a moment, and not a length of time."""


def calendar_clock(tables: Tables, start: datetime.date | None, time_unit: str | None) -> Clock:
    """A clock with an origin and a unit of the calendar. Times are days, unless there are markers."""
    if not time_unit and "measurements" not in tables:
        time_unit = "day"
    # Wards are simulated on a calendar, whose weekdays their dates must keep.
    origin = start or (DEFAULT_START if "visits" in tables else COHORT_START)
    # A scenario may say more, as in "years since entry".
    clock = Clock(unit=next(iter(str(time_unit or "").split()), None), origin=origin)
    if clock.days is None:
        problem = f"Times in '{time_unit}' have no dates." if time_unit else "The unit of time is not known."
        raise InputError(problem, f"Give {Option('time_unit')} as one of {listing(DAYS_IN, 6)}.")
    return clock


def moments(days: pd.Series, origin: datetime.date | None) -> pd.Series:
    """Days from the start of `origin`, to the second below."""
    first = np.datetime64(origin, "s")
    if (days > (np.datetime64("2262-01-01") - first) / np.timedelta64(1, "D")).any():
        raise InputError("Some times fall after the year 2261.", f"Check {Option('time_unit')}.")
    # Rounded first, so that a whole day does not fall a second short.
    seconds = np.floor(np.round(days.to_numpy(float) * SECONDS_IN_DAY, 3))
    return pd.Series(first + seconds.astype("timedelta64[s]"), days.index)


def _in_days(name: str, table: pd.DataFrame, unit: float) -> dict[str, pd.Series]:
    columns = table.columns.intersection(_TIMES.get(name.removeprefix("new_"), ()))
    return {column: table[column] * unit for column in columns if table[column].dtype.kind in "iuf"}


def _within_follow_up(
    days: dict[str, dict[str, pd.Series]], tables: Tables, prefix: str, in_days: bool
) -> None:
    """Time d is the midnight at which day d ends. What happened by then belongs to the day before it."""
    people = days.get(f"{prefix}people", {})
    events = days.get(f"{prefix}events", {})
    if "exit" not in people:
        return
    at_midnight = people["exit"] % 1 == 0
    whole_days = in_days and "time" in events and at_midnight.all() and (events["time"] % 1 == 0).all()
    step = 1 if whole_days else 1 / SECONDS_IN_DAY
    entry = people.get("entry", people["exit"] * 0)
    people["exit"] = np.maximum(people["exit"] - step * at_midnight, entry)
    for name in (f"{prefix}events", f"{prefix}measurements"):
        if "time" in days.get(name, {}):
            person = pd.Index(tables[f"{prefix}people"]["id"]).get_indexer(tables[name]["id"])
            time = days[name]["time"] - 1 if whole_days else days[name]["time"]
            limits = entry.to_numpy()[person], people["exit"].to_numpy()[person]
            days[name]["time"] = pd.Series(np.clip(time.to_numpy(), *limits), time.index)


def with_dates(tables: Tables, clock: Clock) -> dict[str, pd.DataFrame]:
    """The tables with a date and time in place of each moment. Lengths of time stay as they are."""
    assert clock.days
    days = {name: _in_days(name, table, clock.days) for name, table in tables.items()}
    if "admitted" in days.get("stays", {}):
        stays = tables["stays"]
        discharged = days["stays"]["admitted"] + stays["los"] * clock.days
        days["stays"]["discharged"] = discharged.where(stays["destination"].notna())
    for prefix in ("", "new_"):
        _within_follow_up(days, tables, prefix, clock.unit == "day")
    return {
        name: table.assign(**{column: moments(times, clock.origin) for column, times in days[name].items()})
        for name, table in tables.items()
    }
