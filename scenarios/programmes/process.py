"""A programme as a SimPy process: at each round it ranks the living, and fills its free places."""

from collections.abc import Callable, Generator

import numpy as np
import pandas as pd
import simpy

from estimators.mortality.options import YEAR
from estimators.mortality.predictor import RiskPredictor
from scenarios.programmes.design import Programme
from sim.claims.process import CohortProcess
from sim.core.clock import Clock
from sim.core.spec import Array

NAME = "programme"

Ranking = Callable[[CohortProcess, pd.DataFrame], Array]
"""A priority for each row of a table of the people who are alive now. NaN is for whoever has none."""


def by_predictor(predictor: RiskPredictor) -> Ranking:
    """The risk from the claims so far."""

    def risks(cohort: CohortProcess, people: pd.DataFrame) -> Array:
        now = cohort.env.now
        # A whole day is named after its end, so today's claims are all in.
        index = now + cohort.design.is_dated(cohort.model)
        claims = cohort.claims(since=predictor.period.window_start(index) - 1)
        claims = claims[claims["id"].isin(people["id"])]
        new = predictor.read(claims, people, index, Clock())
        return np.asarray(predictor.table(new)["risk"])

    return risks


def by_age(cohort: CohortProcess, people: pd.DataFrame) -> Array:
    """The oldest first."""
    return np.asarray(people["age"] - people["entry"] / YEAR, float)


def by_cost(cohort: CohortProcess, people: pd.DataFrame) -> Array:
    """The cost of the last year's claims."""
    claims = cohort.claims(since=cohort.env.now - YEAR)
    return np.asarray(claims.groupby("id")["cost"].sum().reindex(people["id"], fill_value=0))


def by_true_state(rates: Array) -> Ranking:
    """A rate for each hidden state, which no real programme could know."""
    return lambda cohort, people: rates[cohort.states()[people["id"]].cat.codes]


def at_random(cohort: CohortProcess, people: pd.DataFrame) -> Array:
    """The same for all, since ties are broken at random."""
    return np.zeros(len(people))


class ProgrammeProcess:
    """Joins a cohort's environment, and enrols its people from `start` on.

    Args:
        cohort: the cohort.
        people: its `id`, `entry` and covariates at entry.
        programme: the places, the effect and the rounds.
        ranking: who comes first.
        start: the time of the first round.
        rng: for breaking ties.
    """

    def __init__(
        self,
        cohort: CohortProcess,
        people: pd.DataFrame,
        programme: Programme,
        ranking: Ranking,
        start: float,
        rng: np.random.Generator,
    ) -> None:
        self.cohort = cohort
        self.people = people
        self.programme = programme
        self.ranking = ranking
        self.start = start
        self._rng = rng
        self.rounds: list[pd.DataFrame] = []
        """For each round so far: the `id`, `priority` and `time` of those whom it enrolled."""
        self.finished = cohort.env.process(self._run())

    def _run(self) -> Generator[simpy.Event, None, None]:
        env = self.cohort.env
        programme = self.programme
        for time in np.arange(self.start, self.start + programme.days, programme.every):
            yield env.timeout(time - env.now)
            if len(self.rounds) >= programme.rounds_enrolled:
                self.cohort.lift(NAME, self.rounds[-programme.rounds_enrolled]["id"])
            self.rounds.append(self._choose())
            self.cohort.intervene(NAME, programme.intervention(), self.rounds[-1]["id"])

    def _choose(self) -> pd.DataFrame:
        """Those with the highest priority who are not in it, up to the free places."""
        # Drawn for everyone, so that each policy breaks its ties by the same numbers.
        lots = self._rng.random(len(self.people))
        alive = self.people["id"].isin(self.cohort.states().index).to_numpy()
        living = self.people[alive]
        priority = self.ranking(self.cohort, living) if len(living) else np.empty(0)
        ranked = pd.DataFrame({"id": living["id"], "priority": priority, "lot": lots[alive]})
        enrolled = self.cohort.enrolled(NAME)
        waiting = ranked[~ranked["id"].isin(enrolled)].dropna()
        chosen = waiting.nlargest(self.programme.places - len(enrolled), ["priority", "lot"])
        return chosen[["id", "priority"]].assign(time=self.cohort.env.now)

    def result(self) -> pd.DataFrame:
        """A row for each enrolment: `id`, `priority`, and its `time` and planned `end`."""
        enrolments = pd.concat(self.rounds, ignore_index=True)
        length = self.programme.rounds_enrolled * self.programme.every
        return enrolments.assign(
            end=np.minimum(enrolments["time"] + length, self.start + self.programme.days)
        )
