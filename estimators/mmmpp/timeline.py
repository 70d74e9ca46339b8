"""Each person's follow-up as the rows of the forward algorithm: a quiet gap, and what ends it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.core.tables import Table
from estimators.mmmpp.records import Records
from sim.core.errors import InputError
from sim.core.spec import Array

MAX_SPELLS = 50_000_000
# What ends a row. An index event, whose rate does not count, is a PAUSE that has marks.
PAUSE, CONTACT, DEATH, CONTACT_AND_DEATH = range(4)


def distinct(size: int, *columns: Array) -> tuple[Array, Array]:
    """Number the distinct rows in order of appearance: each row's number, and an example of each."""
    if not columns:
        return np.zeros(size, np.uint32), np.zeros(min(size, 1), int)
    codes, found = pd.factorize(columns[0], use_na_sentinel=False)
    for column in columns[1:]:
        own, values = pd.factorize(column, use_na_sentinel=False)
        codes, found = pd.factorize(codes * len(values) + own)
    rows = np.empty(len(found), int)
    rows[codes] = np.arange(size)
    return codes.astype(np.uint32), rows


def ranges(starts: Array, counts: Array) -> Array:
    """The ranges of `counts` numbers from `starts`, end to end."""
    return np.asarray(np.arange(counts.sum()) + np.repeat(starts - np.cumsum(counts) + counts, counts))


@dataclass(frozen=True)
class Timeline:
    """Rows for contacts, for changes of covariates, and for each person's exit."""

    records: Records
    spells: Table
    """The covariates in each stretch for which they are constant, under the person's own row label."""
    first: Array
    """Where each person's rows begin, and where the last person's end."""
    gap: Array
    code: Array
    spell: Array
    is_contact: Array

    @classmethod
    def of(cls, records: Records, columns: Sequence[str], steps: Mapping[str, float]) -> "Timeline":
        owner, start, spells = _spells(records, columns, steps)
        last = np.diff(owner, append=-1) != 0
        end = np.where(last, records.exit[owner], np.roll(start, -1))
        # Complex numbers sort by person, then time.
        keys = 1j * records.time
        keys += records.person
        places = np.searchsorted(keys, owner + 1j * end, "right")
        del keys
        ends = places + np.arange(len(places))
        first = np.append(0, ends[last] + 1)
        is_contact = np.insert(np.ones(len(records.time), bool), places, False)
        time = np.insert(records.time, places, end)
        gap = np.diff(time, prepend=0)
        gap[first[:-1]] = time[first[:-1]] - records.entry
        code = np.insert((records.time > records.entry[records.person]).astype(np.uint8), places, PAUSE)
        if records.dated:
            final = ends[last][records.died & (records.exit > records.entry)]
            on_the_day = gap[final] == 0
            code[final - on_the_day] = np.where(on_the_day, CONTACT_AND_DEATH, DEATH)
            gap -= code != PAUSE
        else:
            code[ends[last][records.died]] = DEATH
        spell = np.repeat(np.arange(len(ends), dtype=np.uint32), np.diff(ends, prepend=-1))
        return cls(records, spells, first, gap, code, spell, is_contact)

    def patterns(self, columns: Sequence[str]) -> tuple[Array, Table]:
        """Each spell's row in a table of the distinct values of some covariates."""
        frame = self.spells.frame
        codes, rows = distinct(len(frame), *(frame[name].array for name in columns))
        return codes, Table("people", frame.iloc[rows])

    def on_rows(self, values: Array) -> Array:
        """Values for the contacts, spread over the rows; NaN in the others."""
        spread = np.full(len(self.gap), np.nan)
        spread[self.is_contact] = values
        return spread


def _spells(
    records: Records, columns: Sequence[str], steps: Mapping[str, float]
) -> tuple[Array, Array, Table]:
    """Each spell's person, start and covariates."""
    people, size = records.people.table, len(records.people)
    frame = people.frame[list(columns)]
    if not steps and records.changes is None:
        return np.arange(size), records.entry, Table("people", frame)
    # Cuts come in parts: each person's own row, then the steps of each covariate, then the changes.
    owners, times = [np.arange(size)], [np.full(size, -np.inf)]
    for name, period in steps.items():
        counts = (records.exit - records.origin) // period
        if counts.sum() > MAX_SPELLS:
            raise InputError(f"steps.{name} cuts follow-up into over {MAX_SPELLS:,} pieces. Check its unit.")
        owners.append(np.repeat(np.arange(size), counts.astype(int)))
        times.append(records.origin[owners[-1]] + period * ranges(np.ones(size), counts.astype(int)))
    if (changes := records.changes) is not None:
        owners.append(records.people.locate(changes))
        times.append(changes.numbers("time"))
    sizes = [len(part) for part in owners]
    owner, time = np.concatenate(owners), np.concatenate(times)
    order = np.lexsort((time, owner))
    owner, part = owner[order], np.repeat(np.arange(len(sizes)), sizes)[order]
    start = np.maximum(time[order].round() if records.dated else time[order], records.entry[owner])
    inside = (start < records.exit[owner]) | (start == records.entry[owner])
    kept = inside & ((np.diff(owner, append=-1) != 0) | (np.diff(start, append=np.inf) != 0))
    spells = {}
    for name in columns:
        values, source = frame[name], np.where(part == 0, np.arange(len(part)), 0)
        rows = owner
        if changes is not None and name in changes:
            values = pd.concat([values, changes.column(name)])
            rows = np.where(part == len(sizes) - 1, order - sum(sizes[1:-1]), owner)
            source = np.where(
                (part == len(sizes) - 1) & values.notna().to_numpy()[rows], np.arange(len(part)), source
            )
        source = np.maximum.accumulate(source)
        spells[name] = values.array[rows[source][kept]]
        if name in steps:
            taken = np.cumsum(part == 1 + list(steps).index(name))
            base = Table("people", values.to_frame(name)).numbers(name, allow_missing=True)
            spells[name] = (base[rows[source]] + taken - taken[source])[kept]
    return owner[kept], start[kept], Table("people", pd.DataFrame(spells, frame.index[owner[kept]]))
