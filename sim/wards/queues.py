"""The queues of a running network."""

from bisect import insort
from collections import OrderedDict

from sim.wards.beds import Bay, Bed, Happening, Unit
from sim.wards.plan import Access

# Who has first call on a bed, before any priority is looked at.
OWN_PATIENT, OUTLIER, OVERFLOW = range(3)


class Claimants:
    """Patients who want a bed in some bays, in the order in which they joined."""

    __slots__ = ("_calls", "waiting")

    def __init__(self, number: int, claims: list[tuple[Bay, int]], priority: float) -> None:
        self.waiting: OrderedDict[int, Bed | None] = OrderedDict()
        """Each visit, with the bed that its patient holds meanwhile."""
        self._calls = [(bay.calling, ((claim, priority), number, self)) for bay, claim in claims]

    def add(self, visit: int, held: Bed | None) -> None:
        """Put a visit at the back. Only while somebody waits do the bays know of this queue."""
        if not self.waiting:
            for calling, call in self._calls:
                insort(calling, call)
        self.waiting[visit] = held

    def remove(self, visit: int) -> Bed | None:
        """Take a visit out, and return the bed that its patient held."""
        held = self.waiting.pop(visit)
        if not self.waiting:
            for calling, call in self._calls:
                calling.remove(call)
        return held


class BedQueue(Claimants):
    """Those who wait for a ward, of the classes that have the same `access` to beds."""

    __slots__ = ("access", "bays", "observers", "own_bays", "ward")

    def __init__(self, number: int, access: Access, ward: Unit, bays: list[Bay]) -> None:
        self.access = access
        self.ward = ward
        self.observers = ward.observers
        self.bays = [bays[position] for position in access.bays]
        self.own_bays = self.bays[: access.own]
        claims = [(bay, OWN_PATIENT if bay in self.own_bays else OVERFLOW) for bay in self.bays]
        super().__init__(number, claims, access.priority)

    def accepts(self, in_bed: bool) -> bool:
        """Whether one more may wait. The ward's limit is on those who wait without a bed."""
        return self.access.waits and (in_bed or self.ward.standing < self.access.queue_limit)

    def join(self, visit: int, kept: Bed | None, now: float) -> None:
        """A patient starts to wait, keeping a bed in another ward or not."""
        self.add(visit, kept)
        self.ward.waiting += 1
        if kept is None:
            self.ward.standing += 1
        if self.observers:
            self.ward.announce(Happening.JOINED_QUEUE, visit, now)

    def leave(self, visit: int, now: float) -> Bed | None:
        """A patient stops waiting. Returns the bed that they were keeping."""
        kept = self.remove(visit)
        self.ward.waiting -= 1
        if kept is None:
            self.ward.standing -= 1
        if self.observers:
            self.ward.announce(Happening.LEFT_QUEUE, visit, now)
        return kept
