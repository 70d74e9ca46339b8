"""The warm-up and the period that all variants share, and the pilot runs from which the first is chosen."""

import datetime
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from scenarios.kinds.capacity.questions import BASE
from scenarios.kinds.capacity.simulated import CapacityScenario, Variant
from scenarios.kinds.capacity.sources import CohortSource, Replay, covariates_read
from scenarios.kinds.capacity.tally import Run
from scenarios.kinds.capacity.theory import keeps_everyone, overloaded
from sim.core.errors import InputError
from sim.core.streams import Streams
from sim.wards.plan import Plan

DEFAULT_DAYS = 1825
PILOT_PATIENTS, PILOT_RUNS = 10_000, 8
UNFILLED = 1e-3
"""The share of their long-run occupancy that unlimited beds may still lack after a warm-up."""
RELAXATIONS = 3
BUSIEST = 0.98
MAX_WARM_UP = 7300


@dataclass(frozen=True)
class Pilot:
    fill: float
    """The days after which an empty network of unlimited beds is as good as full."""
    warm_up: float
    """That, and the time that its queues then take to settle."""

    @classmethod
    def of(cls, run: Run, seed: int) -> "Pilot":
        plan, lengths, queueing = run.plan, list[np.ndarray](), keeps_everyone(run.plan)
        totals, half = np.zeros((3, len(plan.wards))), (plan.warm_up + plan.days) / 2
        while len(lengths) < PILOT_RUNS and sum(map(len, lengths)) < PILOT_PATIENTS:
            flow = run.flow(Streams(seed, len(lengths), ("pilot",)))[0]
            patients = flow.patients
            lengths.append(
                np.bincount(patients.person, patients.stay + np.nan_to_num(patients.patience, posinf=0))
            )
            turnaround = np.array([ward.turnaround for ward in plan.network.wards.values()])[patients.ward]
            begins, ends = flow.admitted, np.maximum(flow.left + turnaround, flow.admitted)
            held = np.clip(ends, plan.days - half, plan.days) - np.clip(begins, plan.days - half, plan.days)
            for row, weights in enumerate([patients.stay, patients.stay**2, held]):
                totals[row] += np.bincount(patients.ward, weights, len(plan.wards))
        longest = np.sort(np.concatenate([[0], *lengths]))[::-1]
        # The bed-days beyond each length: what a network that opened that long ago would still lack.
        lacking = np.cumsum(longest) - np.arange(1, len(longest) + 1) * longest
        fill, slowest = float(np.interp(UNFILLED * longest.sum(), lacking, longest)), 0.0
        for w, (days, squares, held_days) in enumerate(totals.T):
            bays = {bay for (_, where), access in plan.access.items() if where == w for bay in access.bays}
            beds, limit = sum(map(plan.mean_beds, bays)), plan.network.wards[plan.wards[w]].queue_limit
            if not (days and 0 < beds < math.inf and (limit or queueing[:, w].any())) or w in overloaded(
                plan
            ):
                continue
            busy = min(held_days / (len(lengths) * half) / beds, BUSIEST)
            # The relaxation time of a queue in heavy traffic.
            steps = min((1 - math.sqrt(busy)) ** -2, (limit or math.inf) ** 2)
            slowest = max(slowest, squares / days / 2 / beds * steps)
        return cls(fill, min(math.ceil(fill + RELAXATIONS * slowest), MAX_WARM_UP))


@dataclass(frozen=True)
class Horizon:
    scenario: CapacityScenario
    warm_up: float
    pilots: dict[str, Pilot] = field(default_factory=dict)
    replays: dict[str, Replay] = field(default_factory=dict)
    """The files read so far."""

    @classmethod
    def of(cls, scenario: CapacityScenario, variants: Mapping[str, Variant]) -> "Horizon":
        """The scenario's own warm-up, or the longest that any variant needs."""
        horizon = cls(scenario, scenario.warm_up or 0)
        while True:
            horizon.pilots.update({name: horizon.pilot(variant) for name, variant in variants.items()})
            piloted = horizon.warm_up + horizon.run(variants[BASE]).plan.days
            longer = horizon.lengthened(horizon.needed)
            # A pilot that was itself still filling has understated how busy the wards get.
            if longer.warm_up <= max(piloted / 2, 1.25 * horizon.warm_up):
                return longer
            horizon = longer

    @property
    def needed(self) -> float:
        """The warm-up after which the empty start no longer shows."""
        return 0 if self.scenario.census else max(pilot.warm_up for pilot in self.pilots.values())

    def pilot(self, variant: Variant) -> Pilot:
        return Pilot.of(self.run(variant), self.scenario.seed)

    def lengthened(self, wanted: float) -> "Horizon":
        """With a longer warm-up, if that is ours to choose, and as far as replayed files allow."""
        scenario = self.scenario
        if scenario.warm_up is not None or scenario.census:
            return self
        for replay in self.replays.values():
            span = math.floor(replay.table["time"].max()) + 1
            spare = span - scenario.days if scenario.days else span // 2
            wanted = min(
                wanted, -replay.opens(0, scenario.start) if replay.first and scenario.start else spare
            )
        return replace(self, warm_up=max(self.warm_up, math.floor(wanted)))

    def run(self, variant: Variant) -> Run:
        """A variant, laid out for this horizon."""
        sources: dict[str, Replay | CohortSource] = {}
        for name, source in variant.arrivals.items():
            if source.cohort:
                sources[name] = source.cohort
            elif file := source.replay:
                if (key := file.model_dump_json()) not in self.replays:
                    self.replays[key] = Replay.read(file, variant)
                sources[name] = self.replays[key]
        replays = {name: source for name, source in sources.items() if isinstance(source, Replay)}
        if variant.start is None and (
            firsts := [replay.first for replay in replays.values() if replay.first]
        ):
            variant = variant.replace(start=max(firsts) + datetime.timedelta(math.ceil(self.warm_up)))
        plan = Plan(variant, self._days(replays, variant.start), self.warm_up)
        poisson = all(source.is_constant() and source.group_size == 1 for source in variant.arrivals.values())
        # Demand is wrapped round the run, which keeps it Poisson only if hardly any pathway is so long.
        short = all(2 * pilot.fill <= plan.warm_up + plan.days for pilot in self.pilots.values())
        steady = poisson and short and plan.traffic.known.all() and not variant.census
        census = variant.census.table(variant) if variant.census else None
        with_los = [name for name, replay in replays.items() if "los" in replay.table]
        by_law = np.isin(plan.classes, list(sources.keys() - with_los)) & (not covariates_read(variant))
        return Run(plan, self.scenario.targets, sources, census, bool(steady), by_law)

    def _days(self, replays: Mapping[str, Replay], start: datetime.date | None) -> float:
        days, ends = self.scenario.days, []
        for name, replay in replays.items():
            times, opens = np.sort(replay.table["time"].to_numpy(float)), replay.opens(self.warm_up, start)
            ends.append(end := opens + math.floor(times[-1]) + 1)
            # The file may end on a quiet spell, but not on one far longer than any within it.
            quiet = 3 * np.diff(times, prepend=0).max() if len(times) >= 30 else math.inf
            if end <= 0 or end + quiet < (days or 0):
                raise InputError(
                    f"arrivals.{name}.replay ends on day {end:g}, before the run does. "
                    "Remove `days`, or make `start` or the warm-up earlier."
                )
        return days or min(ends, default=DEFAULT_DAYS)
