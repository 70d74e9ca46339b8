"""Decision trees as plain arrays, so that scoring needs no learner and a saved predictor is only data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sim.core.compiling import kernel
from sim.core.spec import Array

LEAF = -1
DIGITS = 3
ROWS_AT_ONCE = 512


def rounded_down(values: Array) -> Array:
    """To three significant digits, so that a threshold is not some person's exact amount."""
    values = np.asarray(values, float)
    step = 10 ** (np.floor(np.log10(np.maximum(np.abs(values), 1e-30))) + 1 - DIGITS)
    # The allowance keeps a value that single precision puts just below a step from falling by one.
    return np.asarray(np.floor(values / step + 1e-4) * step, np.float32)


class Trees(NamedTuple):
    """By node. A row whose feature is below the threshold goes to `left`, and any other to `left` + 1."""

    roots: Array
    feature: Array
    """`LEAF` for a node that is not split."""
    threshold: Array
    left: Array
    value: Array
    """The mean prediction for the training people who reach the node."""

    @classmethod
    def join(cls, trees: Sequence[Sequence[Array]]) -> "Trees":
        """From each tree's `feature`, `threshold`, `left` and `value`, with its nodes numbered from 0."""
        sizes = [len(tree[0]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        feature, threshold, left, value = (np.concatenate(columns) for columns in zip(*trees, strict=True))
        is_leaf = feature == LEAF
        return cls.of(
            roots,
            feature,
            np.where(is_leaf, 0, threshold),
            np.where(is_leaf, 0, left + np.repeat(roots, sizes)),
            np.round(value, 6),
        )

    @classmethod
    def of(cls, *columns: Sequence[float] | Array) -> "Trees":
        """From the five columns, as lists or arrays."""
        types = (np.int32, np.int32, np.float32, np.int32, np.float64)
        return cls(*(np.array(column, kind) for column, kind in zip(columns, types, strict=True)))

    def is_valid(self, features: int) -> bool:
        """Whether every path stays within the arrays and ends in a leaf. The kernels check nothing."""
        nodes = len(self.feature)
        if not len(self.roots) or any(len(column) != nodes for column in self[2:]):
            return False
        split = np.flatnonzero(self.feature != LEAF)
        return bool(
            np.all((self.roots >= 0) & (self.roots < nodes))
            and np.all((self.feature >= LEAF) & (self.feature < features))
            and np.all((self.left[split] > split) & (self.left[split] < nodes - 1))
        )

    def total(self, x: Array) -> Array:
        """For each row, the sum of the values of its leaves."""
        totals = np.zeros(len(x))
        _descend(self, np.ascontiguousarray(x, np.float32), totals, np.empty((0, 0)))
        return totals

    def contributions(self, x: Array) -> Array:
        """By row and feature, how far the splits on that feature move the total (Saabas's attribution)."""
        moves = np.zeros(x.shape)
        _descend(self, np.ascontiguousarray(x, np.float32), np.zeros(len(x)), moves)
        return moves


@kernel
def _descend(trees: Trees, x: Array, totals: Array, moves: Array) -> None:
    """Add each row's leaves to `totals` and, unless `moves` is empty, each split's change to that."""
    roots, feature, threshold, left, value = trees
    # Unsigned, so that no index is tested for counting from the end.
    descending = np.empty(ROWS_AT_ONCE, np.uint32)
    nodes = np.empty(ROWS_AT_ONCE, np.uint32)
    # A few rows go through each tree in turn, so that both stay in the cache.
    for first in range(0, len(x), ROWS_AT_ONCE):
        some = x[first : first + ROWS_AT_ONCE]
        their_moves = moves[first : first + ROWS_AT_ONCE]
        for root in roots:
            for row in range(len(some)):
                descending[row] = row
                nodes[row] = root
            count = 0 if feature[root] == LEAF else len(some)
            # They all take one step at a time. A row alone would wait on each load, and mispredict its end.
            while count:
                kept = np.uint32(0)
                for row in descending[:count]:
                    node = nodes[row]
                    column = np.uint32(feature[node])
                    child = np.uint32(left[node] + (some[row, column] >= threshold[node]))
                    if len(moves):
                        their_moves[row, column] += value[child] - value[node]
                    nodes[row] = child
                    descending[kept] = row
                    kept = np.uint32(kept + (feature[child] != LEAF))
                count = int(kept)
            for row in range(len(some)):
                totals[first + row] += value[nodes[row]]


@kernel
def average_leaves(left: Array, weight: Array, value: Array) -> None:
    """Give each split node of one tree the weighted mean of its children's values. A leaf's `left` is -1."""
    for node in range(len(left) - 1, -1, -1):
        child = left[node]
        if child >= 0:
            total = weight[child] * value[child] + weight[child + 1] * value[child + 1]
            value[node] = total / (weight[child] + weight[child + 1])
