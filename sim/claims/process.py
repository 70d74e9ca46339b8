"""A cohort on SimPy's clock. Between two events on it, everyone advances by exact, vectorised sampling."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import simpy

from sim.claims.billing import Ledger
from sim.claims.design import CohortDesign, Intervention
from sim.claims.enrolment import enrol
from sim.claims.paths import Multiplier, StatePaths
from sim.claims.spells import Spells
from sim.core.errors import InputError, listing, suggest
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.core.terms import columns_of
from sim.core.terms import design as design_matrix
from sim.models.claims.cohort import CohortModel

Process = Generator[simpy.Event, None, None]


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
    """`id`, the standard normal draws of the design's frailty, and each person's `level` in the model's."""

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables by name; `changes` and `frailty` only if they have rows."""
        return {name: table for name, table in vars(self).items() if name == "events" or len(table)}


def state_at(path: pd.DataFrame, ids: Any, times: Any) -> pd.Categorical:
    """The true state of people at some times: their last state after exit, and missing before entry.

    Args:
        path: a cohort's `path` table.
        ids: the people.
        times: a time for each, or one for all.
    """
    person, known = pd.factorize(path["id"])
    asked = known.get_indexer(np.asarray(ids))
    # Complex numbers sort by their real part first: by person, and then by time.
    starts = person + 1j * path["start"].to_numpy(float)
    order = np.argsort(starts, kind="stable")
    found = np.searchsorted(starts[order], asked + 1j * np.asarray(times, float), "right") - 1
    has_entered = (found >= 0) & (person[order[found]] == asked)
    return path["state"].array.take(np.where(has_entered, order[found], -1), allow_fill=True)


class CohortProcess:
    """A cohort that joins a SimPy environment, and does not run it.

    While it runs, other processes can read `claims`, `states` and `enrolled`, which changes nothing, and can
    act through `intervene` and `lift`.

    Args:
        env: the environment. People enter from its present time on.
        model: the hidden-state model.
        design: who is followed, for how long, and how their claims are recorded.
        people: how many; or a table of covariates, which may also fix `id`, `entry` and `exit`.
        rng: a seed, a generator or `Streams`.
        options: keys of `CohortDesign`, which replace those of `design`.
    """

    def __init__(
        self,
        env: simpy.Environment,
        model: CohortModel,
        design: CohortDesign | None = None,
        *,
        people: int | pd.DataFrame | None = None,
        rng: RngLike = None,
        **options: Any,
    ) -> None:
        given = people if isinstance(people, pd.DataFrame) else None
        if people is not None:
            options["people"] = people if given is None else len(given)
        self.env = env
        self.model = model
        self.design = (design or CohortDesign()).replace(**options)
        self.design.check(model)
        self._streams = as_streams(rng)
        self._people = enrol(model, self.design, given, env.now, self._streams)
        self._ids = pd.Index(self._people["id"])
        self._paths = StatePaths(model, self.design, self._people, self._streams)
        self._ledger = Ledger(model, self.design, self._people, self._streams)
        self._batches_billed = 0
        self._under_way: dict[str, Intervention] = {}
        self._changes: list[pd.DataFrame] = []
        for name, intervention in self.design.interventions.items():
            env.process(self._start_on_time(name, intervention))
        self.finished = env.process(self._wait_for_last_exit())
        """The event of the last exit."""

    def _wait_until(self, time: float) -> simpy.Event:
        return self.env.timeout(max(0, time - self.env.now))

    def _wait_for_last_exit(self) -> Process:
        yield self._wait_until(self._paths.exit.max())
        self._paths.follow(np.inf)

    def _start_on_time(self, name: str, intervention: Intervention) -> Process:
        yield self._wait_until(intervention.start)
        self.intervene(name, intervention)

    def _stop_on_time(self, name: str, stop: float) -> Process:
        yield self._wait_until(stop)
        self.lift(name)
        del self._under_way[name], self._paths.multipliers[name]

    def _bill_until(self, time: float) -> None:
        ongoing = self._paths.follow(time)
        unbilled = self._paths.spells[self._batches_billed :] + ongoing
        self._batches_billed = len(self._paths.spells)
        if unbilled:
            self._ledger.bill(Spells.join(unbilled))

    def _in_follow_up(self) -> Array:
        """Whether each person has entered, is alive, and has not left."""
        now = self.env.now
        self._paths.follow(now)
        return np.asarray((self._paths.entry <= now) & (now <= self._paths.exit) & self._paths.alive)

    def claims(self, since: float = -np.inf) -> pd.DataFrame:
        """The claims so far, exactly as `result().events` will have them: `id`, `time` and the marks.

        Args:
            since: only the claims after this time. Give that of the last reading to get the new ones.
        """
        self._bill_until(self.env.now)
        return self._ledger.table(after=since, until=self.env.now)

    def states(self) -> pd.Series:
        """The hidden state now of each person who is alive and in follow-up, by id."""
        here = self._in_follow_up()
        states = pd.Categorical.from_codes(self._paths.chain.state[here], self.model.states)
        return pd.Series(states, self._ids[here])

    def enrolled(self, name: str) -> pd.Index:
        """The ids of those who are alive, in follow-up, and under the intervention of this name now."""
        if name not in self._under_way:
            return self._ids[:0]
        return self._ids[self._paths.multipliers[name].applies & self._in_follow_up()]

    def intervene(self, name: str, intervention: Intervention, ids: Iterable[Any] | None = None) -> None:
        """Start an intervention now, whatever its own `start`.

        Args:
            name: what to call it. Different interventions multiply.
            intervention: the factors on the rates, and the covariates to set. Its `who` and `uptake` apply.
            ids: the people to offer it to; by default everyone. Call again to enrol more under the same name.
        """
        key = f"interventions.{name}"
        if name in self._under_way and (ids is None or intervention != self._under_way[name]):
            raise InputError("it is under way already.", "Give this one another name.", key=key)
        factors = intervention.matrix(self.model, 1, key)
        chosen = self._among(ids) & self._taking_part(name, intervention)
        if name not in self._under_way:
            self._under_way[name] = intervention
            self._paths.multipliers[name] = Multiplier(np.zeros(len(self._ids), bool), factors)
            if intervention.stop is not None:
                self.env.process(self._stop_on_time(name, intervention.stop))
        multiplier = self._paths.multipliers[name]
        chosen &= ~multiplier.applies
        self._paths.cut(np.flatnonzero(chosen), self.env.now)
        multiplier.applies |= chosen
        if intervention.set:
            self._set_covariates(chosen, intervention.set)

    def lift(self, name: str, ids: Iterable[Any] | None = None) -> None:
        """End an intervention's effect on the rates now. Covariates that it set stay so.

        Args:
            name: the intervention.
            ids: the people who leave it; by default all.
        """
        if name not in self._under_way:
            raise InputError(f"No intervention '{name}' is under way.", suggest(name, self._under_way))
        multiplier = self._paths.multipliers[name]
        leaving = self._among(ids) & multiplier.applies
        self._paths.cut(np.flatnonzero(leaving), self.env.now)
        multiplier.applies &= ~leaving

    def _among(self, ids: Iterable[Any] | None) -> Array:
        """Whether each person is one of `ids`, which by default are everyone's."""
        if ids is None:
            return np.ones(len(self._ids), bool)
        asked = pd.Index(list(ids))
        positions = self._ids.get_indexer(asked)
        if (positions < 0).any():
            problem = f"nobody has the id {listing(asked[positions < 0], 3)}."
            raise InputError(problem, "Give ids from the cohort's own tables.", key="ids")
        among = np.zeros(len(self._ids), bool)
        among[positions] = True
        return among

    def _taking_part(self, name: str, intervention: Intervention) -> Array:
        """Whether each person meets an intervention's condition now, and takes it up."""
        covariates = self._paths.covariates_at(self.env.now)
        conditions = [intervention.who] if intervention.who else []
        for column in [*columns_of(conditions), *intervention.set]:
            if column not in covariates:
                problem = f"there is no covariate '{column}'."
                raise InputError(problem, suggest(column, covariates), key=f"interventions.{name}")
        eligible = design_matrix(conditions, covariates).all(axis=1)
        willing = self._streams("uptake", name).random(len(self._ids)) < intervention.uptake
        return np.asarray(eligible & willing)

    def _set_covariates(self, chosen: Array, values: dict[str, float | str]) -> None:
        paths = self._paths
        for column, value in values.items():
            old = paths.covariates[column]
            if isinstance(value, str):
                old = old.astype(object)
            paths.covariates[column] = np.where(chosen, value, old)
        self.model.check_covariates(self.model.terms(), paths.covariates)
        reached = chosen & paths.alive & (self.env.now < paths.exit)
        times = np.maximum(paths.entry[reached], self.env.now)
        self._changes.append(pd.DataFrame({"id": self._ids[reached], "time": times, **values}))

    def result(self) -> Cohort:
        """The tables, once `finished` has happened."""
        if not self.finished.triggered:
            raise InputError("The cohort is still being followed.", "Call env.run(process.finished) first.")
        self._bill_until(np.inf)
        exit = self._paths.chain.clock
        people = self._people.assign(exit=np.ceil(exit) if self.design.is_dated(self.model) else exit)
        people.insert(3, "died", (~self._paths.alive).astype(int))
        changes = pd.DataFrame({"id": self._ids[:0], "time": np.empty(0)})
        if self._changes:
            changes = pd.concat(self._changes, ignore_index=True)
        return Cohort(people, self._ledger.table(), self._paths.table(), changes, self._paths.frailty)


def simulate_cohort(
    model: CohortModel,
    design: CohortDesign | None = None,
    *,
    people: int | pd.DataFrame | None = None,
    rng: RngLike = None,
    env: simpy.Environment | None = None,
    **options: Any,
) -> Cohort:
    """Make a `CohortProcess`, and run it to the end.

    Args:
        model: the hidden-state model.
        design: who is followed, for how long, and how their claims are recorded.
        people: how many; or a table of covariates, which may also fix `id`, `entry` and `exit`.
        rng: a seed, a generator or `Streams`.
        env: an environment to run, which may hold other processes; by default a new one.
        options: keys of `CohortDesign`, which replace those of `design`.
    """
    env = env or simpy.Environment()
    process = CohortProcess(env, model, design, people=people, rng=rng, **options)
    env.run(until=process.finished)
    return process.result()
