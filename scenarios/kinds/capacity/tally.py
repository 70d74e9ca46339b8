"""One replication, reduced to totals that can be added up over replications."""

import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scenarios.kinds.capacity.controls import busy_spells
from scenarios.kinds.capacity.questions import Target
from scenarios.kinds.capacity.sources import COHORT_TOTALS, CohortSource, Replay
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards.engine import GAVE_UP, TURNED_AWAY, Flow, run_flow
from sim.wards.patients import Adjust, draw_patients
from sim.wards.plan import Plan

MAX_SNAPSHOTS = 200
ROW, BLOCK = 2**28, 2**56


class Block(enum.IntEnum):
    """A total's key is its block, row and column. A cell is a ward or pool, and a class."""

    COUNT = 0
    """By `Count` and cell."""
    OCCUPANCY = 1
    """The share of time at each level, by cell."""
    ALL_OCCUPANCY = 2
    """The same by ward or pool."""
    DEMAND = 3
    """The same by ward, were beds unlimited."""
    TARGET = 4
    """Met and missed, by target, and by class."""
    SPREAD = 5
    """By target: met and missed, both again with unlimited beds, and the squares of those four."""
    COHORT = 6
    GRIDLOCK = 7
    SPELLS = 8
    """By ward, its two controls for long busy spells."""
    SNAPSHOT = 9
    """1 at the level seen, by ward or pool and time. This block and the next are not kept by batch."""
    QUEUE = 10


Count = enum.IntEnum(
    "Count",
    "requests admissions turned_away overflowed waited gave_up waiting_days bed_days blocked_days "
    "waiting_at_end waiting_midway never_cleared visits_due days_due",
    start=0,
)

Part = tuple[Block, int, Array]


def time_at_levels(starts: Array, ends: Array, days: float, groups: Array | None = None) -> Iterator[Array]:
    """The share of the period with 0, 1, 2... spans open: of all spans, and then of each of `groups`."""
    during = (ends > 0) & (starts < days)
    starts, ends = np.maximum(starts[during], 0), np.minimum(ends[during], days)
    times = np.concatenate([starts, ends])
    order = np.argsort(times, kind="stable")
    moves, spans = np.where(order < len(starts), 1, -1), np.diff(times[order], prepend=0, append=days) / days
    yield np.bincount(np.append(0, np.cumsum(moves)), spans)
    if groups is not None and len(starts):
        whose = np.tile(groups[during], 2)[order]
        for group in range(whose.max() + 1):
            yield np.bincount(np.append(0, np.cumsum(moves * (whose == group))), spans)


def gridlocked(plan: Plan, flow: Flow) -> Array:
    """The wards whose patients wait, for ever, for beds held by others who wait likewise."""
    patients = flow.patients
    stuck = np.flatnonzero(
        (flow.left[:-1] == np.inf) & (patients.steps[:-1] > 1) & (flow.requested[1:] < np.inf)
    )
    stuck = stuck[patients.patience[stuck + 1] == np.inf]
    beds = np.array([bay.beds.max() for bay in plan.bays])
    while len(stuck):
        held = np.bincount(flow.bay_of_bed[flow.bed[stuck]], minlength=len(beds))
        hopeless = np.zeros(plan.traffic.entry.shape, bool)
        for at, access in plan.access.items():
            bays = list(access.bays)
            hopeless[at] = held[bays].any() and np.all(held[bays] >= beds[bays])
        if (remain := hopeless[patients.group[stuck + 1], patients.ward[stuck + 1]]).all():
            break
        stuck = stuck[remain]
    return np.bincount(patients.ward[stuck], minlength=len(plan.wards)) > 0


@dataclass(frozen=True)
class Run:
    """One variant, ready to be replicated: the runner's task."""

    plan: Plan
    targets: Mapping[str, Target]
    sources: Mapping[str, Replay | CohortSource]
    census: pd.DataFrame | None
    steady: bool
    """Whether demand on unlimited beds has one Poisson law, with a known mean, at all times."""
    by_law: Array
    """By class, whether it comes from a table that has no say in its stays."""
    adjust: Adjust | None = None

    def flow(self, streams: Streams) -> tuple[Flow, Array]:
        """One replication, and the totals of its cohorts."""
        plan, tables, totals = self.plan, {}, np.zeros(len(COHORT_TOTALS))
        for name, source in self.sources.items():
            if isinstance(source, Replay):
                tables[name] = source.draw(streams.within("replay", name), plan.warm_up, plan.network.start)
            else:
                tables[name], own = source.draw(streams.within("cohort", name), plan.warm_up, plan.days)
                totals += own
        return run_flow(plan, draw_patients(plan, streams, tables, self.census, self.adjust)), totals

    def snapshots(self) -> Array:
        """The midnights at which a run that changes through time is looked at."""
        if self.steady and not any(len(bay.times) > 1 for bay in self.plan.bays):
            return np.empty(0)
        step = int(self.plan.days // MAX_SNAPSHOTS) + 1
        # A step of whole weeks would show one weekday only.
        return np.arange(0, self.plan.days, step + (step % 7 == 0), dtype=float)

    def __call__(self, streams: Streams) -> dict[str, Array]:
        flow, totals = self.flow(streams)
        plan = self.plan
        parts = [
            (Block.COHORT, 0, totals),
            (Block.GRIDLOCK, 0, gridlocked(plan, flow)),
            *_Tally(self, flow).parts(),
        ]
        firsts, sizes = np.array([(block * BLOCK + row * ROW, len(values)) for block, row, values in parts]).T
        keys = np.repeat(firsts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        values = np.concatenate([values for _, _, values in parts], dtype=float)
        keys, values = keys[values != 0], values[values != 0]
        seen = _snapshot_keys(self, flow)
        # The last key is a row even when nothing happened, so that the replication counts.
        return {
            "key": np.concatenate([keys, seen, [Block.COHORT * BLOCK + ROW]]),
            "value": np.append(values, np.ones(len(seen) + 1)),
        }


def _units(plan: Plan, flow: Flow) -> Array:
    """The ward or pool of each visit's bed; -1 without one."""
    of_bed = np.append(np.array([bay.unit for bay in plan.bays])[flow.bay_of_bed], -1)
    return np.asarray(of_bed[np.maximum(flow.bed, -1)])


def _open_at(starts: Array, ends: Array, times: Array) -> Array:
    return np.searchsorted(np.sort(starts), times, "right") - np.searchsorted(np.sort(ends), times, "right")


def _snapshot_keys(run: Run, flow: Flow) -> Array:
    if not len(times := run.snapshots()):
        return np.empty(0, int)
    unit = _units(run.plan, flow)
    levels = [
        _open_at(flow.admitted[unit == u], flow.left[unit == u], times) for u in range(len(run.plan.units))
    ]
    return np.asarray(Block.SNAPSHOT * BLOCK + np.arange(np.size(levels)) * ROW + np.ravel(levels))


class _Tally:
    def __init__(self, run: Run, flow: Flow) -> None:
        self.run, self.plan, self.flow, self.patients = run, run.plan, flow, flow.patients
        self.classes, self.days = len(run.plan.classes), run.plan.days
        self.unit = _units(run.plan, flow)
        self.seen = np.minimum(flow.admitted, flow.left)
        """When each wait ended."""
        self.fresh = np.ones(len(self.unit), bool)
        """False for the stays that were under way at the census."""
        self.fresh[self.patients.first[: self.patients.in_bed]] = False

    def parts(self) -> Iterator[Part]:
        yield from self._counts()
        yield from self._levels()
        for t, target in enumerate(self.run.targets.values()):
            yield from self._target(t, target)

    def _counts(self) -> Iterator[Part]:
        flow, patients, days, plan = self.flow, self.patients, self.days, self.plan
        requested, admitted, seen, group = flow.requested, flow.admitted, self.seen, patients.group
        size, cell = len(plan.units) * self.classes, patients.ward * self.classes + group
        placed = np.maximum(self.unit, 0) * self.classes + group

        def count(chosen: Array) -> Array:
            return np.bincount(cell[chosen], minlength=size)

        def days_between(starts: Array, ends: Array, cells: Array) -> Array:
            return np.bincount(cells, np.clip(ends, 0, days) - np.clip(starts, 0, days), size)

        asked = (requested >= 0) & (requested < days)
        # Those already waiting at a census count as arrivals on day 0.
        asked[patients.first[patients.in_bed : patients.in_census]] = True
        asked &= self.fresh
        began, waited = (admitted >= 0) & (admitted < days) & self.fresh, seen > requested
        queued = np.flatnonzero(waited)
        blocking = queued[queued > 0]
        blocking = blocking[
            (patients.steps[blocking - 1] > 1) & (flow.left[blocking - 1] > requested[blocking])
        ]
        late = asked & (requested >= days / 2)
        due = (patients.arrived[patients.person] >= 0) & (patients.person >= patients.in_census)
        # Where arrivals have no known mean, a stay's excess over its own mean still has one: 0.
        excess = (patients.stay - plan.traffic.mean[group, patients.ward]) * (due & self.run.by_law[group])
        due &= plan.traffic.known[group]
        counts = {
            Count.requests: count(asked),
            Count.admissions: count(began),
            Count.turned_away: count(asked & (flow.bed == TURNED_AWAY)),
            Count.overflowed: count(began & (self.unit != patients.ward) & (self.unit < len(plan.wards))),
            Count.waited: count(asked & waited),
            Count.gave_up: count((flow.bed == GAVE_UP) & (flow.left >= 0)),
            Count.waiting_days: days_between(requested[queued], seen[queued], cell[queued]),
            Count.bed_days: days_between(admitted, np.maximum(flow.left, admitted), placed),
            Count.blocked_days: days_between(
                requested[blocking], flow.left[blocking - 1], placed[blocking - 1]
            ),
            Count.waiting_at_end: count(waited & (seen == np.inf)),
            Count.waiting_midway: count((requested < days / 2) & (seen > days / 2)),
            Count.never_cleared: (count(late & waited) > 0) & (count(late & ~waited) == 0),
            Count.visits_due: count(due),
            Count.days_due: np.bincount(cell, patients.stay * due + excess, size),
        }
        yield from ((Block.COUNT, row, values) for row, values in counts.items())

    def _levels(self) -> Iterator[Part]:
        flow, patients, days, plan = self.flow, self.patients, self.days, self.plan
        for u in range(len(plan.units)):
            here = np.flatnonzero(self.unit == u)
            groups = patients.group[here] if self.classes > 1 else None
            everyone, *each = time_at_levels(flow.admitted[here], flow.left[here], days, groups)
            yield Block.ALL_OCCUPANCY, u, everyone
            yield from ((Block.OCCUPANCY, u * self.classes + g, shares) for g, shares in enumerate(each))
        times = self.run.snapshots()
        for w in range(len(plan.wards)):
            here = np.flatnonzero(patients.ward == w)
            starts, stays = patients.due[here], patients.stay[here]
            if self.run.steady:
                yield Block.SPELLS, w, busy_spells(plan, patients, w)
                # What runs past the end comes round again at the start. Demand is then stationary
                # from the first day, and its mean is exact however short the warm-up.
                lap = plan.warm_up + days
                starts = starts - lap * np.floor((starts + plan.warm_up) / lap)
                over = np.flatnonzero(starts + stays > days)
                while len(over):
                    starts, stays = np.append(starts, starts[over] - lap), np.append(stays, stays[over])
                    over = np.arange(len(starts) - len(over), len(starts))
                    over = over[starts[over] + stays[over] > days]
            yield Block.DEMAND, w, next(time_at_levels(starts, starts + stays, days))
            if len(times):
                yield Block.QUEUE, w, _open_at(flow.requested[here], self.seen[here], times)

    def _target(self, t: int, target: Target) -> Iterator[Part]:
        """Patients count when their deadline falls in the period, by which time their result is known."""
        flow, patients, plan = self.flow, self.patients, self.plan
        chosen = (patients.ward == plan.wards.index(target.ward)) & self.fresh
        if target.destination:
            chosen &= patients.to == (
                plan.places.index(target.destination) if target.destination in plan.places else -1
            )
        if target.group:
            chosen &= patients.group == plan.classes.index(target.group)
        who, leaving = np.flatnonzero(chosen), target.event == "left"
        # A stay of just the target's length meets it, whatever adding to the clock does to the last digit.
        within = target.within + 1e-9
        deadline, free_deadline = flow.requested[who] + within, patients.due[who] + within
        met = (flow.bed[who] >= 0) & ((flow.left if leaving else flow.admitted)[who] <= deadline)
        free_met = patients.stay[who] * leaving <= within
        counted, free_counted = ((times >= 0) & (times < self.days) for times in (deadline, free_deadline))
        results = [counted & met, counted & ~met, free_counted & free_met, free_counted & ~free_met]
        for missed in (0, 1):
            yield Block.TARGET, 2 * t + missed, np.bincount(patients.group[who[results[missed]]])
        totals = np.array([np.count_nonzero(result) for result in results], float)
        yield Block.SPREAD, t, np.append(totals, totals**2)
