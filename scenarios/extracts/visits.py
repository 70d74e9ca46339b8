"""The `visits` table: a row for each stay in a ward. The estimator joins its spells and finds its edges."""

from typing import Any

import numpy as np

from scenarios.extracts.request import Request
from scenarios.extracts.screen import Screen
from scenarios.extracts.spans import Spans, admission_to_discharge
from scenarios.files.stack import Rows, Stack, are_dated
from scenarios.files.times import as_date
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Array

LABEL_COLUMNS = ("ward", "class", "destination")
VISIT_COLUMNS = ("admission", "discharge", "id", *LABEL_COLUMNS, "ready")
VISIT_SUPPORT = ("spell", "ward start")


def _spell_column(stack: Stack) -> str | None:
    """A column that the user has named as the id, or else the spell's, or else the patient's."""
    if "spell" in stack and not any(file.is_mapped("id") for file in stack.files):
        return "spell"
    return "id" if "id" in stack else None


def _refuse_two_starts(stack: Stack) -> None:
    """A spell's dates, repeated on each of its rows, would pass for those of its stays."""
    file = stack.files[0]
    if "ward start" in file and not file.is_mapped("admission"):
        of_spell, of_stay = file.title_of("admission"), file.title_of("ward start")
        if of_spell != of_stay:
            raise stack.error(
                f"both '{of_spell}' and '{of_stay}' could be the start of a stay in a ward.",
                f"Choose with {Option('columns', f'admission={of_stay}')}, and likewise for `discharge`.",
            )


def _ready(stack: Stack, spans: Spans) -> Array:
    ready = stack.times("ready")
    are_dated(
        {f"'{stack.title_of('admission')}'": spans.admission, f"'{stack.title_of('ready')}'": ready}, stack
    )
    return ready.written if spans.timed else ready.days


def visits_of(stack: Stack, request: Request) -> Rows:
    """The ward stays in these files, with their times in days. Nothing after a stated end is kept."""
    if request.wanted:
        raise InputError(
            f"nothing reads '{next(iter(request.wanted))}'.",
            f"Choose from: {', '.join(VISIT_COLUMNS)}.",
            key="columns",
        )
    _refuse_two_starts(stack)
    spans = admission_to_discharge(stack)
    bounds = request.window.bounds({"admission": spans.admission, "discharge": spans.discharge}, stack)
    keep = stack.leave_out(np.isnan(spans.came), "rows without an admission")
    outside = (spans.discharge.days < bounds.start) | (spans.admission.days > bounds.end)
    keep &= stack.leave_out(keep & outside, "stays wholly before the start or after the end")

    screen = Screen(stack)
    came = np.where(keep, spans.came, np.nan)
    if not bounds.dated:
        screen.serial_dates(came, "admission")
    screen.far_dates(came, "admission", dated=bounds.dated)
    lengths = np.where(keep & (spans.length >= 0), spans.length, np.nan)
    screen.sizes(lengths, "discharge", what="gives a stay far beyond the other rows")
    keep &= screen.settle()

    origin = float(np.floor(np.min(spans.came[keep], initial=np.inf))) if bounds.dated and keep.any() else 0.0
    went = np.where(spans.went >= spans.close_of(bounds.end), np.nan, spans.went)
    columns: dict[str, Any] = {
        "admission": spans.in_days(spans.came - origin),
        "discharge": spans.in_days(went - origin),
    }
    if "ready" in stack:
        columns["ready"] = spans.in_days(_ready(stack, spans) - origin)
    if spell := _spell_column(stack):
        columns["id"] = stack.column(spell, "id")
    for name in LABEL_COLUMNS:
        if name in stack:
            columns[name] = stack.column(name, "label")
        else:
            stack.notes.append(f"There is no column '{name}'.")
    clock = Clock(unit="day", origin=as_date(origin) if bounds.dated else None)
    return stack.rows(columns, clock, keep, compact=["id", *LABEL_COLUMNS])
