"""The counts that meet and miss each target, checked against their Poisson law."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from scenarios.checks.check import Check
from scenarios.report.outcome import Chart, Figure, Grid, Section
from scenarios.report.style import colour
from sim.core.spec import Array
from sim.models.stays.stay_law import StayLaw

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHECKPOINTS = 5
# Below this mean the index of dispersion is too far from chi-squared; the check of shape still applies.
DISPERSION_FROM = 10


@dataclass(frozen=True)
class Counting:
    """Patients who arrive within `days` are followed to `horizon`, by when nearly all have left."""

    exits: tuple[str, ...]
    targets: Mapping[str, float]
    days: float
    horizon: float

    @property
    def checkpoints(self) -> Array:
        return np.arange(1, CHECKPOINTS + 1) * self.days / CHECKPOINTS

    def count(self, stays: pd.DataFrame) -> dict[str, Any]:
        """One run's counts, among the arrivals up to each checkpoint."""
        rows = []
        for exit, target in self.targets.items():
            there, in_time = (
                (stays["destination"] == exit).to_numpy(bool, na_value=False),
                stays["los"].to_numpy() <= target,
            )
            for result, chosen in (("met", there & in_time), ("missed", there & ~in_time)):
                counts = np.searchsorted(np.sort(stays["admitted"].to_numpy()[chosen]), self.checkpoints)
                rows += [
                    (exit, result, day, count) for day, count in zip(self.checkpoints, counts, strict=True)
                ]
        return dict(zip(("exit", "result", "day", "count"), map(list, zip(*rows, strict=True)), strict=True))

    def expected(self, law: StayLaw, rate: float, days: Array) -> pd.DataFrame:
        """The Poisson means, by day and exit: all who have left by the horizon, less the later arrivals."""
        columns = ["met_so_far", "missed_so_far"]
        everyone, later = (
            law.counts(self.targets, rate, t)[columns] for t in (0 * days + self.horizon, self.horizon - days)
        )
        index = pd.MultiIndex.from_product([days, self.exits], names=["day", "exit"])
        return pd.DataFrame(np.maximum(everyone.to_numpy() - later.to_numpy(), 0), index, ["met", "missed"])


def _poisson_cdf(count: Any, mean: Any) -> Array:
    return np.where(count < 0, 0, special.pdtr(np.maximum(count, 0), mean))


def _poisson_quantile(p: float, mean: Any) -> Array:
    return np.where(mean > 0, np.ceil(np.maximum(special.pdtrik(p, np.maximum(mean, 1e-300)), 0)), 0)


def poisson_checks(name: str, counts: Array, mean: float, rng: np.random.Generator) -> list[Check]:
    """That independent `counts` have the mean, dispersion and shape of a Poisson law."""
    runs = len(counts)

    def mean_limits(tail: float) -> tuple[float, float]:
        return float(_poisson_quantile(tail, runs * mean) / runs), float(
            _poisson_quantile(1 - tail, runs * mean) / runs
        )

    def dispersion_limits(tail: float) -> tuple[float, float]:
        return special.chdtri(runs - 1, 1 - tail) / (runs - 1), special.chdtri(runs - 1, tail) / (runs - 1)

    # Spread evenly over its own step of the distribution function, a Poisson count is exactly uniform.
    uniform = np.sort(rng.uniform(_poisson_cdf(counts - 1, mean), _poisson_cdf(counts, mean)))
    distance = np.abs(uniform - (np.arange(runs) + 0.5) / runs).max() + 0.5 / runs
    root = np.sqrt(runs)
    checks = [
        Check(f"{name}: mean", counts.mean(), mean, np.sqrt(mean) / root, mean_limits),
        Check(
            f"{name}: shape (Kolmogorov distance)",
            distance,
            0,
            0.26 / root,
            lambda tail: (0, special.kolmogi(tail) / root),
            "at_most",
        ),
    ]
    if mean >= DISPERSION_FROM:
        ratio = counts.var(ddof=1) / max(counts.mean(), 1e-300)
        checks.insert(
            1, Check(f"{name}: variance over mean", ratio, 1, np.sqrt(2 / (runs - 1)), dispersion_limits)
        )
    return checks


def judge_counts(
    counting: Counting, rows: pd.DataFrame, law: StayLaw, rate: float, rng: np.random.Generator
) -> tuple[pd.DataFrame, list[Check], Section]:
    """A table of the final counts beside their law, the checks on them, and the report's section."""
    exact = counting.expected(law, rate, np.linspace(0, counting.days, 41))
    checks, summary = [], []
    for (exit, result), run in rows[rows["day"] == rows["day"].max()].groupby(["exit", "result"], sort=False):
        counts, mean = run["count"].to_numpy(), exact.xs(exit, level="exit")[result].iloc[-1]
        checks += poisson_checks(f"Count that {result} the target for {exit}", counts, mean, rng)
        low, high = (int(_poisson_quantile(p, mean)) for p in (0.025, 0.975))
        summary.append(
            (exit, counting.targets[exit], result, mean, low, high, counts.mean(), counts.var(ddof=1))
        )
    table = pd.DataFrame(
        summary, columns=["exit", "target", "result", "expected", "low", "high", "mean", "variance"]
    )

    def draw(exit: str, axes: "Axes") -> None:
        means = exact.xs(exit, level="exit")
        for i, result in enumerate(means):
            low, high = (_poisson_quantile(p, means[result].to_numpy()) for p in (0.025, 0.975))
            axes.fill_between(means.index, low, high, color=colour(i), alpha=0.18, linewidth=0)
            axes.plot(means[result], color=colour(i), label=result.capitalize())
            runs = rows[(rows["exit"] == exit) & (rows["result"] == result)].groupby("day")["count"]
            spread = np.abs([runs.quantile(p) - runs.mean() for p in (0.025, 0.975)])
            axes.errorbar(runs.mean().index, runs.mean(), spread, fmt="os"[i], color=colour(i), capsize=3)

    charts = [
        Chart(
            f"{exit}: target {days:g} days",
            "Days since the ward opened",
            "Patients admitted so far",
            partial(draw, exit),
        )
        for exit, days in counting.targets.items()
    ]
    headings = [
        "Exit",
        "Target (days)",
        "Result",
        "Expected",
        "95% from",
        "to",
        "Simulated mean",
        "Simulated variance",
    ]
    blocks: list[str | Figure | Grid] = [
        "With random arrivals and no limit on beds, each count follows a Poisson law. Its variance equals "
        "its mean, so even a ward that does not change will see its figures move by this much.",
        Figure(
            "Lines and bands: the exact mean and 95% range. Points and bars: the same from "
            f"{rows['replication'].nunique():,} simulated wards.",
            charts,
        ),
        Grid(
            f"Patients admitted in {counting.days:,.0f} days who had left by day {counting.horizon:,.0f}.",
            table.set_axis(headings, axis=1),
            dict.fromkeys(["Expected", "Simulated mean", "Simulated variance"], ",.1f"),
        ),
    ]
    return table, checks, Section("How many meet and miss each target", blocks)
