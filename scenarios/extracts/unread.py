"""Columns that a fit of stays does not read, but whose cells show that it should."""

import re
from collections.abc import Mapping

import pandas as pd

from scenarios.extracts.outliers import FEWEST
from scenarios.extracts.screen import MATERIAL
from scenarios.files.cells import Cells
from scenarios.files.dates import holds_dates
from scenarios.files.sheet import key, words_of
from scenarios.files.stack import Stack
from sim.core.clock import DAYS_IN
from sim.core.errors import InputError, Option

NOT_LEFT = re.compile(
    r"still (in|an? in|a patient|patient|admitted|here|hosp)|not (yet )?discharged|censored$|ongoing$|"
    r"current( in-?patient| patient)?$|unfinished$",
    re.I,
)
MAYBE_NOT_LEFT = re.compile(r"in[- ]?patient$|in hospital$|admitted$|open$|active$", re.I)
_LEFT = re.compile(r"discharged|closed$|completed?$|ended$|finished$|left$|inactive$", re.I)

# These match a column's `key`, or its words.
_ABOUT_THE_END = re.compile("destin|dispos|outcome|status|censor|^died$|^event$")
_GOES_ON = re.compile(
    r"(is)?((current|currently|still)(an)?(in|inpatient|patient|inhospital|admitted)|open(spell|stay)|"
    r"ongoing|censor|censored)(flag|yn)?\??"
)
_END_WORD = re.compile(r"dis|disch\w*|depart\w*|end|out|left")
_PLAN_WORD = re.compile("ready|planned|expected|estimated|predicted|letter|summary")
_COUNTS = re.compile(
    r"n|freq|frequency|count(of.*)?|"
    r"(numberof|noof|num|n|total)?(patients|stays|spells|admissions|discharges|cases|episodes)|"
    r"(patient|stay|spell|case)count"
)
_ID_NAME = re.compile(r"\b(id|identifier|no|num|number|key|ref)$")


def _unread(stack: Stack, *, first_rows: bool = False) -> list[Cells]:
    return [cells for file in stack.files for cells in file.unread(first_rows=first_rows)]


def _words(cells: Cells) -> list[str]:
    words: list[str] = cells.spellings.drop_null().to_pylist()
    return words


def _question(stack: Stack, cells: Cells, evidence: str, mapping: str) -> InputError:
    return stack.error(
        f"'{cells.name}', which is not read, {evidence}.",
        f"Give {Option('columns', mapping)} to read it, or {Option('ignore', cells.name)}.",
        cells.name,
    )


def _mapping_for_unfinished(cells: Cells) -> str | None:
    """How to read a column that shows which stays go on; None for any other."""
    words = _words(cells)
    if any(map(NOT_LEFT.match, words)):
        return f"destination={cells.name}"
    staying = list(filter(MAYBE_NOT_LEFT.match, words))
    if staying and any(map(_LEFT.match, words)):
        return f"censored={'_'.join(cells.name.split())} == '{staying[0]}'"
    if _GOES_ON.fullmatch(key(cells.name)) and cells.holds_flags() and (cells.flags() == 1).any():
        return f"censored={cells.name}"
    title = words_of(cells.name)
    is_an_end = any(map(_END_WORD.fullmatch, title)) and not any(map(_PLAN_WORD.fullmatch, title))
    if is_an_end and cells.empty().mean() > MATERIAL and holds_dates(cells):
        return f"discharge={cells.name}"
    return None


def refuse_unread_ends(stack: Stack) -> None:
    """Stop at a status, a flag or a date of discharge which shows that some stays have not ended."""
    for cells in _unread(stack):
        mapping = _mapping_for_unfinished(cells)
        if mapping:
            raise _question(stack, cells, "says that some stays have not ended", mapping)


def point_out_exits(stack: Stack) -> None:
    """Warn of a column that may hold the destinations."""
    for cells in _unread(stack, first_rows=True):
        if _ABOUT_THE_END.search(key(cells.name)):
            stack.warnings.append(
                f"There is no column 'destination', so there is one way to leave. If '{cells.name}' is it, "
                f"give {Option('columns', f'destination={cells.name}')}."
            )
            return


def refuse_unread_units(stack: Stack) -> None:
    """Stop at a column of units, unless it agrees with the unit in which the lengths are read."""
    in_use = stack.files[0].unit_of("los") or "day"
    for cells in _unread(stack):
        units = {word.lower().removesuffix("s") for word in _words(cells)}
        is_of_age = "age" in words_of(cells.name)
        if is_of_age or not units <= set(DAYS_IN) or units <= {in_use}:
            continue
        remedy = "Put the lengths in one unit, or write each with its own, as in '36 hours'."
        if len(units) == 1:
            remedy = f"Give {Option('time_unit', units.pop())}."
        raise stack.error(
            f"'{cells.name}' seems to say that '{stack.title_of('los')}' is not always in {in_use}s.",
            f"{remedy} If it is the unit of something else, give {Option('ignore', cells.name)}.",
            cells.name,
        )


def refuse_unread_ids(stack: Stack) -> None:
    """Rows that repeat whole may be different patients', unless one of their columns is an id."""
    for file in stack.files:
        unread = file.unread(first_rows=True)
        ids = [cells for cells in unread if _ID_NAME.search(" ".join(words_of(cells.name)))]
        if not ids:
            continue
        repeats = pd.DataFrame(file.sheet.head).duplicated()
        for cells in ids:
            is_one_to_a_row = len(_words(cells)) > max(FEWEST, 0.7 * (~repeats).sum())
            if is_one_to_a_row and repeats.mean() > MATERIAL:
                raise _question(stack, cells, "seems to be an id, and some rows repeat", f"id={cells.name}")


def refuse_counts(stack: Stack, columns: Mapping[str, object]) -> None:
    """A table of how many stays had each length, perhaps by ward, would pass for one stay of each."""
    unread = list(stack.files[0].unread(first_rows=True))
    counts = [cells for cells in unread if _COUNTS.fullmatch(key(cells.name)) and cells.holds_numbers()]
    if not counts or not (counts[0].numbers() > 1).any():
        return
    rows = pd.DataFrame(columns)
    # The first rows of the sheet are those of the table only where no filter has thinned it.
    if stack.files[0].keep.all() and "id" not in stack and (counts[0].numbers() >= 1).all():
        rows = rows[: len(counts[0].lines)]
        others = [cells for cells in unread if cells is not counts[0]]
        groups = [cells for cells in others if len(_words(cells)) < len(rows) / 4]
        rows = pd.concat([rows, *(pd.Series(cells.codes) for cells in groups[:2])], axis=1)
    if not rows.duplicated().any():
        raise stack.error(
            f"'{counts[0].name}' seems to count the stays of each length.",
            f"Give a row for each stay; if this is one, give {Option('ignore', counts[0].name)}.",
            counts[0].name,
        )
