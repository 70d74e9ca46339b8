"""The log-likelihood, its gradient, and the outer products of scores that stand in for its curvature."""

import copy
from functools import cached_property

import numpy as np

from estimators.core.optimiser import Score
from estimators.mmmpp.blocks import ClaimsBlock, Grouping, LaidOutClaims, blocks
from estimators.mmmpp.kernels import add_scores
from estimators.mmmpp.matrices import RatesTooHigh
from estimators.mmmpp.options import GROUPS
from estimators.mmmpp.parameters import MmmppParameters, StateRegression
from estimators.mmmpp.quadrature import LevelPosterior, LocalRule, level_posterior
from estimators.mmmpp.sweeps import BlockNodes, BlockParameters, Swept
from sim.core.spec import Array
from sim.models.claims.chains import DEATH, balance_matrix
from sim.models.claims.frailty import MOST_LOG_DEATH_FACTOR

MAX_GROUP = 256
GROUPS_PER_PARAMETER = 25
PEOPLE_PER_PARAMETER = 4


def balanced_order(claims: LaidOutClaims) -> Array:
    """The people, such that neighbours share their matrices and every k-th is a balanced sample."""
    timeline = claims.timeline
    first = timeline.first[:-1]
    pattern = claims.patterns.of_spell[timeline.spell[first]]
    return np.lexsort((np.add.reduceat(timeline.wait, first), np.diff(timeline.first), pattern))


def _grouping(parameters: MmmppParameters, rows: int, people: int) -> Grouping:
    """Runs of rows also serve one long history, and people who differ do not inflate their outer products.

    Under frailty a person's rows are far from independent, so the groups are people if there are enough.
    """
    if parameters.frailty and people >= PEOPLE_PER_PARAMETER * len(parameters):
        return Grouping(None, own_rates=True)
    size = np.clip(rows // (GROUPS_PER_PARAMETER * len(parameters)), 1, MAX_GROUP)
    return Grouping(int(size), own_rates=bool(parameters.frailty))


class MmmppLikelihood:
    """Of some people, as a function of the working parameters. With frailty, only `near` some values of them.

    Args:
        parameters: the structure of the model.
        claims: the data.
        people: whom to take, in order; by default everyone.
        grouping: over what to sum the scores; by default whatever suits the optimiser.
    """

    def __init__(
        self,
        parameters: MmmppParameters,
        claims: LaidOutClaims,
        people: Array | None = None,
        grouping: Grouping | None = None,
    ) -> None:
        self.parameters = parameters
        self.claims = claims
        self.people = balanced_order(claims) if people is None else people
        self.rows = int(np.diff(claims.timeline.first)[self.people].sum())
        self.grouping = grouping or _grouping(parameters, self.rows, len(self.people))
        self.blocks = list(blocks(claims, self.people, len(parameters.states), self.grouping))
        self.constant = claims.timeline.constant + sum(block.constant for block in self.blocks)
        self._nodes = [BlockNodes.without_frailty(block) for block in self.blocks]
        self._rules: list[LocalRule] = []
        self._last: dict[int, tuple[Array, tuple[float, Array]]] = {}

    def posteriors(self, x: Array) -> list[LevelPosterior]:
        """For each block, the posterior of its people's levels."""
        law = self.parameters.frailty_law(x)
        with np.errstate(all="ignore"):
            return [level_posterior(block, self.parameters.for_block(x, block), law) for block in self.blocks]

    def value_of(self, posteriors: list[LevelPosterior]) -> float:
        """The log-likelihood, integrated over frailty in full."""
        return float(self.constant + sum(posterior.values().sum() for posterior in posteriors))

    def near(self, x: Array, posteriors: list[LevelPosterior], nodes: int) -> "MmmppLikelihood":
        """The likelihood near `x`, by rules of so many nodes for the posteriors there."""
        local = copy.copy(self)
        with np.errstate(all="ignore"):
            local._rules = [
                LocalRule.of(block, self.parameters.for_block(x, block), posterior, nodes)
                for block, posterior in zip(self.blocks, posteriors, strict=True)
            ]
        local._nodes = [rule.nodes for rule in local._rules]
        local._last = {}
        return local

    def __call__(self, x: Array) -> Score:
        value = self.constant
        gradient = np.zeros(len(x))
        products = np.zeros((len(x), len(x)))
        groups = 0
        with np.errstate(all="ignore"):
            for number in range(len(self.blocks)):
                try:
                    block_value, scores = self._remembered(x, number)
                except (RatesTooHigh, np.linalg.LinAlgError):
                    return Score(-np.inf, gradient, products)
                value += block_value
                gradient += scores.sum(axis=0)
                products += scores.T @ scores
                groups += len(scores)
            return Score(value, gradient, products - np.outer(gradient, gradient) / (groups + 1))

    def person_scores(self, x: Array) -> Array:
        """Each person's derivatives by the parameters, in the order of the records."""
        if self.grouping.rows is None:
            by_person = self
        elif self._rules:
            by_person = self._by_person.near(x, self._by_person.posteriors(x), self._rules[0].size)
        else:
            by_person = self._by_person
        scores = np.zeros((len(self.claims.timeline.records.people), len(x)))
        with np.errstate(all="ignore"):
            for number, block in enumerate(by_person.blocks):
                scores[block.people] = by_person._remembered(x, number)[1]
        return scores

    @cached_property
    def _by_person(self) -> "MmmppLikelihood":
        return MmmppLikelihood(self.parameters, self.claims, self.people, self.grouping._replace(rows=None))

    def _remembered(self, x: Array, number: int) -> tuple[float, Array]:
        """`_block_scores`. Each stage of a search begins where the last ended, so the last result is kept."""
        if number not in self._last or not np.array_equal(self._last[number][0], x):
            self._last[number] = (x.copy(), self._block_scores(x, number))
        return self._last[number][1]

    def _block_scores(self, x: Array, number: int) -> tuple[float, Array]:
        """A block's log-likelihood, and the scores of each of its groups."""
        parameters = self.parameters
        nodes = self._nodes[number]
        block = nodes.block
        model = parameters.for_block(x, block)
        log_weights = by_variance = None
        if parameters.frailty:
            log_weights, by_variance = self._rules[number].log_weights(parameters.frailty_law(x))
        swept = nodes.sweep(model, log_weights, backward=True)
        by_rate = swept.matrices.by_log_rates(swept.slopes, nodes.slot_rates)
        scores = np.zeros((block.units.group[-1] + 1, len(x)))
        if log_weights is not None and by_variance is not None:
            shares = np.exp(swept.out.node_values + log_weights - swept.out.values[nodes.person])
            self._add_frailty_scores(scores, x, nodes, shares, by_variance, by_rate)
            by_rate = np.add.reduceat(by_rate, nodes.first_slot)
        self._add_initial_scores(scores, block, model, swept, by_rate)
        n = len(parameters.states)
        rows = block.covariate_rows[block.units.pattern]
        for name, part in zip(GROUPS, np.split(by_rate, [n, n + 1], axis=2), strict=True):
            _add(scores, parameters.regressions[name], block.units.group, rows, part)
        for name, cells in block.cells.items():
            sums = swept.slopes.tallies[cells.tallies]
            by_predictor = cells.family.scores(model.predictors[name], cells.y, cells.cell, sums)
            _add(scores, parameters.regressions[name], cells.group, cells.context[cells.cell], by_predictor)
        return float(swept.out.values.sum()), scores

    def _add_initial_scores(
        self, scores: Array, block: ClaimsBlock, model: BlockParameters, swept: Swept, by_rate: Array
    ) -> None:
        """A stationary start depends on the rates of moving, so then it is `by_rate` that is added to."""
        units = block.entry_units()
        if not self.parameters.stationary:
            by_logit = model.initial * (swept.slopes.initial - 1)
            only_row = np.zeros(len(units), np.uint32)
            _add(scores, self.parameters.initial, block.units.group[units], only_row, by_logit)
            return
        at_entry = model.rates[block.entry_patterns()]
        potential = np.linalg.solve(balance_matrix(at_entry), swept.slopes.initial[..., None])
        flows = model.initial[..., None] * at_entry[..., :DEATH]
        np.add.at(by_rate[..., :DEATH], units, flows * (potential.swapaxes(1, 2) - potential))

    def _add_frailty_scores(
        self, scores: Array, x: Array, nodes: BlockNodes, shares: Array, by_variance: Array, by_rate: Array
    ) -> None:
        """`shares` are the nodes' posterior weights, and `by_rate` is still by slot."""
        assert nodes.log_levels is not None
        positions = self.parameters.frailty
        is_zero = np.isneginf(nodes.log_levels)
        slopes = {"variance": shares * by_variance}
        if "non_users" in positions:
            slopes["non_users"] = shares * (is_zero - self.parameters.frailty_law(x).non_users)
        if "death_link" in positions:
            by_death = np.bincount(nodes.slot_node, by_rate[..., DEATH].sum(axis=1))
            acts = np.abs(x[positions["death_link"]] * nodes.log_levels) < MOST_LOG_DEATH_FACTOR
            slopes["death_link"] = np.where(acts, by_death * nodes.log_levels, 0)
        group = nodes.block.units.group[nodes.block.entry_units()][nodes.person]
        for name, by_node in slopes.items():
            scores[:, positions[name]] = np.bincount(group, by_node, len(scores))


def _add(scores: Array, regression: StateRegression, group: Array, row: Array, by_predictor: Array) -> None:
    if len(regression.slots) and len(group):
        flat = np.ascontiguousarray(by_predictor).reshape(len(group), -1)
        add_scores(scores, group, row, regression.terms.matrix, flat, regression.slots)
