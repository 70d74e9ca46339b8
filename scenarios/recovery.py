"""Does a method find the truth? Simulate, refit, and check the estimates and their intervals."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scenarios.checks.check import Check
from scenarios.checks.measuring import Measured, measure, recovery_checks
from scenarios.checks.measuring import converged as converged
from scenarios.checks.performance import standardised_bias
from scenarios.checks.unchecked import by_reason
from scenarios.execution.runner import Replications, Runner
from scenarios.report.outcome import Figure, Grid, Section
from scenarios.report.performance import failure_grid, lollipop_chart, performance_grid
from scenarios.report.prose import Prose
from scenarios.scenario import Scenario
from sim.core.streams import Streams

SHOWN_MEASURES = ("bias", "empirical_se", "model_se", "coverage", "failure_rate", "no_interval_rate")

prose = Prose(__file__, "recovery.jinja")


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
        if self.failures.empty:
            return {"estimates": self.estimates}
        return {"estimates": self.estimates, "failures": self.failures}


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
        """Run the replications, measure the estimates, and check them against the truth.

        runner: the one that `run` was given.
        name: what the progress, the checks and the report's section are called.
        unchecked: estimands that are shown and not checked. If it maps them to reasons, as the rules in
            `scenarios.checks.unchecked` do, the section gives those.
        """
        truth = self.truth()
        done = runner.replicate(name, self.replication, self.replications)
        measured = measure(done.rows, done.failures, truth, self.replications)
        checked = measured.of_estimands([estimand for estimand in truth if estimand not in unchecked])

        sentence = _sentence(checked)
        blocks = [sentence, *_performance_blocks(measured.performance, unchecked)]
        if isinstance(unchecked, Mapping):
            for reason, names in by_reason(unchecked, truth).items():
                blocks.append(prose("not_checked", reason=reason, names=names))
        if len(done.failures):
            blocks.append(failure_grid(done.failures.assign(part=name), ["part"]))
        return Recovered(
            estimates=_estimates_by_replication(measured, done),
            performance=measured.performance,
            failures=done.failures,
            tests=recovery_checks(name, checked),
            section=Section(name, blocks),
            sentence=sentence,
        )


def _estimates_by_replication(measured: Measured, done: Replications) -> pd.DataFrame:
    """The rows of the fits that succeeded, and then those about estimands that have no truth."""
    rows = measured.estimates.sort_values("replication", kind="stable")
    rows = rows[["replication", *rows.columns.drop("replication")]]
    fitted = rows[~rows["replication"].isin(done.failures["replication"])]
    others = done.rows[~done.rows["estimand"].isin(rows["estimand"].unique())]
    if others.empty:
        return fitted.reset_index(drop=True)
    return pd.concat([fitted, others], ignore_index=True)


def _sentence(checked: Measured) -> str:
    measures = checked.performance
    bias = standardised_bias(measures)["estimate"].abs().max()
    coverage = measures.loc[measures["measure"] == "coverage", "estimate"].dropna()
    return prose(
        "sentence",
        runs=checked.replications,
        failed=len(checked.failures),
        bias=None if coverage.empty or np.isnan(bias) else bias,
        lowest=coverage.min(),
        highest=coverage.max(),
    )


def _performance_blocks(measures: pd.DataFrame, unchecked: Collection[str]) -> list[str | Figure | Grid]:
    names = measures["estimand"]
    is_unchecked = names.isin(list(unchecked))
    shown = measures.assign(estimand=names.mask(is_unchecked, names + " *"))
    charts = [
        lollipop_chart(
            standardised_bias(shown), "standardised_bias", ["estimand"], "Is it right on average?"
        ),
        lollipop_chart(shown, "coverage", ["estimand"], "Do 95% intervals cover the truth?"),
    ]
    starred = is_unchecked.any()
    return [
        Figure(prose("figure_caption", starred=starred), charts),
        performance_grid(prose("table_caption", starred=starred), shown, ["estimand"], SHOWN_MEASURES),
    ]
