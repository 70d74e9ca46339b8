"""What a contact carries, and how its law depends on the hidden state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.spec import Array, NonNegative, Positive, Probability, Spec
from sim.core.terms import Effects, columns_of, design
from sim.core.uncertainty import Link
from sim.models.model import Slot

Family = Literal[
    "zero_adjusted_gamma", "gamma", "zero_adjusted_lognormal", "lognormal", "normal",
    "poisson", "negative_binomial", "bernoulli", "categorical",
]  # fmt: skip

# Each family's parameters and their links. Covariates act on the first, on the scale of its link.
PARAMETERS: dict[str, dict[str, Link]] = {
    "zero_adjusted_gamma": {"mean": "log", "sd": "log", "zero": "logit"},
    "gamma": {"mean": "log", "sd": "log"},
    "zero_adjusted_lognormal": {"median": "log", "sigma": "log", "zero": "logit"},
    "lognormal": {"median": "log", "sigma": "log"},
    "normal": {"mean": "identity", "sd": "log"},
    "poisson": {"mean": "log"},
    "negative_binomial": {"mean": "log", "size": "log"},
    "bernoulli": {"p": "logit"},
    "categorical": {},
}
COUNTS = ("poisson", "negative_binomial")
GAMMAS = ("gamma", "zero_adjusted_gamma")
LOGNORMALS = ("lognormal", "zero_adjusted_lognormal")
AMOUNTS = (*GAMMAS, *LOGNORMALS, *COUNTS)
"""The families whose values add up over claim lines."""
BY_STATE = ("mean", "sd", "zero", "median", "sigma", "size", "p")
ALL = "all"
"""In place of a state's name: shared by the states."""
MAX_CODES = 1_000_000


def by_state(values: Any, states: Sequence[str], key: str) -> Any:
    """A mapping by state, given one, or a list in the states' order, or one number for them all."""
    if isinstance(values, int | float):
        return dict.fromkeys(states, values)
    if not isinstance(values, list | tuple | np.ndarray):
        return values
    if len(values) != len(states):
        raise InputError(
            f"it has {len(values)} values.", f"Give one for each of the {len(states)} states.", key=key
        )
    return dict(zip(states, values, strict=True))


def check_states(names: Collection[str], states: Sequence[str], key: str) -> None:
    """Refuse a name that is not a state's."""
    for name in names:
        if name not in states:
            raise InputError(f"there is no state '{name}'.", suggest(name, states), key=key)


def parent_of(term: str, marks: Collection[str]) -> str | None:
    """The mark that `term` reads, if it reads one."""
    return next((column for column in columns_of([term]) if column in marks), None)


class BackgroundCodes(Spec):
    """Many codes that say nothing of the state, with the weights of Zipf's law."""

    codes: int = Field(ge=1, le=MAX_CODES)
    """How many codes there are."""
    exponent: NonNegative = 1
    """The k-th code has a weight of k to the power of minus this."""
    prefix: str = ""
    """The text before each code's number."""

    def names(self) -> list[str]:
        """The codes, from the commonest to the rarest."""
        width = len(str(self.codes))
        return [f"{self.prefix}{rank:0{width}}" for rank in range(1, self.codes + 1)]

    def shares(self) -> Array:
        """Each code's share of the background."""
        weights = np.arange(1.0, self.codes + 1) ** -self.exponent
        return np.asarray(weights / weights.sum())


class MarkLaw(Spec):
    """The law of one mark. Each parameter of its family has a value for each state."""

    family: Family
    """The family of distributions, which says which of the parameters below are needed."""
    mean: dict[str, float] | None = None
    """By state, the mean, in the mark's own unit. For a zero-adjusted family, that of the values above 0."""
    sd: dict[str, Positive] | None = None
    """By state, the standard deviation of a gamma or normal mark, in its own unit."""
    zero: dict[str, Probability] | None = None
    """By state, the chance that a zero-adjusted mark is 0."""
    median: dict[str, Positive] | None = None
    """By state, the median of a lognormal mark, in its own unit."""
    sigma: dict[str, Positive] | None = None
    """By state, the standard deviation of the log of a lognormal mark."""
    size: dict[str, Positive] | None = None
    """By state, the size of a negative binomial count. The smaller it is, the more the counts vary."""
    p: dict[str, Probability] | None = None
    """By state, the chance that a Bernoulli mark is 1."""
    probabilities: dict[str, dict[str, NonNegative]] | None = None
    """By level, then state. Relative weights will do, unless there is a background to take what is left."""
    background: BackgroundCodes | None = None
    """Further codes, which share whatever chance `probabilities` leave."""
    effects: dict[str, Effects] = Field(default_factory=dict)
    """By state, or under `all`. A term reads covariates, or one categorical mark above this one."""
    level_effects: dict[str, dict[str, Effects]] = Field(default_factory=dict)
    """A categorical mark's effects on the log odds of each level."""
    only: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    """The levels of a categorical mark above at which this one is present, as a drug's code is."""
    column: str | None = None
    """Its column in the events table, which categorical marks that are never present together may share."""

    @staticmethod
    def expand(data: Any, states: Sequence[str], key: str) -> Any:
        """A mark's data with every short spelling written out, now that the states are known."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        for name in data.keys() & BY_STATE:
            data[name] = by_state(data[name], states, f"{key}.{name}")
        if isinstance(data.get("probabilities"), dict):
            data["probabilities"] = {
                level: by_state(values, states, f"{key}.probabilities.{level}")
                for level, values in data["probabilities"].items()
            }
        effects = data.get("effects")
        if isinstance(effects, dict) and any(isinstance(value, int | float) for value in effects.values()):
            data["effects"] = {ALL: effects}
        return data

    @model_validator(mode="after")
    def _fits_family(self) -> Self:
        needed = list(PARAMETERS[self.family])
        optional = ["effects"]
        if self.family == "categorical":
            needed = ["probabilities"]
            optional = ["background", "level_effects"]
        for key in (*BY_STATE, "probabilities", "background", "effects", "level_effects"):
            if key not in optional and bool(getattr(self, key)) != (key in needed):
                raise InputError(f"a {self.family} mark takes {', '.join(needed)}.", f"Check '{key}'.")
        if self.mean and self.family != "normal" and min(self.mean.values()) <= 0:
            raise InputError(f"the mean of a {self.family} mark is above 0.", "Correct it.", key="mean")
        for level in self.level_effects:
            if level not in (self.probabilities or ()):
                raise InputError(f"'{level}' is not in probabilities.", "Add it there.", key="level_effects")
        if self.background and not set(self.background.names()).isdisjoint(self.probabilities or ()):
            raise InputError("a level has the name of a background code.", "Give the background a `prefix`.")
        return self

    def check_by_state(self, states: Sequence[str], with_contacts: Collection[str], key: str) -> None:
        """Refuse values that do not suit a model's states, of which some have contacts."""
        for parameter in PARAMETERS[self.family]:
            values = getattr(self, parameter)
            check_states(values, states, f"{key}.{parameter}")
            if len(values) < len(states):
                remedy = f"Give a value for each of {', '.join(states)}."
                raise InputError("a state is missing.", remedy, key=f"{key}.{parameter}")
        for effects in (self.effects, *self.level_effects.values()):
            check_states(set(effects) - {ALL}, states, f"{key}.effects")
        if not self.probabilities:
            return
        for level, values in self.probabilities.items():
            check_states(values, states, f"{key}.probabilities.{level}")
        for state, total in zip(states, self.weights(states).sum(axis=1), strict=True):
            too_much = self.background and total > 1 + 1e-9
            nothing = not self.background and total == 0 and state in with_contacts
            if too_much or nothing:
                problem = f"the probabilities sum to {total:g} in '{state}'."
                raise InputError(problem, "Correct them.", key=key)

    def levels(self) -> list[str]:
        """A categorical mark's levels, and then its background codes."""
        levels = list(self.probabilities or ())
        return levels + self.background.names() if self.background else levels

    def weights(self, states: Sequence[str]) -> Array:
        """The given weight of each level (columns) in each state (rows)."""
        levels = (self.probabilities or {}).values()
        return np.array([[level.get(state, 0.0) for level in levels] for state in states])

    def shares(self, states: Sequence[str]) -> Array:
        """The chance of each level in each state. A last column is that of the whole background, if any."""
        weights = self.weights(states)
        total = weights.sum(axis=1, keepdims=True)
        if self.background:
            return np.hstack([weights, np.maximum(1 - total, 0)])
        even = np.full(weights.shape, 1 / weights.shape[1])
        return np.asarray(np.divide(weights, total, out=even, where=total > 0))

    def values(self, name: str, states: Sequence[str]) -> Array:
        """One parameter in each state."""
        return np.array([getattr(self, name)[state] for state in states])

    def terms(self) -> list[str]:
        """The terms that act on this mark."""
        groups = [self.effects, *self.level_effects.values()]
        return list(dict.fromkeys(term for group in groups for effects in group.values() for term in effects))

    def shifts(self, terms: Sequence[str], table: Any, states: Sequence[str]) -> Array:
        """What `terms` add on the link scale: by row of `table`, state, and column of `shares`, if any."""
        groups = [self.effects]
        if self.probabilities:
            groups = [self.level_effects.get(level, {}) for level in self.probabilities]
        if self.background:
            groups.append({})
        slopes = np.zeros((len(terms), len(states), len(groups)))
        for t, i, k in np.ndindex(slopes.shape):
            slopes[t, i, k] = sum(groups[k].get(key, {}).get(terms[t], 0.0) for key in (ALL, states[i]))
        return np.tensordot(design(terms, table), slopes, 1)

    def slots(self, name: str) -> dict[str, Slot]:
        """Its parameters, given its name in a model."""
        slots = {}
        for parameter, link in PARAMETERS[self.family].items():
            for state in getattr(self, parameter):
                slots[f"{name}.{parameter}.{state}"] = Slot(("marks", name, parameter, state), link)
        for level, values in (self.probabilities or {}).items():
            for state in values:
                path = ("marks", name, "probabilities", level, state)
                slots[f"{name}.{level}.{state}"] = Slot(path, "logit")
        for level, effects in self.level_effects.items():
            slots |= _effect_slots(effects, f"{name}.{level}", ("marks", name, "level_effects", level))
        if self.effects:
            affected = next(iter(PARAMETERS[self.family]))
            slots |= _effect_slots(self.effects, f"{name}.{affected}", ("marks", name, "effects"))
        return slots


def _effect_slots(effects: Mapping[str, Effects], name: str, path: tuple[str, ...]) -> dict[str, Slot]:
    return {
        f"{name}.{state}.{term}": Slot((*path, state, term))
        for state, terms in effects.items()
        for term in terms
    }


def check_dependence(name: str, marks: Mapping[str, MarkLaw]) -> None:
    """Refuse a mark that depends on the others, or shares a column with them, in a meaningless way."""
    mark = marks[name]
    key = f"marks.{name}"
    above = list(marks)[: list(marks).index(name)]
    always_present = [other for other in above if marks[other].probabilities and not marks[other].only]
    if (mark.column or name) in ("id", "time"):
        raise InputError("the events table has that column already.", "Rename the mark.", key=key)
    for parent, levels in mark.only.items():
        if parent not in always_present or not set(levels) <= set(marks[parent].levels()):
            remedy = "Name a categorical mark above it, and some of that mark's levels."
            raise InputError(f"'{parent}' and its levels cannot go here.", remedy, key=f"{key}.only")
    for other in above:
        if (marks[other].column or other) == (mark.column or name) and not _can_share(mark, marks[other]):
            remedy = "Make both categorical, and part them by `only`."
            raise InputError(f"it shares a column with '{other}'.", remedy, key=key)
    for term in mark.terms():
        reads = parent_of(term, marks)
        if reads and (reads not in always_present or len(columns_of([term])) > 1):
            remedy = "Make it read covariates alone, or one categorical mark above it."
            raise InputError(f"'{term}' cannot act on this mark.", remedy, key=key)


def _can_share(first: MarkLaw, second: MarkLaw) -> bool:
    """Whether both marks are categorical, and are never present at the same contact."""
    parents = first.only.keys() & second.only.keys()
    apart = any(set(first.only[parent]).isdisjoint(second.only[parent]) for parent in parents)
    return bool(apart and first.probabilities and second.probabilities)
