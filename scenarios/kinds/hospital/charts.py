"""The charts of a hospital's twin."""

import calendar
import datetime
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scenarios.planning.backtest.origins import HORIZONS, MODEL
from scenarios.planning.backtest.scores import LEVEL
from scenarios.report.charts import GREY, INK, Arrow, Axis, Band, Chart, Line, Mark, Points, Rule, Text

FORECASTS = {MODEL: "Twin", "last_value": "Last value", "weekday_mean": "Same weekday's mean"}
TWIN_BAND = "Twin, 90% of runs"
MOST_TICKS = 4
# Of the patients who leave a ward, or arrive: fewer get no arrow.
SMALLEST_FLOW = 0.02
MOST_WARDS, MOST_EXITS = 10, 5
OUTSIDE = "Arrivals"


def _date_axis(dates: Sequence[datetime.date]) -> Axis:
    """Ticks on the first of a month or, over a few weeks, on Mondays."""
    long = len(dates) > 100
    days = [i for i, date in enumerate(dates) if (date.day == 1 if long else date.weekday() == 0)] or [0]
    kept = days[:: -(-len(days) // MOST_TICKS)]
    ticks = {float(i): f"{dates[i]:%b %Y}" if long else f"{dates[i].day} {dates[i]:%b}" for i in kept}
    return Axis("Midnight at the start of", ticks=ticks, origin=dates[0])


def _horizon_axis() -> Axis:
    return Axis(
        "Days ahead", ticks={float(i): str(days) for i, days in enumerate(HORIZONS)}, limits=(-0.5, 3.5)
    )


def _by_horizon(table: pd.DataFrame, column: str, names: Sequence[str]) -> list[Mark]:
    marks: list[Mark] = []
    for offset, name in enumerate(names):
        rows = table[table["forecast"] == name]
        x = np.searchsorted(HORIZONS, rows["horizon"]) + 0.15 * (offset - (len(names) - 1) / 2)
        series = list(FORECASTS).index(name)
        low, high = rows[f"{column}_low"], rows[f"{column}_high"].clip(upper=2)
        marks.append(
            Points(x, rows[column], low=low, high=high, label=FORECASTS[name], colour=series, symbol=series)
        )
    return marks


def backtest_charts(table: pd.DataFrame) -> list[Chart]:
    """One ward's coverage, and the twin's error over that of each plain forecast."""
    coverage = [Rule(y=LEVEL, dash="dashed"), *_by_horizon(table, "coverage", list(FORECASTS))]
    ratio = [Rule(y=1, dash="dashed"), *_by_horizon(table, "model_ratio", list(FORECASTS)[1:])]
    covered = Axis("Nights within the 90% band", format=".0%", limits=(None, 1.01))
    return [
        Chart("Do the bands hold?", _horizon_axis(), covered, coverage, legend="above"),
        Chart(
            "Is the twin's error smaller?", _horizon_axis(), "Twin's CRPS over that of", ratio, legend="above"
        ),
    ]


def census_chart(title: str, nights: pd.DataFrame, height: float = 3.0) -> Chart:
    """One ward's real census, over the band of its twin."""
    x = np.arange(len(nights))
    marks = [
        Band(x, nights["low"], nights["high"], label=TWIN_BAND, opacity=0.3),
        Line(x, nights["observed"], label="Real", colour=INK, width=0.8, people=nights["observed"]),
    ]
    return Chart(
        title, _date_axis(list(nights["date"])), "Patients at midnight", marks, height=height, legend="above"
    )


def _compared(x: pd.Series, rows: pd.DataFrame, days: float, label: str, colour: int = 0) -> list[Mark]:
    return [
        Band(x, rows["low"], rows["high"], colour=colour),
        Line(x, rows["estimate"], colour=colour, label=label),
        Points(x, rows["observed"], colour=colour, hollow=True, people=rows["observed"] * days),
    ]


def week_chart(weekly: pd.DataFrame, days: int) -> Chart:
    """The mean census by weekday."""
    axis = Axis("Midnight at the start of", ticks=dict(enumerate(calendar.day_abbr)))
    marks = _compared(weekly["weekday"], weekly, days / 7, "Twin")
    return Chart("The week", axis, "Mean patients", marks, legend="above")


def day_chart(hourly: pd.DataFrame, days: int) -> Chart:
    """Admissions and discharges by hour."""
    marks: list[Mark] = []
    for colour, (event, rows) in enumerate(hourly.groupby("event")):
        marks += _compared(rows["hour"] + 0.5, rows, days, str(event).capitalize(), colour)
    axis = Axis("Hour", ticks={hour: f"{hour:02}:00" for hour in range(0, 25, 6)})
    return Chart("The day", axis, "Patients an hour", marks, legend="above")


def forecast_chart(title: str, nights: pd.DataFrame, beds: float, height: float = 3.0) -> Chart:
    """One ward's next four weeks."""
    x = np.arange(len(nights))
    marks: list[Mark] = [
        Band(x, nights["low"], nights["high"], label="90% band"),
        Line(x, nights["mean"], label="Mean"),
    ]
    if not np.isnan(beds):
        marks.append(Rule(y=beds, dash="dashed", label="Beds"))
    return Chart(
        title, _date_axis(list(nights["date"])), "Patients at midnight", marks, height=height, legend="above"
    )


def _columns(routes: pd.DataFrame, wards: Sequence[str]) -> list[list[str]]:
    """Arrivals; the busiest wards, each after that from which most of its patients come; and the exits."""
    inflow = routes.groupby("to")["stays"].sum().sort_values(ascending=False, kind="stable")
    shown = [place for place in inflow.index if place in wards][:MOST_WARDS]
    senders = routes[routes["from"].isin(["", *shown])].sort_values("stays").groupby("to")["from"].last()
    first = [ward for ward in shown if senders.get(ward, "") == ""]
    exits = [place for place in inflow.index if place not in {*wards, *routes["from"]}][:MOST_EXITS]
    columns = [[""], first, [ward for ward in shown if ward not in first], exits]
    return [column for column in columns if column]


def flow_chart(routes: pd.DataFrame, wards: Sequence[str]) -> Chart:
    """The main routes, with arrows as wide as their patients are many."""
    columns = _columns(routes, wards)
    at = {
        place: (float(x), (row + 1) / (len(column) + 1))
        for x, column in enumerate(columns)
        for row, place in enumerate(column)
    }
    main = routes[
        routes["from"].isin(list(at)) & routes["to"].isin(list(at)) & (routes["share"] >= SMALLEST_FLOW)
    ]
    marks: list[Mark] = []
    for source, place, stays in zip(main["from"], main["to"], main["stays"], strict=True):
        bend = 0.05 if at[place][0] - at[source][0] == 1 else 0.25
        width = 0.4 + 4 * (stays / main["stays"].max()) ** 0.7
        marks.append(
            Arrow(at[source], at[place], width=width, bend=bend, colour=0 if place in wards else GREY)
        )
    marks += [Text(x, y, place or OUTSIDE, boxed=True) for place, (x, y) in at.items()]
    x_axis = Axis(limits=(-0.35, len(columns) - 0.65), hidden=True, grid=False)
    height = 1.6 + 0.4 * max(map(len, columns))
    return Chart(
        "The main routes", x_axis, Axis(limits=(1, 0), hidden=True, grid=False), marks, height=height
    )
