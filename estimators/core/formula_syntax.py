"""Reads a formula such as `sex * poly(age, 2)` into products of variables, before any data are seen.

formulaic expands the algebra (`a * b`). It evaluates nothing: `sim.core.expressions` does that, safely.
"""

import ast
import math
import re
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from sim.core.errors import InputError
from sim.core.expressions import MAX_LENGTH, Expression, in_python_spelling, parse, quote, unparse

MAX_TERMS = 200
MAX_SPLINE_DF = 30
MAX_DEGREE = 6
HOW_TO_WRITE = "Write it like 'age + sex' or 'sex * age', with nothing before a '~', and keep the intercept."


class Variable(NamedTuple):
    """One factor of a formula, before the data have said which levels or knots it has."""

    text: str
    expression: Expression
    role: Literal["column", "expression", "categorical", "bs", "ns", "poly", "raw_poly"]
    df: int = 4
    """The number of a spline's columns, or a polynomial's degree."""
    knots: tuple[float, ...] = ()
    reference: str | float | None = None
    """The level that the others are compared with, if the formula names one."""


Product = tuple[Variable, ...]


@lru_cache(maxsize=256)
def products_of(formula: str) -> tuple[Product, ...]:
    """The products of variables that `formula` expands to, without the intercept."""
    right_side = in_python_spelling(formula).strip().removeprefix("~").strip()
    if right_side in ("", "1"):
        return ()
    expanded = _expand(right_side)
    if ["1"] not in expanded:
        raise InputError(f"The formula '{formula}' has no intercept.", HOW_TO_WRITE)
    return tuple(tuple(map(_variable, factors)) for factors in expanded if factors != ["1"])


def too_many_terms(formula: str) -> InputError:
    """The error for a formula that expands past the limit."""
    return InputError(f"'{formula[:60]}' expands past the limit of {MAX_TERMS} terms.", "Shorten it.")


def _expand(formula: str) -> list[list[str]]:
    """The text of each factor of each term."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    if len(formula) > MAX_LENGTH or re.search(r"\)\s*\*\*\s*\d\d", formula):
        raise too_many_terms(formula)
    try:
        if _most_terms(DefaultFormulaParser().get_ast(formula)) > 25 * MAX_TERMS:
            raise too_many_terms(formula)
        terms: Any = Formula(formula)
        return [[_factor_text(factor) for factor in term.factors] for term in terms]
    except InputError:
        raise
    except (FormulaicError, SyntaxError, AttributeError, TypeError, ValueError, RecursionError):
        raise InputError(f"Cannot read the formula '{formula}'.", HOW_TO_WRITE) from None


def _factor_text(factor: Any) -> str:
    return quote(factor.expr) if factor.eval_method.value == "lookup" else str(factor.expr)


def _most_terms(node: Any) -> float:
    """An upper bound on how far a formula expands, known before it does."""
    if not hasattr(node, "operator"):
        return 1
    sizes = [_most_terms(argument) for argument in node.args]
    if node.operator.symbol == "**":
        exponent = min(int(str(node.args[1])), 9)
        return float(min(sizes[0], 1e9) ** exponent)
    if node.operator.symbol in "+-":
        return sum(sizes)
    return math.prod(size + 1 for size in sizes)


def _variable(text: str) -> Variable:
    match parse(text):
        case ast.Call(ast.Name("C" | "factor" | "relevel"), [argument, *rest], keywords):
            return _categorical(text, argument, [*rest, *keywords])
        case ast.Call(ast.Name("bs"), [argument, *rest], keywords):
            return _spline(text, _inner(text, argument)._replace(role="bs"), [*rest, *keywords])
        case ast.Call(ast.Name("ns"), [argument, *rest], keywords):
            return _spline(text, _inner(text, argument)._replace(role="ns"), [*rest, *keywords])
        case ast.Call(ast.Name("poly"), [argument, *rest], keywords):
            return _polynomial(text, _inner(text, argument), [*rest, *keywords])
        case ast.Name(name) as column:
            return Variable(quote(name), Expression(text, column), "column")
        case tree:
            return Variable(text, Expression(text, tree), "expression")


def _inner(text: str, argument: ast.expr) -> Variable:
    """The expression that a spline or polynomial is a function of."""
    expression = Expression(text, argument)
    return Variable(unparse(argument, expression.columns), expression, "expression")


def _categorical(text: str, argument: ast.expr, options: list[ast.AST]) -> Variable:
    match argument:
        case ast.Name(name) as column:
            variable = Variable(quote(name), Expression(text, column), "categorical")
        case ast.Call(ast.Name("factor"), [ast.Name(name) as column], []):
            variable = Variable(quote(name), Expression(text, column), "categorical")
        case _:
            raise InputError(f"Cannot read '{text}'.", "Give it the name of one column, as in factor(ward).")
    match options:
        case [] | [ast.Name("Treatment") | ast.Call(ast.Name("Treatment"), [], [])]:
            return variable
        case [
            ast.Call(ast.Name("Treatment"), [ast.Constant(level)], [])
            | ast.Call(ast.Name("Treatment"), [], [ast.keyword("reference", ast.Constant(level))])
            | ast.keyword("ref", ast.Constant(level))
            | ast.Constant(level)
        ] if isinstance(level, str | int | float):
            return variable._replace(reference=level)
    raise InputError(f"Cannot read '{text}'.", 'Write C(x), or C(x, Treatment("b")) to compare with level b.')


def _spline(text: str, spline: Variable, options: list[ast.AST]) -> Variable:
    match options:
        case []:
            return spline
        case [ast.Constant(int(df)) | ast.keyword("df", ast.Constant(int(df)))] if 0 < df <= MAX_SPLINE_DF:
            return spline._replace(df=df)
        case [ast.keyword("knots", ast.List(items))]:
            return spline._replace(knots=tuple(float(Expression(text, item)({})) for item in items))
    remedy = f"Write {spline.role}(x, df=4), or list all knots, outer ones too."
    raise InputError(f"Cannot read '{text}'.", remedy)


def _polynomial(text: str, inner: Variable, options: list[ast.AST]) -> Variable:
    polynomial = inner._replace(role="poly", df=1)
    for option in options:
        match option:
            case ast.Constant(int(df)) | ast.keyword("degree", ast.Constant(int(df))) if 0 < df <= MAX_DEGREE:
                polynomial = polynomial._replace(df=df)
            case ast.keyword("raw", ast.Constant(True) | ast.Name("TRUE" | "T")):
                polynomial = polynomial._replace(role="raw_poly")
            case ast.keyword("raw", ast.Constant(False) | ast.Name("FALSE" | "F")):
                pass
            case _:
                remedy = f"Write poly(x, 2), with a degree of 1 to {MAX_DEGREE}."
                raise InputError(f"Cannot read '{text}'.", remedy)
    return polynomial
