"""Running the kernel over a block, at given parameters and given values of each person's frailty."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from estimators.core.distinct import distinct_rows
from estimators.mmmpp.blocks import ClaimsBlock
from estimators.mmmpp.kernel_arrays import BlockRows, MatrixSlopes, NodeIndex, SweepOutput, Tape
from estimators.mmmpp.kernels import sweep
from estimators.mmmpp.matrices import RatesTooHigh, TransitionMatrices
from estimators.mmmpp.spells import ranges
from sim.core.spec import Array
from sim.models.claims.chains import CONTACT, DEATH
from sim.models.claims.frailty import death_factors

MAX_REPEATS = 10_000_000
UNROLLED = 2
"""The number of states for which the kernel is compiled apart."""
CERTAIN_DAILY_RATE = 25
"""A day at this rate has an event all but surely, so frailty need raise no rate further."""


class BlockParameters(NamedTuple):
    """A model as one block meets it, for a person whose level is 1."""

    rates: Array
    """By pattern, laid out as `CohortModel.intensities` are."""
    predictors: Mapping[str, Array]
    """Of the marks, by cell. A mark that is not here is ignored."""
    initial: Array
    """By person."""
    death_link: float = 0.0


class Swept(NamedTuple):
    """What a sweep found, and the matrices that it used."""

    out: SweepOutput
    slopes: MatrixSlopes
    matrices: TransitionMatrices


@dataclass(frozen=True)
class BlockNodes:
    """A block, with values of its people's log levels. `first` says where each person's begin."""

    block: ClaimsBlock
    first: Array
    log_levels: Array | None
    """None without frailty, when everyone has one node."""
    first_slot: Array
    slot_node: Array
    slot_rates: Array
    rates_pattern: Array
    """Of each distinct set of rates."""
    rates_node: Array

    @classmethod
    def without_frailty(cls, block: ClaimsBlock) -> "BlockNodes":
        units = block.units
        patterns = np.arange(len(block.covariate_rows))
        first = np.arange(len(block.people) + 1)
        slots = np.arange(len(units.pattern))
        return cls(
            block, first, None, slots, units.person, units.pattern.astype(np.uint32), patterns, patterns
        )

    @classmethod
    def at(cls, block: ClaimsBlock, person: Array, log_levels: Array) -> "BlockNodes":
        """Nodes that are sorted by person. People who have none are skipped."""
        first = np.searchsorted(person, np.arange(len(block.people) + 1))
        counts = np.diff(first)[block.units.person]
        slot_node = ranges(first[block.units.person], counts)
        slot_pattern = np.repeat(block.units.pattern, counts)
        slot_rates, examples = distinct_rows(len(slot_node), [log_levels[slot_node], slot_pattern])
        first_slot = np.cumsum(counts) - counts
        return cls(
            block, first, log_levels, first_slot, slot_node, slot_rates.astype(np.uint32),
            slot_pattern[examples], slot_node[examples],
        )  # fmt: skip

    @cached_property
    def person(self) -> Array:
        """Whose each node is."""
        return np.repeat(np.arange(len(self.first) - 1), np.diff(self.first))

    def matrices(self, parameters: BlockParameters) -> TransitionMatrices:
        """Those of each distinct set of rates."""
        block = self.block
        rates = parameters.rates[self.rates_pattern]
        rates[..., CONTACT] *= block.contact_factors[self.rates_pattern, None]
        if self.log_levels is not None:
            log_levels = self.log_levels[self.rates_node, None]
            rates[..., CONTACT] *= np.exp(log_levels)
            if parameters.death_link:
                rates[..., DEATH] *= death_factors(log_levels, parameters.death_link)
            if block.dated:
                np.minimum(rates[..., DEATH:], CERTAIN_DAILY_RATE, out=rates[..., DEATH:])
        return TransitionMatrices(rates, block.longest_wait, block.dated)

    def values(self, parameters: BlockParameters) -> Array:
        """The log-likelihood given each node."""
        return self.sweep(parameters).out.node_values

    def sweep(
        self,
        parameters: BlockParameters,
        log_weights: Array | None = None,
        *,
        backward: bool = False,
        by_row: bool = False,
        stretches: BlockRows | None = None,
        matrices: TransitionMatrices | None = None,
    ) -> Swept:
        """Run the forward pass.

        Args:
            parameters: the model.
            log_weights: of the nodes, in each person's likelihood.
            backward: whether to run the backward pass too, which gives the slopes.
            by_row: whether to keep the probabilities at each row.
            stretches: with one node a person, the rows cut into other stretches, each with its `initial`.
            matrices: those of these parameters, if they are at hand.
        """
        rows = stretches or self.block.rows
        first = self.first if stretches is None else np.arange(len(rows.first))
        matrices = matrices or self.matrices(parameters)
        steps = matrices.steps
        people, n = parameters.initial.shape
        slots = len(self.slot_rates) if backward else 0
        slopes = MatrixSlopes(
            powers=np.zeros((slots, steps.log_scales.shape[1], n * n)),
            series=np.zeros((slots, steps.series.shape[1])),
            event_rates=np.zeros((slots, *steps.event_rates.shape[1:])),
            days=np.zeros((slots, *steps.days.shape[1:])),
            tallies=np.zeros((len(rows.cell) if backward else 0, n, 3)),
            initial=np.zeros((people if backward else 0, n)),
        )
        filtered, smoothed = np.empty((2, len(rows.wait) if by_row else 0, n))
        out = SweepOutput(np.empty(people), np.empty(first[-1]), np.empty((first[-1], n)), filtered, smoothed)
        if log_weights is None:
            log_weights = np.zeros(first[-1])
        sweep(
            (0,) * n if n == UNROLLED else (),
            rows,
            NodeIndex(first, log_weights, self.first_slot, self.slot_rates),
            steps,
            self._coefficients(parameters.predictors, n),
            np.array(parameters.initial, order="C"),
            self._tape(matrices, np.diff(rows.first), np.diff(first), backward),
            slopes,
            out,
        )
        return Swept(out, slopes, matrices)

    def _coefficients(self, predictors: Mapping[str, Array], n: int) -> Array:
        parts = [np.zeros((1, n, 3))]
        for name, cells in self.block.cells.items():
            if name in predictors:
                parts.append(cells.family.coefficients(predictors[name], cells.y))
            else:
                parts.append(np.zeros((len(cells.y), n, 3)))
        return np.concatenate(parts)

    def _tape(
        self, matrices: TransitionMatrices, row_counts: Array, node_counts: Array, backward: bool
    ) -> Tape:
        steps = matrices.steps
        n = matrices.rates.shape[1]
        repeats = self.block.longest_follow_up * np.max(steps.pace / 2.0**steps.top)
        if repeats > MAX_REPEATS + 2 * row_counts.max():
            raise RatesTooHigh
        passes = node_counts if backward else np.ones(1, int)
        rows = int(np.max(row_counts * passes))
        length = int(rows * (steps.log_scales.shape[1] + 2) + (repeats + 3) * passes.max())
        return Tape(
            densities=np.empty((row_counts.max(), n)),
            weights=np.empty((rows, n)),
            elasticities=np.empty((rows, n)),
            matrices=np.empty((rows, n * n)),
            fractions=np.empty(rows),
            alphas=np.empty((length, n)),
            scales=np.empty(length),
            powers=np.empty(length, np.int8),
            last_steps=np.empty(node_counts.max(), np.int64),
            beta=np.empty(2 * n),
            chances=np.zeros((row_counts.max(), n)),
        )
