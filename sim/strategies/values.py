"""The numbers, names and choices from which every model and table is drawn."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from hypothesis import strategies as st

Item = TypeVar("Item")

POPULATION = {"x": {"bernoulli": 0.5}}
"""Every model with covariates has this one, and every table with covariates has its column."""
ORDINARY_RATES = (1.0, 2.0, 0.5, 0.1, 0.3, 5.0)
STIFF_RATES = (1000.0, 0.001, 1.000001)

positives = st.sampled_from(ORDINARY_RATES)
effects = st.sampled_from((0.0, 0.5, -0.5, 1.0, -1.0))
chances = st.sampled_from((0.5, 0.1, 0.9))
bits = st.integers(0, 1)


def rates(*, stiff: bool = True) -> st.SearchStrategy[float]:
    """A few round rates, so that they often tie. `stiff` adds huge, tiny and all but equal ones."""
    return st.sampled_from(ORDINARY_RATES + STIFF_RATES if stiff else ORDINARY_RATES)


def steps_per_day(whole_days: bool) -> int:
    """Times are whole days or quarter days."""
    return 1 if whole_days else 4


def times(whole_days: bool, latest: int = 30) -> st.SearchStrategy[float]:
    """From 0 to `latest`, and small as often as not, which makes ties."""
    steps = steps_per_day(whole_days)
    early = st.integers(0, min(3, latest) * steps)
    return (early | st.integers(0, latest * steps)).map(lambda step: step / steps)


def names(prefix: str, most: int) -> st.SearchStrategy[list[str]]:
    """One or more numbered names, such as `ward1` and `ward2`."""
    return st.integers(1, most).map(lambda count: [f"{prefix}{i + 1}" for i in range(count)])


def draw_subset(draw: st.DrawFn, items: Sequence[Item]) -> list[Item]:
    """Any of the items, in their order."""
    return [item for item in items if draw(st.booleans())]


def draw_optional(draw: st.DrawFn, **options: st.SearchStrategy[Any]) -> dict[str, Any]:
    """Any of these keys, each with a value from its strategy."""
    return {key: draw(options[key]) for key in draw_subset(draw, list(options))}


def draw_shares(draw: st.DrawFn, keys: Sequence[str], all_positive: bool = False) -> dict[str, float]:
    """Shares that sum to 1. The first key always has one, and a key with none is left out."""
    lowest = 1 if all_positive else 0
    weights = {keys[0]: draw(st.integers(1, 3))}
    for key in keys[1:]:
        weights[key] = draw(st.integers(lowest, 3))
    total = sum(weights.values())
    return {key: weight / total for key, weight in weights.items() if weight}


def typed_table(rows: Sequence[tuple[Any, ...]], types: dict[str, Any]) -> pd.DataFrame:
    """A table with the same column types however few the rows."""
    columns = {}
    for position, (name, dtype) in enumerate(types.items()):
        values = [row[position] for row in rows]
        columns[name] = pd.Series(values).astype(object) if dtype is object else np.array(values, dtype)
    return pd.DataFrame(columns)
