"""The scaled forward and backward passes, and Viterbi's."""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sim.models.kernels import inline, kernel
from sim.models.spec import Array

TERMS = 12
# A state that is less likely than this is impossible; its backward weight could overflow.
NEGLIGIBLE = 1e-280


class Rows(NamedTuple):
    """A block of a timeline. A `unit` is a pattern of covariates, and a `tally` a mark's cell, in one group."""

    first: Array
    gap: Array
    code: Array
    unit: Array
    pattern: Array
    tally: Array
    cell: Array
    statistics: Array


class Steps(NamedTuple):
    """By pattern: short steps per unit of time, and flattened matrices. See `Matrices`."""

    pace: Array
    shift: Array
    top: Array
    log_scales: Array
    powers: Array
    series: Array
    factors: Array
    days: Array


class Tape(NamedTuple):
    """Room for what one person's backward pass needs of their forward pass."""

    alphas: Array
    scales: Array
    levels: Array
    matrices: Array
    weights: Array
    rests: Array
    beta: Array


class Slopes(NamedTuple):
    """The log-likelihood's derivatives: by unit for the parts of `Steps`, by tally, and by person."""

    powers: Array
    series: Array
    factors: Array
    days: Array
    tallies: Array
    initial: Array


@inline
def _forward(n: int, alphas: Array, scales: Array, t: int, matrices: Array, m: int) -> float:
    """Multiply by one matrix, and rescale if need be; the log of what was taken out."""
    total = 0.0
    for j in range(n):
        value = 0.0
        for i in range(n):
            value += alphas[t, i] * matrices[m, i * n + j]
        alphas[t + 1, j] = value
        total += value
    scales[t], taken = 1.0, 0.0
    if not 1e-20 < total < 1e20:
        scales[t], taken = 1 / total, math.log(total)
        for j in range(n):
            alphas[t + 1, j] /= total
    return taken


@inline
def _backward(n: int, beta: Array, alphas: Array, scale: float, t: int, matrices: Array, m: int) -> None:
    """From the weights after step t (row 0) to those before it; row 1 keeps the first, rescaled."""
    for j in range(n):
        beta[1, j] = beta[0, j] * scale
    for i in range(n):
        value = 0.0
        for j in range(n):
            value += matrices[m, i * n + j] * beta[1, j]
        beta[0, i] = value if alphas[t, i] > NEGLIGIBLE else 0.0


@kernel
def sweep(
    fixed: tuple[int, ...], rows: Rows, steps: Steps, coefficients: Array, initial: Array, tape: Tape,
    values: Array, slopes: Slopes, probabilities: Array,
) -> None:  # fmt: skip
    """Each person's log-likelihood, into `values`, and its derivatives, into `slopes`.

    If `probabilities` has rows, it gets the forward weights after each row and the smoothed probabilities
    at its contact. A non-empty `fixed` has an item for each state, so that the compiler can unroll the loops.
    """
    first, gap, code, unit, pattern, tally, cell, statistics = rows
    pace, shift, top, log_scales, powers, series, factors, days = steps
    alphas, scales, levels, matrices, weights, rests, beta = tape
    by_power, by_series, by_factor, by_day, tallies, by_initial = slopes
    n = len(fixed) if len(fixed) else initial.shape[1]
    depth, kinds, marks, keep = (
        log_scales.shape[1],
        len(days) // (n * len(pace)),
        tally.shape[1],
        probabilities.size > 0,
    )
    for person in range(len(first) - 1):
        start, count = first[person], first[person + 1] - first[person]
        t, value = 0, 0.0
        for i in range(n):
            alphas[0, i] = initial[person, i]
        for e in range(count):
            row = np.uint64(start + e)
            p, kind = pattern[unit[row]], code[row]
            length = gap[row] * pace[p]
            whole = np.int64(length)
            rests[e] = rest = length - whole
            value -= rest * shift[p]

            best = -np.inf
            for j in range(n):
                density = 0.0
                for m in range(marks):
                    c = cell[tally[row, m]]
                    density += coefficients[c, j, 0] + coefficients[c, j, 1] * statistics[row, m, 0]
                    density += coefficients[c, j, 2] * statistics[row, m, 1]
                weights[e, j], best = density, max(best, density)
            # Taking out the first state's density, where that is safe, saves an exponential.
            taken = weights[e, 0] if best - weights[e, 0] < 40 else best
            value += taken
            for j in range(n):
                same = marks == 0 or (j == 0 and weights[e, 0] == taken)
                weights[e, j] = 1.0 if same else math.exp(max(weights[e, j] - taken, -300.0))

            if kinds:
                for ij in range(n * n):
                    entry = 0.0
                    for k in range(n):
                        entry += weights[e, k] * days[np.uint64((p * kinds + kind) * n + k), ij]
                    matrices[e, ij] = entry
            else:
                for j in range(n):
                    weights[e, j] *= factors[p, kind, j]
                    for i in range(n):
                        even = odd = 0.0
                        for a in range(TERMS - 2, -1, -2):
                            even = even * (rest * rest) + series[p, i * n + j, a]
                            odd = odd * (rest * rest) + series[p, i * n + j, a + 1]
                        matrices[e, i * n + j] = (even + odd * rest) * weights[e, j]

            while whole > 0:
                levels[t] = b = min(trailing_zeros(whole), top[p])
                whole -= 1 << b
                value += log_scales[p, b] + _forward(n, alphas, scales, t, powers, np.uint64(p * depth + b))
                t += 1
            levels[t] = -1
            value += _forward(n, alphas, scales, t, matrices, e)
            t += 1
            if keep:
                for j in range(n):
                    probabilities[0, row, j] = alphas[t, j]

        total = 0.0
        for j in range(n):
            total += alphas[t, j]
        values[person] = value + math.log(total)
        for j in range(n):
            beta[0, j] = 1 / total
        for e in range(count - 1, -1, -1):
            row = np.uint64(start + e)
            u, kind, rest = unit[row], code[row], rests[e]
            p = pattern[u]
            t -= 1
            _backward(n, beta, alphas, scales[t], t, matrices, e)
            for k in range(n):
                chance = 0.0
                if kinds:
                    mine, shared = (
                        np.uint64((u * kinds + kind) * n + k),
                        np.uint64((p * kinds + kind) * n + k),
                    )
                    for i in range(n):
                        for j in range(n):
                            slope = weights[e, k] * alphas[t, i] * beta[1, j]
                            by_day[mine, i * n + j] += slope
                            chance += slope * days[shared, i * n + j]
                else:
                    for i in range(n):
                        chance += alphas[t, i] * matrices[e, i * n + k] * beta[1, k]
                        slope = alphas[t, i] * weights[e, k] * beta[1, k]
                        for a in range(TERMS):
                            by_series[u, i * n + k, a] += slope
                            slope *= rest
                    by_factor[u, kind, k] += chance
                for m in range(marks):
                    c = tally[row, m]
                    tallies[c, k, 0] += chance
                    tallies[c, k, 1] += chance * statistics[row, m, 0]
                    tallies[c, k, 2] += chance * statistics[row, m, 1]
                if keep:
                    probabilities[1, row, k] = chance
            while t > 0 and levels[t - 1] >= 0:
                t -= 1
                mine, shared = np.uint64(u * depth + levels[t]), np.uint64(p * depth + levels[t])
                _backward(n, beta, alphas, scales[t], t, powers, shared)
                for i in range(n):
                    for j in range(n):
                        by_power[mine, i * n + j] += alphas[t, i] * beta[1, j]
        for i in range(n):
            by_initial[person, i] = beta[0, i]


@kernel
def spread(scores: Array, group: Array, row: Array, design: Array, slopes: Array, slots: Array) -> None:
    """Add derivatives by predictors to their groups' scores. A slot is a term, a predictor and a parameter."""
    for u in range(len(group)):
        for s in range(len(slots)):
            scores[group[u], slots[s, 2]] += design[row[u], slots[s, 0]] * slopes[u, slots[s, 1]]


@kernel
def viterbi(logs: Array, came_from: Array, path: Array) -> None:
    """The likeliest state after each of a chain of log matrices, which is overwritten. It ends in state 0."""
    count, n = came_from.shape
    for s in range(1, count):
        for j in range(n):
            best = 0
            for i in range(1, n):
                if logs[s - 1, 0, i] + logs[s, i, j] > logs[s - 1, 0, best] + logs[s, best, j]:
                    best = i
            came_from[s, j], logs[s, 0, j] = best, logs[s - 1, 0, best] + logs[s, best, j]
    path[count - 1] = 0
    for s in range(count - 1, 0, -1):
        path[s - 1] = came_from[s, path[s]]
