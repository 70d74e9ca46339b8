"""A marker whose likelihood is not normal in the random effects: a normal approximation, and the remainder.

The approximation joins the normal markers, so that the quadrature follows the posterior as the parameters
change. The quadrature integrates the remainder, so nothing is lost by approximating.
"""

from typing import Any, NamedTuple

import numpy as np

from estimators.joint.densities import Density, log_density
from estimators.joint.form import Form
from estimators.joint.histories import MarkerSums
from estimators.joint.readings import Readings, working_values
from sim.core.spec import Array

LONGEST_STEP = 2
"""How far one step of iteratively reweighted least squares may move a count's or an odds' logarithm."""


def totals_by_person(person: Array, people: int) -> Any:
    """A sparse matrix that sums rows by their `person`."""
    from scipy import sparse

    rows = np.arange(len(person))
    return sparse.csr_array((np.ones(len(rows)), (person, rows)), shape=(people, len(rows)))


class MarkerDerivatives(NamedTuple):
    """Each person's derivatives of the remainder, averaged over their posterior."""

    centre: Array
    axes: Array
    dispersion: Array


class NonNormalMarker:
    """One marker's measurements of some people, with each log density approximated near `around`."""

    def __init__(self, form: Form, marker: int, readings: Readings, people: int) -> None:
        self.form = form
        self.marker = marker
        self.readings = readings
        self.family = form.markers[marker].law.family
        self.dispersion = form.markers[marker].dispersion
        self.rows = form.layout.rows[marker]
        self.effect_rows = form.layout.effect_rows[marker]
        self.effects = self.effect_rows.stop - self.effect_rows.start
        self.shapes = form.layout.shapes[marker].at(readings.time)
        self.total = totals_by_person(readings.person, people)
        self.around = working_values(readings, self.family)

    def _density(self, vector: Array, path_values: Array) -> Density:
        predictor = path_values + self.readings.offset[:, None]
        return log_density(self.family, self.readings, predictor, vector[self.dispersion])

    def path_values(self, paths: Array) -> Array:
        """The true marker at each measurement."""
        return np.asarray((self.shapes * paths[self.rows][:, self.readings.person]).sum(axis=0))

    def approximate(self, vector: Array, sums: MarkerSums) -> None:
        """Match each log density's slope and curvature at `around`, and put that approximation in `sums`."""
        step = 1e-4 * (np.exp(vector[self.dispersion.start]) if self.family == "normal" else 1)
        slopes = self._density(vector, self.around[:, None] + [0, -step, step]).slope
        self.slope = slopes[:, 0]
        self.weight = np.maximum((slopes[:, 1] - slopes[:, 2]) / (2 * step), 0)
        sums.fill(self.form, self.marker, self.readings, self.around, self.weight, self.slope)

    def distance_to(self, paths: Array) -> float:
        """How far the approximation is from `paths`, at worst, on a scale on which 1 matters."""
        sharpness = np.sqrt(self.weight + (self.family != "normal"))
        return float(np.max(np.abs(self.path_values(paths) - self.around) * sharpness, initial=0))

    def move_towards(self, paths: Array) -> None:
        """Take a step of iteratively reweighted least squares."""
        limit = np.inf if self.family == "normal" else LONGEST_STEP
        self.around = self.around + np.clip(self.path_values(paths) - self.around, -limit, limit)

    def _less_approximation(self, vector: Array, path_values: Array) -> Density:
        density = self._density(vector, path_values)
        distance = path_values - self.around[:, None]
        bend = self.weight[:, None] * distance
        slope = self.slope[:, None] - bend
        approximation = distance * (slope + bend / 2)
        return Density(density.value - approximation, density.slope - slope, density.by_dispersion)

    def remainder(self, vector: Array, centre: Array, axes: Array, points: Array) -> Density:
        """Each log density less its approximation, at the paths `centre` + `axes` @ each of `points`."""
        own_axes = axes[self.effect_rows, : points.shape[1]][..., self.readings.person]
        values = np.einsum("er,exr->rx", self.shapes[: self.effects], own_axes) @ points.T
        values += self.path_values(centre)[:, None]
        return self._less_approximation(vector, values)

    def log_remainder(self, vector: Array, paths: Array) -> Array:
        """Each person's log density less its approximation, at their path."""
        remainder = self._less_approximation(vector, self.path_values(paths)[:, None])
        return np.asarray(self.total @ remainder.value[:, 0])

    def derivatives(self, remainder: Density, points: Array, mass: Array) -> MarkerDerivatives:
        """`mass` is the posterior chance of each of `points`, by point and person."""
        chances = mass.T[self.readings.person]
        moments = (remainder.slope * chances) @ np.column_stack([np.ones(len(points)), points])
        by_centre = self.total @ (self.shapes * moments[:, 0]).T
        by_axes = [
            (self.total @ (shape[:, None] * moments[:, 1:])).T for shape in self.shapes[: self.effects]
        ]
        by_dispersion = [self.total @ np.einsum("rx,rx->r", one, chances) for one in remainder.by_dispersion]
        return MarkerDerivatives(
            by_centre.T, np.array(by_axes), np.reshape(by_dispersion, (-1, mass.shape[1]))
        )
