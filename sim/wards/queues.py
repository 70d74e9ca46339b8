"""The queues of a running network."""

from bisect import insort
from collections import OrderedDict
from dataclasses import replace

from sim.wards.beds import Bay, Bed, Happening, Observer, Unit
from sim.wards.plan import Access

# Who has first call on a bed, before any priority is looked at.
OWN_PATIENT, OUTLIER, OVERFLOW = range(3)


class BedQueue:
    """Those who wait for a ward, of the classes that have the same `access` to beds, oldest first."""

    def __init__(
        self, number: int, access: Access, ward: Unit, bays: list[Bay], claim: int = OWN_PATIENT
    ) -> None:
        self.access = access
        self.ward = ward
        self.bays = [bays[position] for position in access.bays]
        self.overflow_bays = self.bays[access.own :]
        self.waiting: OrderedDict[int, Bed | None] = OrderedDict()
        """Each visit, with the bed that its patient keeps meanwhile."""
        self._calls = []
        overflow = set(self.overflow_bays)
        for bay in self.bays:
            on_bay = OVERFLOW if bay in overflow else claim
            self._calls.append((bay.calling, (on_bay, access.priority, number, self)))
        self.observers: list[Observer] = []
        if claim == OWN_PATIENT:
            self.observers = ward.observers
            ward.queues.append(self)
        self.outliers = None
        """Its patients who are to move back from an overflow bed. They do not count as waiting."""
        if access.move_back and self.overflow_bays:
            homeward = replace(access, bays=access.bays[: access.own], waits=True)
            self.outliers = BedQueue(number, homeward, ward, bays, OUTLIER)

    def free_beds(self) -> float:
        """The beds that one of its patients could have now."""
        return sum(len(bay.free) + max(bay.spare, 0) for bay in self.bays)

    def join(self, visit: int, kept: Bed | None, now: float) -> bool:
        """A patient starts to wait, if they may. The ward's limit is on those who wait without a bed."""
        ward = self.ward
        if not self.access.waits:
            return False
        if kept is None:
            if ward.standing >= self.access.queue_limit:
                return False
            ward.standing += 1
        if not self.waiting:
            # The bays know of a queue only while somebody is in it, so a freed bed has few to look at.
            for calling, call in self._calls:
                insort(calling, call)
        self.waiting[visit] = kept
        if self.observers:
            ward.announce(Happening.JOINED_QUEUE, visit, now)
        return True

    def leave(self, now: float, visit: int | None = None) -> tuple[int, Bed | None]:
        """A visit, or else the oldest, stops waiting. Returns it, and the bed that its patient kept."""
        if visit is None:
            visit, kept = self.waiting.popitem(False)
        else:
            kept = self.waiting.pop(visit)
        if kept is None:
            self.ward.standing -= 1
        if not self.waiting:
            for calling, call in self._calls:
                calling.remove(call)
        if self.observers:
            self.ward.announce(Happening.LEFT_QUEUE, visit, now)
        return visit, kept
