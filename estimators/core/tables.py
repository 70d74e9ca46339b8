"""Checks on the tables that estimators take, with messages that name the row and the remedy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sim.core.errors import InputError, listing, plural, suggest
from sim.core.spec import Array

MAX_ROWS = 200_000_000


class TableError(InputError):
    """A fault in a table. Rows are index labels, which the file reader maps to files and lines."""

    def __init__(self, table: str, problem: str, remedy: str = "", rows: Any = ()) -> None:
        super().__init__(problem, remedy)
        self.table = table
        self.rows = rows

    def place(self) -> str:
        if not len(self.rows):
            return self.table
        return f"{self.table}, {plural('row', len(self.rows))} {listing(self.rows)}"


@dataclass(frozen=True)
class Table:
    """A user's table, and the name that messages call it."""

    name: str
    frame: pd.DataFrame

    def __post_init__(self) -> None:
        if not isinstance(self.frame, pd.DataFrame):
            raise TableError(self.name, f"pass a pandas DataFrame, not a {type(self.frame).__name__}.")
        if len(self.frame) > MAX_ROWS:
            raise TableError(self.name, f"the limit is {MAX_ROWS:,} rows. Fit a sample of the people.")
        if len(twice := self.frame.columns[self.frame.columns.duplicated()]):
            raise TableError(self.name, f"two columns are named '{twice[0]}'. Rename one.")

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, column: str) -> bool:
        return column in self.frame

    def column(self, column: str) -> pd.Series:
        """A column that must be there."""
        if column not in self.frame:
            raise TableError(self.name, f"there is no column '{column}'. {suggest(column, self.frame)}")
        return self.frame[column]

    def where(self, keep: Array) -> "Table":
        """The rows to keep, under their old labels."""
        return self if keep.all() else Table(self.name, self.frame[keep])

    def refuse(self, bad: Any, problem: str, remedy: str = "", *, showing: str | None = None) -> None:
        """Raise if any row is `bad`; `{}` in the message becomes those rows' values of `showing`."""
        if np.any(bad):
            rows = self.frame[np.asarray(bad)]
            shown = problem.replace("{}", listing(rows[showing].unique(), 3)) if showing else problem
            raise TableError(self.name, shown, remedy, rows.index)

    def numbers(self, column: str, *, allow_missing: bool = False) -> Array:
        """A column as finite floats; NaN where it is empty, if that is allowed."""
        given = self.column(column)
        if given.dtype.kind in "mM":
            raise TableError(
                self.name, f"'{column}' holds dates or durations. Convert them to numbers of days."
            )
        # One copy, so that the caller may write to it.
        values: Array = (
            given.to_numpy(copy=True)
            if given.dtype == float
            else pd.to_numeric(given, errors="coerce").to_numpy(float, na_value=np.nan)
        )
        if not np.isfinite(values).all():
            empty = given.isna().to_numpy()
            self.refuse(
                ~np.isfinite(values) & ~empty,
                f"'{column}' is not a number ({{}}). Correct it.",
                showing=column,
            )
            self.refuse(empty & (not allow_missing), f"'{column}' is empty. Fill it in, or remove the row.")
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
            raise TableError("people", "there are no rows. Give a row for each person.")
        ids = table.column("id")
        table.refuse(ids.isna(), "'id' is empty. Fill it in, or remove the row.")
        table.refuse(
            ids.duplicated(keep=False), "id {} appears more than once. Keep one row a person.", showing="id"
        )
        entry, died = (table.numbers(c) if c in table else np.zeros(len(table)) for c in ("entry", "died"))
        table.refuse(
            (died != 0) & (died != 1), "'died' is {}. Use 1 for a death and 0 otherwise.", showing="died"
        )
        exit = table.numbers("exit") if "exit" in table or "entry" in table or died.any() else None
        if exit is not None:
            table.refuse(
                exit < entry, "id {} has its exit before its entry. Correct the dates.", showing="id"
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
            records.refuse(codes < 0, "'id' is empty. Fill it in, or remove the row.")
            position = self.ids.get_indexer(distinct)[codes]
        records.refuse(
            position < 0,
            "id {} is not in people. Add them there, spelt the same way, or remove these rows.",
            showing="id",
        )
        return position


def is_whole(values: Array) -> bool:
    """Whether times look like whole days."""
    return bool(np.array_equal(values, np.floor(values)))
