"""The quadrature behind dynamic prediction: from histories up to a landmark to risks by a horizon."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimators.joint.block import BLOCK, Integral, PeopleBlock
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.rules import LADDER, MAX_NODES, Fineness, NodeRule, Rungs, fineness_at, node_rule
from estimators.joint.timeline import HazardCurves, HazardTimeline
from sim.core.spec import Array

PLANAR_LADDER = [
    Fineness(order, size, size) for order, size in [(6, 5), (9, 9), (13, 17), (18, 31), (24, 61)]
]
NEGLIGIBLE_MASS = 1e-7
NODES_FOR_SHARES = 5000


class PredictionLadder:
    """Ever finer quadratures of one person's posterior, in `parts` that are refined one after another."""

    def __init__(self, form: Form) -> None:
        self.form = form
        markers = [rung for k in form.non_normal for rung in (1, 0)[: len(form.markers[k].law.random.names)]]
        self.start: Rungs = (0,) if form.is_planar else (1, 0, *markers)
        # The markers' axes come first, while the rest is still cheap.
        self.parts = list(reversed(range(len(self.start))))

    def fineness(self, rungs: Rungs) -> Fineness:
        """The quadrature at these rungs."""
        return PLANAR_LADDER[rungs[0]] if self.form.is_planar else fineness_at(rungs)

    def above(self, rungs: Rungs, part: int) -> Rungs | None:
        """`rungs` with one part refined; None if the limits do not allow it."""
        raised = (*rungs[:part], rungs[part] + 1, *rungs[part + 1 :])
        if raised[part] >= len(PLANAR_LADDER if self.form.is_planar else LADDER):
            return None
        return raised if self.fineness(raised).nodes(self.form.layout.effects) <= 2 * MAX_NODES else None

    def moderate(self) -> Fineness:
        """One rung up in every part that the limit allows, which is fine enough to plot."""
        rungs = self.start
        for part in self.parts:
            raised = self.above(rungs, part)
            if raised and self.fineness(raised).nodes(self.form.layout.effects) <= NODES_FOR_SHARES:
                rungs = raised
        return self.fineness(rungs)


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
        self.timeline = HazardTimeline(form, vector, np.append(landmarks, horizons), fineness.order, cuts)
        self.curves = self.timeline.curves(vector)
        self.rule = node_rule(fineness, form.layout.effects)
        self.horizons = horizons
        self.drawn = drawn

    @cached_property
    def drawn_curves(self) -> list[HazardCurves]:
        return [self.timeline.curves(vector) for vector in self.drawn]

    def block(self, people: Histories, landmarks: Array) -> "BlockOutlook":
        """The outlook of some people, who are free of events at their landmarks."""
        return BlockOutlook(self, people, landmarks)


class BlockOutlook:
    """Some people's chances from their landmarks to each horizon, under their latest covariates."""

    def __init__(self, outlook: Outlook, people: Histories, landmarks: Array) -> None:
        self.outlook = outlook
        timeline = outlook.timeline
        self.block = PeopleBlock(timeline, people, landmarks)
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
        """By outcome, horizon and person, the chances given the hazards in the rows `future`.

        The people may come several times over, once for each of some nodes.
        """
        copies = hazards.shape[-1] // len(self.block.people)
        behind = np.tile(self._behind, copies) if copies > 1 else self._behind
        total = hazards.sum(axis=0, dtype=float)
        spent = np.einsum("ji,ji->i", behind, total)
        event_free = np.exp(np.minimum(spent - self._ahead @ total, 0))
        if not self.competing:
            return np.asarray(event_free[None])
        # Rows before the landmark, in its panel, serve only to interpolate.
        densities = hazards * np.exp(np.minimum(spent - self._to_rows @ total, 5))
        risks = self._ahead @ densities - np.einsum("ji,cji->ci", behind, densities)[:, None]
        return _with_shares(event_free, risks)

    def chances(self, coarser: Chances | None = None) -> Chances:
        """At the estimates: averaged over each person's posterior, and at its mode.

        coarser: those of the quadrature before. Among very many nodes, the causes' shares are kept from it.
        """
        block = self.block
        curves = self.outlook.curves
        rule = self.outlook.rule
        by_node = self.competing and (coarser is None or rule.outer * rule.inner <= NODES_FOR_SHARES)
        normal = block.normal_part(curves)
        so_far = block.integrate(curves, normal, rule, block.weights(curves.vector), mass=by_node)
        at_mode = self._given_hazards(block.hazards(curves, so_far.centre, self.future))
        if by_node:
            return Chances(self._average_over_nodes(so_far, rule), at_mode)
        later = []
        for to_horizon in self.to_horizons.T:
            time_weights = np.trim_zeros(to_horizon, "b")[:, None].repeat(len(block.people), axis=1)
            weights = block.weights(curves.vector, time_weights)
            later.append(block.integrate(curves, normal, rule, weights).log_average)
        event_free = np.exp(np.minimum(later - so_far.log_average, 0))
        if self.competing and coarser:
            return Chances(_with_shares(event_free, coarser.mean[1:]), at_mode)
        return Chances(event_free[None], at_mode)

    def _average_over_nodes(self, so_far: Integral, rule: NodeRule) -> Array:
        curves = self.outlook.curves
        nodes = rule.every_node()
        masses = so_far.mass.reshape(len(nodes), -1)
        counted = np.flatnonzero(masses.max(axis=1) > NEGLIGIBLE_MASS)
        level = self.block.log_hazards(curves, so_far.centre, self.future)
        exposure = curves.exposure[:, : nodes.shape[1], self.future].swapaxes(1, 2)
        total = np.zeros((1 + len(level), len(self._ahead), masses.shape[1]))
        for some in np.array_split(
            counted, min(1 + len(counted) * masses.shape[1] // BLOCK, len(counted) or 1)
        ):
            shifts = (nodes[some] @ so_far.axes).reshape(nodes.shape[1], -1)
            hazards = np.exp(np.minimum(np.tile(level, len(some)) + exposure @ shifts, 60))
            chances = self._given_hazards(hazards).reshape(*total.shape[:2], *masses[some].shape)
            total += np.einsum("ohni,ni->ohi", chances, masses[some])
        return np.asarray(total / masses[counted].sum(axis=0))

    def _log_remainder(self, curves: HazardCurves, paths: Array, hazards: Array, weights: Array) -> Array:
        """The log of what the normal part leaves out of each person's likelihood, at these paths."""
        remainder = -np.abs(
            np.einsum("...ji,...ji->...i", weights, hazards[:, : self.block.rows]).sum(axis=0)
        )
        for marker in self.block.markers:
            remainder = remainder + marker.log_remainder(curves.vector, paths)
        return np.asarray(remainder)

    def _draw(self, curves: HazardCurves, normals: Array, time_weights: Array) -> tuple[Array, Array]:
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
        return np.where(enough, _weighted_quantiles(values, weights, shares), np.nan)


def _with_shares(event_free: Array, risks: Array) -> Array:
    """The chance of no event, and then the rest shared among the causes in proportion to `risks`."""
    risks = np.maximum(risks, 1e-300)
    return np.concatenate([event_free[None], (1 - event_free) * risks / risks.sum(axis=0)])


def _weighted_quantiles(values: Array, weights: Array, shares: list[float]) -> Array:
    """Along the last axis, with each value at the middle of its weight, and straight lines between.

    weights: by person and draw, which are the last two axes of `values`.
    """
    order = np.argsort(values, axis=-1)
    people, draws = weights.shape
    weights = weights.take(order + draws * np.arange(people)[:, None])
    places = (weights.cumsum(axis=-1) - weights / 2) / weights.sum(axis=-1, keepdims=True)
    quantiles = []
    for share in shares:
        above = (places < share).sum(axis=-1, keepdims=True)
        pair = np.clip(above + np.array([-1, 0]), 0, order.shape[-1] - 1)
        x = np.moveaxis(np.take_along_axis(places, pair, -1), -1, 0)
        y = np.moveaxis(np.take_along_axis(values, np.take_along_axis(order, pair, -1), -1), -1, 0)
        quantiles.append(y[0] + (y[1] - y[0]) * (share - x[0]) / np.maximum(x[1] - x[0], 1e-100))
    return np.array(quantiles)
