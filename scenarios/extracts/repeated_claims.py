"""Claims that stand twice, as they do where two extracts overlap. They are one contact, but costs add up."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scenarios.extracts.records import Records
from scenarios.extracts.screen import MATERIAL, Screen
from sim.core.spec import Array


def _repeats(claims: pd.DataFrame) -> Array:
    """The rows that repeat an earlier one whole, with no reversal to offset them."""
    cost = claims["cost"]
    alike = claims.assign(cost=cost.abs()).groupby(list(claims), sort=False, dropna=False, observed=True)
    group = alike.ngroup()
    payments_so_far = (cost > 0).groupby(group).cumsum()
    reversals = (cost < 0).groupby(group).transform("sum")
    return np.asarray((cost > 0) & (payments_so_far > reversals + 1))


def _cost_alike_by_chance(claims: pd.DataFrame) -> float:
    """The cost of claims that also stand a day later. Fixed prices give as many of those as of repeats."""
    distinct = claims[claims["cost"] > 0].drop_duplicates()
    return float(distinct.merge(distinct.assign(time=distinct["time"] + 1))["cost"].sum())


def screen_repeated_claims(screen: Screen, records: Records, columns: Mapping[str, Any]) -> None:
    """`columns` are those read, `cost` among them. Some of the people show whether to search all."""
    columns = {"id": records.ids.codes, "time": records.time, **columns}
    rows = records.sample()
    sample = pd.DataFrame({name: values[rows] for name, values in columns.items()})
    paid = sample["cost"].clip(lower=0)
    excess = paid[_repeats(sample)].sum() - MATERIAL * paid.sum()
    if excess > 0 and excess > 2 * _cost_alike_by_chance(sample):
        screen.repeats(_repeats(pd.DataFrame(columns)), np.maximum(columns["cost"], 0), "cost")
