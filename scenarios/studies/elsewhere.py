"""The results of an experiment whose estimates were made elsewhere."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from scenarios.checks.own_measures import OwnMeasures
from scenarios.checks.performance import Truth, completed, performance
from scenarios.studies.results import ExperimentResults
from sim.core.errors import InputError
from sim.core.terms import labels

DEFAULT_NAMES = {"estimand": "theta", "method": "the method"}
TRUTH_AS_FACTOR = "true value"


def results_of_table(
    table: pd.DataFrame,
    truth: Truth,
    *,
    by: Sequence[str],
    reference: str | None,
    level: float,
    null: float,
    without_interval: Literal["drop", "keep"],
    own_measures: OwnMeasures,
) -> ExperimentResults:
    """As `performance`, except that the table need name no estimand or method, and `by` may hold `truth`."""
    absent = {key: name for key, name in DEFAULT_NAMES.items() if key not in table}
    rows = completed(table.assign(**absent), truth, level, by)
    if rows["estimate"].count() < 2:
        raise InputError("There are fewer than two estimates.", "Check which column is named as `estimate`.")
    for key in DEFAULT_NAMES:
        codes, names = labels(rows[key])
        rows[key] = np.array([*names, None])[codes]
    rows[TRUTH_AS_FACTOR] = rows["truth"]
    factors = [TRUTH_AS_FACTOR if key == "truth" else key for key in by if key not in DEFAULT_NAMES]
    measures = performance(
        rows,
        by=factors,
        reference=reference,
        level=level,
        null=null,
        without_interval=without_interval,
        measures=own_measures,
    )
    return ExperimentResults("", factors, rows, measures, level=level)


def count_without_interval(results: ExperimentResults) -> int:
    """How many estimates have no interval, although others of the same method and setting have one."""
    rows = results.estimates
    has_interval = rows["low"].notna()
    groups = [rows[key] for key in (*results.factors, *DEFAULT_NAMES)]
    others_have = has_interval.groupby(groups).transform("any")
    return int((rows["estimate"].notna() & ~has_interval & others_have).sum())
