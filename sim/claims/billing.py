"""From spells in hidden states to the claim lines that an insurer would hold."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from sim.claims import draws
from sim.claims.design import MAX_EVENTS, CohortDesign
from sim.claims.marks import DrawnContacts, MarkSampler
from sim.claims.spells import Spells
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import AMOUNTS, COUNTS

BLOCK = 2**16
"""About how many contacts are drawn at once, which bounds the memory."""

Lines = dict[str, Array]
"""Claim lines as columns: `person`, `time` and the marks."""


class Ledger:
    """The claim lines of a cohort so far. Billing in instalments gives the same lines as billing once."""

    def __init__(
        self, model: CohortModel, design: CohortDesign, people: pd.DataFrame, streams: Streams
    ) -> None:
        ids = people["id"].to_numpy()
        self.model = model
        self.design = design
        self.ids = ids
        self.streams = streams
        self._calendar = model.operational_time(
            people["entry"].min(), people["exit"].max(), design.is_dated(model)
        )
        self._marks = MarkSampler(model, design)
        self._processes = draws.ContactProcesses(
            keys=draws.new_keys(streams("contacts"), len(ids)),
            contacts=np.zeros(len(ids), np.int64),
            last_time=np.full(len(ids), -np.inf),
            hazard_left=np.full(len(ids), draws.UNDRAWN),
        )
        self._last_day = np.full(len(ids), -np.inf)
        self._own_level_factors = {name: self._draw_level_factors(name) for name in design.frailty.levels}
        self._instalments: list[Lines] = []
        self._latest_times: list[float] = []
        self._line_count = 0

    def _draw_level_factors(self, name: str) -> Array:
        """Each person's multiplier of the rate of each level of a mark."""
        sd = self.design.frailty.levels[name]
        levels = self.model.marks[name].shares(self.model.states).shape[1]
        return self.streams("frailty", "levels", name).lognormal(-(sd**2) / 2, sd, (len(self.ids), levels))

    def bill(self, spells: Spells) -> None:
        """Add the lines of spells that are sorted by person and time, and follow those billed before."""
        expected = np.abs(spells.rate) * (spells.end - spells.start)
        total = self._line_count + expected.sum()
        if total > MAX_EVENTS:
            raise InputError(
                f"This cohort would have about {total:,.0f} events, over the limit of {MAX_EVENTS:,}.",
                "Simulate fewer people, and check the unit of the rates.",
            )
        work = np.cumsum(expected + 1)
        cuts = np.searchsorted(work, np.arange(BLOCK, work.max(initial=0), BLOCK))
        cuts_between_people = np.unique(np.searchsorted(spells.person, spells.person[cuts]))
        blocks = [self._lines(spells[a:b]) for a, b in pairwise([0, *cuts_between_people, len(spells)])]
        lines = {name: np.concatenate([block.pop(name) for block in blocks]) for name in list(blocks[0])}
        self._instalments.append(lines)
        self._latest_times.append(lines["time"].max(initial=-np.inf))
        self._line_count += len(lines["time"])

    def table(self, after: float = -np.inf, until: float = np.inf) -> pd.DataFrame:
        """`id`, `time` and the marks of the lines dated in (`after`, `until`], sorted by person and time."""
        recent = np.flatnonzero(np.greater(self._latest_times, after))
        parts = [self._instalments[number] for number in recent] or self._instalments[-1:]
        lines = parts[0]
        if len(parts) > 1:
            order = np.argsort(np.concatenate([part["person"] for part in parts]), kind="stable")
            lines = {name: np.concatenate([part[name] for part in parts])[order] for name in lines}
        if np.isfinite(after) or np.isfinite(until):
            kept = (lines["time"] > after) & (lines["time"] <= until)
            lines = {name: values[kept] for name, values in lines.items()}
        table = {"id": self.ids[lines["person"]], "time": lines["time"]}
        for name, mark in self.model.marks.items():
            values = lines[f"marks.{name}"]
            if mark.probabilities:
                values = pd.Categorical.from_codes(values, self._marks.levels[name], validate=False)
            column = mark.column or name
            table[column] = _merged(table[column], values) if column in table else values
        return pd.DataFrame(table, copy=False)

    def _lines(self, spells: Spells) -> Lines:
        level_factors = {name: self._level_factors(name, spells) for name in self._own_level_factors}
        for name, factors in level_factors.items():
            shares = self.model.marks[name].shares(self.model.states)[spells.state]
            scaled = spells.rate * np.sum(shares * factors, axis=1)
            spells = replace(spells, rate=np.where(spells.rate < 0, spells.rate, scaled))
        contacts = self._contacts(spells)
        if self.model.recorded == "contact_days":
            contacts = self._first_of_each_day(contacts)
        lines = {"person": spells.person.astype(np.int32)[contacts.spell], "time": contacts.time}
        for name, values in self._marks.draw(contacts, level_factors).items():
            lines[f"marks.{name}"] = values
        return self._split(lines, contacts) if self.design.split else lines

    def _level_factors(self, name: str, spells: Spells) -> Array:
        """By spell, the factor on the rate of each level. It is 1 in states that have no frailty."""
        factors = self._own_level_factors[name][spells.person]
        frail_states = self.design.frailty.rates
        if isinstance(frail_states, dict) and frail_states:
            is_frail = np.isin(self.model.states, list(frail_states))
            factors[~is_frail[spells.state]] = 1
        return np.asarray(factors)

    def _contacts(self, spells: Spells) -> DrawnContacts:
        start = self._calendar.of(spells.start) if self._calendar else spells.start
        end = self._calendar.of(spells.end) if self._calendar else spells.end
        mean = np.sum(np.maximum(spells.rate, 0) * (end - start))
        # A Poisson count passes this with a chance below 1e-80.
        room = int(mean + 20 * np.sqrt(mean) + 200 + np.sum(spells.rate < 0))
        spell = np.empty(room, np.int64)
        time = np.empty(room)
        keys = np.empty(room, np.uint64)
        count = draws.contacts(
            spells.person, start, end, spells.rate, spells.ongoing, self._processes, spell, time, keys
        )
        spell = spell[:count]
        time = time[:count]
        if self._calendar:
            time = np.clip(self._calendar.inverse(time), spells.start[spell], spells.end[spell])
        if self.design.is_dated(self.model):
            time = np.ceil(time)
        return DrawnContacts(spells, spell, time, keys[:count], self.streams)

    def _first_of_each_day(self, contacts: DrawnContacts) -> DrawnContacts:
        """One contact stands for each day with contact. A claim at death stands beside it."""
        person = contacts.person
        is_first = np.diff(person, prepend=-1) != 0
        day_before = np.where(is_first, self._last_day[person], np.roll(contacts.time, 1))
        is_last = np.roll(is_first, -1)
        self._last_day[person[is_last]] = contacts.time[is_last]
        return contacts.where((contacts.time != day_before) | contacts.is_last_claim())

    def _split(self, lines: Lines, contacts: DrawnContacts) -> Lines:
        """Bill some contacts as two lines, which divide their amounts."""
        is_split = contacts.uniforms("split") < self.design.split
        share = contacts.uniforms("split", "part")[is_split]
        copies = 1 + is_split
        second = np.cumsum(copies)[is_split] - 1
        lines = {name: np.repeat(values, copies) for name, values in lines.items()}
        for name, mark in self.model.marks.items():
            if mark.family in AMOUNTS:
                amounts = lines[f"marks.{name}"]
                moved = share * amounts[second]
                amounts[second] = moved.round() if mark.family in COUNTS else moved
                amounts[second - 1] -= amounts[second]
        return lines


def _merged(first: pd.Categorical, second: pd.Categorical) -> pd.Categorical:
    """One column from two that are never both present."""
    levels = first.categories.union(second.categories, sort=False)
    codes = np.maximum(first.set_categories(levels).codes, second.set_categories(levels).codes)
    return pd.Categorical.from_codes(codes, levels, validate=False)
