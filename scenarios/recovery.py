"""Does a method find the truth? Simulate, refit, and check the estimates and their intervals."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.fit import Fit
from scenarios.checks import Check
from scenarios.outcome import Grid, Section
from scenarios.runner import Runner
from scenarios.scenario import Scenario
from sim.streams import Streams

# Assumed: what a right maximum-likelihood fit may show in a finite sample.
BIAS_IN_SE = 0.2
COVERAGE_SLACK = 0.015
FAILURE_RATE = 0.02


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
        done = runner.replicate(name, self.replication, self.replications)
        rows, tests = (
            [],
            [
                Check.share(
                    f"{name}: failed fits",
                    len(done.failures),
                    self.replications,
                    0,
                    tolerance=FAILURE_RATE,
                    side="at_most",
                )
            ],
        )
        for estimand, truth in self.truth().items():
            mine = done.rows[done.rows["estimand"] == estimand]
            n, bias, spread = len(mine), mine["estimate"].mean() - truth, mine["estimate"].std()
            covered = int(((mine["low"] <= truth) & (truth <= mine["high"])).sum())
            rows += [
                (estimand, truth, "bias", bias, spread / np.sqrt(n)),
                (estimand, truth, "empirical_se", spread, spread / np.sqrt(2 * n - 2)),
                (estimand, truth, "coverage", covered / n, np.sqrt(covered * (n - covered) / n**3)),
            ]
            if estimand not in unchecked:
                tests += [
                    Check.near(
                        f"{name}: mean of {estimand}",
                        truth + bias,
                        truth,
                        spread / np.sqrt(n),
                        tolerance=BIAS_IN_SE * spread,
                        df=n - 1,
                    ),
                    Check.share(
                        f"{name}: coverage of {estimand}", covered, n, 0.95, tolerance=COVERAGE_SLACK
                    ),
                ]
        performance = pd.DataFrame(rows, columns=["estimand", "truth", "measure", "estimate", "mcse"])
        return Recovered(
            done.rows, performance, done.failures, tests, Section(name, [Grid("Performance", performance)])
        )
