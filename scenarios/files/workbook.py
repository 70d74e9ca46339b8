"""Workbooks: which sheet holds the table, and its cells as a text file would hold them."""

import datetime
import re
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import python_calamine as calamine

from scenarios.files.body import Body
from scenarios.files.sheet import TITLE_ROWS, Sheet, Sought, key
from sim.core.errors import InputError, Option, listing, suggest

MOST_EMPTY_CELLS = 3_000_000
SMALL_SHEET_BYTES = 4_000_000
SUMMARY_ROWS = 20
"""Assumed: a sheet of fewer rows, beside a much longer one, may be only a summary of it."""


def _as_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, datetime.timedelta):
        cell = cell / datetime.timedelta(days=1)
    if not isinstance(cell, float):
        return str(getattr(cell, "value", cell))
    if cell.is_integer():
        # A workbook keeps 15 digits: a longer id must show that it has lost the rest.
        return f"{cell:.0f}" if abs(cell) < 1e15 else f"{cell:.16e}"
    # A fourth decimal says that the point is no thousands mark.
    return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell))


def _rows_of(sheet: calamine.CalamineSheet, most: int | None = None) -> list[list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=most, preserve_errors=True)
    return [[_as_text(cell) for cell in row] for row in rows]


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _refuse_stray_cell(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one cell far from the rest would cost gigabytes."""
    with zipfile.ZipFile(path) as archive:
        for part in archive.infolist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", part.filename):
                continue
            with archive.open(part) as xml:
                start = xml.read(4096)
                corner = re.search(rb'<dimension ref="[^"]*?([A-Z]+)(\d+)"', start)
                stated_area = _column_number(corner[1]) * int(corner[2]) if corner else 0
                if part.file_size > max(SMALL_SHEET_BYTES, stated_area):
                    continue
                cells = re.findall(rb'<c r="([A-Z]+)(\d+)"[^>/]*>', start + xml.read())
            last_column = max({letters for letters, _ in cells}, key=_column_number, default=b"A")
            last_row = max((int(row) for _, row in cells), default=1)
            if _column_number(last_column) * last_row > max(MOST_EMPTY_CELLS, 20 * len(cells)):
                raise InputError(
                    f"a nearly empty sheet reaches to row {last_row:,} and column {last_column.decode()}.",
                    "Delete the stray cells: Ctrl+End goes to the last.",
                    file=str(path),
                )


def _load(path: Path, name: str | None, merges: bool) -> tuple[dict[str, calamine.CalamineSheet], int]:
    """The sheet of that name, or else the visible ones; and how many the workbook has."""
    try:
        if zipfile.is_zipfile(path):
            _refuse_stray_cell(path)
        with calamine.CalamineWorkbook.from_path(path) as book:
            tabs = [tab for tab in book.sheets_metadata if tab.typ == calamine.SheetTypeEnum.WorkSheet]
            if name is None:
                names = [tab.name for tab in tabs if tab.visible == calamine.SheetVisibleEnum.Visible]
            else:
                names = [tab.name for tab in tabs if tab.name.casefold() == name.casefold()]
            if name is not None and not names:
                raise InputError(
                    f"there is no sheet '{name}'.", suggest(name, book.sheet_names), file=str(path)
                )
            return {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in names}, len(tabs)
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        problem = f"cannot be read as a workbook ({error})."
        raise InputError(problem, "Save it again as xlsx.", file=str(path)) from None


def _choose(path: Path, sheets: Mapping[str, calamine.CalamineSheet], sought: Sought) -> tuple[str, int]:
    """The sheet whose header fits best, and the position of that header. A doubt is put to the user."""
    heads = {name: _rows_of(sheet, TITLE_ROWS) for name, sheet in sheets.items()}
    found = {name: sought.find_header(rows) for name, rows in heads.items()}
    found = {name: (merit, top) for name, (merit, top) in found.items() if merit.cells}
    if not found:
        raise InputError("the sheet is empty.", "Give it a header and rows.", file=str(path))
    best = max(found, key=lambda name: found[name][0])
    best_merit, best_top = found[best]
    height = sheets[best].height

    def is_rival(name: str) -> bool:
        merit, top = found[name]
        named = {key(cell) for cell in heads[name][top]} & sought.standard
        if merit[:2] == best_merit[:2]:
            return True
        if named:
            return bool(named - sought.ids) and sheets[name].height > height
        return height < SUMMARY_ROWS and sheets[name].height > 5 * height

    rivals = sorted(filter(is_rival, found), key=lambda name: -sheets[name].height)
    if best_merit.standard + best_merit.further and len(rivals) > 1:
        raise InputError(
            f"the sheets {listing(rivals)} could each be the table.",
            f"Choose with {' or '.join(str(Option('sheet', name)) for name in rivals[:12])}.",
            file=str(path),
        )
    return best, best_top


def read_workbook(path: Path, name: str | None, sought: Sought) -> Sheet:
    """The `sought` columns of the sheet called `name`, or else of the one that fits best."""
    merges = path.suffix.lower() not in (".ods", ".xlsb")
    sheets, in_all = _load(path, name, merges)
    name, top = _choose(path, sheets, sought)
    rows = _rows_of(sheets[name])
    if merges:
        # A cell that is merged down several rows belongs to each of them.
        for (first, column), (last, _) in sheets[name].merged_cell_ranges:
            if top < first < len(rows) and column < len(rows[first]):
                for row in rows[first + 1 : last + 1]:
                    row[column] = rows[first][column]
    body = Body(str(path), rows[top], sought)
    below = rows[top + 1 :]
    if below:
        body.add([pa.array(column, pa.string()) for column in zip(*below, strict=True)])
    # Text cells may have been typed with either decimal mark.
    sheet = body.sheet(np.arange(len(below)) + top + 2, {}, decimal=None)
    return replace(sheet, name=name) if in_all > 1 else sheet
