"""Finding the highest of a phase-type likelihood's many maxima.

Many starts climb on a small summary of the data. The best few go on to more detail, and one to all of it.
"""

import numpy as np

from estimators.core.optimiser import Bounds, Point, explore
from estimators.phase_type.kernel import Sample
from estimators.phase_type.layout import Layout
from estimators.phase_type.stays import binned, short_stay, thinned
from sim.core.spec import Array

# With covariates, rival maxima are first compared on this many stays.
SCREENING_STAYS = 4000


def random_starts(
    layout: Layout, count: int, coarse: Sample, rng: np.random.Generator, *, slowing: bool
) -> list[Array]:
    """Phases of very different lengths. Any Coxian has a form with `slowing` phases, the easiest to find."""
    wiring, starts = layout.wiring, []
    source, is_onward = wiring.routes[:, 0], np.arange(len(wiring.routes)) < wiring.internal
    typical = np.where(is_onward, 3.0, layout.exit_shares[np.where(is_onward, 0, wiring.routes[:, 1])])
    # Day cases need one phase that is far faster than the rest.
    brief = 0.2 / short_stay(coarse)
    for _ in range(count):
        totals = np.exp(rng.uniform(np.log(0.3), np.log(20), wiring.phases)) / layout.mean_stay
        if brief * layout.mean_stay > 20:
            totals[totals.argmax()] = brief
        shares = rng.gamma(1.5, size=len(source)) * typical
        rates = (
            (-np.sort(-totals) if slowing else totals)[source] * shares / np.bincount(source, shares)[source]
        )
        starts.append(layout.working(np.r_[rates, rng.uniform(0.2, 1.2, len(wiring.hazards))]))
    return starts


def grown_starts(layout: Layout, smaller: Layout, x: Array) -> list[Array]:
    """The best Coxian with one phase fewer, and a new phase put in at each place in turn."""
    rates, phases = smaller.natural(x), smaller.wiring.phases
    rows = np.column_stack([np.r_[rates[: phases - 1], 0], rates[phases - 1 :].reshape(phases, -1)])
    delays = [np.r_[1, 0.05 * layout.exit_shares] * 3 * row.sum() for row in rows]
    grown = [np.insert(rows, place, delay, axis=0) for place, delay in enumerate(delays)]
    grown.append(np.vstack([rows, rows[-1] / 4]))
    grown[-1][-2, 0] = rows[-1].sum() / 50
    return [layout.working(np.r_[start[:-1, 0], start[:, 1:].ravel()]) for start in grown]


def screen(layout: Layout, coarse: Sample, starts: list[Array]) -> list[Point]:
    """Climb from each start on the binned stays, without covariates."""
    bounds = Bounds(0.0, np.asarray(layout.bounds.high)[: layout.intensities], layout.bounds.reach)
    return explore(layout.objective(coarse), starts, bounds, tolerance=1e-2, steps=80)


def _distinct(points: list[Point], most: int, within: float, apart: float = np.inf) -> list[Point]:
    """The best points, no further than `within` below the top, that differ in height or are `apart`."""
    kept = points[:1]
    for point in points[1:]:
        is_new = (
            o.score.value - point.score.value > 0.02 or np.abs(o.x - point.x).max() > apart for o in kept
        )
        if len(kept) < most and point.score.value > points[0].score.value - within and all(is_new):
            kept.append(point)
    return kept


def _carry_on(layout: Layout, sample: Sample, points: list[Point], steps: int = 150) -> list[Point]:
    # Just off the boundary, since a route that a summary never used may be needed by the whole.
    lowest = np.asarray(layout.bounds.low) + 1e-4
    starts = [np.maximum(np.r_[point.x, np.zeros(layout.size - len(point.x))], lowest) for point in points]
    return explore(layout.objective(sample), starts, layout.bounds, tolerance=1e-3, steps=steps)


def refine(layout: Layout, sample: Sample, points: list[Point]) -> Point:
    """From the screened points to one that is close to the maximum on all the data, with its score there."""
    stays, finer = sample.weight.sum(), binned(sample, 0.01) if len(sample.time) > 1000 else sample
    if layout.size == layout.intensities:
        rivals = _distinct(points, 3, 3 + stays / 2000)
    else:
        # Forms that fit alike without covariates, such as a Coxian's reorderings, differ with them.
        rivals = _distinct(points, 6, 10 + stays / 500, apart=1.0)
        if len(rivals) > 1:
            few = thinned(finer, SCREENING_STAYS) if len(finer.time) > SCREENING_STAYS else finer
            rivals = _distinct(_carry_on(layout, few, rivals, steps=12), 2, 5)
    best = _carry_on(layout, finer, rivals)[0]
    score = layout.objective(sample)(best.x)
    return (
        best._replace(score=score) if np.isfinite(score.value) else _carry_on(layout, sample, points[:1])[0]
    )
