"""Expressions on a file's columns: row filters, and columns worked out from others.

A condition may hold somebody's id, so no message repeats it.
"""

import ast
import datetime
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.tables import ColumnError
from scenarios.files.cells import Cells
from scenarios.files.dates import holds_dates
from scenarios.files.times import day_number
from sim.core.expressions import Expression, parse
from sim.core.spec import Array


class _Elementwise(ast.NodeTransformer):
    """Rewrites `and`, `or` and `in` as the operators that work on whole columns."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        parts: list[ast.expr] = [self.visit(value) for value in node.values]
        return reduce(lambda left, right: ast.BinOp(left, operator, right), parts)

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        # A number too long for a float is an id, which would equal its neighbours.
        if isinstance(node.value, int) and node.value > 2**53:
            return ast.Constant(str(node.value))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(left, [ast.In()], [ast.List(items) | ast.Tuple(items)]) if items:
                tests: list[ast.expr] = [ast.Compare(left, [ast.Eq()], [item]) for item in items]
                return self.visit_BoolOp(ast.BoolOp(ast.Or(), tests))
            case ast.Compare(left, [ast.NotIn()], [ast.List(items) | ast.Tuple(items)]) if items:
                tests = [ast.Compare(left, [ast.NotEq()], [item]) for item in items]
                return self.visit_BoolOp(ast.BoolOp(ast.And(), tests))
        return self.generic_visit(node)


def _tree(text: str) -> ast.expr:
    tree: ast.expr = _Elementwise().visit(parse(text))
    return tree


def columns_in(text: str) -> list[str]:
    """The columns that `text` reads. Anything that is not allowed in a formula is refused here."""
    return Expression(text, _tree(text)).columns


def _comparisons(tree: ast.expr) -> Iterator[tuple[str, ast.cmpop, ast.Constant]]:
    """Each comparison of a column with a constant."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(ast.Name(column), [test], [ast.Constant() as constant]):
                yield column, test, constant
            case ast.Compare(ast.Constant() as constant, [test], [ast.Name(column)]):
                yield column, test, constant


def _needs_a_date(cells: Cells) -> ColumnError:
    return ColumnError(
        f"'{cells.name}' holds dates.",
        "Compare it with a date in quotes, like '2008-03-15'.",
        file=cells.file,
        key=cells.name,
    )


def _as_day(cells: Cells, value: object) -> float:
    try:
        return day_number(datetime.date.fromisoformat(value if isinstance(value, str) else ""))
    except ValueError:
        raise _needs_a_date(cells) from None


def _compared_with_arithmetic(tree: ast.expr) -> Iterator[str]:
    """The columns that are compared with a sum of constants, as a date without its quotes is."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.Compare):
            continue
        sides = [node.left, *node.comparators]
        for side in sides:
            has_column = any(isinstance(part, ast.Name) for part in ast.walk(side))
            if isinstance(side, ast.BinOp) and not has_column:
                yield from (other.id for other in sides if isinstance(other, ast.Name))


def _alphabetical_ranks(cells: Cells) -> tuple[Array, pd.Index]:
    """Each row's place among the sorted lower-case labels, of which the empty one is first; and those."""
    labels = cells.labels()
    ranks, names = pd.factorize(pd.Index([*(name.casefold() for name in labels.categories), ""]), sort=True)
    return ranks[labels.codes], names


class Evaluated(NamedTuple):
    """An expression's value in each row."""

    values: Array
    empty: Array
    """Which rows have an empty cell among those that it reads."""
    never_equal: list[str]
    """The columns that it tests for a text that is in none of their rows."""


def evaluate(text: str, cells_of: Callable[[str], Cells], days_of: Callable[[Cells], Array]) -> Evaluated:
    """Work out an expression, given each column's cells and a way to read dates. Text matches in any case."""
    tree = _tree(text)
    cells = {name: cells_of(name) for name in columns_in(text)}
    dated = {name for name, column in cells.items() if holds_dates(column)}
    for name in _compared_with_arithmetic(tree):
        if name in dated:
            raise _needs_a_date(cells[name])
    ranked: dict[str, tuple[Array, pd.Index]] = {}
    never_equal = []
    for name, test, constant in _comparisons(tree):
        if name in dated:
            constant.value = _as_day(cells[name], constant.value)
        elif isinstance(constant.value, str):
            # Text is compared by its place in the alphabet; one that is in no row falls between two.
            if name not in ranked:
                ranked[name] = _alphabetical_ranks(cells[name])
            labels = ranked[name][1]
            word = " ".join(constant.value.casefold().split())
            constant.value = float(labels.searchsorted(word)) - (0 if word in labels else 0.5)
            if word not in labels and isinstance(test, ast.Eq | ast.NotEq):
                never_equal.append(cells[name].name)
    table, empty = {}, []
    for name, column in cells.items():
        if name in ranked:
            table[name] = ranked[name][0]
        elif name in dated:
            table[name] = days_of(column)
        elif column.holds_numbers() or not column.holds_flags():
            table[name] = column.numbers()
        else:
            table[name] = column.flags()
        empty.append(table[name] == 0 if name in ranked else np.isnan(table[name]))
    values = Expression(f"the expression in {', '.join(cells)}", tree)(table)
    return Evaluated(values, np.any(empty, axis=0), list(dict.fromkeys(never_equal)))
