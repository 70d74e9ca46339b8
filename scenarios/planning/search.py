"""The fewest beds that meet a goal, and the trade-off around that number."""

import math
from dataclasses import dataclass

from scenarios.planning.experiment import Experiment
from scenarios.planning.goals import Goal
from scenarios.planning.intervals import Interval
from scenarios.planning.measures import describe
from scenarios.planning.result import Result
from scenarios.planning.variant import Variant
from scenarios.planning.what_ifs import BASE
from sim.models.wards.beds import MAX_BEDS
from sim.models.wards.traffic import erlang_b

NEIGHBOURS, MOST_NEIGHBOURS = 2, 8


@dataclass(frozen=True)
class Search:
    """`beds` is None if no number meets the goal. The uncertainty allows any from `fewest` to `most`."""

    what_if: str
    ward: str
    goal: Goal
    beds: int | None
    fewest: int | None
    most: int | None
    curve: dict[int, Result]

    def at(self, beds: int) -> Interval:
        return self.curve[beds].interval(self.ward, self.goal.measure, self.goal.group)


def _first_guess(goal: Goal, load: float) -> int:
    if goal.measure == "utilisation":
        return math.ceil(load / goal.level)
    risk = min(goal.level, 1 - goal.level) if describe(goal.measure).unit == "share" else 0.05
    beds = int(load * (1 - risk))
    while erlang_b(beds, load) > risk:
        beds += 1 + int(load**0.5 / 8)
    return beds


def find_beds(experiment: Experiment, name: str, variant: Variant, ward: str, goal: Goal) -> Search:
    """Gallop from a guess, then bisect. On common random numbers, more beds do not do worse."""
    curve: dict[int, Result] = {}
    key = (ward, goal.group if len(variant.arrivals) > 1 else None, goal.measure)
    goal = goal.replace(**{"class": key[1]})

    def meets(beds: int, end: str = "estimate") -> bool:
        result = curve[beds] = experiment.result(
            f"{name}, {beds} beds in {ward}", variant.with_beds({ward: beds})
        )
        result = result if end == "estimate" else result.with_input_effects(experiment.runner)
        return ward not in result.unsettled and goal.met_by(
            getattr(result.interval(ward, goal.measure, goal.group), end)
        )

    demand = experiment.result(name, variant).interval(ward, "demand").estimate
    load = demand if demand > 0 else 0
    floor = sum(variant.wards[ward].ring_fenced.values())
    guess = min(max(_first_guess(goal, load), floor), MAX_BEDS)
    ceiling = min(2 * guess + 10 * math.ceil(load) + 50, MAX_BEDS)
    failing, meeting, step = floor - 1, ceiling + 1, 1
    while meeting - failing > 1:
        beds = guess if failing < guess < meeting else (failing + meeting) // 2
        failing, meeting = (failing, beds) if meets(beds) else (beds, meeting)
        guess, step = min(beds - step if meeting == beds else beds + step, ceiling), 2 * step
    if meeting > ceiling:
        return Search(name, ward, goal, None, None, None, dict(sorted(curve.items())))

    hopeful, cautious = ("overall_low", "overall_high")[:: 1 if goal.at_least is None else -1]
    stride, shown = 1 + int(load**0.5 / 6), NEIGHBOURS if name == BASE else 0
    below = range(meeting - 1, floor - 1, -stride)[:MOST_NEIGHBOURS]
    above = range(meeting, MAX_BEDS + 1, stride)[:MOST_NEIGHBOURS]
    fewest = next((beds + 1 for beds in below if not meets(beds, hopeful)), None)
    most = next((beds for beds in above if meets(beds, cautious)), None)
    for beds in [*below[: shown + 1], *above[: shown + 1]]:
        meets(beds, hopeful)
    if fewest is None and len(below) < MOST_NEIGHBOURS:
        fewest = floor
    if experiment.lacks_a_mean(curve[meeting]):
        fewest = most = None
    return Search(name, ward, goal, meeting, fewest, most, dict(sorted(curve.items())))
