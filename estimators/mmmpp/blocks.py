"""A timeline cut into blocks of people, each laid out for the kernel and small enough to stay in cache."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from estimators.core.tables import Table
from estimators.mmmpp.families import Law
from estimators.mmmpp.kernels import Rows, Slopes, Tape, sweep
from estimators.mmmpp.matrices import Matrices, TooFast
from estimators.mmmpp.timeline import Timeline, distinct, ranges
from sim.core.spec import Array

BLOCK_ROWS = 2**17
BLOCK_ENTRIES = 2**15
"""A block's spells times the squared number of states, which sets the size of its matrices."""
MAX_REPEATS = 10_000_000
UNROLLED = 2
"""The number of states for which the kernel is compiled apart."""


@dataclass(frozen=True)
class Marked:
    """A mark on each row of a timeline, and the row of `contexts` that holds what it depends on there."""

    law: Law
    y: Array
    context: Array
    contexts: Table

    @classmethod
    def of(cls, timeline: Timeline, name: str, columns: Sequence[str]) -> "Marked":
        marks = timeline.records.marks
        y = timeline.on_rows(marks[name].y)
        parents = {column: timeline.on_rows(marks[column].y) for column in columns if column in marks}
        for codes in parents.values():
            y[np.isnan(codes)] = np.nan
        pattern, table = timeline.patterns([column for column in columns if column not in marks])
        context, frame = np.zeros(len(y), np.uint32), table.frame
        if columns:
            known = np.flatnonzero(~np.isnan(y))
            keys = [pattern[timeline.spell[known]], *(codes[known] for codes in parents.values())]
            context[known], rows = distinct(len(known), *keys)
            frame = frame.iloc[keys[0][rows]].copy()
            for column, codes in parents.items():
                frame[column] = np.array(marks[column].levels, object)[codes[known[rows]].astype(int)]
        return cls(Law.of(marks[name]), y, context, Table("events", frame))


class Cells(NamedTuple):
    """A mark in one block: each cell's context and discrete part, and each tally's cell and group."""

    law: Law
    context: Array
    y: Array
    tallies: slice
    cell: Array
    group: Array


class Swept(NamedTuple):
    values: Array
    slopes: Slopes
    probabilities: Array


@dataclass(frozen=True)
class Block:
    """Some people's rows. Scores are kept apart for each `group` of consecutive rows."""

    people: Array
    rows: Rows
    patterns: Array
    """The patterns of covariates that occur here; `rows.pattern` indexes this."""
    group: Array
    """Of each unit."""
    cells: dict[str, Cells]
    constant: float
    dated: bool
    longest_gap: float
    longest_stay: float

    @classmethod
    def of(
        cls, timeline: Timeline, pattern: Array, marks: Mapping[str, Marked], people: Array, group_size: int
    ) -> "Block":
        counts = timeline.first[people + 1] - timeline.first[people]
        index = ranges(timeline.first[people], counts)
        size, group = len(index), np.arange(len(index)) // group_size
        of_row = pattern[timeline.spell[index]]
        unit, examples = distinct(size, group << 32 | of_row)
        patterns, local = np.unique(of_row[examples], return_inverse=True)
        # Tally 0 and cell 0, whose coefficients are zero, stand for a missing value.
        tally, statistics = np.zeros((size, len(marks)), np.uint32), np.zeros((size, len(marks), 2))
        cells, cell_of_tally, cell_count, constant = {}, np.zeros(1, np.uint32), 1, 0.0
        for m, (name, mark) in enumerate(marks.items()):
            known = np.flatnonzero(~np.isnan(mark.y[index]))
            y, context = mark.y[index[known]], mark.context[index[known]]
            statistics[known, m, 0], statistics[known, m, 1], own = mark.law.statistics(y)
            y = mark.law.discrete_part(y)
            cell, of_cell = distinct(len(y), y.astype(np.int64) * len(mark.contexts) + context)
            tallied, of_tally = distinct(len(y), group[known] << 32 | cell)
            place = slice(len(cell_of_tally), len(cell_of_tally) + len(of_tally))
            tally[known, m] = tallied + place.start
            cells[name] = Cells(
                mark.law, context[of_cell], y[of_cell], place, cell[of_tally], group[known[of_tally]]
            )
            cell_of_tally = np.append(cell_of_tally, cell[of_tally] + cell_count)
            cell_count, constant = cell_count + len(of_cell), constant + own
        first, gap = np.append(0, np.cumsum(counts)), timeline.gap[index]
        rows = Rows(
            first, gap, timeline.code[index], unit, local.astype(np.uint32), tally, cell_of_tally, statistics
        )
        stay = np.add.reduceat(gap, first[:-1]).max() + 1
        return cls(
            people, rows, patterns, group[examples], cells, constant, timeline.records.dated, gap.max(), stay
        )

    def matrices(self, rates: Array) -> Matrices:
        """Given the rates of each of `patterns`."""
        return Matrices(rates, self.longest_gap + self.dated, self.dated)

    def entry_patterns(self) -> Array:
        """Each person's position in `patterns`, at entry."""
        return np.asarray(self.rows.pattern[self.rows.unit[self.rows.first[:-1]]])

    def sweep(
        self,
        matrices: Matrices,
        etas: Mapping[str, Array],
        initial: Array,
        rows: Rows | None = None,
        keep: bool = False,
    ) -> Swept:
        """Run the forward and backward passes, given each mark's predictors by cell. Other marks are ignored.

        `rows` may cut the same rows into other stretches than people.
        """
        rows, steps, n = rows or self.rows, matrices.steps, initial.shape[1]
        coefficients = [np.zeros((1, n, 3))]
        for name, cells in self.cells.items():
            ignored = np.zeros((len(cells.y), n, 3))
            coefficients.append(cells.law.coefficients(etas[name], cells.y) if name in etas else ignored)
        units, depth, longest = len(rows.pattern), steps.log_scales.shape[1], np.diff(rows.first).max()
        if (
            repeats := self.longest_stay * np.max(steps.pace / 2.0**steps.top) + longest
        ) > MAX_REPEATS + 3 * longest:
            raise TooFast
        length = int(longest * (depth + 1) + repeats + 2)
        tape = Tape(
            *(np.empty((length, n)), np.empty(length), np.empty(length, np.int8)),
            *(np.empty((longest, n * n)), np.empty((longest, n)), np.empty(longest), np.empty(3 * n)),
        )
        count = len(steps.pace)
        by_unit = [np.zeros((len(part) // count * units, *part.shape[1:])) for part in steps[4:]]
        slopes = Slopes(*by_unit, tallies=np.zeros((len(rows.cell), n, 3)), initial=np.empty(initial.shape))  # type: ignore[misc]
        values, probabilities = np.empty(len(initial)), np.empty((2, len(rows.gap) * keep, n))
        fixed = (0,) * n if n == UNROLLED else ()
        sweep(
            fixed,
            rows,
            steps,
            np.concatenate(coefficients),
            np.array(initial, order="C"),
            tape,
            values,
            slopes,
            probabilities,
        )
        return Swept(values, slopes, probabilities)


def blocks(
    timeline: Timeline,
    pattern: Array,
    marks: Mapping[str, Marked],
    people: Array,
    states: int,
    group_size: int = BLOCK_ROWS,
) -> Iterator[Block]:
    """The blocks of `people`, in their order."""
    first, last = timeline.first[people], timeline.first[people + 1] - 1
    load = (last + 1 - first) / BLOCK_ROWS
    if (int(pattern.max()) + 1) * states**2 > BLOCK_ENTRIES / 16:
        load = np.maximum(
            load, (timeline.spell[last] - timeline.spell[first] + 1.0) * states**2 / BLOCK_ENTRIES
        )
    cuts = np.flatnonzero(np.diff(np.cumsum(load) // 1)) + 1
    for start, stop in pairwise([0, *cuts, len(people)]):
        yield Block.of(timeline, pattern, marks, people[start:stop], group_size)
