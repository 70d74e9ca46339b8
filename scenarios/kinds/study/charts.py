"""The figures of a study's report."""

import math
from collections.abc import Iterator

import pandas as pd

from scenarios.report.charts import Chart
from scenarios.report.performance import LABELS, lollipop_chart, nested_loop_chart, trend_chart, zip_chart
from scenarios.studies.results import ExperimentResults

MOST_TRENDS = 4
"""A grid that would need more figures of trends than this, for one estimand, gets nested-loop plots."""


def _measures_to_draw(rows: pd.DataFrame) -> list[str]:
    """The centre, coverage and spread of the estimates, as far as those are known here."""
    known = set(rows.loc[rows["estimate"].notna(), "measure"])
    if "bias" not in known:
        centre = "mean"
    elif (rows["truth"] == 0).any():
        centre = "bias"
    else:
        centre = "relative_bias"
    return [measure for measure in (centre, "coverage", "empirical_se", "rejection_rate") if measure in known]


def _varied_factors(results: ExperimentResults) -> dict[str, int]:
    """How many levels each has."""
    levels = {factor: results.measures[factor].nunique() for factor in results.factors}
    return {factor: count for factor, count in levels.items() if count > 1}


def _factor_with_most_levels(results: ExperimentResults) -> str | None:
    levels = _varied_factors(results)
    return max(levels, key=lambda factor: levels[factor], default=None)


def is_large(results: ExperimentResults) -> bool:
    """Whether the grid has too many settings to be drawn as trends."""
    return math.prod(sorted(_varied_factors(results).values())[:-1]) > MOST_TRENDS


def loops(results: ExperimentResults) -> Iterator[tuple[str, dict[str, object], list[Chart]]]:
    """Nested-loop plots, after their estimand. As they show every setting, no factor's level is fixed."""
    factors = list(_varied_factors(results))
    for estimand, rows in results.varying().groupby("estimand", sort=False):
        charts = [
            nested_loop_chart(rows, measure, factors, f"{estimand}: {LABELS[measure]}", results.level)
            for measure in _measures_to_draw(rows)
        ]
        yield estimand, {}, charts


def overviews(results: ExperimentResults) -> Iterator[tuple[str, dict[str, object], list[Chart]]]:
    """Trends along one factor, or else lollipops, after their estimand and the other factors' levels."""
    along = _factor_with_most_levels(results)
    others = [factor for factor in results.factors if factor != along]
    for (estimand, *labels), rows in results.varying().groupby(["estimand", *others], sort=False):
        charts = []
        for measure in _measures_to_draw(rows):
            title = f"{estimand}: {LABELS[measure]}"
            if along:
                charts.append(trend_chart(rows, measure, along, title, results.level))
            else:
                charts.append(lollipop_chart(rows, measure, ["method"], title, results.level))
        if charts:
            yield estimand, dict(zip(others, labels, strict=True)), charts


def zip_plots(results: ExperimentResults, row: pd.Series) -> list[Chart]:
    """A zip plot for each method, at the setting and estimand of `row`."""
    rows = results.beside(results.estimates, row).dropna(subset=["low", "high", "truth"])
    return [
        zip_chart(part, str(method), results.level) for method, part in rows.groupby("method", sort=False)
    ]
