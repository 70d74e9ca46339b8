"""A Parquet file, or a folder of its parts."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset

from estimators.core.tables import MAX_ROWS
from scenarios.files.body import too_many_rows
from scenarios.files.sheet import HEAD_ROWS, Sheet, Sought
from sim.core.errors import InputError

LONGEST_EXACT = 1e15


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column in one of the types that `Cells` reads: text, integers, floats, dates or timestamps."""
    kind = column.type
    if pa.types.is_duration(kind):
        return pa.chunked_array([pa.array(column.to_numpy() / np.timedelta64(1, "D"), from_pandas=True)])
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale):
        values = column.cast(pa.float64()).to_numpy()
        floats = pa.chunked_array([pa.array(values, from_pandas=True)])
        # Ids with a gap among them are often saved as floats.
        whole = (np.abs(values) < LONGEST_EXACT) & (values == np.trunc(values))
        return floats.cast(pa.int64()) if (whole | np.isnan(values)).all() else floats
    if pa.types.is_integer(kind) or pa.types.is_date32(kind) or pa.types.is_dictionary(kind):
        return column
    if pa.types.is_timestamp(kind) and kind.tz is None:
        return column
    return column.cast(pa.string())


def _head_as_text(column: pa.ChunkedArray) -> list[str]:
    try:
        return list(pc.fill_null(column.cast(pa.string()), "").to_pylist())
    except pa.ArrowException:
        return [""] * len(column)


def _dataset(path: Path, text_columns: list[str]) -> pyarrow.dataset.Dataset:
    # In nanoseconds, the 9999-12-31 of Spark's INT96 timestamps overflows into a real date.
    options = pyarrow.dataset.ParquetReadOptions(text_columns, coerce_int96_timestamp_unit="ms")
    return pyarrow.dataset.dataset(
        path, format=pyarrow.dataset.ParquetFileFormat(options), partitioning="hive"
    )


def read_parquet(path: Path, sought: Sought) -> Sheet:
    """The `sought` columns. A row's line is its count from 1, through the parts in order of name."""
    schema = _dataset(path, []).schema
    if not schema.names:
        raise InputError("this folder holds no Parquet files.", "Name a file.", file=str(path))
    # As dictionaries, repeated ids and codes take a fraction of the memory.
    text = (pa.string(), pa.large_string())
    dataset = _dataset(path, [field.name for field in schema if field.type in text])
    for part in dataset.get_fragments():
        if set(part.physical_schema.names) != set(next(dataset.get_fragments()).physical_schema.names):
            problem = "this part has other columns than the first."
            raise InputError(problem, "Keep one table in a folder.", file=part.path)
    rows = dataset.count_rows()
    if rows > MAX_ROWS:
        raise too_many_rows(str(path))
    columns = {
        position: _simplified(dataset.to_table([schema.names[position]], use_threads=False)[0])
        for position in sought.positions(schema.names)
    }
    head = dataset.head(HEAD_ROWS, batch_size=HEAD_ROWS, batch_readahead=0, fragment_readahead=0)
    head_rows = list(zip(*map(_head_as_text, head.columns), strict=True))
    return Sheet(schema.names, columns, np.arange(1, rows + 1), head_rows)
