"""A checked table of stays, and what each way of recording says about a stay's true length.

Every likelihood of stays takes its `Observations` from here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from estimators.core.stay_observations import CENSORED, ENDED, POINT, RAMP, TRIANGLE, UNIFORM, Observations
from estimators.core.tables import Table, TableError, is_whole
from sim.core.disclosure import POOLED, inner_range, pool_rare_labels
from sim.core.errors import Option
from sim.core.spec import Array
from sim.core.terms import labels
from sim.models.stays.model import MAX_EXITS, ONLY_EXIT

Recorded = Literal["exact", "nights", "days_started"]
MAX_DAYS = 1e7

CONVENTIONS = {
    "exact": "Stays are taken as exact times.",
    "nights": "Stays are taken as nights: discharge date minus admission date, admitted at any hour.",
    "days_started": "Stays are taken as days started: a stay of d days ended after d - 1 and by d.",
}
POOLED_EXITS = (
    f"Exits that very few people took are pooled as {POOLED}, so that the fit tells of no one person. "
    "If they are too few even together, they count with the commonest exit."
)


@dataclass(frozen=True)
class StayRecords:
    """Stays as they were recorded."""

    los: Array
    outcome: Array
    """A position in `exits`, or CENSORED for an unfinished stay."""
    exits: tuple[str, ...]
    recorded: Recorded
    entry: Array | None = None
    """The shortest stay that each row could have shown, if some began before the extract did."""
    max_los: Array | None = None
    """The longest that each could have shown, if the extract holds only finished stays."""
    pooled: bool = False
    """Whether rare exits were pooled."""
    person: Array | None = None
    """A number for each stay's patient, if any has several stays."""

    @classmethod
    def read(cls, table: Table, recorded: Recorded | None = None, *, pool: bool = True) -> "StayRecords":
        """Check a table of stays.

        Args:
            table: `los`, and optionally `destination`, and `entry` or `max_los`.
            recorded: How `los` was written down. By default `nights` if all are whole, or else `exact`.
            pool: Whether to pool the exits that fewer than `min_cell` people took.
        """
        los = _lengths(table)
        outcome, exits = _outcomes(table)
        person = _persons(table)
        pooled = _pooled(outcome, exits, person) if pool and len(exits) > 1 else None
        if pooled:
            outcome, exits = pooled
        if not np.any(outcome != CENSORED):
            raise TableError(
                table.name, "no stay has ended, so there is nothing to fit.", "Add finished stays."
            )
        recorded = recorded or ("nights" if is_whole(los) else "exact")
        entry, max_los = _truncation(table, los, outcome)
        for column, days in {"los": los, "entry": entry, "max_los": max_los}.items():
            if recorded != "exact" and days is not None:
                problem = f"'{column}' is {{}}, but {recorded} are whole."
                table.refuse(days % 1 != 0, problem, f"Use {Option('recorded', 'exact')}.", showing=column)
        if recorded == "days_started":
            remedy = f"Use {Option('recorded', 'nights')}."
            table.refuse((los == 0) & (outcome != CENSORED), "a stay starts at least 1 day.", remedy)
        return cls(los, outcome, exits, recorded, entry, max_los, pooled is not None, person)

    def __len__(self) -> int:
        return len(self.los)

    @cached_property
    def ended(self) -> Array:
        """Which stays are finished."""
        return np.asarray(self.outcome != CENSORED)

    @cached_property
    def exit_counts(self) -> Array:
        """How many stays ended at each exit."""
        return np.bincount(self.outcome + 1, minlength=len(self.exits) + 1)[1:]

    @cached_property
    def people(self) -> Array:
        """Each stay's share of its patient. Over any stays, these sum to at most the people who had them."""
        return np.ones(len(self)) if self.person is None else 1 / np.bincount(self.person)[self.person]

    @cached_property
    def people_by_exit(self) -> Array:
        """The sum of `people` at each exit."""
        return np.bincount(self.outcome + 1, self.people, len(self.exits) + 1)[1:]

    def inner_range(self, rows: Array | slice = slice(None)) -> tuple[float, float]:
        """The shortest and longest of these stays that at least `min_cell` people reach or pass."""
        return inner_range(self.los[rows], None if self.person is None else self.person[rows])

    @cached_property
    def resolution(self) -> float:
        """The shortest stay that the records can show."""
        if self.recorded == "exact" and self.los.any():
            return float(self.los[self.los > 0].min())
        return 1.0

    def notes(self) -> list[str]:
        """The conventions under which they are read."""
        notes = [CONVENTIONS[self.recorded]]
        unfinished = np.sum(~self.ended)
        if unfinished:
            notes.append(f"{unfinished:,} stays had not ended, and count as lasting longer than recorded.")
        zeros = np.sum((self.los == 0) & self.ended)
        if self.recorded == "exact" and zeros:
            notes.append(f"{zeros:,} stays of 0 are taken as shorter than half the shortest other stay.")
        if self.entry is not None:
            late = np.count_nonzero(self.entry)
            notes.append(f"{late:,} stays began before the extract, and count only from its start.")
        if self.max_los is not None:
            notes.append(
                "Only finished stays were recorded. The long ones missing near the end are allowed for."
            )
        if self.pooled:
            notes.append(POOLED_EXITS)
        return notes

    def take(self, rows: Array) -> "StayRecords":
        """The stays at these positions."""
        return replace(
            self,
            los=self.los[rows],
            outcome=self.outcome[rows],
            entry=None if self.entry is None else self.entry[rows],
            max_los=None if self.max_los is None else self.max_los[rows],
            person=None if self.person is None else self.person[rows],
        )

    def observations(self, covariates: Array | None = None, case: Array | None = None) -> Observations:
        """The factors of the likelihood: one for each stay, and a divisor for each that is truncated.

        Args:
            covariates: A row for each stay.
            case: A number for each stay, on which the start of a phase-type stay may depend.
        """
        factors = [(np.arange(len(self)), self.los, self.outcome, 1.0)]
        if self.entry is not None:
            late = np.flatnonzero(self.entry)
            # A whole number that is at least `entry` is more than one less.
            lasted = self.entry[late] - (self.recorded != "exact")
            factors.append((late, lasted, np.full(len(late), CENSORED), -1.0))
        if self.max_los is not None:
            limit = (
                np.maximum(self.max_los, self.resolution / 2) if self.recorded == "exact" else self.max_los
            )
            factors.append((np.arange(len(self)), limit, np.full(len(self), ENDED), -1.0))
        row, days, outcome = (_joined(parts) for parts in list(zip(*factors, strict=True))[:3])
        weight = _joined([np.full(len(rows), sign) for rows, _, _, sign in factors])
        time, window = self._windows(days, outcome >= 0)
        covariates = np.empty((len(self), 0)) if covariates is None else covariates
        case = np.zeros(len(self), dtype=np.int64) if case is None else case
        if len(factors) > 1:
            covariates = covariates[row]
            case = case[row]
        width = self.resolution / 2 if self.recorded == "exact" else 1.0
        return Observations(time, window, outcome, weight, case, np.ascontiguousarray(covariates), width)

    def _windows(self, days: Array, is_discharge: Array) -> tuple[Array, Array]:
        """Where the window of true times starts for each recorded value, and its shape."""
        zero = days == 0
        if self.recorded == "nights":
            # An unfinished stay did not end on its last date, so it has more nights than are recorded.
            window = np.select([~is_discharge, zero], [UNIFORM, RAMP], TRIANGLE)
        elif self.recorded == "days_started":
            window = np.where(is_discharge, UNIFORM, POINT)
        else:
            # As a point, an exact zero would make the likelihood unbounded.
            return days, np.where(is_discharge & zero, UNIFORM, POINT)
        return np.where(is_discharge & ~zero, days - 1, days), window


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _lengths(table: Table) -> Array:
    los = table.numbers("los")
    if not len(los):
        raise TableError(table.name, "there are no rows.", "Give a row for each stay.")
    table.refuse(los < 0, "'los' is negative ({}).", "Correct the stay, or its dates.", showing="los")
    problem = f"'los' is {{}}, over the limit of {MAX_DAYS:,.0f}."
    table.refuse(los > MAX_DAYS, problem, "Use days.", showing="los")
    return los


def _outcomes(table: Table) -> tuple[Array, tuple[str, ...]]:
    """Each stay's exit, and the exits' names. An empty destination is an unfinished stay."""
    if "destination" not in table:
        return np.zeros(len(table), dtype=np.int64), (ONLY_EXIT,)
    codes, spellings = labels(table.column("destination"))
    names = [spelling.strip() for spelling in spellings]
    exits = sorted(set(names) - {""})
    if len(exits) > MAX_EXITS:
        raise TableError(table.name, f"'destination' has over {MAX_EXITS} values.", "Group them.")
    positions = [exits.index(name) if name else CENSORED for name in names]
    return np.array([*positions, CENSORED], dtype=np.int64)[codes], tuple(exits)


def _persons(table: Table) -> Array | None:
    if "id" not in table or table.column("id").is_unique:
        return None
    person = pd.factorize(table.column("id"))[0]
    # A stay without an id is taken as a person's only one.
    return np.where(person < 0, len(person) + np.arange(len(person)), person)


def _pooled(
    outcome: Array, exits: tuple[str, ...], person: Array | None
) -> tuple[Array, tuple[str, ...]] | None:
    """The outcomes and exits with the rare ones pooled, if there are any."""
    named = pd.Series(pd.Categorical.from_codes(outcome, exits))
    pooled = pool_rare_labels(named, person)
    if pooled is named:
        return None
    codes, names = labels(pooled)
    return codes, tuple(names)


def _truncation(table: Table, los: Array, outcome: Array) -> tuple[Array | None, Array | None]:
    """`entry` and `max_los`, each None unless it says something."""
    entry = max_los = None
    if "entry" in table:
        spent = np.nan_to_num(table.numbers("entry", allow_missing=True))
        table.refuse(
            (spent < 0) | (spent > los),
            "'entry' is not between 0 and 'los'.",
            "Give the time already spent when the extract began. If it is something else, rename it.",
        )
        entry = spent if spent.any() else None
    if "max_los" in table:
        max_los = table.numbers("max_los")
        remedy = "Give the time from admission to the end of the extract."
        table.refuse(max_los < los, "'los' is longer than 'max_los'.", remedy)
        problem = "'max_los' is for an extract of finished stays alone, and this stay is unfinished."
        table.refuse(outcome == CENSORED, problem, "Leave that column out.")
    if entry is not None and max_los is not None:
        problem = "there is both an 'entry' and a 'max_los'."
        raise TableError(table.name, problem, "An extract chosen by date of discharge needs neither.")
    return entry, max_los
