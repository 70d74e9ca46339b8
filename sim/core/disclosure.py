"""Disclosure control: nothing that is passed on rests on fewer than `min_cell` people."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd

from sim.core.errors import InputError
from sim.core.spec import Array

MIN_CELL = 5
POOLED = "(other)"
"""The level that stands for all those that too few people have."""
TOO_FEW_PEOPLE = "DO NOT PASS ON. This rests on so few people that it tells of each of them."

_MIN_CELL = ContextVar("min_cell", default=MIN_CELL)


def smallest_cell() -> int:
    """The `min_cell` that is in force."""
    return _MIN_CELL.get()


@contextmanager
def min_cell(people: int) -> Iterator[None]:
    """Within this block, fits keep nothing that rests on fewer `people`. With 1 they keep everything."""
    if people < 1:
        raise InputError(f"it is {people}.", "Give a number of people from 1 up.", key="min_cell")
    earlier = _MIN_CELL.set(people)
    try:
        yield
    finally:
        _MIN_CELL.reset(earlier)


def people_in(cells: Array, ids: Any = None, size: int = 0) -> Array:
    """How many people are in each cell, given each row's cell (-1 for none). Without ids, its rows."""
    inside = cells >= 0
    size = max(size, int(cells.max(initial=-1)) + 1)
    if ids is None:
        return np.bincount(cells[inside], minlength=size)
    person = pd.factorize(ids)[0]
    return np.bincount(pd.unique(person[inside] * size + cells[inside]) % max(size, 1), minlength=size)


def common_cells(cells: Array, ids: Any = None, size: int = 0) -> Array:
    """Which cells hold enough people to be shown. All do in a table that is too small to be passed on."""
    people = people_in(cells, ids, size)
    enough = people >= smallest_cell()
    if enough.any():
        return enough
    everyone = len(cells) if ids is None else len(pd.unique(ids))
    return np.full(len(people), everyone < smallest_cell())


def pool_rare_labels(values: pd.Series, ids: Any = None) -> pd.Series:
    """Labels such as exits or wards, with those that too few people have as `POOLED`.

    Where even the pool would be too small, they join the commonest label. Empty cells stay empty.
    """
    codes, names = pd.factorize(values, sort=True)
    common = common_cells(codes, ids)
    if common.all():
        return values
    rare = (codes >= 0) & ~common[codes]
    pool_is_large = common_cells(np.where(rare, 0, 1), ids)[0]
    label = POOLED if pool_is_large or not common.any() else names[np.argmax(people_in(codes, ids))]
    return values.astype(object).mask(rare, label)


def inner_range(values: Any, ids: Any = None) -> tuple[float, float]:
    """The lowest and highest values that at least `min_cell` people reach or pass: stand-ins for extremes."""
    lows = highs = np.asarray(values, dtype=float)
    if ids is not None:
        by_person = pd.Series(lows).groupby(pd.factorize(ids)[0])
        lows, highs = by_person.min().to_numpy(), by_person.max().to_numpy()
    if len(lows) < smallest_cell():
        return float(lows.min()), float(highs.max())
    rank = min(smallest_cell(), (len(lows) + 1) // 2)
    return float(np.partition(lows, rank - 1)[rank - 1]), float(np.partition(highs, -rank)[-rank])
