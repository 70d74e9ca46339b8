"""The chance of surviving, averaged over a tensor grid of each person's random effects.

People are the innermost axis, so that every loop runs on several of them at once.
"""

import numpy as np

from sim.core.compiling import inline, kernel
from sim.core.spec import Array

LANES = 64


@inline
def _exp(x: float) -> float:
    """exp to 1e-13 within +-200, in plain arithmetic: a call to the library's would stop the vectorising."""
    x = min(max(x, -200.0), 200.0)
    power = np.floor(x * 1.4426950408889634 + 0.5)
    r = x - power * 0.6931471805599453
    s = r * r
    low = 1 + r + s * (1 / 2 + r / 6 + s * (1 / 24 + r / 120))
    high = 1 / 720 + r / 5040 + s * (1 / 40320 + r / 362880 + s * (1 / 3628800 + r / 39916800))
    bits = np.int64((np.int64(np.int32(power)) + 1023) << 52)
    return (low + s * s * s * high) * bits.view(np.float64)  # type: ignore[no-any-return]


@kernel
def average_survival(
    level: Array,
    weights: Array,
    exposure: Array,
    axes: Array,
    points: Array,
    log_weights: Array,
    across: int,
    log_survival: Array,
    moments: Array,
) -> None:
    """Fill `log_survival[i]`, and `moments[:, j, i]`: the posterior means of h, h x and h y.

    At the point (x, y) of the grid, person i's share of the cumulative hazard at time j is
    h = weights[j, i] exp(level[j, i] + exposure[:2, j] . axes[:, :, i] . (x, y)), a factor in x times a
    factor in y. The first `across` of `points` and `log_weights` are those of x, and the rest of y.
    An empty `moments` is left alone.
    """
    times, people = level.shape
    size = len(points)
    factor = np.empty((times, size, LANES))
    mass = np.empty((across, size, LANES))
    top, total, inner, tilted = np.empty(LANES), np.empty(LANES), np.empty(LANES), np.empty(LANES)
    for start in range(0, people, LANES):
        # Unsigned, which spares the check for a negative index.
        first, lanes = np.uint64(start), np.uint64(min(LANES, people - start))
        for j in range(times):
            for k in range(size):
                axis = 0 if k < across else 1
                one, slope = exposure[0, j] * points[k], exposure[1, j] * points[k]
                for i in range(lanes):
                    p = first + np.uint64(i)
                    shift = one * axes[0, axis, p] + slope * axes[1, axis, p]
                    factor[j, k, i] = weights[j, p] * _exp(level[j, p] + shift) if k < across else _exp(shift)
        for i in range(lanes):
            top[i], total[i] = -np.inf, 0.0
        for a in range(across):
            for b in range(across, size):
                for i in range(lanes):
                    inner[i] = 0.0
                for j in range(times):
                    for i in range(lanes):
                        inner[i] += factor[j, a, i] * factor[j, b, i]
                for i in range(lanes):
                    p = first + np.uint64(i)
                    # A part of a panel has some negative weights, and so may come out below zero.
                    mass[a, b, i] = log_weights[a, p] + log_weights[b, p] - abs(inner[i])
                    top[i] = max(top[i], mass[a, b, i])
        for a in range(across):
            for b in range(across, size):
                for i in range(lanes):
                    gap = mass[a, b, i] - top[i]
                    mass[a, b, i] = _exp(gap) if gap > -200 else 0.0
                    total[i] += mass[a, b, i]
        for i in range(lanes):
            log_survival[first + np.uint64(i)] = top[i] + np.log(total[i])
            total[i] = 1 / total[i]
        for j in range(moments.shape[1]):
            for a in range(across):
                for i in range(lanes):
                    inner[i], tilted[i] = 0.0, 0.0
                for b in range(across, size):
                    y = points[b]
                    for i in range(lanes):
                        part = mass[a, b, i] * factor[j, b, i]
                        inner[i] += part
                        tilted[i] += part * y
                x = points[a]
                for i in range(lanes):
                    p, share = first + np.uint64(i), factor[j, a, i] * total[i]
                    moments[0, j, p] += inner[i] * share
                    moments[1, j, p] += inner[i] * share * x
                    moments[2, j, p] += tilted[i] * share
