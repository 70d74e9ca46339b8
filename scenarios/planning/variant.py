"""One version of a hospital: a network, with the files and cohorts from which its patients come."""

from typing import Any, Self

from pydantic import Field, model_validator

from scenarios.extracts.source import DataFile
from scenarios.planning.cohort_source import CohortSource
from scenarios.planning.empirical import with_stays_read
from scenarios.planning.sources import Census
from sim.core.errors import InputError
from sim.core.spec import Positive
from sim.models.wards.arrivals import Arrivals
from sim.models.wards.network import MAX_CLASSES, Pathway
from sim.models.wards.routes import require


class ArrivalSource(Arrivals):
    """A class of patients in a scenario file."""

    replay: DataFile | None = None
    """In place of a rate: a file with the `time` of each arrival, and optionally `los` and covariates."""
    cohort: CohortSource | None = None
    """In place of a rate: a simulated claims cohort, whose admissions are the arrivals."""
    counted_days: Positive | None = None
    """The days of records from which the rate was counted. Its error then enters the overall intervals."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.rate, self.replay, self.cohort)) != 1:
            raise InputError(
                "give exactly one of `rate` (per day), `replay` and `cohort`.", "Add one, or remove the rest."
            )
        return self


class Variant(Pathway):
    """All that a what-if can change."""

    arrivals: dict[str, ArrivalSource] = Field(min_length=1, max_length=MAX_CLASSES)  # type: ignore[assignment]
    """The classes of patients, by name."""
    census: Census | None = None
    """The patients present on day 0. A run that has a census has no warm-up."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        """An empirical law may name a file of stays."""
        return with_stays_read(data)

    @model_validator(mode="after")
    def _census_fits(self) -> Self:
        if self.census:
            for ward, by_class in self.census.days.items():
                require("census.days", [ward], self.wards, "a ward")
                require(f"census.days.{ward}", by_class, self.arrivals, "a class under `arrivals`")
        return self
