"""The marks' log-densities, each of which is linear in 1 and two statistics of the value.

So contacts fall into cells (one set of covariates and, for a discrete family, one value) that share three
coefficients, and a score needs only each cell's sums of the statistics. `eta` holds a cell's predictors,
by state: log mean and log shape for a gamma, mean and log sd for a normal, and so on.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimators.core.tables import TableError
from estimators.mmmpp.records import Values
from sim.core.spec import Array
from sim.models.claims.marks import GAMMAS, LOGNORMALS, MarkLaw

LOGIT_LIMIT = 25.0
NORMALS = ("normal", *LOGNORMALS)


class Range(NamedTuple):
    """A predictor's value for all the data together, and its limits."""

    pooled: float
    low: float
    high: float
    collapse: float = 0
    """1 or -1 if, in that direction, a state narrows onto a single value."""

    @classmethod
    def around(cls, pooled: float, below: float, above: float, collapse: float = 0) -> "Range":
        return cls(pooled, pooled - below, pooled + above, collapse)

    @classmethod
    def logit(cls, p: float) -> "Range":
        return cls(float(np.clip(special.logit(p), -LOGIT_LIMIT, LOGIT_LIMIT)), -LOGIT_LIMIT, LOGIT_LIMIT)


@dataclass(frozen=True)
class Law:
    """A mark's family. A normal or lognormal one works on values less `centre`, over `scale`."""

    family: str
    centre: float = 0
    scale: float = 1

    @classmethod
    def of(cls, values: Values) -> "Law":
        y = np.log(values.y[values.y > 0]) if values.family in LOGNORMALS else values.y[~np.isnan(values.y)]
        scaled = values.family in NORMALS and len(y)
        return cls(values.family, float(y.mean()), float(y.std() or 1)) if scaled else cls(values.family)

    @property
    def adjusted(self) -> bool:
        """Whether a third predictor gives the chance of a zero."""
        return self.family.startswith("zero_adjusted")

    def discrete_part(self, y: Array) -> Array:
        """What, besides the covariates, sets a value's cell: if continuous, 0 for a zero and else 1."""
        if self.family not in (*GAMMAS, *NORMALS):
            return y
        return np.sign(y) if self.adjusted else np.ones_like(y)

    def statistics(self, y: Array) -> tuple[Array, Array, float]:
        """The two statistics of values, and the part of their log-density that no parameter touches."""
        if self.family not in (*GAMMAS, *NORMALS):
            return y * 0, y * 0, 0
        counted = self.discrete_part(y)
        logs = y * 0 if self.family == "normal" else np.log(y + (1 - counted))
        if self.family in GAMMAS:
            return y, logs, 0
        z = counted * ((y if self.family == "normal" else logs) - self.centre) / self.scale
        return z, z * z, -counted.sum() * np.log(self.scale * np.sqrt(2 * np.pi)) - logs.sum()

    def coefficients(self, eta: Array, y: Array) -> Array:
        """Of 1 and the two statistics, by cell and state. `y` is each cell's discrete part."""
        result, first, y = np.zeros((*eta.shape[:2], 3)), eta[..., 0], y[:, None]
        if self.family in GAMMAS:
            shape = np.exp(eta[..., 1])
            result[..., 0] = y * (shape * (eta[..., 1] - first) - special.gammaln(shape))
            result[..., 1], result[..., 2] = -shape * np.exp(-first), shape - 1
        elif self.family in NORMALS:
            precision = np.exp(-2 * eta[..., 1])
            result[..., 0] = -y * (eta[..., 1] + precision * first**2 / 2)
            result[..., 1], result[..., 2] = precision * first, -precision / 2
        elif self.family == "poisson":
            result[..., 0] = y * first - np.exp(first) - special.gammaln(y + 1)
        elif self.family == "negative_binomial":
            size, odds = np.exp(eta[..., 1]), first - eta[..., 1]
            ways = -np.log(size + y) - special.betaln(size, y + 1)
            result[..., 0] = ways + size * special.log_expit(-odds) + y * special.log_expit(odds)
        elif self.family == "bernoulli":
            result[..., 0] = special.log_expit((2 * y - 1) * first)
        else:
            result[..., 0] = special.log_softmax(eta, axis=2)[np.arange(len(y)), :, y[:, 0].astype(int)]
        if self.adjusted:
            result[..., 0] += special.log_expit((1 - 2 * y) * eta[..., 2])
        return result

    def scores(self, eta: Array, y: Array, cell: Array, sums: Array) -> Array:
        """The derivatives by `eta`, given sums of 1 and the statistics, by state, that lie in `cell`."""
        count, one, two = sums.transpose(2, 0, 1)
        first, y = eta[cell, :, 0], y[cell, None]
        if self.family in GAMMAS:
            shape, ratio = np.exp(eta[..., 1])[cell], one * np.exp(-first)
            level = (eta[..., 1] - eta[..., 0] + 1 - special.digamma(np.exp(eta[..., 1])))[cell]
            parts = [y * shape * (ratio - count), y * shape * (level * count + two - ratio)]
        elif self.family in NORMALS:
            precision, seen = np.exp(-2 * eta[..., 1])[cell], y * count
            parts = [
                precision * (one - first * seen),
                precision * (two - first * (2 * one - first * seen)) - seen,
            ]
        elif self.family == "poisson":
            parts = [count * (y - np.exp(first))]
        elif self.family == "negative_binomial":
            size, odds = np.exp(eta[cell, :, 1]), first - eta[cell, :, 1]
            by_mean = y - (size + y) * special.expit(odds)
            by_size = size * (special.digamma(size + y) - special.digamma(size) + special.log_expit(-odds))
            parts = [count * by_mean, count * (by_size - by_mean)]
        elif self.family == "bernoulli":
            parts = [count * (y - special.expit(first))]
        else:
            chosen = y[..., None] == np.arange(eta.shape[2])
            return np.asarray(count[..., None] * (chosen - special.softmax(eta, axis=2)[cell]))
        if self.adjusted:
            parts.append(count * (1 - y - special.expit(eta[..., 2])[cell]))
        return np.stack(parts, axis=2)

    def cdf(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The chance, in each state, of a value below `y`, and of one that is at most `y`."""
        first, column = eta[..., 0], y[:, None]
        if self.family in (*GAMMAS, *NORMALS):
            if self.family in GAMMAS:
                upper = special.gammainc(np.exp(eta[..., 1]), column * np.exp(eta[..., 1] - first))
            else:
                upper = special.ndtr((self.statistics(y)[0][:, None] - first) * np.exp(-eta[..., 1]))
            zero, counted = special.expit(eta[..., 2]) if self.adjusted else 0, self.discrete_part(column)
            upper = zero + (1 - zero) * counted * upper
            return upper * counted, upper
        if self.family == "poisson":
            upper = special.pdtr(column, np.exp(first))
        elif self.family == "negative_binomial":
            upper = special.betainc(np.exp(eta[..., 1]), column + 1, special.expit(eta[..., 1] - first))
        elif self.family == "bernoulli":
            upper = np.maximum(column, special.expit(-first))
        else:
            upper = special.softmax(eta, axis=2).cumsum(axis=2)[np.arange(len(y)), :, y.astype(int)]
        return np.maximum(upper - np.exp(self.coefficients(eta, y)[..., 0]), 0), upper

    def ranges(self, name: str, values: Values) -> list[Range]:
        """Each predictor's range. Spreads are bounded, or a state that fits one value would have no top."""
        y = values.y[~np.isnan(values.y)]
        varied = y[y > 0] if self.adjusted else y
        if not len(varied) or np.ptp(varied) == 0:
            raise TableError(
                "events", f"'{name}' has too few different values to fit. Take it out of the marks."
            )
        zero = [Range.logit(np.mean(y == 0))] * self.adjusted
        if self.family in GAMMAS:
            # Close to the maximum-likelihood shape, which moments are not when the tail is long.
            skew = max(np.log(varied.mean()) - np.log(varied).mean(), 1e-9)
            shape = (3 - skew + np.sqrt((skew - 3) ** 2 + 24 * skew)) / (12 * skew)
            return [
                Range.around(np.log(varied.mean()), 20, 20),
                Range.around(np.log(shape), 8, 14, collapse=1),
                *zero,
            ]
        if self.family in NORMALS:
            return [Range(0, -np.inf, np.inf), Range(0, -8, 7, collapse=-1), *zero]
        if self.family == "bernoulli":
            return [Range.logit(y.mean())]
        if self.family == "categorical":
            counts = np.bincount(y.astype(int), minlength=len(values.levels))
            return [Range.logit(count / (count + counts[0] or 1)) for count in counts]
        size = y.mean() ** 2 / max(y.var() - y.mean(), y.mean() / 5)
        sizes = [Range.around(np.log(size), 10, 10)] * (self.family == "negative_binomial")
        return [Range.around(np.log(y.mean()), 25, 15), *sizes]

    def natural(self, eta: Array, levels: tuple[str, ...]) -> dict[str, Any]:
        """A `Mark`'s parameters, as lists by state, given its predictors at covariates of zero."""
        first, values = eta[:, 0], np.exp(eta.T) if self.family not in NORMALS else np.exp(eta.T[1:])
        if self.family in GAMMAS:
            found = {"mean": values[0], "sd": values[0] / np.sqrt(values[1])}
        elif self.family == "normal":
            found = {"mean": self.centre + self.scale * first, "sd": self.scale * values[0]}
        elif self.family in LOGNORMALS:
            found = {"median": np.exp(self.centre + self.scale * first), "sigma": self.scale * values[0]}
        elif self.family == "bernoulli":
            found = {"p": special.expit(first)}
        elif self.family == "categorical":
            return {"probabilities": dict(zip(levels, special.softmax(eta, axis=1).T.tolist(), strict=True))}
        else:
            found = dict(zip(("mean", "size"), values, strict=False))
        if self.adjusted:
            found["zero"] = special.expit(eta[:, 2])
        return {key: by_state.tolist() for key, by_state in found.items()}

    def predictors(self, mark: MarkLaw, states: tuple[str, ...], table: Any) -> Array:
        """A given mark's predictors for each row of `table`."""

        def log(parameter: str) -> Array:
            return np.asarray(np.log(mark.values(parameter, states)))

        def logit(parameter: str) -> Array:
            return np.asarray(special.logit(mark.values(parameter, states)).clip(-700, 700))

        shifts = mark.shifts(mark.terms(), table, states)
        if self.family == "categorical":
            return np.asarray(np.log(np.maximum(mark.shares(states), 1e-300)) + shifts)
        if self.family in GAMMAS:
            parts = [log("mean"), 2 * (log("mean") - log("sd"))]
        elif self.family in NORMALS:
            middle = log("median") if mark.median else mark.values("mean", states)
            parts = [
                (middle - self.centre) / self.scale,
                log("sigma" if mark.sigma else "sd") - np.log(self.scale),
            ]
        else:
            parts = [logit("p")] if mark.p else [log("mean"), *([log("size")] if mark.size else [])]
        parts += [logit("zero")] if self.adjusted else []
        return np.asarray(np.column_stack(parts) + shifts / self.scale * (np.arange(len(parts)) == 0))
