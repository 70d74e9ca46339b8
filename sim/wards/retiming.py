"""Keeps discharges to their days and hours when a patient is admitted later than was drawn."""

from array import array
from dataclasses import replace

import numpy as np

from sim.wards.patients import Patients
from sim.wards.stay_calendar import StayCalendar
from sim.wards.timers import TICKS_A_DAY, ticks, ticks_down

A_SECOND = TICKS_A_DAY / 86_400


class Retiming:
    """Each stay was timed from when it would start if nobody waited. This times it from the admission."""

    def __init__(self, calendar: StayCalendar) -> None:
        self._calendar = calendar
        self._due = array("d")
        self._timing = array("d")
        """The rows of `Patients.timing`, end to end."""
        self._changed: dict[int, float] = {}

    def enrol(self, patients: Patients) -> None:
        """Take in the next batch of visits."""
        assert patients.timing is not None
        self._due.frombytes(ticks(patients.due).tobytes())
        self._timing.frombytes(patients.timing.tobytes())

    def stay(self, visit: int, now: float, drawn: float) -> float:
        """The ticks that a stay lasts if it starts `now`, given those that were `drawn`."""
        if abs(now - self._due[visit]) < A_SECOND:
            return drawn
        timing = np.array([self._timing[3 * visit : 3 * visit + 3]])
        days = float(self._calendar.stays(np.array([now / TICKS_A_DAY]), timing)[0])
        self._changed[visit] = days
        return float(ticks_down(days))

    def applied_to(self, patients: Patients) -> Patients:
        """All the batches' `patients`, with the stays that they really had."""
        stay = patients.stay.copy()
        stay[list(self._changed)] = list(self._changed.values())
        return replace(patients, stay=stay)
