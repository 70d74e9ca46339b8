"""The charts of stays."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from pydantic import Field

from scenarios.checks.counts import RESULTS, JudgedCounts
from scenarios.checks.stay_draws import ComparedCurve, StayDraws
from scenarios.report.charts import GREY, INK, Axis, Band, Chart, Line, Mark, Points, Rule
from sim.core.spec import Spec

MOST_PANELS = 6
TIME = "Days since admission"


class DischargeCurves(Spec):
    """Which curves of discharge to draw."""

    panels: str | None = None
    """A covariate that gets a panel for each of its levels."""
    along: str | None = None
    """A covariate that gets a line for each value in `at`."""
    at: tuple[float, ...] = Field((), max_length=7)
    """Up to seven values of `along`."""
    label: str = ""
    """`along` with its unit, for an axis."""

    def panel_mixes(self, draws: StayDraws) -> dict[str, dict[str, Any]]:
        """Each panel's title, and the covariate that it fixes."""
        if not self.panels:
            return {"All patients": {}}
        return {str(level): {self.panels: level} for level in draws.levels(self.panels)[:MOST_PANELS]}

    def line_mixes(self, fixed: dict[str, Any]) -> dict[str, dict[str, Any]]:
        """Each line's label, and the covariates that it fixes."""
        if not (self.along and self.at):
            return {"": fixed}
        return {f"{self.along} {value:g}": fixed | {self.along: value} for value in self.at}


def _compared(labels: Sequence[str], curves: Sequence[ComparedCurve]) -> list[Mark]:
    marks: list[Mark] = []
    for colour, (label, curve) in enumerate(zip(labels, curves, strict=True)):
        marks.append(Line(curve.x, curve.exact, label=label, colour=colour))
        marks.append(Points(curve.simulated_x, curve.simulated, colour=colour, size=3))
    return marks


def discharge_chart(
    title: str,
    draws: StayDraws,
    curves: DischargeCurves,
    fixed: dict[str, Any],
    exit: str | None,
    compliance: float,
) -> Chart:
    """The chance of having left, for one panel or one exit."""
    mixes = curves.line_mixes(fixed)
    compared = draws.discharge(list(mixes.values()), fixed, exit, max(0.99, compliance))
    marks = [*_compared(list(mixes), compared), Rule(y=compliance, colour=GREY, dash="dashed")]
    return Chart(title, TIME, Axis("Have left", limits=(0, 1.02), format=".0%"), marks)


def targets_chart(
    title: str, draws: StayDraws, curves: DischargeCurves, fixed: dict[str, Any], compliance: float
) -> Chart:
    """The target that each level of compliance implies, along a covariate."""
    shares = sorted({0.5, 0.8, compliance}, reverse=True)
    compared = draws.targets(fixed, str(curves.along), curves.at, shares)
    marks = _compared([f"{100 * share:.4g}% have left" for share in shares], compared)
    y = Axis("Target (days)", limits=(0, None))
    return Chart(title, curves.label or str(curves.along), y, marks, legend="above")


def counts_chart(counts: JudgedCounts, exit: str, target: float) -> Chart:
    """The counts that meet and miss one exit's target, exact and simulated."""
    marks: list[Mark] = []
    for i, result in enumerate(RESULTS):
        exact = counts.exact.loc[exit, result]
        runs = counts.simulated.loc[exit, result]
        marks += [
            Band(exact.index, exact["low"], exact["high"], colour=i),
            Line(exact.index, exact["mean"], label=result.capitalize(), colour=i),
            Points(runs.index, runs["mean"], low=runs["low"], high=runs["high"], colour=i, symbol=i),
        ]
    return Chart(
        f"{exit}: target {target:g} days", "Days since the ward opened", "Patients admitted so far", marks
    )


def fit_chart(exit: str, curve: pd.DataFrame, in_nights: bool) -> Chart:
    """One exit's observed curve, with the model's over it."""
    seen = curve.dropna(subset="observed")
    people = seen["people"].to_numpy()
    label = "Observed (Aalen-Johansen)"
    marks: list[Mark] = [
        Band(seen.index, seen["low"], seen["high"], colour=GREY, people=people),
        Points(seen.index, seen["observed"], label=label, colour=INK, size=2.5, people=people),
    ]
    if "fitted" in curve:
        marks.append(Line(curve.index, curve["fitted"], label="Fitted model", colour=1))
    x = "Recorded stay (nights)" if in_nights else "Recorded stay (days)"
    return Chart(f"Exit: {exit}", x, Axis("Have left by this exit (of all)", format=".0%"), marks)
