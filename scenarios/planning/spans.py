"""How many spans of time, such as stays or waits, are open at once."""

import numpy as np

from sim.core.spec import Array

ROUNDING = 1e-12


class OpenSpans:
    """Spans within a period from 0 to `days`, with their starts and ends put in order once."""

    def __init__(self, starts: Array, ends: Array, days: float) -> None:
        starts, ends = np.maximum(starts, 0), np.minimum(ends, days)
        during = np.flatnonzero(ends > starts)
        times = np.concatenate([starts[during], ends[during]])
        order = np.argsort(times)
        self._times = times[order] / days
        self._steps = np.where(order < len(during), 1, -1)
        self._span = np.tile(during, 2)[order]

    def time_at_levels(self, group: Array, groups: int) -> Array:
        """By the `group` of each span, the share of the period with 0, 1, 2... spans open."""
        whose = group[self._span]
        # NumPy sorts 16-bit numbers in linear time.
        order = np.argsort(whose.astype(np.uint16), kind="stable") if groups > 1 else slice(None)
        # Each group's count ends at 0, so one running sum serves them all.
        level = np.cumsum(self._steps[order])
        lasts = np.diff(self._times[order], append=0)
        width = level.max(initial=0) + 1
        shares = np.bincount(whose[order] * width + level, lasts, groups * width).reshape(groups, width)
        empty = 1 - shares[:, 1:].sum(axis=1)
        return np.column_stack([np.where(empty > ROUNDING, empty, 0), shares[:, 1:]])


def open_at(starts: Array, ends: Array, group: Array, groups: int, times: Array) -> Array:
    """By group, the spans that are open at each of `times`, which are in order."""
    width = len(times) + 1
    opened = np.bincount(group * width + np.searchsorted(times, starts), minlength=groups * width)
    closed = np.bincount(group * width + np.searchsorted(times, ends), minlength=groups * width)
    return np.cumsum((opened - closed).reshape(groups, width), axis=1)[:, :-1]


def days_open(starts: Array, ends: Array, group: Array, groups: int, edges: Array) -> Array:
    """By group, the days for which its spans are open between each of `edges` and the next."""
    width = len(edges) + 1

    def days_since(times: Array) -> Array:
        times = np.minimum(times, edges[-1])
        cells = group * width + np.searchsorted(edges, times)
        counts = np.bincount(cells, minlength=groups * width).reshape(groups, width).cumsum(axis=1)
        sums = np.bincount(cells, times, groups * width).reshape(groups, width).cumsum(axis=1)
        return np.asarray(counts[:, :-1] * edges - sums[:, :-1])

    days = np.diff(days_since(starts) - days_since(ends))
    # Sums over the whole run leave a trace of rounding in a window that has no span.
    return np.where(days > 1e-6, days, 0)


def split_by(group: Array, groups: int) -> list[Array]:
    """The positions of each group's members, in order."""
    order = np.argsort(group.astype(np.uint16), kind="stable")
    return np.split(order, np.cumsum(np.bincount(group, minlength=groups))[:-1])
