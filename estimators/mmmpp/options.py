"""The structure to fit, as `fit_mmmpp` and a scenario's `[fit]` table spell it."""

import datetime
from collections.abc import Collection
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from estimators.core.formulas import Covariates, formula_columns
from sim.core.errors import InputError, Option, suggest
from sim.core.spec import Positive, Spec
from sim.models.claims.cohort import Recorded, Ties
from sim.models.claims.marks import ALL, Family

MAX_FITTED_STATES = 10
MOST_CHOSEN_STATES = 4
"""Assumed: on real claims BIC goes on asking for states, and more than these are seldom of use."""
GROUPS = ("transitions", "death", "rates")

FrailtyChoice = Literal["auto", "none", "gamma"]
CalendarPart = Literal["weekdays", "months", "holidays"]
CalendarChoice = Literal["auto", "none"] | tuple[CalendarPart, ...]
StandardErrors = Literal["clustered", "model"]


def _require(name: str, known: Collection[str], key: str) -> None:
    if name not in known:
        raise InputError(f"'{name}' cannot go here.", suggest(name, known), key=key)


class MarkOptions(Spec):
    """Written as "gamma", or as "gamma ~ age + sex"."""

    family: Family
    """The family of the mark's distribution."""
    covariates: Covariates = "1"
    """A formula, whose effects differ between the states."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        family, _, formula = data.partition("~")
        return {"family": family.strip(), "covariates": formula.strip() or "1"}


class MmmppOptions(Spec):
    """The keywords of `fit_mmmpp`."""

    states: int | tuple[str, ...] | tuple[int, ...] | None = None
    """How many hidden states, their names, or several numbers to compare. By default the data decide."""
    frailty: FrailtyChoice = "auto"
    """Whether people have their own levels of use: `gamma`, `none`, or `auto` to let the data decide."""
    non_users: bool | None = None
    """Whether some people never claim. By default the data decide, if `frailty` is `auto`."""
    death_link: bool = False
    """Whether a person's own level also acts on their death rate."""
    calendar: CalendarChoice | None = None
    """Any of `weekdays`, `months` and `holidays`; `none`; or `auto`, the default unless frailty is off."""
    holidays: str | tuple[datetime.date, ...] = Field((), union_mode="left_to_right")
    """Public holidays: a country's code, such as `US` or `GB-ENG`, or a list of dates."""
    marks: dict[str, MarkOptions] | None = None
    """The columns that describe each contact, and their families. By default its cost and kind."""
    transitions: Covariates = "1"
    """A formula for the rates of moving, with an effect for each move."""
    rates: Covariates = "1"
    """A formula for the contact rates, with an effect for each state."""
    death: Covariates | Literal[False] = "1"
    """A formula for the death rates; or false, to treat a death as the mere end of follow-up."""
    shared: dict[str, Covariates] = Field(default_factory=dict)
    """Formulas with one effect for all states, under `transitions`, `rates`, `death` or a mark's name."""
    allowed: dict[str, tuple[str, ...]] | None = None
    """For each state, the states (and `death`) that it can move to. By default all."""
    initial: Literal["free", "stationary"] | tuple[str, ...] = "free"
    """The chances of the states at entry: `free`, `stationary`, or the states in which people can enter."""
    steps: dict[str, Positive] = Field(default_factory=dict)
    """Covariates that rise by 1 each time that this long has passed since entry, as an age in years does."""
    recorded: Recorded | None = None
    """`contact_days` or `exact`. By default the first if the times are whole numbers."""
    ties: Ties | None = None
    """Whether to `keep` or `merge` lines at the same exact time. By default, more than two are merged."""
    quiet_time: bool = True
    """Whether the time before a person's first contact and after their last counts."""
    negative: Literal["refuse", "net"] | None = None
    """`net` offsets reversals within a contact. It is the default for dated claims and the default marks."""
    standard_errors: StandardErrors = "clustered"
    """`clustered` by person, or from the `model` alone, which holds only if people differ as it says."""
    held_out: bool | None = None
    """Whether to test the states on people who are held out. By default, if their number was chosen."""
    per: Positive = 1
    """Rates are reported per this many units of time."""
    starts: int | None = Field(None, ge=1, le=1000)
    """How many starting values to try for each number of states."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = dict(data)
        if data.get("states") in ("auto", ["auto"]):
            data["states"] = None
        if isinstance(data.get("initial"), list | tuple):
            data["initial"] = [str(state) for state in data["initial"]]
        if isinstance(data.get("allowed"), dict):
            given = data["allowed"]
            lists = {state: to if isinstance(to, list | tuple) else [to] for state, to in given.items()}
            data["allowed"] = {str(state): [str(name) for name in to] for state, to in lists.items()}
        if data.get("calendar") in (["auto"], ["none"]):
            data["calendar"] = data["calendar"][0]
        elif data.get("calendar") in ("weekdays", "months", "holidays"):
            data["calendar"] = [data["calendar"]]
        return data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self._check_states()
        for name in self.shared:
            _require(name, (*GROUPS, *(self.marks or ())), "shared")
        self._check_marks()
        if self.frailty == "none" and (self.non_users or self.death_link):
            remedy = f"Give {Option('frailty', 'gamma')}, or leave them out."
            raise InputError("non-users and a link to death are parts of frailty.", remedy, key="frailty")
        if isinstance(self.calendar, tuple) and "holidays" in self.calendar and not self.holidays:
            raise InputError("no holidays are given.", f"Give {Option('holidays')}.", key="calendar")
        self.columns()
        return self

    def _check_states(self) -> None:
        given = (self.states,) if isinstance(self.states, int) else self.states
        if given is not None:
            counts = [count for count in given if isinstance(count, int)] or [len(given)]
            if not 1 <= min(counts) <= max(counts) <= MAX_FITTED_STATES:
                remedy = f"Give from 1 to {MAX_FITTED_STATES} states."
                raise InputError("this many cannot be fitted.", remedy, key="states")
        names, *others = self.candidates()
        if len(set(names)) < len(names) or {ALL, "death"} & set(names):
            remedy = f"Give each state a name of its own, other than '{ALL}' and 'death'."
            raise InputError("a name cannot be used.", remedy, key="states")
        if others and self._names_states():
            raise InputError("`allowed` and `initial` name states.", "Give one number of states with them.")
        if not self.initial:
            raise InputError("it is empty.", "Name at least one state.", key="initial")
        if isinstance(self.initial, tuple):
            for name in self.initial:
                _require(name, names, "initial")
        for state, targets in (self.allowed or {}).items():
            _require(state, names, "allowed")
            for to in targets:
                _require(to, [*(name for name in names if name != state), "death"], f"allowed.{state}")

    def _check_marks(self) -> None:
        marks = self.marks or {}
        categorical_above: set[str] = set()
        for name, mark in marks.items():
            if name in ("id", "time", *GROUPS):
                raise InputError(f"'{name}' cannot be a mark.", "Rename the column.", key="marks")
            for column in formula_columns(*self.covariates(name)):
                if column in marks and column not in categorical_above:
                    remedy = "List that first, as categorical."
                    raise InputError(f"it depends on '{column}'.", remedy, key=f"marks.{name}")
            if mark.family == "categorical":
                categorical_above.add(name)

    def _names_states(self) -> bool:
        return self.allowed is not None or isinstance(self.initial, tuple)

    @property
    def chooses_states(self) -> bool:
        """Whether the number of states is left to the data. Options that name states imply two."""
        return self.states is None and not self._names_states()

    def candidates(self) -> list[tuple[str, ...]]:
        """The states' names, for each number of states to try."""
        given: tuple[Any, ...]
        if self.states is None:
            given = tuple(range(1, MOST_CHOSEN_STATES + 1)) if self.chooses_states else (2,)
        else:
            given = (self.states,) if isinstance(self.states, int) else self.states
        if given and isinstance(given[0], int):
            return [tuple(str(i + 1) for i in range(count)) for count in sorted(set(given))]
        return [tuple(map(str, given))]

    def calendar_choice(self) -> CalendarChoice:
        """`calendar`, with its default filled in. The paper's model has neither frailty nor a calendar."""
        if self.calendar is not None:
            return self.calendar
        return "none" if self.frailty == "none" and not self.holidays else "auto"

    def covariates(self, name: str) -> tuple[Covariates, Covariates]:
        """Of a group of rates, or of a mark: those whose effects differ by state, and the shared ones."""
        own = self.marks[name].covariates if self.marks and name in self.marks else getattr(self, name)
        return own or "1", self.shared.get(name, "1")

    def columns(self) -> list[str]:
        """The covariates to read from the people table."""
        marks = self.marks or {}
        used = formula_columns(*(each for name in (*GROUPS, *marks) for each in self.covariates(name)))
        return [column for column in dict.fromkeys([*used, *self.steps]) if column not in marks]
