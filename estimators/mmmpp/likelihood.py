"""The log-likelihood, its gradient, and the outer products of scores that stand in for its curvature."""

import numpy as np

from estimators.core.optimiser import Score
from estimators.mmmpp.blocks import Block, blocks
from estimators.mmmpp.kernels import spread
from estimators.mmmpp.matrices import TooFast
from estimators.mmmpp.options import GROUPS
from estimators.mmmpp.parameters import Parameters, Regression
from estimators.mmmpp.timeline import Timeline
from sim.core.spec import Array
from sim.models.claims.chains import balance_matrix, stationary

MAX_GROUP = 256
GROUPS_PER_PARAMETER = 25


class Likelihood:
    """Of some people, as a function of the working parameters.

    Scores are summed over runs of rows rather than over people: that also serves one long history,
    and people who differ more than the model allows do not inflate the curvature.
    """

    def __init__(self, parameters: Parameters, timeline: Timeline, pattern: Array, people: Array) -> None:
        self.parameters = parameters
        self.rows = int(np.diff(timeline.first)[people].sum())
        self.group_size = int(
            np.clip(self.rows // (GROUPS_PER_PARAMETER * len(parameters.pooled)), 1, MAX_GROUP)
        )
        self.blocks = list(
            blocks(timeline, pattern, parameters.marks, people, len(parameters.states), self.group_size)
        )

    def __call__(self, x: Array) -> Score:
        value, gradient, products, groups = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x))), 0
        with np.errstate(all="ignore"):
            for block in self.blocks:
                try:
                    own, scores = self._scores(x, block)
                except (TooFast, np.linalg.LinAlgError):
                    return Score(-np.inf, gradient, products)
                value, gradient, groups = value + own, gradient + scores.sum(axis=0), groups + len(scores)
                products += scores.T @ scores
            return Score(value, gradient, products - np.outer(gradient, gradient) / (groups + 1))

    def _scores(self, x: Array, block: Block) -> tuple[float, Array]:
        parameters, n = self.parameters, len(self.parameters.states)
        regressions, rates = parameters.regressions, parameters.rates(x, block.patterns)
        etas = {name: regressions[name].predictors(x, cells.context) for name, cells in block.cells.items()}
        if parameters.stationary:
            initial = stationary(rates)[block.entry_patterns()]
        else:
            initial = np.broadcast_to(parameters.start(x), (len(block.people), n))
        matrices = block.matrices(rates)
        values, slopes, _ = block.sweep(matrices, etas, initial)
        scores = np.zeros((block.group[-1] + 1, len(x)))

        def add(regression: Regression, group: Array, row: Array, by_predictor: Array) -> None:
            if len(regression.slots) and len(group):
                flat = np.ascontiguousarray(by_predictor).reshape(len(group), -1)
                spread(scores, group, row, regression.matrix, flat, regression.slots)

        by_rate, first = matrices.scores(slopes, block.rows.pattern), block.rows.first[:-1]
        if parameters.stationary:
            at_entry = rates[block.entry_patterns()]
            pull = np.linalg.solve(balance_matrix(at_entry), slopes.initial[..., None])
            by_move = initial[..., None] * at_entry[..., :n] * (pull.swapaxes(1, 2) - pull)
            np.add.at(by_rate[..., :n], block.rows.unit[first], by_move)
        else:
            add(
                parameters.initial,
                first // self.group_size,
                np.zeros(len(first), np.uint32),
                initial * (slopes.initial - 1),
            )
        for name, part in zip(GROUPS, np.split(by_rate, [n, n + 1], axis=2), strict=True):
            add(regressions[name], block.group, block.patterns[block.rows.pattern], part)
        for name, cells in block.cells.items():
            by_eta = cells.law.scores(etas[name], cells.y, cells.cell, slopes.tallies[cells.tallies])
            add(regressions[name], cells.group, cells.context[cells.cell], by_eta)
        return float(values.sum() + block.constant), scores
