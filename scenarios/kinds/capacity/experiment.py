"""Replicates variants on common random numbers, and remembers what each gave."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from scenarios.execution.runner import Runner
from scenarios.kinds.capacity import theory
from scenarios.kinds.capacity.doubt import Doubt, fitted_stays
from scenarios.kinds.capacity.estimates import Estimate, Sums
from scenarios.kinds.capacity.horizon import Horizon
from scenarios.kinds.capacity.questions import Precision, describe, impossible
from scenarios.kinds.capacity.simulated import Variant
from scenarios.kinds.capacity.summary import Key, Summary
from scenarios.kinds.capacity.tally import BLOCK, Block, Count, Run
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.uncertainty import Z

NUDGED_REPLICATIONS = 20
OF_QUEUES = ("mean_wait", "mean_wait_if_waiting", "mean_queue")


class Interval(NamedTuple):
    """`low` and `high` allow for the Monte Carlo error; the overall ends also for that of fitted stays."""

    estimate: float
    low: float
    high: float
    mcse: float = math.nan
    parameter_se: float = math.nan
    overall_low: float = math.nan
    overall_high: float = math.nan

    @classmethod
    def of(
        cls,
        estimate: Estimate,
        doubt: Array,
        lowest: float = -math.inf,
        highest: float = math.inf,
        skewed: bool = False,
    ) -> "Interval":
        value, reach = float(estimate.value), float(estimate.reach)
        parameter_se = float(np.linalg.norm(doubt)) if len(doubt) else math.nan
        wide = math.hypot(reach, Z * parameter_se) if len(doubt) else reach
        overall = value - wide, value + wide
        if len(doubt) and lowest == 0 and value > wide / 3:
            # Waits and losses grow by factors as stays lengthen.
            overall = value * math.exp(-wide / value), value * math.exp(wide / value)
        below, above = estimate.reaches if skewed else (reach, reach)
        overall = min(overall[0], value - below), max(overall[1], value + above)
        ends = np.clip([value, value - below, value + above, *overall], lowest, highest).tolist()
        return cls(ends[0], ends[1], ends[2], float(estimate.se), parameter_se, ends[3], ends[4])


@dataclass
class Result:
    """What the replications of one variant have given."""

    name: str
    run: Run
    controlled: bool
    sums: Sums = field(default_factory=Sums)
    snapshots: Sums = field(default_factory=lambda: Sums(1))
    tried: int = 0
    failures: list[pd.DataFrame] = field(default_factory=list)
    doubt: dict[Key, Array] = field(default_factory=dict)
    """Each measure's independent parts of the error that comes from fitted stays."""

    def extend(self, runner: Runner, replications: int) -> "Result":
        """Run on until this many replications have been tried."""
        for chunk in runner.batches(self.name, self.run, range(self.tried, replications)):
            self.failures += [chunk.failures.assign(what_if=self.name)] * bool(len(chunk.failures))
            if len(rows := chunk.rows):
                pooled, numbers = rows["key"] >= Block.SNAPSHOT * BLOCK, rows["replication"].unique()
                self.sums.add(rows[~pooled], numbers)
                self.snapshots.add(rows[pooled], numbers)
            if len(self.sums.sizes) < 2 and self.failures:
                raise InputError(
                    f"The replications of '{self.name}' failed: {self.failures[0]['cause'].iloc[0]}"
                )
        self.tried = replications
        for stale in ("unsettled", "estimates"):
            vars(self).pop(stale, None)
        return self

    @property
    def summary(self) -> Summary:
        return Summary(self.run, self.sums, self.controlled)

    @cached_property
    def unsettled(self) -> dict[str, str]:
        """The wards that have no steady state: "overloaded", or in "gridlock"."""
        plan, summary, wards = self.run.plan, self.summary, len(self.run.plan.wards)
        reasons = dict.fromkeys(sorted(theory.overloaded(plan)), "overloaded")
        # Blocking, shared beds and tables of arrivals can overload a ward in ways that no formula shows.
        growth = summary.plain(summary.counts(Count.waiting_at_end) - summary.counts(Count.waiting_midway))
        growing = (growth.value > 1.5 * growth.reach) & (
            summary.counts(Count.never_cleared).mean(axis=-1) > 0.5
        )
        sure = theory.keeps_everyone(plan).T
        if self.run.census is None and not any(source.surges for source in plan.network.arrivals.values()):
            reasons |= dict.fromkeys(np.flatnonzero((growing[:wards] & sure).any(axis=1)), "overloaded")
        reasons |= dict.fromkeys(np.flatnonzero(self.sums.row(Block.GRIDLOCK, 0).any(axis=1)), "gridlock")
        return {plan.wards[w]: reason for w, reason in reasons.items()}

    @cached_property
    def estimates(self) -> dict[Key, Estimate]:
        """A queue that has no steady state gets no mean: that would only measure the length of the run."""
        return {
            key: estimate * math.nan if key[0] in self.unsettled and key[2] in OF_QUEUES else estimate
            for key, estimate in self.summary.estimates().items()
        }

    @cached_property
    def exact(self) -> dict[tuple[str, str], theory.Exact]:
        """By ward and measure, wherever theory gives the answer."""
        run, plan, found = self.run, self.run.plan, dict[tuple[str, str], theory.Exact]()
        for w, ward in enumerate(plan.wards):
            if run.steady:
                targets = {name: target for name, target in run.targets.items() if target.ward == ward}
                found |= {(ward, measure): law for measure, law in theory.Theory(plan).of(w, targets).items()}
            elif run.census is None and plan.traffic.known.all() and not plan.traffic.onward[:, :, w].any():
                found[ward, "demand"] = theory.Exact(theory.changing_demand(plan, w), "M(t)/G/∞")
        return {key: law for key, law in found.items() if (key[0], None, key[1]) in self.estimates}

    def interval(self, key: Key) -> Interval:
        ward, group, measure = key
        if key not in self.estimates:
            return Interval(math.nan, math.nan, math.nan)
        share = describe(measure).unit == "share" and measure != "utilisation"
        found = Interval.of(
            self.estimates[key],
            self.doubt.get(key, np.empty(0)),
            0,
            1 if share else math.inf,
            measure in OF_QUEUES,
        )
        unseen = found.high == 0 and measure in ("p_turned_away", "p_overflow", "p_wait", "p_gave_up")
        if unseen and measure not in impossible(self.run.plan.network, ward):
            # The rule of three: what never happened here may still happen.
            bound = min(3 / (self.estimates[ward, group, "arrivals"].value * self.sums.sizes.sum()), 1)
            return found._replace(high=bound, overall_high=bound)
        return found

    def change(self, base: "Result", key: Key) -> Interval:
        """The difference from `base`, replication by replication."""
        mine, theirs = (result.doubt.get(key, np.empty(0)) for result in (self, base))
        return Interval.of(self.estimates[key] - base.estimates[key], mine - theirs)


@dataclass
class Experiment:
    """Every variant gets the same replications, and so the same patients."""

    horizon: Horizon
    runner: Runner
    replications: int
    doubts: list[Doubt]
    results: dict[str, Result] = field(default_factory=dict)

    def result(self, name: str, variant: Variant) -> Result:
        """A variant is run once, under the first name that it is asked for by."""
        if (key := variant.model_dump_json()) not in self.results:
            fresh = Result(name, self.horizon.run(variant), self.horizon.scenario.control_variates)
            self.results[key] = fresh.extend(self.runner, self.replications)
        return self.results[key]

    def sharpen(self, base: Result, precision: Precision) -> bool:
        """Add replications until the base case is precise enough. Whether it is."""
        key = (precision.ward, None, precision.measure)
        if key not in base.estimates:
            raise InputError(
                f"precision: {precision.ward} has no {precision.measure}. Choose another measure."
            )
        while True:
            found = base.interval(key)
            reach = max(found.high - found.estimate, found.estimate - found.low)
            wanted = max(precision.absolute or 0, (precision.relative or 0) * found.estimate)
            if not reach > wanted or self.replications >= precision.max_replications:
                return reach <= wanted
            growth = min(max(1.1 * (reach / wanted) ** 2, 1.25), 10) if wanted else 10
            self.replications = min(math.ceil(self.replications * growth), precision.max_replications)
            base.extend(self.runner, self.replications)

    def lacks_a_mean(self, result: Result) -> bool:
        """Whether it uses a fitted stay whose mean the data leave open."""
        used = [use[0] for use in fitted_stays(result.run)]
        return any(doubt.model in used and not doubt.determined[0] for doubt in self.doubts)

    def with_doubt(self, result: Result) -> Result:
        """The result, knowing how far each measure moves with the uncertainty of the fitted stays."""
        if result.doubt or not self.doubts:
            return result
        keys, used, parts = list(result.estimates), [use[0] for use in fitted_stays(result.run)], []
        for d, doubt in enumerate(self.doubts):
            values = np.zeros((len(keys), len(doubt.nudges), 2))
            for (i, side), _ in np.ndenumerate(values[0] if doubt.model in used else []):
                run = replace(result.run, adjust=doubt.nudges[i][side])
                nudged = Result(f"{result.name}, fitted stay {d + 1}, nudge {2 * i + side + 1}", run, False)
                found = nudged.extend(
                    self.runner, min(self.replications, NUDGED_REPLICATIONS)
                ).summary.estimates()
                values[:, i, side] = [found[key].value if key in found else 0 for key in keys]
            parts.append((values[..., 0] - values[..., 1]) / 2 @ doubt.root)
        result.doubt = dict(zip(keys, np.nan_to_num(np.hstack(parts)), strict=True))
        return result
