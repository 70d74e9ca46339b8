"""A file's first rows, and which of its columns the reader would take for which of ours."""

from dataclasses import dataclass
from pathlib import Path

from scenarios.extracts.names import ALIASES
from scenarios.extracts.source import DataFile
from scenarios.files.reading import ColumnNames, OpenFile
from scenarios.files.settings import Reading

ROWS = 6


@dataclass(frozen=True)
class Preview:
    """It holds patients' rows, so it is for the user's own screen alone."""

    file: str
    sheet: str
    header: list[str]
    rows: list[list[str]]
    length: int
    """How many rows there are."""
    columns: dict[str, str]
    """For each of our names that the file has, its own name."""


def preview(file: DataFile, names: list[str], shared: Reading) -> Preview:
    """The start of a file in which `names` are sought, under the settings that it shares with others."""
    opened = OpenFile(file.file, file, shared, ColumnNames(names, ["spell"], ALIASES))
    columns = {name: opened.title_of(name) for name in names if name in opened}
    # A spell's id joins a patient's moves between wards better than the patient's own does.
    if "ward" in names and "spell" in opened:
        columns["id"] = opened.title_of("spell")
    positions = [position for position, title in enumerate(opened.header) if title]
    rows = [
        [row[position] if position < len(row) else "" for position in positions]
        for row in opened.sheet.head[:ROWS]
    ]
    return Preview(
        Path(file.file).name,
        opened.sheet.name,
        [opened.header[position] for position in positions],
        rows,
        len(opened.sheet.lines),
        columns,
    )
