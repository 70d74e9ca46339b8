"""A file's cells before any is interpreted, and how its header is found."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sim.core.spec import Array

SPACE = " \t\r\n\0\xa0\u2007\u202f\u200b\ufeff\x1a"
TITLE_ROWS = 100
HEAD_ROWS = 1000

Row = Sequence[str]
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,/:T ]*")


@lru_cache(maxsize=4096)
def key(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(rf"[\s_.\"'{SPACE}-]", "", folded) or folded.strip()


def words_of(name: str) -> list[str]:
    """The words of a column's name, such as `wait`, `hours` for `WaitHours` or `wait_hours`."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def filled(row: Row) -> list[str]:
    """The cells that hold anything."""
    cells = (cell.strip(SPACE) for cell in row)
    return [cell for cell in cells if cell]


def holds_data(row: Row) -> bool:
    """Whether a row has a number or a date in it, as a header seldom does."""
    return any(_NUMBER_OR_DATE.fullmatch(cell) for cell in filled(row))


def _form(cell: str) -> str:
    """A cell with # for each number and x for each letter."""
    return re.sub(r"\d+", "#", re.sub(r"[^\W\d]", "x", cell.strip(SPACE)))


class Merit(NamedTuple):
    """How well a row would serve as the header. Merits compare field by field."""

    standard: int
    further: int
    cells: int


@dataclass(frozen=True)
class Sought:
    """The columns to look for, each by its `key`."""

    standard: frozenset[str]
    """Those that tell this table from another."""
    further: frozenset[str]
    ids: frozenset[str]
    """Those that related tables have too."""
    prefixes: tuple[str, ...] = ()
    """Every column whose name starts with one of these is wanted."""

    def positions(self, header: Row) -> list[int]:
        """Where the wanted columns are."""
        keys = [key(name) for name in header]
        wanted = self.standard | self.further
        return [
            i for i, name in enumerate(keys) if name in wanted or (name and name.startswith(self.prefixes))
        ]

    def merit(self, row: Row) -> Merit:
        """How many of these columns `row` names, and how many cells it fills."""
        keys = {key(cell) for cell in row}
        standard, further = len(keys & self.standard), len(keys & self.further)
        # A cell of data, such as "discharged", may happen to spell one column's name.
        if standard + further < 2 and holds_data(row):
            return Merit(0, 0, len(filled(row)))
        return Merit(standard, further, len(filled(row)))

    def find_header(self, rows: Sequence[Row]) -> tuple[Merit, int]:
        """The merit of the best header among the first rows, and its position."""
        merits = [self.merit(row) for row in rows[:TITLE_ROWS]] or [Merit(0, 0, 0)]
        best = max(merits)
        return best, merits.index(best)


class Caption(NamedTuple):
    """The rows whose first cell has a word such as "total". Whether they are totals is not decided here."""

    lines: Array = np.zeros(0, int)
    texts: Array = np.zeros(0, object)
    cells: Array = np.zeros(0, int)
    """How many cells each of those rows fills."""


@dataclass(frozen=True)
class Sheet:
    """The columns that were sought, by position in `header`, and the line of each row."""

    header: list[str]
    columns: Mapping[int, pa.ChunkedArray]
    lines: Array
    head: Sequence[Row]
    """The first rows, with all their cells as text."""
    sample_of: Callable[[int], pa.ChunkedArray]
    """The text of any column, sought or not, in an even sample of the rows and in the last few."""
    decimal: str | None = "."
    """The decimal mark that is usual in such a file, unless its contents cast doubt on that."""
    left_out: Mapping[str, int] = field(default_factory=dict)
    captions: Caption = field(default_factory=Caption)
    name: str = ""
    """The sheet's name, in a workbook that has several."""

    def without(self, rows: Array, reason: str) -> "Sheet":
        """The sheet without these rows, which are counted."""
        if not rows.any():
            return self
        kept = pa.array(~rows)
        return replace(
            self,
            columns={position: column.filter(kept) for position, column in self.columns.items()},
            lines=self.lines[~rows],
            left_out={**self.left_out, reason: self.left_out.get(reason, 0) + int(rows.sum())},
        )

    @cached_property
    def header_resembles_rows(self) -> bool:
        """Whether the header may be a patient's row: an id or a date, or two words, are like those below."""
        recurring = 0
        for position, title in enumerate(self.header):
            below = self.head_of(position)[:TITLE_ROWS]
            if re.search(r"\d\d", title) and _form(title) in map(_form, below):
                return True
            recurring += bool(title.strip(SPACE)) and title in below
        return recurring > 1

    def head_of(self, position: int) -> list[str]:
        """The first cells of any column, sought or not."""
        return [row[position] for row in self.head if position < len(row)]
