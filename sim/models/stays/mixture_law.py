"""The exact law of a stay that is a mixture of scaled laws, over components, exits and kinds of patient."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.models.stays.families import Family
from sim.models.stays.stay_law import ExitCurves, StayLaw, impossible_stay

# Beyond this many cases, those whose scales are within half a percent of each other share their mean scale.
MOST_CASES = 512
SCALE_STEP = 0.005
LONGEST = 1e30


class ScaledCases(NamedTuple):
    """One component: its family, each case's scale, and the chance of that case and component by exit."""

    family: Family
    scales: Array
    weights: Array

    def merged(self) -> "ScaledCases":
        """With near scales merged, if there are many. The mean stay is kept."""
        if len(self.scales) <= MOST_CASES:
            return self
        cell = pd.factorize(np.floor(np.log(self.scales) / SCALE_STEP))[0]
        total = self.weights.sum(axis=1) + 1e-300
        scales = np.bincount(cell, total * self.scales) / np.bincount(cell, total)
        weights = np.column_stack([np.bincount(cell, column) for column in self.weights.T])
        return ScaledCases(self.family, scales, weights)

    def bed_days_before(self, days: Array) -> Array:
        """By exit, the integral of the survival function up to `days`."""
        u = days[..., None] / self.scales
        return np.asarray(self.scales * (self.family.mean_below(u) + u * self.family.sf(u)) @ self.weights)

    def bed_days_after(self, days: Array) -> Array:
        """By exit, the integral of the survival function from `days` on."""
        u = days[..., None] / self.scales
        excess = self.family.moment_beyond(1, u) - u * self.family.sf(u)
        return np.asarray(self.scales * excess @ self.weights)


@dataclass(frozen=True, eq=False)
class MixtureLaw(StayLaw):
    """The weights of `parts` are scaled so that the chance of lasting `spent` days is 1."""

    parts: tuple[ScaledCases, ...]
    exits: tuple[str, ...]
    spent: float = 0.0

    def curves(self, days: Any) -> ExitCurves:
        times = np.clip(np.asarray(days, dtype=float), self.spent, LONGEST)[..., None]
        cdf, sf, pdf = np.zeros((3, *np.shape(days), len(self.exits)))
        for family, scales, weights in self.parts:
            u = times / scales
            lasting = family.sf(u)
            left = family.sf(self.spent / scales) - lasting if self.spent else family.cdf(u)
            cdf += left @ weights
            sf += lasting @ weights
            pdf += family.pdf(u) / scales @ weights
        return ExitCurves(cdf, sf, pdf)

    def bed_days(self, days: Any) -> Array:
        days = np.asarray(days, dtype=float)
        total = np.minimum(days, self.spent)[..., None] * self._shares()
        for part in self.parts:
            in_all = part.bed_days_after(np.array(self.spent))
            until = np.clip(days, self.spent, LONGEST)
            # Taking the later days from a vast mean would leave only rounding error.
            so_far = in_all - part.bed_days_after(until) if self.spent else part.bed_days_before(until)
            total += np.where(days[..., None] < LONGEST, so_far, in_all)
        return np.asarray(total)

    def moment(self, order: int) -> float:
        total = 0.0
        for family, scales, weights in self.parts:
            if weights.any():
                moments = scales**order * family.moment_beyond(order, self.spent / scales)
                total += float(moments @ (weights.sum(axis=1) + 1e-300))
        return total

    def _shares(self) -> Array:
        by_part = [family.sf(self.spent / scales) @ weights for family, scales, weights in self.parts]
        return np.asarray(np.sum(by_part, axis=0))

    def exit_shares(self) -> pd.Series:
        return pd.Series(self._shares(), self.exits)

    def _reweighted(self, factor: Array | float) -> "MixtureLaw":
        return replace(self, parts=tuple(part._replace(weights=part.weights * factor) for part in self.parts))

    def _given_spent(self, spent: float) -> StayLaw:
        chance = float(self.sf(spent))
        if chance < 1e-290:
            raise impossible_stay(spent)
        return replace(self._reweighted(1 / chance), spent=spent)

    def _given_exit(self, exit: str) -> StayLaw:
        return self._reweighted(self.indicator(exit) / (self._shares() @ self.indicator(exit)))
