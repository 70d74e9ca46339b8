"""Turns what happens inside the engine into SimPy events that a user's process can wait for."""

from collections.abc import Callable
from typing import Any

import simpy

from sim.wards import timers
from sim.wards.beds import NOBODY, Happening, Unit
from sim.wards.timers import Agenda, Timer


class Signal:
    """The next time that one of `happenings` occurs in any of `units`.

    Each occurrence is delivered by a timer of its own, after users' processes have had their turn. So a
    process that waits again straight away misses none, however many fall at one instant.
    """

    def __init__(
        self, agenda: Agenda, units: list[Unit], happenings: set[Happening], value: Callable[[int], Any]
    ) -> None:
        self._agenda = agenda
        self._units = units
        self._happenings = happenings
        self._value = value
        self._next: simpy.Event | None = None
        self._callbacks: timers.Callbacks | None = None

    def wait(self) -> simpy.Event:
        """The event. Until it is first asked for, the engine spends nothing on it."""
        if self._callbacks is None:
            self._callbacks = self._agenda.calling(self._deliver)
            for unit in self._units:
                unit.observers.append(self._observe)
        if self._next is None:
            self._next = self._agenda.env.event()
        return self._next

    def _observe(self, happening: Happening, visit: int, now: float) -> None:
        if happening in self._happenings and visit != NOBODY and self._callbacks:
            self._agenda.set(Timer(self._agenda.env, visit), now, timers.NOTICE, self._callbacks)

    def _deliver(self, timer: Timer) -> None:
        event, self._next = self._next, None
        if event is not None:
            event.succeed(self._value(timer.subject))
