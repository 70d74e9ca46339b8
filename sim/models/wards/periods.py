"""Periods of the calendar. Day 0 starts the reported period, at midnight; a warm-up runs before it."""

import datetime
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field

from sim.core.spec import Array, Spec

# A Monday, and 1 January: day 0 where no `start` is given.
DEFAULT_START = datetime.date(2024, 1, 1)

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)


class RunDays(NamedTuple):
    """The first and last day of a run, and the date of day 0."""

    since: float
    until: float
    start: datetime.date


class Period(Spec):
    """From the start of one day to the start of another, each a day number or a date."""

    since: float | datetime.date | None = Field(None, alias="from")
    """The first day included, as a date or a day number. By default, from the beginning."""
    until: float | datetime.date | None = None
    """The first day not included, as a date or a day number. By default, to the end."""

    def span(self, start: datetime.date) -> tuple[float, float]:
        """Both ends as day numbers, given the date of day 0."""
        since = -math.inf if self.since is None else day_number(self.since, start)
        until = math.inf if self.until is None else day_number(self.until, start)
        return since, until

    def has_dates(self) -> bool:
        """Whether either end is a date."""
        return isinstance(self.since, datetime.date) or isinstance(self.until, datetime.date)

    def covers(self, times: Array, start: datetime.date) -> Array:
        """Whether each of `times` lies in the period."""
        since, until = self.span(start)
        return (since <= times) & (times < until)


def day_number(when: float | datetime.date, start: datetime.date) -> float:
    """The days from `start` to a date. A number is already that."""
    return (when - start).days if isinstance(when, datetime.date) else when


def weekday_of(times: Array, start: datetime.date) -> Array:
    """The weekday on which each time falls, with 0 for Monday."""
    return np.asarray((np.floor(times).astype(int) + start.weekday()) % 7)


def change_points(
    periods: Sequence[Period], per_day: int, since: float, until: float, start: datetime.date
) -> Array:
    """The ends of a run, the ends of `periods` within it, and `per_day` evenly spaced times in each day."""
    regular = np.arange(math.ceil(since * per_day), until * per_day) / max(per_day, 1)
    ends = [end for period in periods for end in period.span(start)]
    return np.unique(np.clip(np.concatenate([[since, until], regular, ends]), since, until))
