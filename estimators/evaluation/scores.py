"""Scores of predicted risks, where weights stand in for the people who were lost to follow-up."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.core.uncertainty import Link, interval_table, wilson


class Statistic(NamedTuple):
    """An estimate, and each person's influence on it."""

    estimate: float
    influence: Array

    @property
    def se(self) -> float:
        """The standard error: the root of the summed squares of the influences."""
        return float(np.linalg.norm(self.influence))


def weighted_mean(values: Array, weights: Array) -> Statistic:
    """The mean of `values`, each counting by its weight."""
    mean = weights @ values / weights.sum()
    return Statistic(float(mean), weights * (values - mean) / weights.sum())


def weighted_share(hits: Array, weights: Array) -> Array:
    """A proportion, its standard error, and the ends of Wilson's interval at the effective sample size."""
    if not weights.any():
        return np.full(4, np.nan)
    share = min(weights @ hits / weights.sum(), 1)
    size = weights.sum() ** 2 / (weights @ weights)
    return np.array([share, np.sqrt(share * (1 - share) / size), *wilson(share, size)])


def auc(scores: Array, died: Array, weights: Array) -> Statistic:
    """The area under the ROC curve, ties counting half, with DeLong's influences."""
    rank = np.unique(scores, return_inverse=True)[1]
    dead = np.bincount(rank, weights * died) / (weights @ died)
    alive = np.bincount(rank, weights * ~died) / (weights @ ~died)
    survivors_below = np.cumsum(alive) - alive / 2
    deaths_above = 1 - np.cumsum(dead) + dead / 2
    of_deaths = weighted_mean(survivors_below[rank], weights * died)
    of_survivors = weighted_mean(deaths_above[rank], weights * ~died)
    return Statistic(of_deaths.estimate, of_deaths.influence + of_survivors.influence)


def brier_score(risk: Array, died: Array, weights: Array) -> Statistic:
    """The mean squared distance between the predicted risk and the outcome."""
    return weighted_mean((risk - died) ** 2, weights)


def wald_intervals(statistics: Mapping[str, Statistic], links: Link | list[Link]) -> pd.DataFrame:
    """Each statistic's `estimate`, `se`, and 95% interval from `low` to `high`, made on its link's scale."""
    estimates = pd.Series({name: statistic.estimate for name, statistic in statistics.items()})
    errors = np.array([statistic.se for statistic in statistics.values()])
    return interval_table(estimates, np.where(errors > 0, errors, np.nan), links)
