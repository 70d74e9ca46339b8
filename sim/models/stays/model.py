"""What every model of a stay offers: its exact law over a case mix, and random stays."""

from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field

from sim.core.spec import Array
from sim.core.terms import columns_of
from sim.models.model import Model
from sim.models.population import Population
from sim.models.stays.calibration import CalibratedLaw, StayCalibration
from sim.models.stays.stay_law import StayLaw

MAX_EXITS = 30
ONLY_EXIT = "discharged"
EVERY = "all"
"""The key that stands for every exit."""

Mix: TypeAlias = Population | pd.DataFrame | Mapping[str, Any] | None


class StayModel(Model):
    """The joint law of a stay's length and exit, given covariates.

    A subclass gives the law before any calibration, in the methods that raise NotImplementedError.
    """

    exits: tuple[str, ...] = Field((ONLY_EXIT,), min_length=1, max_length=MAX_EXITS)
    """The names of the ways to leave."""
    calibration: StayCalibration | None = None
    """Maps the lengths that the other keys give onto those that were observed. A fit writes it."""

    def terms(self) -> list[str]:
        """Every term that the model reads."""
        raise NotImplementedError

    def describe(self) -> str:
        """A few words for a report."""
        raise NotImplementedError

    def uncalibrated_means(self, table: pd.DataFrame) -> Array:
        """Each row's mean stay, before any calibration."""
        raise NotImplementedError

    def _law_over(self, table: pd.DataFrame, weights: Array) -> StayLaw:
        raise NotImplementedError

    def _draw(self, table: pd.DataFrame, rng: np.random.Generator, spent: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _chance_of_lasting(self, table: pd.DataFrame, days: Array) -> Array:
        raise NotImplementedError

    def scaled(self, factor: float) -> Self:
        """A copy whose stays are all `factor` times as long, without the uncertainty of this one."""
        if self.calibration is None:
            return self.with_parameters(self._scaled_parameters(factor))
        days = [factor * day for day in self.calibration.days]
        return self.replace(calibration=self.calibration.replace(days=days), uncertainty=None)

    def _scaled_parameters(self, factor: float) -> dict[str, float]:
        raise NotImplementedError

    def cases(self, mix: Mix = None, points: int = 48) -> tuple[pd.DataFrame, Array]:
        """Weighted rows that stand for a case mix (see `law`), with `points` for a continuous covariate."""
        if isinstance(mix, pd.DataFrame):
            return mix, np.full(len(mix), 1 / len(mix))
        population = mix if isinstance(mix, Population) else self.population_with(mix or {})
        return population.only(columns_of(self.terms())).cases(points)

    def law(self, mix: Mix = None) -> StayLaw:
        """The exact law of a stay, averaged over a case mix.

        `mix` is a Population, a table of patients, or values such as `{"age": 80}` that replace
        those covariates in the model's own population.
        """
        return self.law_over(*self.cases(mix))

    def law_over(self, table: pd.DataFrame, weights: Array) -> StayLaw:
        """The exact law for rows whose weights sum to 1."""
        law = self._law_over(table, weights)
        return CalibratedLaw(law, self.calibration, self.exits) if self.calibration else law

    def draw(self, covariates: pd.DataFrame, rng: np.random.Generator, spent: Any = 0) -> tuple[Array, Array]:
        """For each row, the days to come after `spent` days, and its exit's position in `exits`."""
        spent = np.zeros(len(covariates)) + np.asarray(spent)
        if self.calibration is None:
            return self._draw(covariates, rng, spent)
        model_spent = self.calibration.inverse(spent)
        to_come, exits = self._draw(covariates, rng, model_spent)
        # Somebody who has already outstayed every possible stay leaves at once.
        return np.maximum(self.calibration.forward(model_spent + to_come) - spent, 0), exits

    def chance_of_lasting(self, covariates: pd.DataFrame, days: Any) -> Array:
        """For each row, the chance that its stay is longer than its own `days`."""
        days = np.zeros(len(covariates)) + np.asarray(days)
        if self.calibration is None:
            return self._chance_of_lasting(covariates, days)
        chance = self._chance_of_lasting(covariates, self.calibration.inverse(days))
        return np.where(days < self.calibration.days[-1], chance, 0)
