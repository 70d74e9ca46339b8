"""What a planner can ask: the measures, targets, goals for a bed search, and a precision."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from sim.core.spec import NonNegative, Positive, Spec
from sim.models.wards.network import UNLIMITED, Pathway

BASE = "base"
EVERYWHERE = "(all)"
QUANTILES = {"occupancy_p10": 0.1, "occupancy_p50": 0.5, "occupancy_p90": 0.9, "occupancy_p95": 0.95}


class Measure(NamedTuple):
    label: str
    unit: Literal["share", "days", "beds", "count", "money"]
    definition: str


MEASURES = {
    "arrivals": Measure("Arrivals", "count", "Requests for a bed in the period, transfers included."),
    "admissions": Measure("Admissions", "count", "Stays that began in the period, in whichever bed."),
    "p_turned_away": Measure(
        "Turned away", "share", "Arrivals who found no bed and no place in a queue. They leave the pathway."
    ),
    "p_overflow": Measure(
        "Sent to overflow", "share", "Admissions to another ward's bed, as a share of arrivals."
    ),
    "p_wait": Measure("Had to wait", "share", "Arrivals who joined a queue, for however short a time."),
    "p_gave_up": Measure(
        "Gave up", "share", "People who left a queue without a bed, as a share of arrivals."
    ),
    "mean_wait": Measure(
        "Mean wait",
        "days",
        "All days of waiting in the period, over the arrivals who were not turned away. It counts those who "
        "did not wait, those who gave up, and the wait so far of those still waiting at the end.",
    ),
    "mean_wait_if_waiting": Measure(
        "Mean wait of those who waited", "days", "The same days, over those who waited."
    ),
    "mean_queue": Measure("Mean queue", "beds", "People waiting for the ward, averaged over time."),
    "still_waiting": Measure("Still waiting at the end", "beds", "People in the queue when the period ends."),
    "occupancy": Measure(
        "Beds in use",
        "beds",
        "The ward's own beds that hold a patient, averaged over time. Blocked beds and other wards' overflow "
        "count; turnaround does not.",
    ),
    "utilisation": Measure("Share of beds in use", "share", "Beds in use over beds open."),
    **{
        name: Measure(
            f"Beds in use, {p * 100:.0f}th percentile", "beds", f"Not exceeded for {p:.0%} of the time."
        )
        for name, p in QUANTILES.items()
    },
    "blocked_bed_days": Measure(
        "Blocked bed-days",
        "count",
        "Days for which its beds were kept by patients waiting for their next ward.",
    ),
    "p_gridlock": Measure(
        "Runs that ended in gridlock",
        "share",
        "Replications that ended with its patients waiting for beds whose holders were waiting for theirs.",
    ),
    "demand": Measure("Beds wanted", "beds", "The mean beds in use if every ward had unlimited beds."),
    "p_demand_full": Measure(
        "Demand fills the beds",
        "share",
        "With unlimited beds, the share of time with at least this many in use.",
    ),
    "p_delay": Measure(
        "Delay, as a loss",
        "share",
        "With unlimited beds, the time with exactly this many in use over the time with at most this many. "
        "For steady random arrivals it is Erlang B: the share who would be turned away if nobody could wait.",
    ),
    "cost": Measure("Cost", "money", "Over the whole period, at the unit costs given."),
    "deaths": Measure("Deaths in the cohort", "count", "In the period, in hospital or out of it."),
    "person_years": Measure("Years lived by the cohort", "count", "In follow-up, during the period."),
    "programme_cost": Measure("Programme cost", "money", "For the years lived by those whom it reached."),
    "claims_cost": Measure("Cost of other claims", "money", "The cohort's claims that are not admissions."),
}
OF_TARGETS = {
    "met": Measure(
        "Met", "count", "Patients who met the target, among those whose deadline fell in the period."
    ),
    "missed": Measure("Missed", "count", "The others: still waiting or in, turned away, or gave up."),
    "p_met": Measure("Share who met", "share", "Met, over met and missed."),
}
# More beds bring each of these down, and `p_met` up.
GOALS = (
    *("p_turned_away", "p_overflow", "p_wait", "p_gave_up", "mean_wait", "mean_queue"),
    *("utilisation", "p_demand_full", "p_delay"),
)


def describe(name: str) -> Measure:
    """A measure, or a target's, such as `p_met.four_hours`."""
    kind, _, target = name.partition(".")
    return (
        OF_TARGETS[kind]._replace(label=f"{OF_TARGETS[kind].label} '{target}'") if target else MEASURES[name]
    )


def show(value: float, measure: str, sign: str = "") -> str:
    """A measure's value, as a planner would write it. With a `sign` of '+', a change in it."""
    unit, size = describe(measure).unit, abs(value)
    if value != value:
        return "\N{EN DASH}"
    if unit == "share":
        return f"{value * 100:{sign}.{2 if 0 < size < 0.00995 else 1}f}{' points' if sign else '%'}"
    digits = 0 if size >= 100 or size == round(size) else 1 if size >= 10 or unit == "count" else 2
    return f"{value:{sign},.{digits + (unit == 'days' and 0 < size < 0.1)}f}{' days' * (unit == 'days')}"


def counted(number: object, noun: str) -> str:
    """Such as '1 bed' and '2.5 days'."""
    return f"{number:{',.10g' if isinstance(number, int | float) else ''}} {noun}{'s' * (number != 1)}"


def impossible(network: Pathway, name: str) -> dict[str, str]:
    """The measures that must be 0 in a ward, each with the key that would change that."""
    ward = network.wards[name]
    cares = [care for _, where, care in network.cares() if where == name and ward.beds != UNLIMITED]
    endless = {other for other, unit in network.wards.items() if unit.beds == UNLIMITED}
    stopped = [care for care in cares if endless.isdisjoint(care.overflow or ())]
    waits = any(care.when_full != "turn_away" for care in stopped)
    possible = {
        ("p_turned_away",): (
            any(care.when_full == "turn_away" or ward.queue_limit is not None for care in stopped),
            'when_full = "turn_away"',
        ),
        ("p_overflow",): (any(care.overflow for care in cares), "`overflow`"),
        ("p_gave_up",): (waits and any(care.patience for care in cares), "`patience`"),
        ("p_wait", "mean_wait", "mean_wait_if_waiting", "mean_queue", "still_waiting"): (
            waits,
            'when_full = "wait"',
        ),
    }
    return {measure: key for measures, (can, key) in possible.items() if not can for measure in measures}


class Target(Spec):
    """The clock starts when a bed is asked for, so waiting counts."""

    ward: str
    event: Literal["admitted", "left"] = "admitted"
    days: NonNegative | None = None
    hours: NonNegative | None = None
    destination: str | None = None
    """Only the patients bound for this place."""
    group: str | None = Field(None, alias="class")

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if (self.days is None) == (self.hours is None):
            raise ValueError("give either `days` or `hours`.")
        return self

    @property
    def within(self) -> float:
        return (self.hours or 0) / 24 if self.days is None else self.days

    @property
    def text(self) -> str:
        """Such as 'admitted within 4 hours'."""
        event = "admitted" if self.event == "admitted" else "out"
        limit = counted(self.hours, "hour") if self.days is None else counted(self.days, "day")
        whose = [f"{self.group} patients"] * bool(self.group) + [f"bound for {self.destination}"] * bool(
            self.destination
        )
        return f"{event} within {limit}" + f" ({' '.join(whose)})" * bool(whose)


class Goal(Spec):
    """What the beds of one ward must achieve."""

    measure: str
    at_most: NonNegative | None = None
    at_least: NonNegative | None = None
    group: str | None = Field(None, alias="class")

    @model_validator(mode="after")
    def _one_side(self) -> Self:
        side, other = ("at_least", "at_most") if self.measure.startswith("p_met") else ("at_most", "at_least")
        if getattr(self, side) is None or getattr(self, other) is not None:
            raise ValueError(f"a goal for {self.measure} takes `{side}`, and not `{other}`.")
        if self.measure.startswith(("p_", "utilisation")) and not 0 < self.level < 1:
            raise ValueError(f"`{side}` is a share above 0 and below 1. Write 5% as 0.05.")
        return self

    @property
    def level(self) -> float:
        return self.at_most or self.at_least or 0

    def met_by(self, value: float) -> bool:
        return bool(value >= self.level if self.at_most is None else value <= self.level)


class Precision(Spec):
    """Replications go on until half the 95% interval of this measure is within either limit."""

    ward: str
    measure: str
    relative: Positive | None = None
    absolute: Positive | None = None
    max_replications: int = Field(10_000, ge=2, le=1_000_000)

    @model_validator(mode="after")
    def _some_limit(self) -> Self:
        if not (self.relative or self.absolute):
            raise ValueError("give `relative` or `absolute`.")
        return self


class Expected(Spec):
    """A figure from elsewhere, such as a paper or last year's return, which the run must reproduce."""

    what_if: str = BASE
    ward: str
    measure: str
    value: float | None = None
    by_beds: dict[int, float] = Field(default_factory=dict)
    """For `p_delay` and `p_demand_full`, which one run gives for every number of beds."""
    tolerance: NonNegative

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.value is None) != bool(self.by_beds):
            raise ValueError("give either `value` or `by_beds`.")
        if self.by_beds and (self.measure not in ("p_delay", "p_demand_full") or min(self.by_beds) < 0):
            raise ValueError("`by_beds` takes numbers of beds, and goes with p_delay or p_demand_full.")
        return self
