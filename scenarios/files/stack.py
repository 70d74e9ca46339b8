"""The files that make one table, and the table that they make."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import union_categoricals

from estimators.core.tables import ColumnError, Table, TableError
from scenarios.files.cells import merge_spellings, recoded
from scenarios.files.reading import OpenFile, file_names
from scenarios.files.times import Times
from scenarios.files.untyped import is_coded, numbers_or_bounds, numbers_or_labels
from sim.core.clock import DAYS_IN, Clock
from sim.core.errors import InputError, spell_options
from sim.core.spec import Array
from sim.core.terms import labels

ColumnType = Literal["number", "duration", "flag", "label", "text", "id", "time", "any", "number or bound"]

NEXT_FILE = 10**10
"""A row's label is its line, plus this for each file before its own."""
HUGE_ROWS = 8_000_000
"""With fewer rows, handing memory back to the system costs more time than it is worth."""
FILTERED = "rows that do not meet the filter"


def stack_labels(parts: Sequence[Any], merge: bool) -> pd.Categorical:
    """One column of labels from several, of which some may be numbers. `merge` joins spellings of a label."""

    def as_labels(part: Any) -> pd.Categorical:
        codes, names = (part.codes, part.categories) if isinstance(part, pd.Categorical) else labels(part)
        return pd.Categorical.from_codes(codes, pd.Index(names).astype(str), validate=False)

    if len(parts) == 1:
        return parts[0]
    whole = union_categoricals([as_labels(part) for part in parts])
    return merge_spellings(whole) if merge else whole


def _plain_text(values: pd.Categorical) -> Any:
    names = pa.array(values.categories, pa.large_string())
    empty = values.codes < 0
    return names.take(pa.array(values.codes, mask=empty if empty.any() else None)).to_pandas().array


def _without_unused(values: pd.Categorical) -> pd.Categorical:
    used = np.zeros(len(values.categories) + 1, bool)
    used[values.codes] = True
    used = used[:-1]
    if used.all():
        return values
    return recoded(values.codes, np.append(np.cumsum(used) - 1, -1), values.categories[used])


class Stack:
    """Files whose rows follow one another, with an account of what was left out or assumed."""

    def __init__(self, files: Sequence[OpenFile]) -> None:
        self.files = files
        self.left_out: Counter[str] = Counter()
        self.warnings: list[str] = []
        self.doubts: list[str] = []
        """The warnings that bear on a fitted model, and so go with it."""
        self.notes: list[str] = []
        later = [file.lines.astype(np.int64) + i * NEXT_FILE for i, file in enumerate(files) if i]
        self.index = np.concatenate([files[0].lines, *later]) if later else files[0].lines
        for file in files:
            self.left_out.update(file.sheet.left_out)
            self.leave_out(~file.keep, FILTERED)
            self.warnings += file.warnings
        if not len(self.index) and FILTERED in self.left_out:
            raise self.error("no row meets the condition.", "Check it.", "where")
        if not len(self.index):
            raise self.error("there are no rows.", "Add them under the header.")

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: str) -> bool:
        return any(name in file for file in self.files)

    def need(self, name: str, instead: str = "") -> None:
        """Refuse any file without this column. `instead` ends the remedy with another way."""
        for file in self.files:
            file.need(name, instead)

    def setting(self, name: str) -> Any:
        """A setting of the first file that has it."""
        return next(filter(None, (getattr(file.settings, name) for file in self.files)), None)

    def title_of(self, name: str) -> str:
        """What the files call one of our columns."""
        return next((file.title_of(name) for file in self.files if name in file), name)

    def error(self, problem: str, remedy: str, name: str = "", labels: Any = ()) -> InputError:
        """An error about our column `name`, at the files and lines of the rows with these `labels`."""
        title = self.title_of(name)
        labels = np.asarray(labels)
        if not len(labels) or labels.dtype.kind not in "iu":
            return ColumnError(problem, remedy, file=file_names(self.files), key=title)
        numbers, lines = np.divmod(labels.astype(np.int64), NEXT_FILE)
        places = [(self.files[i].file, np.sort(lines[numbers == i]).tolist()) for i in np.unique(numbers)]
        for file, its_lines in places[1:3]:
            problem += f" See also {InputError('', '', file=file, lines=its_lines).place()}."
        return ColumnError(problem, remedy, file=places[0][0], lines=places[0][1], key=title)

    def refuse(self, bad: Array, problem: str, remedy: str, name: str = "") -> None:
        """Raise if any of the files' rows is `bad`. `name` is our name for the column at fault."""
        if bad.any():
            raise self.error(problem, remedy, name, self.index[bad])

    def explain(self, error: TableError) -> InputError:
        """An estimator's complaint, in terms of the user's files."""
        used = {ours: theirs for file in self.files for ours, theirs in file.used.items()}
        named = [ours for ours in used if f"'{ours}'" in error.problem]
        problem = error.marked_problem
        for ours in named:
            if ours.casefold() != self.title_of(ours).casefold():
                problem += f" ('{ours}' is your '{self.title_of(ours)}'.)"
        return self.error(problem, error.marked_remedy, error.key or next(iter(named), ""), error.rows)

    def release(self, *names: str) -> None:
        """Free the cells of these columns, or with no names of all, once they have been read."""
        for file in self.files:
            file.release(names or file.sources)
        if len(self) > HUGE_ROWS:
            pa.default_memory_pool().release_unused()

    def doubt(self, warning: str) -> None:
        """Give a warning that is to be saved with the model."""
        self.warnings.append(warning)
        self.doubts.append(warning)

    def leave_out(self, rows: Array, reason: str) -> Array:
        """Count `rows`, and return the others."""
        count = int(np.count_nonzero(rows))
        if count:
            self.left_out[reason] += count
        return np.asarray(~rows)

    def times(self, name: str) -> Times:
        """A column of dates or of numbers, NaN where a file has none."""
        parts = [file.times(name) if name in file else Times.empty(len(file.lines)) for file in self.files]
        return self.join(parts, name)

    def dates_or_years(self, name: str) -> Times:
        """A column of dates that may lie a century back, or of years; NaN where a file has none."""
        parts = [
            file.dates_or_years(name) if name in file else Times.empty(len(file.lines)) for file in self.files
        ]
        return self.join(parts, name)

    def join(self, parts: Sequence[Times], name: str) -> Times:
        """One column of times from a part for each file."""
        placeholders = sum(part.placeholders for part in parts)
        if placeholders:
            self.warnings.append(
                f"'{self.title_of(name)}' has {placeholders:,} placeholders such as 1800-01-01, read as "
                "empty cells."
            )
        if len(parts) == 1:
            return parts[0]
        by_file = {f"'{name}' in {file.file}": part for file, part in zip(self.files, parts, strict=True)}
        written = np.concatenate([part.written for part in parts])
        dated = are_dated(by_file, self)
        if not any(part.has_times for part in parts):
            return Times(written, dated)
        offset = np.concatenate([np.broadcast_to(part.offset, len(part.written)) for part in parts])
        return Times(written, dated, True, offset)

    def unit_of(self, name: str) -> str | None:
        """The unit of a column of times, if it is stated or is in the column's name."""
        units = {file.unit_of(name) for file in self.files if name in file}
        if len({unit or "day" for unit in units}) > 1:
            raise self.error(f"the files give '{name}' in different units.", "Use one unit in all.", name)
        return next(filter(None, units), None)

    def _part(self, file: OpenFile, name: str, kind: ColumnType) -> Any:
        """One file's share of a column."""
        if name not in file:
            return np.full(len(file.lines), np.nan)
        cells = file.cells(name)
        if kind == "any":
            kind = file.settings.type_of(name, cells.name) or kind
        match kind:
            case "number":
                return cells.numbers()
            case "number or bound":
                return numbers_or_bounds(cells)
            case "duration":
                return cells.durations(DAYS_IN[file.unit_of(name) or "day"])
            case "flag":
                return cells.flags()
            case "label":
                return cells.labels()
            case "text":
                return cells.text()
            case "id":
                return cells.ids()
        values, warning = numbers_or_labels(cells, name)
        if warning:
            self.warnings.append(warning)
        return values

    def column(self, name: str, kind: ColumnType) -> Any:
        """Floats, dates or a Categorical; missing where a file has no such column. Durations are in days."""
        if kind == "time":
            times = self.times(name)
            if not times.dated:
                return times.days * DAYS_IN[self.unit_of(name) or "day"]
            days = times.written if times.share_timed > 0.5 else times.days
            return pd.to_datetime(np.round(days * 86400), unit="s")
        parts = [self._part(file, name, kind) for file in self.files]
        if any(isinstance(part, pd.Categorical) for part in parts):
            return stack_labels(parts, merge=kind in ("label", "any"))
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def rows(
        self,
        columns: dict[str, Any],
        clock: Clock,
        keep: Array | None = None,
        *,
        index: Array | None = None,
        compact: Sequence[str] = (),
    ) -> "Rows":
        """The table of these columns.

        columns: Each column's values. The dictionary is used up.
        clock: What their times count.
        keep: Which rows to keep, if not all.
        index: Each row's label, if the rows are not those of the files.
        compact: The columns of labels that stay Categorical. The others become text.
        """
        labels = self.index if index is None else index
        if keep is not None and not keep.all():
            labels = labels[keep]
            # In place and one at a time, so that a large table is never held twice.
            for name in columns:
                columns[name] = columns[name][keep]
        frame = pd.DataFrame(columns, pd.Index(labels, copy=False), copy=False)
        if not len(frame):
            reasons = "; ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
            raise self.error(f"no row is left ({reasons}).", "Check the dates and the filter.")
        for name in frame:
            values = frame[name].array
            if isinstance(values, pd.Categorical) and name not in compact:
                frame[name] = _plain_text(values)
            elif isinstance(values, pd.Categorical) and len(frame) < len(self.index):
                frame[name] = _without_unused(values)
        return Rows(frame, self, clock)


def are_dated(columns: Mapping[str, Times], stack: Stack) -> bool:
    """Whether these columns, by their names in a message, hold dates. Those that hold anything must agree."""
    kinds = {times.dated: name for name, times in columns.items() if not times.is_empty()}
    if len(kinds) > 1:
        problem = f"{kinds[True]} holds dates, and {kinds[False]} holds numbers."
        raise stack.error(problem, "Use dates for both, or numbers for both.")
    return True in kinds


def coded(columns: Mapping[str, Any]) -> list[str]:
    """The columns that must stay Categorical, lest a formula take their labels for numbers."""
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
        return [spell_options(warning) for warning in self.stack.warnings]

    @property
    def notes(self) -> Sequence[str]:
        """How the unit of time was known, and the like."""
        return self.stack.notes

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
