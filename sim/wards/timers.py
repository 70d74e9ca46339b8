"""The network's events on SimPy's clock.

Inside the engine a time is a whole number of microseconds from day 0, held in a float. Sums of those are
exact, so that a stay of 0.1 days from day 0.2 ends at the same instant as an arrival on day 0.3.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heappush
from itertools import repeat
from typing import Any

import numpy as np
import simpy
from simpy.events import NORMAL, URGENT

from sim.core.spec import Array

TICKS_A_DAY = 86_400e6
# A length within this many ticks of a whole number is that number, but for rounding.
_SLACK = 0.01

# The order of events at one instant. Users' processes, at SimPy's NORMAL priority, follow the calendar.
CALENDAR = URGENT
NOTICE = NORMAL + 1
ESCALATION = NOTICE + 1
# The visits that a patient has left are added to this: those with the fewest make room for the others.
END_OF_STAY = ESCALATION
BED_READY = END_OF_STAY + 1
ARRIVAL = 2**29
STILL_WAITING = ARRIVAL - 1
THEATRE = ARRIVAL + 1
GIVING_UP = ARRIVAL + 2
STAND_DOWN = ARRIVAL + 3

Callbacks = list[Callable[[Any], None]]


def ticks(days: Any) -> Any:
    """A time in days, as the nearest tick."""
    return np.rint(np.multiply(days, TICKS_A_DAY))


def ticks_down(days: Any) -> Any:
    """A length of stay in ticks. Rounded down, it never ends just after an arrival that it coincides with."""
    return np.floor(np.multiply(days, TICKS_A_DAY) + _SLACK)


def ticks_up(days: Any) -> Any:
    """A patient's patience in ticks. Rounded up, it never ends just before a stay that it coincides with."""
    return np.ceil(np.multiply(days, TICKS_A_DAY) - _SLACK)


class Timer(simpy.Event):
    """An event that can be set again once it has gone off, which costs far less than a process."""

    __slots__ = ("_ok", "_value", "callbacks", "due", "env", "subject")
    callbacks: Any
    due: float

    def __init__(self, env: simpy.Environment, subject: Any = None) -> None:
        self.env = env
        self.subject = subject
        self._ok = True
        self._value = None


class Agenda:
    """Puts timers on a SimPy environment, whose present time is day `-warm_up`."""

    __slots__ = ("_callbacks", "end", "env", "events", "finished", "numbers", "origin")

    def __init__(self, env: simpy.Environment, warm_up: float, days: float) -> None:
        self.env = env
        self.origin = env.now + warm_up
        """The environment's time on day 0."""
        self.end = float(ticks(days))
        self.finished = env.event()
        self._callbacks: list[Callbacks] = []
        # `env.schedule` takes a delay, and adding that to the clock would round equal times apart.
        self.events: Any = env._queue
        self.numbers = env._eid
        last = Timer(env)
        last.callbacks = [self._finish]
        heappush(self.events, (self.origin + days, URGENT, next(self.numbers), last))

    def now(self) -> float:
        """The present, in ticks, or the end of the run if that has passed."""
        return min(float(ticks(self.env.now - self.origin)), self.end)

    def calling(self, callback: Callable[[Any], None]) -> Callbacks:
        """What `set` needs in order to call `callback` with the timer. It can be used again and again."""
        self._callbacks.append([callback])
        return self._callbacks[-1]

    def set(self, timer: Timer, due: float, priority: int, callbacks: Callbacks) -> None:
        """Have `timer` go off at the tick `due`, unless the run has ended by then."""
        timer.due = due
        if due < self.end:
            timer.callbacks = callbacks
            time = self.origin + due / TICKS_A_DAY
            if time < self.env._now:
                time = self.env._now
            heappush(self.events, (time, priority, next(self.numbers), timer))

    def _finish(self, _: Timer) -> None:
        # The callbacks hold the engine in a circle of references, which would keep its arrays in memory.
        for callbacks in self._callbacks:
            callbacks.clear()
        # As `succeed`, but ahead of users' processes at this instant, as in `env.run(until=time)`.
        self.finished._ok = True
        self.finished._value = None
        self.env.schedule(self.finished, URGENT)


class Series:
    """Calls `action(item, tick)` for each of `items` at its rising `times`, with one timer for them all."""

    __slots__ = ("_action", "_callbacks", "_entries", "_events", "_items")

    def __init__(
        self, agenda: Agenda, times: Array, items: Iterable[Any], priority: int, action: Callable[..., None]
    ) -> None:
        times = times[: np.searchsorted(times, agenda.end)]
        timer = Timer(agenda.env)
        self._action = action
        self._callbacks = agenda.calling(self._go_off)
        self._events = agenda.events
        self._items: Iterator[tuple[Any, Any]] = zip(items, times.data, strict=False)
        clock = np.maximum(agenda.origin + times / TICKS_A_DAY, agenda.env.now)
        self._entries = zip(clock.data, repeat(priority), agenda.numbers, repeat(timer))
        if len(times):
            timer.callbacks = self._callbacks
            heappush(self._events, next(self._entries))

    def _go_off(self, timer: Timer) -> None:
        following = next(self._entries, None)
        if following is not None:
            timer.callbacks = self._callbacks
            heappush(self._events, following)
        item, now = next(self._items)
        action = self._action
        action(item, now)
