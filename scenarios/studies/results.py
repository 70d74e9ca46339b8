"""The results of an experiment, and what stands out in them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from scenarios.checks.check import FALSE_FAILURE, Check
from scenarios.checks.measuring import FAILURE_RATE, LEVEL
from sim.core.uncertainty import Z


@dataclass(frozen=True)
class ExperimentResults:
    """One experiment's tables, each of which starts with the columns `factors`, and its checks."""

    title: str
    factors: Sequence[str]
    estimates: pd.DataFrame
    measures: pd.DataFrame
    failures: pd.DataFrame = field(default_factory=pd.DataFrame)
    timings: pd.DataFrame = field(default_factory=pd.DataFrame)
    checks: Sequence[Check] = ()
    level: float = LEVEL
    replications: Sequence[int] = ()
    """How many were run at each setting."""
    added: int = 0
    """How many of all those were not stored by other software."""
    unread_intervals: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """By method, two further values that may be the ends of its interval."""

    def of(self, measure: str) -> pd.DataFrame:
        """One measure's rows: one for each setting, estimand and method, which line up with any other's."""
        return self.measures[self.measures["measure"] == measure].reset_index(drop=True)

    def varying(self) -> pd.DataFrame:
        """The measures, less those of estimands that have no truth and never vary, unless none does."""
        means = self.of("mean").assign(spread=self.of("empirical_se")["estimate"])
        found = means.groupby("estimand").agg({"truth": "count", "estimate": "nunique", "spread": "max"})
        same = (found["truth"] == 0) & (found["estimate"] == 1) & ~(found["spread"] > 0)
        if same.all():
            return self.measures
        return self.measures[~self.measures["estimand"].isin(same.index[same])]

    def beside(self, table: pd.DataFrame, row: pd.Series) -> pd.DataFrame:
        """The rows of `table` with the same setting and estimand as `row`."""
        keys = [*self.factors, "estimand"]
        return table[(table[keys] == row[keys]).all(axis=1)]

    def lowest_coverage(self) -> pd.Series | None:
        """The row of coverage that is lowest, if any is known."""
        coverage = self.of("coverage").dropna(subset="estimate")
        return coverage.loc[coverage["estimate"].idxmin()] if len(coverage) else None

    def largest_bias(self) -> pd.Series | None:
        """The largest of the biases that are beyond Monte Carlo error, with the `coverage` there.

        It is a row of `relative_bias`, unless one of them has a truth of 0. Then it is the row of `bias`
        that is the most Monte Carlo errors from 0. The tests share one 1% chance of a false alarm.
        """
        bias = self.of("bias")
        degrees_of_freedom = np.maximum(bias["nsim"] - 1, 1)
        critical = -special.stdtrit(degrees_of_freedom, FALSE_FAILURE / 2 / len(bias))
        significant = bias["estimate"].abs() > critical * bias["mcse"]
        if not significant.any():
            return None
        rows = self.of("relative_bias")[significant]
        size = rows["estimate"]
        if size.isna().any():
            rows = bias[significant]
            size = rows["estimate"] / rows["mcse"]
        return rows.assign(coverage=self.of("coverage")["estimate"]).loc[size.abs().idxmax()]

    def frequent_failures(self) -> list[pd.Series]:
        """For each method that fails more often than a right one may, the row of its highest rate."""
        rates = self.of("failure_rate")
        methods = rates[rates["estimate"] > FAILURE_RATE].groupby("method", sort=False)
        return [rows.loc[rows["estimate"].idxmax()] for _, rows in methods]


def coverage_margin(replications: int, level: float) -> float:
    """Half the 95% Monte Carlo interval of a coverage that is as it should be."""
    return Z * math.sqrt(level * (1 - level) / replications)


def combined(experiments: Sequence[ExperimentResults], table: str) -> pd.DataFrame:
    """One of the tables, for all experiments together. Where those have titles, `experiment` comes first."""
    if not experiments[0].title:
        return getattr(experiments[0], table)
    parts = []
    for results in experiments:
        # As objects, so that a factor which another experiment lacks keeps its whole numbers.
        part = getattr(results, table).astype(dict.fromkeys(results.factors, object))
        parts.append(part.assign(experiment=results.title))
    whole = pd.concat(parts, ignore_index=True)
    factors = [factor for results in experiments for factor in results.factors]
    return whole[list(dict.fromkeys(["experiment", *factors, *whole]))]
