"""Runs replications over cores or a cluster. Results do not depend on where, or on how often it stopped."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd
from threadpoolctl import threadpool_limits

from scenarios.execution.batch import Batch, run_batch
from scenarios.execution.batch import Task as Task
from sim.core.errors import InputError

if TYPE_CHECKING:
    from scenarios.execution.folder import Folder
    from scenarios.execution.store import Store
    from scenarios.execution.workers import Pool

MAX_WORKERS = 1024
CHUNK = 50
WORTH_WORKERS = 4.0
"""Seconds of work that repay starting the workers."""
GIVE_UP = 200
"""A task whose first replications all fail is not run beyond this many."""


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
class _Pace:
    """How fast one task is going, and so how many replications the next batch should hold."""

    left: int
    longest: float
    done: int = 0
    each: float = math.inf
    started: float = field(default_factory=time.monotonic)

    def size(self, lanes: int) -> int:
        # A stop loses little, a long run leaves few files, and the lanes finish together.
        seconds = min(max(0.25, (time.monotonic() - self.started) / 100), self.longest)
        return max(1, int(min(seconds / self.each, 8 * self.done, self.left / (2 * lanes - 1))))

    def record(self, batch: Batch) -> None:
        self.done += len(batch.numbers)
        if batch.seconds:
            self.each = batch.seconds / len(batch.numbers)


@dataclass
class Runner:
    """Use as a context manager. With `workers` unset it uses every core, once the work repays that."""

    seed: int
    workers: int | None = None
    progress: bool = False
    scheduler: str | None = None
    timeout: float | None = None
    """Seconds that one replication may take."""
    folder: "Folder | None" = None
    """Where finished replications are saved, and found again."""
    _pool: "Pool | None" = field(default=None, init=False)
    _spent: float = field(default=0, init=False)
    _exits: ExitStack = field(default_factory=ExitStack, init=False)

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise InputError("Give --workers or --scheduler, not both.")
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise InputError(f"--workers is {self.workers}. Give 1 to {MAX_WORKERS}, or leave it out.")
        if self.timeout is not None and not 0 < self.timeout <= 1e6:
            raise InputError(f"--timeout is {self.timeout:g}. Give seconds, above 0 and up to a million.")

    def __enter__(self) -> Self:
        # Threads change the order of a sum, and so its last digits.
        self._exits.enter_context(threadpool_limits(1, "blas"))
        return self

    def __exit__(self, *error: object) -> None:
        self._exits.close()
        self._pool = None

    def batches(self, name: str, task: Task, replications: int | range) -> Iterator[Replications]:
        """Results in order, `CHUNK` replications at a time, for a caller that folds them as they come.

        `name` labels the progress bar and the saved results.
        Replication r gets `Streams(seed, r)` whatever the name, so tasks share their random numbers.
        """
        held: list[Batch] = []
        for batch in self.stream(name, task, replications):
            start = batch.numbers.start
            while (stop := (start // CHUNK + 1) * CHUNK) <= batch.numbers.stop:
                yield Replications.of([*held, batch.within(start, stop)])
                held, start = [], stop
            held += [batch.within(start, stop)] if start < batch.numbers.stop else []
        if held:
            yield Replications.of(held)

    def replicate(self, name: str, task: Task, replications: int | range) -> Replications:
        """All the results together. If every replication fails, that is an error."""
        done, streak, unbroken = [], 0, True
        for batch in self.stream(name, task, replications):
            done.append(batch)
            for number in batch.numbers if unbroken else ():
                streak += (unbroken := unbroken and number in batch.failures)
            if streak >= GIVE_UP:
                break
        if streak and (unbroken or streak >= GIVE_UP):
            first, cause = next(iter(done[0].failures.items()))
            raise InputError(
                f"Every replication of '{name}' failed ({min(streak, GIVE_UP)} tried). "
                f"Number {first}: {cause}"
            )
        return Replications.of(done)

    def stream(
        self, name: str, task: Task, replications: int | range, guarded: bool = False
    ) -> Iterator[Batch]:
        """Results in order, in batches of any size. A `guarded` task never runs in the caller's process."""
        numbers = range(replications) if isinstance(replications, int) else replications
        store = self._store(name, task)
        saved, gaps = _plan(numbers, store)
        ready: dict[int, Batch] = {}
        with self._bar(name, len(numbers), len(numbers) - sum(map(len, gaps))) as advance:
            fresh, cursor = self._compute(task, gaps, guarded), numbers.start
            while cursor < numbers.stop:
                if store and cursor in saved:
                    ready[cursor] = store.load(saved[cursor]).within(cursor, numbers.stop)
                while cursor not in ready:
                    batch = next(fresh)
                    ready[batch.numbers.start] = batch
                    if store:
                        store.save(batch)
                    advance(len(batch.numbers))
                yield (batch := ready.pop(cursor))
                cursor = batch.numbers.stop

    def _compute(self, task: Task, gaps: deque[range], guarded: bool) -> Iterator[Batch]:
        """The replications in `gaps`, as they finish."""
        pace = _Pace(sum(map(len, gaps)), min(30, (self.timeout or math.inf) / 4))

        def take(lanes: int) -> range:
            gap, size = gaps.popleft(), pace.size(lanes)
            gaps.extendleft([gap[size:]] if gap[size:] else [])
            pace.left -= len(gap[:size])
            return gap[:size]

        while gaps and not guarded and self._stays_here(pace):
            with threadpool_limits(1):
                batch = run_batch(task, self.seed, take(1))
            self._spent += batch.seconds
            pace.record(batch)
            yield batch
        pool = self._workers()
        job = pool.job(task, self.seed, self.timeout)
        running: set[Future[Batch]] = set()
        while gaps or running:
            # Twice the lanes, so that none waits while a result is saved.
            while gaps and len(running) < 2 * (lanes := pool.size()):
                running.add(pool.submit(job, take(lanes)))
            finished, running = wait(running, timeout=2, return_when=FIRST_COMPLETED)
            for future in finished:
                pace.record(batch := pool.result(future))
                yield batch

    def _stays_here(self, pace: _Pace) -> bool:
        if self.scheduler is not None or self.timeout or self.workers:
            return self.workers == 1 and not self.timeout
        # The first replication also imports and compiles, so it says little of the rest.
        ahead = pace.each * pace.left if pace.done > 1 else 0
        slow = ahead > WORTH_WORKERS or (self._spent > 2 * WORTH_WORKERS and pace.left > 1)
        return self._pool is None and not (slow and _cores() > 1)

    def _workers(self) -> "Pool":
        from scenarios.execution.workers import Cluster, Pool

        if self._pool is None:
            self._pool = Pool(self.workers or _cores()) if self.scheduler is None else Cluster(self.scheduler)
            self._exits.callback(self._pool.close)
        return self._pool

    def _store(self, name: str, task: Task) -> "Store | None":
        if self.folder is None:
            return None
        from scenarios.execution.fingerprint import fingerprint, software
        from scenarios.execution.store import Store

        return Store(self.folder, name, fingerprint(name, task, self.seed, software()))

    @contextmanager
    def _bar(self, name: str, total: int, saved: int) -> Iterator[Callable[[int], object]]:
        if not self.progress:
            yield lambda count: None
            return
        from rich import console, progress

        terminal = console.Console(stderr=True, markup=False, highlight=False)
        if saved:
            terminal.print(f"{name}: {saved:,} of {total:,} replications were saved by an earlier run.")
        label = progress.TextColumn("{task.description}", markup=False)
        columns = label, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
        bar = progress.Progress(*columns, console=terminal, transient=True)
        row = bar.add_task(name, total=total, completed=saved)
        # Also stopped with the runner: an error in the caller leaves this generator waiting.
        with self._exits.enter_context(ExitStack()) as showing:
            if terminal.is_terminal:
                showing.enter_context(bar)
            yield lambda count: bar.advance(row, count)


def _cores() -> int:
    import loky

    return int(loky.cpu_count())


def _plan(numbers: range, store: "Store | None") -> tuple[dict[int, Path], deque[range]]:
    """The saved file to read from each replication on, and the gaps between those files."""
    if numbers.step != 1 or not numbers:
        raise ValueError(f"{numbers} is not a run of consecutive replications")
    saved, gaps, cursor = {}, deque[range](), numbers.start
    for held, path in store.saved() if store else ():
        if held.stop > cursor and max(held.start, cursor) < numbers.stop:
            gaps.append(range(cursor, held.start))
            saved[max(held.start, cursor)], cursor = path, held.stop
    return saved, deque(filter(None, [*gaps, range(cursor, numbers.stop)]))
