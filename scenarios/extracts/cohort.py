"""`people` with their `events` or `measurements`, on one clock."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from scenarios.extracts import clashes
from scenarios.extracts.follow_up import AFTER_A_GAP, FollowUp, follow_up_of
from scenarios.extracts.names import ALIVE
from scenarios.extracts.records import Records
from scenarios.extracts.repeated_claims import screen_repeated_claims
from scenarios.extracts.request import Request, age_at
from scenarios.extracts.screen import Screen
from scenarios.extracts.units import Scale, scale_of
from scenarios.files.reading import no_such_column
from scenarios.files.stack import ColumnType, Rows, coded, stack_labels
from scenarios.files.times import as_date, day_number
from sim.core.clock import DAYS_IN, YEAR, Clock
from sim.core.errors import Option
from sim.core.spec import Array

TYPES: dict[str, ColumnType] = {"kind": "label", "code": "text", "cost": "number"}
Kinds = Sequence[tuple[str | None, str]]
"""For each file of events: the kind that is stated for it, and its name."""


class CohortReader:
    """Joins records to people, screens both, and leaves out dated records that follow-up does not cover."""

    def __init__(self, records: Records, request: Request, kinds: Kinds) -> None:
        self.records = records
        self.register = records.register
        self.request = request
        self.kinds = kinds
        self.dated = records.bounds.dated
        self.is_events = records.table == "events"
        self.one_file = self._is_one_file()
        if self.register and not self.dated and not self.one_file:
            self.register.refuse_repeats()
        self.screen = Screen(records.stack)
        self.follow_up = follow_up_of(records, self.screen, request.abilities.several_periods)
        self.scale = (
            Scale("day") if self.dated else scale_of(records, self.follow_up, request.abilities.own_unit)
        )
        self.of_records: dict[str, Any] = {}
        self.of_people: dict[str, Any] = {}

    def _is_one_file(self) -> bool:
        """Whether the records' rows are also the people's."""
        theirs = self.register.stack.files if self.register else ()
        ours = self.records.stack.files
        return [(file.file, file.header) for file in theirs] == [(file.file, file.header) for file in ours]

    def _followed(self) -> tuple[Array, Array]:
        """Which people and which records to keep."""
        records, follow_up, table = self.records, self.follow_up, self.records.table
        people, keep = np.ones(len(records.people), bool), np.ones(len(records.time), bool)
        excluded = self.register.excluded() if self.register else []
        if len(excluded):
            people = ~records.people.isin(excluded)
            keep = records.stack.leave_out(
                records.ids.isin(excluded), f"{table} of people who do not meet the filter"
            )
        if self.dated:
            keep &= records.stack.leave_out(keep & np.isnan(records.time), f"{table} without a date")
        if follow_up is None:
            return people, keep
        entry, exit = follow_up.entry, follow_up.exit
        people &= records.account.leave_out(people & np.isnan(entry), "people with no follow-up")
        if not self.request.abilities.several_periods:
            records.account.leave_out(people & (follow_up.death > exit), "deaths after the end of follow-up")
        for reason, rows in self._not_followed(follow_up, people):
            keep &= records.stack.leave_out(keep & rows, f"{table} {reason}")
        return people, keep

    def _not_followed(self, follow_up: FollowUp, people: Array) -> Iterator[tuple[str, Array]]:
        """Each way for a record to lie outside follow-up, and the records that do."""
        records, time = self.records, self.records.time
        # Where times are numbers and nothing was cut off, such a record is a slip: the estimator refuses it.
        is_expected = self.dated or self.request.window.stated or AFTER_A_GAP in records.account.left_out
        if is_expected:
            yield "dated after death", time > records.of_their_person(follow_up.death)
        yield "of people with no follow-up", records.of_their_person(people) == 0
        # A measurement from before entry still tells of the marker.
        if is_expected and self.is_events:
            yield "outside follow-up", time < records.of_their_person(follow_up.entry)
        if is_expected:
            yield "outside follow-up", time > records.of_their_person(follow_up.exit)
        yield "in a gap in follow-up", follow_up.in_a_gap(records)

    def _kinds(self) -> pd.Categorical:
        """Each file's stated kind, or else its column, or else its name."""
        parts = []
        for file, (stated, name) in zip(self.records.stack.files, self.kinds, strict=True):
            if "kind" in file and not stated:
                parts.append(file.cells("kind").labels())
            else:
                parts.append(pd.Categorical.from_codes(np.zeros(len(file.lines), np.int8), [stated or name]))
        return stack_labels(parts, merge=True)

    def _record_column(self, name: str) -> Any:
        stack = self.records.stack
        if name in TYPES or self.is_events or name in self.request.covariates:
            return stack.column(name, TYPES.get(name, "any"))
        # A marker is never a label, and its "<0.5" is no open-ended group.
        cells = next(file for file in stack.files if name in file).cells(name)
        if cells.holds_numbers() or not cells.mostly_numbers():
            return stack.column(name, "any")
        return stack.column(name, "number or bound" if self.request.abilities.detection_limits else "number")

    def _varies_within_people(self, values: Any) -> bool:
        return bool(pd.Series(values).groupby(self.records.person).nunique().max() > 1)

    def _age_from_birth(self, people: Array) -> Array:
        assert self.register
        if self.follow_up is None:
            days = np.full(len(people), np.nanmin(self.records.time))
        else:
            days = self.follow_up.entry if self.is_events else self.follow_up.origin
        days = np.where(people, days, np.nan)
        return age_at(days, self.dated, self.register.birth(), self.register.stack, self.register.index)

    def _age_at_entry(self, age: Any) -> Any:
        """An age in the files is that at the files' entry, which the window may have moved."""
        if not self.is_events or self.follow_up is None or age.dtype.kind != "f":
            return age
        moved = np.nan_to_num(self.follow_up.entry - self.follow_up.origin)
        if not moved.any():
            return age
        if self.scale.unit not in DAYS_IN:
            problem = (
                f"{Option('start')} moves some entries, and 'age' cannot follow without the unit of time."
            )
            raise self.records.account.error(problem, f"Give {Option('time_unit')}.", "age")
        self.records.account.warnings.append(
            f"'age' is taken as the age at entry, and is moved on for the {np.count_nonzero(moved):,} people "
            "who entered before their follow-up starts."
        )
        return age + moved * self.scale.factor * DAYS_IN[self.scale.unit] / YEAR

    def _read_column(self, name: str, required: bool, people: Array) -> None:
        """A mark or a covariate, of the records and of the people: each from the files that have it."""
        stack, register = self.records.stack, self.register
        if (
            name == "kind"
            and self.is_events
            and (len(self.kinds) > 1 or name not in stack or self.kinds[0][0])
        ):
            self.of_records[name] = self._kinds()
            return
        if name == "cause" and register and name in register.stack:
            causes = register.covariate(name, labels=True)
            self.of_people[name] = causes.remove_categories(causes.categories.intersection(["0", *ALIVE]))
            return
        if name in stack:
            self.of_records[name] = self._record_column(name)
        # A person's total cost is no covariate: it tells of the future.
        if register and name in register.stack and (required or name not in TYPES):
            if self.one_file and self._varies_within_people(self.of_records[name]):
                return
            if self.one_file:
                del self.of_records[name]
            values = register.covariate(name)
            self.of_people[name] = self._age_at_entry(values) if name.casefold() == "age" else values
        elif register and name.casefold() == "age" and "birth" in register.stack and (self.dated or required):
            self.of_people[name] = self._age_from_birth(people)
        elif required and name not in self.of_records:
            files = [*stack.files, *(register.stack.files if register else ())]
            raise no_such_column(name, files, f"Name yours with {Option('columns', f'{name}=YOURS')}.")

    def _screened_records(self, keep: Array) -> Array:
        records, screen = self.records, self.screen

        def kept(values: Array) -> Array:
            return values if keep.all() else np.where(keep, values, np.nan)

        if self.follow_up is None:
            screen.far_dates(kept(records.time), "time", dated=self.dated)
        if self.is_events:
            screen.busiest_ids(records.person, records.counts(), "id")
        for name, values in self.of_records.items():
            if values.dtype.kind == "f" and self.is_events:
                # A negative amount reverses another, and is the fit's to net.
                screen.sizes(kept(np.maximum(values, 0)), name, heavy_tail=True)
            elif values.dtype.kind == "f":
                screen.measures(kept(values), name, heavy_tail=name in self.request.covariates)
        if self.is_events and "cost" in self.of_records and not self.scale.step:
            screen_repeated_claims(screen, records, self.of_records | {"cost": kept(self.of_records["cost"])})
        return np.asarray(keep & screen.settle())

    def _screened_people(self, people: Array) -> Array:
        records, follow_up = self.records, self.follow_up
        clashes.check_unread_columns(records, follow_up)
        if not (follow_up or self.register):
            return people
        screen = Screen(records.account, records.first_rows())
        if follow_up and self.register and self.register.gives("exit"):
            screen.follow_up(
                np.where(people, follow_up.exit - follow_up.entry, np.nan), follow_up.exit, dated=self.dated
            )
        for name, values in self.of_people.items():
            if values.dtype.kind == "f":
                screen.measures(np.where(people, values, np.nan), name)
        people = people & screen.settle()
        if follow_up:
            periods = follow_up.periods[people[follow_up.periods["person"]]]
            follow_up = FollowUp(periods, follow_up.origin, follow_up.death)
            if not self.dated:
                clashes.check_one_unit(records, follow_up, screen)
            if self.request.abilities.counts_contacts and not self.scale.step:
                clashes.check_records_span(records, follow_up, screen)
        return people

    def _clock(self) -> tuple[Clock, Array]:
        """The fit's clock, and each person's time 0 in the files' own time."""
        records, follow_up = self.records, self.follow_up
        if not self.dated:
            return Clock(unit=self.scale.unit), np.zeros(len(records.people))
        if not self.is_events and follow_up:
            return Clock(unit="year", since_entry=True), follow_up.origin
        if np.isfinite(records.bounds.start):
            first = as_date(records.bounds.start)
        else:
            # A new year's day, since the earliest date itself is some individual's.
            has_periods = follow_up is not None and len(follow_up.periods) > 0
            earliest = (
                follow_up.periods["entry"].min() if follow_up and has_periods else np.nanmin(records.time)
            )
            first = as_date(earliest).replace(month=1, day=1)
        return Clock(unit="day", origin=first), np.full(len(records.people), day_number(first))

    def _record_rows(self, keep: Array, clock: Clock, origin: Array) -> Rows:
        records = self.records
        if clock.since_entry:
            # An unknown id gets any origin: the estimator will refuse it.
            time = (records.time - np.append(origin, 0)[records.person]) / YEAR
        else:
            time = records.time - origin[0] if self.dated else self.scale.events(records.time)
        compact = ["id", "kind", "code", *coded(self.of_records)]
        columns = {"id": records.ids, "time": time, **self.of_records}
        # Nothing else may hold a large column while the rows that are left out are taken from it.
        del time, records.time, records.ids, self.of_records
        return records.stack.rows(columns, clock, keep, compact=compact)

    def _people_rows(self, people: Array, clock: Clock, origin: Array) -> Rows:
        records, follow_up = self.records, self.follow_up
        person = follow_up.periods["person"].to_numpy() if follow_up else np.arange(len(people))
        columns: dict[str, Any] = {"id": records.people.array[person]}
        if follow_up:
            unit = YEAR if clock.since_entry else 1
            entry, exit = follow_up.periods["entry"].to_numpy(), follow_up.periods["exit"].to_numpy()
            death = follow_up.death[person]
            columns["entry"] = self.scale.bounds(entry - origin[person]) / unit
            columns["exit"] = self.scale.exits(exit - origin[person]) / unit
            columns["died"] = (death == exit).astype(int)
            if clock.since_entry and self.request.abilities.entry_dates:
                columns["entered"] = pd.to_datetime(origin[person], unit="D").to_numpy()
            if self.request.abilities.several_periods:
                seen = np.where(death <= records.bounds.end, death, np.nan)
                columns["death"] = self.scale.exits(seen - origin[person]) / unit
        columns |= {name: values[person] for name, values in self.of_people.items()}
        if follow_up and self.register and "cause" in self.of_people:
            # A cause belongs to the files' own exit, which the window may have cut off.
            cut_off = self.register.last_exits()[person] > exit
            columns["cause"] = pd.Series(columns["cause"]).mask(cut_off).array
            if "died" not in self.register.stack and "death" not in self.register.stack:
                del columns["died"]
        index = records.first_rows()[person]
        return records.account.rows(
            columns, clock, people[person], index=index, compact=coded(self.of_people)
        )

    def tables(self) -> dict[str, Rows]:
        """The records and, if anything is known of them, the people."""
        records = self.records
        followed, keep = self._followed()
        for name, required in self.request.wanted.items():
            self._read_column(name, required, followed)
            records.stack.release(name)
        records.stack.release()
        keep = self._screened_records(keep)
        people = self._screened_people(followed)
        if (people != followed).any():
            theirs = keep & (records.of_their_person(people) == 0)
            keep &= records.stack.leave_out(theirs, f"{records.table} of people in suspect rows")
        clock, origin = self._clock()
        tables = {records.table: self._record_rows(keep, clock, origin)}
        if self.register or self.follow_up:
            tables["people"] = self._people_rows(people, clock, origin)
        return tables
