"""The beds of a ward or pool: how many are open on each day, and what they cost."""

import math
from numbers import Real
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Array, NonNegative, Spec
from sim.models.wards.escalation import Escalation
from sim.models.wards.periods import WEEKDAYS, Period, RunDays, Weekday, change_points, weekday_of

MAX_BEDS = 100_000
UNLIMITED = "unlimited"


def _whole_or_unlimited(data: Any) -> Any:
    number = isinstance(data, Real) and not isinstance(data, bool)
    if data == UNLIMITED or (number and 0 <= data <= MAX_BEDS and data % 1 == 0):
        return data
    raise InputError(
        f"{data!r} is not a number of beds.", f'Give a whole number from 0 to {MAX_BEDS:,}, or "{UNLIMITED}".'
    )


def _one_step_as_list(data: Any) -> Any:
    return [data] if isinstance(data, dict | Escalation) else data


BedCount = Annotated[int, Field(ge=0, le=MAX_BEDS)]
BedsOrUnlimited = Annotated[int | Literal["unlimited"], BeforeValidator(_whole_or_unlimited)]


def bed_number(beds: int | str) -> float:
    """A number of beds, which is infinite if they are unlimited."""
    return math.inf if beds == UNLIMITED else float(beds)


class BedChange(Period):
    """Sets the beds, or adds to them, during a period; with `weekdays`, on those days only."""

    beds: BedsOrUnlimited | None = None
    """The beds that are open during the period, or "unlimited"."""
    extra: int | None = Field(None, ge=-MAX_BEDS, le=MAX_BEDS)
    """Beds added during the period. A negative number closes beds."""
    weekdays: tuple[Weekday, ...] = ()
    """The days of the week on which the change holds, such as `["sat", "sun"]`. By default, all."""

    @model_validator(mode="after")
    def _one_change(self) -> Self:
        if (self.beds is None) == (self.extra is None):
            raise InputError("a change needs exactly one of `beds` and `extra`.", "Give either.")
        return self


class Costs(Spec):
    """In any one currency."""

    open_bed_day: NonNegative = 0
    """The cost of keeping one bed open for a day, used or not."""
    occupied_bed_day: NonNegative = 0
    """The further cost of a day on which a bed holds a patient."""
    admission: NonNegative = 0
    """The cost of each admission."""
    waiting_day: NonNegative = 0
    """The cost of one patient's waiting for a day."""
    turned_away: NonNegative = 0
    """The cost of each patient who is turned away."""
    overflow: NonNegative = 0
    """The cost of each patient who is placed in another ward."""


class Beds(Spec):
    """What wards and pools share."""

    beds: BedsOrUnlimited
    """The number of beds, or "unlimited"."""
    calendar: tuple[BedChange, ...] = ()
    """Planned changes to the number of beds, applied in order."""
    escalation: Annotated[tuple[Escalation, ...], BeforeValidator(_one_step_as_list)] = ()
    """Further beds that open when occupancy or the queue reaches a level: one step, or a list of them."""
    turnaround: NonNegative = 0
    """Days for which a bed is out of use after each patient."""
    costs: Costs | None = None
    """What the beds and their patients cost."""

    @model_validator(mode="after")
    def _countable(self) -> Self:
        if self.beds == UNLIMITED and self.calendar and all(change.beds is None for change in self.calendar):
            raise InputError("`extra` changes a number of beds.", "Give `beds` a number.", key="calendar")
        return self

    def planned(self, run: RunDays) -> tuple[Array, Array]:
        """The start of a run and each time at which the calendar changes the beds, and the beds from then."""
        daily = any(change.weekdays for change in self.calendar)
        times = change_points(self.calendar, int(daily), *run)[:-1]
        counts = np.full(len(times), bed_number(self.beds))
        for change in self.calendar:
            weekdays = [WEEKDAYS.index(day) for day in change.weekdays or WEEKDAYS]
            during = change.covers(times, run.start) & np.isin(weekday_of(times, run.start), weekdays)
            if change.beds is not None:
                counts[during] = bed_number(change.beds)
            else:
                counts[during] = np.maximum(counts[during] + change.extra, 0)
        changed = np.append(True, counts[1:] != counts[:-1])
        return times[changed], counts[changed]
