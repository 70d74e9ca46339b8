"""What a scenario hands back: tables, checks, and the parts of its report."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from scenarios.checks.check import Check, judge
from scenarios.report.charts import Chart

if TYPE_CHECKING:
    from estimators.core.fit import Fit

COMPARISON_RESULTS = {True: "Passed", False: "Failed", None: "Not shown"}


@dataclass(frozen=True)
class Figure:
    """Panels side by side, which stack on a narrow screen."""

    caption: str
    charts: Sequence[Chart]


@dataclass(frozen=True)
class Grid:
    """A table for the report. Its index is not shown. `formats` maps columns to specs such as '.1%'."""

    caption: str
    table: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    folded: bool = False
    people: Any = None
    """For a table made from users' rows, how many people each of its rows rests on."""


@dataclass(frozen=True)
class Section:
    """Paragraphs (plain text), figures and tables under a heading."""

    title: str
    blocks: Sequence[str | Figure | Grid]


@dataclass(frozen=True)
class KeyFigure:
    """A number that the report shows large, beneath the answer."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """The result of a scenario. `results` is results.csv, and each of `tables` is a further CSV."""

    answer: str
    results: pd.DataFrame
    sections: Sequence[Section] = ()
    key_figures: Sequence[KeyFigure] = ()
    tests: Sequence[Check] = ()
    warnings: Sequence[str] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    fit: "Fit[Any] | None" = None
    summary: Mapping[str, Any] = field(default_factory=dict)
    """Further entries of summary.json."""
    files: Mapping[str, str | bytes] = field(default_factory=dict)
    """Further files, by name, such as a scenario that is ready to run."""
    workbook: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """The sheets of tables.xlsx, by name."""
    people: Mapping[str, Any] = field(default_factory=dict)
    """For `results`, tables and sheets that are made from users' rows, how many people each row rests on."""
    goals: Mapping[str, bool] | None = None
    """For a plan, sentences on its goals and whether each is met. Green is then for these alone."""
    comparisons: Mapping[str, bool | None] = field(default_factory=dict)
    """For predicted risks, sentences on how they held: True, False, or None where the data cannot tell."""
    private: Collection[str] = ()
    """The files, by name, that tell of individuals and must not be passed on."""

    @cached_property
    def checks(self) -> pd.DataFrame:
        """The verdict on each of `tests`, and on whether a fit converged."""
        converged = [Check.near("The fit converged", self.fit.converged, 1)] if self.fit else []
        return judge([*converged, *self.tests])

    @property
    def passed(self) -> bool | None:
        """Whether every check passed. None if nothing was checked."""
        return bool(self.checks["passed"].all()) if len(self.checks) else None

    @property
    def verdict(self) -> str:
        """What the checks came to, in a sentence, or a line for each comparison. Convergence is no check."""
        passes = self.checks["passed"].sum()
        if self.tests or self.passed is False:
            return f"{passes} of {len(self.checks)} checks passed."
        if self.comparisons:
            lines = [f"{COMPARISON_RESULTS[held]}: {text}." for text, held in self.comparisons.items()]
            return "\n".join(lines)
        if self.fit:
            return "The fit converged. Nothing else was checked."
        return "Nothing was checked."

    def __repr__(self) -> str:
        return f"<Outcome: {self.answer} {self.verdict}>"
