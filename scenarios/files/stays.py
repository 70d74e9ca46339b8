"""The `stays` table, from lengths of stay or from dates of admission and discharge."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scenarios.files.stack import Rows, Stack, coded
from scenarios.files.window import Window, age_at, spell
from sim.models.spec import Array

STAY_COLUMNS = ("los", "destination", "admission", "discharge", "birth")


def _with_exit(destination: pd.Categorical, rows: Array, name: str) -> pd.Categorical:
    if not rows.any():
        return destination
    names = destination.categories.union([name])
    codes = np.where(rows, names.get_loc(name), destination.set_categories(names).codes)
    return pd.Categorical.from_codes(codes, names)


def _between_dates(stack: Stack, window: Window) -> tuple[dict[str, Any], Array]:
    """`los` and `destination`, and the rows to keep. A stay without a discharge has lasted until the end."""
    stack.need("admission")
    stack.need("discharge")
    admission, discharge = stack.times("admission"), stack.times("discharge")
    dated, start, end = window.on_clock({"'admission'": admission, "'discharge'": discharge})
    # A time of day at one end alone would lengthen or shorten every stay.
    timed = admission.clock is not None and discharge.clock is not None
    came, went = (times.instants() if timed else times.days for times in (admission, discharge))
    stack.refuse(
        went < came, "the discharge is before the admission. Correct the dates, or their order with --dates."
    )
    keep = stack.leave_out(np.isnan(came), "stays without an admission date")
    outside = (admission.days < start) | (admission.days > end)
    keep &= stack.leave_out(outside, "stays admitted before the start or after the end")
    columns = {}
    if "destination" in stack:
        destination = stack.column("destination", "label")
        lost = np.isnan(went) & ~destination.isna()
        keep &= stack.leave_out(keep & lost, "stays with a destination and no discharge date")
        columns["destination"] = _with_exit(destination, destination.isna() & (went >= came), "not recorded")
    unfinished = keep & ~(discharge.days <= end)
    if unfinished.any():
        last = np.nanmax(np.fmax(came, went)) if np.isinf(end) else end + timed
        if np.isinf(end):
            stack.warnings.append(
                f"{unfinished.sum():,} stays have no discharge. They count as still in hospital on "
                f"{spell(last, dated)}, the last date in the data; --end gives another."
            )
        went = np.where(unfinished, np.maximum(last, came), went)
        exits = columns.get(
            "destination", pd.Categorical.from_codes(np.zeros(len(came), int), ["discharged"])
        )
        columns["destination"] = pd.Categorical.from_codes(
            np.where(unfinished, -1, exits.codes), exits.categories
        )
    # To the second, so that a stay of exactly a day is a whole number.
    return {"los": np.round((went - came) * 86400) / 86400 if timed else went - came, **columns}, keep


def stays_of(stack: Stack, wanted: Mapping[str, bool], window: Window) -> Rows:
    """The stays in these files, with the `wanted` columns, each of which is required or not."""
    mapped = {name for name, choices in stack.files[0].choices.items() if choices[0] != name}
    preferred = window != Window() or ("los" not in mapped and "discharge" in mapped)
    from_dates = "admission" in stack and ("los" not in stack or preferred)
    if "destination" in stack:
        stack.need("destination")
    else:
        stack.hint("destination", "destin|dispos|outcome|status|censor", "there is one way to leave")
    if from_dates:
        columns, keep = _between_dates(stack, window)
    else:
        stack.need("los", ", or give 'admission' and 'discharge' dates")
        if window != Window():
            stack.need("admission", ", since --start and --end go by it")
        columns, keep = {"los": stack.column("los", "number")}, None
        if "destination" in stack:
            columns["destination"] = stack.column("destination", "label")
    further = {}
    for name, required in wanted.items():
        if name.casefold() == "age" and name not in stack and "birth" in stack:
            admission = stack.times("admission")
            further[name] = age_at(
                admission.days, stack.times("birth").days, admission.dated, stack, stack.index
            )
        elif name in stack or required:
            stack.need(name)
            further[name] = stack.column(name, "any")
    return stack.rows(columns | further, keep, compact=coded(further))
