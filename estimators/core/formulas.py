"""From a formula and a table to a well-conditioned design matrix.

formulaic expands the algebra (`a * b`). It evaluates nothing: `sim.models.terms` does that, safely.
"""

import ast
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimators.core.tables import Table, TableError
from sim.core.errors import InputError
from sim.core.expressions import MAX_LENGTH, Expression, parse, quote
from sim.core.spec import Array
from sim.core.terms import SPLINES, Term, columns_of, design, labels, level_term, spline_size

MAX_TERMS = 200
Covariates = str | tuple[Term, ...]
"""A formula, or the terms that one expands to."""


class _Variable(NamedTuple):
    """One factor of a formula, before the data have said which levels or knots it has."""

    text: str
    expression: Expression
    wrapper: str = ""
    df: int = 4
    knots: tuple[float, ...] = ()


def _variable(text: str) -> _Variable:
    match parse(text):
        case ast.Call(ast.Name("C"), [ast.Name(name) as column], []):
            return _Variable(quote(name), Expression(text, column), "C")
        case ast.Call(ast.Name(kind), [argument, *rest], keywords) if kind in SPLINES:
            inner = Expression(text, argument)
            for node in ast.walk(argument):
                if isinstance(node, ast.Name) and node.id in inner.columns:
                    node.id = quote(node.id)
            spline = _Variable(
                ast.unparse(argument), expression=Expression(text, parse(ast.unparse(argument))), wrapper=kind
            )
            match [*rest, *keywords]:
                case []:
                    return spline
                case [ast.Constant(int(df)) | ast.keyword("df", ast.Constant(int(df)))] if 0 < df <= 30:
                    return spline._replace(df=df)
                case [ast.keyword("knots", ast.List(items))]:
                    return spline._replace(knots=tuple(float(Expression(text, item)({})) for item in items))
            raise InputError(
                f"Cannot read '{text}'. Write {kind}(x, df=4), or list all knots, outer ones too."
            )
        case ast.Name(name) as column:
            return _Variable(quote(name), Expression(text, column), "column")
        case tree:
            return _Variable(text, Expression(text, tree))


def _most_terms(node: Any) -> float:
    """A bound on how far a formula expands, known before it does."""
    if not hasattr(node, "operator"):
        return 1
    sizes = [_most_terms(argument) for argument in node.args]
    if node.operator.symbol in ("**", "^"):
        return float(min(sizes[0], 1e9) ** min(int(str(node.args[1])), 9))
    return sum(sizes) if node.operator.symbol in "+-" else math.prod(size + 1 for size in sizes)


@lru_cache(maxsize=256)
def _products(formula: str) -> tuple[tuple[_Variable, ...], ...]:
    if formula.strip() in ("", "1"):
        return ()
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    advice = "Write it like 'age + sex' or 'sex * age', with no '~', and keep the intercept."
    try:
        huge = len(formula) > MAX_LENGTH or re.search(r"\)\s*(\*\*|\^)\s*\d\d", formula)
        if huge or _most_terms(DefaultFormulaParser().get_ast(formula)) > 25 * MAX_TERMS:
            raise InputError(f"'{formula[:60]}' expands past the limit of {MAX_TERMS} terms. Shorten it.")
        terms: Any = Formula(formula)
        products = [[(factor.expr, factor.eval_method.value) for factor in term.factors] for term in terms]
    except InputError:
        raise
    except (FormulaicError, SyntaxError, AttributeError, TypeError, ValueError, RecursionError):
        raise InputError(f"Cannot read the formula '{formula}'. {advice}") from None
    if [("1", "literal")] not in products:
        raise InputError(f"The formula '{formula}' has no intercept. {advice}")
    return tuple(
        tuple(_variable(quote(text) if method == "lookup" else text) for text, method in product)
        for product in products
        if product != [("1", "literal")]
    )


def formula_columns(*formulas: Covariates) -> list[str]:
    """The columns that the formulas read. Anything that is not allowed in a formula is refused here."""
    columns: list[str] = []
    for formula in formulas:
        if isinstance(formula, str):
            columns += [
                c for product in _products(formula) for each in product for c in each.expression.columns
            ]
        else:
            columns += columns_of(formula)
    return list(dict.fromkeys(columns))


def complete_rows(table: Table, columns: Iterable[str]) -> Array:
    """Which rows have a value in every one of `columns`. Count the others in `Fit.left_out`."""
    complete = np.ones(len(table), dtype=bool)
    for column in columns:
        complete &= table.column(column).notna().to_numpy()
        if not complete.any():
            raise TableError(
                table.name, f"no row is left with a value of '{column}'. Take it out of the formula."
            )
    return complete


def _levels(variable: _Variable, table: Table) -> list[str]:
    """A categorical variable's levels, the reference first; none for a number."""
    if variable.wrapper not in ("C", "column"):
        return []
    values = table.column(column := variable.expression.columns[0])
    if variable.wrapper == "column" and values.dtype.kind in "biuf":
        return []
    names = labels(values)[1]
    numeric = pd.to_numeric(pd.Series(names), errors="coerce").notna()
    undeclared = variable.wrapper == "column" and not isinstance(values.dtype, pd.CategoricalDtype)
    # One stray word must not turn a column of ages into a hundred categories.
    if undeclared and (values.dtype.kind in "mM" or numeric.sum() > max(10, len(names) / 2)):
        table.numbers(column)
        return []
    if len(names) > MAX_TERMS:
        raise TableError(
            table.name, f"'{column}' has {len(names):,} levels, over the limit of {MAX_TERMS}. Group them."
        )
    if len(names) < 2:
        raise TableError(table.name, f"'{column}' is the same in every row. Take it out of the formula.")
    return names


def _centred(variable: _Variable, table: Table) -> str:
    """A number's term. One as far from 0 as a calendar year is centred, since a rate at 0 would overflow."""
    if variable.wrapper != "column":
        return variable.text
    x = variable.expression(table.frame)
    if not (np.isfinite(x).all() and 0 < 100 * x.std() < abs(x.mean())):
        return variable.text
    return f"I({variable.text} - {round(x.mean(), -math.floor(math.log10(x.std()))):.15g})"


def _spline_terms(variable: _Variable, table: Table) -> list[str]:
    knots = list(variable.knots)
    if not knots:
        x = variable.expression(table.frame)
        count = max(2, variable.df + (-1 if variable.wrapper == "bs" else 1))
        quantiles = np.quantile(x[np.isfinite(x)], np.linspace(0, 1, count))
        knots = np.unique(quantiles.round(2 - int(np.log10(np.ptp(quantiles) or 1) // 1))).tolist()
    if len(knots) < 2:
        raise TableError(
            table.name, f"'{variable.text}' is the same in every row. Take it out of the formula."
        )
    basis = f"{variable.wrapper}({variable.text}, knots={knots})"
    return [f"{basis}[{i + 1}]" for i in range(spline_size(variable.wrapper, knots))]


@dataclass(frozen=True)
class Design:
    """Terms (the intercept is implied), and their columns centred and scaled for the optimiser."""

    terms: tuple[str, ...]
    matrix: Array
    centre: Array
    scale: Array
    levels: dict[str, tuple[str, ...]]

    @classmethod
    def from_formula(cls, formula: Covariates, table: Table) -> "Design":
        if not isinstance(formula, str):
            return cls.from_terms(formula, table)
        for column in formula_columns(formula):
            table.column(column)
        products = _products(formula)
        present = {frozenset(variable.text for variable in product) for product in (*products, ())}
        # Centring would change the model for a variable in a product that has no simpler term beside it.
        alone = {text for texts in present for text in texts if texts - {text} not in present}
        terms: list[str] = []
        levels: dict[str, tuple[str, ...]] = {}
        for product in products:
            choices = []
            for variable in product:
                if names := _levels(variable, table):
                    levels[variable.expression.columns[0]] = tuple(names)
                    # The reference level is dropped only where a simpler term stands in for it.
                    covered = frozenset(other.text for other in product if other is not variable) in present
                    choices.append([level_term(variable.text, name) for name in names[covered:]])
                elif variable.wrapper in SPLINES:
                    choices.append(_spline_terms(variable, table))
                else:
                    choices.append([variable.text if variable.text in alone else _centred(variable, table)])
            if len(terms) + math.prod(map(len, choices)) > MAX_TERMS:
                raise InputError(f"'{formula}' expands past the limit of {MAX_TERMS} terms. Shorten it.")
            terms += [":".join(choice) for choice in itertools.product(*choices)]
        return cls.from_terms(terms, table, levels)

    @classmethod
    def from_terms(
        cls, terms: Sequence[str], table: Table, levels: dict[str, tuple[str, ...]] | None = None
    ) -> "Design":
        raw = design(terms, table.frame)
        if not terms:
            return cls((), raw, np.zeros(0), np.ones(0), {})
        for term, values in zip(terms, raw.T, strict=True):
            table.refuse(
                ~np.isfinite(values), f"'{term}' has no finite value. Correct the row, or the formula."
            )
            if np.ptp(values) <= 1e-12 * np.abs(values).max():
                raise TableError(
                    table.name, f"'{term}' is the same in every row. Take it out of the formula."
                )
        centre, scale = raw.mean(axis=0), raw.std(axis=0)
        matrix = (raw - centre) / scale
        correlation = matrix.T @ matrix / len(matrix)
        for j in range(1, len(terms)):
            if np.linalg.eigvalsh(correlation[: j + 1, : j + 1])[0] < 1e-12:
                raise TableError(
                    table.name, f"'{terms[j]}' follows from the terms before it. Take one of them out."
                )
        return cls(tuple(terms), matrix, centre, scale, levels or {})

    def apply(self, table: Any) -> Array:
        """The same centred and scaled columns for other rows."""
        return np.asarray((design(self.terms, table) - self.centre) / self.scale)

    def natural(self, coefficients: Array) -> tuple[float, dict[str, float]]:
        """For coefficients of `matrix`: what to add to the intercept, and the effect of each raw term."""
        effects = coefficients / self.scale
        return float(-effects @ self.centre), dict(zip(self.terms, effects.tolist(), strict=True))
