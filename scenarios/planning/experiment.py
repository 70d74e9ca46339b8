"""Replicates variants on common random numbers, and remembers what each gave."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from scenarios.execution.runner import Runner
from scenarios.planning.goals import Goal, Precision
from scenarios.planning.horizon import SHORT_WARM_UP, Horizon
from scenarios.planning.measures import OF_DEMAND, impossible
from scenarios.planning.parameter_uncertainty import ParameterDraws
from scenarios.planning.periods import Breakdown, edges_of
from scenarios.planning.replication import Run
from scenarios.planning.result import Result
from scenarios.planning.summary import MIN_SEEN_FOR_CONTROLS
from scenarios.planning.uncertain_inputs import UncertainScales
from scenarios.planning.variant import Variant
from scenarios.planning.warm_up import pilot_flows
from scenarios.planning.what_ifs import BASE
from sim.core.errors import InputError
from sim.models.wards.periods import RunDays
from sim.wards.plan import Plan

BY_MONTH = ("occupancy", "utilisation", "p_wait", "mean_wait", "p_turned_away", "p_overflow", "p_cancelled")
MOST_MONTHS = 240
MOST_FOR_PLAIN_QUEUES = 3
"""Of wards, and of classes."""


def months_of(plan: Plan) -> tuple[float, ...]:
    """The edges of the period's months; none if it has only one, or too many to show."""
    edges = edges_of("month", 0, min(plan.days, 31 * (MOST_MONTHS + 1)), plan.run_days.start)
    return edges if 2 < len(edges) <= MOST_MONTHS + 1 else ()


def is_seasonal(plan: Plan) -> bool:
    """Whether demand changes through the year, in a period of several months."""
    network = plan.network
    arrivals_change = any(each.monthly or each.surges or each.growth for each in network.arrivals.values())
    stays_change = any(ward.stay_monthly for ward in network.wards.values())
    return bool(months_of(plan)) and (arrivals_change or stays_change)


def peak_goals(goals: Sequence[tuple[str, Goal]], plan: Plan) -> list[tuple[str, Goal]]:
    """The same goals, with those for a plain mean held in every month if demand is seasonal."""
    if not is_seasonal(plan):
        return list(goals)
    return [
        (ward, goal if goal.is_timed or goal.measure in OF_DEMAND else goal.replace(every="month"))
        for ward, goal in goals
    ]


@dataclass
class Experiment:
    """Every variant gets the same replications, and so the same patients."""

    horizon: Horizon
    runner: Runner
    replications: int
    draws: ParameterDraws | None
    others: list[Result] = field(default_factory=list)
    """Runs that are not reported, but of which some replications failed."""

    @classmethod
    def of(cls, horizon: Horizon, runner: Runner, replications: int, runs: Sequence[Run]) -> "Experiment":
        """With the uncertain inputs of these runs."""
        scales = UncertainScales.of(horizon.questions, horizon.questions.network)
        return cls(horizon, runner, replications, ParameterDraws.of(runs, scales, replications, runner.seed))

    def _result(self, name: str, run: Run, goals: Sequence[tuple[str, Goal]]) -> Result:
        """With the breakdowns that the goals need and, in a detailed run, those by month."""
        breakdowns = []
        if run.detailed:
            goals = [*goals, *peak_goals(goals, run.plan)]
            breakdowns = _by_month(run)
        breakdowns += filter(None, (goal.breakdown(run.plan.run_days) for _, goal in goals))
        run = replace(run, breakdowns=tuple(dict.fromkeys(breakdowns)))
        return Result(name, run, self.horizon.questions.control_variates, self.draws)

    def results(self, runs: Mapping[str, Run]) -> dict[str, Result]:
        """A result, yet to be run, for each what-if. Those that are alike share one."""
        shared: dict[str, Result] = {}
        results = {}
        for name, run in self._with_plain_queues(runs).items():
            key = run.plan.network.model_dump_json()
            if key not in shared:
                shared[key] = self._result(name, run, self.horizon.questions.goals())
            results[name] = shared[key]
        return results

    def _with_plain_queues(self, runs: Mapping[str, Run]) -> Mapping[str, Run]:
        """All get the control for waits or none does, so that their differences stay paired."""
        questions = self.horizon.questions
        # It about doubles the time of a run, which repays only those who are after a few waits.
        is_small = max(len(questions.wards), len(questions.arrivals)) <= MOST_FOR_PLAIN_QUEUES
        wanted = questions.precision or (is_small and self.replications >= MIN_SEEN_FOR_CONTROLS)
        if not (questions.control_variates and wanted and all(map(_is_cheap_to_draw, runs.values()))):
            return runs
        pilots = {name: pilot_flows(run, self.runner.seed) for name, run in runs.items()}
        if not any((flow.admitted > flow.requested).any() for flow in pilots[BASE]):
            return runs
        # Imported late, because it loads numba.
        from scenarios.planning.queue_control import PlainQueues, extra_draws

        warmed_up = self.horizon.warm_up >= self.horizon.needed
        queues = {name: PlainQueues(run.plan, run.demand, warmed_up) for name, run in runs.items()}
        draws = extra_draws([queues[name].squared_correlation(pilots[name]) for name in runs])
        if not draws:
            return runs
        return {
            name: replace(run, plain_queues=queues[name], extra_draws=draws) for name, run in runs.items()
        }

    def trial(self, name: str, variant: Variant, goals: Sequence[tuple[str, Goal]]) -> Result:
        """A result, yet to be run, with no more than a search needs."""
        return self._result(name, replace(self.horizon.run(variant), detailed=False), goals)

    def ending_with(self, goals: Sequence[tuple[str, Goal]], run: RunDays) -> "Experiment":
        """For trials of beds: with no days after the last that the goals count, unless their cost does."""
        questions = self.horizon.questions
        last = max(goal.span(run.start)[1] for _, goal in goals)
        if last >= run.until or questions.bed_search.minimise == "cost":
            return self
        shorter = questions.model_copy(update={"days": last, "find_slots": {}})
        return replace(self, horizon=replace(self.horizon, questions=shorter))

    def confirmation(
        self, name: str, variant: Variant, goals: Sequence[tuple[str, Goal]], attempt: int
    ) -> Result:
        """A full result on random numbers that are new for each `attempt`."""
        run = replace(self.horizon.run(variant), scope=("confirmation", attempt))
        return self._result(name, run, goals).extend(self.runner, self.replications)

    def fitted_to(self, variant: Variant) -> "Experiment":
        """With the warm-up that one variant needs: today's overfull wards may need far more than a plan."""
        if not self._warm_up_is_free(variant):
            return self
        return replace(self, horizon=Horizon.of(self.horizon.questions, {BASE: variant}, self.runner.seed))

    def lengthened_for(self, variant: Variant) -> "Experiment":
        """This very experiment, unless a variant needs a much longer warm-up."""
        if not self._warm_up_is_free(variant):
            return self
        needed = self.horizon.warm_up_for(variant)
        if self.horizon.warm_up >= SHORT_WARM_UP * needed:
            return self
        return replace(self, horizon=self.horizon.lengthened(needed))

    def warm_up_lacking(self, variant: Variant) -> float:
        """The warm-up that a variant needs, if it cannot simply be given it; else 0."""
        return 0 if self._warm_up_is_free(variant) else self.horizon.warm_up_for(variant)

    def _warm_up_is_free(self, variant: Variant) -> bool:
        """A cohort, a file and a list with no backlog start with the warm-up, so it changes them."""
        from_rates = all(source.rate is not None for source in variant.arrivals.values())
        lists_are_given = all(waiting_list.backlog for waiting_list in variant.waiting_lists.values())
        return (
            self.horizon.questions.warm_up is None and not variant.census and from_rates and lists_are_given
        )

    def reach_precision(self, base: Result, precision: Precision) -> bool:
        """Add replications until the base case is precise enough. Whether it is."""
        if not base.has(precision.ward, precision.measure):
            problem = f"{precision.ward} has no {precision.measure}."
            raise InputError(problem, "Choose another measure.", key="precision")
        while True:
            found = base.interval(precision.ward, precision.measure)
            margin = max(found.high - found.estimate, found.estimate - found.low)
            wanted = max(precision.absolute or 0, (precision.relative or 0) * found.estimate)
            has_no_mean = math.isnan(found.estimate) and precision.ward in base.unsettled
            if margin <= wanted or has_no_mean or self.replications >= precision.max_replications:
                return margin <= wanted
            growth = 4.0
            if wanted and math.isfinite(margin):
                growth = min(max(1.1 * (margin / wanted) ** 2, 1.25), growth)
            self.replications = min(math.ceil(self.replications * growth), precision.max_replications)
            base.extend(self.runner, self.replications)

    def lacks_a_mean(self, result: Result) -> bool:
        """Whether a result rests on a fitted stay whose mean the data leave open."""
        return self.draws is not None and self.draws.lacks_a_mean(result.run)


def _is_cheap_to_draw(run: Run) -> bool:
    network = run.plan.network
    return not network.waiting_lists and all(source.rate is not None for source in network.arrivals.values())


def _by_month(run: Run) -> list[Breakdown]:
    plan = run.plan
    edges = months_of(plan)
    if not (edges and run.changes_through_time):
        return []
    nowhere = set.intersection(*(set(impossible(plan.network, ward)) for ward in plan.wards))
    measures = [
        *(measure for measure in BY_MONTH if measure not in nowhere),
        *(f"p_met.{name}" for name in run.targets),
    ]
    return [Breakdown(measure, edges) for measure in measures]
