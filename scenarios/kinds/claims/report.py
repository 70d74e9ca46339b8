"""The sections, answers and key figures of claims reports."""

from typing import Any

import pandas as pd

from estimators.core.fit import Fit
from estimators.mmmpp.records import ContactRecords
from scenarios.checks.claims_fit import REPLICATIONS, GoodnessOfFit
from scenarios.checks.claims_recovery import DecodingAccuracy, mean_coverage, typical_history
from scenarios.kinds.claims import charts, tables
from scenarios.kinds.claims.tables import RatePeriods, prose
from scenarios.report import numbers
from scenarios.report.outcome import Figure, Grid, KeyFigure, Section
from scenarios.report.prose import counted
from sim.core.clock import Clock
from sim.models.claims.cohort import CohortModel
from sim.models.claims.summaries import lasting_groups, level_summary

MOST_KEY_STATES = 3


def _state_rows(summary: pd.DataFrame) -> list[dict[str, Any]]:
    """Each state's `name`, `contacts` and `share`, from a `state_summary`."""
    estimates = summary["estimate"]
    return [
        {"name": state, "contacts": contacts, "share": estimates["share", state]}
        for state, contacts in estimates["contacts"].items()
    ]


def fitted_answer(fit: Fit[CohortModel], summary: pd.DataFrame, clock: Clock) -> str:
    """What a fit to a user's claims found."""
    model = fit.model
    return prose(
        "fitted_answer",
        states=_state_rows(summary),
        period=RatePeriods.of(clock).rates_name,
        groups=lasting_groups(model, model.follow_up or 1),
        frailty=model.frailty,
        calendar=model.calendar,
        passed_over=fit.tables["states"]["objection"].any(),
    )


def fitted_key_figures(
    model: CohortModel, summary: pd.DataFrame, observed: ContactRecords, clock: Clock
) -> list[KeyFigure]:
    """The size of the data, the first states, and the frailty."""
    contacts = counted(len(observed.time), "contact day" if observed.dated else "contact")
    figures = [KeyFigure("People", numbers.number(len(observed.people)), f"with {contacts}")]
    for state in _state_rows(summary)[:MOST_KEY_STATES]:
        detail = prose("state_detail", state=state, period=RatePeriods.of(clock).rates_name)
        label = f"State {state['name']}" if len(model.states) > 1 else "Mean rate"
        figures.append(KeyFigure(label, numbers.number(state["contacts"]), detail))
    if model.frailty:
        figures.append(KeyFigure("Frailty", numbers.number(model.frailty.variance), prose("frailty_detail")))
    return figures


def recovery_key_figures(
    performance: pd.DataFrame, replications: int, accuracy: float, observed: ContactRecords
) -> list[KeyFigure]:
    """How well a simulated cohort's parameters and states were found."""
    size = f"of {counted(len(observed.time), 'contact')} of {counted(len(observed.people), 'person')}"
    parameters = numbers.number(performance["estimand"].nunique())
    return [
        KeyFigure("Parameters", parameters, f"refitted {counted(replications, 'time')}"),
        KeyFigure("Mean coverage", numbers.percent(mean_coverage(performance)), "of 95% intervals"),
        KeyFigure("States decoded", numbers.percent(accuracy), size),
    ]


def fitted_states_section(
    fit: Fit[CohortModel], summary: pd.DataFrame, groups: pd.DataFrame | None, clock: Clock
) -> Section:
    """The states of a fit to a user's claims, and how their number was chosen."""
    model = fit.model
    blocks: list[str | Grid] = [
        prose("about_states", count=len(model.states), groups=lasting_groups(model, model.follow_up or 1)),
        tables.state_grid(
            prose("fitted_states_caption", frailty=model.frailty, count=len(model.states)), summary, clock
        ),
    ]
    if groups is not None:
        blocks.append(tables.group_grid(prose("fitted_groups_caption"), groups, clock))
    if len(fit.tables["states"]) > 1:
        blocks.append(tables.candidates_grid(fit.tables["states"]))
    if "held_out" in fit.tables:
        blocks.append(prose("held_out", gain=fit.tables["held_out"].iloc[0]))
    return Section("The hidden states", blocks)


def people_and_calendar_sections(fit: Fit[CohortModel]) -> list[Section]:
    """On frailty and on the calendar, for a model that has them."""
    model = fit.model
    sections = []
    if model.frailty:
        grid = tables.level_grid(level_summary(model))
        sections.append(Section("How people differ", [prose("about_frailty"), grid]))
    if model.calendar:
        estimates = fit.table()
        blocks: list[str | Figure] = []
        panels = charts.calendar_charts(estimates)
        if panels:
            blocks.append(Figure(prose("calendar_caption"), panels))
        if model.calendar.holidays:
            blocks.append(prose("holiday", factor=estimates.loc["holiday"]))
        sections.append(Section("The calendar", blocks))
    return sections


def goodness_section(goodness: GoodnessOfFit, model: CohortModel, clock: Clock) -> Section:
    """The data beside simulations of the fitted model, and its residuals."""
    histograms = [charts.histogram_chart(histogram, model, clock) for histogram in goodness.histograms]
    histograms += charts.week_charts(goodness)
    blocks: list[str | Figure | Grid] = [
        prose("goodness_summary", goodness=goodness, replications=REPLICATIONS),
        *tables.comparison_grids(goodness, clock),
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
