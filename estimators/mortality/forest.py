"""Breiman's random forest for a yes-or-no outcome, on features that are cut into bins.

Splitting on histograms is ten times as fast as scikit-learn's sorting, which would double a study's time.
"""

from typing import NamedTuple

import numpy as np

from estimators.mortality.trees import LEAF, Trees, rounded_down
from sim.core.compiling import inline, kernel
from sim.core.spec import Array

BINS = 64
ROWS_FOR_EDGES = 10_000
PEOPLE, WEIGHT, CASES = range(3)


class BinnedFeatures(NamedTuple):
    """`bins` is by feature and row. A value is in bin b or a lower one if it is below `edges[feature, b]`."""

    bins: Array
    edges: Array

    @classmethod
    def of(cls, x: Array) -> "BinnedFeatures":
        """Bins of equal counts among the values above the least, which in claims is usually most people's."""
        columns = np.ascontiguousarray(x.T, np.float32)
        bins = np.zeros(columns.shape, np.uint8)
        edges = np.zeros((len(columns), BINS), np.float32)
        for j, column in enumerate(columns):
            raised = np.flatnonzero(column > column.min())
            if len(raised):
                values = np.sort(column[raised[:: 1 + len(raised) // ROWS_FOR_EDGES]])
                cuts = np.unique(rounded_down(values[np.arange(BINS - 1) * len(values) // (BINS - 1)]))
                cuts = cuts[cuts > column.min()]
                edges[j, : len(cuts)] = cuts
                bins[j, raised] = np.searchsorted(cuts, column[raised], "right")
        return cls(bins, edges)

    def take(self, features: Array) -> "BinnedFeatures":
        """Some of the features."""
        return BinnedFeatures(self.bins[features], self.edges[features])


@inline
def _best_cut(histogram: Array, total: Array, min_leaf: int) -> tuple[int, float]:
    """The last bin of the left side that most lowers the Gini impurity, and by how much."""
    best_bin = 0
    best_gain = 0.0
    people = weight = cases = 0
    for b in range(BINS - 1):
        if histogram[b, PEOPLE] == 0:
            continue
        people += histogram[b, PEOPLE]
        weight += histogram[b, WEIGHT]
        cases += histogram[b, CASES]
        if total[PEOPLE] - people < min_leaf:
            break
        other_weight = total[WEIGHT] - weight
        difference = cases / weight - (total[CASES] - cases) / other_weight
        gain = difference**2 * weight * other_weight / total[WEIGHT]
        if people >= min_leaf and gain > best_gain:
            best_bin = b
            best_gain = gain
    return best_bin, best_gain


@inline
def _best_split(
    bins: Array, drawn: Array, total: Array, order: Array, tried: int, min_leaf: int, rng: np.random.Generator
) -> tuple[int, int, float]:
    """The feature, bin and gain of the best of `tried` random features; of more, if none of those splits."""
    histogram = np.empty((BINS, 3), np.int64)
    best_feature = LEAF
    best_bin = 0
    best_gain = 0.0
    for k in range(len(order)):
        if k >= tried and best_feature != LEAF:
            break
        swap = k + int(rng.random() * (len(order) - k))
        order[k], order[swap] = order[swap], order[k]
        column = bins[order[k]]
        histogram.fill(0)
        for i in range(len(drawn)):
            b = column[drawn[i, PEOPLE]]
            histogram[b, PEOPLE] += 1
            histogram[b, WEIGHT] += drawn[i, WEIGHT]
            histogram[b, CASES] += drawn[i, CASES]
        cut, gain = _best_cut(histogram, total, min_leaf)
        if gain > best_gain:
            best_feature = order[k]
            best_bin = cut
            best_gain = gain
    return best_feature, best_bin, best_gain


@inline
def _partition(drawn: Array, column: Array, cut: int, spare: Array) -> int:
    """Put the people of the bins up to `cut` first, keeping their order, and return how many they are."""
    low = high = 0
    for i in range(len(drawn)):
        goes_left = column[drawn[i, PEOPLE]] <= cut
        for k in range(3):
            drawn[low, k] = spare[high, k] = drawn[i, k]
        low += goes_left
        high += not goes_left
    for i in range(high):
        for k in range(3):
            drawn[low + i, k] = spare[i, k]
    return low


@kernel
def _grow_tree(
    binned: BinnedFeatures,
    drawn: Array,
    tried: int,
    min_leaf: int,
    max_depth: int,
    rng: np.random.Generator,
    importance: Array,
) -> tuple[Array, Array, Array, Array]:
    """One tree. `drawn` has each sampled person's row, the times that they were drawn, and those as cases."""
    bins, edges = binned
    most = 2 * (len(drawn) // min_leaf) + 1
    feature = np.full(most, LEAF)
    threshold = np.zeros(most)
    value = np.zeros(most)
    left = np.zeros(most, np.int64)
    start = np.zeros(most, np.int64)
    stop = np.full(most, len(drawn))
    depth = np.zeros(most, np.int64)
    order = np.arange(len(bins))
    spare = np.empty_like(drawn)
    total = np.zeros(3, np.int64)
    nodes = 1
    for node in range(most):
        if node == nodes:
            break
        here = drawn[start[node] : stop[node]]
        total[PEOPLE] = len(here)
        total[WEIGHT] = here[:, WEIGHT].sum()
        total[CASES] = here[:, CASES].sum()
        value[node] = total[CASES] / total[WEIGHT]
        if depth[node] == max_depth or len(here) < 2 * min_leaf or value[node] == 0 or value[node] == 1:
            continue
        best, cut, gain = _best_split(bins, here, total, order, tried, min_leaf, rng)
        if best == LEAF:
            continue
        importance[best] += gain
        feature[node] = best
        threshold[node] = edges[best, cut]
        left[node] = nodes
        start[nodes] = start[node]
        stop[nodes] = start[nodes + 1] = start[node] + _partition(here, bins[best], cut, spare)
        stop[nodes + 1] = stop[node]
        depth[nodes] = depth[nodes + 1] = depth[node] + 1
        nodes += 2
    return feature[:nodes], threshold[:nodes], left[:nodes], value[:nodes]


def grow_forest(
    binned: BinnedFeatures,
    outcome: Array,
    rng: np.random.Generator,
    *,
    trees: int,
    draws: int,
    min_leaf: int,
    tried: int,
    max_depth: int = 100,
) -> tuple[Trees, Array]:
    """The trees, whose values are shares of cases, and each feature's total fall in Gini impurity.

    trees: how many to grow.
    draws: the rows that are drawn for each, with replacement.
    min_leaf: the fewest distinct people in a leaf.
    tried: how many features are tried at each split.
    max_depth: the most splits on a path.
    """
    importance = np.zeros(len(binned.bins))
    grown = []
    for _ in range(trees):
        times = np.bincount(rng.integers(len(outcome), size=draws))
        rows = np.flatnonzero(times)
        drawn = np.column_stack([rows, times[rows], times[rows] * outcome[rows]]).astype(np.int32)
        grown.append(_grow_tree(binned, drawn, tried, min_leaf, max_depth, rng, importance))
    return Trees.join(grown), importance
