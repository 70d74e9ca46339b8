"""A cohort on a SimPy calendar. Between two dates on it, everyone advances by exact sampling."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import simpy

from sim.claims import draws
from sim.claims.claims import INDEX_EVENT, LAST_CLAIM, Biller, Spells
from sim.claims.design import MAX_SPELLS, CohortDesign, Intervention
from sim.core.errors import InputError, suggest
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.core.terms import columns_of, design
from sim.models.claims.chains import CONTACT
from sim.models.claims.cohort import YEAR, CohortModel
from sim.models.claims.marks import by_state

BLOCK = 2**14
STANDARD = ("id", "entry", "exit", "died")


@dataclass(frozen=True, eq=False)
class Cohort:
    """A simulated cohort. `path` and `frailty` show what an analyst could not see."""

    people: pd.DataFrame
    """`id`, `entry`, `exit`, `died`, and the covariates at entry."""
    events: pd.DataFrame
    """`id`, `time` and the marks, sorted by person and time."""
    path: pd.DataFrame
    """`id`, `start`, `end` and `state` of each stay in a hidden state. Its times are never rounded."""
    changes: pd.DataFrame
    """`id`, `time`, and the covariates that an intervention set then."""

    frailty: pd.DataFrame
    """`id`, and each person's standard normal draws for `rates`, and for `transitions` and death."""

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables by name; `changes` and `frailty` only if they have rows."""
        return {name: table for name, table in vars(self).items() if name == "events" or len(table)}


def state_at(path: pd.DataFrame, ids: Any, times: Any) -> pd.Categorical:
    """The true state of each of `ids` at its time: their last state after exit, and missing before entry."""
    person, known = pd.factorize(path["id"])
    # Complex numbers sort by their real part first: by person, and then by time.
    spells = person + 1j * path["start"].to_numpy(float)
    order, asked = np.argsort(spells, kind="stable"), known.get_indexer(np.asarray(ids))
    found = np.searchsorted(spells[order], asked + 1j * np.asarray(times, float), "right") - 1
    rows = np.where((found >= 0) & (person[order[found]] == asked), order[found], -1)
    return path["state"].array.take(rows, allow_fill=True)


class CohortProcess:
    """A cohort in a SimPy environment. Other processes may call `states` and `intervene` as it runs."""

    def __init__(
        self,
        env: simpy.Environment,
        model: CohortModel,
        design: CohortDesign,
        *,
        people: pd.DataFrame | None = None,
        rng: RngLike = None,
    ) -> None:
        design.check(model)
        self.env, self.model, self.design, self._streams = env, model, design, as_streams(rng)
        self._dated = design.whole_days or model.recorded == "contact_days"
        self._people = self._enrol(people)
        size, n = len(self._people), len(model.states)
        self._entry, self._exit = (self._people[name].to_numpy(float) for name in ("entry", "exit"))
        self._covariates = {name: values.to_numpy(copy=True) for name, values in self._people.items()}
        self._stepped = {name: np.zeros(size) for name in model.steps}
        self._of_marks = [
            c for c in columns_of(t for m in model.marks.values() for t in m.terms()) if c not in model.marks
        ]
        u = self._streams("initial").random(size)
        self._state = np.empty(size, np.int64)
        for first in range(0, size, BLOCK):
            part = slice(first, first + BLOCK)
            start = model.start(model.intensities(self._people.iloc[part])).cumsum(axis=1)
            draws.choices(u[part], start, np.arange(len(start)), self._state[part])
        self._clock = self._entry.copy()
        self._keys = draws.new_keys(self._streams("moves"), size)
        self._left, self._used = np.full((size, n + 1), -1.0), np.zeros((size, n + 1), np.int32)
        frail = design.frailty.matrix(model, 0, "frailty").any()
        own = self._streams("frailty").standard_normal((size * frail, 2))
        self._frailty = pd.DataFrame(
            {"id": self._people["id"][: len(own)], "rates": own[:, 1], "transitions": own[:, 0]}
        )
        self._multipliers: dict[str, tuple[Array, Array]] = {}
        self._changes: list[pd.DataFrame] = []
        self._spells = [
            self._instants(np.arange(size), self._entry, INDEX_EVENT if design.index_event else 0)
        ]
        self._spell_count = 0
        for name, intervention in design.interventions.items():
            env.process(self._schedule(name, intervention))
        self.finished = env.process(self._follow())
        """The event of the last exit."""

    def _enrol(self, given: pd.DataFrame | None) -> pd.DataFrame:
        model, plan, streams = self.model, self.design, self._streams
        if given is not None:
            people = given.reset_index(drop=True)
        elif population := plan.population or model.population:
            people = population.draw(plan.people, streams("covariates"))
        else:
            people = pd.DataFrame(index=pd.RangeIndex(plan.people))
        model.check_covariates([*model.terms(), *(f"`{name}`" for name in model.steps)], people)
        size = len(people)
        entry = (
            people["entry"]
            if "entry" in people
            else self.env.now + plan.enrolment * streams("entry").random(size)
        )
        entry = np.floor(entry) if self._dated else entry
        if "exit" in people:
            exit = people["exit"].to_numpy(float)
        else:
            usual = np.inf if plan.end else model.follow_up or 5 * YEAR
            length = plan.follow_up or usual
            exit = entry + (streams("exit").uniform(*length, size) if isinstance(length, tuple) else length)
        if plan.drop_out:
            with np.errstate(divide="ignore"):
                stay = streams("drop_out").standard_exponential(size) * model.per / plan.drop_out(people)
            exit = np.minimum(exit, entry + stay)
        if not np.all(np.isfinite(entry) & (exit >= entry)):
            raise InputError("people: give everyone an entry, and an exit that is no earlier.")
        exit = np.maximum(entry, np.minimum(exit, plan.end or np.inf))
        ids = people["id"] if "id" in people else np.arange(1, size + 1, dtype=np.int32)
        if "id" in people and not people["id"].is_unique:
            raise InputError("people: give everyone an id of their own.")
        first = pd.DataFrame({"id": ids, "entry": entry, "exit": np.ceil(exit) if self._dated else exit})
        return pd.concat([first, people.drop(columns=list(STANDARD), errors="ignore")], axis=1)

    def _follow(self) -> Generator[simpy.Event, None, None]:
        yield self.env.timeout(max(0, self._exit.max(initial=0) - self.env.now))
        self._advance(np.arange(len(self._exit)), np.inf)

    def _schedule(self, name: str, intervention: Intervention) -> Generator[simpy.Event, None, None]:
        yield self.env.timeout(max(0, intervention.start - self.env.now))
        self.intervene(name, intervention)

    def _lift(self, name: str, stop: float) -> Generator[simpy.Event, None, None]:
        yield self.env.timeout(max(0, stop - self.env.now))
        self._advance(np.flatnonzero(self._multipliers[name][0]), self.env.now)
        del self._multipliers[name]

    def states(self) -> pd.Series:
        """The hidden state now of each person who is alive and in follow-up, by id."""
        now = self.env.now
        self._advance(np.arange(len(self._exit)), now)
        here = (self._entry <= now) & (now <= self._exit) & (self._state < len(self.model.states))
        return pd.Series(
            pd.Categorical.from_codes(self._state[here], self.model.states), self._people["id"][here]
        )

    def intervene(self, name: str, intervention: Intervention) -> None:
        """Start an intervention now, whatever its own `start`."""
        now, size, key = self.env.now, len(self._exit), f"interventions.{name}"
        if name in self._multipliers:
            raise InputError(f"{key} is under way already. Give this one another name.")
        chosen = self._streams("uptake", name).random(size) < intervention.uptake
        for column in [*columns_of([intervention.who] if intervention.who else []), *intervention.set]:
            if column not in self._covariates:
                raise InputError(
                    f"{key}: there is no covariate '{column}'. {suggest(column, self._covariates)}"
                )
        if intervention.who:
            # Worked out without advancing anyone, so that the others' histories keep every digit.
            table = dict(self._covariates)
            for column, period in self.model.steps.items():
                table[column] = (
                    table[column] - self._stepped[column] + np.maximum(now - self._entry, 0) // period
                )
            chosen &= design([intervention.who], table)[:, 0] != 0
        self._advance(np.flatnonzero(chosen), now)
        self._multipliers[name] = chosen, intervention.matrix(self.model, 1, key)
        for column, value in intervention.set.items():
            old = self._covariates[column]
            self._covariates[column] = np.where(
                chosen, value, old.astype(object) if isinstance(value, str) else old
            )
        if intervention.set:
            self.model.check_covariates(self.model.terms(), self._covariates)
            reached = chosen & (self._state < len(self.model.states)) & (now < self._exit)
            times = np.maximum(self._entry[reached], now)
            self._changes.append(
                pd.DataFrame({"id": self._people["id"][reached], "time": times, **intervention.set})
            )
        if intervention.stop is not None:
            self.env.process(self._lift(name, intervention.stop))

    def _advance(self, people: Array, until: float) -> None:
        """Bring people up to a date, pausing at each step of their covariates."""
        for first in range(0, len(people), BLOCK):
            who = people[first : first + BLOCK]
            while True:
                who = who[
                    (self._clock[who] < np.minimum(self._exit[who], until))
                    & (self._state[who] < len(self.model.states))
                ]
                if not len(who):
                    break
                due = {
                    name: self._entry[who] + (self._stepped[name][who] + 1) * period
                    for name, period in self.model.steps.items()
                }
                self._move(who, np.min([np.minimum(self._exit[who], until), *due.values()], axis=0))
                for name, dates in due.items():
                    reached = who[self._clock[who] >= dates]
                    self._stepped[name][reached] += 1
                    self._covariates[name][reached] += 1

    def _move(self, who: Array, stops: Array) -> None:
        table = {name: self._covariates[name][who] for name in ["id", *columns_of(self.model.rate_terms())]}
        rates = self.model.intensities(table)
        if len(self._frailty):
            rates *= self.design.frailty.multipliers(self.model, self._frailty.iloc[who])
        for chosen, multipliers in self._multipliers.values():
            rates[chosen[who]] *= multipliers
        count = room = 4 * BLOCK
        while count == room:
            rows, states, ends = np.empty(room, np.int64), np.empty(room, np.int64), np.empty(room)
            before = self._clock[who]
            count = draws.move(
                who,
                stops,
                rates,
                self._keys,
                self._state,
                self._clock,
                self._left,
                self._used,
                rows,
                states,
                ends,
            )
            rows, states, ends = rows[:count], states[:count].copy(), ends[:count].copy()
            starts = np.where(np.diff(rows, prepend=-1) != 0, before[rows], np.roll(ends, 1))
            covariates = {name: self._covariates[name][who[rows]] for name in self._of_marks}
            self._spells.append(
                Spells(who[rows], starts, ends, states, rates[rows, states, CONTACT], covariates)
            )
            self._spell_count += count
            if self._spell_count > MAX_SPELLS:
                raise InputError(
                    f"This cohort passes the limit of {MAX_SPELLS:,} moves and steps. "
                    "Simulate fewer people, and check the unit of the rates."
                )

    def _instants(self, who: Array, times: Array, rate: float, states: Array | None = None) -> Spells:
        covariates = {name: self._covariates[name][who] for name in self._of_marks}
        states = self._state[who] if states is None else states
        return Spells(who, times, times, states, np.full(len(who), float(rate)), covariates)

    def result(self) -> Cohort:
        """The tables, once `finished` has happened."""
        if not self.finished.triggered:
            raise InputError(
                "The cohort is still being followed. Call env.run(until=process.finished) first."
            )
        model, ids, spells = self.model, self._people["id"].to_numpy(), Spells.join(self._spells)
        died = self._state == len(model.states)
        new = np.flatnonzero(
            (np.diff(spells.person, prepend=-1) != 0) | (np.diff(spells.state, prepend=-1) != 0)
        )
        path = {
            "id": ids[spells.person[new]],
            "start": spells.start[new],
            "end": spells.end[np.roll(new - 1, -1)],
            "state": pd.Categorical.from_codes(spells.state[new], model.states),
        }
        if last := self.design.last_claim:
            chances = by_state(last.probability, model.states, "last_claim")
            final = spells.state[np.diff(spells.person, append=-1) != 0]
            chance = np.array([chances.get(state, 0) for state in model.states])[final]
            who = np.flatnonzero(died & (self._streams("last_claim").random(len(ids)) < chance))
            spells = Spells.join([spells, self._instants(who, self._clock[who], LAST_CLAIM, final[who])])
        people = self._people.assign(exit=np.ceil(self._clock) if self._dated else self._clock)
        people.insert(3, "died", died.astype(int))
        events = Biller(model, self.design, self._streams, ids, self._dated).events(spells)
        changes = pd.concat(
            self._changes or [pd.DataFrame({"id": ids[:0], "time": np.empty(0)})], ignore_index=True
        )
        return Cohort(people, events, pd.DataFrame(path), changes, self._frailty)


def simulate_cohort(
    model: CohortModel,
    design: CohortDesign | None = None,
    *,
    people: int | pd.DataFrame | None = None,
    rng: RngLike = None,
    env: simpy.Environment | None = None,
    **options: Any,
) -> Cohort:
    """Simulate a cohort. `options` are keys of `CohortDesign`, and replace those of `design`.

    `people` is a number, or a table of covariates, which may also fix `id`, `entry` and `exit`.
    """
    table = people if isinstance(people, pd.DataFrame) else None
    if people is not None:
        options["people"] = people if table is None else len(table)
    env = env or simpy.Environment()
    process = CohortProcess(env, model, (design or CohortDesign()).replace(**options), people=table, rng=rng)
    env.run(until=process.finished)
    return process.result()
