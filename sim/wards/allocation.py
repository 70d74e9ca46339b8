"""Patients compete for beds on SimPy's clock. Every arrival, discharge and change of beds is an event.

A visit is a position in arrays, and each bed has one timer that is set again for each occupant: a process
for each patient would cost several times as much. Times are in ticks (see `timers`).
"""

import math
from array import array
from bisect import bisect_right
from typing import Any

import numpy as np
import simpy

from sim.core.spec import Array
from sim.wards import timers
from sim.wards.beds import NOBODY, Bay, Bed, Happening, Unit
from sim.wards.flow import GAVE_UP, NO_BED, TURNED_AWAY
from sim.wards.patients import Patients
from sim.wards.plan import Plan
from sim.wards.queues import BedQueue
from sim.wards.retiming import Retiming
from sim.wards.timers import END_OF_STAY, Agenda, Timer, ticks_down, ticks_up


class BedAllocation:
    """The rules by which patients get, keep and give up the beds of `plan`."""

    def __init__(self, env: simpy.Environment, plan: Plan) -> None:
        self.plan = plan
        self.agenda = Agenda(env, plan.warm_up, plan.days)
        self.units = [Unit(unit, plan.bays) for unit in plan.unit_plans]
        self.beds: list[Bed] = []
        self.queues = self._lay_out_queues()
        self.batches: list[Patients] = []
        """The patients drawn at the start, and each set added since."""
        self._visits_before = [0]
        self._people_before = [0]

        # By visit. Unlike NumPy's, these arrays can grow, and are quick to use one number at a time.
        self.queue_of: list[BedQueue] = []
        self.stay = array("d")
        self.patience = array("d")
        self.steps: list[int] = []
        self.requested = array("d")
        self.admitted = array("d")
        self.left = array("d")
        self.bed_of = array("q")

        timed = any(ward.discharges for ward in plan.network.wards.values())
        self.retiming = Retiming(plan.calendar) if timed else None
        self.outliers: set[int] = set()
        """The visits that are waiting in another ward's bed to move back."""
        self.moves: list[tuple[int, float, int]] = []
        """Of each outlier who has moved back: the visit, the tick and the new bed."""

        self._on_end_of_stay = self.agenda.calling(self._end_stay)
        self._on_end_of_patience = self.agenda.calling(self._give_up)
        self._on_bed_ready = self.agenda.calling(self._finish_cleaning)

    def _lay_out_queues(self) -> Array:
        """The queue of each class for each ward."""
        bays = [bay for unit in self.units for bay in unit.bays]
        shared: dict[object, BedQueue] = {}
        table = np.empty((len(self.plan.classes), len(self.plan.wards)), object)
        for at, access in self.plan.access.items():
            if access not in shared:
                shared[access] = BedQueue(len(shared), access, self.units[access.ward], bays)
            table[at] = shared[access]
        for host in {bay.unit for queue in shared.values() if queue.outliers for bay in queue.overflow_bays}:
            host.observers.append(self._note_outlier)
        return table

    def enrol(self, patients: Patients) -> Array:
        """Make room for the visits of `patients`, and return the number of each one's first."""
        before, count = len(self.steps), len(patients.steps)
        self.batches.append(patients)
        self._visits_before.append(before + count)
        self._people_before.append(self._people_before[-1] + len(patients.first))
        self.queue_of += self.queues[patients.group, patients.ward].tolist()
        self.stay.frombytes(ticks_down(patients.stay).tobytes())
        self.patience.frombytes(ticks_up(patients.patience).tobytes())
        self.steps += patients.steps.tolist()
        for times in (self.requested, self.admitted, self.left):
            times.extend(array("d", [math.inf]) * count)
        if self.retiming is not None:
            self.retiming.enrol(patients)
        self.bed_of.extend(array("q", [NO_BED]) * count)
        return before + patients.first

    def batch_of(self, visit: int) -> tuple[Patients, int, int]:
        """A visit's batch, the people in earlier batches, and the visit's position in its batch."""
        batch = bisect_right(self._visits_before, visit) - 1
        return self.batches[batch], self._people_before[batch], visit - self._visits_before[batch]

    def place(self, visit: int, since: float, now: float) -> None:
        """Put somebody of the census in a bed. If that overfills a ward, the bed closes when they go."""
        queue = self.queue_of[visit]
        bay = next((bay for bay in queue.bays if bay.spare > 0), queue.ward.bays[-1])
        self.admit(visit, self._bring_into_use(bay), now)
        self.requested[visit] = self.admitted[visit] = since

    # What happens to a patient

    def request(self, visit: int, now: float, held: Bed | None = None) -> None:
        """A patient asks for a bed, and may hold one from the visit before."""
        self.requested[visit] = now
        queue = self.queue_of[visit]
        if queue.observers:
            queue.ward.announce(Happening.ARRIVAL, visit, now)
        for bay in queue.bays:
            if held is not None and held.bay is bay:
                self._carry_on(visit, held, now)
                return
            if bay.free or bay.spare > 0.0:
                self.admit(visit, bay.free.pop() if bay.free else self._bring_into_use(bay), now)
                break
        else:
            kept = held if queue.access.wait_in_bed else None
            if queue.join(visit, kept, now):
                if self.patience[visit] < math.inf:
                    self._set_patience(visit, now)
                if kept is not None:
                    return
            else:
                self._send_away(visit, TURNED_AWAY, Happening.TURNED_AWAY, now)
        if held is not None:
            self.left[held.visit] = now
            self._vacate(held, now)

    def admit(self, visit: int, bed: Bed, now: float) -> None:
        """A patient starts a stay in an empty bed."""
        self.admitted[visit] = now
        self.bed_of[visit] = bed.number
        bed.visit = visit
        stay = self.stay[visit]
        if self.retiming is not None:
            stay = self.retiming.stay(visit, now, stay)
        self.agenda.set(bed.timer, now + stay, END_OF_STAY + self.steps[visit], self._on_end_of_stay)
        if bed.bay.observers:
            bed.bay.unit.announce(Happening.ADMISSION, visit, now)

    def _carry_on(self, visit: int, bed: Bed, now: float) -> None:
        """A patient's bed also serves their next ward, so they stay in it."""
        self.left[bed.visit] = now
        bed.bay.unit.announce(Happening.DISCHARGE, bed.visit, now)
        self.admit(visit, bed, now)

    def _set_patience(self, visit: int, now: float) -> None:
        timer = Timer(self.agenda.env, visit)
        self.agenda.set(timer, now + self.patience[visit], timers.GIVING_UP, self._on_end_of_patience)

    def _give_up(self, timer: Timer) -> None:
        visit, now = timer.subject, timer.due
        queue = self.queue_of[visit]
        if visit in queue.waiting:
            _, kept = queue.leave(now, visit)
            self._send_away(visit, GAVE_UP, Happening.GAVE_UP, now)
            if kept is not None:
                self.left[kept.visit] = now
                self._vacate(kept, now)

    def _send_away(self, visit: int, outcome: int, happening: Happening, now: float) -> None:
        self.left[visit] = now
        self.bed_of[visit] = outcome
        self.queue_of[visit].ward.announce(happening, visit, now)

    def _end_stay(self, timer: Timer) -> None:
        bed, now = timer.subject, timer.due
        visit = bed.visit
        if self.outliers and visit in self.outliers:
            self._forget_outlier(visit, now)
        if self.steps[visit] == 1:
            self.left[visit] = now
            self._vacate(bed, now)
        else:
            self.request(visit + 1, now, bed)

    def _note_outlier(self, happening: Happening, visit: int, now: float) -> None:
        if happening is Happening.ADMISSION:
            queue, bed = self.queue_of[visit], self.beds[self.bed_of[visit]]
            if queue.outliers and bed.bay in queue.overflow_bays:
                self.outliers.add(visit)
                queue.outliers.join(visit, bed, now)

    def _forget_outlier(self, visit: int, now: float) -> None:
        outliers = self.queue_of[visit].outliers
        assert outliers
        outliers.leave(now, visit)
        self.outliers.remove(visit)

    def _move_back(self, visit: int, old: Bed, new: Bed, now: float) -> None:
        """An outlier carries on their stay in a bed of their own ward."""
        self.outliers.remove(visit)
        self.moves.append((visit, now, new.number))
        new.swap_timers(old)
        new.visit = visit
        old.visit = NOBODY
        new.bay.unit.announce(Happening.MOVED_BACK, visit, now)

    # What happens to a bed

    def holds_patient(self, bed: Bed) -> bool:
        """Whether somebody is in a bed."""
        return bed.visit != NOBODY and self.left[bed.visit] == math.inf

    def _vacate(self, bed: Bed | None, now: float) -> None:
        """A bed's patient has gone. If it goes to somebody who was keeping another, that one is next."""
        while bed is not None:
            bay = bed.bay
            if bay.observers:
                bay.unit.announce(Happening.DISCHARGE, bed.visit, now)
            if bay.turnaround > 0.0:
                bay.cleaning += 1
                self.agenda.set(bed.timer, now + bay.turnaround, timers.BED_READY, self._on_bed_ready)
                return
            bed = self._offer(bed, now)

    def _finish_cleaning(self, timer: Timer) -> None:
        bed, now = timer.subject, timer.due
        bed.bay.cleaning -= 1
        self._vacate(self._offer(bed, now), now)

    def _offer(self, bed: Bed, now: float) -> Bed | None:
        """Close an empty bed, or give it to whoever is next. Returns the bed that they have just left."""
        bay = bed.bay
        if bay.spare < 0.0:
            bay.close(bed)
            bay.unit.record(now)
            return None
        if not bay.calling:
            bay.free.append(bed)
            return None
        queue: BedQueue = bay.calling[0][3] if len(bay.calling) == 1 else self._first_in_line(bay)
        visit, kept = queue.leave(now)
        if kept is None:
            self.admit(visit, bed, now)
        elif kept.visit == visit:
            self._move_back(visit, kept, bed, now)
        else:
            self.admit(visit, bed, now)
            self.left[kept.visit] = now
        return kept

    def _first_in_line(self, bay: Bay) -> Any:
        """Of the queues with the strongest claim on a bay, the one whose head has waited longest."""
        best_claim, best_priority, _, first = bay.calling[0]
        if bay.calling[1][1] != best_priority:
            return first
        heads = []
        for claim, priority, _, queue in bay.calling:
            if claim != best_claim or priority != best_priority:
                break
            visit = next(iter(queue.waiting))
            heads.append((self.requested[visit], visit, queue))
        return min(heads)[2]

    def _bring_into_use(self, bay: Bay) -> Bed:
        bay.spare -= 1
        if bay.closed:
            return bay.closed.pop()
        bay.made += 1
        self.beds.append(Bed(self.agenda.env, bay, len(self.beds)))
        return self.beds[-1]

    def add_beds(self, unit: Unit, beds: float, now: float) -> None:
        """Open more beds than the calendar does or, with a negative number, fewer."""
        unit.extra += beds
        self._apply_beds([unit], now)

    def replan(self, changes: list[tuple[Unit, float]], now: float) -> None:
        """The calendar sets the beds of some wards and pools."""
        for unit, beds in changes:
            unit.planned = beds
        self._apply_beds([unit for unit, _ in changes], now)

    def _apply_beds(self, units: list[Unit], now: float) -> None:
        # All close before any opens, so that a bed freed by a transfer is not filled as it closes.
        for unit in units:
            unit.share_out_beds()
        for unit in units:
            for bay in unit.bays:
                while bay.spare > 0 and not bay.free:
                    self._vacate(self._offer(self._bring_into_use(bay), now), now)
            unit.record(now)
