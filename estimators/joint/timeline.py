"""One set of times at which everybody's hazard is worked out, so that the tables in time stay tiny."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from estimators.joint.form import Features, Form
from sim.core.spec import Array

MIN_PANELS = 4


class Curves(NamedTuple):
    """For one vector of coefficients, at each of a timeline's times."""

    log_baseline: Array
    baseline_slopes: Array
    """The derivative of `log_baseline` by each of the baseline's coefficients."""
    exposure: Array
    """What a unit of each shape adds to the log hazard."""
    exposure_slopes: Array


@lru_cache
def _rule(order: int) -> tuple[Array, Array, Array, Array]:
    """Gauss's nodes and weights, and the series of their Lagrange polynomials and of those's integrals."""
    nodes, weights = legendre.leggauss(order)
    lagrange = np.linalg.inv(legendre.legvander(nodes, order - 1))
    return nodes, weights, lagrange, legendre.legint(lagrange, lbnd=-1)


def _edges(form: Form, vector: Array, end: float, earliest: float, also: Sequence[float]) -> Array:
    """Panels within which the hazard is smooth."""
    start = form.template.start
    cuts = [start, end, *also, *form.baseline.knots, *form.shapes.bends()]
    if form.baseline.weibull:
        # Ever shorter towards the singularity, until the first is too short for anything else to vary.
        steps = np.ceil(np.log(max(end / earliest, 1000)) / np.log(4))
        cuts += list(end / 4 ** np.arange(1, steps + 1))
    elif decay := form.decay(vector):
        cuts += [start + fade / decay for fade in (2, 6, 18) if fade / decay < (end - start) / MIN_PANELS / 2]
    if weight := form.link.weight:
        jumps = np.abs(np.diff(weight.values)) > 0.05 * max(weight.values)
        cuts += list(start + np.array(weight.lags[1:])[jumps][:8])
    edges = np.unique(np.clip(cuts, start, end))
    widest = (end - start) / MIN_PANELS
    parts = [np.linspace(a, b, int(np.ceil((b - a) / widest - 1e-9)) + 1) for a, b in pairwise(edges)]
    return np.unique(np.concatenate([edges, *parts]))


class Timeline:
    """Gauss's rule on each panel. Part of a panel is integrated through the polynomial on the same nodes.

    `limits` are the times up to which hazards will be integrated, and `cuts` further edges of panels.
    """

    def __init__(
        self, form: Form, vector: Array, limits: Array, order: int, cuts: Sequence[float] = ()
    ) -> None:
        self.form, self.order = form, order
        end = max(limits.max(), form.template.start * 1.001) or 1.0
        self.edges = _edges(form, vector, end, limits[limits > 0].min(initial=end), cuts)
        nodes, weights, self._lagrange, self._integrals = _rule(order)
        self._half = np.diff(self.edges) / 2
        self.times = (self.edges[:-1, None] + self._half[:, None] * (nodes + 1)).ravel()
        self._weights = np.outer(self._half, weights).ravel()
        self._features = Features(form, self.times)
        self._basis = form.baseline_basis(self.times)

    def _spread(self, times: Array, series: Array, panels: int | None) -> tuple[Array, Array]:
        """Each time's panel, and a column that holds the value of `series` at that panel's rows."""
        panel = np.clip(np.searchsorted(self.edges, times) - 1, 0, len(self._half) - 1)
        x = (times - self.edges[panel]) / self._half[panel] - 1
        columns = np.zeros((panels or panel.max(initial=0) + 1, self.order, len(times)))
        columns[panel, :, np.arange(len(times))] = legendre.legvander(x, len(series) - 1) @ series
        return panel, columns.reshape(len(columns) * self.order, len(times))

    def up_to(self, times: Array) -> Array:
        """A column of weights per time that integrates up to it. Rows that none needs are cut off."""
        panel, weights = self._spread(times, self._integrals, None)
        weights *= np.where(times > self.edges[0], self._half[panel], 0)
        whole = np.arange(len(weights))[:, None] < panel * self.order
        np.copyto(weights, self._weights[: len(weights), None], where=whole)
        return weights

    def at(self, times: Array) -> Array:
        """A column of weights per time that interpolates to it."""
        return self._spread(times, self._lagrange, len(self._half))[1]

    def curves(self, vector: Array) -> Curves:
        parts = self.form.parts
        slopes, features = self._basis, self._features(vector)
        log_baseline = slopes @ vector[parts.baseline]
        if self.form.baseline.weibull and not self.edges[0]:
            # On the first panel, the baseline's exact mean.
            slopes, log_width, shape = slopes.copy(), np.log(self.edges[1]), vector[-1] + 1
            log_baseline[: self.order] = vector[-2] + vector[-1] * log_width - np.log(shape)
            slopes[: self.order, 1] = log_width - 1 / shape
        strengths = vector[parts.association]
        exposure = np.einsum("a,akj->kj", strengths, features[: len(strengths)])
        return Curves(log_baseline, slopes, exposure, features)
