"""Running an experiment: each setting's replications, then their measures and checks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from scenarios.checks.check import Check
from scenarios.checks.field_names import FIELDS
from scenarios.checks.measuring import Measured, coverage_over_settings, measure, recovery_checks
from scenarios.checks.own_measures import OwnMeasures
from scenarios.execution.runner import Runner
from scenarios.studies.design import ONLY_PART, Expectation, Setting, StudyDesign
from scenarios.studies.precision import ReplicationRule
from scenarios.studies.results import ExperimentResults
from scenarios.studies.returned import RETURNED
from scenarios.studies.stored import START_AFRESH, StoredSetting, StoredStudy
from scenarios.studies.trial import COLUMNS
from sim.core.errors import InputError


class _SettingResults(NamedTuple):
    measured: Measured
    timings: pd.DataFrame
    added: int
    """How many of the replications were not stored by other software."""
    unread_intervals: dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Conductor:
    """Runs one experiment, or adds to it, and measures how each method did."""

    design: StudyDesign
    rule: ReplicationRule
    runner: Runner
    own_measures: OwnMeasures = field(default_factory=dict)

    def results(self, stored: StoredStudy | None = None) -> ExperimentResults:
        """Of every setting. What is `stored` is not run again, unless it is to be extended."""
        design = self.design
        earlier: Sequence[StoredSetting | None] = [None] * len(design.settings)
        if stored:
            earlier = stored.settings(design)
        found = [self._conduct(*pair) for pair in zip(design.settings, earlier, strict=True)]
        measured = [each.measured for each in found]

        measures = self._labelled([each.performance for each in measured])
        failures = self._labelled([each.failures for each in measured])
        if (measures.loc[measures["measure"] == "failure_rate", "estimate"] == 1).all():
            first = failures.iloc[0]
            raise InputError(
                f"Every replication of every method failed. The first: {first['cause']}",
                f"To see that error in full, rerun replication {first['replication']} alone.",
            )
        return ExperimentResults(
            design.title,
            factors=list(design.levels()),
            estimates=self._labelled([each.estimates for each in measured]),
            measures=measures,
            failures=failures,
            timings=self._labelled([each.timings for each in found]),
            checks=[check for wanted in design.checks for check in _checks(wanted, design, measured)],
            level=design.level,
            replications=[each.replications for each in measured],
            added=sum(each.added for each in found),
            unread_intervals={name: ends for each in found for name, ends in each.unread_intervals.items()},
        )

    @property
    def _guarded(self) -> bool:
        # Our own estimators do not crash; a user's might, and must not take the study with it.
        return self.design.runs_users_code and self.runner.workers != 1

    def _conduct(self, setting: Setting, stored: StoredSetting | None) -> _SettingResults:
        tables = []
        done = 0
        if stored:
            setting = self._with_stored_truth(setting, stored.truth)
            tables = [stored.rows]
            done = stored.replications
            if stored.is_partly_todays:
                self._rerun(setting, stored)
        already = done
        wanted = max(done, self.rule.first)
        while True:
            if wanted > done:
                if stored and done == already and not stored.is_partly_todays:
                    self._rerun(setting, stored)
                tables.append(self._replicate(setting, range(done, wanted)))
                done = wanted
            rows = pd.concat(tables, ignore_index=True)
            measured = self._measure(rows, setting, done)
            wanted = self.rule.wanted(done, measured.performance)
            if wanted == done:
                timings = stored.timings if stored and done == already else _timings(rows)
                return _SettingResults(measured, timings, done - already, _unread_intervals(rows))

    def _with_stored_truth(self, setting: Setting, truth: Mapping[str, float]) -> Setting:
        """Stored estimates are judged by the truth of their day. Another may be a sign of an edit."""
        for name in truth.keys() & setting.known_estimands():
            if self.design.truth_may_be_edited and not math.isclose(
                truth[name], setting.truth[name], rel_tol=1e-6
            ):
                raise InputError(
                    f"The folder holds a study in which the truth of {name} is {truth[name]:g}, "
                    f"and not {setting.truth[name]:g}.",
                    START_AFRESH,
                )
        return replace(setting, truth=truth)

    def _rerun(self, setting: Setting, stored: StoredSetting) -> None:
        batches = [self.runner.run_one(setting.trial, number, self._guarded) for number in stored.to_rerun()]
        rows = _with_columns(pd.concat([batch.rows for batch in batches], ignore_index=True))
        again = replace(self, own_measures={})._measure(rows, setting, stored.replications)
        stored.require_agreement(self.design.part_name(setting), again)

    def _measure(self, rows: pd.DataFrame, setting: Setting, replications: int) -> Measured:
        design = self.design
        failed = rows["cause"] != ""
        first = ["estimand", "method", "replication", *FIELDS]
        further = [name for name in rows if name not in (*first, *COLUMNS) and rows[name].notna().any()]
        return measure(
            rows.loc[~failed, [*first, *further]],
            rows.loc[failed, ["method", "replication", "cause"]].assign(part=design.part_name(setting)),
            setting.truth,
            replications,
            methods=list(setting.trial.methods),
            reference=design.reference,
            null=design.null,
            level=design.level,
            own=self.own_measures,
        )

    def _labelled(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        """A table for each setting as one, which starts with the factors' levels."""
        parts = []
        for table, setting in zip(tables, self.design.settings, strict=True):
            table = table.rename(columns={factor: RETURNED.format(factor) for factor in setting.labels})
            parts.append(table.assign(**setting.labels)[[*setting.labels, *table]])
        return pd.concat(parts, ignore_index=True)

    def _replicate(self, setting: Setting, numbers: range) -> pd.DataFrame:
        """The trial's rows, with one for each method in each replication that failed as a whole."""
        part = self.design.part_name(setting)
        trial = setting.trial
        tables = []
        failures: list[tuple[int, str, str]] = []
        for batch in self.runner.stream(part, trial, numbers, self._guarded):
            tables.append(batch.rows)
            for number, cause in batch.failures.items():
                if batch.lasting or len(trial.methods) == 1:
                    failures.extend((number, method, cause) for method in trial.methods)
                    continue
                # A crash or a timeout is one method's doing. Each runs alone, to find which.
                for method, function in trial.methods.items():
                    alone = replace(trial, methods={method: function}, catch=False)
                    only = range(number, number + 1)
                    (again,) = self.runner.stream(f"{part}: {method}", alone, only, self._guarded)
                    tables.append(again.rows)
                    if again.failures:
                        failures.append((number, method, again.failures[number]))
        tables.append(pd.DataFrame(failures, columns=["replication", "method", "cause"]).assign(estimand=""))
        rows = _with_columns(pd.concat([table for table in tables if len(table)], ignore_index=True))
        position = rows["method"].map({method: i for i, method in enumerate(trial.methods)})
        return rows.iloc[np.lexsort((position, rows["replication"]))]


def _with_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """With all of a trial's columns, and the further ones in an order that no batch's size decides."""
    standard = ["replication", *COLUMNS]
    return rows.reindex(columns=[*standard, *sorted(rows.columns.difference(standard))])


def _timings(rows: pd.DataFrame) -> pd.DataFrame:
    seconds = rows.drop_duplicates(["replication", "method"]).groupby("method", sort=False)["seconds"]
    return seconds.agg(seconds="mean", mcse="sem").reset_index()


def _unread_intervals(rows: pd.DataFrame) -> dict[str, tuple[str, str]]:
    """By method, two further values that always enclose its estimate, if it gave no `low` and `high`."""
    further = rows.drop(columns=["replication", *COLUMNS, "df", "p_value"], errors="ignore")
    further = further.select_dtypes("number")
    found: dict[str, tuple[str, str]] = {}
    if len(further.columns) < 2:
        return found
    for method, own in rows.dropna(subset="estimate").groupby("method"):
        values = further.loc[own.index]
        follows = values.nunique() > 1
        below = values.columns[values.lt(own["estimate"], axis=0).all() & follows]
        above = values.columns[values.gt(own["estimate"], axis=0).all() & follows]
        if own["low"].isna().all() and len(below) and len(above):
            found[str(method)] = (below[0], above[0])
    return found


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
