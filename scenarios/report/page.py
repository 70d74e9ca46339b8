"""Turns an outcome into a page."""

import io
import re
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.figure
import tomli_w
from cycler import cycler
from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.layout_engine import TightLayoutEngine

from scenarios.report import charts
from scenarios.report import drawing as drawing_
from scenarios.report.disclosure import shareable_command, shareable_settings
from scenarios.report.numbers import cell
from scenarios.report.outcome import Figure, Grid, Outcome
from scenarios.report.style import COLOURS, GREY, INK

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "grid.color": "#e9edf1",
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 4,
    "svg.fonttype": "none",
    "svg.hashsalt": "truthbed",
    # A label with dollar signs is text, not mathematics.
    "text.parse_math": False,
}


def svg(chart: Any, panels: int) -> Markup:
    """A chart as inline SVG, whose text matplotlib has escaped."""
    if isinstance(chart, charts.Chart):
        return Markup(
            drawing_.svg(chart, 5.6 if panels == 1 else 3.9, f"c{zlib.crc32(repr(chart).encode())}")
        )
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = matplotlib.figure.Figure((5.6 if panels == 1 else 3.9, chart.height))
        axes = figure.subplots()
        chart.draw(axes)
        axes.set(xlabel=chart.x, ylabel=chart.y)
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_scale() == "log":
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter("")
        if axes.get_legend() is None and axes.get_legend_handles_labels()[0]:
            axes.legend()
        # Laid out once here: with a layout engine set, saving would draw the figure twice.
        FigureCanvasSVG(figure)
        TightLayoutEngine().execute(figure)
        text = io.StringIO()
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    drawing = text.getvalue()
    return Markup(re.sub(r' xmlns(:xlink)?="[^"]*"', "", drawing[drawing.index("<svg") :], count=2))


def render(
    outcome: Outcome,
    heading: Mapping[str, Any],
    settings: Mapping[str, Any],
    command: str,
    versions: Mapping[str, str],
) -> str:
    """The report's HTML. `heading` has the scenario's `title`, `description` and `seed`."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(svg=svg, cell=cell)
    environment.tests.update(
        figure=lambda block: isinstance(block, Figure), grid=lambda block: isinstance(block, Grid)
    )
    return environment.get_template("page.html").render(
        scenario=heading,
        outcome=outcome,
        checks=outcome.checks.sort_values("passed", kind="stable").to_dict("records"),
        command=shareable_command(command),
        settings=tomli_w.dumps(shareable_settings(dict(settings))),
        versions=versions,
    )
