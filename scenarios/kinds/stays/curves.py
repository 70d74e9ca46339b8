"""Exact curves of discharge by kind of patient, with simulated points on them."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import Field

from scenarios.kinds.stays.quantities import percent
from scenarios.report.outcome import Chart, Figure, Section
from scenarios.report.style import GREY, colour
from sim.core.spec import Array, Spec
from sim.core.streams import Streams
from sim.models.stays.phase_type import PhaseType
from sim.wards.phases import walk_phases

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PATIENTS = 20_000


class Curves(Spec):
    """Which curves to draw: a panel for each level of `panels`, and a line for each value `at` of `along`."""

    panels: str | None = None
    along: str | None = None
    at: tuple[float, ...] = Field((), max_length=7)
    label: str = ""
    """`along` with its unit, for an axis."""


@dataclass(frozen=True)
class _Drawing:
    model: PhaseType
    curves: Curves
    compliance: float
    streams: Streams

    def mixes(self, fixed: dict[str, Any]) -> dict[str, dict[str, Any]]:
        along = self.curves.along
        return (
            {f"{along} {x:g}": fixed | {along: x} for x in self.curves.at}
            if along and self.curves.at
            else {"": fixed}
        )

    def simulated(self, mix: dict[str, Any], exit: str | None = None) -> Array:
        rng = self.streams("curves", str(mix))
        days, exits = walk_phases(self.model, self.model.population_with(mix).draw(PATIENTS, rng), rng)
        return days if exit is None else days[exits == self.model.exits.index(exit)]

    def discharge(self, fixed: dict[str, Any], exit: str | None, axes: "Axes") -> None:
        last = self.model.law(fixed).given(exit=exit).quantile(max(0.99, self.compliance))
        days, marked = np.linspace(0, last, 120), np.linspace(0, last, 11)[1:]
        for i, (label, mix) in enumerate(self.mixes(fixed).items()):
            axes.plot(
                days,
                100 * self.model.law(mix).given(exit=exit).cdf(days),
                color=colour(i),
                label=label or None,
            )
            if len(stays := self.simulated(mix, exit)):
                axes.plot(
                    marked,
                    100 * np.mean(stays[:, None] <= marked, axis=0),
                    "o",
                    color=colour(i),
                    markersize=3,
                )
        axes.axhline(100 * self.compliance, color=GREY, linestyle="--", linewidth=1)
        axes.set_ylim(0, 102)

    def targets(self, fixed: dict[str, Any], axes: "Axes") -> None:
        shares, at = sorted({0.5, 0.8, self.compliance}, reverse=True), self.curves.at
        x = np.linspace(min(at), max(at), 15)
        exact = np.array(
            [self.model.law(fixed | {str(self.curves.along): value}).quantile(shares) for value in x]
        )
        simulated = np.array([np.quantile(self.simulated(mix), shares) for mix in self.mixes(fixed).values()])
        for i, share in enumerate(shares):
            axes.plot(x, exact[:, i], color=colour(i), label=f"{percent(share)} have left")
            axes.plot(at, simulated[:, i], "o", color=colour(i))
        axes.set_ylim(0, 1.35 * exact.max())
        axes.legend(loc="upper left")


def curves_section(model: PhaseType, curves: Curves, compliance: float, streams: Streams) -> Section:
    drawing, by = _Drawing(model, curves, compliance, streams), curves.panels
    levels = model.population_with({}).cases(points=1)[0][by].unique().tolist()[:6] if by else []
    panels = {str(level): {str(by): level} for level in levels} or {"All patients": {}}
    key = f"Lines are exact; points come from {PATIENTS:,} simulated patients a line."
    time, left = "Days since admission", "Have left (%)"
    figures = [
        Figure(
            f"The chance of having left. The dashed line is {percent(compliance)}. {key}",
            [
                Chart(title, time, left, partial(drawing.discharge, fixed, None))
                for title, fixed in panels.items()
            ],
        )
    ]
    if curves.along and len(curves.at) > 1:
        axis = curves.label or curves.along
        charts = [
            Chart(title, axis, "Target (days)", partial(drawing.targets, fixed))
            for title, fixed in panels.items()
        ]
        figures.append(Figure(f"The target that each level of compliance implies. {key}", charts))
    if len(exits := [exit for exit, share in model.law().exit_shares().items() if share > 0]) > 1:
        charts = [Chart(f"Exit: {exit}", time, left, partial(drawing.discharge, {}, exit)) for exit in exits]
        figures.append(Figure(f"The chance of having left, among those who end at each exit. {key}", charts))
    return Section("How long patients stay", figures)
