"""Scores of predictions, where weights stand in for the people who left."""

import numpy as np

from sim.core.spec import Array


def weighted_mean(values: Array, weights: Array) -> tuple[float, Array]:
    """A weighted mean, and each person's influence on it. The root of their summed squares is its error."""
    mean = weights @ values / weights.sum()
    return float(mean), weights * (values - mean) / weights.sum()


def auc(scores: Array, died: Array, weights: Array) -> tuple[float, Array]:
    """The area under the ROC curve, ties counting half, and each person's influence (DeLong's method)."""
    rank = np.unique(scores, return_inverse=True)[1]
    dead, alive = (np.bincount(rank, weights * group) / (weights @ group) for group in (died, ~died))
    area, of_deaths = weighted_mean((np.cumsum(alive) - alive / 2)[rank], weights * died)
    return area, of_deaths + weighted_mean((1 - np.cumsum(dead) + dead / 2)[rank], weights * ~died)[1]
