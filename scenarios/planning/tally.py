"""One replication's visits, reduced to totals that can be added up over replications."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from scenarios.planning.controls import busy_spells
from scenarios.planning.demand import KnownDemand, of_period
from scenarios.planning.overload import gridlocked
from scenarios.planning.spans import OpenSpans, open_at
from scenarios.planning.totals import Block, Count, Totals
from sim.core.spec import Array
from sim.models.wards.targets import Target
from sim.wards.flow import GAVE_UP, TURNED_AWAY, Flow
from sim.wards.plan import Plan
from sim.wards.records import EscalationTotals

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
        self.unit = flow.placed()
        """The ward or pool of the bed; -1 without one."""
        self.spells = flow.spells()
        self.cell = patients.ward * len(plan.classes) + patients.group
        """The cell that was asked for."""
        self.cell_of_spell = self.spells.unit * len(plan.classes) + patients.group[self.spells.visit]
        self.wait_ended = np.minimum(flow.admitted, flow.left)
        self.waited = self.wait_ended > flow.requested
        self.is_new = np.ones(len(self.unit), bool)
        """False for the stays that were under way at the census."""
        self.is_new[patients.first[: patients.in_bed]] = False
        self.waiting_at_census = np.zeros(len(self.unit), bool)
        self.waiting_at_census[patients.first[patients.in_bed : patients.in_census]] = True
        self.waiting_at_census &= flow.requested <= 0
        in_period = (flow.requested >= 0) & (flow.requested < plan.days)
        self.asked = (in_period | self.waiting_at_census) & self.is_new
        self.began = (flow.admitted >= 0) & (flow.admitted < plan.days) & self.is_new
        self.turned_away = flow.bed == TURNED_AWAY
        self.gave_up = (flow.bed == GAVE_UP) & (flow.left >= 0)
        self.overflowed = self.began & (self.unit != patients.ward) & (self.unit < len(plan.wards))
        self.listed = np.zeros(len(self.unit), bool)
        """Whether a visit comes from a waiting list."""
        for record in flow.referrals.values():
            self.listed[record.visit] = True

    @cached_property
    def cancellations(self) -> tuple[Array, Array]:
        """The visit and the time of each cancellation."""
        records = self.flow.referrals.values()
        visits = [np.empty(0, int), *(record.visit[record.cancelled] for record in records)]
        times = [np.empty(0), *(record.cancelled_at for record in records)]
        return np.concatenate(visits), np.concatenate(times)

    def totals(self, targets: Sequence[Target]) -> Iterator[Totals]:
        """The totals from which the means and shares are worked out."""
        counts = self._outcomes() | self._days() | self._queue_growth() | self._needs()
        yield Totals.of(Block.COUNT, np.array([counts[count] for count in Count], float))
        yield Totals.of(Block.GRIDLOCK, gridlocked(self.plan, self.flow))
        yield from self._beds()
        yield from self._demand()
        for position, target in enumerate(targets):
            yield from self._target(position, target)

    def _count(self, chosen: Array) -> Array:
        return np.bincount(self.cell[chosen], minlength=self.cells)

    def _days_between(self, starts: Array, ends: Array, cells: Array) -> Array:
        days = self.plan.days
        return np.bincount(cells, np.clip(ends, 0, days) - np.clip(starts, 0, days), self.cells)

    def _outcomes(self) -> dict[Count, Array]:
        cancelled, times = self.cancellations
        return {
            Count.requests: self._count(self.asked),
            Count.admissions: self._count(self.began),
            Count.turned_away: self._count(self.asked & self.turned_away),
            Count.overflowed: self._count(self.overflowed),
            Count.waited: self._count(self.asked & self.waited),
            Count.gave_up: self._count(self.gave_up),
            Count.cancelled: self._count(cancelled[times >= 0]),
            Count.from_lists: self._count(self.began & self.listed),
        }

    def _days(self) -> dict[Count, Array]:
        flow, patients = self.flow, self.patients
        queued = np.flatnonzero(self.waited)
        backlog = np.flatnonzero(self.waiting_at_census)
        # A patient blocks the bed of one visit while waiting for that of the next.
        before = queued[queued > 0] - 1
        blocking = before[(patients.steps[before] > 1) & (flow.left[before] > flow.requested[before + 1])]
        blocked = (
            flow.unit_of_bed[flow.last_bed()[blocking]] * len(self.plan.classes) + patients.group[blocking]
        )
        return {
            Count.waiting_days: self._days_between(
                flow.requested[queued], self.wait_ended[queued], self.cell[queued]
            ),
            Count.waited_before: np.bincount(self.cell[backlog], -flow.requested[backlog], self.cells),
            Count.bed_days: self._days_between(self.spells.start, self.spells.end, self.cell_of_spell),
            Count.blocked_days: self._days_between(
                flow.requested[blocking + 1], flow.left[blocking], blocked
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
        counted = self.demand.counts(patients)
        days = patients.stay * counted
        if self.demand.by_law.any():
            # Where arrivals have no known mean, a stay's excess over its own mean still has one: 0.
            excess = patients.stay - self.plan.traffic.mean[patients.group, patients.ward]
            days += excess * (of_period(patients) & self.demand.by_law[patients.group])
        return {
            Count.visits_needed: self._count(counted),
            Count.days_needed: np.bincount(self.cell, days, self.cells),
        }

    def _beds(self) -> Iterator[Totals]:
        _, in_service = self.flow.bed_days()
        table = np.zeros((len(self.plan.units), 1 + len(EscalationTotals._fields)))
        table[:, 0] = np.nan_to_num(in_service, posinf=0)
        for name, record in self.flow.escalations.items():
            table[self.plan.units.index(name), 1:] = record.totals()
        yield Totals.of(Block.BEDS, table)

    def occupancy(self) -> Iterator[Totals]:
        """The time with each number of beds in use, from which percentiles are worked out."""
        stays = OpenSpans(self.spells.start, self.spells.end, self.plan.days)
        yield Totals.of(Block.OCCUPANCY, stays.time_at_levels(self.spells.unit, len(self.plan.units)))
        if len(self.plan.classes) > 1:
            yield Totals.of(Block.CLASS_OCCUPANCY, stays.time_at_levels(self.cell_of_spell, self.cells))

    def _demand(self) -> Iterator[Totals]:
        plan, patients = self.plan, self.patients
        starts, visits = patients.due, np.arange(len(patients.due))
        if self.demand.steady:
            yield Totals.of(Block.BUSY_SPELLS, busy_spells(plan, patients, self.demand))
            starts, visits = _wrapped(starts, patients.stay, plan.warm_up, plan.days)
        wanted = OpenSpans(starts, starts + patients.stay[visits], plan.days)
        yield Totals.of(Block.DEMAND, wanted.time_at_levels(patients.ward[visits], len(plan.wards)))

    def at_midnights(self, midnights: Array) -> Iterator[Totals]:
        """The beds in use and the queues at the start of these days."""
        flow, plan, spells = self.flow, self.plan, self.spells
        by_unit = open_at(spells.start, spells.end, spells.unit, len(plan.units), midnights)
        in_use = np.vstack([by_unit, by_unit.sum(axis=0)])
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

    def target_results(self, target: Target) -> tuple[Array, Array, Array]:
        """The visits whose deadline falls in the period, that deadline, and whether each met it.

        A patient in a census whose deadline has already passed counts on day 0, as a miss.
        """
        flow = self.flow
        visits = self._subject_to(target)
        deadline = flow.requested[visits] + target.within + ROUNDING
        happened = flow.left[visits] if target.event == "left" else flow.admitted[visits]
        met = (flow.bed[visits] >= 0) & (happened <= deadline)
        counted = ((deadline >= 0) | self.waiting_at_census[visits]) & (deadline < self.plan.days)
        return visits[counted], np.maximum(deadline[counted], 0), met[counted]

    def _target(self, position: int, target: Target) -> Iterator[Totals]:
        patients = self.patients
        visits, _, met = self.target_results(target)
        yield Totals.of(Block.TARGET, np.bincount(patients.group[visits[met]]), 2 * position)
        yield Totals.of(Block.TARGET, np.bincount(patients.group[visits[~met]]), 2 * position + 1)

        within = target.within + ROUNDING
        visits = self._subject_to(target)
        deadline = patients.due[visits] + within
        visits = visits[(deadline >= 0) & (deadline < self.plan.days)]
        would_meet = (patients.stay[visits] <= within) | (target.event == "admitted")
        counts = np.array([np.count_nonzero(each) for each in (met, ~met, would_meet, ~would_meet)], float)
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
