"""What a planner asks of the answers: a goal for the beds, a precision, and figures to reproduce."""

from typing import Self

from pydantic import Field, model_validator

from scenarios.planning.measures import OF_FULL_WARDS
from scenarios.planning.what_ifs import BASE
from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive, Spec

FALL_WITH_BEDS = (*OF_FULL_WARDS, "mean_wait", "mean_queue", "utilisation", "p_demand_full", "p_delay")
"""The measures on which a goal can be set, besides a target's `p_met`, which rises with beds."""


class Goal(Spec):
    """What the beds of one ward must achieve."""

    measure: str
    """The measure, such as `p_wait`, or `p_met.NAME` for a target."""
    at_most: NonNegative | None = None
    """Its highest acceptable value. Write a share of 5% as 0.05; waits are in days."""
    at_least: NonNegative | None = None
    """For a target, the lowest acceptable share who meet it."""
    group: str | None = Field(None, alias="class")
    """Count only the patients of this class."""

    @model_validator(mode="after")
    def _one_side(self) -> Self:
        side, other = "at_most", "at_least"
        if self.measure.startswith("p_met"):
            side, other = other, side
        if getattr(self, side) is None or getattr(self, other) is not None:
            raise InputError(f"a goal for {self.measure} takes `{side}`.", f"Give that, and not `{other}`.")
        if self.measure.startswith(("p_", "utilisation")) and not 0 < self.level < 1:
            raise InputError(f"`{side}` is a share above 0 and below 1.", "Write 5% as 0.05.")
        return self

    @property
    def level(self) -> float:
        """The value that just meets the goal."""
        return self.at_most or self.at_least or 0

    def met_by(self, value: float) -> bool:
        """Whether this value of the measure meets the goal."""
        return bool(value >= self.level if self.at_most is None else value <= self.level)


class Precision(Spec):
    """Replications go on until the 95% interval of one measure is within either limit of its estimate."""

    ward: str
    """The ward or pool."""
    measure: str
    """The measure, such as `mean_wait`."""
    relative: Positive | None = None
    """The limit as a share of the estimate: 0.05 is 5%."""
    absolute: Positive | None = None
    """The limit in the measure's own unit."""
    max_replications: int = Field(10_000, ge=2, le=1_000_000)
    """Stop after this many replications, with a warning."""

    @model_validator(mode="after")
    def _some_limit(self) -> Self:
        if not (self.relative or self.absolute):
            raise InputError("there is no limit.", "Give `relative` or `absolute`.")
        return self


class Expected(Spec):
    """A figure from elsewhere, such as a paper or last year's return, which the run must reproduce."""

    what_if: str = BASE
    """The what-if that the figure is for; the base case by default."""
    ward: str
    """The ward or pool."""
    measure: str
    """The measure, such as `occupancy`."""
    value: float | None = None
    """The figure, in the measure's own unit. Give this or `by_beds`."""
    by_beds: dict[int, float] = Field(default_factory=dict)
    """For `p_delay` and `p_demand_full`, a figure for each number of beds."""
    tolerance: NonNegative
    """How far the true value may be from the figure, in the same unit."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.value is None) != bool(self.by_beds):
            raise InputError("a figure has one form.", "Give either `value` or `by_beds`.")
        if self.by_beds and (self.measure not in ("p_delay", "p_demand_full") or min(self.by_beds) < 0):
            raise InputError(
                "`by_beds` takes numbers of beds, and goes with p_delay or p_demand_full.", "Give a `value`."
            )
        return self
