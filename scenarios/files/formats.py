"""From a file of any format that we read to its cells."""

import codecs
import datetime
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from estimators.core.tables import MAX_ROWS
from scenarios.files.delimited import read_delimited
from scenarios.files.layout import TITLE_ROWS, Body, Score, Sheet, find_header
from sim.core.errors import InputError, listing, suggest

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")

Wanted = Callable[[list[str]], Iterable[int]]
"""The positions, in a header, of the columns to keep."""


def _as_text(cell: Any) -> str:
    """A workbook's cell as a text file would hold it."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, datetime.timedelta):
        cell = cell / datetime.timedelta(days=1)
    if isinstance(cell, float):
        if cell.is_integer():
            # A workbook keeps 15 digits: a longer id must show that it has lost the rest.
            return f"{cell:.0f}" if abs(cell) < 1e15 else f"{cell:.16e}"
        # A fourth decimal says that the point is no thousands mark.
        return re.sub(r"\.\d{3}$", r"\g<0>0", repr(cell))
    return str(getattr(cell, "value", cell))


def _read_workbook(path: Path, sheet: str | None, score: Score, wanted: Wanted) -> Sheet:
    import python_calamine as calamine

    def rows_of(name: str, most: int | None = None) -> list[list[str]]:
        rows = sheets[name].to_python(skip_empty_area=False, nrows=most, preserve_errors=True)
        return [[_as_text(cell) for cell in row] for row in rows]

    merges = path.suffix.lower() not in (".ods", ".xlsb")
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            tabs = [tab for tab in book.sheets_metadata if tab.typ == calamine.SheetTypeEnum.WorkSheet]
            if sheet is None:
                names = [tab.name for tab in tabs if tab.visible == calamine.SheetVisibleEnum.Visible]
            elif not (names := [tab.name for tab in tabs if tab.name.casefold() == sheet.casefold()]):
                raise InputError(f"{path}: there is no sheet '{sheet}'. {suggest(sheet, book.sheet_names)}")
            sheets = {name: book.get_sheet_by_name(name, load_merged_cells=merges) for name in names}
    except calamine.CalamineError as error:
        raise InputError(f"{path}: cannot be read as a workbook ({error}). Save it again as xlsx.") from None
    headers = {name: find_header(rows_of(name, TITLE_ROWS), score) for name in names}
    name = max(names, key=lambda name: headers[name][0], default="")
    if not name or not headers[name][0][1]:
        raise InputError(f"{path}: the sheet is empty. Give it a header and rows.")
    (matches, _), top = headers[name]
    if matches and len(rivals := [other for other in names if headers[other][0][0] == matches]) > 1:
        raise InputError(
            f"{path}: the sheets {listing(rivals)} could each be the table. Choose with --sheet."
        )
    rows = rows_of(name)
    # A cell that is merged down several rows belongs to each of them.
    for (first, column), (last, _) in sheets[name].merged_cell_ranges if merges else ():
        if top < first < len(rows) and column < len(rows[first]):
            for row in rows[first + 1 : last + 1]:
                row[column] = rows[first][column]
    body = Body(str(path), rows[top], wanted(rows[top]))
    if below := rows[top + 1 :]:
        body.add([pa.array(column, pa.string()) for column in zip(*below, strict=True)])
    # Text cells may have been typed with either decimal mark.
    return body.sheet(np.arange(len(below)) + top + 2, {}, None)


def _read_parquet(path: Path, wanted: Wanted) -> Sheet:
    import pyarrow.parquet

    def plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_duration(column.type):
            return pa.chunked_array([column.to_numpy() / np.timedelta64(1, "D")])
        number = pa.types.is_floating(column.type) or (pa.types.is_decimal(column.type) and column.type.scale)
        if not number:
            return column.cast(pa.string())
        values = column.cast(pa.float64()).to_numpy()
        # Ids with a gap among them are often saved as floats.
        whole = (np.isnan(values) | (np.abs(values) < 1e15) & (values == np.trunc(values))).all()
        floats = pa.array(values, from_pandas=True)
        return pa.chunked_array([floats.cast(pa.int64()).cast(pa.string()) if whole else floats])

    with pyarrow.parquet.ParquetFile(path) as file:
        header, rows = file.schema_arrow.names, file.metadata.num_rows
        if rows > MAX_ROWS:
            raise InputError(f"{path}: the limit is {MAX_ROWS:,} rows. Use a sample of the people.")
        columns = {position: plain(file.read([header[position]])[0]) for position in wanted(header)}
    return Sheet(header, columns, np.arange(rows) + 1)


def read_sheet(path: Path, encoding: str, sheet: str | None, score: Score, wanted: Wanted) -> Sheet:
    """The cells of a file, whose extension gives its format."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Check the path.")
    try:
        if path.suffix.lower() in WORKBOOKS:
            return _read_workbook(path, sheet, score, wanted)
        if path.suffix.lower() in PARQUET:
            return _read_parquet(path, wanted)
        utf8 = codecs.lookup(encoding).name == "utf-8"
        return read_delimited(path, "utf-8-sig" if utf8 else encoding, score, wanted)
    except UnicodeError:
        raise InputError(
            f"{path}: this is not {encoding} text. Name its encoding, such as --encoding cp1252 or "
            "--encoding utf-16. A file that is not text must end in .xlsx, .parquet or .gz."
        ) from None
    except (OSError, pa.ArrowException) as error:
        cause = 'a quote (") is never closed' if "straddl" in str(error) else str(error).splitlines()[0]
        raise InputError(f"{path}: cannot be read ({cause}). Check the file, or save it again.") from None
