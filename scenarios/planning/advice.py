"""What a finished search says of each ward: its beds, its goals, and what one bed fewer would do."""

import math
from dataclasses import dataclass, replace

import numpy as np

from scenarios.planning.bed_problem import Requirement
from scenarios.planning.estimates import Estimate
from scenarios.planning.goals import Goal
from scenarios.planning.intervals import Interval, intervals
from scenarios.planning.measures import OF_QUEUES, DayWindow, Key, highest
from scenarios.planning.result import Result
from scenarios.planning.trials import Trial, Trials
from sim.core.spec import Array


@dataclass(frozen=True)
class GoalReading:
    """A goal's figure with some number of beds. For a goal by month or week, that of the worst."""

    beds: int
    key: Key
    interval: Interval
    met: bool
    settled: bool
    result: Result | None = None
    """The run that it is from, if that had every replication and the whole period."""


@dataclass(frozen=True)
class GoalAdvice:
    """One goal of one ward, under the plan and round it."""

    goal: Goal
    planned: GoalReading
    """From the search's replications and the fresh ones together."""
    fresh: Interval
    """From the fresh ones alone."""
    curve: dict[int, GoalReading]
    """By the ward's beds, with the other wards as planned."""


@dataclass(frozen=True)
class WardAdvice:
    """`beds` is None if no number meets the goals. The uncertainty allows any from `fewest` to `most`."""

    ward: str
    beds: int | None
    """For a calendar, the most that it has."""
    fewest: int | None
    most: int | None
    goals: list[GoalAdvice]
    calendar: dict[DayWindow, int]

    @property
    def met(self) -> bool:
        """Whether the plan meets all of this ward's goals."""
        return all(each.planned.met for each in self.goals)


class Adviser:
    """Reads the trials round one plan. `fresh` is that plan's run on fresh random numbers."""

    def __init__(self, trials: Trials, plan: Trial, fresh: Result) -> None:
        self.trials = trials
        self.problem = trials.problem
        self.plan = plan
        self.fresh = fresh

    def ward(self, w: int, steps: list[int]) -> WardAdvice:
        """The advice for a searched ward, with a curve through these `steps` from the plan."""
        name = self.problem.wards[w]
        around = {step: self._moved(w, step) for step in sorted({0, *steps})}
        goals = []
        for ward, goal in self.problem.goals:
            if ward != name:
                continue
            rows = [
                i
                for i, each in enumerate(self.problem.requirements)
                if (each.key.ward, each.goal) == (ward, goal)
            ]
            readings = {step: self._reading(w, trial, rows) for step, trial in around.items()}
            curve = {reading.beds: reading for reading in readings.values()}
            fresh = self.fresh.intervals.get(readings[0].key, Interval())
            goals.append(GoalAdvice(goal, readings[0], fresh, curve))
        beds = self.problem.in_ward(self.plan.beds, w)
        chosen = zip(self.problem.choices, self.plan.beds, strict=True)
        calendar = {
            choice.window: number for choice, number in chosen if choice.ward == name and choice.window
        }
        ranges = [self._plausible(each) for each in goals]
        floor = self.problem.in_ward(tuple(self.problem.fewest), w)
        fewest, most = max(floor, *(low for low, _ in ranges)), max(high for _, high in ranges)
        return WardAdvice(
            name, beds, int(fewest), int(most) if math.isfinite(most) else None, goals, calendar
        )

    def _moved(self, w: int, step: int) -> Trial:
        """With every replication where that has been run; else as the plan plus a paired difference."""
        trials = self.trials
        beds = trials.moved(self.plan.beds, w, step)
        if beds in trials.done[trials.all] or len(self.problem.wards) == 1:
            return trials.of(beds, trials.all)
        centre, moved = trials.of(self.plan.beds, trials.few), trials.neighbour(self.plan.beds, w, step)
        estimates = [
            replace(planned + (there - here), seen=planned.seen + there.seen)
            for planned, there, here in zip(
                self.plan.estimates, moved.estimates, centre.estimates, strict=True
            )
        ]
        return replace(moved, estimates=estimates, excess=trials.excess(estimates, moved.unsettled))

    def _reading(self, w: int, trial: Trial, rows: list[int]) -> GoalReading:
        row = max(rows, key=lambda row: trial.excess[row])
        requirement = self.problem.requirements[row]
        key, estimate = requirement.key, trial.estimates[row]
        parameter_se = self._parameter_se(requirement, row, estimate)
        (interval,) = intervals([estimate], parameter_se, 0, highest(key.measure), self.trials.all)
        settled = key.ward not in trial.unsettled
        if not settled and key.measure in OF_QUEUES:
            interval = Interval()
        result = (
            self.trials.results.get(trial.beds) if trial.beds in self.trials.done[self.trials.all] else None
        )
        if result and result.run.plan.days < self.fresh.run.plan.days:
            result = None
        met = bool(trial.excess[row] <= 0)
        return GoalReading(self.problem.in_ward(trial.beds, w), key, interval, met, settled, result)

    def _parameter_se(self, requirement: Requirement, row: int, estimate: Estimate) -> float:
        """That of the plan, in proportion to the size of what is counted."""
        at_plan = self.fresh.intervals.get(requirement.key, Interval())
        sizes: Array = np.array([estimate.value, self.plan.estimates[row].value])
        if requirement.goal.rises:
            sizes = 1 - sizes
        return float(at_plan.parameter_se * (sizes[0] / sizes[1] if sizes[1] > 0 else 1))

    def _plausible(self, advice: GoalAdvice) -> tuple[float, float]:
        """The beds at which the hopeful and the cautious end of the goal's interval would just meet it."""
        planned = advice.planned
        requirement = Requirement(advice.goal, planned.key)
        ends = planned.interval.overall_low, planned.interval.overall_high
        hopeful, cautious = sorted(map(requirement.excess, ends))
        below = advice.curve.get(planned.beds - 1, planned)
        slope = requirement.excess(below.interval.estimate) - requirement.excess(planned.interval.estimate)
        slope = max(slope, 1 / (1 + planned.beds))
        spare = math.floor(max(-hopeful, 0) / slope) if below.settled else 0
        return planned.beds - spare, planned.beds + np.ceil(max(cautious, 0) / slope)
