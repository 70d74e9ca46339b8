"""The loops that number claims' items and sum them into windows."""

from typing import NamedTuple

import numpy as np

from estimators.mortality.options import YEAR
from sim.core.compiling import inline, kernel
from sim.core.spec import Array

COUNT, COST = 0, 1


class ClaimLines(NamedTuple):
    """A column for each fact of a line. `reversed_at` is empty if nothing was reversed."""

    person: Array
    time: Array
    item: Array
    cost: Array
    reversed_at: Array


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
            if item_of[i, j]:
                item_of[i, j] = items
                items += 1
    for line in range(len(kind)):
        code[line] = item_of[code_rank[code[line]], kind_rank[kind[line]]]


@inline
def _window(time: Array, reversed_at: Array, line: int, end: float, years: int) -> int:
    """In which year before `end` a line lies, from 0; or -1 if in none, or if it was reversed by then."""
    age = end - time[line]
    if age <= 0 or age > years * YEAR or (len(reversed_at) > 0 and reversed_at[line] < end):
        return -1
    window = 0
    while age > (window + 1) * YEAR:
        window += 1
    return window


@inline
def _write_cell(sums: Array, at: int, cell: int, indices: Array, data: Array, written: int) -> int:
    """Write a count and its cost, and clear them. A zero is written over, which saves a branch."""
    for measure in range(2):
        indices[written] = 2 * cell + measure
        data[written] = sums[at, measure]
        written += sums[at, measure] != 0
        sums[at, measure] = 0
    return written


@kernel
def sum_all_features(
    lines: ClaimLines,
    first: Array,
    kind_of: Array,
    kinds: int,
    rows: Array,
    ends: Array,
    years: int,
    indptr: Array,
    indices: Array,
    data: Array,
) -> None:
    """Fill a CSR matrix with a row for each of `rows`, from their lines (at `first`) before their end.

    Column 2 * (item * years + window) is a count, and the next its cost. A line adds to its kind,
    and to its code if it has one.
    """
    _, time, item, cost, reversed_at = lines
    # The kinds' cells have fixed places in `sums`. A person's codes take the places after those.
    fixed = kinds * years
    place = np.zeros(len(kind_of) * years, np.int32)
    cells = np.zeros(len(place), np.int32)
    sums = np.zeros((len(place), 2))
    written = 0
    for row in range(len(rows)):
        used = fixed
        for line in range(first[rows[row]], first[rows[row] + 1]):
            window = _window(time, reversed_at, line, ends[row], years)
            if window < 0:
                continue
            at = kind_of[item[line]] * years + window
            sums[at, COUNT] += cost[line] >= 0
            sums[at, COST] += cost[line]
            if item[line] >= kinds:
                cell = item[line] * years + window
                if place[cell] == 0:
                    place[cell] = used
                    cells[used] = cell
                    used += 1
                sums[place[cell], COUNT] += cost[line] >= 0
                sums[place[cell], COST] += cost[line]
        for at in range(fixed):
            written = _write_cell(sums, at, at, indices, data, written)
        for at in range(fixed, used):
            place[cells[at]] = 0
            written = _write_cell(sums, at, cells[at], indices, data, written)
        indptr[row + 1] = written


@kernel
def sum_chosen_features(
    lines: ClaimLines, kind_of: Array, row_of: Array, ends: Array, column_of: Array, sums: Array
) -> None:
    """Add lines, in any order, to `sums` by row and column.

    `row_of` is by person, and `column_of` by item, window and measure; -1 is for what is not wanted.
    """
    person, time, item, cost, reversed_at = lines
    for line in range(len(time)):
        row = row_of[person[line]]
        window = -1 if row < 0 else _window(time, reversed_at, line, ends[row], column_of.shape[1])
        if window < 0:
            continue
        kind = kind_of[item[line]]
        count = 1.0 if cost[line] >= 0 else 0.0
        for measure in range(2):
            amount = cost[line] if measure == COST else count
            if column_of[kind, window, measure] >= 0:
                sums[row, column_of[kind, window, measure]] += amount
            if item[line] != kind and column_of[item[line], window, measure] >= 0:
                sums[row, column_of[item[line], window, measure]] += amount


@kernel
def count_by_month(
    lines: ClaimLines, kind_of: Array, row_of: Array, end: float, years: int, counts: Array, has_kind: Array
) -> None:
    """Count the wanted people's lines by kind and month before `end`, and mark each row's kinds."""
    person, time, item, _, reversed_at = lines
    for line in range(len(time)):
        row = row_of[person[line]]
        if row >= 0 and _window(time, reversed_at, line, end, years) >= 0:
            month = min(int((end - time[line]) * 12 / YEAR), 12 * years - 1)
            counts[kind_of[item[line]], month] += 1
            has_kind[row, kind_of[item[line]]] = True
