"""From the totals of a variant's replications to its measures."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scenarios.planning.cohort_source import COHORT_TOTALS, CohortSource
from scenarios.planning.controls import of_steady_demand
from scenarios.planning.estimates import BATCHES_PER_CONTROL, Averager, Estimate
from scenarios.planning.lists import list_estimates
from scenarios.planning.measures import EVERYWHERE, QUANTILES, Key, describe
from scenarios.planning.replication import Run
from scenarios.planning.totals import BatchSums, Block, Count
from sim.core.spec import Array
from sim.models.wards.beds import Beds, Costs

MIN_SEEN_FOR_CONTROLS = 30
PRECISE = 0.05
"""A mean whose error is under this share of it is near enough normal for controls, from few batches too."""

Measured = dict[str, Estimate]
"""By measure, estimates for all classes together and then for each class."""


@dataclass(frozen=True)
class RunSummary:
    """With `controlled`, the measures use control variates wherever those are valid."""

    run: Run
    sums: BatchSums
    controlled: bool

    @cached_property
    def counts(self) -> Array:
        """Batch means by `Count`, ward or pool, and class."""
        units, classes = len(self.run.plan.units), len(self.run.plan.classes)
        table = self.sums.table(Block.COUNT, range(len(Count)), units * classes)
        return table.reshape(len(Count), units, classes, -1)

    @cached_property
    def plain(self) -> Averager:
        """The plain mean."""
        return Averager(self.sums.sizes)

    @cached_property
    def averagers(self) -> list[Averager]:
        """By ward or pool, the mean with its control variates."""
        return [Averager(self.sums.sizes, self._controls(u)) for u in range(len(self.run.plan.units))]

    def _has_controls(self, u: int) -> bool:
        return self.controlled and u < len(self.run.plan.wards)

    def _extra_arrivals(self, w: int) -> Array:
        return np.asarray(self.counts[Count.visits_needed, w].sum(axis=0) - self.run.demand.visits[w])

    def _controls(self, u: int) -> list[Array]:
        if not self._has_controls(u):
            return []
        demand, sizes = self.run.demand, self.sums.sizes
        if not demand.steady:
            extra_days = self.counts[Count.days_needed, u].sum(axis=0) - demand.bed_days[u]
            return [extra_days, self._extra_arrivals(u)]
        return of_steady_demand(
            load=demand.bed_days[u] / self.run.plan.days,
            visits=demand.visits[u] * sizes.min(),
            shares=self.sums.row(Block.DEMAND, u),
            spells=self.sums.row(Block.BUSY_SPELLS, u, 2),
            arrivals=self._extra_arrivals(u),
        )

    @cached_property
    def queue_averagers(self) -> list[Averager]:
        """By ward, the mean for measures of its full spells. Its plain queue gives the first controls."""
        if not (self.controlled and self.run.plain_queues):
            return self.averagers
        return [
            Averager(self.sums.sizes, [*self.sums.row(Block.PLAIN_QUEUE, w, 3), *self._controls(w)])
            for w in range(len(self.run.plan.wards))
        ]

    def _of_runs(self, mean: Averager, events: Array, per: Array, is_share: bool = True) -> Estimate:
        """A ratio for events that come in runs. A regression on few runs can land anywhere, even below 0."""
        form = Averager.share if is_share else Averager.ratio
        plain = form(self.plain, events, per)
        if not mean.controls:
            return plain
        controlled = form(mean, events, per)
        trusted = (plain.seen >= MIN_SEEN_FOR_CONTROLS) | (plain.se < PRECISE * plain.value)
        return controlled.where(trusted & (controlled.value > 0), plain)

    def _averager_of_arrivals(self, u: int) -> Averager:
        """It leaves out the stays, so that what-ifs with the same arrivals report the same."""
        return self._with_control(self._extra_arrivals(u))

    def _classes_seen(self, u: int) -> list[int]:
        if len(self.run.plan.classes) == 1:
            return []
        activity = self.counts[Count.requests, u] + self.counts[Count.bed_days, u]
        return np.flatnonzero(activity.any(axis=1)).tolist()

    def _with_total(self, by_class: Array, u: int) -> Array:
        """Along the axis before the batches: all classes together, and then each that was seen."""
        total = by_class.sum(axis=-2, keepdims=True)
        return np.concatenate([total, by_class[..., self._classes_seen(u), :]], axis=-2)

    def estimates(self) -> dict[Key, Estimate]:
        """Every mean and share."""
        plan = self.run.plan
        units: dict[str, Beds] = {**plan.network.wards, **plan.network.pools}
        with_own_patients = {w for _, w in plan.cares}
        found: dict[Key, Estimate] = {}
        for u, (name, unit) in enumerate(units.items()):
            counts = self._with_total(self.counts[:, u], u)
            measured = self._of_beds(u, counts, unit)
            if u in with_own_patients:
                of_arrivals = self._averager_of_arrivals(u)
                measured = self._of_patients(u, counts, of_arrivals) | measured
                measured |= self._of_targets(u, of_arrivals) | self._of_whole_ward(u)
            groups = [None, *(plan.classes[g] for g in self._classes_seen(u))]
            for row, group in enumerate(groups):
                for measure, estimates in measured.items():
                    if row < len(estimates.value):
                        found[Key(name, group, measure)] = estimates[row]
        found |= list_estimates(plan, self.sums, self.run.goal_days)
        costs = [found[key] for key in found if key.measure in ("cost", "theatre_cost") and not key.group]
        return found | self._of_everywhere(costs) | self._by_period(with_own_patients)

    def _of_patients(self, u: int, counts: Array, of_arrivals: Averager) -> Measured:
        mean, of_queue = self.averagers[u], self.queue_averagers[u]
        requests, waiting_days = counts[Count.requests], counts[Count.waiting_days]
        arrivals = of_arrivals(requests)
        waited_days = waiting_days + counts[Count.waited_before]
        days, once = np.full_like(requests, self.run.plan.days), np.ones_like(requests)
        measured = {
            "arrivals": arrivals,
            "admissions": mean(counts[Count.admissions]).rescaled(mean(requests), arrivals),
            "p_turned_away": self._of_runs(of_queue, counts[Count.turned_away], requests),
            "p_overflow": self._of_runs(of_queue, counts[Count.overflowed], requests),
            "p_wait": self._of_runs(of_queue, counts[Count.waited], requests),
            "p_gave_up": self._of_runs(of_queue, counts[Count.gave_up], requests),
            "mean_wait": self._of_runs(of_queue, waited_days, requests - counts[Count.turned_away], False),
            "mean_wait_if_waiting": self._of_runs(of_queue, waited_days, counts[Count.waited], False),
            "mean_queue": self._of_runs(of_queue, waiting_days, days, False),
            "still_waiting": self._of_runs(of_queue, counts[Count.waiting_at_end], once, False),
        }
        if self.run.plan.network.waiting_lists:
            booked = counts[Count.cancelled] + counts[Count.from_lists]
            measured["p_cancelled"] = self._of_runs(of_queue, counts[Count.cancelled], booked)
        return measured

    def _of_beds(self, u: int, counts: Array, unit: Beds) -> Measured:
        mean, days = self.averagers[u], self.run.plan.days
        in_service, _, *escalation = self.sums.row(Block.BEDS, u, 5)[:, None]
        measured = {"occupancy": mean(counts[Count.bed_days] / days)}
        if in_service.any():
            measured["utilisation"] = mean(counts[Count.bed_days, :1]) / mean(in_service)
        measured["blocked_bed_days"] = mean(counts[Count.blocked_days])
        escalation_days, escalation_bed_days, escalation_cost = escalation
        has_costs = unit.costs or any(step.bed_day_cost for step in unit.escalation)
        if unit.escalation:
            measured["escalation_days"] = mean(escalation_days)
            measured["escalation_bed_days"] = mean(escalation_bed_days)
        if unit.escalation and has_costs:
            measured["escalation_cost"] = mean(escalation_cost)
        if has_costs:
            cost = self._cost(counts, unit.costs or Costs(), self.run.plan.unit_beds(u))
            cost[:1] += escalation_cost
            measured["cost"] = mean(cost)
        return measured

    def _cost(self, counts: Array, costs: Costs, beds: float) -> Array:
        """An unlimited ward opens a bed for each patient. Otherwise a class has no share in the open beds."""
        open_days = counts[Count.bed_days]
        if beds < np.inf:
            open_days = np.zeros_like(open_days)
            open_days[0] = beds * self.run.plan.days
        return np.asarray(
            costs.open_bed_day * open_days
            + costs.occupied_bed_day * counts[Count.bed_days]
            + costs.admission * counts[Count.admissions]
            + costs.waiting_day * counts[Count.waiting_days]
            + costs.turned_away * counts[Count.turned_away]
            + costs.overflow * counts[Count.overflowed]
        )

    def _by_period(self, wards: set[int]) -> dict[Key, Estimate]:
        plan = self.run.plan
        averagers: dict[tuple[int, float, float], Averager] = {}
        found = {}
        for position, breakdown in enumerate(self.run.breakdowns):
            measure, windows = breakdown.measure, breakdown.windows
            rows = range(3 * position, 3 * position + 3)
            table = self.sums.table(Block.PERIOD, rows, len(plan.wards) * len(windows))
            events, per, extra_work = table.reshape(3, len(plan.wards), len(windows), -1)
            for w, (i, window) in itertools.product(sorted(wards), enumerate(windows)):
                if not per[w].any():
                    continue
                at = (w, window.since, window.until)
                if at not in averagers:
                    averagers[at] = self._with_control(extra_work[w, i])
                if measure in ("occupancy", "utilisation"):
                    estimate = averagers[at](events[w, i]) / averagers[at](per[w, i])
                else:
                    is_share = describe(measure).unit == "share"
                    estimate = self._of_runs(averagers[at], events[w, i], per[w, i], is_share)
                found[Key(plan.wards[w], breakdown.group, measure, window)] = estimate
        return found

    def _with_control(self, control: Array) -> Averager:
        if self.controlled and len(control) >= BATCHES_PER_CONTROL and control.any():
            return Averager(self.sums.sizes, [control])
        return self.plain

    def _of_targets(self, w: int, of_arrivals: Averager) -> Measured:
        plan = self.run.plan
        measured = {}
        for t, (name, target) in enumerate(self.run.targets.items()):
            if target.ward != plan.wards[w]:
                continue
            by_class = self.sums.table(Block.TARGET, range(2 * t, 2 * t + 2), len(plan.classes))
            counts = self._with_total(by_class, w)
            total = counts.sum(axis=0)
            share_missed = self._of_runs(self.queue_averagers[w], counts[1], total)
            share_met = share_missed.complement()
            measured[f"met.{name}"] = share_met.of(of_arrivals(total))
            measured[f"missed.{name}"] = share_missed.of(of_arrivals(total))
            measured[f"p_met.{name}"] = share_met
        return measured

    def _of_whole_ward(self, w: int) -> Measured:
        plan, shares = self.run.plan, self.sums.row(Block.DEMAND, w)
        measured = {
            "p_gridlock": self.plain(self.sums.row(Block.GRIDLOCK, 0, len(plan.wards))[[w]]),
            "demand": self.plain(np.arange(len(shares))[None] @ shares),
        }
        beds = plan.network.wards[plan.wards[w]].beds
        if isinstance(beds, int):
            measured |= {name: curve[[beds]] for name, curve in self.delays(w, beds).items()}
        return measured

    def _of_everywhere(self, costs: list[Estimate]) -> dict[Key, Estimate]:
        cohorts = [source for source in self.run.sources.values() if isinstance(source, CohortSource)]
        totals = self.plain(self.sums.row(Block.COHORT, 0, len(COHORT_TOTALS)))
        names = ["deaths", "person_years"] if cohorts else []
        if any(cohort.programme_cost for cohort in cohorts):
            names.append("programme_cost")
        if any(cohort.cost for cohort in cohorts):
            names.append("claims_cost")
        measured = {name: totals[COHORT_TOTALS.index(name)] for name in names}
        costs = costs + [estimate for name, estimate in measured.items() if name.endswith("cost")]
        if costs:
            measured["cost"] = sum(costs[1:], costs[0])
        return {Key(EVERYWHERE, None, name): estimate for name, estimate in measured.items()}

    def delays(self, w: int, most: int = 0) -> dict[str, Estimate]:
        """For each number of beds from 0, up to `most` at least. Never controlled: they are the controls."""
        shares = self.sums.row(Block.DEMAND, w, most + 1)
        p_delay = self.plain(shares) / self.plain(np.cumsum(shares, axis=0))
        # With fewer beds than were ever in use, the ward is always full.
        p_delay = Estimate(np.nan_to_num(p_delay.value, nan=1), np.nan_to_num(p_delay.errors), p_delay.df)
        return {"p_delay": p_delay, "p_demand_full": self.plain(np.cumsum(shares[::-1], axis=0)[::-1])}

    def quantiles(self) -> dict[Key, list[int]]:
        """Each quantile of occupancy, then the lowest and highest that its distribution's intervals allow."""
        plan = self.run.plan
        wanted = np.array(list(QUANTILES.values()))[:, None, None] - 1e-12
        found = {}
        for u, name in enumerate(plan.units):
            histograms: dict[str | None, Array] = {None: self.sums.row(Block.OCCUPANCY, u)}
            for g in self._classes_seen(u):
                histograms[plan.classes[g]] = self.sums.row(Block.CLASS_OCCUPANCY, u * len(plan.classes) + g)
            for group, shares in histograms.items():
                at_most = self.averagers[u](np.cumsum(shares, axis=0))
                curves = at_most.value + np.outer([0, 1, -1], at_most.margin)
                curves[:, -1] = 1
                levels = np.argmax(curves >= wanted, axis=-1).tolist()
                for measure, ends in zip(QUANTILES, levels, strict=True):
                    found[Key(name, group, measure)] = ends
        return found
