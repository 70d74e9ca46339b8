"""Performance measures that the user defines, with Monte Carlo errors by the bootstrap."""

import math
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from scenarios.checks.measures import BUILT_IN, PerformanceMeasure
from sim.core.errors import InputError
from sim.core.keys import join_key

OwnMeasures = Mapping[str, Callable[[pd.DataFrame], float]]
"""By name, a function from one method's rows, for one estimand at one setting, to a number."""

RESAMPLES = 400
"""With these, a Monte Carlo error is itself known to about 3.5%."""


def require_new_names(measures: OwnMeasures) -> None:
    """Refuse a measure that has the name of one of ours."""
    for name in measures:
        if name in BUILT_IN:
            raise InputError(f"'{name}' is the name of a built-in measure.", "Rename it.", key="measures")


def own_measure(
    name: str, function: Callable[[pd.DataFrame], float], rows: pd.DataFrame
) -> PerformanceMeasure:
    """`function` of the rows. Its error is its spread over resamples of them, which are always the same."""
    n = len(rows)
    if n < 2:
        return PerformanceMeasure(name, math.nan, math.nan, n)
    rng = np.random.default_rng(0)
    try:
        value = float(function(rows.reset_index(drop=True)))
        resamples = (rows.take(rng.integers(n, size=n)).reset_index(drop=True) for _ in range(RESAMPLES))
        resampled = [float(function(resample)) for resample in resamples]
    except Exception as error:
        raise InputError(
            f"it raised {type(error).__name__}: {error}.",
            f"Have it give one number from a table with the columns {', '.join(map(str, rows))}.",
            key=join_key(["measures", name]),
        ) from error
    return PerformanceMeasure(name, value, float(np.std(resampled, ddof=1)), n)
