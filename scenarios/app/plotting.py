"""A chart's data as plotly.js takes it, so that it can be hovered over."""

import html
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from markupsafe import Markup

from scenarios.report import charts
from scenarios.report.charts import GREY, GRID_COLOUR, INK, Axis, Chart, Mark, colour_code

PIXELS_PER_INCH = 92
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "x", "star")
DASHES = {"solid": "solid", "dashed": "dash", "dotted": "dot"}

Spec = dict[str, Any]


def _text(label: str) -> str:
    """plotly.js reads tags in a label, and a label from a file must stay text."""
    return html.escape(label, quote=False).replace("\n", "<br>")


def _numbers(values: Any) -> list[float | None]:
    return [
        float(f"{value:.6g}") if math.isfinite(value) else None
        for value in np.ravel(np.asarray(values, float))
    ]


def _axis(axis: Axis | str) -> Axis:
    return Axis(axis) if isinstance(axis, str) else axis


def _hover(values: Any, axis: Axis) -> list[str]:
    """Each value as its axis would name it."""
    return [_text(axis.name_of(value)) for value in np.ravel(np.asarray(values, float))]


def _trace(mark: Mark, chart: Chart, x: Any, y: Any, ends: tuple[Any, Any, Axis] | None = None) -> Spec:
    """What all traces have. `ends` are the low and high of each point's interval, and their axis."""
    x_axis, y_axis = _axis(chart.x), _axis(chart.y)
    lines = [
        [f"{_text(axis.label)}: {name}".removeprefix(": ") for name in _hover(values, axis)]
        for values, axis in ((x, x_axis), (y, y_axis))
    ]
    if ends:
        low, high, along = ends
        lines.append([f"({a} to {b})" for a, b in zip(_hover(low, along), _hover(high, along), strict=True)])
    heading = [f"<b>{_text(mark.label)}</b>"] if mark.label else []
    return {
        "x": _numbers(x),
        "y": _numbers(y),
        "name": _text(mark.label),
        "showlegend": bool(mark.label),
        "hovertext": ["<br>".join([*heading, *parts]) for parts in zip(*lines, strict=True)],
        "hoverinfo": "text",
    }


def _points(points: charts.Points, chart: Chart, colour: str) -> Spec:
    ends = None if points.low is None else (points.low, points.high, _axis(getattr(chart, points.bars)))
    trace = _trace(points, chart, points.x, points.y, ends)
    symbol = SYMBOLS[points.symbol % len(SYMBOLS)] + ("-open" if points.hollow else "")
    trace["mode"] = "lines+markers" if points.joined else "markers"
    trace["marker"] = {"color": colour, "symbol": symbol, "size": 1.5 * points.size}
    if ends:
        centre, low, high = (np.asarray(each, float) for each in (getattr(points, points.bars), *ends[:2]))
        bars = {"array": _numbers(high - centre), "arrayminus": _numbers(centre - low)}
        trace[f"error_{points.bars}"] = bars | {"color": colour, "width": 0, "thickness": 1.5}
    return trace


def _band(band: charts.Band, chart: Chart, colour: str) -> Iterator[Spec]:
    line = {"width": 0, "color": colour, "shape": "hv" if band.steps else "linear"}
    ends = (band.low, band.high, _axis(chart.y))
    lower, upper = (_trace(band, chart, band.x, y, ends) | {"mode": "lines", "line": line} for y in ends[:2])
    red, green, blue = bytes.fromhex(colour[1:])
    yield lower | {"showlegend": False}
    yield upper | {"fill": "tonexty", "fillcolor": f"rgba({red},{green},{blue},{band.opacity})"}


def _bars(bars: charts.Bars, chart: Chart, colour: str) -> Spec:
    x, y = (bars.length, bars.position) if bars.horizontal else (bars.position, bars.length)
    shape = np.shape(bars.position)
    return _trace(bars, chart, x, y) | {
        "type": "bar",
        "orientation": "h" if bars.horizontal else "v",
        "base": _numbers(np.broadcast_to(bars.base, shape)),
        "width": _numbers(np.broadcast_to(bars.width, shape)),
        "marker": {"color": colour, "opacity": bars.opacity},
    }


def _traces(mark: Mark, chart: Chart) -> Iterator[Spec]:
    colour = colour_code(mark.colour)
    match mark:
        case charts.Line():
            line = {"color": colour, "dash": DASHES[mark.dash], "width": 1.3 * mark.width}
            line["shape"] = "hv" if mark.steps else "linear"
            yield _trace(mark, chart, mark.x, mark.y) | {"mode": "lines", "line": line}
        case charts.Points():
            yield _points(mark, chart, colour)
        case charts.Band():
            yield from _band(mark, chart, colour)
        case charts.Bars():
            yield _bars(mark, chart, colour)


def _diagonal(chart: Chart) -> Spec:
    """The line y = x, across the points that are drawn."""
    drawn = [mark for mark in chart.marks if isinstance(mark, charts.Line | charts.Points)]
    values = [value for mark in drawn for value in _numbers([mark.x, mark.y]) if value is not None] or [0, 1]
    return {"x0": min(values), "y0": min(values), "x1": max(values), "y1": max(values)}


def _shapes(mark: Mark, chart: Chart) -> Iterator[Spec]:
    colour = colour_code(mark.colour)
    legend = {"name": _text(mark.label), "showlegend": bool(mark.label)}
    if isinstance(mark, charts.Rule):
        place = _diagonal(chart)
        if mark.x is not None:
            place = {"x0": float(mark.x), "x1": float(mark.x), "yref": "paper", "y0": 0, "y1": 1}
        elif mark.y is not None:
            place = {"y0": float(mark.y), "y1": float(mark.y), "xref": "paper", "x0": 0, "x1": 1}
        yield (
            {"type": "line", "line": {"color": colour, "width": 1.2, "dash": DASHES[mark.dash]}}
            | place
            | legend
        )
    elif isinstance(mark, charts.Periods):
        style = {"type": "rect", "fillcolor": colour, "opacity": 0.12, "line": {"width": 0}}
        for start, end in zip(_numbers(mark.start), _numbers(mark.end), strict=True):
            yield style | {"x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1} | legend
            legend = {}


def _axis_layout(axis: Axis) -> Spec:
    layout: Spec = {
        "title": {"text": _text(axis.label), "standoff": 8},
        "type": "log" if axis.log else "linear",
        "visible": not axis.hidden,
        "showgrid": axis.grid,
        "gridcolor": GRID_COLOUR,
        "linecolor": colour_code(GREY),
        "zeroline": False,
        "automargin": True,
        "fixedrange": True,
        "tickformat": axis.format,
    }
    if axis.ticks is not None:
        layout |= {
            "tickvals": _numbers(list(axis.ticks)),
            "ticktext": [_text(name) for name in axis.ticks.values()],
        }
    if axis.limits != (None, None):
        with np.errstate(all="ignore"):
            limits = np.array(axis.limits, float)
            layout["range"] = _numbers(np.log10(limits) if axis.log else limits)
    return layout


def plotly_figure(chart: Chart) -> Spec:
    """The chart's traces and layout."""
    traces = [trace for mark in chart.marks for trace in _traces(mark, chart)]
    layout = {
        "xaxis": _axis_layout(_axis(chart.x)),
        "yaxis": _axis_layout(_axis(chart.y)),
        "shapes": [shape for mark in chart.marks for shape in _shapes(mark, chart)],
        "barmode": "overlay",
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": colour_code(INK)}},
        "showlegend": any(mark.label for mark in chart.marks),
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": colour_code(INK)},
        "margin": {"l": 8, "r": 12, "t": 10, "b": 8},
    }
    return {"data": traces, "layout": layout}


def interactive_chart(chart: Chart, panels: int) -> Markup:
    """An element that the page's script turns into the chart. A diagram has no values to point at."""
    if any(isinstance(mark, charts.Text | charts.Arrow) for mark in chart.marks):
        from scenarios.report.page import drawn_chart

        return drawn_chart(chart, panels)
    height = round(PIXELS_PER_INCH * chart.height) + 30
    element = Markup('<div class="chart" style="height: {}px" data-figure="{}"></div>')
    return element.format(height, json.dumps(plotly_figure(chart), separators=(",", ":")))
