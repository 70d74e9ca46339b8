"""One replication's visits, reduced to totals that can be added up over replications."""

from collections.abc import Iterator, Sequence

import numpy as np

from scenarios.planning.controls import busy_spells
from scenarios.planning.demand import KnownDemand
from scenarios.planning.overload import gridlocked
from scenarios.planning.spans import Spans, open_at
from scenarios.planning.totals import Block, Count, Totals
from sim.core.spec import Array
from sim.models.wards.targets import Target
from sim.wards.flow import GAVE_UP, TURNED_AWAY, Flow
from sim.wards.plan import Plan

# A stay of just a target's length meets it, whatever adding to the clock does to the last digit.
ROUNDING = 1e-9


class Tally:
    """Arrays by visit, and the totals that are made of them. A cell is a ward or pool, and a class."""

    def __init__(self, plan: Plan, flow: Flow, demand: KnownDemand) -> None:
        self.plan = plan
        self.flow = flow
        self.demand = demand
        self.patients = patients = flow.patients
        self.cells = len(plan.units) * len(plan.classes)
        unit_of_bed = np.array([bay.unit for bay in plan.bays])[flow.bay_of_bed]
        self.unit = np.append(unit_of_bed, -1)[np.maximum(flow.bed, -1)]
        """The ward or pool of the bed; -1 without one."""
        self.cell = patients.ward * len(plan.classes) + patients.group
        """The cell that was asked for."""
        self.cell_of_bed = np.maximum(self.unit, 0) * len(plan.classes) + patients.group
        self.bed_freed = np.maximum(flow.left, flow.admitted)
        self.wait_ended = np.minimum(flow.admitted, flow.left)
        self.waited = self.wait_ended > flow.requested
        self.is_new = np.ones(len(self.unit), bool)
        """False for the stays that were under way at the census."""
        self.is_new[patients.first[: patients.in_bed]] = False
        self.asked = (flow.requested >= 0) & (flow.requested < plan.days)
        """The period's requests, among which are those already waiting at a census."""
        self.asked[patients.first[patients.in_bed : patients.in_census]] = True
        self.asked &= self.is_new
        self.began = (flow.admitted >= 0) & (flow.admitted < plan.days) & self.is_new

    def totals(self, targets: Sequence[Target], midnights: Array) -> Iterator[Totals]:
        """Everything from which the measures are worked out."""
        counts = self._outcomes() | self._days() | self._queue_growth() | self._needs()
        yield Totals.of(Block.COUNT, np.array([counts[count] for count in Count], float))
        yield Totals.of(Block.GRIDLOCK, gridlocked(self.plan, self.flow))
        yield from self._occupancy()
        yield from self._demand()
        for position, target in enumerate(targets):
            yield from self._target(position, target)
        if len(midnights):
            yield from self._midnights(midnights)

    def _count(self, chosen: Array) -> Array:
        return np.bincount(self.cell[chosen], minlength=self.cells)

    def _days_between(self, starts: Array, ends: Array, cells: Array) -> Array:
        days = self.plan.days
        return np.bincount(cells, np.clip(ends, 0, days) - np.clip(starts, 0, days), self.cells)

    def _outcomes(self) -> dict[Count, Array]:
        flow = self.flow
        in_another_ward = (self.unit != self.patients.ward) & (self.unit < len(self.plan.wards))
        return {
            Count.requests: self._count(self.asked),
            Count.admissions: self._count(self.began),
            Count.turned_away: self._count(self.asked & (flow.bed == TURNED_AWAY)),
            Count.overflowed: self._count(self.began & in_another_ward),
            Count.waited: self._count(self.asked & self.waited),
            Count.gave_up: self._count((flow.bed == GAVE_UP) & (flow.left >= 0)),
        }

    def _days(self) -> dict[Count, Array]:
        flow = self.flow
        queued = np.flatnonzero(self.waited)
        # A patient blocks the bed of one visit while waiting for that of the next.
        before = queued[queued > 0] - 1
        blocking = before[
            (self.patients.steps[before] > 1) & (flow.left[before] > flow.requested[before + 1])
        ]
        return {
            Count.waiting_days: self._days_between(
                flow.requested[queued], self.wait_ended[queued], self.cell[queued]
            ),
            Count.bed_days: self._days_between(flow.admitted, self.bed_freed, self.cell_of_bed),
            Count.blocked_days: self._days_between(
                flow.requested[blocking + 1], flow.left[blocking], self.cell_of_bed[blocking]
            ),
        }

    def _queue_growth(self) -> dict[Count, Array]:
        requested, midway = self.flow.requested, self.plan.days / 2
        late = self.asked & (requested >= midway)
        return {
            Count.waiting_at_end: self._count(self.waited & (self.wait_ended == np.inf)),
            Count.waiting_midway: self._count((requested < midway) & (self.wait_ended > midway)),
            Count.never_cleared: (self._count(late) > 0) & (self._count(late & ~self.waited) == 0),
        }

    def _needs(self) -> dict[Count, Array]:
        """The visits and days of care that the period's arrivals need, whose means are known."""
        patients = self.patients
        of_period = (patients.arrived[patients.person] >= 0) & (patients.person >= patients.in_census)
        counted = of_period & self.demand.counted[patients.group]
        days = patients.stay * counted
        if self.demand.by_law.any():
            # Where arrivals have no known mean, a stay's excess over its own mean still has one: 0.
            excess = patients.stay - self.plan.traffic.mean[patients.group, patients.ward]
            days += excess * (of_period & self.demand.by_law[patients.group])
        return {
            Count.visits_needed: self._count(counted),
            Count.days_needed: np.bincount(self.cell, days, self.cells),
        }

    def _occupancy(self) -> Iterator[Totals]:
        stays = Spans(self.flow.admitted, self.bed_freed, self.plan.days)
        yield Totals.of(Block.OCCUPANCY, stays.time_at_levels(self.unit, len(self.plan.units)))
        if len(self.plan.classes) > 1:
            yield Totals.of(Block.CLASS_OCCUPANCY, stays.time_at_levels(self.cell_of_bed, self.cells))

    def _demand(self) -> Iterator[Totals]:
        plan, patients = self.plan, self.patients
        starts, visits = patients.due, np.arange(len(patients.due))
        if self.demand.steady:
            yield Totals.of(Block.BUSY_SPELLS, busy_spells(plan, patients, self.demand))
            starts, visits = _wrapped(starts, patients.stay, plan.warm_up, plan.days)
        wanted = Spans(starts, starts + patients.stay[visits], plan.days)
        yield Totals.of(Block.DEMAND, wanted.time_at_levels(patients.ward[visits], len(plan.wards)))

    def _midnights(self, midnights: Array) -> Iterator[Totals]:
        flow, plan = self.flow, self.plan
        in_use = open_at(flow.admitted, self.bed_freed, np.maximum(self.unit, 0), len(plan.units), midnights)
        yield Totals.at(
            Block.MIDNIGHT_OCCUPANCY, np.arange(in_use.size), in_use.ravel(), np.ones(in_use.size)
        )
        queued = np.flatnonzero(self.waited)
        wards = self.patients.ward[queued]
        queues = open_at(flow.requested[queued], self.wait_ended[queued], wards, len(plan.wards), midnights)
        yield Totals.of(Block.MIDNIGHT_QUEUE, queues)

    def _subject_to(self, target: Target) -> Array:
        """The visits to which a target applies."""
        patients, plan = self.patients, self.plan
        chosen = (patients.ward == plan.wards.index(target.ward)) & self.is_new
        if target.destination:
            # A what-if may have removed the destination.
            chosen &= np.equal(plan.places, target.destination)[patients.to]
        if target.group:
            chosen &= patients.group == plan.classes.index(target.group)
        return np.flatnonzero(chosen)

    def _target(self, position: int, target: Target) -> Iterator[Totals]:
        """Patients count when their deadline falls in the period, by which time their result is known."""
        flow, patients, days = self.flow, self.patients, self.plan.days
        visits = self._subject_to(target)
        within = target.within + ROUNDING
        deadline = flow.requested[visits] + within
        happened = flow.left[visits] if target.event == "left" else flow.admitted[visits]
        met = (flow.bed[visits] >= 0) & (happened <= deadline)
        counted = (deadline >= 0) & (deadline < days)
        classes = patients.group[visits]
        yield Totals.of(Block.TARGET, np.bincount(classes[counted & met]), 2 * position)
        yield Totals.of(Block.TARGET, np.bincount(classes[counted & ~met]), 2 * position + 1)

        unlimited_deadline = patients.due[visits] + within
        unlimited_counted = (unlimited_deadline >= 0) & (unlimited_deadline < days)
        unlimited_met = (patients.stay[visits] <= within) | (target.event == "admitted")
        results = [counted & met, counted & ~met]
        results += [unlimited_counted & unlimited_met, unlimited_counted & ~unlimited_met]
        counts = np.count_nonzero(results, axis=1).astype(float)
        yield Totals.of(Block.TARGET_SPREAD, np.append(counts, counts**2), position)


def _wrapped(starts: Array, stays: Array, warm_up: float, days: float) -> tuple[Array, Array]:
    """Starts, and the visit of each, when what runs past the end of a run comes round again at its start.

    Demand is then stationary from the first day, and its mean is exact however short the warm-up.
    """
    lap = warm_up + days
    starts = starts - lap * np.floor((starts + warm_up) / lap)
    laps = [(starts, np.arange(len(starts)))]
    while len(laps[-1][0]):
        starts, visits = laps[-1]
        overruns = starts + stays[visits] > days
        laps.append((starts[overruns] - lap, visits[overruns]))
    all_starts, all_visits = zip(*laps, strict=True)
    return np.concatenate(all_starts), np.concatenate(all_visits)
