"""The sections of the joint model's reports."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.evaluation.survival import kaplan_meier
from estimators.joint.accuracy import Accuracy
from estimators.joint.bayes import Posterior
from scenarios.kinds.joint.example import time_label
from scenarios.report.outcome import Chart, Figure, Grid, Section
from scenarios.report.style import GREY, colour
from sim.core.errors import listing
from sim.core.spec import Array
from sim.models.joint.model import JointModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MEASURES = {
    "absolute_error": "Absolute error (lower is better)",
    "squared_error": "Squared error, or Brier score (lower is better)",
    "auc": "AUC (higher is better)",
}
SMALLEST_GROUP = 10
"""No point is drawn from fewer people, so that a report shows nobody's own history."""


def _grid(caption: str, table: pd.DataFrame, headings: Sequence[str], **formats: str) -> Grid:
    """`table` with its index, under plain headings; `formats` go by its own column names."""
    named = dict(zip((table := table.reset_index()).columns, headings, strict=True))
    return Grid(caption, table.rename(columns=named), {named[key]: spec for key, spec in formats.items()})


def with_unchecked(section: Section, unchecked: Sequence[str]) -> Section:
    reason = (
        f"Shown and not checked: {listing(unchecked, 12)}. A spline's outer coefficients rest on few "
        "deaths, and a spread or decay near the edge of its range has no normal interval."
    )
    return Section(section.title, [*section.blocks, reason]) if unchecked else section


def bias_section(biases: pd.DataFrame) -> Section:
    def draw(axes: "Axes") -> None:
        axes.barh(
            biases.index, biases["shift"], xerr=1.96 * biases["shift_mcse"], color=colour(1), height=0.6
        )
        axes.axvline(0, color=GREY)
        axes.invert_yaxis()

    worst = biases.loc[biases["shift"].abs().idxmax()]
    text = (
        "A mixed model alone takes no account of who dies, and a survival model alone cannot see the marker. "
        f"That matters most for {worst.name}: the truth is {worst['truth']:.4g}, the joint model gave "
        f"{worst['joint']:.4g} on average, and the separate analyses {worst['separate']:.4g}. "
        "The bias stays the same in a larger cohort, while the standard errors shrink."
    )
    x = "Separate minus joint estimate (standard errors)"
    chart = Chart("How far the separate analyses are off", x, "", draw, 1 + 0.24 * len(biases))
    headings = [
        "Parameter",
        "Truth",
        "Joint model",
        "Separate analyses",
        "Difference (SE)",
        "Monte Carlo error",
    ]
    return Section(
        "What is lost by analysing the two apart",
        [
            text,
            Figure("Both methods saw the same cohorts. Whiskers are 95% Monte Carlo intervals.", [chart]),
            _grid("Mean estimates", biases, headings, shift=".2f", shift_mcse=".3f"),
        ],
    )


def gain_section(gains: pd.DataFrame, landmark: float, horizon: float, people: int) -> Section:
    text = (
        f"Each fit was tried on a new cohort of {people:,}. For those followed at time {landmark:g}, it "
        f"predicted survival to time {horizon:g} from the marker until then. Scores allow for censoring."
    )
    headings = ["Measure", "Joint model", "Survival alone", "Gain", "Monte Carlo error"]
    formats = {"joint": ".4f", "separate": ".4f", "gain": ".5f", "mcse": ".5f"}
    return Section(
        "Predicting for new people", [text, _grid("Mean scores", gains.rename(MEASURES), headings, **formats)]
    )


def side_by_side(joint: Fit[JointModel], separate: Fit[JointModel]) -> Section:
    statistic, p_value, df = joint.compare_lr_test(separate)
    parts = [fit.table()[["estimate", "se"]] for fit in (joint, separate)]
    table = parts[0].join(parts[1].add_suffix("_apart")).filter(regex=r"^(?!baseline\.)", axis=0)
    text = (
        "The separate analyses are a mixed model blind to who dies, and a survival model blind to the "
        f"marker. The likelihood-ratio statistic against them is {statistic:,.1f} on {df} "
        f"degree{'s' * (df > 1)} of freedom ({p_text(p_value)})."
    )
    headings = ["Parameter", "Joint model", "Its SE", "Separate analyses", "Their SE"]
    return Section("Jointly and separately", [text, _grid("Estimates", table, headings)])


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def ranking_section(ranking: pd.DataFrame) -> Section:
    text = (
        f"By AIC, the best of these ways to join the marker to the hazard is '{ranking.index[0]}'. "
        "Those within about 2 of it fit as well. Set `association` to fit another in full."
    )
    table = ranking.assign(p_value=[p_text(p) if p >= 0 else None for p in ranking["p_value"]])
    headings = [
        "Association",
        "Parameters",
        "Log-likelihood",
        "AIC",
        "Above the best",
        "Against none",
        "Converged",
    ]
    grid = _grid("The alternatives, best first", table, headings, llf=",.1f", aic=",.1f", delta_aic=",.1f")
    return Section("Which feature of the marker matters?", [text, grid])


def accuracy_section(joint: Accuracy, alone: Accuracy, landmark: float, horizon: float) -> Section:
    groups, counts = joint.calibration.query(f"people >= {SMALLEST_GROUP}"), joint.metrics

    def draw(axes: "Axes") -> None:
        reach = [groups["observed"] - groups["low"], groups["high"] - groups["observed"]]
        axes.axline((0, 0), slope=1, color=GREY, linestyle="--", label="Perfect calibration")
        axes.errorbar(groups["predicted"], groups["observed"], reach, fmt="o", label="A group of people")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(lambda share, _: f"{100 * share:.3g}%")

    text = (
        f"Of the {counts['at_risk']:,.0f} people followed at time {landmark:g}, {counts['deaths']:,.0f} died "
        f"by time {horizon:g} and {counts['censored']:,.0f} left before it. Allowing for them, the risk was "
        f"{counts['observed_risk']:.1%}; from the measurements up to time {landmark:g}, the model said "
        f"{counts['predicted_risk']:.1%}. It was fitted to these people, and may score worse on new ones."
    )
    table = (
        pd.DataFrame({"joint": joint.metrics, "alone": alone.metrics}).loc[list(MEASURES)].rename(MEASURES)
    )
    chart = Chart("Are the risks right?", "Predicted risk of death", "Observed risk of death", draw)
    figure = Figure("People are grouped by their predicted risk. Bars are 95% intervals.", [chart])
    grid = _grid("Scores", table, ["Measure", "Joint model", "Survival alone"], joint=".3f", alone=".3f")
    return Section("How well it predicts", [text, grid, *([figure] if len(groups) else [])])


def _marker_means(measurements: pd.DataFrame, edges: Array) -> pd.DataFrame:
    """The mean time and marker in each band, with a standard error that counts each person once."""
    each = measurements.groupby([np.digitize(measurements["time"], edges), "id"])[["time", "marker"]].mean()
    bands = each.groupby(level=0)
    return bands.mean().assign(se=bands["marker"].sem())[bands.size() >= SMALLEST_GROUP]


def agreement_section(
    observed: Mapping[str, pd.DataFrame], simulated: Mapping[str, pd.DataFrame], name: str, unit: str
) -> Section:
    """The data beside a cohort drawn from the fit. Both have a column `marker`."""
    exit, entry = (np.sort(observed["people"][column]) for column in ("exit", "entry"))
    times = np.linspace(entry[0], exit[max(len(exit) - SMALLEST_GROUP, 0)], 13)

    def survival(people: pd.DataFrame) -> Array:
        columns = people["exit"].to_numpy(), people["died"].to_numpy() == 1
        return np.array(kaplan_meier(*columns, times, people["entry"].to_numpy()))

    def draw_survival(axes: "Axes") -> None:
        risk, error = survival(observed["people"])
        axes.errorbar(times, 1 - risk, 1.96 * error, fmt="o", color=colour(1), label="Observed")
        axes.plot(times, 1 - survival(simulated["people"])[0], color=colour(0), label="The model")
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")

    def draw_marker(axes: "Axes") -> None:
        seen = _marker_means(observed["measurements"], times - (times[1] - times[0]) / 2)
        axes.errorbar(
            seen["time"], seen["marker"], 1.96 * seen["se"], fmt="o", color=colour(1), label="Observed"
        )
        drawn = simulated["measurements"].groupby("time")["marker"].agg(["mean", "size"])
        axes.plot(drawn["mean"][drawn["size"] >= 100].loc[: times[-1]], color=colour(0), label="The model")
        axes.margins(y=0.15)
        axes.legend(loc="upper left", ncols=2)

    charts = [
        Chart("Survival", time_label(unit), "Still alive", draw_survival),
        Chart("The marker, among the living", time_label(unit), f"Mean of {name}", draw_marker),
    ]
    caption = "The line is a large cohort like these people, simulated from the fit. Bars are 95% intervals."
    return Section("Does the model match the data?", [Figure(caption, charts)])


def posterior_section(posterior: Posterior) -> Section:
    headings = ["Parameter", "Mean", "SD", "Median", "95% from", "to", "R-hat", "Effective draws"]
    grid = _grid("The posterior", posterior.table(), headings, r_hat=".3f", ess=",.0f")
    return Section("The Bayesian fit", [*posterior.remarks(), grid])
