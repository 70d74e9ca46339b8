"""A run of consecutive replications, as one worker does them."""

import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sim.core.disclosure import min_cell
from sim.core.spec import Array
from sim.core.streams import Streams

Rows = list[dict[str, Any]]
"""Single values by column, `replication` among them. They cost less to make than a table of a few rows."""
Task = Callable[[Streams], pd.DataFrame | Mapping[str, Any] | Rows]
"""One replication: a function from its streams to a DataFrame, a mapping of columns, or `Rows`."""

MACHINE_FAULTS = (MemoryError, OSError, ImportError)
"""These may not happen again, so the batch that met one is not saved."""
UNEVEN = "give every column one value, or the same number of values"


@dataclass(frozen=True)
class Batch:
    """`failures` maps replications to causes. `lasting` is whether another try must give the same."""

    numbers: range
    rows: pd.DataFrame
    failures: Mapping[int, str]
    seconds: float = 0
    lasting: bool = True

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """Neighbouring batches as one."""
        tables = [batch.rows for batch in batches if len(batch.rows)] or [batches[0].rows]
        return cls(
            range(batches[0].numbers.start, batches[-1].numbers.stop),
            pd.concat(tables, ignore_index=True).infer_objects(),
            {number: cause for batch in batches for number, cause in batch.failures.items()},
            sum(batch.seconds for batch in batches),
            all(batch.lasting for batch in batches),
        )

    def within(self, start: int, stop: int) -> "Batch":
        """The part from `start` up to `stop`."""
        numbers = range(max(start, self.numbers.start), min(stop, self.numbers.stop))
        first, last = np.searchsorted(self.rows["replication"].to_numpy(), [start, stop])
        failures = {number: self.failures[number] for number in numbers if number in self.failures}
        return Batch(numbers, self.rows.iloc[first:last], failures)

    def leading_failures(self) -> int:
        """How many replications failed before the first that did not."""
        for count, number in enumerate(self.numbers):
            if number not in self.failures:
                return count
        return len(self.numbers)


def cause(error: BaseException) -> str:
    """An error, as the table of failures gives it."""
    return f"{type(error).__name__}: {error}"[:500].removesuffix(": ")


def _column(values: Any) -> Array:
    array = np.array(values, ndmin=1)
    if array.ndim > 1:
        raise ValueError(UNEVEN)
    # NumPy would turn a missing value among texts into the text 'nan'.
    return np.array(values, object, ndmin=1) if array.dtype.kind == "U" else array


def _columns_of(result: pd.DataFrame | Mapping[str, Any], number: int) -> dict[str, Array]:
    """One replication's columns, all of one length."""
    columns = {"replication": np.array([number], np.int64)}
    for name, values in result.items():
        columns.setdefault(name, _column(values))
    lengths = set(map(len, columns.values())) - {1}
    if not lengths:
        return columns
    rows = lengths.pop()
    if lengths:
        raise ValueError(UNEVEN)
    return {name: column if len(column) == rows else column.repeat(rows) for name, column in columns.items()}


class Collector:
    """One task's results as they come, of which one table is made at the end."""

    def __init__(self) -> None:
        self._rows: Rows = []
        self._parts: list[dict[str, Array]] = []

    def add(self, result: pd.DataFrame | Mapping[str, Any] | Rows, number: int) -> None:
        """Keep what the task gave for a replication."""
        if isinstance(result, list):
            self._rows += result
        else:
            self._parts.append(_columns_of(result, number))

    def table(self) -> pd.DataFrame:
        """The rows, one after another. A column that a replication lacks is empty there."""
        if self._rows:
            return pd.DataFrame(self._rows)
        parts = [part for part in self._parts if len(part["replication"])]
        if not parts:
            return pd.DataFrame({"replication": np.empty(0, int)})
        columns = {}
        for name in dict.fromkeys(itertools.chain.from_iterable(parts)):
            columns[name] = np.concatenate(
                [part[name] if name in part else np.full(len(part["replication"]), np.nan) for part in parts]
            )
        return pd.DataFrame(columns).infer_objects()


def run_batch(task: Task, seed: int, numbers: range, stop_early: Callable[[], bool] | None = None) -> Batch:
    """Run these replications here. One that raises is a failure, and the rest go on.

    `stop_early` is asked after each. If it says so, the batch holds only those run so far.
    """
    started = time.perf_counter()
    results = Collector()
    failures = {}
    lasting = True
    # Simulated people need no protection, and a worker does not inherit its caller's setting.
    with min_cell(1):
        for number in numbers:
            try:
                results.add(task(Streams(seed, number)), number)
            except (Exception, SystemExit) as error:
                failures[number] = cause(error)
                if isinstance(error, MACHINE_FAULTS):
                    lasting = False
            if stop_early is not None and stop_early():
                numbers = range(numbers.start, number + 1)
                break
    return Batch(numbers, results.table(), failures, time.perf_counter() - started, lasting)
