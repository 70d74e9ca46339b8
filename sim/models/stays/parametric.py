"""A stay whose exit has logistic odds, and whose length has a law that covariates multiply."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from sim.core.errors import InputError, suggest
from sim.core.spec import Array, Positive, Probability, Spec, normalise
from sim.core.terms import Effects, linear
from sim.models.model import Rate, Slot
from sim.models.stays.families import FAMILIES, FamilyName
from sim.models.stays.mixture_law import MixtureLaw, ScaledCases
from sim.models.stays.model import EVERY, StayModel
from sim.models.stays.stay_law import StayLaw

MAX_COMPONENTS = 30


class StayComponent(Spec):
    """One law of a length of stay, which may be part of a mixture."""

    scale: Positive
    """In days, where every term is 0: a lognormal's or log-logistic's median, or a gamma's mean / shape."""
    shape: Positive
    """A lognormal's sigma, a gamma's or log-logistic's shape, or an Erlang's number of phases."""
    share: Probability = 1
    """The share of stays that follow this component."""
    effects: Effects = Field(default_factory=dict)
    """For each term, the logarithm of the ratio by which one unit multiplies these stays alone."""


class ParametricStay(StayModel):
    """An accelerated-failure-time model for the length, given an exit drawn from a multinomial logit."""

    kind: Literal["parametric_stay"] = "parametric_stay"
    """What kind of model this is."""
    family: FamilyName
    """The law of each component: lognormal, gamma, log_logistic or erlang_mixture."""
    lengths: dict[str, tuple[StayComponent, ...]]
    """For each exit, the component or components of its stays. `all` serves the exits that are not listed."""
    odds: dict[str, Rate] = Field(default_factory=dict)
    """For every exit but one, its odds against that one. An effect is the logarithm of an odds ratio."""
    effects: Effects = Field(default_factory=dict)
    """For each term, the logarithm of the ratio by which one unit multiplies every stay."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        data = super().from_shorthand(data)
        if not isinstance(data, dict) or not isinstance(data.get("lengths"), dict):
            return data
        lengths = {key: [law] if isinstance(law, dict) else law for key, law in data["lengths"].items()}
        return data | {"lengths": lengths}

    @model_validator(mode="after")
    def _exits_agree(self) -> Self:
        if EVERY in self.exits or len(set(self.exits)) < len(self.exits):
            raise InputError(
                f"each exit needs a name of its own, other than '{EVERY}'.", "Rename it.", key="exits"
            )
        for name in self.lengths:
            if name not in (*self.exits, EVERY):
                raise InputError(f"'{name}' is not an exit.", suggest(name, self.exits), key="lengths")
        for name in self.odds:
            if name not in self.exits:
                raise InputError(f"'{name}' is not an exit.", suggest(name, self.exits), key="odds")
        for exit in self.exits:
            if exit not in self.lengths and EVERY not in self.lengths:
                raise InputError(f"'{exit}' has no law.", f"Give it one, or give `{EVERY}`.", key="lengths")
        if len(self.odds) != len(self.exits) - 1:
            raise InputError("every exit but one needs its odds.", "Give them against that one.", key="odds")
        return self

    @model_validator(mode="after")
    def _components_are_laws(self) -> Self:
        for components in self.lengths.values():
            if not 0 < len(components) <= MAX_COMPONENTS:
                remedy = f"Give 1 to {MAX_COMPONENTS}."
                raise InputError(f"a law has {len(components)} components.", remedy, key="lengths")
            normalise({str(i): component.share for i, component in enumerate(components)})
            for component in components:
                if self.family == "erlang_mixture" and component.shape % 1:
                    raise InputError("an Erlang's shape is whole.", "Round it, or use gamma.", key="lengths")
                if self.family == "log_logistic" and component.shape <= 1:
                    raise InputError("this law has no mean.", "Give a shape above 1.", key="lengths")
        return self

    def _components(self) -> Iterator[tuple[str, int, StayComponent]]:
        for key, components in self.lengths.items():
            for number, component in enumerate(components):
                yield key, number, component

    def terms(self) -> list[str]:
        terms = list(self.effects)
        for _, _, component in self._components():
            terms += component.effects
        for odds in self.odds.values():
            terms += odds.effects
        return terms

    def describe(self) -> str:
        if self.family == "erlang_mixture":
            return f"{len(list(self._components()))}-Erlang mixture"
        return self.family.replace("_", "-")

    def slots(self) -> dict[str, Slot]:
        slots = {f"stay.{term}": Slot(("effects", term)) for term in self.effects}
        for exit, odds in self.odds.items():
            slots |= odds.slots(f"odds[{exit}]", "odds", exit)
        for key, number, component in self._components():
            path = ("lengths", key, number)
            name = f"stay[{key}]"
            if len(self.lengths[key]) > 1:
                name = f"stay[{key}, {number + 1}]"
                slots[f"{name}.share"] = Slot((*path, "share"), "logit")
            slots[f"{name}.scale"] = Slot((*path, "scale"), "log")
            if self.family != "erlang_mixture":
                slots[f"{name}.shape"] = Slot((*path, "shape"), "log")
            slots |= {f"{name}.{term}": Slot((*path, "effects", term)) for term in component.effects}
        return slots

    def _scaled_parameters(self, factor: float) -> dict[str, float]:
        values = self.parameters()
        scales = [name for name, slot in self.slots().items() if slot.path[3:] == ("scale",)]
        return {name: factor * values[name] for name in scales}

    def _parts(self, table: pd.DataFrame) -> list[ScaledCases]:
        """Each component, with each row's scale and its chance of that component and each exit."""
        self.check_covariates(self.terms(), table)
        with np.errstate(over="ignore", invalid="ignore"):
            odds = np.ones((len(table), len(self.exits)))
            for exit, rate in self.odds.items():
                odds[:, self.exits.index(exit)] = rate(table)
            exit_shares = odds / odds.sum(axis=1, keepdims=True)
            shared = linear(self.effects, table)
            parts = []
            for key, _, component in self._components():
                serves = [key == (exit if exit in self.lengths else EVERY) for exit in self.exits]
                share = component.share / sum(other.share for other in self.lengths[key])
                scales = component.scale * np.exp(shared + linear(component.effects, table))
                if not (np.all((scales > 0) & np.isfinite(scales)) and np.isfinite(exit_shares).all()):
                    problem = "At these covariates a stay is infinite, undefined or zero."
                    raise InputError(problem, "Check their units.")
                family = FAMILIES[self.family](component.shape)
                parts.append(ScaledCases(family, scales, share * exit_shares * serves))
        return parts

    def uncalibrated_means(self, table: pd.DataFrame) -> Array:
        means = np.zeros(len(table))
        for family, scales, weights in self._parts(table):
            means += family.moment_beyond(1, np.zeros(1)) * scales * weights.sum(axis=1)
        return means

    def _law_over(self, table: pd.DataFrame, weights: Array) -> StayLaw:
        parts = [part._replace(weights=part.weights * weights[:, None]) for part in self._parts(table)]
        return MixtureLaw(tuple(part.merged() for part in parts), self.exits)

    def _chance_of_lasting(self, table: pd.DataFrame, days: Array) -> Array:
        chance = np.zeros(len(table))
        for family, scales, weights in self._parts(table):
            chance += family.sf(days / scales) * weights.sum(axis=1)
        return chance

    def _draw(self, table: pd.DataFrame, rng: np.random.Generator, spent: Array) -> tuple[Array, Array]:
        parts = self._parts(table)
        under_way = np.flatnonzero(spent > 0)
        lasting = np.ones((len(parts), len(table)))
        for i, (family, scales, _) in enumerate(parts):
            lasting[i, under_way] = np.maximum(family.sf(spent[under_way] / scales[under_way]), 1e-290)
        # The days already spent say something about a patient's component and exit.
        chances = np.hstack([part.weights * lasting[i, :, None] for i, part in enumerate(parts)])
        totals = np.cumsum(chances, axis=1)
        chosen = np.sum(rng.random((len(table), 1)) * totals[:, -1:] >= totals[:, :-1], axis=1)
        component, exits = np.divmod(chosen, len(self.exits))
        days = np.zeros(len(table))
        for i, (family, scales, _) in enumerate(parts):
            new = np.flatnonzero((component == i) & (spent == 0))
            days[new] = scales[new] * family.draw(rng, len(new))
            old = under_way[component[under_way] == i]
            days[old] = scales[old] * family.isf(lasting[i, old] * (1 - rng.random(len(old))))
        return np.maximum(days - spent, 0), exits
