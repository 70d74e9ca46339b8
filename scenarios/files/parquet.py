"""A Parquet file, or a folder of its parts."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import FileMetaData, ParquetFile, read_metadata

from estimators.core.tables import MAX_ROWS
from scenarios.files.body import too_many_rows
from scenarios.files.sampling import EvenSample
from scenarios.files.sheet import HEAD_ROWS, Sheet, Sought
from sim.core.errors import InputError
from sim.core.spec import Array

LONGEST_EXACT = 1e15
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def _are_whole(values: Array) -> bool:
    return not ((np.abs(values) >= LONGEST_EXACT).any() or (values % 1 > 0).any())


def _simplified(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column in one of the types that `Cells` reads: text, integers, floats, dates or timestamps."""
    kind = column.type
    if pa.types.is_duration(kind):
        return pa.chunked_array([pa.array(column.to_numpy() / np.timedelta64(1, "D"), from_pandas=True)])
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale):
        chunks = [np.asarray(chunk.cast(pa.float64())) for chunk in column.chunks]
        floats = pa.chunked_array([pa.array(chunk, from_pandas=True) for chunk in chunks], pa.float64())
        # Ids with a gap among them are often saved as floats.
        return floats.cast(pa.int64()) if all(map(_are_whole, chunks)) else floats
    if pa.types.is_dictionary(kind):
        # Each group of rows has its own dictionary, and together they may outweigh the rows.
        return pa.chunked_array([column.combine_chunks()])
    if pa.types.is_integer(kind) or pa.types.is_date32(kind):
        return column
    if pa.types.is_timestamp(kind) and kind.tz is None:
        return column
    return column.cast(pa.string())


def _as_text(column: pa.Array | pa.ChunkedArray) -> list[str]:
    try:
        return list(pc.fill_null(column.cast(pa.string()), "").to_pylist())
    except pa.ArrowException:
        return [""] * len(column)


class _Part(NamedTuple):
    path: Path
    metadata: FileMetaData
    folders: dict[str, str]
    """The values that folders such as `year=2020` give to all its rows."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.metadata.schema.to_arrow_schema().names, *self.folders]))

    def open(self) -> ParquetFile:
        # As dictionaries, repeated ids and codes take a fraction of the memory.
        schema = self.metadata.schema.to_arrow_schema()
        texts = [field.name for field in schema if field.type in (pa.string(), pa.large_string())]
        # In nanoseconds, the 9999-12-31 of Spark's INT96 timestamps overflows into a real date.
        return ParquetFile(self.path, read_dictionary=texts, coerce_int96_timestamp_unit="ms")

    def read(self, name: str) -> pa.Table:
        if name in self.folders:
            return pa.table({name: pa.repeat(self.folders[name], self.metadata.num_rows)})
        with self.open() as file:
            return file.read([name], use_threads=False)


def _parts(path: Path) -> list[_Part]:
    paths = [path]
    if path.is_dir():
        files = sorted(file.relative_to(path) for file in path.rglob("*") if file.is_file())
        # Writers leave markers and checksums beside the parts.
        paths = [path / file for file in files if not any(name[0] in "._" for name in file.parts)]
    if not paths:
        raise InputError("this folder holds no Parquet files.", "Name a file.", file=str(path))
    parts = []
    for part in paths:
        pairs = [unquote(name).split("=", 1) for name in part.relative_to(path).parts[:-1] if "=" in name]
        folders = {name: value.replace(_NO_VALUE, "") for name, value in pairs}
        parts.append(_Part(part, read_metadata(part), folders))
        if set(parts[-1].names) != set(parts[0].names):
            problem = "this part has other columns than the first."
            raise InputError(problem, "Keep one table in a folder.", file=str(part))
    return parts


def _sample_of(parts: list[_Part], position: int) -> pa.ChunkedArray:
    """An even sample of a column, as text. The column is read only if this is asked for."""
    sample = EvenSample()
    tables = (part.read(parts[0].names[position]) for part in parts)
    # A fault in a column that nobody asked for is no reason to stop.
    with suppress(OSError, pa.ArrowException):
        sample.add([pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()])
    return pa.chunked_array([_as_text(sample.column(0))], pa.string())


def read_parquet(path: Path, sought: Sought) -> Sheet:
    """The `sought` columns. A row's line is its count from 1, through the parts in order of name."""
    parts = _parts(path)
    rows = sum(part.metadata.num_rows for part in parts)
    if rows > MAX_ROWS:
        raise too_many_rows(str(path))
    header = parts[0].names
    columns = {}
    for position in sought.positions(header):
        tables = (part.read(header[position]) for part in parts)
        columns[position] = _simplified(pa.concat_tables(tables, promote_options="permissive")[0])
        pa.default_memory_pool().release_unused()
    with parts[0].open() as file:
        head = next(file.iter_batches(HEAD_ROWS, use_threads=False), None)
    head_rows = list(zip(*map(_as_text, head.columns), strict=True)) if head else []
    lines = np.arange(1, rows + 1, dtype=np.int32)
    return Sheet(header, columns, lines, head_rows, cache(partial(_sample_of, parts)))
