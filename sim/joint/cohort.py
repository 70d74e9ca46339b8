"""A cohort on SimPy's calendar: rounds of measurement, lapses, events, and the close of the study."""

from collections.abc import Generator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import simpy

from sim.core.errors import InputError, suggest
from sim.core.expressions import expression, quote
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.joint.lives import Lives, numbered
from sim.models.joint.markers import MixedMarker
from sim.models.joint.model import DEATH, JointModel
from sim.models.joint.schedule import Schedule
from sim.models.joint.shapes import TIME
from sim.models.population import Population

MAX_PEOPLE = 10_000_000
MAX_ROUNDS = 20_000
MAX_MEASUREMENTS = 100_000_000


class JointTables(NamedTuple):
    """In the order that `fit_joint` takes them."""

    measurements: pd.DataFrame
    people: pd.DataFrame


def check_size(people: int, schedule: Schedule) -> int:
    """The number of rounds of measurement, if the cohort is within the limits."""
    rounds = (schedule.follow_up - schedule.first) / schedule.every * (1 + 1e-12) // 1 + 1
    if not 1 <= people <= MAX_PEOPLE:
        raise InputError(f"it is {people:,}.", f"Give from 1 to {MAX_PEOPLE:,}.", key="people")
    if rounds > MAX_ROUNDS or rounds * people > MAX_MEASUREMENTS:
        raise InputError(
            f"The limits are {MAX_ROUNDS:,} rounds and {MAX_MEASUREMENTS:,} measurements.",
            "Make `every` longer, or take fewer people.",
        )
    return int(rounds)


class JointCohort:
    """A cohort that joins `env`, without running it. Its time 0 is the environment's present.

    While it runs, other processes may call `in_study`, `measurements`, `scale_hazard` and `set_covariate`.
    The event `finished` happens when the study closes, and `result()` then gives the tables.
    The arguments are those of `simulate_joint`.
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
        self.env = env
        self.model = model
        self.schedule = model.observed(schedule)
        self._streams = as_streams(rng)
        self._opened = env.now
        size = len(people) if isinstance(people, pd.DataFrame) else people
        rounds = check_size(size, self.schedule)
        if not isinstance(people, pd.DataFrame):
            mix = Population.parse(population or model.population or {})
            people = mix.draw(size, self._streams("joint", "covariates"))
        model.check_people(people)
        self._people = self._with_id_and_entry(people)
        self._entry = self._people["entry"].to_numpy(float)
        self._leaving = self._draw_leaving()
        self._markers = model.all_markers
        self._offsets = [_offset(marker, self._people) for marker in self._markers.values()]
        self._lives = Lives(model, self._people, self._entry, self._streams)
        self._measured: list[tuple[Array, float, list[Array]]] = []
        self._changes: dict[str, list[pd.DataFrame]] = {}
        for name in self.schedule.switches:
            if not self._people[name].isin([0, 1]).all():
                raise InputError(f"'{name}' is not 0 or 1.", "Make it so.", key="schedule.switches")
            self.set_covariate(name, self._people[name])
        self.finished = env.process(self._calendar(rounds))

    def _with_id_and_entry(self, given: pd.DataFrame) -> pd.DataFrame:
        outcomes = ["exit", "died"] if "cause" in self.model.covariates else ["exit", "died", "cause"]
        people = given.drop(columns=outcomes, errors="ignore").reset_index(drop=True)
        if "id" not in people:
            people.insert(0, "id", np.arange(1, len(people) + 1))
        if "entry" not in people:
            people["entry"] = self._streams("joint", "entry").uniform(*self.schedule.entry, len(people))
        if not people["entry"].between(0, self.schedule.follow_up, inclusive="left").all():
            problem = "every `entry` must be at least 0 and before `follow_up`."
            raise InputError(problem, "Correct it.", key="people")
        return people

    def _draw_leaving(self) -> Array:
        """When each person would lapse, or the study closes."""
        draws = self._streams("joint", "lapses").exponential(size=len(self._entry))
        with np.errstate(divide="ignore"):
            lapses: Array = self._entry + draws / self.schedule.lapse_rate
        return lapses.clip(max=self.schedule.follow_up)

    @property
    def effects(self) -> pd.DataFrame:
        """Each person's true random effects: `intercept` and `slope`, after the marker's name if several."""
        names = self.model.effect_names if len(self._markers) > 1 else ["intercept", "slope"]
        # An only marker without a random slope has a slope of 0.
        effects = dict.fromkeys(names, 0.0) | dict(zip(names, self._lives.effects, strict=False))
        return pd.DataFrame({"id": self._people["id"], **effects})

    @property
    def _now(self) -> float:
        return self.env.now - self._opened

    def _present(self, now: float) -> Array:
        self._lives.advance(now, self._leaving)
        return np.asarray((self._entry <= now) & (now <= self._leaving) & (now < self._lives.event_time))

    def in_study(self) -> Array:
        """Who has entered, and has neither had an event nor left, by now."""
        return self._present(self._now)

    def scale_hazard(self, ratio: float | Array, cause: str | None = None) -> None:
        """From now on, multiply the hazard of those in the study.

        ratio: one hazard ratio, or one for each person.
        cause: the cause whose hazard changes. By default every one.
        """
        causes = list(self.model.all_causes)
        if not np.all(np.asarray(ratio) > 0):
            raise InputError("A hazard ratio must be positive.", "Correct it.")
        if cause is not None and cause not in causes:
            raise InputError(f"The model has no cause '{cause}'.", suggest(cause, causes))
        rows = slice(None) if cause is None else causes.index(cause)
        change = np.where(self.in_study(), np.log(ratio), 0)
        self._lives.log_scale[rows] += change

    def set_covariate(self, name: str, values: Any) -> None:
        """From now on, give those in the study other values of a covariate of the hazards.

        name: the covariate. It moves from the table of people to that of measurements.
        values: one value, or one for each person.
        """
        self.model.check_may_change(name)
        self._change(name, values, self.in_study(), self._now)

    def _change(self, name: str, values: Any, allowed: Array, now: float) -> None:
        before = self._people[name]
        after = pd.Series(np.where(allowed, values, before))
        people = self._people.assign(**{name: after})
        self.model.check_people(people)
        self._lives.read_covariates(people)
        self._people = people
        if name not in self._changes:
            self._changes[name] = [pd.DataFrame({TIME: self._entry, name: before})]
        self._changes[name].append(pd.DataFrame({TIME: float(now), name: after})[after != before])

    def _calendar(self, rounds: int) -> Generator[simpy.Event, None, None]:
        schedule = self.schedule
        for number in range(rounds):
            now = min(schedule.first + number * schedule.every, schedule.follow_up)
            yield self.env.timeout(max(self._opened + now - self.env.now, 0))
            self._measure(number, now)
            self._switch(number, now)
        yield self.env.timeout(max(self._opened + schedule.follow_up - self.env.now, 0))
        self._lives.advance(schedule.follow_up, self._leaving)

    def _measure(self, round_number: int, now: float) -> None:
        who = np.flatnonzero(self._present(now))
        readings = []
        for number, (name, marker) in enumerate(self._markers.items()):
            # Drawn for everyone, so that what-ifs give each person the same errors.
            rng = self._streams(*numbered("joint", "errors", round_number, number=number))
            values = marker.draw(self._lives.predictor(number, now) + self._offsets[number], rng)
            if name in self.schedule.missed:
                values = np.where(rng.random(len(values)) < self.schedule.missed[name], np.nan, values)
            readings.append(values[who])
        self._measured.append((who, now, readings))

    def _switch(self, round_number: int, now: float) -> None:
        for name, switch in self.schedule.switches.items():
            current = self._people[name].to_numpy(int)
            draws = self._streams("joint", "switches", name, round_number).random(len(current))
            switching = draws < np.where(current, switch.stop, switch.start)
            self._change(name, 1 - current, switching & self._present(now) & (self._entry < now), now)

    def measurements(self) -> pd.DataFrame:
        """The measurements so far, with a row too for each change in a covariate."""
        nothing = np.empty(0, dtype=int)
        rounds = self._measured or [(nothing, 0.0, [nothing for _ in self._markers])]
        person = np.concatenate([who for who, _, _ in rounds])
        order = np.argsort(person, kind="stable")
        times = np.concatenate([np.full(len(who), time, dtype=float) for who, time, _ in rounds])
        table = pd.DataFrame({"id": person[order], TIME: times[order]})
        for number, (name, marker) in enumerate(self._markers.items()):
            values = np.concatenate([readings[number] for _, _, readings in rounds])
            table[name] = _as_recorded(values[order], marker.limit)
        for changes in self._changes.values():
            rows = pd.concat(changes).rename_axis("id").reset_index()
            rows = rows.drop_duplicates(["id", TIME], keep="last")
            table = table.merge(rows[rows[TIME] <= self._now], on=["id", TIME], how="outer")
        for name in self._changes:
            table[name] = table.groupby("id")[name].ffill()
        return table.assign(id=self._people["id"].array.take(table["id"].to_numpy()))

    def result(self) -> JointTables:
        """What was recorded, once `finished` has happened."""
        if not self.finished.triggered:
            raise InputError("The cohort is still being followed.", "Call env.run(cohort.finished) first.")
        lives = self._lives
        had_event = lives.event_time <= self._leaving
        exit = np.minimum(lives.event_time, self._leaving)
        people = pd.DataFrame({"id": self._people["id"], "entry": self._entry, "exit": exit})
        causes = list(self.model.all_causes)
        if causes == [DEATH]:
            people["died"] = had_event.astype(int)
        else:
            people["cause"] = pd.Series(np.array(causes)[lives.cause]).where(had_event)
        covariates = self._people.drop(columns=["id", "entry", *self._changes])
        return JointTables(self.measurements(), people.join(covariates))

    def tables(self) -> JointTables:
        """Run the environment until the study closes, and give `result()`."""
        self.env.run(self.finished)
        return self.result()


def _offset(marker: MixedMarker, people: pd.DataFrame) -> Array | float:
    """Each person's offset, from their own exposure."""
    if not marker.offset:
        return 0.0
    for column in marker.offset_columns:
        if column not in people:
            problem = f"The offset '{marker.offset}' needs the column {quote(column)}."
            raise InputError(problem, "Add it to the people, or to the population.")
    offset = expression(marker.offset)(people)
    if not np.isfinite(offset).all():
        raise InputError(
            f"The offset '{marker.offset}' has no finite value for some people.", "Correct them."
        )
    return offset


def _as_recorded(values: Array, limit: float | None) -> Array:
    """Values below a limit of detection as a laboratory writes them, such as `<0.5`."""
    if limit is None:
        return values
    return np.where(values < limit, f"<{limit!r}", values.astype(object))


def simulate_joint(
    model: JointModel,
    people: int | pd.DataFrame = 1000,
    *,
    population: Population | dict[str, Any] | None = None,
    rng: RngLike = None,
    env: simpy.Environment | None = None,
    **schedule: Any,
) -> JointTables:
    """The `measurements` and `people` of a cohort that follows `model`. Each person is alive at entry.

    model: the truth.
    people: how many to draw, or a table of covariates, with `id` and `entry` if you wish.
    population: the laws of the covariates. By default the model's.
    rng: a seed, a generator or streams.
    env: the environment to run. By default a new one.
    schedule: keys of `Schedule`, such as `follow_up` and `every`, in place of the model's own.
    """
    env = env or simpy.Environment()
    return JointCohort(env, model, people, population=population, rng=rng, **schedule).tables()
