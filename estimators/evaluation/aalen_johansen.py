"""The Aalen-Johansen curves of a table of stays, which assume no model: what a fit is drawn over."""

from typing import Any

import numpy as np
import pandas as pd

from estimators.core.stay_records import StayRecords
from estimators.core.tables import Table
from estimators.evaluation.life_table import LifeTable
from estimators.evaluation.survival import cumulative_incidence
from sim.core.spec import Array


def aalen_johansen(stays: pd.DataFrame, days: Any) -> pd.DataFrame:
    """By `exit` and `day`, the chance of leaving there with a recorded stay of at most that, and `se`.

    Args:
        stays: As for `fit_stays`.
        days: When to give the chances.
    """
    return incidence_table(StayRecords.read(Table("stays", stays), pool=False), np.atleast_1d(days))


def incidence_table(records: StayRecords, days: Array) -> pd.DataFrame:
    """`aalen_johansen` for stays that are already checked."""
    exits = len(records.exits)
    if records.max_los is None:
        estimate, se = cumulative_incidence(records.los, records.outcome, days, records.entry, exits)
    else:
        life = LifeTable(records)
        means = [[life.mean(np.outer(life.times <= day, exit)) for exit in np.eye(exits)] for day in days]
        estimate, se = np.moveaxis(np.array(means), -1, 0)
    return pd.DataFrame(
        {"estimate": estimate.T.ravel(), "se": se.T.ravel()},
        pd.MultiIndex.from_product([records.exits, days], names=["exit", "day"]),
    )
