"""Each wait and contact as it would be forecast from the history before it.

With frailty, that is an average over the person's level, weighted by what the history so far says of it. So
the levels must cover all that lies between the prior and the final posterior: they are close together near
the posterior, where a long history pins the level down, and ever further apart away from it.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from estimators.mmmpp.histories import BlockUnderModel
from estimators.mmmpp.kernel_arrays import BlockRows, SweepOutput
from estimators.mmmpp.sweeps import BlockNodes
from sim.core.spec import Array

LEVELS = 32
PRIOR_TAIL = 1e-6
WIDEST_SPREAD = 0.7
IMPOSSIBLE_WAIT = -1e4


@dataclass(frozen=True)
class BlockWaits:
    """A block's rows, cut into stretches that each end at a contact or at exit."""

    rows: BlockRows
    ends: Array
    """Each wait's last row."""
    owner: Array
    """Its person, among the block's."""
    opens: Array
    """Whether it is the first of a history."""
    at_contact: Array

    @classmethod
    def of(cls, under: BlockUnderModel) -> "BlockWaits":
        rows = under.block.rows
        begins = np.append(False, under.is_contact)
        begins[rows.first] = True
        first = np.flatnonzero(begins)
        owner = np.searchsorted(rows.first, first[1:]) - 1
        ends = first[1:] - 1
        return cls(
            rows._replace(first=first), ends, owner, np.diff(owner, prepend=-1) != 0, under.is_contact[ends]
        )


class ForecastsAtLevel:
    """The waits of a block's people, each of whom has one given level."""

    def __init__(
        self, under: BlockUnderModel, waits: BlockWaits, nodes: BlockNodes, log_prior: Array | None
    ) -> None:
        self.parameters = under.parameters
        self.waits = waits
        self.nodes = nodes
        self.log_prior = log_prior
        self.matrices = nodes.matrices(under.parameters)

    @cached_property
    def before(self) -> Array:
        """The chance of each state at the start of each wait, given the history so far."""
        filtered = self.nodes.sweep(self.parameters, by_row=True, matrices=self.matrices).out.filtered
        before = filtered[self.waits.rows.first[:-1] - 1]
        before[self.waits.opens] = self.parameters.initial
        with np.errstate(invalid="ignore"):
            return np.asarray(before / before.sum(axis=1, keepdims=True))

    def sweep(
        self,
        rows: BlockRows | None = None,
        marks: Collection[str] | None = None,
        initial: Array | None = None,
        chances: bool = False,
    ) -> SweepOutput:
        """Over each wait apart, from `before`. With `chances`, `smoothed` has the states at the contacts."""
        predictors = self.parameters.predictors
        if marks is not None:
            predictors = {name: predictors[name] for name in marks}
        parameters = self.parameters._replace(
            predictors=predictors, initial=self.before if initial is None else initial
        )
        stretches = rows or self.waits.rows
        return self.nodes.sweep(
            parameters, backward=chances, by_row=chances, stretches=stretches, matrices=self.matrices
        ).out

    @cached_property
    def _log_weights_before(self) -> Array:
        assert self.log_prior is not None
        values = np.maximum(self.sweep().values, IMPOSSIBLE_WAIT)
        earlier = np.cumsum(values) - values
        owner = self.waits.owner
        return np.asarray(self.log_prior[owner] + earlier - earlier[self.waits.opens][owner])

    def log_weights(self, own_values: Array | float = 0.0) -> Array | None:
        """This level's, for each wait: by the history before it, and by `own_values` of the wait itself."""
        return None if self.log_prior is None else np.asarray(self._log_weights_before + own_values)


def _log_level_grid(under: BlockUnderModel) -> tuple[Array, Array]:
    """By level and person: log levels that are even in the inverse sinh of their distance, and log priors."""
    posterior = under.posterior
    law = posterior.law
    centre = np.log(posterior.user_mean(np.exp(posterior.log_levels)))
    spread = np.sqrt(posterior.user_mean((posterior.log_levels - centre[posterior.person]) ** 2))
    spread = np.minimum(spread, WIDEST_SPREAD)
    tails = special.gammaincinv(law.shape, [PRIOR_TAIL, 1 - PRIOR_TAIL]) / law.shape
    lowest, highest = np.log(np.maximum(tails, 1e-300))
    low = np.arcsinh(np.minimum((lowest - centre) / spread, -6))
    high = np.arcsinh(np.maximum((highest - centre) / spread, 5))
    t = np.linspace(low, high, LEVELS)
    log_levels = centre + spread * np.sinh(t)
    log_priors = special.log_softmax(law.log_density(log_levels) + np.log(np.cosh(t)), axis=0)
    return log_levels, log_priors + np.log1p(-law.non_users)


def forecasts_by_level(under: BlockUnderModel, waits: BlockWaits) -> Iterator[ForecastsAtLevel]:
    """Without frailty there is one level."""
    block = under.block
    if not under.law:
        yield ForecastsAtLevel(under, waits, BlockNodes.without_frailty(block), None)
        return
    everyone = np.arange(len(block.people))
    for log_levels, log_priors in zip(*_log_level_grid(under), strict=True):
        yield ForecastsAtLevel(under, waits, BlockNodes.at(block, everyone, log_levels), log_priors)
    if under.law.non_users:
        nodes = BlockNodes.at(block, everyone, np.full(len(everyone), -np.inf))
        yield ForecastsAtLevel(under, waits, nodes, np.full(len(everyone), np.log(under.law.non_users)))


class MeanOverLevels:
    """A weighted mean for each wait, which is built up one level at a time."""

    def __init__(self) -> None:
        self.mean: Array = np.zeros((1, 1))
        self._log_total: Array = np.full(1, -1e300)

    def add(self, values: Array, log_weights: Array | None) -> None:
        """`values` has a row for each wait. Without weights, they are those of the only level."""
        if log_weights is None:
            self.mean = values
            return
        self._log_total = np.logaddexp(self._log_total, log_weights)
        share = np.exp(log_weights - self._log_total)[:, None]
        self.mean = self.mean + share * (np.nan_to_num(values) - self.mean)
