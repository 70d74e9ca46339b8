"""Before saved replications are used, one of them is run again and compared.

A digest cannot see a file that a function opens, a library's insides, or a draw from a global generator.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from scenarios.execution.batch import Batch
from sim.core.errors import InputError, Option, listing

RELATIVE_TOLERANCE = 1e-7
"""Another processor may round otherwise."""
ABSOLUTE_TOLERANCE = 1e-12
UNCOMPARED = ("seconds", "cause")
ESSENTIAL = ("estimate", "se", "low", "high", "p_value")
"""Columns that must be the same at every run. Another, such as a method's own timing, need not be."""


class NotReproduced(InputError):
    """A saved replication came out otherwise when it was run again."""


def _columns_that_differ(first: pd.DataFrame, second: pd.DataFrame) -> set[str]:
    names = [name for name in {*first, *second} if name not in UNCOMPARED]
    if len(first) != len(second):
        return {"the number of rows"}
    first, second = (rows.reindex(columns=names).reset_index(drop=True) for rows in (first, second))
    different = set()
    for name in names:
        ours, theirs = first[name].infer_objects(), second[name].infer_objects()
        if ours.dtype.kind == theirs.dtype.kind == "f":
            same = np.isclose(ours, theirs, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE)
        else:
            same = ours.astype(object) == theirs.astype(object)
        if not (same | (ours.isna() & theirs.isna())).all():
            different.add(name)
    return different


def require_reproduced(name: str, saved: Batch, run_one: Callable[[int], Batch]) -> None:
    """Run the saved replication that has the most values again, and refuse to go on unless it agrees."""
    if saved.rows.empty:
        return
    number = int(saved.rows.count(axis=1).groupby(saved.rows["replication"]).sum().idxmax())
    again = run_one(number)
    if again.failures:
        what = f"fails ({again.failures[number]})"
        if not again.lasting:
            problem = f"Replication {number} of '{name}', which was run to test those saved, {what}."
            raise InputError(problem, "Put that right, then run the same command.")
    else:
        different = _columns_that_differ(saved.within(number, number + 1).rows, again.rows)
        if different and different.isdisjoint(ESSENTIAL) and again.rows.columns.isin(ESSENTIAL).any():
            different -= _columns_that_differ(again.rows, run_one(number).rows)
        if not different:
            return
        what = f"differs from the one saved, in {listing(sorted(different))}"
    raise NotReproduced(
        f"Replication {number} of '{name}' now {what}. Some code or a file that it reads has changed, "
        "or it draws random numbers that are not from its `rng`.",
        f"Name another {Option('out')}, or add {Option('overwrite', True)} to start afresh.",
    )
