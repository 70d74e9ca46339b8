"""The drifting level of demand, by a Kalman filter on daily arrivals.

A day's arrivals over their calendar mean, less 1, are the level's excess plus noise whose precision is
that mean over the dispersion. The excess is a first-order autoregression. The filter needs only these
two moments, so it serves Poisson, booked and grouped arrivals alike, however few they are.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from sim.core.compiling import kernel
from sim.core.spec import Array

# A level that forgets faster cannot be told from noise, nor one that forgets more slowly from a trend.
PERSISTENCE = (0.5, 0.995)
# Assumed: a weak normal prior on the logit of the persistence, which a few months of data hardly show.
# It puts 95% of its weight between 0.56 and 0.985.
USUAL_PERSISTENCE, PRIOR_SD = 0.9, 1.0
VARIANCE = (1e-5, 2.0)
# The likelihood-ratio statistic for drift that Poisson arrivals pass in about 1 sample of 100.
DRIFT_EVIDENCE = 6.0
_USUAL_LOGIT = special.logit(USUAL_PERSISTENCE)
_BOUNDS = [tuple(np.log(VARIANCE)), tuple(special.logit(PERSISTENCE))]
_STARTS = [(math.log(variance), _USUAL_LOGIT) for variance in (1e-4, 1e-3, 1e-2, 1e-1)]


class Wander(NamedTuple):
    """The variance of a level whose mean is 1, and its correlation from one day to the next."""

    variance: float = 0.0
    persistence: float = 0.0


@kernel
def _filter(
    columns: Array, precision: Array, variance: float, persistence: float
) -> tuple[Array, float, float, float]:
    days, size = columns.shape
    products = np.zeros((size, size))
    state, innovation = np.zeros(size), np.zeros(size)
    uncertainty, log_determinant = variance, 0.0
    for day in range(days):
        uncertainty = variance + persistence**2 * (uncertainty - variance)
        inflation = 1 + uncertainty * precision[day]
        weight = precision[day] / inflation
        for i in range(size):
            innovation[i] = columns[day, i] - persistence * state[i]
            state[i] = persistence * state[i] + uncertainty * weight * innovation[i]
            for j in range(i + 1):
                products[i, j] += weight * innovation[i] * innovation[j]
        uncertainty /= inflation
        log_determinant += math.log(inflation)
    for i in range(size):
        for j in range(i):
            products[j, i] = products[i, j]
    return products, log_determinant, state[size - 1], uncertainty


class Regression(NamedTuple):
    """Generalised least squares under a drifting level."""

    coefficients: Array
    covariance: Array
    squares: float
    """The weighted sum of squared residuals."""
    other_terms: float
    """The rest of minus twice the restricted log-likelihood, and of the log prior."""


@dataclass(frozen=True)
class Excess:
    """Each day's arrivals over their calendar mean, less 1, and the precision of its noise (0: no data)."""

    values: Array
    precision: Array

    @classmethod
    def of(cls, counts: Array, means: Array, dispersion: Array | float = 1.0) -> "Excess":
        """Of one series of counts, or of several (as rows) that share a level."""
        scale = np.reshape(dispersion, (-1, 1))
        precision = np.sum(np.atleast_2d(means) / scale, axis=0)
        surplus = np.sum(np.atleast_2d(np.where(means > 0, counts - means, 0)) / scale, axis=0)
        return cls(surplus / np.where(precision > 0, precision, 1), precision)

    def regress(self, wander: Wander, design: Array | None = None) -> Regression:
        """On the columns of `design`, or on a constant."""
        design = np.ones((len(self.values), 1)) if design is None else design
        products, log_determinant, _, _ = _filter(
            np.column_stack([design, self.values]), self.precision, *wander
        )
        information, score = products[:-1, :-1], products[-1, :-1]
        covariance = np.linalg.inv(information)
        coefficients = covariance @ score
        squares = max(products[-1, -1] - score @ coefficients, 1e-9)
        logit = special.logit(wander.persistence) if wander.variance else _USUAL_LOGIT
        penalty = ((logit - _USUAL_LOGIT) / PRIOR_SD) ** 2
        return Regression(
            coefficients, covariance, squares, log_determinant + np.linalg.slogdet(information)[1] + penalty
        )

    def deviance(self, wander: Wander, design: Array | None = None) -> float:
        """Minus twice the restricted log-likelihood, up to a constant, when the precisions are known."""
        fitted = self.regress(wander, design)
        return fitted.squares + fitted.other_terms

    def best_wander(self, design: Array | None = None) -> tuple[Wander, float]:
        """The estimate when the precisions are known, and its likelihood-ratio statistic against no drift."""
        wander = _minimise(lambda tried: self.deviance(tried, design))
        return wander, self.deviance(Wander(), design) - self.deviance(wander, design)

    def profile_deviance(self, relative: Wander, design: Array) -> float:
        """The deviance at the best dispersion, of which the variance is a `relative` multiple."""
        df = np.count_nonzero(self.precision) - design.shape[1]
        fitted = self.regress(relative, design)
        return float(df * (1 + math.log(fitted.squares / df)) + fitted.other_terms)

    def wander_and_dispersion(self, design: Array) -> tuple[Wander, float]:
        """The estimates when the precisions are known only up to a dispersion."""
        relative = _minimise(lambda tried: self.profile_deviance(tried, design))
        dispersion = self.regress(relative, design).squares / (
            np.count_nonzero(self.precision) - design.shape[1]
        )
        return Wander(relative.variance * dispersion, relative.persistence), dispersion

    def covariance_of(self, wander: Wander) -> Array:
        """Of the estimates of the variance and persistence; all zeros where the likelihood has no peak."""
        centre, steps = _working(wander), 0.05 * np.eye(2)
        curvature = np.zeros((2, 2))
        for (i, j), (a, b) in itertools.product(np.ndindex(2, 2), itertools.product((1, -1), repeat=2)):
            moved = _natural(centre + a * steps[i] + b * steps[j])
            curvature[i, j] += a * b * self.deviance(moved) / (8 * 0.05**2)
        if np.linalg.eigvalsh(curvature).min() <= 0:
            return np.zeros((2, 2))
        slopes = np.array([wander.variance, wander.persistence * (1 - wander.persistence)])
        return np.asarray(np.linalg.inv(curvature) * np.outer(slopes, slopes))

    def last_level(self, wander: Wander) -> tuple[float, float]:
        """The mean and variance of the level on the last day, given that day and all before it."""
        _, _, excess, uncertainty = _filter(self.values[:, None].copy(), self.precision, *wander)
        return 1 + excess, uncertainty


def _working(wander: Wander) -> Array:
    return np.array([math.log(wander.variance), special.logit(wander.persistence)])


def _natural(working: Array) -> Wander:
    return Wander(math.exp(working[0]), float(special.expit(working[1])))


def _minimise(criterion: Callable[[Wander], float]) -> Wander:
    def on_working_scale(working: Array) -> float:
        return criterion(_natural(working))

    start = min(map(np.array, _STARTS), key=on_working_scale)
    options = {
        "xatol": 0.05,
        "fatol": 0.01,
        "initial_simplex": start + np.array([[0, 0], [0.7, 0], [0, 0.7]]),
    }
    found = optimize.minimize(on_working_scale, start, method="Nelder-Mead", bounds=_BOUNDS, options=options)
    return _natural(found.x)
