"""Checks: a value beside its truth, a tolerance and a Monte Carlo error.

A scenario's checks share one 1% chance of failing a right method (Bonferroni), so a check
has its limits only once it is known how many there are.
"""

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

        def limits(tail: float) -> tuple[float, float]:
            from scipy.stats import binom

            low = binom.ppf(tail, trials, max(expected - tolerance, 0))
            return low / max(trials, 1), binom.isf(tail, trials, min(expected + tolerance, 1)) / max(
                trials, 1
            )

        chance = min(max(expected, tolerance), 1)
        mcse = math.sqrt(chance * (1 - chance) / max(trials, 1))
        return cls(name, count / trials if trials else math.nan, expected, mcse, limits, side)


def judge(checks: Sequence[Check]) -> pd.DataFrame:
    """A row per check. `detectable` is the smallest error that would fail it 95% of the time."""
    risk = FALSE_FAILURE / max(1, sum(check.mcse > 0 for check in checks))
    rows = []
    for check in checks:
        low, high = check.limits(risk / 2 if check.side == "both" else risk)
        low, high = (
            (-math.inf if check.side == "at_most" else low),
            (math.inf if check.side == "at_least" else high),
        )
        reach = max(
            (abs(end - check.expected) for end in (low, high) if math.isfinite(end)), default=math.nan
        )
        detectable = reach + special.ndtri(POWER) * check.mcse
        passed = bool(low <= check.value <= high)
        rows.append((check.name, passed, check.value, check.expected, check.mcse, low, high, detectable))
    return pd.DataFrame(
        rows, columns=["name", "passed", "value", "expected", "mcse", "low", "high", "detectable"]
    )
