"""The best plan near one that has been tried, by an integer program on the slopes of the goals.

A ward's own goals are taken as linear in its beds. The good that its beds do to other wards is not: it
comes from its queue, which each further bed shortens by a factor.
"""

import math

import numpy as np
from scipy import optimize, sparse

from scenarios.planning.bed_problem import BedNumbers, BedProblem
from scenarios.planning.goals import BedSearch
from scenarios.planning.trials import Slopes
from sim.core.spec import Array

# Assumed, from Erlang C near 85% load: a bed shortens a queue by exp(-this / the root of the beds).
DECAY = 1.8
# What a unit of excess is worth beside a bed, and what it costs to move a bed at all.
PENALTY = 1e4
INERTIA = 1e-3
MAX_NODES = 2000


def propose(
    problem: BedProblem,
    aim: BedSearch,
    slopes: Slopes,
    beds: Array,
    excess: Array,
    lowest: Array,
    highest: Array,
) -> BedNumbers:
    """The best plan from `lowest` to `highest`, given the `excess` that was found with `beds`.

    The unknowns are each choice's beds above its lowest; those beds one by one, each from 0 to 1; and
    the excess that is left.
    """
    choices = len(beds)
    choice = np.repeat(np.arange(choices), highest - lowest)
    nth_bed = np.concatenate([np.arange(low, high) + 1 for low, high in zip(lowest, highest, strict=True)])
    effects = _effects(problem, slopes, choice, nth_bed)
    is_there = nth_bed <= beds[choice]
    # A split has one excess left, the worst, which it lowers without limit.
    splitting = aim.total is not None
    left = np.ones((len(excess), 1)) if splitting else np.eye(len(excess))
    unknowns = choices + len(choice) + left.shape[1]

    within_goals = np.hstack([np.zeros((len(excess), choices)), effects, -left])
    beds_add_up = sparse.coo_array(
        (np.ones(len(choice)), (choice, choices + np.arange(len(choice)))), (choices, unknowns)
    )
    constraints = [
        optimize.LinearConstraint(within_goals, ub=effects @ is_there - excess),
        optimize.LinearConstraint(beds_add_up - sparse.eye(choices, unknowns), 0, 0),
    ]
    is_choice = np.arange(unknowns) < choices
    if aim.total is not None:
        spare = aim.total - lowest.sum()
        constraints.append(optimize.LinearConstraint(is_choice.astype(float), spare, spare))
    inertia = INERTIA * problem.weights[choice] * np.where(is_there, -1, 1)
    objective = np.concatenate([_prices(problem, aim, slopes), inertia, np.full(left.shape[1], PENALTY)])
    bounds = optimize.Bounds(
        np.append(np.zeros(choices + len(choice)), np.full(left.shape[1], -math.inf if splitting else 0)),
        np.concatenate([highest - lowest, np.ones(len(choice)), np.full(left.shape[1], math.inf)]),
    )
    solution = optimize.milp(
        objective,
        constraints=constraints,
        integrality=is_choice,
        bounds=bounds,
        options={"node_limit": MAX_NODES},
    )
    proposed = beds if solution.x is None else lowest + np.round(solution.x[:choices]).astype(int)
    return tuple(proposed.tolist())


def _effects(problem: BedProblem, slopes: Slopes, choice: Array, nth_bed: Array) -> Array:
    """By requirement, the change in its excess that each single bed brings."""
    effects = (slopes.excess @ problem.of_ward * problem.overlaps)[:, choice]
    helps_another = ~(problem.own @ problem.of_ward)[:, choice] & (effects < 0)
    measured_at = np.array(slopes.beds)[choice]
    decay = np.exp(np.minimum(DECAY * (measured_at - nth_bed) / np.sqrt(measured_at + 1), 5))
    return np.asarray(np.where(helps_another, effects * decay, effects))


def _prices(problem: BedProblem, aim: BedSearch, slopes: Slopes) -> Array:
    """By choice, what a bed adds to that which is minimised."""
    if aim.total is not None:
        return np.zeros(len(problem.choices))
    if aim.minimise == "cost":
        return np.asarray(
            problem.weights * (slopes.cost @ problem.of_ward) / max(np.abs(slopes.cost).mean(), 1e-9)
        )
    return problem.weights
