"""The totals to which a replication is reduced, and their sums over replications.

A total has one integer key, made of a block, a row and a column, and is left out when it is 0. So the
totals of any replication are two plain columns, which workers can send and a folder can save.
"""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from sim.core.spec import Array

MAX_BATCHES = 200
ROW = 2**28
BLOCK = 2**56


class Block(enum.IntEnum):
    """What a total's row and column stand for. A unit is a ward or pool, and a cell a unit and a class."""

    COUNT = enum.auto()
    """By `Count` and cell."""
    OCCUPANCY = enum.auto()
    """By unit, the share of time with each number of beds in use."""
    CLASS_OCCUPANCY = enum.auto()
    """The same by cell."""
    DEMAND = enum.auto()
    """The same by ward, were beds unlimited."""
    TARGET = enum.auto()
    """For each target, a row of those who met it and a row of those who missed it, by class."""
    TARGET_SPREAD = enum.auto()
    """By target: met and missed, both again with unlimited beds, and the squares of those four."""
    COHORT = enum.auto()
    """One row of `COHORT_TOTALS`."""
    GRIDLOCK = enum.auto()
    """One row: by ward, 1 if it ended in gridlock."""
    BUSY_SPELLS = enum.auto()
    """By ward, its two control variates for long busy spells."""
    PLAIN_QUEUE = enum.auto()
    """By ward, its three control variates for waits."""
    BEDS = enum.auto()
    """By unit: its bed-days in service, and then its `EscalationTotals`."""
    PERIOD = enum.auto()
    """For each breakdown, a row each of numerators, denominators and controls, by ward and window."""
    LIST = enum.auto()
    """By waiting list and class, its totals."""
    AUDIT = enum.auto()
    """One row: by rule of the audit, the visits that broke it."""
    FINISHED = enum.auto()
    """1, so that a replication in which nothing happened still counts."""
    MIDNIGHT_OCCUPANCY = enum.auto()
    """By unit, then all units, and midnight: 1 at the beds in use. From here on, blocks have one batch."""
    MIDNIGHT_QUEUE = enum.auto()
    """By ward, the people waiting at each midnight."""
    MIDNIGHT_LIST = enum.auto()
    """By waiting list and midnight, 1 at its size."""
    MIDNIGHT_WITHIN_STANDARD = enum.auto()
    """By waiting list, those within its standard at each midnight."""


class Count(enum.IntEnum):
    """The totals of a cell over the period."""

    requests = 0
    admissions = enum.auto()
    turned_away = enum.auto()
    overflowed = enum.auto()
    waited = enum.auto()
    gave_up = enum.auto()
    waiting_days = enum.auto()
    waited_before = enum.auto()
    """The days that those in a census had already waited."""
    cancelled = enum.auto()
    from_lists = enum.auto()
    bed_days = enum.auto()
    blocked_days = enum.auto()
    waiting_at_end = enum.auto()
    waiting_midway = enum.auto()
    never_cleared = enum.auto()
    """1 if everybody who came in the second half of the period had to wait."""
    visits_needed = enum.auto()
    """By the period's arrivals, were beds unlimited."""
    days_needed = enum.auto()


class Totals(NamedTuple):
    """Keys and their values."""

    key: Array
    value: Array

    @classmethod
    def at(cls, block: Block, rows: Array, columns: Array, values: Array) -> "Totals":
        """A value for each row and column."""
        return cls(block * BLOCK + rows * ROW + columns, values)

    @classmethod
    def of(cls, block: Block, table: Array, first_row: int = 0) -> "Totals":
        """A table of values, or one row of them."""
        table = np.atleast_2d(table)
        rows, columns = np.nonzero(table)
        return cls.at(block, first_row + rows, columns, table[rows, columns])

    @classmethod
    def join(cls, parts: Iterable["Totals"]) -> "Totals":
        """All the parts as one."""
        keys, values = zip(*parts, strict=True)
        return cls(np.concatenate(keys), np.concatenate(values, dtype=float))


class BatchSums:
    """Totals by key. Replication r is added to batch r modulo `batches`, which bounds the memory."""

    def __init__(self, batches: int = MAX_BATCHES) -> None:
        self._batches = batches
        self._keys = np.empty(0, int)
        self._sums = np.zeros((0, 0))
        self._sizes = np.zeros(batches)

    def add(self, rows: pd.DataFrame, replications: Array) -> None:
        """Fold in the `replication`, `key` and `value` of these replications."""
        np.add.at(self._sizes, replications % self._batches, 1)
        width = np.flatnonzero(self._sizes).max(initial=0) + 1
        codes, keys = pd.factorize(rows["key"].to_numpy())
        known = np.union1d(self._keys, keys)
        if (len(known), width) != self._sums.shape:
            sums = np.zeros((len(known), width))
            sums[np.searchsorted(known, self._keys), : self._sums.shape[1]] = self._sums
            self._keys, self._sums = known, sums
        batch = rows["replication"].to_numpy() % self._batches
        positions = np.searchsorted(known, keys)[codes] * width + batch
        np.add.at(self._sums.reshape(-1), positions, rows["value"].to_numpy())

    @property
    def sizes(self) -> Array:
        """The replications in each batch that has any."""
        return self._sizes[self._sizes > 0]

    def entries(self, block: Block, rows: range) -> tuple[Array, Array, Array]:
        """The row (from the first of `rows`) and column of each total, and its mean in each batch."""
        first = block * BLOCK + rows.start * ROW
        low, high = np.searchsorted(self._keys, [first, first + len(rows) * ROW])
        row, column = np.divmod(self._keys[low:high] - first, ROW)
        return row, column, self._sums[low:high, np.flatnonzero(self._sizes)] / self.sizes

    def table(self, block: Block, rows: range, columns: int = 1) -> Array:
        """Means by row, column and batch, for at least `columns` columns."""
        row, column, means = self.entries(block, rows)
        table = np.zeros((len(rows), max(columns, column.max(initial=0) + 1), len(self.sizes)))
        table[row, column] = means
        return table

    def row(self, block: Block, row: int, columns: int = 1) -> Array:
        """One row's means by column and batch, for at least `columns` columns."""
        return np.asarray(self.table(block, range(row, row + 1), columns)[0])
