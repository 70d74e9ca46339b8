"""The chance of surviving, averaged over a grid of each person's random effects.

People are the innermost axis, so that every loop runs on several of them at once.
"""

import numpy as np

from sim.core.compiling import inline, kernel
from sim.core.spec import Array

LANES = 128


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
def _rows_at_risk(weights: Array, count: int, start: int) -> Array:
    """Those of `count` rows in which any of the people from `start` has a weight."""
    rows = np.empty(count, np.int64)
    found = 0
    for row in range(count):
        for person in range(min(start + LANES, weights.shape[1]) - 1, start - 1, -1):
            if weights[row % len(weights), person] != 0:
                rows[found] = row
                found += 1
                break
    return rows[:found]


@kernel
def _hazards_at_centre(level: Array, weights: Array, start: int, rows: Array, out: Array) -> None:
    """Fill `out[each of rows, lane]` with that row's part of the cumulative hazard at the grid's centre."""
    # Unsigned, which spares the check for a negative index.
    first = np.uint64(start)
    lanes = np.uint64(min(LANES, level.shape[1] - start))
    for j, row in enumerate(rows):
        own = row % len(weights)
        for i in range(lanes):
            person = first + np.uint64(i)
            out[j, i] = weights[own, person] * _exp(level[row, person])


@kernel
def _hazard_factors(
    base: Array, exposure: Array, axes: Array, points: Array, start: int, rows: Array, out: Array, place: int
) -> None:
    """Fill `out[each of rows, place + node, lane]` with `base` times the hazard ratio of each of `points`.

    The points are symmetric about 0, so one exponential serves two of them.
    """
    size = len(axes)
    first = np.uint64(start)
    lanes = np.uint64(min(LANES, axes.shape[2] - start))
    shift = np.empty((size, LANES))
    exponent = np.empty(LANES)
    ratio = np.empty(LANES)
    for node in range(len(points) // 2):
        mirror = len(points) - 1 - node
        shift.fill(0.0)
        for axis in range(size):
            x = points[node, axis]
            if x != 0:
                for effect in range(size):
                    for i in range(lanes):
                        shift[effect, i] += x * axes[effect, axis, first + np.uint64(i)]
        for j, row in enumerate(rows):
            strength = exposure[0, row]
            for i in range(lanes):
                exponent[i] = strength * shift[0, i]
            for effect in range(1, size):
                strength = exposure[effect, row]
                for i in range(lanes):
                    exponent[i] += strength * shift[effect, i]
            for i in range(lanes):
                ratio[i] = _exp(exponent[i])
            # A loop that stores twice in one array is not vectorised.
            for i in range(lanes):
                out[j, place + node, i] = base[j, i] * ratio[i]
            for i in range(lanes):
                out[j, place + mirror, i] = base[j, i] / ratio[i]
    if len(points) % 2:
        for j in range(len(rows)):
            for i in range(lanes):
                out[j, place + len(points) // 2, i] = base[j, i]


@kernel
def _posterior(factor: Array, log_weights: Array, start: int, mass: Array, log_average: Array) -> None:
    """Fill `mass[outer node, inner node, lane]`, which sums to 1, and `log_average[person]`."""
    outer, inner, _ = mass.shape
    first = np.uint64(start)
    lanes = np.uint64(min(LANES, len(log_average) - start))
    largest = np.full(LANES, -np.inf)
    total = np.zeros(LANES)
    cumulative = np.empty(LANES)
    for a in range(outer):
        for b in range(inner):
            for i in range(lanes):
                cumulative[i] = 0.0
            for row in range(len(factor)):
                for i in range(lanes):
                    cumulative[i] += factor[row, a, i] * factor[row, outer + b, i]
            for i in range(lanes):
                person = first + np.uint64(i)
                # A part of a panel has some negative weights, and so may come out below zero.
                mass[a, b, i] = log_weights[a, person] + log_weights[outer + b, person] - abs(cumulative[i])
                largest[i] = max(largest[i], mass[a, b, i])
    for a in range(outer):
        for b in range(inner):
            for i in range(lanes):
                gap = mass[a, b, i] - largest[i]
                mass[a, b, i] = _exp(gap) if gap > -200 else 0.0
                total[i] += mass[a, b, i]
    for i in range(lanes):
        log_average[first + np.uint64(i)] = largest[i] + np.log(total[i])
        total[i] = 1 / total[i]
    for a in range(outer):
        for b in range(inner):
            for i in range(lanes):
                mass[a, b, i] *= total[i]


@kernel
def _moments(factor: Array, mass: Array, points: Array, start: int, rows: Array, out: Array) -> None:
    """Fill `out[:, row, person]`: the posterior mean of the row's hazard, and of it times each coordinate."""
    outer, inner, _ = mass.shape
    first = np.uint64(start)
    lanes = np.uint64(min(LANES, out.shape[2] - start))
    nodes, size = points.shape
    at_node = np.empty((nodes, mass.shape[2]))
    at_outer = np.empty(LANES)
    for j, row in enumerate(rows):
        for b in range(inner):
            for i in range(lanes):
                at_node[outer + b, i] = 0.0
        for a in range(outer):
            for i in range(lanes):
                at_outer[i] = 0.0
            for b in range(inner):
                for i in range(lanes):
                    hazard = mass[a, b, i] * factor[j, a, i] * factor[j, outer + b, i]
                    at_outer[i] += hazard
                    at_node[outer + b, i] += hazard
            for i in range(lanes):
                at_node[a, i] = at_outer[i]
        for b in range(inner):
            for i in range(lanes):
                out[0, row, first + np.uint64(i)] += at_node[outer + b, i]
        for low, high in ((0, outer), (outer, nodes)):
            for node in range(low, (low + high) // 2):
                mirror = low + high - 1 - node
                for axis in range(size):
                    x = points[node, axis]
                    if x != 0:
                        for i in range(lanes):
                            difference = at_node[node, i] - at_node[mirror, i]
                            out[1 + axis, row, first + np.uint64(i)] += x * difference


@kernel
def average_survival(
    level: Array,
    weights: Array,
    exposure: Array,
    axes: Array,
    points: Array,
    log_weights: Array,
    outer: int,
    log_average: Array,
    masses: Array,
    moments: Array,
) -> None:
    """Fill `log_average`, and `masses` and `moments` unless they are empty.

    At the node x, row j adds weights[j, i] exp(level[j, i] + exposure[:, j] . axes[:, :, i] . x) to person
    i's cumulative hazard. A row is a cause at a time, and causes may share their rows of `weights`. Each x
    is one of the first `outer` of `points` plus one of the others, and has the sum of their `log_weights`.
    """
    people = level.shape[1]
    width = min(LANES, people)
    factor = np.empty((len(level), len(points), width))
    at_centre = np.empty((len(level), width))
    ones = np.ones_like(at_centre)
    mass = np.empty((outer, len(points) - outer, width))
    for start in range(0, people, LANES):
        rows = _rows_at_risk(weights, len(level), start)
        _hazards_at_centre(level, weights, start, rows, at_centre)
        _hazard_factors(at_centre, exposure, axes, points[:outer], start, rows, factor, 0)
        _hazard_factors(ones, exposure, axes, points[outer:], start, rows, factor, outer)
        _posterior(factor[: len(rows)], log_weights, start, mass, log_average)
        if moments.size:
            _moments(factor, mass, points, start, rows, moments)
        for a in range(len(masses)):
            for b in range(mass.shape[1]):
                for i in range(min(LANES, people - start)):
                    masses[a, b, start + i] = mass[a, b, i]
