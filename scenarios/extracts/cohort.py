"""`people` with their `events` or `measurements`, on one clock."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from scenarios.extracts.people import Register
from scenarios.extracts.window import Window, age_at, spell
from scenarios.files.dates import YEAR, as_date, day_number
from scenarios.files.stack import ColumnType, Rows, Stack, coded, stack_labels
from sim.core.clock import Clock
from sim.core.errors import InputError, suggest
from sim.core.spec import Array

RECORD_COLUMNS = ("id", "time")
SERIAL_DATES = (20_000, 60_000)
TYPES: dict[str, ColumnType] = {"kind": "label", "code": "text", "cost": "number"}


@dataclass(frozen=True)
class _FollowUp:
    """Each person's, in the files' own time. `origin` is where a person's own clock starts."""

    origin: Array
    entry: Array
    exit: Array
    death: Array


@dataclass
class Cohort:
    """Joins records to people. In dated files, it also leaves out what follow-up does not cover."""

    table: str
    records: Stack
    register: Register | None
    window: Window

    def __post_init__(self) -> None:
        for name in RECORD_COLUMNS:
            self.records.need(name)
        self.ids: pd.Categorical = self.records.column("id", "id")
        self.records.refuse(self.ids.isna(), "'id' is empty. Fill it in, or remove the row.")
        times = self.records.times("time")
        self.time = times.days
        if np.isnan(self.time).all():
            raise InputError(f"{self.records.place(())}: 'time' is empty in every row. Fill it in.")
        others = self.register.times if self.register else {}
        self.dated, self.start, self.end = self.window.on_clock({"'time'": times, **others})
        self.people = self.register.ids if self.register else self.ids.categories
        if not self.register and len(self.people) == len(self.ids) > 20:
            raise InputError(
                f"{self.records.place(())}: no two rows share an 'id', so it numbers the rows and not the "
                "people. Name the right column with --column id=YOURS."
            )

    @cached_property
    def person(self) -> Array:
        """Each record's position among the people; -1 for an unknown id."""
        return np.asarray(self.people.get_indexer(self.ids.categories)[self.ids.codes])

    def _one_file(self) -> bool:
        """Whether the records' rows are also the people's."""
        theirs = self.register.stack.files if self.register else ()
        return [(f.file, f.header) for f in theirs] == [(f.file, f.header) for f in self.records.files]

    def _refuse_stray(self, days: Array, bound: str) -> None:
        """Where the extreme date stands in for a `bound`, one mistyped year would stretch all follow-up."""
        low, high = np.nanquantile(days, [0.01, 0.99])
        self.records.refuse(
            (days > high + max(high - low, YEAR)) & self.dated,
            f"the date is far from the rest, and would set the {bound} of follow-up. Correct it, or give "
            f"--{bound}.",
        )

    def _first_entries(self, entry: Array) -> Array:
        """Where follow-up starts for people whose rows do not say."""
        if np.isfinite(self.start):
            return np.where(np.isnan(entry), self.start, entry)
        if not np.isnan(entry).all():
            return entry
        if not self.dated:
            if SERIAL_DATES[0] < np.nanmin(self.time) <= np.nanmax(self.time) < SERIAL_DATES[1]:
                raise InputError(
                    f"{self.records.place(())}: 'time' looks like a spreadsheet's dates saved as numbers, "
                    "and follow-up would start at 0. Save them as dates, or give --start."
                )
            return np.zeros(len(entry))
        if self.table == "measurements":
            known = self.person >= 0
            np.fmin.at(entry, self.person[known], self.time[known])
            return entry
        first = np.nanmin(self.time)
        self._refuse_stray(-self.time, "start")
        self.records.warnings.append(
            f"The files give no start of follow-up, so everyone counts as followed from "
            f"{spell(first, True)}, the first date in them. Give --start, or a column 'entry'."
        )
        return np.full(len(entry), first)

    def _follow_up(self) -> _FollowUp | None:
        register = self.register
        stated = register and any(not np.isnan(times.days).all() for times in register.times.values())
        blank = (np.full(len(self.people), np.nan) for _ in range(3))
        given, exit, death = register.follow_up() if register else blank
        if not stated and self.window == Window():
            return None
        origin = self._first_entries(given.copy())
        if register and self.dated and "birth" in register.stack and np.isnan(given).any():
            born = np.isnan(given) & ~np.isnan(origin) & (self.table == "events")
            origin = np.where(born, np.fmax(origin, register.birth()), origin)
        exit = np.fmin(exit, self.end)
        if (unended := np.isinf(exit) & np.isnan(death)).any():
            if register and not self.dated:
                register.stack.need("exit", ", or give --end")
                where = register.stack.place(register.index[unended])
                raise InputError(f"{where}: 'exit' is empty. Fill it in, or give --end.")
            self._refuse_stray(self.time, "end")
            last = max(
                np.max(days[np.isfinite(days)], initial=-np.inf) for days in (self.time, given, exit, death)
            )
            self.records.warnings.append(
                f"{unended.sum():,} people have no end of follow-up, and count as followed to "
                f"{spell(last, self.dated)}, the last date in the files. Give --end, or a column 'exit'."
            )
            exit = np.where(unended, last, exit)
        return _FollowUp(origin, np.maximum(origin, self.start), np.fmin(exit, death), death)

    def _covered(self, follow_up: _FollowUp | None) -> tuple[Array, Array]:
        """Which people and which records to keep. A record of an unknown id is the estimator's to refuse."""
        records, name = self.records, self.table
        people, keep = np.ones(len(self.people), bool), np.ones(len(self.time), bool)
        account = self.register.stack if self.register else records
        if self.register and len(excluded := self.register.excluded()):
            people = ~self.people.isin(excluded)
            keep = records.leave_out(self.ids.isin(excluded), f"{name} of people who do not meet the filter")
        if self.dated:
            keep &= records.leave_out(keep & np.isnan(self.time), f"{name} without a date")
        if follow_up is None or not (self.dated or self.window != Window()):
            return people, keep

        def theirs(values: Array) -> Array:
            return np.asarray(np.append(values, np.nan)[self.person])

        people &= account.leave_out(people & ~(follow_up.entry <= follow_up.exit), "people with no follow-up")
        account.leave_out(people & (follow_up.death > follow_up.exit), "deaths after the end of follow-up")
        # A measurement from before entry still tells of the marker.
        early = (self.time < theirs(follow_up.entry)) & (name == "events")
        for rows, reason in (
            (self.time > theirs(follow_up.death), "dated after death"),
            (theirs(people) == 0, "of people with no follow-up"),
            (early | (self.time > theirs(follow_up.exit)), "outside follow-up"),
        ):
            keep &= records.leave_out(keep & rows, f"{name} {reason}")
        return people, keep

    def _further(
        self, wanted: Mapping[str, bool], follow_up: _FollowUp | None, kept: Array
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Marks and covariates, of the records and of the people: each from the files that have it."""
        register, of_records, of_people, same = self.register, {}, {}, self._one_file()
        for name, required in wanted.items():
            if name in self.records:
                of_records[name] = self.records.column(name, TYPES.get(name, "any"))
            # A person's total cost is no covariate: it tells of the future.
            if register and name in register.stack and (required or name not in TYPES):
                if same and pd.Series(of_records[name]).groupby(self.person).nunique().max() > 1:
                    continue
                of_people[name] = register.covariate(name)
                if same:
                    del of_records[name]
            elif (
                register
                and name.casefold() == "age"
                and "birth" in register.stack
                and (self.dated or required)
            ):
                at = follow_up.origin if follow_up else np.full(len(kept), np.nanmin(self.time))
                at = follow_up.entry if follow_up and self.table == "events" else at
                days = np.where(kept, at, np.nan)
                of_people[name] = age_at(days, register.birth(), self.dated, register.stack, register.index)
            elif required and name not in of_records:
                files = [*self.records.files, *(register.stack.files if register else ())]
                header = [column for file in files for column in file.header if column]
                raise InputError(
                    f"{', '.join(dict.fromkeys(file.file for file in files))}: there is no column '{name}'. "
                    f"{suggest(name, header)} Name yours with --column {name}=YOURS."
                )
        return of_records, of_people

    def _kinds(self, kinds: Sequence[tuple[str | None, str]]) -> pd.Categorical:
        """Each file's stated kind, or else its column, or else its name."""
        return stack_labels(
            [
                file.cells("kind").labels()
                if "kind" in file and not stated
                else pd.Categorical.from_codes(np.zeros(len(file.lines), np.int8), [stated or name])
                for file, (stated, name) in zip(self.records.files, kinds, strict=True)
            ],
            merge=True,
        )

    def _clock(self, follow_up: _FollowUp | None) -> tuple[Array, float, datetime.date | None]:
        """Each person's time 0, the unit in days, and the date of time 0 if everyone shares it."""
        if self.dated and self.table == "measurements" and follow_up:
            return follow_up.origin, YEAR, None
        if not self.dated:
            return np.zeros(len(self.people)), 1, None
        if np.isfinite(self.start):
            first = as_date(self.start)
        else:
            # A new year's day, since the earliest date itself is some individual's.
            first = as_date(np.nanmin(follow_up.entry if follow_up else self.time)).replace(month=1, day=1)
        return np.full(len(self.people), day_number(first)), 1, first

    def tables(self, wanted: Mapping[str, bool], kinds: Sequence[tuple[str | None, str]]) -> dict[str, Rows]:
        """The tables, with the `wanted` columns, each of which is required or not."""
        register, events = self.register, self.table == "events"
        if register and not self.dated and not self._one_file():
            register.refuse_repeats()
        follow_up = self._follow_up()
        people, keep = self._covered(follow_up)
        by_file = (
            events and "kind" in wanted and (len(kinds) > 1 or "kind" not in self.records or kinds[0][0])
        )
        of_records, of_people = self._further(
            {name: required for name, required in wanted.items() if not (by_file and name == "kind")},
            follow_up,
            people,
        )
        if by_file:
            of_records["kind"] = self._kinds(kinds)
        origin, unit, first_day = self._clock(follow_up)
        time = self.time - origin[0] if first_day else self.time
        if unit == YEAR:
            # An unknown id gets any origin: the estimator will refuse it.
            time = (time - np.append(origin, 0)[self.person]) / unit
        columns = {"id": self.ids, "time": time, **of_records}
        tables = {
            self.table: self.records.rows(columns, keep, compact=["id", "kind", "code", *coded(of_records)])
        }
        if register or follow_up:
            columns = {"id": self.people.array}
            if follow_up:
                columns["entry"], columns["exit"] = (
                    (days - origin) / unit for days in (follow_up.entry, follow_up.exit)
                )
                columns["died"] = (follow_up.death == follow_up.exit).astype(int)
            stack = register.stack if register else self.records
            index = register.index if register else stack.index[np.unique(self.person, return_index=True)[1]]
            tables["people"] = stack.rows(columns | of_people, people, index=index, compact=coded(of_people))
        clock = Clock(unit="year", since_entry=True) if unit == YEAR else Clock.parse(first_day or {})
        return {name: replace(rows, clock=clock) for name, rows in tables.items()}
