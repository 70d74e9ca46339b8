"""The files that make one table, and the table that they make."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from estimators.core.tables import Table, TableError
from scenarios.files.cells import is_coded, merge_spellings, recoded
from scenarios.files.dates import Times
from scenarios.files.layout import place
from scenarios.files.reading import OpenFile
from sim.core.clock import Clock
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.terms import labels

ColumnType = Literal["number", "label", "text", "id", "time", "any"]

# A row's label is its line, plus this for each file before its own.
_NEXT_FILE = 10**10
FILTERED = "rows that do not meet the filter"


def stack_labels(parts: Sequence[Any], merge: bool) -> pd.Categorical:
    """One column of labels from several, of which some may be numbers."""

    def as_labels(part: Any) -> pd.Categorical:
        codes, names = (part.codes, part.categories) if isinstance(part, pd.Categorical) else labels(part)
        return pd.Categorical.from_codes(codes, pd.Index(names).astype(str), validate=False)

    if len(parts) == 1:
        return parts[0]
    whole = union_categoricals([as_labels(part) for part in parts])
    return merge_spellings(whole) if merge else whole


def plain_text(values: pd.Categorical) -> Any:
    """Labels as ordinary text."""
    return (
        pa.array(values.categories, pa.large_string())
        .take(pa.array(values.codes, mask=values.codes < 0))
        .to_pandas()
        .array
    )


@dataclass
class Stack:
    """Files whose rows follow one another, with an account of what was left out or assumed."""

    files: Sequence[OpenFile]
    left_out: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        later = [file.lines + i * _NEXT_FILE for i, file in enumerate(self.files) if i]
        self.index = np.concatenate([self.files[0].lines, *later]) if later else self.files[0].lines
        for file in self.files:
            self.left_out.update(file.sheet.left_out)
            self.leave_out(~file.keep, FILTERED)
            self.warnings += file.warnings
        if not len(self.index):
            filters = [where for file in self.files if len(file.keep) for where in file.filters]
            problem = f"no row meets {filters[0]}. Check it" if filters else "there are no rows. Add them"
            raise InputError(f"{self.place(())}: {problem}.")

    def __contains__(self, name: str) -> bool:
        return any(name in file for file in self.files)

    def need(self, name: str, instead: str = "") -> None:
        """Refuse any file without this column."""
        for file in self.files:
            file.need(name, instead)

    def place(self, rows: Any) -> str:
        """The file and lines of the rows with these labels."""
        rows = np.asarray(rows)
        if not len(rows) or rows.dtype.kind not in "iu":
            return ", ".join(dict.fromkeys(file.file for file in self.files))
        numbers, lines = np.divmod(rows, _NEXT_FILE)
        return "; ".join(
            place(self.files[i].file, np.sort(lines[numbers == i])) for i in np.unique(numbers)[:3]
        )

    def refuse(self, bad: Array, problem: str) -> None:
        """Raise if any of the files' rows is `bad`."""
        if bad.any():
            raise InputError(f"{self.place(self.index[bad])}: {problem}")

    def explain(self, error: TableError) -> InputError:
        """An estimator's complaint, in terms of the user's files."""
        renamed = {
            f" ('{ours}' is your '{theirs}'.)"
            for file in self.files
            for ours, theirs in file.used.items()
            if f"'{ours}'" in error.problem and ours.casefold() != theirs.casefold()
        }
        return InputError(
            f"{self.place(error.rows)}: {error.marked_problem}{''.join(sorted(renamed))}", error.marked_remedy
        )

    def hint(self, name: str, pattern: str, consequence: str) -> None:
        """Warn if a column that is absent seems to be there under another name."""
        for column in (column for file in self.files for column in file.header):
            if re.search(pattern, column, re.I):
                self.warnings.append(
                    f"There is no column '{name}', so {consequence}. If '{column}' is it, add "
                    f"--column {shlex.quote(f'{name}={column}')}."
                )
                return

    def leave_out(self, rows: Array, reason: str) -> Array:
        """Count `rows`, and return the others."""
        if count := int(np.count_nonzero(rows)):
            self.left_out[reason] += count
        return np.asarray(~rows)

    def times(self, name: str) -> Times:
        """A column of dates or of numbers, NaN where a file has none."""
        return self.join(
            [f.times(name) if name in f else Times(np.full(len(f.lines), np.nan)) for f in self.files], name
        )

    def join(self, parts: Sequence[Times], name: str) -> Times:
        """One column of times from a part for each file."""
        given = {f"'{name}' in {file.file}": part for file, part in zip(self.files, parts, strict=True)}
        if count := sum(part.placeholders for part in parts):
            self.warnings.append(
                f"'{name}' has {count:,} placeholders such as 1800-01-01, read as empty cells."
            )
        dated = are_dated(given)
        if len(parts) == 1:
            return parts[0]
        days = np.concatenate([part.days for part in parts])
        if all(part.clock is not None for part in parts):
            return Times(days, dated, np.concatenate([part.instants() for part in parts]) - days)
        return Times(days, dated)

    def column(self, name: str, kind: ColumnType) -> Any:
        """Floats, dates, or a Categorical; missing where a file has no such column."""
        if kind == "time":
            times = self.times(name)
            return (
                pd.to_datetime(
                    np.round(times.days * 86400 + (0 if times.clock is None else times.clock * 86400)),
                    unit="s",
                )
                if times.dated
                else times.days
            )
        method = {"number": "numbers", "label": "labels", "text": "text", "id": "ids", "any": "covariate"}[
            kind
        ]
        parts = [
            getattr(file.cells(name), method)() if name in file else np.full(len(file.lines), np.nan)
            for file in self.files
        ]
        if any(isinstance(part, pd.Categorical) for part in parts):
            return stack_labels(parts, merge=kind in ("label", "any"))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def rows(
        self,
        columns: Mapping[str, Any],
        keep: Array | None = None,
        *,
        index: Array | None = None,
        compact: Sequence[str] = (),
    ) -> "Rows":
        """The table of these columns. Labels become text, but for `compact` columns and codes such as 06."""
        frame = pd.DataFrame(
            dict(columns), pd.Index(self.index if index is None else index, copy=False), copy=False
        )
        if keep is not None and not keep.all():
            frame = frame[keep].copy(deep=False)
        if not len(frame):
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
            raise InputError(f"{self.place(())}: no row is left ({reasons}). Check the dates and the filter.")
        for name in frame:
            if isinstance(values := frame[name].array, pd.Categorical):
                if name not in compact:
                    frame[name] = plain_text(values)
                elif len(frame) < len(self.index):
                    used = np.bincount(values.codes + 1, minlength=len(values.categories) + 1)[1:] > 0
                    frame[name] = recoded(
                        values.codes, np.append(np.cumsum(used) - 1, -1), values.categories[used]
                    )
        return Rows(frame, self)


def are_dated(columns: Mapping[str, Times]) -> bool:
    """Whether these columns hold dates. They must agree, unless they are empty."""
    kinds = {times.dated: name for name, times in columns.items() if not np.isnan(times.days).all()}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} holds dates, and {kinds[False]} holds numbers. "
            "Use dates for both, or numbers for both."
        )
    return True in kinds


def coded(columns: Mapping[str, Any]) -> list[str]:
    """The covariates that must stay Categorical, lest a formula take their labels for numbers."""
    return [
        name for name, values in columns.items() if isinstance(values, pd.Categorical) and is_coded(values)
    ]


@dataclass(frozen=True)
class Rows:
    """A table that was read. The frame's index gives the file and line of each row."""

    frame: pd.DataFrame
    stack: Stack
    clock: Clock = field(default_factory=Clock)
    """What the table's times count."""

    @property
    def left_out(self) -> Mapping[str, int]:
        """How many rows were left out, by reason."""
        return self.stack.left_out

    @property
    def warnings(self) -> Sequence[str]:
        """What had to be assumed."""
        return self.stack.warnings

    def refuse(self, bad: Any, problem: str, remedy: str = "", *, showing: str | None = None) -> None:
        """Raise if any row is `bad`; `{}` in the message becomes those rows' values of `showing`."""
        with explained({"rows": self}):
            Table("rows", self.frame).refuse(bad, problem, remedy, showing=showing)


@contextmanager
def explained(tables: Mapping[str, Rows]) -> Iterator[None]:
    """Turn a `TableError` about one of these tables into a message that names the file and line."""
    try:
        yield
    except TableError as error:
        if error.table not in tables:
            raise
        raise tables[error.table].stack.explain(error) from None
