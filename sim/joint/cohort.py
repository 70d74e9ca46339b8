"""A cohort on SimPy's calendar: measurement rounds, lapses, deaths, and the close of the study."""

from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import simpy

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.core.terms import linear
from sim.joint.hazards import Hazards
from sim.models.joint.model import TIME, JointModel, Schedule
from sim.models.population import Population

MAX_PEOPLE = 10_000_000
MAX_ROUNDS = 20_000
MAX_MEASUREMENTS = 100_000_000
MAX_CANDIDATES = 2000
"""How many people may die before entry for each who is enrolled."""


class JointTables(NamedTuple):
    """In the order that `fit_joint` takes them."""

    measurements: pd.DataFrame
    people: pd.DataFrame


def check_size(people: int, schedule: Schedule) -> int:
    """The number of measurement rounds, if the cohort is within the limits."""
    rounds = (schedule.follow_up - schedule.first) / schedule.every * (1 + 1e-12) // 1 + 1
    if not 1 <= people <= MAX_PEOPLE:
        raise InputError(f"people: give from 1 to {MAX_PEOPLE:,}, not {people:,}.")
    if rounds > MAX_ROUNDS or rounds * people > MAX_MEASUREMENTS:
        raise InputError(
            f"The limits are {MAX_ROUNDS:,} rounds and {MAX_MEASUREMENTS:,} measurements. "
            "Make `every` longer, or take fewer people."
        )
    return int(rounds)


class JointCohort:
    """Puts a cohort on `env`. Other processes may call `in_study` and `scale_hazard` while it runs.

    The arguments are those of `simulate_joint`. `effects` holds each person's true intercept and slope.
    """

    def __init__(
        self,
        env: simpy.Environment,
        model: JointModel,
        people: int | pd.DataFrame = 1000,
        *,
        population: Population | dict[str, Any] | None = None,
        rng: RngLike = None,
        **schedule: Any,
    ) -> None:
        self.env, self.model, self._streams = env, model, as_streams(rng)
        self.schedule = model.observed(schedule)
        size = len(people) if isinstance(people, pd.DataFrame) else people
        rounds = check_size(size, self.schedule)
        if not isinstance(people, pd.DataFrame):
            mix = Population.parse(population or model.population or {})
            people = mix.draw(size, self._streams("joint", "covariates"))
        model.check_people(people)
        self._people = people.drop(columns=["exit", "died"], errors="ignore").reset_index(drop=True)
        if "id" not in people:
            self._people.insert(0, "id", np.arange(1, size + 1))
        if "entry" not in people:
            self._people["entry"] = self._streams("joint", "entry").uniform(*self.schedule.entry, size)
        self._entry = self._people["entry"].to_numpy(float)
        if not np.all((self._entry >= 0) & (self._entry < self.schedule.follow_up)):
            raise InputError("people: every `entry` must be at least 0 and before `follow_up`. Correct it.")
        with np.errstate(divide="ignore"):
            stay = self._streams("joint", "lapses").exponential(size=size) / self.schedule.lapse_rate
        self._leaving = np.minimum(self._entry + stay, self.schedule.follow_up)
        self._hazards = Hazards(model)
        self._log_ratio = linear(model.hazard, people)
        self._enrol()
        self._death = np.full(size, np.inf)
        self._opened, self._reached = env.now, 0.0
        self._measured: list[tuple[Array, float, Array]] = []
        self.finished = env.process(self._calendar(rounds))

    def _enrol(self) -> None:
        """Draw each person's effects and allowance of hazard, again until they live to their entry."""
        shapes, random, size = self._hazards.shapes, self.model.random, len(self._entry)
        mean = np.zeros((len(shapes.shapes), size))
        effects = np.array(list(self.model.marker.effects.values()))
        np.add.at(mean, list(shapes.shape_of), effects[:, None] * shapes.loadings(self._people))
        if not np.isfinite(mean).all() or not np.isfinite(self._log_ratio).all():
            raise InputError("A term of the model has no finite value for some people. Correct the term.")
        self._paths, self._allowance, waiting = mean.copy(), np.empty(size), np.arange(size)
        for attempt in range(MAX_CANDIDATES):
            first, second = self._streams("joint", "effects", attempt).normal(size=(len(waiting), 2)).T
            second = random.correlation * first + np.sqrt(1 - random.correlation**2) * second
            self._paths[0, waiting] = mean[0, waiting] + random.intercept * first
            self._paths[1, waiting] = mean[1, waiting] + (random.slope or 0) * second
            self._allowance[waiting] = self._streams("joint", "deaths", attempt).exponential(
                size=len(waiting)
            )
            death = self._advance(0, self._entry[waiting].max(), waiting)[0]
            if not len(waiting := waiting[death <= self._entry[waiting]]):
                break
        else:
            raise InputError("Hardly anyone lives to their entry. Make `entry` earlier, or the hazard lower.")
        own = (self._paths - mean)[:2]
        self.effects = pd.DataFrame({"id": self._people["id"], "intercept": own[0], "slope": own[1]})

    def _advance(self, start: float, end: float, who: Array) -> tuple[Array, Array]:
        paths = self._paths[:, who]
        return self._hazards.advance(start, end, paths, self._log_ratio[who], self._allowance[who])

    def _catch_up(self, now: float) -> None:
        if now > self._reached:
            who = np.flatnonzero(np.isinf(self._death) & (self._leaving > self._reached))
            self._death[who], self._allowance[who] = self._advance(self._reached, now, who)
            self._reached = now

    def _present(self, now: float) -> Array:
        self._catch_up(now)
        return np.asarray((self._entry <= now) & (now <= self._leaving) & (now < self._death))

    def in_study(self) -> Array:
        """Who has entered, and has neither died nor left, by now."""
        return self._present(self.env.now - self._opened)

    def scale_hazard(self, ratio: float | Array) -> None:
        """From now on, multiply the hazard of those in the study by `ratio`: one number, or one a person."""
        if not np.all(np.asarray(ratio) > 0):
            raise InputError("A hazard ratio must be positive. Correct it.")
        present = self.in_study()
        self._log_ratio = self._log_ratio + np.where(present, np.log(ratio), 0)

    def _calendar(self, rounds: int) -> Generator[simpy.Event, None, None]:
        plan = self.schedule
        for number in range(rounds):
            now = min(plan.first + number * plan.every, plan.follow_up)
            yield self.env.timeout(max(self._opened + now - self.env.now, 0))
            who = np.flatnonzero(self._present(now))
            # Drawn for everyone, so that what-ifs give each person the same errors.
            errors = self._streams("joint", "errors", number).normal(
                0, self.model.marker.sd, len(self._entry)
            )
            true = self._hazards.shapes.at(np.array([now]))[:, 0] @ self._paths[:, who]
            self._measured.append((who, now, true + errors[who]))
        yield self.env.timeout(max(self._opened + plan.follow_up - self.env.now, 0))
        self._catch_up(plan.follow_up)

    def tables(self) -> JointTables:
        """Run the environment until the study closes, and give `result()`."""
        self.env.run(self.finished)
        return self.result()

    def result(self) -> JointTables:
        """What was recorded, once `finished` has happened."""
        if not self.finished.triggered:
            raise InputError("The cohort is still being followed.", "Call env.run(cohort.finished) first.")
        rounds, times, values = zip(*self._measured, strict=True)
        order = np.argsort(who := np.concatenate(rounds), kind="stable")
        measurements = pd.DataFrame(
            {
                "id": self._people["id"].array.take(who[order]),
                TIME: np.repeat(times, [len(seen) for seen in rounds])[order].astype(float),
                self.model.marker.name: np.concatenate(values)[order],
            }
        )
        follow_up = pd.DataFrame(
            {
                "id": self._people["id"],
                "entry": self._entry,
                "exit": np.minimum(self._death, self._leaving),
                "died": (self._death <= self._leaving).astype(int),
            }
        )
        return JointTables(measurements, follow_up.join(self._people.drop(columns=["id", "entry"])))


def simulate_joint(
    model: JointModel,
    people: int | pd.DataFrame = 1000,
    *,
    population: Population | dict[str, Any] | None = None,
    rng: RngLike = None,
    env: simpy.Environment | None = None,
    **schedule: Any,
) -> JointTables:
    """`measurements` and `people` of a cohort that follows `model`.

    `people` is a number to draw from `population` (by default the model's), or a table of covariates,
    with `id` and `entry` if you wish. Each is alive at entry. The other keywords are those of `Schedule`
    (`follow_up`, `every`, `first`, `lapse_rate`, `entry`), and replace the model's own.
    """
    env = env or simpy.Environment()
    return JointCohort(env, model, people, population=population, rng=rng, **schedule).tables()
