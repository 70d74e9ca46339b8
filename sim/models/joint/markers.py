"""The markers of a joint model: each follows a generalised linear mixed model."""

from collections.abc import Iterable
from typing import Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from sim.core.errors import InputError
from sim.core.expressions import expression
from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.core.terms import INTERCEPT, Effects
from sim.models.joint.shapes import TIME, Shapes

MarkerFamily = Literal[
    "normal",
    "bernoulli",
    "poisson",
    "negative_binomial",
    "zero_inflated_poisson",
    "zero_inflated_negative_binomial",
]
FAMILIES: tuple[MarkerFamily, ...] = get_args(MarkerFamily)
DISPERSION: dict[MarkerFamily, tuple[str, ...]] = {
    "normal": ("sd",),
    "bernoulli": (),
    "poisson": (),
    "negative_binomial": ("size",),
    "zero_inflated_poisson": ("zero",),
    "zero_inflated_negative_binomial": ("size", "zero"),
}
"""Each family's parameters besides its mean."""
COUNT_FAMILIES = FAMILIES[2:]
LARGEST_LOG_MEAN = 30


class RandomEffects(Spec):
    """How people's own paths differ from the mean path."""

    intercept: NonNegative
    """The standard deviation of people's own levels at time 0, on the scale of the linear predictor."""
    slope: NonNegative | None = None
    """The standard deviation of people's own slopes, per unit of time. Without it, all share one slope."""
    correlation: float = Field(0, ge=-1, le=1)
    """The correlation of a person's intercept and slope."""

    @model_validator(mode="after")
    def _two_to_correlate(self) -> Self:
        if self.slope is None and self.correlation:
            raise InputError("a `correlation` needs a `slope`.", "Add one, or remove the correlation.")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """The effects that there are."""
        return ("intercept",) if self.slope is None else ("intercept", "slope")


class MarkerLaw(Spec):
    """A marker's mean path, and the law of one measurement given the person's true path."""

    effects: Effects
    """The effects of `time` and covariates on the mean, the log of a mean count, or the log odds."""
    family: MarkerFamily = "normal"
    """The law of one measurement."""
    sd: Positive | None = None
    """The standard deviation of a normal marker's measurement error, in the marker's unit."""
    size: Positive | None = None
    """A negative binomial count has the variance mean + mean² / size."""
    zero: float | None = Field(None, gt=0, lt=1)
    """The chance that a zero-inflated count is an extra zero."""
    offset: str | None = None
    """What is added to each measurement's linear predictor, such as `log(years)` for a count's exposure."""
    limit: float | None = None
    """A normal marker's limit of detection. Simulated values below it are recorded as `<limit`."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if INTERCEPT not in self.effects:
            raise InputError(f"there is no {INTERCEPT}.", "Add it.", key="effects")
        for key in ("sd", "size", "zero"):
            if key in DISPERSION[self.family] and getattr(self, key) is None:
                raise InputError(f"a {self.family} marker needs this key.", "Add it.", key=key)
            if key not in DISPERSION[self.family] and getattr(self, key) is not None:
                raise InputError(f"a {self.family} marker has no `{key}`.", "Remove it.", key=key)
        if self.limit is not None and self.family != "normal":
            raise InputError("only a normal marker has a limit of detection.", "Remove it.", key="limit")
        if TIME in self.offset_columns:
            raise InputError(f"it reads {TIME}.", "Give the exposure a column of its own.", key="offset")
        Shapes.of(self.effects)
        return self

    @property
    def offset_columns(self) -> list[str]:
        """The columns that the offset reads."""
        return expression(self.offset).columns if self.offset else []

    def mean(self, predictor: Array) -> Array:
        """The mean of a measurement with this linear predictor."""
        if self.family == "normal":
            return predictor
        if self.family == "bernoulli":
            return np.asarray(special.expit(predictor))
        return (1 - (self.zero or 0)) * _count_mean(predictor)

    def cdf(self, values: Array, predictor: Array) -> Array:
        """The chance that a measurement with this linear predictor is at most `values`."""
        if self.sd is not None:
            return np.asarray(special.ndtr((values - predictor) / self.sd))
        if self.family == "bernoulli":
            chance = np.where(values < 1, special.expit(-predictor), 1)
        elif self.size is None:
            chance = special.pdtr(values, _count_mean(predictor))
        else:
            chance = special.betainc(self.size, values + 1, self.size / (self.size + _count_mean(predictor)))
        zero = self.zero or 0
        return np.where(values < 0, 0, zero + (1 - zero) * chance)

    def draw(self, predictor: Array, rng: np.random.Generator) -> Array:
        """A measurement for each linear predictor."""
        if self.sd is not None:
            return predictor + rng.normal(0, self.sd, len(predictor))
        if self.family == "bernoulli":
            return np.asarray(rng.random(len(predictor)) < special.expit(predictor)).astype(int)
        means = _count_mean(predictor)
        if self.size is not None:
            means = means * rng.gamma(self.size, 1 / self.size, len(means))
        counts = rng.poisson(means)
        return np.where(rng.random(len(counts)) < (self.zero or 0), 0, counts)


def _count_mean(predictor: Array) -> Array:
    return np.asarray(np.exp(np.minimum(predictor, LARGEST_LOG_MEAN)))


class Marker(MarkerLaw):
    """The only marker of a model."""

    name: str = Field("marker", min_length=1)
    """A column of the measurements, or an expression such as log(bili)."""


class MixedMarker(MarkerLaw):
    """One of a model's markers, with its random effects."""

    random: RandomEffects
    """How people's own paths of this marker differ from its mean path."""


class PathLayout:
    """A person's path is a coefficient for each shape of each marker. Those with random effects come first.

    `rows[k]` has the positions of marker k's shapes, and `effect_rows[k]` those of its random effects.
    """

    def __init__(self, markers: Iterable[MixedMarker]) -> None:
        self.markers = list(markers)
        self.shapes = [Shapes.of(marker.effects) for marker in self.markers]
        self.effects = sum(len(marker.random.names) for marker in self.markers)
        self.effect_rows: list[slice] = []
        self.rows: list[Array] = []
        self.size = self.effects
        first = 0
        for marker, shapes in zip(self.markers, self.shapes, strict=True):
            random = len(marker.random.names)
            fixed = len(shapes.shapes) - random
            self.effect_rows.append(slice(first, first + random))
            self.rows.append(np.r_[first : first + random, self.size : self.size + fixed])
            first += random
            self.size += fixed
        term_rows = [rows[list(shapes.shape_of)] for rows, shapes in zip(self.rows, self.shapes, strict=True)]
        self.row_of_term = np.eye(self.size)[:, np.concatenate(term_rows)]

    def loadings(self, people: Any) -> Array:
        """For each term of each marker, what multiplies its shape for each person."""
        return np.concatenate([shapes.loadings(people) for shapes in self.shapes])

    def mean(self, people: Any) -> Array:
        """Each person's path without their random effects, by coefficient and person."""
        effects = np.array([effect for marker in self.markers for effect in marker.effects.values()])
        return np.asarray(self.row_of_term @ (effects[:, None] * self.loadings(people)))

    def bends(self) -> list[float]:
        """Times at which some marker's path may not be smooth."""
        return sorted({time for shapes in self.shapes for time in shapes.bends()})


def correlation_root(correlations: Array) -> Array:
    """The lower Cholesky factor of a correlation matrix, which may be singular."""
    root = np.zeros_like(correlations)
    for j in range(len(root)):
        column = correlations[j:, j] - root[j:, :j] @ root[j, :j]
        if column[0] > 1e-14:
            root[j:, j] = column / np.sqrt(column[0])
    return np.asarray(root / np.linalg.norm(root, axis=1, keepdims=True))
