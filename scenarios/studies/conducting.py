"""Running an experiment: each setting's replications, then their measures and checks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from scenarios.checks.check import Check
from scenarios.checks.measuring import Measured, coverage_over_settings, measure, recovery_checks
from scenarios.execution.runner import Runner
from scenarios.studies.design import ONLY_PART, Expectation, Setting, StudyDesign
from scenarios.studies.results import ExperimentResults
from scenarios.studies.trial import COLUMNS, FIELDS, StudyTrial
from sim.core.errors import InputError


def conduct(design: StudyDesign, replications: int, runner: Runner) -> ExperimentResults:
    """Run every setting of `design` this many times, and measure how each method did."""
    # Our own estimators do not crash; a user's might, and must not take the study with it.
    guarded = design.runs_users_code and runner.workers != 1
    measured = []
    timings = []
    for setting in design.settings:
        rows = _replicate(runner, design.part_name(setting), setting.trial, replications, guarded)
        measured.append(_measure(rows, design, setting, replications))
        timings.append(_timings(rows))

    estimates = _labelled([each.estimates for each in measured], design)
    failures = _labelled([each.failures for each in measured], design)
    if estimates["estimate"].isna().all():
        first = failures.iloc[0]
        raise InputError(
            f"Every replication of every method failed. The first: {first['cause']}",
            f"To see that error in full, rerun replication {first['replication']} alone.",
        )
    return ExperimentResults(
        design.title,
        factors=list(design.levels()),
        estimates=estimates,
        measures=_labelled([each.performance for each in measured], design),
        failures=failures,
        timings=_labelled(timings, design),
        checks=[check for wanted in design.checks for check in _checks(wanted, design, measured)],
    )


def _measure(rows: pd.DataFrame, design: StudyDesign, setting: Setting, replications: int) -> Measured:
    failed = rows["cause"] != ""
    return measure(
        rows.loc[~failed, ["estimand", "method", "replication", *FIELDS]],
        rows.loc[failed, ["method", "replication", "cause"]].assign(part=design.part_name(setting)),
        setting.truth,
        replications,
        methods=list(setting.trial.methods),
        reference=design.reference,
        null=design.null,
    )


def _timings(rows: pd.DataFrame) -> pd.DataFrame:
    seconds = rows.drop_duplicates(["replication", "method"]).groupby("method", sort=False)["seconds"]
    return seconds.agg(seconds="mean", mcse="sem").reset_index()


def _labelled(tables: Sequence[pd.DataFrame], design: StudyDesign) -> pd.DataFrame:
    """A table for each setting as one, which starts with the factors' levels."""
    parts = [
        table.assign(**setting.labels)[[*setting.labels, *table]]
        for table, setting in zip(tables, design.settings, strict=True)
    ]
    return pd.concat(parts, ignore_index=True)


def _replicate(
    runner: Runner, part: str, trial: StudyTrial, replications: int, guarded: bool
) -> pd.DataFrame:
    """The trial's rows, with one for each method in each replication that failed as a whole."""
    tables = []
    failures: list[tuple[int, str, str]] = []
    for batch in runner.stream(part, trial, replications, guarded):
        tables.append(batch.rows)
        for number, cause in batch.failures.items():
            if batch.lasting or len(trial.methods) == 1:
                failures.extend((number, method, cause) for method in trial.methods)
                continue
            # A crash or a timeout is one method's doing. Each runs alone, to find which.
            for method, function in trial.methods.items():
                alone = replace(trial, methods={method: function}, catch=False)
                (again,) = runner.stream(f"{part}: {method}", alone, range(number, number + 1), guarded)
                tables.append(again.rows)
                if again.failures:
                    failures.append((number, method, again.failures[number]))
    tables.append(pd.DataFrame(failures, columns=["replication", "method", "cause"]).assign(estimand=""))
    rows = pd.concat([table for table in tables if len(table)], ignore_index=True)
    rows = rows.reindex(columns=["replication", *COLUMNS])
    position = rows["method"].map({method: i for i, method in enumerate(trial.methods)})
    return rows.iloc[np.lexsort((position, rows["replication"]))]


def _checks(expectation: Expectation, design: StudyDesign, measured: Sequence[Measured]) -> Iterator[Check]:
    """That one method recovers the truth at each setting where it should, and at those together."""
    method = expectation.method
    everywhere = []
    for setting, at_setting in zip(design.settings, measured, strict=True):
        if not expectation.applies_at(setting.labels):
            continue
        checked = at_setting.of_method(method).of_estimands(setting.known_estimands())
        if expectation.estimands:
            checked = checked.of_estimands(expectation.estimands)
        part = design.part_name(setting)
        name = method if part == ONLY_PART else f"{part}, {method}"
        yield from recovery_checks(name, checked)
        for absent in sorted(set(expectation.estimands) - set(checked.performance["estimand"])):
            yield Check.near(f"{name}: estimates {absent}", 0, 1)
        if len(checked.estimates):
            everywhere.append(checked)
    if len(everywhere) > 1:
        yield coverage_over_settings(f"{design.title}, {method}" if design.title else method, everywhere)
