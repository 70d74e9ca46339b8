"""The law of one covariate."""

from typing import Any, Self

import numpy as np
from pydantic import model_validator
from scipy import special

from sim.core.errors import InputError
from sim.core.expressions import expression
from sim.core.spec import Array, Positive, Probability, Shares, Spec
from sim.core.terms import labels

LAWS = ("fixed", "bernoulli", "categories", "uniform", "normal", "gamma", "bands", "formula", "cases")


class NormalCovariate(Spec):
    """A normal law."""

    mean: float
    """Its mean, before any truncation."""
    sd: Positive
    """Its standard deviation, before any truncation."""


class GammaCovariate(Spec):
    """A gamma law, whose mean is `shift` + `shape` x `scale`."""

    shape: Positive
    """The smaller it is, the longer the upper tail."""
    scale: Positive
    """In the covariate's own unit."""
    shift: float = 0
    """The lowest possible value."""


class Bands(Spec):
    """Uniform within each band, as an age table is. A band of no width is a single value."""

    edges: tuple[float, ...]
    """The ends of the bands, in rising order."""
    shares: tuple[Probability, ...]
    """The share of people in each band."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if len(self.edges) != len(self.shares) + 1 or sum(self.shares) == 0 or min(np.diff(self.edges)) < 0:
            raise InputError(
                "these are no bands.", "Give rising `edges`, and a share for each band between them."
            )
        return self


class Covariate(Spec):
    """One covariate's law. A bare number or text is a fixed value."""

    fixed: float | str | None = None
    """The same value for everyone."""
    bernoulli: Probability | None = None
    """The chance of 1; the others have 0."""
    categories: Shares | None = None
    """The share of people at each level."""
    uniform: tuple[float, float] | None = None
    """The lowest and highest value of a uniform law."""
    normal: NormalCovariate | None = None
    """A normal law."""
    gamma: GammaCovariate | None = None
    """A gamma law."""
    bands: Bands | None = None
    """Shares of people in bands, such as those of age."""
    formula: str | None = None
    """An expression in the covariates above it."""
    cases: dict[str, "Covariate"] | None = None
    """A law for each value of `by`."""
    by: str | None = None
    """The covariate above this one whose value picks among `cases`."""
    min: float | None = None
    """Truncates a normal or gamma law below."""
    max: float | None = None
    """Truncates a normal or gamma law above."""
    whole: bool = False
    """Round down, as an age in years is."""
    hidden: bool = False
    """Whether these `categories` only tie other covariates together, and are no column of the people."""
    plausible: tuple[float, float] | None = None
    """The limits within which a fitted model has data. It refuses a value at or beyond them."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"fixed": data} if isinstance(data, int | float | str) else data

    @model_validator(mode="after")
    def _one_law(self) -> Self:
        if sum(getattr(self, law) is not None for law in LAWS) != 1:
            raise InputError("a covariate has one law.", f"Give exactly one of {', '.join(LAWS)}.")
        if (self.by is None) != (self.cases is None):
            raise InputError("`by` and `cases` need each other.", "Give `by` and `cases` together.")
        if (self.min, self.max) != (None, None) and not (self.normal or self.gamma):
            raise InputError("`min` and `max` go with a normal or gamma law.", "Remove them.")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise InputError("`min` is not less than `max`.", "Swap them.")
        if self.hidden and not self.categories:
            raise InputError("`hidden` goes with `categories`.", "Remove it.")
        return self

    def needs(self) -> list[str]:
        """The other covariates that this one depends on."""
        if self.by and self.cases:
            return [self.by, *(name for case in self.cases.values() for name in case.needs())]
        return expression(self.formula).columns if self.formula else []

    def given(self, name: str, level: str) -> "Covariate":
        """The law among the people whose covariate `name` has this level."""
        if self.by != name:
            return self
        case = self._case(level)
        return case.replace(whole=True) if self.whole else case

    def _case(self, level: str) -> "Covariate":
        if not self.cases or level not in self.cases:
            raise InputError(f"`cases` has no law for {self.by} = {level}.", "Add one.")
        return self.cases[level]

    def quantile(self, u: Array, earlier: dict[str, Array]) -> Array:
        """The value at each probability `u`, given the covariates above it."""
        values = self._unrounded_quantile(u, earlier)
        return np.floor(values) if self.whole else values

    def _unrounded_quantile(self, u: Array, earlier: dict[str, Array]) -> Array:
        if self.normal or self.gamma:
            return self._truncated_quantile(u)
        if self.bernoulli is not None:
            return (u < self.bernoulli).astype(int)
        if self.categories:
            levels = np.array(list(self.categories), dtype=object)
            return levels[np.searchsorted(self._breaks()[1:-1], u, "right")]
        if edges := self.bands.edges if self.bands else self.uniform:
            return np.asarray(np.interp(u, self._breaks(), edges))
        if self.formula:
            return expression(self.formula)(earlier) + np.zeros(len(u))
        if self.by:
            return self._quantile_by_case(u, earlier, labels(earlier[self.by]))
        return np.full(len(u), self.fixed, dtype=object if isinstance(self.fixed, str) else float)

    def _truncated_quantile(self, u: Array) -> Array:
        lowest = -np.inf if self.min is None else self.min
        highest = np.inf if self.max is None else self.max
        limits = np.array([lowest, highest])
        if normal := self.normal:
            low, high = special.ndtr((limits - normal.mean) / normal.sd)
            return np.asarray(normal.mean + normal.sd * special.ndtri(low + u * (high - low)))
        gamma = self.gamma
        assert gamma is not None
        low, high = special.gammainc(gamma.shape, np.maximum(limits - gamma.shift, 0) / gamma.scale)
        return np.asarray(
            gamma.shift + gamma.scale * special.gammaincinv(gamma.shape, low + u * (high - low))
        )

    def _quantile_by_case(self, u: Array, earlier: dict[str, Array], cases: tuple[Array, list[str]]) -> Array:
        codes, levels = cases
        rows, values = [], []
        for code, level in enumerate(levels):
            rows.append(np.flatnonzero(codes == code))
            case = self._case(level)
            values.append(
                case.quantile(u[rows[-1]], {name: earlier[name][rows[-1]] for name in case.needs()})
            )
        if not values:
            return np.zeros(0)
        by_case = np.concatenate(values)
        in_order = np.empty_like(by_case)
        in_order[np.concatenate(rows)] = by_case
        return in_order

    def _breaks(self) -> Array:
        """The probabilities at which the quantile jumps or bends."""
        if self.cases:
            return np.unique(np.concatenate([case._breaks() for case in self.cases.values()]))
        shares = [1.0]
        if self.categories:
            shares = list(self.categories.values())
        elif self.bands:
            shares = list(self.bands.shares)
        elif self.bernoulli is not None:
            shares = [self.bernoulli, 1 - self.bernoulli]
        return np.asarray(np.cumsum([0, *shares]) / sum(shares))

    def _whole_steps(self, most: int) -> Array | None:
        """The probabilities at which a law that is rounded down takes its next value, if they are few."""
        if not self.whole or self.cases:
            return None
        u = special.ndtr(np.linspace(-6, 6, 20_001))
        values = self._unrounded_quantile(u, {})
        if values[-1] - values[0] > most:
            return None
        return np.asarray(np.interp(np.arange(np.ceil(values[0]), values[-1]), values, u))

    def _is_continuous(self) -> bool:
        if self.cases:
            return any(case._is_continuous() for case in self.cases.values())
        if self.bands:
            return bool(np.any(np.diff(self.bands.edges) * self.bands.shares))
        return bool(self.uniform or self.normal or self.gamma)

    def nodes(self, points: int) -> tuple[Array, Array]:
        """Gauss-Legendre probabilities and weights over this law, which are exact where it is discrete."""
        breaks = np.unique(self._breaks())
        per_piece = 1
        if self._is_continuous():
            steps = self._whole_steps(4 * points)
            if steps is None:
                per_piece = int(np.ceil(points / (len(breaks) - 1)))
            else:
                breaks = np.unique(np.concatenate([breaks, steps]))
        x, weights = np.polynomial.legendre.leggauss(per_piece)
        widths = np.diff(breaks)[:, None]
        return (breaks[:-1, None] + widths * (x + 1) / 2).ravel(), (widths * weights / 2).ravel()
