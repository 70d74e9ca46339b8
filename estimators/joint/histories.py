"""What the likelihood reads of each person: covariates, and measurements reduced to sums where it can."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from estimators.joint.data import JointData
from estimators.joint.form import Form
from estimators.joint.readings import Readings
from sim.core.spec import Array
from sim.core.terms import design


class MarkerSums(NamedTuple):
    """A likelihood that is normal in each person's path, through sums over their measurements.

    The sums are of each marker less the person's `level` of it, which keeps their digits.
    """

    level: Array
    gram: Array
    """The products of two shapes."""
    cross: Array
    """The products of a shape and the marker."""
    square: Array
    measured: Array

    @classmethod
    def zeros(cls, form: Form, people: int) -> "MarkerSums":
        size = form.layout.size
        shapes = [(size,), (size, size), (size,), (len(form.markers),), (len(form.markers),)]
        return cls(*(np.zeros((*shape, people)) for shape in shapes))

    def fill(
        self, form: Form, marker: int, readings: Readings, value: Array, weight: Any = 1, slope: Any = 0
    ) -> None:
        """Set a marker's sums, for log densities of `slope` d - `weight` d² / 2, where d = path - `value`."""
        people = self.level.shape[-1]

        def sums(values: Any) -> Array:
            return np.bincount(readings.person, values, people)

        rows = form.layout.rows[marker]
        shapes = form.layout.shapes[marker].at(readings.time)
        self.level[rows[0]] = sums(value) / np.maximum(sums(None), 1)
        centred = value - self.level[rows[0]][readings.person]
        pull = slope + weight * centred
        self.square[marker] = sums((pull + slope) * centred)
        for a, shape in enumerate(shapes):
            self.cross[rows[a]] = sums(shape * pull)
            weighted = weight * shape
            for b in range(a + 1):
                self.gram[rows[a], rows[b]] = self.gram[rows[b], rows[a]] = sums(weighted * shapes[b])


class CovariateEpisodes(NamedTuple):
    """Stretches of time in which a person's covariates differed from their latest, in order of person."""

    person: Array
    start: Array
    end: Array
    difference: Array
    """By term and episode, the value then less the latest."""


def _rows_of(person: Array, who: Array) -> tuple[Array, Array]:
    """In rows sorted by `person`, those of the people `who`; and each one's position in `who`."""
    first = np.searchsorted(person, who)
    counts = np.searchsorted(person, who, "right") - first
    rows = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return rows, np.repeat(np.arange(len(who)), counts)


@dataclass(frozen=True)
class Histories:
    """People lie along the last axis."""

    loadings: Array
    """What multiplies the shape of each of the markers' terms."""
    covariates: Array
    """The latest value of each of the hazards' terms."""
    stratum: Array
    """An indicator of each stratum."""
    sums: MarkerSums
    """The measurements of the normal markers."""
    readings: dict[int, Readings]
    """The measurements of the other markers, in order of person."""
    episodes: CovariateEpisodes

    @classmethod
    def of(cls, form: Form, data: JointData, until: Array | None = None) -> "Histories":
        """The histories in `data`, without changes in covariates from each person's time `until`."""
        frame = data.people.table.frame
        sums = MarkerSums.zeros(form, len(frame))
        others = {}
        for marker, readings in enumerate(data.readings.values()):
            if marker in form.normal:
                sums.fill(form, marker, readings, readings.value - readings.offset)
                sums.measured[marker] = np.bincount(readings.person, minlength=len(frame))
            else:
                others[marker] = readings.where(np.argsort(readings.person, kind="stable"))
        person, start, table = data.episodes(until)
        terms = design(form.hazard_terms, table).T
        latest = np.append(person[1:] != person[:-1], True)
        # Contiguous, or `take` would copy the whole of it for every block.
        covariates = np.ascontiguousarray(terms[:, latest])
        earlier = np.flatnonzero(~latest)
        difference = terms[:, earlier] - covariates[:, person[earlier]]
        episodes = CovariateEpisodes(person[earlier], start[earlier], start[earlier + 1], difference)
        strata = np.arange(len(form.template.stratum_names))[:, None]
        stratum = (strata == form.template.stratum_of(frame)).astype(float)
        return cls(form.layout.loadings(frame), covariates, stratum, sums, others, episodes)

    def __len__(self) -> int:
        return int(self.stratum.shape[-1])

    def take(self, who: Array) -> "Histories":
        """The histories of the people at these positions."""
        readings = {}
        for marker, everyones in self.readings.items():
            rows, person = _rows_of(everyones.person, who)
            readings[marker] = everyones.where(rows)._replace(person=person)
        rows, person = _rows_of(self.episodes.person, who)
        return Histories(
            self.loadings.take(who, axis=-1),
            self.covariates.take(who, axis=-1),
            self.stratum.take(who, axis=-1),
            MarkerSums(*(sums.take(who, axis=-1) for sums in self.sums)),
            readings,
            CovariateEpisodes(person, *(column[..., rows] for column in self.episodes[1:])),
        )

    def unmeasured(self) -> "Histories":
        """The same people, before anything was seen of their markers."""
        return replace(self, sums=MarkerSums(*map(np.zeros_like, self.sums)), readings={})
