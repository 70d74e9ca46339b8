"""A study's grid: its factors, their levels, and every combination of those."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from scenarios.checks.performance import RESERVED
from sim.core.errors import InputError
from sim.core.keys import leaves

MAX_SETTINGS = 10_000
RESULT_COLUMNS = (*RESERVED, "experiment", "method", "estimand", "seconds", "cause", "part")


class GridLevel(NamedTuple):
    """One level of a factor: what the results call it, and the values that it gives to keys."""

    label: Any
    changes: dict[str, Any]


class GridPoint(NamedTuple):
    """One level of each factor."""

    labels: dict[str, Any]
    levels: tuple[GridLevel, ...]


def name_of(thing: Any) -> str:
    """What to call a function or another object in a report."""
    function = getattr(thing, "func", thing)
    return str(getattr(function, "__name__", type(thing).__name__))


def label_of(value: Any) -> str | float:
    """Any Python value as a number or a text that is the same in every run."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | int | float):
        return value
    # Python's default text for an object has its address, which no two runs share.
    if callable(value) or " at 0x" in str(value):
        return name_of(value)
    return str(value)


def describe(labels: Mapping[str, Any]) -> str:
    """A setting in words."""
    return ", ".join(f"{factor} = {label}" for factor, label in labels.items())


def _replaces_whole(key: str, table: Mapping[str, Any]) -> bool:
    return "." in key or list(table) == ["file"]


def as_changes(tables: Mapping[str, Any]) -> dict[str, Any]:
    """Nested tables as changes that merge with a scenario. That of a dotted key or a file stays whole."""
    return {".".join(path): value for path, value in leaves(tables, whole=_replaces_whole)}


def _level(factor: str, value: Any) -> GridLevel:
    if isinstance(value, dict) and "label" in value:
        return GridLevel(value["label"], {key: item for key, item in value.items() if key != "label"})
    return GridLevel(label_of(value), {factor: value})


def _levels(factor: str, values: Sequence[Any]) -> list[GridLevel]:
    if factor in RESULT_COLUMNS:
        raise InputError(f"'{factor}' is the name of a column of the results.", "Rename it.", key="grid")
    levels = [_level(factor, value) for value in values]
    labels = {level.label for level in levels if isinstance(level.label, str | int | float)}
    if not levels or len(labels) < len(levels):
        remedy = "Give one or more levels, each with its own number or name."
        problem = "two levels have the same label, or one has none." if levels else "it has no levels."
        raise InputError(problem, remedy, key=f"grid.{factor}")
    return levels


def grid_points(grid: Mapping[str, Sequence[Any]]) -> list[GridPoint]:
    """Every combination of levels, with the last factor changing fastest. An empty grid has one."""
    size = math.prod(len(values) for values in grid.values())
    if size > MAX_SETTINGS:
        raise InputError(
            f"it has {size:,} settings, and the limit is {MAX_SETTINGS:,}.", "Split it.", key="grid"
        )
    factors = [_levels(factor, values) for factor, values in grid.items()]
    points = []
    for levels in itertools.product(*factors):
        labels = {factor: level.label for factor, level in zip(grid, levels, strict=True)}
        points.append(GridPoint(labels, levels))
    return points
