"""Each person's grid of random effects, laid over the posterior given that they survived."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from estimators.joint.histories import Belief, times
from estimators.joint.kernel import average_survival
from estimators.joint.timeline import Curves
from sim.core.spec import Array

BLOCK = 2048
"""People worked on at once: few enough to stay in the processor's cache."""


class Fineness(NamedTuple):
    """Nodes in each panel of time, along the direction that moves the hazard most, and along the other."""

    order: int
    across: int
    along: int


def log_hazards(curves: Curves, centre: Array, log_ratio: Array, rows: int, precision: type = float) -> Array:
    """By time and person, for the paths `centre`."""
    by_time = np.vstack([curves.exposure[:, :rows], curves.log_baseline[:rows], np.ones(rows)])
    by_person = np.vstack([centre, np.ones_like(log_ratio), log_ratio])
    return np.asarray(by_time.T.astype(precision) @ by_person.astype(precision, copy=False))


def posterior_mode(belief: Belief, curves: Curves, weights: Array, tolerance: float) -> tuple[Array, Array]:
    """The mode given survival, in the belief's standard normals, and the cumulative hazard's curvature.

    Minus the log posterior is convex, so Newton's steps need only be kept short.
    """
    exposure = curves.exposure[:2, : len(weights)]
    products = np.vstack([exposure, (exposure[:, None] * exposure).reshape(4, -1)])
    level = log_hazards(curves, belief.centre, belief.log_ratio, len(weights))
    mode, curvature = np.zeros_like(belief.effects), np.zeros_like(belief.spread)
    who = np.arange(weights.shape[1])
    for _ in range(100):
        spread, here = belief.spread[..., who], mode[:, who]
        turned = spread.swapaxes(0, 1)
        sums = products @ (weights * np.exp(np.minimum(level + exposure.T @ times(spread, here), 200)))
        curvature[..., who] = bend = times(turned, times(sums[2:].reshape(2, 2, -1), spread))
        slope = here + times(turned, sums[:2])
        axes, strengths = _principal(bend)
        step = -times(axes, times(axes.swapaxes(0, 1), slope) / (1 + strengths))
        length = np.hypot(*step)
        mode[:, who] += step / np.maximum(length / 2, 1)
        if not (moving := length > tolerance).any():
            break
        if not moving.all():
            who, level, weights = who[moving], level[:, moving], weights[:, moving]
    return mode, curvature


def _principal(matrix: Array) -> tuple[Array, Array]:
    """Eigenvectors and eigenvalues (none below zero) of symmetric 2 by 2 matrices, the larger first."""
    middle, gap = (matrix[0, 0] + matrix[1, 1]) / 2, (matrix[0, 0] - matrix[1, 1]) / 2
    turn, radius = np.arctan2(matrix[0, 1], gap) / 2, np.hypot(gap, matrix[0, 1])
    cos, sin = np.cos(turn), np.sin(turn)
    return np.array([[cos, -sin], [sin, cos]]), np.maximum([middle + radius, middle - radius], 0)


@lru_cache
def _hermite(size: int) -> tuple[Array, Array]:
    points, weights = np.polynomial.hermite_e.hermegauss(size)
    return points, np.log(weights / weights.sum())


class Average(NamedTuple):
    """The log of a mean chance of surviving; and the grid's centre, axes and moments that gave it."""

    log_survival: Array
    centre: Array
    axes: Array
    moments: Array


class Grid:
    """Gauss-Hermite points at `mode`, scaled by `curvature`.

    They are fixed in the belief's standard normals. So they follow the belief as the parameters change, and
    the score is the exact derivative of the sum.
    """

    def __init__(self, mode: Array, curvature: Array, fineness: Fineness) -> None:
        directions, strengths = _principal(curvature)
        scales, offsets = 1 / np.sqrt(1 + strengths), times(directions.swapaxes(0, 1), mode)
        self.mode, self.axes, self.across = mode, directions * scales, fineness.across
        rules = [_hermite(fineness.across), _hermite(fineness.along)]
        self.points = np.concatenate([points for points, _ in rules])
        self.log_weights = np.vstack(
            [
                (log_weights + points**2 / 2)[:, None]
                - (offset + np.outer(points, scale)) ** 2 / 2
                + np.log(scale)
                for (points, log_weights), offset, scale in zip(rules, offsets, scales, strict=True)
            ]
        )

    def average(self, belief: Belief, curves: Curves, weights: Array, moments: bool = False) -> Average:
        """Survival over the times that `weights` integrate."""
        centre = belief.centre.copy()
        centre[:2] += times(belief.spread, self.mode)
        axes = np.ascontiguousarray(times(belief.spread, self.axes))
        rows, people = weights.shape
        result = Average(np.empty(people), centre, axes, np.zeros((3, rows if moments else 0, people)))
        average_survival(
            log_hazards(curves, centre, belief.log_ratio, rows),
            weights,
            np.ascontiguousarray(curves.exposure),
            axes,
            self.points,
            self.log_weights,
            self.across,
            result.log_survival,
            result.moments,
        )
        return result
