"""Checks: a value beside its truth, a tolerance and a Monte Carlo error.

A scenario's checks share one 1% chance of failing a right method (Bonferroni), so a check
has its limits only once it is known how many there are.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pandas as pd
from scipy import special

FALSE_FAILURE = 0.01
POWER = 0.95

Side = Literal["both", "at_least", "at_most"]


@dataclass(frozen=True)
class Check:
    """`limits(tail)` is the range that a right method leaves, on each side, with chance `tail` at most."""

    name: str
    value: float
    expected: float
    mcse: float
    limits: Callable[[float], tuple[float, float]]
    side: Side = "both"
    trials: int = 0
    """How many trials a share is of."""

    @classmethod
    def near(
        cls,
        name: str,
        value: float,
        expected: float,
        mcse: float = 0,
        *,
        tolerance: float = 0,
        df: float = math.inf,
        side: Side = "both",
    ) -> "Check":
        """A test that a normally distributed value has the mean that it should.

        name: what the check is called.
        value: what was found.
        expected: what its mean should be.
        mcse: its Monte Carlo standard error, or 0 for an exact value.
        tolerance: how far from `expected` a right method's mean may be.
        df: the degrees of freedom of `mcse`, for Student's test.
        side: "at_least" or "at_most", to allow any value on the other side.
        """

        def limits(tail: float) -> tuple[float, float]:
            reach = tolerance - special.stdtrit(min(df, 1e9), tail) * mcse
            return expected - reach, expected + reach

        return cls(name, float(value), float(expected), float(mcse), limits, side)

    @classmethod
    def share(
        cls, name: str, count: int, trials: int, expected: float, *, tolerance: float = 0, side: Side = "both"
    ) -> "Check":
        """An exact binomial test that something happens as often as it should.

        count, trials: how often it happened, and in how many independent trials.
        expected: the chance that it should have.
        name, tolerance, side: as for `near`.
        """
        trials = int(trials)
        if not trials:
            return cls.near(name, math.nan, expected, side=side)
        lowest_chance = max(expected - tolerance, 0)
        highest_chance = min(expected + tolerance, 1)

        def limits(tail: float) -> tuple[float, float]:
            fewest = _binomial_quantile(trials, lowest_chance, tail)
            most = trials - _binomial_quantile(trials, 1 - highest_chance, tail)
            return fewest / trials, most / trials

        # A chance of 0 or 1 has no error, so that of the nearest chance at the tolerance is given.
        chance = min(max(expected, tolerance), 1 - tolerance) if tolerance < 0.5 else 0.5
        mcse = math.sqrt(chance * (1 - chance) / trials)
        return cls(name, count / trials, expected, mcse, limits, side, trials)

    @classmethod
    def clustered_share(
        cls, name: str, share: float, trials: int, expected: float, *, tolerance: float = 0
    ) -> "Check":
        """As `share`, for a `share` of correlated trials that are worth this many independent `trials`."""
        exact = cls.share(name, 0, trials, expected, tolerance=tolerance)

        def limits(tail: float) -> tuple[float, float]:
            # Such a share lies between whole counts, and is judged as the nearest.
            low, high = exact.limits(tail)
            return max(low - 0.5 / trials, 0), min(high + 0.5 / trials, 1)

        return replace(exact, value=float(share), limits=limits)

    def detectable(self, low: float, high: float) -> float:
        """The smallest error that falls outside these limits with chance `POWER`; NaN if none does."""
        n = self.trials
        caught = []
        if n:
            # The binomial's spread changes with its chance. No share lies below 0 or above 1.
            if low > 0:
                caught.append(special.betaincinv(low * n, n - low * n + 1, 1 - POWER))
            if high < 1:
                caught.append(special.betaincinv(high * n + 1, n - high * n, POWER))
        else:
            margin = special.ndtri(POWER) * self.mcse
            caught = [end for end in (low - margin, high + margin) if math.isfinite(end)]
        return float(max((abs(end - self.expected) for end in caught), default=math.nan))


def _binomial_quantile(trials: int, chance: float, tail: float) -> int:
    """The smallest count that is not in the lower `tail`."""

    def at_most(count: int) -> float:
        return float(special.betainc(trials - count, count + 1, 1 - chance))

    return bisect.bisect(range(trials), tail, key=at_most)


def judge(checks: Sequence[Check]) -> pd.DataFrame:
    """A row per check. `detectable` is the smallest error that would fail it 95% of the time."""
    random_checks = sum(check.mcse > 0 for check in checks)
    risk = FALSE_FAILURE / max(1, random_checks)
    rows = []
    for check in checks:
        low, high = check.limits(risk / 2 if check.side == "both" else risk)
        if check.side == "at_most":
            low = -math.inf
        if check.side == "at_least":
            high = math.inf
        passed = bool(low <= check.value <= high)
        detectable = check.detectable(low, high)
        rows.append((check.name, passed, check.value, check.expected, check.mcse, low, high, detectable))
    return pd.DataFrame(
        rows, columns=["name", "passed", "value", "expected", "mcse", "low", "high", "detectable"]
    )
