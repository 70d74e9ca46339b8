"""From the totals of a variant's replications to its measures."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scenarios.planning.cohort_source import COHORT_TOTALS, CohortSource
from scenarios.planning.controls import of_steady_demand
from scenarios.planning.estimates import Averager, Estimate
from scenarios.planning.measures import EVERYWHERE, QUANTILES, Key
from scenarios.planning.replication import Run
from scenarios.planning.totals import BatchSums, Block, Count
from sim.core.spec import Array
from sim.models.wards.beds import Beds

Measured = dict[str, Estimate]
"""By measure, estimates for all classes together and then for each class."""


@dataclass(frozen=True)
class Summary:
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
        return [self._averager(u) for u in range(len(self.run.plan.units))]

    def _has_controls(self, u: int) -> bool:
        return self.controlled and u < len(self.run.plan.wards)

    def _extra_arrivals(self, w: int) -> Array:
        return np.asarray(self.counts[Count.visits_needed, w].sum(axis=0) - self.run.demand.visits[w])

    def _averager(self, u: int) -> Averager:
        if not self._has_controls(u):
            return self.plain
        demand, sizes = self.run.demand, self.sums.sizes
        if not demand.steady:
            extra_days = self.counts[Count.days_needed, u].sum(axis=0) - demand.bed_days[u]
            return Averager(sizes, [extra_days, self._extra_arrivals(u)])
        controls = of_steady_demand(
            load=demand.bed_days[u] / self.run.plan.days,
            visits=demand.visits[u] * sizes.min(),
            shares=self.sums.row(Block.DEMAND, u),
            spells=self.sums.row(Block.BUSY_SPELLS, u, 2),
            arrivals=self._extra_arrivals(u),
        )
        return Averager(sizes, controls)

    def _averager_of_arrivals(self, u: int) -> Averager:
        """It leaves out the stays, so that what-ifs with the same arrivals report the same."""
        return Averager(self.sums.sizes, [self._extra_arrivals(u)]) if self._has_controls(u) else self.plain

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
                        found[name, group, measure] = estimates[row]
        costs = [found[name, None, "cost"] for name, unit in units.items() if unit.costs]
        return found | self._of_everywhere(costs)

    def _of_patients(self, u: int, counts: Array, of_arrivals: Averager) -> Measured:
        mean = self.averagers[u](counts)
        arrivals = of_arrivals(counts[Count.requests])
        requests, waiting_days = mean[Count.requests], mean[Count.waiting_days]
        return {
            "arrivals": arrivals,
            "admissions": mean[Count.admissions].rescaled(requests, arrivals),
            "p_turned_away": mean[Count.turned_away] / requests,
            "p_overflow": mean[Count.overflowed] / requests,
            "p_wait": mean[Count.waited] / requests,
            "p_gave_up": mean[Count.gave_up] / requests,
            "mean_wait": waiting_days / (requests - mean[Count.turned_away]),
            "mean_wait_if_waiting": waiting_days / mean[Count.waited],
            "mean_queue": waiting_days * (1 / self.run.plan.days),
            "still_waiting": mean[Count.waiting_at_end],
        }

    def _of_beds(self, u: int, counts: Array, unit: Beds) -> Measured:
        mean, days, beds = self.averagers[u], self.run.plan.days, self.run.plan.unit_beds(u)
        measured = {"occupancy": mean(counts[Count.bed_days] / days)}
        if 0 < beds < np.inf:
            measured["utilisation"] = measured["occupancy"][:1] * (1 / beds)
        measured["blocked_bed_days"] = mean(counts[Count.blocked_days])
        if not unit.costs:
            return measured
        # An unlimited ward opens a bed for each patient. Otherwise a class has no share in the open beds.
        open_days = counts[Count.bed_days]
        if beds < np.inf:
            open_days = np.zeros_like(open_days)
            open_days[0] = beds * days
        measured["cost"] = mean(
            unit.costs.open_bed_day * open_days
            + unit.costs.occupied_bed_day * counts[Count.bed_days]
            + unit.costs.admission * counts[Count.admissions]
            + unit.costs.waiting_day * counts[Count.waiting_days]
            + unit.costs.turned_away * counts[Count.turned_away]
            + unit.costs.overflow * counts[Count.overflowed]
        )
        return measured

    def _of_targets(self, w: int, of_arrivals: Averager) -> Measured:
        plan = self.run.plan
        measured = {}
        for t, (name, target) in enumerate(self.run.targets.items()):
            if target.ward != plan.wards[w]:
                continue
            by_class = self.sums.table(Block.TARGET, range(2 * t, 2 * t + 2), len(plan.classes))
            counts = self._with_total(by_class, w)
            met, missed = map(self.averagers[w], counts)
            total = of_arrivals(counts.sum(axis=0))
            measured[f"met.{name}"] = met.rescaled(met + missed, total)
            measured[f"missed.{name}"] = missed.rescaled(met + missed, total)
            measured[f"p_met.{name}"] = met / (met + missed)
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
        return {(EVERYWHERE, None, name): estimate for name, estimate in measured.items()}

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
                    found[name, group, measure] = ends
        return found
