"""People's hazards under a joint model, and the times at which they use up their allowance of hazard."""

from itertools import pairwise

import numpy as np
from numpy.polynomial import legendre

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.joint.model import JointModel, Shapes

NODES, WEIGHTS = legendre.leggauss(16)
TO_SERIES = np.linalg.inv(legendre.legvander(NODES, len(NODES) - 1))
TO_INTEGRAL = legendre.legint(TO_SERIES, lbnd=-1)
TOLERANCE = 1e-12
"""On the last terms of a hazard's series, as a share of the person's allowance. The error is far smaller."""


class Hazards:
    """A person is a column of `paths` (a coefficient for each shape) and a log hazard ratio."""

    def __init__(self, model: JointModel) -> None:
        self.model, self.shapes = model, Shapes.of(model.marker.effects)
        self.bends = np.array(self.shapes.bends())
        self.breaks = np.union1d(self.bends, model.baseline.knots)
        self._known: dict[tuple[float, float], tuple[Array, Array]] = {}

    def _area(self, times: Array, weighted: bool) -> Array:
        """The area under each shape from the start to each time, by Gauss's rule between its bends."""
        link, ends = self.model.association, times[:, None]
        spans = ends - self.model.start
        cuts = [spans * [0, 1], ends - self.bends]
        if len(self.shapes.shapes) > 2:
            cuts.append(spans * (1 - 4.0 ** -np.arange(1, 14)))  # A root or a logarithm is steep near 0.
        if weighted:
            lags = link.weight.lags if link.weight else np.arange(5, 45, 5) / (link.decay or 1)
            cuts.append(np.tile([lag for lag in lags if lag < times.max()], (len(times), 1)))
        edges = np.sort(np.clip(np.hstack(cuts), 0, spans))[..., None]
        half = np.diff(edges, axis=1) / 2
        lag = edges[:, :-1] + half * (NODES + 1)
        weights = half * WEIGHTS
        if weighted:
            weights = weights * (link.weight(lag) if link.weight else np.exp(-(link.decay or 0) * lag))
        return np.asarray((self.shapes.at(np.maximum(ends[..., None] - lag, 1e-300)) * weights).sum((2, 3)))

    def _slope(self, times: Array) -> Array:
        """A five-point difference that crosses no bend, which is exact for a cubic spline."""
        room = np.abs(times[:, None] - self.bends).min(axis=1, initial=np.inf)
        step = np.maximum(np.minimum(times / 500, room / 2), times * 1e-9)
        around = self.shapes.at(times[:, None] + step[:, None] * [-2, -1, 1, 2])
        slopes: Array = around @ np.array([1, -8, 8, -1]) / (12 * step)
        slopes[0], slopes[1] = 0, 1
        return slopes

    def exposure(self, times: Array) -> Array:
        """What a unit of each shape adds to the log hazard at `times`."""
        link, total = self.model.association, np.zeros((len(self.shapes.shapes), len(times)))
        if link.value:
            total += link.value * self.shapes.at(times)
        if link.slope:
            total += link.slope * self._slope(times)
        if link.cumulative:
            total += link.cumulative * self._area(times, weighted=False)
        if link.weighted:
            total += link.weighted * self._area(times, weighted=True)
        if not np.isfinite(total).all():
            raise InputError("The marker's mean has no value at some times after 0. Correct its terms.")
        return total

    def _on_panel(self, start: float, end: float) -> tuple[Array, Array]:
        if (start, end) not in self._known:
            times = start + (end - start) * (NODES + 1) / 2
            level = self.model.baseline.log_hazard(times) + np.log((end - start) / 2)
            self._known[start, end] = level[:, None], self.exposure(times).T
        return self._known[start, end]

    def advance(
        self, start: float, end: float, paths: Array, log_ratio: Array, allowance: Array
    ) -> tuple[Array, Array]:
        """From `start` to `end`: when each person's allowance ran out (or infinity), and what is left."""
        death, left = np.full(len(allowance), np.inf), allowance.copy()
        start = max(start, self.model.start)
        edges = [start, *self.breaks[(self.breaks > start) & (self.breaks < end)], end]
        panels = [(a, b, np.arange(len(left))) for a, b in pairwise(edges) if b > a][::-1]
        while panels:
            a, b, who = panels.pop()
            if not len(who := who[np.isinf(death[who])]):
                continue
            level, exposure = self._on_panel(a, b)
            hazard = np.exp(np.minimum(level + exposure @ paths[:, who] + log_ratio[who], 600))
            rough = np.abs(TO_SERIES[-2:] @ hazard).sum(axis=0) > TOLERANCE * allowance[who]
            if rough.any() and b - a > max(1e-13 * b, 1e-130):
                middle = (a + b) / 2 if a else b / 4
                panels += [(middle, b, who[rough]), (a, middle, who[rough])]
                who, hazard = who[~rough], hazard[:, ~rough]
            spent = WEIGHTS @ hazard
            if (dying := spent >= left[who]).any():
                death[who[dying]] = a + (b - a) * (_crossing(hazard[:, dying], left[who[dying]]) + 1) / 2
            left[who] -= spent
        return death, left


def _crossing(hazard: Array, allowance: Array) -> Array:
    """Where in [-1, 1] the integral of each column's series reaches its allowance: bracketed Newton."""
    series, integral = (TO_SERIES @ hazard).T, (TO_INTEGRAL @ hazard).T
    low, high = np.full(len(allowance), -1.0), np.ones(len(allowance))
    x: Array = 2 * allowance / (WEIGHTS @ hazard) - 1
    for _ in range(60):
        basis = legendre.legvander(x, len(NODES))
        excess = (basis * integral).sum(axis=1) - allowance
        low, high = np.where(excess < 0, x, low), np.where(excess > 0, x, high)
        newton = x - excess / np.maximum((basis[:, :-1] * series).sum(axis=1), 1e-300)
        last, x = x, np.where((newton >= low) & (newton <= high), newton, (low + high) / 2)
        if np.abs(x - last).max() < 1e-13:
            break
    return x
