"""The exact laws of a network: stays by destination, the load on each ward, and the queueing formulas."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from sim.core.errors import InputError
from sim.core.keys import join_key
from sim.core.spec import Array
from sim.models.population import Population
from sim.models.stays.durations import Duration
from sim.models.stays.stay_law import StayLaw
from sim.models.wards.care import Care
from sim.models.wards.discharges import Delay
from sim.models.wards.network import Pathway
from sim.models.wards.previous_ward import averaged_routes

MAX_VISITS_EACH = 1000


def erlang_b(beds: int, load: float) -> float:
    """The chance of being turned away, for Poisson arrivals and any law of stay."""
    chance = 1.0
    for n in range(1, beds + 1):
        chance = load * chance / (n + load * chance)
    return chance


def erlang_c(beds: int, load: float) -> float:
    """The chance of waiting, for Poisson arrivals and exponential stays."""
    lost = erlang_b(beds, load)
    return beds * lost / (beds - load * (1 - lost)) if load < beds else 1.0


def poisson_pmf(counts: Any, mean: float) -> Array:
    return np.asarray(np.exp(special.xlogy(counts, mean) - mean - special.gammaln(np.add(counts, 1))))


def population_of(network: Pathway, group: str) -> Population:
    """A class's own covariates, and any others from the case mixes that its stays were fitted to."""
    covariates: dict[str, Any] = {}
    for ward in network.wards.values():
        for stay in ward.care(group).stays():
            if stay.model and stay.model.population:
                fitted = stay.model.population.covariates
                covariates |= {name: law for name, law in fitted.items() if name not in covariates}
    own = network.arrivals[group].population
    return Population.parse({"covariates": covariates | (own.covariates if own else {})})


@dataclass(frozen=True)
class Branch:
    """With chance `weight`, a stay is drawn from `law`; it counts here if it ends at `exit`."""

    destination: str
    weight: float
    law: Duration | StayLaw
    exit: str | None = None

    def sf(self, days: Any) -> Array:
        """The chance of taking this branch and staying longer than `days`."""
        if isinstance(self.law, StayLaw):
            return np.asarray(self.weight * self.law.sf(days, self.exit))
        return self.weight * self.law.sf(days)

    @property
    def share(self) -> float:
        """The chance that a visit takes this branch."""
        if self.exit and isinstance(self.law, StayLaw):
            return self.weight * float(self.law.exit_shares()[self.exit])
        return self.weight


def _moments(law: Duration | StayLaw) -> tuple[float, float]:
    return law.moments() if isinstance(law, Duration) else (law.mean(), law.moment(2))


@dataclass(frozen=True)
class VisitLaw:
    """The joint law of one class's stay in one ward, and where it goes next."""

    branches: list[Branch]
    scale: float
    mean: float
    mean_square: float

    @classmethod
    def of(cls, care: Care, scale: float, population: Population) -> "VisitLaw":
        """The law under `care`, with stays multiplied by `scale`, for the case mix `population`."""
        assert care.stay

        def exact(stay: Duration) -> Duration | StayLaw:
            return stay.model.law(population) if stay.model else stay

        usual = exact(care.stay)
        branches = []
        if care.by_exit() and isinstance(usual, StayLaw):
            for exit, route in zip(usual.exits, care.routes(), strict=True):
                branches += [Branch(to, share, usual, exit) for to, share in route.items()]
        else:
            for to, share in care.routes()[0].items():
                branches.append(
                    Branch(to, share, exact(care.stay_before[to]) if to in care.stay_before else usual)
                )
        if care.stay_before:
            laws = {id(branch.law): branch.law for branch in branches}
            moments = {key: _moments(law) for key, law in laws.items()}
            mean, square = np.array([b.weight for b in branches]) @ [moments[id(b.law)] for b in branches]
        else:
            mean, square = _moments(usual)
        return cls(branches, scale, mean * scale, square * scale**2)

    def with_delays(self, delays: Mapping[str, Delay], ward: str) -> "VisitLaw":
        """With the delays in a `ward` added to the moments, as if independent of the stay. `sf` has none."""
        mean, square = 0.0, 0.0
        for place, delay in delays.items():
            own_mean, own_square = delay.moments()
            mean += self.share(place) * delay.factor(ward) * own_mean
            square += self.share(place) * delay.factor(ward) ** 2 * own_square
        return replace(
            self, mean=self.mean + mean, mean_square=self.mean_square + 2 * self.mean * mean + square
        )

    def share(self, destination: str | None = None) -> float:
        """The chance of going to `destination`."""
        return sum(branch.share for branch in self.branches if destination in (None, branch.destination))

    def sf(self, days: Any, destination: str | None = None) -> Array:
        """The chance of staying longer, and then going to `destination`."""
        days = np.asarray(days) / self.scale
        chosen = (branch for branch in self.branches if destination in (None, branch.destination))
        return np.asarray(sum((branch.sf(days) for branch in chosen), np.zeros(days.shape)))


class Traffic:
    """What would flow through a network with unlimited beds. Arrays are by class and ward.

    A class whose covariates come from a table has no law here, and `known` is False for it.
    """

    def __init__(self, network: Pathway) -> None:
        shape = len(network.arrivals), len(network.wards)
        self._ward_numbers = {name: w for w, name in enumerate(network.wards)}
        self.laws: dict[tuple[int, int], VisitLaw] = {}
        self.entry = np.array(
            [[a.to.get(name, 0.0) for name in network.wards] for a in network.arrivals.values()]
        )
        """The share of a class that starts in each ward."""
        self.onward = np.zeros((*shape, len(network.wards)))
        """The share that moves from each ward to each other."""
        self.mean, self.mean_square = np.zeros((2, *shape))
        self.known = np.array([arrivals.rate is not None for arrivals in network.arrivals.values()])
        self._has_covariates, self._routed_by_exit = np.zeros((2, *shape), bool)
        for g, group in enumerate(network.arrivals):
            cares = {name: ward.care(group) for name, ward in network.wards.items()}
            cares = {name: care for name, care in cares.items() if care.stay}
            self._add_class(network, g, group, cares)
            if any(care.next_after for care in cares.values()):
                routes = averaged_routes(cares, list(network.wards), self.entry[g], self.onward[g])
                averaged = {
                    name: cares[name].model_copy(update={"next": route}) for name, route in routes.items()
                }
                self._add_class(network, g, group, averaged)
        self.visits = self.reach(np.ones(shape, bool))
        """The expected visits of one patient."""
        self.known &= ~self._case_mix_changes()

    def _add_class(self, network: Pathway, g: int, group: str, cares: Mapping[str, Care]) -> None:
        population = population_of(network, group)
        delays = network.delays_in_force()
        for name, care in cares.items():
            w = self._ward_numbers[name]
            try:
                law = VisitLaw.of(care, network.wards[name].stay_scale, population).with_delays(delays, name)
            except InputError as error:
                if not self.known[g]:
                    continue
                problem = f"with arrivals.{group}.population: {error.marked_problem}"
                raise InputError(
                    problem, error.marked_remedy, key=join_key(["wards", name, "stay"])
                ) from None
            self.laws[g, w] = law
            self.mean[g, w] = law.mean
            self.mean_square[g, w] = law.mean_square
            self.onward[g, w] = 0
            for branch in law.branches:
                if branch.destination in self._ward_numbers:
                    self.onward[g, w, self._ward_numbers[branch.destination]] += branch.share
            self._has_covariates[g, w] = any(stay.model and stay.model.terms() for stay in care.stays())
            self._routed_by_exit[g, w] = care.by_exit()

    def _case_mix_changes(self) -> Array:
        """By class, whether covariates decide who goes on to a later ward whose stay also depends on them."""
        later = np.linalg.solve(np.eye(self.entry.shape[1]) - self.onward, self.onward) > 1e-12
        selects = self._has_covariates & self._routed_by_exit
        return np.asarray(np.any(later & selects[:, :, None] & self._has_covariates[:, None, :], axis=(1, 2)))

    def reach(self, passable: Array) -> Array:
        """The expected visits of one patient who goes on only from the wards that are `passable`."""
        moves = np.eye(self.entry.shape[1]) - (self.onward * passable[:, :, None]).transpose(0, 2, 1)
        try:
            visits = np.linalg.solve(moves, self.entry[:, :, None])[:, :, 0]
        except np.linalg.LinAlgError:
            visits = np.full(self.entry.shape, math.inf)
        if not visits.sum(axis=1).max() < MAX_VISITS_EACH:
            raise InputError(
                f"a patient would make over {MAX_VISITS_EACH:,} visits.",
                "Send more of them to an exit.",
                key="wards",
            )
        return np.where(visits > 1e-14, visits, 0)
