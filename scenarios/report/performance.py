"""Charts and tables of how methods performed."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scenarios.report.outcome import Chart, Grid
from scenarios.report.style import GREY, INK, colour
from sim.core.spec import Array
from sim.core.uncertainty import Z, wilson

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MARKERS = "osD^vPX*"
ZIP_LINES = 150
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
    "power": "Power",
    "relative_precision": "Gain in precision",
    "failure_rate": "Failed",
    "no_interval_rate": "No interval",
}
SHARES = set(LABELS) - {"mean", "bias", "standardised_bias", "empirical_se", "model_se", "mse"}


def _scaled(rows: pd.DataFrame, measure: str) -> tuple[pd.DataFrame, str]:
    """One measure's rows with their error bars, shares as percentages; and the label of its axis."""
    mine, scale = rows[rows["measure"] == measure], 100 if measure in SHARES else 1
    values = (mine[["estimate", "mcse"]] * scale).replace([np.inf, -np.inf], np.nan)
    below = above = Z * values["mcse"]
    if "coverage" in measure:
        low, high = wilson(share := mine["estimate"], mine["nsim"])
        below, above = (scale * reach.clip(lower=0) for reach in (share - low, high - share))
    mine = mine.assign(estimate=values["estimate"], below=below, above=above)
    return mine, LABELS[measure] + (" (%)" if measure in SHARES else "")


def _bars(rows: pd.DataFrame) -> Array:
    return np.asarray(rows[["below", "above"]]).T


def _ideal(measure: str, level: float) -> float | None:
    return 100 * level if "coverage" in measure else 0 if "bias" in measure else None


def _legend(axes: "Axes") -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2, handletextpad=0.3)


def lollipop_chart(
    rows: pd.DataFrame, measure: str, down: Sequence[str], title: str, level: float = 0.95
) -> Chart:
    """A measure's distance from its ideal, with its 95% Monte Carlo interval, for each value of `down`."""
    mine, label = _scaled(rows, measure)
    names = [textwrap.fill(", ".join(map(str, row)), 28) for row in mine[list(down)].to_numpy()]
    series = pd.factorize(mine["method"])[0] if "method" in mine else np.zeros(len(mine), int)

    def draw(axes: "Axes") -> None:
        y, ideal = np.arange(len(mine)), _ideal(measure, level)
        if ideal is not None:
            axes.axvline(ideal, color=INK, linewidth=0.8)
            axes.hlines(y, ideal, mine["estimate"], color=GREY, linewidth=0.7)
        for i in np.unique(series):
            part = mine[series == i]
            style = MARKERS[i % len(MARKERS)]
            axes.errorbar(part["estimate"], y[series == i], None, _bars(part), style, color=colour(i))
        axes.set_yticks(y, names, fontsize=8)
        axes.set_ylim(len(mine) - 0.4, -0.6)
        axes.grid(False, axis="y")

    lines = max((name.count("\n") for name in names), default=0)
    return Chart(title, label, "", draw, height=1 + (0.2 + 0.12 * lines) * max(len(names), 3))


def trend_chart(rows: pd.DataFrame, measure: str, along: str, title: str, level: float = 0.95) -> Chart:
    """A measure over one factor of the grid, a line per method, with 95% Monte Carlo intervals."""
    mine, label = _scaled(rows, measure)
    values = mine[along].infer_objects()
    numeric = values.dtype.kind in "iuf"
    mine = mine.assign(x=values if numeric else pd.factorize(values)[0])

    def draw(axes: "Axes") -> None:
        if (ideal := _ideal(measure, level)) is not None:
            axes.axhline(ideal, color=INK, linewidth=0.8)
        for i, (method, part) in enumerate(mine.groupby("method", sort=False)):
            part, style = part.sort_values("x"), MARKERS[i % len(MARKERS)] + "-"
            axes.errorbar(
                part["x"], part["estimate"], _bars(part), fmt=style, color=colour(i), label=str(method)
            )
        if numeric and 0 < 8 * values.min() <= values.max():
            axes.set_xscale("log")
        if not numeric:
            axes.set_xticks(mine["x"].unique(), [textwrap.fill(str(name), 14) for name in values.unique()])
        elif values.nunique() <= 8:
            axes.set_xticks(values.unique())
        _legend(axes)

    return Chart(title, along, label, draw, height=2.8 + 0.17 * mine["method"].nunique())


def zip_chart(estimates: pd.DataFrame, title: str, level: float = 0.95) -> Chart:
    """One method's intervals for one estimand, ranked by how far each is from covering the truth."""
    rows = estimates.dropna(subset=["estimate", "low", "high", "truth"])

    def draw(axes: "Axes") -> None:
        error, low, high = ((rows[name] - rows["truth"]).to_numpy() for name in ("estimate", "low", "high"))
        with np.errstate(all="ignore"):
            order = np.argsort(np.nan_to_num(np.abs(error / np.where(error > 0, error - low, high - error))))
        # Evenly spaced ranks keep the picture, and the file small.
        ranks = np.linspace(0, len(rows) - 1, min(len(rows), ZIP_LINES)).round().astype(int)
        low, high, y = low[order[ranks]], high[order[ranks]], 100 * (ranks + 0.5) / len(rows)
        ends = np.concatenate([low, high])
        reach = 1.15 * np.quantile(np.abs([0, *ends[np.isfinite(ends)]]), 0.98) or 1
        covers = (low <= 0) & (high >= 0)
        for i, (kept, label) in enumerate(((covers, "Covers the truth"), (~covers, "Misses it"))):
            x = np.clip([low[kept], high[kept], np.nan * y[kept]], -reach, reach).T.ravel()
            axes.plot(x, y[kept].repeat(3), color=colour(i), linewidth=0.8, label=label)
        axes.axvline(0, color=INK, linewidth=0.8)
        axes.axhline(100 * level, color=INK, linewidth=0.8, linestyle="--")
        axes.set(xlim=(-reach, reach), ylim=(0, 100))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0.2)

    return Chart(title, "Interval, less the truth", "Rank of the error (centile)", draw)


def with_error(measure: str, value: float, mcse: float) -> str:
    """A value and its Monte Carlo error, to the digits that the error supports."""
    if not np.isfinite(value):
        return "\N{EN DASH}"
    scale, unit = (100, "%") if measure in SHARES else (1, "")
    value, mcse = value * scale, mcse * scale
    if not 0 < mcse < np.inf:
        return f"{value:.4g}{unit}"
    digits = 1 if unit else max(0, 1 - int(np.floor(np.log10(mcse))))
    if digits > 7 or abs(value) > 1e9:
        return f"{value:.3g}{unit} ({mcse:.1e})"
    return f"{value:z,.{digits}f}{unit} ({mcse:,.{digits}f})"


def performance_grid(
    caption: str, rows: pd.DataFrame, keys: Sequence[str], measures: Sequence[str], folded: bool = False
) -> Grid:
    """A row for each value of `keys`, and a column for each of `measures` that has something to show."""
    table = rows.drop_duplicates(list(keys)).set_index(list(keys))[["truth"]].dropna(axis=1, how="all")
    for measure in measures:
        mine = rows[rows["measure"] == measure].set_index(list(keys))
        if (mine["estimate"] > 0 if measure.endswith("_rate") else mine["estimate"].notna()).any():
            cells = [with_error(measure, *pair) for pair in zip(mine["estimate"], mine["mcse"], strict=True)]
            table[LABELS[measure]] = pd.Series(cells, mine.index)
    shown = table.reset_index().rename(columns={key: key.title() for key in ("estimand", "method", "truth")})
    return Grid(f"{caption} Monte Carlo errors are in brackets.", shown, folded=folded)


def failure_grid(failures: pd.DataFrame, keys: Sequence[str]) -> Grid:
    """The commonest causes of failure, each with a replication to rerun."""
    causes = failures.groupby([*keys, "cause"], sort=False)["replication"].agg(["size", "first"])
    table = causes.sort_values("size", ascending=False, kind="stable").head(20).reset_index()
    names = {
        "part": "Part",
        "method": "Method",
        "cause": "Cause",
        "size": "Replications",
        "first": "First in",
    }
    caption = "Why fits failed. To see one alone: truthbed rerun SCENARIO NUMBER --part NAME."
    return Grid(caption, table.rename(columns=names), {"First in": "d"})
