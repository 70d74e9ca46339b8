"""CSV and TSV files, plain or gzipped."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from scenarios.files.layout import SPACE, TITLE_ROWS, Body, Score, Sheet, find_header
from scenarios.files.raw import holds
from sim.core.errors import InputError
from sim.core.spec import Array

SEPARATORS = "\t,;|"
HEAD_CHARACTERS = 100_000
BLOCK_BYTES = 1 << 21
MOST_RAGGED_ROWS = 100_000


def _open(path: Path) -> pa.NativeFile:
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else None)


def _records(text: str, separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows of `text`, and the line on which each ends."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    found = [(row, reader.line_num) for row in reader]
    return [row for row, _ in found], [line for _, line in found]


def _fitted(header: list[str], rows: Sequence[list[str]]) -> list[str]:
    """The header, as wide as the rows are where only one of them ends in spare separators."""
    widths = Counter(len(row) for row in rows if "".join(row).strip(SPACE))
    width = widths.most_common(1)[0][0] if widths else len(header)
    spare = "".join(header[width:] + [cell for row in rows for cell in row[len(header) :]])
    return header if spare.strip(SPACE) else (header + [""] * width)[:width]


def _usual_decimal(rows: Sequence[list[str]], separator: str) -> str | None:
    usual, other = ",." if separator == ";" else ".,"
    doubt = re.compile(rf"\s*-?\d+[{other}](\d\d?|\d{{4,}})\s*")
    return None if any(doubt.fullmatch(cell) for row in rows for cell in row) else usual


@dataclass
class _Lines:
    """Where each row lies in the file, given the ragged rows between and the cells that hold line breaks."""

    first: int
    ragged: dict[int, str] = field(default_factory=dict)
    """The text of each row that is not as wide as the header, by its count from the first."""
    breaks: Counter[int] = field(default_factory=Counter)
    """The line breaks in each other row, by its position among those."""
    filled: int = 0

    def set_aside(self, row: pyarrow.csv.InvalidRow) -> str:
        self.ragged[row.number - self.first] = row.text
        self.filled += bool(row.text.strip())
        return "skip"

    def numbers(self, rows: int) -> tuple[Array, dict[int, str]]:
        """The line of each of the whole rows, and the ragged ones by line."""
        if not self.ragged and not self.breaks:
            return np.arange(self.first, self.first + rows), {}
        ragged = dict(self.ragged)
        heights = np.ones(max(rows + len(ragged), max(ragged, default=0) + 1), int)
        whole = np.delete(np.arange(len(heights)), list(ragged))[:rows]
        heights[whole[list(self.breaks)]] += np.array(list(self.breaks.values()), int)
        heights[list(ragged)] += np.array([text.count("\n") for text in ragged.values()], int)
        lines = self.first + np.cumsum(heights) - heights
        return lines[whole], {int(lines[row]): text for row, text in ragged.items()}


def _batches(
    path: Path, encoding: str, separator: str, width: int, lines: _Lines
) -> Iterator[pa.RecordBatch]:
    names = [str(position) for position in range(width)]
    with pa.transcoding_input_stream(_open(path), encoding, "utf-8") as stream:
        yield from pyarrow.csv.open_csv(
            stream,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=lines.first - 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=lines.set_aside,
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )


def read_delimited(
    path: Path, encoding: str, score: Score, wanted: Callable[[list[str]], Iterable[int]]
) -> Sheet:
    """The `wanted` columns of a text file, under the row that scores best as its header."""
    with io.TextIOWrapper(_open(path), encoding, newline="") as stream:
        head = stream.read(HEAD_CHARACTERS).removeprefix("\ufeff")
    if head.count("\0") > len(head) / 5:
        raise UnicodeError
    if not head.strip(SPACE + SEPARATORS + '"'):
        raise InputError(f"{path}: the file is empty. Give it a header and rows.")
    parsed = {separator: _records(head, separator) for separator in SEPARATORS}
    separator = max(parsed, key=lambda separator: find_header(parsed[separator][0], score)[0])
    rows, ends = parsed[separator]
    (_, named), top = find_header(rows, score)
    if not named:
        raise InputError(f"{path}: there is no header in the first {TITLE_ROWS} rows. Move the table up.")
    # The head may end in the middle of a row.
    below = rows[top + 1 : -1 if len(head) >= HEAD_CHARACTERS - 1 else None]
    header = _fitted(rows[top], below)
    body, lines, swallowing = Body(str(path), header, wanted(header)), _Lines(ends[top] + 1), []
    for batch in _batches(path, encoding, separator, len(header), lines) if rows[top + 1 :] else ():
        for column in (column for column in batch.columns if holds(column, "\n")):
            broken = np.flatnonzero(pc.match_substring(column, "\n"))
            for row, cell in zip(
                (broken + body.count).tolist(), column.take(broken).to_pylist(), strict=True
            ):
                lines.breaks[row] += cell.count("\n")
                # A quote that is never closed takes the rows below it into its cell.
                if (taken := cell.strip().count("\n")) and cell.count(separator) >= taken * (len(header) - 1):
                    swallowing.append(row)
        body.add(batch.columns)
        if lines.filled > MOST_RAGGED_ROWS:
            break
    numbers, ragged = lines.numbers(body.count)
    if swallowing:
        raise InputError(
            f'{path}, line {numbers[min(swallowing)]}: a quote (") opens here and takes in the rows below. '
            "Close it, or remove it."
        )
    cells = {line: _records(text[:HEAD_CHARACTERS], separator)[0][0] for line, text in ragged.items() if text}
    if lines.filled > MOST_RAGGED_ROWS:
        body.refuse_ragged(cells)
    return body.sheet(numbers, cells, _usual_decimal(below, separator))
