"""What a user can ask of a phase-type fit."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from estimators.core.formulas import Covariates, formula_columns
from estimators.phase_type.stays import Recorded
from sim.core.errors import suggest
from sim.core.spec import Spec
from sim.core.terms import INTERCEPT
from sim.models.stays.model import EVERY
from sim.models.stays.phase_type import ONWARD, PhaseType

MAX_PHASES = 12


class Structure(Spec):
    """Which routes and entries exist, and what each depends on. It needs no numbers."""

    routes: dict[str, dict[str, Covariates]] = Field(min_length=1, max_length=MAX_PHASES)
    """For each phase, its destinations: a list, or each with its formula. One that is no phase is an exit."""
    entry: tuple[str, ...] | dict[str, tuple[str, ...]] = ()
    """The phases in which a stay can start: for everybody, or for each value of `entry_by`."""
    entry_by: str | None = None
    entry_covariates: Covariates | dict[str, Covariates] = "1"
    """What the choice among those phases depends on: for everybody, or for each value of `entry_by`."""
    effects: dict[str, Covariates] = Field(default_factory=dict)
    """Covariates with one effect on all rates into an exit, on all `onward` rates, or on `all`."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, PhaseType):
            return _structure_of(data)
        if not isinstance(data, dict) or not isinstance(routes := data.get("routes"), dict):
            return data
        routes = {
            p: dict.fromkeys(to, "1") if isinstance(to, list | tuple) else to for p, to in routes.items()
        }
        if isinstance(entry := data.get("entry", ()), dict):
            entry = {case: [phases] if isinstance(phases, str) else phases for case, phases in entry.items()}
        return data | {"routes": routes, "entry": [entry] if isinstance(entry, str) else entry}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(self.entry, dict) != (self.entry_by is not None):
            raise ValueError("give `entry_by` together with an `entry` for each of its values.")
        if not self.exits:
            raise ValueError("routes: there is no way out. Give a phase an exit.")
        for phases in self.entries.values():
            if not phases or len(set(phases)) < len(phases):
                raise ValueError("entry: list at least one phase, and each only once.")
            for phase in set(phases) - set(self.routes):
                raise ValueError(f"entry: '{phase}' is not a phase. {suggest(phase, self.routes)}")
        for case in self.entry_covariates if isinstance(self.entry_covariates, dict) else ():
            if case not in self.entries:
                raise ValueError(f"entry_covariates: '{case}' has no entry. {suggest(case, self.entries)}")
        # The model's own rules cover the rest: a way out of every phase, and distinct names.
        rates = {phase: dict.fromkeys(row, 1) for phase, row in self.routes.items()}
        PhaseType.parse({"exits": self.exits, "rates": rates, "effects": {key: {} for key in self.effects}})
        return self

    @classmethod
    def coxian(cls, phases: int, exits: tuple[str, ...], covariates: str, effects: str) -> Self:
        """Phases in a row, each with every exit."""
        prefix = "phase " if any(f"S{i + 1}" in exits for i in range(phases)) else "S"
        names = [f"{prefix}{i + 1}" for i in range(phases)]
        own = covariates if effects == "rate" else "1"
        routes = {name: dict.fromkeys([*names[i + 1 : i + 2], *exits], own) for i, name in enumerate(names)}
        shared = {"rate": [], "shared": [EVERY], "exit": [*exits, *[ONWARD] * (phases > 1)]}[effects]
        return cls.parse({"routes": routes, "effects": dict.fromkeys(shared, covariates)})

    @property
    def exits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(to for row in self.routes.values() for to in row if to not in self.routes))

    @property
    def entries(self) -> dict[str, tuple[str, ...]]:
        """The phases of entry by case. Without `entry_by` there is one case, with an empty name."""
        return self.entry if isinstance(self.entry, dict) else {"": self.entry or (next(iter(self.routes)),)}

    @property
    def is_coxian(self) -> bool:
        """Whether it is phases in a row, entered at the first, each with every exit."""
        phases = list(self.routes)
        in_a_row = (
            set(self.routes[phase]) == {*phases[i + 1 : i + 2], *self.exits} for i, phase in enumerate(phases)
        )
        return self.entries == {"": (phases[0],)} and all(in_a_row)

    def entry_formula(self, case: str) -> Covariates:
        return (
            self.entry_covariates.get(case, "1")
            if isinstance(self.entry_covariates, dict)
            else self.entry_covariates
        )

    def columns(self) -> list[str]:
        formulas = [formula for row in self.routes.values() for formula in row.values()]
        formulas += [*self.effects.values(), *map(self.entry_formula, self.entries)]
        return list(dict.fromkeys([*filter(None, [self.entry_by]), *formula_columns(*formulas)]))


def _structure_of(model: PhaseType) -> dict[str, Any]:
    """A model's routes and terms, without its numbers."""
    cases = model.start.cases or {"": model.start}
    entry = {value: case.phases() for value, case in cases.items()}
    terms = {
        value: [t for t in dict.fromkeys(case.terms()) if t != INTERCEPT] for value, case in cases.items()
    }
    return {
        "routes": {
            phase: {to: list(rate.effects) for to, rate in row.items()} for phase, row in model.rates.items()
        },
        "entry": entry if model.start.by else entry[""],
        "entry_by": model.start.by,
        "entry_covariates": terms,
        "effects": {key: list(effects) for key, effects in model.effects.items()},
    }


class Options(Spec):
    """The keywords of `fit_phase_type`."""

    phases: int | None = Field(None, ge=1, le=MAX_PHASES)
    covariates: str = "1"
    effects: Literal["exit", "shared", "rate"] = "exit"
    structure: Structure | None = None
    recorded: Recorded | None = None
    max_phases: int = Field(6, ge=1, le=MAX_PHASES)
    starts: int | None = Field(None, ge=1, le=10_000)

    @model_validator(mode="after")
    def _one_shape(self) -> Self:
        if self.structure and (self.phases or formula_columns(self.covariates)):
            raise ValueError("a `structure` has its own phases and covariates. Leave those two out.")
        self.columns()
        return self

    def columns(self) -> list[str]:
        """The covariates that the fit reads."""
        return self.structure.columns() if self.structure else formula_columns(self.covariates)
