"""Does a method find the truth? Simulate, refit, and check the estimates and their intervals."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from scenarios.checks.check import Check
from scenarios.checks.performance import completed, performance
from scenarios.execution.runner import Runner
from scenarios.report.outcome import Figure, Grid, Section
from scenarios.report.performance import failure_grid, lollipop_chart, performance_grid
from scenarios.scenario import Scenario
from sim.core.streams import Streams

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
class Recovered:
    """`estimates` has a row per replication and estimand; `performance` one per estimand and measure."""

    estimates: pd.DataFrame
    performance: pd.DataFrame
    failures: pd.DataFrame
    tests: list[Check]
    section: Section
    sentence: str

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """For the outcome: every estimate, and the failures if there were any."""
        return {"estimates": self.estimates} | ({"failures": self.failures} if len(self.failures) else {})


class RecoveryScenario(Scenario):
    """A known truth, and an estimator whose options are under `fit`. A study can vary any of it."""

    def truth(self) -> Mapping[str, float]:
        """The true value of each estimand."""
        raise NotImplementedError

    def estimate(self, tables: Mapping[str, pd.DataFrame], streams: Streams) -> pd.DataFrame:
        """`estimate`, `se`, `low` and `high`, indexed by estimand. Raise if the fit fails."""
        raise NotImplementedError

    def replication(self, streams: Streams) -> pd.DataFrame:
        """Simulate once, and refit."""
        return self.estimate(self.simulate(streams), streams).rename_axis("estimand").reset_index()

    def recover(self, runner: Runner, name: str = "Recovery", unchecked: Collection[str] = ()) -> Recovered:
        """Run the replications. Estimands in `unchecked` are shown and not judged; say why in the report."""
        done, truth = runner.replicate(name, self.replication, self.replications), self.truth()
        # An estimand that a fit did not give is an empty row, and so is counted.
        every = pd.MultiIndex.from_product(
            [range(self.replications), list(truth)], names=["replication", "estimand"]
        )
        rows = completed(done.rows.set_index(every.names).reindex(every).reset_index(), truth)
        measures = performance(rows, without_interval="keep")
        fitted = rows[~rows["replication"].isin(done.failures["replication"])]
        judged = measures[~measures["estimand"].isin(list(unchecked))]
        tests = recovery_checks(name, judged, len(done.failures), self.replications)
        sentence = _sentence(judged, len(done.failures), self.replications)
        section = Section(name, [sentence, *_blocks(measures, done.failures.assign(part=name), unchecked)])
        extra = done.rows[~done.rows["estimand"].isin(list(truth))]
        estimates = pd.concat([fitted, extra], ignore_index=True) if len(extra) else fitted
        return Recovered(estimates.reset_index(drop=True), measures, done.failures, tests, section, sentence)


def recovery_checks(
    name: str, measures: pd.DataFrame, failed: int, runs: int, level: float = 0.95
) -> list[Check]:
    """That one method's fits succeed, its estimates centre on the truth, and its intervals cover it."""
    tests = [Check.share(f"{name}: failed fits", failed, runs, 0, tolerance=FAILURE_RATE, side="at_most")]
    for estimand, rows in measures.groupby("estimand", sort=False):
        truth, by_name = rows["truth"].iloc[0], rows.set_index("measure")
        mean, spread, coverage = (by_name.loc[key] for key in ("mean", "empirical_se", "coverage"))
        slack = BIAS_IN_SE * spread["estimate"] + ROUNDING * abs(truth)
        n, covered = coverage["nsim"], np.nan_to_num(coverage["estimate"]) * coverage["nsim"]
        tests += [
            Check.near(
                f"{name}: mean of {estimand}",
                mean["estimate"],
                truth,
                mean["mcse"],
                tolerance=slack,
                df=mean["nsim"] - 1,
            ),
            Check.share(
                f"{name}: coverage of {estimand}", round(covered), n, level, tolerance=COVERAGE_SLACK
            ),
        ]
        # Coverage among a chosen few would prove little.
        if lacking := runs - failed - n:
            label = f"{name}: fits with no interval for {estimand}"
            tests += [
                Check.share(label, lacking, runs - failed, 0, tolerance=NO_INTERVAL_RATE, side="at_most")
            ]
    return tests


def _standardised_bias(measures: pd.DataFrame) -> pd.DataFrame:
    bias, spread = (measures[measures["measure"] == key] for key in ("bias", "empirical_se"))
    unit = spread["estimate"].where(spread["estimate"] > 0).to_numpy()
    return bias.assign(
        measure="standardised_bias", estimate=bias["estimate"] / unit, mcse=bias["mcse"] / unit
    )


def _sentence(measures: pd.DataFrame, failed: int, runs: int) -> str:
    failures = f"{failed:,} of the fits failed" if failed else "no fit failed"
    bias = _standardised_bias(measures)["estimate"].abs().max()
    coverage = measures.loc[measures["measure"] == "coverage", "estimate"].dropna()
    if coverage.empty or np.isnan(bias):
        return f"Over {runs:,} replications, {failures}."
    span = " to ".join(dict.fromkeys(f"{share:.1%}" for share in (coverage.min(), coverage.max())))
    return (
        f"Over {runs:,} replications, 95% intervals covered the truth {span} of the time, "
        f"the largest bias was {bias:.2f} standard errors, and {failures}."
    )


def _blocks(
    measures: pd.DataFrame, failures: pd.DataFrame, unchecked: Collection[str]
) -> list[str | Figure | Grid]:
    shown = measures.assign(
        estimand=[f"{name} *" if name in unchecked else name for name in measures["estimand"]]
    )
    charts = [
        lollipop_chart(
            _standardised_bias(shown), "standardised_bias", ["estimand"], "Is it right on average?"
        ),
        lollipop_chart(shown, "coverage", ["estimand"], "Do 95% intervals cover the truth?"),
    ]
    caption = "The vertical line is the ideal; a bar is the 95% Monte Carlo interval."
    note = "The empirical SE is the spread of the estimates; the model SE is what the fits claimed."
    star = " * Shown, and not checked." if not shown.equals(measures) else ""
    columns = ["bias", "empirical_se", "model_se", "coverage", "failure_rate", "no_interval_rate"]
    table = performance_grid(note + star, shown, ["estimand"], columns)
    return [
        Figure(caption + star, charts),
        table,
        *([failure_grid(failures, ["part"])] if len(failures) else []),
    ]
