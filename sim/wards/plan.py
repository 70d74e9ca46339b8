"""A network laid out for one length of run: all that its replications share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.wards.beds import Beds
from sim.models.wards.care import Care
from sim.models.wards.network import Pathway
from sim.models.wards.periods import DEFAULT_START, RunDays
from sim.models.wards.traffic import Traffic, population_of
from sim.wards.routes import RouteTable
from sim.wards.stay_calendar import StayCalendar
from sim.wards.stays import StayTable

# A visit takes about 250 bytes while its replication runs and is measured.
MAX_VISITS = 10_000_000
MAX_DAYS = 1_000_000
MAX_HOURLY_DAYS = 100_000


@dataclass(frozen=True)
class BayPlan:
    """Beds that are interchangeable: a ward's ordinary ones, those it keeps for a class, or a pool."""

    unit: int
    """Its ward or pool, as a position in `Plan.units`."""
    turnaround: float
    times: Array
    beds: Array
    """The beds that the calendar opens from each of `times`."""


@dataclass(frozen=True)
class UnitPlan:
    """The beds of a ward or pool."""

    spec: Beds
    bays: range
    """Its positions in `Plan.bays`. The ordinary beds are the last."""
    ring_fenced: tuple[int, ...]
    """The beds kept in each bay but the last."""
    times: Array
    beds: Array
    """The beds that the calendar opens from each of `times`."""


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
    move_back: bool


def refuse_large(visits: float) -> None:
    """Refuse a replication with more `visits` than memory is safe for."""
    if not visits <= MAX_VISITS:
        raise InputError(
            f"one replication would hold {visits:,.0f} visits, and memory is safe for {MAX_VISITS:,}.",
            "Lower `days` or `warm_up` and raise `replications`, or check that the rates are per day.",
            key="days",
        )


def beds_by_bay(beds: Any, ring_fenced: tuple[int, ...]) -> list[Any]:
    """A ward's `beds`, as those of each ring-fenced bay and then the rest. Ring-fenced beds close last."""
    shares = []
    for kept in ring_fenced:
        shares.append(np.minimum(beds, kept))
        beds = beds - shares[-1]
    return [*shares, beds]


class Plan:
    """A run from day `-warm_up` to day `days`. Classes, wards, units and places are known by position.

    The units are the wards and then the pools. The places are the wards and then the exits.
    """

    def __init__(self, network: Pathway, days: float, warm_up: float = 0) -> None:
        longest = MAX_HOURLY_DAYS if any(a.hourly for a in network.arrivals.values()) else MAX_DAYS
        if not (days > 0 and warm_up >= 0 and days + warm_up <= longest):
            raise InputError(
                f"a run cannot last {days:g} days after a warm-up of {warm_up:g}.",
                f"Make it positive, and no more than {longest:,} with the warm-up.",
                key="days",
            )
        self.network = network
        self.days = float(days)
        self.warm_up = float(warm_up)
        self.run_days = RunDays(0.0 - warm_up, self.days, network.start or DEFAULT_START)
        self.classes = list(network.arrivals)
        self.wards = list(network.wards)
        self.units = [*network.wards, *network.pools]
        self.places = network.places()
        self._plan_patients()
        self._plan_beds()

    def _plan_patients(self) -> None:
        network = self.network
        self.traffic = Traffic(network)
        self.populations = [population_of(network, group) for group in self.classes]
        with np.errstate(over="ignore", invalid="ignore"):
            self.intensities = [network.intensity(group, self.run_days) for group in self.classes]
            people = self.arriving(-self.warm_up, self.days)
            for waiting_list in network.waiting_lists.values():
                for group, backlog in waiting_list.backlog.items():
                    people[self.classes.index(group)] += backlog.people
            refuse_large(people @ self.traffic.visits.sum(axis=1))
        self.cares: dict[tuple[int, int], Care] = {
            (self.classes.index(group), self.wards.index(ward)): care for group, ward, care in network.cares()
        }
        shape = len(self.classes), len(self.wards)
        self.routes = RouteTable(self.cares, shape, self.places)
        self.stays = StayTable(self.cares, shape, self.places, [w.stay_scale for w in network.wards.values()])
        self.calendar = StayCalendar(network, self.places, self.run_days.start)

    def _plan_beds(self) -> None:
        self.bays: list[BayPlan] = []
        self.unit_plans: list[UnitPlan] = []
        self._bay_of: dict[tuple[str, str | None], int] = {}
        for name, ward in self.network.wards.items():
            self._add_unit(name, ward, ward.ring_fenced)
        for name, pool in self.network.pools.items():
            self._add_unit(name, pool, {})
        self.access = {at: self._access(*at) for at in self.cares}

    def _add_unit(self, name: str, spec: Beds, ring_fenced: dict[str, int]) -> None:
        times, beds = spec.planned(self.run_days)
        first, kept = len(self.bays), tuple(ring_fenced.values())
        for group, share in zip([*ring_fenced, None], beds_by_bay(beds, kept), strict=True):
            self._bay_of[name, group] = len(self.bays)
            self.bays.append(BayPlan(len(self.unit_plans), spec.turnaround, times, share))
        self.unit_plans.append(UnitPlan(spec, range(first, len(self.bays)), kept, times, beds))

    def _bays_for(self, group: str, units: list[str]) -> list[int]:
        """The bays of `units` that a class may use: in each, its ring-fenced beds and then the ordinary."""
        wanted = [(unit, kept) for unit in units for kept in (group, None)]
        return [self._bay_of[bay] for bay in wanted if bay in self._bay_of]

    def _access(self, g: int, w: int) -> Access:
        group, name, care = self.classes[g], self.wards[w], self.cares[g, w]
        ward = self.network.wards[name]
        priority = self.network.arrivals[group].priority
        pools = [pool for pool, shared in self.network.pools.items() if name in shared.wards]
        own = self._bays_for(group, [name, *pools])
        overflow = self._bays_for(group, list(dict.fromkeys(care.overflow or ())))
        return Access(
            ward=w,
            bays=(*own, *overflow),
            own=len(own),
            priority=math.inf if priority is None else priority,
            waits=care.when_full != "turn_away",
            queue_limit=math.inf if ward.queue_limit is None else ward.queue_limit,
            wait_in_bed=ward.wait_in_bed,
            move_back=ward.move_back,
        )

    def wards_served(self, unit: str) -> list[int]:
        """The wards whose own patients use the beds of the ward or pool named `unit`."""
        names = self.network.pools[unit].wards if unit in self.network.pools else [unit]
        return [self.wards.index(name) for name in dict.fromkeys(names)]

    def arriving(self, since: float, until: float) -> Array:
        """The expected arrivals of each class that has a rate, from day `since` to day `until`."""
        return np.array([np.diff(rate.expected(np.array([since, until])))[0] for rate in self.intensities])

    def mean_beds(self, bay: int, since: float = 0) -> float:
        """The beds that the calendar opens in a `bay`, averaged from day `since` to the end."""
        spans = np.diff(np.maximum(np.append(self.bays[bay].times, self.days), since))
        return float(spans[spans > 0] @ self.bays[bay].beds[spans > 0] / (self.days - since))

    def unit_beds(self, unit: int) -> float:
        """The beds that the calendar opens in a ward or pool, averaged over the reported period."""
        return sum(self.mean_beds(bay) for bay in self.unit_plans[unit].bays)
