"""Frozen dataclasses that hold a table as an array for each column."""

from dataclasses import fields, replace
from typing import Any, TypeVar

import numpy as np

from sim.core.spec import Array

Columns = TypeVar("Columns", bound=Any)


def take_rows(table: Columns, keep: Array) -> Columns:
    """A copy with some rows of each array. Its other fields stay as they are."""
    columns = {field.name: getattr(table, field.name) for field in fields(table)}
    kept = {name: values[keep] for name, values in columns.items() if isinstance(values, np.ndarray)}
    taken: Columns = replace(table, **kept)
    return taken
