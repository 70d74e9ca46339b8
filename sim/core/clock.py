"""What a time means: its unit and, where there is one, the date of time 0."""

import datetime
import re
from typing import Any

from sim.core.errors import InputError, plural
from sim.core.spec import Spec

YEAR = 365.25
DAYS_IN = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1.0, "week": 7.0, "month": YEAR / 12, "year": YEAR}


class Clock(Spec):
    """The unit of time and the date of time 0. A bare word is a unit, and a bare date counts days from it."""

    unit: str | None = None
    """The unit of time, such as `day` or `year`. Empty where it is not known."""
    origin: datetime.date | None = None
    """The date at whose start time is 0, if everyone shares one."""
    since_entry: bool = False
    """Whether each person's time starts at their own entry."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        is_written_date = isinstance(data, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", data)
        if isinstance(data, datetime.date) or is_written_date:
            return {"unit": "day", "origin": data}
        if isinstance(data, str):
            data = {"unit": data or None}
        if isinstance(data, dict) and (unit := str(data.get("unit")).lower().removesuffix("s")) in DAYS_IN:
            return data | {"unit": unit}
        return data

    @property
    def days(self) -> float | None:
        """The days in one unit, if it is a unit of the calendar."""
        return DAYS_IN.get(self.unit or "")

    @property
    def units(self) -> str:
        """The unit's name in the plural."""
        if self.unit is None:
            return "units of time"
        return self.unit if self.unit.endswith("s") else plural(self.unit, 2)

    def describe(self) -> str:
        """What times count, such as `days since 2024-01-01`."""
        if self.since_entry:
            return f"{self.units} since each person's entry"
        return f"{self.units} since {self.origin}" if self.origin else self.units

    def time_of(self, moment: float | datetime.date) -> float:
        """A date, or a number that is already a time, on this clock."""
        if not isinstance(moment, datetime.date):
            return moment
        if self.origin is None or self.days is None:
            raise InputError(
                f"{moment} is a date, and the times are numbers.", f"Give a number of {self.units}."
            )
        return (moment.toordinal() - self.origin.toordinal()) / self.days

    def date_of(self, time: float) -> datetime.date | None:
        """The date on which `time` falls, if this clock has dates."""
        if self.origin is None or self.days is None:
            return None
        return self.origin + datetime.timedelta(days=time * self.days)
