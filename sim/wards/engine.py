"""Runs one replication on SimPy's clock: the census, arrivals, calendars, waiting lists and escalation."""

import weakref
from dataclasses import replace

import numpy as np
import simpy

from sim.core.spec import Array
from sim.wards import timers
from sim.wards.allocation import BedAllocation
from sim.wards.beds import Unit
from sim.wards.electives import ElectiveList
from sim.wards.escalation import Escalator
from sim.wards.flow import BedHistory, Flow, Moves
from sim.wards.patients import Patients
from sim.wards.plan import Plan
from sim.wards.records import ListRecord
from sim.wards.timers import TICKS_A_DAY, Series, Timer, ticks


class Engine(BedAllocation):
    """Takes `patients` through `plan`. It puts its events on `env`, and does not run it."""

    def __init__(self, env: simpy.Environment, plan: Plan, patients: Patients) -> None:
        super().__init__(env, plan)
        now = float(ticks(-plan.warm_up))
        self.enrol(patients)
        self._on_added = self.agenda.calling(lambda timer: self.request(timer.subject, timer.due))
        # A circle of references would keep a finished replication's arrays in memory.
        rules = weakref.proxy(self)
        self.agenda.finished.callbacks.append(self._dismiss_observers)
        self.lists = {
            name: ElectiveList(rules, name, patients.streams) for name in plan.network.waiting_lists
        }
        self._follow_calendar()
        self._fill_beds(patients, now)
        self._expect(patients, self._refer(patients), now)
        self.escalators = {
            name: Escalator(rules, unit, [self.units[w] for w in plan.wards_served(name)], now)
            for name, unit in zip(plan.units, self.units, strict=True)
            if unit.plan.spec.escalation
        }

    def _dismiss_observers(self, _: simpy.Event) -> None:
        for unit in self.units:
            unit.observers.clear()

    def _follow_calendar(self) -> None:
        changes: dict[float, list[tuple[Unit, float]]] = {}
        for unit in self.units:
            if len(unit.plan.times) > 1:
                for time, beds in zip(ticks(unit.plan.times[1:]), unit.plan.beds[1:].tolist(), strict=True):
                    changes.setdefault(time, []).append((unit, beds))
        times = sorted(changes)
        Series(self.agenda, np.array(times), [changes[time] for time in times], timers.CALENDAR, self.replan)

    def _fill_beds(self, patients: Patients, now: float) -> None:
        in_bed = slice(patients.in_bed)
        for visit, since in zip(
            patients.first[in_bed].tolist(), ticks(patients.arrived[in_bed]), strict=True
        ):
            self.place(visit, since, now)
        for unit in self.units:
            unit.record(now)

    def _refer(self, patients: Patients) -> Array:
        """Hand each list its referrals. Returns the other people, but for those already in a bed."""
        people = np.arange(patients.in_bed, len(patients.first))
        for elective_list in self.lists.values():
            elective_list.enrol_backlog()
            for group in elective_list.groups:
                listed = self._joins_list(patients, people, group)
                theirs = people[listed]
                referred = ticks(patients.arrived[theirs])
                elective_list.expect(patients.first[theirs], group, referred, (self.plan.classes[group],))
                people = people[~listed]
        return people

    def _joins_list(self, patients: Patients, people: Array, group: int) -> Array:
        """Whether each is of the listed class `group`, and bound for a ward at which that class starts."""
        first = patients.first[people]
        starts_there = self.plan.traffic.entry[group, patients.ward[first]] > 0
        return np.asarray((patients.group[first] == group) & starts_there)

    def _expect(self, patients: Patients, people: Array, now: float) -> None:
        """Have `people` ask for their beds: those of the census at once, and the others as they arrive."""
        visits, arrived = patients.first[people], ticks(patients.arrived[people])
        waiting = int(np.searchsorted(people, patients.in_census))
        if waiting:
            rows = zip(visits[:waiting].tolist(), arrived[:waiting].tolist(), strict=True)
            Series(self.agenda, np.full(waiting, now), rows, timers.STILL_WAITING, self._resume_wait)
        Series(self.agenda, arrived[waiting:], visits[waiting:].data, timers.ARRIVAL, self.request)

    def _resume_wait(self, row: tuple[int, float], now: float) -> None:
        visit, since = row
        self.request(visit, now)
        self.requested[visit] = since

    def add_patient(self, patient: Patients) -> int:
        """Have one more person arrive or be referred at this instant. Returns their first visit."""
        visits, group, now = self.enrol(patient), int(patient.group[0]), self.agenda.now()
        visit = int(visits[0])
        for elective_list in self.lists.values():
            if group in elective_list.groups and self._joins_list(patient, np.array([0]), group)[0]:
                elective_list.expect(visits, group, np.array([now]), ("added", len(self.batches)))
                return visit
        self.agenda.set(Timer(self.agenda.env, visit), now, timers.ARRIVAL, self._on_added)
        return visit

    def flow(self) -> Flow:
        """What has happened so far, in days."""
        plan = self.plan
        bay_of_bed = np.array([bed.bay.position for bed in self.beds], int)
        histories = [np.array(unit.history).T for unit in self.units]
        moved, moved_at, moved_to = np.reshape(self.moves, (-1, 3)).T
        referrals = {name: elective_list.record() for name, elective_list in self.lists.items()}
        patients = self.batches[0].followed_by(self.batches[1:])
        if self.retiming is not None:
            patients = self.retiming.applied_to(patients)
        return Flow(
            patients=_due_from_slots(patients, list(referrals.values())),
            days=plan.days if self.agenda.finished.triggered else self.agenda.now() / TICKS_A_DAY,
            requested=np.frombuffer(self.requested) / TICKS_A_DAY,
            admitted=np.frombuffer(self.admitted) / TICKS_A_DAY,
            left=np.frombuffer(self.left) / TICKS_A_DAY,
            bed=np.array(self.bed_of),
            bay_of_bed=bay_of_bed,
            unit_of_bed=np.array([bay.unit for bay in plan.bays])[bay_of_bed],
            beds=[BedHistory(times / TICKS_A_DAY, opened, serving) for times, opened, serving in histories],
            moves=Moves(moved.astype(int), moved_at / TICKS_A_DAY, moved_to.astype(int)),
            referrals=referrals,
            escalations={name: escalator.record() for name, escalator in self.escalators.items()},
        )


def _due_from_slots(patients: Patients, lists: list[ListRecord]) -> Patients:
    """With beds unlimited, a listed patient would come in at their first slot, and not when referred."""
    if not lists:
        return patients
    delay = np.zeros(len(patients.first))
    for record in lists:
        delay[patients.person[record.visit]] = record.first_slot - patients.due[record.visit]
    return replace(patients, due=patients.due + delay[patients.person])


def simulate_flow(plan: Plan, patients: Patients) -> Flow:
    """Take `patients` through `plan` to its end, in an environment of their own."""
    env = simpy.Environment(0.0 - plan.warm_up)
    engine = Engine(env, plan, patients)
    env.run(engine.agenda.finished)
    return engine.flow()
