"""The selection funnel: three pools of features, each cut by the lasso and then by forest importance."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from estimators.mortality.forest import BinnedFeatures, grow_forest
from sim.core.spec import Array

# A feature that fewer people have cannot be told from noise, and might point to one of them.
MIN_PEOPLE = 10
TREES = 24
ROWS_PER_TREE = 8_000
CONSTANT_SD = 1e-6


class _Standardised:
    """A sparse matrix whose columns count as centred and scaled."""

    def __init__(self, matrix: sparse.csc_array) -> None:
        rows = matrix.shape[0]
        self.matrix = matrix
        self.mean = matrix.sum(axis=0) / rows
        self.sd = np.sqrt(np.maximum(matrix.power(2).sum(axis=0) / rows - self.mean**2, 0))

    def dense(self, columns: Array) -> Array:
        """Some of the columns."""
        values = self.matrix[:, columns].toarray()
        values -= self.mean[columns]
        values /= self.sd[columns]
        return np.asarray(values)

    def covariances(self, residual: Array) -> Array:
        """The size of each column's covariance with a centred residual; 0 for a constant column."""
        sizes = np.abs(residual @ self.matrix) / len(residual)
        return np.where(self.sd > CONSTANT_SD, sizes / np.maximum(self.sd, CONSTANT_SD), 0)


def lasso_order(matrix: sparse.csc_array, outcome: Array, most: int, least_penalty: float) -> Array:
    """The lasso's columns, largest coefficient first, once it holds `most` or its penalty is least.

    The path is followed on a working set, which grows until no other column could have entered.
    """
    from sklearn.linear_model import lars_path_gram

    x = _Standardised(matrix)
    y = outcome - outcome.mean()
    working = np.empty(0, int)
    coefficients = np.empty(0)
    residual = y
    penalty = least_penalty
    while True:
        covariances = x.covariances(residual)
        covariances[working] = 0
        joining = np.argsort(-covariances, kind="stable")[: min(3 * most, np.sum(covariances > penalty))]
        if not len(joining):
            return working[np.argsort(-np.abs(coefficients), kind="stable")[: np.count_nonzero(coefficients)]]
        working = np.concatenate([working, joining])
        dense = x.dense(working)
        # A trace of ridge keeps the path defined where two features are the same.
        gram = dense.T @ dense + 1e-4 * len(y) * np.eye(len(working))
        penalties, _, path = lars_path_gram(
            dense.T @ y, gram, n_samples=len(y), max_iter=4 * most, alpha_min=least_penalty, method="lasso"
        )
        full = np.flatnonzero(np.count_nonzero(path, axis=0) >= most)
        step = full[0] if len(full) else -1
        coefficients = path[:, step]
        penalty = penalties[step]
        residual = y - dense @ coefficients


def _by_forest(matrix: sparse.csc_array, outcome: Array, size: int, rng: np.random.Generator) -> Array:
    """The columns that are left once the least important are dropped, by halves at most, down to `size`."""
    kept = np.arange(matrix.shape[1])
    if len(kept) <= size:
        return kept
    binned = BinnedFeatures.of(matrix.toarray())
    while len(kept) > size:
        _, importance = grow_forest(
            binned.take(kept),
            outcome,
            rng,
            trees=TREES,
            draws=min(len(outcome) // 2, ROWS_PER_TREE),
            min_leaf=5,
            tried=max(1, int(0.4 * len(kept))),
            # Small trees: in the twigs of large ones, Gini importance rewards any feature with many values.
            max_depth=int(np.clip(np.log2(len(outcome)) / 2 - 2, 3, 5)),
        )
        kept = kept[np.argsort(-importance, kind="stable")[: max(size, len(kept) // 2)]]
    return kept


def select(
    matrix: sparse.csc_array, outcome: Array, pools: Mapping[str, Array], size: int, rng: np.random.Generator
) -> tuple[Array, pd.DataFrame]:
    """Up to `size` columns, and each stage's numbers. Each pool joins the columns kept so far."""
    kept = np.empty(0, int)
    stages = []
    for name, pool in pools.items():
        offered = np.concatenate([kept, pool])
        if name != "codes" and len(offered) <= size:
            kept = offered
        elif len(pool):
            # Among thousands of codes some look good by chance. A code must beat the best of those.
            z = np.sqrt(2 * np.log(len(offered))) if name == "codes" else 0.01
            least_penalty = z * outcome.std() / np.sqrt(len(outcome))
            kept = np.union1d(
                kept, offered[lasso_order(matrix[:, offered], outcome, 2 * size, least_penalty)]
            )
        after_lasso = len(kept)
        kept = kept[_by_forest(matrix[:, kept], outcome, size, rng)]
        stages.append((name, len(offered), after_lasso, len(kept)))
    return np.sort(kept), pd.DataFrame(stages, columns=["stage", "offered", "after_lasso", "after_forest"])
