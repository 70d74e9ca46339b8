"""The days, ids and rows from which dated extracts are drawn."""

import datetime
from collections.abc import Sequence
from typing import Any

import pandas as pd
from hypothesis import strategies as st

from sim.core.errors import InputError

FIRST_DAY = datetime.date(2019, 3, 1)
LAST_DAY = datetime.date(2024, 12, 31)
"""Between them lie two leap days, and years of both 52 and 53 ISO weeks."""
ID_NUMBERS = 3
ID_WIDTHS = (1, 3, 9)

is_present = st.integers(0, 7).map(bool)
"""Whether a drawn person or claim is in the tables. Hypothesis cannot cut an item of many draws from the
middle of a list, but it can shrink this to False."""


class ExtractDays:
    """The days on which anything may happen. A date is drawn as a position among them."""

    def __init__(self, first: datetime.date, last: datetime.date, year_ends: bool, leap_days: bool) -> None:
        days = pd.date_range(first, last)
        at_year_end = ((days.month == 12) & (days.day >= 29)) | ((days.month == 1) & (days.day <= 3))
        is_leap_day = (days.month == 2) & (days.day == 29)
        allowed = (year_ends | ~at_year_end) & (leap_days | ~is_leap_day)
        if not allowed.any():
            raise InputError(f"There is no day to draw from {first} to {last}.", "Give a later `last`.")
        self.dates = days[allowed]
        self.last = len(self.dates) - 1
        kinds = (at_year_end, is_leap_day, days.is_month_end)
        awkward = [kind[allowed].nonzero()[0].tolist() for kind in kinds]
        self.positions = st.one_of(st.integers(0, self.last), *map(st.sampled_from, filter(None, awkward)))


def ids(most: int, leading_zeros: bool) -> st.SearchStrategy[str]:
    """Ids as text. With `leading_zeros`, some differ in nothing else, as `1` and `001` do."""
    if not leading_zeros:
        return st.integers(1, 3 * most).map(str)
    return st.builds(str.zfill, st.integers(1, max(ID_NUMBERS, most)).map(str), st.sampled_from(ID_WIDTHS))


def sometimes(allowed: bool) -> st.SearchStrategy[bool]:
    """Whether a kind of mess happens here. It never does if it is switched off."""
    return st.booleans() if allowed else st.just(False)


def present(flags: Sequence[bool], fewest: int) -> list[int]:
    """The positions of the items that are present, with as many others as make up the `fewest`."""
    in_order = sorted(range(len(flags)), key=lambda position: not flags[position])
    return sorted(in_order[: max(sum(flags), fewest)])


def dated_table(rows: Sequence[tuple[Any, ...]], types: dict[str, Any]) -> pd.DataFrame:
    """A table with these types however few its rows. `pd.Timestamp` stands for a column of dates."""
    columns = {}
    for position, (name, kind) in enumerate(types.items()):
        dtype = "datetime64[ns]" if kind is pd.Timestamp else kind
        columns[name] = pd.Series([row[position] for row in rows], dtype=dtype)
    return pd.DataFrame(columns)
