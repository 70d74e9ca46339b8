"""The `[data]` of a scenario: the user's files, and the tables that they make."""

import datetime
import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, field_validator

from scenarios.extracts.cohort import CohortReader
from scenarios.extracts.people import PERSON_COLUMNS, Register
from scenarios.extracts.records import RECORD_COLUMNS, Records
from scenarios.extracts.request import Abilities, Episodes, Moment, Request, Window
from scenarios.extracts.source import DataFile
from scenarios.extracts.stays import STAY_COLUMNS, SUPPORTING_COLUMNS, stays_of
from scenarios.extracts.visits import VISIT_COLUMNS, VISIT_SUPPORT, visits_of
from scenarios.files.reading import OpenFile, check_shared
from scenarios.files.settings import Reading, listed
from scenarios.files.sheet import key
from scenarios.files.stack import Rows, Stack
from sim.core.errors import InputError, Option


class LoneTable(NamedTuple):
    """A table that comes without `people`."""

    standard: Sequence[str]
    supporting: Sequence[str]
    """Further columns that its builder looks at, if the files have them."""
    build: Callable[[Stack, Request], Rows]


LONE_TABLES = {
    "stays": LoneTable(STAY_COLUMNS, SUPPORTING_COLUMNS, stays_of),
    "visits": LoneTable(VISIT_COLUMNS, VISIT_SUPPORT, visits_of),
}
RECORD_TABLES = ("events", "measurements")
_MADE_BY_READER = ("id", "time", "entry", "exit", "died")


class EventFile(DataFile):
    """A file of claims or contacts."""

    kind: str | None = None
    """The kind of all its rows. Without this or a column `kind`, that is the file's name."""


Files = Annotated[tuple[DataFile, ...], BeforeValidator(listed)]


def _others(names: Iterable[str], known: Sequence[str]) -> list[str]:
    return [name for name in names if key(name) not in map(key, known)]


class Data(Reading):
    """Each table's files. The settings of `Reading` here apply to every file that they fit."""

    stays: Files = ()
    """The files with a row for each stay."""
    visits: Files = ()
    """The files with a row for each stay in a ward of a hospital."""
    events: Annotated[tuple[EventFile, ...], BeforeValidator(listed)] = ()
    """The files with a row for each claim or contact."""
    measurements: Files = ()
    """The files with a row for each measurement of a marker."""
    people: Files = ()
    """The files about the people: their entry, exit, death and covariates."""
    start: Moment | None = None
    """The first day that the files cover: a date or, where their times are numbers, a number."""
    end: Moment | None = None
    """The last day that the files cover."""
    episodes: Episodes | None = None
    """Whether a patient's rows that touch or overlap are one stay. If it matters, you are asked."""

    @field_validator("start", "end", mode="before")
    @classmethod
    def _moment(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        for reading in (datetime.date.fromisoformat, float):
            try:
                return reading(value)
            except ValueError:
                continue
        raise InputError(f"'{value}' is not a date.", "Write it as 2008-03-15.")

    def _wanted(self, table: str, required: Sequence[str], optional: Sequence[str]) -> dict[str, bool]:
        """The further columns to read, and whether each must be there."""
        lone = LONE_TABLES.get(table)
        standard = [*lone.standard, *lone.supporting] if lone else [*RECORD_COLUMNS, *PERSON_COLUMNS]
        wanted = dict.fromkeys(optional, False) | dict.fromkeys(required, True)
        mapped = [name for file in (self, *getattr(self, table), *self.people) for name in file.columns]
        for name in _others(mapped, [*standard, *wanted]):
            # A slip such as `destinaton` would otherwise leave the real column unread.
            nearest = difflib.get_close_matches(name.lower(), standard, 1, 0.82)
            if nearest:
                raise InputError(f"nothing reads '{name}'.", f"Did you mean '{nearest[0]}'?", key="columns")
            wanted[name] = False
        made = ("los", "destination") if lone else _MADE_BY_READER
        return {name: needed for name, needed in wanted.items() if name not in made}

    def _open(
        self,
        files: Sequence[DataFile],
        standard: Sequence[str],
        further: Sequence[str],
        everything: bool = False,
    ) -> list[OpenFile]:
        resolved = [file.replace(file=str(Path(file.file).resolve())) for file in files]
        for file, same in zip(files, resolved, strict=True):
            if resolved.count(same) > 1:
                raise InputError(
                    "this is named twice, which would double its rows.", "Name it once.", file=file.file
                )
        # What is mapped for other files is looked for too, to tell a misspelt name from one elsewhere.
        further = [*further, *_others(self.columns, [*standard, *further])]
        return [file.open(standard, further, self, everything) for file in files]

    def _check_tables(self, table: str) -> None:
        """Refuse files that this fit would not read, and a lack of those that it needs."""
        unread = [*LONE_TABLES, *RECORD_TABLES, *(["people"] if table in LONE_TABLES else [])]
        for name in unread:
            if name != table and getattr(self, name):
                remedy = f"Name its files in data.{table}."
                raise InputError("this fit reads no such table.", remedy, key=f"data.{name}")
        if not getattr(self, table):
            raise InputError("this key is missing.", "Add it, with a `file`.", key=f"data.{table}")

    def _cohort(self, table: str, request: Request) -> dict[str, Rows]:
        files, wanted = getattr(self, table), list(request.wanted)
        records = self._open(files, RECORD_COLUMNS, wanted, everything=table == "measurements")
        # A long file of measurements usually carries each person's fate in every row.
        is_long_file = table == "measurements" and not self.people
        if is_long_file:
            people = self._open(files, PERSON_COLUMNS, [*wanted, *RECORD_COLUMNS])
        else:
            people = self._open(self.people, PERSON_COLUMNS, wanted)
        check_shared(self, [*records, *people])
        if table == "measurements":
            markers = _possible_markers(records[0], people[0], request)
            request = replace(request, wanted={**request.wanted, **dict.fromkeys(markers, False)})
        if is_long_file and not any(name in people[0] for name in ("exit", "died", "death")):
            people[0].need("exit", f", or give a file of people with {Option('people')}")
        register = Register(Stack(people)) if people else None
        kinds = [(file.kind, Path(file.file).name.split(".")[0]) for file in self.events]
        return CohortReader(Records(table, Stack(records), register, request.window), request, kinds).tables()

    def read(
        self,
        table: str,
        required: Sequence[str] = (),
        optional: Sequence[str] = (),
        covariates: Sequence[str] = (),
        abilities: Abilities | None = None,
    ) -> dict[str, Rows]:
        """One table, and any `people` that go with it, screened.

        table: `stays`, `visits`, `events` or `measurements`.
        required: Further columns that must be there.
        optional: Further columns to read if they are there.
        covariates: Those of them that cannot be the measurements' marker.
        abilities: What the fit can take beyond the usual, such as several periods for one person.
        """
        self._check_tables(table)
        wanted = self._wanted(table, required, optional)
        request = Request(
            wanted, Window(self.start, self.end), covariates, abilities or Abilities(), self.episodes
        )
        if table in RECORD_TABLES:
            return self._cohort(table, request)
        standard, supporting, build = LONE_TABLES[table]
        files = self._open(getattr(self, table), standard, [*supporting, *wanted])
        check_shared(self, files)
        rows = build(Stack(files), request)
        rows.stack.release()
        return {table: rows}


def _possible_markers(records: OpenFile, people: OpenFile, request: Request) -> list[str]:
    """Where nothing names the marker, the measurements' other columns that could be it."""
    if any(name in records for name in _others(request.wanted, [*request.covariates, "cause"])):
        return []
    others = _others(
        records.sources, [*RECORD_COLUMNS, *PERSON_COLUMNS, *request.wanted, *people.sources.values()]
    )
    if len(others) == 1:
        return others
    # A stray word in the marker must not leave some other column to be fitted in its place.
    return [name for name in others if records.cells(name).mostly_numbers()]
