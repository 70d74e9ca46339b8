"""The marks' log-densities, each of which is linear in 1 and two statistics of the value.

So contacts fall into cells (one set of covariates and, for a discrete family, one value) that share three
coefficients, and a score needs only each cell's sums of the statistics. `eta` holds the linear predictors,
by cell, state and parameter: log mean and log shape for a gamma, mean and log sd for a normal, and so on.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimators.mmmpp.mark_values import MarkValues
from sim.core.spec import Array
from sim.models.claims.marks import GAMMAS, LOGNORMALS, MarkLaw

LOGIT_LIMIT = 25.0
States = tuple[str, ...]


class WorkingRange(NamedTuple):
    """A predictor's value for all the data together, and its limits."""

    pooled: float
    low: float
    high: float
    collapse: float = 0
    """1 or -1 if, in that direction, a state narrows onto a single value."""

    @classmethod
    def around(cls, pooled: float, below: float, above: float, collapse: float = 0) -> "WorkingRange":
        return cls(pooled, pooled - below, pooled + above, collapse)

    @classmethod
    def logit(cls, p: float) -> "WorkingRange":
        return cls(float(np.clip(special.logit(p), -LOGIT_LIMIT, LOGIT_LIMIT)), -LOGIT_LIMIT, LOGIT_LIMIT)


def _logit(p: Array) -> Array:
    return np.asarray(special.logit(p).clip(-700, 700))


class MarkFamily:
    """What the likelihood needs of a family. `y` has a value, or a cell's discrete part, in each row."""

    scale = 1.0
    """The unit, in the mark's own, of the first predictor."""

    def discrete_part(self, y: Array) -> Array:
        """What, besides the covariates, sets a value's cell."""
        return np.ones_like(y)

    def statistics(self, y: Array) -> tuple[Array, Array, float]:
        """The two statistics of each value, and the part of their log-density that no parameter touches."""
        raise NotImplementedError

    def coefficients(self, eta: Array, y: Array) -> Array:
        """Of 1 and the two statistics, by cell and state."""
        raise NotImplementedError

    def scores(self, eta: Array, y: Array, cell: Array, sums: Array) -> Array:
        """The derivatives by `eta`, given sums of 1 and the statistics, by state, that lie in `cell`."""
        raise NotImplementedError

    def cdf(self, eta: Array, y: Array) -> tuple[Array, Array]:
        """The chance, in each state, of a value below `y`, and of one that is at most `y`."""
        raise NotImplementedError

    def varying(self, y: Array) -> Array:
        """The values that must differ if the family is to be fitted."""
        return y

    def ranges(self, y: Array) -> list[WorkingRange]:
        """Each predictor's range. Spreads are bounded, or a state could narrow onto one value."""
        raise NotImplementedError

    def natural(self, eta: Array) -> dict[str, Any]:
        """A `MarkLaw`'s parameters, as lists by state, given the predictors by state."""
        raise NotImplementedError

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        """The inverse of `natural`: each predictor, by state."""
        raise NotImplementedError

    def predictors(self, law: MarkLaw, states: States, table: Any) -> Array:
        """A given law's predictors for each row of `table`."""
        shifts = law.shifts(law.terms(), table, states)
        eta = np.tile(np.column_stack(self.intercepts(law, states)), (len(shifts), 1, 1))
        eta[..., : shifts.shape[2]] += shifts / self.scale
        return eta


class _GammaFamily(MarkFamily):
    def statistics(self, y: Array) -> tuple[Array, Array, float]:
        return y, np.log(y), 0.0

    def coefficients(self, eta: Array, y: Array) -> Array:
        log_mean = eta[..., 0]
        shape = np.exp(eta[..., 1])
        constant = shape * (eta[..., 1] - log_mean) - special.gammaln(shape)
        return np.stack([constant, -shape * np.exp(-log_mean), shape - 1], axis=2)

    def scores(self, eta: Array, y: Array, cell: Array, sums: Array) -> Array:
        count, total, total_of_logs = sums.transpose(2, 0, 1)
        shape = np.exp(eta[..., 1])
        per_value = eta[..., 1] - eta[..., 0] + 1 - special.digamma(shape)
        in_means = total * np.exp(-eta[..., 0])[cell]
        by_shape = per_value[cell] * count + total_of_logs - in_means
        return np.asarray(shape[cell, :, None] * np.stack([in_means - count, by_shape], axis=2))

    def cdf(self, eta: Array, y: Array) -> tuple[Array, Array]:
        chance = special.gammainc(np.exp(eta[..., 1]), y[:, None] * np.exp(eta[..., 1] - eta[..., 0]))
        return chance, chance

    def ranges(self, y: Array) -> list[WorkingRange]:
        # Minka's approximation to the maximum-likelihood shape. Moments fail when the tail is long.
        spread = max(np.log(y.mean()) - np.log(y).mean(), 1e-9)
        shape = (3 - spread + np.sqrt((spread - 3) ** 2 + 24 * spread)) / (12 * spread)
        return [
            WorkingRange.around(np.log(y.mean()), 20, 20),
            WorkingRange.around(np.log(shape), 8, 14, collapse=1),
        ]

    def natural(self, eta: Array) -> dict[str, Any]:
        mean = np.exp(eta[:, 0])
        return {"mean": mean.tolist(), "sd": (mean * np.exp(-eta[:, 1] / 2)).tolist()}

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        mean = law.values("mean", states)
        return [np.log(mean), 2 * np.log(mean / law.values("sd", states))]


class _NormalFamily(MarkFamily):
    """Of the values or, with `logged`, their logs. It works on those less `centre`, over `scale`."""

    def __init__(self, y: Array, logged: bool) -> None:
        self.logged = logged
        x = np.log(y[y > 0]) if logged else y[~np.isnan(y)]
        self.centre = float(x.mean()) if len(x) else 0.0
        self.scale = float(x.std() or 1) if len(x) else 1.0

    def statistics(self, y: Array) -> tuple[Array, Array, float]:
        x = np.log(y) if self.logged else y
        z = (x - self.centre) / self.scale
        jacobian = x.sum() if self.logged else 0.0
        return z, z * z, -len(y) * np.log(self.scale * np.sqrt(2 * np.pi)) - jacobian

    def coefficients(self, eta: Array, y: Array) -> Array:
        mean = eta[..., 0]
        precision = np.exp(-2 * eta[..., 1])
        return np.stack([-eta[..., 1] - precision * mean**2 / 2, precision * mean, -precision / 2], axis=2)

    def scores(self, eta: Array, y: Array, cell: Array, sums: Array) -> Array:
        count, total, squares = sums.transpose(2, 0, 1)
        mean = eta[cell, :, 0]
        precision = np.exp(-2 * eta[..., 1])[cell]
        squared_errors = squares - mean * (2 * total - mean * count)
        return np.stack([precision * (total - mean * count), precision * squared_errors - count], axis=2)

    def cdf(self, eta: Array, y: Array) -> tuple[Array, Array]:
        chance = special.ndtr((self.statistics(y)[0][:, None] - eta[..., 0]) * np.exp(-eta[..., 1]))
        return chance, chance

    def ranges(self, y: Array) -> list[WorkingRange]:
        return [WorkingRange(0, -np.inf, np.inf), WorkingRange(0, -8, 7, collapse=-1)]

    def natural(self, eta: Array) -> dict[str, Any]:
        mean = self.centre + self.scale * eta[:, 0]
        sd = (self.scale * np.exp(eta[:, 1])).tolist()
        if self.logged:
            return {"median": np.exp(mean).tolist(), "sigma": sd}
        return {"mean": mean.tolist(), "sd": sd}

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        mean = np.log(law.values("median", states)) if self.logged else law.values("mean", states)
        sd = law.values("sigma" if self.logged else "sd", states)
        return [(mean - self.centre) / self.scale, np.log(sd / self.scale)]


class _ZeroAdjustedFamily(MarkFamily):
    """Zero with some chance, whose logit is the third predictor, and otherwise a `positive` value."""

    def __init__(self, positive: MarkFamily) -> None:
        self.positive = positive
        self.scale = positive.scale

    def discrete_part(self, y: Array) -> Array:
        return np.asarray(np.sign(y))

    def statistics(self, y: Array) -> tuple[Array, Array, float]:
        first, second = np.zeros((2, len(y)))
        above = np.flatnonzero(y > 0)
        first[above], second[above], constant = self.positive.statistics(y[above])
        return first, second, constant

    def coefficients(self, eta: Array, y: Array) -> Array:
        coefficients = y[:, None, None] * self.positive.coefficients(eta, y)
        coefficients[..., 0] += special.log_expit((1 - 2 * y[:, None]) * eta[..., 2])
        return np.asarray(coefficients)

    def scores(self, eta: Array, y: Array, cell: Array, sums: Array) -> Array:
        is_positive = y[cell, None, None]
        by_zero = sums[..., :1] * (1 - is_positive - special.expit(eta[..., 2:])[cell])
        return np.concatenate([is_positive * self.positive.scores(eta, y, cell, sums), by_zero], axis=2)

    def cdf(self, eta: Array, y: Array) -> tuple[Array, Array]:
        zero = special.expit(eta[..., 2])
        is_positive = y[:, None] > 0
        at_most = zero + (1 - zero) * is_positive * self.positive.cdf(eta, np.where(y > 0, y, 1))[1]
        return at_most * is_positive, at_most

    def varying(self, y: Array) -> Array:
        return np.asarray(y[y > 0])

    def ranges(self, y: Array) -> list[WorkingRange]:
        return [*self.positive.ranges(y[y > 0]), WorkingRange.logit(np.mean(y == 0))]

    def natural(self, eta: Array) -> dict[str, Any]:
        return self.positive.natural(eta) | {"zero": special.expit(eta[:, 2]).tolist()}

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        return [*self.positive.intercepts(law, states), _logit(law.values("zero", states))]


class _DiscreteFamily(MarkFamily):
    """Each value has a cell of its own, whose first coefficient is its log-probability."""

    def log_probability(self, eta: Array, y: Array) -> Array:
        """By cell and state. `y` is a column."""
        raise NotImplementedError

    def slopes(self, eta: Array, y: Array) -> Array:
        """The derivatives of `log_probability` by `eta`."""
        raise NotImplementedError

    def at_most(self, eta: Array, y: Array) -> Array:
        """The distribution function."""
        raise NotImplementedError

    def discrete_part(self, y: Array) -> Array:
        return y

    def statistics(self, y: Array) -> tuple[Array, Array, float]:
        return np.zeros_like(y), np.zeros_like(y), 0.0

    def coefficients(self, eta: Array, y: Array) -> Array:
        coefficients = np.zeros((*eta.shape[:2], 3))
        coefficients[..., 0] = self.log_probability(eta, y[:, None])
        return coefficients

    def scores(self, eta: Array, y: Array, cell: Array, sums: Array) -> Array:
        return np.asarray(sums[..., :1] * self.slopes(eta, y[:, None])[cell])

    def cdf(self, eta: Array, y: Array) -> tuple[Array, Array]:
        at_most = self.at_most(eta, y[:, None])
        return np.maximum(at_most - np.exp(self.log_probability(eta, y[:, None])), 0), at_most


class _PoissonFamily(_DiscreteFamily):
    def log_probability(self, eta: Array, y: Array) -> Array:
        return np.asarray(y * eta[..., 0] - np.exp(eta[..., 0]) - special.gammaln(y + 1))

    def slopes(self, eta: Array, y: Array) -> Array:
        return np.asarray(y[..., None] - np.exp(eta))

    def at_most(self, eta: Array, y: Array) -> Array:
        return np.asarray(special.pdtr(y, np.exp(eta[..., 0])))

    def ranges(self, y: Array) -> list[WorkingRange]:
        return [WorkingRange.around(np.log(y.mean()), 25, 15)]

    def natural(self, eta: Array) -> dict[str, Any]:
        return {"mean": np.exp(eta[:, 0]).tolist()}

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        return [np.log(law.values("mean", states))]


class _NegativeBinomialFamily(_DiscreteFamily):
    def log_probability(self, eta: Array, y: Array) -> Array:
        size = np.exp(eta[..., 1])
        log_odds = eta[..., 0] - eta[..., 1]
        ways = -np.log(size + y) - special.betaln(size, y + 1)
        return np.asarray(ways + size * special.log_expit(-log_odds) + y * special.log_expit(log_odds))

    def slopes(self, eta: Array, y: Array) -> Array:
        size = np.exp(eta[..., 1])
        log_odds = eta[..., 0] - eta[..., 1]
        by_mean = y - (size + y) * special.expit(log_odds)
        by_size = size * (special.digamma(size + y) - special.digamma(size) + special.log_expit(-log_odds))
        return np.stack([by_mean, by_size - by_mean], axis=2)

    def at_most(self, eta: Array, y: Array) -> Array:
        return np.asarray(
            special.betainc(np.exp(eta[..., 1]), y + 1, special.expit(eta[..., 1] - eta[..., 0]))
        )

    def ranges(self, y: Array) -> list[WorkingRange]:
        size = y.mean() ** 2 / max(y.var() - y.mean(), y.mean() / 5)
        return [WorkingRange.around(np.log(y.mean()), 25, 15), WorkingRange.around(np.log(size), 10, 10)]

    def natural(self, eta: Array) -> dict[str, Any]:
        return {"mean": np.exp(eta[:, 0]).tolist(), "size": np.exp(eta[:, 1]).tolist()}

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        return [np.log(law.values("mean", states)), np.log(law.values("size", states))]


class _BernoulliFamily(_DiscreteFamily):
    def log_probability(self, eta: Array, y: Array) -> Array:
        return np.asarray(special.log_expit((2 * y - 1) * eta[..., 0]))

    def slopes(self, eta: Array, y: Array) -> Array:
        return np.asarray(y[..., None] - special.expit(eta))

    def at_most(self, eta: Array, y: Array) -> Array:
        return np.asarray(np.maximum(y, special.expit(-eta[..., 0])))

    def ranges(self, y: Array) -> list[WorkingRange]:
        return [WorkingRange.logit(y.mean())]

    def natural(self, eta: Array) -> dict[str, Any]:
        return {"p": special.expit(eta[:, 0]).tolist()}

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        return [_logit(law.values("p", states))]


class _CategoricalFamily(_DiscreteFamily):
    """The predictors are the levels' log odds, and the values are positions among the levels."""

    def __init__(self, levels: tuple[str, ...]) -> None:
        self.levels = levels

    @staticmethod
    def _of_level(by_level: Array, y: Array) -> Array:
        return np.asarray(by_level[np.arange(len(y)), :, y[:, 0].astype(int)])

    def log_probability(self, eta: Array, y: Array) -> Array:
        return self._of_level(special.log_softmax(eta, axis=2), y)

    def slopes(self, eta: Array, y: Array) -> Array:
        return np.asarray((y[..., None] == np.arange(eta.shape[2])) - special.softmax(eta, axis=2))

    def at_most(self, eta: Array, y: Array) -> Array:
        return self._of_level(special.softmax(eta, axis=2).cumsum(axis=2), y)

    def ranges(self, y: Array) -> list[WorkingRange]:
        counts = np.bincount(y.astype(int), minlength=len(self.levels))
        return [WorkingRange.logit(count / (count + counts[0] or 1)) for count in counts]

    def natural(self, eta: Array) -> dict[str, Any]:
        return {"probabilities": dict(zip(self.levels, special.softmax(eta, axis=1).T.tolist(), strict=True))}

    def intercepts(self, law: MarkLaw, states: States) -> list[Array]:
        return list(np.log(np.maximum(law.shares(states), 1e-300)).T)


def family_of(values: MarkValues) -> MarkFamily:
    """The family in which these values are to be fitted."""
    match values.family:
        case "categorical":
            return _CategoricalFamily(values.levels)
        case "bernoulli":
            return _BernoulliFamily()
        case "poisson":
            return _PoissonFamily()
        case "negative_binomial":
            return _NegativeBinomialFamily()
    is_gamma = values.family in GAMMAS
    continuous = _GammaFamily() if is_gamma else _NormalFamily(values.y, logged=values.family in LOGNORMALS)
    return _ZeroAdjustedFamily(continuous) if values.family.startswith("zero_adjusted") else continuous
