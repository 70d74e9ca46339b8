"""The counts that meet and miss each target, checked against their Poisson law."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from scenarios.checks.check import Check
from sim.core.spec import Array
from sim.models.stays.stay_law import StayLaw

CHECKPOINTS = 5
RESULTS = ("met", "missed")
# Below this mean the index of dispersion is too far from chi-squared; the check of shape still applies.
DISPERSION_FROM = 10
FIVE_YEARS = 1826.0


def usual_run_length(law: StayLaw) -> float:
    """Five years, or for very long stays enough days to see their tail."""
    return max(FIVE_YEARS, float(f"{10 * law.quantile(0.95):.2g}"))


class JudgedCounts(NamedTuple):
    """Simulated counts beside their law. `low` and `high` bound the middle 95%."""

    final: pd.DataFrame
    """By exit and result: the exact mean and range, and the simulated mean and variance."""
    exact: pd.DataFrame
    """By exit, result and day: `mean`, `low` and `high`."""
    simulated: pd.DataFrame
    """The same at the checkpoints."""
    checks: list[Check]


@dataclass(frozen=True)
class Counting:
    """Patients who arrive at `rate` within `days` are followed to `horizon`, by when nearly all have left."""

    law: StayLaw
    targets: Mapping[str, float]
    rate: float
    days: float
    horizon: float

    @classmethod
    def of(cls, law: StayLaw, targets: Mapping[str, float], rate: float, days: float) -> Self:
        """With the horizon by which all but 1 in 10,000 have left, or twice `days` if that is sooner."""
        return cls(law, targets, rate, days, days + min(float(law.quantile(0.9999)), days))

    def count(self, stays: pd.DataFrame) -> dict[str, Any]:
        """One run's counts, among the arrivals up to each checkpoint."""
        checkpoints = np.arange(1, CHECKPOINTS + 1) * self.days / CHECKPOINTS
        columns: dict[str, list[Any]] = {"exit": [], "result": [], "day": [], "count": []}
        for exit, target in self.targets.items():
            there = (stays["destination"] == exit).to_numpy(bool, na_value=False)
            in_time = stays["los"].to_numpy() <= target
            for result, chosen in zip(RESULTS, (there & in_time, there & ~in_time), strict=True):
                columns["exit"] += [exit] * CHECKPOINTS
                columns["result"] += [result] * CHECKPOINTS
                columns["day"].extend(checkpoints)
                columns["count"].extend(
                    np.searchsorted(np.sort(stays["admitted"].to_numpy()[chosen]), checkpoints)
                )
        return columns

    def expected(self, days: Array) -> pd.DataFrame:
        """The Poisson laws by exit, result and day: all who have left by the horizon, less later arrivals."""
        columns = ["met_so_far", "missed_so_far"]
        everyone = self.law.counts(self.targets, self.rate, np.full(len(days), self.horizon))[columns]
        later = self.law.counts(self.targets, self.rate, self.horizon - days)[columns]
        mean = np.maximum(everyone.to_numpy() - later.to_numpy(), 0).ravel()
        table = pd.DataFrame(
            {"mean": mean, "low": _poisson_quantile(0.025, mean), "high": _poisson_quantile(0.975, mean)},
            pd.MultiIndex.from_product([days, self.law.exits, RESULTS], names=["day", "exit", "result"]),
        )
        return table.reorder_levels(["exit", "result", "day"]).sort_index()

    def judge(self, rows: pd.DataFrame, rng: np.random.Generator) -> JudgedCounts:
        """Compare the `count` of every run with the law."""
        exact = self.expected(np.linspace(0, self.days, 41))
        checks = []
        final = []
        at_the_end = rows[rows["day"] == rows["day"].max()]
        for (exit, result), runs in at_the_end.groupby(["exit", "result"], sort=False):
            counts = runs["count"].to_numpy()
            mean, low, high = exact.loc[exit, result].iloc[-1]
            checks += poisson_checks(f"Count that {result} the target for {exit}", counts, mean, rng)
            law = (mean, int(low), int(high))
            final.append((exit, self.targets[exit], result, *law, counts.mean(), counts.var(ddof=1)))
        columns = ["exit", "target", "result", "expected", "low", "high", "mean", "variance"]
        by_day = rows.groupby(["exit", "result", "day"])["count"]
        simulated = pd.DataFrame(
            {"mean": by_day.mean(), "low": by_day.quantile(0.025), "high": by_day.quantile(0.975)}
        )
        return JudgedCounts(pd.DataFrame(final, columns=columns), exact, simulated, checks)

    def totals(self) -> tuple[float, float]:
        """How many of the arrivals with a target are expected to meet it, and to miss it."""
        chances = self.law.compliance(self.targets).loc[list(self.targets), list(RESULTS)].sum()
        met, missed = self.rate * self.days * chances
        return met, missed


def _poisson_cdf(count: Any, mean: Any) -> Array:
    return np.where(count < 0, 0, special.pdtr(np.maximum(count, 0), mean))


def _poisson_quantile(p: float, mean: Any) -> Array:
    return np.where(mean > 0, np.ceil(np.maximum(special.pdtrik(p, np.maximum(mean, 1e-300)), 0)), 0)


def poisson_checks(name: str, counts: Array, mean: float, rng: np.random.Generator) -> list[Check]:
    """That independent `counts` have the mean, dispersion and shape of a Poisson law."""
    runs = len(counts)
    root = np.sqrt(runs)

    def mean_limits(tail: float) -> tuple[float, float]:
        low, high = (float(_poisson_quantile(p, runs * mean)) for p in (tail, 1 - tail))
        return low / runs, high / runs

    def dispersion_limits(tail: float) -> tuple[float, float]:
        return special.chdtri(runs - 1, 1 - tail) / (runs - 1), special.chdtri(runs - 1, tail) / (runs - 1)

    def distance_limits(tail: float) -> tuple[float, float]:
        return 0, special.kolmogi(tail) / root

    checks = [Check(f"{name}: mean", counts.mean(), mean, np.sqrt(mean) / root, mean_limits)]
    if mean >= DISPERSION_FROM:
        ratio = counts.var(ddof=1) / max(counts.mean(), 1e-300)
        checks.append(
            Check(f"{name}: variance over mean", ratio, 1, np.sqrt(2 / (runs - 1)), dispersion_limits)
        )
    # Spread evenly over its own step of the distribution function, a Poisson count is exactly uniform.
    uniform = np.sort(rng.uniform(_poisson_cdf(counts - 1, mean), _poisson_cdf(counts, mean)))
    distance = np.abs(uniform - (np.arange(runs) + 0.5) / runs).max() + 0.5 / runs
    shape = Check(
        f"{name}: shape (Kolmogorov distance)", distance, 0, 0.26 / root, distance_limits, "at_most"
    )
    return [*checks, shape]
