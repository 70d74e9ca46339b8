"""What each association makes of a marker's path: its value, its slope, or the area under it."""

from functools import cached_property

import numpy as np

from estimators.joint.form import AssociationForm, Form
from sim.core.errors import InputError
from sim.core.spec import Array


class Features:
    """The features of each of one marker's shapes that enter one hazard, at fixed times."""

    def __init__(self, form: Form, part: AssociationForm, times: Array) -> None:
        self.part = part
        self.times = times
        self.start = form.template.start
        self.shapes = form.layout.shapes[part.marker]
        self.rows = form.layout.rows[part.marker]
        self._unweighted = [self._feature(kind) for kind in part.association.kinds if kind != "weighted"]
        self._latest: tuple[float, Array] | None = None

    def _shapes_at(self, times: Array) -> Array:
        values = self.shapes.at(times)
        if not np.isfinite(values).all():
            raise InputError("A marker's formula has no value at some times after 0.", "Correct the formula.")
        return values

    def _feature(self, kind: str) -> Array:
        if kind == "value":
            return self._shapes_at(self.times)
        if kind == "slope":
            rise = self._shapes_at(self.times * (1 + 1e-5)) - self._shapes_at(self.times * (1 - 1e-5))
            return np.asarray(rise / (2e-5 * self.times))
        _, weighted_shapes = self._past
        return np.asarray(weighted_shapes.sum(axis=-1))

    @cached_property
    def _past(self) -> tuple[Array, Array]:
        """For each time, lags back to the start, and each shape there times a quadrature weight."""
        ends = self.times[:, None]
        spans = ends - self.start
        table = self.part.association.weight
        cuts = [
            # Graded at both ends: for a weight that fades fast, and for a shape that is steep at time 0.
            spans * [0, *2.0 ** -np.arange(14), *(1 - 4.0 ** -np.arange(1, 6))],
            ends - np.array(self.shapes.bends()),
            np.tile(table.lags if table else (), (len(ends), 1)),
        ]
        edges = np.sort(np.clip(np.hstack(cuts), 0, spans))[..., None]
        nodes, weights = np.polynomial.legendre.leggauss(3 if table else 6)
        half = np.diff(edges, axis=1) / 2
        lags = (edges[:, :-1] + half * (nodes + 1)).reshape(len(ends), -1)
        shapes = self._shapes_at(np.maximum(ends - lags, 1e-12 * ends))
        return lags, shapes * (half * weights).reshape(len(ends), -1)

    def _weighted(self, decay: float) -> Array:
        lags, shapes = self._past
        table = self.part.association.weight
        weights = table(lags) if table else np.exp(-decay * lags)
        return np.asarray(np.einsum("kjm,jm->kj", shapes, weights) / self.part.total_weight(decay))

    def __call__(self, vector: Array) -> Array:
        """By coefficient, shape and time: the derivative of the log hazard by each strength and log decay."""
        part = self.part
        tables = list(self._unweighted)
        if part.association.weighted is not None:
            decay = part.decay(vector)
            if self._latest is None or self._latest[0] != decay:
                self._latest = decay, self._weighted(decay)
            tables.append(self._latest[1])
            if part.association.decay_estimated:
                change = self._weighted(decay * np.exp(1e-4)) - self._weighted(decay * np.exp(-1e-4))
                tables.append(vector[part.strengths][-1] * change / 2e-4)
        return np.array(tables)
