"""A level of demand that drifts: busy and quiet spells that last for days or weeks."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from sim.core.errors import InputError
from sim.core.spec import Array, NonNegative, Positive, Spec


class Drift(Spec):
    """A factor on arrivals that averages 1. Its logarithm is a first-order autoregression, by day."""

    variance: float = Field(gt=0, le=4)
    """Of the level's logarithm: 0.02 means that demand is usually within 14% of its mean."""
    persistence: float = Field(ge=0, lt=1)
    """The correlation of the level from one day to the next: at 0.9 a busy spell halves in a week."""
    now: Positive | None = None
    """The level on the day before day 0, such as 1.1 for 10% above the usual. Empty: not known."""
    now_variance: NonNegative = 0
    """The variance of the logarithm of `now`, if that is an estimate."""

    @model_validator(mode="after")
    def _known_no_worse_than_usual(self) -> Self:
        if self.now_variance > self.variance:
            raise InputError("it is above `variance`.", "Lower it, or remove `now`.", key="now_variance")
        return self

    def _yesterday(self) -> tuple[float, float]:
        """The mean and variance of the autoregression on the day before day 0."""
        if self.now is None:
            return 0.0, self.variance
        return math.log(self.now) + (self.variance - self.now_variance) / 2, self.now_variance

    def mean(self, days: Array) -> Array:
        """The expected level on each of these days."""
        centre, variance = self._yesterday()
        memory = self.persistence ** np.abs(days + 1.0)
        return np.asarray(np.exp(memory * centre - memory**2 * (self.variance - variance) / 2))

    def draw(self, first: int, end: int, runs: int, rng: np.random.Generator) -> Array:
        """The level on each day from `first` up to `end` (columns), in so many independent runs (rows)."""
        centre, variance = self._yesterday()
        yesterday = centre + math.sqrt(variance) * rng.standard_normal((runs, 1))
        forward, backward = rng.spawn(2)
        # The autoregression looks the same backwards, so a warm-up leads up to the level that is given.
        earlier = self._walk(yesterday, max(-1 - first, 0), backward)[:, ::-1]
        path = np.hstack([earlier, yesterday, self._walk(yesterday, max(end, 0), forward)])
        offset = earlier.shape[1] + 1
        return np.asarray(np.exp(path[:, first + offset : end + offset] - self.variance / 2))

    def _walk(self, start: Array, days: int, rng: np.random.Generator) -> Array:
        path = math.sqrt(self.variance * (1 - self.persistence**2)) * rng.standard_normal((days, len(start)))
        path[:1] += self.persistence * start.T
        # Each pass doubles the number of earlier days that a day has taken in.
        lag = 1
        while lag < days:
            path[lag:] += self.persistence**lag * path[:-lag]
            lag *= 2
        return path.T
