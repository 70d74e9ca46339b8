"""The warm-up and the period that all variants of a scenario share."""

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from scenarios.planning.cohort_source import CohortSource
from scenarios.planning.demand import KnownDemand
from scenarios.planning.goals import SlotGoal
from scenarios.planning.questions import Questions
from scenarios.planning.replication import Run
from scenarios.planning.sources import Replay, covariates_read
from scenarios.planning.variant import Variant
from scenarios.planning.warm_up import Pilot
from scenarios.planning.what_ifs import BASE
from sim.core.errors import InputError
from sim.models.wards.periods import day_number
from sim.wards.plan import Plan

DEFAULT_DAYS = 1825
SHORT_WARM_UP = 0.75
"""Below this share of the warm-up needed, the report warns and the steady state is not checked."""


@dataclass(frozen=True)
class Horizon:
    """Lays any variant out over the same days, so that all meet the same patients."""

    questions: Questions
    seed: int
    warm_up: float
    pilots: dict[str, Pilot] = field(default_factory=dict)
    replays: dict[str, Replay] = field(default_factory=dict)
    censuses: dict[tuple[str, ...], pd.DataFrame] = field(default_factory=dict)
    """The files read so far."""

    @classmethod
    def of(cls, questions: Questions, variants: Mapping[str, Variant], seed: int) -> "Horizon":
        """With the warm-up that was given, or else the longest that any variant needs."""
        horizon = cls(questions, seed, questions.warm_up or 0)
        if questions.census:
            return horizon
        while True:
            horizon.pilots.update({name: horizon.pilot(variant) for name, variant in variants.items()})
            piloted = horizon.warm_up + horizon.run(variants[BASE]).plan.days
            longer = horizon.lengthened(horizon.needed)
            # A pilot that was itself still filling has understated how busy the wards get.
            if longer.warm_up <= max(piloted / 2, 1.25 * horizon.warm_up):
                return longer
            horizon = longer

    @property
    def needed(self) -> float:
        """The warm-up after which the empty start no longer shows."""
        return max((pilot.warm_up for pilot in self.pilots.values()), default=0)

    def pilot(self, variant: Variant) -> Pilot:
        """What pilot runs of this length say of a variant."""
        return Pilot.of(self.run(variant), self.seed)

    def warm_up_for(self, variant: Variant) -> float:
        """The warm-up that a variant needs."""
        return 0 if variant.census else self.pilot(variant).warm_up

    def lengthened(self, wanted: float) -> "Horizon":
        """With a longer warm-up, if that is ours to choose, and as far as replayed files allow."""
        questions = self.questions
        if questions.warm_up is not None or questions.census:
            return self
        for replay in self.replays.values():
            if replay.first and questions.start:
                spare = -replay.opens(0, questions.start)
            elif questions.days:
                spare = replay.length - questions.days
            else:
                spare = replay.length // 2
            wanted = min(wanted, spare)
        return replace(self, warm_up=max(self.warm_up, math.floor(wanted)))

    def run(self, variant: Variant) -> Run:
        """A variant, laid out for this horizon."""
        sources = self._sources(variant)
        replays = {name: source for name, source in sources.items() if isinstance(source, Replay)}
        first_dates = [replay.first for replay in replays.values() if replay.first]
        if variant.start is None and first_dates:
            variant = variant.replace(start=max(first_dates) + datetime.timedelta(math.ceil(self.warm_up)))
        plan = Plan(variant, self._days(replays, variant.start), self.warm_up)
        # Demand is wrapped round the run, which keeps it Poisson only if hardly any pathway is so long.
        long_enough = all(2 * pilot.fill <= plan.warm_up + plan.days for pilot in self.pilots.values())
        demand = KnownDemand.of(plan, sources, stationary=long_enough and not variant.census)
        goal_days = {name: _goal_day(name, goal, plan) for name, goal in self.questions.find_slots.items()}
        return Run(plan, self.questions.targets, sources, self._census(variant), demand, goal_days=goal_days)

    def _census(self, variant: Variant) -> pd.DataFrame | None:
        if variant.census is None:
            return None
        key = (variant.census.model_dump_json(), *variant.wards, *variant.arrivals, *covariates_read(variant))
        if key not in self.censuses:
            self.censuses[key] = variant.census.table(variant)
        return self.censuses[key]

    def _sources(self, variant: Variant) -> dict[str, Replay | CohortSource]:
        sources: dict[str, Replay | CohortSource] = {}
        for name, source in variant.arrivals.items():
            if source.cohort:
                sources[name] = source.cohort
            elif source.replay:
                key = source.replay.model_dump_json()
                if key not in self.replays:
                    self.replays[key] = Replay.read(source.replay, variant)
                sources[name] = self.replays[key]
        return sources

    def _days(self, replays: Mapping[str, Replay], start: datetime.date | None) -> float:
        days = self.questions.days
        ends = []
        for name, replay in replays.items():
            end = replay.opens(self.warm_up, start) + replay.length
            # The file may end on a quiet spell, but not on one far longer than any within it.
            gaps = np.diff(np.sort(replay.table["time"].to_numpy(float)), prepend=0)
            quiet = 3 * gaps.max() if len(gaps) >= 30 else math.inf
            if end <= 0 or end + quiet < (days or 0):
                raise InputError(
                    f"it ends on day {end:g}, before the run does.",
                    "Remove `days`, or make `start` or the warm-up earlier.",
                    key=f"arrivals.{name}.replay",
                )
            ends.append(end)
        return days or min(ends, default=DEFAULT_DAYS)


def _goal_day(name: str, goal: SlotGoal, plan: Plan) -> float:
    day = plan.days if goal.by is None else day_number(goal.by, plan.run_days.start)
    if not 0 < day <= plan.days:
        problem = f"it is day {day:g}, and the run is from day 0 to day {plan.days:g}."
        raise InputError(problem, "Move it, or raise `days`.", key=f"find_slots.{name}.by")
    return day
