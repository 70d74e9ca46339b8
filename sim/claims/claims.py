"""From spells in hidden states to the claim lines that an insurer would hold."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from sim.claims import draws
from sim.claims.design import MAX_EVENTS, CohortDesign
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import AMOUNTS, COUNTS, Mark, parent_of

INDEX_EVENT, LAST_CLAIM = -1.0, -2.0
"""In place of a spell's rate: it is one certain contact."""
BLOCK = 2**16


@dataclass
class Spells:
    """Stretches with one state and one set of covariates, sorted by person and time."""

    person: Array
    start: Array
    end: Array
    state: Array
    rate: Array
    covariates: dict[str, Array]

    def __getitem__(self, rows: Any) -> "Spells":
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return Spells(
            self.person[rows], self.start[rows], self.end[rows], self.state[rows], self.rate[rows], covariates
        )

    @classmethod
    def join(cls, parts: list["Spells"]) -> "Spells":
        """The spells of `parts`, which are in order of time for each person."""
        fields = [np.concatenate([getattr(part, name) for part in parts]) for name in cls.__match_args__[:-1]]
        covariates = {
            name: np.concatenate([p.covariates[name] for p in parts]) for name in parts[0].covariates
        }
        return cls(*fields, covariates=covariates)[np.argsort(fields[0], kind="stable")]  # type: ignore[misc, arg-type]


@dataclass
class Biller:
    """Draws the contacts in spells, their marks, and the lines on which they are billed."""

    model: CohortModel
    design: CohortDesign
    streams: Streams
    ids: Array
    dated: bool

    @cached_property
    def _keys(self) -> Array:
        return draws.new_keys(self.streams("contacts"), len(self.ids))

    @cached_property
    def _levels(self) -> dict[str, list[str]]:
        return {name: mark.levels() for name, mark in self.model.marks.items() if mark.probabilities}

    @cached_property
    def _backgrounds(self) -> dict[str, Array]:
        marks = self.model.marks.items()
        return {name: mark.background.shares().cumsum()[None] for name, mark in marks if mark.background}

    @cached_property
    def _tastes(self) -> dict[str, Array]:
        """Each person's multiplier of the rate of each level."""
        tastes = {}
        for name, sd in self.design.frailty.levels.items():
            shape = len(self.ids), self.model.marks[name].shares(self.model.states).shape[1]
            tastes[name] = self.streams("frailty", "levels", name).lognormal(-(sd**2) / 2, sd, shape)
        return tastes

    def events(self, spells: Spells) -> pd.DataFrame:
        """The events table, sorted by person and time. It is made in blocks of people, to save memory."""
        expected = np.cumsum(np.abs(spells.rate) * (spells.end - spells.start) + 1)
        if len(expected) and expected[-1] - len(expected) > MAX_EVENTS:
            raise InputError(
                f"This cohort would have about {expected[-1]:,.0f} events, over the limit of {MAX_EVENTS:,}. "
                "Simulate fewer people, and check the unit of the rates."
            )
        cuts = np.searchsorted(expected, np.arange(BLOCK, expected.max(initial=0), BLOCK))
        cuts = np.unique(np.searchsorted(spells.person, spells.person[cuts]))
        parts = defaultdict(list)
        for first, last in pairwise([0, *cuts, len(expected)]):
            for name, values in self._block(spells[first:last]).items():
                parts[name].append(values)
        columns = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
        table = {name: columns.pop(name) for name in ("id", "time")}
        for name, mark in self.model.marks.items():
            values, column = columns.pop(name), mark.column or name
            if mark.probabilities:
                values = pd.Categorical.from_codes(values, self._levels[name], validate=False)
            table[column] = _merged(table[column], values) if column in table else values
        return pd.DataFrame(table, copy=False)

    def _block(self, spells: Spells) -> dict[str, Array]:
        rate, tilts = spells.rate, {}
        for name, tastes in self._tastes.items():
            mark, sds = self.model.marks[name], self.design.frailty.rates
            acts = np.array(
                [not isinstance(sds, dict) or not sds or state in sds for state in self.model.states]
            )
            tilts[name] = np.where(acts[spells.state, None], tastes[spells.person], 1)
            total = np.sum(mark.shares(self.model.states)[spells.state] * tilts[name], axis=1)
            rate = np.where(rate < 0, rate, rate * total)
        mean = np.sum(np.maximum(rate, 0) * (spells.end - spells.start))
        # A Poisson count passes this with a chance below 1e-80.
        room = int(mean + 20 * np.sqrt(mean) + 200 + np.sum(rate < 0))
        spell, time, keys = np.empty(room, np.int64), np.empty(room), np.empty(room, np.uint64)
        kept: Any = slice(
            draws.contacts(spells.person, spells.start, spells.end, rate, self._keys, spell, time, keys)
        )
        spell, time, keys = spell[kept], np.ceil(time[kept]) if self.dated else time[kept], keys[kept]
        if self.model.recorded == "contact_days":
            kept = (np.diff(time, prepend=-np.inf) != 0) | (np.diff(spells.person[spell], prepend=-1) != 0)
            kept |= rate[spell] == LAST_CLAIM
            spell, time, keys = spell[kept], time[kept], keys[kept]
        contacts = _Contacts(spell, spells.state[spell], keys, self.streams)
        marks: dict[str, Array] = {}
        for name, mark in self.model.marks.items():
            shifts = self._shifts(mark, spells, contacts, marks)
            if mark.probabilities:
                marks[name] = self._categories(name, contacts, shifts, tilts.get(name))
            else:
                marks[name] = _numbers(name, mark, self.model.states, contacts, shifts)
            if (last := self.design.last_claim) and name in last.marks:
                value = (
                    self._levels[name].index(str(last.marks[name]))
                    if mark.probabilities
                    else last.marks[name]
                )
                marks[name][rate[spell] == LAST_CLAIM] = value
        for name, mark in reversed(self.model.marks.items()):
            blank = -1 if mark.probabilities else np.nan
            for parent, levels in mark.only.items():
                marks[name][~np.isin(self._levels[parent], levels)[marks[parent]]] = blank
            if name in self.design.missing:
                marks[name][contacts.uniforms(name, "missing") < self.design.missing[name]] = blank
        return self._split({"id": self.ids[spells.person][spell], "time": time, **marks}, contacts)

    def _shifts(
        self, mark: Mark, spells: Spells, contacts: "_Contacts", marks: dict[str, Array]
    ) -> Array | None:
        """What covariates and the marks above add on the link scale, by contact and level."""
        groups, total = defaultdict(list), None
        for term in mark.terms():
            groups[parent_of(term, self.model.marks)].append(term)
        for parent, terms in groups.items():
            table = {parent: pd.Series(self._levels[parent])} if parent else spells.covariates
            shifts = mark.shifts(terms, table, self.model.states)
            part = shifts[marks[parent] if parent else contacts.spell, contacts.state]
            total = part if total is None else total + part
        return total

    def _categories(
        self, name: str, contacts: "_Contacts", shifts: Array | None, tilt: Array | None
    ) -> Array:
        weights, rows = self.model.marks[name].shares(self.model.states), contacts.state
        if shifts is not None or tilt is not None:
            weights, rows = weights[rows], np.arange(len(rows))
            weights *= 1 if shifts is None else np.exp(shifts - shifts.max(axis=1, keepdims=True))
            weights *= 1 if tilt is None else tilt[contacts.spell]
        codes = draws.choices(contacts.uniforms(name), weights.cumsum(axis=1), rows, np.empty_like(rows))
        if name in self._backgrounds:
            rest = codes == weights.shape[1] - 1
            u = contacts.uniforms(name, "background")[rest]
            codes[rest] += draws.choices(u, self._backgrounds[name], np.zeros(len(u), np.int64), codes[rest])
        return codes.astype(np.min_scalar_type(-len(self._levels[name]) - 1))

    def _split(self, columns: dict[str, Array], contacts: "_Contacts") -> dict[str, Array]:
        if not self.design.split:
            return columns
        split = contacts.uniforms("split") < self.design.split
        part, second = contacts.uniforms("split", "part")[split], np.cumsum(1 + split)[split] - 1
        columns = {name: np.repeat(values, 1 + split) for name, values in columns.items()}
        for name, mark in self.model.marks.items():
            if mark.family in AMOUNTS:
                moved = part * columns[name][second]
                columns[name][second] = moved.round() if mark.family in COUNTS else moved
                columns[name][second - 1] -= columns[name][second]
        return columns


@dataclass
class _Contacts:
    """Contacts, each with its own random numbers for every named purpose."""

    spell: Array
    state: Array
    keys: Array
    streams: Streams

    def _keys(self, *name: str) -> Array:
        return np.asarray(self.keys ^ draws.new_keys(self.streams("marks", *name), 1))

    def uniforms(self, *name: str) -> Array:
        return draws.uniforms(self._keys(*name), np.empty(len(self.keys)))

    def unit_gammas(self, name: str, shapes: Array) -> Array:
        """Gamma variates with a mean of 1."""
        return np.asarray(draws.gammas(self._keys(name, "gamma"), shapes, np.empty(len(shapes))) / shapes)


def _numbers(
    name: str, mark: Mark, states: tuple[str, ...], contacts: _Contacts, shifts: Array | None
) -> Array:
    def each(parameter: str) -> Array:
        return np.asarray(mark.values(parameter, states)[contacts.state])

    shift = 0.0 if shifts is None else shifts[:, 0]
    values: Array
    match mark.family:
        case "normal":
            values = each("mean") + shift + each("sd") * special.ndtri(contacts.uniforms(name))
        case "lognormal" | "zero_adjusted_lognormal":
            values = each("median") * np.exp(shift + each("sigma") * special.ndtri(contacts.uniforms(name)))
        case "bernoulli":
            values = 1.0 * (contacts.uniforms(name) < special.expit(special.logit(each("p")) + shift))
        case "poisson" | "negative_binomial":
            mixing = contacts.unit_gammas(name, each("size")) if mark.size else 1
            values = draws.poissons(contacts.uniforms(name), each("mean") * np.exp(shift) * mixing)
        case _:
            unit = contacts.unit_gammas(name, (each("mean") / each("sd")) ** 2)
            values = np.maximum(each("mean") * np.exp(shift) * unit, 1e-300)
    return values * (contacts.uniforms(name, "zero") >= each("zero")) if mark.zero else values


def _merged(first: pd.Categorical, second: pd.Categorical) -> pd.Categorical:
    """One column from two that are never both present."""
    levels = first.categories.union(second.categories, sort=False)
    codes = np.maximum(first.set_categories(levels).codes, second.set_categories(levels).codes)
    return pd.Categorical.from_codes(codes, levels, validate=False)
