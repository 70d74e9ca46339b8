"""The law of a length of time in days: a stay, or how long somebody will wait."""

import math
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.models.stays.phase_type import PhaseType

LAWS = ("lognormal", "gamma", "exponential", "fixed", "empirical", "phase_type")


class Mean(Spec):
    mean: Positive


class MeanAndSd(Mean):
    """Of the days themselves, not of their logarithm."""

    sd: Positive

    def of_log(self) -> tuple[float, float]:
        variance = math.log1p((self.sd / self.mean) ** 2)
        return math.log(self.mean) - variance / 2, math.sqrt(variance)

    def shape_and_scale(self) -> tuple[float, float]:
        return (self.mean / self.sd) ** 2, self.sd**2 / self.mean


class Duration(Spec):
    """A bare number is fixed, and `{ file = "model.toml" }` is the phase-type model in that file.

    The methods serve every law but the phase-type, which has its own laws and sampler.
    """

    lognormal: MeanAndSd | None = None
    gamma: MeanAndSd | None = None
    exponential: Mean | None = None
    fixed: NonNegative | None = None
    empirical: tuple[NonNegative, ...] | None = Field(None, min_length=1)
    phase_type: PhaseType | None = None

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, PhaseType) or (isinstance(data, dict) and list(data) == ["file"]):
            return {"phase_type": data}
        return {"fixed": data} if isinstance(data, int | float) else data

    @model_validator(mode="after")
    def _one_law(self) -> Self:
        if sum(getattr(self, law) is not None for law in LAWS) != 1:
            raise ValueError(f"give exactly one of {', '.join(LAWS)} or file.")
        return self

    def _values(self) -> Array:
        return np.sort(self.empirical or [self.fixed or 0.0])

    def sf(self, days: Any) -> Array:
        """The chance of lasting longer."""
        days = np.asarray(days, dtype=float)
        if self.lognormal:
            centre, spread = self.lognormal.of_log()
            with np.errstate(divide="ignore"):
                return np.asarray(special.ndtr((centre - np.log(days)) / spread))
        if self.gamma:
            shape, scale = self.gamma.shape_and_scale()
            return np.asarray(special.gammaincc(shape, days / scale))
        if self.exponential:
            return np.asarray(np.exp(-days / self.exponential.mean))
        values = self._values()
        return np.asarray(1 - np.searchsorted(values, days, "right") / len(values))

    def isf(self, chance: Array) -> Array:
        """The length that is exceeded with each `chance`, which must be above 0."""
        if self.lognormal:
            centre, spread = self.lognormal.of_log()
            return np.asarray(np.exp(centre - spread * special.ndtri(chance)))
        if self.gamma:
            shape, scale = self.gamma.shape_and_scale()
            return np.asarray(scale * special.gammainccinv(shape, chance))
        if self.exponential:
            return np.asarray(-self.exponential.mean * np.log(chance))
        values = self._values()
        return np.asarray(values[len(values) - np.ceil(chance * len(values)).astype(int)])

    def moments(self) -> tuple[float, float]:
        """The mean, and the mean square."""
        if law := self.lognormal or self.gamma:
            return law.mean, law.mean**2 + law.sd**2
        if self.exponential:
            return self.exponential.mean, 2 * self.exponential.mean**2
        return float(self._values().mean()), float(np.mean(self._values() ** 2))

    def describe(self) -> str:
        """A few words for a report."""
        if self.phase_type:
            return f"{'fitted ' * bool(self.phase_type.uncertainty)}{len(self.phase_type.phases)}-phase"
        return next(law for law in LAWS if getattr(self, law) is not None)
