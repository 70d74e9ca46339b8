"""The charts of claims reports. Only `history_charts` show a person, and they are for simulated ones."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from scenarios.checks.claims_fit import GoodnessOfFit
from scenarios.checks.claims_statistics import ON_WEEKDAY, Histogram
from scenarios.kinds.claims.tables import RatePeriods
from scenarios.report.charts import GREY, INK, Axis, Band, Bars, Chart, Line, Mark, Periods, Points, Rule
from sim.core.clock import Clock
from sim.models.claims.cohort import CohortModel


def histogram_chart(histogram: Histogram, model: CohortModel, clock: Clock) -> Chart:
    """The waits or a mark in the data, and in a simulation of the model, by state."""
    if histogram.mark is None:
        title = "Waits between contacts"
        label = clock.units.capitalize()
    else:
        title = f"{histogram.mark}, where above zero" if model.marks[histogram.mark].zero else histogram.mark
        label = f"{histogram.mark} per {'contact day' if model.recorded == 'contact_days' else 'contact'}"
    widths = np.diff(histogram.edges)
    middles = histogram.edges[:-1] + widths / 2
    marks: list[Mark] = [
        Bars(
            middles,
            histogram.observed,
            width=widths,
            opacity=0.4,
            colour=GREY,
            label="Observed",
            people=histogram.people,
        )
    ]
    if len(model.states) > 1:
        for i, state in enumerate(model.states):
            marks.append(Line(middles, histogram.simulated[i], colour=i, label=f"State {state}"))
    whole = histogram.simulated.sum(axis=0)
    marks.append(Line(middles, whole, dash="dashed", colour=INK, label="Model, in all"))
    return Chart(title, label, Axis("Share of contacts", format=".0%"), marks)


def week_charts(goodness: GoodnessOfFit) -> list[Chart]:
    """The share of contacts on each weekday, in the data and in simulations; none if times are not days."""
    week = goodness.table[goodness.table.index.str.startswith(ON_WEEKDAY)]
    if week.empty:
        return []
    days = np.arange(len(week))
    people = goodness.people[week.index].to_numpy()
    low = week["low"].clip(lower=0)
    marks = [
        Bars(days, week["observed"], opacity=0.4, colour=GREY, label="Observed", people=people),
        Points(days, week["simulated"], low=low, high=week["high"], colour=INK, label="Model"),
    ]
    ticks: dict[float, str] = dict(enumerate(week.index.str.removeprefix(ON_WEEKDAY)))
    shares = Axis("Share of contacts", format=".0%")
    return [Chart("The week", Axis("Day", ticks=ticks, grid=False), shares, marks, legend="above")]


def calendar_charts(estimates: pd.DataFrame) -> list[Chart]:
    """The factors of the weekdays and the months, from a fit's table."""
    panels = []
    for prefix, title in (("weekday.", "Weekday"), ("month.", "Month")):
        factors = estimates[estimates.index.str.startswith(prefix)]
        if factors.empty:
            continue
        ticks: dict[float, str] = dict(enumerate(factors.index.str.removeprefix(prefix).str.capitalize()))
        points = Points(
            list(ticks), factors["estimate"], low=factors["low"], high=factors["high"], joined=True
        )
        factor_axis = Axis("Factor on the contact rates", limits=(0, None))
        panels.append(
            Chart(
                f"By {title.lower()}", Axis(title, ticks=ticks), factor_axis, [Rule(y=1, colour=GREY), points]
            )
        )
    return panels


def residual_chart(quantiles: Mapping[str, pd.DataFrame]) -> Chart:
    """Normal quantile plots."""
    marks: list[Mark] = [Rule(colour=GREY)]
    for i, (name, table) in enumerate(quantiles.items()):
        marks.append(
            Points(
                table["normal"],
                table["residual"],
                joined=True,
                size=2.5,
                colour=i,
                label=name,
                people=table["people"],
            )
        )
    return Chart("Pseudo-residuals", "Standard normal quantile", "Residual quantile", marks)


def share_chart(fitted: pd.DataFrame, true: pd.DataFrame, state: str, covariate: str) -> Chart:
    """The long-run share of time in a state along one covariate, from two `share_curve`s."""
    marks = [
        Band(fitted.index, fitted["low"], fitted["high"]),
        Line(fitted.index, fitted["estimate"], label="Fitted, with 95% interval"),
        Line(true.index, true["estimate"], dash="dashed", colour=INK, label="True"),
    ]
    label = "Age (years)" if covariate == "age" else covariate
    return Chart(f"Time in state {state}, by {covariate}", label, Axis("Share of time", format=".0%"), marks)


def history_charts(
    history: pd.DataFrame, path: pd.DataFrame, model: CohortModel, clock: Clock
) -> list[Chart]:
    """One person's decoded contacts, with any marks beside them, over their true stays in the first state."""
    periods = RatePeriods.of(clock)
    time = history["time"].to_numpy() / periods.rates
    theirs = path[(path["id"] == history["id"].iloc[0]) & (path["state"] == model.states[0])]
    stays = theirs[theirs["start"] <= history["time"].iloc[-1]]
    ends = np.minimum(stays["end"] / periods.rates, time[-1])
    shading = Periods(stays["start"] / periods.rates, ends, label=f"Truly {model.states[0]}")
    time_axis = f"Time ({Clock(unit=periods.rates_name).units if clock.unit else clock.units})"

    def chart(title: str, label: str, heights: np.ndarray) -> Chart:
        marks: list[Mark] = [shading]
        for i, state in enumerate(model.states):
            here = (history["state"] == state).to_numpy()
            marks.append(Points(time[here], heights[here], size=3, colour=i, label=f"Decoded {state}"))
        return Chart(title, time_axis, label, marks)

    charts = [chart("Contacts so far", "Contacts", np.arange(1, len(history) + 1))]
    numeric = [name for name, mark in model.marks.items() if not mark.probabilities]
    for name in numeric[:1]:
        charts.append(chart(f"{name} at each contact", name, history[f"mark.{name}"].to_numpy()))
    return charts
