"""Quadrature rules for the random effects, in standard normals along a person's principal axes."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sim.core.spec import Array

MAX_NODES = 60_000


class Fineness(NamedTuple):
    """How many nodes a quadrature has in each direction."""

    order: int
    """In each panel of time."""
    across: int
    """Along the axis of the normal markers' effects that moves the hazards most."""
    along: int
    """Along the next."""
    further: tuple[int, ...] = ()
    """Along some more. The axes beyond these share a rule of two nodes each."""
    markers: tuple[int, ...] = ()
    """Along each axis of the non-normal markers' effects."""

    def sizes(self, effects: int) -> list[int]:
        """The nodes of each axis that has a Gauss-Hermite rule of its own."""
        return [*self.markers, self.across, self.along, *self.further][:effects]

    def nodes(self, effects: int) -> int:
        """How many nodes there are in all, with this many random effects."""
        sizes = self.sizes(effects)
        return math.prod(sizes) * max(2 * (effects - len(sizes)), 1)


LADDER = tuple(
    Fineness(*sizes)
    for sizes in [(5, 3, 2), (7, 5, 3), (9, 9, 5), (11, 15, 7), (14, 25, 11), (17, 41, 17), (20, 61, 25)]
)
FURTHER_LADDER = ((), (3,), (3, 3), (5, 3, 3), (7, 5, 3, 3), (9, 7, 3, 3), (11, 9, 5, 3))
MARKER_LADDER = (3, 5, 9, 15, 25, 41, 61, 91)

Rungs = tuple[int, ...]
"""A position on a ladder for each part of a quadrature that is refined by itself.

The parts are time with the first axis, the other axes, and then each axis of the non-normal markers.
"""


def fineness_at(rungs: Rungs) -> Fineness:
    """The quadrature at these rungs."""
    first, others, *markers = rungs
    sizes = tuple(MARKER_LADDER[rung] for rung in markers)
    return LADDER[first]._replace(along=LADDER[others].along, further=FURTHER_LADDER[others], markers=sizes)


@lru_cache
def _hermite(size: int) -> tuple[Array, Array]:
    points, weights = np.polynomial.hermite_e.hermegauss(size)
    return points[:, None], np.log(weights / weights.sum())


def _spherical(axes: int) -> tuple[Array, Array]:
    """Two nodes on each axis, which are exact for cubics. They grow in step with the axes, not as a power."""
    points = np.sqrt(axes) * np.vstack([np.eye(axes), -np.eye(axes)[::-1]])
    return points, np.full(2 * axes, -np.log(2 * axes))


def _tensor(rules: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Every combination of the rules' nodes, with the last rule's changing fastest."""
    points = np.empty((1, 0))
    log_weights: Array = np.zeros(1)
    for more, their_weights in rules:
        points = np.hstack([points.repeat(len(more), axis=0), np.tile(more, (len(points), 1))])
        log_weights = np.add.outer(log_weights, their_weights).ravel()
    return points, log_weights


class NodeRule:
    """Every pair of an outer and an inner node. The hazard at a pair is a product of a factor for each.

    The outer nodes span the non-normal markers' axes or, without any, the first axis. `points` has the
    outer nodes and then the inner ones, each with zeros on the other's axes. Either set, read backwards, is
    its own negative.
    """

    def __init__(self, fineness: Fineness, effects: int) -> None:
        self.sizes = fineness.sizes(effects)
        rules = [_hermite(size) for size in self.sizes]
        spare = effects - len(rules)
        if spare:
            # One node along the first axis means that no hazard depends on the effects.
            rules.append(_spherical(spare) if fineness.across > 1 else (np.zeros((1, spare)), np.zeros(1)))
        self.outer_axes = len(fineness.markers) or 1
        outer, outer_weights = _tensor(rules[: self.outer_axes])
        inner, inner_weights = _tensor(rules[self.outer_axes :])
        self.outer = len(outer)
        self.inner = len(inner)
        self.points = np.zeros((self.outer + self.inner, effects))
        self.points[: self.outer, : self.outer_axes] = outer
        self.points[self.outer :, self.outer_axes :] = inner
        # With a person's own coefficients, these columns give the log of each node's weight.
        is_outer = np.arange(len(self.points)) < self.outer
        log_weights = np.append(outer_weights, inner_weights) + (self.points**2).sum(axis=1) / 2
        self.weight_terms = np.column_stack([self.points, self.points**2, is_outer, log_weights])

    def leading(self, axes: int) -> Array:
        """The distinct nodes of the first `axes` of the outer axes."""
        return self.points[: self.outer : self.outer // math.prod(self.sizes[:axes]), :axes]

    def every_node(self) -> Array:
        """A row for each pair of an outer and an inner node."""
        pairs = self.points[: self.outer, None] + self.points[self.outer :]
        return np.asarray(pairs.reshape(self.outer * self.inner, -1))


@lru_cache(maxsize=32)
def node_rule(fineness: Fineness, effects: int) -> NodeRule:
    """The rule of this fineness, for this many random effects."""
    return NodeRule(fineness, effects)
