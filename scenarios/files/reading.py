"""One file, opened: which of its columns is which of ours, and which of its rows to use."""

import codecs
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BeforeValidator, Field, field_validator

from scenarios.files.cells import Cells
from scenarios.files.conditions import columns_in, equalities, evaluate, plain
from scenarios.files.dates import Order, Times, first_of_year, holds_dates, read_dates
from scenarios.files.formats import read_sheet
from scenarios.files.layout import SPACE, key
from sim.core.errors import InputError, suggest
from sim.core.spec import Array, Spec

ALIASES = {
    "admission": ("admission date", "date of admission", "admit date", "admitted"),
    "birth": ("birth date", "date of birth", "dob", "birth datetime"),
    "death": ("death date", "date of death", "dod"),
    "destination": ("discharge destination",),
    "discharge": ("discharge date", "date of discharge", "discharged"),
    "id": ("patient id", "person id"),
    "los": ("length of stay", "los days", "los (days)", "length of stay (days)"),
    "sex": ("gender",),
    "time": ("date",),
}
# No time in days or years is this large, so these are dates in a form that we do not read.
_TOO_LATE = 100_000
_COMPACT_DATE = 18_000_000


def listed(value: Any) -> Any:
    """One item stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Texts = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [str(x) if type(x) is int else x for x in listed(value)])
]


class Reading(Spec):
    """How to read a file."""

    columns: dict[str, Texts] = Field(default_factory=dict)
    """For each of our names: the file's column, or an expression in its columns. The first that it has."""
    where: str | None = None
    dates: Order | None = None
    decimal: Literal["point", "comma"] | None = None
    missing: Texts = ()
    encoding: str | None = None
    sheet: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known(cls, encoding: str | None) -> str | None:
        try:
            "".encode(codecs.lookup(encoding or "utf-8").name)
        except LookupError:
            raise ValueError(f"'{encoding}' is not an encoding. Try cp1252, latin-1 or utf-16.") from None
        return encoding

    @field_validator("where")
    @classmethod
    def _allowed(cls, where: str | None) -> str | None:
        try:
            if where is not None and not columns_in(where):
                raise InputError(f"'{where}' names no column.")
        except InputError as error:
            raise ValueError(f'{error} A condition looks like: ward == "stroke" and age >= 65') from None
        return where


def _needs(source: str) -> list[str]:
    """The columns that `source` reads if it is an expression."""
    with contextlib.suppress(InputError):
        return columns_in(source) or [source]
    return [source]


def _mapped(columns: Mapping[str, tuple[str, ...]], name: str) -> tuple[str, ...]:
    return next((sources for ours, sources in columns.items() if key(ours) == key(name)), ())


class OpenFile:
    """The cells of a table's standard `names` and `further` columns, in one file.

    What the file's `own` settings name must be there; what is `shared` between files may be.
    """

    def __init__(
        self,
        file: str,
        own: Reading,
        shared: Reading,
        names: Sequence[str],
        further: Sequence[str],
        everything: bool,
    ) -> None:
        self.file, self.own, self.shared = file, own, shared
        self.choices = {
            name: _mapped(own.columns, name)
            or (*_mapped(shared.columns, name), name, *ALIASES.get(key(name), ()))
            for name in (*names, *further)
        }
        sources = [source for choices in self.choices.values() for source in choices]
        sources += [where for where in (own.where, shared.where) if where]
        sought = {key(column) for source in sources for column in (source, *_needs(source))}
        # These tell the events' sheet from the people's, however many covariates either has.
        telling = {key(source) for name in names for source in self.choices[name]}
        self.sheet = read_sheet(
            Path(file),
            own.encoding or shared.encoding or "utf-8",
            own.sheet or shared.sheet,
            lambda row: sum(100 if name in telling else 1 for name in sought.intersection(map(key, row))),
            lambda header: [
                i for i, name in enumerate(header) if key(name) in sought or (everything and key(name))
            ],
        )
        self.header = [name.strip(SPACE) for name in self.sheet.header]
        self.sources: dict[str, str] = {}
        for name, choices in self.choices.items():
            if found := [source for source in choices if not self.lacks(source)]:
                self.sources[name] = found[0]
            elif _mapped(own.columns, name):
                self.need(name)
        if everything:
            taken = {key(source) for source in (*self.sources.values(), *self.sources)}
            self.sources |= {name: name for name in self.header if key(name) and key(name) not in taken}
        self.used: dict[str, str] = {}
        if own.where and (lacking := self.lacks(own.where)):
            raise InputError(f"{file}: `where` needs a column '{lacking[0]}'. {self.suggest(lacking[0])}")
        self.filters = [where for where in (own.where, shared.where) if where and not self.lacks(where)]
        self.keep = np.ones(len(self.sheet.lines), bool)
        for where in self.filters:
            self.keep &= np.nan_to_num(evaluate(where, self._column, self._days)[0]) != 0
        self.lines = self.sheet.lines[self.keep] if self.filters else self.sheet.lines
        self.names_people = False
        self.warnings: list[str] = []
        for column, value in (pair for where in self.filters for pair in equalities(where)):
            self._examine(self._column(column), value)

    def _examine(self, cells: Cells, value: object) -> None:
        """Note whether a value in a filter singles somebody out, or is in no row and so may be misspelt."""
        is_id = key(cells.name) in map(key, (*self.choices.get("id", ("id",)), *ALIASES["id"]))
        if is_id or (value and pc.count_distinct(cells.values).as_py() > max(10, len(cells.lines) / 4)):
            self.names_people = True
        elif (
            isinstance(value, str)
            and not holds_dates(cells)
            and plain(value) not in map(plain, cells.labels().categories)
        ):
            self.warnings.append(
                f"The filter names '{value}', which is in no row of '{cells.name}' in "
                f"{Path(self.file).name}. Check its spelling."
            )

    def __contains__(self, name: str) -> bool:
        return name in self.sources

    def _positions(self, column: str) -> list[int]:
        alike = [i for i in self.sheet.columns if key(self.header[i]) == key(column)]
        return [i for i in alike if self.header[i] == column] or alike

    def lacks(self, source: str) -> list[str]:
        """The columns that `source`, a name or an expression, needs and the file does not have."""
        return (
            [] if self._positions(source) else [name for name in _needs(source) if not self._positions(name)]
        )

    def suggest(self, column: str) -> str:
        return suggest(column, filter(None, self.header))

    def need(self, name: str, instead: str = "") -> None:
        """Refuse a file without this column."""
        if name not in self:
            asked = self.choices[name][0]
            lacking = self.lacks(asked)[0]
            remedy = "" if asked != name else f" Name yours with --column {name}=YOURS{instead}."
            raise InputError(f"{self.file}: there is no column '{lacking}'. {self.suggest(lacking)}{remedy}")

    def _column(self, column: str, keep: Array | None = None) -> Cells:
        position, *twins = self._positions(column)
        if twins:
            raise InputError(f"{self.file}: two columns are named '{self.header[position]}'. Rename one.")
        values, lines = self.sheet.columns[position], self.sheet.lines
        if keep is not None and not keep.all():
            values, lines = values.filter(keep), lines[keep]
        mark = {"point": ".", "comma": ",", None: None}[self.own.decimal or self.shared.decimal]
        missing = (*self.own.missing, *self.shared.missing)
        return Cells(self.file, self.header[position], values, lines, missing, mark, self.sheet.decimal)

    def _dates(self, cells: Cells, of_birth: bool = False) -> Times:
        order = self.own.dates or self.shared.dates
        return read_dates(cells, order, self.sheet.columns.values(), of_birth=of_birth)

    def _days(self, cells: Cells) -> Array:
        return self._dates(cells).days

    def cells(self, name: str, keep: Array | None = None) -> Cells:
        """The column that we call `name`, in the rows to `keep` or else those that pass the filters."""
        self.need(name)
        keep, source = self.keep if keep is None else keep, self.sources[name]
        if positions := self._positions(source):
            self.used[name] = self.header[positions[0]]
            return self._column(source, keep)
        self.used[name] = source
        values, empty = evaluate(source, lambda column: self._column(column, keep), self._days)
        return Cells(
            self.file, source, pa.chunked_array([pa.array(values, mask=empty)]), self.sheet.lines[keep]
        )

    def times(self, name: str) -> Times:
        """A column of dates, or of plain numbers."""
        cells = self.cells(name)
        if holds_dates(cells):
            return self._dates(cells, of_birth=name == "birth")
        numbers = cells.numbers("a number or a date")
        if name == "birth":
            odd = (numbers % 1 > 0) | (numbers < 1802) | (numbers > 2199)
            cells.refuse(odd, "is not a date or a year ({}). Write it as 1938-03-15, or 1938.")
            return Times(first_of_year(numbers) + 182, True)
        if np.fmax.reduce(numbers, initial=0) > _TOO_LATE:
            late = numbers > _TOO_LATE
            if late.sum() > np.isfinite(numbers).sum() / 2:
                cells.refuse(late, "is neither a number of days nor a date ({}). Write dates as 2008-03-15.")
            cells.refuse(numbers > _COMPACT_DATE, "mixes numbers with dates ({}). Use one or the other.")
        return Times(numbers)


def check_shared(shared: Reading, files: Sequence[OpenFile]) -> None:
    """Refuse a shared mapping or filter that fits none of the files: it is misspelt."""
    for source in (*(source for sources in shared.columns.values() for source in sources), shared.where):
        if source and all(file.lacks(source) for file in files):
            lacking = min((file.lacks(source) for file in files), key=len)[0]
            header = [name for file in files for name in file.header if name]
            where = files[0].file if len(files) == 1 else "These files"
            raise InputError(f"{where}: there is no column '{lacking}'. {suggest(lacking, header)}")
