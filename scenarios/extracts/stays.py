"""The `stays` table, from lengths of stay or from dates of admission and discharge."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scenarios.extracts.window import Window, age_at, spell
from scenarios.files.dates import holds_dates
from scenarios.files.layout import key
from scenarios.files.stack import Rows, Stack, coded
from sim.core.errors import InputError
from sim.core.spec import Array

STAY_COLUMNS = ("los", "destination", "admission", "discharge", "birth")
FEW_UNFINISHED = 0.05
_UNFINISHED = r"still |not (yet )?discharged|censored|ongoing|current|in ?patient$|in hospital$"
_COUNTS = r"n|freq|frequency|count(of.*)?|(numberof|noof|n)?(patients|stays|spells|admissions|discharges)"


def _with_exit(destination: pd.Categorical, rows: Array, name: str) -> pd.Categorical:
    if not rows.any():
        return destination
    names = destination.categories.union([name])
    codes = np.where(rows, names.get_loc(name), destination.set_categories(names).codes)
    return pd.Categorical.from_codes(codes, names)


def _between_dates(stack: Stack, window: Window) -> tuple[dict[str, Any], Array]:
    """`los` and `destination`, and the rows to keep. A stay without a discharge has lasted until the end."""
    stack.need("admission")
    stack.need("discharge", ", or the days with --column los=YOURS")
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
        longest = np.max((went - came)[keep & ~unfinished], initial=0)
        if stale := np.count_nonzero(unfinished & np.isnan(discharge.days) & (went - came > 2 * longest)):
            stack.warnings.append(
                f"Of the stays with no discharge, {stale:,} would have lasted over twice as long as any that "
                "has one, which lengthens the mean. If their discharges went unrecorded, remove those rows."
            )
        exits = columns.get(
            "destination", pd.Categorical.from_codes(np.zeros(len(came), int), ["discharged"])
        )
        columns["destination"] = pd.Categorical.from_codes(
            np.where(unfinished, -1, exits.codes), exits.categories
        )
    # To the second, so that a stay of exactly a day is a whole number.
    return {"los": np.round((went - came) * 86400) / 86400 if timed else went - came, **columns}, keep


def _destinations(stack: Stack) -> pd.Categorical:
    """Beside `los`, an empty destination is an unfinished stay, unless it has a date of discharge."""
    exits: pd.Categorical = stack.column("destination", "label")
    if exits.isna().any() and all(
        "discharge" in f and holds_dates(f.cells("discharge")) for f in stack.files
    ):
        exits = _with_exit(exits, exits.isna() & ~np.isnan(stack.times("discharge").days), "not recorded")
    elif exits.isna().mean() > FEW_UNFINISHED:
        stack.warnings.append(
            f"{exits.isna().mean():.0%} of the stays have no destination, and so count as still in hospital, "
            "which lengthens the mean. If they have ended, give them one, such as 'unknown'."
        )
    for name in exits.categories:
        if re.match(_UNFINISHED, name, re.I):
            stack.warnings.append(
                f"The destination '{name}' counts as a way to leave. If those stays have not ended, add "
                f"--missing {shlex.quote(name)}."
            )
    return exits


def _refuse_counts(stack: Stack, columns: Mapping[str, Any]) -> None:
    """A table of how many stays had each length would pass for one stay of each."""
    counts = [name for file in stack.files for name in file.header if re.fullmatch(_COUNTS, key(name))]
    if counts and not pd.DataFrame(columns).duplicated().any():
        raise InputError(
            f"{stack.place(())}: '{counts[0]}' seems to count the stays of each length. Give a row for each "
            "stay; if this is one, rename that column."
        )


def stays_of(stack: Stack, wanted: Mapping[str, bool], window: Window) -> Rows:
    """The stays in these files, with the `wanted` columns, each of which is required or not."""
    mapped = {name for name, choices in stack.files[0].choices.items() if choices[0] != name}
    preferred = window != Window() or ("los" not in mapped and "discharge" in mapped)
    if "los" in stack and "discharge" in stack and not preferred:
        preferred = np.isnan(stack.column("los", "number")).any()
    from_dates = "admission" in stack and ("los" not in stack or preferred)
    if "destination" in stack:
        stack.need("destination")
    else:
        stack.hint("destination", "destin|dispos|outcome|status|censor|^died$", "there is one way to leave")
    if from_dates:
        columns, keep = _between_dates(stack, window)
    else:
        stack.need("los", ", or give 'admission' and 'discharge' dates")
        if window != Window():
            stack.need("admission", ", since --start and --end go by it")
        columns, keep = {"los": stack.column("los", "number")}, None
        if "destination" in stack:
            columns["destination"] = _destinations(stack)
        _refuse_counts(stack, columns)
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
