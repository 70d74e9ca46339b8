"""Finding the highest of a phase-type likelihood's many maxima.

Many starts are tried on a small summary of the data. The best few go on to more detail, and one to all of it.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from estimators.core.formulas import Covariates, Design
from estimators.core.optimiser import Bounds, Point, explore
from estimators.core.stay_observations import Observations
from estimators.core.stay_records import StayRecords
from estimators.phase_type.layout import PhaseTypeLayout
from estimators.phase_type.starts import grown_starts, random_starts
from estimators.phase_type.structure import RateEffects, Structure
from sim.core.spec import Array

# With covariates, rival maxima are first compared on this many stays.
SCREENING_STAYS = 4000
STARTS_PER_PHASE = 3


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
        return self._screen(layout, self._random(layout, count, slowing=False))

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


def _rivals(points: list[Point], most: int, within: float, apart: float = np.inf) -> list[Point]:
    """The best points, no further than `within` below the highest, that differ in height or are `apart`."""
    kept = points[:1]
    for point in points[1:]:
        if len(kept) == most or point.score.value <= points[0].score.value - within:
            break
        is_lower = [other.score.value - point.score.value > 0.02 for other in kept]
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
    finer = data.binned(0.01) if len(data.time) > 1000 else data
    if not layout.blocks:
        rivals = _rivals(points, most=3, within=3 + data.stays() / 2000)
    else:
        # Forms that fit alike without covariates, such as a Coxian's reorderings, differ with them.
        rivals = _rivals(points, most=6, within=10 + data.stays() / 500, apart=1.0)
        if len(rivals) > 1:
            few = finer.thinned(SCREENING_STAYS) if len(finer.time) > SCREENING_STAYS else finer
            rivals = _rivals(_carry_on(layout, few, rivals, steps=12), most=2, within=5)
    best = _carry_on(layout, finer, rivals)[0]
    score = layout.objective(data)(best.x)
    if np.isfinite(score.value):
        return best._replace(score=score)
    return _carry_on(layout, data, points[:1])[0]
