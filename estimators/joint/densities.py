"""The log density of a measurement in each family, with its derivatives.

Linear predictors have a row for each measurement and a column for each node of a quadrature.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.joint.readings import Readings
from sim.core.spec import Array
from sim.models.joint.markers import DISPERSION, MarkerFamily

LARGEST_PREDICTOR = 200


class Density(NamedTuple):
    """A log density, its derivative by the linear predictor, and those by each parameter of dispersion."""

    value: Array
    slope: Array
    by_dispersion: list[Array]


def log_density(family: MarkerFamily, readings: Readings, predictor: Array, dispersion: Array) -> Density:
    """`dispersion` has the log of the family's `sd` or `size`, and the logit of its `zero`."""
    value = readings.value[:, None]
    if family == "normal":
        return _normal(value, readings.below, predictor, dispersion[0])
    if family == "bernoulli":
        odds = _exp(predictor)
        return Density(value * predictor - np.log1p(odds), value - odds / (1 + odds), [])
    if "size" in DISPERSION[family]:
        density = _negative_binomial(value, predictor, dispersion[0])
    else:
        mean = _exp(predictor)
        density = Density(value * predictor - mean - special.gammaln(value + 1), value - mean, [])
    if "zero" in DISPERSION[family]:
        return _with_extra_zeros(density, readings.value == 0, dispersion[-1])
    return density


def _exp(predictor: Array) -> Array:
    return np.asarray(np.exp(np.minimum(predictor, LARGEST_PREDICTOR)))


def _normal(value: Array, below: Array, predictor: Array, log_sd: float) -> Density:
    """A measurement below its limit of detection has the chance of that, in place of a density."""
    z = (value - predictor) * np.exp(-log_sd)
    log_standard = -(z**2 + np.log(2 * np.pi)) / 2
    density = Density(log_standard - log_sd, z * np.exp(-log_sd), [z**2 - 1])
    density.value[below] = special.log_ndtr(z[below])
    mills_ratio = np.exp(log_standard[below] - density.value[below])
    density.slope[below] = -mills_ratio * np.exp(-log_sd)
    density.by_dispersion[0][below] = -mills_ratio * z[below]
    return density


def _negative_binomial(count: Array, predictor: Array, log_size: float) -> Density:
    size = np.exp(log_size)
    odds = _exp(predictor - log_size)
    log_total = np.log1p(odds)
    constant = -special.betaln(count + 1, size) - np.log(count + size) - count * log_size
    slope = count - (count + size) * odds / (1 + odds)
    by_log_size = size * (special.digamma(count + size) - special.digamma(size) - log_total) - slope
    return Density(constant + count * predictor - (count + size) * log_total, slope, [by_log_size])


def _with_extra_zeros(counts: Density, is_zero: Array, log_odds: float) -> Density:
    chance = special.expit(log_odds)
    odds_of_count = np.exp(counts.value[is_zero] - log_odds)
    # For each measurement, the chance that it is no extra zero.
    is_count = np.ones_like(counts.value)
    is_count[is_zero] = odds_of_count / (1 + odds_of_count)
    value = counts.value + special.log_expit(-log_odds)
    value[is_zero] = special.log_expit(log_odds) + np.log1p(odds_of_count)
    by_dispersion = [is_count * derivative for derivative in counts.by_dispersion]
    return Density(value, is_count * counts.slope, [*by_dispersion, 1 - is_count - chance])
