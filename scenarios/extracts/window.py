"""The period that a user's files cover."""

import datetime
from typing import NamedTuple

import numpy as np

from scenarios.files.dates import YEAR, Times, as_date, day_number
from scenarios.files.stack import Stack, are_dated
from sim.core.errors import InputError
from sim.core.spec import Array

Moment = float | datetime.date
OLDEST = 125


class Window(NamedTuple):
    """Its first and last day, where the user has stated them."""

    start: Moment | None = None
    end: Moment | None = None

    def on_clock(self, columns: dict[str, Times]) -> tuple[bool, float, float]:
        """Whether `columns` are dated, and the two days in their terms; infinite where not stated."""
        days = [-np.inf, np.inf]
        for i, (name, moment) in enumerate(self._asdict().items()):
            if moment is not None:
                days[i] = day_number(moment) if isinstance(moment, datetime.date) else moment
                columns = columns | {f"--{name}": Times(np.array(days[i]), isinstance(moment, datetime.date))}
        if days[0] > days[1]:
            raise InputError("--start is after --end. Swap them.")
        return are_dated(columns), days[0], days[1]


def spell(day: float, dated: bool) -> str:
    """A moment as a message gives it."""
    return str(as_date(day)) if dated else f"time {day:g}"


def age_at(days: Array, birth: Array, dated: bool, stack: Stack, index: Array) -> Array:
    """Years from `birth` to `days`, for the rows that `index` labels."""
    if not dated:
        raise InputError(
            f"{stack.place(())}: a date of birth gives an age only beside other dates. Add 'age'."
        )
    age = (days - birth) / YEAR
    # A year of birth stands for its middle, which may lie ahead.
    if (odd := (age < -0.51) | (age > OLDEST)).any():
        raise InputError(
            f"{stack.place(index[odd])}: the date of birth gives an age of {age[odd][0]:.0f}. "
            "Correct the dates."
        )
    return np.asarray(np.maximum(age, 0))
