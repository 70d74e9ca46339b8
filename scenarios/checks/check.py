"""Checks: a value beside its truth, a tolerance and a Monte Carlo error.

A scenario's checks share one 1% chance of failing a right method (Bonferroni), so a check
has its limits only once it is known how many there are.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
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
        """A normal (or, with `df`, Student) value whose mean is within `tolerance` of `expected`."""

        def limits(tail: float) -> tuple[float, float]:
            reach = tolerance - special.stdtrit(min(df, 1e9), tail) * mcse
            return expected - reach, expected + reach

        return cls(name, float(value), float(expected), float(mcse), limits, side)

    @classmethod
    def share(
        cls, name: str, count: int, trials: int, expected: float, *, tolerance: float = 0, side: Side = "both"
    ) -> "Check":
        """An exact binomial test that a chance is within `tolerance` of `expected`."""
        trials, least, most = int(trials), max(expected - tolerance, 0), min(expected + tolerance, 1)
        if not trials:
            return cls.near(name, math.nan, expected, side=side)

        def rare(chance: float, tail: float) -> int:
            """The smallest count that is not in the lower tail."""
            counts = range(trials)
            return bisect.bisect(counts, tail, key=lambda k: special.betainc(trials - k, k + 1, 1 - chance))

        def limits(tail: float) -> tuple[float, float]:
            return rare(least, tail) / trials, (trials - rare(1 - most, tail)) / trials

        chance = min(max(expected, tolerance), 1 - tolerance) if tolerance < 0.5 else 0.5
        mcse = math.sqrt(chance * (1 - chance) / trials)
        return cls(name, count / trials, expected, mcse, limits, side, trials)

    def detectable(self, low: float, high: float) -> float:
        """The smallest error that falls outside these limits with chance `POWER`; NaN if none does."""
        if n := self.trials:
            # The binomial's spread changes with its chance. No share lies below 0 or above 1.
            ends = [special.betaincinv(low * n, n - low * n + 1, 1 - POWER)] if low > 0 else []
            ends += [special.betaincinv(high * n + 1, n - high * n, POWER)] if high < 1 else []
        else:
            margin = special.ndtri(POWER) * self.mcse
            ends = [end for end in (low - margin, high + margin) if math.isfinite(end)]
        return float(max((abs(end - self.expected) for end in ends), default=math.nan))


def judge(checks: Sequence[Check]) -> pd.DataFrame:
    """A row per check. `detectable` is the smallest error that would fail it 95% of the time."""
    risk = FALSE_FAILURE / max(1, sum(check.mcse > 0 for check in checks))
    rows = []
    for check in checks:
        low, high = check.limits(risk / 2 if check.side == "both" else risk)
        low = -math.inf if check.side == "at_most" else low
        high = math.inf if check.side == "at_least" else high
        passed, detectable = bool(low <= check.value <= high), check.detectable(low, high)
        rows.append((check.name, passed, check.value, check.expected, check.mcse, low, high, detectable))
    return pd.DataFrame(
        rows, columns=["name", "passed", "value", "expected", "mcse", "low", "high", "detectable"]
    )
