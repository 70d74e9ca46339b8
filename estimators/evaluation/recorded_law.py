"""A model's law of stays as a hospital would record them, to set beside the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.stay_records import Recorded
from sim.core.spec import Array
from sim.models.stays.model import StayModel
from sim.models.stays.stay_law import StayLaw

Cases = tuple[pd.DataFrame, Array]
# Whole days are summed one by one up to here, and beyond it by the midpoint rule.
SUMMED_DAYS = 60


def few_cases(model: StayModel, most: int) -> Cases:
    """The model's case mix; or, if that has over `most` cases, ones at even quantiles of the mean stay."""
    table, weights = model.cases()
    if len(table) <= most:
        return table, weights
    order = np.argsort(model.uncalibrated_means(table), kind="stable")
    quantiles = np.searchsorted(np.cumsum(weights[order]), (np.arange(most) + 0.5) / most)
    rows, counts = np.unique(order[quantiles], return_counts=True)
    return table.iloc[rows], counts / most


@dataclass(frozen=True)
class RecordedLaw:
    """Nights count the midnights of a stay that began at a uniform hour."""

    law: StayLaw
    recorded: Recorded

    def cdf(self, days: Any) -> Array:
        """By day and exit, the chance of leaving there with a recorded stay of at most that."""
        if self.recorded == "exact":
            return self.law.curves(days).cdf
        whole = np.floor(days)
        if self.recorded == "days_started":
            return self.law.curves(whole).cdf
        before, after = self.law.bed_days(np.stack([whole, whole + 1]))
        return np.asarray(np.maximum(self.law.exit_shares().to_numpy() - (after - before), 0))

    def mean(self, limit: float = np.inf) -> float:
        """The mean recorded stay, with each counted only up to `limit`."""
        if self.recorded != "days_started":
            return self.law.mean() if limit == np.inf else float(self.law.bed_days(limit).sum())
        summed = min(limit, SUMMED_DAYS)
        rest = self.law.bed_days(np.array([summed, limit]) - 0.5).sum(axis=1)
        return float(self.law.sf(np.arange(summed)).sum() + rest[1] - rest[0])

    def whole(self, days: Any) -> Any:
        """A quantile of the elapsed time as the nearest quantile of the recorded stay."""
        if self.recorded == "exact":
            return days
        return np.ceil(days - 0.5 if self.recorded == "nights" else days)

    def quantile(self, share: float) -> float:
        """The shortest recorded stay that this share are within."""
        days = float(self.law.quantile(share))
        if self.recorded == "exact":
            return days
        return float(np.floor(days) if self.cdf(days).sum() >= share else np.ceil(days))
