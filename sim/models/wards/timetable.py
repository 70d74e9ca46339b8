"""A rate of arrival that follows the calendar: by hour, weekday and month, with growth and surges."""

import datetime
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from sim.core.clock import YEAR
from sim.core.errors import InputError
from sim.core.spec import Array, NonNegative, Spec
from sim.models.wards.drift import Drift
from sim.models.wards.periods import Period, change_points, weekday_of

DAYS_IN_MONTH = (31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


class Surge(Period):
    """A period of higher or lower demand."""

    factor: NonNegative
    """Multiplies the rate during the period: 1.15 is 15% more arrivals."""


class Holidays(Spec):
    """Days on which fewer patients arrive, or more."""

    dates: tuple[datetime.date, ...]
    """The holidays."""
    factor: NonNegative
    """Multiplies the rate on each: 0.2 is a fifth of the arrivals of an ordinary day."""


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
        """The rate with these pieces, integrated."""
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
    """Arrivals a day, on average."""
    scale: NonNegative = 1
    """Multiplies the rate: 1.05 is 5% more arrivals."""
    hourly: tuple[NonNegative, ...] | None = Field(None, min_length=24, max_length=24)
    """How busy each of the 24 hours is, from midnight, relative to the others."""
    weekdays: tuple[NonNegative, ...] | None = Field(None, min_length=7, max_length=7)
    """How busy each of the 7 weekdays is, from Monday, relative to the others."""
    monthly: tuple[NonNegative, ...] | None = Field(None, min_length=12, max_length=12)
    """How busy a day of each of the 12 months is, from January, relative to the others."""
    growth: float = Field(0, gt=-1, le=1)
    """The rise in a year from day 0, compounded: 0.02 is 2%."""
    surges: tuple[Surge, ...] = ()
    """Periods in which the rate is multiplied by a factor."""
    holidays: Holidays | None = None
    """Dates on which the rate is multiplied by a factor."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for key in ("hourly", "weekdays", "monthly"):
            profile = getattr(self, key)
            if profile and not any(profile):
                raise InputError(
                    "it is all zeros.", "Give at least one a value, or set the rate to 0.", key=key
                )
        if self.rate is None and not (self.is_constant() and self.scale == 1):
            raise InputError(
                "`scale`, profiles, growth, surges, holidays, `booked` and `drift` shape a `rate`.",
                "Give one, or remove them.",
            )
        return self

    def is_constant(self) -> bool:
        """Whether the rate is the same at all times."""
        return not (
            self.hourly or self.weekdays or self.monthly or self.growth or self.surges or self.holidays
        )

    def intensity(
        self, since: float, until: float, start: datetime.date, drift: Drift | None = None
    ) -> Intensity:
        """The mean rate from day `since` to day `until`, under any `drift`. Day 0 is the date `start`."""
        edges = change_points(self.surges, max(self._changes_a_day(), drift is not None), since, until, start)
        middles = (edges[:-1] + edges[1:]) / 2
        levels = np.full(len(middles), (self.rate or 0) * self.scale)
        if self.hourly:
            levels *= np.take(self.hourly, (middles % 1 * 24).astype(int)) / np.mean(self.hourly)
        if self.weekdays:
            levels *= np.take(self.weekdays, weekday_of(middles, start)) / np.mean(self.weekdays)
        if self.monthly:
            months = (np.datetime64(start) + np.floor(middles).astype(int)).astype("datetime64[M]")
            average = np.average(self.monthly, weights=DAYS_IN_MONTH)
            levels *= np.take(self.monthly, months.astype(int) % 12) / average
        for surge in self.surges:
            levels[surge.covers(middles, start)] *= surge.factor
        if self.holidays:
            days = [(date - start).days for date in self.holidays.dates]
            levels[np.isin(np.floor(middles), days)] *= self.holidays.factor
        if drift:
            levels *= drift.mean(np.floor(middles))
        return Intensity.of(edges, levels, math.log1p(self.growth) / YEAR)

    def _changes_a_day(self) -> int:
        if self.hourly:
            return 24
        return 1 if self.weekdays or self.monthly or self.holidays else 0
