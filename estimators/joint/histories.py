"""People's measurements, reduced to the sums that the marker's likelihood needs."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimators.joint.form import Form
from sim.core.spec import Array
from sim.core.terms import design


class Readings(NamedTuple):
    """Each measurement's person (a position), time and value."""

    person: Array
    time: Array
    value: Array

    def where(self, keep: Array) -> "Readings":
        return Readings(*(column[keep] for column in self))


@dataclass(frozen=True)
class Histories:
    """People along the last axis. The sums are of the marker less `centre`, which keeps their digits."""

    loadings: Array
    covariates: Array
    centre: Array
    count: Array
    gram: Array
    cross: Array
    square: Array

    @classmethod
    def of(cls, form: Form, people: pd.DataFrame, readings: Readings) -> "Histories":
        def sums(values: Any) -> Array:
            return np.bincount(readings.person, values, len(people)).astype(float)

        shapes, count = form.shapes.at(readings.time), sums(None)
        centre = sums(readings.value) / np.maximum(count, 1)
        value = readings.value - centre[readings.person]
        gram = np.empty((len(shapes), len(shapes), len(people)))
        for a, b in zip(*np.triu_indices(len(shapes)), strict=True):
            gram[a, b] = gram[b, a] = sums(shapes[a] * shapes[b])
        cross = np.array([sums(shape * value) for shape in shapes])
        # Contiguous, or `take` would copy the whole of it for every block.
        covariates = design(list(form.template.hazard), people).T.copy()
        return cls(form.shapes.loadings(people), covariates, centre, count, gram, cross, sums(value**2))

    def take(self, who: Array) -> "Histories":
        return Histories(*(getattr(self, field.name).take(who, axis=-1) for field in fields(self)))

    def unmeasured(self) -> "Histories":
        """The same people, before anything was seen of their marker."""
        sums = (self.centre, self.count, self.gram, self.cross, self.square)
        return Histories(self.loadings, self.covariates, *map(np.zeros_like, sums))


def times(left: Array, right: Array) -> Array:
    """Each person's matrix product; `right` may be vectors."""
    return np.asarray(np.einsum("abi,b...i->a...i", left, right))


class Belief:
    """The Gaussian law of each person's path, given the measurements and the log hazard at a death.

    `tilt` is the exposure at the time of death, and zero for a survivor. A path has a coefficient for each
    shape: `centre`, plus `spread` times a pair of standard normals for the first two.
    """

    def __init__(self, form: Form, vector: Array, people: Histories, tilt: Array | None = None) -> None:
        parts = form.parts
        self.people, self.root = people, form.root(vector)
        self.log_ratio = vector[parts.hazard] @ people.covariates
        self.mean = (form.shape_of_term * vector[parts.marker]) @ people.loadings
        self.tilt = np.zeros_like(self.mean) if tilt is None else tilt
        log_sd = vector[parts.log_sd][0]
        self.precision = np.exp(-2 * log_sd)
        offset = self.mean.copy()
        offset[0] -= people.centre
        residual = people.cross - times(people.gram, offset)
        self.misfit = self.precision * (people.square - ((people.cross + residual) * offset).sum(axis=0))
        self.pull = self.precision * residual + self.tilt
        self.seen = self.precision * np.einsum("abi,bc->aci", people.gram[:2, :2], self.root)
        self.gained = np.einsum("ab,aci->bci", self.root, self.seen)
        # The upper triangle whose square is the inverse of the identity plus `gained`.
        first = 1 + self.gained[0, 0]
        lean = self.gained[0, 1] / first
        second = np.maximum(1 + self.gained[1, 1] - lean * self.gained[0, 1], 1)
        self.shrink = np.zeros_like(self.gained)
        self.shrink[0, 0], self.shrink[1, 1] = 1 / np.sqrt(first), 1 / np.sqrt(second)
        self.shrink[0, 1] = -lean * self.shrink[1, 1]
        whitened = times(self.shrink.swapaxes(0, 1), self.root.T @ self.pull[:2])
        self.effects = times(self.shrink, whitened)
        self.centre = self.mean.copy()
        self.centre[:2] += self.root @ self.effects
        self.spread = np.einsum("ab,bci->aci", self.root, self.shrink)
        self.log_density = (
            (self.mean * self.tilt).sum(axis=0)
            - people.count * (log_sd + np.log(2 * np.pi) / 2)
            + ((whitened**2).sum(axis=0) - self.misfit - np.log(first * second)) / 2
        )

    def back(self, by_centre: Array, by_spread: Array) -> tuple[Array, Array, Array, Array]:
        """Derivatives of `log_density` plus a function of `centre` and `spread`, given that function's.

        They are by the mean path, the log of the residual sd, the root, and the tilt.
        """
        shrink, turned = self.shrink, self.shrink.swapaxes(0, 1)
        nudge = times(shrink, times(turned, self.root.T @ by_centre[:2]))
        by_pull = self.root @ (self.effects + nudge)
        # Through the Cholesky factor: only an upper triangle counts, with half its diagonal.
        inner = times(self.spread.swapaxes(0, 1), by_spread)
        inner[1, 0] = inner[0, 1]
        inner[0, 0] += 1
        inner[1, 1] += 1
        outer = (self.effects / 2 + nudge)[:, None] * self.effects
        by_gained = -(times(shrink, times(inner, turned)) + outer + outer.swapaxes(0, 1)) / 2
        by_root = by_centre[:2, None] * self.effects + self.pull[:2, None] * (self.effects + nudge)
        by_root += times(by_spread, turned) + 2 * times(self.seen, by_gained)
        by_mean = self.pull + by_centre - self.precision * times(self.people.gram[:, :2], by_pull)
        by_log_sd = self.misfit - self.people.count - 2 * (by_gained * self.gained).sum(axis=(0, 1))
        by_log_sd -= 2 * (by_pull * (self.pull - self.tilt)[:2]).sum(axis=0)
        by_tilt = self.mean.copy()
        by_tilt[:2] += by_pull
        return by_mean, by_log_sd, by_root, by_tilt
