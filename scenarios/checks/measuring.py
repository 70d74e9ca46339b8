"""From replications' estimates to performance measures, and from those to the checks of a recovery.

Recovery scenarios and studies both take this way.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.checks.check import Check
from scenarios.checks.coverage import pooled_coverage
from scenarios.checks.own_measures import OwnMeasures
from scenarios.checks.performance import completed, performance

LEVEL = 0.95
# Assumed: what a right maximum-likelihood fit may show in a finite sample.
BIAS_IN_SE = 0.2
COVERAGE_SLACK = 0.015
FAILURE_RATE = 0.02
NO_INTERVAL_RATE = 0.05
ROUNDING = 1e-12


class NotConverged(RuntimeError):
    """A replication's fit did not converge. It is counted as failed."""


def converged(fit: Fit[Any]) -> Fit[Any]:
    """The fit, if it converged."""
    if not fit.converged:
        raise NotConverged("the fit did not converge")
    return fit


@dataclass(frozen=True)
class Measured:
    """How one or more methods did over the same replications. With several, each table has `method`."""

    estimates: pd.DataFrame
    """A row for each estimand and replication, which is empty where no estimate was made."""
    performance: pd.DataFrame
    """A row for each estimand and measure."""
    failures: pd.DataFrame
    """`replication` and `cause`, for each fit that failed."""
    replications: int
    level: float = LEVEL
    """The coverage that the intervals claim."""

    def of_method(self, method: str) -> Self:
        """One method's part."""
        tables = (self.estimates, self.performance, self.failures)
        estimates, measures, failures = (table[table["method"] == method] for table in tables)
        return replace(self, estimates=estimates, performance=measures, failures=failures)

    def of_estimands(self, names: Collection[str]) -> Self:
        """The part about these estimands."""
        estimates = self.estimates[self.estimates["estimand"].isin(list(names))]
        measures = self.performance[self.performance["estimand"].isin(list(names))]
        return replace(self, estimates=estimates, performance=measures)


def _expected_estimates(rows: pd.DataFrame, estimands: Sequence[str], methods: Sequence[str]) -> pd.DataFrame:
    """What each replication should give. A method need not give every estimand, unless it gives none."""
    if not methods:
        return pd.DataFrame({"estimand": estimands})
    given = set(rows[["estimand", "method"]].drop_duplicates().itertuples(index=False, name=None))
    working = {method for _, method in given}
    pairs = [
        (estimand, method)
        for estimand in estimands
        for method in methods
        if (estimand, method) in given or method not in working
    ]
    return pd.DataFrame(pairs, columns=["estimand", "method"])


def measure(
    rows: pd.DataFrame,
    failures: pd.DataFrame,
    truth: Mapping[str, float],
    replications: int,
    *,
    methods: Sequence[str] = (),
    reference: str | None = None,
    null: float = 0,
    level: float = LEVEL,
    own: OwnMeasures | None = None,
) -> Measured:
    """The performance of the estimates in `rows`. One that is missing is counted as a failure.

    rows: `replication`, `estimand` and `estimate`, with any of `se`, `low` and `high`.
    failures: `replication` and `cause`, for each fit that failed.
    truth: each estimand's true value, or NaN. Rows of other estimands are left out.
    replications: how many were run.
    methods: their names, if both tables have a column `method`.
    reference, null, level: as for `performance`.
    own: its `measures`.
    """
    expected = _expected_estimates(rows, list(truth), methods)
    expected = expected.merge(pd.DataFrame({"replication": range(replications)}), how="cross")
    estimates = completed(expected.merge(rows, how="left", on=list(expected.columns)), truth, level)
    # The estimates that lack a standard error are often the extreme ones, so they are kept.
    measures = performance(
        estimates, reference=reference, null=null, level=level, without_interval="keep", measures=own
    )
    return Measured(estimates, measures, failures, replications, level)


def recovery_checks(name: str, measured: Measured) -> list[Check]:
    """That one method's fits succeed, its estimates centre on the truth, and its intervals cover it."""
    failed = len(measured.failures)
    runs = measured.replications
    checks = [Check.share(f"{name}: failed fits", failed, runs, 0, tolerance=FAILURE_RATE, side="at_most")]
    by_estimand = measured.performance.groupby("estimand", sort=False)
    for estimand, rows in by_estimand:
        measures = rows.set_index("measure")
        checks.append(_bias_check(f"{name}: mean of {estimand}", measures))
        checks.extend(
            _interval_checks(name, estimand, measures.loc["coverage"], runs - failed, measured.level)
        )
    if by_estimand.ngroups > 1:
        label = f"{name}: coverage of all {by_estimand.ngroups} estimands together"
        checks.append(pooled_coverage(label, measured.estimates, measured.level, COVERAGE_SLACK))
    return checks


def coverage_over_settings(name: str, settings: Sequence[Measured]) -> Check:
    """One method's coverage over several settings, which are correlated if they share random numbers."""
    parts = [
        measured.estimates.assign(estimand=f"{number}: " + measured.estimates["estimand"])
        for number, measured in enumerate(settings)
    ]
    label = f"{name}: coverage at all {len(settings):,} settings together"
    return pooled_coverage(label, pd.concat(parts, ignore_index=True), settings[0].level, COVERAGE_SLACK)


def _bias_check(name: str, measures: pd.DataFrame) -> Check:
    mean = measures.loc["mean"]
    tolerance = BIAS_IN_SE * measures.loc["empirical_se", "estimate"] + ROUNDING * abs(mean["truth"])
    return Check.near(
        name, mean["estimate"], mean["truth"], mean["mcse"], tolerance=tolerance, df=mean["nsim"] - 1
    )


def _interval_checks(name: str, estimand: str, coverage: pd.Series, fits: int, level: float) -> list[Check]:
    intervals = coverage["nsim"]
    covered = round(np.nan_to_num(coverage["estimate"]) * intervals)
    label = f"{name}: coverage of {estimand}"
    checks = [Check.share(label, covered, intervals, level, tolerance=COVERAGE_SLACK)]
    # Coverage among a chosen few would prove little.
    if intervals < fits:
        label = f"{name}: fits with no interval for {estimand}"
        checks.append(
            Check.share(label, fits - intervals, fits, 0, tolerance=NO_INTERVAL_RATE, side="at_most")
        )
    return checks
