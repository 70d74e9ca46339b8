"""The search for beds: from a first guess to a plan that fresh random numbers have confirmed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from scenarios.planning.advice import Adviser, GoalAdvice, GoalReading, WardAdvice
from scenarios.planning.bed_problem import BedNumbers, BedProblem, Choice
from scenarios.planning.experiment import Experiment
from scenarios.planning.goals import BedSearch, Goal
from scenarios.planning.intervals import Interval
from scenarios.planning.optimisation import NEAR, BedOptimiser
from scenarios.planning.result import Result
from scenarios.planning.totals import Count
from scenarios.planning.trials import Trial, Trials
from scenarios.planning.variant import Variant
from scenarios.planning.what_ifs import BASE
from sim.core.spec import Array
from sim.models.wards.beds import MAX_BEDS


@dataclass(frozen=True)
class Search:
    """The outcome of a search in one what-if."""

    wards: dict[str, WardAdvice]
    variant: Variant
    """The what-if with the beds that were found."""
    confirmation: Result | None
    """Its run on fresh random numbers. None if no ward's goals can be met."""
    warm_up_needed: float = 0
    """What those beds call for, if the warm-up was not the search's to choose."""
    results: Sequence[Result] = ()
    """Every run that it kept."""
    corrections: Mapping[Choice, int] = field(default_factory=dict)
    """How far the answer was from the first guess."""


def find_beds(
    experiment: Experiment,
    given: Result,
    variant: Variant,
    goals: Sequence[tuple[str, Goal]],
    name: str,
    like: Search | None = None,
) -> Search:
    """The best beds for the wards that have goals.

    experiment: the replications and the period.
    given: the variant's result with its own beds.
    variant: the network.
    goals: each ward with each of its goals.
    name: that of the what-if.
    like: a search with the same goals in another what-if, whose answer shortens this one.
    """
    aim = experiment.horizon.questions.bed_search
    problem = BedProblem(variant, goals, given.run.plan)
    loads = problem.loads(given)
    guess = np.array(problem.first_guess(loads))
    corrections = [like.corrections.get(choice, 0) if like else 0 for choice in problem.choices]
    start = tuple(np.maximum(guess + corrections, problem.fewest).tolist())
    most = np.minimum(2 * guess + 10 * np.ceil(loads).astype(int) + 50, MAX_BEDS)
    if aim.total is not None:
        start, most = _split(aim.total, start, problem.fewest), np.full(len(start), aim.total)
    visits_a_day = given.summary.counts[Count.requests].mean(axis=-1).sum() / given.run.plan.days
    label = "Finding beds" if name == BASE else f"Finding beds for '{name}'"
    trials = Trials(experiment.fitted_to(problem.with_beds(start)), label, problem, visits_a_day)
    hopeless = {} if aim.total is not None else _beyond_reach(trials, start, tuple(most.tolist()))
    if hopeless:
        others = [(ward, goal) for ward, goal in goals if ward not in hopeless]
        rest = Search({}, variant, None)
        if others:
            rest = find_beds(experiment, given, variant, others, name, like)
        advice = rest.wards | hopeless
        return replace(rest, wards={ward: advice[ward] for ward in problem.wards})

    radius = np.maximum(np.ceil(np.sqrt(loads)).astype(int), NEAR)
    if like is None:
        start = BedOptimiser(trials, aim, most).improve(start, trials.few, radius).beds
        radius = np.full(len(start), NEAR)
        # The beds that were found may be fuller, and so slower to settle, than the first guess.
        longer = trials.experiment.lengthened_for(problem.with_beds(start))
        if longer is not trials.experiment:
            trials = Trials(longer, f"{label}, with a longer warm-up", problem, visits_a_day)
    optimiser = BedOptimiser(trials, aim, most)
    plan = optimiser.confirmed(optimiser.improve(start, trials.all, radius))
    search = _advised(trials, plan, aim, loads, show_curve=name == BASE)
    return replace(search, corrections=dict(zip(problem.choices, (plan.beds - guess).tolist(), strict=True)))


def _split(total: int, guess: BedNumbers, fewest: Array) -> BedNumbers:
    """`total` beds, with those to spare shared in proportion to a guess."""
    wanted = np.cumsum(np.maximum(guess - fewest, 1e-9))
    shares = np.diff(np.round((total - fewest.sum()) * wanted / wanted[-1]), prepend=0)
    return tuple((fewest + shares.astype(int)).tolist())


def _beyond_reach(trials: Trials, start: BedNumbers, most: BedNumbers) -> dict[str, WardAdvice]:
    """The wards that miss a goal even when every searched ward has far more beds than it can use."""
    problem = trials.problem
    if trials.of(start, trials.few).meets_goals:
        return {}
    if trials.of(most, trials.few).meets_goals or trials.of(most, trials.all).meets_goals:
        # From so far out the slopes say nothing, so the search must not take it for its best plan.
        trials.discard(most)
        return {}
    trial, result = trials.of(most, trials.all), trials.results[most]
    hopeless = {}
    for w, ward in enumerate(problem.wards):
        row = int(np.argmax(np.where(problem.own[:, w], trial.excess, -math.inf)))
        if trial.excess[row] > 0:
            goal, key = problem.requirements[row].goal, problem.requirements[row].key
            beds = problem.in_ward(most, w)
            interval = result.intervals.get(key, Interval())
            reading = GoalReading(beds, key, interval, False, ward not in trial.unsettled, result)
            advice = GoalAdvice(goal, reading, Interval(), {beds: reading})
            hopeless[ward] = WardAdvice(ward, None, None, None, [advice], {})
    return hopeless


def _advised(trials: Trials, plan: Trial, aim: BedSearch, loads: Array, show_curve: bool) -> Search:
    experiment, problem = trials.experiment, trials.problem
    fresh = trials.confirmations[plan.beds].with_input_effects(experiment.runner)
    steps = [-1]
    if show_curve and len(problem.choices) == 1:
        stride = 1 + int(math.sqrt(loads[0]) / 6)
        steps += [-1 - stride, -1 - 2 * stride, stride, 2 * stride]
    adviser = Adviser(trials, plan, fresh)
    wards = {ward: adviser.ward(w, steps) for w, ward in enumerate(problem.wards)}
    if experiment.lacks_a_mean(fresh) or aim.total is not None:
        wards = {ward: replace(advice, fewest=None, most=None) for ward, advice in wards.items()}
    variant = problem.with_beds(plan.beds)
    kept = [*trials.results.values(), *trials.confirmations.values()]
    results = [result for result in kept if result is fresh or result.failures]
    return Search(wards, variant, fresh, experiment.warm_up_lacking(variant), results)
