"""Does all that a planner has asked."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scenarios.execution.runner import Runner
from scenarios.planning.experiment import Experiment, is_seasonal, months_of, peak_goals
from scenarios.planning.goals import Goal
from scenarios.planning.horizon import SHORT_WARM_UP, Horizon
from scenarios.planning.intervals import Interval
from scenarios.planning.measures import DayWindow, Key
from scenarios.planning.periods import Breakdown
from scenarios.planning.questions import Questions
from scenarios.planning.result import Result
from scenarios.planning.search import Search, find_beds
from scenarios.planning.slots import SlotSearch
from scenarios.planning.trials import FEW_WARDS
from scenarios.planning.variant import Variant
from scenarios.planning.what_ifs import BASE
from sim.models.wards.beds import UNLIMITED


@dataclass
class Findings:
    """The result of each what-if, and of each search."""

    questions: Questions
    experiment: Experiment
    results: dict[str, Result]
    precise: bool | None
    """Whether the precision that was asked for was reached."""
    searches: dict[str, Search] = field(default_factory=dict)
    """For beds, by what-if."""
    slot_searches: list[SlotSearch] = field(default_factory=list)
    peak_search: Search | None = None
    """The beds that would hold the goals in every month, where those that meet them on average do not."""

    @property
    def base(self) -> Result:
        """The result of the base case."""
        return self.results[BASE]

    @property
    def recommended(self) -> Result | None:
        """The base case with the beds and slots that were found, on fresh random numbers."""
        confirmations = [search.confirmation for search in self.slot_searches if search.what_if == BASE]
        if BASE in self.searches:
            confirmations.insert(0, self.searches[BASE].confirmation)
        return next(filter(None, reversed(confirmations)), None)

    @property
    def warmed_up(self) -> bool:
        """Whether the empty start no longer shows in the what-ifs."""
        horizon = self.experiment.horizon
        return horizon.warm_up >= SHORT_WARM_UP * horizon.needed

    def all_results(self) -> list[Result]:
        """Every run that was kept, once."""
        results = [*self.results.values(), *self.experiment.others]
        for search in filter(None, [*self.searches.values(), self.peak_search]):
            results += search.results
        for slots in self.slot_searches:
            results += filter(None, [*slots.curve.values(), slots.confirmation])
        return list({id(result): result for result in results}.values())

    def missed_peaks(self) -> list[tuple[Goal, Key]]:
        """Each goal that the plan meets on average but clearly misses in some month, and its worst."""
        confirmation = self.searches[BASE].confirmation if BASE in self.searches else None
        if confirmation is None:
            return []
        goals = self.questions.goals()
        missed = []
        for (ward, goal), (_, monthly) in zip(goals, peak_goals(goals, confirmation.run.plan), strict=True):
            worst = worst_key(confirmation, ward, monthly)
            if monthly != goal and worst and self.searches[BASE].wards[ward].met:
                found = confirmation.intervals[worst]
                if not (goal.met_by(found.low) or goal.met_by(found.high)):
                    missed.append((goal, worst))
        return missed


def worst_key(result: Result, ward: str, goal: Goal) -> Key | None:
    """The goal's estimate in a result: that of its worst month or week, if it has several."""
    keys = [key for key in goal.estimate_keys(ward, result.run.plan.run_days) if key in result.estimates]
    values = {key: result.estimates[key].value for key in keys if result.estimates[key].value >= 0}
    return (min if goal.rises else max)(values, key=values.__getitem__, default=None)


def peak_month(result: Result, ward: str) -> DayWindow | None:
    """The month in which a ward has most beds in use, if its demand changes through the year."""
    if not is_seasonal(result.run.plan):
        return None
    months = Breakdown("occupancy", months_of(result.run.plan)).windows
    return max(months, key=lambda month: result.estimates[Key(ward, None, "occupancy", month)].value)


def most_changed(result: Result, base: Result, measures: Mapping[str, str]) -> tuple[str, str]:
    """The ward and measure, of those given by ward, that a what-if changes most.

    A ward that it leaves with no steady state comes first, then any clear change in a share of patients.
    """
    changes = result.changes(base)

    def size(ward: str, measure: str) -> tuple[bool, bool, float]:
        change = changes.get(Key(ward, None, measure), Interval(0, 0, 0))
        is_clear = change.low > 0 or change.high < 0
        newly_unsettled = ward in result.unsettled and ward not in base.unsettled
        return newly_unsettled, is_clear and measure != "occupancy", abs(change.estimate) * is_clear

    candidates = [*measures.items(), *((ward, "occupancy") for ward in measures)]
    return max(candidates, key=lambda candidate: size(*candidate))


def investigate(questions: Questions, replications: int, runner: Runner) -> Findings:
    """Run every variant and every search."""
    variants = questions.variants()
    runner.step("Choosing the warm-up")
    horizon = Horizon.of(questions, variants, runner.seed)
    runs = {name: horizon.run(variant) for name, variant in variants.items()}
    experiment = Experiment.of(horizon, runner, replications, list(runs.values()))
    results = experiment.results(runs)
    results[BASE].extend(runner, replications)
    precise = experiment.reach_precision(results[BASE], questions.precision) if questions.precision else None
    for result in results.values():
        result.extend(runner, experiment.replications).with_input_effects(runner)
    findings = Findings(questions, experiment, results, precise)
    for name, variant in variants.items():
        _search(findings, name, variant)
    goals = questions.goals()
    fewest_of_few = len({ward for ward, _ in goals}) <= FEW_WARDS and questions.bed_search.total is None
    if fewest_of_few and findings.missed_peaks():
        monthly = peak_goals(goals, results[BASE].run.plan)
        start = findings.searches[BASE].variant
        findings.peak_search = find_beds(experiment, results[BASE], start, monthly, "the peak")
    return findings


def _search(findings: Findings, name: str, variant: Variant) -> None:
    """Beds are found for the slots that would do with unlimited beds, and then slots for those beds."""
    goals, given = findings.questions.goals(), findings.results[name]
    if goals:
        if findings.questions.find_slots:
            unlimited = {ward: variant.wards[ward].replace(beds=UNLIMITED, calendar=()) for ward, _ in goals}
            roomy, _ = _with_slots(findings, name, variant.replace(wards=variant.wards | unlimited))
            variant = variant.replace(waiting_lists=roomy.waiting_lists)
        like = findings.searches.get(BASE)
        findings.searches[name] = find_beds(findings.experiment, given, variant, goals, name, like)
        variant = findings.searches[name].variant
    _, searches = _with_slots(findings, name, variant)
    findings.slot_searches += searches


def _with_slots(findings: Findings, name: str, variant: Variant) -> tuple[Variant, list[SlotSearch]]:
    """Each list is searched in turn, with the slots that were found for those before it."""
    searches = []
    for waiting_list, goal in findings.questions.find_slots.items():
        search = SlotSearch(findings.experiment, name, variant, waiting_list, goal).run(
            findings.results[name]
        )
        searches.append(search)
        if search.slots is not None:
            variant = search.with_slots(search.slots)
    return variant, searches
