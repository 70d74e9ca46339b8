"""A file that a scenario names."""

from collections.abc import Mapping, Sequence
from typing import Any

from scenarios.extracts.names import ALIASES
from scenarios.extracts.screen import Screen
from scenarios.extracts.totals import rows_of_totals
from scenarios.files.body import TOTALS
from scenarios.files.reading import ColumnNames, OpenFile
from scenarios.files.settings import Reading
from scenarios.files.sheet import key
from scenarios.files.stack import ColumnType, Rows, Stack
from sim.core.clock import Clock
from sim.core.errors import InputError, suggest
from sim.core.spec import Array


class DataFile(Reading):
    """A CSV, TSV, gzip, Parquet or xlsx file, and how to read it."""

    file: str
    """The file's path, from the folder of the scenario. A folder holds the parts of one Parquet table."""

    def open(
        self,
        standard: Sequence[str],
        further: Sequence[str] = (),
        shared: Reading | None = None,
        everything: bool = False,
    ) -> OpenFile:
        """The file's cells, without its rows of totals.

        standard: Our names for the columns that tell this table from another.
        further: Our names for the other columns to read.
        shared: The settings for all of a scenario's files.
        everything: Whether to read all other columns too.
        """
        known = [*standard, *further]
        for name in self.columns:
            if key(name) not in map(key, known):
                problem = f"this maps '{name}', which is not read."
                raise InputError(problem, suggest(name, known), file=self.file, key="columns")
        file = OpenFile(
            self.file, self, shared or Reading(), ColumnNames(standard, further, ALIASES, everything)
        )
        file.select_rows(rows_of_totals(file), TOTALS)
        return file

    def read(
        self,
        required: Mapping[str, ColumnType],
        optional: Mapping[str, ColumnType] | None = None,
        others: ColumnType | None = None,
    ) -> Rows:
        """One table, screened. Durations, and times that are numbers, are in days.

        required: The type of each column that must be there.
        optional: The type of each column to read if it is there.
        others: The type of every further column, if they are to be read.
        """
        types = {**required, **(optional or {})}
        mapped = self.columns if others else {}
        file = self.open(list(required), [*types, *mapped], everything=others is not None)
        for name in required:
            file.need(name)
        stack = Stack([file])
        types = {name: types.get(name, others or "any") for name in file.sources}
        columns = {name: stack.column(name, kind) for name, kind in types.items()}
        has_times = bool({"time", "duration"} & set(types.values()))
        clock = Clock(unit="day") if has_times else Clock(unit=self.time_unit)
        return stack.rows(columns, clock, _screened(stack, columns, types))


def _screened(stack: Stack, columns: Mapping[str, Any], types: Mapping[str, ColumnType]) -> Array:
    """Which rows to keep, of a table whose columns we know only by their types."""
    screen = Screen(stack)
    for name, values in columns.items():
        if types[name] == "time" and values.dtype.kind == "f":
            screen.serial_dates(values, name)
        if name == "time" and types[name] == "time":
            dated = values.dtype.kind == "M"
            screen.far_dates(stack.times(name).days if dated else values, name, dated=dated)
        elif types[name] == "duration":
            screen.serial_dates(values, name)
            screen.sizes(values, name)
        elif values.dtype.kind == "f" and types[name] in ("number", "any"):
            if name == "days":
                screen.serial_dates(values, name)
            screen.totals(values, name)
            screen.measures(values, name, tail=types[name] == "any")
    return screen.settle()
