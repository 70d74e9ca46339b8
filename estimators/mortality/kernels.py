"""The loops that number claims' items and sum them into yearly windows."""

import numpy as np

from sim.core.compiling import inline, kernel
from sim.core.spec import Array


@kernel
def number_items(kind: Array, code: Array, kind_rank: Array, code_rank: Array, item_of: Array) -> None:
    """Number the pairs that occur, in `item_of` (codes by kinds), and put each line's number in `code`."""
    for j in range(item_of.shape[1]):
        item_of[0, j] = 1
    for line in range(len(kind)):
        item_of[code_rank[code[line]], kind_rank[kind[line]]] = 1
    items = 0
    for i in range(item_of.shape[0]):
        for j in range(item_of.shape[1]):
            seen = item_of[i, j]
            item_of[i, j] = seen * items
            items += seen
    for line in range(len(kind)):
        code[line] = item_of[code_rank[code[line]], kind_rank[kind[line]]]


@inline
def _move(sums: Array, at: int, cell: int, indices: Array, data: Array, written: int) -> int:
    """Write a count and its cost, and clear them. A zero is written over, which saves a branch."""
    for measure in range(2):
        indices[written], data[written] = 2 * cell + measure, sums[2 * at + measure]
        written += sums[2 * at + measure] != 0
        sums[2 * at + measure] = 0
    return written


@kernel
def sum_windows(
    first: Array,
    time: Array,
    item: Array,
    cost: Array,
    reversed_at: Array,
    kind_of: Array,
    kinds: int,
    rows: Array,
    ends: Array,
    years: int,
    year: float,
    indptr: Array,
    indices: Array,
    data: Array,
) -> None:
    """Fill a CSR matrix with a row for each of `rows`, from that person's lines before their end.

    Column 2 * (item * years + window) is a count, and the next its cost. A line adds to its kind,
    and to its code if it has one. `reversed_at` is empty if nothing was reversed.
    """
    # The kinds' cells have fixed places in `sums`. A person's codes take the places after those.
    fixed, place = kinds * years, np.zeros(len(kind_of) * years, np.int32)
    cells, sums = np.zeros(len(place), np.int32), np.zeros(2 * len(place))
    written = 0
    for row in range(len(rows)):
        end, used = ends[row], fixed
        for line in range(first[rows[row]], first[rows[row] + 1]):
            age = end - time[line]
            if age <= 0 or age > years * year or (len(reversed_at) > 0 and reversed_at[line] < end):
                continue
            window = 0
            while age > (window + 1) * year:
                window += 1
            amount, at = cost[line], kind_of[item[line]] * years + window
            sums[2 * at] += amount >= 0
            sums[2 * at + 1] += amount
            if item[line] >= kinds:
                cell = item[line] * years + window
                if place[cell] == 0:
                    place[cell], cells[used] = used, cell
                    used += 1
                sums[2 * place[cell]] += amount >= 0
                sums[2 * place[cell] + 1] += amount
        for at in range(fixed):
            written = _move(sums, at, at, indices, data, written)
        for at in range(fixed, used):
            place[cells[at]] = 0
            written = _move(sums, at, cells[at], indices, data, written)
        indptr[row + 1] = written
