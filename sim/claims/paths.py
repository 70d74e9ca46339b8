"""Everyone's path through the hidden states, which is sampled exactly, for many people at once."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from sim.claims import draws
from sim.claims.design import MAX_SPELLS, CohortDesign
from sim.claims.spells import INDEX_EVENT, LAST_CLAIM, Spells
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.core.terms import columns_of
from sim.models.claims.chains import CONTACT, DEATH
from sim.models.claims.cohort import CohortModel
from sim.models.claims.frailty import death_factors

BLOCK = 2**14
"""How many people are moved at once, which bounds the memory."""


@dataclass
class Multiplier:
    """Factors on the intensities of some of the people."""

    applies: Array
    factors: Array


class StatePaths:
    """The hidden states of a cohort. Each person has been followed to the start of their present spell."""

    def __init__(
        self, model: CohortModel, design: CohortDesign, people: pd.DataFrame, streams: Streams
    ) -> None:
        self.model = model
        self.design = design
        self.entry = people["entry"].to_numpy(float)
        self.exit = people["exit"].to_numpy(float)
        self.covariates = {name: values.to_numpy(copy=True) for name, values in people.items()}
        self.multipliers: dict[str, Multiplier] = {}
        self.frailty = _draw_frailty(model, design, people["id"], streams)
        self.chain = _starting_chain(model, people, streams)
        self._steps_taken = {name: np.zeros(len(people)) for name in model.steps}
        of_marks = columns_of(term for mark in model.marks.values() for term in mark.terms())
        self._mark_covariates = [name for name in of_marks if name not in model.marks]
        self._last_claim_draws = streams("last_claim").random(len(people) if design.last_claim else 0)
        everyone = np.arange(len(people))
        at_entry = self._instants(everyone, self.chain.state, INDEX_EVENT if design.index_event else 0)
        self.spells = [at_entry]
        """The spells that have ended. Each batch follows those before it in time."""
        self._spell_count = 0

    @property
    def alive(self) -> Array:
        """Whether each person was alive at the start of their present spell."""
        return np.asarray(self.chain.state < len(self.model.states))

    def covariates_at(self, time: float) -> dict[str, Array]:
        """Everyone's covariates at a time, worked out without moving anyone."""
        table = dict(self.covariates)
        for name, period in self.model.steps.items():
            table[name] = table[name] - self._steps_taken[name] + np.maximum(time - self.entry, 0) // period
        return table

    def cut(self, people: Array, time: float) -> None:
        """End these people's present spells at a time, so that their rates can change."""
        self._advance(people, limit=time, present=np.inf)

    def follow(self, time: float) -> list[Spells]:
        """Follow everyone to a time, and return the spells that are still going on.

        Those are not cut, so the paths are the same to the last digit however often this is called.
        """
        return self._advance(np.arange(len(self.exit)), limit=np.inf, present=time)

    def _advance(self, people: Array, limit: float, present: float) -> list[Spells]:
        """Move people on, one step of their covariates at a time. Returns the spells that are ongoing."""
        clock = self.chain.clock
        ongoing: list[Spells] = []
        for first in range(0, len(people), BLOCK):
            who = people[first : first + BLOCK]
            while True:
                ends = np.minimum(self.exit[who], limit)
                moving = (clock[who] < np.minimum(ends, present)) & (
                    self.chain.state[who] < len(self.model.states)
                )
                who = who[moving]
                if not len(who):
                    break
                due = {
                    name: self.entry[who] + (self._steps_taken[name][who] + 1) * period
                    for name, period in self.model.steps.items()
                }
                stops = np.min([ends[moving], *due.values()], axis=0)
                ongoing += self._move(who, stops, present)
                self._step_covariates(who, due)
                who = who[clock[who] >= stops]
        return ongoing

    def _step_covariates(self, who: Array, due: Mapping[str, Array]) -> None:
        for name, times in due.items():
            reached = who[self.chain.clock[who] >= times]
            self._steps_taken[name][reached] += 1
            self.covariates[name][reached] += 1

    def _intensities(self, who: Array) -> Array:
        names = ["id", *columns_of(self.model.rate_terms())]
        rates = self.model.intensities({name: self.covariates[name][who] for name in names})
        if len(self.frailty):
            rates *= self.design.frailty.multipliers(self.model, self.frailty.iloc[who])
        if self.model.frailty:
            levels = self.frailty["level"].to_numpy()[who, None]
            rates[..., CONTACT] *= levels
            with np.errstate(divide="ignore"):
                rates[..., DEATH] *= death_factors(np.log(levels), self.model.frailty.death_link or 0)
        for multiplier in self.multipliers.values():
            rates[multiplier.applies[who]] *= multiplier.factors
        return rates

    def _move(self, who: Array, stops: Array, present: float) -> list[Spells]:
        """Move people on, at constant rates, to their stops or the present. Returns the ongoing spells."""
        rates = self._intensities(who)
        ongoing = []
        next_row = 0
        while next_row < len(who):
            found = draws.SpellBuffer.empty(4 * BLOCK)
            count, next_row = draws.move(who, next_row, stops, present, rates, self.chain, found)
            rows, states, starts, ends, going_on = (column[:count].copy() for column in found)
            covariates = {name: self.covariates[name][who[rows]] for name in self._mark_covariates}
            spells = Spells(
                who[rows], starts, ends, states, rates[rows, states, CONTACT], going_on, covariates
            )
            if going_on.any():
                ongoing.append(spells[going_on])
                spells = spells[~going_on]
            self._record(spells)
        return ongoing

    def _record(self, spells: Spells) -> None:
        """Keep spells that have ended, and the last claims of those whom they leave dead."""
        self.spells.append(spells)
        self._spell_count += len(spells)
        if self._spell_count > MAX_SPELLS:
            raise InputError(
                f"This cohort passes the limit of {MAX_SPELLS:,} moves and steps.",
                "Simulate fewer people, and check the unit of the rates.",
            )
        if self.design.last_claim:
            last = spells[np.diff(spells.person, append=-1) != 0]
            chance = self.design.last_claim.chances(self.model)[last.state]
            died = self.chain.state[last.person] == len(self.model.states)
            billed = died & (self._last_claim_draws[last.person] < chance)
            self.spells.append(self._instants(last.person[billed], last.state[billed], LAST_CLAIM))

    def _instants(self, who: Array, states: Array, rate: float) -> Spells:
        """Spells of no length, at the times that these people have reached."""
        times = self.chain.clock[who]
        covariates = {name: self.covariates[name][who] for name in self._mark_covariates}
        rates = np.full(len(who), float(rate))
        return Spells(who, times, times, states.copy(), rates, np.zeros(len(who), bool), covariates)

    def table(self) -> pd.DataFrame:
        """`id`, `start`, `end` and `state` of each stay in a state so far."""
        spells = Spells.join(self.spells)
        new_stay = (np.diff(spells.person, prepend=-1) != 0) | (np.diff(spells.state, prepend=-1) != 0)
        first = np.flatnonzero(new_stay)
        last = np.roll(first - 1, -1)
        return pd.DataFrame(
            {
                "id": self.covariates["id"][spells.person[first]],
                "start": spells.start[first],
                "end": spells.end[last],
                "state": pd.Categorical.from_codes(spells.state[first], self.model.states),
            }
        )


def _starting_chain(model: CohortModel, people: pd.DataFrame, streams: Streams) -> draws.Chains:
    size = len(people)
    uniforms = streams("initial").random(size)
    state = np.empty(size, np.int64)
    for first in range(0, size, BLOCK):
        part = slice(first, first + BLOCK)
        cumulative = model.start(model.intensities(people.iloc[part])).cumsum(axis=1)
        draws.choices(uniforms[part], cumulative, np.arange(len(cumulative)), state[part])
    destinations = len(model.states) + 1
    return draws.Chains(
        keys=draws.new_keys(streams("moves"), size),
        state=state,
        clock=people["entry"].to_numpy(float, copy=True),
        hazard_left=np.full((size, destinations), draws.UNDRAWN),
        drawn=np.zeros((size, destinations), np.int32),
    )


def _draw_frailty(model: CohortModel, design: CohortDesign, ids: pd.Series, streams: Streams) -> pd.DataFrame:
    """The `frailty` table of a cohort, which has no rows if people are all alike."""
    if not model.frailty and not design.frailty.matrix(model, 0, "frailty").any():
        ids = ids[:0]
    normals = streams("frailty").standard_normal((len(ids), 2))
    table = pd.DataFrame({"id": ids, "rates": normals[:, 1], "transitions": normals[:, 0]})
    if model.frailty:
        table["level"] = model.frailty.quantile(streams("level").random(len(ids)))
    return table
