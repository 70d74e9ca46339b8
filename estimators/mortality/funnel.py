"""The selection funnel: three pools of features, each cut by the lasso and then by forest importance."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import lars_path_gram

from sim.core.spec import Array

# A feature that fewer people have cannot be told from noise, and might point to one of them.
MIN_PEOPLE = 10
TREES = 24
ROWS_PER_TREE = 8_000


@dataclass(frozen=True)
class _Standardised:
    """A sparse matrix whose columns count as centred and scaled."""

    matrix: sparse.csc_array
    mean: Array
    sd: Array

    @classmethod
    def of(cls, matrix: sparse.csc_array) -> "_Standardised":
        mean = matrix.sum(axis=0) / matrix.shape[0]
        return cls(
            matrix, mean, np.sqrt(np.maximum(matrix.power(2).sum(axis=0) / matrix.shape[0] - mean**2, 0))
        )

    def dense(self, columns: Array) -> Array:
        return np.asarray((self.matrix[:, columns].toarray() - self.mean[columns]) / self.sd[columns])

    def pull(self, residual: Array) -> Array:
        """How strongly each column goes with a centred residual."""
        return np.asarray(np.abs(residual @ self.matrix) / len(residual) / np.maximum(self.sd, 1e-6))


def lasso_order(matrix: sparse.csc_array, outcome: Array, most: int, least_penalty: float) -> Array:
    """The lasso's columns, largest coefficient first, once it holds `most` or its penalty is least.

    The path is followed on a working set, which grows until no other column could have entered.
    """
    x, y = _Standardised.of(matrix), outcome - outcome.mean()
    working, coefficients = np.empty(0, int), np.empty(0)
    residual, penalty = y, least_penalty
    while True:
        pull = np.where(x.sd > 1e-6, x.pull(residual), 0)
        pull[working] = 0
        joining = np.argsort(-pull, kind="stable")[: min(3 * most, np.sum(pull > penalty))]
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
        coefficients, penalty = path[:, step], penalties[step]
        residual = y - dense @ coefficients


def _by_forest(
    matrix: sparse.csc_array, died: Array, kept: Array, size: int, rng: np.random.Generator
) -> Array:
    """Drop the least important, by halves at most, until `size` are left."""
    while len(kept) > size:
        # Small trees: in the twigs of large ones, Gini importance rewards any feature that has many values.
        forest = RandomForestClassifier(
            TREES,
            max_samples=min(len(died) // 2, ROWS_PER_TREE),
            max_leaf_nodes=int(np.clip(len(died) ** 0.5 / 4, 8, 32)),
            min_samples_leaf=5,
            max_features=0.4,
            random_state=int(rng.integers(2**31)),
        )
        importance = forest.fit(matrix[:, kept].toarray(), died).feature_importances_
        kept = kept[np.argsort(-importance, kind="stable")[: max(size, len(kept) // 2)]]
    return kept


def select(
    matrix: sparse.csc_array, died: Array, pools: Mapping[str, Array], size: int, rng: np.random.Generator
) -> tuple[Array, pd.DataFrame]:
    """Up to `size` columns, and each stage's numbers. Each pool joins the columns kept so far."""
    kept, stages = np.empty(0, int), []
    for name, pool in pools.items():
        offered = np.concatenate([kept, pool])
        if name != "codes" and len(offered) <= size:
            kept = offered
        elif len(pool):
            # Among thousands of codes some look good by chance. A code must beat the best of those.
            z = np.sqrt(2 * np.log(len(offered))) if name == "codes" else 0.01
            chosen = lasso_order(matrix[:, offered], died, 2 * size, z * died.std() / np.sqrt(len(died)))
            kept = np.union1d(kept, offered[chosen])
        after_lasso, kept = len(kept), _by_forest(matrix, died, kept, size, rng)
        stages.append((name, len(offered), after_lasso, len(kept)))
    return np.sort(kept), pd.DataFrame(stages, columns=["stage", "offered", "after_lasso", "after_forest"])
