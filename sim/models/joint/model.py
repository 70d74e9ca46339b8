"""A marker that follows a linear mixed model, joined to a proportional hazard of death."""

import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.expressions import quote
from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.core.terms import INTERCEPT, Effects, Factor, columns_of, factors
from sim.models.model import Model, Slot

TIME = "time"
MAX_KNOTS = 50
MAX_LAGS = 5000
MIN_SHAPE = 0.1

AssociationKind = Literal["value", "slope", "cumulative", "weighted"]
ASSOCIATIONS: tuple[AssociationKind, ...] = get_args(AssociationKind)
BaselineKind = Literal["spline", "weibull", "piecewise"]
Knots = Annotated[tuple[NonNegative, ...], Field(max_length=MAX_KNOTS)]


def _rising(values: tuple[float, ...]) -> bool:
    return bool(np.all(np.diff(values) > 0))


class Shapes(NamedTuple):
    """The marker's terms, each split into a constant of the person and a shape in time.

    Shapes 0 and 1 are always 1 and `time`, to which the random effects belong.
    """

    shapes: tuple[tuple[Factor, ...], ...]
    constants: tuple[tuple[Factor, ...], ...]
    shape_of: tuple[int, ...]
    """For each term, the position of its shape."""

    @classmethod
    def of(cls, terms: Iterable[str]) -> "Shapes":
        shapes: dict[tuple[str, ...], tuple[Factor, ...]] = {(): (), (TIME,): factors(TIME)}
        constants, shape_of = [], []
        for term in terms:
            timed = tuple(factor for factor in factors(term) if TIME in factor.expression.columns)
            if any(len(f.expression.columns) > 1 or (f.level and not f.spline) for f in timed):
                raise InputError(
                    f"The marker's term '{term}' is not a curve in time multiplied by covariates. "
                    "Write it like 'time:age' or 'ns(time, df=3) * sex'."
                )
            shapes.setdefault(key := tuple(factor.expression.text for factor in timed), timed)
            shape_of.append(list(shapes).index(key))
            constants.append(tuple(factor for factor in factors(term) if factor not in timed))
        return cls(tuple(shapes.values()), tuple(constants), tuple(shape_of))

    def at(self, times: Array) -> Array:
        """Each shape's value at `times`, along a new first axis."""
        return _products(self.shapes, {TIME: times}, times.shape)

    def loadings(self, people: Any) -> Array:
        """For each term, what multiplies its shape for each person."""
        return _products(self.constants, people, (len(people),))

    def bends(self) -> list[float]:
        """Times at which a shape may not be smooth: a spline's knots, or the 2 of `max(time - 2, 0)`."""
        timed = [factor for shape in self.shapes for factor in shape]
        written = " ".join(factor.expression.text for factor in timed if not factor.spline)
        numbers = map(float, re.findall(r"(?<![\w.])\d+\.?\d*", written))
        return sorted({*numbers, *(knot for factor in timed for knot in factor.knots)})


def _products(products: tuple[tuple[Factor, ...], ...], table: Any, shape: tuple[int, ...]) -> Array:
    values = np.ones((len(products), *shape))
    for row, product in zip(values, products, strict=True):
        for factor in product:
            row *= factor(table)
    return values


class Marker(Spec):
    """The mean path, as effects of `time` and covariates, and the error of one measurement."""

    name: str = Field("marker", min_length=1, description="A column, or an expression such as log(bili).")
    effects: Effects
    sd: Positive

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if INTERCEPT not in self.effects:
            raise ValueError(f"`effects` has no {INTERCEPT}. Add it.")
        if self.name in ("id", TIME):
            raise ValueError(f"'{self.name}' is another column of the measurements. Choose another name.")
        Shapes.of(self.effects)
        return self


class RandomEffects(Spec):
    """Standard deviations of people's own intercepts (at time 0) and slopes."""

    intercept: NonNegative
    slope: NonNegative | None = None
    correlation: float = Field(0, ge=-1, le=1)

    @model_validator(mode="after")
    def _two_to_correlate(self) -> Self:
        if self.slope is None and self.correlation:
            raise ValueError("a `correlation` needs a `slope`. Add one, or remove the correlation.")
        return self


class Weight(Spec):
    """A weight for each lag: straight between the points, and zero past the last."""

    lags: tuple[NonNegative, ...] = Field(min_length=2, max_length=MAX_LAGS)
    values: tuple[NonNegative, ...]

    @model_validator(mode="after")
    def _a_curve(self) -> Self:
        if self.lags[0] or not _rising(self.lags) or len(self.values) != len(self.lags):
            raise ValueError("give `lags` that rise from 0, and one of `values` for each.")
        if not any(self.values):
            raise ValueError("every weight is zero. Make some positive.")
        return self

    def __call__(self, lags: Array) -> Array:
        return np.asarray(np.interp(lags, self.lags, self.values, right=0))


class Association(Spec):
    """What the log hazard gains per unit of each feature of the true marker. With none, they are separate."""

    value: float | None = None
    slope: float | None = None
    cumulative: float | None = None
    weighted: float | None = None
    decay: Positive | None = Field(None, description="The weight is exp(-decay * lag).")
    decay_estimated: bool = Field(False, description="Whether `decay` counts as a parameter.")
    weight: Weight | None = None

    @model_validator(mode="after")
    def _one_weight(self) -> Self:
        if (self.decay is not None) + (self.weight is not None) != (self.weighted is not None):
            raise ValueError("give `weighted` together with either `decay` or `weight`.")
        if self.decay_estimated and self.decay is None:
            raise ValueError("`decay_estimated` needs a `decay`. Add one.")
        return self

    @property
    def kinds(self) -> tuple[AssociationKind, ...]:
        return tuple(kind for kind in ASSOCIATIONS if getattr(self, kind) is not None)


class Spline(Spec):
    """A cubic B-spline for the log hazard, level beyond its outer knots."""

    knots: Knots
    coefficients: tuple[float, ...]

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if len(self.knots) < 2 or not _rising(self.knots) or len(self.coefficients) != len(self.knots) + 2:
            raise ValueError("give rising `knots`, the outer two included, and two more `coefficients`.")
        return self


class Weibull(Spec):
    """The hazard exp(log_rate) * shape * time ** (shape - 1)."""

    log_rate: float
    shape: float = Field(ge=MIN_SHAPE)


class Piecewise(Spec):
    """A log hazard up to and including each knot, and one after the last."""

    knots: Knots = ()
    log_rates: tuple[float, ...]

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if not _rising(self.knots) or len(self.log_rates) != len(self.knots) + 1:
            raise ValueError("give rising `knots`, and one more of `log_rates`.")
        return self


class Baseline(Spec):
    """The hazard where the covariates and the marker are zero. A bare number is a constant log hazard."""

    spline: Spline | None = None
    weibull: Weibull | None = None
    piecewise: Piecewise | None = None

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"piecewise": {"log_rates": [data]}} if isinstance(data, int | float) else data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(form is not None for form in (self.spline, self.weibull, self.piecewise)) != 1:
            raise ValueError("give exactly one of spline, weibull, piecewise.")
        return self

    @property
    def kind(self) -> BaselineKind:
        return "spline" if self.spline else "weibull" if self.weibull else "piecewise"

    @property
    def knots(self) -> tuple[float, ...]:
        form = self.spline or self.piecewise
        return form.knots if form else ()

    def log_hazard(self, times: Array) -> Array:
        if self.weibull:
            shape = self.weibull.shape
            return np.asarray(self.weibull.log_rate + np.log(shape) + (shape - 1) * np.log(times))
        if self.piecewise:
            return np.array(self.piecewise.log_rates)[np.searchsorted(self.knots, times)]
        from scipy.interpolate import BSpline

        assert self.spline
        curve = BSpline(np.pad(self.knots, 3, "edge"), self.spline.coefficients, 3)
        return np.asarray(curve(np.clip(times, self.knots[0], self.knots[-1])))

    def slots(self) -> dict[str, Slot]:
        place = ("baseline", self.kind)
        if self.weibull:
            return {
                "baseline.log_rate": Slot((*place, "log_rate")),
                "baseline.shape": Slot((*place, "shape"), "log"),
            }
        key, size = (
            ("coefficients", len(self.knots) + 2) if self.spline else ("log_rates", len(self.knots) + 1)
        )
        return {f"baseline.{i + 1}": Slot((*place, key, i)) for i in range(size)}


class Schedule(Spec):
    """How a cohort is observed, in the model's unit of time."""

    follow_up: Positive = Field(description="The time at which the study closes.")
    every: Positive = Field(description="The time between measurement rounds.")
    first: NonNegative = Field(0, description="The time of the first round.")
    lapse_rate: NonNegative = Field(0, description="The rate at which people leave alive.")
    entry: tuple[NonNegative, NonNegative] = Field((0, 0), description="Entry is uniform over this range.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if not self.entry[0] <= self.entry[1] < self.follow_up:
            raise ValueError("give `entry` as [earliest, latest], both before `follow_up`.")
        if self.first > self.follow_up:
            raise ValueError("the `first` round is after `follow_up`. Make it earlier.")
        return self


class JointModel(Model):
    """The true marker is its mean path plus a person's random effects, and moves that person's hazard."""

    kind: Literal["joint"] = "joint"
    marker: Marker
    random: RandomEffects
    hazard: Effects = Field(default_factory=dict)
    association: Association = Field(default_factory=Association)
    baseline: Baseline
    start: NonNegative = 0
    """The hazard and the cumulative features begin here. The random effects are normal among those alive."""
    schedule: Schedule | None = None
    """How the data that it was fitted to were observed, roughly: the simulator's default."""

    @model_validator(mode="after")
    def _baseline_covariates(self) -> Self:
        if INTERCEPT in self.hazard or TIME in columns_of(self.hazard):
            raise ValueError(f"hazard: the baseline already holds {INTERCEPT} and {TIME}. Take them out.")
        return self

    @property
    def covariates(self) -> list[str]:
        """The columns of `people` that the model reads."""
        return [column for column in columns_of([*self.marker.effects, *self.hazard]) if column != TIME]

    def slots(self) -> dict[str, Slot]:
        slots = {f"marker.{term}": Slot(("marker", "effects", term)) for term in self.marker.effects}
        slots["sd.residual"] = Slot(("marker", "sd"), "log")
        slots["sd.intercept"] = Slot(("random", "intercept"), "log")
        if self.random.slope is not None:
            slots["sd.slope"] = Slot(("random", "slope"), "log")
            slots["correlation"] = Slot(("random", "correlation"), "atanh")
        slots |= {f"hazard.{term}": Slot(("hazard", term)) for term in self.hazard}
        slots |= {f"association.{kind}": Slot(("association", kind)) for kind in self.association.kinds}
        if self.association.decay_estimated:
            slots["decay"] = Slot(("association", "decay"), "log")
        return slots | self.baseline.slots()

    def observed(self, changes: Mapping[str, Any]) -> Schedule:
        """The model's schedule, with other values for some keys."""
        return Schedule.parse({**(self.schedule.to_data() if self.schedule else {}), **changes}, "schedule")

    def check_people(self, people: Any) -> None:
        """Refuse people whose covariates the model cannot read."""
        self.check_covariates(map(quote, self.covariates), people)
