"""A network laid out for one length of run: all that its replications share."""

import math
from dataclasses import dataclass

import numpy as np

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.wards.network import UNLIMITED, Beds, Care, Pathway
from sim.models.wards.timetable import DEFAULT_START, bed_steps
from sim.models.wards.traffic import Traffic, population_of

# A visit takes about 250 bytes while its replication runs and is measured.
MAX_VISITS = 10_000_000
MAX_DAYS = 1_000_000
MAX_HOURLY_DAYS = 100_000


@dataclass(frozen=True)
class Bay:
    """Beds that are interchangeable: a ward's ordinary ones, those it keeps for a class, or a pool."""

    unit: int
    """Its ward or pool, as a position in `Plan.units`."""
    turnaround: float
    times: Array
    beds: Array
    """The beds that are open from each of `times`."""


@dataclass(frozen=True)
class Access:
    """How one class gets a bed for one ward. Classes with equal access share a queue."""

    ward: int
    bays: tuple[int, ...]
    """In order of preference. The first `own` are in the ward or its pools, and the rest are overflow."""
    own: int
    priority: float
    waits: bool
    queue_limit: float
    wait_in_bed: bool


def refuse_large(visits: float) -> None:
    if not visits <= MAX_VISITS:
        raise InputError(
            f"days: one replication would hold {visits:,.0f} visits, and memory is safe for {MAX_VISITS:,}. "
            "Lower `days` or `warm_up` and raise `replications`, or check that the rates are per day."
        )


class Plan:
    """A run from day `-warm_up` to day `days`. Wards, classes and places are known by position."""

    def __init__(self, network: Pathway, days: float, warm_up: float = 0) -> None:
        longest = MAX_HOURLY_DAYS if any(a.hourly for a in network.arrivals.values()) else MAX_DAYS
        if not (days > 0 and warm_up >= 0 and days + warm_up <= longest):
            raise InputError(f"days: make it positive, and no more than {longest:,} with the warm-up.")
        self.network, self.days, self.warm_up = network, float(days), float(warm_up)
        self.classes, self.wards, self.places = list(network.arrivals), list(network.wards), network.places()
        self.units = [*network.wards, *network.pools]
        self._window = (0.0 - warm_up, self.days, network.start or DEFAULT_START)
        self.traffic = Traffic(network)
        self.populations = [population_of(network, group) for group in self.classes]
        with np.errstate(over="ignore", invalid="ignore"):
            self.intensities = [arrivals.intensity(*self._window) for arrivals in network.arrivals.values()]
            refuse_large(self.arriving(-warm_up, days) @ self.traffic.visits.sum(axis=1))
        self.cares: dict[tuple[int, int], Care] = {
            (self.classes.index(group), self.wards.index(ward)): care for group, ward, care in network.cares()
        }
        self.bays: list[Bay] = []
        self._bay_of: dict[tuple[str, str | None], int] = {}
        for name, ward in network.wards.items():
            self._add_bays(name, ward, ward.ring_fenced)
        for name, pool in network.pools.items():
            self._add_bays(name, pool, {})
        self.access = {at: self._access(*at) for at in self.cares}

    def arriving(self, since: float, until: float) -> Array:
        """The expected arrivals of each class that has a rate."""
        return np.array([np.diff(rate.expected(np.array([since, until])))[0] for rate in self.intensities])

    def _add_bays(self, name: str, unit: Beds, ring_fenced: dict[str, int]) -> None:
        times, left = bed_steps(
            math.inf if unit.beds == UNLIMITED else int(unit.beds), unit.calendar, *self._window
        )
        # When beds close, the ring-fenced ones are the last to go.
        for group in (*ring_fenced, None):
            beds = left if group is None else np.minimum(left, ring_fenced[group])
            self._bay_of[name, group] = len(self.bays)
            self.bays.append(Bay(self.units.index(name), unit.turnaround, times, beds))
            left = left if group is None else left - beds

    def _access(self, g: int, w: int) -> Access:
        group, name, care = self.classes[g], self.wards[w], self.cares[g, w]
        ward, priority = self.network.wards[name], self.network.arrivals[group].priority

        def bays(units: list[str]) -> list[int]:
            return [
                self._bay_of[u, kept] for u in units for kept in (group, None) if (u, kept) in self._bay_of
            ]

        own = bays([name, *(pool for pool, shared in self.network.pools.items() if name in shared.wards)])
        return Access(
            w,
            (*own, *bays(list(dict.fromkeys(care.overflow or ())))),
            len(own),
            math.inf if priority is None else priority,
            care.when_full != "turn_away",
            math.inf if ward.queue_limit is None else ward.queue_limit,
            ward.wait_in_bed,
        )

    def mean_beds(self, bay: int, since: float = 0) -> float:
        """A bay's open beds, averaged over the period that is reported, or over its days from `since`."""
        spans = np.diff(np.maximum(np.append(self.bays[bay].times, self.days), since))
        return float(spans[spans > 0] @ self.bays[bay].beds[spans > 0] / (self.days - since))

    def unit_beds(self, unit: int) -> float:
        return sum(self.mean_beds(b) for b, bay in enumerate(self.bays) if bay.unit == unit)
