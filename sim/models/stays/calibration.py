"""A rising map of a model's stays onto observed ones, for data that no family follows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Array, Positive, Spec
from sim.models.stays.stay_law import ExitCurves, StayLaw, impossible_stay

NODES = 4


class StayCalibration(Spec):
    """Straight lines from (0, 0) through each pair of days. No stay is longer than the last of `days`."""

    model_days: tuple[Positive, ...] = Field(min_length=1)
    """Rising lengths of stay under the model's own parameters, in days."""
    days: tuple[Positive, ...]
    """The length that each of those becomes, in days."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        rising = np.all(np.diff(self.model_days) > 0) and np.all(np.diff(self.days) > 0)
        if len(self.days) != len(self.model_days) or not rising:
            raise InputError(
                "`model_days` and `days` must rise together.", "Give one of each for every point."
            )
        return self

    def knots(self) -> tuple[Array, Array]:
        """`model_days` and `days`, each from 0."""
        return np.array([0, *self.model_days]), np.array([0, *self.days])

    def forward(self, model_days: Any) -> Array:
        """What stays of the model's become."""
        return np.asarray(np.interp(model_days, *self.knots()))

    def inverse(self, days: Any) -> Array:
        """The model's stays that become these."""
        model_knots, knots = self.knots()
        return np.asarray(np.interp(days, knots, model_knots))


@dataclass(frozen=True, eq=False)
class CalibratedLaw(StayLaw):
    """The law of `calibration.forward` of a stay from `base`."""

    base: StayLaw
    calibration: StayCalibration
    exits: tuple[str, ...]
    spent: float = 0.0

    @cached_property
    def _slopes(self) -> Array:
        """For each segment, the days that one of the model's days becomes."""
        model_knots, knots = self.calibration.knots()
        return np.diff(knots) / np.diff(model_knots)

    def _segment(self, days: Any) -> Array:
        return np.asarray(np.searchsorted(self.calibration.days[:-1], days, side="right"))

    def curves(self, days: Any) -> ExitCurves:
        cdf, sf, pdf = self.base.curves(self.calibration.inverse(days))
        inside = (np.asarray(days) < self.calibration.days[-1])[..., None]
        slope = self._slopes[self._segment(days)][..., None]
        return ExitCurves(np.where(inside, cdf, cdf + sf), sf * inside, pdf * inside / slope)

    @cached_property
    def _bed_days_at_knots(self) -> tuple[Array, Array]:
        """By knot and exit: those of `base`, and this law's."""
        of_base = self.base.bed_days(self.calibration.knots()[0])
        by_segment = self._slopes[:, None] * np.diff(of_base, axis=0)
        return of_base, np.vstack([of_base[:1], np.cumsum(by_segment, axis=0)])

    def bed_days(self, days: Any) -> Array:
        of_base, own = self._bed_days_at_knots
        segment = self._segment(days)
        since_knot = self.base.bed_days(self.calibration.inverse(days)) - of_base[segment]
        return np.asarray(own[segment] + self._slopes[segment][..., None] * since_knot)

    def moment(self, order: int) -> float:
        if order == 0:
            return 1.0
        if order == 1:
            return float(self._bed_days_at_knots[1][-1].sum())
        # The integral of order * t ** (order - 1) * sf(t), by Gauss-Legendre on each segment.
        knots = np.unique(np.maximum(self.calibration.knots()[1], self.spent))
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        widths = np.diff(knots)[:, None]
        times = knots[:-1, None] + widths * (nodes + 1) / 2
        integral = np.sum(order * times ** (order - 1) * self.sf(times) * widths * weights / 2)
        return float(self.spent**order + integral)

    def exit_shares(self) -> pd.Series:
        return self.base.exit_shares()

    def quantile(self, p: Any, near: Any = None) -> Any:
        guess = None if near is None else self.calibration.inverse(near)
        return self.calibration.forward(self.base.quantile(p, guess))[()]

    def _given_spent(self, spent: float) -> StayLaw:
        if spent >= self.calibration.days[-1]:
            raise impossible_stay(spent)
        base = self.base.given(spent=float(self.calibration.inverse(spent)))
        return CalibratedLaw(base, self.calibration, self.exits, spent)

    def _given_exit(self, exit: str) -> StayLaw:
        return CalibratedLaw(self.base.given(exit=exit), self.calibration, self.exits, self.spent)
