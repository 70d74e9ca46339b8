"""Exact results for the wards of a network, in a listed set of cases.

`SteadyState.of` tries each case in turn. A case states all its conditions, and a ward that meets none gets
no exact result. `cases` lists the keys with which any of them holds.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from sim.core.spec import Array
from sim.models.wards import cases
from sim.models.wards.beds import UNLIMITED
from sim.models.wards.care import Care
from sim.models.wards.network import Pathway
from sim.models.wards.targets import Target
from sim.models.wards.timetable import Intensity
from sim.models.wards.traffic import Traffic, erlang_b, erlang_c


class Exact(NamedTuple):
    """The true value of a measure, and the name of the result that gives it."""

    value: float
    law: str


Results = dict[str, Exact]


def changing_demand(traffic: Traffic, intensities: Sequence[Intensity], days: float, warm_up: float) -> Array:
    """M(t)/G/∞: by ward, the mean beds in use by patients from outside, in unlimited beds that open empty."""
    edges = np.append(0, np.geomspace(1e-4, warm_up + days, 4000))
    ages = (edges[:-1] + edges[1:]) / 2
    bed_days = np.zeros(traffic.entry.shape[1])
    for g, intensity in enumerate(intensities):
        # Those who, were they to stay so long, would reach each age within the period.
        reaching = intensity.expected(days - ages) - intensity.expected(np.maximum(-ages, -warm_up))
        for w in np.flatnonzero(traffic.entry[g]).tolist():
            bed_days[w] += traffic.entry[g, w] * (traffic.laws[g, w].sf(ages) * np.diff(edges)) @ reaching
    return bed_days / days


def pollaczek_khinchine(rate: float, mean: float, mean_square: float) -> float:
    """The mean wait at one server, for Poisson arrivals and stays with these moments."""
    return rate * mean_square / (2 * (1 - rate * mean))


class SteadyState:
    """The long-run results of a network whose arrivals are Poisson at constant rates."""

    def __init__(self, network: Pathway, traffic: Traffic) -> None:
        self.network = network
        self.traffic = traffic
        self.names = list(network.wards)
        self.wards = list(network.wards.values())
        self.classes = list(network.arrivals)
        self.applies = bool(
            cases.has_steady_arrivals(network)
            and cases.stays_follow_their_laws(network)
            and traffic.known.all()
        )
        rates = np.array([(source.rate or 0) * source.scale for source in network.arrivals.values()])
        self.flows = rates[:, None] * traffic.visits
        """Requests for a bed each day, by class and ward."""
        self.cares: list[dict[int, Care]] = [
            {g: ward.care(self.classes[g]) for g in np.flatnonzero(self.flows[:, w]).tolist()}
            for w, ward in enumerate(self.wards)
        ]
        """By ward, the care of each class that comes to it."""
        self.sends_to = np.einsum("gw,gwv->wv", self.flows, traffic.onward) > 0
        self.leads_to = self.sends_to.copy()
        for w in range(len(self.wards)):
            self.leads_to |= np.outer(self.leads_to[:, w], self.leads_to[w])

    def of(self, w: int, targets: Mapping[str, Target], days: float, warm_up: float) -> Results:
        """By measure, all that is known of ward `w` and of its `targets`, for a period of `days`."""
        if not (self.applies and self.cares[w]):
            return {}
        results = self._demand(w)
        upstream = [v for v in np.flatnonzero(self.leads_to[:, w]).tolist() if not self._admits_at_once(v)]
        # Departures are Poisson from unlimited beds and, by Burke's theorem, from an M/M/c queue.
        if not (self._stands_alone(w) and all(self._is_markovian(v) for v in upstream)):
            return results
        if self.wards[w].beds == UNLIMITED:
            return results | self._unlimited(w, targets, days, warm_up)
        if self._is_markovian(w):
            return results | self._erlang_c(w, targets, "Jackson network" if upstream else "Erlang C")
        if self.leads_to[w, w]:
            return results
        if self._admits_at_once(w):
            return results | self._erlang_b(w, "p_overflow")
        if self._has_own_beds_only(w) and all(
            care.when_full == "turn_away" for care in self.cares[w].values()
        ):
            return results | self._erlang_b(w, "p_turned_away")
        if self._is_stable_queue(w):
            return results | self._general_queue(w)
        return results

    # The conditions.

    def _is_unlimited(self, name: str) -> bool:
        unit = self.network.wards.get(name) or self.network.pools[name]
        return unit.beds == UNLIMITED and not unit.calendar

    def _pools(self, w: int) -> list[str]:
        return [name for name, pool in self.network.pools.items() if self.names[w] in pool.wards]

    def _always_finds_a_bed(self, w: int, care: Care) -> bool:
        return any(map(self._is_unlimited, [self.names[w], *self._pools(w), *(care.overflow or ())]))

    def _admits_at_once(self, w: int) -> bool:
        return all(self._always_finds_a_bed(w, care) for care in self.cares[w].values())

    def _has_own_beds_only(self, w: int) -> bool:
        return not any(care.overflow for care in self.cares[w].values())

    def _blocks(self, w: int) -> bool:
        """Whether patients who wait for this ward can keep their beds in another."""
        return self.wards[w].wait_in_bed and any(
            care.when_full != "turn_away" and not self._always_finds_a_bed(w, care)
            for care in self.cares[w].values()
        )

    def _stands_alone(self, w: int) -> bool:
        """Whether it has fixed beds, which its own patients use alike, and which nobody blocks."""
        rules = {(care.overflow or (), care.when_full == "turn_away") for care in self.cares[w].values()}
        hosts = {name for cares in self.cares for care in cares.values() for name in care.overflow or ()}
        return (
            cases.uses_only(self.wards[w], cases.FIXED_BEDS)
            and not self._pools(w)
            and len(rules) == 1
            and self.names[w] not in hosts
            and not self.sends_to[w, w]
            and not any(self._blocks(v) for v in np.flatnonzero(self.sends_to[w]).tolist())
        )

    def _is_stable_queue(self, w: int) -> bool:
        """Whether everybody waits for its own beds, first come first served, and the beds keep up."""
        ward, cares = self.wards[w], self.cares[w]
        priorities = {self.network.arrivals[self.classes[g]].priority for g in cares}
        return (
            self._stands_alone(w)
            and self._has_own_beds_only(w)
            and ward.queue_limit is None
            and all(care.when_full != "turn_away" and not care.patience for care in cares.values())
            and len(priorities) == 1
            and self._beds_held(w) < int(ward.beds)
        )

    def _is_markovian(self, w: int) -> bool:
        """Whether it is an M/M/c queue."""
        laws = {stay.exponential for care in self.cares[w].values() for stay in care.stays()}
        one_exponential = len(laws) == 1 and None not in laws
        return one_exponential and not self.wards[w].turnaround and self._is_stable_queue(w)

    # The results.

    def _rate(self, w: int) -> float:
        return float(self.flows[:, w].sum())

    def _load(self, w: int) -> float:
        return float(self.flows[:, w] @ self.traffic.mean[:, w])

    def _beds_held(self, w: int) -> float:
        return self._load(w) + self._rate(w) * self.wards[w].turnaround

    def _demand(self, w: int) -> Results:
        """With unlimited beds everywhere, the number in use is Poisson."""
        load, beds = self._load(w), self.wards[w].beds
        results = {"demand": Exact(load, "arrivals times mean stay")}
        if isinstance(beds, int):
            results["p_delay"] = Exact(erlang_b(beds, load), "Erlang B")
            results["p_demand_full"] = Exact(special.pdtrc(beds - 1, load) if beds else 1, "Poisson")
        return results

    def _erlang_b(self, w: int, measure: str) -> Results:
        lost = erlang_b(int(self.wards[w].beds), self._beds_held(w))
        return {measure: Exact(lost, "Erlang B"), "occupancy": Exact(self._load(w) * (1 - lost), "Erlang B")}

    def _erlang_c(self, w: int, targets: Mapping[str, Target], law: str) -> Results:
        beds, load = int(self.wards[w].beds), self._load(w)
        p_wait = erlang_c(beds, load)
        wait_if_waiting = load / self._rate(w) / (beds - load)
        results = {
            "p_wait": Exact(p_wait, law),
            "mean_wait": Exact(p_wait * wait_if_waiting, law),
            "occupancy": Exact(load, "Little's law"),
        }
        for name, target in targets.items():
            if target.event == "admitted":
                results[f"p_met.{name}"] = Exact(1 - p_wait * math.exp(-target.within / wait_if_waiting), law)
        return results

    def _general_queue(self, w: int) -> Results:
        results = {"occupancy": Exact(self._load(w), "Little's law")}
        if self.wards[w].beds == 1:
            rate, held = self._rate(w), self._beds_held(w)
            squares = self.flows[:, w] @ self.traffic.mean_square[:, w]
            squares += self.wards[w].turnaround * (self._load(w) + held)
            results["p_wait"] = Exact(held, "M/G/1")
            results["mean_wait"] = Exact(pollaczek_khinchine(rate, held / rate, squares / rate), "M/G/1")
        return results

    def _unlimited(self, w: int, targets: Mapping[str, Target], days: float, warm_up: float) -> Results:
        """The numbers who meet and miss a target are independent Poisson counts."""
        results = {"occupancy": Exact(self._load(w), "unlimited beds")}
        for name, target in targets.items():
            days_counted = max(days - max(target.within - warm_up, 0), 0)
            counted = missed = 0.0
            for g in self.cares[w]:
                if target.group not in (None, self.classes[g]):
                    continue
                law, arrivals = self.traffic.laws[g, w], self.flows[g, w] * days_counted
                counted += arrivals * law.share(target.destination)
                if target.event == "left":
                    missed += arrivals * float(law.sf(target.within, target.destination))
            results[f"met.{name}"] = Exact(counted - missed, "Poisson counts")
            results[f"missed.{name}"] = Exact(missed, "Poisson counts")
            results[f"p_met.{name}"] = Exact(1 - missed / counted if counted else math.nan, "Poisson counts")
        return results
