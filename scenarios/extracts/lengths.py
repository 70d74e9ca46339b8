"""Lengths of stay that a file states: their unit, and whether its dates agree."""

import numpy as np

from scenarios.extracts.outliers import FEWEST, SAMPLE
from scenarios.extracts.screen import MATERIAL, Screen
from scenarios.extracts.spans import Spans, admission_to_discharge
from scenarios.extracts.unread import refuse_unread_units
from scenarios.files.dates import holds_dates
from scenarios.files.stack import Stack
from sim.core.clock import DAYS_IN
from sim.core.errors import InputError, Option
from sim.core.spec import Array

ROUNDING = 1.001
"""Counting nights or days started moves a stay by up to a day."""
LONG_MEDIAN = 60
"""Assumed: few wards have a median stay of more days, but many of more hours."""


def _are_plain_numbers(stack: Stack) -> bool:
    return stack.files[0].cells("los").first(1000).holds_numbers()


def stated_lengths(stack: Stack) -> Array:
    """The column `los` in days, with a note on how its unit was known."""
    los: Array = stack.column("los", "duration")
    unit, title = stack.files[0].unit_of("los"), stack.title_of("los")
    if unit:
        basis = "as stated" if stack.setting("time_unit") else "as its name says"
        stack.notes.append(f"'{title}' is in {unit}s, {basis}.")
    elif not _are_plain_numbers(stack):
        stack.notes.append(f"The cells of '{title}' give their own unit.")
    else:
        stack.notes.append(f"'{title}' is taken to be in days.")
    return los


def question_unit(stack: Stack, los: Array) -> None:
    """With no dates to compare them with, lengths show only by their own values that they are not days."""
    if not _are_plain_numbers(stack):
        return
    refuse_unread_units(stack)
    sample = los[:SAMPLE]
    sample = sample[sample > 0]
    if stack.files[0].unit_of("los") or len(sample) < FEWEST:
        return
    title = stack.title_of("los")
    units = " or ".join(str(Option("time_unit", unit)) for unit in ("hour", "minute", "day"))
    if (sample % 24 == 0).mean() > 0.9 or np.median(sample) > 1000:
        raise stack.error(f"'{title}' looks like hours or minutes, and not days.", f"Give {units}.", "los")
    if np.median(sample) > LONG_MEDIAN:
        stack.doubt(f"'{title}' is read as days, which makes these very long stays. Check its unit.")


def _question_days_started(stack: Stack, los: Array, difference: Array) -> None:
    """Lengths that count both the first and the last day would fill a bed for a night too many."""
    both = ~np.isnan(difference)
    if not both.any() or abs(difference[both].sum()) <= MATERIAL * los[both].sum():
        return
    title, excess = stack.title_of("los"), difference[both].mean()
    problem = f"'{title}' differs from the time between the dates by {excess:+.2f} days on average."
    by_dates = f"Give {Option('ignore', title)} to go by the dates"
    if excess > 0.9 and not stack.files[0].is_mapped("los"):
        remedy = f"{by_dates}, or {Option('columns', f'los={title}')} to go by it."
        raise stack.error(f"{problem} It seems to count both the first day and the last.", remedy, "los")
    stack.warnings.append(f"{problem} {by_dates}.")


def compare_with_dates(screen: Screen, los: Array, spans: Spans) -> None:
    """Stop if the lengths that a file states contradict its dates by enough to change the mean."""
    stack = screen.stack
    difference = los - spans.length
    clash = np.abs(difference) > ROUNDING
    if not clash.any():
        _question_days_started(stack, los, difference)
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


def spans_beside_lengths(stack: Stack) -> Spans | None:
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


def check_unfinished(screen: Screen, los: Array, spans: Spans, unfinished: Array) -> None:
    """A stay that goes on has lasted until the extract was made. One that has not may have lost its date."""
    stopped_early = unfinished & (spans.came + los < np.fmax.reduce(spans.came) - 2 * ROUNDING)
    if stopped_early.mean() > MATERIAL:
        stack = screen.stack
        screen.clash(
            "discharge",
            f"{stopped_early.sum():,} stays have no '{stack.title_of('discharge')}', and so count as "
            f"unfinished, but their '{stack.title_of('los')}' ends before the extract does.",
            f"If they have ended, give {Option('ignore', stack.title_of('discharge'))}.",
        )
