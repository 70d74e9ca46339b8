"""The scaled forward and backward passes, and Viterbi's."""

import math
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from sim.core.compiling import kernel
from sim.core.spec import Array

TERMS = 12
# A state that is less likely than this is impossible; its backward weight could overflow.
NEGLIGIBLE = 1e-280
# An unsigned index needs no test for counting from the end.
at = np.uint64


class Rows(NamedTuple):
    """A block of a timeline. A `unit` is a pattern of covariates, and a `tally` a cell, in one group."""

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
    depth, kinds = log_scales.shape[1], len(days) // (n * len(pace))
    marks, keep = tally.shape[1], probabilities.size > 0

    # These two are closures, not functions, because passing arrays costs more than the arithmetic.
    def forward(t: int, table: Array, m: int) -> float:
        """Multiply by one matrix, and rescale if need be; the log of what was taken out."""
        total = 0.0
        for j in range(n):
            value = 0.0
            for i in range(n):
                value += alphas[at(t), i] * table[at(m), i * n + j]
            alphas[at(t + 1), j] = value
            total += value
        scales[at(t)], taken = 1.0, 0.0
        if not 1e-20 < total < 1e20:
            scales[at(t)], taken = 1 / total, math.log(total)
            for j in range(n):
                alphas[at(t + 1), j] /= total
        return taken

    def backward(t: int, table: Array, m: int) -> None:
        """From the weights after step t to those before it. The first stay, rescaled, behind the second."""
        for j in range(n):
            beta[n + j] = beta[j] * scales[at(t)]
        for i in range(n):
            value = 0.0
            for j in range(n):
                value += table[at(m), i * n + j] * beta[n + j]
            beta[i] = value if alphas[at(t), i] > NEGLIGIBLE else 0.0

    for person in range(len(first) - 1):
        start, count = first[person], first[person + 1] - first[person]
        t, value = 0, 0.0
        for i in range(n):
            alphas[0, i] = initial[person, i]
        # The rows' own matrices do not wait on each other, so they are made first.
        for e in range(count):
            row = at(start + e)
            for j in range(n):
                weights[e, j] = 0.0 if marks else 1.0
            for m in range(marks):
                c, one, two = cell[tally[row, m]], statistics[row, m, 0], statistics[row, m, 1]
                for j in range(n):
                    weights[e, j] += (
                        coefficients[c, j, 0] + coefficients[c, j, 1] * one + coefficients[c, j, 2] * two
                    )
        for e in range(count if marks else 0):
            # Taking out the first state's density, where that is safe, saves an exponential.
            taken = weights[e, 0]
            for j in range(1, n):
                if weights[e, j] > taken + 30:
                    taken = weights[e, j]
            value += taken
            for j in range(n):
                same = j == 0 and weights[e, 0] == taken
                weights[e, j] = 1.0 if same else math.exp(max(weights[e, j] - taken, -300.0))
        for e in range(count):
            row = at(start + e)
            p, kind = pattern[unit[row]], code[row]
            if kinds:
                for ij in range(n * n):
                    entry = 0.0
                    for k in range(n):
                        entry += weights[e, k] * days[at((p * kinds + kind) * n + k), ij]
                    matrices[e, ij] = entry
                continue
            length = gap[row] * pace[p]
            rests[e] = rest = length - np.int64(length)
            value -= rest * shift[p]
            for j in range(n):
                weights[e, j] *= factors[p, kind, j]
            for i in range(n):
                for j in range(n):
                    entry = 0.0
                    for a in range(TERMS - 1, -1, -1):
                        entry = entry * rest + series[p, (i * n + j) * TERMS + a]
                    matrices[e, i * n + j] = entry * weights[e, j]

        for e in range(count):
            row = at(start + e)
            p = pattern[unit[row]]
            whole = np.int64(gap[row] * pace[p])
            while whole > 0:
                levels[at(t)] = b = min(trailing_zeros(whole), top[p])  # type: ignore[call-arg]
                whole -= 1 << b
                value += log_scales[p, at(b)] + forward(t, powers, p * depth + b)
                t += 1
            levels[at(t)] = -1
            value += forward(t, matrices, e)
            t += 1
            if keep:
                for j in range(n):
                    probabilities[0, row, j] = alphas[t, j]

        total = 0.0
        for j in range(n):
            total += alphas[t, j]
        values[person] = value + math.log(total)
        for j in range(n):
            beta[j] = 1 / total
        for back in range(count):
            e = count - 1 - back
            row = at(start + e)
            u, kind, rest = unit[row], code[row], rests[at(e)]
            p = pattern[u]
            t -= 1
            backward(t, matrices, e)
            for k in range(n):
                chance, weight = 0.0, weights[at(e), k]
                if kinds:
                    mine, shared = at((u * kinds + kind) * n + k), at((p * kinds + kind) * n + k)
                    for i in range(n):
                        for j in range(n):
                            slope = weight * alphas[at(t), i] * beta[n + j]
                            by_day[mine, i * n + j] += slope
                            chance += slope * days[shared, i * n + j]
                else:
                    for i in range(n):
                        slope = alphas[at(t), i] * beta[n + k]
                        chance += slope * matrices[at(e), i * n + k]
                        slope *= weight
                        for a in range(TERMS):
                            by_series[u, (i * n + k) * TERMS + a] += slope
                            slope *= rest
                    by_factor[u, kind, k] += chance
                beta[2 * n + k] = chance
            for m in range(marks):
                c, one, two = tally[row, m], statistics[row, m, 0], statistics[row, m, 1]
                for k in range(n):
                    chance = beta[2 * n + k]
                    tallies[c, k, 0] += chance
                    tallies[c, k, 1] += chance * one
                    tallies[c, k, 2] += chance * two
            if keep:
                for k in range(n):
                    probabilities[1, row, k] = beta[2 * n + k]
            while t > 0 and levels[at(t - 1)] >= 0:
                t -= 1
                b = levels[at(t)]
                backward(t, powers, p * depth + b)
                for i in range(n):
                    for j in range(n):
                        by_power[at(u * depth + b), i * n + j] += alphas[at(t), i] * beta[n + j]
        for i in range(n):
            by_initial[person, i] = beta[i]


@kernel
def spread(scores: Array, group: Array, row: Array, design: Array, slopes: Array, slots: Array) -> None:
    """Add derivatives by predictors to their groups' scores. A slot is a term, predictor and parameter."""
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
