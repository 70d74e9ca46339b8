"""An invented person, whose outlook is brought up to date at each measurement."""

from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from estimators.core.fit import Fit
from estimators.joint.prediction import predict_marker, predict_survival
from scenarios.report.outcome import Chart, Figure, Grid, Section
from scenarios.report.style import GREY, colour
from sim.core.spec import NonNegative, Positive, Spec
from sim.core.streams import Streams
from sim.models.joint.model import JointModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def default_window(
    start: float, end: float, landmark: float | None, horizon: float | None
) -> tuple[float, float]:
    """A landmark and a horizon: those given, or round times in the middle of the follow-up."""
    digits = -int(np.floor(np.log10((end - start) / 5)))
    if landmark is None:
        landmark = round(start + (0.6 * (horizon - start) if horizon else 0.35 * (end - start)), digits)
    return landmark, horizon or round(landmark + 0.4 * (end - landmark), digits + (landmark > 0.7 * end))


def time_label(unit: str) -> str:
    return f"Time ({unit or 'in the unit of the data'})"


class Example(Spec):
    """`values` are on the model's scale: log(bili), if that is the marker."""

    label: str = "an invented person"
    covariates: dict[str, float | str] = Field(default_factory=dict)
    times: tuple[NonNegative, ...] = Field(min_length=1, max_length=12)
    values: tuple[float, ...]
    horizon: Positive
    age: float | None = Field(None, description="Their age at time 0, to show times as ages.")

    @model_validator(mode="after")
    def _paired(self) -> Self:
        if len(self.values) != len(self.times) or np.any(np.diff([*self.times, self.horizon]) <= 0):
            raise ValueError("give rising `times` before the `horizon`, and one of `values` for each.")
        return self

    def person(self) -> pd.DataFrame:
        return pd.DataFrame([self.covariates | {"id": 0}])

    def section(
        self, joint: Fit[JointModel], separate: Fit[JointModel], unit: str, streams: Streams
    ) -> tuple[Section, pd.DataFrame]:
        """A panel and a row of predictions for each measurement."""
        name, offset, clock = joint.model.marker.name, self.age or 0, "time" if self.age is None else "age"
        history = pd.DataFrame({"id": 0, "time": self.times, name: self.values})
        tables, charts, rows = (history, self.person()), [], []
        for now in self.times:
            ahead = np.linspace(now, self.horizon, 25)
            outlook = predict_survival(joint, *tables, landmark=now, horizon=ahead, draws=2000, rng=streams)
            past = np.linspace(joint.model.start + 1e-9, now, 40)
            path = predict_marker(joint, *tables, landmark=now, time=past)
            alone = predict_survival(separate, *tables, landmark=now, horizon=self.horizon, draws=0)
            last = outlook.iloc[-1][["mean", "median", "low", "high"]]
            rows.append({clock: now + offset, **last, "survival_alone": alone["mean"].iloc[0]})
            draw = partial(self._draw, joint.model, history[history["time"] <= now], path, outlook)
            x = time_label(unit) if self.age is None else "Age (years)"
            charts.append(Chart(f"At {clock} {now + offset:g}", x, name, draw, 2.7))
        table, end = pd.DataFrame(rows), f"{clock} {self.horizon + offset:g}"
        headings = [clock.capitalize(), "Mean", "Median", "95% from", "to", "Survival alone"]
        text = (
            f"For {self.label}, the chance of living to {end} is {table['mean'].iloc[0]:.0%} at the first "
            f"measurement and {table['mean'].iloc[-1]:.0%} at the last. Survival alone, which cannot "
            f"see the marker, then says {table['survival_alone'].iloc[-1]:.0%}."
        )
        caption = (
            "Left of the dotted line: the measurements, the likeliest true path, and the area under it that "
            "the hazard sums, if any. Right of it: the median chance of survival, with its 95% interval."
        )
        grid = Grid(
            f"The chance of living to {end}",
            table.set_axis(headings, axis=1),
            dict.fromkeys(headings[1:], ".3f"),
        )
        return Section(
            "One person's outlook, as measurements arrive", [text, Figure(caption, charts), grid]
        ), table

    def _draw(
        self, model: JointModel, seen: pd.DataFrame, path: pd.DataFrame, outlook: pd.DataFrame, axes: "Axes"
    ) -> None:
        offset, link, now = self.age or 0, model.association, seen["time"].iloc[-1]
        axes.plot(seen["time"] + offset, seen[model.marker.name], "o", color=colour(1))
        axes.plot(path["time"] + offset, path["marker"], color=colour(1))
        if link.weighted is not None or link.cumulative is not None:
            lags = now - path["time"]
            weight = link.weight(lags) if link.weight else np.exp(-(link.decay or 0) * lags)
            area = path["marker"] * weight / weight.max()
            axes.fill_between(path["time"] + offset, area, color=colour(1), alpha=0.25, linewidth=0)
        low, high = min(0, *self.values), max(*self.values, path["marker"].max())
        axes.set(
            xlim=(offset, offset + self.horizon), ylim=(low - 0.04 * (high - low), high + 0.1 * (high - low))
        )
        axes.axvline(now + offset, color=GREY, linestyle=":")
        axes.grid(False, axis="y")
        right, ahead = axes.twinx(), outlook["horizon"] + offset
        right.plot(ahead, outlook["median"], color=colour(0))
        right.fill_between(ahead, outlook["low"], outlook["high"], color=colour(0), alpha=0.2, linewidth=0)
        right.set(ylim=(0, 1.02), ylabel="Chance of survival")
        right.yaxis.set_major_formatter("{x:.0%}")
        right.spines["right"].set_visible(True)
