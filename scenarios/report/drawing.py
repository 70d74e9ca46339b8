"""Draws a chart as SVG. Style is passed to matplotlib, whose global settings stay as they are."""

import io
import re
import warnings
import zlib
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.text import Text as DrawnText
from matplotlib.ticker import MaxNLocator

from scenarios.report import charts
from scenarios.report.charts import GREY, GRID_COLOUR, INK, Axis, Chart, Mark, colour_code

SYMBOLS = "osD^vPX*"
FONT_SIZE = 9
POINTS_PER_INCH = 72
_RANDOM_ID = re.compile(r'( id="|href="#|url\(#)([a-zA-Z]\w*[0-9a-f]{10})\b')


def _draw_points(axes: Axes, points: charts.Points, style: dict[str, Any]) -> None:
    x, y = np.asarray(points.x, float), np.asarray(points.y, float)
    style |= {
        "marker": SYMBOLS[points.symbol % len(SYMBOLS)],
        "markersize": points.size,
        "markerfacecolor": "white" if points.hollow else style["color"],
        "linestyle": "solid" if points.joined else "none",
    }
    if points.low is None:
        axes.plot(x, y, **style)
        return
    centre = x if points.bars == "x" else y
    reach = np.array([centre - np.asarray(points.low, float), np.asarray(points.high, float) - centre])
    style[f"{points.bars}err"] = np.where(np.isfinite(reach), np.maximum(reach, 0), np.nan)
    axes.errorbar(x, y, **style)


def _draw_rule(axes: Axes, rule: charts.Rule, style: dict[str, Any]) -> None:
    style |= {"linewidth": 0.9, "linestyle": rule.dash}
    if rule.x is not None:
        axes.axvline(rule.x, **style)
    elif rule.y is not None:
        axes.axhline(rule.y, **style)
    else:
        axes.axline((0, 0), slope=1, **style)


def _draw_mark(axes: Axes, mark: Mark) -> None:
    style: dict[str, Any] = {"color": colour_code(mark.colour)}
    if mark.label:
        # matplotlib leaves a label that starts with an underscore out of the legend.
        style["label"] = re.sub("^_", "\N{ZERO WIDTH SPACE}_", mark.label)
    match mark:
        case charts.Line():
            steps = "steps-post" if mark.steps else "default"
            axes.plot(mark.x, mark.y, linestyle=mark.dash, linewidth=mark.width, drawstyle=steps, **style)
        case charts.Points():
            _draw_points(axes, mark, style)
        case charts.Band():
            style |= {"alpha": mark.opacity, "linewidth": 0, "step": "post" if mark.steps else None}
            axes.fill_between(mark.x, mark.low, mark.high, **style)
        case charts.Bars():
            bar = axes.barh if mark.horizontal else axes.bar
            bar(mark.position, mark.length, mark.width, mark.base, alpha=mark.opacity, linewidth=0, **style)
        case charts.Rule():
            _draw_rule(axes, mark, style)
        case charts.Periods():
            for start, end in zip(mark.start, mark.end, strict=True):
                axes.axvspan(start, end, alpha=0.12, linewidth=0, **style)
                style.pop("label", None)
        case charts.Text():
            box = (
                {"boxstyle": "round", "facecolor": "white", "edgecolor": colour_code(GREY)}
                if mark.boxed
                else None
            )
            axes.text(mark.x, mark.y, mark.text, ha=mark.align, va="center", size=8, bbox=box, **style)
        case charts.Arrow():
            style |= {
                "arrowstyle": "-|>",
                "linewidth": mark.width,
                "connectionstyle": f"arc3,rad={mark.bend}",
            }
            axes.annotate("", mark.end, mark.start, arrowprops=style)


def _set_axis(axes: Axes, name: str, axis: Axis) -> None:
    drawn = getattr(axes, f"{name}axis")
    drawn.set_label_text(axis.label, color=colour_code(INK), size=FONT_SIZE)
    drawn.set_tick_params(labelsize=FONT_SIZE if axis.ticks is None else FONT_SIZE - 1)
    drawn.get_offset_text().set_size(FONT_SIZE)
    if axis.log:
        axes.set(**{f"{name}scale": "log"})
        drawn.set_major_formatter("{x:,.10g}")
        drawn.set_minor_formatter("")
    if axis.whole:
        drawn.set_major_locator(MaxNLocator("auto", integer=True))
    if axis.format:
        drawn.set_major_formatter(f"{{x:{axis.format}}}")
    if axis.ticks is not None:
        drawn.set_ticks(list(axis.ticks), list(axis.ticks.values()))
    if axis.limits != (None, None):
        axes.set(**{f"{name}lim": axis.limits})
    if axis.grid:
        drawn.grid(True, color=GRID_COLOUR)
    spine = axes.spines["bottom" if name == "x" else "left"]
    spine.set(color=colour_code(GREY), visible=not axis.hidden)
    drawn.set_visible(not axis.hidden)


def _add_legend(axes: Axes, chart: Chart) -> None:
    labels = [mark.label for mark in chart.marks if mark.label]
    if not labels:
        return
    style: dict[str, Any] = {"frameon": False, "fontsize": FONT_SIZE - 0.5}
    if chart.legend == "above":
        columns = 2 if max(map(len, labels)) <= 20 else 1
        style |= {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 0.2, "ncols": columns}
    axes.legend(**style)


class _TextAsText(RendererSVG):
    """Leaves text to the browser's fonts, which matplotlib otherwise does only under a global setting."""

    def draw_text(self, gc: Any, x: float, y: float, s: str, *font: Any, **options: Any) -> None:
        self._draw_text_as_text(gc, x, y, s, *font, **options)  # type: ignore[no-untyped-call]


def svg(chart: Chart, width: float) -> str:
    """The chart as an SVG element `width` inches wide, with its text escaped."""
    figure = Figure((width, chart.height), dpi=POINTS_PER_INCH, facecolor="white")
    figure.set_layout_engine("none")
    FigureCanvasSVG(figure)
    axes = figure.add_subplot(axisbelow=True, facecolor="white")
    axes.spines[["top", "right"]].set_visible(False)
    for mark in chart.marks:
        _draw_mark(axes, mark)
    for axis_name, axis in (("x", chart.x), ("y", chart.y)):
        _set_axis(axes, axis_name, Axis(axis) if isinstance(axis, str) else axis)
    _add_legend(axes, chart)
    for text in figure.findobj(DrawnText):
        # A label with dollar signs is text, not mathematics.
        text.set(parse_math=False, usetex=False)
    drawing = io.StringIO()
    with warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        TightLayoutEngine().execute(figure)
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        renderer: Any = _TextAsText(*figure.bbox.size, drawing, metadata=no_metadata)  # type: ignore[no-untyped-call]
        figure.draw(renderer)
        renderer.finalize()
    return _inline(drawing.getvalue())


def _inline(document: str) -> str:
    """A document's SVG element. Its random ids give way to ones that follow from the drawing."""
    element = re.sub(r' xmlns(:xlink)?="[^"]*"', "", document[document.index("<svg") :], count=2)
    name = f"c{zlib.crc32(_RANDOM_ID.sub('', element).encode()):x}"
    numbers: dict[str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        return f"{found[1]}{name}-{numbers.setdefault(found[2], len(numbers))}"

    return _RANDOM_ID.sub(numbered, element)
