"""Does all that a capacity scenario asks, and checks it against what is known exactly."""

from collections.abc import Iterator
from dataclasses import dataclass

from scenarios.checks.check import Check
from scenarios.execution.runner import Runner
from scenarios.kinds.capacity import theory
from scenarios.kinds.capacity.doubt import doubts
from scenarios.kinds.capacity.estimates import Estimate
from scenarios.kinds.capacity.experiment import Experiment, Result
from scenarios.kinds.capacity.horizon import Horizon
from scenarios.kinds.capacity.questions import BASE, Expected, describe
from scenarios.kinds.capacity.search import Search, find_beds
from scenarios.kinds.capacity.simulated import CapacityScenario, Variant
from scenarios.kinds.capacity.summary import Summary
from scenarios.kinds.capacity.tally import Count
from sim.core.errors import InputError

SHORT_WARM_UP = 0.75
"""Below this share of the warm-up needed, the report warns and the steady state is not checked."""
# Assumed: what a finite warm-up and a numerical integral may leave, as a share of the exact value.
TOLERANCE = 0.005
# A mean is too skewed for a t test until its error is this small a share of it.
TESTABLE = 0.05
MIN_BATCHES = 10
OF_DEMAND = ("demand", "p_delay", "p_demand_full")


@dataclass(frozen=True)
class Findings:
    scenario: CapacityScenario
    experiment: Experiment
    results: dict[str, Result]
    searches: list[Search]
    precise: bool | None
    needed: float
    """The warm-up that the pilot runs call for."""

    @property
    def base(self) -> Result:
        return self.results[BASE]

    @property
    def warmed_up(self) -> bool:
        return self.experiment.horizon.warm_up >= SHORT_WARM_UP * self.needed

    def expected(self) -> list[tuple[Expected, int | None, float, Estimate]]:
        """Each figure to reproduce: its beds if it has any, its value, and our estimate."""
        rows: list[tuple[Expected, int | None, float, Estimate]] = []
        for each in self.scenario.expect:
            result, key = self.results[each.what_if], (each.ward, None, each.measure)
            if (each.ward, None, "demand" if each.by_beds else each.measure) not in result.estimates:
                raise InputError(f"expect: {each.ward} has no {each.measure}. Choose another measure.")
            if each.value is not None:
                rows.append((each, None, each.value, result.estimates[key]))
                continue
            curve = result.summary.delays(result.run.plan.wards.index(each.ward), max(each.by_beds))
            rows += [(each, beds, value, curve[each.measure][beds]) for beds, value in each.by_beds.items()]
        return rows

    def _comparisons(self, name: str) -> Iterator[tuple[str, Estimate, float, float]]:
        """A label, a plain mean, its true value, and the size against which its error is judged."""
        result = self.results[name]
        summary = Summary(result.run, result.sums, False)
        plain = summary.estimates()
        for (ward, measure), (value, law) in result.exact.items():
            if self.warmed_up or measure in OF_DEMAND:
                size = min(value, 1 - value) if describe(measure).unit == "share" else value
                label = f"{ward}: {describe(measure).label.lower()}, against {law}"
                yield label, plain[ward, None, measure], value, size
        for w, ward in enumerate(result.run.plan.wards):
            if (ward, None, "demand") in plain and (ward, "demand") not in result.exact:
                asked = summary.plain(summary.counts(Count.days_due)[w].sum(axis=0))
                excess = asked * (1 / result.run.plan.days)
                label = f"{ward}: beds asked for, against the laws of the stays"
                yield label, excess, theory.demand_of(result.run.plan, w), plain[ward, None, "demand"].value

    def checks(self) -> list[Check]:
        """Made on plain means, since a control variate could supply the very answer that is checked."""
        checks = []
        for each, beds, value, ours in self.expected():
            at = "" if beds is None else f" at {beds} beds"
            name = f"{each.what_if}, {each.ward}: {each.measure}{at}, against the figure given"
            checks.append(Check.near(name, ours.value, value, ours.se, tolerance=each.tolerance, df=ours.df))
        checks += [
            Check.near(f"{name}, {label}", ours.value, value, ours.se, tolerance=TOLERANCE * size, df=ours.df)
            for name in self.results
            for label, ours, value, size in self._comparisons(name)
            if 0 < ours.se < TESTABLE * size and ours.df + 1 >= MIN_BATCHES
        ]
        if failed := sum(len(table) for r in self.experiment.results.values() for table in r.failures):
            checks.append(Check.near("Replications that failed", failed, 0))
        return checks


def _answer(horizon: Horizon, variants: dict[str, Variant], runner: Runner) -> Findings:
    scenario = horizon.scenario
    experiment = Experiment(
        horizon, runner, scenario.replications, doubts(map(horizon.run, variants.values()))
    )
    base = experiment.result(BASE, variants[BASE])
    precise = experiment.sharpen(base, scenario.precision) if scenario.precision else None
    results = {name: experiment.with_doubt(experiment.result(name, v)) for name, v in variants.items()}
    searches = [
        find_beds(experiment, name, variant, ward, goal)
        for ward, goal in scenario.find_beds.items()
        for name, variant in variants.items()
    ]
    chosen = [
        variants[s.what_if].with_beds(s.ward, s.beds) for s in searches if s.beds and not scenario.census
    ]
    needed = max([horizon.needed, *(horizon.pilot(variant).warm_up for variant in chosen)])
    return Findings(scenario, experiment, results, searches, precise, needed)


def investigate(scenario: CapacityScenario, runner: Runner) -> Findings:
    """Run every variant and every search."""
    variants = scenario.variants()
    horizon = Horizon.of(scenario, variants)
    findings = _answer(horizon, variants, runner)
    # The beds that a search settles on may be fuller, and so slower to settle, than any that were given.
    longer = horizon.lengthened(findings.needed)
    return (
        findings
        if findings.warmed_up or longer.warm_up == horizon.warm_up
        else _answer(longer, variants, runner)
    )
