"""What a fit asks of the user's files, and the period that those files cover."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from scenarios.files.stack import Stack, are_dated
from scenarios.files.times import Times, as_date, day_number
from sim.core.clock import YEAR
from sim.core.errors import InputError, Option
from sim.core.spec import Array

Moment = float | datetime.date
Episodes = Literal["join", "separate"]
OLDEST = 125


class WindowDays(NamedTuple):
    """The first and last day in the files' own terms, infinite where not stated."""

    dated: bool
    start: float
    end: float

    def spell(self, day: float) -> str:
        """A moment as a message gives it."""
        return str(as_date(day)) if self.dated else f"time {day:g}"


class Window(NamedTuple):
    """The first and last day that the files cover, where the user has stated them."""

    start: Moment | None = None
    end: Moment | None = None

    @property
    def stated(self) -> bool:
        """Whether either is."""
        return self.start is not None or self.end is not None

    def bounds(self, columns: Mapping[str, Times], stack: Stack) -> WindowDays:
        """The window on the clock of these columns, with which it must agree in being dates or numbers."""
        described = {f"'{stack.title_of(name)}'": times for name, times in columns.items()}
        days = {"start": -np.inf, "end": np.inf}
        for name, moment in self._asdict().items():
            if moment is not None:
                days[name] = day_number(moment) if isinstance(moment, datetime.date) else moment
                described[str(Option(name))] = Times(
                    np.array([days[name]]), isinstance(moment, datetime.date)
                )
        if days["start"] > days["end"]:
            raise InputError(f"{Option('start')} is after {Option('end')}.", "Swap them.")
        return WindowDays(are_dated(described, stack), days["start"], days["end"])


@dataclass(frozen=True)
class Abilities:
    """What a fit can do with its tables, beyond what every fit can."""

    several_periods: bool = False
    """It takes a row of `people` for each period of follow-up, and a column `death`."""
    detection_limits: bool = False
    """It takes measurements such as `<0.5`."""
    counts_contacts: bool = False
    """It estimates a rate over all of follow-up, which the records must therefore span."""
    entry_dates: bool = False
    """It takes each person's date of time 0, as a column `entered`."""
    own_unit: str | None = None
    """It has its own word for the unit, so times that are numbers pass unchanged."""


@dataclass(frozen=True)
class Request:
    """All that the builder of a table needs to know, besides the files."""

    wanted: Mapping[str, bool]
    """The further columns to read, and whether each must be there."""
    window: Window
    covariates: Sequence[str] = ()
    """Those of the columns that cannot be a marker."""
    abilities: Abilities = Abilities()
    episodes: Episodes | None = None


def age_at(days: Array, dated: bool, birth: Array, stack: Stack, index: Array) -> Array:
    """Years from `birth` to `days`, for the rows of `stack` that `index` labels."""
    if not dated:
        raise stack.error("a date of birth gives an age only beside other dates.", "Add 'age'.", "birth")
    age = (days - birth) / YEAR
    # A year of birth stands for its middle, which may lie ahead.
    odd = (age < -0.51) | (age > OLDEST)
    if odd.any():
        problem = f"the date of birth gives an age below 0 or over {OLDEST}."
        raise stack.error(problem, "Correct the dates.", "birth", index[odd])
    return np.asarray(np.maximum(age, 0))
