"""A stay that passes through phases, each of exponential length, and ends at one of several exits."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.expressions import quote
from sim.core.spec import Array, Shares, Spec
from sim.core.terms import Effects, columns_of, labels, linear
from sim.models.model import Model, Rate, Slot
from sim.models.population import Population
from sim.models.stays.stay_law import StayLaw

MAX_PHASES = 30
MAX_EXITS = 30
ONLY_EXIT = "discharged"
# Keys of `PhaseType.effects` that stand for more than one destination.
ONWARD, EVERY = "onward", "all"

Mix: TypeAlias = Population | pd.DataFrame | Mapping[str, Any] | None


class Entry(Spec):
    """The phase in which a stay starts. `"S1"` and `{ S1 = 0.7, S2 = 0.3 }` are short for `shares`."""

    shares: Shares | None = None
    cloglog: dict[str, Effects] | None = None
    """In turn, each phase takes 1 - exp(-exp(its predictor)) of those left; `rest` takes the others."""
    rest: str | None = None
    by: str | None = None
    cases: dict[str, "Entry"] | None = None
    """An entry for each value of the covariate `by`."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and data and all(isinstance(p, int | float) for p in data.values()):
            return {"shares": data}
        return {"shares": {data: 1}} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        given = {name for name in type(self).model_fields if getattr(self, name)}
        if given not in ({"shares"}, {"cloglog", "rest"}, {"by", "cases"}):
            raise ValueError("give a share for each phase, or `cloglog` with `rest`, or `by` with `cases`.")
        if any(case.by for case in (self.cases or {}).values()):
            raise ValueError("a case cannot have cases of its own. Combine the two covariates into one.")
        return self

    def phases(self) -> list[str]:
        """The phases in which somebody can start, in order."""
        if self.cases:
            return [phase for case in self.cases.values() for phase in case.phases()]
        return (
            [phase for phase, p in self.shares.items() if p]
            if self.shares
            else [*(self.cloglog or ()), str(self.rest)]
        )

    def terms(self) -> list[str]:
        own = [term for effects in (self.cloglog or {}).values() for term in effects]
        return own + [term for case in (self.cases or {}).values() for term in case.terms()]

    def chances(self, phases: Sequence[str], table: pd.DataFrame) -> Array:
        """For each row, the chance of starting in each of `phases`."""
        if self.by and self.cases:
            codes, names = labels(table[self.by])
            if unknown := [name for name in names if name not in self.cases]:
                raise InputError(
                    f"The model's entry has no {self.by} '{unknown[0]}'. {suggest(unknown[0], self.cases)}"
                )
            by_case = np.array([self.cases[name].chances(phases, table) for name in names])
            return np.asarray(
                by_case.reshape(len(names), len(table), len(phases))[codes, np.arange(len(table))]
            )
        chances = np.zeros((len(table), len(phases))) + [
            (self.shares or {}).get(phase, 0) for phase in phases
        ]
        left = np.ones(len(table))
        for phase, effects in (self.cloglog or {}).items():
            hazard = np.exp(np.minimum(linear(effects, table), 700))
            chances[:, phases.index(phase)] += left * -np.expm1(-hazard)
            left = left * np.exp(-hazard)
        if self.rest:
            chances[:, phases.index(self.rest)] += left
        return chances

    def slots(self, name: str, *path: str) -> dict[str, Slot]:
        slots: dict[str, Slot] = {}
        for value, case in (self.cases or {}).items():
            slots |= case.slots(f"{name}[{value}]", *path, "cases", value)
        for phase, effects in (self.cloglog or {}).items():
            slots |= {f"{name}->{phase}.{term}": Slot((*path, "cloglog", phase, term)) for term in effects}
        if self.shares and len(self.shares) > 1:
            slots |= {f"{name}->{phase}": Slot((*path, "shares", phase), "logit") for phase in self.shares}
        return slots


class PhaseType(Model):
    """`rates[phase][destination]` is per day; a pair that is not listed is a structural zero."""

    kind: Literal["phase_type"] = "phase_type"
    exits: tuple[str, ...] = Field((ONLY_EXIT,), min_length=1, max_length=MAX_EXITS)
    rates: dict[str, dict[str, Rate]] = Field(min_length=1, max_length=MAX_PHASES)
    entry: Entry | None = None
    """The first phase, if not given."""
    effects: dict[str, Effects] = Field(default_factory=dict)
    """Effects shared by all rates into one exit, by all rates between phases (`onward`), or by `all`."""

    @model_validator(mode="after")
    def _connected(self) -> Self:
        places = [*self.rates, *self.exits]
        for name in {ONWARD, EVERY} & set(places):
            raise ValueError(f"'{name}' is kept for `effects`, so it cannot be an exit or phase. Rename it.")
        if twice := [name for name in places if places.count(name) > 1]:
            raise ValueError(f"'{twice[0]}' names two things. Give each phase and exit a name of its own.")
        for phase, target in self.routes():
            if target not in places or target == phase:
                advice = suggest(target, [place for place in places if place != phase])
                raise ValueError(
                    f"rates.{phase}: '{target}' is not another phase, or one of `exits`. {advice}"
                )
        for phase in [*self.start.phases(), *(self.start.shares or ())]:
            if phase not in self.rates:
                raise ValueError(f"entry: '{phase}' is not a phase. {suggest(phase, self.rates)}")
        for key in self.effects:
            if key not in (known := (*self.exits, ONWARD, EVERY)):
                raise ValueError(f"effects: '{key}' is not an exit. {suggest(key, known)}")
        open_routes = [(phase, to) for phase, to in self.routes() if self.rates[phase][to].base > 0]
        leads_out = set(self.exits)
        for _ in self.rates:
            leads_out |= {phase for phase, target in open_routes if target in leads_out}
        if trapped := [phase for phase in self.rates if phase not in leads_out]:
            raise ValueError(
                f"rates: there is no way out of '{trapped[0]}'. Give it a rate that leads to an exit."
            )
        return self

    @classmethod
    def from_matrix(
        cls, alpha: Any, generator: Any, exits: Mapping[str, Sequence[float]] | None = None
    ) -> Self:
        """From an entry vector and the generator among phases; `exits` splits each phase's exit rate."""
        matrix = np.asarray(generator, dtype=float)
        if matrix.shape != (len(alpha), len(alpha)):
            raise InputError("The generator needs a row and a column for each entry of alpha.")
        leaving, rounding = -matrix.sum(axis=1), 1e-12 * np.abs(matrix.diagonal())
        exits = exits or {ONLY_EXIT: np.where(leaving > rounding, leaving, 0).tolist()}
        if np.any(np.abs(np.sum(list(exits.values()), axis=0) - leaving) > 1e3 * rounding):
            raise InputError(
                "Each row of the generator, with its exit rates, must sum to 0. Correct the diagonal."
            )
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
            raise InputError("Give each exit a rate for every phase, which is one more than `onward` has.")
        generator = np.diag(onward, 1) - np.diag(np.sum([[*onward, 0], *named.values()], axis=0))
        return cls.from_matrix(np.eye(len(generator))[0], generator, named)

    @property
    def phases(self) -> tuple[str, ...]:
        return tuple(self.rates)

    @property
    def start(self) -> Entry:
        return self.entry or Entry(shares={self.phases[0]: 1})

    def routes(self) -> list[tuple[str, str]]:
        """Each (phase, destination) that has a rate."""
        return [(phase, target) for phase, row in self.rates.items() for target in row]

    def terms(self) -> list[str]:
        """Every term that the model reads, the covariate that entry depends on included."""
        effects = [*self.effects.values(), *(self.rates[phase][to].effects for phase, to in self.routes())]
        by = [quote(self.start.by)] if self.start.by else []
        return [*(term for terms in effects for term in terms), *self.start.terms(), *by]

    def slots(self) -> dict[str, Slot]:
        slots: dict[str, Slot] = {}
        for phase, target in self.routes():
            slots |= self.rates[phase][target].slots(f"{phase}->{target}", "rates", phase, target)
        for key, effects in self.effects.items():
            slots |= {f"{key}.{term}": Slot(("effects", key, term)) for term in effects}
        return slots | self.start.slots("entry", "entry")

    def evaluate(self, table: pd.DataFrame) -> tuple[Array, Array]:
        """For each row: the chance of starting in each phase, and the rate of each of `routes()`."""
        self.check_covariates(self.terms(), table)
        with np.errstate(over="ignore", invalid="ignore"):
            shared = {key: np.exp(linear(effects, table)) for key, effects in self.effects.items()}
            rates = np.column_stack(
                [
                    self.rates[phase][to](table)
                    * shared.get(ONWARD if to in self.rates else to, 1)
                    * shared.get(EVERY, 1)
                    for phase, to in self.routes()
                ]
            )
        is_open = np.array([self.rates[phase][to].base > 0 for phase, to in self.routes()])
        rates[:, ~is_open] = 0
        if not np.all((rates[:, is_open] > 0) & np.isfinite(rates[:, is_open])):
            raise InputError("At these covariates a rate is infinite, undefined or zero. Check their units.")
        return self.start.chances(self.phases, table), rates

    def cases(self, mix: Mix = None, points: int = 48) -> tuple[pd.DataFrame, Array]:
        """Weighted rows that stand for a case mix; see `law`."""
        if isinstance(mix, pd.DataFrame):
            return mix, np.full(len(mix), 1 / len(mix))
        population = mix if isinstance(mix, Population) else self.population_with(mix or {})
        return population.only(columns_of(self.terms())).cases(points)

    def law(self, mix: Mix = None) -> StayLaw:
        """The exact law of a stay, averaged over a case mix.

        `mix` is a Population, a table of patients, or values such as `{"age": 80}` that replace
        those covariates in the model's own population.
        """
        return self.law_over(*self.cases(mix))

    def law_over(self, table: pd.DataFrame, weights: Array) -> StayLaw:
        """The exact law for weighted rows."""
        entry, rates = self.evaluate(table)
        places = [*self.phases, *self.exits]
        flows = np.zeros((len(table), len(self.phases), len(places)))
        sources, targets = np.array([[places.index(place) for place in route] for route in self.routes()]).T
        flows[:, sources, targets] = rates
        return StayLaw(entry * weights[:, None], flows, self.exits)
