"""Fitting the cohort model to claims."""

import datetime
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import linalg

from estimators.core.fit import Fit
from estimators.core.formulas import formula_columns
from estimators.core.holidays import holiday_dates
from estimators.core.optimiser import Optimum
from estimators.core.tables import Table, TableError
from estimators.mmmpp import remarks
from estimators.mmmpp.blocks import LaidOutClaims
from estimators.mmmpp.calendar import FittedCalendar, fit_calendar
from estimators.mmmpp.costs import COST_LEFT_OUT, has_costs, with_cost_marks
from estimators.mmmpp.frailty_search import finish_with_frailty
from estimators.mmmpp.held_out import held_out_gain
from estimators.mmmpp.likelihood import MmmppLikelihood
from estimators.mmmpp.mark_values import read_mark
from estimators.mmmpp.natural import covariate_levels, model_at, state_order
from estimators.mmmpp.objections import has_state_of_few_people
from estimators.mmmpp.options import (
    GROUPS,
    CalendarPart,
    FrailtyChoice,
    MmmppOptions,
    StandardErrors,
)
from estimators.mmmpp.records import ContactRecords, read_records
from estimators.mmmpp.search import finish
from estimators.mmmpp.selection import StateCandidate, StateSelection
from estimators.mmmpp.standard_errors import FROM_THE_MODEL, clustered_axes, thinly_borne
from estimators.mmmpp.timeline import ClaimsTimeline, MarkRows, RatePatterns
from sim.core.clock import Clock
from sim.core.disclosure import TOO_FEW_PEOPLE, smallest_cell
from sim.core.errors import InputError, Option
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel, Recorded, Ties
from sim.models.population import Population

Formula = str | Sequence[str]
OnStep = Callable[[str], object]
YEARS_AHEAD = 5
"""A fitted model has a country's holidays for so many years after its data."""


def fit_mmmpp(
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    states: int | Sequence[int] | Sequence[str] | None = None,
    *,
    frailty: FrailtyChoice = "auto",
    non_users: bool | None = None,
    death_link: bool = False,
    calendar: Literal["auto", "none"] | Sequence[CalendarPart] | None = None,
    holidays: str | Sequence[datetime.date] = (),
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
    standard_errors: StandardErrors = "clustered",
    held_out: bool | None = None,
    per: float = 1,
    starts: int | None = None,
    clock: Clock | datetime.date | str | None = None,
) -> Fit[CohortModel]:
    """Fit a Markov-modulated marked Poisson process by maximum likelihood.

    Args:
        events: `id`, `time` and the marks, a row for each contact or claim line.
        people: `id` and covariates; with `entry`, `exit` and `died`, the quiet time and deaths count.
            It may have a row for each period of enrolment, and `death` may date a death after the last.
        states: how many, or their names, highest contact rate first. By default the data decide.
            Several numbers are compared by BIC. `fit.tables["states"]` has all that were tried.
        frailty: "gamma" gives each person their own level of use; "auto" does if a score test asks for it.
            "none" gives the paper's model, which has no calendar either.
        non_users: whether some people never claim. By default the data decide, if `frailty` is "auto".
        death_link: whether a person's level also acts on their death rate.
        calendar: any of "weekdays", "months" and "holidays"; "none"; or "auto" for those the data support.
        holidays: a country's code, such as "US", or a list of dates.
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
        standard_errors: "clustered" by person, or from the "model" alone.
        held_out: whether to test the states on people held out. By default, if their number was chosen.
        per: report rates per this many units of time.
        starts: how many starting values to try.
        clock: the unit of the times, or the date of time 0 if they are days.
    """
    given = {key: value for key, value in locals().items() if key in MmmppOptions.model_fields}
    options = MmmppOptions.parse({key: value for key, value in given.items() if value is not None})
    return fit_with(options, events, people, changes=changes, clock=Clock.parse(clock or {}))


def fit_with(
    options: MmmppOptions,
    events: pd.DataFrame,
    people: pd.DataFrame | None,
    *,
    changes: pd.DataFrame | None = None,
    clock: Clock | None = None,
    on_step: OnStep = lambda step: None,
) -> Fit[CohortModel]:
    """`fit_mmmpp`, with its options gathered. `on_step` is told of each long step."""
    clock = clock or Clock()
    table = Table("events", events)

    def fit(options: MmmppOptions) -> Fit[CohortModel]:
        return _Fitting.of(options, _read(options, table, people, changes), clock).fit(on_step)

    with_costs = options.marks is None and has_costs(events)
    if options.negative is None and (with_costs or clock.origin):
        options = options.replace(negative="net")
    if not with_costs:
        return fit(options)
    options = with_cost_marks(options, events, fit)
    return fit(options) if options.marks else fit(options).with_warnings(COST_LEFT_OUT)


def _read(
    options: MmmppOptions, events: Table, people: pd.DataFrame | None, changes: pd.DataFrame | None
) -> ContactRecords:
    columns = options.columns()
    for name in columns:
        if name in events and people is not None and name not in people:
            remedy = "Move it to people, or make it a categorical mark."
            raise TableError("events", f"'{name}' is a covariate.", remedy, key=name)
    reversals = options.negative == "net"
    marks = {name: read_mark(events, name, m.family, reversals) for name, m in (options.marks or {}).items()}
    records = read_records(
        events,
        people,
        changes,
        marks,
        columns,
        recorded=options.recorded,
        ties=options.ties,
        quiet_time=options.quiet_time,
        deaths=options.death is not False,
    )
    if not len(records.time):
        raise TableError("events", "there are no rows to fit.", "Give a row for each contact.")
    if not records.counted.any():
        raise TableError(
            "events", "nobody has an event after their entry or first event.", "Give more follow-up."
        )
    return records


def _holidays(options: MmmppOptions, records: ContactRecords, clock: Clock) -> list[datetime.date]:
    if not options.holidays:
        return []
    first = clock.date_of(records.entry.min())
    last = clock.date_of(records.exit.max())
    if first is None or last is None:
        remedy = f"Give the times as dates, or the date of time 0 as {Option('clock')}."
        raise InputError("holidays need dates, and the times are numbers.", remedy, key="holidays")
    return list(holiday_dates(options.holidays, first, datetime.date(last.year + YEARS_AHEAD, 1, 1)).tolist())


@dataclass(frozen=True)
class _Fitting:
    """The data laid out on their calendar, from which the model is chosen and its errors are found."""

    options: MmmppOptions
    claims: LaidOutClaims
    clock: Clock | None
    calendar: FittedCalendar | None

    @classmethod
    def of(cls, options: MmmppOptions, records: ContactRecords, clock: Clock) -> "_Fitting":
        if records.dated and not clock.unit:
            clock = Clock(unit="day")
        calendar = fit_calendar(records, options.calendar_choice(), clock, _holidays(options, records, clock))
        time = None
        if calendar:
            span = (records.entry.min(), records.exit.max())
            time = calendar.calendar(calendar.x).operational_time(*span, clock.origin, records.dated)
        timeline = ClaimsTimeline.of(records, options.columns(), options.steps, time)
        of_rates = formula_columns(*(each for name in GROUPS for each in options.covariates(name)))
        marks = {
            name: MarkRows.of(timeline, name, formula_columns(*options.covariates(name)))
            for name in records.marks
        }
        claims = LaidOutClaims(timeline, RatePatterns.of(timeline, of_rates), marks)
        return cls(options, claims, clock if clock.unit else None, calendar)

    @property
    def records(self) -> ContactRecords:
        return self.claims.timeline.records

    def _further_keys(self, calendar_x: Array | None = None) -> dict[str, Any]:
        """The model's clock and calendar."""
        if self.calendar is None:
            return {"clock": self.clock}
        x = self.calendar.x if calendar_x is None else calendar_x
        return {"clock": self.clock, "calendar": self.calendar.calendar(x)}

    def fit(self, on_step: OnStep) -> Fit[CohortModel]:
        selection = StateSelection(self.options, self.claims, on_step)
        candidates = selection.candidates()
        on_step("Finding the standard errors")
        chosen, finished = _first_to_converge(candidates)
        fit = self._with_errors(*finished[chosen])
        table = self._comparison(candidates, {number: optimum for number, (optimum, _) in finished.items()})
        table["chosen"] = table.index == chosen
        notes = (*fit.notes, *remarks.notes_on_choice(table, self.options.chooses_states))
        fit = replace(fit, tables={"states": table}, notes=notes)
        if len(finished) > 1 and fit.converged:
            fit = fit.with_warnings(remarks.BETTER_DID_NOT_CONVERGE)
        held_out = len(candidates) > 1 if self.options.held_out is None else self.options.held_out
        if not held_out or len(fit.model.states) == 1:
            return fit
        on_step("Testing the states on people held out")
        gain = held_out_gain(candidates[chosen].fit, selection.one_state(), self._further_keys())
        if gain is None:
            return fit
        notes = (*fit.notes, remarks.note_on_held_out(gain.iloc[0]))
        fit = replace(fit, tables={**fit.tables, "held_out": gain}, notes=notes)
        return fit if gain["estimate"].iloc[0] > 0 else fit.with_warnings(remarks.NO_BETTER_HELD_OUT)

    def _comparison(self, candidates: list[StateCandidate], optima: Mapping[int, Optimum]) -> pd.DataFrame:
        """A row for each number of states. Those that were not chosen are only near their maxima."""
        rows = []
        for number, candidate in enumerate(candidates):
            fit = candidate.fit
            optimum = optima.get(number)
            size = len(fit.parameters) + (self.calendar.degrees_of_freedom if self.calendar else 0)
            llf = optimum.value if optimum else fit.value
            row = {
                "states": len(fit.parameters.states),
                "parameters": size,
                "llf": llf,
                "aic": 2 * size - 2 * llf,
            }
            row["bic"] = np.log(len(self.records.time)) * size - 2 * llf
            row["converged"] = optimum.converged if optimum else fit.settled
            rows.append(row | {"frailty": bool(fit.posteriors), "objection": candidate.objection})
        return pd.DataFrame(rows)

    def _with_errors(self, optimum: Optimum, likelihood: MmmppLikelihood) -> Fit[CohortModel]:
        parameters = likelihood.parameters
        size = len(parameters)
        whole = _with_calendar(optimum, self.calendar) if self.calendar else optimum
        errors_note = FROM_THE_MODEL
        if self.options.standard_errors == "clustered":
            scores = likelihood.person_scores(optimum.x)
            if self.calendar:
                scores = np.hstack([scores, self.calendar.scores])
            terms = max(len(regression.index) for regression in parameters.regressions.values())
            axes, errors_note = clustered_axes(whole.axes, scores, terms, thinly_borne(parameters))
            whole = replace(whole, axes=axes)
        order = state_order(parameters, optimum.x)
        fit = Fit.at(
            whole,
            lambda x: model_at(parameters, x[:size], order, **self._further_keys(x[size:])),
            extras=self._description(covariate_levels(parameters)),
            title="",
            nobs=len(self.records.time),
            df_model=size + (self.calendar.degrees_of_freedom if self.calendar else 0),
            left_out=self.records.left_out,
        )
        notes = [*remarks.notes_on_time(self.records, fit.model), *self.records.notes]
        notes += [*remarks.notes_on_structure(self.records, fit.model), errors_note]
        fit = replace(fit, title=remarks.title(fit.model), notes=tuple(notes))
        users = np.count_nonzero(self.records.counts())
        if users < smallest_cell() or has_state_of_few_people(parameters, optimum.x):
            fit = fit.with_warnings(TOO_FEW_PEOPLE)
        return fit.with_warnings(remarks.COLLAPSED_STATE) if parameters.collapsed(optimum.x) else fit

    def _description(self, levels: dict[str, tuple[str, ...]]) -> dict[str, Any]:
        """What the model keeps of the people: their case mix at entry, and their mean follow-up."""
        timeline = self.claims.timeline
        at_entry = timeline.spells.covariates.frame.iloc[timeline.spell[timeline.first[:-1]]]
        return {
            "population": Population.describe(at_entry[self.options.columns()], categorical=levels),
            "levels": levels,
            "follow_up": float(f"{np.mean(self.records.exit - self.records.entry):.3g}"),
        }


def _first_to_converge(
    candidates: list[StateCandidate],
) -> tuple[int, dict[int, tuple[Optimum, MmmppLikelihood]]]:
    """The best candidate that converges, or else the best; and the maxima that were sought, by position."""
    eligible = [number for number, candidate in enumerate(candidates) if not candidate.objection]
    ranked = sorted(eligible, key=lambda number: candidates[number].bic)
    finished = {}
    for number in ranked:
        fit = candidates[number].fit
        finished[number] = finish_with_frailty(fit) if fit.posteriors else (finish(fit), fit.likelihood)
        if finished[number][0].converged:
            return number, finished
    return ranked[0], finished


def _with_calendar(optimum: Optimum, calendar: FittedCalendar) -> Optimum:
    """With the calendar's factors last. Their mean is 1, so their information is apart from the rest."""
    return replace(
        optimum,
        x=np.append(optimum.x, calendar.x),
        axes=linalg.block_diag(optimum.axes, calendar.axes),
        flat=np.pad(optimum.flat, [(0, 0), (0, len(calendar.x))]),
        at_bound=np.append(optimum.at_bound, calendar.at_bound),
    )
