"""How a cohort that follows a joint model is observed."""

from typing import Self

from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive, Probability, Spec


class Switch(Spec):
    """How a covariate that is 0 or 1, such as being on a treatment, changes from round to round."""

    start: Probability
    """The chance, at each round, that 0 becomes 1."""
    stop: Probability = 0
    """The chance, at each round, that 1 becomes 0."""


class Schedule(Spec):
    """How a cohort is observed, in the model's unit of time."""

    follow_up: Positive
    """The time at which the study closes."""
    every: Positive
    """The time between rounds of measurement."""
    first: NonNegative = 0
    """The time of the first round."""
    lapse_rate: NonNegative = 0
    """The rate, per unit of time, at which people leave alive, whatever their markers."""
    entry: tuple[NonNegative, NonNegative] = (0, 0)
    """The range of times over which entry is uniform."""
    missed: dict[str, Probability] = Field(default_factory=dict)
    """For a marker, by name, the chance that it is not measured at a round."""
    switches: dict[str, Switch] = Field(default_factory=dict)
    """The covariates of the hazard, by name, that switch between 0 and 1 during follow-up."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.entry[0] <= self.entry[1] < self.follow_up:
            remedy = "Give it as [earliest, latest], both before `follow_up`."
            raise InputError("these times are out of order.", remedy, key="entry")
        if self.first > self.follow_up:
            raise InputError("the first round is after `follow_up`.", "Make it earlier.", key="first")
        return self
