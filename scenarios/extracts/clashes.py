"""Follow-up that the records contradict: another unit, a longer period, or a column that was not read."""

import re

import numpy as np
import pandas as pd

from scenarios.extracts.follow_up import FollowUp
from scenarios.extracts.people import PERSON_COLUMNS, Register
from scenarios.extracts.records import Records
from scenarios.extracts.screen import MATERIAL, Screen
from scenarios.files.dates import holds_dates
from scenarios.files.reading import ColumnNames, OpenFile
from scenarios.files.stack import Stack
from sim.core.errors import InputError, Option
from sim.core.spec import Array

MANY_RECORDS = 20
"""So many records are not missing from a period by chance."""
_BOUNDARY = re.compile(r"start|begin|from|enrol|join|entry|end|stop|until|exit|left|follow|futime|term", re.I)
_DEATH = re.compile("death|died|dead|deceas|status", re.I)


def _unread_times(register: Register, file: OpenFile, title: str) -> Array | None:
    """Each person's time in a column that was not read, if it can be read as times."""
    own = file.own.replace(columns={**file.own.columns, "_unread": title})
    try:
        reopened = OpenFile(
            file.file, own, file.shared, ColumnNames(PERSON_COLUMNS, ["_unread"], file.names.aliases)
        )
        reopened.select_rows(~np.isin(reopened.lines, file.sheet.lines), "")
        stack = Stack([reopened])
        times = pd.Series(stack.times("_unread").days).groupby(np.asarray(stack.column("id", "id"))).mean()
    except InputError:
        return None
    return np.asarray(times.reindex(register.ids), float)


def _bounds_the_records(records: Records, entry: Array, exit: Array, times: Array, sign: int) -> bool:
    """Whether records are nearly absent from the follow-up before `times` or, with `sign` -1, after them."""
    outside = np.clip(times - entry if sign > 0 else exit - times, 0, exit - entry)
    share = np.nansum(outside) / max(np.nansum(exit - entry), 1e-9)
    found = np.count_nonzero(sign * records.time < sign * records.of_their_person(times))
    expected = share * len(records.time)
    return bool(share > MATERIAL and expected > MANY_RECORDS and found < expected / 4)


def check_unread_columns(records: Records, follow_up: FollowUp | None) -> None:
    """Stop at a column of the people that is not read, and seems to be the entry or exit that they lack."""
    register = records.register
    if register is None:
        return
    unread = [(file, cells) for file in register.stack.files for cells in file.unread()]
    people = len(records.people)
    entry = follow_up.entry if follow_up else np.full(people, np.nanmin(records.time))
    exit = follow_up.exit if follow_up else np.full(people, np.nanmax(records.time))
    lacking = [(name, sign) for name, sign in (("entry", 1), ("exit", -1)) if not register.gives(name)]
    for file, cells in unread if lacking and records.table == "events" else []:
        if records.bounds.dated:
            is_candidate = holds_dates(cells)
        else:
            is_candidate = bool(_BOUNDARY.search(cells.name)) and cells.holds_numbers()
        times = _unread_times(register, file, cells.name) if is_candidate else None
        for name, sign in lacking:
            if times is not None and _bounds_the_records(records, entry, exit, times, sign):
                ours = "death" if name == "exit" and _DEATH.search(cells.name) else name
                raise register.stack.error(
                    f"'{cells.name}' is not read, but seems to be each person's {ours}: they have almost no "
                    f"{records.table} {'before' if sign > 0 else 'after'} it.",
                    f"Give {Option('columns', f'{ours}={cells.name}')} to read it, or "
                    f"{Option('ignore', cells.name)}.",
                    cells.name,
                )
    _point_out_deaths(register, [cells.name for _, cells in unread])


def _point_out_deaths(register: Register, titles: list[str]) -> None:
    stack = register.stack
    titles = [title for title in titles if _DEATH.search(title)]
    if titles and not any(name in stack for name in ("died", "death", "cause")):
        stack.warnings.append(
            f"There is no column 'died', so nobody counts as having died. If '{titles[0]}' is it, give "
            f"{Option('columns', f'died={titles[0]}')}."
        )


def check_one_unit(records: Records, follow_up: FollowUp, screen: Screen) -> None:
    """Stop if exits are in a smaller unit than the records, which then end when follow-up has just begun."""
    people = pd.DataFrame({"last": records.each(np.fmax), "exit": follow_up.exit}).dropna()
    people = people[(people["exit"] > 0) & (people["last"] > 0)]
    if len(people) < MANY_RECORDS:
        return
    reach = (people["last"] / people["exit"]).quantile(0.95)
    # Measurements may truly stop early, but then the last of them does not depend on the exit.
    depends = (
        people["last"].nunique() > 1
        and people["exit"].nunique() > 1
        and people.corr("spearman").iloc[0, 1] > 0.4
    )
    if reach < 0.01 or (reach < 0.2 and depends):
        exit, time = records.account.title_of("exit"), records.stack.title_of("time")
        screen.clash(
            "exit",
            f"'{exit}' is about {1 / reach:,.0f} times the '{time}' of each person's last record, as if one "
            "were in days and the other in months or years.",
            f"Use one unit for both, as with {Option('columns', f'exit={exit} / 365.25')}.",
        )


def check_records_span(records: Records, follow_up: FollowUp, screen: Screen) -> None:
    """Stop if much of follow-up lies before the first record or after the last, which dilutes the rate."""
    entry, exit = follow_up.periods["entry"].to_numpy(), follow_up.periods["exit"].to_numpy()
    first, last = np.fmin.reduce(records.time), np.fmax.reduce(records.time)
    inside = np.clip(np.minimum(exit, last) - np.maximum(entry, first), 0, None).sum()
    before = np.clip(np.minimum(exit, first) - entry, 0, None)
    after = np.clip(exit - np.maximum(entry, last), 0, None)
    in_all = inside + before.sum() + after.sum()
    # A week without claims may be a holiday.
    margin = 7 if records.bounds.dated else 0
    edges = (("entry", "start", before, "before the first"), ("exit", "end", after, "after the last"))
    for name, bound, outside, side in edges:
        if inside <= 0 or outside.max(initial=0) <= margin:
            continue
        share = outside.sum() / inside
        if share > MATERIAL and share * len(records.time) > MANY_RECORDS:
            screen.clash(
                name,
                f"{outside.sum() / in_all:.0%} of follow-up lies {side} of all the {records.table}, which "
                "would lower the rates.",
                f"Give the {bound} of the period that the {records.table} cover, with {Option(bound)}, and "
                f"check that '{records.account.title_of(name)}' is in their unit.",
            )
