"""A law of stay as a table, for laws whose quantiles have no quick formula."""

from collections.abc import Callable

import numpy as np
from scipy import special

from sim.core.spec import Array
from sim.models.stays.durations import Duration

POINTS = 4096
# The table runs over these multiples of the mean, and these log odds of lasting longer.
SHORTEST, LONGEST = 1e-5, 1e3
LOG_ODDS = 30.0


class LawTable:
    """The `sf` and `isf` of a law, by interpolation between the logarithms of its days and of its odds."""

    exponential = None

    def __init__(self, sf: Callable[[Array], Array], moments: tuple[float, float]) -> None:
        self._moments = moments
        self._log_days = np.log(moments[0] * np.geomspace(SHORTEST, LONGEST, POINTS))
        odds = np.clip(special.logit(np.clip(sf(np.exp(self._log_days)), 0, 1)), -LOG_ODDS, LOG_ODDS)
        self._odds_by_days = np.minimum.accumulate(odds)
        self._odds = np.linspace(-LOG_ODDS, LOG_ODDS, POINTS)
        falling = slice(np.count_nonzero(self._odds_by_days > -LOG_ODDS) + 1)
        self._days_by_odds = np.interp(-self._odds, -self._odds_by_days[falling], self._log_days[falling])

    def sf(self, days: Array) -> Array:
        """The chance of lasting longer."""
        odds = _on_even_grid(np.log(np.maximum(days, 1e-300)), self._log_days, self._odds_by_days)
        return np.where(odds > -LOG_ODDS + 1e-6, special.expit(odds), 0)

    def isf(self, chance: Array) -> Array:
        """The length that is exceeded with each `chance`."""
        with np.errstate(divide="ignore"):
            odds = np.log(chance / (1 - chance))
        return np.asarray(np.exp(_on_even_grid(odds, self._odds, self._days_by_odds)))

    def moments(self) -> tuple[float, float]:
        """The mean, and the mean square."""
        return self._moments


PlainLaw = Duration | LawTable
"""A law that is the same for everyone, and is drawn from one uniform number."""


def _on_even_grid(x: Array, grid: Array, values: Array) -> Array:
    """As `np.interp`, without its search."""
    position = np.clip((x - grid[0]) / (grid[1] - grid[0]), 0, len(grid) - 1.000001)
    below = position.astype(np.intp)
    return np.asarray(values[below] + (position - below) * np.diff(values)[below])


def plain_law(law: Duration, quick: bool = False) -> PlainLaw:
    """The law in a form that has `sf` and `isf`, ignoring any exits. `quick` tabulates a gamma law too."""
    if law.model:
        exact = law.model.law()
        return LawTable(exact.sf, (exact.mean(), exact.moment(2)))
    return LawTable(law.sf, law.moments()) if quick and law.gamma else law
