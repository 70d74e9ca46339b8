"""The sections, answers and key figures of claims reports."""

from typing import Any

import pandas as pd

from estimators.mmmpp.records import Records
from scenarios.checks.claims_fit import REPLICATIONS, GoodnessOfFit
from scenarios.checks.claims_recovery import DecodingAccuracy, typical_history
from scenarios.kinds.claims import charts, tables
from scenarios.kinds.claims.tables import RatePeriods, prose
from scenarios.report import numbers
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section
from scenarios.report.prose import counted
from sim.core.clock import Clock
from sim.models.claims.cohort import CohortModel

MOST_KEY_STATES = 3


def _state_rows(summary: pd.DataFrame) -> list[dict[str, Any]]:
    """Each state's `name`, `contacts` and `share`, from a `state_summary`."""
    estimates = summary["estimate"]
    return [
        {"name": state, "contacts": contacts, "share": estimates["share", state]}
        for state, contacts in estimates["contacts"].items()
    ]


def fitted_answer(summary: pd.DataFrame, clock: Clock) -> str:
    """What a fit to a user's claims found."""
    return prose("fitted_answer", states=_state_rows(summary), period=RatePeriods.of(clock).rates_name)


def fitted_key_figures(summary: pd.DataFrame, observed: Records, clock: Clock) -> list[KeyFigure]:
    """The size of the data, and the first states."""
    contacts = counted(len(observed.time), "contact day" if observed.dated else "contact")
    figures = [KeyFigure("People", numbers.number(len(observed.people)), f"with {contacts}")]
    for state in _state_rows(summary)[:MOST_KEY_STATES]:
        detail = prose("state_detail", state=state, period=RatePeriods.of(clock).rates_name)
        figures.append(KeyFigure(f"State {state['name']}", numbers.number(state["contacts"]), detail))
    return figures


def fitted_states_section(
    summary: pd.DataFrame, groups: pd.DataFrame | None, compared: pd.DataFrame, clock: Clock
) -> Section:
    """The states of a fit to a user's claims, and how their number was chosen."""
    blocks: list[str | Grid] = [
        prose("about_states"),
        tables.state_grid(prose("fitted_states_caption"), summary, clock),
    ]
    if groups is not None:
        blocks.append(tables.group_grid(prose("fitted_groups_caption"), groups, clock))
    if len(compared) > 1:
        blocks.append(tables.candidates_grid(compared))
    return Section("The hidden states", blocks)


def goodness_section(goodness: GoodnessOfFit, model: CohortModel, clock: Clock) -> Section:
    """The data beside simulations of the fitted model, and its residuals."""
    histograms = [charts.histogram_chart(histogram, model, clock) for histogram in goodness.histograms]
    blocks: list[str | Figure | Grid] = [
        prose("goodness_summary", goodness=goodness, replications=REPLICATIONS),
        tables.comparison_grid(goodness, clock),
        Figure(prose("histograms_caption"), histograms),
        Figure(prose("residuals_caption"), [charts.residual_chart(goodness.residuals)]),
    ]
    return Section("Does the model fit?", blocks)


def decoding_section(
    accuracy: DecodingAccuracy, decoded: pd.DataFrame, path: pd.DataFrame, model: CohortModel, clock: Clock
) -> Section:
    """How well a simulated cohort's states are found. `decoded` also has each mark, as `mark.NAME`."""
    history = charts.history_charts(typical_history(decoded), path, model, clock)
    blocks: list[str | Figure | Grid] = [
        prose("about_decoding"),
        tables.accuracy_grid(accuracy.shares),
        Figure(prose("history_caption"), history),
    ]
    return Section("Finding the hidden states", blocks)
