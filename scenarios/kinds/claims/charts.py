"""The figures of claims reports. Only `history` shows a person, and it is for simulated ones."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from estimators.mmmpp.records import Records
from scenarios.kinds.claims.comparison import waits
from scenarios.kinds.claims.states import Clock
from scenarios.report.outcome import Chart, Figure
from scenarios.report.style import GREY, INK, colour
from sim.claims.process import Cohort, state_at
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import COUNTS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BARS = 30
MOST_MARKS = 3


def _histogram(
    title: str, x: str, observed: Array, simulated: Array, state: Array, names: Sequence[str], whole: bool
) -> Chart:
    low, high = np.quantile(observed, [0.01 * (observed.min() < 0), 0.97])
    width = (high - low) / BARS or 1
    edges = low + width * np.arange(BARS + 1)
    if whole:
        edges = np.arange(np.floor(low) - 0.5, high + np.ceil(width), np.ceil(width))

    def draw(axes: "Axes") -> None:
        def heights(values: Array, total: int) -> Array:
            return np.asarray(100 * np.histogram(values, edges)[0] / max(total, 1))

        axes.stairs(
            heights(observed, len(observed)), edges, fill=True, color=GREY, alpha=0.4, label="Observed"
        )
        middles = (edges[1:] + edges[:-1]) / 2
        for i, name in enumerate(names if len(names) > 1 else ()):
            axes.plot(
                middles,
                heights(simulated[state == i], len(simulated)),
                color=colour(i),
                label=f"State {name}",
            )
        axes.plot(middles, heights(simulated, len(simulated)), "--", color=INK, label="Model, in all")

    return Chart(title, x, "% of contacts", draw)


def distributions(
    model: CohortModel, observed: Records, cohort: Cohort, simulated: Records, clock: Clock
) -> Figure:
    """The waits and marks in the data, and in a simulation of the model, by state."""
    ids = simulated.people.ids[simulated.person]
    state = state_at(cohort.path, ids, simulated.time - 0.5 * simulated.dated).codes
    (seen, _), (drawn, ends), charts = waits(observed), waits(simulated), []
    if len(seen):
        whole = bool(np.all(seen % 1 == 0))
        charts.append(
            _histogram(
                "Waits between contacts",
                clock.units.capitalize(),
                seen,
                drawn,
                state[ends],
                model.states,
                whole,
            )
        )
    numeric = [name for name, mark in model.marks.items() if mark.family not in ("categorical", "bernoulli")]
    for name in numeric[:MOST_MARKS]:
        mark, seen, drawn = model.marks[name], observed.marks[name].y, simulated.marks[name].y
        shown, kept = (y > 0 if mark.zero else ~np.isnan(y) for y in (seen, drawn))
        title = f"{name}, where above zero" if mark.zero else name
        x = f"{name} per contact{' day' * observed.dated}"
        if shown.any():
            charts.append(
                _histogram(
                    title, x, seen[shown], drawn[kept], state[kept], model.states, mark.family in COUNTS
                )
            )
    return Figure(
        "The data (bars) and a simulation of the fitted model (lines). The top 3% are off the scale.", charts
    )


def residual_figure(residuals: pd.DataFrame) -> Figure:
    """Normal quantile plots."""

    def draw(axes: "Axes") -> None:
        axes.axline((0, 0), slope=1, color=GREY, linewidth=1)
        for name in residuals.columns[3:]:
            if len(values := residuals[name].dropna()):
                reach = -special.ndtri(np.clip(5 / len(values), 0.001, 0.25))
                z = np.linspace(-reach, reach, 41)
                axes.plot(z, np.quantile(values, special.ndtr(z)), "o-", markersize=2.5, label=name)

    caption = "Each value is forecast from the history before it. A right model's points follow the line."
    return Figure(caption, [Chart("Pseudo-residuals", "Standard normal quantile", "Residual quantile", draw)])


def share_curve(
    model: CohortModel,
    truth: CohortModel,
    covariates: Mapping[str, float | str],
    name: str,
    span: tuple[float, float],
) -> Chart:
    """The long-run share of time in the first state, along one covariate."""
    values, state = np.linspace(*span, 13), model.states[0]

    def shares(model: CohortModel) -> pd.Series:
        return pd.Series([model.time_shares(**{**covariates, name: value})[state] for value in values])

    def draw(axes: "Axes") -> None:
        band = 100 * model.intervals(shares, "logit")
        axes.fill_between(values, band["low"], band["high"], color=colour(0), alpha=0.2, linewidth=0)
        axes.plot(values, band["estimate"], color=colour(0), label="Fitted, with 95% interval")
        axes.plot(values, 100 * shares(truth), "--", color=INK, label="True")

    return Chart(
        f"Time in state {state}, by {name}", {"age": "Age (years)"}.get(name, name), "% of time", draw
    )


def history(
    model: CohortModel, decoded: pd.DataFrame, observed: Records, path: pd.DataFrame, clock: Clock
) -> Figure:
    """One simulated person's contacts, coloured by decoded state, over their true stays in one state."""
    counts = np.bincount(observed.person)
    person = np.argsort(counts, kind="stable")[len(counts) - np.count_nonzero(counts) // 2 - 1]
    mine = np.flatnonzero(observed.person == person)[:120]
    time, state = observed.time[mine] / clock.length, decoded["state"].to_numpy()[mine]
    stays = path[(path["id"] == observed.people.ids[person]) & (path["state"] == model.states[0])]
    stays = stays[stays["start"] <= observed.time[mine[-1]]]

    def chart(title: str, y: str, heights: Array) -> Chart:
        def draw(axes: "Axes") -> None:
            for number, (start, end) in enumerate(stays[["start", "end"]].to_numpy() / clock.length):
                label = None if number else f"Truly {model.states[0]}"
                axes.axvspan(start, min(end, time[-1]), color=colour(0), alpha=0.12, linewidth=0, label=label)
            for i, name in enumerate(model.states):
                axes.plot(
                    time[state == name],
                    heights[state == name],
                    "o",
                    color=colour(i),
                    markersize=3,
                    label=f"Decoded {name}",
                )
            axes.set_ymargin(0.05)

        return Chart(title, f"Time ({Clock(clock.period).units})", y, draw)

    charts = [chart("Contacts so far", "Contacts", np.arange(1, len(mine) + 1))]
    charts += [
        chart(f"{name} at each contact", name, values.y[mine])
        for name, values in observed.marks.items()
        if not values.levels
    ]
    return Figure("The first contacts of a simulated person with a typical number of them.", charts[:2])
