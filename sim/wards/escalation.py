"""Opens and closes the escalation beds of a running ward or pool."""

import math

import numpy as np

from sim.models.wards.escalation import Escalation
from sim.wards import timers
from sim.wards.allocation import BedAllocation
from sim.wards.beds import Happening, Unit
from sim.wards.records import EscalationRecord
from sim.wards.timers import TICKS_A_DAY, Timer, ticks

_MAY_RISE = (Happening.ADMISSION, Happening.JOINED_QUEUE, Happening.MOVED_BACK, Happening.BEDS_CHANGED)
_MAY_FALL = (Happening.DISCHARGE, Happening.LEFT_QUEUE, Happening.BEDS_CHANGED)


class EscalationStep:
    """The state of one step."""

    def __init__(self, spec: Escalation) -> None:
        self.spec = spec
        self.delay = float(ticks(spec.delay))
        self.shortest = float(ticks(spec.min_days))
        self.is_open = False
        self.may_close_from = 0.0
        self.in_service = 0.0
        """All its beds while it is open and, after that, those that are not yet empty."""
        self.timer_is_set = False


class Escalator:
    """Watches a ward, or a pool with its `wards`. Occupancy is that of all their beds together."""

    def __init__(self, allocation: BedAllocation, unit: Unit, wards: list[Unit], now: float) -> None:
        self._allocation = allocation
        self._agenda = allocation.agenda
        self._unit = unit
        self._wards = wards
        self._watched = wards if unit in wards else [unit, *wards]
        self.steps = [EscalationStep(spec) for spec in unit.plan.spec.escalation]
        self._history = [(now, [0.0] * len(self.steps))]
        self._opened_at: list[float] = []
        self._on_review = self._agenda.calling(self._review)
        self._on_open = self._agenda.calling(self._open)
        self._on_stand_down = self._agenda.calling(self._stand_down)
        for watched in self._watched:
            watched.observers.append(self._observe)
        self._look(now, Happening.BEDS_CHANGED)

    def pressure(self) -> tuple[float, int]:
        """The beds in use over those of the calendar, and the patients waiting."""
        in_use = usual = 0.0
        for unit in self._watched:
            in_use += unit.in_use
            usual += unit.planned
        queue = sum(ward.waiting for ward in self._wards)
        if usual:
            return in_use / usual, queue
        return (math.inf if in_use or queue else 0), queue

    def _observe(self, happening: Happening, _: int, now: float) -> None:
        if happening is Happening.BEDS_CHANGED:
            self._record(now)
        self._look(now, happening)

    def _look(self, now: float, happening: Happening) -> None:
        """Decide once the engine's step is complete. Closing also waits for the instant's arrivals."""
        for step in self.steps:
            if step.timer_is_set:
                continue
            if step.is_open and happening in _MAY_FALL:
                self._set(step, max(now, step.may_close_from), timers.STAND_DOWN, self._on_stand_down)
            elif not step.is_open and happening in _MAY_RISE and step.spec.opens(*self.pressure()):
                self._set(step, now, timers.ESCALATION, self._on_review)

    def _set(self, step: EscalationStep, due: float, priority: int, callbacks: timers.Callbacks) -> None:
        step.timer_is_set = True
        self._agenda.set(Timer(self._agenda.env, step), due, priority, callbacks)

    def _review(self, timer: Timer) -> None:
        step = timer.subject
        step.timer_is_set = False
        if not step.spec.opens(*self.pressure()):
            return
        if step.delay:
            self._set(step, timer.due + step.delay, timers.ESCALATION, self._on_open)
        else:
            self._open(timer)

    def _open(self, timer: Timer) -> None:
        step, now = timer.subject, timer.due
        step.timer_is_set = False
        step.is_open = True
        step.may_close_from = now + step.shortest
        self._opened_at.append(now)
        self._allocation.add_beds(self._unit, step.spec.beds, now)

    def _stand_down(self, timer: Timer) -> None:
        step = timer.subject
        step.timer_is_set = False
        if step.spec.closes(*self.pressure()):
            step.is_open = False
            self._allocation.add_beds(self._unit, -step.spec.beds, timer.due)

    def _record(self, now: float) -> None:
        closing = self._unit.closing
        for step in self.steps:
            if step.is_open:
                step.in_service = step.spec.beds
            else:
                step.in_service = min(step.in_service, closing)
                closing -= step.in_service
        beds = [step.in_service for step in self.steps]
        if beds != self._history[-1][1]:
            self._history.append((now, beds))

    def record(self) -> EscalationRecord:
        """What has happened so far, in days."""
        costs = self._unit.plan.spec.costs
        usual = costs.open_bed_day if costs else 0
        own = [step.spec.bed_day_cost for step in self.steps]
        return EscalationRecord(
            times=np.array([*(time for time, _ in self._history), self._agenda.now()]) / TICKS_A_DAY,
            beds=np.array([beds for _, beds in self._history]),
            opened_at=np.array(self._opened_at) / TICKS_A_DAY,
            bed_day_costs=np.array([usual if cost is None else cost for cost in own]),
        )
