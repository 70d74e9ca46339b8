"""The factors of a likelihood of stays, and smaller summaries of them on which to search."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.distinct import distinct_rows
from sim.core.spec import Array

# How a record is spread over the true times from `time` on: not at all, evenly over one width, as a
# triangle over two, or as the falling half of that triangle.
POINT, UNIFORM, TRIANGLE, RAMP = range(4)
# Outcomes other than an exit's position: that the stay lasts longer, and that it has ended by then.
CENSORED, ENDED = -1, -2
# In standard deviations. Bands this wide lose a third of a percent of a covariate's variance.
BAND = 0.2


class Observations(NamedTuple):
    """Each row is the chance of an `outcome` within a `window` of time, raised to its `weight`."""

    time: Array
    window: Array
    outcome: Array
    weight: Array
    """How many stays the row stands for; negative for the divisor of truncated ones."""
    case: Array
    covariates: Array
    width: float

    def take(self, rows: Array) -> "Observations":
        """The rows at these positions."""
        time, window, outcome, weight, case, covariates = (column[rows] for column in self[:-1])
        return Observations(time, window, outcome, weight, case, covariates, self.width)

    def stays(self) -> float:
        """How many stays they stand for."""
        return float(self.weight[self.weight > 0].sum())

    def merged(self, key: Array | None = None) -> "Observations":
        """Equal rows as one, sorted by kind of patient, window and time.

        With a `key`, rows that share it count as equal whatever their times, and take their mean time.
        """
        size = len(self.time)
        group = distinct_rows(size, [self.case, *self.covariates.T, self.window], sort=True).number
        signed_outcome = 2 * self.outcome + (self.weight < 0)
        columns = [group, self.time if key is None else key, signed_outcome]
        number, example = distinct_rows(size, columns, sort=True)
        weight = np.bincount(number, self.weight)
        merged = self.take(example)._replace(weight=weight)
        if key is None:
            return merged
        time = np.bincount(number, self.weight * self.time) / weight
        return merged._replace(time=time).take(np.lexsort((time, group[example])))

    def short_stay(self) -> float:
        """A length that about a tenth of stays are under. Day cases put it far below the mean."""
        time = np.where(self.time > 0, self.time, self.width / 2)
        return float(np.quantile(time, 0.1, weights=np.maximum(self.weight, 0), method="inverted_cdf"))

    def binned(self, step: float, band_width: float = BAND) -> "Observations":
        """With times within a share `step` of each other merged, and covariates in bands."""
        shortest = 2 * step * self.short_stay()
        weight = np.abs(self.weight)
        covariates = self.covariates.copy()
        for column in covariates.T:
            band = pd.factorize(np.floor(column / band_width))[0]
            column[:] = (np.bincount(band, weight * column) / np.bincount(band, weight))[band]
        return self._replace(covariates=covariates).merged(np.floor(np.log(self.time + shortest) / step))

    def thinned(self, stays: int) -> "Observations":
        """About that many stays, spread evenly over the rows."""
        weight = np.zeros(len(self.weight))
        for sign in (1, -1):
            total = np.cumsum(np.maximum(sign * self.weight, 0)) * (stays / self.stays())
            weight += sign * np.diff(np.floor(total), prepend=0)
        return self._replace(weight=weight).take(np.flatnonzero(weight))
