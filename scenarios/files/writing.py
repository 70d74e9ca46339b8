"""Tables as CSV files and workbooks, in which text stays text."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sim.core.errors import InputError

FORMULA_SIGNS = tuple("=+-@\t\r")
SHEET_ROWS = 1_048_575
WIDEST_COLUMN = 60


def as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts with a formula's sign; an apostrophe keeps it text."""
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_SIGNS):
        return f"'{value}"
    return value


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column)
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "M":
        given = column.dropna().to_numpy()
        for unit in ("datetime64[D]", "datetime64[s]"):
            if (given.astype(unit) == given).all():
                return pa.array(column.to_numpy().astype(unit))
    codes, values = column.factorize()
    texts = pa.array(values.map(as_text).astype(str), pa.string())
    return texts.take(pa.array(codes, mask=codes < 0))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """The table, without its index."""
    columns = [_cells(column) for _, column in table.items()]
    # Arrow is ten times as fast as pandas, but it quotes all text or none.
    texts = (column.unique() for column in columns if column.type == pa.string())
    quoted = any(pc.match_substring_regex(text, r'[,"\r\n]').true_count for text in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    with path.open("wb") as file:
        table.head(0).rename(columns=as_text).to_csv(file, index=False, lineterminator="\n")
        pyarrow.csv.write_csv(pa.table(columns, [str(name) for name in table]), file, options)


def write_workbook(sheets: Mapping[str, pd.DataFrame], path: Path) -> None:
    """A sheet for each table, with its header frozen. The same tables give the same bytes."""
    import xlsxwriter

    with path.open("wb") as file:
        book = xlsxwriter.Workbook(file, {"in_memory": True, "default_date_format": "yyyy-mm-dd"})
        book.set_properties({"created": datetime(2000, 1, 1)})
        bold = book.add_format({"bold": True, "bottom": 1})
        for name, table in sheets.items():
            if len(table) > SHEET_ROWS:
                raise InputError(
                    f"The table '{name}' has too many rows for a sheet.", "Ask for a shorter run."
                )
            sheet = book.add_worksheet(name)
            # By default, text that looks like a formula or a link would become one.
            sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
            sheet.write_row(0, 0, [str(column) for column in table], bold)
            finite = table.replace([np.inf, -np.inf], np.nan)
            for number, (_, column) in enumerate(finite.items()):
                sheet.write_column(1, number, column.astype(object).where(column.notna(), None).tolist())
                texts = [column.name] if column.dtype.kind == "f" else [column.name, *column.head(1000)]
                sheet.set_column(
                    number, number, np.clip(max(len(str(text)) for text in texts) + 2, 11, WIDEST_COLUMN)
                )
            sheet.freeze_panes(1, 0)
        book.close()
