"""Figures for a reader of a joint fit: hazard ratios, a window for scoring, and residuals in bins."""

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit
from estimators.evaluation.survival import kaplan_meier
from estimators.joint.data import JointData
from sim.core.spec import Array
from sim.core.uncertainty import interval_table
from sim.models.joint.model import JointModel
from sim.models.joint.shapes import TIME

BINS = 10


def hazard_ratios(fit: Fit[JointModel]) -> pd.DataFrame:
    """Each association as a hazard ratio, for a round `step` in the marker that makes it easy to read."""
    table = fit.table()
    rows = {}
    for name, joins in fit.model.associations().items():
        row = table.loc[name]
        step = 10 ** np.floor(np.log10(2 / np.nanmax([abs(row["estimate"]), 2 * row["se"], 1e-12])))
        family = fit.model.all_markers[joins.marker].family
        if family != "normal" and joins.kind == "value":
            step = min(step, 1)  # A larger step in a logarithm is outside any data.
        rows[name] = (*joins, family, step, *np.exp(step * row[["estimate", "low", "high"]]))
    columns = ["cause", "marker", "kind", "family", "step", "estimate", "low", "high"]
    return pd.DataFrame(rows.values(), list(rows), columns)


def default_window(
    start: float, end: float, landmark: float | None, horizon: float | None
) -> tuple[float, float]:
    """A landmark and a horizon: those given, or round times in the middle of a follow-up."""
    digits = -int(np.floor(np.log10((end - start) / 5)))
    if landmark is None:
        lead_in = 0.6 * (horizon - start) if horizon else 0.35 * (end - start)
        landmark = round(start + lead_in, digits)
    if landmark > 0.7 * end:
        digits += 1
    return landmark, horizon or round(landmark + 0.4 * (end - landmark), digits)


def window_in(data: JointData, landmark: float | None, horizon: float | None) -> tuple[float, float]:
    """`default_window`, within the time for which a tenth of these people were still followed."""
    entry = data.people.entry
    return default_window(entry.min(), np.quantile(data.exit[data.exit > entry], 0.9), landmark, horizon)


def _bins(values: Array) -> Array:
    """Each value's bin, of about equal numbers. Equal values share a bin."""
    return np.searchsorted(np.quantile(values, np.linspace(0, 1, BINS + 1)[1:-1]), values)


def residuals_by_time(residuals: pd.DataFrame) -> pd.DataFrame:
    """For one marker's residuals, in bins of time: the mean with its interval, the `sd`, and the `people`."""
    bins = residuals.groupby(_bins(residuals[TIME].to_numpy()))
    values = bins["quantile_residual"]
    table = interval_table(values.mean(), values.sem().to_numpy(), "identity")
    return table.assign(time=bins[TIME].mean(), sd=values.std(), people=bins["id"].nunique())


def residual_quantiles(residuals: pd.DataFrame) -> pd.DataFrame:
    """A normal quantile plot of one marker's residuals, as the means of `expected` and `observed` in bins."""
    ordered = residuals.sort_values("quantile_residual")
    expected = special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    table = pd.DataFrame(
        {"id": ordered["id"], "expected": expected, "observed": ordered["quantile_residual"]}
    )
    bins = table.groupby(np.clip(np.round(2 * expected), -5, 5))
    return bins[["expected", "observed"]].mean().assign(people=bins["id"].nunique())


def cox_snell_curve(residuals: pd.DataFrame) -> pd.DataFrame:
    """The cumulative hazard of one cause's Cox-Snell residuals, which should equal `expected`."""
    values = residuals["cox_snell"].to_numpy()
    had_event = residuals["event"].to_numpy() == 1
    if not had_event.any():
        return pd.DataFrame(columns=["expected", "estimate", "se", "low", "high", "people"])
    expected = np.linspace(0, np.quantile(values[had_event], 0.9), BINS + 1)[1:]
    risk, se = kaplan_meier(values, had_event, expected)
    with np.errstate(all="ignore"):
        table = interval_table(pd.Series(-np.log1p(-risk)), se / (1 - risk), "log")
    return table.assign(expected=expected, people=np.sum(values >= expected[:, None], axis=1))
