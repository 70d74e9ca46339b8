"""Patients compete for beds on SimPy's clock. Every arrival, discharge and change of beds is an event.

A process per patient costs several times as much as this, in which a bed is an event that is
scheduled again for each occupant, and callbacks share their state through closures.
"""

import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpy

from sim.core.spec import Array
from sim.wards.patients import Patients
from sim.wards.plan import Access, Plan

# In `Flow.bed`, for a visit that got none.
NO_BED, TURNED_AWAY, GAVE_UP = -1, -2, -3

# At one instant: beds open and close; then stays end, first for those with the fewest visits left, who
# make room for the others; then people arrive; then people give up.
_CALENDAR: Any = 0
_READY: Any = 1
_ARRIVAL: Any = 2**29
_PATIENCE: Any = 2**29 + 1


@dataclass(frozen=True)
class Flow:
    """What became of each of `patients`' visits. A time is infinite if it had not come by the end."""

    patients: Patients
    requested: Array
    admitted: Array
    left: Array
    """When the bed was given up or, by somebody who got none, the wait."""
    bed: Array
    bay_of_bed: Array


class _Alarm(simpy.Event):
    """An event that can be scheduled again. One that has a `bay` is a bed."""

    _ok, _value = True, None
    callbacks: Any
    visit: int
    number: int
    bay: "_Bay"


class _Bay:
    __slots__ = ("closed", "free", "position", "queues", "spare", "turnaround")

    def __init__(self, position: int, beds: float, turnaround: float) -> None:
        self.position, self.turnaround = position, turnaround
        self.free: list[_Alarm] = []
        self.closed: list[_Alarm] = []
        self.spare = beds
        """Open beds that are neither in use nor in `free`. Below 0, beds close as their patients leave."""
        self.queues: list[list[_Queue]] = []
        """Those who may use it, in ranks of falling precedence."""


class _Queue:
    __slots__ = ("bays", "limit", "standing", "wait_in_bed", "waiting", "waits")

    def __init__(self, access: Access, bays: list[_Bay], standing: list[int]) -> None:
        self.bays = [bays[bay] for bay in access.bays]
        self.waits, self.limit, self.wait_in_bed = access.waits, access.queue_limit, access.wait_in_bed
        self.waiting: OrderedDict[int, _Alarm | None] = OrderedDict()
        """Each visit that waits, oldest first, with the bed that its patient is keeping."""
        self.standing = standing
        """How many wait for the ward without a bed: one count, shared by the ward's queues."""


def _lay_out(plan: Plan, patients: Patients) -> tuple[list[_Bay], list[_Queue]]:
    """The bays, and the queue that each visit would join."""
    bays = [_Bay(b, float(bay.beds[0]), bay.turnaround) for b, bay in enumerate(plan.bays)]
    standing = [[0] for _ in plan.wards]
    queues = {access: _Queue(access, bays, standing[access.ward]) for access in plan.access.values()}
    ranks: list[dict[tuple[bool, float], list[_Queue]]] = [{} for _ in bays]
    for access, queue in queues.items():
        for choice, b in enumerate(access.bays):
            # A ward's own patients come before those who would overflow into it.
            ranks[b].setdefault((choice >= access.own, access.priority), []).append(queue)
    for bay, ranked in zip(bays, ranks, strict=True):
        bay.queues = [ranked[rank] for rank in sorted(ranked)]
    table = np.empty((len(plan.classes), len(plan.wards)), object)
    for at, access in plan.access.items():
        table[at] = queues[access]
    return bays, table[patients.group, patients.ward].tolist()


def run_flow(plan: Plan, patients: Patients, env: simpy.Environment | None = None) -> Flow:
    """Run to the end of the plan. The start of the warm-up is whatever time `env` shows now."""
    clock = simpy.Environment(0.0 - plan.warm_up) if env is None else env
    origin, schedule = clock.now + plan.warm_up, clock.schedule
    bays, queue_of = _lay_out(plan, patients)
    times, bed_numbers = np.full((3, len(patients.stay)), np.inf), np.full(len(patients.stay), NO_BED)
    bay_of_bed: list[int] = []
    # Views read and write plain numbers about as fast as lists do, with nothing to convert afterwards.
    views: list[Any] = [
        array.data for array in (*times, bed_numbers, patients.stay, patients.patience, patients.steps)
    ]
    requested, admitted, left, bed_of, stay, patience, steps = views
    due = origin + np.append(np.maximum(patients.arrived, -plan.warm_up)[patients.in_bed :], plan.days + 1)
    next_visit, next_time = iter(patients.first[patients.in_bed :].data).__next__, iter(due.data).__next__

    def open_bed(bay: _Bay) -> _Alarm:
        bay.spare -= 1
        if bay.closed:
            return bay.closed.pop()
        bed = _Alarm(clock)
        bed.bay, bed.number = bay, len(bay_of_bed)
        bay_of_bed.append(bay.position)
        return bed

    def admit(visit: int, bed: _Alarm, now: float) -> None:
        admitted[visit] = now
        bed_of[visit] = bed.number
        bed.visit = visit
        bed.callbacks = on_end_of_stay
        schedule(bed, steps[visit], stay[visit])

    def request(visit: int, held: _Alarm | None, now: float) -> None:
        """Find a bed for a patient, who may hold one from the visit before."""
        requested[visit] = now
        queue = queue_of[visit]
        for bay in queue.bays:
            if held is not None and held.bay is bay:
                left[visit - 1] = now
                admit(visit, held, now)
                return
            if bay.free or bay.spare > 0:
                admit(visit, bay.free.pop() if bay.free else open_bed(bay), now)
                break
        else:
            kept = held if queue.wait_in_bed else None
            if queue.waits and (kept is not None or queue.standing[0] < queue.limit):
                queue.waiting[visit] = kept
                if patience[visit] < math.inf:
                    alarm = _Alarm(clock)
                    alarm.visit, alarm.callbacks = visit, on_end_of_patience
                    schedule(alarm, _PATIENCE, patience[visit])
                if kept is not None:
                    return
                queue.standing[0] += 1
            else:
                left[visit], bed_of[visit] = now, TURNED_AWAY
        if held is not None:
            release(held, now, True)

    def release(bed: _Alarm, now: float, occupied: bool) -> None:
        """Pass a bed on; if it goes to somebody who was keeping another, pass that on too."""
        while True:
            bay = bed.bay
            if occupied:
                left[bed.visit] = now
                if bay.turnaround:
                    bed.callbacks = on_ready
                    schedule(bed, _READY, bay.turnaround)
                    return
            if bay.spare < 0:
                bay.spare += 1
                bay.closed.append(bed)
                return
            chosen = None
            for rank in bay.queues:
                for queue in rank:
                    if queue.waiting and (chosen is None or head(queue) < head(chosen)):
                        chosen = queue
                if chosen is not None:
                    break
            else:
                bay.free.append(bed)
                return
            visit, kept = chosen.waiting.popitem(False)
            admit(visit, bed, now)
            if kept is None:
                chosen.standing[0] -= 1
                return
            bed, occupied = kept, True

    def head(queue: _Queue) -> tuple[float, int]:
        visit = next(iter(queue.waiting))
        return requested[visit], visit

    def arrive(alarm: _Alarm) -> None:
        now = clock.now
        alarm.callbacks = on_arrival
        schedule(alarm, _ARRIVAL, next_time() - now)
        request(next_visit(), None, now)

    def end_stay(bed: _Alarm) -> None:
        if steps[bed.visit] == 1:
            release(bed, clock.now, True)
        else:
            request(bed.visit + 1, bed, clock.now)

    def end_patience(alarm: _Alarm) -> None:
        visit = alarm.visit
        queue = queue_of[visit]
        if visit in queue.waiting:
            left[visit], bed_of[visit] = clock.now, GAVE_UP
            if (kept := queue.waiting.pop(visit)) is None:
                queue.standing[0] -= 1
            else:
                release(kept, clock.now, True)

    def change_beds(changes: list[tuple[_Bay, float]]) -> None:
        for bay, change in changes:
            bay.spare += change
            while bay.spare < 0 and bay.free:
                bay.spare += 1
                bay.closed.append(bay.free.pop())
        for bay, _ in changes:
            while bay.spare > 0 and not bay.free:
                release(open_bed(bay), clock.now, False)

    on_arrival, on_end_of_stay, on_end_of_patience = [arrive], [end_stay], [end_patience]
    on_ready = [lambda bed: release(bed, clock.now, False)]

    calendar: dict[float, list[tuple[_Bay, float]]] = {}
    for bay, planned in zip(bays, plan.bays, strict=True):
        for time, change in zip(planned.times[1:].tolist(), np.diff(planned.beds).tolist(), strict=True):
            calendar.setdefault(time, []).append((bay, change))
    for time, changes in calendar.items():
        alarm = _Alarm(clock)
        alarm.callbacks = [lambda _, changes=changes: change_beds(changes)]
        schedule(alarm, _CALENDAR, time + plan.warm_up)
    for visit in patients.first[: patients.in_bed].tolist():
        access = plan.access[patients.group[visit], patients.ward[visit]]
        choices = queue_of[visit].bays
        # A census can hold more people than there are beds; the extra beds close as people leave.
        ordinary = next(b for b in reversed(access.bays[: access.own]) if plan.bays[b].unit == access.ward)
        admit(visit, open_bed(next((bay for bay in choices if bay.spare > 0), bays[ordinary])), clock.now)
    door = _Alarm(clock)
    door.callbacks = on_arrival
    schedule(door, _ARRIVAL, next_time() - clock.now)
    clock.run(origin + plan.days)

    # Whatever is still scheduled does nothing, should the environment run on.
    for callbacks in (on_arrival, on_end_of_stay, on_end_of_patience, on_ready):
        callbacks.clear()
    times -= origin
    times[0, patients.first[: patients.in_census]] = patients.arrived[: patients.in_census]
    times[1, patients.first[: patients.in_bed]] = patients.arrived[: patients.in_bed]
    return Flow(patients, times[0], times[1], times[2], bed_numbers, np.array(bay_of_bed, int))
