"""From a user's tables to checked contacts, sorted by person and time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from estimators.core.formulas import complete_rows
from estimators.core.tables import People, Table, TableError, is_whole
from sim.core.spec import Array
from sim.core.terms import labels
from sim.models.claims.cohort import Recorded, Ties
from sim.models.claims.marks import AMOUNTS, COUNTS

# Assumed: so few ties are coincidences, and more are the lines of one claim.
FEW_TIES = 2
MAX_LEVELS = 100
POSITIVE = ("gamma", "lognormal")


@dataclass(frozen=True)
class Values:
    """A mark at each contact, NaN where it is missing. A categorical one holds positions in `levels`."""

    family: str
    y: Array
    levels: tuple[str, ...] = ()

    def supported(self) -> Array:
        """Where the family can give the value."""
        y = self.y
        if self.family in POSITIVE:
            return np.asarray(y > 0)
        if self.family == "bernoulli":
            return np.asarray((y == 0) | (y == 1))
        if self.family in COUNTS:
            return np.asarray((y >= 0) & (y == np.floor(y)))
        return np.asarray(y >= 0 if self.family in AMOUNTS else ~np.isnan(y))

    def merged(self, firsts: Array) -> "Values":
        """One value for each run of lines: amounts add, readings average, and the rarest level stands."""
        if self.family in ("bernoulli", "categorical"):
            return replace(self, y=np.fmax.reduceat(self.y, firsts))
        known = np.add.reduceat(~np.isnan(self.y), firsts)
        total = np.add.reduceat(np.nan_to_num(self.y), firsts)
        if (self.y < 0).any():
            # A payment and its reversal must leave zero, not a rounding error.
            total[np.abs(total) < 1e-12 * np.add.reduceat(np.abs(np.nan_to_num(self.y)), firsts)] = 0
        return replace(self, y=total / np.where(known, known if self.family == "normal" else 1, np.nan))


def read_mark(events: Table, name: str, family: str, reversals: bool) -> Values:
    """A mark to be fitted. Levels run from the commonest to the rarest."""
    if family == "categorical":
        codes, names = labels(events.column(name))
        if len(names) > MAX_LEVELS:
            raise TableError(
                "events", f"'{name}' has {len(names):,} levels, over the limit of {MAX_LEVELS}. Group them."
            )
        order = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(names)), kind="stable")
        return Values(family, np.append(np.argsort(order), np.nan)[codes], tuple(names[i] for i in order))
    values = Values(family, y := events.numbers(name, allow_missing=True))
    if family in AMOUNTS and not reversals:
        events.refuse(
            y < 0,
            f"'{name}' is negative ({{}}), which a {family} mark cannot be. "
            'If these are reversals, set negative to "net".',
            showing=name,
        )
        if family in POSITIVE:
            events.refuse(
                y == 0, f"'{name}' is 0, which a {family} mark cannot be. Use zero_adjusted_{family}."
            )
    if family in COUNTS:
        events.refuse(y % 1 > 0, f"'{name}' is not a whole number ({{}}). Use another family.", showing=name)
    if family == "bernoulli":
        events.refuse(~values.supported() & ~np.isnan(y), f"'{name}' is {{}}. Use 0 or 1.", showing=name)
    return values


@dataclass(frozen=True)
class Records:
    """Contacts, and the time at risk (`entry`, `exit`] of each of `people`."""

    people: People
    origin: Array
    """When the covariates were as the people table gives them."""
    entry: Array
    exit: Array
    died: Array
    person: Array
    time: Array
    marks: dict[str, Values]
    recorded: Recorded
    ties: Ties
    changes: Table | None
    left_out: dict[str, int] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def dated(self) -> bool:
        return self.recorded == "contact_days"

    def where(self, people: Array, contacts: Array | bool = True) -> "Records":
        """The people to keep, and those of their contacts to keep."""
        kept, changes = people[self.person] & contacts, self.changes
        if people.all() and kept.all():
            return self
        return replace(
            self,
            people=self.people.where(people),
            origin=self.origin[people],
            entry=self.entry[people],
            exit=self.exit[people],
            died=self.died[people],
            person=(np.cumsum(people, dtype=np.int32) - 1)[self.person[kept]],
            time=self.time[kept],
            marks={name: replace(values, y=values.y[kept]) for name, values in self.marks.items()},
            changes=changes and changes.where(people[self.people.locate(changes)]),
        )


def _people_in(events: Table, columns: Sequence[str]) -> pd.DataFrame:
    """Without a people table, the events carry the covariates."""
    events.refuse(events.column("id").isna(), "'id' is empty. Fill it in, or remove the row.")
    people = pd.DataFrame({name: events.column(name) for name in ["id", *columns]}).drop_duplicates()
    Table("events", people).refuse(
        people["id"].duplicated(),
        "id {} has covariates that differ between rows. Give them in a people table.",
        showing="id",
    )
    return people.drop(columns=["entry", "exit", "died"], errors="ignore")


def read_records(
    events: Table,
    people: pd.DataFrame | None,
    changes: pd.DataFrame | None,
    marks: Mapping[str, Values],
    columns: Sequence[str],
    *,
    recorded: Recorded | None,
    ties: Ties | None,
    quiet_time: bool,
    deaths: bool,
) -> Records:
    """Check the tables, sort and merge their lines, and settle each person's time at risk."""
    time = events.numbers("time")
    if people is None and not len(events):
        raise TableError("events", "there are no rows. Give a row for each contact.")
    persons = People.read(_people_in(events, columns) if people is None else people)
    person = persons.locate(events).astype(np.int32)
    whole = is_whole(time)
    recorded = recorded or ("contact_days" if whole else "exact")
    dated = recorded == "contact_days"
    entry, exit = persons.entry, persons.exit
    time, marks = np.ceil(time) if dated and not whole else time, dict(marks)
    if exit is not None:
        entry, exit = (np.ceil(entry), np.ceil(exit)) if dated else (entry, exit)
        events.refuse(
            (time < entry[person]) | (time > exit[person]),
            "id {} has an event outside its follow-up. Remove the row, or correct entry and exit in people.",
            showing="id",
        )
    if not _in_order(person, time):
        order = np.lexsort((time, person))
        person, time = person[order], time[order]
        marks = {name: replace(values, y=values.y[order]) for name, values in marks.items()}

    notes, left_out = [], {}
    tied = (person[1:] == person[:-1]) & (time[1:] == time[:-1])
    ties = "merge" if dated else ties or ("merge" if tied.sum() > FEW_TIES else "keep")
    if tied.any() and ties == "merge":
        firsts = np.flatnonzero(np.append(True, ~tied))
        notes.append(f"{len(time):,} lines make {len(firsts):,} contact{' days' if dated else 's'}.")
        person, time = person[firsts], time[firsts]
        marks = {name: values.merged(firsts) for name, values in marks.items()}
    elif tied.any():
        notes.append(f"Waits of zero, kept as they are: {tied.sum():,}.")
    for name, values in marks.items():
        if (unusable := ~values.supported() & ~np.isnan(values.y)).any():
            sign = "zero or less" if values.family in POSITIVE else "less than zero"
            left_out[f"values of '{name}' that net to {sign} (their contacts count)"] = int(unusable.sum())
            marks[name] = replace(values, y=np.where(unusable, np.nan, values.y))

    origin, died, seen = entry, persons.died & deaths, np.ones(len(persons), bool)
    if exit is None or not quiet_time:
        bounds = np.searchsorted(person, np.arange(len(persons) + 1))
        seen, padded = np.diff(bounds) > 0, np.append(time, 0)
        entry, exit, died = padded[bounds[:-1]], padded[bounds[1:] - 1], np.zeros(len(persons), bool)
        origin = entry if persons.exit is None else origin
        left_out["people without an event"] = int(np.sum(~seen))
        notes.append(
            "Without follow-up dates, each person is followed from their first event to their last, as in "
            "equation (1) of the paper. That overstates low rates: give entry and exit if you have them."
        )
    if persons.died.any() and not died.any():
        notes.append("A death is treated as the mere end of follow-up.")
    # Death itself prompts these. A state that fitted them would have no bound on its likelihood.
    last = died[person] & (time == exit[person]) if died.any() and not dated else np.zeros(len(time), bool)
    left_out["events at the very moment of death"] = int(last.sum())
    complete = complete_rows(persons.table, columns)
    left_out["people with a missing covariate"] = int(np.sum(seen & ~complete))
    later = None if changes is None else Table("changes", changes) or None
    for name in later.frame if later else ():
        if name != "time":
            persons.table.column(name)
    records = Records(
        persons, origin, entry, exit, died, person, time, marks, recorded, ties, later, left_out, tuple(notes)
    )
    return records.where(seen & complete, ~last)


def _in_order(person: Array, time: Array) -> bool:
    return bool(np.all((person[1:] > person[:-1]) | (person[1:] == person[:-1]) & (time[1:] >= time[:-1])))
