"""A study that other software finished, read back from its results.

Those hold every replication. The saved batches do not: one with a timeout or a crash is never saved.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from scenarios.checks.field_names import FIELDS, TEST_FIELDS
from scenarios.checks.measuring import Measured
from scenarios.execution.software import Software, in_words, software
from scenarios.files.writing import FORMULA_SIGNS
from scenarios.studies.design import Setting, StudyDesign
from scenarios.studies.returned import RETURNED
from sim.core.errors import InputError, Option

AGREEMENT = 1e-3
"""Assumed: a rerun agrees if it is within this share of the stored estimates' interquartile range."""
ROUNDING = 1e-9
RERUNS = 3
START_AFRESH = f"Name another {Option('out')}, or add {Option('overwrite', True)} to start afresh."
_TEXTS = ("experiment", "estimand", "method", "cause", "part")


@dataclass(frozen=True)
class StoredSetting:
    """One setting's stored replications."""

    rows: pd.DataFrame
    """As a trial gives them: one for each estimate, and one with its `cause` for each failure."""
    truth: dict[str, float]
    replications: int
    timings: pd.DataFrame
    made_by: Sequence[Software]

    @property
    def is_partly_todays(self) -> bool:
        """Whether today's software has extended it, and so has been able to reproduce it."""
        return software() in self.made_by

    def to_rerun(self) -> list[int]:
        """A few replications, from among those that have the most estimates."""
        counts = self.rows.groupby("replication")["estimate"].count()
        fullest = counts.index[counts == counts.max()]
        reruns = 1 if self.is_partly_todays else RERUNS
        return sorted({int(fullest[round(i)]) for i in np.linspace(0, len(fullest) - 1, reruns)})

    def require_agreement(self, part: str, again: Measured) -> None:
        """Refuse to go on unless the replications `to_rerun`, as they come out today, are those stored."""
        keys = ["estimand", "method", "replication"]
        given = self.rows[self.rows["cause"] == ""].set_index(keys).sort_index()
        stored = given[given.columns.intersection([*FIELDS, *TEST_FIELDS])]
        groups = stored.groupby(keys[:2])
        spread = groups.transform("quantile", 0.75) - groups.transform("quantile", 0.25)
        chosen = stored.index.get_level_values("replication").isin(self.to_rerun())
        before = stored[chosen]
        after = again.estimates.set_index(keys).reindex(index=before.index, columns=before.columns)
        allowed = np.nan_to_num(AGREEMENT * spread[chosen].to_numpy(), posinf=0)
        close = np.isclose(after, before, rtol=ROUNDING, atol=allowed, equal_nan=True)
        if close.all():
            return
        row, column = np.argwhere(~close)[0]
        estimand, method, number = before.index[row]
        raise InputError(
            f"'{part}' cannot be extended or reused: {in_words(self.made_by[0])} stored "
            f"{before.iloc[row, column]:.6g} as the {before.columns[column]} of {estimand} by '{method}' in "
            f"replication {number}, which now comes out as {after.iloc[row, column]:.6g}.",
            START_AFRESH
            if self.is_partly_todays
            else f"To report it as it is, ask for no more than its "
            f"{self.replications:,} replications. Or else: {START_AFRESH}",
        )


def _without_apostrophe(text: str) -> str:
    """Text as it was before it was made safe for a spreadsheet."""
    return text[1:] if text.startswith("'") and text[1:].lstrip(" ").startswith(FORMULA_SIGNS) else text


def _read(file: Path) -> pd.DataFrame:
    table = pd.read_csv(file, dtype=object, keep_default_na=False).rename(columns=_without_apostrophe)
    for name in table.columns.difference(["replication", "truth", *FIELDS]):
        table[name] = table[name].map({text: _without_apostrophe(text) for text in table[name].unique()})
    return table


def _typed(table: pd.DataFrame) -> pd.DataFrame:
    """With numbers wherever a column holds them."""
    columns = {}
    for name, texts in table.items():
        filled = texts if name in _TEXTS else texts.mask(texts == "")
        try:
            columns[name] = (
                filled if name in _TEXTS else filled.astype(int if name == "replication" else float)
            )
        except ValueError:
            if name in ("replication", "truth", *FIELDS):
                raise
            columns[name] = filled
    return pd.DataFrame(columns)


class StoredStudy:
    """The estimates, failures and timings in a folder."""

    def __init__(self, folder: Path, made_by: Sequence[Software]) -> None:
        self.folder = folder
        self.made_by = made_by

    def settings(self, design: StudyDesign) -> list[StoredSetting]:
        """What is stored for each of the design's settings."""
        try:
            return self._settings(design)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"its estimates.csv, failures.csv and timings.csv are not as they were written ({error!r}).",
                f"Restore them. Or else: {START_AFRESH}",
                file=str(self.folder),
            ) from None

    def _settings(self, design: StudyDesign) -> list[StoredSetting]:
        tables = [_read(self.folder / f"{name}.csv") for name in ("estimates", "failures", "timings")]
        if design.title:
            tables = [table[table["experiment"] == design.title] for table in tables]
        estimates, failures, timings = tables
        factors = list(design.levels())
        # A label's text is the writer's own. The levels come in the grid's order, and are matched by that.
        texts = {
            factor: dict(zip(labels, estimates[factor].unique(), strict=True))
            for factor, labels in design.levels().items()
        }
        # Another experiment's factors stand before `estimand` too.
        first = estimates.columns.get_loc("estimand")
        estimates_at, failures_at, timings_at = (_by_setting(table, factors) for table in tables)

        def stored_at(setting: Setting) -> StoredSetting:
            key = tuple(texts[factor][label] for factor, label in setting.labels.items())
            failed = failures_at.get(key, failures.head(0))[["method", "replication", "cause"]]
            timed = timings_at.get(key, timings.head(0))[["method", "seconds", "mcse"]]
            given = _typed(estimates_at[key].iloc[:, first:])
            given = given.rename(columns={RETURNED.format(factor): factor for factor in factors})
            return self._setting(given, _typed(failed), _typed(timed))

        return [stored_at(setting) for setting in design.settings]

    def _setting(
        self, estimates: pd.DataFrame, failures: pd.DataFrame, timings: pd.DataFrame
    ) -> StoredSetting:
        truth = estimates.drop_duplicates("estimand").set_index("estimand")["truth"].to_dict()
        given = estimates.drop(columns="truth").assign(cause="")
        rows = pd.concat([given, failures.assign(estimand="")], ignore_index=True) if len(failures) else given
        return StoredSetting(rows, truth, int(estimates["replication"].max()) + 1, timings, self.made_by)


def _by_setting(table: pd.DataFrame, factors: list[str]) -> dict[tuple[str, ...], pd.DataFrame]:
    return dict(iter(table.groupby(factors, sort=False))) if factors else {(): table}
