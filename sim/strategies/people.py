"""People who are followed over time, and the rows recorded about them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from hypothesis import strategies as st

from sim.strategies.values import bits, steps_per_day, times, typed_table


def draw_people(
    draw: st.DrawFn, fewest: int, most: int, *, whole_days: bool, death: bool, longest: int
) -> pd.DataFrame:
    """`id`, `entry`, `exit`, `died` and `x`. Some enter late, and some leave in the first step of time."""
    entries = st.just(0.0) | times(whole_days, 3)
    deaths = bits if death else st.just(0)
    person = st.tuples(entries, times(whole_days, longest), deaths, bits)
    step = 1 / steps_per_day(whole_days)
    rows = []
    for number, (entry, span, died, x) in enumerate(draw(st.lists(person, min_size=fewest, max_size=most))):
        rows.append((number + 1, entry, entry + span + step, died, x))
    return typed_table(rows, {"id": int, "entry": float, "exit": float, "died": int, "x": int})


def draw_records(
    draw: st.DrawFn,
    people: pd.DataFrame,
    values: Sequence[st.SearchStrategy[Any]],
    *,
    most: int,
    whole_days: bool,
    ties: bool,
) -> list[tuple[Any, ...]]:
    """Up to `most` rows of id, time and `values` for each person, from entry to exit inclusive, shuffled."""
    steps = steps_per_day(whole_days)
    unique_by = None if ties else lambda record: record[0]
    rows = []
    for id, entry, exit in people[["id", "entry", "exit"]].itertuples(index=False):
        record = st.tuples(st.integers(round(entry * steps), round(exit * steps)), *values)
        for step, *drawn in draw(st.lists(record, max_size=most, unique_by=unique_by)):
            rows.append((id, step / steps, *drawn))
    return list(draw(st.permutations(rows)))
