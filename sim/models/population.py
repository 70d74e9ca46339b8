"""A case mix: the law of people's covariates."""

from collections.abc import Container, Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy import special

from sim.core.errors import suggest
from sim.core.expressions import expression
from sim.core.spec import Array, Positive, Probability, Shares, Spec
from sim.core.terms import labels

MAX_CASES = 20_000


class Normal(Spec):
    mean: float
    sd: Positive


class Gamma(Spec):
    shape: Positive
    scale: Positive
    shift: float = 0


class Bands(Spec):
    """Uniform within each band, as an age table is."""

    edges: tuple[float, ...]
    shares: tuple[Probability, ...]

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if len(self.edges) != len(self.shares) + 1 or sum(self.shares) == 0 or min(np.diff(self.edges)) < 0:
            raise ValueError("give rising `edges`, and a share for each band between them.")
        return self


class Covariate(Spec):
    """One covariate's law. A bare number or text is a fixed value."""

    fixed: float | str | None = None
    bernoulli: Probability | None = None
    categories: Shares | None = None
    uniform: tuple[float, float] | None = None
    normal: Normal | None = None
    gamma: Gamma | None = None
    bands: Bands | None = None
    formula: str | None = Field(None, description="An expression in the covariates above it.")
    cases: dict[str, "Covariate"] | None = Field(None, description="A law for each value of `by`.")
    by: str | None = None
    min: float | None = Field(None, description="Truncates a normal or gamma law.")
    max: float | None = None
    whole: bool = Field(False, description="Round down, as an age in years is.")

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"fixed": data} if isinstance(data, int | float | str) else data

    @model_validator(mode="after")
    def _one_law(self) -> Self:
        laws = ("fixed", "bernoulli", "categories", "uniform", "normal", "gamma", "bands", "formula", "cases")
        if sum(getattr(self, law) is not None for law in laws) != 1:
            raise ValueError(f"give exactly one of {', '.join(laws)}.")
        if (self.by is None) != (self.cases is None):
            raise ValueError("give `by` and `cases` together.")
        if (self.min, self.max) != (None, None) and not (self.normal or self.gamma):
            raise ValueError("`min` and `max` go with a normal or gamma law. Remove them.")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("make `min` less than `max`.")
        return self

    def needs(self) -> list[str]:
        """The other covariates that this one depends on."""
        if self.by and self.cases:
            return [self.by, *(name for case in self.cases.values() for name in case.needs())]
        return expression(self.formula).columns if self.formula else []

    def quantile(self, u: Array, earlier: dict[str, Array]) -> Array:
        """The value at each probability `u`, given the covariates above it."""
        values = self._quantile(u, earlier)
        return np.floor(values) if self.whole else values

    def _quantile(self, u: Array, earlier: dict[str, Array]) -> Array:
        limits = np.array(
            [-np.inf if self.min is None else self.min, np.inf if self.max is None else self.max]
        )
        if self.normal:
            low, high = special.ndtr((limits - self.normal.mean) / self.normal.sd)
            return np.asarray(self.normal.mean + self.normal.sd * special.ndtri(low + u * (high - low)))
        if law := self.gamma:
            low, high = special.gammainc(law.shape, np.maximum(limits - law.shift, 0) / law.scale)
            return np.asarray(law.shift + law.scale * special.gammaincinv(law.shape, low + u * (high - low)))
        if self.bernoulli is not None:
            return (u < self.bernoulli).astype(int)
        if self.categories:
            return np.array(list(self.categories), dtype=object)[
                np.searchsorted(self._breaks()[1:-1], u, "right")
            ]
        if self.uniform or self.bands:
            return np.asarray(
                np.interp(u, self._breaks(), self.bands.edges if self.bands else self.uniform or ())
            )
        if self.formula:
            return expression(self.formula)(earlier) + np.zeros(len(u))
        if self.by and self.cases:
            codes, names = labels(earlier[self.by])
            if missing := [name for name in names if name not in self.cases]:
                raise ValueError(f"`cases` has no law for {self.by} = {missing[0]}. Add one.")
            return np.stack([self.cases[name].quantile(u, earlier) for name in names])[
                codes, np.arange(len(u))
            ]
        return np.full(len(u), self.fixed, dtype=object if isinstance(self.fixed, str) else float)

    def _breaks(self) -> Array:
        """The probabilities at which the quantile jumps or bends."""
        if self.cases:
            return np.unique(np.concatenate([case._breaks() for case in self.cases.values()]))
        shares = list(
            self.categories.values() if self.categories else self.bands.shares if self.bands else [1]
        )
        if self.bernoulli is not None:
            shares = [self.bernoulli, 1 - self.bernoulli]
        return np.asarray(np.cumsum([0, *shares]) / sum(shares))

    def _whole_steps(self, most: int) -> Array | None:
        """The probabilities at which a law that is rounded down takes its next value, if they are few."""
        if not self.whole or self.cases:
            return None
        u = special.ndtr(np.linspace(-6, 6, 20_001))
        values = self._quantile(u, {})
        if values[-1] - values[0] > most:
            return None
        return np.asarray(np.interp(np.arange(np.ceil(values[0]), values[-1]), values, u))

    def _is_continuous(self) -> bool:
        cases = (self.cases or {}).values()
        return bool(
            self.uniform or self.normal or self.gamma or self.bands or any(c._is_continuous() for c in cases)
        )

    def nodes(self, points: int) -> tuple[Array, Array]:
        """Probabilities and weights that integrate over this law: exactly, where it is discrete."""
        breaks, continuous = np.unique(self._breaks()), self._is_continuous()
        if continuous and (steps := self._whole_steps(4 * points)) is not None:
            breaks, continuous = np.unique(np.r_[breaks, steps]), False
        per_piece = -(-points // (len(breaks) - 1)) if continuous else 1
        x, w = np.polynomial.legendre.leggauss(per_piece)
        widths = np.diff(breaks)[:, None]
        return (breaks[:-1, None] + widths * (x + 1) / 2).ravel(), (widths * w / 2).ravel()


class Population(Spec):
    """Covariates by name, each of which may depend on those above it."""

    covariates: dict[str, Covariate] = Field(default_factory=dict)

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"covariates": data} if isinstance(data, dict) and list(data) != ["covariates"] else data

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        names = list(self.covariates)
        for i, (name, covariate) in enumerate(self.covariates.items()):
            for needed in covariate.needs():
                if needed not in names[:i]:
                    raise ValueError(f"'{name}' needs '{needed}' above it. {suggest(needed, names[:i])}")
        if any(covariate.needs() for covariate in self.covariates.values()):
            self.cases(points=1)
        return self

    def only(self, names: Iterable[str]) -> "Population":
        """These covariates, and those that they depend on."""
        kept = set(names)
        for name, covariate in reversed(self.covariates.items()):
            kept.update(covariate.needs() if name in kept else ())
        return Population(covariates={name: law for name, law in self.covariates.items() if name in kept})

    def _at(self, uniforms: Array) -> pd.DataFrame:
        values: dict[str, Array] = {}
        for (name, covariate), u in zip(self.covariates.items(), uniforms, strict=True):
            values[name] = covariate.quantile(u, values)
        return pd.DataFrame(values, index=pd.RangeIndex(uniforms.shape[1]))

    def draw(self, people: int, rng: np.random.Generator) -> pd.DataFrame:
        """Random people. The first n are the same however many are asked for."""
        return self._at(rng.random((people, len(self.covariates))).T)

    def cases(self, points: int = 48) -> tuple[pd.DataFrame, Array]:
        """Weighted rows that stand for the whole mix, with about `points` for a continuous covariate."""
        nodes = [covariate.nodes(points) for covariate in self.covariates.values()]
        if not nodes:
            return self._at(np.empty((0, 1))), np.ones(1)
        if np.prod([float(len(u)) for u, _ in nodes]) > MAX_CASES:
            from scipy.stats import qmc

            even = qmc.Sobol(len(nodes), scramble=False).random_base2(13) + 2.0**-14
            return self._at(even.T), np.full(len(even), 1 / len(even))
        grid = np.stack(np.meshgrid(*(u for u, _ in nodes), indexing="ij")).reshape(len(nodes), -1)
        return self._at(grid), np.prod(np.meshgrid(*(w for _, w in nodes), indexing="ij"), axis=0).ravel()

    @classmethod
    def describe(cls, table: pd.DataFrame, categorical: Container[str] = ()) -> Self:
        """Independent covariates with the margins of `table`. It keeps nobody's row."""
        laws: dict[str, Any] = {}
        for name, values in table.items():
            if values.dtype.kind not in "biuf" or name in categorical:
                codes, names = labels(values)
                laws[name] = {"categories": dict(zip(names, np.bincount(codes) / len(codes), strict=True))}
                continue
            distinct, counts = np.unique(values.to_numpy(float), return_counts=True)
            if set(distinct[:3]) <= {0, 1}:
                laws[name] = {"bernoulli": float(values.mean())}
            elif len(distinct) <= 10 and counts.min() >= 5:
                # A band of no width is a single value.
                shares = np.column_stack([counts / counts.sum(), np.zeros(len(counts))]).ravel()[:-1]
                laws[name] = {"bands": {"edges": np.repeat(distinct, 2).tolist(), "shares": shares.tolist()}}
            else:
                # Not the extremes, and rounded: those would be some individual's values.
                deciles = np.quantile(values, np.clip(np.linspace(0, 1, 11), 0.01, 0.99))
                digits = 2 - int(np.log10(np.ptp(deciles) or 1) // 1)
                laws[name] = {"bands": {"edges": deciles.round(digits).tolist(), "shares": [0.1] * 10}}
        return cls.parse({"covariates": laws})
