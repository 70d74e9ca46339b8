"""Finding the highest of a phase-type likelihood's many maxima.

Many starts are tried on a small summary of the data. The best few go on to more detail, and one to all of it.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from estimators.core.formulas import Covariates, Design
from estimators.core.optimiser import Bounds, Objective, Point, explore, local_maximum
from estimators.core.stay_observations import Observations
from estimators.core.stay_records import StayRecords
from estimators.phase_type.layout import PhaseTypeLayout
from estimators.phase_type.starts import (
    day_case_rate,
    grown_starts,
    random_starts,
    reassigned_starts,
    reordered_starts,
)
from estimators.phase_type.structure import RateEffects, Structure
from sim.core.spec import Array
from sim.models.stays.model import EVERY

# With covariates, rival maxima are first compared on this many stays.
SCREENING_STAYS = 4000
STARTS_PER_PHASE = 3
# The orders of a Coxian's phases are compared in rounds, on finer bins while those are this few.
MOST_REORDERINGS = 5
ROUGH_ROWS = 400
# How many of the best maxima are reordered, and how many of a round's starts are followed to the end.
LEADERS = 3
FOLLOWED_UP = 5


class Screened(NamedTuple):
    """A structure, and the maxima that its starts reached on binned stays without covariates, best first."""

    layout: PhaseTypeLayout
    points: list[Point]


class PhaseTypeSearch:
    """The search of one set of stays."""

    def __init__(
        self,
        records: StayRecords,
        data: Observations,
        design: Callable[[Covariates], Design],
        rng: np.random.Generator,
        starts: int | None = None,
    ) -> None:
        """Search `data`, which come from `records`, with that many random `starts` for each structure."""
        self.records = records
        self.design = design
        self.rng = rng
        self.starts = starts
        self.coarse = data._replace(covariates=data.covariates[:, :0]).binned(0.2)

    def _random(self, layout: PhaseTypeLayout, count: int, *, slowing: bool) -> list[Array]:
        return random_starts(layout, count, self.coarse, self.rng, slowing=slowing)

    def _screen(self, layout: PhaseTypeLayout, starts: list[Array]) -> Screened:
        bounds = Bounds(0.0, np.asarray(layout.bounds.high)[: layout.intensities], layout.bounds.reach)
        return Screened(layout, explore(layout.objective(self.coarse), starts, bounds, steps=80))

    def stated(self, structure: Structure) -> Screened:
        """Screen a structure that is no Coxian."""
        layout = PhaseTypeLayout(structure, self.records, self.design)
        # Phases of entry can swap roles, and each way round has a maximum of its own.
        ways_in = max(len(phases) for phases in structure.entries.values())
        count = self.starts or STARTS_PER_PHASE * len(structure.routes) * ways_in
        starts = self._random(layout, count, slowing=False)
        if day_case_rate(layout, self.coarse):
            # Day cases pull the mean down, and most random orders of speed then lose the slow phase.
            starts += self._random(layout, count, slowing=True)
        return self._screen(layout, starts)

    def coxian(self, structure: Structure, smaller: Screened | None, *, thorough: bool = True) -> Screened:
        """Screen a Coxian, from random starts and from the best with one phase fewer."""
        layout = PhaseTypeLayout(structure, self.records, self.design)
        phases = len(layout.phases)
        count = (self.starts or STARTS_PER_PHASE * phases) if thorough and phases > 1 else phases
        starts = self._random(layout, count, slowing=True)
        if smaller:
            starts += grown_starts(layout, smaller.layout, smaller.points[0].x)
        if thorough and layout.blocks:
            starts += self._random(layout, count, slowing=False)
        return self._screen(layout, starts)

    def among_orders(self, layout: PhaseTypeLayout, data: Observations, best: Point) -> Point:
        """A higher maximum than `best`, if covariates give the orders of a Coxian's phases different ones.

        Random starts are tried with the covariates, and then every reordering of each of the best maxima.
        """
        depends_on_order = any(block.owner != EVERY for block in layout.blocks)
        if not (depends_on_order and layout.structure.is_coxian and len(layout.phases) > 1):
            return best
        rough = data.binned(0.05, band_width=1.0)
        if len(rough.time) > ROUGH_ROWS:
            rough = data.binned(0.25, band_width=1.5)
        if len(rough.time) > SCREENING_STAYS:
            rough = rough.thinned(SCREENING_STAYS)
        search = partial(_best_maxima, layout.objective(rough), layout.bounds)
        count = self.starts or STARTS_PER_PHASE * len(layout.phases)
        effects = (0, layout.size - layout.intensities)
        points = search([best.x, *(np.pad(x, effects) for x in self._random(layout, count, slowing=True))])
        within = 10 + data.stays() / 500
        reordered: list[float] = []
        for _ in range(MOST_REORDERINGS):
            leaders = _rivals(points, most=LEADERS, within=within, gap=0.3)
            fresh = [p for p in leaders if all(abs(p.score.value - value) > 0.3 for value in reordered)]
            if not fresh:
                break
            reordered.append(fresh[0].score.value)
            orders = reordered_starts(layout, fresh[0].x)
            points += search(orders + reassigned_starts(layout, fresh[0].x, orders + orders[1:]))
            points.sort(key=lambda point: -point.score.value)
        found = _polished(layout, data, _rivals(points, most=4, within=within / 3, gap=0.1))
        return found if found.score.value > best.score.value + 0.01 else best

    def coxian_of_size(self, structure: Structure) -> Screened:
        """Screen a Coxian, by way of every smaller one."""
        smaller = None
        for phases in range(1, len(structure.routes)):
            step = Structure.coxian(phases, self.records.exits, "1", "shared")
            smaller = self.coxian(step, smaller, thorough=False)
        return self.coxian(structure, smaller)

    def coxians(self, most: int, covariates: Covariates, effects: RateEffects) -> Iterator[Screened]:
        """Screen Coxians of 1 to `most` phases, while they have fewer parameters than stays have ended."""
        screened = None
        for phases in range(1, most + 1):
            screened = self.coxian(
                Structure.coxian(phases, self.records.exits, covariates, effects), screened
            )
            if phases > 1 and screened.layout.size >= self.records.exit_counts.sum():
                return
            yield screened


def _best_maxima(objective: Objective, bounds: Bounds, starts: list[Array]) -> list[Point]:
    """The few highest maxima that the starts lead to. The others are dropped before their slow last steps."""
    rough = explore(objective, starts, bounds, tolerance=0.3)
    close = [point for point in rough[:FOLLOWED_UP] if point.score.value > rough[0].score.value - 2]
    points = [
        local_maximum(objective, point.x, bounds, tolerance=0.01, steps=50, curvature=point.curvature)
        for point in close
    ]
    return sorted(points, key=lambda point: -point.score.value)


def _rivals(
    points: list[Point], most: int, within: float, gap: float = 0.02, apart: float = np.inf
) -> list[Point]:
    """The best points, no further than `within` below the highest, that are a `gap` lower or `apart`."""
    kept = points[:1]
    for point in points[1:]:
        if len(kept) == most or point.score.value <= points[0].score.value - within:
            break
        is_lower = [other.score.value - point.score.value > gap for other in kept]
        is_apart = [np.abs(other.x - point.x).max() > apart for other in kept]
        if np.logical_or(is_lower, is_apart).all():
            kept.append(point)
    return kept


def _carry_on(
    layout: PhaseTypeLayout, data: Observations, points: list[Point], steps: int = 150
) -> list[Point]:
    # Just off the boundary, since a route that a summary never used may be needed by the whole.
    lowest = np.asarray(layout.bounds.low) + 1e-4
    starts = [np.maximum(np.pad(point.x, (0, layout.size - len(point.x))), lowest) for point in points]
    return explore(layout.objective(data), starts, layout.bounds, tolerance=1e-3, steps=steps)


def refine(screened: Screened, data: Observations) -> Point:
    """From the screened points to one that is close to the maximum on all the data, with its score there."""
    layout, points = screened
    if not layout.blocks:
        rivals = _rivals(points, most=3, within=3 + data.stays() / 2000)
    else:
        # Forms that fit alike without covariates, such as a Coxian's reorderings, differ with them.
        rivals = _rivals(points, most=6, within=10 + data.stays() / 500, apart=1.0)
        if len(rivals) > 1:
            finer = _finely_binned(data)
            few = finer.thinned(SCREENING_STAYS) if len(finer.time) > SCREENING_STAYS else finer
            rivals = _rivals(_carry_on(layout, few, rivals, steps=12), most=2, within=5)
    return _polished(layout, data, rivals)


def _finely_binned(data: Observations) -> Observations:
    return data.binned(0.01) if len(data.time) > 1000 else data


def _polished(layout: PhaseTypeLayout, data: Observations, rivals: list[Point]) -> Point:
    """The best of the rivals once they are carried on, with its score on all the data."""
    best = _carry_on(layout, _finely_binned(data), rivals)[0]
    score = layout.objective(data)(best.x)
    if np.isfinite(score.value):
        return best._replace(score=score)
    return _carry_on(layout, data, rivals[:1])[0]
