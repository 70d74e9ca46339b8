"""A stay that passes through phases, each of exponential length, and ends at one of several exits."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.expressions import quote
from sim.core.keys import join_key
from sim.core.spec import Array
from sim.core.terms import Effects, linear
from sim.models.model import Rate, Slot
from sim.models.stays.entry import Entry
from sim.models.stays.model import EVERY, ONLY_EXIT, StayModel
from sim.models.stays.phase_law import PhaseTypeLaw

MAX_PHASES = 30
MAX_ROUNDS = 100_000
ONWARD = "onward"
"""The key of `PhaseType.effects` that stands for every rate between phases."""


class PhaseType(StayModel):
    """A Markov chain of phases, which ends at an exit."""

    kind: Literal["phase_type"] = "phase_type"
    """What kind of model this is."""
    rates: dict[str, dict[str, Rate]] = Field(min_length=1, max_length=MAX_PHASES)
    """For each phase, the rate per day to each other phase or exit. A pair that is not listed has none."""
    entry: Entry | None = None
    """The phase in which a stay starts: the first, if not given."""
    effects: dict[str, Effects] = Field(default_factory=dict)
    """Effects shared by all rates into one exit, by all rates between phases (`onward`), or by `all`."""

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        places = [*self.rates, *self.exits]
        for name in places:
            if name in (ONWARD, EVERY):
                raise InputError(
                    f"'{name}' is kept for `effects`, so cannot be an exit or phase.", "Rename it."
                )
            if places.count(name) > 1:
                raise InputError(f"'{name}' names two things.", "Give each phase and exit a name of its own.")
        for phase, target in self.routes():
            if target not in places or target == phase:
                remedy = suggest(target, [place for place in places if place != phase])
                problem = f"'{target}' is not another phase, or one of `exits`."
                raise InputError(problem, remedy, key=join_key(["rates", phase]))
        for phase in [*self.start.phases(), *(self.start.shares or ())]:
            if phase not in self.rates:
                raise InputError(f"'{phase}' is not a phase.", suggest(phase, self.rates), key="entry")
        known = (*self.exits, ONWARD, EVERY)
        for key in self.effects:
            if key not in known:
                raise InputError(f"'{key}' is not an exit.", suggest(key, known), key="effects")
        return self

    @model_validator(mode="after")
    def _every_stay_ends(self) -> Self:
        open_routes = [(phase, to) for phase, to in self.routes() if self.rates[phase][to].base > 0]
        leads_out = set(self.exits)
        for _ in self.rates:
            leads_out |= {phase for phase, target in open_routes if target in leads_out}
        for phase in self.rates:
            if phase not in leads_out:
                remedy = "Give it a rate that leads to an exit."
                raise InputError(f"there is no way out of '{phase}'.", remedy, key="rates")
        return self

    @classmethod
    def from_matrix(
        cls, alpha: Any, generator: Any, exits: Mapping[str, Sequence[float]] | None = None
    ) -> Self:
        """From an entry vector and the generator among phases; `exits` splits each phase's exit rate."""
        matrix = np.asarray(generator, dtype=float)
        if matrix.shape != (len(alpha), len(alpha)):
            raise InputError("The generator has the wrong shape.", "Give a row and column for each of alpha.")
        leaving = -matrix.sum(axis=1)
        rounding = 1e-12 * np.abs(matrix.diagonal())
        exits = exits or {ONLY_EXIT: np.where(leaving > rounding, leaving, 0).tolist()}
        if np.any(np.abs(np.sum(list(exits.values()), axis=0) - leaving) > 1e3 * rounding):
            problem = "Each row of the generator, with its exit rates, must sum to 0."
            raise InputError(problem, "Correct the diagonal.")
        phases = [f"S{i + 1}" for i in range(len(matrix))]
        rows = np.column_stack([matrix - np.diag(matrix.diagonal()), *exits.values()]).tolist()
        rates = {
            phase: {target: rate for target, rate in zip([*phases, *exits], row, strict=True) if rate}
            for phase, row in zip(phases, rows, strict=True)
        }
        entry = {phase: float(p) for phase, p in zip(phases, alpha, strict=True) if p}
        return cls.parse({"exits": list(exits), "rates": rates, "entry": {"shares": entry}})

    @classmethod
    def coxian(cls, onward: Sequence[float], exits: Sequence[float] | Mapping[str, Sequence[float]]) -> Self:
        """Phases in a row, entered at the first: the rates between them, and each one's rates of exit."""
        named = exits if isinstance(exits, Mapping) else {ONLY_EXIT: exits}
        if any(len(rates) != len(onward) + 1 for rates in named.values()):
            problem = "An exit has the wrong number of rates."
            raise InputError(
                problem, "Give each a rate for every phase, which is one more than `onward` has."
            )
        generator = np.diag(onward, 1) - np.diag(np.sum([[*onward, 0], *named.values()], axis=0))
        return cls.from_matrix(np.eye(len(generator))[0], generator, named)

    @property
    def phases(self) -> tuple[str, ...]:
        """The names of the phases."""
        return tuple(self.rates)

    @property
    def start(self) -> Entry:
        """`entry`, or the first phase."""
        return self.entry or Entry(shares={self.phases[0]: 1})

    def routes(self) -> list[tuple[str, str]]:
        """Each (phase, destination) that has a rate."""
        return [(phase, target) for phase, row in self.rates.items() for target in row]

    def terms(self) -> list[str]:
        terms = [term for effects in self.effects.values() for term in effects]
        for phase, target in self.routes():
            terms += self.rates[phase][target].effects
        terms += self.start.terms()
        if self.start.by:
            terms.append(quote(self.start.by))
        return terms

    def describe(self) -> str:
        return f"{len(self.phases)}-phase"

    def slots(self) -> dict[str, Slot]:
        slots: dict[str, Slot] = {}
        for phase, target in self.routes():
            slots |= self.rates[phase][target].slots(f"{phase}->{target}", "rates", phase, target)
        for key, effects in self.effects.items():
            slots |= {f"{key}.{term}": Slot(("effects", key, term)) for term in effects}
        return slots | self.start.slots("entry", "entry")

    def _scaled_parameters(self, factor: float) -> dict[str, float]:
        return {f"{phase}->{to}": self.rates[phase][to].base / factor for phase, to in self.routes()}

    def evaluate(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """For each row: the chance of starting in each phase, and the rate of each of `routes()`."""
        self.check_covariates(self.terms(), table)
        routes = self.routes()
        rates = np.zeros((len(table), len(routes)))
        is_open = np.array([self.rates[phase][target].base > 0 for phase, target in routes])
        with np.errstate(over="ignore", invalid="ignore"):
            shared = {key: np.exp(linear(effects, table)) for key, effects in self.effects.items()}
            for j in np.flatnonzero(is_open):
                phase, target = routes[j]
                key = ONWARD if target in self.rates else target
                rates[:, j] = self.rates[phase][target](table) * shared.get(key, 1) * shared.get(EVERY, 1)
        if not np.all((rates[:, is_open] > 0) & np.isfinite(rates[:, is_open])):
            raise InputError(
                "At these covariates a rate is infinite, undefined or zero.", "Check their units."
            )
        return self.start.chances(self.phases, table), rates

    def _route_ends(self) -> Array:
        """Each route's source, and each one's target, as positions among the phases and then the exits."""
        places = [*self.phases, *self.exits]
        return np.array([[places.index(place) for place in route] for route in self.routes()]).T

    def _law_over(self, table: pd.DataFrame, weights: Array) -> PhaseTypeLaw:
        entry, rates = self.evaluate(table)
        flows = np.zeros((len(table), len(self.phases), len(self.phases) + len(self.exits)))
        sources, targets = self._route_ends()
        flows[:, sources, targets] = rates
        return PhaseTypeLaw(entry * weights[:, None], flows, self.exits)

    def uncalibrated_means(self, table: pd.DataFrame) -> Array:
        return self._law_over(table, np.ones(len(table))).case_means()

    def _chance_of_lasting(self, table: pd.DataFrame, days: Array) -> Array:
        law = self._law_over(table, np.ones(len(table)))
        places = law.transitions.advance(law.entry, days[:, None])
        return np.asarray(places[:, 0, : len(self.phases)].sum(axis=1))

    def _draw(self, table: pd.DataFrame, rng: np.random.Generator, spent: Array) -> tuple[Array, Array]:
        """Patients walk through the phases by competing exponential clocks."""
        patients = len(table)
        entry, rates = self.evaluate(table)
        under_way = np.flatnonzero(spent > 0)
        if len(under_way):
            law = self._law_over(table.iloc[under_way], np.ones(len(under_way)))
            entry[under_way] = law.transitions.survivors(law.entry, spent[under_way], each_case=True)
        place = np.sum(rng.random(patients)[:, None] >= np.cumsum(entry[:, :-1], axis=1), axis=1)
        sources, targets = self._route_ends()
        days = np.zeros(patients)
        inside = np.arange(patients)
        for _ in range(MAX_ROUNDS):
            for phase in range(len(self.phases)):
                here = inside[place[inside] == phase]
                routes = np.flatnonzero(sources == phase)
                with np.errstate(divide="ignore"):
                    clocks = rng.standard_exponential((len(here), len(routes))) / rates[np.ix_(here, routes)]
                first = clocks.argmin(axis=1)
                days[here] += clocks[np.arange(len(here)), first]
                place[here] = targets[routes[first]]
            inside = inside[place[inside] < len(self.phases)]
            if not len(inside):
                return days, place - len(self.phases)
        raise InputError(f"A stay went round its phases {MAX_ROUNDS:,} times.", "Raise the rates of exit.")
