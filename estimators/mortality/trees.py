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
        _add_leaves(self, np.ascontiguousarray(x, np.float32), totals)
        return totals

    def contributions(self, x: Array) -> Array:
        """By row and feature, how far the splits on that feature move the total (Saabas's attribution)."""
        moves = np.zeros(x.shape)
        _add_moves(self, np.ascontiguousarray(x, np.float32), moves)
        return moves


@kernel
def _add_leaves(trees: Trees, x: Array, totals: Array) -> None:
    roots, feature, threshold, left, value = trees
    # A few rows go through each tree in turn, so that both stay in the cache.
    for first in range(0, len(x), ROWS_AT_ONCE):
        for root in roots:
            for row in range(first, min(first + ROWS_AT_ONCE, len(x))):
                node = root
                while feature[node] != LEAF:
                    node = left[node] + (x[row, feature[node]] >= threshold[node])
                totals[row] += value[node]


@kernel
def _add_moves(trees: Trees, x: Array, moves: Array) -> None:
    roots, feature, threshold, left, value = trees
    for first in range(0, len(x), ROWS_AT_ONCE):
        for root in roots:
            for row in range(first, min(first + ROWS_AT_ONCE, len(x))):
                node = root
                while feature[node] != LEAF:
                    child = left[node] + (x[row, feature[node]] >= threshold[node])
                    moves[row, feature[node]] += value[child] - value[node]
                    node = child


@kernel
def average_leaves(left: Array, weight: Array, value: Array) -> None:
    """Give each split node of one tree the weighted mean of its children's values. A leaf's `left` is -1."""
    for node in range(len(left) - 1, -1, -1):
        child = left[node]
        if child >= 0:
            total = weight[child] * value[child] + weight[child + 1] * value[child + 1]
            value[node] = total / (weight[child] + weight[child + 1])
