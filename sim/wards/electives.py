"""A running waiting list: referrals join it, are removed from it, or are called in for a theatre slot."""

import math
from heapq import heappop, heappush

import numpy as np

from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards import timers
from sim.wards.allocation import BedAllocation
from sim.wards.arrivals import AtStart, Intake
from sim.wards.beds import Happening
from sim.wards.patients import patients_of
from sim.wards.records import ListRecord, ListStatus
from sim.wards.timers import TICKS_A_DAY, Series, Timer, ticks, ticks_down, ticks_up


class Referral:
    """One patient's place on a list. Times are in ticks."""

    __slots__ = ("first_slot", "group", "left", "number", "referred", "status", "visit")

    def __init__(self, number: int, visit: int, group: int, referred: float) -> None:
        self.number = number
        self.visit = visit
        self.group = group
        self.referred = referred
        self.first_slot = math.inf
        self.left = math.inf
        self.status = ListStatus.WAITING


class ElectiveList:
    """Slots go by priority and then to the longest wait, among those whose notice has passed."""

    def __init__(self, allocation: BedAllocation, name: str, streams: Streams) -> None:
        plan = allocation.plan
        self.spec = plan.network.waiting_lists[name]
        self.groups = [plan.classes.index(group) for group in self.spec.classes]
        self.referrals: dict[int, Referral] = {}
        """Everybody who has joined, by visit."""
        self.size = 0
        self._allocation = allocation
        self._agenda = allocation.agenda
        self._streams = streams.within("list", name)
        self._notice = float(ticks_down(self.spec.notice))
        self._rebook_after = float(ticks_down(self.spec.rebook_after))
        self._bookable: list[tuple[float, float, int]] = []
        """A heap of priority, time of referral and visit. Those removed are skipped when they come up."""
        self._not_before: list[tuple[float, int]] = []
        """A heap of the time from which a visit can be booked, and the visit."""
        self._cancellations: list[tuple[int, float]] = []
        self._sessions: list[tuple[float, int, int]] = []
        self._on_day_0 = self._agenda.calling(self._start_from_backlog)
        self._on_extra_session = self._agenda.calling(
            lambda timer: self.hold_session(timer.subject, timer.due)
        )
        times, slots = self.spec.sessions(plan.run_days)
        Series(self._agenda, ticks(times), slots.tolist(), timers.THEATRE, self.hold_session)

    def expect(self, visits: Array, group: int, referred: Array, stream: tuple[str | int, ...]) -> None:
        """Have `visits` of one class join at the rising ticks `referred`, or at once if those have passed."""
        now = self._agenda.now()
        joining = np.maximum(referred, now)
        rows = [(visit, group, time) for visit, time in zip(visits.tolist(), referred.tolist(), strict=True)]
        Series(self._agenda, joining, rows, timers.ARRIVAL, self._join)
        self._plan_removals(visits, joining, stream)

    def enrol_backlog(self) -> None:
        """Draw the backlog's pathways, and put it on the list on day 0."""
        plan = self._allocation.plan
        rows = []
        for name, backlog in self.spec.backlog.items():
            group = plan.classes.index(name)
            arrived = 0.0 - backlog.days_waited()
            streams = self._streams.within("backlog", name)
            intake = Intake(group, streams, arrived, np.full(len(arrived), AtStart.TO_COME))
            patients = patients_of(plan, streams, [intake])
            visits = self._allocation.enrol(patients)
            rows += [
                (v, group, t) for v, t in zip(visits.tolist(), ticks(patients.arrived).tolist(), strict=True)
            ]
            self._plan_removals(visits, np.zeros(len(visits)), ("backlog", name))
        if self.spec.backlog:
            if plan.warm_up:
                self._agenda.set(Timer(self._agenda.env, rows), 0.0, timers.CALENDAR, self._on_day_0)
            else:
                self._replace_list(rows)

    def _start_from_backlog(self, timer: Timer) -> None:
        self._replace_list(timer.subject)

    def _replace_list(self, rows: list[tuple[int, int, float]]) -> None:
        for referral in self.referrals.values():
            if referral.status is ListStatus.WAITING:
                self._leave(referral, ListStatus.REPLACED, 0.0)
        for row in rows:
            self._join(row, 0.0)

    def _plan_removals(self, visits: Array, joining: Array, stream: tuple[str | int, ...]) -> None:
        if self.spec.removals:
            days = (
                self._streams("removals", *stream).standard_exponential(len(visits)) / self.spec.removal_rate
            )
            times = joining + ticks_up(days)
            order = np.argsort(times, kind="stable")
            Series(self._agenda, times[order], visits[order].tolist(), timers.GIVING_UP, self._remove)

    def _join(self, row: tuple[int, int, float], _: float) -> None:
        visit, group, referred = row
        self.referrals[visit] = Referral(len(self.referrals), visit, group, referred)
        self.size += 1
        heappush(self._not_before, (referred + self._notice, visit))

    def _remove(self, visit: int, now: float) -> None:
        referral = self.referrals[visit]
        if referral.status is ListStatus.WAITING:
            self._leave(referral, ListStatus.REMOVED, now)

    def _leave(self, referral: Referral, status: ListStatus, now: float) -> None:
        referral.status = status
        referral.left = now
        self.size -= 1

    def add_session(self, slots: int) -> None:
        """Hold one more session at this instant, after its discharges and arrivals."""
        timer = Timer(self._agenda.env, slots)
        self._agenda.set(timer, self._agenda.now(), timers.THEATRE, self._on_extra_session)

    def hold_session(self, slots: int, now: float) -> None:
        """Call in a patient for each slot. The slot of one who is cancelled goes unused."""
        booked = self._book(slots, now)
        self._sessions.append((now, slots, len(booked)))
        for referral in booked:
            referral.first_slot = min(referral.first_slot, now)
            queue = self._allocation.queue_of[referral.visit]
            if queue.free_beds() > self.spec.keep_free:
                self._leave(referral, ListStatus.ADMITTED, now)
                self._allocation.request(referral.visit, now)
            else:
                self._cancellations.append((referral.number, now))
                heappush(self._not_before, (now + self._rebook_after, referral.visit))
                queue.ward.announce(Happening.CANCELLED, referral.visit, now)

    def _book(self, slots: int, now: float) -> list[Referral]:
        while self._not_before and self._not_before[0][0] <= now:
            heappush(self._bookable, self.rank(heappop(self._not_before)[1]))
        booked: list[Referral] = []
        while self._bookable and len(booked) < slots:
            referral = self.referrals[heappop(self._bookable)[2]]
            if referral.status is ListStatus.WAITING:
                booked.append(referral)
        return booked

    def rank(self, visit: int) -> tuple[float, float, int]:
        """What orders the list: the lowest is called in first."""
        return self._allocation.queue_of[visit].access.priority, self.referrals[visit].referred, visit

    def record(self) -> ListRecord:
        """What has happened so far, in days."""
        referrals = self.referrals.values()
        cancelled, cancelled_at = np.reshape(self._cancellations, (-1, 2)).T
        session_at, slots, booked = np.reshape(self._sessions, (-1, 3)).T
        return ListRecord(
            spec=self.spec,
            visit=np.array(list(self.referrals), int),
            group=np.array([referral.group for referral in referrals], int),
            referred=np.array([referral.referred for referral in referrals]) / TICKS_A_DAY,
            first_slot=np.array([referral.first_slot for referral in referrals]) / TICKS_A_DAY,
            left=np.array([referral.left for referral in referrals]) / TICKS_A_DAY,
            status=np.array([referral.status for referral in referrals], int),
            cancelled=cancelled.astype(int),
            cancelled_at=cancelled_at / TICKS_A_DAY,
            session_at=session_at / TICKS_A_DAY,
            slots=slots.astype(int),
            booked=booked.astype(int),
        )
