"""Rows that are not one stay each: repeats, and the episodes or ward moves of one stay."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from scenarios.extracts.request import Episodes
from scenarios.extracts.screen import MATERIAL
from scenarios.extracts.spans import Spans
from scenarios.files.cells import Cells, distinct
from scenarios.files.stack import Stack
from sim.core.errors import InputError, Option
from sim.core.spec import Array

SAMPLE = 50_000
_TICKS = 2**30
REPEATS, LATER_EPISODES = "rows that repeat a stay", "rows joined to an earlier episode of their stay"
_ANSWERS = (
    f"Give {Option('episodes', 'join')} to make one stay of them, or {Option('episodes', 'separate')} if "
    "each row is a stay."
)


def _may_repeat(ids: Cells) -> bool:
    """Of very many ids, whether some repeat among the first and a sample of the rest."""
    rows = len(ids.lines)
    if rows <= SAMPLE:
        return True
    chosen = np.zeros(rows, bool)
    chosen[:SAMPLE] = True
    # Not evenly spaced, which could miss every row of an extract that stands twice. The seed is fixed.
    chosen[np.random.default_rng(0).integers(rows, size=SAMPLE // 2)] = True
    sample = ids.values.filter(pa.array(chosen))
    return len(distinct(sample)[1]) <= len(sample)


def repeated_ids(stack: Stack, name: str) -> Array | None:
    """A number for each row's id, if ids repeat. Each empty id is another person."""
    if not all(name in file for file in stack.files):
        return None
    try:
        if len(stack.files) > 1:
            codes = stack.column(name, "id").codes.astype(np.int64)
        elif _may_repeat(cells := stack.files[0].cells(name)):
            codes = cells.id_codes().astype(np.int64, copy=False)
        else:
            return None
    except InputError:
        # The fit does not need these ids, so a fault in them is no reason to stop.
        return None
    empty = codes < 0
    if codes.max() + 1 + empty.sum() == len(codes):
        return None
    codes[empty] = codes.max() + 1 + np.arange(empty.sum())
    return np.asarray(codes)


def spell_numbers(stack: Stack, patients: Array | None) -> Array | None:
    """A number for each row's spell, if the files name spells and some have several rows."""
    spells = repeated_ids(stack, "spell")
    if spells is None:
        return None
    if patients is not None:
        return np.asarray(pd.factorize(patients * (spells.max() + 1) + spells)[0])
    # Without repeating patients, a spell's number may just count within each patient.
    return None if "id" in stack or spells.max() < len(spells) / 20 else spells


class Joined(NamedTuple):
    """Which rows begin a stay, and for each row the one that ends its stay."""

    first: Array
    last: Array


def _ask(stack: Stack, rows: Array, name: str, evidence: str) -> InputError:
    problem = f"{rows.sum():,} rows {evidence}, so the rows seem not to be one stay each."
    return stack.error(problem, _ANSWERS, name, stack.index[rows])


def _may_touch(spans: Spans, patients: Array) -> Array:
    """The rows of every patient who has two that touch or overlap, and of a few who nearly have.

    Sorting numbers is many times quicker than ordering rows, so a patient and a time are made one number.
    """
    earliest, latest = np.fmin.reduce(spans.came), np.fmax.reduce(spans.came)

    def in_order(times: Array) -> Array:
        share = np.nan_to_num(np.clip((times - earliest) / (latest - earliest or 1), 0, 1), copy=False)
        return np.sort(patients * 2 * _TICKS + (share * _TICKS).astype(np.int64))

    starts, ends = in_order(spans.came), in_order(np.fmax(spans.came, spans.went))
    return np.isin(patients, starts[1:][starts[1:] <= ends[:-1]] // (2 * _TICKS))


def _link(spans: Spans, owner: Array, by_spell: bool) -> tuple[Joined, Array]:
    """Link the rows of a spell, or a patient's that touch or overlap. Also, which are mere repeats."""
    first, last, repeat = np.ones(len(owner), bool), np.arange(len(owner)), np.zeros(len(owner), bool)
    rows = np.flatnonzero(np.bincount(owner)[owner] > 1 if by_spell else _may_touch(spans, owner))
    if len(rows):
        among, repeat[rows] = _link_rows(spans.came[rows], spans.went[rows], owner[rows], by_spell)
        first[rows], last[rows] = among.first, rows[among.last]
    return Joined(first, last), repeat


def _link_rows(came: Array, discharge: Array, owner: Array, by_spell: bool) -> tuple[Joined, Array]:
    went = np.nan_to_num(discharge, nan=np.inf)
    order = np.lexsort((went, came, owner))
    same_owner = np.append(False, np.diff(owner[order]) == 0)
    # A record that was never closed does not take in the patient's later stays.
    reach = pd.Series(np.fmax(came, discharge)[order]).groupby(owner[order]).cummax().shift().to_numpy()
    continues = same_owner & (by_spell | (came[order] <= reach))
    repeat = continues & (came[order] == np.roll(came[order], 1)) & (went[order] == np.roll(went[order], 1))
    stay = np.cumsum(~continues) - 1
    by_end = np.lexsort((went[order], stay))
    ends = order[by_end[np.append(np.diff(stay) > 0, True)]]
    position = np.argsort(order)
    return Joined(~continues[position], ends[stay][position]), repeat[position]


def join_dated(
    stack: Stack, spans: Spans, patients: Array | None, answer: Episodes | None
) -> tuple[Spans, Joined] | None:
    """The spans of whole stays, if some rows are to be joined. Asks where that is in doubt and matters."""
    if answer == "separate":
        return None
    spells = spell_numbers(stack, patients)
    owner = spells if spells is not None else patients
    if owner is None:
        _refuse_numbered_episodes(stack, answer)
        return None
    joined, repeat = _link(spans, owner, by_spell=spells is not None)
    continues = ~joined.first & ~repeat
    if answer is None and continues.any():
        if continues.sum() > MATERIAL * len(continues):
            name = "spell" if spells is not None else "id"
            evidence = f"go on from, or overlap, another row with the same '{stack.title_of(name)}'"
            raise _ask(stack, continues, name, evidence)
        joined = Joined(~repeat, np.arange(len(repeat)))
    if joined.first.all():
        return None
    stack.leave_out(repeat, REPEATS)
    stack.leave_out(~joined.first & ~repeat, LATER_EPISODES)
    return replace(spans, discharge=spans.discharge.take(joined.last)), joined


def _refuse_numbered_episodes(stack: Stack, answer: Episodes | None) -> None:
    """Episode numbers show that rows belong together, even where no id says which."""
    if not all("episode" in file and file.cells("episode").holds_numbers() for file in stack.files):
        return
    number = stack.column("episode", "number")
    later = number > 1
    if later.mean() > MATERIAL and (number == 1).mean() > 0.2 and answer != "separate":
        title = stack.title_of("episode")
        raise stack.error(
            f"'{title}' numbers {later.sum():,} rows as later episodes, so the rows seem not to be one stay "
            "each.",
            f"Name the patient's column with {Option('columns', 'id=YOURS')}, and give dates; or keep one "
            f"row a stay with {Option('where')}; or give {Option('episodes', 'separate')} if each row is a "
            "stay.",
            "episode",
            stack.index[later],
        )


def join_undated(
    stack: Stack, los: Array, patients: Array | None, answer: Episodes | None
) -> tuple[Array, Joined] | None:
    """As `join_dated`, without dates: a spell's lengths add up, unless all spells just repeat theirs."""
    if answer == "separate":
        return None
    stay = spell_numbers(stack, patients)
    name = "id" if stay is None else "spell"
    if stay is None and patients is not None and _repeats_beyond_chance(patients, los):
        stay = pd.MultiIndex.from_arrays([patients, np.nan_to_num(los, nan=-1)]).factorize()[0]
    if stay is None:
        _refuse_numbered_episodes(stack, answer)
        return None
    by_stay = pd.DataFrame({"los": los, "row": np.arange(len(los))}).groupby(stay)
    first = (by_stay.cumcount() == 0).to_numpy()
    if answer is None and (~first).mean() > MATERIAL:
        raise _ask(stack, ~first, name, f"repeat the '{stack.title_of(name)}' of an earlier row")
    if answer is None:
        return None
    repeats = (by_stay["los"].nunique() <= 1).all()
    stack.leave_out(~first, REPEATS if repeats else LATER_EPISODES)
    whole = los if repeats else by_stay["los"].transform("sum").to_numpy()
    return whole, Joined(first, by_stay["row"].transform("max").to_numpy())


def _repeats_beyond_chance(patients: Array, los: Array) -> bool:
    """Whether a patient's rows nearly always have one length, where different patients' seldom do."""
    # As a stable argsort, in a fifth of the time.
    order = np.sort(patients * len(los) + np.arange(len(los))) % len(los)
    same_patient = np.diff(patients[order]) == 0
    same_length = np.diff(los[order]) == 0
    if same_patient.sum() < 5 or same_patient.all():
        return False
    return bool(same_length[same_patient].mean() > 0.8 and same_length[~same_patient].mean() < 0.5)
