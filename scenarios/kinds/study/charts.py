"""The figures of a study's report."""

from collections.abc import Iterator

import pandas as pd

from scenarios.report.charts import Chart
from scenarios.report.performance import LABELS, lollipop_chart, trend_chart, zip_chart
from scenarios.studies.results import ExperimentResults


def _measures_to_draw(rows: pd.DataFrame) -> list[str]:
    """The centre, coverage and spread of the estimates, as far as those are known here."""
    known = set(rows.loc[rows["estimate"].notna(), "measure"])
    if "bias" not in known:
        centre = "mean"
    elif (rows["truth"] == 0).any():
        centre = "bias"
    else:
        centre = "relative_bias"
    return [measure for measure in (centre, "coverage", "empirical_se") if measure in known]


def _factor_with_most_levels(results: ExperimentResults) -> str | None:
    levels = {factor: results.measures[factor].nunique() for factor in results.factors}
    varied = [factor for factor in levels if levels[factor] > 1]
    return max(varied, key=lambda factor: levels[factor], default=None)


def overviews(results: ExperimentResults) -> Iterator[tuple[str, dict[str, object], list[Chart]]]:
    """Trends along one factor, or else lollipops, after their estimand and the other factors' levels."""
    along = _factor_with_most_levels(results)
    others = [factor for factor in results.factors if factor != along]
    for (estimand, *labels), rows in results.measures.groupby(["estimand", *others], sort=False):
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
