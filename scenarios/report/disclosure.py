"""The one gate through which an outcome and its settings pass before anyone sees them.

Estimators keep small cells out of their models. What a report adds is checked here: each point and row
that says how many people it rests on is withheld if they are too few, and so is any value in a filter.
"""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scenarios.report import charts
from scenarios.report.outcome import Figure, Grid, Outcome, Section
from sim.core.disclosure import TOO_FEW_PEOPLE
from sim.core.keys import split_key
from sim.core.spec import Array

WITHHELD = "(withheld, since it may name people)"
FILTER_KEYS = ("where", "missing")
"""Keys whose values pick out rows."""
_COMPARISON = re.compile(r"==|!=|[<>]|\bin\b")
_POINT_FIELDS = ("x", "y", "low", "high", "position", "length", "base", "width", "start", "end")


def _too_few(people: Any, min_cell: int) -> Array:
    return np.asarray(people, dtype=float) < min_cell


def _mark(mark: charts.Mark, min_cell: int) -> charts.Mark | None:
    """The mark without its points that rest on too few people; None if it has no others."""
    if mark.people is None:
        return mark
    hidden = _too_few(mark.people, min_cell)
    if hidden.all():
        return None
    changes: dict[str, Any] = {"people": None}
    for name in _POINT_FIELDS:
        values: Any = getattr(mark, name, None)
        if hidden.ndim and np.ndim(values):
            # A curve breaks at NaN, where dropping points would join it across the gap.
            is_curve = isinstance(mark, charts.Line | charts.Band)
            changes[name] = np.where(hidden, np.nan, values) if is_curve else np.asarray(values)[~hidden]
    return replace(mark, **changes)


def _rows(table: pd.DataFrame, people: Any, min_cell: int) -> pd.DataFrame:
    """The rows that rest on enough people, or on none."""
    if people is None:
        return table
    hidden = _too_few(people, min_cell) & (np.asarray(people) > 0)
    return table[~np.broadcast_to(hidden, len(table))]


def _block(block: str | Figure | Grid, min_cell: int) -> str | Figure | Grid:
    if isinstance(block, Grid):
        table = _rows(block.table, block.people, min_cell)
        note = f" Rows of under {min_cell} people are withheld." if len(table) < len(block.table) else ""
        return replace(block, table=table, caption=block.caption + note, people=None)
    if isinstance(block, Figure):
        panels = []
        for chart in block.charts:
            marks = [_mark(mark, min_cell) for mark in chart.marks]
            panels.append(replace(chart, marks=[mark for mark in marks if mark]))
        return replace(block, charts=panels)
    return block


def without_small_cells(outcome: Outcome, min_cell: int) -> Outcome:
    """The outcome without any point or row that rests on fewer than `min_cell` people."""

    def checked(name: str, table: pd.DataFrame) -> pd.DataFrame:
        return _rows(table, outcome.people.get(name), min_cell)

    return replace(
        outcome,
        results=checked("results", outcome.results),
        tables={name: checked(name, table) for name, table in outcome.tables.items()},
        workbook={name: checked(name, table) for name, table in outcome.workbook.items()},
        sections=[
            Section(section.title, [_block(block, min_cell) for block in section.blocks])
            for section in outcome.sections
        ],
        people={},
    )


def marked_private(outcome: Outcome) -> Outcome:
    """The outcome of so few people that none of its files may be passed on."""
    files = ["report.html", "summary.json", "results.csv", *outcome.files]
    files += [f"{name}.csv" for name in outcome.tables]
    if outcome.workbook:
        files.append("tables.xlsx")
    if outcome.fit:
        files.append("model.toml")
        outcome = replace(outcome, fit=outcome.fit.with_warnings(TOO_FEW_PEOPLE))
    return replace(outcome, warnings=[TOO_FEW_PEOPLE, *outcome.warnings], private=files)


def has_filter(settings: Any) -> bool:
    """Whether any of these settings is a condition on rows, which the report withholds."""
    if isinstance(settings, dict):
        return bool(settings.get("where")) or has_filter(list(settings.values()))
    return isinstance(settings, list) and any(map(has_filter, settings))


def shareable_expression(text: str) -> str:
    """A column's name or expression, unless it compares cells with values, as a filter does."""
    return WITHHELD if _COMPARISON.search(text) and re.search(r"""["']|\d""", text) else text


def shareable_settings(data: Any, key: str = "") -> Any:
    """A scenario's keys without its files' folders, a fit's covariance, or any value that picks out rows."""
    if key in FILTER_KEYS and isinstance(data, str | list):
        return WITHHELD
    if isinstance(data, dict):
        return {
            name: shareable_settings(value, key if key == "columns" else split_key(name)[-1])
            for name, value in data.items()
            if name != "uncertainty" and value is not None
        }
    if key == "empirical" and isinstance(data, list):
        # Each is some patient's stay.
        return f"({len(data):,} lengths, withheld)"
    if isinstance(data, list):
        return [shareable_settings(item, key) for item in data]
    if isinstance(data, str) and key == "file":
        return Path(data).name
    if isinstance(data, str) and key == "columns":
        return shareable_expression(data)
    return data


def shareable_command(command: str) -> str:
    """A command without any value that picks out rows."""
    keys = "|".join(FILTER_KEYS)
    words = shlex.split(command)
    for i, word in enumerate(words):
        before = words[i - 1] if i else ""
        if re.fullmatch(f"--({keys})", before):
            words[i] = WITHHELD
        elif before == "--column" or re.match(r"--column=|[^=]*\bcolumns\b", word):
            name, equals, expression = word.partition("=")
            words[i] = name + equals + shareable_expression(expression)
        else:
            words[i] = re.sub(rf"""(?s)(\b({keys})"?\s*=).*""", rf"\1{WITHHELD}", word)
    return shlex.join(words)
