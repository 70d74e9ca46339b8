"""A study: run each experiment's settings, and measure how the methods did."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from scenarios.checks.check import Check
from scenarios.checks.measuring import Measured, measure, recovery_checks
from scenarios.execution.batch import columns_of, table_of
from scenarios.execution.runner import Runner
from scenarios.kinds.study.design import Experiment, Setting, describe
from scenarios.kinds.study.report import Findings, ademp, outcome_of
from scenarios.kinds.study.trial import FIELDS
from scenarios.report.outcome import Outcome
from scenarios.scenario import MAX_REPLICATIONS, Scenario
from sim.core.errors import InputError, suggest
from sim.core.streams import Streams

COLUMNS = ("replication", "method", "estimand", *FIELDS, "seconds", "cause")


class Study(Scenario, Experiment):
    """One experiment, or several under `experiments`. Run it with `scenarios.run`."""

    kind: Literal["study"] = "study"
    replications: int = Field(500, ge=2, le=MAX_REPLICATIONS)
    experiments: dict[str, Experiment] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _sound(self) -> Self:
        for key in Experiment.model_fields if self.experiments else ():
            if key != "aims" and getattr(self, key):
                raise ValueError(f"'{key}' stands beside `experiments`. Move it into each of them.")
        self._plan()
        return self

    def to_data(self) -> dict[str, Any]:
        # Not as JSON, which has no functions.
        return self.model_dump(by_alias=True, exclude_unset=True) | {"kind": self.kind}

    def _plan(self) -> list[tuple[str, Experiment, list[Setting]]]:
        plan: list[tuple[str, Experiment, list[Setting]]] = []
        for title, experiment in (self.experiments or {"": self}).items():
            try:
                plan.append((title, experiment, experiment.settings()))
            except InputError as error:
                raise InputError(f"experiments.{title}: {error}" if title else str(error)) from None
        return plan

    def _parts(self) -> dict[str, Setting]:
        return {_name(title, setting): setting for title, _, settings in self._plan() for setting in settings}

    def depends_on(self) -> dict[str, Any]:
        """The scenarios that `base` names, since an edit to one of those makes this a different study."""
        built = [
            s.trial.simulate for _, experiment, settings in self._plan() for s in settings if experiment.base
        ]
        return {"the data that it simulates": built}

    def simulate(self, streams: Streams) -> dict[str, pd.DataFrame]:
        """The tables of the first setting."""
        data = next(iter(self._parts().values())).trial.simulate(streams)
        tables = data if isinstance(data, Mapping) else {"data": data}
        return {name: pd.DataFrame(table) for name, table in tables.items()}

    def rerun(self, streams: Streams, part: str | None) -> pd.DataFrame:
        """One replication of one setting, or of each. A method's error is raised."""
        parts = self._parts()
        if part is not None and part not in parts:
            raise InputError(f"The study has no part '{part}'. {suggest(part, parts)}")
        rows = [
            columns_of({"part": name} | replace(setting.trial, catch=False)(streams), streams.replication)
            for name, setting in parts.items()
            if part in (None, name)
        ]
        return table_of(rows).drop(columns="cause")

    def run(self, runner: Runner) -> Outcome:
        findings = [self._conduct(runner, *part) for part in self._plan()]
        return outcome_of(findings, self.aims if self.experiments else "")

    def _conduct(
        self, runner: Runner, title: str, experiment: Experiment, settings: list[Setting]
    ) -> Findings:
        tables: list[list[pd.DataFrame]] = []
        tests: list[Check] = []
        # Our own estimators do not crash; a user's might, and must not take the study with it.
        guarded = experiment.is_python() and runner.workers != 1
        for setting in settings:
            name = _name(title, setting)
            rows = _replicate(runner, name, setting, self.replications, guarded)
            failures = rows.loc[rows["cause"] != "", ["method", "replication", "cause"]].assign(part=name)
            given = rows.loc[rows["cause"] == "", ["estimand", "method", "replication", *FIELDS]]
            measured = measure(
                given,
                failures,
                setting.truth,
                self.replications,
                methods=list(setting.trial.methods),
                reference=experiment.reference,
                null=experiment.null,
            )
            estimates, measures = measured.estimates, measured.performance
            tests += _checks(name, experiment, setting, measured)
            seconds = rows.drop_duplicates(["replication", "method"]).groupby("method", sort=False)["seconds"]
            timings = seconds.agg(seconds="mean", mcse="sem").reset_index()
            tables.append([_labelled(table, setting) for table in (estimates, measures, failures, timings)])
        estimates, measures, failures, timings = (
            pd.concat(parts, ignore_index=True) for parts in zip(*tables, strict=True)
        )
        if estimates["estimate"].isna().all():
            raise InputError(
                f"Every replication of every method failed. The first: {failures['cause'].iloc[0]}"
            )
        design = ademp(experiment, settings, self.replications)
        return Findings(title, list(experiment.grid), estimates, measures, failures, timings, design, tests)


def _name(title: str, setting: Setting) -> str:
    return ": ".join(filter(None, (title, describe(setting.labels)))) or "Study"


def _labelled(table: pd.DataFrame, setting: Setting) -> pd.DataFrame:
    return table.assign(**setting.labels)[[*setting.labels, *table]]


def _replicate(runner: Runner, name: str, setting: Setting, count: int, guarded: bool) -> pd.DataFrame:
    """The trial's rows, with one for each method in each replication that failed as a whole."""
    trial, batches, lost = setting.trial, [], list[tuple[int, str, str]]()
    for batch in runner.stream(name, trial, count, guarded):
        batches.append(batch)
        for number, cause in batch.failures.items():
            for method in trial.methods:
                if batch.lasting or len(trial.methods) == 1:
                    lost.append((number, method, cause))
                    continue
                # A crash or a timeout is one method's doing. Each runs alone, to find which.
                alone = replace(trial, methods={method: trial.methods[method]}, catch=False)
                (again,) = runner.stream(f"{name}: {method}", alone, range(number, number + 1), guarded)
                batches.append(again)
                lost += [(number, method, why) for why in again.failures.values()]
    failed = pd.DataFrame(lost, columns=["replication", "method", "cause"]).assign(estimand="")
    parts = [table for table in (*(batch.rows for batch in batches), failed) if len(table)]
    rows = pd.concat(parts, ignore_index=True).reindex(columns=COLUMNS)
    order = rows["method"].map({method: i for i, method in enumerate(trial.methods)})
    return rows.iloc[np.lexsort((order, rows["replication"]))]


def _checks(name: str, experiment: Experiment, setting: Setting, measured: Measured) -> Iterator[Check]:
    for check in experiment.checks:
        if check.covers(setting.labels):
            known = [
                name
                for name in check.estimands or setting.truth
                if not np.isnan(setting.truth.get(name, np.nan))
            ]
            checked = measured.of_method(check.method).of_estimands(known)
            label = check.method if name == "Study" else f"{name}, {check.method}"
            yield from recovery_checks(label, checked)
            for absent in sorted(set(check.estimands) - set(checked.performance["estimand"])):
                yield Check.near(f"{label}: estimates {absent}", 0, 1)
