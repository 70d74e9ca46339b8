"""From a user's tables to checked contacts, sorted by person and time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from estimators.core.formulas import complete_rows
from estimators.core.tables import People, Table, TableError, is_whole
from estimators.mmmpp.enrolment import EnrolmentGaps, read_enrolment, with_later_deaths
from estimators.mmmpp.mark_values import POSITIVE, MarkValues, read_marks_of
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel, Recorded, Ties

FEW_TIES = 2
"""Assumed: so few ties are coincidences, and more are the lines of one claim."""


@dataclass(frozen=True)
class ContactRecords:
    """Contacts, and the follow-up (`entry`, `exit`] of each of `people`."""

    people: People
    origin: Array
    """When the covariates were as the people table gives them."""
    entry: Array
    exit: Array
    died: Array
    gaps: EnrolmentGaps
    person: Array
    time: Array
    marks: dict[str, MarkValues]
    recorded: Recorded
    ties: Ties = "keep"
    changes: Table | None = None
    left_out: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def dated(self) -> bool:
        """Whether times are days, each with or without contact."""
        return self.recorded == "contact_days"

    @cached_property
    def counted(self) -> Array:
        """Whether each contact's rate counts. That of an index event, which opens a period, does not."""
        counted: Array = self.time > self.entry[self.person]
        if len(self.gaps):
            counted &= self.gaps.containing(self.person, self.time) < 0
        return counted

    def counts(self) -> Array:
        """Each person's number of counted contacts."""
        return np.bincount(self.person[self.counted], minlength=len(self.people))

    def exposure(self) -> Array:
        """The time in which each person's contacts were seen."""
        unseen = np.bincount(self.gaps.person, self.gaps.end - self.gaps.start, len(self.people))
        return np.asarray(self.exit - self.entry - unseen)

    def of_contacts(self, rows: Array) -> "ContactRecords":
        """Everyone, with only these contacts."""
        marks = {name: values.take(rows) for name, values in self.marks.items()}
        return replace(self, person=self.person[rows], time=self.time[rows], marks=marks)

    def where(self, kept: Array) -> "ContactRecords":
        """The people to keep, with their contacts."""
        if kept.all():
            return self
        theirs = self.of_contacts(kept[self.person])
        return replace(
            theirs,
            people=self.people.where(kept),
            origin=self.origin[kept],
            entry=self.entry[kept],
            exit=self.exit[kept],
            died=self.died[kept],
            gaps=self.gaps.of_people(kept),
            person=(np.cumsum(kept, dtype=np.int32) - 1)[theirs.person],
            changes=self.changes and self.changes.where(kept[self.people.locate(self.changes)]),
        )

    def until(self, times: Array) -> "ContactRecords":
        """What was known of each person at a time within their follow-up, when they were alive."""
        earlier = self.of_contacts(self.time <= times[self.person])
        exit = np.maximum(self.entry, times)
        gaps = self.gaps.within(self.entry, exit)
        return replace(earlier, exit=exit, died=np.zeros_like(self.died), gaps=gaps)

    def noting(self, *notes: str, left_out: Mapping[str, int] | None = None) -> "ContactRecords":
        """The same, with more to tell the user."""
        return replace(self, notes=(*self.notes, *notes), left_out=self.left_out | dict(left_out or {}))


def _people_in(events: Table, columns: Sequence[str]) -> pd.DataFrame:
    """Without a people table, the events carry the covariates."""
    if not len(events):
        raise TableError("events", "there are no rows.", "Give a row for each contact.")
    events.refuse(events.column("id").isna(), "'id' is empty.", "Fill it in, or remove the row.", key="id")
    people = pd.DataFrame({name: events.column(name) for name in ["id", *columns]}).drop_duplicates()
    problem = "this 'id' has covariates that differ between rows."
    Table("events", people).refuse(people["id"].duplicated(), problem, "Give them in a people table.")
    return people.drop(columns=["entry", "exit", "died"], errors="ignore")


def _refuse_unfollowed(events: Table, records: ContactRecords) -> None:
    """Refuse events, still in the table's order, that lie outside follow-up or within a gap."""
    person = records.person
    time = records.time
    outside = (time < records.entry[person]) | (time > records.exit[person])
    if len(records.gaps):
        gap = records.gaps.containing(person, time)
        outside |= (gap >= 0) & (time < records.gaps.end[gap])
    remedy = "Remove the row, or correct entry and exit in people."
    events.refuse(outside, "this person has an event outside its follow-up.", remedy, key="time")


def _in_order(records: ContactRecords) -> ContactRecords:
    step = np.diff(records.person)
    if np.all((step > 0) | (step == 0) & (records.time[1:] >= records.time[:-1])):
        return records
    return records.of_contacts(np.lexsort((records.time, records.person)))


def _with_ties_settled(records: ContactRecords, ties: Ties | None) -> ContactRecords:
    """Lines of one person and time make one contact, unless exact ties are to be kept."""
    tied = (records.person[1:] == records.person[:-1]) & (records.time[1:] == records.time[:-1])
    if records.dated or (ties is None and tied.sum() > FEW_TIES):
        ties = "merge"
    records = replace(records, ties=ties or "keep")
    if not tied.any():
        return records
    if records.ties == "keep":
        return records.noting(f"Waits of zero, kept as they are: {tied.sum():,}.")
    firsts = np.flatnonzero(np.append(True, ~tied))
    marks = {name: values.merged(firsts) for name, values in records.marks.items()}
    merged = replace(records, person=records.person[firsts], time=records.time[firsts], marks=marks)
    contacts = "contact days" if records.dated else "contacts"
    return merged.noting(f"{len(records.time):,} lines make {len(firsts):,} {contacts}.")


def _without_impossible_marks(records: ContactRecords) -> ContactRecords:
    for name, values in records.marks.items():
        impossible = values.impossible()
        if impossible.any():
            sign = "zero or less" if values.family in POSITIVE else "less than zero"
            reason = f"values of '{name}' that net to {sign} (their contacts count)"
            marks = records.marks | {name: replace(values, y=np.where(impossible, np.nan, values.y))}
            records = replace(records, marks=marks).noting(left_out={reason: int(impossible.sum())})
    return records


def _from_first_event_to_last(records: ContactRecords) -> ContactRecords:
    """Follow-up as in equation (1) of the paper, which leaves out the people without an event."""
    has_event = np.bincount(records.person, minlength=len(records.people)) > 0
    records = records.where(has_event)
    bounds = np.searchsorted(records.person, np.arange(len(records.people) + 1))
    entry = records.time[bounds[:-1]]
    exit = records.time[bounds[1:] - 1]
    records = replace(
        records,
        origin=entry if records.people.exit is None else records.origin,
        entry=entry,
        exit=exit,
        died=np.zeros_like(records.died),
        gaps=records.gaps.within(entry, exit),
    )
    note = (
        "Without follow-up dates, each person is followed from their first event to their last, as in "
        "equation (1) of the paper. That overstates low rates: give entry and exit if you have them."
    )
    return records.noting(note, left_out={"people without an event": int(np.sum(~has_event))})


def _without_contacts_at_death(records: ContactRecords) -> ContactRecords:
    """Death itself prompts these. A state that fitted them would have no bound on its likelihood."""
    if not records.died.any():
        return records
    at_death = records.died[records.person] & (records.time == records.exit[records.person])
    if records.dated:
        # A day can hold both a contact and a death, unless it is the unseen end of a gap.
        at_death &= records.gaps.containing(records.person, records.time) >= 0
    left_out = {"events at the very moment of death": int(at_death.sum())}
    return records.of_contacts(~at_death).noting(left_out=left_out) if at_death.any() else records


def _joined(
    events: Table,
    people: pd.DataFrame,
    marks: Mapping[str, MarkValues],
    recorded: Recorded | None,
    deaths: bool,
) -> ContactRecords:
    """The events, in the table's own order, with their people's follow-up."""
    time = events.numbers("time")
    persons, gaps = read_enrolment(people)
    notes = []
    if deaths:
        persons, gaps, later_deaths = with_later_deaths(persons, gaps)
        if later_deaths:
            notes.append(
                f"Deaths after the end of enrolment count ({later_deaths:,}), "
                "and so does the time that others lived after theirs."
            )
    if len(gaps):
        notes.append(f"Gaps in enrolment, through which the states go on unseen: {len(gaps):,}.")
    entry = persons.entry
    exit = entry if persons.exit is None else persons.exit
    recorded = recorded or ("contact_days" if is_whole(time) else "exact")
    if recorded == "contact_days":
        time = np.ceil(time)
        entry = np.ceil(entry)
        exit = np.ceil(exit)
        gaps = EnrolmentGaps(gaps.person, np.ceil(gaps.start), np.ceil(gaps.end)).within(entry, exit)
    person = persons.locate(events).astype(np.int32)
    died = persons.died & deaths
    records = ContactRecords(persons, entry, entry, exit, died, gaps, person, time, dict(marks), recorded)
    return records.noting(*notes)


def read_records(
    events: Table,
    people: pd.DataFrame | None,
    changes: pd.DataFrame | None,
    marks: Mapping[str, MarkValues],
    columns: Sequence[str],
    *,
    recorded: Recorded | None,
    ties: Ties | None,
    quiet_time: bool,
    deaths: bool,
) -> ContactRecords:
    """Check the tables, sort and merge their lines, and settle each person's time at risk."""
    people = _people_in(events, columns) if people is None else people
    records = _joined(events, people, marks, recorded, deaths and quiet_time)
    has_follow_up = records.people.exit is not None
    if has_follow_up:
        _refuse_unfollowed(events, records)
    if changes is not None and len(changes):
        for name in changes.columns.drop("time", errors="ignore"):
            records.people.table.column(name)
        records = replace(records, changes=Table("changes", changes))
    records = _without_impossible_marks(_with_ties_settled(_in_order(records), ties))
    if not (has_follow_up and quiet_time):
        records = _from_first_event_to_last(records)
    if records.people.died.any() and not records.died.any():
        records = records.noting("A death is treated as the mere end of follow-up.")
    records = _without_contacts_at_death(records)
    complete = complete_rows(records.people.table, columns) if len(records.people) else np.ones(0, bool)
    return records.where(complete).noting(
        left_out={"people with a missing covariate": int(np.sum(~complete))}
    )


def records_under(
    model: CohortModel,
    events: pd.DataFrame,
    people: pd.DataFrame | None,
    changes: pd.DataFrame | None = None,
    quiet_time: bool = True,
) -> ContactRecords:
    """The tables, read by a model's conventions."""
    table = Table("events", events)
    return read_records(
        table,
        people,
        changes,
        read_marks_of(model.marks, table),
        model.columns(),
        recorded=model.recorded,
        ties=model.ties,
        quiet_time=quiet_time,
        deaths=bool(model.death),
    )
