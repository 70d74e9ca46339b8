"""Which replications are still to be run, and how many of them the next batch should hold."""

import math
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from scenarios.execution.batch import Batch

SHORTEST_BATCH = 0.25
LONGEST_BATCH = 30.0
"""Seconds. Between these, a batch lasts 1% of the run so far: a stop loses little, and files stay few."""
GROWTH = 8
"""A batch holds at most this many times the replications that have been timed."""


def saved_and_missing(
    numbers: range, saved: Iterable[tuple[range, Path]]
) -> tuple[dict[int, Path], list[range]]:
    """The saved files to read, by the first replication to take from each, and the gaps between them."""
    if numbers.step != 1 or not numbers:
        raise ValueError(f"{numbers} is not a run of consecutive replications")
    files = {}
    gaps = []
    covered = numbers.start
    for held, path in saved:
        first = max(held.start, covered)
        if first < min(held.stop, numbers.stop):
            gaps.append(range(covered, first))
            files[first] = path
            covered = held.stop
    gaps.append(range(covered, numbers.stop))
    return files, [gap for gap in gaps if gap]


class Backlog:
    """One task's replications that have not been started, and how long its finished ones took."""

    def __init__(self, gaps: Iterable[range], timeout: float | None) -> None:
        self._gaps = deque(gaps)
        self.left = sum(len(gap) for gap in self._gaps)
        # The timeout is applied to a whole batch, which must therefore be well inside it.
        self._longest = LONGEST_BATCH if timeout is None else min(LONGEST_BATCH, timeout / 4)
        self._started = time.monotonic()
        self._timed = 0
        self._seconds_each = math.inf

    def take(self, workers: int) -> range:
        """Remove the next batch's replications. Batches shrink at the end, so workers finish together."""
        elapsed = time.monotonic() - self._started
        seconds = min(max(SHORTEST_BATCH, elapsed / 100), self._longest)
        size = min(seconds / self._seconds_each, GROWTH * self._timed, self.left / (2 * workers - 1))
        gap = self._gaps.popleft()
        taken = gap[: max(1, int(size))]
        if len(taken) < len(gap):
            self._gaps.appendleft(gap[len(taken) :])
        self.left -= len(taken)
        return taken

    def record(self, batch: Batch) -> None:
        """Learn the pace from a finished batch."""
        self._timed += len(batch.numbers)
        if batch.seconds:
            self._seconds_each = batch.seconds / len(batch.numbers)

    def seconds_left(self) -> float:
        """How long one process would need. The first replication also compiles, so alone it gives 0."""
        return self._seconds_each * self.left if self._timed > 1 else 0
