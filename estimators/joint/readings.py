"""One marker's measurements, read from a table and checked against its family."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.tables import Table, TableError
from sim.core.errors import Option
from sim.core.expressions import expression
from sim.core.spec import Array
from sim.models.joint.markers import COUNT_FAMILIES, MarkerFamily

ANSWERS = {"yes": "1", "true": "1", "no": "0", "false": "0"}


class Readings(NamedTuple):
    """Each measurement's person (a position), time, value and offset."""

    person: Array
    time: Array
    value: Array
    offset: Array
    below: Array
    """Whether the value is a limit of detection, and the measurement lay below it."""
    row: Array
    """Its position in the table of measurements."""

    def where(self, keep: Array) -> "Readings":
        return Readings(*(column[keep] for column in self))


def _column_values(table: Table, column: str) -> tuple[Array, Array]:
    """A column's numbers, NaN where missing, and which of them are written like `<0.5`."""
    given = table.column(column)
    if given.dtype.kind != "O":
        return table.numbers(column, allow_missing=True), np.zeros(len(table), dtype=bool)
    codes, distinct = pd.factorize(given)
    cells = []
    below = []
    for cell in distinct:
        text = cell.strip() if isinstance(cell, str) else ""
        below.append(text.startswith("<"))
        cells.append(text.lstrip("<= ") or text if below[-1] else ANSWERS.get(text.lower(), cell))
    cleaned = pd.DataFrame({column: np.array([*cells, None], dtype=object)[codes]}, table.frame.index)
    return Table(table.name, cleaned).numbers(column, allow_missing=True), np.append(below, False)[codes] > 0


def marker_values(table: Table, name: str) -> tuple[Array, Array]:
    """A marker's values, NaN where missing, and which are limits of detection.

    `name` is a column, or an expression in columns.
    """
    if name in table:
        return _column_values(table, name)
    formula = expression(name)
    if not formula.columns:
        raise TableError(table.name, f"the marker '{name}' reads no column.", "Name one.")
    read = {column: _column_values(table, column) for column in formula.columns}
    columns = {column: values for column, (values, _) in read.items()}
    values = formula(columns)
    missing = np.isnan(sum(columns.values()))
    table.refuse(
        ~np.isfinite(values) & ~missing,
        f"'{name}' has no finite value where {formula.columns[0]} is {{}}.",
        "Correct the row, or the formula: log1p suits a count that may be 0.",
        showing=formula.columns[0],
    )
    below = np.any([flags for _, flags in read.values()], axis=0) & ~missing
    if below.any():
        smaller = {column: x - flags * 1e-6 * (np.abs(x) + 1e-6) for column, (x, flags) in read.items()}
        table.refuse(
            below & ~(formula(smaller) < values),
            f"'{name}' does not rise with a value that is below its limit of detection.",
            "Use a rising function, such as log.",
        )
    return np.where(missing, np.nan, values), below


def check_family(table: Table, name: str, readings: Readings, family: MarkerFamily) -> None:
    """Refuse the values that a marker of this family cannot have."""

    def refuse(bad: Array, problem: str, remedy: str) -> None:
        if bad.any():
            raise TableError(table.name, problem, remedy, table.frame.index[readings.row[bad]])

    value = readings.value
    remedy = f"Correct it, or give the marker another {Option('family')}."
    if family != "normal":
        refuse(readings.below, f"'{name}' has a limit of detection, which only a normal marker can.", remedy)
    if family == "bernoulli":
        refuse((value != 0) & (value != 1), f"the yes-or-no marker '{name}' is not 0 or 1.", remedy)
    if family in COUNT_FAMILIES:
        refuse(value < 0, f"the count '{name}' is negative.", remedy)
        refuse(value % 1 != 0, f"the count '{name}' is not a whole number.", remedy)


def are_counts(readings: Readings) -> bool:
    """Whether every value is a whole number of 0 or more."""
    value = readings.value
    return bool(value.min() >= 0 and not readings.below.any() and np.array_equal(value, np.floor(value)))


def working_values(readings: Readings, family: MarkerFamily) -> Array:
    """Rough values of the linear predictor, less the offset, from which a search can start."""
    value = readings.value
    if family == "bernoulli":
        share = np.clip(value.mean(), 0.02, 0.98) if len(value) else 0.5
        value = 1.5 * np.log((value + share) / (2 - value - share))
    elif family in COUNT_FAMILIES:
        value = np.log(value + np.clip(value.sum() / max(2 * len(value), 1), 0.01, 0.5))
    return np.asarray(value - readings.offset)
