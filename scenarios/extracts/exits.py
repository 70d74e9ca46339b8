"""Which stays have ended, and by which exit."""

import numpy as np
import pandas as pd

from scenarios.extracts import unread
from scenarios.files.stack import Stack
from sim.core.errors import Option
from sim.core.spec import Array

FEW_UNFINISHED = 0.05
ONE_EXIT, NOT_RECORDED = "discharged", "not recorded"


def read_exits(stack: Stack, has_discharges: bool) -> tuple[pd.Categorical | None, Array]:
    """The destinations, if the files have any; and which rows say in words or by a flag that they go on."""
    going_on = np.zeros(len(stack), bool)
    if "censored" in stack:
        going_on |= stack.column("censored", "flag") == 1
    if "destination" not in stack:
        if not has_discharges and "censored" not in stack:
            unread.refuse_unread_ends(stack)
        unread.point_out_exits(stack)
        return None, going_on
    stack.need("destination")
    exits: pd.Categorical = stack.column("destination", "label")
    title = stack.title_of("destination")
    not_left = [name for name in exits.categories if unread.NOT_LEFT.match(name)]
    if not_left:
        said = exits.isin(not_left)
        stack.warnings.append(
            f"'{title}' says that {said.sum():,} stays have not ended, so they count as such."
        )
        going_on |= said
        exits = exits.remove_categories(not_left)
    for name in filter(unread.MAYBE_NOT_LEFT.match, exits.categories):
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
