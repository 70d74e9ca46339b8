"""The exact laws of a network: stays by destination, the load on each ward, and the queueing formulas."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.population import Population
from sim.models.stays.durations import Duration
from sim.models.stays.stay_law import StayLaw
from sim.models.wards.network import Care, Pathway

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
            if stay.phase_type and stay.phase_type.population:
                fitted = stay.phase_type.population.covariates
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
        if isinstance(self.law, StayLaw):
            return np.asarray(self.weight * self.law.sf(days, self.exit))
        return self.weight * self.law.sf(days)

    @cached_property
    def share(self) -> float:
        return self.weight * (
            self.law.exit_shares()[self.exit] if self.exit and isinstance(self.law, StayLaw) else 1
        )


@dataclass(frozen=True)
class VisitLaw:
    """The joint law of one class's stay in one ward, and where it goes next."""

    branches: list[Branch]
    scale: float
    mean: float
    mean_square: float

    @classmethod
    def of(cls, care: Care, scale: float, population: Population) -> "VisitLaw":
        assert care.stay

        def exact(stay: Duration) -> Duration | StayLaw:
            return stay.phase_type.law(population) if stay.phase_type else stay

        usual = exact(care.stay)
        if care.by_exit() and isinstance(usual, StayLaw):
            routes = zip(usual.exits, care.routes(), strict=True)
            branches = [
                Branch(to, share, usual, exit) for exit, route in routes for to, share in route.items()
            ]
            parts = [Branch("", 1, usual)]
        else:
            parts = branches = [
                Branch(to, share, exact(care.stay_before[to]) if to in care.stay_before else usual)
                for to, share in care.routes()[0].items()
            ]
        moments = [
            p.law.moments() if isinstance(p.law, Duration) else (p.law.mean(), p.law.moment(2)) for p in parts
        ]
        mean, square = np.array([part.weight for part in parts]) @ moments
        return cls(branches, scale, mean * scale, square * scale**2)

    def share(self, destination: str | None = None) -> float:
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
        groups, wards = list(network.arrivals), list(network.wards)
        self.laws: dict[tuple[int, int], VisitLaw] = {}
        self.entry = np.array([[network.arrivals[g].to.get(w, 0.0) for w in wards] for g in groups])
        self.onward = np.zeros((len(groups), len(wards), len(wards)))
        self.mean, self.mean_square = np.zeros((2, len(groups), len(wards)))
        self.known = np.array([arrivals.rate is not None for arrivals in network.arrivals.values()])
        populations = {group: population_of(network, group) for group in groups}
        with_covariates, selecting = np.zeros((2, len(groups), len(wards)), bool)
        for group, name, care in network.cares():
            at = groups.index(group), wards.index(name)
            try:
                law = self.laws[at] = VisitLaw.of(care, network.wards[name].stay_scale, populations[group])
            except InputError as error:
                if self.known[at[0]]:
                    raise InputError(
                        f"wards.{name}.stay, with arrivals.{group}.population: {error}"
                    ) from None
                continue
            self.onward[at] = [law.share(to) for to in wards]
            self.mean[at], self.mean_square[at] = law.mean, law.mean_square
            with_covariates[at] = any(stay.phase_type and stay.phase_type.terms() for stay in care.stays())
            selecting[at] = with_covariates[at] and care.by_exit()
        self.visits = self.reach(np.ones(self.entry.shape, bool))
        """The expected visits of one patient."""
        # Where an exit that depends on covariates decides who goes on, a later case mix is not the class's.
        later = np.linalg.solve(np.eye(len(wards)) - self.onward, self.onward)
        self.known &= ~np.any(
            (later > 1e-12) & selecting[:, :, None] & with_covariates[:, None, :], axis=(1, 2)
        )

    def reach(self, passable: Array) -> Array:
        """The expected visits of one patient who goes on only from the wards that are `passable`."""
        moves = np.eye(self.entry.shape[1]) - (self.onward * passable[:, :, None]).transpose(0, 2, 1)
        try:
            visits = np.linalg.solve(moves, self.entry[:, :, None])[:, :, 0]
        except np.linalg.LinAlgError:
            visits = np.full(self.entry.shape, math.inf)
        if not visits.sum(axis=1).max() < MAX_VISITS_EACH:
            raise InputError(
                f"wards: a patient would make over {MAX_VISITS_EACH:,} visits. Send more of them to an exit."
            )
        return np.where(visits > 1e-14, visits, 0)
