"""The phase-type log-likelihood and each stay's score, compiled.

A *state* has a block for each phase: the chance of being in it, and then that chance's derivatives by each
phase's total rate, by each rate between phases, and by each entry hazard. Patients with the same covariates
form a group, whose state moves along their sorted stays. Time is cut into cells. Within a cell the state
moves by uniformisation; between cells by repeated squares of a cell's transition matrix, so that stiff rates
cost only their logarithm. No eigenvalue is needed.
"""

import math
from typing import NamedTuple

import numpy as np

from estimators.core.stay_observations import CENSORED, ENDED, POINT, RAMP, TRIANGLE, Observations
from sim.core.compiling import inline, kernel
from sim.core.spec import Array

MOST_JUMPS = 64
MOST_TERMS = 200
MOST_SQUARES = 48


class Wiring(NamedTuple):
    """A structure as arrays. Its intensities are the routes' rates, and then the entry hazards."""

    phases: int
    internal: int
    """How many of the routes, at the front, lead to another phase."""
    routes: Array
    """Source phase, and target phase or exit."""
    hazards: Array
    """Case and phase, in the order in which they take their patients."""
    rest: Array
    """For each case, the phase that takes those whom the hazards leave."""
    floor: Array
    """Parameter j sets intensity j to `floor[j] * expm1(x[j])`: a logarithm, but zero can be reached."""
    ties: Array
    """Each (parameter, intensity, column) multiplies that intensity by exp(parameter * covariate)."""


def group_starts(data: Observations) -> Array:
    """The rows that start a run of rising times with one kind of patient and window, and then the end."""
    is_new = (np.diff(data.case) != 0) | (np.diff(data.window) != 0) | (np.diff(data.time) < 0)
    is_new |= np.any(np.diff(data.covariates, axis=0) != 0, axis=1)
    return np.concatenate([[0], np.flatnonzero(is_new) + 1, [len(data.time)]])


@inline
def _scale(result: Array, values: Array, factor: float) -> None:
    for d in range(len(values)):
        result[d] = values[d] * factor


@inline
def _poisson(weights: Array, mean: float, fewest: int) -> int:
    """Fills in the Poisson weights that matter, and returns their number, which is a multiple of four."""
    weights[0] = math.exp(-mean)
    n = 1
    while n < fewest or n <= mean or weights[n - 1] > 1e-14 or n % 4:
        weights[n] = weights[n - 1] * (mean / n)
        n += 1
    return n


@kernel
def _mix(
    result: Array, powers: Array, known: int, weights: Array, terms: int, chain: Array, moves: Array
) -> int:
    """`result` is the weighted sum of the states after 0, 1, ... jumps, of which `known` are in `powers`."""
    phases = len(chain) - len(moves) - 1
    size = len(result)
    block = size // phases
    for n in range(known, terms):
        # Unsigned indices spare the check for a negative one, which would stop the loops vectorising.
        for i in range(phases):
            stay = chain[i]
            at = np.uint64(i * block)
            for d in range(np.uint64(block)):
                powers[n, at + d] = stay * powers[n - 1, at + d]
            powers[n, i * block + 1 + i] -= chain[-1] * powers[n - 1, at]
        for e in range(len(moves)):
            move = chain[phases + e]
            source = np.uint64(moves[e, 0] * block)
            target = np.uint64(moves[e, 1] * block)
            for d in range(np.uint64(block)):
                powers[n, target + d] += move * powers[n - 1, source + d]
            powers[n, moves[e, 1] * block + 1 + phases + e] += chain[-1] * powers[n - 1, source]
    for d in range(size):
        result[d] = 0
    for n in range(terms // 4):
        first, second, third, fourth = (
            weights[4 * n],
            weights[4 * n + 1],
            weights[4 * n + 2],
            weights[4 * n + 3],
        )
        for d in range(size):
            result[d] += (
                first * powers[4 * n, d]
                + second * powers[4 * n + 1, d]
                + third * powers[4 * n + 2, d]
                + fourth * powers[4 * n + 3, d]
            )
    return max(known, terms)


@kernel
def _multiply(result: Array, state: Array, matrix: Array) -> float:
    """`result` is the state times a transition matrix, by the product rule. Returns its total chance."""
    phases = len(matrix)
    block = len(state) // phases
    mass = 0.0
    for j in range(phases):
        for d in range(block):
            total = 0.0
            for i in range(phases):
                total += state[i * block + d] * matrix[i, j * block]
                total += state[i * block] * matrix[i, j * block + d]
            result[j * block + d] = total if d else total / 2
        mass += result[j * block]
    return mass


@inline
def _apply_effects(multiplier: Array, x: Array, ties: Array, covariates: Array, row: int) -> None:
    """What one row's covariates multiply each intensity by."""
    for j in range(len(multiplier)):
        multiplier[j] = 0
    for t in range(len(ties)):
        multiplier[ties[t, 1]] += x[ties[t, 0]] * covariates[row, ties[t, 2]]
    for j in range(len(multiplier)):
        multiplier[j] = math.exp(multiplier[j]) if multiplier[j] else 1.0


@inline
def _uniformise(chain: Array, rate: Array, routes: Array, phases: int) -> float:
    """`chain` is the chances of staying, those of each move, and the mean time between jumps.

    Returns the rate of jumps, which is that of the fastest phase.
    """
    fastest = 1e-12
    for i in range(phases):
        chain[i] = 0
    for e in range(len(routes)):
        chain[routes[e, 0]] += rate[e]
        fastest = max(fastest, chain[routes[e, 0]])
    for i in range(phases):
        chain[i] = 1 - chain[i] / fastest
    for e in range(len(chain) - phases - 1):
        chain[phases + e] = rate[e] / fastest
    chain[-1] = 1 / fastest
    return fastest


@inline
def _enter(state: Array, rate: Array, hazards: Array, rest: int, case: int, phases: int) -> None:
    """The state at admission: each of the case's hazards takes its share, and phase `rest` the others."""
    block = len(state) // phases
    for d in range(len(state)):
        state[d] = 0
    left = 1.0
    for h in range(len(hazards) + 1):
        if h == len(hazards):
            at = rest * block
            passed = 0.0
        elif hazards[h, 0] == case:
            at = hazards[h, 1] * block
            passed = left * math.exp(-rate[len(rate) - len(hazards) + h])
        else:
            continue
        state[at] = left - passed
        left = passed
        for earlier in range(min(h + 1, len(hazards))):
            if hazards[earlier, 0] == case:
                state[at + block - len(hazards) + earlier] = passed if earlier == h else -state[at]


@inline
def _integrate(weights: Array, terms: int, fastest: float) -> None:
    """Turns the weights of the state at a time into those of its integral up to that time."""
    tail = 0.0
    for n in range(terms - 1, -1, -1):
        weight = weights[n]
        weights[n] = tail / fastest
        tail += weight


@inline
def _first_square(
    squares: Array, powers: Array, weights: Array, terms: int, chain: Array, moves: Array
) -> None:
    """The transition matrix of one cell, whose Poisson `weights` are given."""
    phases = squares.shape[1]
    for i in range(phases):
        _scale(powers[0], powers[0], 0.0)
        powers[0, i * (squares.shape[2] // phases)] = 1.0
        _mix(squares[0, i], powers, min(phases, 1), weights, terms, chain, moves)


@inline
def _next_square(squares: Array, log_scales: Array, level: int) -> None:
    """The square of the matrix below `level`, scaled so that it does not underflow."""
    mass = 0.0
    for i in range(squares.shape[1]):
        mass = max(mass, _multiply(squares[level, i], squares[level - 1, i], squares[level - 1]))
    for i in range(squares.shape[1]):
        _scale(squares[level, i], squares[level, i], 1 / mass)
    log_scales[level] = 2 * log_scales[level - 1] + math.log(mass)


@kernel
def _integrate_window(
    state: Array,
    window: int,
    width: float,
    chain: Array,
    moves: Array,
    powers: Array,
    weights: Array,
    squares: Array,
    log_scales: Array,
) -> None:
    """Replaces the state by its integral over a window, which commutes with moving on and so is done once.

    A window of many jumps is integrated over a short step, which is then doubled until it fills the width.
    """
    phases = squares.shape[1]
    fastest = 1 / chain[-1]
    doublings = 0
    step = width
    while fastest * step > MOST_JUMPS:
        step /= 2
        doublings += 1
    if doublings:
        _first_square(squares, powers, weights, _poisson(weights, fastest * step, phases + 3), chain, moves)
    for level in range(1, doublings):
        _next_square(squares, log_scales, level)
    twice = np.zeros(len(state))
    moved = np.zeros(len(state))
    for _ in range(2 if window == TRIANGLE else 1):
        terms = _poisson(weights, fastest * step, phases + 5)
        _integrate(weights, terms, fastest)
        _scale(powers[0], state, 1.0)
        # Not a literal 1, for which numba would compile `_mix` a second time.
        known = _mix(state, powers, min(phases, 1), weights, terms, chain, moves)
        if window == RAMP:
            _integrate(weights, terms, fastest)
            _mix(twice, powers, known, weights, terms, chain, moves)
        for level in range(doublings):
            factor = math.exp(log_scales[level])
            if window == RAMP:
                _multiply(moved, twice, squares[level])
                for d in range(len(state)):
                    twice[d] += step * 2.0**level * state[d] + factor * moved[d]
            _multiply(moved, state, squares[level])
            for d in range(len(state)):
                state[d] += factor * moved[d]
    if window == RAMP:
        _scale(state, twice, 1.0)


@inline
def _outcome_chance(
    by_rate: Array, state: Array, outcome: int, rate: Array, routes: Array, ends: Array, sums: Array
) -> float:
    """The density of an exit, or the chance of still being in. `by_rate` gets its logarithm's derivatives."""
    phases = len(ends)
    block = len(sums)
    hazards = len(rate) - len(routes)
    internal = block - hazards - phases - 1
    for i in range(phases):
        ends[i] = outcome <= CENSORED
    for e in range(internal, len(routes)):
        if routes[e, 1] == outcome:
            ends[routes[e, 0]] = rate[e]
    for d in range(block):
        total = 0.0
        for i in range(phases):
            total += ends[i] * state[i * block + d]
        sums[d] = total
    for e in range(len(routes)):
        direct = 0.0
        if e < internal:
            direct = sums[1 + phases + e]
        elif routes[e, 1] == outcome:
            direct = state[routes[e, 0] * block]
        by_rate[e] = (sums[1 + routes[e, 0]] + direct) / sums[0]
    for h in range(hazards):
        by_rate[len(routes) + h] = sums[block - hazards + h] / sums[0]
    return float(sums[0])


@inline
def _add_score(gradient: Array, information: Array, own: Array, weight: float) -> None:
    for j in range(len(own)):
        gradient[j] += weight * own[j]
        weighted = abs(weight) * own[j]
        for other in range(j + 1):
            information[j, other] += weighted * own[other]


@kernel
def score(x: Array, data: Observations, first: Array, wiring: Wiring) -> tuple[float, Array, Array]:
    """The log-likelihood, its gradient, and the summed outer products of the stays' scores.

    Group g has the rows from `first[g]` to `first[g + 1]`.
    """
    time, window, outcome, weight, case, covariates, width = data
    phases, internal, routes, hazards, rest, floor, ties = wiring
    moves = routes[:internal]
    block = 1 + phases + internal + len(hazards)
    state = np.zeros(phases * block)
    moved = np.zeros(phases * block)
    powers = np.empty((MOST_TERMS, phases * block))
    powers[0] = 0
    squares = np.empty((MOST_SQUARES, phases, phases * block))
    log_scales = np.zeros(MOST_SQUARES)
    weights = np.zeros(MOST_TERMS)
    chain = np.zeros(phases + internal + 1)
    ends = np.zeros(phases)
    sums = np.zeros(block)
    base = np.zeros(len(floor))
    multiplier = np.zeros(len(floor))
    rate = np.zeros(len(floor))
    by_rate = np.zeros(len(floor))
    own = np.zeros(len(x))
    value = 0.0
    gradient = np.zeros(len(x))
    information = np.zeros((len(x), len(x)))
    for j in range(len(floor)):
        base[j] = floor[j] * math.expm1(x[j])

    for g in range(len(first) - 1):
        start = first[g]
        _apply_effects(multiplier, x, ties, covariates, start)
        for j in range(len(floor)):
            rate[j] = base[j] * multiplier[j]
        fastest = _uniformise(chain, rate, routes, phases)
        if not fastest * (time[first[g + 1] - 1] + width) < 2.0**MOST_SQUARES:
            return -math.inf, gradient, information
        _enter(state, rate, hazards, rest[case[start]], case[start], phases)

        if window[start] != POINT:
            _integrate_window(state, window[start], width, chain, moves, powers, weights, squares, log_scales)

        # Short cells make each stay cheap, and long ones spare a small group the squaring.
        jumps = min(max(256 / (first[g + 1] - start), 1.0), 32.0)
        cell = known_squares = known_powers = 0
        log_scale = 0.0
        for row in range(start, first[g + 1]):
            steps = int(time[row] * fastest / jumps) - cell
            cell += steps
            level = 0
            while steps:
                if known_squares == 0:
                    _first_square(
                        squares, powers, weights, _poisson(weights, jumps, phases + 3), chain, moves
                    )
                elif level == known_squares:
                    _next_square(squares, log_scales, level)
                known_squares = max(known_squares, level + 1)
                if steps & 1:
                    mass = _multiply(moved, state, squares[level])
                    _scale(state, moved, 1 / mass)
                    log_scale += log_scales[level] + math.log(mass)
                steps >>= 1
                level += 1
                known_powers = 0
            if not known_powers:
                _scale(powers[0], state, 1.0)
            terms = _poisson(weights, max(time[row] * fastest - cell * jumps, 0.0), phases + 3)
            known_powers = _mix(moved, powers, max(known_powers, 1), weights, terms, chain, moves)

            chance = _outcome_chance(by_rate, moved, outcome[row], rate, routes, ends, sums)
            log_chance = math.log(chance) + log_scale
            if outcome[row] == ENDED:
                _scale(by_rate, by_rate, -1 / math.expm1(-log_chance))
                log_chance = math.log(-math.expm1(log_chance))
            if not log_chance > -math.inf:
                return -math.inf, gradient, information
            for j in range(len(x)):
                own[j] = by_rate[j] * multiplier[j] * (base[j] + floor[j]) if j < len(floor) else 0.0
            for t in range(len(ties)):
                own[ties[t, 0]] += by_rate[ties[t, 1]] * rate[ties[t, 1]] * covariates[start, ties[t, 2]]
            value += weight[row] * log_chance
            _add_score(gradient, information, own, weight[row])
    for j in range(len(x)):
        for other in range(j):
            information[other, j] = information[j, other]
    return value, gradient, information
