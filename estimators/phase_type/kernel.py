"""The phase-type log-likelihood and each stay's score, compiled.

A *state* holds, for each phase, the chance of being in it, and then its derivatives: by each phase's
total rate, by each rate between phases, and by each entry hazard. Patients with the same covariates form a
group, whose state moves along their sorted stays. Within a cell of time it moves by uniformisation; between
cells by a ladder of squared matrices, so that stiff rates cost only their logarithm. No eigenvalue is needed.
"""

import math
from typing import NamedTuple

import numpy as np

from sim.core.compiling import inline, kernel
from sim.core.spec import Array

# How a recorded stay is spread over the true time that follows `time`.
POINT, UNIFORM, TRIANGLE, RAMP = range(4)
CENSORED = -1
MOST_JUMPS, MOST_TERMS, LEVELS = 600, 900, 48


class Sample(NamedTuple):
    """Distinct stays, sorted by group and time. Group g has rows `first[g]` to `first[g + 1]`."""

    time: Array
    outcome: Array
    weight: Array
    first: Array
    window: Array
    case: Array
    covariates: Array
    width: float


class Wiring(NamedTuple):
    """Intensities are the routes' rates (those between phases first), and then the entry hazards.

    Parameter j sets intensity j to `floor[j] * expm1(x[j])`: its logarithm, except that zero can be reached.
    A tie (parameter, intensity, column) multiplies that intensity by exp(parameter * covariate).
    """

    phases: int
    internal: int
    routes: Array
    """Source phase, and target phase or exit."""
    hazards: Array
    """Case and phase, in the order in which they take their patients."""
    rest: Array
    floor: Array
    ties: Array


@inline
def _poisson(weights: Array, mean: float, fewest: int) -> int:
    """Fills in the Poisson weights that matter, and returns their number, which is a multiple of four."""
    weights[0], n = math.exp(-mean), 1
    while n < fewest or n <= mean or weights[n - 1] > 1e-14 or n % 4:
        weights[n] = weights[n - 1] * (mean / n)
        n += 1
    return n


@kernel
def _mix(
    result: Array, powers: Array, known: int, weights: Array, terms: int, chain: Array, moves: Array
) -> int:
    """`result` is the weighted sum of the states after 0, 1, ... jumps, of which `known` are in `powers`."""
    phases, size = len(chain) - len(moves) - 1, len(result)
    width = size // phases
    for n in range(known, terms):
        for i in range(phases):
            stay, at = chain[i], np.uint64(i * width)
            for d in range(np.uint64(width)):
                powers[n, at + d] = stay * powers[n - 1, at + d]
            powers[n, i * width + 1 + i] -= chain[-1] * powers[n - 1, at]
        for e in range(len(moves)):
            move = chain[phases + e]
            source, target = np.uint64(moves[e, 0] * width), np.uint64(moves[e, 1] * width)
            for d in range(np.uint64(width)):
                powers[n, target + d] += move * powers[n - 1, source + d]
            powers[n, moves[e, 1] * width + 1 + phases + e] += chain[-1] * powers[n - 1, source]
    for d in range(size):
        result[d] = 0
    for n in range(terms // 4):
        a, b, c, f = weights[4 * n], weights[4 * n + 1], weights[4 * n + 2], weights[4 * n + 3]
        for d in range(size):
            result[d] += (
                a * powers[4 * n, d]
                + b * powers[4 * n + 1, d]
                + c * powers[4 * n + 2, d]
                + f * powers[4 * n + 3, d]
            )
    return max(known, terms)


@kernel
def _through(result: Array, state: Array, rung: Array) -> float:
    """`result` is the state after one rung of the ladder, by the product rule. Returns its mass."""
    phases = len(rung)
    width, mass = len(state) // phases, 0.0
    for j in range(phases):
        for d in range(width):
            total = 0.0
            for i in range(phases):
                total += state[i * width + d] * rung[i, j * width] + state[i * width] * rung[i, j * width + d]
            result[j * width + d] = total if d else total / 2
        mass += result[j * width]
    return mass


@inline
def _scale(result: Array, values: Array, factor: float) -> None:
    for d in range(len(values)):
        result[d] = values[d] * factor


@kernel
def score(x: Array, sample: Sample, wiring: Wiring) -> tuple[float, Array, Array]:
    """The log-likelihood, its gradient, and the summed outer products of the stays' scores."""
    phases, internal, routes, hazards, rest, floor, ties = wiring
    time, outcome, weight, first, window, case, covariates, span = sample
    entries, moves = 1 + phases + internal, routes[:internal]
    # Not a literal 1, for which numba would compile `_mix` a second time.
    width, start_only = entries + len(hazards), min(phases, 1)
    state, moved, powers = (
        np.zeros(phases * width),
        np.zeros(phases * width),
        np.empty((MOST_TERMS, phases * width)),
    )
    ladder, ladder_log = np.empty((LEVELS, phases, phases * width)), np.zeros(LEVELS)
    weights, chain, ends = np.zeros(MOST_TERMS), np.zeros(entries), np.zeros(phases)
    base, multiplier, rate = np.zeros(len(floor)), np.zeros(len(floor)), np.zeros(len(floor))
    slopes, by_rate, own = np.zeros(width), np.zeros(len(floor)), np.zeros(len(x))
    value, gradient, information = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
    for j in range(len(floor)):
        base[j] = floor[j] * math.expm1(x[j])

    for g in range(len(window)):
        for j in range(len(floor)):
            multiplier[j] = 0
        for t in range(len(ties)):
            multiplier[ties[t, 1]] += x[ties[t, 0]] * covariates[g, ties[t, 2]]
        for j in range(len(floor)):
            multiplier[j] = math.exp(multiplier[j]) if multiplier[j] else 1.0
            rate[j] = base[j] * multiplier[j]

        # The uniformised chain: chances of staying, chances of each move, and the mean time between jumps.
        fastest = 1e-12
        for i in range(phases):
            chain[i] = 0
        for e in range(len(routes)):
            chain[routes[e, 0]] += rate[e]
            fastest = max(fastest, chain[routes[e, 0]])
        for i in range(phases):
            chain[i] = 1 - chain[i] / fastest
        for e in range(internal):
            chain[phases + e] = rate[e] / fastest
        chain[-1] = 1 / fastest
        too_fast = window[g] != POINT and fastest * span > MOST_JUMPS
        if too_fast or not fastest * time[first[g + 1] - 1] < 2.0**LEVELS:
            return -math.inf, gradient, information

        for d in range(len(state)):
            state[d] = 0
        left = 1.0
        for h in range(len(hazards) + 1):
            if h == len(hazards) or hazards[h, 0] == case[g]:
                at = (rest[case[g]] if h == len(hazards) else hazards[h, 1]) * width
                passed = 0.0 if h == len(hazards) else left * math.exp(-rate[len(routes) + h])
                state[at], left = left - passed, passed
                for earlier in range(min(h + 1, len(hazards))):
                    if hazards[earlier, 0] == case[g]:
                        state[at + entries + earlier] = passed if earlier == h else -state[at]

        # Integrating over the window commutes with moving on, so it is done once, at the start.
        for _ in range(2 if window[g] == TRIANGLE else min(window[g], 1)):
            terms = _poisson(weights, fastest * span, phases + 5)
            for _ in range(2 if window[g] == RAMP else 1):
                tail = 0.0
                for n in range(terms - 1, -1, -1):
                    tail, weights[n] = tail + weights[n], tail / fastest
            _scale(powers[0], state, 1.0)
            _mix(state, powers, start_only, weights, terms, chain, moves)

        # Short cells make each stay cheap, and long ones spare a small group the ladder.
        jumps = min(max(256 / (first[g + 1] - first[g]), 1.0), 32.0)
        cell, levels, known, log_scale = 0, 0, 0, 0.0
        for row in range(first[g], first[g + 1]):
            steps, level = int(time[row] * fastest / jumps) - cell, 0
            cell += steps
            while steps:
                if level == levels:
                    mass = 0.0
                    for i in range(phases):
                        if level == 0:
                            _scale(powers[0], state, 0.0)
                            powers[0, i * width], mass = 1.0, 1.0
                            _mix(
                                ladder[0, i],
                                powers,
                                1,
                                weights,
                                _poisson(weights, jumps, phases + 3),
                                chain,
                                moves,
                            )
                        else:
                            mass = max(
                                mass, _through(ladder[level, i], ladder[level - 1, i], ladder[level - 1])
                            )
                    for i in range(phases):
                        _scale(ladder[level, i], ladder[level, i], 1 / mass)
                    ladder_log[level] = 2 * ladder_log[level - 1] + math.log(mass) if level else 0.0
                    levels += 1
                if steps & 1:
                    mass = _through(moved, state, ladder[level])
                    _scale(state, moved, 1 / mass)
                    log_scale += ladder_log[level] + math.log(mass)
                steps, level, known = steps >> 1, level + 1, 0
            if not known:
                _scale(powers[0], state, 1.0)
            terms = _poisson(weights, max(time[row] * fastest - cell * jumps, 0.0), phases + 3)
            known = _mix(moved, powers, max(known, 1), weights, terms, chain, moves)

            for i in range(phases):
                ends[i] = outcome[row] == CENSORED
            for e in range(internal, len(routes)):
                if routes[e, 1] == outcome[row]:
                    ends[routes[e, 0]] = rate[e]
            for d in range(width):
                total = 0.0
                for i in range(phases):
                    total += ends[i] * moved[i * width + d]
                slopes[d] = total
            if not slopes[0] > 0:
                return -math.inf, gradient, information
            for e in range(len(routes)):
                direct = slopes[1 + phases + e] if e < internal else 0.0
                if e >= internal and routes[e, 1] == outcome[row]:
                    direct = moved[routes[e, 0] * width]
                by_rate[e] = (slopes[1 + routes[e, 0]] + direct) / slopes[0]
            for h in range(len(hazards)):
                by_rate[len(routes) + h] = slopes[entries + h] / slopes[0]
            for j in range(len(x)):
                own[j] = by_rate[j] * multiplier[j] * (base[j] + floor[j]) if j < len(floor) else 0.0
            for t in range(len(ties)):
                own[ties[t, 0]] += by_rate[ties[t, 1]] * rate[ties[t, 1]] * covariates[g, ties[t, 2]]
            value += weight[row] * (math.log(slopes[0]) + log_scale)
            for j in range(len(x)):
                weighted = weight[row] * own[j]
                gradient[j] += weighted
                for other in range(j + 1):
                    information[j, other] += weighted * own[other]
    for j in range(len(x)):
        for other in range(j):
            information[other, j] = information[j, other]
    return value, gradient, information
