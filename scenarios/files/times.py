"""Dates as days since 1970."""

import datetime
from dataclasses import dataclass, replace

import numpy as np

from sim.core.spec import Array

EPOCH = datetime.date(1970, 1, 1)
FIRST_YEAR, LAST_YEAR = 1802, 2199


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
    """Plain numbers or, if `dated`, each date as it is written in days since 1970. NaN where empty."""

    days: Array
    dated: bool = False
    time_of_day: Array | None = None
    """As a share of the day, if any date has one. A date without one has 0."""
    offset: Array | float = np.nan
    """How many days `time_of_day` is ahead of UTC; NaN where the cell does not say."""
    placeholders: int = 0
    """How many cells held a date that stands for none."""

    @classmethod
    def empty(cls, rows: int) -> "Times":
        """A column that a file does not have."""
        return cls(np.full(rows, np.nan))

    def share_timed(self) -> float:
        """The share of dates with a time of day. Midnight is none: so does a database write a plain date."""
        if self.time_of_day is None:
            return 0.0
        known = len(self.days) - int(np.count_nonzero(np.isnan(self.days)))
        return int(np.count_nonzero(self.time_of_day > 0)) / max(known, 1)

    def as_written(self) -> Array:
        """Days, with their times of day on the writer's own clock."""
        return self.days if self.time_of_day is None else np.asarray(self.days + self.time_of_day)

    def take(self, rows: Array) -> "Times":
        """The times in these rows."""
        return replace(
            self,
            days=self.days[rows],
            time_of_day=None if self.time_of_day is None else self.time_of_day[rows],
            offset=self.offset[rows] if isinstance(self.offset, np.ndarray) else self.offset,
        )
