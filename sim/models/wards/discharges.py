"""What comes between the end of a patient's care and their leaving: delays, and the times of discharge."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import NonNegative, Probability, Spec
from sim.models.stays.durations import Duration
from sim.models.wards.care import Names
from sim.models.wards.periods import Weekday

MOST_HELD = 0.99


class DischargeTimes(Spec):
    """When in the day and the week patients leave. Stays are shortened so that their mean does not change."""

    to: Names = ()
    """The destinations to which this applies. Empty: every destination."""
    hourly: tuple[NonNegative, ...] | None = Field(None, min_length=24, max_length=24)
    """The relative number who leave in each hour, from midnight, of those who stayed overnight."""
    held: dict[Weekday, Annotated[float, Field(ge=0, le=MOST_HELD)]] = Field(default_factory=dict)
    """The chance that a discharge due on a weekday waits another day: `{ sat = 0.5, sun = 0.5 }`."""

    @model_validator(mode="after")
    def _somebody_leaves(self) -> Self:
        if self.hourly and not any(self.hourly):
            raise InputError("it is all zeros.", "Give at least one hour a value.", key="hourly")
        return self


class Delay(Spec):
    """The days for which patients bound for one place keep their bed after they are ready to leave."""

    days: Duration
    """The length of a delay, in days."""
    share: Probability = 1
    """The share of patients who have one."""
    scale: NonNegative = 1
    """Multiplies every delay: 0.5 halves them."""
    by_ward: dict[str, NonNegative] = Field(default_factory=dict)
    """Multiplies the delays of those who wait in a ward: `{ elderly = 1.2 }`."""

    @model_validator(mode="after")
    def _same_for_everyone(self) -> Self:
        if self.days.model and self.days.model.terms():
            raise InputError("a delay cannot depend on covariates.", "Fit it without them.", key="days")
        return self

    def moments(self) -> tuple[float, float]:
        """The mean and mean square of the delays of all patients, before any factor."""
        if self.days.model:
            law = self.days.model.law()
            return self.share * law.mean(), self.share * law.moment(2)
        mean, square = self.days.moments()
        return self.share * mean, self.share * square

    def factor(self, ward: str) -> float:
        """What multiplies `days` in a ward."""
        return self.scale * self.by_ward.get(ward, 1)
