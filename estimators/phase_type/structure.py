"""The shape of a phase-type model that is to be fitted: its routes and entries, without numbers."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from estimators.core.formulas import Covariates, formula_columns
from sim.core.errors import InputError, suggest
from sim.core.spec import Spec
from sim.core.terms import INTERCEPT
from sim.models.stays.model import EVERY
from sim.models.stays.phase_type import ONWARD, PhaseType

MAX_PHASES = 12

RateEffects = Literal["exit", "shared", "rate"]


class Structure(Spec):
    """Which routes and entries exist, and what each depends on."""

    routes: dict[str, dict[str, Covariates]] = Field(min_length=1, max_length=MAX_PHASES)
    """For each phase, its destinations: a list, or each with its formula. One that is no phase is an exit."""
    entry: tuple[str, ...] | dict[str, tuple[str, ...]] = ()
    """The phases in which a stay can start: for everybody, or for each value of `entry_by`."""
    entry_by: str | None = None
    """The column whose value settles the phases in which a stay can start."""
    entry_covariates: Covariates | dict[str, Covariates] = "1"
    """What the choice among those phases depends on: for everybody, or for each value of `entry_by`."""
    effects: dict[str, Covariates] = Field(default_factory=dict)
    """Covariates with one effect on all rates into an exit, on all `onward` rates, or on `all`."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, PhaseType):
            return _structure_of(data)
        if not isinstance(data, dict) or not isinstance(data.get("routes"), dict):
            return data
        routes = dict(data["routes"])
        for phase, targets in routes.items():
            if isinstance(targets, list | tuple):
                routes[phase] = dict.fromkeys(targets, "1")
        entry = data.get("entry", ())
        if isinstance(entry, dict):
            entry = {case: _as_list(phases) for case, phases in entry.items()}
        return data | {"routes": routes, "entry": _as_list(entry)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if isinstance(self.entry, dict) != (self.entry_by is not None):
            remedy = "Give `entry_by` together with an `entry` for each of its values."
            raise InputError("`entry` and `entry_by` do not match.", remedy)
        if not self.exits:
            raise InputError("there is no way out.", "Give a phase an exit.", key="routes")
        for phases in self.entries.values():
            if not phases or len(set(phases)) < len(phases):
                remedy = "List at least one phase, and each only once."
                raise InputError("this is no list of phases.", remedy, key="entry")
            for phase in phases:
                if phase not in self.routes:
                    raise InputError(f"'{phase}' is not a phase.", suggest(phase, self.routes), key="entry")
        if isinstance(self.entry_covariates, dict):
            for case in self.entry_covariates:
                if case not in self.entries:
                    remedy = suggest(case, self.entries)
                    raise InputError(f"'{case}' has no entry.", remedy, key="entry_covariates")
        # The model's own rules cover the rest: a way out of every phase, and distinct names.
        rates = {phase: dict.fromkeys(row, 1) for phase, row in self.routes.items()}
        PhaseType.parse({"exits": self.exits, "rates": rates, "effects": {key: {} for key in self.effects}})
        return self

    @classmethod
    def coxian(
        cls, phases: int, exits: tuple[str, ...], covariates: Covariates, effects: RateEffects
    ) -> Self:
        """Phases in a row, each with every exit. See `fit_phase_type` for `effects`."""
        prefix = "phase " if any(f"S{i + 1}" in exits for i in range(phases)) else "S"
        names = [f"{prefix}{i + 1}" for i in range(phases)]
        own = covariates if effects == "rate" else "1"
        routes = {name: dict.fromkeys([*names[i + 1 : i + 2], *exits], own) for i, name in enumerate(names)}
        shared = {"rate": [], "shared": [EVERY], "exit": list(exits)}[effects]
        if effects == "exit" and phases > 1:
            shared.append(ONWARD)
        return cls.parse({"routes": routes, "effects": dict.fromkeys(shared, covariates)})

    @property
    def exits(self) -> tuple[str, ...]:
        """The destinations that are not phases."""
        return tuple(dict.fromkeys(to for row in self.routes.values() for to in row if to not in self.routes))

    @property
    def entries(self) -> dict[str, tuple[str, ...]]:
        """The phases of entry by case. Without `entry_by` there is one case, with an empty name."""
        if isinstance(self.entry, dict):
            return self.entry
        return {"": self.entry or (next(iter(self.routes)),)}

    @property
    def is_coxian(self) -> bool:
        """Whether it is phases in a row, entered at the first, each with every exit."""
        phases = list(self.routes)
        for i, phase in enumerate(phases):
            if set(self.routes[phase]) != {*phases[i + 1 : i + 2], *self.exits}:
                return False
        return self.entries == {"": (phases[0],)}

    def reachable(self, case: str) -> set[str]:
        """The phases and exits that a patient of this case can come to."""
        reached = set(self.entries[case])
        for _ in self.routes:
            reached |= {target for phase in reached for target in self.routes.get(phase, ())}
        return reached

    def entry_formula(self, case: str) -> Covariates:
        """What this case's choice of a first phase depends on."""
        if isinstance(self.entry_covariates, dict):
            return self.entry_covariates.get(case, "1")
        return self.entry_covariates

    def columns(self) -> list[str]:
        """The covariates that it reads."""
        formulas = [formula for row in self.routes.values() for formula in row.values()]
        formulas += [*self.effects.values(), *map(self.entry_formula, self.entries)]
        by = [self.entry_by] if self.entry_by else []
        return list(dict.fromkeys([*by, *formula_columns(*formulas)]))


def _as_list(phases: Any) -> Any:
    return [phases] if isinstance(phases, str) else phases


def _structure_of(model: PhaseType) -> dict[str, Any]:
    """A model's routes and terms, without its numbers."""
    cases = model.start.cases or {"": model.start}
    entry = {value: case.phases() for value, case in cases.items()}
    entry_terms = {
        value: [term for term in dict.fromkeys(case.terms()) if term != INTERCEPT]
        for value, case in cases.items()
    }
    routes = {
        phase: {to: list(rate.effects) for to, rate in row.items()} for phase, row in model.rates.items()
    }
    return {
        "routes": routes,
        "entry": entry if model.start.by else entry[""],
        "entry_by": model.start.by,
        "entry_covariates": entry_terms,
        "effects": {key: list(effects) for key, effects in model.effects.items()},
    }
