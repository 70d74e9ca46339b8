"""Adaptive quadrature: each person's nodes lie at their posterior mode, scaled by the curvature there."""

from collections.abc import Sequence

import numpy as np

from estimators.joint.matrices import identity, inverse_root, principal_axes, product, transposed
from estimators.joint.normal import NormalPart
from estimators.joint.rules import NodeRule
from sim.core.spec import Array


def posterior_mode(
    spread: Array, level: Array, exposure: Array, weights: Array, tolerance: float
) -> tuple[Array, Array]:
    """The mode given survival, in standard normals, and the curvature of the cumulative hazard there.

    The hazard of each row is exp(`level` + `exposure`' `spread` normals), and `weights` sum the rows.
    Minus the log posterior is convex, so Newton's steps need only be kept short.
    """
    size = len(exposure)
    products = np.vstack([exposure, (exposure[:, None] * exposure).reshape(size**2, -1)])
    mode = np.zeros(spread.shape[1:])
    curvature = np.zeros_like(spread)
    who = np.arange(weights.shape[1])
    for _ in range(100):
        here = mode[:, who]
        sums = products @ (weights * np.exp(np.minimum(level + exposure.T @ product(spread, here), 200)))
        bend = product(transposed(spread), product(sums[size:].reshape(size, size, -1), spread))
        curvature[..., who] = bend
        slope = here + product(transposed(spread), sums[:size])
        root = inverse_root(bend)
        step = -product(root, product(transposed(root), slope))
        length = np.sqrt((step**2).sum(axis=0))
        mode[:, who] += step / np.maximum(length / 2, 1)
        moving = length > tolerance
        if not moving.any():
            break
        if not moving.all():
            who = who[moving]
            spread, level, weights = (np.compress(moving, part, axis=-1) for part in (spread, level, weights))
    return mode, curvature


class AdaptiveGrid:
    """Each person's `mode` and `axes`, in the standard normals of a `NormalPart`.

    Being fixed in those, the nodes follow the normal part as the parameters change, and the score is the
    exact derivative of the sum. The non-normal markers, which have `marker_effects` effects each, take the
    first axes in turn.
    """

    def __init__(
        self, normal: NormalPart, mode: Array, curvature: Array, marker_effects: Sequence[int]
    ) -> None:
        size, people = mode.shape
        directions = np.zeros_like(curvature)
        done = 0
        for count in marker_effects:
            # A marker is least normal in the direction of which its measurements tell most.
            measured = identity(size, people) - product(transposed(normal.shrink), normal.shrink)
            own = slice(size - done - count, size - done)
            directions[own, done : done + count] = principal_axes((curvature + measured)[own, own])
            done += count
        rest = slice(size - done)
        directions[rest, done:] = principal_axes(curvature[rest, rest])
        strengths = np.maximum((directions * product(curvature, directions)).sum(axis=0), 0)
        scales = 1 / np.sqrt(1 + strengths)
        offsets = product(transposed(directions), mode)
        self.mode = mode
        self.axes = directions * scales
        constant = (np.log(scales) - offsets**2 / 2).sum(axis=0)
        self._weight_terms = np.vstack([-offsets * scales, -(scales**2) / 2, constant, np.ones(people)])

    def log_weights(self, rule: NodeRule) -> Array:
        """By node and person: the rule's weight, times the normal part's density over the rule's."""
        return np.asarray(rule.weight_terms @ self._weight_terms)
