"""Follow-up cut into spells, within which a person's covariates and enrolment do not change."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.tables import Table
from estimators.mmmpp.records import ContactRecords
from sim.core.errors import InputError
from sim.core.spec import Array

MAX_SPELLS = 50_000_000


def ranges(starts: Array, counts: Array) -> Array:
    """The ranges of `counts` numbers from `starts`, end to end."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts))


class CovariateSpells(NamedTuple):
    """Spells, sorted by person and time."""

    person: Array
    end: Array
    enrolled: Array
    """False in a gap, where contacts go unseen."""
    covariates: Table
    """With `id`, and under the person's own row label."""


class _Cuts(NamedTuple):
    """Moments at which something changes, sorted by person and time."""

    person: Array
    time: Array
    cause: Array
    """The position in `causes` of what changes."""
    row: Array
    """Which of its cause's moments this is."""
    causes: list[str]

    def caused_by(self, cause: str) -> Array:
        if cause not in self.causes:
            return np.zeros(len(self.person), bool)
        return np.asarray(self.cause == self.causes.index(cause))


def _cuts(records: ContactRecords, steps: Mapping[str, float]) -> _Cuts:
    everyone = np.arange(len(records.people))
    moments = {"entry": (everyone, np.full(len(everyone), -np.inf))}
    for name, period in steps.items():
        counts = (records.exit - records.origin) // period
        if counts.sum() > MAX_SPELLS:
            problem = f"it cuts follow-up into over {MAX_SPELLS:,} pieces."
            raise InputError(problem, "Check its unit.", key=f"steps.{name}")
        person = np.repeat(everyone, counts.astype(int))
        number = ranges(np.ones(len(everyone)), counts.astype(int))
        moments[f"steps.{name}"] = (person, records.origin[person] + period * number)
    if records.changes is not None:
        moments["changes"] = (records.people.locate(records.changes), records.changes.numbers("time"))
    gaps = records.gaps
    moments["gaps"] = (np.tile(gaps.person, 2), np.append(gaps.start, gaps.end))
    sizes = np.array([len(person) for person, _ in moments.values()])
    person = np.concatenate([person for person, _ in moments.values()])
    time = np.concatenate([time for _, time in moments.values()])
    order = np.lexsort((time, person))
    cause = np.repeat(np.arange(len(sizes)), sizes)
    return _Cuts(person[order], time[order], cause[order], ranges(0 * sizes, sizes)[order], list(moments))


def _values_after(
    cuts: _Cuts, records: ContactRecords, name: str
) -> pd.api.extensions.ExtensionArray | Array:
    """A covariate after each cut: the last value that it was given, and any steps that it took since."""
    values = records.people.table.frame[name]
    row = cuts.person
    gives_value = cuts.caused_by("entry")
    if records.changes is not None and name in records.changes:
        is_change = cuts.caused_by("changes")
        row = np.where(is_change, len(values) + cuts.row, cuts.person)
        values = pd.concat([values, records.changes.column(name)])
        gives_value = gives_value | is_change & values.notna().to_numpy()[row]
    last_given = np.maximum.accumulate(np.where(gives_value, np.arange(len(row)), 0))
    if f"steps.{name}" not in cuts.causes:
        return values.array[row[last_given]]
    steps_taken = np.cumsum(cuts.caused_by(f"steps.{name}"))
    numbers = Table("people", values.to_frame(name)).numbers(name, allow_missing=True)
    return numbers[row[last_given]] + steps_taken - steps_taken[last_given]


def cut_into_spells(
    records: ContactRecords, columns: Sequence[str], steps: Mapping[str, float]
) -> CovariateSpells:
    """Cut follow-up wherever a covariate steps or changes, and at both ends of each gap."""
    frame = records.people.table.frame[list(dict.fromkeys(["id", *columns]))]
    if not steps and records.changes is None and not len(records.gaps):
        return CovariateSpells(
            np.arange(len(frame)), records.exit, np.ones(len(frame), bool), Table("people", frame)
        )
    cuts = _cuts(records, steps)
    entry = records.entry[cuts.person]
    start = np.maximum(cuts.time.round() if records.dated else cuts.time, entry)
    in_follow_up = (start < records.exit[cuts.person]) | (start == entry)
    last_of_its_moment = (np.diff(cuts.person, append=-1) != 0) | (np.diff(start, append=np.inf) != 0)
    kept = in_follow_up & last_of_its_moment
    person = cuts.person[kept]
    is_last = np.diff(person, append=-1) != 0
    end = np.where(is_last, records.exit[person], np.roll(start[kept], -1))
    covariates = {name: _values_after(cuts, records, name)[kept] for name in columns if name != "id"}
    table = Table(
        "people", pd.DataFrame({"id": frame["id"].array[person], **covariates}, frame.index[person])
    )
    return CovariateSpells(person, end, records.gaps.containing(person, end) < 0, table)
