"""Frailty: each person's own lasting level of use, which no covariate records."""

from typing import Any

import numpy as np
from pydantic import Field
from scipy import special

from sim.core.spec import Array, NonNegative, Spec
from sim.models.model import Slot

MOST_LOG_DEATH_FACTOR = 7.0
"""A person's level changes their death rate at most about a thousandfold."""


def death_factors(log_levels: Array, death_link: float) -> Array:
    """What people's levels multiply their death rates by. It is 1 for a non-user, whose level is 0."""
    logs = death_link * np.where(np.isneginf(log_levels), 0, log_levels)
    return np.asarray(np.exp(np.clip(logs, -MOST_LOG_DEATH_FACTOR, MOST_LOG_DEATH_FACTOR)))


class GammaFrailty(Spec):
    """A person's level multiplies their contact rate in every state. A bare number is the variance."""

    variance: NonNegative
    """The variance of the levels of those who use care. They follow a gamma law with a mean of 1."""
    non_users: float = Field(0, ge=0, lt=1)
    """The share of people whose level is 0, and who never claim."""
    death_link: float | None = Field(None, ge=-5, le=5)
    """Death rates are multiplied by the person's level to this power. By default they are not."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        return {"variance": data} if isinstance(data, int | float) else data

    def slots(self) -> dict[str, Slot]:
        """Its parameters, as a model names them."""
        slots = {"frailty.variance": Slot(("frailty", "variance"), "log")}
        if self.non_users:
            slots["frailty.non_users"] = Slot(("frailty", "non_users"), "logit")
        if self.death_link is not None:
            slots["frailty.death_link"] = Slot(("frailty", "death_link"))
        return slots

    def quantile(self, chances: Array) -> Array:
        """The level below which each share of all the people lie."""
        of_users = np.maximum(chances - self.non_users, 0) / (1 - self.non_users)
        if self.variance == 0:
            return (chances >= self.non_users).astype(float)
        return np.asarray(special.gammaincinv(1 / self.variance, of_users) * self.variance)
