"""Plans for beds, tried on common random numbers, and the slopes of the goals between them."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from scenarios.planning.bed_problem import BedNumbers, BedProblem
from scenarios.planning.estimates import Estimate
from scenarios.planning.experiment import Experiment
from scenarios.planning.measures import EVERYWHERE, Key
from scenarios.planning.result import Result
from sim.core.spec import Array

TOTAL_COST = Key(EVERYWHERE, None, "cost")
UNSETTLED_EXCESS = 0.5
"""A ward with no steady state is at least this far from its goal, whatever its figures."""
VISITS_FOR_SLOPES = 60_000
FEWEST_FOR_SLOPES = 4
FEW_WARDS = 5


@dataclass(frozen=True)
class Trial:
    """What some replications of one plan gave."""

    beds: BedNumbers
    estimates: list[Estimate]
    """By requirement."""
    excess: Array
    """By requirement: at most 0 where it is met."""
    cost: float
    unsettled: frozenset[str]

    @property
    def meets_goals(self) -> bool:
        """Whether every requirement is met."""
        return bool(np.all(self.excess <= 0))


@dataclass(frozen=True)
class Slopes:
    """The change for each further bed, by searched ward."""

    beds: BedNumbers
    """The plan at which they were measured."""
    excess: Array
    """By requirement and ward."""
    cost: Array


class Trials:
    """Runs each plan once. A few replications give the slopes, and all of them decide."""

    def __init__(self, experiment: Experiment, name: str, problem: BedProblem, visits_a_day: float) -> None:
        self.experiment = experiment
        self._shortened = experiment.ending_with(problem.goals, problem.run_days)
        self.name = name
        self.problem = problem
        horizon = self._shortened.horizon
        self.visits = visits_a_day * (horizon.warm_up + (horizon.questions.days or problem.run_days.until))
        """About how many one replication has."""
        self.all = experiment.replications
        self.few = min(max(math.ceil(VISITS_FOR_SLOPES / max(self.visits, 1)), FEWEST_FOR_SLOPES), self.all)
        self.done: dict[int, dict[BedNumbers, Trial]] = {self.few: {}, self.all: {}}
        """By the number of replications, each plan that has had so many."""
        self.results: dict[BedNumbers, Result] = {}
        self._numbers = itertools.count(1)
        self.confirmations: dict[BedNumbers, Result] = {}

    def _result(self, beds: BedNumbers) -> Result:
        if beds not in self.results:
            name = f"{self.name}: trying plan {next(self._numbers)}, with {self.problem.in_all(beds):,} beds"
            self.results[beds] = self._shortened.trial(name, self.problem.with_beds(beds), self.problem.goals)
        return self.results[beds]

    def of(self, beds: BedNumbers, replications: int) -> Trial:
        """A plan's trial, with `few` or `all` replications."""
        for count in (self.few, replications):
            if beds not in self.done[count]:
                result = self._result(beds).extend(self.experiment.runner, count)
                self.done[count][beds] = self._trial(beds, self.estimates(result), result)
        return self.done[replications][beds]

    def estimates(self, result: Result) -> list[Estimate]:
        """By requirement; NaN where there was nothing to measure."""
        nothing = Estimate(math.nan, np.zeros(len(result.sums.sizes)), 1)
        return [result.estimates.get(each.key, nothing) for each in self.problem.requirements]

    def _trial(self, beds: BedNumbers, estimates: list[Estimate], result: Result) -> Trial:
        unsettled = frozenset(result.unsettled)
        cost = result.estimates[TOTAL_COST].value if TOTAL_COST in result.estimates else math.nan
        return Trial(beds, estimates, self.excess(estimates, unsettled), cost, unsettled)

    def excess(self, estimates: list[Estimate], unsettled: frozenset[str]) -> Array:
        """By requirement, how far its estimate is from the goal."""
        requirements = self.problem.requirements
        excess = [each.excess(found.value) for each, found in zip(requirements, estimates, strict=True)]
        is_unsettled = [each.key.ward in unsettled for each in requirements]
        return np.where(is_unsettled, np.maximum(excess, UNSETTLED_EXCESS), excess)

    def moved(self, beds: BedNumbers, ward: int, step: int) -> BedNumbers:
        """A plan with `step` more beds in one searched ward, throughout."""
        moved = np.maximum(np.add(beds, step * self.problem.of_ward[ward]), self.problem.fewest)
        return tuple(moved.tolist())

    def neighbour(self, beds: BedNumbers, ward: int, step: int) -> Trial:
        """The trial of such a plan, with few replications."""
        moved = self.moved(beds, ward, step)
        trial = self.of(moved, self.few)
        if len(self.problem.wards) > FEW_WARDS and moved not in self.done[self.all] and moved != beds:
            # A large hospital's results would fill the memory.
            self._forget(moved)
        return trial

    def discard(self, beds: BedNumbers) -> None:
        """Take a plan out of the running."""
        for trials in self.done.values():
            trials.pop(beds, None)

    def _forget(self, beds: BedNumbers) -> None:
        result = self.results.pop(beds, None)
        if result and result.failures:
            self.experiment.others.append(result)

    def slopes(self, beds: BedNumbers, both_ways: bool) -> Slopes:
        """From one bed fewer in each ward, and with `both_ways` one more as well."""
        problem = self.problem
        centre = self.of(beds, self.few)
        excess = np.zeros(problem.own.shape)
        cost = np.zeros(len(problem.wards))
        for w in range(len(problem.wards)):
            below = self.neighbour(beds, w, -1)
            above = self.neighbour(beds, w, 1) if both_ways or below.beds == beds else centre
            steps = np.max(np.subtract(above.beds, below.beds))
            changes = [high - low for high, low in zip(above.estimates, below.estimates, strict=True)]
            # Among many wards, chance alone shows effects on others, which a search would exploit.
            is_real = np.array([abs(change.value) > change.margin for change in changes])
            slope = (above.excess - below.excess) / steps
            # Far from its goal a measure is flat, and a ward's own beds must still point the way.
            least = 1 / (1 + problem.in_ward(beds, w))
            excess[:, w] = np.where(problem.own[:, w], np.minimum(slope, -least), slope * is_real)
            cost[w] = (above.cost - below.cost) / steps
        return Slopes(beds, excess, cost)

    def confirm(self, beds: BedNumbers) -> Trial:
        """Run a plan on random numbers that no other has met. From then on it is judged on both runs."""
        if beds not in self.confirmations:
            name = f"{self.name}: confirming the plan with {self.problem.in_all(beds):,} beds"
            variant, attempt = self.problem.with_beds(beds), len(self.confirmations)
            experiment = self.experiment.lengthened_for(variant)
            fresh = experiment.confirmation(name, variant, self.problem.goals, attempt)
            self.confirmations[beds] = fresh
            searched = self.of(beds, self.all)
            pairs = zip(searched.estimates, self.estimates(fresh), strict=True)
            pooled = [replace((one + other) * 0.5, seen=one.seen + other.seen) for one, other in pairs]
            unsettled = searched.unsettled | frozenset(fresh.unsettled)
            excess = self.excess(pooled, unsettled)
            self.done[self.all][beds] = Trial(beds, pooled, excess, searched.cost, unsettled)
        return self.done[self.all][beds]
