"""A class of patients: how they arrive, and where."""

from pydantic import Field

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
