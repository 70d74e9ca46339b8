"""Who is followed and for how long, what is done to them, and how their claims are recorded."""

from collections.abc import Collection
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


def _require(name: str, known: Collection[str], key: str) -> None:
    if name not in known:
        raise InputError(f"the model has no '{name}' there.", suggest(name, known), key=key)


class PerRate(Spec):
    """A number for some of a model's rates: one for a whole group of them, or a table by state."""

    transitions: NonNegative | dict[str, dict[str, NonNegative]] = Field(default_factory=dict)
    """For the rates of moving: one number, or one for each move, by the state left and the state entered."""
    rates: NonNegative | dict[str, NonNegative] = Field(default_factory=dict)
    """For the contact rates: one number, or one for each state."""
    death: NonNegative | dict[str, NonNegative] = Field(default_factory=dict)
    """For the death rates: one number, or one for each state."""

    def matrix(self, model: CohortModel, default: float, key: str) -> Array:
        """The numbers, laid out as `model.intensities` is, with `default` where none is given."""
        n = len(model.states)
        index = model.states.index
        matrix = np.full((n, n + 2), default, dtype=float)
        for name, column in (("rates", CONTACT), ("death", DEATH)):
            given = getattr(self, name)
            if not isinstance(given, dict):
                matrix[:, column] = given
                continue
            for state, value in given.items():
                _require(state, getattr(model, name), f"{key}.{name}")
                matrix[index(state), column] = value
        if not isinstance(self.transitions, dict):
            matrix[:, :n] = self.transitions
            return matrix
        for state, row in self.transitions.items():
            _require(state, model.transitions, f"{key}.transitions")
            for to, value in row.items():
                _require(to, model.transitions[state], f"{key}.transitions.{state}")
                matrix[index(state), index(to)] = value
        return matrix


class Intervention(PerRate):
    """From `start`, multiplies the rates of the people in `who`, and sets their covariates."""

    start: float = 0
    """When it begins, in the model's unit of time."""
    stop: float | None = None
    """When the multipliers end. Covariates that were set stay so."""
    who: Term | None = None
    """A condition on covariates, as they are at `start` or at a later entry. Everyone by default."""
    uptake: Probability = 1
    """The share of those people who take part."""
    set: dict[str, float | str] = Field(default_factory=dict)
    """The values that their covariates take from then on."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.stop is not None and self.stop < self.start:
            raise InputError("it comes before `start`.", "Make it later.", key="stop")
        return self


class LognormalFrailty(PerRate):
    """The standard deviations of the logs of each person's own multipliers, which have a mean of 1.

    A person has one draw for their contact rates, and another for their transitions and death.
    """

    levels: dict[str, Positive] = Field(default_factory=dict)
    """By categorical mark: the same for the rate of each level. Not in states that `rates` leaves out."""

    def multipliers(self, model: CohortModel, draws: Any) -> Array:
        """Factors on `model.intensities`, for each row of a cohort's `frailty` table."""
        sds = self.matrix(model, 0, "frailty")
        factors = np.ones((len(draws["rates"]), *sds.shape))
        for state, column in np.argwhere(sds):
            is_contact = column == sds.shape[1] + CONTACT
            normal = np.asarray(draws["rates" if is_contact else "transitions"])
            sd = sds[state, column]
            factors[:, state, column] = np.exp(sd * normal - sd**2 / 2)
        return factors


class LastClaim(Spec):
    """A claim at the moment of death, such as an ambulance ride."""

    probability: Probability | dict[str, Probability]
    """The chance that a death has one: one number, or one for each state that it can follow."""
    marks: dict[str, float | str] = Field(default_factory=dict)
    """Its fixed marks. The others are drawn as usual."""

    def chances(self, model: CohortModel) -> Array:
        """The probability after each state."""
        if isinstance(self.probability, dict):
            return np.array([self.probability.get(state, 0) for state in model.states])
        return np.full(len(model.states), self.probability)

    def check(self, model: CohortModel) -> None:
        """Refuse a state, mark or level that the model does not have."""
        if isinstance(self.probability, dict):
            for state in self.probability:
                _require(state, model.states, "last_claim.probability")
        for name, value in self.marks.items():
            _require(name, model.marks, "last_claim.marks")
            key = f"last_claim.marks.{name}"
            if model.marks[name].probabilities:
                _require(str(value), model.marks[name].levels(), key)
            elif isinstance(value, str):
                raise InputError(f"'{value}' is text.", "Give a number.", key=key)


class CohortDesign(Spec):
    """All that a simulation needs besides the model. Times are in the model's unit: days, as a rule."""

    people: int = Field(500, ge=1, le=MAX_PEOPLE)
    """How many people there are."""
    population: Population | None = None
    """Covariates at entry; by default the model's own."""
    follow_up: Positive | tuple[NonNegative, Positive] | None = None
    """One length, or a range to draw from evenly; by default that of the fitted data, or five years."""
    enrolment: NonNegative = 0
    """Entries are spread evenly from 0 to this time."""
    end: Positive | None = None
    """The time at which all follow-up ends."""
    drop_out: Rate | None = None
    """The rate of leaving alive, per the model's `per`, at the covariates of entry."""
    index_event: bool = False
    """Whether everyone has a contact at entry."""
    interventions: dict[str, Intervention] = Field(default_factory=dict)
    """By name, programmes that change some people's rates or covariates."""
    frailty: LognormalFrailty = Field(default_factory=LognormalFrailty)
    """Differences between people that the model does not know of, to see what they do to a fit."""
    whole_days: bool = False
    """Round times up, so that day d covers (d - 1, d]."""
    split: Probability = 0
    """The share of contacts that are billed as two lines, between which their amounts are divided."""
    missing: dict[str, Probability] = Field(default_factory=dict)
    """By mark, the share of contacts at which it is missing."""
    last_claim: LastClaim | None = None
    """A claim at the moment of death."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if isinstance(self.follow_up, tuple) and self.follow_up[0] > self.follow_up[1]:
            raise InputError("the range runs backwards.", "Give the shortest first.", key="follow_up")
        if self.end is not None and self.end < self.enrolment:
            raise InputError("it comes before the end of `enrolment`.", "Make it later.", key="end")
        return self

    def is_dated(self, model: CohortModel) -> bool:
        """Whether times are recorded as whole days."""
        return self.whole_days or model.recorded == "contact_days"

    def check(self, model: CohortModel) -> None:
        """Refuse a state, rate or mark that the model does not have."""
        self.frailty.matrix(model, 0, "frailty")
        for name, intervention in self.interventions.items():
            intervention.matrix(model, 1, f"interventions.{name}")
        categorical = [name for name, mark in model.marks.items() if mark.probabilities]
        for name in self.frailty.levels:
            _require(name, categorical, "frailty.levels")
        for name in self.missing:
            _require(name, model.marks, "missing")
        if self.last_claim:
            self.last_claim.check(model)
