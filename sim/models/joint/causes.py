"""The hazard of one cause: its baseline, its covariates, and its association with each marker."""

from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.core.terms import INTERCEPT, Effects, columns_of
from sim.models.joint.shapes import TIME
from sim.models.model import Slot

MAX_KNOTS = 50
MAX_LAGS = 5000
MIN_SHAPE = 0.1

AssociationKind = Literal["value", "slope", "cumulative", "weighted"]
ASSOCIATIONS: tuple[AssociationKind, ...] = get_args(AssociationKind)
BaselineKind = Literal["spline", "weibull", "piecewise"]
Knots = Annotated[tuple[NonNegative, ...], Field(max_length=MAX_KNOTS)]


def _rising(values: tuple[float, ...]) -> bool:
    return bool(np.all(np.diff(values) > 0))


class Weight(Spec):
    """A weight for each lag: straight between the points, and zero past the last."""

    lags: tuple[NonNegative, ...] = Field(min_length=2, max_length=MAX_LAGS)
    """Times before the present, rising from 0."""
    values: tuple[NonNegative, ...]
    """The weight at each lag."""

    @model_validator(mode="after")
    def _a_curve(self) -> Self:
        if self.lags[0] or not _rising(self.lags) or len(self.values) != len(self.lags):
            remedy = "Give `lags` that rise from 0, and one of `values` for each."
            raise InputError("these points make no curve.", remedy)
        if not any(self.values):
            raise InputError("every weight is zero.", "Make some positive.")
        return self

    def __call__(self, lags: Array) -> Array:
        return np.asarray(np.interp(lags, self.lags, self.values, right=0))


class Association(Spec):
    """What the log hazard gains per unit of each feature of a marker's true path."""

    value: float | None = None
    """The log hazard ratio per unit of the current value."""
    slope: float | None = None
    """The log hazard ratio per unit of the current slope."""
    cumulative: float | None = None
    """The log hazard ratio per unit of the area under the path so far."""
    weighted: float | None = None
    """The log hazard ratio per unit of that area, weighted by `decay` or `weight`."""
    decay: Positive | None = None
    """The rate, per unit of time, in the weight exp(-decay * lag)."""
    decay_estimated: bool = False
    """Whether `decay` counts as a parameter."""
    weight: Weight | None = None
    """A table of weights, in place of `decay`."""

    @model_validator(mode="after")
    def _one_weight(self) -> Self:
        weights = [given for given in (self.decay, self.weight) if given is not None]
        if len(weights) != int(self.weighted is not None):
            remedy = "Give `weighted` together with either `decay` or `weight`."
            raise InputError("a weighted association needs one weight, and the others none.", remedy)
        if self.decay_estimated and self.decay is None:
            raise InputError("`decay_estimated` needs a `decay`.", "Add one.")
        return self

    @property
    def kinds(self) -> tuple[AssociationKind, ...]:
        """The features that move the hazard."""
        return tuple(kind for kind in ASSOCIATIONS if getattr(self, kind) is not None)

    def weight_at(self, lags: Array) -> Array:
        """How much the marker counts that long ago, in the weighted association."""
        return self.weight(lags) if self.weight else np.exp(-(self.decay or 0) * lags)


class SplineBaseline(Spec):
    """A cubic B-spline for the log hazard, level beyond its outer knots."""

    knots: Knots
    """Rising times, the outer two included."""
    coefficients: tuple[float, ...]
    """The B-spline coefficients of the log hazard: two more than the knots."""

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if len(self.knots) < 2 or not _rising(self.knots) or len(self.coefficients) != len(self.knots) + 2:
            remedy = "Give rising `knots`, the outer two included, and two more `coefficients`."
            raise InputError("these make no spline.", remedy)
        return self


class WeibullBaseline(Spec):
    """The hazard exp(log_rate) * shape * time ** (shape - 1)."""

    log_rate: float
    """The log of the cumulative hazard at time 1."""
    shape: float = Field(ge=MIN_SHAPE)
    """Above 1 the hazard rises with time, and below 1 it falls."""


class PiecewiseBaseline(Spec):
    """A hazard that is constant between knots."""

    knots: Knots = ()
    """The rising times at which it changes."""
    log_rates: tuple[float, ...]
    """The log hazard up to and including each knot, and after the last."""

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if not _rising(self.knots) or len(self.log_rates) != len(self.knots) + 1:
            raise InputError("these make no steps.", "Give rising `knots`, and one more of `log_rates`.")
        return self


class Baseline(Spec):
    """The hazard where the covariates and the markers are zero. A bare number is a constant log hazard."""

    spline: SplineBaseline | None = None
    """A smooth log hazard of any shape."""
    weibull: WeibullBaseline | None = None
    """A hazard that is a power of time."""
    piecewise: PiecewiseBaseline | None = None
    """A hazard that changes in steps."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"piecewise": {"log_rates": [data]}} if isinstance(data, int | float) else data

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if sum(form is not None for form in (self.spline, self.weibull, self.piecewise)) != 1:
            raise InputError("a baseline has one form.", "Give exactly one of spline, weibull, piecewise.")
        return self

    @property
    def kind(self) -> BaselineKind:
        if self.spline:
            return "spline"
        return "weibull" if self.weibull else "piecewise"

    @property
    def knots(self) -> tuple[float, ...]:
        form = self.spline or self.piecewise
        return form.knots if form else ()

    def basis(self, times: Array) -> Array:
        """A row per time, in which the log hazard is linear: 1 and log(time), indicators, or B-splines."""
        knots = self.knots
        if self.weibull:
            return np.column_stack([np.ones(len(times)), np.log(times)])
        if self.piecewise:
            return np.asarray(np.eye(len(knots) + 1)[np.searchsorted(knots, times)])
        from scipy.interpolate import BSpline

        splines = BSpline([knots[0]] * 3 + list(knots) + [knots[-1]] * 3, np.eye(len(knots) + 2), 3)
        return np.asarray(splines(np.clip(times, knots[0], knots[-1])))

    def log_hazard(self, times: Array) -> Array:
        """The log of the baseline hazard at `times`."""
        coefficients: tuple[float, ...] = ()
        if self.weibull:
            coefficients = (self.weibull.log_rate + np.log(self.weibull.shape), self.weibull.shape - 1)
        elif self.piecewise:
            coefficients = self.piecewise.log_rates
        elif self.spline:
            coefficients = self.spline.coefficients
        return np.asarray(self.basis(times) @ coefficients)

    def slots(self, name: str = "baseline", *path: str) -> dict[str, Slot]:
        """This baseline's parameters, given its name and its place in a model."""
        place = (*path, self.kind)
        if self.weibull:
            shape = Slot((*place, "shape"), "log")
            return {f"{name}.log_rate": Slot((*place, "log_rate")), f"{name}.shape": shape}
        if self.spline:
            return {f"{name}.{i + 1}": Slot((*place, "coefficients", i)) for i in range(len(self.knots) + 2)}
        return {f"{name}.{i + 1}": Slot((*place, "log_rates", i)) for i in range(len(self.knots) + 1)}


def check_hazard_terms(hazard: Effects) -> None:
    """Refuse the terms that belong to the baseline."""
    if INTERCEPT in hazard or TIME in columns_of(hazard):
        raise InputError(
            f"the baseline already holds {INTERCEPT} and {TIME}.", "Take them out.", key="hazard"
        )


class Cause(Spec):
    """The proportional hazard of one of the events that can end a person's follow-up."""

    hazard: Effects = Field(default_factory=dict)
    """The log hazard ratio of each term in the covariates."""
    association: dict[str, Association] = Field(default_factory=dict)
    """How each marker, by name, moves this hazard."""
    baseline: Baseline | None = None
    """The hazard, per unit of time, where the covariates and the markers are zero."""
    baselines: dict[str, Baseline] = Field(default_factory=dict)
    """In place of `baseline`, one for each level of the model's `strata`."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        check_hazard_terms(self.hazard)
        if (self.baseline is None) == (not self.baselines):
            raise InputError("a cause has one baseline, or one a stratum.", "Give `baseline` or `baselines`.")
        return self

    @property
    def all_baselines(self) -> dict[str, Baseline]:
        """The baseline of each stratum. Without strata, the only one is named ''."""
        return {"": self.baseline} if self.baseline else self.baselines
