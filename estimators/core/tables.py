"""Checks on the tables that estimators take, with messages that name the row and the remedy."""

import copy
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from sim.core.errors import InputError, Option, Spelling, listing, plural, suggest
from sim.core.spec import Array

MAX_ROWS = 200_000_000
LARGEST = 1e30
"""No measurement is larger, and the square of a number much larger overflows."""
SPREADSHEET_ERROR = r"^#([A-Z][A-Z_/0]+[!?]|GETTING_DATA|Error|##+)$"
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
# These may have more digits than a float keeps.
_NEVER_NUMBERS = ("id", "code")


class ColumnError(InputError):
    """A fault in the column `key`. A message whose problem names that column does not name it twice."""

    def message(self, spelling: Spelling = Option.in_python) -> str:
        shown = copy.copy(self)
        if f"'{self.key}'" in self.problem:
            shown.key = ""
        return InputError.message(shown, spelling)


class TableError(ColumnError):
    """A fault in a table. Rows are index labels, which the file reader maps to files and lines."""

    def __init__(self, table: str, problem: str, remedy: str, rows: Any = (), *, key: str = "") -> None:
        super().__init__(problem, remedy, key=key)
        self.table = table
        self.rows = rows

    def place(self) -> str:
        if not len(self.rows):
            return self.table
        return f"{self.table}, {plural('row', len(self.rows))} {listing(self.rows)}"


def _holds_boxed_numbers(values: pd.Series) -> bool:
    """Whether a column holds numbers as Python objects or Decimals, as one from a database often does."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return "decimal" in str(values.dtype)
    if values.dtype != object:
        return False
    kind = pd.api.types.infer_dtype(values, skipna=True)
    if kind in ("mixed", "mixed-integer"):
        return all(isinstance(value, Number) for value in values.dropna())
    return kind in _NUMBERS


def _with_plain_numbers(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with such columns as floats, so that nothing takes their values for labels."""
    boxed = [
        name
        for name, dtype in zip(frame.columns, frame.dtypes, strict=True)
        if dtype.kind == "O" and name not in _NEVER_NUMBERS and _holds_boxed_numbers(frame[name])
    ]
    if boxed:
        frame = frame.copy(deep=False)
    for name in boxed:
        frame[name] = frame[name].astype(object).to_numpy(na_value=np.nan).astype(float)
    return frame


@dataclass(frozen=True)
class Table:
    """A user's table, and the name that messages call it."""

    name: str
    frame: pd.DataFrame

    def __post_init__(self) -> None:
        if not isinstance(self.frame, pd.DataFrame):
            raise TableError(self.name, f"this is a {type(self.frame).__name__}.", "Pass a pandas DataFrame.")
        if len(self.frame) > MAX_ROWS:
            raise TableError(self.name, f"the limit is {MAX_ROWS:,} rows.", "Fit a sample of the people.")
        if not self.frame.columns.is_unique:
            twice = self.frame.columns[self.frame.columns.duplicated()][0]
            raise TableError(self.name, f"two columns are named '{twice}'.", "Rename one.", key=str(twice))
        object.__setattr__(self, "frame", _with_plain_numbers(self.frame))

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, column: str) -> bool:
        return column in self.frame

    def column(self, column: str) -> pd.Series:
        """A column that must be there."""
        if column not in self.frame:
            raise TableError(
                self.name, f"there is no column '{column}'.", suggest(column, self.frame), key=column
            )
        return self.frame[column]

    def where(self, keep: Array) -> "Table":
        """The rows to keep, under their old labels."""
        return self if keep.all() else Table(self.name, self.frame[keep])

    def refuse(
        self, bad: Any, problem: str, remedy: str, *, showing: str | None = None, key: str = ""
    ) -> None:
        """Raise if any row is bad.

        bad: A truth value for each row.
        problem: What is wrong. `{}` in it becomes those rows' values of `showing`.
        remedy: What to do about it.
        showing: The column whose values to show. Never one that identifies people.
        key: The column at fault, if it is not that one.
        """
        if not np.any(bad):
            return
        rows = self.frame[np.asarray(bad)]
        if showing:
            problem = problem.replace("{}", listing(rows[showing].unique(), 3))
        if not key and showing and f"'{showing}'" in problem:
            key = showing
        raise TableError(self.name, problem, remedy, rows.index, key=key)

    def numbers(self, column: str, *, allow_missing: bool = False) -> Array:
        """A copy of a column as finite floats; NaN where it is empty, if that is allowed."""
        given = self.column(column)
        if given.dtype.kind in "mM":
            problem = f"'{column}' holds dates or durations."
            raise TableError(self.name, problem, "Convert them to numbers of days.", key=column)
        if given.dtype == float:
            values: Array = given.to_numpy(copy=True)
        else:
            values = pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
        if len(values) and not -LARGEST <= values.min() <= values.max() <= LARGEST:
            empty = given.isna().to_numpy()
            not_finite = ~np.isfinite(values) & ~empty
            self.refuse(not_finite, f"'{column}' is not a number ({{}}).", "Correct it.", showing=column)
            self.refuse(
                np.abs(values) > LARGEST, f"'{column}' is over {LARGEST:g}.", "Correct it.", key=column
            )
            if not allow_missing:
                self.refuse(empty, f"'{column}' is empty.", "Fill it in, or remove the row.", key=column)
        return values


@dataclass(frozen=True)
class People:
    """The `people` table, checked. `exit` is None where the table has no follow-up."""

    table: Table
    ids: pd.Index
    entry: Array
    exit: Array | None
    died: Array

    @classmethod
    def read(cls, frame: pd.DataFrame) -> "People":
        table = Table("people", frame)
        if not len(table):
            raise TableError("people", "there are no rows.", "Give a row for each person.")
        ids = table.column("id")
        table.refuse(ids.isna(), "'id' is empty.", "Fill it in, or remove the row.", key="id")
        twice = ids.duplicated(keep=False)
        table.refuse(twice, "this 'id' appears more than once.", "Keep one row a person.", key="id")
        entry = table.numbers("entry") if "entry" in table else np.zeros(len(table))
        died = table.numbers("died") if "died" in table else np.zeros(len(table))
        odd = (died != 0) & (died != 1)
        table.refuse(odd, "'died' is {}.", "Use 1 for a death and 0 otherwise.", showing="died")
        exit = None
        if "exit" in table or "entry" in table or died.any():
            exit = table.numbers("exit")
            table.refuse(
                exit < entry, "this row has its exit before its entry.", "Correct the dates.", key="exit"
            )
        return cls(table, pd.Index(ids), entry, exit, died == 1)

    def __len__(self) -> int:
        return len(self.ids)

    def where(self, keep: Array) -> "People":
        """The people to keep."""
        exit = None if self.exit is None else self.exit[keep]
        return People(self.table.where(keep), self.ids[keep], self.entry[keep], exit, self.died[keep])

    def locate(self, records: Table) -> Array:
        """For each record, the position of its person. Tables are joined on `id`, never on order."""
        ids = records.column("id")
        if ids.dtype.kind in "iu":
            position: Array = self.ids.get_indexer(ids)
        else:
            codes, distinct = pd.factorize(ids)
            records.refuse(codes < 0, "'id' is empty.", "Fill it in, or remove the row.", key="id")
            position = self.ids.get_indexer(distinct)[codes]
        records.refuse(
            position < 0,
            "this 'id' is not in people.",
            "Add them there, spelt the same way, or remove these rows.",
            key="id",
        )
        return position


def is_whole(values: Array) -> bool:
    """Whether times look like whole days."""
    return bool(np.array_equal(values, np.floor(values)))
