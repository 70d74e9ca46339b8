"""From a formula and a table to a well-conditioned design matrix."""

import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.formula_syntax import MAX_TERMS, Product, Variable, products_of, too_many_terms
from estimators.core.tables import Table, TableError
from sim.core.disclosure import POOLED, common_cells, inner_range, smallest_cell
from sim.core.errors import Option, suggest
from sim.core.spec import Array
from sim.core.terms import (
    SPLINES,
    Term,
    columns_of,
    design,
    labels,
    level_term,
    other_levels_term,
    spline_size,
)

Covariates = str | tuple[Term, ...]
"""A formula, or the terms that one expands to."""

TAKE_IT_OUT = "Take it out of the formula."
SPREADSHEET_ERROR = re.compile(r"#[A-Z/0_]+[!?]|#N/A")


def formula_columns(*formulas: Covariates) -> list[str]:
    """The columns that the formulas read. Anything that is not allowed in a formula is refused here."""
    columns: list[str] = []
    for formula in formulas:
        if isinstance(formula, str):
            for variable in itertools.chain.from_iterable(products_of(formula)):
                columns += variable.expression.columns
        else:
            columns += columns_of(formula)
    return list(dict.fromkeys(columns))


def complete_rows(table: Table, columns: Iterable[str]) -> Array:
    """Which rows have a value in every one of `columns`. Count the others in `Fit.left_out`."""
    complete = np.ones(len(table), dtype=bool)
    for column in columns:
        complete &= table.column(column).notna().to_numpy()
        if not complete.any():
            raise TableError(table.name, f"no row is left with a value of '{column}'.", TAKE_IT_OUT)
    return complete


@dataclass(frozen=True)
class Design:
    """Terms (the intercept is implied), and their columns centred and scaled for the optimiser."""

    terms: tuple[str, ...]
    matrix: Array
    centre: Array
    scale: Array
    levels: dict[str, tuple[str, ...]]
    """The levels of each categorical column, the reference first."""

    @classmethod
    def from_formula(cls, formula: Covariates, table: Table) -> "Design":
        """The design of `formula`, with the levels, knots and centres that `table` calls for."""
        if not isinstance(formula, str):
            return cls.from_terms(formula, table)
        for column in formula_columns(formula):
            table.column(column)
        products = products_of(formula)
        levels: dict[str, tuple[str, ...]] = {}
        terms: list[str] = []
        for product in products:
            choices = []
            for variable in product:
                names = _levels(variable, table)
                if names:
                    levels[variable.expression.columns[0]] = tuple(names)
                    choices.append(
                        _level_terms(variable, names, table, _has_margin(product, variable, products))
                    )
                else:
                    choices.append(_numeric_terms(variable, table, products))
            if len(terms) + math.prod(map(len, choices)) > MAX_TERMS:
                raise too_many_terms(formula)
            terms += [":".join(choice) for choice in itertools.product(*choices)]
            _refuse_small_cells(product, choices, table)
        return cls.from_terms(terms, table, levels)

    @classmethod
    def from_terms(
        cls, terms: Sequence[str], table: Table, levels: dict[str, tuple[str, ...]] | None = None
    ) -> "Design":
        """The design of terms that are already expanded. One that is constant or redundant is refused."""
        raw = design(terms, table.frame)
        if not terms:
            return cls((), raw, np.zeros(0), np.ones(0), levels or {})
        for term, values in zip(terms, np.ascontiguousarray(raw.T), strict=True):
            remedy = "Correct the row, or the formula."
            table.refuse(~np.isfinite(values), f"'{term}' has no finite value.", remedy)
            if np.ptp(values) <= 1e-12 * np.abs(values).max():
                raise _constant(table, term)
        centre = raw.mean(axis=0)
        matrix = raw - centre
        scale = np.sqrt(np.einsum("ij,ij->j", matrix, matrix) / len(matrix))
        matrix /= scale
        correlation = matrix.T @ matrix / len(matrix)
        for j in range(1, len(terms)):
            if np.linalg.eigvalsh(correlation[: j + 1, : j + 1])[0] < 1e-12:
                problem = f"'{terms[j]}' follows from the terms before it."
                raise TableError(table.name, problem, "Take one of them out.")
        return cls(tuple(terms), matrix, centre, scale, levels or {})

    def apply(self, table: Any) -> Array:
        """The same centred and scaled columns for other rows."""
        return np.asarray((design(self.terms, table) - self.centre) / self.scale)

    def natural(self, coefficients: Array) -> tuple[float, dict[str, float]]:
        """For coefficients of `matrix`: what to add to the intercept, and the effect of each raw term."""
        effects = coefficients / self.scale
        return float(-effects @ self.centre), dict(zip(self.terms, effects.tolist(), strict=True))


def _constant(table: Table, name: str) -> TableError:
    return TableError(table.name, f"'{name}' is the same in every row.", TAKE_IT_OUT)


def _has_margin(product: Product, variable: Variable, products: Sequence[Product]) -> bool:
    """Whether the formula also has `product` without `variable`. The intercept is the empty product."""
    margin = {other.text for other in product} - {variable.text}
    return not margin or any(margin == {other.text for other in each} for each in products)


def _levels(variable: Variable, table: Table) -> list[str]:
    """A categorical variable's levels, the reference first; none for a number."""
    if variable.role not in ("categorical", "column"):
        return []
    column = variable.expression.columns[0]
    if variable.role == "column" and _holds_numbers(table, column) and not _is_rare_flag(table, column):
        return []
    codes, names = labels(table.column(column))
    errors = [name for name in names if SPREADSHEET_ERROR.fullmatch(name)]
    if errors:
        problem = f"'{column}' holds a spreadsheet's error ({{}})."
        table.refuse(table.column(column).isin(errors), problem, "Correct it.", showing=column)
    if len(names) < 2:
        raise _constant(table, column)
    common = common_cells(codes, table.frame.get("id"))
    named = [name for name, enough in zip(names, common, strict=True) if enough and name != POOLED]
    if len(named) > MAX_TERMS:
        problem = f"'{column}' has {len(names):,} levels, over the limit of {MAX_TERMS}."
        raise TableError(table.name, problem, "Group them.")
    if not named:
        raise _too_few(table, f"no level of '{column}' is held by {smallest_cell()} people.")
    reference = _reference_level(variable, named, table)
    others = [name for name in named if name != reference]
    return [reference, *others] if len(named) == len(names) else [reference, *others, POOLED]


def _level_terms(variable: Variable, levels: list[str], table: Table, has_margin: bool) -> list[str]:
    """An indicator for each level. The reference has none where a simpler term stands in for it."""
    named = [level for level in levels if level != POOLED]
    terms = [level_term(variable.text, level) for level in (named[1:] if has_margin else named)]
    if POOLED in levels:
        pooled = other_levels_term(variable.text, named)
        # A pool that is itself too small gets no effect of its own, and so counts with the reference.
        if common_cells(1 - design([pooled], table.frame)[:, 0].astype(int), table.frame.get("id"))[0]:
            terms.append(pooled)
    return terms


def _is_rare_flag(table: Table, column: str) -> bool:
    """Whether a column of numbers is the same for all but a few people, of whom its effect would tell."""
    values = pd.to_numeric(table.column(column)).to_numpy(float, na_value=np.nan)
    if smallest_cell() == 1 or not len(values):
        return False
    unusual = values != np.median(values[:: 1 + len(values) // 1000])
    common = common_cells(unusual.astype(int), table.frame.get("id"), size=2)
    return bool(unusual.any() and common[0] and not common[1])


def _refuse_small_cells(product: Product, choices: list[list[str]], table: Table) -> None:
    """Refuse an interaction or a condition whose effect would rest on a few people alone."""
    is_plain = len(product) == 1 and product[0].role in ("column", "categorical")
    if is_plain or smallest_cell() == 1 or not all(choices):
        return
    cells = np.zeros(len(table), dtype=int)
    for term in itertools.chain.from_iterable(choices):
        values = design([term], table.frame)[:, 0]
        if np.all((values == 0) | (values == 1)):
            cells = pd.factorize(2 * cells + values)[0]
    if not common_cells(cells, table.frame.get("id")).all():
        name = ":".join(variable.text for variable in product)
        raise _too_few(table, f"'{name}' singles out fewer than {smallest_cell()} people.")


def _too_few(table: Table, problem: str) -> TableError:
    remedy = f"{TAKE_IT_OUT} For results that will not be passed on, set {Option('min_cell', 1)}."
    return TableError(table.name, f"{problem} Its effects would tell of individuals.", remedy)


def _reference_level(variable: Variable, names: list[str], table: Table) -> str:
    if variable.reference is None:
        return names[0]
    wanted = labels([variable.reference])[1][0]
    if wanted not in names:
        problem = f"'{variable.expression.columns[0]}' has no level '{wanted}' to compare with."
        raise TableError(table.name, problem, suggest(wanted, names))
    return wanted


def _holds_numbers(table: Table, column: str) -> bool:
    """Whether a column is of numbers, whatever its type. A stray word among numbers is refused."""
    values = table.column(column)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return False
    if pd.api.types.is_numeric_dtype(values.dtype):
        return True
    distinct = pd.Series(values.dropna().unique(), dtype=object)
    numeric = pd.to_numeric(distinct, errors="coerce").notna()
    is_text = distinct.map(lambda value: isinstance(value, str))
    meant_as_numbers = (
        values.dtype.kind in "mM"
        or (numeric & ~is_text).any()
        or (values.dtype == object and numeric.all())
        # One stray word must not turn a column of ages into a hundred categories.
        or numeric.sum() > max(10, len(distinct) / 2)
    )
    if meant_as_numbers:
        table.numbers(column)
    return bool(meant_as_numbers)


def _numeric_terms(variable: Variable, table: Table, products: Sequence[Product]) -> list[str]:
    if variable.role in SPLINES:
        return _spline_terms(variable, table)
    if variable.role in ("poly", "raw_poly"):
        return _polynomial_terms(variable, table)
    # Centring would change the model for a variable in a product that has no simpler term beside it.
    within = [product for product in products if variable.text in (other.text for other in product)]
    if variable.role != "column" or not all(_has_margin(each, variable, products) for each in within):
        return [variable.text]
    # A number as far from 0 as a calendar year is centred, since a rate at 0 would overflow.
    x = variable.expression(table.frame)
    if np.isfinite(x).all() and 0 < 100 * x.std() < abs(x.mean()):
        return [f"I({variable.text} - {_round_mean(x)})"]
    return [variable.text]


def _round_mean(x: Array) -> str:
    """The mean, rounded to the first digit of the standard deviation."""
    digits = -math.floor(math.log10(x.std()))
    return f"{round(x.mean(), digits):.15g}"


def _polynomial_terms(variable: Variable, table: Table) -> list[str]:
    """Powers about a round mean, which give the same fit as R's orthogonal polynomials; or raw powers."""
    x = variable.expression(table.frame)
    base = f"({variable.text})" if " " in variable.text else variable.text
    first = f"I({variable.text})" if " " in variable.text else variable.text
    if variable.role == "poly" and np.isfinite(x).all() and x.std() > 0:
        base = f"({base} - {_round_mean(x)})"
        first = f"I{base}"
    return [first, *(f"I({base} ** {power})" for power in range(2, variable.df + 1))]


def _spline_terms(variable: Variable, table: Table) -> list[str]:
    knots = list(variable.knots)
    if not knots:
        x = variable.expression(table.frame)
        count = variable.df - 1 if variable.role == "bs" else variable.df + 1
        finite = np.isfinite(x)
        ids = table.frame["id"][finite] if "id" in table else None
        quantiles = np.quantile(x[finite], np.linspace(0, 1, max(count, 2))).clip(
            *inner_range(x[finite], ids)
        )
        digits = 2 - math.floor(math.log10(np.ptp(quantiles) or 1))
        knots = np.unique(quantiles.round(digits)).tolist()
    if len(knots) < 2:
        raise _constant(table, variable.text)
    basis = f"{variable.role}({variable.text}, knots={knots})"
    return [f"{basis}[{i + 1}]" for i in range(spline_size(variable.role, knots))]
