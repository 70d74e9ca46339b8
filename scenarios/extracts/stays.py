"""The `stays` table, from lengths of stay, from dates of admission and discharge, or from both."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from scenarios.extracts import episodes, lengths, unread
from scenarios.extracts.edges import truncation
from scenarios.extracts.exits import destinations, read_exits, unfinished_by_destination
from scenarios.extracts.outliers import FEWEST
from scenarios.extracts.request import Request, WindowDays, age_at
from scenarios.extracts.screen import MATERIAL, Screen
from scenarios.extracts.spans import Spans, admission_to_discharge
from scenarios.files.dates import holds_dates
from scenarios.files.stack import Rows, Stack, coded
from sim.core.clock import Clock
from sim.core.errors import Option
from sim.core.spec import Array

STAY_COLUMNS = ("los", "destination", "admission", "discharge", "birth")
SUPPORTING_COLUMNS = ("id", "spell", "episode", "censored")
TRUNCATION_COLUMNS = ("entry", "max_los")


@dataclass
class _Stays:
    """The columns under construction, with an entry for each row of the files."""

    los: Array
    unfinished: Array
    exits: pd.Categorical | None
    keep: Array
    source: str
    """Our name for the column that a message about a length should blame."""
    further: dict[str, Any] = field(default_factory=dict)


def _not_discharged(stack: Stack, spans: Spans | None) -> Array | None:
    """Which rows have no discharge, if the files have a date of it, or a yes or no for it."""
    if spans:
        return np.isnan(spans.went)
    if not all("discharge" in file for file in stack.files):
        return None
    columns = [file.cells("discharge") for file in stack.files]
    if all(map(holds_dates, columns)):
        return np.concatenate([cells.empty() for cells in columns])
    if (
        all(cells.holds_flags() and not cells.empty().all() for cells in columns)
        and "destination" not in stack
    ):
        return np.asarray(stack.column("discharge", "flag") != 1)
    return None


def _from_lengths(screen: Screen, los: Array, spans: Spans | None) -> _Stays:
    """A stay with no discharge has lasted its `los` so far, unless it has a destination."""
    stack = screen.stack
    not_discharged = _not_discharged(stack, spans)
    exits, going_on = read_exits(stack, has_discharges=not_discharged is not None)
    if not_discharged is None:
        unfinished = going_on if "censored" in stack else going_on | unfinished_by_destination(stack, exits)
        return _Stays(los, unfinished, exits, np.ones(len(los), bool), "los")
    unfinished = going_on | (not_discharged if exits is None else not_discharged & (exits.codes < 0))
    if spans:
        lengths.check_unfinished(screen, los, spans, unfinished & ~going_on)
    if unfinished.any():
        stack.warnings.append(f"{unfinished.sum():,} stays have no discharge, and count as unfinished.")
    return _Stays(los, unfinished, exits, np.ones(len(los), bool), "los")


def _from_dates(screen: Screen, spans: Spans, bounds: WindowDays, last_row: Array | None) -> _Stays:
    """A stay with no discharge has lasted until the end. Of joined rows, `last_row` ends each one's stay."""
    stack = screen.stack
    exits, going_on = read_exits(stack, has_discharges=True)
    if last_row is not None:
        going_on = going_on[last_row]
        exits = None if exits is None else exits[last_row]
    keep = stack.leave_out(np.isnan(spans.came), "stays without an admission date")
    keep &= stack.leave_out(spans.came >= spans.close_of(bounds.end), "stays admitted after the end")
    no_discharge = np.isnan(spans.went)
    if exits is not None:
        lost = keep & no_discharge & (exits.codes >= 0)
        keep &= stack.leave_out(lost, "stays with a destination and no discharge date")
    problem = "the discharge is before the admission."
    screen.impossible(spans.length < 0, "discharge", problem, "stays that end before they begin")
    los = spans.length
    still_in = keep & (no_discharge | (spans.went >= spans.close_of(bounds.end)))
    if still_in.any():
        los = np.where(still_in, _lasted_so_far(screen, spans, bounds, still_in), los)
        _screen_open_records(screen, los, still_in & no_discharge, keep & ~still_in)
    stack.notes.append(_note_on_dates(stack, spans, bounds))
    return _Stays(los, still_in | going_on, exits, keep, "discharge")


def _note_on_dates(stack: Stack, spans: Spans, bounds: WindowDays) -> str:
    if not bounds.dated:
        unit = stack.unit_of("admission")
        how = f"in {unit}s" if unit else "taken to be in days"
        return f"Admission and discharge are {how}."
    if spans.timed:
        return "Each stay is the exact time between its dates."
    return "Each stay is the number of nights between its dates."


def _lasted_so_far(screen: Screen, spans: Spans, bounds: WindowDays, still_in: Array) -> Array:
    """Days from each admission to the end of the extract."""
    if np.isfinite(bounds.end):
        end = bounds.end + 1 if spans.timed else bounds.end
    else:
        latest = np.fmax(spans.came, spans.went)
        # One mistyped year would lengthen every unfinished stay.
        end = screen.last_date(latest, "discharge", dated=bounds.dated)
        screen.stack.warnings.append(
            f"{still_in.sum():,} stays have no discharge. They count as still in hospital on the last date "
            f"in the data; {Option('end')} gives another."
        )
    return spans.in_days(np.maximum(end - spans.came, 0))


def _screen_open_records(screen: Screen, los: Array, no_discharge: Array, finished: Array) -> None:
    """A record that was never closed looks like a very long stay that goes on."""
    stale = no_discharge & (los > 2 * np.max(los[finished], initial=0))
    if not stale.any():
        return
    problem = "there is no discharge, and the stay would be over twice as long as any that has one."
    if finished.sum() > 2 * FEWEST and los[stale].sum() > MATERIAL * los[finished].sum():
        screen.suspect(stale, "discharge", problem)
    else:
        screen.stack.doubt(f"In {stale.sum():,} rows, which lengthen the mean, {problem}")


def _allow_for_edges(stack: Stack, stays: _Stays, spans: Spans, bounds: WindowDays, request: Request) -> None:
    """Add `entry` or `max_los`, if the extract needs it and the fit takes it."""
    first, last = bounds.start, np.inf
    if all(name in request.wanted for name in TRUNCATION_COLUMNS):
        first, last = truncation(
            spans, bounds, stays.keep & ~(spans.length < 0), bool(stays.unfinished.any())
        )
    early = spans.came < first
    if np.isfinite(last) or "entry" not in request.wanted:
        stays.keep &= stack.leave_out(stays.keep & early, "stays admitted before the start")
    elif early.any():
        stays.keep &= stack.leave_out(stays.keep & (spans.went < first), "stays that ended before the start")
        stays.further["entry"] = np.minimum(spans.in_days(np.maximum(first - spans.came, 0)), stays.los)
        stack.notes.append("Those who were already in when the extract began count from that day on.")
    if np.isfinite(last):
        stays.further["max_los"] = np.maximum(spans.in_days(last - spans.came), stays.los)
        stack.notes.append("The extract holds only finished stays, and so lacks the long ones near its end.")


def _with_dates(
    screen: Screen, request: Request, spans: Spans, los: Array | None, patients: Array | None
) -> _Stays:
    """The stays of files that have dates, by the lengths `los` where those are to be used."""
    stack = screen.stack
    bounds = request.window.bounds({"admission": spans.admission, "discharge": spans.discharge}, stack)
    joined = episodes.join_dated(stack, spans, patients, request.episodes)
    if joined:
        spans = joined[0]
    if los is None or joined:
        stays = _from_dates(screen, spans, bounds, joined[1].last if joined else None)
    else:
        stays = _from_lengths(screen, los, spans)
        stack.notes.append("It is checked against the dates.")
    if joined:
        stays.keep &= joined[1].first
    # Days started, which are nights plus one, are on another scale than the dates.
    if stays.source != "los" or np.nanmean(np.append(stays.los - spans.length, 0)) < 0.01:
        _allow_for_edges(stack, stays, spans, bounds, request)
    return stays


def _without_dates(screen: Screen, request: Request, los: Array, patients: Array | None) -> _Stays:
    stack = screen.stack
    lengths.question_unit(stack, los)
    joined = episodes.join_undated(stack, los, patients, request.episodes)
    stays = _from_lengths(screen, joined[0] if joined else los, None)
    if joined:
        first, last = joined[1]
        stays.keep = first
        stays.unfinished = stays.unfinished[last]
        if stays.exits is not None:
            stays.exits = stays.exits[last]
    unread.refuse_counts(stack, {"los": los, "destination": stays.exits})
    for name in TRUNCATION_COLUMNS:
        if name in request.wanted and all(
            name in file and not holds_dates(file.cells(name)) for file in stack.files
        ):
            stays.further[name] = stack.column(name, "duration")
    return stays


def _read_stays(screen: Screen, request: Request, patients: Array | None) -> _Stays:
    """Choose between the lengths that the files state and their dates."""
    stack, file = screen.stack, screen.stack.files[0]
    asks_for_dates = request.window.stated or (file.is_mapped("discharge") and not file.is_mapped("los"))
    if "los" not in stack and "admission" in stack:
        stack.need("discharge", f", or the days with {Option('columns', 'los=YOURS')}")
    elif request.window.stated:
        stack.need("admission", f", since {Option('start')} and {Option('end')} go by it")
    if "admission" in stack and ("los" not in stack or asks_for_dates):
        return _with_dates(screen, request, admission_to_discharge(stack), None, patients)
    stack.need("los", ", or give 'admission' and 'discharge' dates")
    los = lengths.stated_lengths(stack)
    spans = lengths.spans_beside_lengths(stack)
    if spans is None:
        return _without_dates(screen, request, los, patients)
    lengths.compare_with_dates(screen, los, spans)
    # An unfinished stay often has no length yet, or one of 0.
    open_lengths = los[np.isnan(spans.went)]
    if np.isnan(los).any() or (len(open_lengths) > 1 and not (open_lengths > 0).any()):
        stack.notes.pop()
        return _with_dates(screen, request, spans, None, patients)
    return _with_dates(screen, request, spans, los, patients)


def _covariates(stack: Stack, request: Request) -> dict[str, Any]:
    columns = {}
    for name, required in request.wanted.items():
        if name in TRUNCATION_COLUMNS and not required:
            continue
        if name.casefold() == "age" and name not in stack and "birth" in stack:
            admission = stack.times("admission")
            birth = stack.dates_or_years("birth").days
            columns[name] = age_at(admission.days, admission.dated, birth, stack, stack.index)
        elif name in stack or required:
            stack.need(name)
            columns[name] = stack.column(name, "any")
    return columns


def stays_of(stack: Stack, request: Request) -> Rows:
    """The stays in these files, in days. They have an `id` where some patients have several."""
    screen = Screen(stack)
    patients = episodes.repeated_ids(stack, "id")
    if "id" not in stack and "spell" not in stack and request.episodes != "separate":
        unread.refuse_unread_ids(stack)
    stays = _read_stays(screen, request, patients)
    covariates = _covariates(stack, request)
    kept_los = stays.los if stays.keep.all() else np.where(stays.keep, stays.los, np.nan)
    if stays.source == "los":
        screen.impossible(kept_los < 0, "los", f"'{stack.title_of('los')}' is negative.", "negative stays")
        screen.serial_dates(kept_los, "los")
        screen.sizes(kept_los, "los")
    else:
        screen.sizes(kept_los, "discharge", what="gives a stay far beyond the other rows")
    for name, values in covariates.items():
        if values.dtype.kind == "f":
            screen.measures(values, name)
    keep = stays.keep & screen.settle()
    columns = {"los": stays.los, "destination": destinations(stays.exits, stays.unfinished), "id": patients}
    columns = {name: values for name, values in columns.items() if values is not None}
    return stack.rows(
        columns | stays.further | covariates,
        Clock(unit="day"),
        keep,
        compact=["destination", *coded(covariates)],
    )
