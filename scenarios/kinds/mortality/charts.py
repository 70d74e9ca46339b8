"""The figures of a mortality report. `results` is the table of results.csv."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from estimators.mortality.options import DESIGNS, LEARNERS, WindowDesign
from scenarios.report.outcome import Chart, Figure
from scenarios.report.style import GREY, INK, colour

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CEILINGS = {"true_model": "Ceiling (true model)", "true_state": "Upper bound (true state)"}
NAMES = (
    {str(name): title for name, title in LEARNERS.items()}
    | {"hidden_states": "Hidden-state model"}
    | CEILINGS
)
MEASURES = {
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "f1": "F1",
    "auc": "AUC",
    "brier": "Brier score",
    "mean_risk": "Mean predicted risk",
    "death_rate": "Observed death rate",
    "calibration_ratio": "Predicted / observed",
    "calibration_slope": "Calibration slope",
}
MARKERS = "osD^v"
DISTANCE = "Time distance (years)"


def _style(name: str) -> dict[str, Any]:
    if name in CEILINGS:
        return {"color": INK, "ls": "--", "label": NAMES[name]}
    position = list(NAMES).index(name)
    return {"color": colour(position), "marker": MARKERS[position], "label": NAMES[name]}


def _percentages(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    rows = results[results["measure"] == measure]
    return rows.assign(**{column: 100 * rows[column] for column in ("estimate", "low", "high")})


def _frame(axes: "Axes", rows: pd.DataFrame) -> None:
    """The same scales on every panel of a measure."""
    axes.set(
        xticks=sorted(set(rows["distance"])), ylim=(rows["low"].min() - 1, min(rows["high"].max() + 3, 101))
    )


def both_designs(results: pd.DataFrame) -> Figure:
    """Balanced accuracy against distance, with the ceiling on both panels."""
    rows = _percentages(results[results["follow_up"] == 1], "balanced_accuracy")

    def draw(design: str, axes: "Axes") -> None:
        for name, line in rows[(rows["design"] == design) | rows["learner"].isin(CEILINGS)].groupby(
            "learner", sort=False
        ):
            reach = (
                None
                if name in CEILINGS
                else [line["estimate"] - line["low"], line["high"] - line["estimate"]]
            )
            axes.errorbar(line["distance"], line["estimate"], reach, elinewidth=0.8, **_style(name))
        _frame(axes, rows)

    return Figure(
        "Balanced accuracy from one year of claims, with 95% intervals. A coin scores 50%.",
        [
            Chart(title, DISTANCE, "Balanced accuracy (%)", partial(draw, design), 3.3)
            for design, title in DESIGNS.items()
        ],
    )


def paper_figure(results: pd.DataFrame, measure: str, design: WindowDesign, caption: str) -> Figure:
    """A panel for each learner, and a line for each follow-up."""
    rows = _percentages(results[results["learner"].isin(LEARNERS)], measure)

    def draw(name: str, axes: "Axes") -> None:
        for years, line in rows[(rows["design"] == design) & (rows["learner"] == name)].groupby("follow_up"):
            marker = MARKERS[(years - 1) % len(MARKERS)]
            axes.plot(
                line["distance"], line["estimate"], label=str(years), color=colour(years - 1), marker=marker
            )
        _frame(axes, rows)
        axes.legend(title="Follow-up (years)", ncols=3, columnspacing=0.8, handlelength=1.4)

    unit = f"{MEASURES[measure]} (%)"
    return Figure(
        caption,
        [
            Chart(f"{NAMES[name]}, {DESIGNS[design].lower()}", DISTANCE, unit, partial(draw, name), 2.7)
            for name in rows["learner"].unique()
        ],
    )


def calibration(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Observed against predicted risk, for each predictor."""

    def draw(axes: "Axes") -> None:
        axes.axline((0, 0), slope=1, color=GREY, lw=1)
        for name, table in tables.items():
            predicted, observed, low, high = (
                100 * table[["predicted", "observed", "low", "high"]].to_numpy().T
            )
            reach = np.maximum([observed - low, high - observed], 0)
            axes.errorbar(predicted, observed, reach, lw=1, **_style(name))

    return Figure(
        "The test people in groups of rising risk, with 95% intervals. Honest risks lie on the grey line.",
        [Chart("", "Predicted risk of death (%)", "Died (%)", draw, 3.4)],
    )
