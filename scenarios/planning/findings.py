"""Does all that a planner has asked."""

from dataclasses import dataclass

from scenarios.execution.runner import Runner
from scenarios.planning.experiment import Experiment
from scenarios.planning.horizon import Horizon
from scenarios.planning.parameter_uncertainty import ParameterDraws, fitted_stays
from scenarios.planning.questions import Questions
from scenarios.planning.result import Result
from scenarios.planning.search import Search, find_beds
from scenarios.planning.variant import Variant
from scenarios.planning.what_ifs import BASE

SHORT_WARM_UP = 0.75
"""Below this share of the warm-up needed, the report warns and the steady state is not checked."""


@dataclass(frozen=True)
class Findings:
    """The result of each what-if, and of each search."""

    questions: Questions
    experiment: Experiment
    results: dict[str, Result]
    searches: list[Search]
    precise: bool | None
    """Whether the precision that was asked for was reached."""
    warm_up_needed: float
    """The warm-up that the pilot runs call for."""

    @property
    def base(self) -> Result:
        """The result of the base case."""
        return self.results[BASE]

    @property
    def warmed_up(self) -> bool:
        """Whether the empty start no longer shows."""
        return self.experiment.horizon.warm_up >= SHORT_WARM_UP * self.warm_up_needed


def investigate(questions: Questions, replications: int, runner: Runner) -> Findings:
    """Run every variant and every search."""
    variants = questions.variants()
    runner.step("Pilot runs")
    horizon = Horizon.of(questions, variants, runner.seed)
    findings = _answer(horizon, variants, replications, runner)
    # The beds that a search settles on may be fuller, and so slower to settle, than any that were given.
    longer = horizon.lengthened(findings.warm_up_needed)
    if findings.warmed_up or longer.warm_up == horizon.warm_up:
        return findings
    return _answer(longer, variants, replications, runner)


def _answer(horizon: Horizon, variants: dict[str, Variant], replications: int, runner: Runner) -> Findings:
    questions = horizon.questions
    stays = fitted_stays(map(horizon.run, variants.values()))
    draws = ParameterDraws(stays, replications, runner.seed) if stays else None
    experiment = Experiment(horizon, runner, replications, draws)
    base = experiment.result(BASE, variants[BASE])
    precise = experiment.reach_precision(base, questions.precision) if questions.precision else None
    results = {
        name: experiment.result(name, variant).with_input_effects(runner)
        for name, variant in variants.items()
    }
    searches = [
        find_beds(experiment, name, variant, ward, goal)
        for ward, goal in questions.find_beds.items()
        for name, variant in variants.items()
    ]
    needed = horizon.needed
    for search in searches:
        if search.beds and not questions.census:
            chosen = variants[search.what_if].with_beds({search.ward: search.beds})
            needed = max(needed, horizon.pilot(chosen).warm_up)
    return Findings(questions, experiment, results, searches, precise, needed)
