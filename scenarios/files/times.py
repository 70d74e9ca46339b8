"""Dates as days since 1970."""

import datetime
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sim.core.spec import Array

EPOCH = datetime.date(1970, 1, 1)
FIRST_YEAR, LAST_YEAR = 1802, 2199
SAMPLE = 20_000
FAR_FUTURE, FAR_BEYOND_DAYS = datetime.date(2040, 1, 1), 10 * 365
"""Assumed: no real date from then on is common, and this long after every other."""


def day_number(date: datetime.date) -> float:
    """Days since 1970."""
    return float(date.toordinal() - EPOCH.toordinal())


def as_date(day: float) -> datetime.date:
    """The date of a `day_number`."""
    return EPOCH + datetime.timedelta(days=int(np.floor(day)))


def first_of_month(years: Array, months_later: Array | float = 0) -> Array:
    """The `day_number` of each year's 1 January, or of the first of a later month."""
    months = (years - 1970) * 12 + months_later
    days = np.nan_to_num(months).astype(int).astype("datetime64[M]").astype("datetime64[D]")
    return np.where(np.isnan(months), np.nan, days.astype(float))


@dataclass(frozen=True)
class Times:
    """A column of plain numbers or of dates. NaN where it is empty."""

    written: Array
    """The numbers; or days since 1970 on the writer's own clock, with any time of day as a fraction."""
    dated: bool = False
    has_times: bool = False
    """Whether any of the dates may have a time of day."""
    offset: Array | float = np.nan
    """How many days that clock is ahead of UTC; NaN where the cell does not say."""
    placeholders: int = 0
    """How many cells held a date that stands for none."""

    @classmethod
    def empty(cls, rows: int) -> "Times":
        """A column that a file does not have."""
        return cls(np.full(rows, np.nan))

    @cached_property
    def days(self) -> Array:
        """The numbers, or the dates without their times of day."""
        return np.floor(self.written) if self.has_times else self.written

    def is_empty(self) -> bool:
        """Whether no row has a time."""
        return bool(np.isnan(self.written[:100]).all() and np.isnan(self.written).all())

    @cached_property
    def share_timed(self) -> float:
        """The share of dates with a time of day. Midnight is none: so does a database write a plain date."""
        sample = self.written[:: len(self.written) // SAMPLE + 1]
        sample = sample[~np.isnan(sample)]
        return float(np.mean(sample % 1 > 0)) if self.has_times and len(sample) else 0.0

    def without_far_future(self) -> "Times":
        """Without a common last date that lies far beyond the others, and so means "not yet"."""
        sample = self.written[:: len(self.written) // SAMPLE + 1]
        sample = sample[~np.isnan(sample)]
        last = sample.max(initial=-np.inf)
        if not self.dated or last < day_number(FAR_FUTURE):
            return self
        near = sample[sample > last - FAR_BEYOND_DAYS]
        # A few such dates may as well be slips, which is for the user to say.
        if near.min() < last or not max(3, 0.03 * len(sample)) < len(near) < len(sample):
            return self
        rows = self.written == last
        return replace(
            self,
            written=np.where(rows, np.nan, self.written),
            placeholders=self.placeholders + int(rows.sum()),
        )

    def take(self, rows: Array) -> "Times":
        """The times in these rows."""
        offset = self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset
        return replace(self, written=self.written[rows], offset=offset)
