"""A joint model as a vector of coefficients, chosen to keep the likelihood near quadratic."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from sim.core.spec import Array
from sim.models.joint.causes import MIN_SHAPE, Association, Baseline, Cause
from sim.models.joint.markers import DISPERSION, MixedMarker, PathLayout, correlation_root
from sim.models.joint.model import JointModel


class MarkerForm(NamedTuple):
    """Where a marker's coefficients lie in the vector."""

    law: MixedMarker
    effects: slice
    dispersion: slice
    """The log of `sd` or `size`, and the logit of `zero`."""
    frame: Array
    """Turns the random effects of a line through the middle of the data into an intercept and a slope."""


class AssociationForm(NamedTuple):
    """Where the coefficients of one marker in one hazard lie in the vector."""

    association: Association
    marker: int
    strengths: slice
    log_decay: slice
    span: float

    def decay(self, vector: Array) -> float:
        """The rate at which the weighted association forgets, or 0."""
        if self.association.decay_estimated:
            return float(np.exp(vector[self.log_decay.start]))
        return self.association.decay or 0

    def total_weight(self, decay: float) -> float:
        """The weight of half the follow-up, by which the weighted association is scaled."""
        table = self.association.weight
        if table:
            return float(np.diff(table.lags) @ np.add(table.values[1:], table.values[:-1]) / 2)
        return float(-np.expm1(-decay * self.span / 2) / decay)


class BaselineForm(NamedTuple):
    """Where the coefficients of `baseline.basis` lie in the vector."""

    baseline: Baseline
    part: slice


class CauseForm(NamedTuple):
    """Where a cause's coefficients lie in the vector."""

    hazard: slice
    terms: slice
    """Its rows among the covariates of all the causes."""
    associations: list[AssociationForm]
    association: slice
    """The strengths and decays of all its associations."""
    baselines: list[BaselineForm]


class Form:
    """All of `template` but the values of its parameters. The vector has the order of `JointModel.slots`.

    In the vector, each log baseline is linear, a weighted association multiplies a weighted mean rather
    than a sum, and the random effects have a triangular root of their covariance.

    span: the length of the follow-up.
    times: the mean and the spread of each marker's times of measurement.
    censored: the normal markers that have values below a limit of detection.
    """

    def __init__(
        self,
        template: JointModel,
        span: float,
        times: Sequence[tuple[float, float]] = (),
        censored: Collection[int] = (),
    ) -> None:
        self.template = template
        self.span = span
        self.layout = PathLayout(template.all_markers.values())
        self.size = 0
        laws = self.layout.markers
        middles = times or [(0, 1) for _ in laws]
        self.markers = [self._marker(law, *middle) for law, middle in zip(laws, middles, strict=True)]
        self.marker_effects = np.r_[tuple(marker.effects for marker in self.markers)]
        self.non_normal = [k for k, law in enumerate(laws) if law.family != "normal" or k in censored]
        """The markers whose likelihood is not normal in the random effects."""
        self.normal = [k for k in range(len(laws)) if k not in self.non_normal]
        self.marker_of_row = np.zeros((len(laws), self.layout.size))
        for k, rows in enumerate(self.layout.rows):
            self.marker_of_row[k, rows] = 1
        self._arrange_root()
        self.hazard_terms: list[str] = []
        self.causes = [self._cause(cause) for cause in template.all_causes.values()]
        self.associations = [one for cause in self.causes for one in cause.associations]
        self.baselines = [one for cause in self.causes for one in cause.baselines]

    @property
    def is_planar(self) -> bool:
        """Whether all that is integrated numerically is survival, over one or two random effects."""
        return self.layout.effects <= 2 and not self.non_normal

    def _next(self, count: int) -> slice:
        self.size += count
        return slice(self.size - count, self.size)

    def _marker(self, law: MixedMarker, pivot: float, unit: float) -> MarkerForm:
        frame = np.array([[1, -pivot / unit], [0, 1 / unit]])
        return MarkerForm(law, self._next(len(law.effects)), self._next(len(DISPERSION[law.family])), frame)

    def _cause(self, cause: Cause) -> CauseForm:
        hazard = self._next(len(cause.hazard))
        terms = slice(len(self.hazard_terms), len(self.hazard_terms) + len(cause.hazard))
        self.hazard_terms += cause.hazard
        names = list(self.template.all_markers)
        associations = []
        for name, association in cause.association.items():
            if association.kinds:
                parts = self._next(len(association.kinds)), self._next(int(association.decay_estimated))
                associations.append(AssociationForm(association, names.index(name), *parts, self.span))
        together = slice(hazard.stop, self.size)
        by_stratum = [cause.all_baselines[stratum] for stratum in self.template.stratum_names]
        baselines = [BaselineForm(baseline, self._next(len(baseline.slots()))) for baseline in by_stratum]
        return CauseForm(hazard, terms, associations, together, baselines)

    def _arrange_root(self) -> None:
        """Order the root so that each non-normal marker depends on as few standard normals as it can.

        The root is triangular in the order `_sequence`, with those markers first. Its columns run through
        the markers backwards, which an upper triangular change of variables leaves as it is.
        """
        size = self.layout.effects
        effects = [range(rows.start, rows.stop) for rows in self.layout.effect_rows]
        order = [*self.non_normal, *self.normal]
        self._sequence = np.array([effect for k in order for effect in effects[k]])
        columns = [effect for k in reversed(order) for effect in effects[k]]
        self._triangle = np.tril_indices(size)
        self.root = self._next(len(self._triangle[0]))
        self.root_rows = self._sequence[self._triangle[0]]
        self.root_columns = np.argsort(columns)[self._sequence[self._triangle[1]]]
        self.diagonal = self.root.start + np.flatnonzero(self._triangle[0] == self._triangle[1])
        self.frame = np.zeros((size, size))
        for marker, rows in zip(self.markers, self.layout.effect_rows, strict=True):
            self.frame[rows, rows] = marker.frame[: rows.stop - rows.start, : rows.stop - rows.start]
        # The model's own parameters: each marker's SDs and correlation, then those between markers.
        pairs = []
        for own in effects:
            pairs += [*((effect, effect) for effect in own), *combinations(own, 2)]
        pairs += [pair for pair in combinations(range(size), 2) if pair not in pairs]
        self._pairs = tuple(np.transpose(pairs))
        self.is_sd = self._pairs[0] == self._pairs[1]

    def effects_root(self, vector: Array) -> Array:
        """The matrix that turns standard normals into a person's random effects."""
        root = np.zeros_like(self.frame)
        root[self.root_rows, self.root_columns] = vector[self.root]
        return np.asarray(self.frame @ root)

    def vector(self, parameters: Array) -> Array:
        """The vector for a model's parameters."""
        vector = np.array(parameters, dtype=float)
        for position, key in self.dispersions():
            vector[position] = special.logit(vector[position]) if key == "zero" else np.log(vector[position])
        vector[self.root] = self.triangular_root(vector[self.root])
        for one in self.associations:
            vector[one.log_decay] = np.log(vector[one.log_decay])
            if one.association.weighted is not None:
                vector[one.strengths.stop - 1] *= one.total_weight(one.decay(vector))
        for baseline, part in self.baselines:
            if baseline.weibull:
                log_rate, shape = vector[part]
                vector[part] = log_rate + np.log(shape), shape - 1
        return vector

    def parameters(self, vector: Array) -> Array:
        """The model's parameters for a vector."""
        values = vector.copy()
        for position, key in self.dispersions():
            values[position] = special.expit(vector[position]) if key == "zero" else np.exp(vector[position])
        values[self.root] = self._sds_and_correlations(self.effects_root(vector))
        for one in self.associations:
            values[one.log_decay] = np.exp(vector[one.log_decay])
            if one.association.weighted is not None:
                values[one.strengths.stop - 1] /= one.total_weight(one.decay(vector))
        for baseline, part in self.baselines:
            if baseline.weibull:
                shape = max(vector[part][1] + 1, MIN_SHAPE)
                values[part] = vector[part][0] - np.log(shape), shape
        return values

    def model(self, parameters: Array) -> JointModel:
        """The template, with these parameters."""
        return self.template.with_parameters(dict(zip(self.template.slots(), parameters, strict=True)))

    def estimates(self) -> Array:
        """The template's own parameters."""
        return np.array(list(self.template.parameters().values()), dtype=float)

    def dispersions(self) -> list[tuple[int, str]]:
        """The position and the key of each marker's `sd`, `size` and `zero`."""
        return [
            (marker.dispersion.start + i, key)
            for marker in self.markers
            for i, key in enumerate(DISPERSION[marker.law.family])
        ]

    def triangular_root(self, parameters: Array) -> Array:
        """The vector's part `root`, for the random effects' SDs and correlations."""
        correlations = np.empty_like(self.frame)
        correlations[self._pairs] = correlations[self._pairs[::-1]] = np.where(self.is_sd, 1, parameters)
        root = np.linalg.solve(self.frame, parameters[self.is_sd, None] * correlation_root(correlations))
        # QR, unlike Cholesky's method, takes a singular covariance.
        lower = np.linalg.qr(root[self._sequence].T)[1].T
        return np.asarray((lower * np.where(lower.diagonal() < 0, -1, 1))[self._triangle])

    def _sds_and_correlations(self, root: Array) -> Array:
        sds = np.linalg.norm(root, axis=1)
        # From unit vectors, so that a covariance of rank one has correlations of exactly 1 or -1.
        directions = root / np.where(sds > 0, sds, 1)[:, None]
        matrix = np.clip(directions @ directions.T, -1, 1)
        np.fill_diagonal(matrix, sds)
        return np.asarray(matrix[self._pairs])
