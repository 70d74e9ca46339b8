"""Linear algebra on a small matrix for each person. People lie along the last axis."""

from itertools import combinations

import numpy as np

from sim.core.spec import Array

JACOBI_SWEEPS = 3


def product(left: Array, right: Array) -> Array:
    """Each person's matrix product; `right` may be vectors."""
    return np.asarray(np.einsum("abi,b...i->a...i", left, right))


def shared_product(left: Array, right: Array) -> Array:
    """One matrix times each person's."""
    return np.asarray(left @ right.reshape(len(right), -1)).reshape(len(left), *right.shape[1:])


def transposed(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def identity(size: int, people: int) -> Array:
    return np.repeat(np.eye(size)[..., None], people, axis=2)


def inverse_root(information: Array) -> Array:
    """The upper triangle U for which U U' is the inverse of the identity plus `information`."""
    root = identity(*information.shape[1:])
    remaining = information.copy()
    for j in range(len(root)):
        scale = 1 / np.sqrt(np.maximum(1 + remaining[j, j], 1))
        root[: j + 1, j] *= scale
        if j + 1 < len(root):
            row = remaining[j, j + 1 :] * scale
            root[: j + 1, j + 1 :] -= root[: j + 1, j, None] * row
            remaining[j + 1 :, j + 1 :] -= row[:, None] * row
    return root


def principal_axes(symmetric: Array) -> Array:
    """Orthonormal columns near the eigenvectors, the largest eigenvalue first, by Jacobi's rotations.

    For two dimensions one rotation is exact, and many times as fast as LAPACK on each matrix.
    """
    matrix = symmetric.copy()
    axes = identity(*matrix.shape[1:])
    for _ in range(JACOBI_SWEEPS if len(matrix) > 2 else 1):
        for a, b in combinations(range(len(matrix)), 2):
            angle = np.arctan2(matrix[a, b], (matrix[a, a] - matrix[b, b]) / 2) / 2
            cos = np.cos(angle)
            sin = np.sin(angle)
            for rows in (matrix, transposed(matrix), transposed(axes)):
                rows[a], rows[b] = cos * rows[a] + sin * rows[b], cos * rows[b] - sin * rows[a]
    return axes
