"""The values of marks, read from the events table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from estimators.core.tables import Table, TableError
from sim.core.disclosure import POOLED, pool_rare_labels
from sim.core.errors import Option
from sim.core.spec import Array
from sim.core.terms import labels
from sim.models.claims.marks import AMOUNTS, COUNTS, MarkLaw

MAX_LEVELS = 100
POSITIVE = ("gamma", "lognormal")


@dataclass(frozen=True)
class MarkValues:
    """A mark at each contact, NaN where it is missing. A categorical one holds positions in `levels`."""

    family: str
    y: Array
    levels: tuple[str, ...] = ()
    pooled: bool = False
    """Whether levels that too few people have were put together."""

    def take(self, rows: Array) -> "MarkValues":
        """The values at some contacts."""
        return replace(self, y=self.y[rows])

    def impossible(self) -> Array:
        """Where there is a value that the family cannot give."""
        y = self.y
        if self.family in POSITIVE:
            return np.asarray(y <= 0)
        if self.family == "bernoulli":
            return np.asarray((y != 0) & (y != 1) & ~np.isnan(y))
        if self.family in COUNTS:
            return np.asarray((y < 0) | (y > np.floor(y)))
        return np.asarray(y < 0) if self.family in AMOUNTS else np.zeros(len(y), bool)

    def merged(self, firsts: Array) -> "MarkValues":
        """One value for each run of lines: amounts add, readings average, and the rarest level stands."""
        if self.family in ("bernoulli", "categorical"):
            return replace(self, y=np.fmax.reduceat(self.y, firsts))
        known = np.add.reduceat(~np.isnan(self.y), firsts)
        amounts = np.nan_to_num(self.y)
        total = np.add.reduceat(amounts, firsts)
        if (amounts < 0).any():
            # A payment and its reversal must leave zero, not a rounding error.
            total[np.abs(total) < 1e-12 * np.add.reduceat(np.abs(amounts), firsts)] = 0
        total[known == 0] = np.nan
        return replace(self, y=total / np.maximum(known, 1) if self.family == "normal" else total)


def _read_categories(events: Table, name: str) -> MarkValues:
    """Levels run from the commonest to the rarest."""
    given = events.column(name)
    column = pool_rare_labels(given, events.column("id"))
    codes, names = labels(column)
    if len(names) > MAX_LEVELS:
        problem = f"'{name}' has {len(names):,} levels, over the limit of {MAX_LEVELS}."
        raise TableError("events", problem, "Group them.", key=name)
    order = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(names)), kind="stable")
    ranks = np.append(np.argsort(order), np.nan)
    return MarkValues("categorical", ranks[codes], tuple(names[i] for i in order), column is not given)


def read_mark(events: Table, name: str, family: str, reversals: bool) -> MarkValues:
    """A mark to be fitted. With `reversals`, an amount may be negative until its lines are merged."""
    if family == "categorical":
        return _read_categories(events, name)
    y = events.numbers(name, allow_missing=True)
    values = MarkValues(family, y)
    if family in AMOUNTS and not reversals:
        problem = f"'{name}' is negative ({{}}), which a {family} mark cannot be."
        events.refuse(
            y < 0, problem, f"If these are reversals, give {Option('negative', 'net')}.", showing=name
        )
    if family in POSITIVE and not reversals:
        problem = f"'{name}' is 0, which a {family} mark cannot be."
        events.refuse(y == 0, problem, f"Use zero_adjusted_{family}.", key=name)
    if family in COUNTS:
        events.refuse(
            y % 1 > 0, f"'{name}' is not a whole number ({{}}).", "Use another family.", showing=name
        )
    if family == "bernoulli":
        events.refuse(values.impossible(), f"'{name}' is {{}}.", "Use 0 or 1.", showing=name)
    return values


def read_marks_of(laws: Mapping[str, MarkLaw], events: Table) -> dict[str, MarkValues]:
    """The marks of a given model. A level that it does not know is one of its pooled levels, or missing."""
    marks: dict[str, MarkValues] = {}
    for name, law in laws.items():
        column = law.column or name
        levels = tuple(law.levels())
        if levels:
            codes, names = labels(events.column(column))
            position = pd.Index(levels).get_indexer(names)
            unknown = levels.index(POOLED) if POOLED in levels else np.nan
            y = np.append(np.where(position < 0, unknown, position), np.nan)[codes]
        else:
            y = events.numbers(column, allow_missing=True)
        for parent, present in law.only.items():
            is_present = np.isin(marks[parent].y, pd.Index(marks[parent].levels).get_indexer(present))
            y = np.where(is_present, y, np.nan)
        marks[name] = MarkValues(law.family, y, levels)
    return marks
