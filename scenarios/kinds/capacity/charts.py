"""The charts of a capacity report."""

import datetime
import math

import numpy as np
import pandas as pd

from scenarios.kinds.capacity.wording import Wording
from scenarios.planning.goals import Goal
from scenarios.planning.intervals import Interval
from scenarios.planning.measures import DayWindow, describe
from scenarios.planning.what_ifs import BASE
from scenarios.report.charts import (
    GREY,
    INK,
    Arrow,
    Axis,
    Band,
    Bars,
    Chart,
    Dash,
    Line,
    Mark,
    Points,
    Rule,
    Text,
)
from sim.wards.plan import Plan

MAX_DATE_TICKS = 6
DASHES: tuple[Dash, ...] = ("solid", "dashed", "dotted")


def _case(name: object) -> str:
    """A what-if's name, short enough for a legend."""
    text = "Today" if name == BASE else str(name)
    return text if len(text) < 32 else f"{text[:14]}…{text[-16:]}"


def measure_axis(words: Wording, measure: str) -> tuple[str, float]:
    """A measure's label with its unit, and the factor to that unit."""
    label, unit = words.label(measure), describe(measure).unit
    if unit == "share":
        return f"{label} (%)", 100
    return (f"{label} (days)" if unit == "days" else label), 1


def day_axis(plan: Plan) -> Axis:
    """The days of the period, marked with dates if it has any."""
    start = plan.network.start
    if start is None:
        return Axis("Day")
    end = start + datetime.timedelta(plan.days)
    months = pd.date_range(start, end, freq="MS")
    dates, style = (months, "%b\n%Y") if len(months) >= 3 else (pd.date_range(start, end), "%d %b")
    shown = dates[:: math.ceil(len(dates) / MAX_DATE_TICKS)]
    ticks = {(date.date() - start).days: date.strftime(style) for date in shown}
    return Axis(ticks=ticks, limits=(0, plan.days), origin=start)


def trade_off(words: Wording, ward: str, goal: Goal, beds: int | None, curve: pd.DataFrame) -> Chart:
    """The goal's measure at each number of beds, with a ring round those chosen."""
    label, factor = measure_axis(words, goal.measured)
    y = curve[["estimate", "low", "high", "overall_low", "overall_high"]] * factor
    marks: list[Mark] = []
    if curve["parameter_se"].notna().any():
        marks.append(Band(curve["beds"], y["overall_low"], y["overall_high"], label="With the fit's error"))
    marks.append(
        Points(curve["beds"], y["estimate"], low=y["low"], high=y["high"], joined=True, label="Simulated")
    )
    marks.append(Rule(y=goal.threshold * factor, colour=1, dash="dashed", label="Goal"))
    chosen = curve["beds"] == beds
    marks.insert(0, Points(curve["beds"][chosen], y["estimate"][chosen], size=12, hollow=True, colour=INK))
    return Chart(ward, Axis("Beds", whole=True), label, marks)


def calendar(ward: str, plan: Plan, beds: dict[DayWindow, int]) -> Chart:
    """The beds of each month or week."""
    days = [*(window.since for window in beds), list(beds)[-1].until]
    numbers = [*beds.values(), list(beds.values())[-1]]
    return Chart(
        ward, day_axis(plan), Axis("Beds", whole=True), [Line(days, numbers, steps=True)], height=2.4
    )


def by_month(
    words: Wording, ward: str, measure: str, plan: Plan, curves: dict[str, dict[DayWindow, Interval | None]]
) -> Chart:
    """A measure in each month, with a line for each of `curves`."""
    label, factor = measure_axis(words, measure)
    marks = []
    for i, (name, curve) in enumerate(curves.items()):
        middles = [(window.since + window.until) / 2 for window in curve]
        values = [factor * (found or Interval()).estimate for found in curve.values()]
        marks.append(Points(middles, values, joined=True, colour=i, symbol=i, size=3, label=name))
    return Chart(ward, day_axis(plan), Axis(label, limits=(0, None)), marks, legend="above")


def occupancy(unit: str, in_use: pd.Series, wanted: pd.Series) -> Chart:
    """The share of the time with each number of beds in use, and wanted."""
    marks: list[Mark] = [Bars(in_use.index, 100 * in_use, width=0.85, label="In use")]
    if len(wanted) > 1:
        marks.append(Points(wanted.index, 100 * wanted, joined=True, size=3, colour=1, label="Wanted"))
    return Chart(unit, Axis("Beds", whole=True), "Share of the time (%)", marks, legend="above")


def fan(title: str, plan: Plan, days: pd.DataFrame, everything: pd.DataFrame) -> Chart:
    """One what-if's `days`, on axes that would hold the ward's `everything`."""
    marks: list[Mark] = [
        Band(days["day"], days["p05"], days["p95"], opacity=0.18, label="9 runs in 10"),
        Band(days["day"], days["p25"], days["p75"], opacity=0.35, label="Half of runs"),
        Line(days["day"], days["occupancy"], label="Mean"),
    ]
    if np.isfinite(days["beds"]).all():
        marks.append(Line(days["day"], days["beds"], steps=True, colour=1, dash="dashed", label="Beds open"))
    low = everything["p05"].min()
    high = everything[["p95", "beds"]].replace(np.inf, 0).max(axis=None)
    room = 0.05 * (high - low) + 0.5
    y = Axis("Beds in use at midnight", limits=(max(low - room, 0), high + room))
    return Chart(title, day_axis(plan), y, marks, legend="above")


def by_what_if(title: str, plan: Plan, days: pd.DataFrame, column: str, label: str) -> Chart:
    """A column of a daily table, with a line for each what-if."""
    marks = [
        Line(own["day"], own[column], colour=i, dash=DASHES[i % len(DASHES)], label=_case(name))
        for i, (name, own) in enumerate(days.groupby("what_if", sort=False))
    ]
    return Chart(title, day_axis(plan), label, marks, legend="above")


def compared(words: Wording, ward: str, measure: str, rows: pd.DataFrame) -> Chart:
    """One measure in each what-if, the base case first."""
    label, factor = measure_axis(words, measure)
    places = -np.arange(len(rows))
    value, low, high = rows[["estimate", "low", "high"]].to_numpy().T * factor
    names = [_case(name) for name in rows["what_if"]]
    marks = [
        Bars(places[:1], value[:1], width=0.6, horizontal=True, colour=GREY),
        Bars(places[1:], value[1:], width=0.6, horizontal=True),
        Points(value, places, low=low, high=high, bars="x", size=0, colour=INK),
    ]
    y = Axis(ticks=dict(zip(places.tolist(), names, strict=True)), grid=False)
    return Chart(ward, label, y, marks, height=1.1 + 0.3 * len(rows))


def swept(words: Wording, ward: str, measure: str, key: str, rows: pd.DataFrame) -> Chart:
    """One measure along a sweep, whose values are the index of `rows`."""
    label, factor = measure_axis(words, measure)
    y = rows[["estimate", "low", "high"]].sort_index() * factor
    return Chart(
        ward, key, label, [Band(y.index, y["low"], y["high"]), Points(y.index, y["estimate"], joined=True)]
    )


def delays(ward: str, rows: pd.DataFrame, given: dict[int, float]) -> Chart:
    """The meanings of delay, by number of beds."""
    beds = rows["beds"]
    marks: list[Mark] = []
    if rows["erlang_c"].notna().any():
        marks.append(
            Line(beds, 100 * rows["erlang_c"], dash="dotted", colour=2, label="Would wait (Erlang C)")
        )
    marks.append(
        Points(
            beds, 100 * rows["p_demand_full"], joined=True, symbol=1, colour=1, label="Demand fills the beds"
        )
    )
    marks.append(Points(beds, 100 * rows["p_delay"], joined=True, label="Delay, as a loss"))
    if given:
        percentages = [100 * value for value in given.values()]
        marks.append(Points(list(given), percentages, symbol=6, size=7, colour=INK, label="Given"))
    return Chart(ward, Axis("Beds", whole=True), "Chance (%)", marks)


def _columns(plan: Plan, routes: list[tuple[str, str]]) -> list[list[str]]:
    """The places, by their distance from the door. Pools stand beside the first wards, and exits last."""
    depth = dict.fromkeys(plan.wards, 1)
    for start, end in routes:
        if end in depth and plan.wards.index(end) > plan.wards.index(start):
            depth[end] = max(depth[end], depth[start] + 1)
    last = max(depth.values()) + 1
    depth |= dict.fromkeys(plan.network.pools, 1)
    depth |= {end: last for _, end in routes if end not in depth}
    return [[name for name in depth if depth[name] == column] for column in range(1, last + 1)]


def _arrow(start: tuple[float, float], end: tuple[float, float], colour: int | str) -> Arrow:
    """From the side of one box to the side of another."""
    if start[0] == end[0]:
        return Arrow((start[0] + 0.27, start[1]), (end[0] + 0.27, end[1]), colour=colour, bend=0.25)
    side = math.copysign(0.27, end[0] - start[0])
    return Arrow((start[0] + side, start[1]), (end[0] - side, end[1]), colour=colour)


def pathway(plan: Plan) -> Chart:
    """Each place, in a column for its distance from the door, with an arrow for each route."""
    network = plan.network
    cares = [(plan.wards[w], plan.cares[g, w]) for g, w in sorted(plan.cares, key=lambda at: at[1])]
    routes = list(
        dict.fromkeys((ward, to) for ward, care in cares for to in care.destinations() if to != ward)
    )
    spills = {(ward, host) for ward, care in cares for host in care.overflow or ()}
    spills |= {(ward, name) for name, pool in network.pools.items() for ward in pool.wards}
    entries = {ward for source in network.arrivals.values() for ward, share in source.to.items() if share}
    columns = _columns(plan, routes)
    # Neighbouring columns are staggered, so that an arrow past one does not run through its box.
    at = {
        name: (float(x), -(row + 0.5 + 0.3 * (x % 2)) / len(column))
        for x, column in enumerate(columns, start=1)
        for row, name in enumerate(column)
    }
    door = (0.0, -0.5)
    marks: list[Mark] = [_arrow(door, at[ward], GREY) for ward in sorted(entries)]
    marks += [_arrow(at[start], at[end], GREY) for start, end in routes]
    marks += [_arrow(at[start], at[end], 1) for start, end in sorted(spills)]
    labels = {
        name: f"{name}\n{unit.beds} beds" for name, unit in (*network.wards.items(), *network.pools.items())
    }
    marks.append(Text(*door, "arrivals", boxed=True))
    marks += [Text(*place, labels.get(name, name), boxed=True) for name, place in at.items()]
    x = Axis(limits=(-0.4, len(columns) + 0.4), hidden=True, grid=False)
    y = Axis(limits=(-1.05, 0), hidden=True, grid=False)
    return Chart("", x, y, marks, height=1.0 + 0.65 * max(map(len, columns)))
