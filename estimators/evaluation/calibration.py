"""Calibration: whether predicted risks can be taken at face value."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from estimators.evaluation.scores import Statistic
from sim.core.spec import Array


def calibration_ratio(predicted: Statistic, observed: Statistic) -> Statistic:
    """The mean predicted risk over the observed risk. Above 1, the predictions are too high."""
    if not observed.estimate:
        return Statistic(np.nan, np.full(len(observed.influence), np.nan))
    ratio = predicted.estimate / observed.estimate
    return Statistic(ratio, (predicted.influence - ratio * observed.influence) / observed.estimate)


def calibration_table(
    risk: Array, groups: Iterable[Array], observed: Callable[[Array], Array], weights: Array | None = None
) -> pd.DataFrame:
    """A row per group: `people`, their `predicted` risk, and the `observed` risk with `se`, `low`, `high`.

    risk: each person's predicted risk.
    groups: the positions of each group's people.
    observed: for a group, its observed risk, the standard error, and the ends of the interval.
    weights: how many people each stands for. By default one.
    """
    weights = np.ones(len(risk)) if weights is None else weights
    rows = [(len(who), np.average(risk[who], weights=weights[who]), *observed(who)) for who in groups]
    return pd.DataFrame(rows, columns=["people", "predicted", "observed", "se", "low", "high"])
