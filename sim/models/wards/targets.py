"""A time within which patients should be admitted, or should have left."""

from typing import Literal, Self

from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import NonNegative, Spec


class Target(Spec):
    """The clock starts when a bed is asked for, so waiting counts."""

    ward: str
    """The ward whose patients the target is for."""
    event: Literal["admitted", "left"] = "admitted"
    """What must have happened in time."""
    days: NonNegative | None = None
    """The time allowed, in days. Give this or `hours`."""
    hours: NonNegative | None = None
    """The time allowed, in hours."""
    destination: str | None = None
    """Count only the patients who are bound for this place."""
    group: str | None = Field(None, alias="class")
    """Count only the patients of this class."""

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if (self.days is None) == (self.hours is None):
            raise InputError("a target has one limit.", "Give either `days` or `hours`.")
        return self

    @property
    def within(self) -> float:
        """The time allowed, in days."""
        if self.days is None:
            return (self.hours or 0) / 24
        return self.days
