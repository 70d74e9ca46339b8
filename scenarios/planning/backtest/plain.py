"""The plain forecasts that a model must beat. Each has a band from its own errors up to the origin."""

from collections.abc import Callable

import numpy as np

from sim.core.spec import Array

RECENT_WEEKS = 4
ERROR_DAYS = 365

Rule = Callable[[Array, int], Array]
"""From the census of each night so far (rows), what would have been forecast on each, so many days ahead."""


def last_value(census: Array, horizon: int) -> Array:
    """Tonight's census."""
    return census


def weekday_mean(census: Array, horizon: int) -> Array:
    """The mean of the last four nights that fell on the same weekday as the night to be forecast."""
    totals, counts = np.zeros(census.shape), np.zeros((len(census), 1))
    for lag in range(-horizon % 7, min(7 * RECENT_WEEKS, len(census)), 7):
        totals[lag:] += census[: len(census) - lag]
        counts[lag:] += 1
    return np.where(counts > 0, totals / np.maximum(counts, 1), census)


PLAIN: dict[str, Rule] = {"last_value": last_value, "weekday_mean": weekday_mean}


def plain_samples(rule: Rule, census: Array, horizon: int) -> Array:
    """Samples (rows) of a forecast from the last night: its value, plus and minus each of its past errors."""
    census = census[-(ERROR_DAYS + horizon + 7 * RECENT_WEEKS) :]
    forecasts = rule(census, horizon)
    errors = (census[horizon:] - forecasts[:-horizon])[-ERROR_DAYS:]
    return np.asarray(np.maximum(forecasts[-1] + np.concatenate([errors, -errors]), 0))
