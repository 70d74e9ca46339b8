"""The law of a length of time in days: a stay, or how long somebody will wait."""

import math
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Array, NonNegative, Positive, Spec
from sim.models.stays.families import Family, Gamma, Lognormal
from sim.models.stays.loading import as_stay_model
from sim.models.stays.model import StayModel
from sim.models.stays.parametric import ParametricStay
from sim.models.stays.phase_type import PhaseType

LAWS = ("lognormal", "gamma", "exponential", "fixed", "empirical", "phase_type", "parametric")


class Mean(Spec):
    """A law that its mean settles."""

    mean: Positive
    """The mean, in days."""


class MeanAndSd(Mean):
    """A law that its mean and standard deviation settle."""

    sd: Positive
    """The standard deviation of the days themselves, not of their logarithm."""


class Duration(Spec):
    """A bare number is fixed, and `{ file = "model.toml" }` is the fitted model in that file.

    `sf`, `isf` and `moments` serve every law but a `model`, which has its own laws and sampler.
    """

    lognormal: MeanAndSd | None = None
    """A lognormal law, by its mean and standard deviation in days."""
    gamma: MeanAndSd | None = None
    """A gamma law, by its mean and standard deviation in days."""
    exponential: Mean | None = None
    """An exponential law, by its mean in days."""
    fixed: NonNegative | None = None
    """The same number of days for everyone."""
    empirical: tuple[NonNegative, ...] | None = Field(None, min_length=1)
    """Lengths in days, each as likely as another."""
    phase_type: PhaseType | None = None
    """A model of phases and exits."""
    parametric: ParametricStay | None = None
    """A lognormal, gamma, log-logistic or Erlang-mixture model, with exits and covariates."""

    @classmethod
    def from_shorthand(cls, data: Any) -> Any:
        if isinstance(data, StayModel) or (isinstance(data, dict) and list(data) == ["file"]):
            model = as_stay_model(data)
            return {"phase_type" if isinstance(model, PhaseType) else "parametric": model}
        return {"fixed": data} if isinstance(data, int | float) else data

    @model_validator(mode="after")
    def _one_law(self) -> Self:
        if sum(getattr(self, law) is not None for law in LAWS) != 1:
            raise InputError("this needs exactly one law.", f"Give one of {', '.join(LAWS)} or file.")
        return self

    @classmethod
    def of(cls, model: StayModel) -> Self:
        """The shortest form of a model's law, without its uncertainty: a mean and SD, if those settle it."""
        if isinstance(model, ParametricStay) and model.family in ("lognormal", "gamma"):
            components = [component for law in model.lengths.values() for component in law]
            if len(components) == len(model.exits) == 1 and not model.terms() and not model.calibration:
                law = model.law()
                return cls.parse({model.family: {"mean": law.mean(), "sd": law.sd()}})
        return cls.parse(model.replace(uncertainty=None, warnings=(), clock=None))

    @property
    def model(self) -> StayModel | None:
        """The model with exits and covariates, if the law is one."""
        return self.phase_type or self.parametric

    def scaled(self, factor: float) -> Self:
        """The law of `factor` times this length."""
        if self.model:
            return self.parse(self.model.scaled(factor))
        if self.fixed is not None:
            return self.parse(factor * self.fixed)
        if self.empirical:
            return self.parse({"empirical": [factor * days for days in self.empirical]})
        ((law, moments),) = self.to_data().items()
        return self.parse({law: {name: factor * days for name, days in moments.items()}})

    def _family_and_scale(self) -> tuple[Family, float]:
        """Of a lognormal or gamma law."""
        law = self.lognormal or self.gamma
        assert law is not None
        if self.gamma:
            return Gamma((law.mean / law.sd) ** 2), law.sd**2 / law.mean
        variance = math.log1p((law.sd / law.mean) ** 2)
        return Lognormal(math.sqrt(variance)), law.mean * math.exp(-variance / 2)

    def _values(self) -> Array:
        return np.sort(self.empirical or [self.fixed or 0.0])

    def sf(self, days: Any) -> Array:
        """The chance of lasting longer."""
        days = np.asarray(days, dtype=float)
        if self.lognormal or self.gamma:
            family, scale = self._family_and_scale()
            return family.sf(days / scale)
        if self.exponential:
            return np.asarray(np.exp(-days / self.exponential.mean))
        values = self._values()
        return np.asarray(1 - np.searchsorted(values, days, "right") / len(values))

    def isf(self, chance: Array) -> Array:
        """The length that is exceeded with each `chance`, which must be above 0."""
        if self.lognormal or self.gamma:
            family, scale = self._family_and_scale()
            return scale * family.isf(chance)
        if self.exponential:
            return np.asarray(-self.exponential.mean * np.log(chance))
        values = self._values()
        return np.asarray(values[len(values) - np.ceil(chance * len(values)).astype(int)])

    def moments(self) -> tuple[float, float]:
        """The mean, and the mean square."""
        law = self.lognormal or self.gamma
        if law:
            return law.mean, law.mean**2 + law.sd**2
        if self.exponential:
            return self.exponential.mean, 2 * self.exponential.mean**2
        return float(self._values().mean()), float(np.mean(self._values() ** 2))

    def describe(self) -> str:
        """A few words for a report."""
        if self.model:
            return f"fitted {self.model.describe()}" if self.model.uncertainty else self.model.describe()
        return next(law for law in LAWS if getattr(self, law) is not None)
