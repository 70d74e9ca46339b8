"""The Aalen-Johansen estimate, which assumes no model: what a fit is drawn over."""

from typing import Any

import numpy as np
import pandas as pd

from estimators.core.tables import Table
from estimators.phase_type.stays import Stays


def aalen_johansen(stays: pd.DataFrame, days: Any) -> pd.DataFrame:
    """By `exit` and `day`, the chance of leaving there with a recorded stay of at most that, and `se`."""
    data, days = Stays.read(Table("stays", stays), None), np.atleast_1d(days)
    position, times = pd.factorize(data.los, sort=True)
    outcomes = len(data.exits) + 1
    counts = np.bincount(position * outcomes + data.outcome + 1, minlength=len(times) * outcomes).reshape(
        -1, outcomes
    )
    at_risk = np.cumsum(counts.sum(axis=1)[::-1])[::-1, None].astype(float)
    leaving, all_leaving = counts[:, 1:], counts[:, 1:].sum(axis=1, keepdims=True)
    still_in = np.cumprod(np.r_[[[1]], 1 - all_leaving / at_risk], axis=0)[:-1]
    incidence = np.cumsum(still_in * leaving / at_risk, axis=0)

    # Greenwood's variance, with its squares multiplied out so that running sums serve every day.
    greenwood = all_leaving / (at_risk * np.maximum(at_risk - all_leaving, 1))
    cross = still_in * leaving / at_risk**2
    own = still_in**2 * leaving * (at_risk - leaving) / at_risk**3
    constant, linear, square = np.cumsum(
        np.broadcast_arrays(
            own + incidence * (incidence * greenwood + 2 * cross), incidence * greenwood + cross, greenwood
        ),
        axis=1,
    )
    variance = np.maximum(constant - 2 * incidence * linear + incidence**2 * square, 0)
    reached = np.searchsorted(times, days, side="right")
    columns = {"estimate": incidence, "se": np.sqrt(variance)}
    return pd.DataFrame(
        {name: np.pad(values, [(1, 0), (0, 0)])[reached].T.ravel() for name, values in columns.items()},
        pd.MultiIndex.from_product([data.exits, days], names=["exit", "day"]),
    )
