"""One set of times at which everybody's hazards are worked out, so that the tables in time stay tiny."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from estimators.joint.features import Features
from estimators.joint.form import AssociationForm, BaselineForm, Form
from sim.core.spec import Array

MIN_PANELS = 4


class HazardCurves(NamedTuple):
    """What a vector of coefficients makes of the log hazards, at each of a timeline's times."""

    vector: Array
    log_baseline: Array
    """By cause, stratum and time."""
    baseline_slopes: list[list[Array]]
    """For each cause and stratum, the derivatives of `log_baseline`, by time and coefficient."""
    exposure: Array
    """What a unit of each of a path's coefficients adds to the log hazard, by cause, coefficient and time."""
    exposure_slopes: list[Array]
    """For each cause, the derivatives of `exposure` by its strengths and log decays."""

    def log_hazards(self, paths: Array, stratum: Array, log_ratio: Array, rows: slice, dtype: type) -> Array:
        """By cause, time and person, at the times `rows`. `stratum` has an indicator for each."""
        exposure = self.exposure[..., rows]
        levels: Array = np.empty((len(exposure), exposure.shape[-1], paths.shape[1]), dtype)
        for cause, level in enumerate(levels):
            by_time = np.vstack([exposure[cause], self.log_baseline[cause, :, rows], np.ones(len(level))])
            by_person: Array = np.concatenate([paths, stratum, log_ratio[cause, None]], dtype=dtype)
            np.matmul(by_time.T.astype(dtype), by_person, out=level)
        return levels


@lru_cache
def _gauss_legendre(order: int) -> tuple[Array, Array, Array, Array]:
    """The nodes and weights, and the series of their Lagrange polynomials and of the integrals of those."""
    nodes, weights = legendre.leggauss(order)
    lagrange = np.linalg.inv(legendre.legvander(nodes, order - 1))
    return nodes, weights, lagrange, legendre.legint(lagrange, lbnd=-1)


def _sharp_lags(part: AssociationForm, vector: Array, widest: float, graded: bool) -> list[float]:
    """The times after the start at which a weighted association builds up quickly."""
    weight = part.association.weight
    if weight:
        jumps = np.abs(np.diff(weight.values)) > 0.05 * max(weight.values)
        return list(np.array(weight.lags[1:])[jumps][:8])
    decay = part.decay(vector)
    if graded or not decay:
        return []
    return [fade / decay for fade in (2, 6, 18) if fade / decay < widest / 2]


def _edges(form: Form, vector: Array, end: float, earliest: float, also: Sequence[float]) -> Array:
    """Panels within which every hazard is smooth."""
    start = form.template.start
    widest = (end - start) / MIN_PANELS
    cuts = [start, end, *also, *form.layout.bends()]
    for baseline, _ in form.baselines:
        cuts += baseline.knots
    graded = any(baseline.weibull for baseline, _ in form.baselines)
    if graded:
        # Ever shorter towards the singularity, until the first is too short for anything else to vary.
        steps = np.ceil(np.log(max(end / earliest, 1000)) / np.log(4))
        cuts += list(end / 4 ** np.arange(1, steps + 1))
    for part in form.associations:
        cuts += [start + lag for lag in _sharp_lags(part, vector, widest, graded)]
    edges = np.unique(np.clip(cuts, start, end))
    parts = [np.linspace(a, b, int(np.ceil((b - a) / widest - 1e-9)) + 1) for a, b in pairwise(edges)]
    return np.unique(np.concatenate([edges, *parts]))


class HazardTimeline:
    """Gauss's rule on each panel. Part of a panel is integrated through the polynomial on the same nodes.

    limits: the times up to which hazards will be integrated.
    order: the nodes in each panel.
    cuts: further edges of panels.
    """

    def __init__(
        self, form: Form, vector: Array, limits: Array, order: int, cuts: Sequence[float] = ()
    ) -> None:
        self.form = form
        self.order = order
        end = max(limits.max(), form.template.start * 1.001) or 1.0
        self.edges = _edges(form, vector, end, limits[limits > 0].min(initial=end), cuts)
        nodes, weights, self._lagrange, self._integrals = _gauss_legendre(order)
        self._half = np.diff(self.edges) / 2
        self.times = (self.edges[:-1, None] + self._half[:, None] * (nodes + 1)).ravel()
        self._weights = np.outer(self._half, weights).ravel()
        self._features = [[Features(form, one, self.times) for one in c.associations] for c in form.causes]
        self._bases = [[one.baseline.basis(self.times) for one in c.baselines] for c in form.causes]

    def _in_panels(self, times: Array, series: Array, panels: int | None) -> tuple[Array, Array]:
        """Each time's panel, and a column that holds the value of `series` at that panel's rows."""
        panel = np.clip(np.searchsorted(self.edges, times) - 1, 0, len(self._half) - 1)
        x = (times - self.edges[panel]) / self._half[panel] - 1
        columns = np.zeros((panels or panel.max(initial=0) + 1, self.order, len(times)))
        columns[panel, :, np.arange(len(times))] = legendre.legvander(x, len(series) - 1) @ series
        return panel, columns.reshape(len(columns) * self.order, len(times))

    def up_to(self, times: Array, rows: int = 0) -> Array:
        """A column of weights per time that integrates up to it. Without `rows`, as few as are needed."""
        panel, weights = self._in_panels(times, self._integrals, rows // self.order)
        weights *= np.where(times > self.edges[0], self._half[panel], 0)
        whole = np.arange(len(weights))[:, None] < panel * self.order
        np.copyto(weights, self._weights[: len(weights), None], where=whole)
        return weights

    def at(self, times: Array) -> Array:
        """A column of weights per time that interpolates to it."""
        return self._in_panels(times, self._lagrange, len(self._half))[1]

    def rows_before(self, time: float) -> int:
        """How many rows belong to panels that have ended by `time`."""
        return self.order * int(np.searchsorted(self.edges[1:], time, "right"))

    def curves(self, vector: Array) -> HazardCurves:
        """The baselines and the exposures for `vector`."""
        form = self.form
        shape = (form.layout.size, len(self.times))
        log_baseline = np.empty((len(form.causes), len(self._bases[0]), len(self.times)))
        curves = HazardCurves(vector, log_baseline, [], np.zeros((len(form.causes), *shape)), [])
        for c, cause in enumerate(form.causes):
            curves.baseline_slopes.append([])
            for stratum, baseline in enumerate(cause.baselines):
                log_baseline[c, stratum], slopes = self._baseline(baseline, self._bases[c][stratum], vector)
                curves.baseline_slopes[c].append(slopes)
            slopes = np.zeros((cause.association.stop - cause.association.start, *shape))
            for features in self._features[c]:
                tables = features(vector)
                first = features.part.strengths.start - cause.association.start
                slopes[first : first + len(tables), features.rows] = tables
                strengths = vector[features.part.strengths]
                curves.exposure[c, features.rows] = np.einsum(
                    "a,akj->kj", strengths, tables[: len(strengths)]
                )
            curves.exposure_slopes.append(slopes)
        return curves

    def _baseline(self, form: BaselineForm, basis: Array, vector: Array) -> tuple[Array, Array]:
        """A log baseline and its derivatives. On a panel from 0, a Weibull one has its exact mean."""
        coefficients = vector[form.part]
        values = basis @ coefficients
        if not form.baseline.weibull or self.edges[0]:
            return values, basis
        log_width = np.log(self.edges[1])
        shape = coefficients[1] + 1
        values[: self.order] = coefficients[0] + coefficients[1] * log_width - np.log(shape)
        slopes = basis.copy()
        slopes[: self.order, 1] = log_width - 1 / shape
        return values, slopes
