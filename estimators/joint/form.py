"""A joint model as a vector of coefficients, and the tables in time that the vector multiplies."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.joint.model import MIN_SHAPE, JointModel, Shapes


class Parts(NamedTuple):
    """Where each part lies in the vector, whose order is that of `JointModel.slots`."""

    marker: slice
    log_sd: slice
    root: slice
    """The lower triangle of a square root of the random effects' covariance."""
    hazard: slice
    association: slice
    log_decay: slice
    baseline: slice


class Form:
    """All of `template` but the values of its parameters.

    The vector is chosen to keep the likelihood near quadratic. The log baseline is linear in it; the weighted
    association multiplies a weighted mean rather than a sum; and the random effects may be those of a line
    through the middle of the data (`pivot`, with `unit` for a typical distance from it). `span` is the
    length of the follow-up.
    """

    def __init__(self, template: JointModel, span: float, pivot: float = 0, unit: float = 1) -> None:
        self.template, self.span = template, span
        self.link, self.baseline = template.association, template.baseline
        self.shapes = Shapes.of(template.marker.effects)
        self.frame = np.array([[1, -pivot / unit], [0, 1 / unit]])
        self.has_slope = template.random.slope is not None
        sizes = [len(template.marker.effects), 1, 3 if self.has_slope else 1, len(template.hazard)]
        sizes += [len(self.link.kinds), int(self.link.decay_estimated), len(self.baseline.slots())]
        ends = np.cumsum(sizes).tolist()
        self.parts = Parts(*(slice(end - size, end) for size, end in zip(sizes, ends, strict=True)))
        self.size: int = ends[-1]
        self.shape_of_term = np.eye(len(self.shapes.shapes))[:, self.shapes.shape_of]

    def decay(self, vector: Array) -> float:
        return float(
            np.exp(vector[self.parts.log_decay][0]) if self.link.decay_estimated else self.link.decay or 0
        )

    def total_weight(self, decay: float) -> float:
        """The weight of half the follow-up, by which the weighted association is scaled."""
        if self.link.weight:
            return float(np.trapezoid(self.link.weight.values, self.link.weight.lags))
        return float(-np.expm1(-decay * self.span / 2) / decay)

    def root(self, vector: Array) -> Array:
        """The matrix that turns standard normals into a person's intercept and slope."""
        first, cross, second = np.append(vector[self.parts.root], [0, 0])[:3]
        return np.asarray(self.frame @ [[first, 0], [cross, second]])

    def vector(self, parameters: Array) -> Array:
        """The vector for a model's parameters."""
        vector, parts = np.array(parameters, dtype=float), self.parts
        for part in (parts.log_sd, parts.log_decay):
            vector[part] = np.log(vector[part])
        if self.has_slope:
            intercept, slope, correlation = vector[parts.root]
            rest = np.sqrt(max(1 - correlation**2, 0))
            rows = np.linalg.solve(self.frame, [[intercept, 0], [slope * correlation, slope * rest]])
            turn = np.arctan2(rows[0, 1], rows[0, 0])
            cross, second = rows[1] @ [[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]]
            vector[parts.root] = np.hypot(*rows[0]), cross, second
        if self.link.weighted is not None:
            vector[parts.association.stop - 1] *= self.total_weight(self.decay(vector))
        if self.baseline.weibull:
            vector[-2:] += np.log(vector[-1]), -1
        return vector

    def parameters(self, vector: Array) -> Array:
        """The model's parameters for a vector."""
        values, parts = vector.copy(), self.parts
        for part in (parts.log_sd, parts.log_decay):
            values[part] = np.exp(vector[part])
        rows = self.root(vector)
        # From angles, so that a singular covariance has a correlation of exactly 1 or -1.
        turns = np.arctan2(rows[:, 1], rows[:, 0])
        correlation = np.cos(turns[0] - turns[1]) if rows.any(axis=1).all() else 0
        values[parts.root] = [*np.hypot(*rows.T), correlation][: len(values[parts.root])]
        if self.link.weighted is not None:
            values[parts.association.stop - 1] /= self.total_weight(self.decay(vector))
        if self.baseline.weibull:
            values[-1] = max(vector[-1] + 1, MIN_SHAPE)
            values[-2] -= np.log(values[-1])
        return values

    def baseline_basis(self, times: Array) -> Array:
        """A row per time, whose product with the baseline's coefficients is the log baseline."""
        knots = self.baseline.knots
        if self.baseline.weibull:
            return np.column_stack([np.ones(len(times)), np.log(times)])
        if self.baseline.piecewise:
            return np.asarray(np.eye(len(knots) + 1)[np.digitize(times, knots, right=True)])
        from scipy.interpolate import BSpline

        basis = BSpline([knots[0]] * 3 + list(knots) + [knots[-1]] * 3, np.eye(len(knots) + 2), 3)
        return np.asarray(basis(np.clip(times, knots[0], knots[-1])))


class Features:
    """What each association makes of each of the marker's shapes, at fixed times."""

    def __init__(self, form: Form, times: Array) -> None:
        self.form, self.times = form, times
        self._plain = [self._feature(kind) for kind in form.link.kinds if kind != "weighted"]
        self._latest: tuple[float, Array] | None = None

    def _shapes(self, times: Array) -> Array:
        if not np.isfinite(values := self.form.shapes.at(times)).all():
            raise InputError("The marker's formula has no value at some times after 0. Correct the formula.")
        return values

    def _feature(self, kind: str) -> Array:
        if kind == "value":
            return self._shapes(self.times)
        if kind == "slope":
            rise = self._shapes(self.times * (1 + 1e-5)) - self._shapes(self.times * (1 - 1e-5))
            return np.asarray(rise / (2e-5 * self.times))
        return np.asarray(self._past[1].sum(axis=-1))

    @cached_property
    def _past(self) -> tuple[Array, Array]:
        """For each time, lags back to the start, and each shape there times a quadrature weight."""
        ends, weight = self.times[:, None], self.form.link.weight
        spans = ends - self.form.template.start
        # Graded at both ends: for a weight that fades fast, and for a shape that is steep at time 0.
        cuts = [spans * [0, *2.0 ** -np.arange(14), *(1 - 4.0 ** -np.arange(1, 6))]]
        cuts += [
            ends - np.array(self.form.shapes.bends()),
            np.tile(weight.lags if weight else (), (len(ends), 1)),
        ]
        edges = np.sort(np.clip(np.hstack(cuts), 0, spans))[..., None]
        nodes, weights = np.polynomial.legendre.leggauss(3 if weight else 6)
        half = np.diff(edges, axis=1) / 2
        lags = (edges[:, :-1] + half * (nodes + 1)).reshape(len(ends), -1)
        shapes = self._shapes(np.maximum(ends - lags, 1e-12 * ends))
        return lags, shapes * (half * weights).reshape(len(ends), -1)

    def weighted(self, decay: float) -> Array:
        lags, shapes = self._past
        weights = self.form.link.weight(lags) if self.form.link.weight else np.exp(-decay * lags)
        return np.asarray(np.einsum("kjm,jm->kj", shapes, weights) / self.form.total_weight(decay))

    def __call__(self, vector: Array) -> Array:
        """By association, shape and time: the derivative of the exposure by each of its parameters."""
        form, tables = self.form, list(self._plain)
        if form.link.weighted is not None:
            decay = form.decay(vector)
            if self._latest is None or self._latest[0] != decay:
                self._latest = decay, self.weighted(decay)
            tables.append(self._latest[1])
            if form.link.decay_estimated:
                change = self.weighted(decay * np.exp(1e-4)) - self.weighted(decay * np.exp(-1e-4))
                tables.append(vector[form.parts.association][-1] * change / 2e-4)
        return np.reshape(tables, (len(tables), len(form.shapes.shapes), len(self.times)))
