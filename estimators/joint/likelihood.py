"""The joint log-likelihood and each person's score, under one quadrature."""

from typing import NamedTuple

import numpy as np

from estimators.core.optimiser import Score
from estimators.joint.block import Integral, PeopleBlock, in_blocks
from estimators.joint.form import Form
from estimators.joint.histories import Histories
from estimators.joint.matrices import product, shared_product, transposed
from estimators.joint.normal import NormalPart
from estimators.joint.rules import Fineness, NodeRule, node_rule
from estimators.joint.timeline import HazardCurves, HazardTimeline
from sim.core.spec import Array


class JointSample(NamedTuple):
    """All that the likelihood reads."""

    histories: Histories
    entry: Array
    exit: Array
    cause: Array


def _evaluate(block: PeopleBlock, curves: HazardCurves, rule: NodeRule, scored: bool) -> tuple[float, Array]:
    """A block's log-likelihood and, if `scored`, its derivatives by coefficient and person."""
    vector = curves.vector
    normal = block.normal_part(curves)
    weights = block.weights(vector)
    integral = block.integrate(
        curves, normal, rule, weights, moments=scored, mass=scored and bool(block.markers)
    )
    value = normal.log_density().sum() + integral.log_average.sum()
    for cause, events in zip(block.form.causes, block.events, strict=True):
        value += vector[cause.hazard] @ block.people.covariates[cause.terms, events.who].sum(axis=1)
        for baseline, basis in zip(cause.baselines, events.bases, strict=True):
            value += vector[baseline.part] @ basis.sum(axis=1)
    if not scored:
        return value, np.empty(0)
    scores = np.empty((block.form.size, len(block.people)))
    by_centre, by_axes = _hazard_scores(scores, block, curves, integral)
    if len(block.people.episodes.person):
        _add_episode_scores(scores, block, vector, integral, weights)
    _add_non_normal_scores(scores, block, integral, by_centre, by_axes)
    _add_normal_scores(scores, block, curves, normal, by_centre, by_axes)
    return value, scores


def _hazard_scores(
    scores: Array, block: PeopleBlock, curves: HazardCurves, integral: Integral
) -> tuple[Array, Array]:
    """Fill in each cause's scores, and give the derivatives of survival by the grid's centre and axes."""
    effects = len(integral.axes)
    by_centre = np.zeros_like(integral.centre)
    by_axes = np.zeros_like(integral.axes)
    for c, (cause, events) in enumerate(zip(block.form.causes, block.events, strict=True)):
        moments = integral.moments[:, c]
        # The exposure and each of its derivatives, summed over time against each moment.
        tables = np.concatenate([curves.exposure[c, None], curves.exposure_slopes[c]])[..., : block.rows]
        sums = (-tables.reshape(-1, block.rows) @ moments).reshape(len(moments), *tables.shape[:2], -1)
        by_centre += sums[0, 0]
        by_axes += transposed(sums[1:, 0, :effects])
        scores[cause.association] = np.einsum("aki,ki->ai", sums[0, 1:], integral.centre)
        scores[cause.association] += np.einsum("xaki,kxi->ai", sums[1:, 1:, :effects], integral.axes)
        martingale = -moments[0].sum(axis=0)
        martingale[events.who] += 1
        scores[cause.hazard] = martingale * block.people.covariates[cause.terms]
        for stratum, baseline in enumerate(cause.baselines):
            slopes = curves.baseline_slopes[c][stratum][: block.rows]
            scores[baseline.part] = -slopes.T @ moments[0] * block.people.stratum[stratum]
            scores[baseline.part, events.who] += events.bases[stratum]
    return by_centre, by_axes


def _add_episode_scores(
    scores: Array, block: PeopleBlock, vector: Array, integral: Integral, weights: Array
) -> None:
    """Allow for the times when people's covariates differed from their latest."""
    episodes = block.people.episodes
    hazards = np.divide(integral.moments[0], weights, out=np.zeros_like(weights), where=weights != 0)
    expected = np.einsum("cje,je->ce", hazards[..., episodes.person], block.episode_weights)
    expected *= block.episode_ratios(vector)
    for cause, events in zip(block.form.causes, expected, strict=True):
        scores[cause.hazard] -= (block.episode_totals @ (episodes.difference[cause.terms] * events).T).T


def _add_non_normal_scores(
    scores: Array, block: PeopleBlock, integral: Integral, by_centre: Array, by_axes: Array
) -> None:
    """Fill in the scores of the non-normal markers' dispersions, and add to `by_centre` and `by_axes`."""
    for marker in block.form.non_normal:
        scores[block.form.markers[marker].dispersion] = 0
    for one, (points, remainder) in zip(block.markers, integral.remainders, strict=True):
        mass = integral.mass.reshape(len(points), -1, len(block.people)).sum(axis=1)
        derivatives = one.derivatives(remainder, points, mass)
        by_centre[one.rows] += derivatives.centre
        by_axes[one.effect_rows, : points.shape[1]] += derivatives.axes
        scores[one.dispersion] = derivatives.dispersion


def _add_normal_scores(
    scores: Array,
    block: PeopleBlock,
    curves: HazardCurves,
    normal: NormalPart,
    by_centre: Array,
    by_axes: Array,
) -> None:
    """Carry the derivatives by the grid's centre and axes back through the normal part."""
    form = block.form
    by_spread = (
        product(by_axes, transposed(block.grid.axes)) + by_centre[normal.random, None] * block.grid.mode
    )
    by = normal.derivatives(by_centre, by_spread)
    scores[form.marker_effects] = form.layout.row_of_term.T @ by.mean * block.people.loadings
    for marker in form.normal:
        scores[form.markers[marker].dispersion] = by.log_sd[marker]
    scores[form.root] = shared_product(form.frame.T, by.root)[form.root_rows, form.root_columns]
    for cause, slopes, events in zip(form.causes, curves.exposure_slopes, block.events, strict=True):
        at_events = slopes @ events.interpolation
        scores[cause.association, events.who] += (at_events * by.tilt[:, events.who]).sum(axis=1)


class JointLikelihood:
    """A function of a form's vector, whose quadrature is centred for the vector `around`.

    A late entrant's likelihood is divided by their chance of living to entry, which is the likelihood
    of the same person unmeasured and censored there. Without `selected`, their hazard merely starts at entry.
    `fineness.markers` may be changed afterwards, without centring again.
    """

    def __init__(
        self, form: Form, sample: JointSample, fineness: Fineness, around: Array, selected: bool = True
    ) -> None:
        self.form = form
        self.fineness = fineness
        self.timeline = HazardTimeline(form, around, np.append(sample.exit, sample.entry), fineness.order)
        curves = self.timeline.curves(around)
        self._blocks: list[tuple[PeopleBlock, Array, PeopleBlock | None]] = []
        for who in in_blocks(form, sample.histories, fineness, sample.exit):
            people = sample.histories.take(who)
            entry = sample.entry[who]
            late = np.flatnonzero(entry > form.template.start)
            since = entry if len(late) and not selected else None
            block = PeopleBlock(self.timeline, people, sample.exit[who], sample.cause[who], since)
            block.centre(curves)
            before = None
            if len(late) and selected:
                before = PeopleBlock(self.timeline, people.take(late).unmeasured(), entry[late])
                before.centre(curves)
            self._blocks.append((block, late, before))

    def _rule(self, fineness: Fineness) -> NodeRule:
        if not self.form.associations:
            fineness = fineness._replace(across=1, along=1, further=())
        return node_rule(fineness, self.form.layout.effects)

    def __call__(self, vector: Array, scored: bool = True) -> Score:
        total = 0.0
        gradient = np.zeros(len(vector))
        information = np.zeros((len(vector), len(vector)))
        # With nothing measured, the effects range over their whole prior.
        unmeasured = self.fineness._replace(across=3 * self.fineness.across, markers=())
        with np.errstate(all="ignore"):
            curves = self.timeline.curves(vector)
            for block, late, before in self._blocks:
                value, scores = _evaluate(block, curves, self._rule(self.fineness), scored)
                total += value
                if before:
                    value, earlier = _evaluate(before, curves, self._rule(unmeasured), scored)
                    total -= value
                    if scored:
                        scores[:, late] -= earlier
                if scored:
                    gradient += scores.sum(axis=1)
                    information += scores @ scores.T
        return Score(float(total), gradient, information)
