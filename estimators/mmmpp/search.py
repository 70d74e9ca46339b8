"""Finding the highest top: several starts on a sample of the people, then the best on more and more of them."""

from collections.abc import Iterator

import numpy as np

from estimators.mmmpp.likelihood import Likelihood
from estimators.mmmpp.parameters import Parameters
from estimators.mmmpp.timeline import Timeline
from estimators.optimiser import Bounds, Optimum, Point, explore, maximise
from sim.models.spec import Array

SCREEN_ROWS = 3_000
"""For each state."""
GROWTH = 25
CONTENDERS = 3
# Contacts per stay in a state, in successive starts.
STAYS = (10, 100, 3, 30, 300)


def _starts(parameters: Parameters, count: int) -> Iterator[Array]:
    """States that differ in their contact rates at first, and then more and more at random."""
    n, regressions = len(parameters.states), parameters.regressions
    rates, moves = regressions["rates"].index[0, :, 0], regressions["transitions"].index[0]
    # Fixed, so that the same data always give the same fit.
    rng = np.random.default_rng(0)
    for number in range(count):
        x, ladder = parameters.pooled.copy(), np.linspace(1, -1, n) * np.log(n)
        x[moves[moves >= 0]] -= np.log(STAYS[number % len(STAYS)] * max(n - 1, 1))
        if number < 2:
            # The order matters only where structural zeros tell the states apart.
            x[rates] += (1, -1)[number] * ladder
        else:
            x[rates] += rng.permutation(ladder) * rng.uniform(0, 2)
            for name, regression in regressions.items():
                index = regression.index[0]
                index = index[:, :1] if name in parameters.marks and index[0, 0] >= 0 else index
                x[index[index >= 0]] += rng.normal(0, 0.2 if name == "rates" else 0.6, np.sum(index >= 0))
        yield x


def _contenders(points: list[Point], margin: float) -> list[Point]:
    """The different tops that more data might yet rank first."""
    kept = points[:1]
    for point in points[1:]:
        if points[0].score.value - margin < point.score.value < kept[-1].score.value - 0.5:
            kept.append(point)
    return kept[:CONTENDERS]


def search(parameters: Parameters, timeline: Timeline, pattern: Array, starts: int | None) -> Optimum:
    """The maximum of the likelihood."""
    n, counts, records = len(parameters.states), np.diff(timeline.first), timeline.records
    # Neighbours then share their matrices, every k-th person is a balanced sample, and ids play no part.
    people = np.lexsort((records.exit, counts, pattern[timeline.spell[timeline.first[:-1]]]))
    whole = Likelihood(parameters, timeline, pattern, people)
    bounds = Bounds(parameters.low, parameters.high)
    # A sample may lack a rare move or level. Its rate must not sink to where no gradient brings it back.
    below, above = np.full(len(parameters.pooled), 4.0), np.full(len(parameters.pooled), 4.0)
    moves = parameters.regressions["transitions"].index[0]
    below[moves[moves >= 0]] = 9
    for regression in parameters.regressions.values():
        effects = regression.index[1:][regression.index[1:] >= 0]
        below[effects] = above[effects] = 1.5
    near = Bounds(
        np.maximum(bounds.low, parameters.pooled - below), np.minimum(bounds.high, parameters.pooled + above)
    )

    size = SCREEN_ROWS * n
    usual = 1 if n == 1 else (4 if whole.rows > 2 * size else 8) * (n - 1)
    xs = list(_starts(parameters, starts or usual))
    while (stride := min(whole.rows // size, len(people))) > 1:
        sample = Likelihood(parameters, timeline, pattern, people[stride // 2 :: stride])
        points = explore(sample, xs, near, tolerance=0.1, steps=40)
        xs, size = [point.x for point in _contenders(points, np.sqrt(sample.rows) / 4)], size * GROWTH
    best = explore(whole, xs, bounds)[0]
    return maximise(whole, best.x, bounds, curvature=best.curvature)
