"""The charts of a capacity report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scenarios.kinds.capacity.experiment import Result
from scenarios.kinds.capacity.questions import describe
from scenarios.kinds.capacity.search import Search
from scenarios.kinds.capacity.tally import Block
from scenarios.report.outcome import Chart
from scenarios.report.style import GREY, INK, colour
from sim.wards.plan import Plan

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _axis(measure: str) -> tuple[str, float]:
    """A measure's label with its unit, and the factor to that unit."""
    label, unit, _ = describe(measure)
    return label + {"share": " (%)", "days": " (days)"}.get(unit, ""), 100 if unit == "share" else 1


def _whole_numbers(axes: "Axes") -> None:
    axes.locator_params(axis="x", integer=True)


def trade_off(search: Search, curve: pd.DataFrame) -> Chart:
    label, factor = _axis(search.goal.measure)

    def draw(axes: "Axes") -> None:
        if curve["parameter_se"].notna().any():
            ends = curve[["overall_low", "overall_high"]].to_numpy().T * factor
            axes.fill_between(
                curve["beds"], *ends, alpha=0.15, lw=0, label="With the fitted stay's uncertainty"
            )
        reach = np.abs(curve[["low", "high"]].to_numpy().T - curve["estimate"].to_numpy()) * factor
        axes.errorbar(
            curve["beds"], curve["estimate"] * factor, reach, marker="o", color=colour(0), label="Simulated"
        )
        axes.axhline(search.goal.level * factor, color=colour(1), ls="--", label="Goal")
        if search.beds is not None:
            axes.plot(
                search.beds, search.at(search.beds).estimate * factor, "o", ms=11, mfc="none", color=INK
            )
        _whole_numbers(axes)

    return Chart(search.ward, "Beds", label, draw)


def occupancy(result: Result, u: int) -> Chart:
    plan, mean = result.run.plan, result.summary.plain

    def draw(axes: "Axes") -> None:
        used = mean(result.sums.row(Block.ALL_OCCUPANCY, u)).value
        levels = np.flatnonzero(used > 1e-4)
        axes.bar(levels, 100 * used[levels], width=0.85, label="In use")
        if len(wanted := mean(result.sums.row(Block.DEMAND, u)).value) > 1:
            levels = np.flatnonzero(wanted > 5e-4)
            axes.plot(
                levels, 100 * wanted[levels], ".-", color=colour(1), label="Wanted, were beds unlimited"
            )
        axes.set_ylim(top=1.25 * axes.get_ylim()[1])
        axes.legend(loc="upper left")
        _whole_numbers(axes)

    return Chart(plan.units[u], "Beds", "Share of the time (%)", draw)


def _day_label(plan: Plan) -> str:
    return f"Days from {start.day} {start:%B %Y}" if (start := plan.network.start) else "Day"


def fan(title: str, plan: Plan, days: pd.DataFrame, everything: pd.DataFrame) -> Chart:
    """One what-if's `days`, on axes that would hold the ward's `everything`."""

    def draw(axes: "Axes") -> None:
        for low, high, alpha, label in (
            ("p05", "p95", 0.18, "9 runs in 10"),
            ("p25", "p75", 0.35, "Half of runs"),
        ):
            axes.fill_between(
                days["day"], days[low], days[high], color=colour(0), alpha=alpha, lw=0, label=label
            )
        axes.plot(days["day"], days["occupancy"], color=colour(0), label="Mean")
        if np.isfinite(days["beds"]).all():
            axes.step(days["day"], days["beds"], where="post", color=colour(1), ls="--", label="Beds open")
        low, high = everything["p05"].min(), everything[["p95", "beds"]].replace(np.inf, 0).max(axis=None)
        axes.set_ylim(max(low - 0.35 * (high - low), 0), high + 0.05 * (high - low) + 0.5)
        axes.legend(ncols=2, loc="lower center")

    return Chart(title, _day_label(plan), "Beds in use at midnight", draw)


def queues(ward: str, plan: Plan, days: pd.DataFrame) -> Chart:
    def draw(axes: "Axes") -> None:
        lines = [
            axes.plot(own["day"], own["queue"], ls=("-", "--", ":", "-.")[i % 4])[0]
            for i, (_, own) in enumerate(days.groupby("what_if", sort=False))
        ]
        axes.legend(lines, days["what_if"].unique())

    return Chart(f"Waiting for {ward}", _day_label(plan), "Mean people waiting at midnight", draw)


def compared(ward: str, measure: str, rows: pd.DataFrame) -> Chart:
    """One measure in each what-if."""
    label, factor = _axis(measure)

    def draw(axes: "Axes") -> None:
        places, values = -np.arange(len(rows)), rows["estimate"].to_numpy() * factor
        reach = np.abs(rows[["low", "high"]].to_numpy().T * factor - values)
        axes.barh(places, values, 0.6, xerr=reach, color=[GREY, *[colour(0)] * (len(rows) - 1)], ecolor=INK)
        axes.set_yticks(
            places, [name if len(name) < 28 else f"{name[:12]}…{name[-14:]}" for name in rows["what_if"]]
        )
        axes.grid(False, axis="y")

    return Chart(ward, label, "", draw, height=1.1 + 0.3 * len(rows))


def swept(ward: str, measure: str, key: str, values: list[float], rows: pd.DataFrame) -> Chart:
    label, factor = _axis(measure)

    def draw(axes: "Axes") -> None:
        order = np.argsort(values)
        x, (middle, low, high) = (
            np.take(values, order),
            rows[["estimate", "low", "high"]].to_numpy()[order].T * factor,
        )
        axes.fill_between(x, low, high, alpha=0.2, lw=0)
        axes.plot(x, middle, "o-")

    return Chart(ward, key, label, draw)


def delays(ward: str, rows: pd.DataFrame, given: dict[int, float]) -> Chart:
    def draw(axes: "Axes") -> None:
        beds = rows["beds"]
        if rows["erlang_c"].notna().any():
            axes.plot(beds, 100 * rows["erlang_c"], ":", color=colour(2), label="Would wait (Erlang C)")
        axes.plot(beds, 100 * rows["p_demand_full"], "s--", color=colour(1), label="Demand fills the beds")
        axes.plot(beds, 100 * rows["p_delay"], "o-", color=colour(0), label="Delay, as a loss")
        if given:
            axes.plot(list(given), 100 * np.array(list(given.values())), "x", ms=8, color=INK, label="Given")
        _whole_numbers(axes)

    return Chart(ward, "Beds", "Chance (%)", draw)


def pathway(plan: Plan) -> Chart:
    """Each place, in a column for its distance from the door, with an arrow for each route."""
    network = plan.network
    routes = {("arrivals", 0, to) for source in network.arrivals.values() for to, p in source.to.items() if p}
    routes |= {(plan.wards[w], 1, to) for (_, w), care in plan.cares.items() for to in care.destinations()}
    spills = {(plan.wards[w], to) for (_, w), care in plan.cares.items() for to in care.overflow or ()}
    spills |= {(ward, name) for name, pool in network.pools.items() for ward in pool.wards}
    depth = dict.fromkeys(plan.wards, 1)
    for start, inside, to in sorted(
        routes, key=lambda route: plan.places.index(route[0]) if route[1] else -1
    ):
        if inside and to in depth and plan.wards.index(to) > plan.wards.index(start):
            depth[to] = max(depth[to], depth[start] + 1)
    last = max(depth.values()) + 1
    depth |= dict.fromkeys(network.pools, 1) | {to: last for _, _, to in sorted(routes) if to not in depth}
    columns = [[name for name in depth if depth[name] == d] for d in range(last + 1)]
    # Neighbouring columns are staggered, so that an arrow past one does not run through its box.
    at = {
        name: (d, -(i + 0.5 + 0.3 * (d % 2)) / len(c))
        for d, c in enumerate(columns)
        for i, name in enumerate(c)
    }
    beds = {name: unit.beds for name, unit in (*network.wards.items(), *network.pools.items())}

    def draw(axes: "Axes") -> None:
        def box(text: str, xy: tuple[float, float], fill: str) -> object:
            style = {"boxstyle": "round,pad=0.4", "fc": fill, "ec": GREY}
            return axes.text(*xy, text, ha="center", va="center", bbox=style).get_bbox_patch()

        door, boxes = box("arrivals", (0, -0.5), "white"), {}
        for name, xy in at.items():
            boxes[name] = box(
                *((f"{name}\n{beds[name]} beds", xy, "#dcecf7") if name in beds else (name, xy, "white"))
            )
        arrows = [(start if inside else None, to, "-") for start, inside, to in sorted(routes) if start != to]
        for start, to, line in [*arrows, *((start, to, "--") for start, to in sorted(spills))]:
            style = {"arrowstyle": "-|>", "color": GREY, "ls": line, "patchA": boxes.get(start or "", door)}
            axes.annotate(
                "", at[to], at.get(start or "", (0, -0.5)), arrowprops=style | {"patchB": boxes[to]}, zorder=4
            )
        axes.set(xlim=(-0.4, last + 0.4), ylim=(-1.05, 0))
        axes.set_axis_off()

    return Chart("", "", "", draw, height=1.0 + 0.65 * max(map(len, columns)))
