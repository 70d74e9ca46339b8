"""What can be said of a plan without simulating it: exact results, and overload."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from scenarios.kinds.capacity.questions import Target
from sim.core.spec import Array
from sim.models.wards.timetable import YEAR
from sim.models.wards.traffic import erlang_b, erlang_c
from sim.wards.plan import Access, Plan


class Exact(NamedTuple):
    value: float
    law: str


def due(plan: Plan, w: int) -> tuple[float, float]:
    """The visits to a ward, and the bed-days there, that the period's arrivals are expected to need."""
    visits = plan.arriving(0, plan.days) * plan.traffic.known * plan.traffic.visits[:, w]
    return float(visits.sum()), float(visits @ plan.traffic.mean[:, w])


def demand_of(plan: Plan, w: int) -> float:
    """The offered load: arrivals a day times the mean stay."""
    return due(plan, w)[1] / plan.days


def keeps_everyone(plan: Plan) -> Array:
    """By class and ward, whether a patient is sure to be admitted in the end."""
    sure = np.zeros(plan.traffic.entry.shape, bool)
    for at, access in plan.access.items():
        patient = access.waits and access.queue_limit == math.inf and not plan.cares[at].patience
        sure[at] = patient or _never_full(plan, access)
    return sure


def _never_full(plan: Plan, access: Access) -> bool:
    return any(plan.bays[bay].beds.min() == math.inf for bay in access.bays)


def overloaded(plan: Plan) -> set[int]:
    """The wards where patients who never leave the queue need more bed-days than there are.

    That is over the period or, since demand can outgrow the beds, over its last year.
    """
    return _overloaded_since(plan, 0) | _overloaded_since(plan, max(plan.days - YEAR, 0))


def _overloaded_since(plan: Plan, since: float) -> set[int]:
    traffic, sure = plan.traffic, keeps_everyone(plan)
    rates = plan.arriving(since, plan.days) / (plan.days - since) * traffic.known

    def exceeded(passable: Array) -> set[int]:
        flows, found = rates[:, None] * traffic.reach(passable) * sure, set()
        bays = {at: set(access.bays) for at, access in plan.access.items() if flows[at]}
        for shared in bays.values():
            confined = [at for at in bays if bays[at] <= shared]
            turnaround = min(plan.bays[bay].turnaround for bay in shared)
            load = sum(flows[at] * (traffic.mean[at] + turnaround) for at in confined)
            if load >= sum(plan.mean_beds(bay, since) for bay in shared) * (1 - 1e-9):
                found |= {w for _, w in confined}
        return found

    # A ward behind an overloaded one gets only what that one lets through.
    suspects = exceeded(sure)
    found = {
        w for w in suspects if w in exceeded(sure & ~np.isin(np.arange(sure.shape[1]), list(suspects - {w})))
    }
    found = found or suspects
    flows = rates[:, None] * traffic.reach(sure) * sure
    for _ in plan.wards:
        blocking = [w for w in found if plan.network.wards[plan.wards[w]].wait_in_bed]
        behind = flows * (traffic.onward[:, :, blocking] * sure[:, None, blocking]).sum(axis=2)
        found |= {
            w for (g, w), access in plan.access.items() if behind[g, w] and not _never_full(plan, access)
        }
    return found


def changing_demand(plan: Plan, w: int) -> float:
    """Mean beds in use in an unlimited ward that opens empty, whose patients all come from outside."""
    total, lap = 0.0, plan.warm_up + plan.days
    ages = np.append(0, np.geomspace(1e-4, lap, 4000))
    edges = np.linspace(-plan.warm_up, plan.days, 100_001)
    middles = (edges[:-1] + edges[1:]) / 2
    for (g, where), law in plan.traffic.laws.items():
        if where == w:
            stayed = np.append(0, np.cumsum(law.sf((ages[:-1] + ages[1:]) / 2) * np.diff(ages)))
            in_period = np.interp(plan.days - middles, ages, stayed) - np.interp(-middles, ages, stayed)
            total += plan.traffic.entry[g, w] * np.diff(plan.intensities[g].expected(edges)) @ in_period
    return total / plan.days


class Theory:
    """The steady state of each ward that is a textbook queue. Arrivals must be Poisson at constant rates."""

    def __init__(self, plan: Plan) -> None:
        self.plan, traffic = plan, plan.traffic
        self.flows = plan.arriving(0, plan.days)[:, None] / plan.days * traffic.visits
        self.leads = np.einsum("gw,gwv->wv", self.flows, traffic.onward) > 0
        self.users = [
            {g: access for (g, where), access in plan.access.items() if where == w and self.flows[g, w]}
            for w in range(len(plan.wards))
        ]
        self.reaches = self.leads.copy()
        for w in range(len(plan.wards)):
            self.reaches |= np.outer(self.reaches[:, w], self.reaches[w])

    def _open(self, w: int) -> bool:
        """Whether everybody starts their stay at once."""
        return all(_never_full(self.plan, access) for access in self.users[w].values())

    def _alone(self, w: int) -> bool:
        """Whether it has a fixed number of beds, for its own patients alike, that nobody blocks."""
        plan, ward = self.plan, self.plan.network.wards[self.plan.wards[w]]
        guests = (a for v, users in enumerate(self.users) if v != w for a in users.values())
        return not (
            ward.calendar
            or any(access.own > 1 for access in self.users[w].values())
            or ward.ring_fenced
            or self.leads[w, w]
            or any(plan.bays[bay].unit == w for access in guests for bay in access.bays)
            or len({(access.bays, access.waits) for access in self.users[w].values()}) != 1
            or any(
                access.waits and access.wait_in_bed and not _never_full(plan, access)
                for v in np.flatnonzero(self.leads[w])
                for access in self.users[v].values()
            )
        )

    def _queues(self, w: int) -> bool:
        """Whether everybody waits for its own beds, first come first served, and the queue is stable."""
        users, ward = self.users[w], self.plan.network.wards[self.plan.wards[w]]
        load = self.flows[:, w] @ (self.plan.traffic.mean[:, w] + ward.turnaround)
        return (
            self._alone(w)
            and all(len(access.bays) == 1 for access in users.values())
            and all(keeps_everyone(self.plan)[list(users), w])
            and len({access.priority for access in users.values()}) == 1
            and float(load) < self.plan.unit_beds(w)
        )

    def _markovian(self, w: int) -> bool:
        stays = [stay for g in self.users[w] for stay in self.plan.cares[g, w].stays()]
        same = all(stay.exponential and stay.exponential == stays[0].exponential for stay in stays)
        return same and not self.plan.network.wards[self.plan.wards[w]].turnaround and self._queues(w)

    def of(self, w: int, targets: Mapping[str, Target]) -> dict[str, Exact]:
        """By measure. `targets` are this ward's."""
        plan, ward, flows = self.plan, self.plan.network.wards[self.plan.wards[w]], self.flows[:, w]
        if not (rate := flows.sum()):
            return {}
        load, found = demand_of(plan, w), dict[str, Exact]()
        found["demand"] = Exact(load, "arrivals times mean stay")
        if isinstance(beds := ward.beds, int):
            found["p_delay"] = Exact(erlang_b(beds, load), "Erlang B")
            found["p_demand_full"] = Exact(special.pdtrc(beds - 1, load) if beds else 1, "Poisson")
        upstream = [v for v in np.flatnonzero(self.reaches[:, w]).tolist() if not self._open(v)]
        if not (self._alone(w) and all(map(self._markovian, upstream))):
            return found
        access, busy = next(iter(self.users[w].values())), load + rate * ward.turnaround
        if not isinstance(beds, int):
            found["occupancy"] = Exact(load, "unlimited beds")
            return found | {k: v for name, t in targets.items() for k, v in self._counts(w, name, t).items()}
        if self._markovian(w):
            law, waits = "Jackson network" if upstream else "Erlang C", erlang_c(beds, load)
            found |= {
                "p_wait": Exact(waits, law),
                "mean_wait": Exact(waits * load / rate / (beds - load), law),
            }
            for name, target in targets.items():
                if target.event == "admitted":
                    late = waits * math.exp(-(beds - load) * rate / load * target.within)
                    found[f"p_met.{name}"] = Exact(1 - late, law)
        elif self.reaches[w, w]:
            return found
        elif self._open(w) or (len(access.bays) == 1 and not access.waits):
            lost = erlang_b(beds, busy)
            found["p_overflow" if self._open(w) else "p_turned_away"] = Exact(lost, "Erlang B")
            found["occupancy"] = Exact(load * (1 - lost), "Erlang B")
        elif beds == 1 and self._queues(w):
            square = flows @ plan.traffic.mean_square[:, w] + ward.turnaround * (load + busy)
            found |= {"p_wait": Exact(busy, "M/G/1"), "mean_wait": Exact(square / (2 - 2 * busy), "M/G/1")}
        return found | ({"occupancy": Exact(load, "Little's law")} if self._queues(w) else {})

    def _counts(self, w: int, name: str, target: Target) -> dict[str, Exact]:
        """The means of the Poisson counts that meet and miss a target when beds are unlimited."""
        plan, bound, missed = self.plan, 0.0, 0.0
        for g in self.users[w]:
            if target.group in (None, plan.classes[g]):
                law, arrivals = plan.traffic.laws[g, w], self.flows[g, w]
                arrivals *= max(plan.days - max(target.within - plan.warm_up, 0), 0)
                bound += arrivals * law.share(target.destination)
                missed += (
                    arrivals * float(law.sf(target.within, target.destination)) * (target.event == "left")
                )
        values = {"met": bound - missed, "missed": missed, "p_met": 1 - missed / bound if bound else math.nan}
        return {f"{measure}.{name}": Exact(value, "Poisson counts") for measure, value in values.items()}
