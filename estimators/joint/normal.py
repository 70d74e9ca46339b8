"""The part of a person's likelihood that is normal in their random effects, integrated in closed form."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimators.joint.form import Form
from estimators.joint.histories import MarkerSums
from estimators.joint.matrices import inverse_root, product, shared_product, transposed
from sim.core.spec import Array


class NormalDerivatives(NamedTuple):
    """Each person's derivatives by what a `NormalPart` is made from."""

    mean: Array
    log_sd: Array
    root: Array
    tilt: Array


class NormalPart:
    """The normal law of each person's path, given `sums` and a log likelihood of `tilt` times the path.

    The log hazard at an event is linear in the path, so it is such a tilt. A path is `centre` plus, in the
    coefficients that have random effects, `spread` times standard normals.
    """

    def __init__(self, form: Form, vector: Array, loadings: Array, sums: MarkerSums, tilt: Array) -> None:
        self.form = form
        self.sums = sums
        self.tilt = tilt
        self.random = random = slice(form.layout.effects)
        self.root = form.effects_root(vector)
        self.mean = (form.layout.row_of_term * vector[form.marker_effects]) @ loadings
        self.log_sd = np.zeros(len(form.markers))
        for marker in form.normal:
            self.log_sd[marker] = vector[form.markers[marker].dispersion.start]
        self.precision = form.marker_of_row.T @ np.exp(-2 * self.log_sd)[:, None]

        # The gradient at the mean path.
        self.from_level = self.mean - sums.level
        self.residual = sums.cross - product(sums.gram, self.from_level)
        self.gradient = self.precision * self.residual + tilt

        # The law of the standard normals that `root` turns into the effects.
        self.half_information = self.precision[random, None] * (self.root.T @ sums.gram[random, random])
        self.shrink = inverse_root(shared_product(self.root.T, self.half_information))
        self.whitened = product(transposed(self.shrink), self.root.T @ self.gradient[random])
        self.normals = product(self.shrink, self.whitened)

        self.centre = self.mean.copy()
        self.centre[random] += self.root @ self.normals
        self.spread = shared_product(self.root, self.shrink)

    @cached_property
    def squares(self) -> Array:
        """By marker, the measurements' sum of squares about the mean path, over their variance."""
        explained = self.form.marker_of_row @ ((self.sums.cross + self.residual) * self.from_level)
        return np.asarray(np.exp(-2 * self.log_sd)[:, None] * (self.sums.square - explained))

    def log_density(self) -> Array:
        """The log of the integral, over the random effects, of this part of each person's likelihood."""
        return np.asarray(
            (self.mean * self.tilt).sum(axis=0)
            - (self.log_sd + np.log(2 * np.pi) / 2) @ self.sums.measured
            + ((self.whitened**2).sum(axis=0) - self.squares.sum(axis=0)) / 2
            + np.log(np.einsum("aai->ai", self.shrink).prod(axis=0))
        )

    def paths(self, normals: Array) -> Array:
        """Each person's path at these values of the standard normals."""
        paths = self.centre.copy()
        paths[self.random] += product(self.spread, normals)
        return np.asarray(paths)

    def derivatives(self, by_centre: Array, by_spread: Array) -> NormalDerivatives:
        """Those of `log_density` plus a function of `centre` and `spread`, given that function's own."""
        random = self.random
        shrink = self.shrink
        shift = product(shrink, product(transposed(shrink), self.root.T @ by_centre[random]))
        by_gradient = self.root @ (self.normals + shift)

        # Through a Cholesky factor, only an upper triangle counts. The identity is the determinant's part.
        inner = product(transposed(self.spread), by_spread)
        for a in range(len(inner)):
            inner[a + 1 :, a] = inner[a, a + 1 :]
            inner[a, a] += 1
        outer = (self.normals / 2 + shift)[:, None] * self.normals
        by_information = (
            -(product(shrink, product(inner, transposed(shrink))) + outer + transposed(outer)) / 2
        )
        through_information = product(self.half_information, by_information)

        by_root = by_centre[random, None] * self.normals + self.gradient[random, None] * (
            self.normals + shift
        )
        by_root += product(by_spread, transposed(shrink)) + 2 * through_information
        by_mean = self.gradient + by_centre - self.precision * product(self.sums.gram[:, random], by_gradient)
        by_log_precision = np.einsum("aci,ac->ai", through_information, self.root)
        by_log_precision += by_gradient * (self.gradient - self.tilt)[random]
        by_log_sd = (
            self.squares - self.sums.measured - 2 * self.form.marker_of_row[:, random] @ by_log_precision
        )
        by_tilt = self.mean.copy()
        by_tilt[random] += by_gradient
        return NormalDerivatives(by_mean, by_log_sd, by_root, by_tilt)
