"""Charts as data. Nothing here draws, so any front end can show the same chart.

A mark's `colour` is the number of a series, or `INK` or `GREY`. A mark with a `label` is in the legend.
A mark made from users' rows gives `people`, how many each point rests on, so that small cells are withheld.
"""

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from scenarios.report.numbers import cell

INK, GREY = "ink", "grey"
# Okabe and Ito's palette, which colour-blind readers can tell apart.
SERIES = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C8C8C")
NAMED = {INK: "#1d2733", GREY: "#8a94a0"}
GRID_COLOUR = "#e9edf1"

Values = Any
"""A list, array or Series of numbers."""
Colour = int | str
Dash = Literal["solid", "dashed", "dotted"]


def colour_code(colour: Colour) -> str:
    """A mark's colour as a page writes it."""
    return NAMED[colour] if isinstance(colour, str) else SERIES[colour % len(SERIES)]


@dataclass(frozen=True, kw_only=True)
class Mark:
    """What all marks have."""

    label: str = ""
    colour: Colour = 0
    people: Values = None


@dataclass(frozen=True)
class Line(Mark):
    """A curve, broken at each NaN. With `steps`, each value holds until the next x."""

    x: Values
    y: Values
    _: KW_ONLY
    dash: Dash = "solid"
    width: float = 1.5
    steps: bool = False


@dataclass(frozen=True)
class Points(Mark):
    """Points, with an error bar from `low` to `high` along the axis `bars`. `symbol` numbers their shape."""

    x: Values
    y: Values
    _: KW_ONLY
    low: Values = None
    high: Values = None
    bars: Literal["x", "y"] = "y"
    joined: bool = False
    symbol: int = 0
    size: float = 4
    hollow: bool = False


@dataclass(frozen=True)
class Band(Mark):
    """The shaded area between two curves."""

    x: Values
    low: Values
    high: Values
    _: KW_ONLY
    opacity: float = 0.2
    steps: bool = False


@dataclass(frozen=True)
class Bars(Mark):
    """Bars of some `length`, centred on `position` and rising from `base`. Stack them by their bases."""

    position: Values
    length: Values
    _: KW_ONLY
    base: Values = 0
    width: Values = 0.8
    horizontal: bool = False
    opacity: float = 1


@dataclass(frozen=True, kw_only=True)
class Rule(Mark):
    """A reference line across the panel: vertical at `x`, horizontal at `y` or, with neither, y = x."""

    x: float | None = None
    y: float | None = None
    colour: Colour = INK
    dash: Dash = "solid"


@dataclass(frozen=True)
class Periods(Mark):
    """Stretches of the x axis, shaded from top to bottom."""

    start: Values
    end: Values


@dataclass(frozen=True)
class Text(Mark):
    """Words at a point, in a box if `boxed`."""

    x: float
    y: float
    text: str
    _: KW_ONLY
    colour: Colour = INK
    align: Literal["left", "center", "right"] = "center"
    boxed: bool = False


@dataclass(frozen=True)
class Arrow(Mark):
    """From one point to another. `bend` curves it, so that arrows both ways stay apart."""

    start: tuple[float, float]
    end: tuple[float, float]
    _: KW_ONLY
    colour: Colour = GREY
    width: float = 1
    bend: float = 0


@dataclass(frozen=True)
class Axis:
    """An axis, whose label gives the unit. Limits in falling order reverse it; None leaves one free."""

    label: str = ""
    _: KW_ONLY
    limits: tuple[float | None, float | None] = (None, None)
    log: bool = False
    ticks: Mapping[float, str] | None = None
    """Where the ticks stand and what they say, such as the names of categories."""
    format: str = ""
    """A format for the ticks' numbers, such as `.0%`."""
    whole: bool = False
    """Whether ticks stand only at whole numbers."""
    grid: bool = True
    hidden: bool = False
    origin: datetime.date | None = None
    """The date of 0, on an axis of days."""

    def name_of(self, value: float) -> str:
        """One value on this axis, as a reader who points at it is told."""
        if self.origin and math.isfinite(value):
            return f"{self.origin + datetime.timedelta(days=value):%a %d %b %Y}"
        if self.ticks and value in self.ticks:
            return self.ticks[value]
        return cell(value, self.format.replace(".0%", ".1%") if "%" in self.format else "")


@dataclass(frozen=True)
class Chart:
    """One panel: its marks, drawn in order. Text in place of an axis is its label. `height` is in inches."""

    title: str
    x: Axis | str
    y: Axis | str
    marks: Sequence[Mark]
    _: KW_ONLY
    height: float = 3.0
    legend: Literal["inside", "above"] = "inside"
    wide: bool = False
    """Whether it takes the page's whole width."""
