"""Times of events under a joint model, by inverting each person's cumulative hazard."""

from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.joint.causes import Association
from sim.models.joint.markers import PathLayout
from sim.models.joint.model import DEATH, JointModel
from sim.models.joint.shapes import Shapes

NODES, WEIGHTS = legendre.leggauss(16)
TO_SERIES = np.linalg.inv(legendre.legvander(NODES, len(NODES) - 1))
TO_INTEGRAL = legendre.legint(TO_SERIES, lbnd=-1)
TOLERANCE = 1e-12
"""On the last terms of a hazard's series, as a share of the person's threshold. The error is far smaller."""


def _area(shapes: Shapes, times: Array, start: float, weighted_by: Association | None = None) -> Array:
    """The area under each shape from `start` to each time, by Gauss's rule between its bends."""
    ends = times[:, None]
    spans = ends - start
    cuts = [spans * [0, 1], ends - np.array(shapes.bends())]
    if len(shapes.shapes) > 2:
        cuts.append(spans * (1 - 4.0 ** -np.arange(1, 14)))  # A root or a logarithm is steep near 0.
    if weighted_by:
        table = weighted_by.weight
        bends = table.lags if table else np.arange(5, 45, 5) / (weighted_by.decay or 1)
        cuts.append(np.tile([lag for lag in bends if lag < times.max()], (len(times), 1)))
    edges = np.sort(np.clip(np.hstack(cuts), 0, spans))[..., None]
    half = np.diff(edges, axis=1) / 2
    lags = edges[:, :-1] + half * (NODES + 1)
    weights = half * WEIGHTS
    if weighted_by:
        weights = weights * weighted_by.weight_at(lags)
    return np.asarray((shapes.at(np.maximum(ends[..., None] - lags, 1e-300)) * weights).sum((2, 3)))


def _slope(shapes: Shapes, times: Array) -> Array:
    """A five-point difference that crosses no bend, which is exact for a cubic spline."""
    room = np.abs(times[:, None] - np.array(shapes.bends())).min(axis=1, initial=np.inf)
    step = np.maximum(np.minimum(times / 500, room / 2), times * 1e-9)
    around = shapes.at(times[:, None] + step[:, None] * [-2, -1, 1, 2])
    slopes: Array = around @ np.array([1, -8, 8, -1]) / (12 * step)
    slopes[0] = 0
    slopes[1] = 1
    return slopes


class CauseHazard:
    """The hazard of one cause in one stratum. A person is a column of `paths` and a log hazard ratio.

    Their event comes when their cumulative hazard reaches their threshold, a standard exponential draw.
    """

    def __init__(self, model: JointModel, cause: str = DEATH, stratum: str = "") -> None:
        self.start = model.start
        self.markers = list(model.all_markers)
        self.layout = PathLayout(model.all_markers.values())
        self.associations = model.all_causes[cause].association
        self.baseline = model.all_causes[cause].all_baselines[stratum]
        self.breaks = np.union1d(self.layout.bends(), self.baseline.knots)
        self._panels: dict[tuple[float, float], tuple[Array, Array]] = {}

    def exposure(self, times: Array) -> Array:
        """What a unit of each coefficient of a path adds to the log hazard at `times`."""
        total = np.zeros((self.layout.size, len(times)))
        for marker, association in self.associations.items():
            number = self.markers.index(marker)
            rows = self.layout.rows[number]
            shapes = self.layout.shapes[number]
            if association.value:
                total[rows] += association.value * shapes.at(times)
            if association.slope:
                total[rows] += association.slope * _slope(shapes, times)
            if association.cumulative:
                total[rows] += association.cumulative * _area(shapes, times, self.start)
            if association.weighted:
                total[rows] += association.weighted * _area(shapes, times, self.start, association)
        if not np.isfinite(total).all():
            raise InputError("A marker's mean has no value at some times after 0.", "Correct its terms.")
        return total

    def _on_panel(self, start: float, end: float, paths: Array, log_ratio: Array) -> Array:
        """Each person's hazard at the panel's nodes, on a clock that runs from -1 to 1 across it."""
        if (start, end) not in self._panels:
            times = start + (end - start) * (NODES + 1) / 2
            level = self.baseline.log_hazard(times) + np.log((end - start) / 2)
            self._panels[start, end] = level[:, None], self.exposure(times).T
        level, exposure = self._panels[start, end]
        return np.asarray(np.exp(np.minimum(level + exposure @ paths + log_ratio, 600)))

    def advance(
        self, start: float, end: float, paths: Array, log_ratio: Array, threshold: Array
    ) -> tuple[Array, Array]:
        """From `start` to `end`: each person's time of event (or infinity), and their remaining threshold.

        A panel is halved for the people whose hazard is not yet a polynomial on it.
        """
        event = np.full(len(threshold), np.inf)
        remaining = threshold.copy()
        start = max(start, self.start)
        edges = [start, *self.breaks[(self.breaks > start) & (self.breaks < end)], end]
        panels = [(low, high, np.arange(len(event))) for low, high in pairwise(edges) if high > low][::-1]
        while panels:
            low, high, who = panels.pop()
            who = who[np.isinf(event[who])]
            if not len(who):
                continue
            hazard = self._on_panel(low, high, paths[:, who], log_ratio[who])
            rough = np.abs(TO_SERIES[-2:] @ hazard).sum(axis=0) > TOLERANCE * threshold[who]
            if rough.any() and high - low > max(1e-13 * high, 1e-130):
                middle = (low + high) / 2 if low else high / 4
                panels += [(middle, high, who[rough]), (low, middle, who[rough])]
                who = who[~rough]
                hazard = hazard[:, ~rough]
            spent = WEIGHTS @ hazard
            reached = spent >= remaining[who]
            if reached.any():
                crossing = _crossing(hazard[:, reached], remaining[who[reached]])
                event[who[reached]] = low + (high - low) * (crossing + 1) / 2
            remaining[who] -= spent
        return event, remaining


def _crossing(hazard: Array, threshold: Array) -> Array:
    """Where in [-1, 1] the integral of each column's series reaches its threshold: bracketed Newton."""
    series = (TO_SERIES @ hazard).T
    integral = (TO_INTEGRAL @ hazard).T
    low = np.full(len(threshold), -1.0)
    high = np.ones(len(threshold))
    x: Array = 2 * threshold / (WEIGHTS @ hazard) - 1
    for _ in range(60):
        basis = legendre.legvander(x, len(NODES))
        excess = (basis * integral).sum(axis=1) - threshold
        low = np.where(excess < 0, x, low)
        high = np.where(excess > 0, x, high)
        newton = x - excess / np.maximum((basis[:, :-1] * series).sum(axis=1), 1e-300)
        previous = x
        x = np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        if np.abs(x - previous).max() < 1e-13:
            break
    return x
