"""The patients, queues and wards of a running network, as a user's process sees them."""

import math
from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
import simpy

from sim.core.errors import InputError
from sim.models.wards.beds import MAX_BEDS
from sim.wards.beds import Happening, Unit
from sim.wards.electives import Referral
from sim.wards.engine import Engine
from sim.wards.flow import GAVE_UP, TURNED_AWAY
from sim.wards.records import ListStatus
from sim.wards.signals import Signal
from sim.wards.timers import TICKS_A_DAY


def _day(tick: float) -> float | None:
    return tick / TICKS_A_DAY if math.isfinite(tick) else None


def _whole_number(number: int, of: str) -> int:
    if not (isinstance(number, Integral) and 0 <= number <= MAX_BEDS):
        raise InputError(
            f"{number!r} is not a number of {of}.", f"Give a whole number from 0 to {MAX_BEDS:,}."
        )
    return int(number)


class PatientVisit:
    """One patient's visit to one ward. Its times are days, None until they come, and it keeps up to date."""

    def __init__(self, engine: Engine, visit: int) -> None:
        self._engine = engine
        self._visit = visit
        patients, people_before, own_visit = engine.batch_of(visit)
        self._patients = patients
        self._person = int(patients.person[own_visit])
        self.id = people_before + self._person + 1
        """As in the table of visits."""
        self.patient_class = engine.plan.classes[patients.group[own_visit]]
        self.ward = engine.plan.wards[patients.ward[own_visit]]
        """The ward that they ask for."""

    def _referral(self) -> Referral | None:
        for elective_list in self._engine.lists.values():
            if self._visit in elective_list.referrals:
                return elective_list.referrals[self._visit]
        return None

    @property
    def referred(self) -> float | None:
        """When they joined a waiting list, if they did."""
        referral = self._referral()
        return _day(referral.referred) if referral else None

    @property
    def requested(self) -> float | None:
        """When they asked for a bed."""
        return _day(self._engine.requested[self._visit])

    @property
    def admitted(self) -> float | None:
        """When they got a bed."""
        return _day(self._engine.admitted[self._visit])

    @property
    def left(self) -> float | None:
        """When they gave up the bed or, if they got none, the wait."""
        return _day(self._engine.left[self._visit])

    @property
    def wait(self) -> float:
        """The days for which they waited for a bed, or have waited so far."""
        engine, visit = self._engine, self._visit
        ended = min(engine.admitted[visit], engine.left[visit], engine.agenda.now())
        return max(ended - engine.requested[visit], 0) / TICKS_A_DAY

    @property
    def placed(self) -> str | None:
        """The ward or pool to which they were admitted."""
        engine = self._engine
        bed = engine.bed_of[self._visit]
        return engine.plan.units[engine.plan.bays[engine.beds[bed].bay.position].unit] if bed >= 0 else None

    @property
    def status(self) -> str:
        """`expected`, `on_list` or `removed` until they ask for a bed; then as in the table of visits."""
        engine, visit = self._engine, self._visit
        if self.requested is None:
            referral = self._referral()
            if referral is None:
                return "expected"
            return "on_list" if referral.status is ListStatus.WAITING else "removed"
        if self.admitted is None:
            return {TURNED_AWAY: "turned_away", GAVE_UP: "gave_up"}.get(engine.bed_of[visit], "waiting")
        if self.left is not None:
            return "left"
        return "blocked" if engine.steps[visit] > 1 and engine.requested[visit + 1] < math.inf else "in_bed"

    @property
    def covariates(self) -> dict[str, Any]:
        """Their covariates, by name."""
        for people, table in self._patients.covariates:
            for row in np.flatnonzero(people == self._person):
                return {name: values.iloc[row] for name, values in table.items()}
        return {}

    def __repr__(self) -> str:
        return f"<Patient {self.id} ({self.patient_class}) for {self.ward}: {self.status}>"


class WardQueue:
    """Those who wait, with or without a bed elsewhere. It has a length, and can be iterated."""

    def __init__(self, engine: Engine, wards: list[Unit]) -> None:
        self._engine = engine
        self._wards = wards
        changes = {Happening.JOINED_QUEUE, Happening.LEFT_QUEUE}
        self._changed = Signal(engine.agenda, wards, changes, lambda visit: PatientVisit(engine, visit))

    def __len__(self) -> int:
        return sum(ward.waiting for ward in self._wards)

    def __iter__(self) -> Iterator[PatientVisit]:
        """By priority, and then longest wait first."""
        engine = self._engine
        queues = [queue for ward in self._wards for queue in ward.queues]
        order = [(queue.access.priority, engine.requested[v], v) for queue in queues for v in queue.waiting]
        return (PatientVisit(engine, visit) for _, _, visit in sorted(order))

    def changed(self) -> simpy.Event:
        """The next time that somebody joins or leaves. The event's value is that patient."""
        return self._changed.wait()


class WardWatch:
    """What can be read of some beds and of the wards that they serve. Each event's value is the patient."""

    def __init__(self, engine: Engine, units: list[Unit], wards: list[Unit]) -> None:
        self._engine = engine
        self._units = units
        self.queue = WardQueue(engine, wards)
        self._arrival = self._signal(wards, Happening.ARRIVAL)
        self._admission = self._signal(units, Happening.ADMISSION)
        self._discharge = self._signal(units, Happening.DISCHARGE)
        self._cancellation = self._signal(wards, Happening.CANCELLED)
        self._loss = self._signal(wards, Happening.TURNED_AWAY, Happening.GAVE_UP)

    def _signal(self, units: list[Unit], *happenings: Happening) -> Signal:
        engine = self._engine
        return Signal(engine.agenda, units, set(happenings), lambda visit: PatientVisit(engine, visit))

    @property
    def beds(self) -> float:
        """The beds that are open now: a whole number, or infinity."""
        beds = sum(unit.open for unit in self._units)
        return int(beds) if math.isfinite(beds) else beds

    @property
    def in_use(self) -> int:
        """The beds that hold a patient. After some have closed, it can exceed `beds`."""
        return sum(unit.in_use for unit in self._units)

    @property
    def patients(self) -> list[PatientVisit]:
        """The patients in the beds."""
        engine = self._engine
        beds = [bed for bed in engine.beds if bed.bay.unit in self._units]
        return [PatientVisit(engine, bed.visit) for bed in beds if engine.holds_patient(bed)]

    def arrival(self) -> simpy.Event:
        """The next request for a bed, by a new patient or a transfer."""
        return self._arrival.wait()

    def admission(self) -> simpy.Event:
        """The next time that a patient takes one of the beds."""
        return self._admission.wait()

    def discharge(self) -> simpy.Event:
        """The next time that a patient gives up one of the beds, to leave or to move on."""
        return self._discharge.wait()

    def cancellation(self) -> simpy.Event:
        """The next time that a patient called in from a waiting list finds no bed."""
        return self._cancellation.wait()

    def loss(self) -> simpy.Event:
        """The next time that a patient is turned away or gives up."""
        return self._loss.wait()


class RunningWard(WardWatch):
    """A ward or pool whose beds can be changed. The queue of a pool is that of the wards that share it."""

    def __init__(self, engine: Engine, name: str) -> None:
        plan = engine.plan
        self.name = name
        self._unit = engine.units[plan.units.index(name)]
        super().__init__(engine, [self._unit], [engine.units[w] for w in plan.wards_served(name)])

    def open_beds(self, beds: int) -> None:
        """Open this many more `beds`, until they are closed. The queue fills them at once."""
        self._add(_whole_number(beds, "beds"))

    def close_beds(self, beds: int) -> None:
        """Close this many `beds`, until they are opened. Nobody is evicted: beds close as patients leave."""
        if math.isinf(self.beds):
            raise InputError(
                f"{self.name} has unlimited beds, so none can close.", "Give it a number of beds."
            )
        if _whole_number(beds, "beds") > self.beds:
            raise InputError(f"{self.name} has only {self.beds} beds open.", f"Close fewer than {beds}.")
        self._add(-int(beds))

    def _add(self, beds: int) -> None:
        if not self._engine.agenda.finished.triggered:
            self._engine.add_beds(self._unit, beds, self._engine.agenda.now())

    def __repr__(self) -> str:
        return f"<{self.name}: {self.in_use} of {self.beds} beds in use, {len(self.queue)} waiting>"


class RunningList:
    """A waiting list. It has a length, and iterates by priority and then longest wait."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.name = name
        self._engine = engine
        self._list = engine.lists[name]

    def __len__(self) -> int:
        return self._list.size

    def __iter__(self) -> Iterator[PatientVisit]:
        waiting = [each.visit for each in self._list.referrals.values() if each.status is ListStatus.WAITING]
        return (PatientVisit(self._engine, visit) for visit in sorted(waiting, key=self._list.rank))

    def add_session(self, slots: int) -> None:
        """Call in patients for this many more `slots` at this instant, after its discharges and arrivals."""
        self._list.add_session(_whole_number(slots, "slots"))

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self)} on the list>"
