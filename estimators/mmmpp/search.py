"""Finding the highest top: several starts on a sample of the people, then the best on more of them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from estimators.core.optimiser import Bounds, Optimum, Point, explore, maximise
from estimators.mmmpp.likelihood import Likelihood
from estimators.mmmpp.parameters import Parameters
from estimators.mmmpp.timeline import Timeline, ranges
from sim.core.spec import Array

SCREEN_CONTACTS = 3_000
"""For each state."""
PIECE_ROWS = 600
GROWTH = 25
CONTENDERS = 3
ROUGHLY, SAME_TOP = 0.5, 1.5
"""How near a sample's top is climbed, and the least difference in log-likelihood between two tops."""
# Contacts per stay in a state, in successive starts.
STAYS = (10, 100, 3, 30, 300)


def _starts(parameters: Parameters, count: int) -> Iterator[Array]:
    """States that differ in their contact rates at first, and then more and more at random."""
    n, regressions = len(parameters.states), parameters.regressions
    rates, moves = regressions["rates"].index[0, :, 0], regressions["transitions"].index[0]
    ladder = np.linspace(1, -1, n) * np.log(n)
    # Fixed, so that the same data always give the same fit.
    rng = np.random.default_rng(0)
    for number in range(count):
        x = parameters.pooled.copy()
        x[moves[moves >= 0]] -= np.log(STAYS[number % len(STAYS)] * max(n - 1, 1))
        if number < 2:
            # The order matters only where structural zeros tell the states apart.
            x[rates] += (1, -1)[number] * ladder
        else:
            # In turn: states that the marks alone tell apart, and rare bursts of contact.
            x[rates] += rng.permutation(
                np.maximum(ladder * rng.uniform(1, 6), -1.5) if number % 2 else ladder / 3
            )
            for name in ("transitions", "death", *parameters.marks):
                index = regressions[name].index[0]
                index = index[:, :1] if name in parameters.marks and index[0, 0] >= 0 else index
                x[index[index >= 0]] += rng.normal(0, 0.6, np.sum(index >= 0))
        yield x


def _near(parameters: Parameters) -> Bounds:
    """For a sample, which may lack a rare move or level: no rate sinks beyond the reach of a gradient."""
    below, above = (np.where(parameters.collapse == side, np.inf, 5) for side in (-1, 1))
    moves = parameters.regressions["transitions"].index[0]
    below[moves[moves >= 0]] = 9
    for regression in parameters.regressions.values():
        effects = regression.index[1:][regression.index[1:] >= 0]
        below[effects] = above[effects] = 1.5
    pooled = parameters.pooled
    return Bounds(np.maximum(parameters.low, pooled - below), np.minimum(parameters.high, pooled + above))


def _contenders(parameters: Parameters, points: list[Point], margin: float) -> list[Point]:
    """The different tops that might yet come first."""
    points = [point for point in points if not parameters.collapsed(point.x)] or points
    kept = points[:1]
    for point in points[1:]:
        if points[0].score.value - margin < point.score.value < kept[-1].score.value - SAME_TOP:
            kept.append(point)
    return kept[:CONTENDERS]


def _in_order(timeline: Timeline, pattern: Array) -> Array:
    """The people, such that neighbours share their matrices and every k-th is a balanced sample."""
    first = timeline.first[:-1]
    return np.lexsort(
        (np.add.reduceat(timeline.gap, first), np.diff(timeline.first), pattern[timeline.spell[first]])
    )


def _in_pieces(timeline: Timeline) -> Timeline:
    """Very long histories cut into pieces that stand as people, so that even one can be sampled."""
    first, pieces = timeline.first, np.maximum(np.diff(timeline.first) // PIECE_ROWS, 1)
    starts = np.repeat(first[:-1], pieces) + PIECE_ROWS * ranges(np.zeros_like(pieces), pieces)
    return replace(timeline, first=np.append(starts, first[-1]))


def search(parameters: Parameters, timeline: Timeline, pattern: Array, starts: int | None) -> Optimum:
    """The highest maximum of the likelihood that is found; a collapsed one only if there is no other."""
    whole = Likelihood(parameters, timeline, pattern, _in_order(timeline, pattern))
    n, pieces = len(parameters.states), _in_pieces(timeline)
    people = _in_order(pieces, pattern)
    size, contacts = SCREEN_CONTACTS * n, len(timeline.records.time)
    bounds, near = Bounds(parameters.low, parameters.high), _near(parameters)
    sampled = contacts // size > 1
    usual = starts or max(1, (4 if sampled else 10) * (n - 1))
    xs, spare = np.split(list(_starts(parameters, usual if starts or not sampled else 2 * usual)), [usual])
    while (stride := contacts // size) > 1:
        sample = Likelihood(parameters, pieces, pattern, people[stride // 2 :: stride])
        points = explore(sample, xs, near, tolerance=ROUGHLY, steps=40)
        if len(spare) and points[0].score.value - points[len(points) // 2].score.value > SAME_TOP:
            # Starts that disagree are a sign of further tops.
            points = explore(
                sample, [*(point.x for point in points), *spare], near, tolerance=ROUGHLY, steps=40
            )
        xs = np.array([point.x for point in _contenders(parameters, points, np.sqrt(sample.rows) / 4)])
        size, spare = size * GROWTH, spare[:0]
    optima = []
    for point in _contenders(parameters, explore(whole, xs, bounds), np.inf):
        optima.append(maximise(whole, point.x, bounds, curvature=point.curvature))
        if not parameters.collapsed(optima[-1].x):
            return optima[-1]
    return replace(optima[0], converged=False)
