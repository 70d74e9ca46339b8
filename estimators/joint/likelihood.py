"""The joint log-likelihood and each person's score, under one quadrature."""

from typing import NamedTuple

import numpy as np

from estimators.core.optimiser import Score
from estimators.joint.form import Form
from estimators.joint.grid import BLOCK, Fineness, Grid, posterior_mode
from estimators.joint.histories import Belief, Histories, times
from estimators.joint.timeline import Curves, Timeline
from sim.core.spec import Array


class Sample(NamedTuple):
    """All that the likelihood reads."""

    histories: Histories
    entry: Array
    exit: Array
    died: Array


class _Block:
    """Some people's measurements, and their survival from time 0 to `exit`."""

    def __init__(self, timeline: Timeline, people: Histories, exit: Array, died: Array) -> None:
        self.form, self.people, self.dead = timeline.form, people, np.flatnonzero(died)
        self.weights, self.at_death = timeline.up_to(exit), timeline.at(exit[self.dead])
        self.basis_at_death = self.form.baseline_basis(exit[self.dead]).T

    def _belief(self, vector: Array, curves: Curves) -> Belief:
        tilt = np.zeros_like(self.people.cross)
        tilt[:, self.dead] = curves.exposure @ self.at_death
        return Belief(self.form, vector, self.people, tilt)

    def centre(self, vector: Array, curves: Curves, fineness: Fineness) -> None:
        self.grid = Grid(*posterior_mode(self._belief(vector, curves), curves, self.weights, 0.05), fineness)

    def evaluate(self, vector: Array, curves: Curves, scored: bool) -> tuple[float, Array]:
        """The log-likelihood and, if `scored`, its derivatives by coefficient and person."""
        form, parts, dead, grid = self.form, self.form.parts, self.dead, self.grid
        belief = self._belief(vector, curves)
        average = grid.average(belief, curves, self.weights, scored)
        value = belief.log_density.sum() + average.log_survival.sum() + belief.log_ratio[dead].sum()
        value += (vector[parts.baseline] @ self.basis_at_death).sum()
        if not scored:
            return value, np.empty(0)
        rows, people = self.weights.shape
        # The exposure and each of its derivatives, summed over time against each of the three moments.
        tables = np.concatenate([curves.exposure[None], curves.exposure_slopes])[..., :rows]
        sums = (-tables.reshape(-1, rows) @ average.moments).reshape(3, *tables.shape[:2], people)
        by_centre, by_axes = sums[0, 0], sums[1:, 0, :2].swapaxes(0, 1)
        by_spread = times(by_axes, grid.axes.swapaxes(0, 1)) + by_centre[:2, None] * grid.mode
        by_mean, by_log_sd, by_root, by_tilt = belief.back(by_centre, by_spread)
        surprise = -average.moments[0].sum(axis=0)
        surprise[dead] += 1
        by_link = np.einsum("aki,ki->ai", sums[0, 1:], average.centre)
        by_link += np.einsum("xaki,kxi->ai", sums[1:, 1:, :2], average.axes)
        by_link[:, dead] += (curves.exposure_slopes @ self.at_death * by_tilt[:, dead]).sum(axis=1)
        scores = np.empty((form.size, people))
        scores[parts.marker] = form.shape_of_term.T @ by_mean * self.people.loadings
        scores[parts.log_sd] = by_log_sd
        by_root = np.einsum("ab,aci->bci", form.frame, by_root).reshape(4, people)
        scores[parts.root] = by_root[[0, 2, 3] if form.has_slope else [0]]
        scores[parts.hazard] = surprise * self.people.covariates
        scores[parts.association.start : parts.log_decay.stop] = by_link
        scores[parts.baseline] = -curves.baseline_slopes[:rows].T @ average.moments[0]
        scores[parts.baseline, dead] += self.basis_at_death
        return value, scores


class Likelihood:
    """A function of a form's vector, whose quadrature is centred for the vector `around`.

    A late entrant's likelihood is divided by their chance of living to entry, which is the likelihood
    of the same person unmeasured and censored there. Without `selected`, their hazard merely starts at entry.
    """

    def __init__(
        self, form: Form, sample: Sample, fineness: Fineness, around: Array, selected: bool = True
    ) -> None:
        self.timeline = Timeline(form, around, np.append(sample.exit, sample.entry), fineness.order)
        if not form.has_slope:
            fineness = fineness._replace(along=1)
        # With nothing measured, the effects range over their whole prior.
        wider = fineness._replace(across=3 * fineness.across)
        if not form.link.kinds:
            fineness = wider = fineness._replace(across=1, along=1)
        curves, order = self.timeline.curves(around), np.argsort(sample.exit, kind="stable")
        self._blocks: list[tuple[_Block, Array, _Block | None]] = []
        for who in np.array_split(order, -(-len(order) // BLOCK)):
            people, entry, before = sample.histories.take(who), sample.entry[who], None
            block = _Block(self.timeline, people, sample.exit[who], sample.died[who])
            if len(late := np.flatnonzero(entry > form.template.start)) and selected:
                before = _Block(
                    self.timeline, people.take(late).unmeasured(), entry[late], np.zeros(len(late))
                )
                before.centre(around, curves, wider)
            elif len(late):
                unseen = self.timeline.up_to(entry)
                block.weights[: len(unseen)] -= unseen
            block.centre(around, curves, fineness)
            self._blocks.append((block, late, before))

    def __call__(self, vector: Array, scored: bool = True) -> Score:
        total, gradient, information = 0.0, np.zeros(len(vector)), np.zeros((len(vector),) * 2)
        with np.errstate(all="ignore"):
            curves = self.timeline.curves(vector)
            for block, late, before in self._blocks:
                value, scores = block.evaluate(vector, curves, scored)
                total += value
                if before:
                    value, earlier = before.evaluate(vector, curves, scored)
                    total -= value
                    if scored:
                        scores[:, late] -= earlier
                if scored:
                    gradient += scores.sum(axis=1)
                    information += scores @ scores.T
        return Score(float(total), gradient, information)
