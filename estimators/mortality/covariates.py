"""Which columns of `people` are offered to the funnel, and their values at the index date."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from estimators.core.formulas import Design, complete_rows, formula_columns
from estimators.core.tables import People, Table, TableError
from estimators.mortality.options import DEFAULT_COVARIATES, LARGEST
from sim.core.clock import YEAR
from sim.core.disclosure import POOLED
from sim.core.errors import Option, listing
from sim.core.spec import Array
from sim.core.terms import Term, columns_of, design, labels

OUTCOME_COLUMNS = ("exit", "died", "death")
MAX_LEVELS = 50
MOST_MISSING = 0.05
# Assumed: nothing known in advance explains this share of the variance in the dates of death.
MOST_FORESEEN = 0.75


def _why_unusable(values: pd.Series) -> str:
    """Why one of the default covariates is not taken unless it is named. Empty if it is."""
    distinct = values.nunique()
    if values.dtype.kind in "mM":
        return "dates"
    if values.isna().mean() > MOST_MISSING:
        return "often empty"
    if distinct < 2:
        return "the same for all"
    if distinct > MAX_LEVELS and pd.to_numeric(values, errors="coerce").isna().mean() > 0.5:
        return "too many levels"
    return ""


def _number_tells_outcome(name: str, people: People) -> bool:
    """Whether a number sets the dead apart, or follows the exits, as a length of follow-up does."""
    numbers = pd.Series(people.table.numbers(name, allow_missing=True))
    living = numbers[~people.died]
    dead = numbers[people.died]
    outside = (dead < living.min()) | (dead > living.max())
    if outside.mean() > 0.9 and living.count() >= len(dead):
        return True
    times = pd.DataFrame({"number": numbers, "entry": people.entry, "exit": people.exit})
    times["length"] = times["exit"] - times["entry"]
    correlations = times.corr("spearman")["number"].abs().fillna(0)
    # A year of enrolment may follow the exits closely, and is known in advance.
    return bool(correlations[["exit", "length"]].max() > max(0.95, correlations["entry"]))


def _level_tells_outcome(values: pd.Series, people: People) -> bool:
    """Whether a quarter of the deaths have levels that no survivor has, as a cause of death would give."""
    group = labels(values)[0] + 1
    sizes = np.bincount(group)
    deaths = np.bincount(group, people.died)
    fatal = (deaths == sizes) & (people.died.mean() ** sizes < 1e-4)
    return bool(deaths[fatal].sum() > deaths.sum() / 4)


def _dates_the_deaths(names: list[str], people: People) -> str | None:
    """The chief of some numbers that together tell when people died, as ages at entry and at exit do."""
    columns = {name: people.table.numbers(name, allow_missing=True) for name in names}
    dead = pd.DataFrame(columns | {"entry": people.entry, "exit": people.exit})[people.died].dropna()
    # With few deaths to a column, chance alone would explain much.
    if not names or len(dead) < 10 * len(names):
        return None
    scaled = ((dead - dead.mean()) / dead.std().replace(0, np.inf)).fillna(0)
    exit = scaled.pop("exit").to_numpy()
    entry = scaled[["entry"]].to_numpy()
    unexplained = exit - entry @ np.linalg.lstsq(entry, exit, rcond=None)[0]
    slopes = pd.Series(np.linalg.lstsq(scaled, unexplained, rcond=None)[0], scaled.columns)
    if np.var(scaled @ slopes) <= MOST_FORESEEN * max(np.var(unexplained), 1e-9):
        return None
    return max(names, key=lambda name: (name != "age", abs(slopes[name])))


def _refuse_hindsight(names: list[str], people: People) -> None:
    """Refuse a column that was plainly filled in after the deaths."""
    frame = people.table.frame
    numeric = [name for name in names if frame[name].dtype.kind in "iuf" and name != "entry"]
    telling = [name for name in numeric if name != "age" and _number_tells_outcome(name, people)]
    telling += [name for name in names if name != "age" and _level_tells_outcome(frame[name], people)]
    name = telling[0] if telling else _dates_the_deaths(numeric, people)
    if name:
        remedy = f"Name only what is known at the index date, as in {Option('covariates', 'age + sex')}."
        raise TableError("people", f"'{name}' gives away who died, or when.", remedy, key=name)


def _default_formulas(frame: pd.DataFrame) -> tuple[list[str], list[str]]:
    """The default covariates that are there and usable, and a note of the other columns."""
    reasons = {}
    for name in frame:
        if name in DEFAULT_COVARIATES:
            reasons[name] = _why_unusable(frame[name])
        elif name not in ("id", "entry", *OUTCOME_COLUMNS):
            reasons[name] = "not named"
    unused = [f"{name} ({reason})" for name, reason in reasons.items() if reason]
    notes = [f"Not used as covariates: {listing(unused, 10)}."] if unused else []
    return [name for name, reason in reasons.items() if not reason], notes


def _has_unnamed_level(values: pd.Series, levels: Sequence[str]) -> Array:
    codes, names = labels(values)
    # A missing value has the code -1, which picks the last.
    return np.array([name not in levels for name in names] + [False])[codes]


def at_time(people: People, columns: Sequence[str], rows: Array, time: float | Array) -> pd.DataFrame:
    """Some people's columns. A numeric `age` is the age at entry, and has grown since."""
    frame = people.table.frame[list(columns)].iloc[rows]
    if "age" in frame and frame["age"].dtype.kind in "iuf":
        frame = frame.assign(age=frame["age"].astype(float) + (time - people.entry[rows]) / YEAR)
    return frame


@dataclass(frozen=True)
class PersonTerms:
    """The covariates' terms, and the levels that their categorical columns had in training."""

    terms: tuple[Term, ...]
    levels: dict[str, tuple[str, ...]]
    pooled_shares: dict[str, float] = field(default_factory=dict)
    """By column, the share of people whose level was too rare to name, rounded up to a whole percentage."""

    @classmethod
    def choose(cls, formula: str | None, people: People) -> tuple["PersonTerms", list[str]]:
        """Those of `formula`, or else the default ones; and notes on the choice."""
        formulas, notes = _default_formulas(people.table.frame) if formula is None else ([formula], [])
        columns = formula_columns(*formulas)
        for name in columns:
            if name in OUTCOME_COLUMNS:
                problem = f"'{name}' is the outcome."
                raise TableError("people", problem, "Take it out of the covariates.", key=name)
        table = people.table.where(complete_rows(people.table, columns))
        _refuse_hindsight(columns, people)
        designs = [Design.from_formula(formula, table) for formula in formulas]
        terms = tuple(term for found in designs for term in found.terms)
        levels = {column: names for found in designs for column, names in found.levels.items()}
        pooled_shares = {
            column: math.ceil(100 * _has_unnamed_level(table.column(column), names).mean()) / 100
            for column, names in levels.items()
            if POOLED in names
        }
        notes.append(f"Covariates, taken as known at the index date: {listing(columns, 20) or 'none'}.")
        return cls(terms, levels, pooled_shares), notes

    def only(self, terms: Sequence[str]) -> "PersonTerms":
        """Some of the terms."""
        columns = columns_of(terms)
        levels = {name: known for name, known in self.levels.items() if name in columns}
        pooled_shares = {name: share for name, share in self.pooled_shares.items() if name in columns}
        return PersonTerms(tuple(terms), levels, pooled_shares)

    def complete(self, table: Table) -> Array:
        """Who has every covariate. A level that training never saw must not pass for another."""
        columns = columns_of(self.terms)
        complete = np.ones(len(table), bool)
        for column in columns:
            complete &= table.column(column).notna().to_numpy()
        for column in columns:
            if column not in self.levels:
                table.numbers(column, allow_missing=True)
                continue
            unnamed = _has_unnamed_level(table.column(column), self.levels[column]) & complete
            # About as many may have rare levels as had in training.
            if unnamed.sum() > math.ceil(2 * self.pooled_shares.get(column, 0) * len(table)):
                remedy = f"Use one of {listing(self.levels[column])}."
                table.refuse(unnamed, f"training saw no {column} {{}}.", remedy, showing=column, key=column)
        return complete

    def at(self, people: People, rows: Array, time: float) -> Array:
        """A column per term, for the people `rows`."""
        columns = columns_of(self.terms)
        frame = people.table.frame[columns].iloc[rows]
        if "age" not in self.levels:
            frame = at_time(people, columns, rows, time)
        values = design(self.terms, frame)
        table = Table("people", frame)
        for term, column in zip(self.terms, values.T, strict=True):
            problem = f"'{term}' has no value below {LARGEST:g}."
            table.refuse(~(np.abs(column) < LARGEST), problem, "Correct the row.")
        return values.astype(np.float32)
