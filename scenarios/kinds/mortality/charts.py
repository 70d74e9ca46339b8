"""The figures of a mortality report. `results` is the table of results.csv."""

import pandas as pd

from estimators.mortality.options import DESIGNS, LEARNERS, WindowDesign
from scenarios.checks.mortality import CEILINGS, PREDICTORS
from scenarios.report.charts import INK, Axis, Chart, Line, Mark, Points

DISTANCE = Axis("Time distance (years)", whole=True)


def _shared_axis(label: str, rows: pd.DataFrame) -> Axis:
    """The same scale for every panel of a measure."""
    limits = (rows["low"].min() - 0.01, min(rows["high"].max() + 0.03, 1.01))
    return Axis(label, limits=limits, format=".0%")


def _with_intervals(name: str, rows: pd.DataFrame) -> Points:
    series = list(PREDICTORS).index(name)
    return Points(
        rows["distance"],
        rows["estimate"],
        low=rows["low"],
        high=rows["high"],
        joined=True,
        symbol=series,
        colour=series,
        label=PREDICTORS[name],
    )


def both_designs(results: pd.DataFrame) -> list[Chart]:
    """Balanced accuracy against distance, with the ceiling on both panels."""
    rows = results.query("follow_up == 1 and measure == 'balanced_accuracy'")
    panels = []
    for design, title in DESIGNS.items():
        shown = rows[(rows["design"] == design) | rows["learner"].isin(CEILINGS)]
        marks: list[Mark] = []
        for name, line in shown.groupby("learner", sort=False):
            if name in CEILINGS:
                label = PREDICTORS[name]
                marks.append(Line(line["distance"], line["estimate"], dash="dashed", colour=INK, label=label))
            else:
                marks.append(_with_intervals(name, line))
        panels.append(Chart(title, DISTANCE, _shared_axis("Balanced accuracy", rows), marks, height=3.3))
    return panels


def by_follow_up(results: pd.DataFrame, measure: str, label: str, design: WindowDesign) -> list[Chart]:
    """A measure against distance: a panel for each learner, and a line for each follow-up."""
    rows = results[results["learner"].isin(LEARNERS) & (results["measure"] == measure)]
    panels = []
    for name, of_learner in rows[rows["design"] == design].groupby("learner", sort=False):
        marks = [
            Points(
                line["distance"],
                line["estimate"],
                joined=True,
                symbol=years - 1,
                colour=years - 1,
                label=f"{years} y",
            )
            for years, line in of_learner.groupby("follow_up")
        ]
        title = f"{PREDICTORS[name]}, {DESIGNS[design].lower()}"
        panels.append(Chart(title, DISTANCE, _shared_axis(label, rows), marks, height=2.7))
    return panels
