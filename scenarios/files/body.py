"""The rows under a header, without those that are only layout: gaps, rules, repeated headers and notes."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimators.core.tables import MAX_ROWS
from scenarios.files.buffers import all_digits, byte_at, holds, is_digit
from scenarios.files.sampling import EvenSample
from scenarios.files.sheet import HEAD_ROWS, SPACE, Caption, Row, Sheet, Sought, filled
from sim.core.errors import InputError
from sim.core.spec import Array

NOTE_ROWS = 30
MOST_EMPTY_ROWS = 1_100_000
"""Just over the height of a spreadsheet, all of whose empty rows an export may hold."""
NOTES, TOTALS = "lines of notes", "rows of totals"

CAPTION = (
    r"(?i)\b((sub|grand)?totals?|totale|totaal|sum|summe|somme|zwischensumme|gesamt(summe|ergebnis)?|"
    r"average|avg|mean|median|count|overall|min|max|minimum|maximum)\b"
)
_RULE = r"^[-=_+][-=_+ ]*$"
_COMMENT = r"(?i)^#[ a-z]"
_WORD_OF_PROSE = (
    r"(?i)\b(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|utc|gmt)[^\W\d]{3}"
)


def too_many_rows(file: str) -> InputError:
    """The refusal of a table that is past the limit."""
    return InputError(f"the limit is {MAX_ROWS:,} rows.", "Use a sample.", file=file)


def too_many_empty_rows(file: str) -> InputError:
    """The refusal of a file whose cost would lie in its empty lines."""
    return InputError(f"over {MOST_EMPTY_ROWS:,} of its lines are empty.", "Remove them.", file=file)


def _is_prose(text: str) -> bool:
    """Whether a cell is several words, and not a date such as 15 March 2008."""
    return bool(re.search(_WORD_OF_PROSE, text) and re.search(r"[ :]", text))


def _matches(texts: pa.Array, pattern: str) -> Array:
    encoded = pc.dictionary_encode(texts)
    return np.asarray(pc.match_substring_regex(encoded.dictionary, pattern).take(encoded.indices))


def _surely_data(first: pa.Array) -> Array:
    """Which first cells are numbers, dates or ids, by a look at their ends."""
    if all_digits(first):
        return np.ones(len(first), bool)
    last = byte_at(first, -1)
    starts_well = is_digit(byte_at(first, 0))
    if not starts_well.all() and not holds(first, " "):
        starts_well = byte_at(first, 0) >= ord("0")
    return np.asarray(starts_well & (is_digit(last) | (last == ord("Z"))))


def _first_filled(columns: Sequence[pa.Array], rows: Array) -> pa.Array:
    """The first cell that holds anything, in each of these rows."""
    leads = pc.utf8_trim(columns[0].take(rows), SPACE)
    for column in columns[1:]:
        empty = pc.equal(leads, "")
        if not empty.true_count:
            break
        leads = pc.if_else(empty, pc.utf8_trim(column.take(rows), SPACE), leads)
    return leads


def _as_lists(columns: Sequence[pa.Array], rows: slice) -> list[Row]:
    return list(zip(*(column[rows].to_pylist() for column in columns), strict=True))


class Body:
    """Gathers the sought columns, a batch of rows at a time. A row's position counts all that were added."""

    def __init__(self, file: str, header: list[str], sought: Sought) -> None:
        self.file = file
        self.header = header
        self.names = filled(header)
        self.chunks: dict[int, list[pa.Array]] = {position: [] for position in sought.positions(header)}
        self.count = 0
        self.layout: list[Array] = []
        self.captions: list[Caption] = []
        self.left_out: Counter[str] = Counter()
        self.head: list[Row] = []
        self.sample = EvenSample()
        self.foot: list[tuple[int, Row]] = []

    def add(self, columns: Sequence[pa.Array]) -> None:
        """Take the next rows, given as one array of text for each cell of the header."""
        size = len(columns[0])
        layout = self._find_layout(columns)
        rows = np.delete(np.arange(size), layout) if len(layout) else range(size)
        self.layout.append(layout + self.count)
        data = [column.take(rows) for column in columns] if len(layout) else columns
        for position, chunks in self.chunks.items():
            chunks.append(data[position])
        self.sample.add(data)
        if len(self.head) < HEAD_ROWS:
            self.head += _as_lists(data, slice(HEAD_ROWS - len(self.head)))
        last = slice(-NOTE_ROWS, None)
        positions = [self.count + row for row in rows[last]]
        self.foot = [*self.foot, *zip(positions, _as_lists(data, last), strict=True)][last]
        self.count += size
        if self.count > MAX_ROWS:
            raise too_many_rows(self.file)
        if sum(map(len, self.layout)) > max(MOST_EMPTY_ROWS, 0.9 * self.count):
            raise too_many_empty_rows(self.file)

    def _find_layout(self, columns: Sequence[pa.Array]) -> Array:
        """The rows of a batch that are layout. Comments are counted, and captions noted."""
        surely_data = _surely_data(columns[0])
        if self.names[0][-1] in "0123456789Z":
            surely_data &= np.asarray(pc.not_equal(columns[0], self.names[0]))
        rows = np.flatnonzero(~surely_data)
        if not len(rows):
            return rows
        leads = _first_filled(columns, rows)
        empty = rows[np.asarray(pc.equal(leads, ""))]
        odd = _matches(leads, f"{_RULE}|{_COMMENT}|{CAPTION}") | np.asarray(pc.equal(leads, self.names[0]))
        if not odd.any():
            return np.asarray(empty)
        rows, leads = rows[odd], leads.filter(pa.array(odd))
        cells = [pc.utf8_trim(column.take(rows), SPACE) for column in columns]
        n_filled = np.sum([np.asarray(pc.not_equal(cell, "")) for cell in cells], axis=0)
        joined = pc.binary_join_element_wise(*cells, "")
        comment = _matches(leads, _COMMENT) & (n_filled == 1) & (len(self.names) > 1)
        layout = comment | _matches(joined, _RULE) | np.asarray(pc.equal(joined, "".join(self.names)))
        self.left_out[NOTES] += int(comment.sum())
        captioned = _matches(leads, CAPTION) & ~layout
        texts = np.asarray(leads.filter(pa.array(captioned)), object)
        self.captions.append(Caption(rows[captioned] + self.count, texts, n_filled[captioned]))
        return np.asarray(np.append(empty, rows[layout]))

    def _first_line_of_foot(self, rows: Mapping[int, Row]) -> float:
        """Where the unbroken run of notes and captions at the end of the file begins."""
        first = np.inf
        for line in sorted(rows, reverse=True):
            cells = filled(rows[line])
            is_note = len(cells) == 1 < len(self.names) and _is_prose(cells[0])
            if not is_note and not re.search(CAPTION, cells[0]):
                break
            first = line
        return first

    def _set_aside_ragged(self, ragged: Mapping[int, Row], foot: float) -> None:
        """Count the rows of another width that are no data, and refuse the rest."""
        faulty = {}
        for line, row in ragged.items():
            cells = filled(row)
            if cells == self.names or re.match(_RULE, "".join(cells)):
                continue
            if re.search(CAPTION, cells[0]) and (line >= foot or re.search(r"(?i)total\W*$", cells[0])):
                self.left_out[TOTALS] += 1
            elif line >= foot or re.match(_COMMENT, cells[0]):
                self.left_out[NOTES] += 1
            else:
                faulty[line] = row
        if faulty:
            raise InputError(
                f"the header has {len(self.header)} cells, and this has {len(faulty[min(faulty)])}.",
                "Give every row a cell for each column, and put quotes round a cell that holds the "
                "separator.",
                file=self.file,
                lines=sorted(faulty),
            )

    def sheet(self, lines: Array, ragged: Mapping[int, Row], decimal: str | None) -> Sheet:
        """The sheet, given the line of each row that was added, and the rows of another width by line."""
        ragged = {line: row for line, row in ragged.items() if filled(row)}
        last_rows = {int(lines[position]): row for position, row in self.foot}
        foot = self._first_line_of_foot(last_rows | ragged)
        self._set_aside_ragged(ragged, foot)
        positions, texts, cells = map(np.concatenate, zip(Caption(), *self.captions, strict=True))
        layout = np.concatenate([np.zeros(0, int), *self.layout])
        sheet = Sheet(
            self.header,
            {position: pa.chunked_array(chunks, pa.string()) for position, chunks in self.chunks.items()},
            np.delete(lines, layout) if len(layout) else lines,
            self.head,
            self.sample.column,
            decimal,
            +self.left_out,
            Caption(lines[positions], texts, cells),
        )
        notes = [
            line for line, row in last_rows.items() if line >= foot and not re.search(CAPTION, filled(row)[0])
        ]
        return sheet.without(np.isin(sheet.lines, notes), NOTES) if notes else sheet
