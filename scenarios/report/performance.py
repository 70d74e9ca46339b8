"""Charts and tables of how methods performed."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from scenarios.checks.performance import monte_carlo_interval, ranked_intervals
from scenarios.report.charts import GREY, Axis, Chart, Line, Mark, Points, Rule, Text
from scenarios.report.numbers import number, with_mcse
from scenarios.report.outcome import Grid
from sim.core.spec import Array

ZIP_LINES = 150
MOST_TICKS = 8
LOG_RATIO = 8
"""A factor's axis is logarithmic once its highest level is this many times its lowest."""
MOST_CAUSES = 20
LABELS = {
    "mean": "Mean estimate",
    "bias": "Bias",
    "relative_bias": "Relative bias",
    "standardised_bias": "Bias, in empirical SEs",
    "empirical_se": "Empirical SE",
    "model_se": "Model SE",
    "model_se_error": "Error in model SE",
    "mse": "MSE",
    "coverage": "Coverage",
    "bias_eliminated_coverage": "Coverage without the bias",
    "interval_width": "Interval width",
    "power": "Power",
    "rejection_rate": "Rejected",
    "relative_precision": "Gain in precision",
    "failure_rate": "Failed",
    "no_interval_rate": "No interval",
}
SHARES = set(LABELS) - {
    "mean",
    "bias",
    "standardised_bias",
    "empirical_se",
    "model_se",
    "mse",
    "interval_width",
}


def _points(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """One measure's rows, with the ends of their error bars. Shares become percentages."""
    points = monte_carlo_interval(rows, measure)
    if measure in SHARES:
        points[["estimate", "low", "high"]] *= 100
    return points


def _axis_label(measure: str) -> str:
    return f"{LABELS[measure]} (%)" if measure in SHARES else LABELS[measure]


def _ideal(measure: str, level: float) -> float | None:
    if "coverage" in measure:
        return 100 * level
    return 0 if "bias" in measure else None


def _segments(start: Array, end: Array, y: Array) -> tuple[Array, Array]:
    """Horizontal segments, as the x and y of one line that is broken between them."""
    return np.column_stack([start, end, np.full(len(y), np.nan)]).ravel(), np.repeat(y, 3)


def lollipop_chart(
    rows: pd.DataFrame, measure: str, down: Sequence[str], title: str, level: float = 0.95
) -> Chart:
    """A measure's distance from its ideal, with its 95% Monte Carlo interval, for each value of `down`."""
    points = _points(rows, measure)
    points["y"] = np.arange(len(points))
    points["series"] = pd.factorize(points["method"])[0] if "method" in points else 0
    marks: list[Mark] = []
    ideal = _ideal(measure, level)
    if ideal is not None:
        sticks = _segments(np.full(len(points), ideal), points["estimate"], points["y"].to_numpy())
        marks += [Rule(x=ideal), Line(*sticks, colour=GREY, width=0.7)]
    for series, part in points.groupby("series"):
        ends = {"low": part["low"], "high": part["high"]}
        marks.append(Points(part["estimate"], part["y"], **ends, bars="x", colour=series, symbol=series))

    names = [textwrap.fill(", ".join(map(str, row)), 28) for row in points[list(down)].to_numpy()]
    rows_axis = Axis(limits=(len(names) - 0.4, -0.6), ticks=dict(enumerate(names)), grid=False)
    extra_lines = max((name.count("\n") for name in names), default=0)
    height = 1 + (0.2 + 0.12 * extra_lines) * max(len(names), 3)
    return Chart(title, _axis_label(measure), rows_axis, marks, height=height)


def _factor_axis(factor: str, levels: pd.Series) -> tuple[Array, Axis]:
    """Where each level stands, and the axis: numbers by their size, and names in order."""
    if levels.dtype.kind not in "iuf":
        positions, names = pd.factorize(levels)
        labels = [textwrap.fill(str(name), 14) for name in names]
        return positions, Axis(factor, ticks=dict(enumerate(labels)))
    ticks = {level: number(level, ",.10g") for level in levels.unique()}
    log = bool(0 < LOG_RATIO * levels.min() <= levels.max())
    return levels.to_numpy(), Axis(factor, log=log, ticks=ticks if len(ticks) <= MOST_TICKS else None)


def trend_chart(rows: pd.DataFrame, measure: str, along: str, title: str, level: float = 0.95) -> Chart:
    """A measure over one factor of the grid, a line per method, with 95% Monte Carlo intervals."""
    points = _points(rows, measure)
    positions, axis = _factor_axis(along, points[along].infer_objects())
    lines = points[["method", "estimate", "low", "high"]].assign(x=positions).groupby("method", sort=False)
    ideal = _ideal(measure, level)
    marks: list[Mark] = [] if ideal is None else [Rule(y=ideal)]
    for series, (method, unsorted) in enumerate(lines):
        line = unsorted.sort_values("x")
        marks.append(
            Points(
                line["x"],
                line["estimate"],
                low=line["low"],
                high=line["high"],
                joined=True,
                symbol=series,
                colour=series,
                label=str(method),
            )
        )
    return Chart(title, axis, _axis_label(measure), marks, height=2.8 + 0.17 * lines.ngroups, legend="above")


def nested_loop_chart(
    rows: pd.DataFrame, measure: str, factors: Sequence[str], title: str, level: float = 0.95
) -> Chart:
    """A measure at every setting in turn, above steps that show the factors (Rücker and Schwarzer 2014)."""
    points = _points(rows, measure)
    codes = pd.DataFrame({factor: pd.factorize(points[factor])[0] for factor in factors}, points.index)
    position = codes.groupby(list(factors)).ngroup()
    edges = np.arange(position.max() + 2)

    def steps(values: pd.Series) -> Array:
        """A value for each setting, and the last again to end its step."""
        each = values.groupby(position).first().reindex(edges[:-1]).to_numpy(float)
        return np.append(each, each[-1])

    ideal = _ideal(measure, level)
    marks: list[Mark] = [] if ideal is None else [Rule(y=ideal)]
    methods = points.groupby("method", sort=False)["estimate"]
    for series, (method, values) in enumerate(methods):
        marks.append(Line(edges, steps(values), steps=True, width=1.2, colour=series, label=str(method)))

    shown = np.append(points["estimate"].dropna(), [] if ideal is None else ideal)
    lowest, highest = (shown.min(), shown.max()) if len(shown) else (0, 0)
    band = 0.2 * (highest - lowest or 1)
    for depth, factor in enumerate(factors, 1):
        floor = lowest - band * depth
        heights = floor + 0.35 * band * steps(codes[factor]) / max(codes[factor].max(), 1)
        names = textwrap.shorten(f"{factor}: {', '.join(map(str, points[factor].unique()))}", 120)
        marks += [
            Line(edges, heights, steps=True, width=0.8, colour=GREY),
            Text(0, floor + 0.6 * band, names, align="left"),
        ]
    y = Axis(
        _axis_label(measure), ticks={tick: number(tick, ".3g") for tick in _round_ticks(lowest, highest)}
    )
    x = Axis("Settings", ticks={}, grid=False)
    return Chart(title, x, y, marks, height=2.6 + 0.4 * len(factors), legend="above", wide=True)


def _round_ticks(lowest: float, highest: float) -> Array:
    """A few round numbers within a range."""
    if lowest == highest:
        return np.array([lowest])
    power = 10 ** np.floor(np.log10((highest - lowest) / 6))
    step = next(power * size for size in (1, 2, 5, 10) if (highest - lowest) / (power * size) <= 6)
    return np.asarray(step * np.arange(np.ceil(lowest / step), np.floor(highest / step) + 1))


def zip_chart(estimates: pd.DataFrame, title: str, level: float = 0.95) -> Chart:
    """One method's intervals for one estimand, ranked by how far each is from covering the truth."""
    intervals = ranked_intervals(estimates, ZIP_LINES)
    ends = intervals[["low", "high"]].to_numpy().ravel()
    # A few very wide intervals are cut off, or the rest could not be seen.
    reach = 1.15 * np.quantile(np.abs([0, *ends[np.isfinite(ends)]]), 0.98) or 1
    marks: list[Mark] = []
    for series, (covers, label) in enumerate([(True, "Covers the truth"), (False, "Misses it")]):
        part = intervals[intervals["covers"] == covers]
        low, high = part[["low", "high"]].clip(-reach, reach).to_numpy().T
        marks.append(
            Line(*_segments(low, high, part["centile"].to_numpy()), colour=series, width=0.8, label=label)
        )
    marks += [Rule(x=0), Rule(y=100 * level, dash="dashed")]
    x = Axis("Interval, less the truth", limits=(-reach, reach))
    y = Axis("Rank of the error (centile)", limits=(0, 100))
    return Chart(title, x, y, marks, legend="above")


def performance_grid(
    caption: str, rows: pd.DataFrame, keys: Sequence[str], measures: Sequence[str], folded: bool = False
) -> Grid:
    """A row for each value of `keys`, and a column for each of `measures` that has something to show."""
    table = rows.drop_duplicates(list(keys)).set_index(list(keys))[["truth"]].dropna(axis=1, how="all")
    for measure in measures:
        found = rows[rows["measure"] == measure].set_index(list(keys))
        is_a_fault = measure in ("failure_rate", "no_interval_rate")
        worth_showing = found["estimate"] > 0 if is_a_fault else found["estimate"].notna()
        if worth_showing.any():
            pairs = zip(found["estimate"], found["mcse"], strict=True)
            cells = [with_mcse(value, mcse, share=measure in SHARES) for value, mcse in pairs]
            label = LABELS.get(measure, measure)
            table[f"{label} (measure)" if label in keys else label] = pd.Series(cells, found.index)
    shown = table.reset_index().rename(columns={key: key.title() for key in ("estimand", "method", "truth")})
    return Grid(f"{caption} Monte Carlo errors are in brackets.", shown, folded=folded)


def failure_grid(failures: pd.DataFrame, keys: Sequence[str]) -> Grid:
    """The commonest causes of failure, each with a replication to rerun."""
    causes = failures.groupby([*keys, "cause"], sort=False)["replication"].agg(["size", "first"])
    table = causes.sort_values("size", ascending=False, kind="stable").head(MOST_CAUSES).reset_index()
    names = {
        "part": "Part",
        "method": "Method",
        "cause": "Cause",
        "size": "Replications",
        "first": "First in",
    }
    caption = "Why fits failed. To see one alone: truthbed rerun SCENARIO NUMBER --part NAME."
    return Grid(caption, table.rename(columns=names), {"First in": "d"})
