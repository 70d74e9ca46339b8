"""The calendar of claims: factors on the contact rates by weekday, month and holiday."""

import datetime
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import model_validator

from sim.core.errors import InputError
from sim.core.spec import Array, NonNegative, Spec
from sim.models.model import Slot

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
DAYS_IN_MONTHS = (31, 28.25, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
NOMINAL_ORIGIN = datetime.date(2001, 1, 1)
"""Where times have no dates, day 0 is taken to be a Monday and the first of January."""
MAX_DAYS = 200_000


class DayKinds(NamedTuple):
    """For some days: the weekday and the month, counted from 0, and whether it is a holiday."""

    weekday: Array
    month: Array
    holiday: Array

    @classmethod
    def of(cls, days: Array, origin: datetime.date | None, holidays: Any) -> "DayKinds":
        origin = origin or NOMINAL_ORIGIN
        dates = np.datetime64(origin, "D") + days
        month = dates.astype("datetime64[M]").astype(int) % 12
        return cls((days + origin.weekday()) % 7, month, np.isin(dates, np.array(holidays, "datetime64[D]")))


def days_covering(start: float, end: float) -> Array:
    """The numbers of all the days that times from `start` to `end` can fall on."""
    if end - start > MAX_DAYS:
        raise InputError(f"A calendar covers at most {MAX_DAYS:,} days.", "Check that the times are in days.")
    return np.arange(int(np.floor(start)), int(np.floor(end)) + 2)


@dataclass(frozen=True)
class OperationalTime:
    """The clock on which contacts come at a steady rate: each day lasts as long as its factor."""

    first_day: int
    factors: Array
    lead: int
    """1 where times are whole days, so that day d covers (d - 1, d]; 0 where it covers [d, d + 1)."""

    def factor_on(self, times: Array) -> Array:
        """The factor of the day on which each contact was recorded."""
        return np.asarray(self.factors[np.floor(times).astype(int) - self.first_day])

    def _at_midnights(self) -> Array:
        return np.append(0, np.cumsum(self.factors))

    def of(self, times: Array) -> Array:
        """The operational time that has passed by each time."""
        days = times + self.lead - self.first_day
        whole = days.astype(int)
        return np.asarray(self._at_midnights()[whole] + (days - whole) * self.factors[whole])

    def inverse(self, passed: Array) -> Array:
        """The first time by which so much operational time has passed."""
        midnights = self._at_midnights()
        day = np.clip(np.searchsorted(midnights, passed) - 1, 0, len(self.factors) - 1)
        with np.errstate(divide="ignore", invalid="ignore"):
            part = np.nan_to_num((passed - midnights[day]) / self.factors[day]).clip(0, 1)
        return np.asarray(day + part + self.first_day - self.lead)


class ContactCalendar(Spec):
    """Factors on the contact rates, with times in days. Weekdays and months are relative to their means."""

    weekdays: dict[str, NonNegative] | None = None
    """Seven factors: a list from Monday, or a table from `mon` to `sun`."""
    months: dict[str, NonNegative] | None = None
    """Twelve factors: a list from January, or a table from `jan` to `dec`."""
    holiday: NonNegative | None = None
    """The further factor on each of `holidays`."""
    holidays: tuple[datetime.date, ...] = ()
    """The dates of the holidays."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for key, names in (("weekdays", WEEKDAYS), ("months", MONTHS)):
            given = data.get(key)
            if isinstance(given, list | tuple | np.ndarray):
                if len(given) != len(names):
                    raise InputError(f"it has {len(given)} factors.", f"Give {len(names)}.", key=key)
                data[key] = dict(zip(names, given, strict=True))
        return data

    @model_validator(mode="after")
    def _complete(self) -> Self:
        for key, names in (("weekdays", WEEKDAYS), ("months", MONTHS)):
            given = getattr(self, key)
            if given is not None and (set(given) != set(names) or not any(given.values())):
                remedy = f"Give a factor for each of {', '.join(names)}, and not all of them 0."
                raise InputError("these are not the right factors.", remedy, key=key)
        if (self.holiday is None) == bool(self.holidays):
            raise InputError("`holiday` and `holidays` go together.", "Give both, or neither.")
        return self

    def slots(self) -> dict[str, Slot]:
        """Its parameters, as a model names them."""
        slots = {f"weekday.{day}": Slot(("calendar", "weekdays", day), "log") for day in self.weekdays or ()}
        slots |= {f"month.{name}": Slot(("calendar", "months", name), "log") for name in self.months or ()}
        if self.holiday is not None:
            slots["holiday"] = Slot(("calendar", "holiday"), "log")
        return slots

    def weekday_factors(self) -> Array:
        """From Monday, with a mean of 1."""
        factors = np.array([self.weekdays[day] if self.weekdays else 1.0 for day in WEEKDAYS])
        return np.asarray(factors / factors.mean())

    def month_factors(self) -> Array:
        """From January, with a mean of 1 over a year."""
        factors = np.array([self.months[name] if self.months else 1.0 for name in MONTHS])
        return np.asarray(factors / np.average(factors, weights=DAYS_IN_MONTHS))

    def normalised(self) -> "ContactCalendar":
        """The same calendar, with the factors as they act."""
        return self.replace(
            weekdays=self.weekday_factors().tolist() if self.weekdays else None,
            months=self.month_factors().tolist() if self.months else None,
        )

    def operational_time(
        self, start: float, end: float, origin: datetime.date | None, dated: bool
    ) -> OperationalTime:
        """For times from `start` to `end`, in days from `origin`. With `dated` they are whole days."""
        days = days_covering(start, end)
        kinds = DayKinds.of(days, origin, self.holidays)
        factors = self.weekday_factors()[kinds.weekday] * self.month_factors()[kinds.month]
        if self.holiday is not None:
            factors[kinds.holiday] *= self.holiday
        return OperationalTime(int(days[0]), factors, int(dated))
