"""The `stays` table, from lengths of stay, from dates of admission and discharge, or from both."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from scenarios.extracts import episodes
from scenarios.extracts.edges import truncation
from scenarios.extracts.exits import destinations, read_exits, unfinished_by_destination
from scenarios.extracts.outliers import FEWEST
from scenarios.extracts.request import Bounds, Request, age_at
from scenarios.extracts.screen import MATERIAL, Screen
from scenarios.extracts.spans import Spans, admission_to_discharge
from scenarios.files.dates import holds_dates
from scenarios.files.stack import Rows, Stack, coded
from sim.core.clock import DAYS_IN, Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Array

STAY_COLUMNS = ("los", "destination", "admission", "discharge", "birth")
SUPPORTING_COLUMNS = ("id", "spell", "episode", "censored")
TRUNCATION_COLUMNS = ("entry", "max_los")
ROUNDING = 1.001
"""Counting nights or days started moves a stay by up to a day."""
LONG_MEDIAN = 60
"""Assumed: few wards have a median stay of more days, but many of more hours."""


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


def _stated_lengths(stack: Stack) -> Array:
    """The column `los` in days, with a note on how its unit was known."""
    los: Array = stack.column("los", "duration")
    unit, title = stack.files[0].unit_of("los"), stack.title_of("los")
    if unit:
        basis = "as stated" if stack.setting("time_unit") else "as its name says"
        stack.notes.append(f"'{title}' is in {unit}s, {basis}.")
    elif not stack.files[0].cells("los").first(1000).holds_numbers():
        stack.notes.append(f"The cells of '{title}' give their own unit.")
    else:
        stack.notes.append(f"'{title}' is taken to be in days.")
    return los


def _question_unit(stack: Stack, los: Array) -> None:
    """With no dates to compare them with, lengths show only by their own values that they are not days."""
    sample = los[: episodes.SAMPLE]
    sample = sample[sample > 0]
    if (
        stack.files[0].unit_of("los")
        or len(sample) < FEWEST
        or not stack.files[0].cells("los").first(1000).holds_numbers()
    ):
        return
    title = stack.title_of("los")
    units = " or ".join(str(Option("time_unit", unit)) for unit in ("hour", "minute", "day"))
    if (sample % 24 == 0).mean() > 0.9 or np.median(sample) > 1000:
        raise stack.error(f"'{title}' looks like hours or minutes, and not days.", f"Give {units}.", "los")
    if np.median(sample) > LONG_MEDIAN:
        stack.doubt(f"'{title}' is read as days, which makes these very long stays. Check its unit.")


def _compare_with_dates(screen: Screen, los: Array, spans: Spans) -> None:
    """Stop if the lengths that a file states contradict its dates by enough to change the mean."""
    stack = screen.stack
    difference = los - spans.length
    clash = np.abs(difference) > ROUNDING
    if not clash.any():
        return
    title = stack.title_of("los")
    problem = f"'{title}' contradicts the dates of admission and discharge."
    both = ~np.isnan(difference)
    ratio = los[both].sum() / max(spans.length[both].sum(), 1)
    is_in_days = 0.2 < ratio < 5
    if stack.files[0].is_mapped("los") and is_in_days:
        stack.doubt(f"In {clash.sum():,} rows, {problem} It is used, since you named it.")
    elif clash.sum() > max(3, 0.2 * both.sum()):
        if is_in_days:
            to_use = Option("columns", f"los={title}")
        else:
            to_use = Option("time_unit", min(DAYS_IN, key=lambda unit: abs(ratio * DAYS_IN[unit] - 1)))
        remedy = f"Give {Option('ignore', title)} to go by the dates, or {to_use} to go by it."
        raise stack.error(problem, remedy, "los", stack.index[clash])
    elif np.abs(difference[clash]).sum() > MATERIAL * np.fmin(los, np.abs(spans.length))[both].sum():
        screen.suspect(clash, "los", problem)
    else:
        stack.warnings.append(f"In {clash.sum():,} rows, too few to matter, {problem}")


def _spans_beside_lengths(stack: Stack) -> Spans | None:
    """The dates in files that also state lengths. They only check those, so a fault in them stops nothing."""
    ends = ("admission", "discharge")
    if not all(name in file and holds_dates(file.cells(name)) for file in stack.files for name in ends):
        return None
    warnings = list(stack.warnings)
    try:
        spans = admission_to_discharge(stack)
    except InputError as error:
        warnings.append(
            f"The lengths of stay are not checked against the dates, as '{error.key}' is unclear."
        )
        spans = None
    stack.warnings = warnings
    return spans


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
    if unfinished.any():
        stack.warnings.append(f"{unfinished.sum():,} stays have no discharge, and count as unfinished.")
    return _Stays(los, unfinished, exits, np.ones(len(los), bool), "los")


def _from_dates(screen: Screen, spans: Spans, bounds: Bounds, last_row: Array | None) -> _Stays:
    """A stay with no discharge has lasted until the end. Of joined rows, `last_row` ends each one's stay."""
    stack = screen.stack
    exits, going_on = read_exits(stack, has_discharges=True)
    if last_row is not None:
        exits, going_on = None if exits is None else exits[last_row], going_on[last_row]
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


def _note_on_dates(stack: Stack, spans: Spans, bounds: Bounds) -> str:
    if not bounds.dated:
        unit = stack.unit_of("admission")
        return f"Admission and discharge are {f'in {unit}s' if unit else 'taken to be in days'}."
    if spans.timed:
        return "Each stay is the exact time between its dates."
    return "Each stay is the number of nights between its dates."


def _lasted_so_far(screen: Screen, spans: Spans, bounds: Bounds, still_in: Array) -> Array:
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


def _allow_for_edges(stack: Stack, stays: _Stays, spans: Spans, bounds: Bounds, request: Request) -> None:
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
    _question_unit(stack, los)
    joined = episodes.join_undated(stack, los, patients, request.episodes)
    stays = _from_lengths(screen, joined[0] if joined else los, None)
    if joined:
        first, last = joined[1]
        stays = _Stays(
            stays.los,
            stays.unfinished[last],
            None if stays.exits is None else stays.exits[last],
            first,
            "los",
        )
    episodes.refuse_counts(stack, {"los": los, "destination": stays.exits})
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
    los = _stated_lengths(stack)
    spans = _spans_beside_lengths(stack)
    if spans is None:
        return _without_dates(screen, request, los, patients)
    _compare_with_dates(screen, los, spans)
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
