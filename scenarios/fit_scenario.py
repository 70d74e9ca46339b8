"""The base of the scenarios that fit a user's files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pandas as pd
from pydantic import Field

from scenarios.execution.runner import Runner
from scenarios.extracts.data import Data
from scenarios.extracts.request import Abilities
from scenarios.files.reading import OpenFile
from scenarios.files.stack import FILTERED, Rows, Stack, explained
from scenarios.report.disclosure import has_filter, marked_private, without_small_cells
from scenarios.report.outcome import Grid, Outcome, Section
from scenarios.scenario import Scenario
from sim.core import disclosure
from sim.core.clock import Clock
from sim.core.disclosure import MIN_CELL


def _has_too_few_people(table: pd.DataFrame, min_cell: int) -> bool:
    return bool((table["id"].nunique() if "id" in table else len(table)) < min_cell)


def _stacks(read: Mapping[str, Rows]) -> dict[str, Stack]:
    """The files of each table, but once only where the people are those of the records."""
    stacks: dict[str, Stack] = {}
    for table, rows in read.items():
        if rows.stack not in stacks.values():
            stacks[table] = rows.stack
    return stacks


def _file_row(table: str, file: OpenFile) -> tuple[str, str, int, str]:
    name = Path(file.file).name
    if file.sheet.name:
        name += f", sheet {file.sheet.name}"
    columns = [ours if ours == theirs else f"{ours} = {theirs}" for ours, theirs in file.used.items()]
    return name, table, len(file.keep), "; ".join(columns)


def _data_section(read: Mapping[str, Rows], clock: Clock, left_out: Mapping[str, int]) -> Section:
    stacks = _stacks(read)
    sizes = [f"{_size(table, rows):,} {table}" for table, rows in read.items()]
    sentences = [f"The files gave {' and '.join(sizes)}."]
    sentences += [note for stack in stacks.values() for note in stack.notes]
    if clock.unit:
        sentences.append(f"Times in this report are {clock.describe()}.")
    files = [_file_row(table, file) for table, stack in stacks.items() for file in stack.files]
    blocks: list[str | Grid] = [
        " ".join(sentences),
        Grid("Files", pd.DataFrame(files, columns=["File", "Table", "Rows", "Columns read"])),
    ]
    if left_out:
        blocks.append(
            Grid("Left out before the fit", pd.DataFrame(left_out.items(), columns=["What", "Count"]))
        )
    return Section("The data", blocks)


def _size(table: str, rows: Rows) -> int:
    """A table's rows; but one person may have several rows of `people`."""
    return int(rows.frame["id"].nunique()) if table == "people" else len(rows.frame)


class FitScenario(Scenario):
    """Kind `fit_<method>`. A subclass adds its estimator's options as `fit`, and analyses the tables."""

    main_table: ClassVar[str]
    """`stays`, `events` or `measurements`. The last two may come with `people`."""
    optional_columns: ClassVar[tuple[str, ...]] = ()
    """Columns that the fit uses if the files have them."""
    several_periods: ClassVar[bool] = False
    """Whether the fit takes a row of `people` for each period of follow-up, and a column `death`."""
    detection_limits: ClassVar[bool] = False
    """Whether the fit takes measurements such as `<0.5`."""
    counts_contacts: ClassVar[bool] = False
    """Whether the fit estimates rates over all of follow-up, which the events must therefore span."""
    data: Data
    """The files to fit, and how to read them."""
    min_cell: int = Field(MIN_CELL, ge=1)
    """No level, extreme or plotted point in the results rests on fewer people than this."""

    def columns(self) -> list[str]:
        """The covariates, marks and markers that the fit reads, besides each table's standard columns."""
        raise NotImplementedError

    def covariates(self) -> list[str]:
        """Those of the columns that cannot be a marker."""
        return []

    def analyse(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        """Fit the clean tables. The outcome holds no id and no individual's history."""
        raise NotImplementedError

    def _safely_analysed(self, tables: Mapping[str, pd.DataFrame], clock: Clock, runner: Runner) -> Outcome:
        """The analysis, without small cells; or marked private, if all the people together are too few."""
        if _has_too_few_people(tables.get("people", tables[self.main_table]), self.min_cell):
            with disclosure.min_cell(1):
                return marked_private(self.analyse(tables, clock, runner))
        with disclosure.min_cell(self.min_cell):
            return without_small_cells(self.analyse(tables, clock, runner), self.min_cell)

    def read(self) -> dict[str, Rows]:
        """The tables that this fit takes, read from the files and screened."""
        abilities = Abilities(
            several_periods=self.several_periods,
            detection_limits=self.detection_limits,
            counts_contacts=self.counts_contacts,
            own_unit=None if self.data.time_unit else getattr(self, "time_unit", None) or None,
        )
        return self.data.read(
            self.main_table, self.columns(), self.optional_columns, self.covariates(), abilities
        )

    def run(self, runner: Runner) -> Outcome:
        read = self.read()
        stacks = _stacks(read).values()
        left_out = sum((stack.left_out for stack in stacks), Counter[str]())
        warnings = [warning for stack in stacks for warning in stack.warnings]
        unasked = [f"{reason} ({count:,})" for reason, count in left_out.items() if reason != FILTERED]
        if unasked:
            warnings.append(f"Left out: {'; '.join(unasked)}.")
        clock = read[self.main_table].clock
        with explained(read):
            outcome = self._safely_analysed({name: rows.frame for name, rows in read.items()}, clock, runner)
        fit = outcome.fit
        in_all = dict(left_out + Counter(outcome.summary.get("left_out", fit.left_out if fit else {})))
        if fit:
            doubts = [doubt for stack in stacks for doubt in stack.doubts]
            fit = replace(fit, left_out=in_all).with_warnings(*doubts)
        return replace(
            outcome,
            sections=[*outcome.sections, _data_section(read, clock, left_out)],
            warnings=list(dict.fromkeys([*outcome.warnings, *warnings])),
            fit=fit,
            summary={
                **outcome.summary,
                "left_out": in_all,
                "filter_withheld": has_filter(self.data.to_data()),
            },
        )
