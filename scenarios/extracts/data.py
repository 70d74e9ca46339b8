"""The `[data]` of a scenario: the user's files, and the tables that they make."""

import datetime
import difflib
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, field_validator

from scenarios.extracts.cohort import RECORD_COLUMNS, Cohort
from scenarios.extracts.people import PERSON_COLUMNS, Register
from scenarios.extracts.source import DataFile
from scenarios.extracts.stays import STAY_COLUMNS, stays_of
from scenarios.extracts.window import Moment, Window
from scenarios.files.layout import key
from scenarios.files.reading import OpenFile, Reading, check_shared, listed
from scenarios.files.stack import Rows, Stack
from sim.core.errors import InputError


class EventFile(DataFile):
    """A file of claims or contacts."""

    kind: str | None = None
    """The kind of all its rows. Without this or a column `kind`, that is the file's name."""


Files = Annotated[tuple[DataFile, ...], BeforeValidator(listed)]


class Data(Reading):
    """Each table's files. The settings of `Reading` here apply to every file that they fit."""

    stays: Files = ()
    events: Annotated[tuple[EventFile, ...], BeforeValidator(listed)] = ()
    measurements: Files = ()
    people: Files = ()
    start: Moment | None = None
    end: Moment | None = None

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
        raise ValueError(f"'{value}' is not a date. Write it as 2008-03-15.")

    def _wanted(self, table: str, required: Sequence[str], optional: Sequence[str]) -> dict[str, bool]:
        """The further columns to read, and whether each must be there."""
        standard = STAY_COLUMNS if table == "stays" else (*RECORD_COLUMNS, *PERSON_COLUMNS)
        wanted = dict.fromkeys(optional, False) | dict.fromkeys(required, True)
        mapped = [name for file in (self, *getattr(self, table), *self.people) for name in file.columns]
        for name in _others(mapped, [*standard, *wanted]):
            # A slip such as `destinaton` would otherwise leave the real column unread.
            if nearest := difflib.get_close_matches(name.lower(), standard, 1, 0.82):
                raise InputError(f"columns: nothing reads '{name}'. Did you mean '{nearest[0]}'?")
            wanted[name] = False
        made = ("los", "destination") if table == "stays" else ("id", "time", "entry", "exit", "died")
        return {name: needed for name, needed in wanted.items() if name not in made}

    def _open(
        self,
        files: Sequence[DataFile],
        names: Sequence[str],
        further: Collection[str],
        everything: bool = False,
    ) -> list[OpenFile]:
        resolved = [file.replace(file=str(Path(file.file).resolve())) for file in files]
        for file, same in zip(files, resolved, strict=True):
            if resolved.count(same) > 1:
                raise InputError(f"{file.file} is named twice, which would double its rows. Name it once.")
        # What is mapped for other files is looked for too, to tell a misspelt name from one elsewhere.
        further = [*further, *_others(self.columns, [*names, *further])]
        return [file.open(names, further, self, everything) for file in files]

    def read(
        self,
        table: str,
        required: Sequence[str] = (),
        optional: Sequence[str] = (),
        covariates: Sequence[str] = (),
    ) -> dict[str, Rows]:
        """`table` (stays, events or measurements) and any `people`, with these further columns.

        `covariates` are those of them that cannot be the measurements' marker.
        """
        files: Sequence[DataFile] = getattr(self, table)
        for name in ("stays", "events", "measurements", *(["people"] if table == "stays" else [])):
            if name != table and getattr(self, name):
                raise InputError(
                    f"data.{name}: this fit reads no such table. Name its files in data.{table}."
                )
        if not files:
            raise InputError(f"'data.{table}' is missing. Add it, with a `file`.")
        wanted, window = self._wanted(table, required, optional), Window(self.start, self.end)
        if table == "stays":
            stays = self._open(files, STAY_COLUMNS, wanted)
            check_shared(self, stays)
            return {table: stays_of(Stack(stays), wanted, window)}
        records = self._open(files, RECORD_COLUMNS, wanted, everything=table == "measurements")
        # A long file of measurements usually carries each person's fate in every row.
        about = self.people or (files if table == "measurements" else ())
        people = self._open(about, PERSON_COLUMNS, [*wanted, *(RECORD_COLUMNS if about is files else ())])
        check_shared(self, [*records, *people])
        # Where nothing names the marker, it is one of the measurements' other columns.
        if table == "measurements" and not any(name in records[0] for name in _others(wanted, covariates)):
            taken = [*RECORD_COLUMNS, *PERSON_COLUMNS, *wanted, *people[0].sources.values()]
            others = _others(records[0].sources, taken)
            numeric = [name for name in others if records[0].cells(name).holds_numbers()]
            wanted |= dict.fromkeys(others if len(others) == 1 else numeric, False)
        if about is files and not any(name in people[0] for name in ("exit", "died", "death")):
            people[0].need("exit", ", or add --people FILE")
        register = Register(Stack(people)) if people else None
        kinds = [(file.kind, Path(file.file).name.split(".")[0]) for file in self.events]
        return Cohort(table, Stack(records), register, window).tables(wanted, kinds)


def _others(names: Iterable[str], known: Sequence[str]) -> list[str]:
    return [name for name in names if key(name) not in map(key, known)]
