"""What a contact carries, and how its law depends on the hidden state."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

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
GAMMAS, LOGNORMALS = ("gamma", "zero_adjusted_gamma"), ("lognormal", "zero_adjusted_lognormal")
AMOUNTS = (*GAMMAS, *LOGNORMALS, *COUNTS)
"""The families whose values add up over claim lines."""
BY_STATE = ("mean", "sd", "zero", "median", "sigma", "size", "p")
ALL = "all"
"""In place of a state's name: shared by the states."""
MAX_CODES = 1_000_000


def by_state(values: Any, states: Sequence[str], key: str) -> Any:
    """A mapping by state, given one, or a list in the states' order, or one number for them all."""
    if isinstance(values, list | tuple | np.ndarray):
        if len(values) != len(states):
            raise ValueError(
                f"{key} has {len(values)} values. Give one for each of the {len(states)} states."
            )
        return dict(zip(states, values, strict=True))
    return dict.fromkeys(states, values) if isinstance(values, int | float) else values


class Background(Spec):
    """Many codes that say nothing of the state. The k-th has a weight of k to the power of -`exponent`."""

    codes: int = Field(ge=1, le=MAX_CODES)
    exponent: NonNegative = 1
    prefix: str = ""

    def names(self) -> list[str]:
        width = len(str(self.codes))
        return [f"{self.prefix}{rank:0{width}}" for rank in range(1, self.codes + 1)]

    def shares(self) -> Array:
        weights = np.arange(1.0, self.codes + 1) ** -self.exponent
        return np.asarray(weights / weights.sum())


class Mark(Spec):
    """One mark. Each parameter of its family has a value for each state."""

    family: Family
    mean: dict[str, float] | None = None
    sd: dict[str, Positive] | None = None
    zero: dict[str, Probability] | None = None
    median: dict[str, Positive] | None = None
    sigma: dict[str, Positive] | None = None
    size: dict[str, Positive] | None = None
    p: dict[str, Probability] | None = None
    probabilities: dict[str, dict[str, NonNegative]] | None = None
    """By level, then state. Relative weights will do, unless there is a background to take what is left."""
    background: Background | None = None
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
        data = data | {
            name: by_state(data[name], states, f"{key}.{name}") for name in BY_STATE if name in data
        }
        if isinstance(levels := data.get("probabilities"), dict):
            data["probabilities"] = {
                level: by_state(values, states, f"{key}.probabilities.{level}")
                for level, values in levels.items()
            }
        effects = data.get("effects")
        if isinstance(effects, dict) and any(isinstance(value, int | float) for value in effects.values()):
            data["effects"] = {ALL: effects}
        return data

    @model_validator(mode="after")
    def _fits_family(self) -> Self:
        categorical = self.family == "categorical"
        needed = ["probabilities"] if categorical else list(PARAMETERS[self.family])
        allowed = [*needed, *(["background", "level_effects"] if categorical else ["effects"])]
        for key in (*BY_STATE, "probabilities", "background", "effects", "level_effects"):
            if key not in allowed if getattr(self, key) else key in needed:
                raise ValueError(f"a {self.family} mark takes {', '.join(needed)}. Check '{key}'.")
        if self.mean and self.family != "normal" and min(self.mean.values()) <= 0:
            raise ValueError(f"the mean of a {self.family} mark is above 0. Correct it.")
        if unknown := set(self.level_effects) - set(self.probabilities or ()):
            raise ValueError(
                f"level_effects has '{min(unknown)}', which is not in probabilities. Add it there."
            )
        if self.background and len(set(levels := self.levels())) < len(levels):
            raise ValueError("a level has the name of a background code. Give the background a `prefix`.")
        return self

    def levels(self) -> list[str]:
        """A categorical mark's levels, and then its background codes."""
        return [*(self.probabilities or ()), *(self.background.names() if self.background else ())]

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
        return np.asarray(np.where(total > 0, weights / np.where(total > 0, total, 1), 1 / weights.shape[1]))

    def values(self, name: str, states: Sequence[str]) -> Array:
        """One parameter in each state."""
        return np.array([getattr(self, name)[state] for state in states])

    def terms(self) -> list[str]:
        groups = [self.effects, *self.level_effects.values()]
        return list(dict.fromkeys(term for group in groups for effects in group.values() for term in effects))

    def shifts(self, terms: Sequence[str], table: Any, states: Sequence[str]) -> Array:
        """What `terms` add on the link scale: by row of `table`, state, and column of `shares`, if any."""
        groups = [self.level_effects.get(level, {}) for level in self.probabilities or ()] or [self.effects]
        slopes = np.zeros((len(terms), len(states), len(groups) + bool(self.background)))
        for t, i, k in np.ndindex(len(terms), len(states), len(groups)):
            slopes[t, i, k] = sum(groups[k].get(key, {}).get(terms[t], 0.0) for key in (ALL, states[i]))
        return np.tensordot(design(terms, table), slopes, 1)

    def slots(self, name: str) -> dict[str, Slot]:
        """Its parameters, given its name in a model."""
        slots = {
            f"{name}.{key}.{state}": Slot(("marks", name, key, state), link)
            for key, link in PARAMETERS[self.family].items()
            for state in getattr(self, key)
        }
        for level, values in (self.probabilities or {}).items():
            for state in values:
                slots[f"{name}.{level}.{state}"] = Slot(
                    ("marks", name, "probabilities", level, state), "logit"
                )
        groups: dict[str, tuple[tuple[str, ...], Mapping[str, Effects]]] = {
            level: (("level_effects", level), group) for level, group in self.level_effects.items()
        }
        if self.effects:
            groups[next(iter(PARAMETERS[self.family]))] = (("effects",), self.effects)
        for key, (path, group) in groups.items():
            for state, effects in group.items():
                for term in effects:
                    slots[f"{name}.{key}.{state}.{term}"] = Slot(("marks", name, *path, state, term))
        return slots


def parent_of(term: str, marks: Collection[str]) -> str | None:
    """The mark that `term` reads, if it reads one."""
    return next((column for column in columns_of([term]) if column in marks), None)
