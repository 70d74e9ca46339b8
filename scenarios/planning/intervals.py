"""95% intervals for estimates, which allow for the simulation's error and for that of fitted inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from scenarios.planning.estimates import Estimate
from sim.core.spec import Array
from sim.core.uncertainty import Z

FEWEST_SEEN = 3
"""With events in fewer batches than this, nothing is known of how large a run of them can be."""
# From events in k batches, one more is allowed for that is 1 + growth / k times the largest seen. The growths
# are assumed: chosen for coverage in simulated queues. Waits have heavier tails than counts, rare ones most.
GROWTH_OF_COUNTS = 4
GROWTH_OF_WAITS = 8
GROWTH_OF_RARE_WAITS = 24


class Interval(NamedTuple):
    """`low` and `high` allow for the Monte Carlo error; the overall ends also for that of fitted inputs."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan
    mcse: float = math.nan
    parameter_se: float = math.nan
    overall_low: float = math.nan
    overall_high: float = math.nan


def intervals(
    estimates: Sequence[Estimate],
    parameter_se: Array | float = math.nan,
    lowest: float = -math.inf,
    highest: Array | float = math.inf,
    replications: float = math.nan,
) -> list[Interval]:
    """An interval for each estimate: Student's t, or a skewed one where events come in runs.

    parameter_se: for each, the standard error that comes from fitted inputs; NaN where there are none.
    lowest, highest: the ends of the measures' range. `highest` may differ among them.
    replications: how many there were, which bounds a share of events that were hardly seen.
    """
    if not estimates:
        return []
    value = np.clip([estimate.value for estimate in estimates], lowest, highest)
    errors = np.array([estimate.errors for estimate in estimates])
    seen = np.array([estimate.seen for estimate in estimates], float)
    se = np.sqrt(np.sum(errors**2, axis=1))
    t = special.stdtrit([estimate.df for estimate in estimates], 0.975)
    # For a share near 1, the events that come in runs are those of its complement.
    mirrored = value > np.divide(highest, 2)
    size = np.abs(np.where(mirrored, highest, 0) - value)
    growth = np.interp(seen / errors.shape[1], [0, 1], [GROWTH_OF_RARE_WAITS, GROWTH_OF_WAITS])
    growth = np.where(np.isinf(highest), growth, GROWTH_OF_COUNTS) / np.maximum(seen, 1)
    inward, outward = _skewed_margins(size, np.where(mirrored[:, None], -errors, errors), t, growth)
    bound = np.maximum(_bound(seen, replications, highest) - size, outward)
    outward = np.where(_hardly_seen(size, se, seen), bound, outward)
    skewed = np.where(mirrored, [outward, inward], [inward, outward])
    margins = np.where(np.isfinite(seen), skewed, t * se)
    overall = np.hypot(margins, _input_margins(value, np.nan_to_num(parameter_se), lowest))
    ends = [value - margins[0], value + margins[1], value - overall[0], value + overall[1]]
    low, high, overall_low, overall_high = np.clip(ends, lowest, highest)
    columns = [value, low, high, se, np.broadcast_to(parameter_se, se.shape), overall_low, overall_high]
    return [Interval(*row) for row in np.transpose(columns).tolist()]


def _skewed_margins(size: Array, errors: Array, t: Array, growth: Array) -> tuple[Array, Array]:
    """How far the interval of a sum of rare, large parts goes towards 0, and away from it.

    A run that missed the rare long waits has a low mean and a low spread at once. So, as in Fay and Feuer's
    interval for a weighted sum of counts, the ends are quantiles of gamma laws, and the upper one allows
    for one more part, larger than any that was seen.
    """
    variance = np.sum(errors**2, axis=1)
    unseen = errors.max(axis=1, initial=0) * (1 + growth)
    low = _gamma_quantile(size, variance, -t)
    high = _gamma_quantile(size + unseen, variance + unseen**2, t)
    return size - low, high - size


def _gamma_quantile(mean: Array, variance: Array, z: Array) -> Array:
    """Wilson and Hilferty's form, which takes Student's t in place of a normal deviate."""
    spread = np.sqrt(variance) / np.where(mean > 0, mean, np.inf) / 3
    return np.asarray(mean * np.maximum(1 - np.minimum(spread, 1) ** 2 + z * spread, 0) ** 3)


def _hardly_seen(size: Array, se: Array, seen: Array) -> Array:
    """A value that is the same in every batch, and not 0, is no matter of chance."""
    return np.asarray((seen < FEWEST_SEEN) & ((se > 0) | (size == 0)))


def _bound(seen: Array, replications: float, highest: Array | float) -> Array:
    """A share of patients is at most the share of replications that have any. Waits have no such bound."""
    seen = np.minimum(seen, FEWEST_SEEN)
    most = np.nan_to_num(special.betaincinv(seen + 1, replications - seen, 0.975), nan=1)
    return np.asarray(most * highest)


def _input_margins(value: Array, se: Array | float, lowest: float) -> Array:
    """How far the error of fitted inputs goes below and above each value."""
    margin = Z * se * np.ones(len(value))
    # Waits and losses grow by factors as stays lengthen.
    by_factors = (lowest == 0) & (value > margin / 3)
    growth = np.divide(margin, value, out=np.zeros(len(value)), where=by_factors)
    return np.where(by_factors, [-value * np.expm1(-growth), value * np.expm1(growth)], margin)
