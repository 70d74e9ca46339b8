"""A study's measures and report, for estimates that were made elsewhere."""

from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field, InstanceOf, PlainSerializer

from scenarios.checks.performance import completed, performance
from scenarios.execution.runner import Runner
from scenarios.kinds.study.report import Findings, outcome_of
from scenarios.report.outcome import Outcome
from scenarios.scenario import Scenario
from sim.core.errors import InputError
from sim.core.terms import labels


class Estimates(Scenario):
    """The arguments of `performance`, as a scenario, so that `run` writes their report."""

    kind: Literal["estimates"] = "estimates"
    title: str = "Performance of the methods"
    table: Annotated[
        InstanceOf[pd.DataFrame], PlainSerializer(lambda table: f"{len(table):,} rows", when_used="json")
    ]
    truth: float | dict[str, float] | None = None
    by: tuple[str, ...] = ()
    reference: str | None = None
    level: float = Field(0.95, gt=0, lt=1)
    null: float = 0
    without_interval: Literal["drop", "keep"] = "drop"

    def run(self, runner: Runner) -> Outcome:
        names = {"estimand": "theta", "method": "the method"}
        rows = self.table.assign(**{key: name for key, name in names.items() if key not in self.table})
        rows = completed(rows, self.truth, self.level)
        if rows["estimate"].count() < 2:
            raise InputError("There are fewer than two estimates. Check which column is named as `estimate`.")
        for key in names:
            codes, text = labels(rows[key])
            rows[key] = np.array([*text, None])[codes]
        rows["true value"] = rows["truth"]
        by = ["true value" if key == "truth" else key for key in self.by if key not in names]
        measures = performance(
            rows, by=by, reference=self.reference, null=self.null, without_interval=self.without_interval
        )
        outcome = outcome_of([Findings("", by, rows, measures, level=self.level)])
        warnings = list(outcome.warnings)
        bare = rows["estimate"].notna() & rows["low"].isna()
        partly = bare & rows["low"].notna().groupby([rows[key] for key in (*by, *names)]).transform("any")
        if partly.any():
            scope = "every measure" if self.without_interval == "drop" else "coverage and power"
            warnings.append(
                f"Left out of {scope}, for want of a standard error: {partly.sum():,} of the estimates."
            )
        if rows["truth"].isna().all():
            warnings.append("No truth was given, so there is no bias or coverage. Give --truth, or a column.")
        return replace(outcome, warnings=warnings, tables={})
