"""The loop that sums claims into yearly windows."""

import numpy as np

from sim.models.kernels import kernel
from sim.models.spec import Array


@kernel
def sum_windows(
    first: Array,
    time: Array,
    item: Array,
    cost: Array,
    reversed_at: Array,
    parent: Array,
    rows: Array,
    ends: Array,
    years: int,
    year: float,
    indptr: Array,
    indices: Array,
    data: Array,
) -> None:
    """Fill a CSR matrix with a row for each of `rows`, from that person's lines before their end.

    Column 2 * (item * years + window) is a count, and the next its cost. A line adds to its item and to
    each `parent` of that: its kind, then all claims. `reversed_at` is empty if nothing was reversed.
    """
    place = np.zeros(len(parent) * years, np.int32)
    cells, counts, costs = np.empty(len(place), np.int32), np.empty(len(place)), np.empty(len(place))
    written = 0
    for row in range(len(rows)):
        end, used = ends[row], 0
        for line in range(first[rows[row]], first[rows[row] + 1]):
            age = end - time[line]
            if age <= 0 or age > years * year or (len(reversed_at) > 0 and reversed_at[line] < end):
                continue
            window = 0
            while age > (window + 1) * year:
                window += 1
            amount, level = cost[line], item[line]
            while level >= 0:
                cell = level * years + window
                if place[cell] == 0:
                    cells[used], counts[used], costs[used] = cell, 0.0, 0.0
                    used += 1
                    place[cell] = used
                counts[place[cell] - 1] += amount >= 0
                costs[place[cell] - 1] += amount
                level = parent[level]
        for k in range(used):
            place[cells[k]] = 0
            if counts[k] != 0:
                indices[written], data[written] = 2 * cells[k], counts[k]
                written += 1
            if costs[k] != 0:
                indices[written], data[written] = 2 * cells[k] + 1, costs[k]
                written += 1
        indptr[row + 1] = written
