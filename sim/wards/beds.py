"""The beds of a running network: each bed, the bays of interchangeable ones, and the wards and pools."""

import enum
from collections.abc import Callable
from typing import Any

import simpy

from sim.wards.plan import BayPlan, UnitPlan, beds_by_bay
from sim.wards.timers import Timer, ticks_down

NOBODY = -1


class Happening(enum.Enum):
    """What the observers of a ward or pool are told of."""

    ARRIVAL = enum.auto()
    """A patient asks for a bed of the ward."""
    ADMISSION = enum.auto()
    """A patient takes one of its beds."""
    DISCHARGE = enum.auto()
    """A patient gives up one of its beds."""
    JOINED_QUEUE = enum.auto()
    LEFT_QUEUE = enum.auto()
    TURNED_AWAY = enum.auto()
    GAVE_UP = enum.auto()
    CANCELLED = enum.auto()
    """A patient who was called in from a waiting list finds no bed."""
    MOVED_BACK = enum.auto()
    """An outlier takes one of its beds. The ward that they leave is told of a discharge of `NOBODY`."""
    BEDS_CHANGED = enum.auto()


Observer = Callable[[Happening, int, float], None]
"""Is given what happened, the visit and the tick. The engine is in mid-step, so it may only set timers."""


class Bed:
    """One bed, with the timer for the end of its patient's stay or of its cleaning."""

    __slots__ = ("bay", "number", "timer", "visit")

    def __init__(self, env: simpy.Environment, bay: "Bay", number: int) -> None:
        self.bay = bay
        self.number = number
        self.visit = NOBODY
        self.timer = Timer(env, self)

    def swap_timers(self, other: "Bed") -> None:
        """Let the end of a stay follow its patient to another bed."""
        self.timer, other.timer = other.timer, self.timer
        self.timer.subject = self
        other.timer.subject = other


class Bay:
    """Interchangeable beds. A `Bed` is made only when it is first needed, so there may be no limit."""

    def __init__(self, position: int, plan: BayPlan, unit: "Unit") -> None:
        self.position = position
        self.unit = unit
        self.observers = unit.observers
        self.turnaround = float(ticks_down(plan.turnaround))
        self.made = 0
        self.cleaning = 0
        self.free: list[Bed] = []
        self.closed: list[Bed] = []
        self.spare = float(plan.beds[0])
        """Open beds that have yet to be brought into use. Below 0, beds close as their patients leave."""
        self.calling: list[Any] = []
        """The queues in which somebody now waits for it, in order: (claim, priority, number, queue)."""

    @property
    def in_use(self) -> int:
        """The beds that hold a patient."""
        return self.made - len(self.closed) - len(self.free) - self.cleaning

    def set_open(self, beds: float) -> None:
        """Have this many beds open. Free ones close at once, and others as their patients leave."""
        self.spare = beds - (self.made - len(self.closed))
        while self.spare < 0 and self.free:
            self.close(self.free.pop())

    def close(self, bed: Bed) -> None:
        """Take an empty bed out of use."""
        self.spare += 1
        self.closed.append(bed)


class Unit:
    """A ward or a pool: its beds, and how many wait for them."""

    def __init__(self, plan: UnitPlan, bays: list[BayPlan]) -> None:
        self.plan = plan
        self.observers: list[Observer] = []
        self.bays = [Bay(position, bays[position], self) for position in plan.bays]
        self.planned = float(plan.beds[0])
        """The beds that the calendar opens now."""
        self.extra = 0.0
        """The beds added to those, or taken from them, by escalation or by a user's process."""
        self.queues: list[Any] = []
        self.standing = 0
        """Of those waiting, the ones who hold no bed."""
        self.history: list[tuple[float, float, float]] = []
        """At each change: the tick, the beds open, and the beds in service."""

    @property
    def open(self) -> float:
        """The beds that may take a patient."""
        return max(self.planned + self.extra, 0)

    @property
    def in_use(self) -> int:
        """The beds that hold a patient."""
        return sum(bay.in_use for bay in self.bays)

    @property
    def closing(self) -> float:
        """The beds that will close as soon as they are empty."""
        return sum(max(-bay.spare, 0) for bay in self.bays)

    @property
    def waiting(self) -> int:
        """The patients who wait for it, in a bed elsewhere or not."""
        return sum(len(queue.waiting) for queue in self.queues)

    def share_out_beds(self) -> None:
        """Divide the open beds between the bays."""
        for bay, beds in zip(self.bays, beds_by_bay(self.open, self.plan.ring_fenced), strict=True):
            bay.set_open(float(beds))

    def record(self, now: float) -> None:
        """Note a change in the beds that are open, or closing."""
        if self.history and self.history[-1][0] == now:
            self.history.pop()
        self.history.append((now, self.open, self.open + self.closing))
        self.announce(Happening.BEDS_CHANGED, NOBODY, now)

    def announce(self, happening: Happening, visit: int, now: float) -> None:
        """Tell the observers."""
        for observer in self.observers:
            observer(happening, visit, now)
