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
from scenarios.files.stack import FILTERED, Rows, explained
from scenarios.report.disclosure import has_filter, marked_private, shareable_expression, without_small_cells
from scenarios.report.outcome import Grid, Outcome, Section
from scenarios.scenario import Scenario
from sim.core import disclosure
from sim.core.clock import Clock
from sim.core.disclosure import MIN_CELL


def _has_too_few_people(table: pd.DataFrame, min_cell: int) -> bool:
    return bool((table["id"].nunique() if "id" in table else len(table)) < min_cell)


def _data_section(read: Mapping[str, Rows], clock: Clock, left_out: Mapping[str, int]) -> Section:
    files = [
        (
            Path(file.file).name,
            table,
            len(file.keep),
            "; ".join(
                ours if ours == theirs else f"{ours} = {shareable_expression(theirs)}"
                for ours, theirs in file.used.items()
            ),
        )
        for table, rows in read.items()
        if table != "people" or rows.stack is not next(iter(read.values())).stack
        for file in rows.stack.files
    ]
    sizes = " and ".join(f"{len(rows.frame):,} {table}" for table, rows in read.items())
    text = f"The files gave {sizes}."
    if clock.unit:
        text += f" Times are {clock.describe()}."
    blocks: list[str | Grid] = [
        text,
        Grid("Files", pd.DataFrame(files, columns=["File", "Table", "Rows", "Columns read"])),
    ]
    if left_out:
        blocks.append(
            Grid("Left out before the fit", pd.DataFrame(left_out.items(), columns=["What", "Count"]))
        )
    return Section("The data", blocks)


class FitScenario(Scenario):
    """Kind `fit_<method>`. A subclass adds its estimator's options as `fit`, and analyses the tables."""

    main_table: ClassVar[str]
    """`stays`, `events` or `measurements`. The last two may come with `people`."""
    optional_columns: ClassVar[tuple[str, ...]] = ()
    """Columns that the fit uses if the files have them."""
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

    def run(self, runner: Runner) -> Outcome:
        read = self.data.read(self.main_table, self.columns(), self.optional_columns, self.covariates())
        stacks = {id(rows.stack): rows.stack for rows in read.values()}.values()
        left_out = sum((stack.left_out for stack in stacks), Counter[str]())
        warnings = list(dict.fromkeys(warning for stack in stacks for warning in stack.warnings))
        if unasked := [f"{reason} ({count:,})" for reason, count in left_out.items() if reason != FILTERED]:
            warnings.append(f"Left out: {'; '.join(unasked)}.")
        clock = read[self.main_table].clock
        with explained(read):
            outcome = self._safely_analysed({name: rows.frame for name, rows in read.items()}, clock, runner)
        fit = outcome.fit
        in_all = dict(left_out + Counter(outcome.summary.get("left_out", fit.left_out if fit else {})))
        withheld = has_filter(self.data.to_data())
        return replace(
            outcome,
            sections=[*outcome.sections, _data_section(read, clock, left_out)],
            warnings=[*outcome.warnings, *warnings],
            fit=replace(fit, left_out=in_all) if fit else None,
            summary={**outcome.summary, "left_out": in_all, "filter_withheld": withheld},
        )
