"""Exact laws of the hidden chain, from intensities by state: to each state, then death and contact."""

import numpy as np

from sim.core.spec import Array

DEATH, CONTACT = -2, -1
"""The columns of intensities that follow those of the states."""


def generators(intensities: Array) -> Array:
    """The generators of the living states, whose rows sum to minus the death rates."""
    n = intensities.shape[-2]
    return np.asarray(intensities[..., :n] - intensities[..., :CONTACT].sum(axis=-1)[..., None] * np.eye(n))


def has_one_long_run(moves: Array) -> bool:
    """Whether some state can be reached from all, given which moves are possible."""
    return bool(np.linalg.matrix_power(moves + np.eye(len(moves)), len(moves)).all(axis=0).any())


def balance(intensities: Array) -> Array:
    """The matrix that takes the stationary law of the transitions to a row of equal numbers."""
    moves = intensities[..., :DEATH]
    leaving = moves.sum(axis=-1, keepdims=True)
    level = leaving.mean(axis=-2, keepdims=True)
    return np.asarray(np.where(level > 0, level, 1) + leaving * np.eye(moves.shape[-1]) - moves)


def stationary(intensities: Array) -> Array:
    """The long-run law of the transitions, with death set aside."""
    law = np.linalg.inv(balance(intensities)).sum(axis=-2).clip(0)
    return np.asarray(law / law.sum(axis=-1, keepdims=True))


def exponentials(matrices: Array) -> Array:
    """Of a stack of small generators, by scaling and squaring them all at once, which SciPy does not."""
    squarings = int(8 * np.abs(matrices).max(initial=0)).bit_length()
    result = identity = np.eye(matrices.shape[-1])
    for term in range(9, 0, -1):
        result = identity + matrices @ result / (term * 2.0**squarings)
    return np.linalg.matrix_power(result, 2**squarings)


def time_in_states(intensities: Array, start: Array, horizon: float | None) -> Array:
    """Numbers in proportion to the expected time in each state, up to `horizon` or for ever."""
    generator = generators(intensities)
    n = generator.shape[-1]
    if horizon is not None:
        block = np.zeros((*generator.shape[:-2], 2 * n, 2 * n))
        block[..., :n, :n], block[..., :n, n:] = horizon * generator, np.eye(n)
        return np.asarray(np.einsum("...i,...ij->...j", start, exponentials(block)[..., :n, n:]))
    # Discounting far more slowly than anything happens gives the limit, for a reducible chain too.
    fastest = np.abs(generator).max(axis=(-2, -1), keepdims=True)
    slow = np.where(fastest > 0, 1e-13 * fastest, 1) * np.eye(n)
    return np.asarray(np.linalg.solve((slow - generator).swapaxes(-2, -1), start[..., None])[..., 0])
