"""What follows the calendar: rates of arrival, and numbers of beds.

Day 0 starts the period that is reported, at midnight. A warm-up runs over the days before it.
"""

import datetime
import math
from dataclasses import dataclass
from typing import Annotated, Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from sim.core.spec import Array, NonNegative, Spec

MAX_BEDS = 100_000
YEAR = 365.25
# A Monday, and 1 January: day 0 where no `start` is given.
DEFAULT_START = datetime.date(2024, 1, 1)

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
BedCount = Annotated[int, Field(ge=0, le=MAX_BEDS)]


class Period(Spec):
    """From the start of one day to the start of another, each a day number or a date."""

    since: float | datetime.date | None = Field(None, alias="from")
    until: float | datetime.date | None = None

    def span(self, start: datetime.date) -> tuple[float, float]:
        def day(when: float | datetime.date | None, default: float) -> float:
            return (
                (when - start).days if isinstance(when, datetime.date) else default if when is None else when
            )

        return day(self.since, -math.inf), day(self.until, math.inf)

    def has_dates(self) -> bool:
        return isinstance(self.since, datetime.date) or isinstance(self.until, datetime.date)

    def covers(self, times: Array, start: datetime.date) -> Array:
        since, until = self.span(start)
        return (since <= times) & (times < until)


class Surge(Period):
    factor: NonNegative


class BedChange(Period):
    """Sets the beds, or adds to them, during a period; with `weekdays`, on those days only."""

    beds: BedCount | None = None
    extra: int | None = Field(None, ge=-MAX_BEDS, le=MAX_BEDS)
    weekdays: tuple[Weekday, ...] = ()

    @model_validator(mode="after")
    def _one_change(self) -> Self:
        if (self.beds is None) == (self.extra is None):
            raise ValueError("give either `beds` or `extra`.")
        return self


def _edges(
    periods: tuple[Period, ...], per_day: int, since: float, until: float, start: datetime.date
) -> Array:
    """The ends of a run, and every time between them at which something may change."""
    ticks = np.arange(math.ceil(since * per_day), until * per_day) / max(per_day, 1)
    ends = [end for period in periods for end in period.span(start)]
    return np.unique(np.clip(np.concatenate([[since, until], ticks, ends]), since, until))


def _weekday(times: Array, start: datetime.date) -> Array:
    return np.asarray((np.floor(times).astype(int) + start.weekday()) % 7)


def bed_steps(
    beds: float, calendar: tuple[BedChange, ...], since: float, until: float, start: datetime.date
) -> tuple[Array, Array]:
    """The times at which the number of beds changes, the first being `since`, and the number from each on."""
    times = _edges(calendar, any(change.weekdays for change in calendar), since, until, start)[:-1]
    counts = np.full(len(times), float(beds))
    for change in calendar:
        days = [get_args(Weekday).index(day) for day in change.weekdays or get_args(Weekday)]
        during = change.covers(times, start) & np.isin(_weekday(times, start), days)
        counts[during] = change.beds if change.extra is None else np.maximum(counts[during] + change.extra, 0)
    changed = np.append(True, counts[1:] != counts[:-1])
    return times[changed], counts[changed]


@dataclass(frozen=True)
class Intensity:
    """A rate that is `levels[i] * exp(growth * t)` between `edges[i]` and `edges[i + 1]`."""

    edges: Array
    levels: Array
    growth: float
    totals: Array
    """The expected arrivals up to each edge."""

    @classmethod
    def of(cls, edges: Array, levels: Array, growth: float) -> Self:
        clock = np.expm1(growth * edges) / growth if growth else edges
        return cls(edges, levels, growth, np.append(0, np.cumsum(levels * np.diff(clock))))

    def _clock(self, times: Array) -> Array:
        """Time as it would run if growth sped up the clock and left the rate alone."""
        return np.expm1(self.growth * times) / self.growth if self.growth else times

    def expected(self, times: Array) -> Array:
        """The expected arrivals from the start of the run to each time."""
        return np.asarray(np.interp(self._clock(times), self._clock(self.edges), self.totals))

    def times(self, expected: Array) -> Array:
        """The inverse of `expected`."""
        piece = np.searchsorted(self.totals, expected, "right") - 1
        clock = self._clock(self.edges[piece]) + (expected - self.totals[piece]) / self.levels[piece]
        return np.asarray(np.log1p(self.growth * clock) / self.growth if self.growth else clock)


class Timetable(Spec):
    """A rate per day. The three profiles are relative: each is scaled to average 1."""

    rate: NonNegative | None = None
    scale: NonNegative = 1
    hourly: tuple[NonNegative, ...] | None = Field(None, min_length=24, max_length=24)
    weekdays: tuple[NonNegative, ...] | None = Field(None, min_length=7, max_length=7)
    monthly: tuple[NonNegative, ...] | None = Field(None, min_length=12, max_length=12)
    growth: float = Field(0, gt=-1, le=1)
    """The rise in a year, compounded: 0.02 is 2%."""
    surges: tuple[Surge, ...] = ()

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for key in ("hourly", "weekdays", "monthly"):
            if (profile := getattr(self, key)) and not any(profile):
                raise ValueError(f"`{key}` is all zeros. Give at least one a value, or set the rate to 0.")
        if self.rate is None and not (self.is_constant() and self.scale == 1):
            raise ValueError("`scale`, profiles, growth and surges shape a `rate`. Give one, or remove them.")
        return self

    def is_constant(self) -> bool:
        return not (self.hourly or self.weekdays or self.monthly or self.growth or self.surges)

    def intensity(self, since: float, until: float, start: datetime.date) -> Intensity:
        """The rate through a run."""
        per_day = 24 if self.hourly else int(bool(self.weekdays or self.monthly))
        edges = _edges(self.surges, per_day, since, until, start)
        middles = (edges[:-1] + edges[1:]) / 2
        levels = np.full(len(middles), (self.rate or 0) * self.scale)
        if self.hourly:
            levels *= np.take(self.hourly, (middles % 1 * 24).astype(int)) / np.mean(self.hourly)
        if self.weekdays:
            levels *= np.take(self.weekdays, _weekday(middles, start)) / np.mean(self.weekdays)
        if self.monthly:
            months = (np.datetime64(start) + np.floor(middles).astype(int)).astype("datetime64[M]")
            lengths = [31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
            levels *= np.take(self.monthly, months.astype(int) % 12) / np.average(
                self.monthly, weights=lengths
            )
        for surge in self.surges:
            levels[surge.covers(middles, start)] *= surge.factor
        return Intensity.of(edges, levels, math.log1p(self.growth) / YEAR)
