"""The beds that a search can choose, and the figures that they must bring within the goals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scenarios.planning.goals import Goal
from scenarios.planning.measures import DayWindow, Key, describe
from scenarios.planning.result import Result
from scenarios.planning.totals import Block
from scenarios.planning.variant import Variant
from sim.core.spec import Array
from sim.models.wards.beds import MAX_BEDS, BedChange
from sim.models.wards.traffic import erlang_b
from sim.wards.plan import Plan

BedNumbers = tuple[int, ...]
"""A plan: a number for each of a problem's choices."""

# A measure that is this many times better than its goal is as good as 0.
FAR_INSIDE = 30
# Assumed, for a first guess only: the chance of a full ward that goes with a goal for waits.
GUESSED_RISK = 0.1
LEAD_IN = 28
"""The days before day 0 on which a calendar already has its first beds."""


@dataclass(frozen=True)
class Requirement:
    """One figure that must meet a goal: a goal has one, or one for each month or week."""

    goal: Goal
    key: Key

    def excess(self, value: float) -> float:
        """How far a value is on the wrong side of the goal, on a scale that is near linear in the beds.

        Where nobody was there to be measured, the goal is met.
        """
        limit = self.goal.threshold
        if self.goal.rises:
            value, limit = 1 - value, 1 - limit
        bad = 0 if math.isnan(value) else max(value, 0)
        floor = limit / FAR_INSIDE or 1e-3
        excess = math.log((bad + floor) / (limit + floor))
        if self.key.measure == "utilisation":
            # So that near the goal it moves as a log odds does.
            return excess / (1 - limit)
        if describe(self.key.measure).unit == "share":
            floor = (1 - limit) / FAR_INSIDE
            excess -= math.log((max(1 - bad, 0) + floor) / (1 - limit + floor))
        return excess


@dataclass(frozen=True)
class Choice:
    """The beds of one ward: always, or in one window of a calendar."""

    ward: str
    window: DayWindow | None = None


class BedProblem:
    """The choices and requirements of one variant, for goals by ward."""

    def __init__(self, variant: Variant, goals: Sequence[tuple[str, Goal]], plan: Plan) -> None:
        self.variant = variant
        self.goals = goals
        self.run_days = plan.run_days
        self.wards = list(dict.fromkeys(ward for ward, _ in goals))
        self.requirements = [
            Requirement(goal, key) for ward, goal in goals for key in goal.estimate_keys(ward, plan.run_days)
        ]
        self.choices: list[Choice] = []
        for ward in self.wards:
            by_calendar = [goal for where, goal in goals if where == ward and goal.calendar]
            windows = (
                [key.window for key in by_calendar[0].estimate_keys(ward, plan.run_days)]
                if by_calendar
                else [None]
            )
            self.choices += [Choice(ward, window) for window in windows]
        self.of_ward = np.equal.outer(self.wards, [choice.ward for choice in self.choices])
        """By searched ward and choice, whether the choice is that ward's."""
        self.own = np.equal.outer(self.wards, [each.key.ward for each in self.requirements]).T
        """By requirement and searched ward, whether it is that ward's."""
        self.weights = np.array([self._overlap(None, choice.window) for choice in self.choices])
        """By choice, the share of the period that it covers."""
        self.overlaps = np.array(
            [
                [self._overlap(each.key.window, choice.window) for choice in self.choices]
                for each in self.requirements
            ]
        )
        """By requirement and choice, the share of the one's days that the other covers."""
        self.fewest = np.array([self._fewest(choice.ward) for choice in self.choices])

    def _overlap(self, window: DayWindow | None, cover: DayWindow | None) -> float:
        since, until, _ = window or DayWindow(0, self.run_days.until)
        if cover is None:
            return 1
        return max(min(until, cover.until) - max(since, cover.since), 0) / (until - since)

    def _fewest(self, ward: str) -> int:
        needs_a_bed = any(where == ward and goal.measure == "utilisation" for where, goal in self.goals)
        return max(sum(self.variant.wards[ward].ring_fenced.values()), int(needs_a_bed))

    def in_ward(self, beds: BedNumbers, ward: int) -> int:
        """A plan's beds in one searched ward; for a calendar, the most."""
        return int(np.max(np.compress(self.of_ward[ward], beds)))

    def in_all(self, beds: BedNumbers) -> int:
        """A plan's beds in all the searched wards."""
        return sum(self.in_ward(beds, ward) for ward in range(len(self.wards)))

    def with_beds(self, beds: BedNumbers) -> Variant:
        """The variant under a plan. A ward's own calendar still applies, on top."""
        wards = dict(self.variant.wards)
        calendars: dict[str, list[BedChange]] = {}
        for choice, number in zip(self.choices, beds, strict=True):
            if choice.window is None:
                wards[choice.ward] = wards[choice.ward].replace(beds=number)
                continue
            change = {"from": choice.window.since, "until": choice.window.until, "beds": number}
            calendars.setdefault(choice.ward, []).append(BedChange.parse(change))
        for ward, changes in calendars.items():
            wards[ward] = wards[ward].replace(
                calendar=(*_for_warm_up(changes), *changes, *wards[ward].calendar)
            )
        return self.variant.replace(wards=wards)

    def loads(self, result: Result) -> Array:
        """By choice, the beds that its patients would want, from the result of any plan."""
        plan = result.run.plan
        expected = plan.arriving(0, plan.days)
        loads = []
        for choice in self.choices:
            w = plan.wards.index(choice.ward)
            wanted = result.summary.plain(result.sums.row(Block.DEMAND, w)).value
            load = np.arange(len(wanted)) @ wanted
            load += (
                plan.network.wards[choice.ward].turnaround * expected @ plan.traffic.visits[:, w] / plan.days
            )
            windows = [each.key.window for each in self.requirements if each.key.ward == choice.ward]
            windows = [choice.window] if choice.window else windows
            loads.append(load * max(_relative_demand(plan, w, window) for window in windows))
        return np.array(loads)

    def first_guess(self, loads: Array) -> BedNumbers:
        """Each ward as if it stood alone."""
        guesses = [
            max(_guess(goal, load) for ward, goal in self.goals if ward == choice.ward)
            for choice, load in zip(self.choices, loads, strict=True)
        ]
        return tuple(np.clip(guesses, self.fewest, MAX_BEDS).tolist())


def _for_warm_up(calendar: list[BedChange]) -> list[BedChange]:
    """A calendar from day 0 has its first beds just before, and its most in the earlier seasons."""
    if calendar[0].since != 0:
        return []
    most = max(int(change.beds or 0) for change in calendar)
    changes = [{"until": 0, "beds": most}, {"from": -LEAD_IN, "until": 0, "beds": calendar[0].beds}]
    return [BedChange.parse(change) for change in changes]


def _relative_demand(plan: Plan, w: int, window: DayWindow | None) -> float:
    """The work that arrives for a ward each day of a window, over that of the whole period."""
    work = plan.traffic.visits[:, w] * plan.traffic.mean[:, w]
    overall = plan.arriving(0, plan.days) @ work / plan.days
    if window is None or not overall:
        return 1
    return float(plan.arriving(window.since, window.until) @ work / (window.until - window.since) / overall)


def _guess(goal: Goal, load: float) -> int:
    if goal.measure == "utilisation":
        margin = 1.5 * math.sqrt(load) if goal.nights else 0
        return math.ceil((load + margin) / goal.level)
    is_share = describe(goal.measured).unit == "share"
    risk = min(goal.threshold, 1 - goal.threshold) if is_share else GUESSED_RISK
    loses_patients = goal.measure in ("p_turned_away", "p_overflow", "p_delay", "p_cancelled")
    beds = int(load * (1 - risk)) if loses_patients else math.floor(load) + 1
    while True:
        full = erlang_b(beds, load)
        if not loses_patients:
            # Erlang C.
            full = beds * full / (beds - load * (1 - full))
        if full <= risk:
            return beds
        beds += 1 + int(math.sqrt(load) / 8)
