"""Runs replications over cores. Results do not depend on how many there are."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pandas as pd

from sim.models.errors import InputError
from sim.streams import Streams

Task = Callable[[Streams], pd.DataFrame | Mapping[str, Any]]
"""One replication: a picklable function from its streams to rows (a DataFrame, or a mapping of columns)."""


@dataclass(frozen=True)
class Replications:
    """`rows` has a `replication` column before the task's own; `failures` has `replication` and `cause`."""

    rows: pd.DataFrame
    failures: pd.DataFrame


def _run_batch(task: Task, seed: int, numbers: range) -> Replications:
    rows, failures = {}, []
    for number in numbers:
        try:
            rows[number] = pd.DataFrame(task(Streams(seed, number)))
        except Exception as error:
            failures.append((number, f"{type(error).__name__}: {error}"))
    table = (
        pd.concat(rows, names=["replication", None]).reset_index(0)
        if rows
        else pd.DataFrame({"replication": []})
    )
    return Replications(table, pd.DataFrame(failures, columns=["replication", "cause"]))


@dataclass
class Runner:
    """Use as a context manager."""

    seed: int
    workers: int | None = None
    progress: bool = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def batches(self, name: str, task: Task, replications: int | range) -> Iterator[Replications]:
        """Results in order of replication, a few at a time, for a caller that folds them as they come.

        `name` labels the progress bar and the saved results: one name, one task.
        Replication r gets `Streams(seed, r)` whatever the name, so tasks share their random numbers.
        """
        numbers = range(replications) if isinstance(replications, int) else replications
        workers = self.workers or os.cpu_count() or 1
        size = max(1, len(numbers) // (8 * workers))
        parts = [numbers[i : i + size] for i in range(0, len(numbers), size)]
        if workers == 1:
            return map(partial(_run_batch, task, self.seed), parts)
        import loky

        pool = loky.get_reusable_executor(workers, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
        return (batch for batch in pool.map(partial(_run_batch, task, self.seed), parts))

    def replicate(self, name: str, task: Task, replications: int | range) -> Replications:
        """All of `batches` together. If every replication fails, that is an error."""
        done = list(self.batches(name, task, replications))
        failures = pd.concat([batch.failures for batch in done], ignore_index=True)
        if not (tables := [batch.rows for batch in done if len(batch.rows)]):
            raise InputError(f"Every replication of '{name}' failed. The first: {failures['cause'][0]}")
        return Replications(pd.concat(tables, ignore_index=True), failures)
