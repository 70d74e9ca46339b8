"""Exact laws of the hidden Markov chain.

`intensities` has a row for each state. Its columns are the rates of moving to each state, of death, and of
contact. Any leading axes are people or patterns of covariates.
"""

import numpy as np

from sim.core.spec import Array

DEATH = -2
CONTACT = -1
"""The columns of intensities that follow those of the states."""


def generators(intensities: Array) -> Array:
    """The generators of the living states, whose rows sum to minus the death rates."""
    states = intensities.shape[-2]
    leaving = intensities[..., :CONTACT].sum(axis=-1)
    return np.asarray(intensities[..., :states] - leaving[..., None] * np.eye(states))


def has_one_stationary_law(moves: Array) -> bool:
    """Whether some state can be reached from all the others, given which moves are possible."""
    reachable = np.linalg.matrix_power(moves + np.eye(len(moves)), len(moves))
    return bool(reachable.all(axis=0).any())


def balance_matrix(intensities: Array) -> Array:
    """A constant less the generator of the moves. The stationary law times this is a row of equal numbers."""
    moves = intensities[..., :DEATH]
    leaving = moves.sum(axis=-1, keepdims=True)
    # Any positive constant will do. One of the rates' own size keeps the matrix well conditioned.
    typical = leaving.mean(axis=-2, keepdims=True)
    constant = np.where(typical > 0, typical, 1)
    return np.asarray(constant + leaving * np.eye(moves.shape[-1]) - moves)


def stationary(intensities: Array) -> Array:
    """The long-run law of the moves, with death set aside."""
    law = np.linalg.inv(balance_matrix(intensities)).sum(axis=-2).clip(0)
    return np.asarray(law / law.sum(axis=-1, keepdims=True))


def exponentials(matrices: Array) -> Array:
    """The exponentials of a stack of small matrices, by scaling and squaring them all at once."""
    squarings = int(8 * np.abs(matrices).max(initial=0)).bit_length()
    identity = np.eye(matrices.shape[-1])
    series = identity
    for term in range(9, 0, -1):
        series = identity + matrices @ series / (term * 2.0**squarings)
    return np.linalg.matrix_power(series, 2**squarings)


def time_in_states(intensities: Array, start: Array, horizon: float | None) -> Array:
    """Numbers in proportion to the expected time in each state, up to `horizon` or for ever."""
    generator = generators(intensities)
    n = generator.shape[-1]
    if horizon is not None:
        # Van Loan's block matrix: the top right of its exponential is the integral of the chain's.
        block = np.zeros((*generator.shape[:-2], 2 * n, 2 * n))
        block[..., :n, :n] = horizon * generator
        block[..., :n, n:] = np.eye(n)
        return np.asarray(np.einsum("...i,...ij->...j", start, exponentials(block)[..., :n, n:]))
    # Discounting far more slowly than anything happens gives the limit, for a reducible chain too.
    fastest = np.abs(generator).max(axis=(-2, -1), keepdims=True)
    discount = np.where(fastest > 0, 1e-13 * fastest, 1) * np.eye(n)
    return np.asarray(np.linalg.solve((discount - generator).swapaxes(-2, -1), start[..., None])[..., 0])
