"""Drawing what contacts carry: their kinds, codes, costs and readings."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from sim.claims import draws
from sim.claims.design import CohortDesign
from sim.claims.spells import LAST_CLAIM, Spells
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import MarkLaw, parent_of

MISSING_LEVEL = -1


@dataclass
class DrawnContacts:
    """Contacts in some spells, each with its own random numbers for every named purpose."""

    spells: Spells
    spell: Array
    time: Array
    keys: Array
    streams: Streams

    @cached_property
    def state(self) -> Array:
        """The hidden state at each contact."""
        return np.asarray(self.spells.state[self.spell])

    @cached_property
    def person(self) -> Array:
        """Whose each contact is."""
        return np.asarray(self.spells.person[self.spell])

    def is_last_claim(self) -> Array:
        """Whether each contact is a claim at the moment of death."""
        return np.asarray(self.spells.rate[self.spell] == LAST_CLAIM)

    def where(self, kept: Array) -> "DrawnContacts":
        """The contacts to keep."""
        return DrawnContacts(self.spells, self.spell[kept], self.time[kept], self.keys[kept], self.streams)

    def _keys_for(self, *purpose: str) -> Array:
        return np.asarray(self.keys ^ draws.new_keys(self.streams("marks", *purpose), 1))

    def uniforms(self, *purpose: str) -> Array:
        """A uniform variate for each contact."""
        return draws.uniforms(self._keys_for(*purpose), np.empty(len(self.keys)))

    def unit_gammas(self, purpose: str, shapes: Array) -> Array:
        """A gamma variate with a mean of 1 for each contact."""
        gammas = draws.gammas(self._keys_for(purpose, "gamma"), shapes, np.empty(len(shapes)))
        gammas /= shapes
        return gammas


class MarkSampler:
    """Draws a model's marks. A categorical mark comes as positions in its `levels`."""

    def __init__(self, model: CohortModel, design: CohortDesign) -> None:
        self.model = model
        self.design = design
        self.levels = {name: mark.levels() for name, mark in model.marks.items() if mark.probabilities}
        self._cumulative_backgrounds = {
            name: mark.background.shares().cumsum()[None]
            for name, mark in model.marks.items()
            if mark.background
        }

    def draw(self, contacts: DrawnContacts, level_factors: Mapping[str, Array]) -> dict[str, Array]:
        """Each mark at each contact. `level_factors` has, by mark and spell, each level's own factor."""
        marks: dict[str, Array] = {}
        for name, mark in self.model.marks.items():
            shifts = self._shifts(mark, contacts, marks)
            if mark.probabilities:
                marks[name] = self._categories(name, contacts, shifts, level_factors.get(name))
            else:
                marks[name] = self._numbers(name, contacts, 0.0 if shifts is None else shifts[:, 0])
            self._fix_last_claims(name, marks[name], contacts)
        # From the last upwards, so that a mark goes missing only after those that depend on it have read it.
        for name, mark in reversed(self.model.marks.items()):
            blank = MISSING_LEVEL if mark.probabilities else np.nan
            for parent, levels in mark.only.items():
                present = np.isin(self.levels[parent], levels)
                marks[name][~present[marks[parent]]] = blank
            if name in self.design.missing:
                marks[name][contacts.uniforms(name, "missing") < self.design.missing[name]] = blank
        return marks

    def _fix_last_claims(self, name: str, values: Array, contacts: DrawnContacts) -> None:
        last_claim = self.design.last_claim
        if last_claim and name in last_claim.marks:
            fixed = last_claim.marks[name]
            if name in self.levels:
                fixed = self.levels[name].index(str(fixed))
            values[contacts.is_last_claim()] = fixed

    def _shifts(self, mark: MarkLaw, contacts: DrawnContacts, above: Mapping[str, Array]) -> Array | None:
        """What covariates and the marks above add on the link scale, by contact and level."""
        by_parent = defaultdict(list)
        for term in mark.terms():
            by_parent[parent_of(term, self.model.marks)].append(term)
        total = None
        for parent, terms in by_parent.items():
            if parent:
                by_level = mark.shifts(terms, {parent: pd.Series(self.levels[parent])}, self.model.states)
                part = by_level[above[parent], contacts.state]
            else:
                by_spell = mark.shifts(terms, contacts.spells.covariates, self.model.states)
                part = by_spell[contacts.spell, contacts.state]
            total = part if total is None else total + part
        return total

    def _categories(
        self, name: str, contacts: DrawnContacts, shifts: Array | None, factors: Array | None
    ) -> Array:
        weights = self.model.marks[name].shares(self.model.states)
        rows = contacts.state
        if shifts is not None or factors is not None:
            # The chances differ between the contacts of one state, so each gets a row of its own.
            weights = weights[rows]
            rows = np.arange(len(rows))
        if shifts is not None:
            weights *= np.exp(shifts - shifts.max(axis=1, keepdims=True))
        if factors is not None:
            weights *= factors[contacts.spell]
        codes = draws.choices(contacts.uniforms(name), weights.cumsum(axis=1), rows, np.empty_like(rows))
        if name in self._cumulative_backgrounds:
            in_background = codes == weights.shape[1] - 1
            u = contacts.uniforms(name, "background")[in_background]
            only_row = np.zeros(len(u), np.int64)
            ranks = draws.choices(u, self._cumulative_backgrounds[name], only_row, np.empty_like(only_row))
            codes[in_background] += ranks
        return codes.astype(np.min_scalar_type(-len(self.levels[name]) - 1))

    def _numbers(self, name: str, contacts: DrawnContacts, shift: Array | float) -> Array:
        mark = self.model.marks[name]

        def by_state(parameter: str) -> Array:
            return mark.values(parameter, self.model.states)

        def each(parameter: str) -> Array:
            return np.asarray(by_state(parameter)[contacts.state])

        values: Array
        match mark.family:
            case "normal":
                values = each("mean") + shift + each("sd") * special.ndtri(contacts.uniforms(name))
            case "lognormal" | "zero_adjusted_lognormal":
                normal = special.ndtri(contacts.uniforms(name))
                values = each("median") * np.exp(shift + each("sigma") * normal)
            case "bernoulli":
                chance = special.expit(special.logit(each("p")) + shift)
                values = (contacts.uniforms(name) < chance).astype(float)
            case "poisson" | "negative_binomial":
                means = each("mean") * np.exp(shift)
                if mark.size:
                    means = means * contacts.unit_gammas(name, each("size"))
                values = draws.poissons(contacts.uniforms(name), means)
            case _:
                shapes = (by_state("mean") / by_state("sd")) ** 2
                values = contacts.unit_gammas(name, shapes[contacts.state])
                # In place, since fresh memory costs more than this arithmetic.
                values *= each("mean") * np.exp(shift)
                np.maximum(values, 1e-300, out=values)
        if mark.zero:
            values *= contacts.uniforms(name, "zero") >= each("zero")
        return values
