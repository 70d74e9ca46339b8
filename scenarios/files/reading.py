"""One file, opened: which of its columns is which of ours, and which of its rows to use."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa

from estimators.core.tables import ColumnError
from scenarios.files.cells import Cells
from scenarios.files.conditions import columns_in, evaluate
from scenarios.files.dates import holds_dates, read_dates
from scenarios.files.formats import read_sheet
from scenarios.files.settings import Reading
from scenarios.files.sheet import SPACE, Sought, holds_data, key, words_of
from scenarios.files.times import FIRST_YEAR, LAST_YEAR, Times, first_of_month
from sim.core.clock import DAYS_IN
from sim.core.errors import InputError, Option, suggest
from sim.core.spec import Array

# No time in days or years is this large, so these are dates in a form that we do not read.
_TOO_LATE = 100_000
_COMPACT_DATE = 18_000_000
_SUM_OF_LIKE_COLUMNS = re.compile(r"sum\((.+)\*\)")
_CONSTANT = re.compile(r"\d+(\.\d+)?")
_ABBREVIATED_UNITS = {"min": "minute", "h": "hour", "hr": "hour", "wk": "week", "yr": "year"}
_UNIT_WORDS = _ABBREVIATED_UNITS | {unit: unit for unit in DAYS_IN}


@dataclass(frozen=True)
class ColumnNames:
    """The columns that a reader wants, by its own names."""

    standard: Sequence[str]
    """Those that tell its table from another."""
    further: Sequence[str] = ()
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What else each may be called in a file."""
    everything: bool = False
    """Whether all other columns are wanted too."""


@lru_cache(maxsize=1024)
def _needs(source: str) -> list[str]:
    """The columns that `source` reads, whether it is a name or an expression."""
    try:
        return columns_in(source) or [source]
    except InputError:
        return [source]


class OpenFile:
    """The cells of one file. What its `own` settings name must be there; what is `shared` may be."""

    def __init__(self, file: str, own: Reading, shared: Reading, names: ColumnNames) -> None:
        self.file = file
        self.own = own
        self.shared = shared
        self.names = names
        self.settings = own.over(shared)
        self.choices = {
            name: own.sources_of(name) or (*shared.sources_of(name), name, *names.aliases.get(key(name), ()))
            for name in (*names.standard, *names.further)
        }
        settings = self.settings
        self.sheet = read_sheet(Path(file), self._sought(), settings.encoding or "utf-8", settings.sheet)
        self.header = [name.strip(SPACE) for name in self.sheet.header]
        self.sources = self._find_sources()
        self.used: dict[str, str] = {}
        self.warnings: list[str] = []
        self._released: set[str] = set()
        self.filters: list[str] = []
        self.keep = np.ones(len(self.sheet.lines), bool)
        self.lines = self.sheet.lines

    def _sought(self) -> Sought:
        def keys(names: Sequence[str]) -> set[str]:
            sources = [source for name in names for source in self.choices.get(name, ())]
            return {key(column) for source in sources for column in (source, *_needs(source))}

        standard = keys(self.names.standard)
        further = keys(self.names.further)
        for where in filter(None, (self.own.where, self.shared.where)):
            further.update(map(key, _needs(where)))
        sums = [_SUM_OF_LIKE_COLUMNS.fullmatch(source) for each in self.choices.values() for source in each]
        prefixes = ("",) if self.names.everything else tuple(key(found[1]) for found in sums if found)
        return Sought(frozenset(standard), frozenset(further - standard), frozenset(keys(["id"])), prefixes)

    def _find_sources(self) -> dict[str, str]:
        """The column or expression that gives each of our names, where the file has one."""
        sources = {}
        for name, choices in self.choices.items():
            ignored = set() if self.is_mapped(name) else set(map(key, self.settings.ignore))
            found = [source for source in choices if not self.lacks(source) and key(source) not in ignored]
            if found:
                sources[name] = found[0]
            elif self.own.sources_of(name):
                raise self._no_column(name)
        if self.names.everything:
            taken = {key(name) for name in (*sources.values(), *sources, *self.settings.ignore)}
            sources |= {name: name for name in self.header if key(name) and key(name) not in taken}
        return sources

    def select_rows(self, not_data: Array, reason: str) -> None:
        """Leave out these rows of the sheet, and then those that do not meet the conditions."""
        self.sheet = self.sheet.without(not_data, reason)
        if self.own.where and self.lacks(self.own.where):
            raise unknown_in_condition(self.lacks(self.own.where)[0], [self])
        self.filters = [
            where for where in (self.own.where, self.shared.where) if where and not self.lacks(where)
        ]
        self.keep = np.ones(len(self.sheet.lines), bool)
        for where in self.filters:
            result = evaluate(where, self._column, self._days)
            self.keep &= np.nan_to_num(result.values) != 0
            self.warnings += [
                f"The filter names a value that is in no row of '{column}' in {Path(self.file).name}. "
                "Check its spelling."
                for column in result.never_equal
            ]
        self.lines = self.sheet.lines[self.keep] if self.filters else self.sheet.lines

    def release(self, names: Iterable[str]) -> None:
        """Free the cells, which are most of the memory, of columns that have been read for the last time."""
        self._released.update(names)
        pending = [source for name, source in self.sources.items() if name not in self._released]
        needed = {
            i for source in pending for column in (source, *_needs(source)) for i in self._positions(column)
        }
        nothing = pa.chunked_array([], pa.string())
        columns = {i: column if i in needed else nothing for i, column in self.sheet.columns.items()}
        self.sheet = replace(self.sheet, columns=columns)

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def is_mapped(self, name: str) -> bool:
        """Whether the user said which column this is."""
        return any(
            not self.lacks(source) for source in self.own.sources_of(name) + self.shared.sources_of(name)
        )

    def _positions(self, source: str) -> list[int]:
        """Where the columns of this name are or, for `sum(name*)`, those whose names start so."""
        summed = _SUM_OF_LIKE_COLUMNS.fullmatch(source)
        if summed:
            return [i for i in self.sheet.columns if key(self.header[i]).startswith(key(summed[1]))]
        alike = [i for i in self.sheet.columns if key(self.header[i]) == key(source)]
        return [i for i in alike if self.header[i] == source] or alike

    def lacks(self, source: str) -> list[str]:
        """The columns that `source`, a name or an expression, needs and the file does not have."""
        if self._positions(source) or _CONSTANT.fullmatch(source):
            return []
        return [name for name in _needs(source) if not self._positions(name)]

    def column_names(self) -> list[str]:
        """The header; but nothing if it may be a row of data, which no message should show."""
        names = [name for name in self.header if name]
        known = [name for name in self.sources if self._positions(self.sources[name])]
        if holds_data(names) or self.sheet.header_resembles_rows:
            return names if len(known) > 1 and not self.names.everything else []
        return names if known or any(map(holds_data, self.sheet.head)) else []

    def title_of(self, name: str) -> str:
        """What the file calls one of our columns. An expression, which may hold an id, goes by our name."""
        source = self.sources.get(name, name)
        positions = self._positions(source)
        return self.header[positions[0]] if len(positions) == 1 else name

    def _no_column(self, name: str, instead: str = "") -> InputError:
        asked = self.choices[name][0]
        lacking = (self.lacks(asked) or [asked])[0]
        problem = f"there is no column '{lacking}'."
        if not self.column_names():
            remedy = "The file seems to have no header: add a first row that names the columns."
        elif asked != name:
            remedy = suggest(lacking, self.column_names())
        else:
            mapping = Option("columns", f"{name}=YOURS")
            remedy = f"{suggest(lacking, self.column_names())} Name yours with {mapping}{instead}."
        return ColumnError(problem, remedy, file=self.file, key=lacking)

    def need(self, name: str, instead: str = "") -> None:
        """Refuse a file without this column. `instead` ends the remedy with another way."""
        if name not in self:
            raise self._no_column(name, instead)

    def cells_at(self, position: int, keep: Array | None = None) -> Cells:
        """One of the sheet's columns, in the rows to `keep` or else in all."""
        values, lines = self.sheet.columns[position], self.sheet.lines
        if keep is not None and not keep.all():
            values, lines = values.filter(pa.array(keep)), lines[keep]
        mark = {"point": ".", "comma": ",", None: None}[self.settings.decimal]
        return Cells(
            self.file, self.header[position], values, lines, self.settings.missing, mark, self.sheet.decimal
        )

    def _column(self, column: str, keep: Array | None = None) -> Cells:
        position, *others = self._positions(column)
        if others:
            title = self.header[position]
            raise ColumnError(f"two columns are named '{title}'.", "Rename one.", file=self.file, key=title)
        return self.cells_at(position, keep)

    def _dates(self, cells: Cells, full_years: bool = False) -> Times:
        return read_dates(
            cells, self.settings.dates, map(self.cells_at, self.sheet.columns), full_years=full_years
        )

    def _days(self, cells: Cells) -> Array:
        return self._dates(cells).days

    def cells(self, name: str, keep: Array | None = None) -> Cells:
        """The column that we call `name`, in the rows to `keep` or else those that pass the filters."""
        self.need(name)
        keep = self.keep if keep is None else keep
        source = self.sources[name]
        positions = self._positions(source)
        if _SUM_OF_LIKE_COLUMNS.fullmatch(source):
            self.used[name] = source
            parts = [self.cells_at(position, keep).numbers() for position in positions]
            values, empty = np.nansum(parts, axis=0), np.isnan(parts).all(axis=0)
        elif positions:
            self.used[name] = self.header[positions[0]]
            return self._column(source, keep)
        elif _CONSTANT.fullmatch(source):
            self.used[name] = source
            values, empty = np.full(keep.sum(), float(source)), None
        else:
            self.used[name] = f"worked out from {', '.join(_needs(source))}"
            values, empty, _ = evaluate(source, lambda column: self._column(column, keep), self._days)
        return Cells(
            self.file, name, pa.chunked_array([pa.array(values, mask=empty)]), self.sheet.lines[keep]
        )

    def unread(self, *, first_rows: bool = False) -> Iterator[Cells]:
        """Each column that none of our names takes, and that is not to be ignored.

        Its cells are an even sample of the whole file's, or with `first_rows` those of the sheet's `head`.
        """
        if not self.column_names():
            return
        sources = [source for name, source in self.sources.items() if name in self.choices]
        taken = {key(column) for source in sources for column in (source, *_needs(source))}
        taken.update(map(key, self.settings.ignore))
        for position, title in enumerate(self.header):
            if key(title) and key(title) not in taken:
                if first_rows:
                    texts = pa.chunked_array([self.sheet.head_of(position)], pa.string())
                else:
                    texts = self.sheet.sample_of(position)
                yield Cells(self.file, title, texts, np.arange(len(texts)))

    def unit_of(self, name: str) -> str | None:
        """A column's unit of time, if it is stated or is in the column's own name, as in `wait_hours`."""
        if self.settings.time_unit:
            return self.settings.time_unit
        words = [word.removesuffix("s") for word in words_of(self.title_of(name))]
        units = {_UNIT_WORDS[word] for word in words if word in _UNIT_WORDS}
        return units.pop() if len(units) == 1 else None

    def times(self, name: str) -> Times:
        """A column of dates, or of plain numbers."""
        cells = self.cells(name)
        if holds_dates(cells):
            return self._dates(cells).without_far_future()
        numbers = cells.numbers("a number or a date")
        is_fine_unit = self.unit_of(name) in ("minute", "hour")
        if np.fmax.reduce(numbers, initial=0) > _TOO_LATE and not is_fine_unit:
            late = numbers > _TOO_LATE
            if late.sum() > np.isfinite(numbers).sum() / 2:
                cells.refuse(
                    late, "is neither a number of days nor a date ({}).", "Write dates as 2008-03-15."
                )
            cells.refuse(numbers > _COMPACT_DATE, "mixes numbers with dates ({}).", "Use one or the other.")
        return Times(numbers)

    def dates_or_years(self, name: str) -> Times:
        """A column of dates that may lie a century back. A year alone stands for its middle."""
        cells = self.cells(name)
        if holds_dates(cells):
            return self._dates(cells, full_years=True)
        return Times(first_of_month(years_in(cells)) + 182, True)


def years_in(cells: Cells) -> Array:
    """A column of calendar years."""
    years = cells.numbers("a year")
    odd = (years % 1 > 0) | (years < FIRST_YEAR) | (years > LAST_YEAR)
    cells.refuse(odd, "is not a date or a year ({}).", "Write a year as 1938.")
    return years


def unknown_in_condition(word: str, files: Sequence[OpenFile]) -> InputError:
    """The refusal of a word that is no column. It may be a value that lost its quotes, so is not shown."""
    names = {name.lower(): name for file in files for name in file.column_names()}
    nearest = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.7)
    remedy = "Put text in single quotes, and the whole in double: \"ward == 'north'\"."
    if nearest:
        remedy = f"Did you mean '{names[nearest[0]]}'?"
    return InputError(
        "the condition has a word that is no column.", remedy, file=file_names(files), key="where"
    )


def file_names(files: Sequence[OpenFile]) -> str:
    """The files, as a message names them."""
    return ", ".join(dict.fromkeys(file.file for file in files))


def check_shared(shared: Reading, files: Sequence[OpenFile]) -> None:
    """Refuse a shared mapping or filter that fits none of the files: it is misspelt."""

    def lacking_everywhere(source: str) -> list[str]:
        return min((file.lacks(source) for file in files), key=len)

    if shared.where and lacking_everywhere(shared.where):
        raise unknown_in_condition(lacking_everywhere(shared.where)[0], files)
    for source in (source for sources in shared.columns.values() for source in sources):
        if lacking_everywhere(source):
            raise no_such_column(lacking_everywhere(source)[0], files)


def no_such_column(name: str, files: Sequence[OpenFile], advice: str = "") -> InputError:
    """The refusal of a column that none of the files has."""
    names = [column for file in files for column in file.column_names()]
    remedy = f"{suggest(name, names)} {advice}" if names else "Add a first row that names the columns."
    return ColumnError(f"there is no column '{name}'.", remedy.strip(), file=file_names(files), key=name)
