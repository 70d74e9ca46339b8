"""What a planner asks of the answers: a goal for the beds, a precision, and figures to reproduce."""

import datetime
from typing import Literal, Self

from pydantic import Field, model_validator

from scenarios.planning.measures import OF_DEMAND, OF_FULL_WARDS, Key
from scenarios.planning.periods import Breakdown, edges_of
from scenarios.planning.what_ifs import BASE
from sim.core.errors import InputError
from sim.core.spec import NonNegative, Positive, Spec
from sim.models.wards.periods import Period, RunDays

FALL_WITH_BEDS = (
    *OF_FULL_WARDS,
    *("p_cancelled", "mean_wait", "mean_queue", "utilisation", "p_demand_full", "p_delay"),
)
"""The measures on which a goal can be set, besides a target's `p_met`, which rises with beds."""
BY_NIGHT = {"utilisation": "p_nights_in_use", "mean_queue": "p_nights_queue"}
MAX_WINDOWS = 300


class Goal(Period):
    """What the beds of one ward must achieve, over the period or the part of it between two days."""

    measure: str
    """The measure, such as `p_wait`, or `p_met.NAME` for a target."""
    at_most: NonNegative | None = None
    """Its highest acceptable value. Write a share of 5% as 0.05; waits are in days."""
    at_least: NonNegative | None = None
    """For a target, the lowest acceptable share who meet it."""
    group: str | None = Field(None, alias="class")
    """Count only the patients of this class."""
    every: Literal["month", "week"] | None = None
    """The goal must hold in each calendar month, or in each week, and not only on average."""
    nights: float | None = Field(None, gt=0, lt=1)
    """For `utilisation` or `mean_queue`: the share of midnights at which it must hold, such as 0.95."""
    calendar: bool = False
    """Whether the answer may have other beds in each month or week of `every`."""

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

    @model_validator(mode="after")
    def _can_be_timed(self) -> Self:
        if self.nights and self.measure not in BY_NIGHT:
            problem = f"{self.measure} has no value on one night."
            raise InputError(problem, "Use utilisation or mean_queue, or `every`.", key="nights")
        if self.calendar and not self.every:
            raise InputError("a calendar needs its steps.", 'Add every = "month" or "week".', key="calendar")
        if self.is_timed and self.measure in OF_DEMAND:
            raise InputError(f"{self.measure} is for the whole period.", "Choose another measure.")
        return self

    @property
    def is_timed(self) -> bool:
        """Whether it asks for more than a mean over the whole period."""
        return any(key is not None for key in (self.every, self.nights, self.since, self.until))

    @property
    def level(self) -> float:
        """The value of `measure` that is just acceptable."""
        return self.at_most or self.at_least or 0

    @property
    def measured(self) -> str:
        """What is estimated: the measure, or the share of nights on which it holds."""
        return BY_NIGHT[self.measure] if self.nights else self.measure

    @property
    def threshold(self) -> float:
        """The value of what is `measured` that just meets the goal."""
        return self.nights or self.level

    @property
    def rises(self) -> bool:
        """Whether more of what is `measured` is better."""
        return self.nights is not None or self.at_least is not None

    def met_by(self, value: float) -> bool:
        """Whether this value of what is `measured` meets the goal."""
        return bool(value >= self.threshold if self.rises else value <= self.threshold)

    def breakdown(self, run: RunDays) -> Breakdown | None:
        """What a run must count for this goal, beyond its usual measures."""
        if not self.is_timed:
            return None
        since, until = self.span(run.start)
        since, until = max(since, 0), min(until, run.until)
        if until - since < 1:
            problem = f"a goal's `from` and `until` leave no day of the run's {run.until:g}."
            raise InputError(problem, "Move them, or raise `days`.", key="find_beds")
        edges = edges_of(self.every, since, until, run.start)
        if len(edges) > MAX_WINDOWS + 1:
            problem = (
                f"a goal would hold in {len(edges) - 1:,} {self.every}s, and the limit is {MAX_WINDOWS}."
            )
            raise InputError(problem, "Lower `days`, or give `from` and `until`.", key="find_beds")
        return Breakdown(self.measured, edges, self.group, self.level if self.nights else None)

    def estimate_keys(self, ward: str, run: RunDays) -> list[Key]:
        """The estimates that must each meet the goal."""
        breakdown = self.breakdown(run)
        if breakdown is None:
            return [Key(ward, self.group, self.measure)]
        return [Key(ward, self.group, self.measured, window) for window in breakdown.windows]


class BedSearch(Spec):
    """What makes one plan better than another, for the wards under `find_beds`."""

    minimise: Literal["beds", "cost"] = "beds"
    """Among the plans that meet every goal, take that with the fewest beds in all, or the least cost."""
    total: int | None = Field(None, ge=0, le=1_000_000)
    """Split just this many beds among those wards, so that the goal furthest from being met is nearest."""

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if self.total is not None and self.minimise == "cost":
            raise InputError("a fixed total is split by the goals alone.", "Remove `minimise` or `total`.")
        return self


class SlotGoal(Spec):
    """What the theatre slots of one waiting list must achieve."""

    at_least: float = Field(0.92, gt=0, lt=1)
    """The share of those waiting who must be within the list's standard: 0.92 is 92%."""
    by: float | datetime.date | None = None
    """The date, or the day, on which that must hold. By default, the end of the period."""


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
