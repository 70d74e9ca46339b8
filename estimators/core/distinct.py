"""The distinct rows of some columns, so that a likelihood is worked out once for each."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.core.spec import Array


class DistinctRows(NamedTuple):
    """`column[example][number]` is `column` again."""

    number: Array
    """For each row, the number of its distinct row, counting from 0."""
    example: Array
    """For each distinct row, the position of the last row that equals it."""


def distinct_rows(size: int, columns: Iterable[Any], *, sort: bool = False) -> DistinctRows:
    """Number the distinct rows. A missing value is a value like any other.

    Args:
        size: How many rows there are. With no columns, they are all alike.
        columns: Arrays or Series of that length.
        sort: Number the rows in sorted order, by the first column and then the next, not as they appear.
    """
    number = np.zeros(size, dtype=np.int64)
    count = min(size, 1)
    for column in columns:
        codes, values = pd.factorize(column, sort=sort, use_na_sentinel=False)
        if count <= 1:
            number = codes
            count = len(values)
        elif len(values) > 1:
            number, pairs = pd.factorize(number * len(values) + codes, sort=sort)
            count = len(pairs)
    example = np.empty(count, dtype=np.int64)
    example[number] = np.arange(size)
    return DistinctRows(number, example)
