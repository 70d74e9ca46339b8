"""Which stays have ended, and by which exit."""

import re

import numpy as np
import pandas as pd

from scenarios.files.stack import Stack
from sim.core.errors import Option
from sim.core.spec import Array

FEW_UNFINISHED = 0.05
ONE_EXIT, NOT_RECORDED = "discharged", "not recorded"
_NOT_LEFT = re.compile(
    r"still (in|an? in|a patient|patient|admitted|here|hosp)|not (yet )?discharged|censored$|ongoing$|"
    r"current( in-?patient| patient)?$|unfinished$",
    re.I,
)
_MAYBE_NOT_LEFT = re.compile(r"in[- ]?patient$|in hospital$|admitted$|open$|active$", re.I)
_ABOUT_THE_END = re.compile("destin|dispos|outcome|status|censor|^died$|^event$", re.I)


def _look_for_destinations(stack: Stack, has_discharges: bool) -> None:
    """Stop at an unread column that shows unfinished stays, and point out one that may hold the exits."""
    unread = [cells for file in stack.files for cells in file.unread()]
    for cells in unread:
        words = cells.spellings.drop_null().to_pylist()
        if not has_discharges and any(map(_NOT_LEFT.match, words)):
            raise stack.error(
                f"'{cells.name}', which is not read, says that some stays have not ended.",
                f"Give {Option('columns', f'destination={cells.name}')} to read it, or "
                f"{Option('ignore', cells.name)}.",
                cells.name,
            )
    for cells in unread:
        if _ABOUT_THE_END.search(cells.name):
            stack.warnings.append(
                f"There is no column 'destination', so there is one way to leave. If '{cells.name}' is it, "
                f"give {Option('columns', f'destination={cells.name}')}."
            )
            return


def read_exits(stack: Stack, has_discharges: bool) -> tuple[pd.Categorical | None, Array]:
    """The destinations, if the files have any; and which rows say in words or by a flag that they go on."""
    going_on = np.zeros(len(stack), bool)
    if "censored" in stack:
        going_on |= stack.column("censored", "flag") == 1
    if "destination" not in stack:
        _look_for_destinations(stack, has_discharges or "censored" in stack)
        return None, going_on
    stack.need("destination")
    exits: pd.Categorical = stack.column("destination", "label")
    title = stack.title_of("destination")
    not_left = [name for name in exits.categories if _NOT_LEFT.match(name)]
    if not_left:
        said = exits.isin(not_left)
        stack.warnings.append(
            f"'{title}' says that {said.sum():,} stays have not ended, so they count as such."
        )
        going_on |= said
        exits = exits.remove_categories(not_left)
    for name in filter(_MAYBE_NOT_LEFT.match, exits.categories):
        stack.warnings.append(
            f"The destination '{name}' counts as a way to leave. If those stays have not ended, give "
            f"{Option('missing', name)}."
        )
    return exits, going_on


def unfinished_by_destination(stack: Stack, exits: pd.Categorical | None) -> Array:
    """Without dates of discharge, a stay with an empty destination has not ended."""
    if exits is None:
        return np.zeros(len(stack), bool)
    empty = np.asarray(exits.codes < 0)
    if empty.mean() > FEW_UNFINISHED and "censored" not in stack:
        stack.doubt(
            f"{empty.mean():.0%} of the stays have no destination, and so count as still in hospital, which "
            "lengthens the mean. If they have ended, give them one, such as 'unknown'."
        )
    return empty


def destinations(exits: pd.Categorical | None, unfinished: Array) -> pd.Categorical | None:
    """The column for the fit, empty just where a stay is unfinished. None if it would say nothing."""
    if exits is None:
        return (
            pd.Categorical.from_codes(-unfinished.astype(np.int8), [ONE_EXIT]) if unfinished.any() else None
        )
    unrecorded = (exits.codes < 0) & ~unfinished
    if unrecorded.any():
        names = exits.categories.union([NOT_RECORDED])
        codes = np.where(unrecorded, names.get_loc(NOT_RECORDED), exits.set_categories(names).codes)
        exits = pd.Categorical.from_codes(codes, names)
    if not (unfinished & (exits.codes >= 0)).any():
        return exits
    return pd.Categorical.from_codes(np.where(unfinished, -1, exits.codes), exits.categories)
