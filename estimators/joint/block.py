"""The likelihood of a block of people, with their random effects integrated out."""

import math
from typing import NamedTuple

import numpy as np

from estimators.evaluation.survival import CENSORED
from estimators.joint.densities import Density
from estimators.joint.form import Form
from estimators.joint.grid import AdaptiveGrid, posterior_mode
from estimators.joint.histories import Histories
from estimators.joint.kernel import average_survival
from estimators.joint.matrices import product
from estimators.joint.non_normal import NonNormalMarker, totals_by_person
from estimators.joint.normal import NormalPart
from estimators.joint.rules import Fineness, NodeRule
from estimators.joint.timeline import HazardCurves, HazardTimeline
from sim.core.spec import Array

BLOCK = 2048
"""People worked on at once, with two random effects: few enough to stay in the processor's cache."""
DENSITIES_AT_ONCE = 40_000
FEWEST_PEOPLE = 32
MAX_REWEIGHTINGS = 30


def in_blocks(
    form: Form, people: Histories, fineness: Fineness, times: Array, most: int = BLOCK
) -> list[Array]:
    """The positions of blocks of people with similar `times`, so that few rows of a timeline are wasted."""
    size = min(most, BLOCK // math.ceil(form.layout.effects / 2))
    readings = sum(len(one.person) for one in people.readings.values())
    if readings:
        densities_each = math.prod(fineness.markers) * readings / len(people)
        size = min(size, max(int(DENSITIES_AT_ONCE / densities_each), FEWEST_PEOPLE))
    return np.array_split(np.argsort(times, kind="stable"), math.ceil(len(people) / size))


class Events(NamedTuple):
    """The people who had one cause."""

    who: Array
    interpolation: Array
    """The weights that take a timeline's rows to each one's time of event."""
    bases: list[Array]
    """For each stratum, its baseline's basis at those times, and zeros for people of other strata."""


class Integral(NamedTuple):
    """The chance of surviving times the non-normal markers' remainders, averaged over a normal part."""

    log_average: Array
    centre: Array
    axes: Array
    """The path at a node is `centre`, plus `axes` times the node in the coefficients with random effects."""
    mass: Array
    """The posterior chance of each outer node and inner node."""
    moments: Array
    """The posterior mean of each hazard, and of it times each axis: by moment, cause, time and person."""
    remainders: list[tuple[Array, Density]]
    """For each non-normal marker, the nodes that it depends on, and its remainder there."""


class PeopleBlock:
    """Some people's measurements, and their follow-up until each one's time.

    until: the time to which each person was free of events.
    cause: the event that each had then, if any.
    since: when each person's hazard starts to count. By default, at the model's start.
    """

    def __init__(
        self,
        timeline: HazardTimeline,
        people: Histories,
        until: Array,
        cause: Array | None = None,
        since: Array | None = None,
    ) -> None:
        self.form = form = timeline.form
        self.people = people
        self.time_weights = timeline.up_to(until)
        self.rows = len(self.time_weights)
        if since is not None:
            self.time_weights -= timeline.up_to(since, self.rows)
        cause = np.full(len(people), CENSORED) if cause is None else cause
        self.events = [
            self._events(timeline, c, np.flatnonzero(cause == c), until) for c in range(len(form.causes))
        ]
        self.markers = [NonNormalMarker(form, k, one, len(people)) for k, one in people.readings.items()]
        person, start, end, _ = people.episodes
        if len(person):
            earliest = 0 if since is None else since[person]
            ends = [
                timeline.up_to(np.clip(time, earliest, until[person]), self.rows) for time in (start, end)
            ]
            self.episode_weights = ends[1] - ends[0]
            self.episode_totals = totals_by_person(person, len(people))

    def _events(self, timeline: HazardTimeline, cause: int, who: Array, until: Array) -> Events:
        baselines = self.form.causes[cause].baselines
        inside = self.people.stratum[:, who]
        bases = [
            one.baseline.basis(until[who]).T * flags for one, flags in zip(baselines, inside, strict=True)
        ]
        return Events(who, timeline.at(until[who]), bases)

    def log_ratio(self, vector: Array) -> Array:
        """By cause and person, the log hazard ratio of their latest covariates."""
        return np.array([vector[c.hazard] @ self.people.covariates[c.terms] for c in self.form.causes])

    def episode_ratios(self, vector: Array) -> Array:
        """By cause and episode, the hazard ratio of the covariates then against the latest."""
        return np.exp([vector[c.hazard] @ self.people.episodes.difference[c.terms] for c in self.form.causes])

    def weights(self, vector: Array, time_weights: Array | None = None) -> Array:
        """What turns hazards under the latest covariates into cumulative hazards: by cause, time and person.

        Without changes in covariates, one set of weights serves every cause.
        """
        weights = self.time_weights if time_weights is None else time_weights
        if not len(self.people.episodes.person):
            return weights[None]
        by_cause = np.repeat(weights[None], len(self.form.causes), axis=0)
        for own, ratios in zip(by_cause, self.episode_ratios(vector), strict=True):
            own[: self.rows] += (self.episode_totals @ (self.episode_weights * (ratios - 1)).T).T[: len(own)]
        return by_cause

    def normal_part(self, curves: HazardCurves) -> NormalPart:
        """The normal markers, the approximations to the others, and the hazards at the events."""
        tilt = np.zeros_like(self.people.sums.cross)
        for exposure, events in zip(curves.exposure, self.events, strict=True):
            if len(events.who):
                tilt[:, events.who] = exposure @ events.interpolation
        return NormalPart(self.form, curves.vector, self.people.loadings, self.people.sums, tilt)

    def log_hazards(self, curves: HazardCurves, paths: Array, rows: slice, dtype: type = float) -> Array:
        """By cause, time and person, under the latest covariates."""
        return curves.log_hazards(paths, self.people.stratum, self.log_ratio(curves.vector), rows, dtype)

    def hazards(self, curves: HazardCurves, paths: Array, rows: slice, dtype: type = float) -> Array:
        """The exponential of `log_hazards`, short of overflowing."""
        levels = self.log_hazards(curves, paths, rows, dtype)
        return np.asarray(np.exp(np.minimum(levels, 60, out=levels), out=levels))

    def _exposure(self, curves: HazardCurves, rows: int) -> Array:
        """By random effect, and then by cause and time together."""
        return np.concatenate(curves.exposure[:, : self.form.layout.effects, :rows], axis=1)

    def centre(self, curves: HazardCurves, tolerance: float = 0.05) -> None:
        """Lay the grid, and approximate the non-normal markers, at each person's posterior mode."""
        shape = (len(self.form.causes), *self.time_weights.shape)
        weights = np.broadcast_to(self.weights(curves.vector), shape).reshape(-1, len(self.people))
        exposure = self._exposure(curves, self.rows)
        for remaining in reversed(range(MAX_REWEIGHTINGS)):
            for marker in self.markers:
                marker.approximate(curves.vector, self.people.sums)
            normal = self.normal_part(curves)
            level = self.log_hazards(curves, normal.centre, slice(self.rows)).reshape(weights.shape)
            mode, curvature = posterior_mode(normal.spread, level, exposure, weights, tolerance)
            paths = normal.paths(mode)
            if not remaining or all(marker.distance_to(paths) < 2 * tolerance for marker in self.markers):
                break
            for marker in self.markers:
                marker.move_towards(paths)
        self.grid = AdaptiveGrid(normal, mode, curvature, [marker.effects for marker in self.markers])

    def integrate(
        self,
        curves: HazardCurves,
        normal: NormalPart,
        rule: NodeRule,
        weights: Array,
        *,
        moments: bool = False,
        mass: bool = False,
    ) -> Integral:
        """The quadrature over the times that `weights` cover, with `moments` and `mass` if asked."""
        rows, people = weights.shape[1:]
        centre = normal.paths(self.grid.mode)
        axes = np.ascontiguousarray(product(normal.spread, self.grid.axes))
        log_weights = self.grid.log_weights(rule)
        remainders = []
        used_axes = 0
        for marker in self.markers:
            used_axes += marker.effects
            points = rule.leading(used_axes)
            remainder = marker.remainder(curves.vector, centre, axes, points)
            by_point = log_weights[: rule.outer].reshape(len(points), -1, people)
            by_point += (marker.total @ remainder.value).T[:, None]
            remainders.append((points, remainder))
        causes = len(self.form.causes)
        masses = np.empty((rule.outer if mass else 0, rule.inner, people))
        means = np.zeros((1 + len(axes), causes * rows if moments else 0, people))
        log_average = np.empty(people)
        average_survival(
            self.log_hazards(curves, centre, slice(rows)).reshape(causes * rows, people),
            weights.reshape(len(weights) * rows, people),
            np.ascontiguousarray(self._exposure(curves, rows)),
            axes,
            rule.points,
            log_weights,
            rule.outer,
            log_average,
            masses,
            means,
        )
        by_cause = means.reshape(len(means), causes, rows if moments else 0, people)
        return Integral(log_average, centre, axes, masses, by_cause, remainders)
