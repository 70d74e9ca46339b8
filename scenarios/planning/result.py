"""What the replications of one variant have given."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from scenarios.execution.runner import Runner, Task
from scenarios.planning import overload
from scenarios.planning.estimates import Estimate
from scenarios.planning.intervals import Interval, intervals
from scenarios.planning.measures import OF_QUEUES, Key, highest, impossible
from scenarios.planning.parameter_uncertainty import MAX_REDRAWN, ParameterDraws, Redrawn
from scenarios.planning.replication import Run
from scenarios.planning.summary import RunSummary
from scenarios.planning.totals import BLOCK, BatchSums, Block, Count
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.wards.list_theory import expected_list_size, has_exact_law
from sim.models.wards.theory import Exact, SteadyState, changing_demand


@dataclass
class Result:
    """The sums of one variant's replications, and the estimates that follow from them."""

    name: str
    run: Run
    controlled: bool
    draws: ParameterDraws | None = None
    """The uncertain inputs, if there are any."""
    sums: BatchSums = field(default_factory=BatchSums)
    midnights: BatchSums = field(default_factory=lambda: BatchSums(1))
    tried: int = 0
    failures: list[pd.DataFrame] = field(default_factory=list)
    input_effects: dict[Key, Array] = field(default_factory=dict)
    """By measure, its change in each replication that was run again with drawn inputs."""
    _first: BatchSums = field(default_factory=lambda: BatchSums(MAX_REDRAWN))

    def extend(self, runner: Runner, replications: int) -> "Result":
        """Run on until this many replications have been tried."""
        if replications <= self.tried:
            return self
        for rows in self._replicate(runner, self.name, self.run, range(self.tried, replications)):
            by_batch = rows[rows["key"] < Block.MIDNIGHT_OCCUPANCY * BLOCK]
            numbers = by_batch["replication"].unique()
            self.sums.add(by_batch, numbers)
            self.midnights.add(rows[rows["key"] >= Block.MIDNIGHT_OCCUPANCY * BLOCK], numbers)
            if self.draws:
                redrawn = len(self.draws.design)
                self._first.add(by_batch[by_batch["replication"] < redrawn], numbers[numbers < redrawn])
        self.tried = replications
        self._forget("summary", "unsettled", "estimates", "intervals")
        return self

    def _replicate(self, runner: Runner, name: str, task: Task, numbers: range) -> Iterator[pd.DataFrame]:
        for chunk in runner.batches(name, task, numbers):
            if len(chunk.failures):
                self.failures.append(chunk.failures.assign(what_if=name))
            if len(chunk.rows):
                yield chunk.rows
            if self.failures and len(self.sums.sizes) < 2:
                problem = f"The replications of '{name}' failed: {self.failures[0]['cause'].iloc[0]}"
                raise InputError(problem, "Correct that, and run it again.")

    def _forget(self, *cached: str) -> None:
        for name in cached:
            vars(self).pop(name, None)

    def with_input_effects(self, runner: Runner) -> "Result":
        """This result, knowing how far each measure moves with the uncertain inputs."""
        if self.input_effects or not self.draws:
            return self
        redrawn = BatchSums(MAX_REDRAWN)
        task, count = Redrawn(self.run, self.draws), len(self.draws.design)
        for rows in self._replicate(runner, f"{self.name}, with drawn inputs", task, range(count)):
            redrawn.add(rows[rows["key"] < Block.MIDNIGHT_OCCUPANCY * BLOCK], rows["replication"].unique())
        if len(redrawn.sizes) == len(self._first.sizes) == count:
            before = RunSummary(self.run, self._first, False).estimates()
            after = RunSummary(self.run, redrawn, False).estimates()
            for key in before.keys() & after.keys():
                change = after[key] - before[key]
                # The errors of a plain mean are its replications' deviations, on a smaller scale.
                by_replication = change.value + change.errors * math.sqrt(count * (count - 1))
                self.input_effects[key] = np.nan_to_num(by_replication)
        self._forget("intervals")
        return self

    @cached_property
    def summary(self) -> RunSummary:
        """The way from the sums to the measures."""
        return RunSummary(self.run, self.sums, self.controlled)

    @cached_property
    def unsettled(self) -> dict[str, str]:
        """The wards that have no steady state: "overloaded", or in "gridlock"."""
        plan = self.run.plan
        certain, possible = overload.overload(plan)
        reasons = dict.fromkeys(sorted(certain | self._seen_to_be_overloaded(possible)), "overloaded")
        reasons |= dict.fromkeys(np.flatnonzero(self.sums.row(Block.GRIDLOCK, 0).any(axis=1)), "gridlock")
        return {plan.wards[w]: reason for w, reason in reasons.items()}

    def _seen_to_be_overloaded(self, possible: set[int]) -> set[int]:
        """Blocking, shared beds and tables of arrivals can overload a ward in ways that no formula shows.

        Its queue then never clears. Unless the flows give grounds to expect that, the queue must also grow.
        """
        plan = self.run.plan
        counts = self.summary.counts[:, : len(plan.wards)]
        requests = counts[Count.requests].mean(axis=-1) * overload.keeps_everyone(plan).T
        never_cleared = np.sum(counts[Count.never_cleared].mean(axis=-1) * requests, axis=1)
        never_clears = set(np.flatnonzero(never_cleared > requests.sum(axis=1) / 2).tolist())
        if self.run.census is not None or any(source.surges for source in plan.network.arrivals.values()):
            # A queue can also grow for a while because of these.
            return never_clears & possible
        growth = self.summary.plain((counts[Count.waiting_at_end] - counts[Count.waiting_midway]).sum(axis=1))
        return never_clears & (possible | set(np.flatnonzero(growth.value > 1.5 * growth.margin).tolist()))

    @cached_property
    def estimates(self) -> dict[Key, Estimate]:
        """Every mean and share, of the whole period and of its windows."""
        return self.summary.estimates()

    def has(self, ward: str, measure: str) -> bool:
        """Whether a ward, pool or list has this measure."""
        return Key(ward, None, measure) in self.estimates

    def _reported(self, key: Key) -> Estimate:
        """A queue that has no steady state gets no mean: that would only measure the length of the run."""
        estimate = self.estimates[key]
        if key.ward in self.unsettled and key.measure in OF_QUEUES and not key.window:
            return estimate * math.nan
        if key.measure in self._certain.get(key.ward, ()):
            return replace(estimate, seen=math.inf)
        return estimate

    @cached_property
    def _certain(self) -> dict[str, set[str]]:
        """By ward, the measures of events that cannot happen there."""
        network = self.run.plan.network
        certain = {ward: set(impossible(network, ward)) for ward in network.wards}
        for name, target in self.run.targets.items():
            if target.event == "admitted" and certain.get(target.ward, set()) >= {"p_wait", "p_turned_away"}:
                certain[target.ward].add(f"p_met.{name}")
        return certain

    @cached_property
    def exact(self) -> dict[tuple[str, str], Exact]:
        """By ward and measure, wherever theory gives the answer."""
        run, plan = self.run, self.run.plan
        found = {}
        if run.demand.steady:
            theory = SteadyState(plan.network, plan.traffic)
            for w, ward in enumerate(plan.wards):
                targets = {name: target for name, target in run.targets.items() if target.ward == ward}
                for measure, exact in theory.of(w, targets, plan.days, plan.warm_up).items():
                    found[ward, measure] = exact
        elif run.census is None and run.demand.counted.all():
            demand = changing_demand(plan.traffic, plan.intensities, plan.days, plan.warm_up)
            for w in np.flatnonzero(~plan.traffic.onward.any(axis=(0, 1))).tolist():
                found[plan.wards[w], "demand"] = Exact(demand[w], "M(t)/G/∞")
        for name in plan.network.waiting_lists:
            if run.census is None and has_exact_law(plan.network, name):
                (size,) = expected_list_size(plan.network, name, np.array([plan.days]), plan.warm_up)
                found[name, "list_size"] = Exact(size, "a queue with bulk service")
        return {key: exact for key, exact in found.items() if self.has(*key)}

    def _effects(self, keys: Sequence[Key]) -> Array:
        assert self.draws
        none = np.zeros(len(self.draws.design))
        return np.reshape([self.input_effects.get(key, none) for key in keys], (len(keys), len(none)))

    @cached_property
    def intervals(self) -> dict[Key, Interval]:
        """Every estimate with its interval."""
        keys = list(self.estimates)
        parameter_se: Array | float = math.nan
        if self.draws and self.input_effects:
            parameter_se = self.draws.standard_error(self._effects(keys))
        tops = np.array([highest(key.measure) for key in keys])
        found = intervals([self._reported(key) for key in keys], parameter_se, 0, tops, self.sums.sizes.sum())
        return dict(zip(keys, found, strict=True))

    def interval(self, ward: str, measure: str, group: str | None = None) -> Interval:
        """One estimate with its interval, all NaN if the ward has no such measure."""
        return self.intervals.get(Key(ward, group, measure), Interval())

    def changes(self, base: "Result") -> dict[Key, Interval]:
        """Each measure's difference from `base`, replication by replication."""
        keys = [key for key in self.estimates if key in base.estimates and not key.window]
        parameter_se: Array | float = math.nan
        if self.draws and self.input_effects and base.input_effects:
            parameter_se = self.draws.standard_error(self._effects(keys) - base._effects(keys))
        found = intervals([self._reported(key) - base._reported(key) for key in keys], parameter_se)
        return dict(zip(keys, found, strict=True))
