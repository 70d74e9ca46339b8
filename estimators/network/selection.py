"""The tests by which a term is kept, or a group is given figures of its own, only if the data support it."""

import numpy as np
from scipy import special

from sim.core.disclosure import smallest_cell
from sim.core.spec import Array

FALSE_FINDING = 0.01
"""The chance of keeping a kind of term that the hospital does not have, over all its wards or classes."""
FEWEST_STAYS = 30
"""A smaller group is pooled with the others."""
GOLDEN_RATIO = (5**0.5 - 1) / 2


def threshold(df: int, tests: int = 1) -> float:
    """The chi-squared statistic that one of so many tests must pass."""
    return float(special.chdtri(df, FALSE_FINDING / max(tests, 1)))


def deviance(observed: Array, expected: Array) -> float:
    """The likelihood-ratio statistic of counts against their expected values."""
    return 2 * float(np.sum(special.kl_div(observed, expected)))


def table_of(rows: Array, columns: Array, shape: tuple[int, int]) -> Array:
    """The counts of each pair of codes."""
    return np.bincount(rows * shape[1] + columns, minlength=shape[0] * shape[1]).reshape(shape)


def unlike_the_rest(counts: Array, tests: int = 1, least_distance: float = 0) -> list[int]:
    """The rows of a table whose shares differ from those of the rows that remain, the clearest first.

    `least_distance` is the total variation distance below which a difference does not matter.
    """
    fewest = max(FEWEST_STAYS, smallest_cell())
    remaining = np.flatnonzero(counts.sum(axis=1))
    tests *= len(remaining)
    found: list[int] = []
    while len(remaining) > 1:
        own = counts[remaining][:, counts[remaining].any(axis=0)]
        if own.shape[1] < 2:
            break
        rest = own.sum(axis=0) - own
        shares = own.sum(axis=0) / own.sum()
        sizes, others = own.sum(axis=1, keepdims=True), rest.sum(axis=1, keepdims=True)
        parts = special.kl_div(own, sizes * shares) + special.kl_div(rest, others * shares)
        distance = np.abs(own / sizes - rest / others).sum(axis=1) / 2
        eligible = (np.minimum(sizes, others)[:, 0] >= fewest) & (distance > least_distance)
        statistics = np.where(eligible, 2 * parts.sum(axis=1), 0)
        # Of two rows that are left, the smaller is the exception.
        best = int(np.argmax(statistics)) if len(remaining) > 2 else int(np.argmin(sizes))
        if statistics[best] <= threshold(own.shape[1] - 1, tests):
            break
        found.append(int(remaining[best]))
        remaining = np.delete(remaining, best)
    return found


def without_small_cells(counts: Array) -> Array:
    """Counts in which the cells of too few people share their total, or have none if that is small."""
    small = counts < smallest_cell()
    total = counts[small].sum()
    if total < smallest_cell():
        return counts if small.all() else np.where(small, 0, counts)
    return np.where(small, total / small.sum(), counts)


def evenly_spread(size: int) -> Array:
    """Numbers in [0, 1) that serve for random ones in an imputation, and give the same fit every time."""
    return np.asarray((np.arange(1, size + 1) * GOLDEN_RATIO) % 1)


def rounded(value: float, digits: int = 4) -> float:
    """To so many significant digits, which keeps a saved model readable."""
    return float(f"{value:.{digits}g}")
