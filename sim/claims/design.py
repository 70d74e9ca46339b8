"""Who is followed and for how long, what is done to them, and how their claims are recorded."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.spec import Array, NonNegative, Positive, Probability, Spec
from sim.core.terms import Term
from sim.models.claims.chains import CONTACT, DEATH
from sim.models.claims.cohort import CohortModel
from sim.models.model import Rate
from sim.models.population import Population

MAX_PEOPLE = 20_000_000
MAX_EVENTS = 200_000_000
MAX_SPELLS = 50_000_000


class PerRate(Spec):
    """A number for some of a model's rates: one for a whole group of them, or a table by state."""

    transitions: NonNegative | dict[str, dict[str, NonNegative]] = Field(default_factory=dict)
    rates: NonNegative | dict[str, NonNegative] = Field(default_factory=dict)
    death: NonNegative | dict[str, NonNegative] = Field(default_factory=dict)

    def matrix(self, model: CohortModel, default: float, key: str) -> Array:
        """The numbers, laid out as `model.intensities` is."""
        n, index = len(model.states), model.states.index
        matrix = np.full((n, n + 2), default, dtype=float)
        for name, column in (("rates", CONTACT), ("death", DEATH), ("transitions", slice(n))):
            given, known = getattr(self, name), getattr(model, name)
            if not isinstance(given, dict):
                matrix[:, column] = given
                continue
            for state, value in given.items():
                _require(state, known, f"{key}.{name}")
                for to in value if isinstance(value, dict) else ():
                    _require(to, known[state], f"{key}.{name}.{state}")
                    matrix[index(state), index(to)] = value[to]
                if not isinstance(value, dict):
                    matrix[index(state), column] = value
        return matrix


def _require(name: str, known: Any, key: str) -> None:
    if name not in known:
        raise InputError(f"{key}: the model has no '{name}' there. {suggest(name, known)}")


class Intervention(PerRate):
    """From `start`, multiplies the rates of the people in `who`, and sets their covariates."""

    start: float = 0
    stop: float | None = None
    """When the multipliers end. Covariates that were set stay so."""
    who: Term | None = None
    """A condition on covariates, as they are at `start` or at a later entry. Everyone by default."""
    uptake: Probability = 1
    set: dict[str, float | str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.stop is not None and self.stop < self.start:
            raise ValueError("make `stop` later than `start`.")
        return self


class Frailty(PerRate):
    """The standard deviations of the logs of each person's own multipliers, which have a mean of 1.

    A person has one draw for their contact rates, and another for their transitions and death.
    """

    levels: dict[str, Positive] = Field(default_factory=dict)
    """By categorical mark: the same for the rate of each level. Not in states that `rates` leaves out."""

    def multipliers(self, model: CohortModel, draws: Any) -> Array:
        """Of `model.intensities`, for each row of a cohort's `frailty` table."""
        sd = self.matrix(model, 0, "frailty")
        own = np.column_stack([draws["transitions"], draws["rates"]])
        states, columns = np.nonzero(sd)
        result, acting = np.ones((len(own), *sd.shape)), sd[states, columns]
        result[:, states, columns] = np.exp(acting * own[:, columns // (sd.shape[1] - 1)] - acting**2 / 2)
        return result


class LastClaim(Spec):
    """A claim at the moment of death, such as an ambulance ride."""

    probability: Probability | dict[str, Probability]
    """One number, or one for each state that it can follow."""
    marks: dict[str, float | str] = Field(default_factory=dict)
    """Its fixed marks. The others are drawn as usual."""


class CohortDesign(Spec):
    """All that a simulation needs besides the model. Times are in the model's unit: days, as a rule."""

    people: int = Field(500, ge=1, le=MAX_PEOPLE)
    population: Population | None = None
    """Covariates at entry; by default the model's own."""
    follow_up: Positive | tuple[NonNegative, Positive] | None = None
    """One length, or a range to draw from evenly; by default that of the fitted data, or five years."""
    enrolment: NonNegative = 0
    """Entries are spread evenly from 0 to this time."""
    end: Positive | None = None
    """The date at which all follow-up ends."""
    drop_out: Rate | None = None
    """The rate of leaving alive, per the model's `per`, at the covariates of entry."""
    index_event: bool = False
    """Whether everyone has a contact at entry."""
    interventions: dict[str, Intervention] = Field(default_factory=dict)
    frailty: Frailty = Field(default_factory=Frailty)
    whole_days: bool = False
    """Round times up, so that day d covers (d - 1, d]."""
    split: Probability = 0
    """The share of contacts that are billed as two lines, between which their amounts are divided."""
    missing: dict[str, Probability] = Field(default_factory=dict)
    """By mark, the share of contacts at which it is missing."""
    last_claim: LastClaim | None = None

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if isinstance(self.follow_up, tuple) and self.follow_up[0] > self.follow_up[1]:
            raise ValueError("follow_up: give the shortest first.")
        if self.end is not None and self.end < self.enrolment:
            raise ValueError("end: make it no earlier than the end of `enrolment`.")
        return self

    def check(self, model: CohortModel) -> None:
        """Refuse a state, rate or mark that the model does not have."""
        self.frailty.matrix(model, 0, "frailty")
        for name, intervention in self.interventions.items():
            intervention.matrix(model, 1, f"interventions.{name}")
        for name in self.frailty.levels:
            _require(name, [key for key, mark in model.marks.items() if mark.probabilities], "frailty.levels")
        for name in self.missing:
            _require(name, model.marks, "missing")
        if last := self.last_claim:
            for state in last.probability if isinstance(last.probability, dict) else ():
                _require(state, model.states, "last_claim.probability")
            for name, value in last.marks.items():
                _require(name, model.marks, "last_claim.marks")
                if model.marks[name].probabilities:
                    _require(str(value), model.marks[name].levels(), f"last_claim.marks.{name}")
                elif isinstance(value, str):
                    raise InputError(f"last_claim.marks.{name}: give a number, not '{value}'.")
