"""What a cohort model, true or fitted, says of given histories: their states, likelihood and residuals.

The model's own conventions apply. A mark that the model cannot give, such as an unseen level, is missing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit, model_of
from estimators.core.tables import Table
from estimators.mmmpp.blocks import Block, Marked, Swept, blocks
from estimators.mmmpp.kernels import Rows, viterbi
from estimators.mmmpp.matrices import MAX_DAILY_RATE, Matrices, TooFast
from estimators.mmmpp.records import Records, Values, read_records
from estimators.mmmpp.timeline import DEATH, PAUSE, Timeline
from sim.core.errors import InputError, listing
from sim.core.spec import Array
from sim.core.terms import columns_of, labels
from sim.models.claims.cohort import CohortModel

Source = CohortModel | Fit[CohortModel]
Frame: TypeAlias = pd.DataFrame | None


@dataclass(frozen=True)
class _Pass:
    """One block under a model."""

    block: Block
    matrices: Matrices
    etas: dict[str, Array]
    initial: Array
    is_contact: Array

    def sweep(self, initial: Array | None = None, rows: Rows | None = None, marked: bool = True) -> Swept:
        initial = self.initial if initial is None else initial
        swept = self.block.sweep(self.matrices, self.etas if marked else {}, initial, rows, keep=True)
        with np.errstate(invalid="ignore"):
            swept.probabilities[0] /= swept.probabilities[0].sum(axis=1, keepdims=True)
        return swept

    def waits(self) -> tuple[Rows, Array]:
        """The rows cut into stretches that end at a contact or an exit, and which of them open a history."""
        rows = self.block.rows
        first = np.union1d(rows.first, np.flatnonzero(self.is_contact) + 1)
        return rows._replace(first=first), np.isin(first[:-1], rows.first)

    def before_waits(self, whole: Swept) -> Array:
        """The filtered probabilities at the start of each of `waits`."""
        rows, opens = self.waits()
        before = whole.probabilities[0][rows.first[:-1] - 1]
        before[opens] = self.initial
        return np.asarray(before)


def records_under(
    model: CohortModel, events: pd.DataFrame, people: Frame, changes: Frame, quiet_time: bool
) -> Records:
    """The tables, read by a model's conventions."""
    table, marks = Table("events", events), dict[str, Values]()
    for name, mark in model.marks.items():
        column, levels = mark.column or name, tuple(mark.levels())
        if levels:
            codes, names = labels(table.column(column))
            position = pd.Index(levels).get_indexer(names)
            y = np.append(np.where(position < 0, np.nan, position), np.nan)[codes]
        else:
            y = table.numbers(column, allow_missing=True)
        for parent, present in mark.only.items():
            y = np.where(
                np.isin(marks[parent].y, pd.Index(marks[parent].levels).get_indexer(present)), y, np.nan
            )
        marks[name] = Values(mark.family, y, levels)
    return read_records(
        table,
        people,
        changes,
        marks,
        model.columns(),
        recorded=model.recorded,
        ties=model.ties,
        quiet_time=quiet_time,
        deaths=bool(model.death),
    )


def _passes(model: CohortModel, records: Records) -> Iterator[_Pass]:
    if not len(records.people):
        return
    timeline = Timeline.of(records, model.columns(), model.steps)
    pattern, patterns = timeline.patterns(columns_of(model.rate_terms()))
    model.check_covariates(model.terms(), timeline.spells.frame)
    marks = {name: Marked.of(timeline, name, columns_of(mark.terms())) for name, mark in model.marks.items()}
    for name, mark in model.marks.items():
        if mark.background:
            np.minimum(marks[name].y, len(mark.probabilities or ()), out=marks[name].y)
    for block in blocks(timeline, pattern, marks, np.arange(len(records.people)), len(model.states)):
        rates = model.intensities(patterns.frame.iloc[block.patterns])
        etas = {
            name: cells.law.predictors(
                model.marks[name], model.states, marks[name].contexts.frame.iloc[cells.context]
            )
            for name, cells in block.cells.items()
        }
        try:
            matrices = block.matrices(rates)
        except TooFast:
            limit = f"over {MAX_DAILY_RATE} a day" if records.dated else "far too high for these times"
            raise InputError(
                f"The model has a rate that is {limit}. Check its `per` and its covariates."
            ) from None
        rows = slice(timeline.first[block.people[0]], timeline.first[block.people[-1] + 1])
        yield _Pass(
            block, matrices, etas, model.start(rates)[block.entry_patterns()], timeline.is_contact[rows]
        )


def _possible(records: Records, one: _Pass) -> Swept:
    whole = one.sweep()
    if len(impossible := one.block.people[~np.isfinite(whole.values)]):
        raise InputError(
            f"The model cannot give the history of id {listing(records.people.ids[impossible], 3)}. "
            "Check which of its rates are zero."
        )
    return whole


def log_likelihood(
    model: Source,
    events: pd.DataFrame,
    people: Frame = None,
    *,
    changes: Frame = None,
    quiet_time: bool = True,
) -> float:
    """The log-likelihood of these histories under a model."""
    model = model_of(model)
    records = records_under(model, events, people, changes, quiet_time)
    total = sum(one.sweep().values.sum() + one.block.constant for one in _passes(model, records))
    for name, mark in model.marks.items():
        if mark.background:
            ranks = records.marks[name].y - len(mark.probabilities or ())
            total += np.log(mark.background.shares())[ranks[ranks >= 0].astype(int)].sum()
    return -np.inf if np.isnan(total) else float(total)


def filter_states(
    model: Source, events: pd.DataFrame, people: pd.DataFrame, at: float, *, changes: Frame = None
) -> pd.DataFrame:
    """Each person's chance of each state at a time, given their events before it and that they are alive.

    A row for each of `people`, by id; empty for those who have not entered by then, or have left before.
    """
    model, table = model_of(model), Table("events", events)
    persons = Table("people", people)
    if "exit" not in persons:
        people = people.assign(exit=np.maximum(at, persons.numbers("entry") if "entry" in persons else 0))
    records = records_under(
        model, table.where(table.numbers("time") < at).frame, people, changes, quiet_time=True
    )
    followed = (records.entry <= at) & (at <= records.exit)
    # Day d is (d - 1, d], so the last day before `at` ends a day earlier.
    until = np.ceil(at) - 1 if records.dated else at
    records = records.where(followed, records.time <= until)
    records = replace(records, exit=np.maximum(records.entry, until), died=np.zeros_like(records.died))
    found = [
        _possible(records, one).probabilities[0][one.block.rows.first[1:] - 1]
        for one in _passes(model, records)
    ]
    chances = np.concatenate([np.empty((0, len(model.states))), *found])
    return pd.DataFrame(chances, records.people.ids, list(model.states)).reindex(pd.Index(people["id"]))


def decode_states(
    model: Source,
    events: pd.DataFrame,
    people: Frame = None,
    *,
    changes: Frame = None,
    quiet_time: bool = True,
) -> pd.DataFrame:
    """A row for each contact (or contact day): `id`, `time`, and what its hidden state was.

    `state` lies on the likeliest path. `smoothed.<state>` is a chance given the whole history,
    and `filtered.<state>` given the history up to and including this contact.
    """
    model = model_of(model)
    records, n = records_under(model, events, people, changes, quiet_time), len(model.states)
    paths, chances = [np.empty(0, int)], [np.empty((0, 2 * n))]
    for one in _passes(model, records):
        whole, (rows, opens) = _possible(records, one), one.waits()
        ends = rows.first[1:] - 1
        at_contact = one.is_contact[ends]
        filtered = one.sweep(one.before_waits(whole), rows).probabilities[1]
        chances.append(np.hstack([whole.probabilities[1][one.is_contact], filtered[one.is_contact]]))
        logs = np.empty((len(ends), n, n))
        for i in range(n):
            initial = np.zeros((len(ends), n))
            initial[:, i], initial[opens] = 1, one.initial
            swept = one.sweep(initial, rows)
            # The state at exit is summed over, which joins each history to the next in state 0.
            after = np.where(at_contact[:, None], swept.probabilities[0][ends], np.eye(n)[0])
            with np.errstate(divide="ignore", invalid="ignore"):
                logs[:, i] = np.fmax(swept.values[:, None] + np.log(after), -np.inf)
        viterbi(logs, np.empty((len(ends), n), np.int64), path := np.empty(len(ends), np.int64))
        paths.append(path[at_contact])
    names = [f"{kind}.{state}" for kind in ("smoothed", "filtered") for state in model.states]
    state = pd.Categorical.from_codes(np.concatenate(paths), model.states)
    table = pd.DataFrame({"id": records.people.ids[records.person], "time": records.time, "state": state})
    return table.join(pd.DataFrame(np.concatenate(chances), columns=names))


def pseudo_residuals(
    model: Source,
    events: pd.DataFrame,
    people: Frame = None,
    *,
    changes: Frame = None,
    quiet_time: bool = True,
    rng: np.random.Generator | int | None = 0,
) -> pd.DataFrame:
    """Forecast residuals, which are standard normal under the true model: `wait`, and one for each mark.

    A row for each contact, and one (`censored`, unless by death) for the wait that ends each follow-up.
    Where a value stands for a range (a day, a count, a censored wait), the residual is drawn within it.
    """
    model = model_of(model)
    return residuals_of(
        model, records_under(model, events, people, changes, quiet_time), np.random.default_rng(rng)
    )


def residuals_of(model: CohortModel, records: Records, generator: np.random.Generator) -> pd.DataFrame:
    """`pseudo_residuals`, for tables that are read already."""
    parts = []

    def normal(low: Array, high: Array) -> Array:
        return np.asarray(
            special.ndtri(np.clip(low + generator.random(len(low)) * (high - low), 1e-16, 1 - 1e-16))
        )

    for one in _passes(model, records):
        before, (rows, _) = one.before_waits(_possible(records, one)), one.waits()
        ends, owner = rows.first[1:] - 1, np.searchsorted(one.block.rows.first, rows.first[1:]) - 1
        person, code, at_contact = one.block.people[owner], rows.code[ends], one.is_contact[ends]
        quiet = rows._replace(code=np.zeros_like(rows.code))
        longer = lasted = np.exp(one.sweep(before, quiet, marked=False).values)
        if records.dated:
            longer = np.exp(
                one.sweep(before, quiet._replace(gap=rows.gap + (rows.code != PAUSE)), marked=False).values
            )
        time, contacts = (
            records.exit[person],
            slice(*np.searchsorted(records.person, [person[0], person[-1] + 1])),
        )
        time[at_contact] = records.time[contacts]
        part = {"id": records.people.ids[person], "time": time, "censored": ~at_contact & (code != DEATH)}
        wait = -normal(np.where(code == PAUSE, 0, longer), lasted)
        # An index event has no wait, and nor has an exit on the heels of a contact.
        no_wait = (code == PAUSE) & (np.add.reduceat(rows.gap, rows.first[:-1]) == 0)
        part["wait"] = np.where(no_wait, np.nan, wait)
        for m, (name, cells) in enumerate(one.block.cells.items()):
            # Each mark is forecast from the past and from the marks above it.
            above = replace(one, etas=dict(list(one.etas.items())[:m]))
            chances, known = above.sweep(before, rows).probabilities[1][ends], rows.tally[ends, m] > 0
            y = np.full(len(ends), np.nan)
            y[at_contact] = records.marks[name].y[contacts]
            eta = one.etas[name][cells.cell[rows.tally[ends[known], m] - cells.tallies.start]]
            values = np.minimum(y[known], eta.shape[2] - 1) if model.marks[name].background else y[known]
            part[f"{name} (mark)" if name in part else name] = residuals = np.full(len(ends), np.nan)
            residuals[known] = normal(
                *(np.sum(chances[known] * side, axis=1) for side in cells.law.cdf(eta, values))
            )
        parts.append(pd.DataFrame(part)[at_contact | ~no_wait])
    return pd.concat(
        parts or [pd.DataFrame(columns=["id", "time", "censored", "wait", *model.marks])], ignore_index=True
    )
