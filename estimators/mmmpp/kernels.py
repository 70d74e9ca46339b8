"""The scaled forward and backward passes over each person's rows, at each of their nodes; and Viterbi's.

A node is one value of a person's frailty, and has matrices of its own. Without frailty everyone has one.
`fixed` has an item for each state, or none: with items, the compiler can unroll the loops.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from estimators.mmmpp.kernel_arrays import BlockRows, MatrixSlopes, NodeIndex, StepMatrices, SweepOutput, Tape
from sim.core.compiling import borrowing_kernel, kernel
from sim.core.spec import Array

PAUSE, CONTACT, DEATH, CONTACT_AND_DEATH = range(4)
"""What ends a row."""
TERMS = 12
"""Of the series for the exponential over a short step."""
ROW_STEP = -1
"""On the tape, in place of a power of two: the step is a row's own matrix."""
IMPOSSIBLE = 1e-280
"""A state less likely than this is taken to be impossible, since its backward weight could overflow."""
NEGLIGIBLE_NODE = 1e-14

Fixed = tuple[int, ...]
# An unsigned index needs no test for counting from the end.
at = np.uint64


@borrowing_kernel
def _mark_densities(
    fixed: Fixed, rows: BlockRows, coefficients: Array, densities: Array, person: int
) -> float:
    """The marks' densities on a person's rows, each row divided by a constant. Returns the log of those."""
    n = len(fixed) if len(fixed) else densities.shape[1]
    start = rows.first[person]
    count = rows.first[person + 1] - start
    marks = rows.tally.shape[1]
    for e in range(count):
        row = at(start + e)
        for j in range(n):
            densities[e, j] = 0.0 if marks else 1.0
        for m in range(marks):
            c = rows.cell[rows.tally[row, m]]
            for j in range(n):
                linear = coefficients[c, j, 1] * rows.statistics[row, m, 0]
                linear += coefficients[c, j, 2] * rows.statistics[row, m, 1]
                densities[e, j] += coefficients[c, j, 0] + linear
    if not marks:
        return 0.0
    total = 0.0
    for e in range(count):
        # Dividing by the first state's density, where that is safe, saves an exponential.
        divisor = densities[e, 0]
        for j in range(1, n):
            if densities[e, j] > divisor + 30:
                divisor = densities[e, j]
        total += divisor
        for j in range(n):
            same = j == 0 and densities[e, 0] == divisor
            densities[e, j] = 1.0 if same else math.exp(max(densities[e, j] - divisor, -300.0))
    return total


@borrowing_kernel
def _day_matrix(
    n: int, steps: StepMatrices, tape: Tape, r: int, code: int, factor: float, e: int, m: int
) -> None:
    """The matrix of a day with a contact or a death. A calendar `factor` rescales the chance of contact."""
    for k in range(n):
        weight = tape.densities[at(e), k]
        elasticity = 0.0
        rate = steps.event_rates[r, CONTACT, k]
        if factor != 1 and code != DEATH and rate > 0:
            usual = steps.day_chances[r, k]
            today = -math.expm1(-rate * factor)
            weight *= today / usual
            elasticity = rate * (factor * (1 - today) / max(today, IMPOSSIBLE) - (1 - usual) / usual)
        tape.weights[at(m), k] = weight
        tape.elasticities[at(m), k] = elasticity
    for ij in range(n * n):
        entry = 0.0
        for k in range(n):
            entry += tape.weights[at(m), k] * steps.days[r, at((code - 1) * n + k), ij]
        tape.matrices[at(m), ij] = entry


@borrowing_kernel
def _row_matrices(
    fixed: Fixed,
    rows: BlockRows,
    nodes: NodeIndex,
    steps: StepMatrices,
    tape: Tape,
    person: int,
    node: int,
    m0: int,
) -> float:
    """Each row's own matrix, from row `m0` of the tape on. Returns the log of their omitted factors."""
    n = len(fixed) if len(fixed) else tape.alphas.shape[1]
    start = rows.first[person]
    total = 0.0
    for e in range(rows.first[person + 1] - start):
        row = at(start + e)
        m = at(m0 + e)
        r = nodes.rates[at(nodes.first_slot[rows.unit[row]] + node)]
        code = rows.code[row]
        if steps.days.shape[1] and code != PAUSE:
            factor = rows.day_factor[row] if len(rows.day_factor) else 1.0
            _day_matrix(n, steps, tape, r, code, factor, e, m0 + e)
            continue
        length = rows.wait[row] * steps.pace[r]
        fraction = length - np.int64(length)
        tape.fractions[m] = fraction
        total -= fraction * steps.shift[r]
        for j in range(n):
            tape.weights[m, j] = tape.densities[e, j] * steps.event_rates[r, code, j]
        for i in range(n):
            for j in range(n):
                entry = 0.0
                for a in range(TERMS - 1, -1, -1):
                    entry = entry * fraction + steps.series[r, (i * n + j) * TERMS + a]
                tape.matrices[m, i * n + j] = entry * tape.weights[m, j]
    return total


@borrowing_kernel
def _step_forward(n: int, tape: Tape, t: int, matrices: Array, m: int) -> float:
    """Multiply the forward weights by a matrix, and rescale them if need be. Returns the log of the scale."""
    total = 0.0
    for j in range(n):
        value = 0.0
        for i in range(n):
            value += tape.alphas[at(t), i] * matrices[at(m), i * n + j]
        tape.alphas[at(t + 1), j] = value
        total += value
    tape.scales[at(t)] = 1.0
    log_scale = 0.0
    if not 1e-20 < total < 1e20:
        tape.scales[at(t)] = 1 / total
        log_scale = math.log(total)
        for j in range(n):
            tape.alphas[at(t + 1), j] /= total
    return log_scale


@borrowing_kernel
def _forward(
    fixed: Fixed, rows: BlockRows, nodes: NodeIndex, steps: StepMatrices, tape: Tape, filtered: Array,
    person: int, node: int, m0: int, t: int,
) -> tuple[float, int]:  # fmt: skip
    """The forward pass from step `t` of the tape. Returns the log of its scales, and where it ends."""
    n = len(fixed) if len(fixed) else tape.alphas.shape[1]
    depth = steps.log_scales.shape[1]
    start = rows.first[person]
    total = 0.0
    for e in range(rows.first[person + 1] - start):
        row = at(start + e)
        r = nodes.rates[at(nodes.first_slot[rows.unit[row]] + node)]
        whole = np.int64(rows.wait[row] * steps.pace[r])
        while whole > 0:
            power = min(trailing_zeros(whole), steps.top[r])  # type: ignore[call-arg]
            whole -= 1 << power
            tape.powers[at(t)] = power
            total += steps.log_scales[r, at(power)] + _step_forward(
                n, tape, t, steps.powers, r * depth + power
            )
            t += 1
        tape.powers[at(t)] = ROW_STEP
        total += _step_forward(n, tape, t, tape.matrices, m0 + e)
        t += 1
        if len(filtered):
            for j in range(n):
                filtered[row, j] = tape.alphas[at(t), j]
    return total, t


@borrowing_kernel
def _step_back(n: int, tape: Tape, t: int, matrices: Array, m: int) -> None:
    """From the backward weights after a step to those before it. The first stay, rescaled, behind them."""
    beta = tape.beta
    for j in range(n):
        beta[n + j] = beta[j] * tape.scales[at(t)]
    for i in range(n):
        value = 0.0
        for j in range(n):
            value += matrices[at(m), i * n + j] * beta[n + j]
        beta[i] = value if tape.alphas[at(t), i] > IMPOSSIBLE else 0.0


@borrowing_kernel
def _day_slopes(
    n: int,
    steps: StepMatrices,
    tape: Tape,
    slopes: MatrixSlopes,
    slot: int,
    r: int,
    code: int,
    e: int,
    m: int,
    t: int,
) -> None:
    """Add the derivatives by a day's matrices, and the chances of the states at its first contact."""
    for k in range(n):
        chance = 0.0
        which = at((code - 1) * n + k)
        for i in range(n):
            for j in range(n):
                slope = tape.weights[at(m), k] * tape.alphas[at(t), i] * tape.beta[n + j]
                slopes.days[slot, which, i * n + j] += slope
                chance += slope * steps.days[r, which, i * n + j]
        slopes.event_rates[slot, CONTACT, k] += chance * tape.elasticities[at(m), k]
        tape.chances[at(e), k] += chance


@borrowing_kernel
def _series_slopes(
    n: int, tape: Tape, slopes: MatrixSlopes, slot: int, code: int, e: int, m: int, t: int
) -> None:
    """Add the derivatives by the series and by the log rate of what ends a row, and the states' chances."""
    fraction = tape.fractions[at(m)]
    for k in range(n):
        chance = 0.0
        for i in range(n):
            slope = tape.alphas[at(t), i] * tape.beta[n + k]
            chance += slope * tape.matrices[at(m), i * n + k]
            slope *= tape.weights[at(m), k]
            for a in range(TERMS):
                slopes.series[slot, (i * n + k) * TERMS + a] += slope
                slope *= fraction
        slopes.event_rates[slot, code, k] += chance
        tape.chances[at(e), k] += chance


@borrowing_kernel
def _backward(
    fixed: Fixed, rows: BlockRows, nodes: NodeIndex, steps: StepMatrices, tape: Tape, slopes: MatrixSlopes,
    person: int, node: int, m0: int, t: int,
) -> None:  # fmt: skip
    """The backward pass of one node from step `t` of the tape, which adds to the slopes and the chances."""
    n = len(fixed) if len(fixed) else tape.alphas.shape[1]
    depth = steps.log_scales.shape[1]
    start = rows.first[person]
    for e in range(rows.first[person + 1] - start - 1, -1, -1):
        row = at(start + e)
        slot = at(nodes.first_slot[rows.unit[row]] + node)
        r = nodes.rates[slot]
        code = rows.code[row]
        t -= 1
        _step_back(n, tape, t, tape.matrices, m0 + e)
        if steps.days.shape[1] and code != PAUSE:
            _day_slopes(n, steps, tape, slopes, slot, r, code, e, m0 + e, t)  # type: ignore[arg-type]
        else:
            _series_slopes(n, tape, slopes, slot, code, e, m0 + e, t)  # type: ignore[arg-type]
        while t > 0 and tape.powers[at(t - 1)] != ROW_STEP:
            t -= 1
            power = tape.powers[at(t)]
            _step_back(n, tape, t, steps.powers, r * depth + power)
            for i in range(n):
                for j in range(n):
                    slopes.powers[slot, at(power), i * n + j] += tape.alphas[at(t), i] * tape.beta[n + j]
    for i in range(n):
        slopes.initial[person, i] += tape.beta[i]


@borrowing_kernel
def _tally(
    fixed: Fixed, rows: BlockRows, chances: Array, tallies: Array, smoothed: Array, person: int
) -> None:
    """Add a person's marks to their tallies, weighted by the chances of the states, and clear those."""
    n = len(fixed) if len(fixed) else chances.shape[1]
    start = rows.first[person]
    for e in range(rows.first[person + 1] - start):
        row = at(start + e)
        for m in range(rows.tally.shape[1]):
            tally = rows.tally[row, m]
            for k in range(n):
                tallies[tally, k, 0] += chances[e, k]
                tallies[tally, k, 1] += chances[e, k] * rows.statistics[row, m, 0]
                tallies[tally, k, 2] += chances[e, k] * rows.statistics[row, m, 1]
        for k in range(n):
            if len(smoothed):
                smoothed[row, k] = chances[e, k]
            chances[e, k] = 0.0


@borrowing_kernel
def _log_of_weighted_sum(node_values: Array, log_weight: Array, first: int, end: int) -> float:
    if end - first == 1:
        return node_values[first] + log_weight[first]  # type: ignore[no-any-return]
    largest = -1e300
    for node in range(first, end):
        largest = max(largest, node_values[node] + log_weight[node])
    total = 0.0
    for node in range(first, end):
        total += math.exp(node_values[node] + log_weight[node] - largest)
    return largest + math.log(total)


@borrowing_kernel
def sweep(
    fixed: Fixed, rows: BlockRows, nodes: NodeIndex, steps: StepMatrices, coefficients: Array, initial: Array,
    tape: Tape, slopes: MatrixSlopes, out: SweepOutput,
) -> None:  # fmt: skip
    """Each person's log-likelihood, summed over their nodes; and its derivatives, if `slopes` has room."""
    n = initial.shape[1]
    backward = len(slopes.initial) > 0
    for person in range(len(rows.first) - 1):
        first = nodes.first[person]
        end = nodes.first[person + 1]
        if first == end:
            continue
        # Without a backward pass, each node may write over the tape of the one before.
        stride = rows.first[person + 1] - rows.first[person] if backward else 0
        of_marks = _mark_densities(fixed, rows, coefficients, tape.densities, person)
        t = 0
        for node in range(end - first):
            for i in range(n):
                tape.alphas[t, i] = initial[person, i]
            left_out = _row_matrices(fixed, rows, nodes, steps, tape, person, node, node * stride)
            scales, t = _forward(
                fixed, rows, nodes, steps, tape, out.filtered, person, node, node * stride, t
            )
            total = 0.0
            for j in range(n):
                total += tape.alphas[t, j]
            for j in range(n):
                out.final[first + node, j] = tape.alphas[t, j] / total
            value = of_marks + left_out + scales + math.log(total)
            out.node_values[first + node] = -np.inf if math.isnan(value) else value
            tape.last_steps[node] = t
            tape.scales[t] = 1 / total
            tape.powers[t] = ROW_STEP
            t = t + 1 if backward else 0
        out.values[person] = _log_of_weighted_sum(out.node_values, nodes.log_weight, first, end)
        if not backward:
            continue
        for node in range(end - first):
            share = math.exp(
                out.node_values[first + node] + nodes.log_weight[first + node] - out.values[person]
            )
            if share > NEGLIGIBLE_NODE:
                t = tape.last_steps[node]
                for j in range(n):
                    tape.beta[j] = share * tape.scales[t]
                _backward(fixed, rows, nodes, steps, tape, slopes, person, node, node * stride, t)
        _tally(fixed, rows, tape.chances, slopes.tallies, out.smoothed, person)


@kernel
def add_scores(scores: Array, group: Array, row: Array, design: Array, slopes: Array, slots: Array) -> None:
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
            came_from[s, j] = best
            logs[s, 0, j] = logs[s - 1, 0, best] + logs[s, best, j]
    path[count - 1] = 0
    for s in range(count - 1, 0, -1):
        path[s - 1] = came_from[s, path[s]]
