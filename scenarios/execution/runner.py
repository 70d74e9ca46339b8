"""Runs replications over cores or a cluster. Results do not depend on where, or on how often it stopped."""

import functools
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import pandas as pd
from threadpoolctl import threadpool_limits

from scenarios.execution.backlog import Backlog, saved_and_missing
from scenarios.execution.batch import Batch, run_batch
from scenarios.execution.batch import Task as Task
from scenarios.execution.progress import Cancelled, Progress, ProgressCallback, TerminalBar
from scenarios.execution.reproducing import require_reproduced
from sim.core.errors import InputError, Option

# These are imported when first used, so that a small run does not wait for their libraries.
if TYPE_CHECKING:
    from scenarios.execution.folder import Folder
    from scenarios.execution.store import Store
    from scenarios.execution.workers import WorkerPool

Item = TypeVar("Item")

MAX_WORKERS = 1024
CHUNK = 50
WORTH_WORKERS = 4.0
"""Seconds of work that repay starting the workers."""
GIVE_UP = 200
"""A task whose first replications all fail is not run beyond this many."""
QUEUED = 2
"""Batches for each worker, so that none waits while a result is saved."""
QUEUED_MEANWHILE = 20
"""Further batches in all, to last while the caller's own work is done."""
CANCEL_POLL = 0.1
"""Seconds between looks at the `cancel` event, while waiting for workers."""


@dataclass(frozen=True)
class Replications:
    """`rows` has a `replication` column before the task's own; `failures` has `replication` and `cause`."""

    rows: pd.DataFrame
    failures: pd.DataFrame

    @classmethod
    def of(cls, batches: list[Batch]) -> "Replications":
        batch = Batch.join(batches)
        return cls(batch.rows, pd.DataFrame(list(batch.failures.items()), columns=["replication", "cause"]))


@dataclass
class Runner:
    """Runs a scenario's replications, reports its progress and lets it be cancelled. A context manager."""

    seed: int
    workers: int | None = None
    """How many processes to use. By default every core, once the work repays that."""
    progress: bool | ProgressCallback = False
    """A function to call with each `Progress`, or True for a bar in the terminal."""
    scheduler: str | None = None
    """The address of a Dask scheduler."""
    timeout: float | None = None
    """Seconds that one replication may take."""
    folder: "Folder | None" = None
    """Where finished replications are saved, and found again."""
    cancel: threading.Event | None = None
    """Once this is set, the run raises `Cancelled`."""
    _bar: TerminalBar | None = field(default=None, init=False)
    _pool: "WorkerPool | None" = field(default=None, init=False)
    _seconds_here: float = field(default=0, init=False)
    _trusted: set[Path] = field(default_factory=set, init=False)
    """The tasks' folders whose replications have been reproduced, or were all made by this run."""
    _meanwhile: list[Callable[[], object]] = field(default_factory=list, init=False)
    _exits: ExitStack = field(default_factory=ExitStack, init=False)

    def __post_init__(self) -> None:
        workers = Option("workers")
        if self.workers is not None and self.scheduler is not None:
            raise InputError(f"{workers} and {Option('scheduler')} are both set.", "Give one, not both.")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise InputError(f"{workers} is {self.workers}.", f"Give 1 to {MAX_WORKERS}, or leave it out.")
        if self.timeout is not None and not 0 < self.timeout <= 1e6:
            problem = f"{Option('timeout')} is {self.timeout:g}."
            raise InputError(problem, "Give seconds, above 0 and up to a million.")

    def __enter__(self) -> Self:
        # Threads change the order of a sum, and so its last digits.
        self._exits.enter_context(threadpool_limits(1, "blas"))
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()
        self._pool = None
        self._bar = None

    def stop_if_cancelled(self) -> None:
        """Raise `Cancelled` if the caller has asked for that."""
        if self._is_cancelled():
            raise Cancelled("The run was cancelled. The same call resumes from what was saved.")

    def meanwhile(self, work: Callable[[], Item]) -> Callable[[], Item]:
        """Do `work` when workers are next busy. Call what is returned for its result, done by then or not."""
        once = functools.cache(work)
        self._meanwhile.append(once)
        return once

    def step(self, name: str) -> None:
        """Report that a step of unknown length begins, such as a fit. A cancelled run stops here."""
        self._report(Progress(name))

    def steps(self, name: str, items: Collection[Item]) -> Iterator[Item]:
        """The items, counted as each one's work is done. A cancelled run stops between them."""
        for done, item in enumerate(items):
            self._report(Progress(name, done, len(items)))
            yield item
        self._report(Progress(name, len(items), len(items)))

    def replicate(self, name: str, task: Task, replications: int | range) -> Replications:
        """All the results together. If every replication fails, that is an error.

        name: labels the progress and the saved results.
        task: replication r gets `Streams(seed, r)` whatever the name, so tasks share their random numbers.
        replications: how many to run, or their numbers.
        """
        done: list[Batch] = []
        tried = 0
        failed_from_start = 0
        for batch in self.stream(name, task, replications):
            done.append(batch)
            if failed_from_start == tried:
                failed_from_start += batch.leading_failures()
            tried += len(batch.numbers)
            if failed_from_start >= GIVE_UP:
                break
        if failed_from_start >= min(tried, GIVE_UP):
            first, cause = next(iter(done[0].failures.items()))
            raise InputError(
                f"Every replication of '{name}' failed ({min(tried, GIVE_UP)} tried). "
                f"Number {first}: {cause}",
                f"To see that error in full, rerun replication {first} alone.",
            )
        return Replications.of(done)

    def batches(self, name: str, task: Task, replications: int | range) -> Iterator[Replications]:
        """As `replicate`, but in order and `CHUNK` at a time, for a caller that sums them as they come."""
        chunk: list[Batch] = []
        for batch in self.stream(name, task, replications):
            start = batch.numbers.start
            while start < batch.numbers.stop:
                end_of_chunk = (start // CHUNK + 1) * CHUNK
                chunk.append(batch.within(start, end_of_chunk))
                if end_of_chunk <= batch.numbers.stop:
                    yield Replications.of(chunk)
                    chunk = []
                start = end_of_chunk
        if chunk:
            yield Replications.of(chunk)

    def stream(
        self, name: str, task: Task, replications: int | range, guarded: bool = False
    ) -> Iterator[Batch]:
        """Results in order, in batches of any size. A `guarded` task never runs in the caller's process."""
        numbers = range(replications) if isinstance(replications, int) else replications
        store = self._store(name, task)
        held = list(store.saved()) if store else []
        if store and store.path not in self._trusted:
            if held:
                _, largest = max(held, key=lambda each: len(each[0]))
                require_reproduced(name, store.load(largest), lambda r: self.run_one(task, r, guarded))
            self._trusted.add(store.path)
        files, missing = saved_and_missing(numbers, held)
        backlog = Backlog(missing, self.timeout)
        saved = done = len(numbers) - backlog.left
        self._report(Progress(name, done, len(numbers), saved))

        computed = self._compute(task, backlog, guarded)
        waiting: dict[int, Batch] = {}
        start = numbers.start
        while start < numbers.stop:
            if store and start in files:
                self.stop_if_cancelled()
                waiting[start] = store.load(files[start]).within(start, numbers.stop)
            while start not in waiting:
                batch = next(computed)
                waiting[batch.numbers.start] = batch
                if store:
                    store.save(batch)
                done += len(batch.numbers)
                self._report(Progress(name, done, len(numbers), saved))
            batch = waiting.pop(start)
            yield batch
            start = batch.numbers.stop

    def run_one(self, task: Task, number: int, guarded: bool = False) -> Batch:
        """One replication, which is neither looked for among those saved nor added to them."""
        self.stop_if_cancelled()
        return next(self._compute(task, Backlog([range(number, number + 1)], self.timeout), guarded))

    def _is_cancelled(self) -> bool:
        return self.cancel is not None and self.cancel.is_set()

    def _report(self, progress: Progress) -> None:
        if callable(self.progress):
            self.progress(progress)
        elif self.progress:
            if self._bar is None:
                self._bar = TerminalBar()
                self._exits.callback(self._bar.close)
            self._bar(progress)
        self.stop_if_cancelled()

    def _compute(self, task: Task, backlog: Backlog, guarded: bool) -> Iterator[Batch]:
        """The backlog's replications as they finish: here, until workers are asked for or worth starting."""
        while backlog.left and not guarded and not self._needs_workers(backlog):
            with threadpool_limits(1):
                batch = run_batch(task, self.seed, backlog.take(1), self._is_cancelled)
            self._seconds_here += batch.seconds
            backlog.record(batch)
            yield batch

        pool = self._workers()
        job = pool.job(task, self.seed, self.timeout)
        running: set[Future[Batch]] = set()
        while backlog.left or running:
            self.stop_if_cancelled()
            workers = pool.size()
            queued = QUEUED * workers + (QUEUED_MEANWHILE if self._meanwhile else 0)
            while backlog.left and len(running) < queued:
                running.add(pool.submit(job, backlog.take(workers)))
            while self._meanwhile:
                # Its error comes again when its result is asked for, and so as it would with no workers.
                with suppress(Exception):
                    self._meanwhile.pop(0)()
                self.stop_if_cancelled()
            finished, running = wait(running, timeout=CANCEL_POLL, return_when=FIRST_COMPLETED)
            for future in finished:
                batch = pool.result(future)
                backlog.record(batch)
                yield batch

    def _needs_workers(self, backlog: Backlog) -> bool:
        if self.scheduler is not None or self.timeout:
            return True
        if self.workers is not None:
            return self.workers > 1
        if self._pool is not None:
            return True
        much_ahead = backlog.seconds_left() > WORTH_WORKERS
        much_behind = self._seconds_here > 2 * WORTH_WORKERS and backlog.left > 1
        return (much_ahead or much_behind) and _cores() > 1

    def _workers(self) -> "WorkerPool":
        from scenarios.execution.workers import Cluster, WorkerPool

        if self._pool is None:
            if self.scheduler is None:
                self._pool = WorkerPool(self.workers or _cores())
            else:
                self._pool = Cluster(self.scheduler, self.timeout)
            self._exits.callback(self._pool.close)
        return self._pool

    def _store(self, name: str, task: Task) -> "Store | None":
        if self.folder is None:
            return None
        from scenarios.execution.fingerprint import fingerprint
        from scenarios.execution.software import software
        from scenarios.execution.store import Store

        return Store(self.folder, name, fingerprint(name, task, self.seed, software()))


def _cores() -> int:
    import loky

    return int(loky.cpu_count())
