"""The structure to fit, as `fit_mmmpp` and a scenario's `[fit]` table spell it."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from estimators.core.formulas import Covariates, formula_columns
from sim.core.errors import suggest
from sim.core.spec import Positive, Spec
from sim.models.claims.cohort import Recorded, Ties
from sim.models.claims.marks import ALL, Family

MAX_FITTED_STATES = 10
GROUPS = ("transitions", "death", "rates")


class MarkOptions(Spec):
    """Written as "gamma", or as "gamma ~ age + sex"."""

    family: Family
    covariates: Covariates = "1"

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        family, _, formula = data.partition("~")
        return {"family": family.strip(), "covariates": formula.strip() or "1"}


class MmmppOptions(Spec):
    """The keywords of `fit_mmmpp`, which documents them."""

    states: int | tuple[str, ...] | tuple[int, ...] = 2
    marks: dict[str, MarkOptions] | None = None
    transitions: Covariates = "1"
    rates: Covariates = "1"
    death: Covariates | Literal[False] = "1"
    shared: dict[str, Covariates] = Field(default_factory=dict)
    allowed: dict[str, tuple[str, ...]] | None = None
    initial: Literal["free", "stationary"] | tuple[str, ...] = "free"
    steps: dict[str, Positive] = Field(default_factory=dict)
    recorded: Recorded | None = None
    ties: Ties | None = None
    quiet_time: bool = True
    negative: Literal["refuse", "net"] | None = None
    per: Positive = 1
    starts: int | None = Field(None, ge=1, le=1000)

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(initial := data.get("initial"), list | tuple):
            data = data | {"initial": list(map(str, initial))}
        if isinstance(data, dict) and isinstance(allowed := data.get("allowed"), dict):
            lists = {state: to if isinstance(to, list | tuple) else [to] for state, to in allowed.items()}
            return data | {"allowed": {str(state): list(map(str, to)) for state, to in lists.items()}}
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        given = (self.states,) if isinstance(self.states, int) else self.states
        counts = [count for count in given if isinstance(count, int)] or [len(given)]
        if not 1 <= min(counts) <= max(counts) <= MAX_FITTED_STATES:
            raise ValueError(f"states: give from 1 to {MAX_FITTED_STATES} states.")
        names, *others_to_try = self.candidates()
        if len(set(names)) < len(names) or {ALL, "death"} & set(names):
            raise ValueError(f"states: give each state a name of its own, other than '{ALL}' and 'death'.")
        if others_to_try and (self.allowed is not None or isinstance(self.initial, tuple)):
            raise ValueError("`allowed` and `initial` name states. Give one number of states with them.")
        named = [("initial", name, names) for name in self.initial if isinstance(self.initial, tuple)]
        named += [("shared", name, (*GROUPS, *(self.marks or ()))) for name in self.shared]
        for state, targets in (self.allowed or {}).items():
            others = (*(name for name in names if name != state), "death")
            named += [("allowed", state, names), *((f"allowed.{state}", to, others) for to in targets)]
        for key, name, known in named:
            if name not in known:
                raise ValueError(f"{key}: '{name}' cannot go here. {suggest(name, known)}")
        if not self.initial:
            raise ValueError("initial: name at least one state.")
        for position, name in enumerate(marks := self.marks or {}):
            if name in ("id", "time", *GROUPS):
                raise ValueError(f"marks: '{name}' cannot be a mark. Rename the column.")
            above = [key for key, mark in list(marks.items())[:position] if mark.family == "categorical"]
            for parent in set(formula_columns(*self.covariates(name))) & set(marks) - set(above):
                raise ValueError(f"marks.{name}: to depend on '{parent}', list that first, as categorical.")
        self.columns()
        return self

    def candidates(self) -> list[tuple[str, ...]]:
        """The states' names, for each number of states to try."""
        given = (self.states,) if isinstance(self.states, int) else self.states
        if counts := sorted({count for count in given if isinstance(count, int)}):
            return [tuple(str(i + 1) for i in range(count)) for count in counts]
        return [tuple(map(str, given))]

    def covariates(self, name: str) -> tuple[Covariates, Covariates]:
        """Of a group of rates, or of a mark: those whose effects differ by state, and the shared ones."""
        own = self.marks[name].covariates if self.marks and name in self.marks else getattr(self, name)
        return own or "1", self.shared.get(name, "1")

    def columns(self) -> list[str]:
        """The covariates to read from the people table."""
        used = formula_columns(
            *(each for name in (*GROUPS, *(self.marks or ())) for each in self.covariates(name))
        )
        return [column for column in dict.fromkeys([*used, *self.steps]) if column not in (self.marks or ())]
