"""Rows from all through a file. An extract is often sorted, so its first rows do not speak for the rest."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sim.core.spec import Array

MOST_ROWS = 6000
"""Of a longer file, between a third of this and this many rows are kept."""
LAST_ROWS = 10


class EvenSample:
    """Every so many of the rows that are added, however many those turn out to be, and the last few."""

    def __init__(self) -> None:
        self._count = 0
        self._step = 1
        self._batches: list[pa.RecordBatch] = []
        self._positions: list[Array] = []

    def add(self, columns: Sequence[pa.Array]) -> None:
        """Take the next rows."""
        size = len(columns[0])
        while self._count + size > MOST_ROWS * self._step:
            # An even step would see only one half of rows that come in pairs.
            self._step *= 3
        foot = max(size - LAST_ROWS, 0)
        rows = np.append(np.arange(-self._count % self._step, foot, self._step), np.arange(foot, size))
        self._batches.append(pa.record_batch(list(columns), names=[""] * len(columns)).take(rows))
        self._positions.append(rows + self._count)
        self._count += size

    def column(self, position: int) -> pa.ChunkedArray:
        """The sample's cells in one column."""
        if not self._batches:
            return pa.chunked_array([], pa.string())
        rows = np.concatenate(self._positions)
        kept = (rows % self._step == 0) | (rows >= self._count - LAST_ROWS)
        cells = pa.concat_arrays([batch.column(position) for batch in self._batches])
        return pa.chunked_array([cells.filter(pa.array(kept))])
