"""A class of patients: how they arrive, and where."""

from typing import Self

from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.models.population import Population
from sim.models.wards.care import Route
from sim.models.wards.timetable import Timetable


class Arrivals(Timetable):
    """A class of patients. Without a `rate`, their times come from a table."""

    to: Route
    """The first ward, or the share who go to each: `{ acute = 0.9, rehab = 0.1 }`."""
    priority: int | None = None
    """1 is admitted before 2, and a class with none comes last. Nobody loses a bed."""
    population: Population | None = None
    """Covariates for a fitted stay. Those not given come from the case mix that it was fitted to."""
    group_size: float = Field(1, ge=1)
    """The mean size of the (geometric) groups that arrive together, at the same overall rate."""
    booked: float | None = Field(None, gt=0, le=1)
    """For patients who are booked, the share of each day's slots that is filled. The rate is kept."""
    drift: str | None = None
    """The name of the entry of `drifts` whose level multiplies the rate. Classes may share one."""

    @model_validator(mode="after")
    def _booked_one_by_one(self) -> Self:
        if self.booked and self.group_size > 1:
            raise InputError(
                "booked patients do not come in groups.", "Remove one of the two.", key="group_size"
            )
        return self

    def is_daily(self) -> bool:
        """Whether the number of arrivals is drawn a day at a time, and is not that of a Poisson process."""
        return bool(self.booked or self.drift)

    def is_constant(self) -> bool:
        return super().is_constant() and not self.is_daily()
