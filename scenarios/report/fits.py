"""The part of a report that every likelihood fit has."""

from typing import Any

from estimators.core.fit import Fit
from scenarios.report.outcome import Grid, Section


def fit_section(fit: Fit[Any], folded: bool = False) -> Section:
    """The estimates, and what a reader should know of them."""
    table = fit.table().reset_index().set_axis(["Parameter", "Estimate", "SE", "95% from", "to"], axis=1)
    heading = f"{fit.title}: {fit.heading()}."
    return Section("The fitted model", [heading, *fit.remarks(), Grid("Parameters", table, folded=folded)])
