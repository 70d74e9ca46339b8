"""The quadrature behind dynamic prediction: from histories up to a landmark to risks by a horizon."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimators.joint.block import Block, Integral
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.rules import LADDER, MAX_NODES, Fineness, NodeRule, fineness_at, node_rule
from estimators.joint.timeline import Curves, Timeline
from sim.core.spec import Array

PLANAR_LADDER = [
    Fineness(order, size, size) for order, size in [(6, 5), (9, 9), (13, 17), (18, 31), (24, 61)]
]
NEGLIGIBLE_MASS = 1e-7


def prediction_ladder(form: Form) -> list[Fineness]:
    """Ever finer quadratures for one person's posterior, as far as the limit on nodes allows."""
    effects = form.layout.effects
    if form.is_planar:
        return PLANAR_LADDER
    ladder: list[Fineness] = []
    for rung in range(1, len(LADDER)):
        by_axis = [rung, rung - 1]
        markers = [one for k in form.non_normal for one in by_axis[: len(form.markers[k].law.random.names)]]
        finer = fineness_at((rung, rung - 1, *markers))
        if not ladder or finer.nodes(effects) <= 2 * MAX_NODES:
            ladder.append(finer)
    return ladder


class Chances(NamedTuple):
    """By horizon and person: the chance of no event, then each cumulative incidence if there are several."""

    mean: Array
    at_mode: Array


class Outlook:
    """One quadrature in time and in the random effects, which serves every block of people.

    drawn: vectors of coefficients that stand for the uncertainty of the estimates.
    """

    def __init__(
        self, form: Form, fineness: Fineness, landmarks: Array, horizons: Array, drawn: Array
    ) -> None:
        vector = form.vector(form.estimates())
        cuts = [landmarks.max(), horizons.min()]
        self.timeline = Timeline(form, vector, np.append(landmarks, horizons), fineness.order, cuts)
        self.curves = self.timeline.curves(vector)
        self.rule = node_rule(fineness, form.layout.effects)
        self.horizons = horizons
        self.drawn = drawn

    @cached_property
    def drawn_curves(self) -> list[Curves]:
        return [self.timeline.curves(vector) for vector in self.drawn]

    def block(self, people: Histories, landmarks: Array) -> "BlockOutlook":
        """The outlook of some people, who are free of events at their landmarks."""
        return BlockOutlook(self, people, landmarks)


class BlockOutlook:
    """Some people's chances from their landmarks to each horizon, under their latest covariates."""

    def __init__(self, outlook: Outlook, people: Histories, landmarks: Array) -> None:
        self.outlook = outlook
        timeline = outlook.timeline
        self.block = Block(timeline, people, landmarks)
        self.block.centre(outlook.curves, 1e-4)
        self.competing = len(timeline.form.causes) > 1
        self.to_horizons = timeline.up_to(outlook.horizons)
        # Only the rows from the earliest landmark on tell of the future.
        last = max(self.block.rows, len(self.to_horizons))
        self.future = slice(min(timeline.rows_before(landmarks.min()), last), last)
        self._ahead = timeline.up_to(outlook.horizons, last)[self.future].T
        self._behind = timeline.up_to(landmarks, last)[self.future]
        if self.competing:
            self._to_rows = timeline.up_to(timeline.times[self.future], last)[self.future].T

    def _given_hazards(self, hazards: Array) -> Array:
        """By outcome, horizon and person, the chances given the hazards in the rows `future`."""
        total = hazards.sum(axis=0, dtype=float)
        spent = np.einsum("ji,ji->i", self._behind, total)
        event_free = np.exp(np.minimum(spent - self._ahead @ total, 0))
        if not self.competing:
            return np.asarray(event_free[None])
        # Rows before the landmark, in its panel, serve only to interpolate.
        densities = hazards * np.exp(np.minimum(spent - self._to_rows @ total, 5))
        risks = self._ahead @ densities - np.einsum("ji,cji->ci", self._behind, densities)[:, None]
        return _with_shares(event_free, risks)

    def chances(self) -> Chances:
        """At the estimates: averaged over each person's posterior, and at its mode."""
        block = self.block
        curves = self.outlook.curves
        rule = self.outlook.rule
        normal = block.normal_part(curves)
        so_far = block.integrate(curves, normal, rule, block.weights(curves.vector), mass=self.competing)
        at_mode = self._given_hazards(block.hazards(curves, so_far.centre, self.future))
        if self.competing:
            return Chances(self._average_over_nodes(so_far, rule), at_mode)
        later = []
        for to_horizon in self.to_horizons.T:
            time_weights = np.trim_zeros(to_horizon, "b")[:, None].repeat(len(block.people), axis=1)
            weights = block.weights(curves.vector, time_weights)
            later.append(block.integrate(curves, normal, rule, weights).log_average)
        return Chances(np.exp(np.minimum(later - so_far.log_average, 0))[None], at_mode)

    def _average_over_nodes(self, so_far: Integral, rule: NodeRule) -> Array:
        masses = so_far.mass.reshape(rule.outer * rule.inner, -1)
        counted = masses.max(axis=1) > NEGLIGIBLE_MASS
        total: Array = np.zeros(1)
        for node, mass in zip(rule.every_node()[counted], masses[counted], strict=True):
            paths = so_far.centre.copy()
            paths[: len(node)] += node @ so_far.axes
            total = total + mass * self._given_hazards(
                self.block.hazards(self.outlook.curves, paths, self.future)
            )
        return np.asarray(total / masses[counted].sum(axis=0))

    def _log_remainder(self, curves: Curves, paths: Array, hazards: Array, weights: Array) -> Array:
        """The log of what the normal part leaves out of each person's likelihood, at these paths."""
        remainder = -np.abs(
            np.einsum("...ji,...ji->...i", weights, hazards[:, : self.block.rows]).sum(axis=0)
        )
        for marker in self.block.markers:
            remainder = remainder + marker.log_remainder(curves.vector, paths)
        return np.asarray(remainder)

    def _draw(self, curves: Curves, normals: Array, time_weights: Array) -> tuple[Array, Array]:
        """The chances at one draw, and the remainder's part of its log importance weight."""
        block = self.block
        normal = block.normal_part(curves)
        weights = block.weights(curves.vector, time_weights)
        paths = normal.paths(block.grid.mode)
        # Each draw of the coefficients counts alike, however likely it makes the person's history.
        hazards = block.hazards(curves, paths, slice(block.rows), np.float32)
        at_mode = self._log_remainder(curves, paths, hazards, weights)
        paths[normal.random] += normals @ normal.spread
        hazards = block.hazards(curves, paths, slice(self.future.stop), np.float32)
        log_weight = self._log_remainder(curves, paths, hazards, weights) - at_mode
        return self._given_hazards(hazards[:, self.future]), log_weight

    @np.errstate(all="ignore")
    def quantiles(self, normals: Array, level: float) -> Array:
        """The median and the interval's ends, by outcome, horizon and person, by importance sampling.

        Each row of `normals` is a draw of the effects from the normal part, moved to the posterior mode,
        and goes with one draw of the coefficients.
        """
        # Single precision is several times as fast, and far finer than the Monte Carlo error.
        time_weights = self.block.time_weights.astype(np.float32)
        log_weights = -normals @ self.block.grid.mode
        draws = []
        for number, curves in enumerate(self.outlook.drawn_curves):
            chances, log_weight = self._draw(curves, normals[number], time_weights)
            draws.append(chances)
            log_weights[number] += log_weight
        weights = np.exp(log_weights - log_weights.max(axis=0)).T
        # A history that all but rules out living to the landmark leaves too few draws that count.
        enough = weights.sum(axis=1) ** 2 >= min(10, len(normals) / 4) * (weights**2).sum(axis=1)
        values = np.ascontiguousarray(np.moveaxis(np.array(draws), 0, -1))
        shares = [0.5, (1 - level) / 2, (1 + level) / 2]
        return np.where(
            enough, _weighted_quantiles(values, np.broadcast_to(weights, values.shape), shares), np.nan
        )


def _with_shares(event_free: Array, risks: Array) -> Array:
    """The chance of no event, and then the rest shared among the causes in proportion to `risks`."""
    risks = np.maximum(risks, 1e-300)
    return np.concatenate([event_free[None], (1 - event_free) * risks / risks.sum(axis=0)])


def _weighted_quantiles(values: Array, weights: Array, shares: list[float]) -> Array:
    """Along the last axis, with each value at the middle of its weight, and straight lines between."""
    order = np.argsort(values, axis=-1)
    values = np.take_along_axis(values, order, -1)
    weights = np.take_along_axis(weights, order, -1)
    places = (weights.cumsum(axis=-1) - weights / 2) / weights.sum(axis=-1, keepdims=True)
    quantiles = []
    for share in shares:
        above = (places < share).sum(axis=-1, keepdims=True)
        pair = np.clip(above + np.array([-1, 0]), 0, order.shape[-1] - 1)
        x = np.moveaxis(np.take_along_axis(places, pair, -1), -1, 0)
        y = np.moveaxis(np.take_along_axis(values, pair, -1), -1, 0)
        quantiles.append(y[0] + (y[1] - y[0]) * (share - x[0]) / np.maximum(x[1] - x[0], 1e-100))
    return np.array(quantiles)
