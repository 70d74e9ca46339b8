"""A timeline cut into blocks of people, each laid out for the kernel and small enough to stay in cache."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimators.core.distinct import distinct_rows
from estimators.mmmpp.families import MarkFamily
from estimators.mmmpp.kernel_arrays import BlockRows
from estimators.mmmpp.kernels import CONTACT, PAUSE
from estimators.mmmpp.spells import ranges
from estimators.mmmpp.timeline import ClaimsTimeline, MarkRows, RatePatterns
from sim.core.spec import Array

BLOCK_ROWS = 2**17
BLOCK_ENTRIES = 2**15
"""A block's sets of rates times the squared number of states, which sets the size of its matrices."""
USUAL_NODES = 4


@dataclass(frozen=True)
class LaidOutClaims:
    """A timeline, with what its rates and marks depend on."""

    timeline: ClaimsTimeline
    patterns: RatePatterns
    marks: Mapping[str, MarkRows]


class Grouping(NamedTuple):
    """How a block keeps its rows apart."""

    rows: int | None = BLOCK_ROWS
    """Scores are summed over runs of this many rows; or, with None, over each person."""
    own_rates: bool = False
    """Whether each person has rates of their own, as they do under frailty."""


class MarkCells(NamedTuple):
    """A mark in one block: each cell's context and discrete part, and each tally's cell and group."""

    family: MarkFamily
    context: Array
    y: Array
    tallies: slice
    cell: Array
    group: Array


class BlockUnits(NamedTuple):
    """The units of a block: rows of one group that have the same pattern of rates."""

    group: Array
    person: Array
    """One of the people who have rows in it: the only one, if people have rates of their own."""
    pattern: Array
    """Its position in the block's `covariate_rows` and `contact_factors`."""


@dataclass(frozen=True)
class ClaimsBlock:
    """Some people's rows."""

    people: Array
    rows: BlockRows
    units: BlockUnits
    covariate_rows: Array
    """For each pattern of rates that occurs here, its row in the table of distinct covariates."""
    contact_factors: Array
    cells: dict[str, MarkCells]
    constant: float
    """The part of the marks' log-density that no parameter touches."""
    dated: bool
    longest_wait: float
    longest_follow_up: float

    @classmethod
    def of(cls, claims: LaidOutClaims, people: Array, grouping: Grouping) -> "ClaimsBlock":
        timeline = claims.timeline
        counts = timeline.first[people + 1] - timeline.first[people]
        index = ranges(timeline.first[people], counts)
        first = np.append(0, np.cumsum(counts))
        person = np.repeat(np.arange(len(people)), counts)
        group = person if grouping.rows is None else np.arange(len(index)) // grouping.rows
        pattern = claims.patterns.of_spell[timeline.spell[index]]
        # Both only rise, so their sum changes whenever either does.
        stretch = group + person if grouping.own_rates else group
        unit, examples = distinct_rows(len(index), [stretch << 32 | pattern])
        patterns, local_pattern = np.unique(pattern[examples], return_inverse=True)
        cells, tally, cell_of_tally, statistics, constant = _mark_cells(claims.marks, index, group)
        wait = timeline.wait[index]
        day_factor = timeline.day_factor[index] if len(timeline.day_factor) else timeline.day_factor
        code = timeline.code[index]
        return cls(
            people=people,
            rows=BlockRows(
                first, wait, code, day_factor, unit.astype(np.uint32), tally, cell_of_tally, statistics
            ),
            units=BlockUnits(group[examples], person[examples], local_pattern),
            covariate_rows=claims.patterns.row[patterns],
            contact_factors=claims.patterns.contact_factor[patterns],
            cells=cells,
            constant=constant,
            dated=timeline.records.dated,
            longest_wait=wait.max() + timeline.records.dated * day_factor.max(initial=1),
            longest_follow_up=np.add.reduceat(wait, first[:-1]).max() + 1,
        )

    def entry_units(self) -> Array:
        """The unit of each person's first row."""
        return np.asarray(self.rows.unit[self.rows.first[:-1]])

    def entry_patterns(self) -> Array:
        """Each person's pattern of rates at entry."""
        return np.asarray(self.units.pattern[self.entry_units()])

    def contact_counts(self) -> Array:
        """How many contacts count for each person."""
        return np.asarray(np.add.reduceat(self.rows.code & CONTACT, self.rows.first[:-1], dtype=np.int64))

    def day_lengths(self) -> Array:
        """In operational time, the day that ends each row; 0 if none does."""
        is_day = self.dated & (self.rows.code != PAUSE)
        return np.asarray(is_day * self.rows.day_factor if len(self.rows.day_factor) else is_day * 1.0)


def _mark_cells(
    marks: Mapping[str, MarkRows], index: Array, group: Array
) -> tuple[dict[str, MarkCells], Array, Array, Array, float]:
    """The marks' cells, each row's tallies, each tally's cell, the statistics, and the constant."""
    # Tally 0 and cell 0, whose coefficients are zero, stand for a missing value.
    tally = np.zeros((len(index), len(marks)), np.uint32)
    cell_of_tally = np.zeros(1, np.int64)
    statistics = np.zeros((len(index), len(marks), 2))
    cells = {}
    cell_count = 1
    constant = 0.0
    for m, (name, mark) in enumerate(marks.items()):
        known = np.flatnonzero(~np.isnan(mark.y[index]))
        y = mark.y[index[known]]
        context = mark.context[index[known]]
        statistics[known, m, 0], statistics[known, m, 1], own_constant = mark.family.statistics(y)
        constant += own_constant
        y = mark.family.discrete_part(y)
        cell, in_cell = distinct_rows(len(y), [y.astype(np.int64) * len(mark.contexts) + context])
        number, in_tally = distinct_rows(len(y), [group[known] << 32 | cell])
        tallies = slice(len(cell_of_tally), len(cell_of_tally) + len(in_tally))
        tally[known, m] = tallies.start + number
        groups = group[known[in_tally]]
        cells[name] = MarkCells(mark.family, context[in_cell], y[in_cell], tallies, cell[in_tally], groups)
        cell_of_tally = np.append(cell_of_tally, cell_count + cell[in_tally])
        cell_count += len(in_cell)
    return cells, tally, cell_of_tally.astype(np.uint32), statistics, constant


def blocks(claims: LaidOutClaims, people: Array, states: int, grouping: Grouping) -> Iterator[ClaimsBlock]:
    """The blocks of `people`, in their order."""
    timeline = claims.timeline
    first = timeline.first[people]
    last = timeline.first[people + 1] - 1
    load = (last + 1 - first) / BLOCK_ROWS
    spells = timeline.spell[last] - timeline.spell[first] + 1.0
    if grouping.own_rates:
        load = np.maximum(load, spells * USUAL_NODES * (states + 1) ** 2 / BLOCK_ENTRIES)
    elif grouping.rows is None or len(claims.patterns.row) * states**2 > BLOCK_ENTRIES / 16:
        load = np.maximum(load, spells * states**2 / BLOCK_ENTRIES)
    cuts = np.flatnonzero(np.diff(np.cumsum(load) // 1)) + 1
    for start, stop in pairwise([0, *cuts, len(people)]):
        yield ClaimsBlock.of(claims, people[start:stop], grouping)
