"""Beds that open when a ward is under pressure, and close again."""

from typing import Self

from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import NonNegative, Spec

# 19 beds of 20 reach an occupancy of 0.95, whatever the last digit of the division.
_ROUNDING = 1e-9
MAX_OCCUPANCY = 3


class Pressure(Spec):
    """Levels of occupancy and of the queue."""

    occupancy: NonNegative | None = None
    """Beds in use over the usual beds, as a share: 0.95 is 95%. Escalation beds can take it above 1."""
    queue: int | None = Field(None, ge=0)
    """Patients waiting for a bed."""

    @model_validator(mode="after")
    def _has_a_level(self) -> Self:
        if self.occupancy is None and self.queue is None:
            raise InputError("there is no level.", "Give `occupancy`, `queue` or both.")
        if (self.occupancy or 0) > MAX_OCCUPANCY:
            problem = f"{self.occupancy:g} times the usual beds cannot be meant."
            raise InputError(problem, "Give a share, such as 0.95 for 95%.", key="occupancy")
        return self


class Escalation(Spec):
    """One step of escalation."""

    beds: int = Field(ge=1, le=100_000)
    """The beds that open, on top of the usual ones."""
    open_when: Pressure
    """They open when occupancy or the queue reaches its level here."""
    close_when: Pressure = Field(default_factory=lambda: Pressure(occupancy=1, queue=0))
    """They close once all of these levels, or lower, are reached and those of `open_when` no longer are.
    By default, when nobody waits and the patients fit in the usual beds."""
    delay: NonNegative = 0
    """Days from the decision until the beds can be used."""
    min_days: NonNegative = 0
    """Days for which they stay open at least."""
    bed_day_cost: NonNegative | None = None
    """The cost of one of these beds for a day. By default, the ward's `open_bed_day`."""

    @model_validator(mode="after")
    def _can_close(self) -> Self:
        for key in ("occupancy", "queue"):
            if getattr(self.open_when, key) == 0:
                problem = "a level of 0 is always reached, so the beds would never close."
                raise InputError(problem, "Raise it, or remove it.", key=f"open_when.{key}")
        return self

    def opens(self, occupancy: float, queue: int) -> bool:
        """Whether the beds are called for at this `occupancy` and `queue`."""
        level = self.open_when
        too_full = level.occupancy is not None and occupancy >= level.occupancy - _ROUNDING
        return too_full or (level.queue is not None and queue >= level.queue)

    def closes(self, occupancy: float, queue: int) -> bool:
        """Whether the beds can be given up at this `occupancy` and `queue`."""
        level = self.close_when
        too_full = level.occupancy is not None and occupancy > level.occupancy + _ROUNDING
        too_long = level.queue is not None and queue > level.queue
        return not (too_full or too_long or self.opens(occupancy, queue))
