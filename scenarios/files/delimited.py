"""CSV and TSV files, plain or gzipped."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from scenarios.files.body import MOST_EMPTY_ROWS, Body, too_many_empty_rows
from scenarios.files.buffers import holds
from scenarios.files.sheet import HEAD_ROWS, SPACE, TITLE_ROWS, Row, Sheet, Sought, filled
from sim.core.errors import InputError
from sim.core.spec import Array

SEPARATORS = "\t,;|"
HEAD_CHARACTERS = 100_000
BLOCK_BYTES = 1 << 20
MOST_RAGGED_ROWS = 100_000


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def _records(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows of `text`, and the line on which each ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows, last_lines = [], []
    for row in reader:
        rows.append(row)
        last_lines.append(reader.line_num)
    return rows, last_lines


def _as_wide_as_rows(header: list[str], rows: Sequence[list[str]]) -> list[str]:
    """The header, as wide as the rows are where only one of the two ends in spare separators."""
    widths = Counter(len(row) for row in rows if filled(row))
    width = widths.most_common(1)[0][0] if widths else len(header)
    spare = header[width:] + [cell for row in rows for cell in row[len(header) :]]
    if filled(spare):
        return header
    return (header + [""] * width)[:width]


def _usual_decimal(rows: Sequence[Row], separator: str) -> str | None:
    """The decimal mark that goes with the separator, unless some cell plainly has the other."""
    usual, other = ",." if separator == ";" else ".,"
    with_other = re.compile(rf"\s*-?\d+[{other}](\d\d?|\d{{4,}})\s*")
    if any(with_other.fullmatch(cell) for row in rows for cell in row):
        return None
    return usual


class _LineCounter:
    """Where each row lies in the file, given the ragged rows between and the cells that hold line breaks."""

    def __init__(self, first_line: int) -> None:
        self.first_line = first_line
        self.ragged: dict[int, str] = {}
        self.ragged_and_filled = 0
        self.breaks: Counter[int] = Counter()
        self.unclosed: list[int] = []

    def set_aside(self, row: pyarrow.csv.InvalidRow) -> str:
        """Keep the text of a row that is not as wide as the header, by its count from the first row."""
        self.ragged[row.number - self.first_line] = row.text
        self.ragged_and_filled += bool(row.text.strip())
        return "skip"

    def count_breaks(self, batch: pa.RecordBatch, rows_before: int, separator: str) -> None:
        """Note the line breaks within a batch's cells, and any cell that seems to have taken in rows."""
        for column in batch.columns:
            if not holds(column, "\n"):
                continue
            rows = np.flatnonzero(pc.match_substring(column, "\n"))
            for row, cell in zip((rows + rows_before).tolist(), column.take(rows).to_pylist(), strict=True):
                self.breaks[row] += cell.count("\n")
                taken_in = cell.strip().count("\n")
                if taken_in and cell.count(separator) >= taken_in * (batch.num_columns - 1):
                    self.unclosed.append(row)

    def lines(self, rows: int) -> tuple[Array, dict[int, str]]:
        """The line of each of the whole rows, and the text of the ragged ones by line."""
        if not self.ragged and not self.breaks:
            return np.arange(self.first_line, self.first_line + rows, dtype=np.int32), {}
        ragged = dict(self.ragged)
        heights = np.ones(max(rows + len(ragged), max(ragged, default=0) + 1), int)
        whole = np.delete(np.arange(len(heights)), list(ragged))[:rows]
        heights[whole[list(self.breaks)]] += np.array(list(self.breaks.values()), int)
        heights[list(ragged)] += np.array([text.count("\n") for text in ragged.values()], int)
        lines = self.first_line + np.cumsum(heights) - heights
        return lines[whole], {int(lines[row]): text for row, text in ragged.items() if text.strip()}


def _batches(
    path: Path, encoding: str, separator: str, width: int, counter: _LineCounter, block_bytes: int
) -> Iterator[pa.RecordBatch]:
    names = [str(position) for position in range(width)]
    with pa.transcoding_input_stream(_open(path), encoding, "utf-8") as stream:
        yield from pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=block_bytes,
                skip_rows=counter.first_line - 1,
                column_names=names,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=counter.set_aside,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )


def _read_head(path: Path, encoding: str) -> str:
    with io.TextIOWrapper(_open(path), encoding, newline="") as stream:
        head = stream.read(HEAD_CHARACTERS).removeprefix("\ufeff")
    if head.count("\0") > len(head) / 5:
        raise UnicodeError
    if not head.strip(SPACE + SEPARATORS + '"'):
        raise InputError("the file is empty.", "Give it a header and rows.", file=str(path))
    return head


def read_delimited(path: Path, encoding: str, sought: Sought) -> Sheet:
    """The `sought` columns of a text file, under the row and with the separator that name most of them."""
    head = _read_head(path, encoding)
    candidates = [separator for separator in SEPARATORS if separator in head] or [","]
    parsed = {separator: _records(head, separator) for separator in candidates}
    separator = max(parsed, key=lambda separator: sought.find_header(parsed[separator][0])[0])
    rows, last_lines = parsed[separator]
    merit, top = sought.find_header(rows)
    if not merit.cells:
        problem = f"there is no header in the first {TITLE_ROWS} rows."
        raise InputError(problem, "Move the table up.", file=str(path))
    below = rows[top + 1 :]
    has_rows = bool(below)
    if len(head) >= HEAD_CHARACTERS - 1:
        # The head may end in the middle of a row.
        below = below[:-1][:HEAD_ROWS]
    body = Body(str(path), _as_wide_as_rows(rows[top], below), sought)
    counter = _LineCounter(last_lines[top] + 1)
    if has_rows:
        # An empty line is one byte, but takes as much memory as a row.
        is_mostly_empty = len(rows) * len(body.header) > 2 * len(head)
        block_bytes = min(BLOCK_BYTES, HEAD_CHARACTERS) if is_mostly_empty else BLOCK_BYTES
        batches = _batches(path, encoding, separator, len(body.header), counter, block_bytes)
        _gather(batches, body, counter, separator)
    lines, ragged = counter.lines(body.count)
    if counter.unclosed:
        raise InputError(
            'a quote (") opens here and takes in the rows below.',
            "Close it, or remove it.",
            file=str(path),
            lines=[int(lines[min(counter.unclosed)])],
        )
    cells = {line: _records(text[:HEAD_CHARACTERS], separator)[0][0] for line, text in ragged.items()}
    return body.sheet(lines, cells, _usual_decimal(below, separator))


def _gather(batches: Iterator[pa.RecordBatch], body: Body, counter: _LineCounter, separator: str) -> None:
    """Add every batch to `body`, but stop soon where the rows are not those of a table."""
    for batch in batches:
        counter.count_breaks(batch, body.count, separator)
        body.add(batch.columns)
        if counter.ragged_and_filled > max(MOST_RAGGED_ROWS, body.count):
            raise InputError(
                f"most rows do not have the header's {len(body.header)} cells.",
                "Give every row a cell for each column.",
                file=body.file,
                lines=[min(counter.lines(body.count)[1])],
            )
        if len(counter.ragged) - counter.ragged_and_filled > max(MOST_EMPTY_ROWS, body.count):
            raise too_many_empty_rows(body.file)
