"""Writing simulated tables to a folder, whole or not at all."""

import datetime
import filecmp
from collections.abc import Collection
from pathlib import Path
from typing import Literal, get_args

from scenarios.execution.folder import drafting, files_in, move_in, refuse_to_replace_inputs
from scenarios.export.dates import Tables, calendar_clock, with_dates
from scenarios.export.meds import SHARDS, write_meds
from scenarios.export.omop import write_omop
from scenarios.export.records import RecordSource
from scenarios.files.writing import write_csv
from sim.core.errors import InputError, Option, listing, suggest

ExportFormat = Literal["csv", "parquet", "meds", "omop"]
STANDARDS = ("meds", "omop")
_TRUTHS = {"path": "true_states", "frailty": "true_frailty"}


def require_format(format: str) -> None:
    """Refuse a format that there is not."""
    if format not in get_args(ExportFormat):
        raise InputError(f"There is no format '{format}'.", suggest(format, get_args(ExportFormat)))


def _write_plain(tables: Tables, folder: Path, as_parquet: bool) -> None:
    for name, table in tables.items():
        if as_parquet:
            table.to_parquet(folder / f"{name}.parquet", index=False)
        else:
            write_csv(table, folder / f"{name}.csv")


def _write_standard(tables: Tables, folder: Path, format: str) -> None:
    """The standard's own layout and, beside it, the tables that have no place in that."""
    source = RecordSource(tables)
    (write_meds if format == "meds" else write_omop)(source, folder)
    person = "subject_id" if format == "meds" else "person_id"
    beside = {}
    for name, table in source.unused.items():
        if name in (*_TRUTHS, "changes"):
            table = table.assign(id=source.numbers_of(table["id"])).rename(columns={"id": person})
        beside[_TRUTHS.get(name, f"other_{name}")] = table
    _write_plain(beside, folder, as_parquet=format == "meds")


def write_tables(
    tables: Tables, folder: Path, format: str, overwrite: bool, inputs: Collection[Path] = ()
) -> None:
    """Write tables as they are. For a standard they must be dated. `inputs` are never replaced."""
    with drafting(folder) as draft:
        if format in STANDARDS:
            _write_standard(tables, draft, format)
        else:
            _write_plain(tables, draft, as_parquet=format == "parquet")
        new = files_in(draft)
        # A reader would take an earlier export's further shards, or its truth, for part of this one.
        earlier = [*folder.glob(SHARDS)] if format == "meds" else []
        if format in STANDARDS:
            suffix = "parquet" if format == "meds" else "csv"
            earlier += [folder / f"{name}.{suffix}" for name in _TRUTHS.values()]
        stale = {path.relative_to(folder).as_posix() for path in earlier if path.is_file()} - set(new)
        refuse_to_replace_inputs(folder, [*new, *stale], inputs)
        # A file called people.csv may well be the user's own.
        there = [name for name in new if (folder / name).is_file()]
        different = [name for name in there if not filecmp.cmp(draft / name, folder / name, shallow=False)]
        if (different or stale) and not overwrite:
            raise InputError(
                f"{folder} holds a different {listing([*different, *sorted(stale)])}.",
                f"Name another {Option('out')}, or add {Option('overwrite', True)}.",
            )
        move_in(draft, folder, stale)


def export_tables(
    tables: Tables,
    out: str | Path,
    format: ExportFormat = "csv",
    *,
    start: datetime.date | None = None,
    time_unit: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write simulated tables with real dates.

    tables: by name, such as a cohort's `tables()`, or `{"stays": ...}`, or `{"visits": ...}`.
    out: the folder.
    format: "csv" or "parquet" for the same tables, or "meds" or "omop" for that standard's own layout.
    start: the date of time 0. By default 1 January 2010, or for `visits` that of a network with no `start`.
    time_unit: that of the times, from "minute" to "year". By default days, but markers need it given.
    overwrite: whether to replace different files of the same names.
    """
    require_format(format)
    dated = with_dates(tables, calendar_clock(tables, start, time_unit))
    write_tables(dated, Path(out), format, overwrite)
