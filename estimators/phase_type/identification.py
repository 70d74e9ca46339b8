"""Whether any data could identify a structure's parameters.

The observed information cannot settle that: along a curved ridge of equal likelihood, the smallest slope that
a search leaves looks like curvature. Each stay's score is exactly 0 along the ridge, so their rank is tested.
"""

import numpy as np

from estimators.core.optimiser import Optimum, Point, maximise, observed_information
from estimators.core.stay_observations import POINT, Observations
from estimators.phase_type.layout import PhaseTypeLayout
from sim.core.errors import listing
from sim.core.spec import Array
from sim.core.streams import Streams

# Singular values of the scores below this share of the largest are rounding.
ROUNDING = 1e-10
# At the generic point, each phase is this many times as slow as the one before.
SEPARATION = 3.0


def _imagined_stays(layout: PhaseTypeLayout, data: Observations, rng: np.random.Generator) -> Observations:
    """Stays of every length and possible exit, for some of the patients in `data`."""
    cases = list(layout.structure.entries)
    rows, times, outcomes = [], [], []
    for case in np.unique(data.case):
        own = np.flatnonzero(data.case == case)
        # A rare level's effect needs one of its patients, so the extremes of each term are among them.
        extremes = own[np.r_[data.covariates[own].argmin(axis=0), data.covariates[own].argmax(axis=0)]]
        patients = np.r_[rng.choice(own, 2 * layout.size + 10), np.repeat(extremes, 3)]
        spread = SEPARATION ** (len(layout.phases) / 2)
        lengths = layout.mean_stay * np.geomspace(0.1 / spread, 4 * spread, len(patients))
        for number, exit in enumerate(layout.exits):
            if exit in layout.structure.reachable(cases[case]):
                rows.append(rng.permutation(patients))
                times.append(lengths)
                outcomes.append(np.full(len(patients), number))
    time = np.concatenate(times)
    return data.take(np.concatenate(rows))._replace(
        time=time,
        window=np.full(len(time), POINT),
        outcome=np.concatenate(outcomes),
        weight=np.ones(len(time)),
    )


def _generic_point(layout: PhaseTypeLayout, rng: np.random.Generator) -> Array:
    """Parameters with nothing special about them, and phases of such different speeds that each shows."""
    phases = len(layout.phases)
    totals = SEPARATION ** ((phases - 1) / 2 - np.arange(phases)) / layout.mean_stay
    source = layout.wiring.routes[:, 0]
    shares = rng.uniform(0.5, 1.5, len(source))
    rates = totals[source] * shares / np.bincount(source, shares)[source]
    hazards = rng.uniform(0.3, 0.6, len(layout.hazards))
    effects = rng.uniform(0.05, 0.2, layout.size - layout.intensities)
    return np.asarray(np.r_[layout.working(np.r_[rates, hazards]), effects])


class Identification:
    """`ridges` are the directions in which a structure's parameters change nothing, at a generic point."""

    def __init__(self, layout: PhaseTypeLayout, data: Observations) -> None:
        self.layout = layout
        self.data = data
        rng = Streams(0)("identification")
        self._stays = _imagined_stays(layout, data, rng)
        x = _generic_point(layout, rng)
        # The outer products have the squares of the singular values: too coarse to show a ridge, and quick.
        squares = np.linalg.eigvalsh(layout.objective(self._stays)(x).information)
        is_plainly_identified = squares[0] > ROUNDING * squares[-1]
        self.ridges = np.zeros((0, len(x))) if is_plainly_identified else self._null_space(x)

    def _null_space(self, x: Array, free: Array | slice = slice(None)) -> Array:
        rows = np.arange(len(self._stays.time))[:, None]
        scores = np.array([self.layout.objective(self._stays.take(row))(x).gradient for row in rows])
        # The longest stays have the largest scores, and the largest rounding errors.
        scores /= np.maximum(np.abs(scores).max(axis=1, keepdims=True), 1)
        _, values, directions = np.linalg.svd(scores[:, free], full_matrices=False)
        is_null = values < ROUNDING * values.max(initial=0)
        null = np.zeros((is_null.sum(), len(x)))
        null[:, free] = directions[is_null]
        return null

    def warning(self) -> str:
        """What to tell the user of a structure that has `ridges`."""
        names = [f"{phase}->{target}" for phase, target in self.layout.routes]
        names += [f"the entry to {phase}" for _, phase in self.layout.hazards]
        moves = np.abs(self.ridges).max(axis=0)[: len(names)] > 1e-6
        involved = listing(np.array(names)[moves], 12) or "the effects"
        return (
            f"No data can identify this structure: other values of {involved} give exactly the same stays. "
            "Judge it by mean stay, exit shares and compliance, or remove a route."
        )

    def on_ridge(self, optimum: Optimum) -> Optimum:
        """The same maximum with its ridges as flat directions, and off any bound at which a ridge ends."""
        bounds = self.layout.bounds
        objective = self.layout.objective(self.data)

        def information(point: Point) -> Array:
            null = self._null_space(point.x, (point.x > bounds.low) & (point.x < bounds.high))
            across = np.eye(len(point.x)) - null.T @ null
            return np.asarray(across @ observed_information(objective, point, bounds) @ across)

        null = self._null_space(optimum.x)
        inward = null.T @ (null @ (optimum.x <= bounds.low))
        start = optimum.x + 0.2 * inward / max(np.abs(inward).max(), 1e-6)
        moved = maximise(objective, start, bounds, information=information)
        if moved.value < optimum.value - 1e-3:
            return maximise(objective, optimum.x, bounds, information=information)
        return moved
