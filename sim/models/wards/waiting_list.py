"""A waiting list for planned admissions, and the theatre slots that it feeds."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.models.stays.durations import Duration
from sim.models.wards.care import Names
from sim.models.wards.periods import WEEKDAYS, Period, RunDays, Weekday, weekday_of

MAX_SLOTS = 100_000
MAX_BACKLOG = 1_000_000
# Five days of 2.4 slots make 12, whatever the last digit of the sum.
_ROUNDING = 1e-7

Slots = Annotated[float, Field(ge=0, le=MAX_SLOTS)]


def _equal_weights(data: Any) -> Any:
    days = [data] if isinstance(data, str) else data
    if isinstance(days, list | tuple) and all(isinstance(day, str) for day in days):
        return dict.fromkeys(days, 1)
    return data


class SlotChange(Period):
    """Sets the slots a week, or adds to them, during a period."""

    slots: Slots | None = None
    """The slots a week during the period. 0 is a pause in planned care."""
    extra: float | None = Field(None, ge=-MAX_SLOTS, le=MAX_SLOTS)
    """Slots a week that are added during the period. A negative number takes slots away."""

    @model_validator(mode="after")
    def _one_change(self) -> Self:
        if (self.slots is None) == (self.extra is None):
            raise InputError("a change needs exactly one of `slots` and `extra`.", "Give either.")
        return self


class ListBacklog(Spec):
    """The patients of one class on the list on day 0. A bare list is the days that each has waited."""

    people: int = Field(ge=0, le=MAX_BACKLOG)
    """How many there are."""
    waited: Duration
    """The law of the days that they have waited so far. They are spread evenly over its quantiles."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, list | tuple):
            return {"people": len(data), "waited": {"empirical": data} if data else 0}
        return data

    @model_validator(mode="after")
    def _plain_law(self) -> Self:
        if self.waited.model:
            raise InputError("it cannot be a fitted model of stays.", "Choose another law.", key="waited")
        return self

    def days_waited(self) -> Array:
        """Each patient's days on the list so far, longest first."""
        return self.waited.isf((np.arange(self.people) + 0.5) / max(self.people, 1))


class WaitingList(Spec):
    """Referrals wait here for a theatre slot. A patient for whom there is then no bed is cancelled."""

    classes: Names = Field(min_length=1)
    """The classes whose arrivals are referrals to this list. Their `priority` orders it."""
    slots: Slots
    """Theatre slots a week, each for one patient. Fractions carry over from day to day."""
    weekdays: Annotated[dict[Weekday, NonNegative], BeforeValidator(_equal_weights)] = Field(
        default_factory=lambda: dict.fromkeys(WEEKDAYS[:5], 1.0)
    )
    """The days that share the slots: `["mon", "thu"]`, or with weights `{ mon = 2, thu = 1 }`."""
    hour: float = Field(8, ge=0, lt=24)
    """The hour of the day at which booked patients need their beds."""
    calendar: tuple[SlotChange, ...] = ()
    """Planned changes to the slots, applied in order."""
    removals: float = Field(0, ge=0, lt=1)
    """The share of those waiting who leave the list untreated within a week: 0.01 is 1%."""
    notice: NonNegative = 0
    """The fewest days from referral to a slot."""
    rebook_after: NonNegative = 7
    """The fewest days from a cancellation to the new slot. The patient's clock keeps running."""
    keep_free: int = Field(0, ge=0)
    """Beds left for emergencies: a patient is cancelled unless more than this many are free."""
    backlog: dict[str, ListBacklog] = Field(default_factory=dict)
    """By class, the list on day 0. It takes the place of whoever is left from the warm-up."""
    standard_weeks: Positive = 18
    """The standard is the share of those still waiting who have waited under this many weeks."""
    slot_cost: NonNegative = 0
    """The cost of each slot, used or not."""
    cancellation_cost: NonNegative = 0
    """The further cost of each cancellation."""

    @model_validator(mode="after")
    def _has_a_day(self) -> Self:
        if not any(self.weekdays.values()):
            raise InputError("no day has slots.", "Name at least one, or set `slots` to 0.", key="weekdays")
        return self

    @property
    def removal_rate(self) -> float:
        """The hazard of leaving the list untreated, per day."""
        return -math.log1p(-self.removals) / 7

    def sessions(self, run: RunDays) -> tuple[Array, Array]:
        """The times during a run at which there are slots, and how many at each."""
        days = np.arange(math.floor(run.since), math.ceil(run.until))
        weekly = np.full(len(days), float(self.slots))
        for change in self.calendar:
            during = change.covers(days, run.start)
            if change.slots is not None:
                weekly[during] = change.slots
            else:
                weekly[during] = np.maximum(weekly[during] + change.extra, 0)
        weights = np.array([self.weekdays.get(day, 0) for day in WEEKDAYS])
        totals = np.append(0, np.cumsum(weekly * weights[weekday_of(days, run.start)] / weights.sum()))
        # Counted from day 0, so that the length of the warm-up does not move the odd slots.
        slots = np.diff(np.floor(totals - totals[-days[0]] + _ROUNDING)).astype(int)
        times = days + self.hour / 24
        held = (slots > 0) & (times >= run.since) & (times < run.until)
        return times[held], slots[held]
