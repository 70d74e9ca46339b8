"""The keys of a report on estimates that were made elsewhere."""

from dataclasses import replace
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field, InstanceOf, PlainSerializer

from scenarios.execution.runner import Runner
from scenarios.kinds.study.experiment import Function
from scenarios.kinds.study.report import outcome_of, prose
from scenarios.report.outcome import Outcome
from scenarios.scenario import Scenario
from scenarios.studies.elsewhere import count_without_interval, results_of_table
from sim.core.errors import Option


class Estimates(Scenario):
    """The arguments of `performance`, as a scenario, so that `run` writes their report."""

    kind: Literal["estimates"] = "estimates"
    """The kind of scenario."""
    title: str = "Performance of the methods"
    """The report's heading."""
    table: Annotated[
        InstanceOf[pd.DataFrame], PlainSerializer(lambda table: f"{len(table):,} rows", when_used="json")
    ]
    """A row for each estimate, with the columns that `performance` reads."""
    truth: float | dict[str, float] | None = None
    """The true value, or one for each estimand. By default the table's column `truth`."""
    by: tuple[str, ...] = ()
    """The columns that name a setting."""
    reference: str | None = None
    """The method that relative precision compares with. By default the first."""
    level: float = Field(0.95, gt=0, lt=1)
    """The level of the intervals, as a share."""
    null: float = 0
    """Power is how often an interval excludes this value."""
    without_interval: Literal["drop", "keep"] = "drop"
    """Whether an estimate that lacks an interval is left out of every measure, or kept where it can be."""
    measures: dict[str, Function] = Field(default_factory=dict)
    """Further measures by name, each a function from one method's rows to a number."""

    def run(self, runner: Runner) -> Outcome:
        results = results_of_table(
            self.table,
            self.truth,
            by=self.by,
            reference=self.reference,
            level=self.level,
            null=self.null,
            without_interval=self.without_interval,
            own_measures=self.measures,
        )
        outcome = outcome_of([results], plans={})
        warnings = list(outcome.warnings)
        left_out = count_without_interval(results)
        if left_out:
            warnings.append(prose("left_out", count=left_out, dropped=self.without_interval == "drop"))
        if results.estimates["truth"].isna().all():
            warnings.append(prose("no_truth", option=Option("truth")))
        return replace(outcome, warnings=warnings, tables={})
