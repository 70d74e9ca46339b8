"""95% intervals for estimates, which allow for the simulation's error and for that of fitted inputs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from scenarios.planning.estimates import Estimate
from sim.core.spec import Array
from sim.core.uncertainty import Z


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
    skewed: Array | bool = False,
) -> list[Interval]:
    """An interval for each estimate. The other arguments hold one value, or one for each.

    parameter_se: the standard error that comes from fitted inputs; NaN where there are none.
    lowest, highest: the ends of the measure's range.
    skewed: whether the measure is made of rare, large contributions, as waits are.
    """
    if not estimates:
        return []
    value = np.array([estimate.value for estimate in estimates], float)
    errors = np.array([estimate.errors for estimate in estimates])
    se = np.sqrt(np.sum(errors**2, axis=1))
    t = special.stdtrit([estimate.df for estimate in estimates], 0.975)
    below, above = np.where(skewed, _skewed_margins(errors, se, t), t * se)
    overall = np.hypot(t * se, Z * np.nan_to_num(parameter_se))
    # Waits and losses grow by factors as stays lengthen.
    by_factors = np.isfinite(parameter_se) & (lowest == 0) & (value > overall / 3)
    factor = np.exp(np.divide(overall, value, out=np.zeros(len(value)), where=by_factors))
    overall_low = np.minimum(np.where(by_factors, value / factor, value - overall), value - below)
    overall_high = np.maximum(np.where(by_factors, value * factor, value + overall), value + above)
    ends = np.clip([value, value - below, value + above, overall_low, overall_high], lowest, highest)
    columns = [*ends[:3], se, np.broadcast_to(parameter_se, se.shape), *ends[3:]]
    return [Interval(*row) for row in np.transpose(columns).tolist()]


def _skewed_margins(errors: Array, se: Array, t: Array) -> Array:
    """How far each interval goes below and above its estimate, by Hall's cubic transformation of t."""
    skew = np.sum((errors / np.where(se > 0, se, np.inf)[:, None]) ** 3, axis=1) / 6
    skew = np.where(np.abs(skew) > 1e-8, skew, np.nan)
    below, above = ((np.cbrt(1 + 6 * skew * (end - skew)) - 1) / (2 * skew) for end in (t, -t))
    return np.asarray(np.minimum(np.fmax(t, [below, -above]), 1.75 * t) * se)
