"""Fitting the cohort model to claims."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from estimators.core.formulas import formula_columns
from estimators.core.tables import Table, TableError, is_whole
from estimators.mmmpp.blocks import Marked
from estimators.mmmpp.costs import COST_LEFT_OUT, has_costs, with_cost_marks
from estimators.mmmpp.options import GROUPS, MmmppOptions
from estimators.mmmpp.parameters import Parameters
from estimators.mmmpp.records import Records, read_mark, read_records
from estimators.mmmpp.search import search
from estimators.mmmpp.timeline import Timeline
from sim.core.clock import Clock
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel, Recorded, Ties
from sim.models.population import Population

Formula = str | Sequence[str]
TICK_SAMPLE = 100_000


def fit_mmmpp(
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    states: int | Sequence[int] | Sequence[str] = 2,
    *,
    marks: Mapping[str, Any] | None = None,
    transitions: Formula = "1",
    rates: Formula = "1",
    death: Formula | Literal[False] = "1",
    shared: Mapping[str, Formula] | None = None,
    allowed: Mapping[Any, Sequence[Any]] | None = None,
    initial: Literal["free", "stationary"] | Sequence[str] = "free",
    steps: Mapping[str, float] | None = None,
    changes: pd.DataFrame | None = None,
    recorded: Recorded | None = None,
    ties: Ties | None = None,
    quiet_time: bool = True,
    negative: Literal["refuse", "net"] | None = None,
    per: float = 1,
    starts: int | None = None,
    clock: Clock | None = None,
) -> Fit[CohortModel]:
    """Fit a Markov-modulated marked Poisson process by maximum likelihood.

    Args:
        events: `id`, `time` and the marks, a row for each contact or claim line.
        people: `id` and covariates; with `entry`, `exit` and `died`, the quiet time and deaths count.
        states: how many, or their names, highest contact rate first. Several numbers are compared in
            `fit.tables["states"]`, and the one with the least BIC is returned.
        marks: each one's family, as "gamma" or, with covariates, "gamma ~ age". By default a column
            `cost` is a mark, in the family that suits it, and so is `kind`. `{}` fits no marks.
        transitions, rates, death: formulas, with an effect for each transition or state.
            `death=False` treats a death as the mere end of follow-up.
        shared: formulas with one effect for all states, under "transitions", "rates", "death" or a mark.
        allowed: for each state, the states (and "death") that it can move to. By default all.
        initial: "free", "stationary", or the states in which people can enter.
        steps: covariates that rise by 1 at this interval from entry, such as {"age": 365.25}.
        changes: `id`, `time`, and the values that covariates take from then on.
        recorded: "contact_days" if the times are whole numbers, and otherwise "exact".
        ties: whether to "keep" or "merge" lines at the same exact time. By default, more than two are merged.
        quiet_time: False ignores `entry` and `exit`, as the paper's equation (1) does.
        negative: "net" offsets reversals within a contact, and treats what stays negative as missing.
            That is the default for the default marks and for dated claims; otherwise they are refused.
        per: report rates per this many units of time.
        starts: how many starting values to try.
        clock: the unit of the times, and the date of time 0.
    """
    given = {key: value for key, value in locals().items() if key in MmmppOptions.model_fields}
    options = MmmppOptions.parse({key: value for key, value in given.items() if value is not None})
    return fit_with(options, events, people, changes=changes, clock=clock)


def fit_with(
    options: MmmppOptions,
    events: pd.DataFrame,
    people: pd.DataFrame | None,
    *,
    changes: pd.DataFrame | None = None,
    clock: Clock | None = None,
) -> Fit[CohortModel]:
    """`fit_mmmpp`, with its options gathered."""
    clock = clock or Clock()
    with_costs = options.marks is None and has_costs(Table("events", events).frame)
    if options.negative is None and (with_costs or clock.origin):
        options = options.replace(negative="net")
    if with_costs:
        options = with_cost_marks(options, events, lambda trial: _best_fit(trial, events, people, changes))
    fit = _best_fit(options, events, people, changes)
    if with_costs and not options.marks:
        fit = fit.with_warnings(COST_LEFT_OUT)
    if fit.model.recorded == "contact_days" and not clock.unit:
        clock = Clock(unit="day")
    return fit.with_clock(clock if clock.unit else None)


def _best_fit(
    options: MmmppOptions, events: pd.DataFrame, people: pd.DataFrame | None, changes: pd.DataFrame | None
) -> Fit[CohortModel]:
    given_marks = options.marks or {}
    table, columns = Table("events", events), options.columns()
    for name in columns:
        if name in table and people is not None and name not in people:
            raise TableError(
                "events", f"'{name}' is a covariate. Move it to people, or make it a categorical mark."
            )
    records = read_records(
        table,
        people,
        changes,
        {
            name: read_mark(table, name, mark.family, options.negative == "net")
            for name, mark in given_marks.items()
        },
        columns,
        recorded=options.recorded,
        ties=options.ties,
        quiet_time=options.quiet_time,
        deaths=options.death is not False,
    )
    if not len(records.time):
        raise TableError("events", "there are no rows to fit. Give a row for each contact.")
    timeline = Timeline.of(records, columns, options.steps)
    pattern, patterns = timeline.patterns(
        formula_columns(*(each for name in GROUPS for each in options.covariates(name)))
    )
    marks = {
        name: Marked.of(timeline, name, formula_columns(*options.covariates(name))) for name in given_marks
    }
    fits = [
        _fit(Parameters(options, states, timeline, patterns, marks), timeline, pattern)
        for states in options.candidates()
    ]
    rows = [(len(fit.model.states), fit.df_model, fit.llf, fit.aic, fit.bic, fit.converged) for fit in fits]
    compared = pd.DataFrame(rows, columns=["states", "parameters", "llf", "aic", "bic", "converged"])
    return replace(min(fits, key=lambda fit: (not fit.converged, fit.bic)), tables={"states": compared})


def _tick(records: Records) -> float | None:
    """The shortest wait, if so many have just that length that times must be coarsely rounded."""
    waits = np.diff(records.time[:TICK_SAMPLE])[np.diff(records.person[:TICK_SAMPLE]) == 0]
    waits = waits[waits > 0]
    shortest = waits[waits < 1.001 * waits.min(initial=np.inf)]
    # Assumed: when under 2% of waits are one step long, the rounding does no harm.
    return float(shortest.mean()) if len(shortest) > max(10, 0.02 * len(waits)) else None


def _fit(parameters: Parameters, timeline: Timeline, pattern: Array) -> Fit[CohortModel]:
    options, records, n = parameters.options, timeline.records, len(parameters.states)
    optimum = search(parameters, timeline, pattern, options.starts)
    order = parameters.order(optimum.x)
    one, many = ("day", "days") if records.dated else ("unit of time", "units of time")
    notes = [f"Rates are per {one}." if options.per == 1 else f"Rates are per {options.per:g} {many}."]
    if records.dated:
        notes.append(
            "Times are days: a day shows whether there was contact, and the marks describe the whole day."
        )
    elif is_whole(records.time):
        notes.append(
            "Whole-number times were taken as exact, which understates high rates if they are dates."
        )
    elif tick := _tick(records):
        notes.append(
            f"Times come in steps of {tick:.4g}, as dates do, and were taken as exact, which understates "
            "high rates. Give them in whole days."
        )
    if parameters.collapsed(optimum.x):
        notes.append("A state narrowed onto one value of a mark, or onto waits of zero. Use fewer states.")
    covariates = timeline.spells.frame.iloc[timeline.spell[timeline.first[:-1]]]
    levels = parameters.levels()
    return Fit.at(
        optimum,
        lambda x: parameters.model(x, order),
        extras={
            "population": Population.describe(covariates, categorical=levels),
            "levels": levels,
            "follow_up": float(f"{np.mean(records.exit - records.entry):.3g}"),
        },
        title=f"Markov-modulated marked Poisson process with {n} state{'s' * (n > 1)}",
        nobs=len(records.time),
        left_out=records.left_out,
        notes=(*notes, *records.notes),
    )
