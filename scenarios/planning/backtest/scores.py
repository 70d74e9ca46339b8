"""Scores of forecasts that are given as samples, and intervals for their means over origins that overlap."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from sim.core.spec import Array
from sim.core.uncertainty import Z, wilson

LEVEL = 0.9
# Assumed: the errors of two forecasts are related until their periods are this many days apart.
MEMORY = 7


def band(samples: Array) -> tuple[Array, Array]:
    """The 90% band of samples along the first axis: order statistics between which a further one would fall.

    Counts tie, so a band that held both its ends would hold well over 90%. An end is left out if most of
    the samples at it lie in the tail.
    """
    ordered = np.sort(samples, axis=0)
    outside = max(int((len(samples) + 1) * (1 - LEVEL) / 2 + 1e-9), 1)
    low, high = ordered[outside - 1], ordered[-outside]
    if samples.dtype.kind == "f":
        return low, high
    # The ranks of the first and last samples at an end, added: twice its middle rank.
    low_ranks = np.sum(samples < low, axis=0) + np.sum(samples <= low, axis=0) + 1
    high_ranks = np.sum(samples > high, axis=0) + np.sum(samples >= high, axis=0) + 1
    return low + (low_ranks < 2 * outside), high - (high_ranks < 2 * outside)


def crps(samples: Array, observed: Array) -> Array:
    """The continuous ranked probability score, in the form that has no bias however few the samples are."""
    size = len(samples)
    ranks = 2 * np.arange(size) - size + 1
    spread = np.tensordot(ranks, np.sort(samples, axis=0), 1) / max(size * (size - 1), 1)
    return np.asarray(np.abs(samples - observed).mean(axis=0) - spread)


class ScoreInterval(NamedTuple):
    """An estimate with its 95% interval, standard error and degrees of freedom."""

    estimate: float
    low: float
    high: float
    se: float
    df: int


def overlapping_se(values: Array, origins: Array, horizon: int) -> tuple[float, int]:
    """The standard error of a mean over origins, and its degrees of freedom; NaN and 0 if they are too few.

    It rests on the slowest cosine waves of the series, one for each stretch of origins that is long enough
    to be nearly independent of the next. So any correlation between nearer origins is allowed for.
    """
    size = len(values)
    df = min(int((origins[-1] - origins[0]) / (horizon + MEMORY)), size // 2)
    if df < 1:
        return math.nan, 0
    waves = np.cos(np.pi * np.outer(np.arange(1, df + 1), np.arange(size) + 0.5) / size)
    return math.sqrt(2 * np.mean((waves @ values) ** 2)) / size, df


def coverage_interval(covered: Array, origins: Array, horizon: int) -> ScoreInterval:
    """Wilson's interval, with the number of independent forecasts that these are worth."""
    share = float(covered.mean())
    se, df = overlapping_se(covered.astype(float), origins, horizon)
    if not df:
        return ScoreInterval(share, 0.0, 1.0, se, df)
    # Misses come in runs, and a few runs understate their own variance.
    worth = min(len(covered), (origins[-1] - origins[0] + horizon) / max(horizon / 2, 1))
    if se > 1e-9:
        worth = min(worth, share * (1 - share) / se**2)
    low, high = wilson(share, worth * (Z / special.stdtrit(df, 0.975)) ** 2)
    return ScoreInterval(
        share, max(float(low), 0.0), min(float(high), 1.0), math.sqrt(LEVEL * (1 - LEVEL) / worth), df
    )


def ratio_interval(scores: Array, reference: Array, origins: Array, horizon: int) -> ScoreInterval:
    """The mean score over that of a reference forecast from the same origins, by the delta method."""
    if scores.mean() <= 0 or reference.mean() <= 0:
        return ScoreInterval(math.nan, math.nan, math.nan, math.nan, 0)
    ratio = float(scores.mean() / reference.mean())
    se, df = overlapping_se(scores / scores.mean() - reference / reference.mean(), origins, horizon)
    if not df:
        return ScoreInterval(ratio, 0.0, math.inf, se, df)
    reach = math.exp(min(special.stdtrit(df, 0.975) * se, 50))
    return ScoreInterval(ratio, ratio / reach, ratio * reach, ratio * se, df)
