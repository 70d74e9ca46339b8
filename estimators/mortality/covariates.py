"""Which columns of `people` are offered to the funnel, and their values at the index date."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.core.formulas import Design, complete_rows, formula_columns
from estimators.core.tables import People, Table, TableError
from estimators.mortality.options import LARGEST
from sim.core.disclosure import POOLED
from sim.core.errors import listing
from sim.core.expressions import quote
from sim.core.spec import Array
from sim.core.terms import columns_of, design, labels

FOLLOW_UP_COLUMNS = ("id", "entry", "exit", "died")
MAX_LEVELS = 50
MOST_MISSING = 0.05
# Assumed: nothing known in advance explains this share of the variance in the dates of death.
MOST_FORESEEN = 0.75


def _unusable(values: pd.Series) -> str:
    """Why a column is not taken as a covariate unless it is named."""
    distinct = values.nunique()
    reasons = {
        "dates": values.dtype.kind in "mM",
        "often empty": values.isna().mean() > MOST_MISSING,
        "the same for all": distinct < 2,
        "too many levels": distinct > MAX_LEVELS
        and pd.to_numeric(values, errors="coerce").isna().mean() > 0.5,
    }
    return next((reason for reason, holds in reasons.items() if holds), "")


def _tells_outcome(values: pd.Series, people: People) -> bool:
    """Whether a column was plainly filled in afterwards, as a cause of death or a length of follow-up is."""
    if values.dtype.kind in "iuf":
        numbers = pd.Series(people.table.numbers(str(values.name), allow_missing=True))
        living, dead = numbers[~people.died], numbers[people.died]
        apart = ((dead < living.min()) | (dead > living.max())).mean() > 0.9 and living.count() >= len(dead)
        times = pd.DataFrame({"x": numbers, "entry": people.entry, "exit": people.exit})
        like = times.assign(length=times["exit"] - times["entry"]).corr("spearman")["x"].abs().fillna(0)
        # A year of enrolment may follow the exits closely, and is known in advance.
        if apart or like[["exit", "length"]].max() > max(0.95, like["entry"]):
            return True
    group = labels(values)[0] + 1
    sizes, deaths = np.bincount(group), np.bincount(group, people.died)
    fatal = (deaths == sizes) & (people.died.mean() ** sizes < 1e-4)
    return bool(deaths[fatal].sum() > deaths.sum() / 4)


def _dates_the_deaths(names: list[str], people: People) -> str | None:
    """The chief of some numbers that together tell when people died, as ages at entry and at exit do."""
    columns = {name: people.table.numbers(name, allow_missing=True) for name in names}
    dead = pd.DataFrame(columns | {"entry": people.entry, "exit": people.exit})[people.died].dropna()
    # With few deaths to a column, chance alone would explain much.
    if not names or len(dead) < 10 * len(names):
        return None
    scaled = ((dead - dead.mean()) / dead.std().replace(0, np.inf)).fillna(0).to_numpy()
    exit, entry = scaled[:, -1], scaled[:, -2:-1]
    unexplained = exit - entry @ np.linalg.lstsq(entry, exit)[0]
    slopes = np.linalg.lstsq(scaled[:, :-1], unexplained)[0]
    if np.var(scaled[:, :-1] @ slopes) <= MOST_FORESEEN * max(np.var(unexplained), 1e-9):
        return None
    return max(zip(names, slopes, strict=False), key=lambda pair: (pair[0] != "age", abs(pair[1])))[0]


def _refuse_hindsight(names: list[str], people: People) -> None:
    frame = people.table.frame
    alone = (name for name in names if name != "age" and _tells_outcome(frame[name], people))
    numeric = [name for name in names if frame[name].dtype.kind in "iuf"]
    if name := next(alone, None) or _dates_the_deaths(numeric, people):
        raise TableError(
            "people",
            f"'{name}' gives away who died, or when. Remove it, or name what is known at the "
            "index date, as in covariates = 'age + sex'.",
        )


@dataclass(frozen=True)
class Covariates:
    """Terms, and the levels that their categorical columns had in training."""

    terms: tuple[str, ...]
    levels: dict[str, tuple[str, ...]]
    notes: tuple[str, ...] = ()

    @classmethod
    def choose(cls, formula: str | None, people: People) -> "Covariates":
        """Those of `formula`, or else every further column that is fit for it."""
        frame, formulas, notes = people.table.frame, [formula or ""], []
        if formula is None:
            further = [name for name in frame if name not in FOLLOW_UP_COLUMNS and isinstance(name, str)]
            reasons = {name: _unusable(frame[name]) for name in further}
            formulas = [quote(name) for name in further if not reasons[name]]
            if unused := [f"{name} ({reason})" for name, reason in reasons.items() if reason]:
                notes.append(f"Not used as covariates: {listing(unused, 10)}.")
            _refuse_hindsight([name for name in further if not reasons[name]], people)
        columns = formula_columns(*formulas)
        if outcomes := [name for name in columns if name in ("exit", "died")]:
            raise TableError("people", f"'{outcomes[0]}' is the outcome. Take it out of the covariates.")
        table = people.table.where(complete_rows(people.table, columns))
        designs = [Design.from_formula(formula, table) for formula in formulas]
        notes.append(f"Covariates, taken as known at the index date: {listing(columns, 20) or 'none'}.")
        return cls(
            tuple(term for found in designs for term in found.terms),
            {column: names for found in designs for column, names in found.levels.items()},
            tuple(notes),
        )

    def complete(self, table: Table) -> Array:
        """Who has every covariate. A level that training never saw must not pass for the reference."""
        complete = np.ones(len(table), bool)
        for column in columns_of(self.terms):
            complete &= table.column(column).notna().to_numpy()
        for column in columns_of(self.terms):
            if POOLED in self.levels.get(column, ()):
                continue
            if column in self.levels:
                codes, names = labels(table.column(column))
                unknown = np.array([name not in self.levels[column] for name in names] + [False])[codes]
                known = listing(self.levels[column])
                table.refuse(
                    unknown & complete, f"training saw no {column} {{}}. Use one of {known}.", showing=column
                )
            else:
                table.numbers(column, allow_missing=True)
        return complete

    def at(self, people: People, rows: Array, time: float) -> Array:
        """A column per term. `age` is the age at entry, and has grown since."""
        frame = people.table.frame[columns_of(self.terms)].iloc[rows]
        if "age" in frame and "age" not in self.levels:
            frame = frame.assign(age=pd.to_numeric(frame["age"]) + (time - people.entry[rows]) / 365.25)
        values = design(self.terms, frame)
        for term, column in zip(self.terms, values.T, strict=True):
            Table("people", frame).refuse(
                ~(np.abs(column) < LARGEST), f"'{term}' has no value below {LARGEST:g}. Correct the row."
            )
        return values.astype(np.float32)
