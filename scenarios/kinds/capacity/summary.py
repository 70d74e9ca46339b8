"""From the totals of a variant's replications to its measures."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from scenarios.kinds.capacity.controls import of_steady_demand
from scenarios.kinds.capacity.estimates import Averager, Estimate, Sums
from scenarios.kinds.capacity.questions import EVERYWHERE, QUANTILES
from scenarios.kinds.capacity.sources import COHORT_TOTALS, CohortSource
from scenarios.kinds.capacity.tally import Block, Count, Run
from scenarios.kinds.capacity.theory import due
from sim.core.spec import Array
from sim.models.wards.network import Beds

Key = tuple[str, str | None, str]
"""A ward or pool, a class or None for all of them, and a measure."""


@dataclass(frozen=True)
class Summary:
    """With `controlled`, the measures use control variates wherever those are valid."""

    run: Run
    sums: Sums
    controlled: bool

    def counts(self, count: Count) -> Array:
        """Batch means by ward or pool, and class."""
        units, classes = len(self.run.plan.units), len(self.run.plan.classes)
        return self.sums.row(Block.COUNT, count, units * classes).reshape(units, classes, -1)

    @property
    def plain(self) -> Averager:
        return Averager(self.sums.sizes)

    def averager(self, u: int, *, of_arrivals: bool = False) -> Averager:
        """A ward's controls are what its patients would do with unlimited beds, which has known means.

        Those `of_arrivals` leave out the stays, so that what-ifs with the same arrivals report the same.
        """
        plan = self.run.plan
        if not self.controlled or u >= len(plan.wards):
            return self.plain
        visits, bed_days = due(plan, u)
        arrivals = self.counts(Count.visits_due)[u].sum(axis=0) - visits
        if of_arrivals:
            return Averager(self.sums.sizes, [arrivals])
        if not self.run.steady:
            return Averager(
                self.sums.sizes, [self.counts(Count.days_due)[u].sum(axis=0) - bed_days, arrivals]
            )
        shares, spells = self.sums.row(Block.DEMAND, u), self.sums.row(Block.SPELLS, u, 2)
        return Averager(
            self.sums.sizes, of_steady_demand(plan, u, shares, spells, arrivals, self.sums.sizes.min())
        )

    def delays(self, w: int, most: int = 0) -> dict[str, Estimate]:
        """For each number of beds from 0, up to `most` at least. Never controlled: they are the controls."""
        shares, mean = self.sums.row(Block.DEMAND, w, most + 1), self.plain
        at_most = np.cumsum(shares, axis=0)
        p_delay = mean(shares) / mean(at_most)
        # With fewer beds than were ever in use, the ward is always full.
        p_delay = Estimate(np.nan_to_num(p_delay.value, nan=1), np.nan_to_num(p_delay.errors), p_delay.df)
        return {"p_delay": p_delay, "p_demand_full": mean(np.cumsum(shares[::-1], axis=0)[::-1])}

    def _groups(self, u: int) -> Iterator[tuple[str | None, slice]]:
        yield None, slice(None)
        if len(classes := self.run.plan.classes) > 1:
            present = (self.counts(Count.requests)[u] + self.counts(Count.bed_days)[u]).any(axis=1)
            yield from ((name, slice(g, g + 1)) for g, name in enumerate(classes) if present[g])

    def estimates(self) -> dict[Key, Estimate]:
        """Every mean and share."""
        plan, found = self.run.plan, dict[Key, Estimate]()
        counts = np.array([self.counts(count) for count in Count])
        units: dict[str, Beds] = {**plan.network.wards, **plan.network.pools}
        for u, (name, unit) in enumerate(units.items()):
            mean, heads = self.averager(u), self.averager(u, of_arrivals=True)
            for group, chosen in self._groups(u):
                own = counts[:, u, chosen].sum(axis=1)
                measures = self._of_beds(u, own, mean, unit, whole=group is None)
                if any(w == u for _, w in plan.cares):
                    measures = self._of_patients(mean(own), heads(own[Count.requests])) | measures
                    measures |= self._of_targets(name, chosen, mean, heads)
                    measures |= self._of_ward(u) if group is None else {}
                found |= {(name, group, measure): estimate for measure, estimate in measures.items()}
        costs = [found[name, None, "cost"] for name, unit in units.items() if unit.costs]
        if cohorts := [source for source in self.run.sources.values() if isinstance(source, CohortSource)]:
            totals = self.plain(self.sums.row(Block.COHORT, 0, len(COHORT_TOTALS)))
            given = [True, True, any(c.programme_cost for c in cohorts), any(c.cost for c in cohorts)]
            found |= {(EVERYWHERE, None, m): totals[i] for i, m in enumerate(COHORT_TOTALS) if given[i]}
            costs += [totals[i] for i, m in enumerate(COHORT_TOTALS) if given[i] and m.endswith("cost")]
        return found | ({(EVERYWHERE, None, "cost"): sum(costs[1:], costs[0])} if costs else {})

    def _of_patients(self, mean: Estimate, arrivals: Estimate) -> dict[str, Estimate]:
        requests, waiting = mean[Count.requests], mean[Count.waiting_days]
        return {
            "arrivals": arrivals,
            "admissions": mean[Count.admissions].rescaled(requests, arrivals),
            "p_turned_away": mean[Count.turned_away] / requests,
            "p_overflow": mean[Count.overflowed] / requests,
            "p_wait": mean[Count.waited] / requests,
            "p_gave_up": mean[Count.gave_up] / requests,
            "mean_wait": waiting / (requests - mean[Count.turned_away]),
            "mean_wait_if_waiting": waiting / mean[Count.waited],
            "mean_queue": waiting * (1 / self.run.plan.days),
            "still_waiting": mean[Count.waiting_at_end],
        }

    def _of_beds(self, u: int, counts: Array, mean: Averager, unit: Beds, whole: bool) -> dict[str, Estimate]:
        days, beds = self.run.plan.days, self.run.plan.unit_beds(u)
        measures = {"occupancy": mean(counts[Count.bed_days] / days)}
        if whole and 0 < beds < np.inf:
            measures["utilisation"] = measures["occupancy"] * (1 / beds)
        measures["blocked_bed_days"] = mean(counts[Count.blocked_days])
        if costs := unit.costs:
            # An unlimited ward opens a bed for each patient. A class has no share in the empty beds.
            open_days = counts[Count.bed_days] if beds == np.inf else beds * days * whole
            measures["cost"] = mean(
                costs.open_bed_day * open_days
                + costs.occupied_bed_day * counts[Count.bed_days]
                + costs.admission * counts[Count.admissions]
                + costs.waiting_day * counts[Count.waiting_days]
                + costs.turned_away * counts[Count.turned_away]
                + costs.overflow * counts[Count.overflowed]
            )
        return measures

    def _of_targets(self, ward: str, chosen: slice, mean: Averager, heads: Averager) -> dict[str, Estimate]:
        measures, classes = dict[str, Estimate](), len(self.run.plan.classes)
        for t, (name, target) in enumerate(self.run.targets.items()):
            if target.ward == ward:
                counts = [self.sums.row(Block.TARGET, 2 * t + i, classes)[chosen].sum(axis=0) for i in (0, 1)]
                (met, missed), total = map(mean, counts), heads(counts[0] + counts[1])
                measures |= {
                    f"met.{name}": met.rescaled(met + missed, total),
                    f"missed.{name}": missed.rescaled(met + missed, total),
                    f"p_met.{name}": met / (met + missed),
                }
        return measures

    def _of_ward(self, w: int) -> dict[str, Estimate]:
        plan, shares = self.run.plan, self.sums.row(Block.DEMAND, w)
        measures = {
            "p_gridlock": self.plain(self.sums.row(Block.GRIDLOCK, 0, len(plan.wards))[w]),
            "demand": self.plain(np.arange(len(shares)) @ shares),
        }
        if isinstance(beds := plan.network.wards[plan.wards[w]].beds, int):
            measures |= {name: curve[beds] for name, curve in self.delays(w, beds).items()}
        return measures

    def quantiles(self) -> dict[Key, list[int]]:
        """Each quantile of occupancy, with the levels that the intervals of its distribution allow."""
        plan, found = self.run.plan, {}
        for u, name in enumerate(plan.units):
            mean = self.averager(u)
            for group, chosen in self._groups(u):
                at = (
                    (Block.OCCUPANCY, u * len(plan.classes) + chosen.start)
                    if group
                    else (Block.ALL_OCCUPANCY, u)
                )
                shares = self.sums.row(*at)
                # Summed from the top: a class that never came has no entry for its time at 0.
                below = mean(1 - (np.cumsum(shares[::-1], axis=0)[::-1] - shares))
                for measure, p in QUANTILES.items():
                    curves = (below.value + side * below.reach for side in (0, 1, -1))
                    found[name, group, measure] = [int(np.argmax(curve >= p - 1e-12)) for curve in curves]
        return found
