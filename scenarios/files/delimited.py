"""CSV and TSV files, plain or gzipped."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from scenarios.files.layout import SPACE, Body, Score, Sheet, find_header
from sim.models.errors import InputError

SEPARATORS = "\t,;|"
HEAD_CHARACTERS = 100_000
BLOCK_BYTES = 1 << 22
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


def _cells_with_breaks(column: pa.Array) -> Iterable[tuple[int, str]]:
    text = column.buffers()[2]
    if text is None or not (np.frombuffer(text, np.uint8) == ord("\n")).any():
        return ()
    return [(row, cell) for row, cell in enumerate(column.to_pylist()) if "\n" in cell]


def read_delimited(
    path: Path, encoding: str, score: Score, wanted: Callable[[list[str]], Iterable[int]]
) -> Sheet:
    """The `wanted` columns of a text file, under the row that scores best as its header."""
    with io.TextIOWrapper(_open(path), encoding, newline="") as stream:
        head = stream.read(HEAD_CHARACTERS).removeprefix("\ufeff")
    if "\0" in head:
        raise UnicodeError
    if not head.strip(SPACE + SEPARATORS):
        raise InputError(f"{path}: the file is empty. Give it a header and rows.")
    parsed = {separator: _records(head, separator) for separator in SEPARATORS}
    separator = max(parsed, key=lambda separator: find_header(parsed[separator][0], score)[0])
    rows, ends = parsed[separator]
    top = find_header(rows, score)[1]
    below = rows[top + 1 : -1 if len(head) >= HEAD_CHARACTERS - 1 else None]
    header = _fitted(rows[top], below)
    body = Body(str(path), header, wanted(header))
    # Both by the number of the record, which is that of its line until a cell holds a line break.
    ragged: dict[int, str] = {}
    breaks: Counter[int] = Counter()
    swallowed: list[int] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number] = row.text
        return "skip"

    names = [str(position) for position in range(len(header))]
    batches = (
        pyarrow.csv.open_csv(
            pa.transcoding_input_stream(_open(path), encoding, "utf-8"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=BLOCK_BYTES, skip_rows=ends[top], column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        if rows[top + 1 :]
        else ()
    )
    for batch in batches:
        for column in batch.columns:
            for row, cell in _cells_with_breaks(column):
                breaks[body.count + row] += cell.count("\n")
                # A quote that is never closed takes the rows below it into its cell.
                if cell.count(separator) >= (len(header) - 1) * cell.strip().count("\n") > 0 or (
                    len(header) == 1
                ):
                    swallowed.append(body.count + row)
        body.add(batch.columns)
        if (
            len(ragged) > MOST_RAGGED_ROWS
            and sum(map(bool, map(str.strip, ragged.values()))) > MOST_RAGGED_ROWS
        ):
            break

    first = ends[top] + 1
    aside = np.array(sorted(ragged), dtype=int) - first
    regular = np.delete(np.arange(max(body.count + len(aside), aside.max(initial=-1) + 1)), aside)[
        : body.count
    ]
    heights = np.ones(len(regular) + len(aside) + aside.max(initial=0), int)
    heights[regular[list(breaks)]] += np.array(list(breaks.values()), dtype=int)
    heights[aside] += np.array([ragged[record + first].count("\n") for record in aside], dtype=int)
    lines = first + np.cumsum(heights) - heights
    if swallowed:
        raise InputError(
            f'{path}, line {lines[regular[min(swallowed)]]}: a quote (") opens here and takes in the rows '
            "below. Close it, or remove it."
        )
    others = {
        int(lines[record]): [*_records(ragged[record + first][:HEAD_CHARACTERS], separator)[0], []][0]
        for record in aside
    }
    return body.sheet(lines[regular], others, _usual_decimal(below, separator))
