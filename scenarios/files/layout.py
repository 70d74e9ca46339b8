"""Telling a table from what people put round it: titles, totals, notes and repeated headers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from estimators.core.tables import MAX_ROWS
from scenarios.files.raw import byte_at
from sim.core.errors import InputError, listing
from sim.core.spec import Array

SPACE = " \t\r\n\0\xa0\u2007\u202f\u200b\ufeff\x1a"
TITLE_ROWS = 100
NOTE_ROWS = 30

_TOTAL_WORDS = (
    "total totals totale totaal sum summe gesamt gesamtsumme gesamtergebnis average mean median count"
)
_TOTAL = rf"(?:grand |sub[- ]?)?(?:{_TOTAL_WORDS.replace(' ', '|')})(?:\s*[:(].*| for .*)?"
_SUMMARY = re.compile(rf"\b(?:{_TOTAL_WORDS.replace(' ', '|')}|avg|overall|minimum|maximum)\b", re.I)
_RULE = r"[-=_+][-=_+ ]*"
_COMMENT = r"#[ a-z].*"
_IN_DATES = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun|utc|gmt"

Score = Callable[[Sequence[str]], int]
"""How many of the columns that are sought a row would name, if it were the header."""


def key(name: str) -> str:
    """A column's name without its letter case, spaces and punctuation."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(rf"[\s_.\"'{SPACE}-]", "", plain) or plain.strip()


def place(file: str, lines: Array) -> str:
    """Where a fault lies, as a message begins."""
    if not len(lines):
        return file
    more = f" and {len(lines) - 5:,} more" * (len(lines) > 5)
    return f"{file}, line{'s' * (len(lines) > 1)} {listing(lines[:5])}{more}"


@dataclass(frozen=True)
class Sheet:
    """The columns that were asked for, by position in `header`, before any cell is interpreted."""

    header: list[str]
    columns: Mapping[int, pa.ChunkedArray]
    lines: Array
    decimal: str | None = "."
    """The decimal mark that is usual in such a file, unless its contents cast doubt on that."""
    left_out: Mapping[str, int] = field(default_factory=dict)


def _filled(row: Sequence[str]) -> list[str]:
    return [text for cell in row if (text := cell.strip(SPACE))]


def find_header(rows: Sequence[Sequence[str]], score: Score) -> tuple[tuple[int, int], int]:
    """How good the best header among the first rows is, and its position."""
    merits = [(score(row), len(_filled(row))) for row in rows[:TITLE_ROWS]] or [(0, 0)]
    return max(merits), merits.index(max(merits))


def _leads(columns: Iterator[pa.Array]) -> pa.Array:
    """Each row's first cell that holds anything."""
    leads = pc.utf8_trim(next(columns), SPACE)
    for column in columns:
        empty = pc.equal(leads, "")
        if not empty.true_count:
            break
        leads = pc.if_else(empty, pc.utf8_trim(column, SPACE), leads)
    return leads


class Body:
    """Gathers the rows of text under a header, a batch at a time, and sets aside those that are not data."""

    def __init__(self, file: str, header: list[str], wanted: Iterable[int]) -> None:
        self.file, self.header = file, header
        self.chunks: dict[int, list[pa.Array]] = {position: [] for position in wanted}
        self.names = _filled(header)
        # By their first two bytes, the cells that cannot begin anything but a row of data.
        self.ordinary = np.zeros((256, 256), bool)
        self.ordinary[[byte for byte in range(128) if chr(byte).isalnum()]] = True
        for word in (*_TOTAL_WORDS.split(), "grand", self.names[0]):
            for spelt in (word, word.title(), word.upper()):
                self.ordinary[tuple((spelt.encode() + b"\0")[:2])] = False
        self.count = 0
        self.blank = [np.zeros(0, int)]
        self.odd: dict[int, list[str]] = {}
        self.last: dict[int, list[str]] = {}

    def add(self, columns: Sequence[pa.Array]) -> None:
        """Take the next rows. Only the few that look odd are kept in full."""

        def rows(positions: Array) -> dict[int, list[str]]:
            cells = zip(*(column.take(positions).to_pylist() for column in columns), strict=True)
            return dict(zip((positions + self.count).tolist(), map(list, cells), strict=True))

        first, size = columns[0], len(columns[0])
        ordinary = self.ordinary.take(byte_at(first, 0).astype(np.uint16) << 8 | byte_at(first, 1))
        suspects = np.flatnonzero(~ordinary | (byte_at(first, -5) == ord("T")))
        leads = _leads(column.take(suspects) for column in columns)
        odd = pc.or_(
            pc.match_substring_regex(leads, f"(?i)^(?:{_TOTAL}|{_RULE}|{_COMMENT})$"),
            pc.or_(pc.ends_with(leads, " Total"), pc.equal(leads, self.names[0])),
        )
        blank = suspects[np.asarray(pc.equal(leads, ""))]
        self.blank.append(blank + self.count)
        self.odd |= rows(suspects[np.asarray(odd)])
        foot = np.arange(max(0, size - len(blank) - NOTE_ROWS), size)
        last = self.last | rows(np.setdiff1d(foot, blank)[-NOTE_ROWS:])
        self.last = dict(list(last.items())[-NOTE_ROWS:])
        for position, chunks in self.chunks.items():
            chunks.append(columns[position])
        self.count += size
        if self.count > MAX_ROWS:
            raise InputError(f"{self.file}: the limit is {MAX_ROWS:,} rows. Use a sample of the people.")

    def _not_data(self, rows: Mapping[int, list[str]]) -> dict[int, str]:
        """Why each line that is not data is left out; no reason where nothing is lost."""
        filled = {line: _filled(rows[line]) for line in sorted(rows, reverse=True)}
        repeats = Counter(cells[0] for cells in filled.values())
        width, at_foot, reasons = len(self.names), True, {}
        for line, cells in filled.items():
            lead, alone = cells[0], len(cells) == 1 < width
            # "Total" is also a kind of gastrectomy: a label that many whole rows share is data.
            common = repeats[lead] > 1 and (len(cells) >= width > 2 or repeats[lead] > self.count / 10)
            total = re.fullmatch(_TOTAL, lead, re.I) or lead.endswith(" Total")
            summary = at_foot and len(cells) < width and repeats[lead] == 1 and _SUMMARY.search(lead)
            if cells == self.names or all(re.fullmatch(_RULE, cell) for cell in cells):
                reasons[line] = ""
            elif summary or (total and (not common or lead.lower().startswith("sub"))):
                reasons[line] = "rows of totals"
            elif alone and (re.fullmatch(_COMMENT, lead, re.I) or (at_foot and _is_prose(lead))):
                reasons[line] = "lines of notes"
            else:
                at_foot = False
        return reasons

    def refuse_ragged(self, rows: Mapping[int, list[str]]) -> None:
        """A cell too few or too many may have moved the others into the wrong columns."""
        if rows:
            raise InputError(
                f"{place(self.file, np.array(sorted(rows)))}: the header has {len(self.header)} cells, and "
                f"this has {len(rows[min(rows)])}. Give every row a cell for each column, and put quotes "
                "round a cell that holds the separator."
            )

    def sheet(self, lines: Array, ragged: Mapping[int, list[str]], decimal: str | None) -> Sheet:
        """`lines` numbers the rows that were added. `ragged` are other lines, which must not be data."""
        ragged = {line: row for line, row in ragged.items() if _filled(row)}
        reasons = self._not_data({int(lines[i]): row for i, row in (self.odd | self.last).items()} | ragged)
        self.refuse_ragged({line: row for line, row in ragged.items() if line not in reasons})
        keep = np.ones(self.count, bool)
        keep[np.concatenate(self.blank)] = False
        keep[[i for i in self.odd | self.last if lines[i] in reasons]] = False
        columns = {position: pa.chunked_array(part, pa.string()) for position, part in self.chunks.items()}
        if not keep.all():
            columns, lines = (
                {position: column.filter(keep) for position, column in columns.items()},
                lines[keep],
            )
        return Sheet(self.header, columns, lines, decimal, Counter(filter(None, reasons.values())))


def _is_prose(text: str) -> bool:
    """Whether a cell is several words, and not a date such as 15 March 2008."""
    return bool(re.search(rf"\b(?!{_IN_DATES})[^\W\d]{{3}}", text, re.I) and re.search(r"[ :]", text))
