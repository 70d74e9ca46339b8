"""Running an experiment: each setting's replications, then their measures and checks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from scenarios.checks.check import Check
from scenarios.checks.measuring import Measured, measure, recovery_checks
from scenarios.execution.runner import Runner
from scenarios.studies.design import ONLY_PART, Expectation, Setting, StudyDesign
from scenarios.studies.results import ExperimentResults
from scenarios.studies.trial import COLUMNS, FIELDS, StudyTrial
from sim.core.errors import InputError


def conduct(design: StudyDesign, replications: int, runner: Runner) -> ExperimentResults:
    """Run every setting of `design` this many times, and measure how each method did."""
    by_setting = [_at_setting(design, setting, replications, runner) for setting in design.settings]
    tables = {
        name: pd.concat([getattr(results, name) for results in by_setting], ignore_index=True)
        for name in ("estimates", "measures", "failures", "timings")
    }
    if tables["estimates"]["estimate"].isna().all():
        first = tables["failures"].iloc[0]
        raise InputError(
            f"Every replication of every method failed. The first: {first['cause']}",
            f"To see that error in full, rerun replication {first['replication']} alone.",
        )
    checks = [check for results in by_setting for check in results.checks]
    return replace(by_setting[0], **tables, checks=checks)


def _at_setting(
    design: StudyDesign, setting: Setting, replications: int, runner: Runner
) -> ExperimentResults:
    part = design.part_name(setting)
    # Our own estimators do not crash; a user's might, and must not take the study with it.
    guarded = design.runs_users_code and runner.workers != 1
    rows = _replicate(runner, part, setting.trial, replications, guarded)
    failed = rows["cause"] != ""
    measured = measure(
        rows.loc[~failed, ["estimand", "method", "replication", *FIELDS]],
        rows.loc[failed, ["method", "replication", "cause"]].assign(part=part),
        setting.truth,
        replications,
        methods=list(setting.trial.methods),
        reference=design.reference,
        null=design.null,
    )
    seconds = rows.drop_duplicates(["replication", "method"]).groupby("method", sort=False)["seconds"]
    return ExperimentResults(
        design.title,
        list(setting.labels),
        estimates=_labelled(measured.estimates, setting),
        measures=_labelled(measured.performance, setting),
        failures=_labelled(measured.failures, setting),
        timings=_labelled(seconds.agg(seconds="mean", mcse="sem").reset_index(), setting),
        checks=list(_checks(part, design.checks, setting, measured)),
    )


def _labelled(table: pd.DataFrame, setting: Setting) -> pd.DataFrame:
    return table.assign(**setting.labels)[[*setting.labels, *table]]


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


def _checks(
    part: str, expectations: Sequence[Expectation], setting: Setting, measured: Measured
) -> Iterator[Check]:
    for expectation in expectations:
        if not expectation.applies_at(setting.labels):
            continue
        name = expectation.method if part == ONLY_PART else f"{part}, {expectation.method}"
        checked = measured.of_method(expectation.method).of_estimands(setting.known_estimands())
        if expectation.estimands:
            checked = checked.of_estimands(expectation.estimands)
        yield from recovery_checks(name, checked)
        for absent in sorted(set(expectation.estimands) - set(checked.performance["estimand"])):
            yield Check.near(f"{name}: estimates {absent}", 0, 1)
