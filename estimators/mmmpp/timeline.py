"""Each person's follow-up as the rows of the forward algorithm: a quiet wait, and what ends it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from estimators.core.distinct import distinct_rows
from estimators.core.tables import Table
from estimators.mmmpp.enrolment import by_person_and_time
from estimators.mmmpp.families import MarkFamily, family_of
from estimators.mmmpp.kernels import CONTACT, CONTACT_AND_DEATH, DEATH, PAUSE
from estimators.mmmpp.records import ContactRecords
from estimators.mmmpp.spells import CovariateSpells, cut_into_spells
from sim.core.spec import Array
from sim.models.claims.calendar import OperationalTime


@dataclass(frozen=True)
class ClaimsTimeline:
    """Rows for contacts, and for the end of each spell. An index event is a PAUSE that has marks."""

    records: ContactRecords
    spells: CovariateSpells
    first: Array
    """Where each person's rows begin, and where the last person's end."""
    wait: Array
    """The quiet time that opens each row. With days, it leaves out the day of a contact or death."""
    code: Array
    """What ends each row."""
    spell: Array
    is_contact: Array
    day_factor: Array
    """With days and a calendar, the factor of the day that ends each row. Otherwise empty."""
    constant: float = 0.0
    """The calendar's part of the log-likelihood of exact times."""

    @classmethod
    def of(
        cls,
        records: ContactRecords,
        columns: Sequence[str],
        steps: Mapping[str, float],
        calendar: OperationalTime | None = None,
    ) -> "ClaimsTimeline":
        spells = cut_into_spells(records, columns, steps)
        contacts_before = np.searchsorted(
            by_person_and_time(records.person, records.time),
            by_person_and_time(spells.person, spells.end),
            "right",
        )
        spell_ends = contacts_before + np.arange(len(contacts_before))
        last_rows = spell_ends[np.diff(spells.person, append=-1) != 0]
        first = np.append(0, last_rows + 1)
        time = np.insert(records.time, contacts_before, spells.end)
        wait = np.diff(time, prepend=0)
        wait[first[:-1]] = time[first[:-1]] - records.entry
        code = np.insert(np.where(records.counted, CONTACT, PAUSE).astype(np.uint8), contacts_before, PAUSE)
        if records.dated:
            deaths = last_rows[records.died & (records.exit > records.entry)]
            after_contact = wait[deaths] == 0
            code[deaths[~after_contact]] = DEATH
            code[deaths[after_contact] - 1] = CONTACT_AND_DEATH
            wait -= code != PAUSE
        else:
            code[last_rows[records.died]] = DEATH
        spell = np.repeat(np.arange(len(spell_ends), dtype=np.uint32), np.diff(spell_ends, prepend=-1))
        is_contact = np.insert(np.ones(len(records.time), bool), contacts_before, False)
        timeline = cls(records, spells, first, wait, code, spell, is_contact, np.empty(0))
        return timeline._on_calendar(time, calendar) if calendar else timeline

    def _on_calendar(self, time: Array, calendar: OperationalTime) -> "ClaimsTimeline":
        """The same rows, which end at `time`, with their waits measured in operational time."""
        is_day = self.records.dated & (self.code != PAUSE)
        quiet_until = time - is_day
        quiet_since = np.maximum(quiet_until - self.wait, self.records.entry.min())
        wait = np.maximum(calendar.of(quiet_until) - calendar.of(quiet_since), 0)
        factor = calendar.factor_on(time)
        if not self.records.dated:
            with np.errstate(divide="ignore"):
                return replace(self, wait=wait, constant=float(np.log(factor[self.code == CONTACT]).sum()))
        # A day can follow only whole steps, so a wait of any other length gets a row of its own.
        split = np.flatnonzero(is_day & (wait > 0))
        return replace(
            self,
            first=self.first + np.searchsorted(split, self.first),
            wait=np.insert(np.where(is_day, 0, wait), split, wait[split]),
            code=np.insert(self.code, split, PAUSE),
            spell=np.insert(self.spell, split, self.spell[split]),
            is_contact=np.insert(self.is_contact, split, False),
            day_factor=np.insert(factor, split, 1),
        )

    def distinct_covariates(self, columns: Sequence[str]) -> tuple[Array, Table]:
        """Each spell's row in a table of the distinct values of some covariates."""
        frame = self.spells.covariates.frame
        number, examples = distinct_rows(len(frame), [frame[name].array for name in columns])
        return number, Table("people", frame.iloc[examples])

    def on_rows(self, values: Array) -> Array:
        """Values for the contacts, spread over the rows; NaN in the others."""
        spread = np.full(len(self.wait), np.nan)
        spread[self.is_contact] = values
        return spread


@dataclass(frozen=True)
class RatePatterns:
    """The distinct sets of rates among the spells."""

    of_spell: Array
    row: Array
    """Each pattern's row in `covariates`."""
    contact_factor: Array
    """What each pattern's contact rates are multiplied by: 0 in a gap of enrolment."""
    covariates: Table

    @classmethod
    def of(cls, timeline: ClaimsTimeline, columns: Sequence[str]) -> "RatePatterns":
        row, covariates = timeline.distinct_covariates(columns)
        return cls._distinct(row, timeline.spells.enrolled.astype(float), covariates)

    @classmethod
    def _distinct(cls, row: Array, contact_factor: Array, covariates: Table) -> "RatePatterns":
        of_spell, examples = distinct_rows(len(row), [row, contact_factor])
        return cls(of_spell, row[examples].astype(np.uint32), contact_factor[examples], covariates)

    def times(self, factors: Array) -> "RatePatterns":
        """The patterns when each spell's contact rates are multiplied by a further factor."""
        return self._distinct(
            self.row[self.of_spell], self.contact_factor[self.of_spell] * factors, self.covariates
        )


@dataclass(frozen=True)
class MarkRows:
    """A mark on each row of a timeline, and the row of `contexts` that holds what it depends on there."""

    family: MarkFamily
    y: Array
    context: Array
    contexts: Table

    @classmethod
    def of(cls, timeline: ClaimsTimeline, name: str, columns: Sequence[str]) -> "MarkRows":
        """`columns` are the covariates and the marks above on which the mark depends."""
        marks = timeline.records.marks
        y = timeline.on_rows(marks[name].y)
        parents = {column: timeline.on_rows(marks[column].y) for column in columns if column in marks}
        for codes in parents.values():
            y[np.isnan(codes)] = np.nan
        pattern, table = timeline.distinct_covariates([column for column in columns if column not in marks])
        context = np.zeros(len(y), np.uint32)
        frame = table.frame
        if columns:
            known = np.flatnonzero(~np.isnan(y))
            keys = [pattern[timeline.spell[known]], *(codes[known] for codes in parents.values())]
            context[known], examples = distinct_rows(len(known), keys)
            frame = frame.iloc[keys[0][examples]].copy()
            for column, codes in parents.items():
                frame[column] = np.array(marks[column].levels, object)[codes[known[examples]].astype(int)]
        return cls(family_of(marks[name]), y, context, Table("events", frame))

    def contexts_by_person(self, timeline: ClaimsTimeline) -> Table:
        """A row, with `id`, for each context that each person has."""
        known = np.flatnonzero(~np.isnan(self.y))
        person = timeline.spells.person[timeline.spell[known]]
        examples = distinct_rows(len(known), [person, self.context[known]]).example
        frame = self.contexts.frame.iloc[self.context[known[examples]]]
        return Table("events", frame.assign(id=person[examples]))
