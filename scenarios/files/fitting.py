"""The base of the scenarios that fit a user's files."""

from collections.abc import Mapping
from typing import Any, ClassVar

import pandas as pd

from scenarios.outcome import Outcome
from scenarios.runner import Runner
from scenarios.scenario import Scenario


class FitScenario(Scenario):
    """Kind `fit_<method>`. A subclass adds its estimator's options as `fit`, and analyses the tables."""

    main_table: ClassVar[str]
    """`stays`, `events` or `measurements`. The last two may come with `people`."""
    optional_columns: ClassVar[tuple[str, ...]] = ()
    """Columns that the fit uses if the files have them."""
    data: dict[str, Any]

    def columns(self) -> list[str]:
        """The covariates, marks and markers that the fit reads, besides each table's standard columns."""
        raise NotImplementedError

    def analyse(self, tables: Mapping[str, pd.DataFrame], runner: Runner) -> Outcome:
        """Fit the clean tables. The outcome holds no id and no individual's history."""
        raise NotImplementedError

    def run(self, runner: Runner) -> Outcome:
        files = {name: table[0] if isinstance(table, list) else table for name, table in self.data.items()}
        return self.analyse({name: pd.read_csv(table["file"]) for name, table in files.items()}, runner)
