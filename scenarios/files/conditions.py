"""Expressions on a file's columns: row filters, and columns worked out from others."""

import ast
import contextlib
import datetime
from collections.abc import Callable
from functools import reduce
from itertools import permutations

import numpy as np
import pandas as pd

from scenarios.files.cells import Cells
from scenarios.files.dates import day_number, holds_dates
from sim.core.errors import InputError
from sim.core.expressions import Expression, parse
from sim.core.spec import Array


class _Elementwise(ast.NodeTransformer):
    """`and`, `or` and `in`, in the operators that work on whole columns."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        parts: list[ast.expr] = [self.visit(value) for value in node.values]
        return reduce(lambda a, b: ast.BinOp(a, operator, b), parts)

    def visit_Constant(self, node: ast.Constant) -> ast.Constant:
        # A number too long for a float is an id, which would equal its neighbours.
        return ast.Constant(str(node.value)) if isinstance(node.value, int) and node.value > 2**53 else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(
                left, [ast.In() | ast.NotIn() as test], [ast.List(items) | ast.Tuple(items)]
            ) if items:
                each, join = (ast.Eq(), ast.Or()) if isinstance(test, ast.In) else (ast.NotEq(), ast.And())
                return self.visit_BoolOp(ast.BoolOp(join, [ast.Compare(left, [each], [x]) for x in items]))
        return self.generic_visit(node)


def _tree(text: str) -> ast.expr:
    tree: ast.expr = _Elementwise().visit(parse(text))
    return tree


def columns_in(text: str) -> list[str]:
    """The columns that `text` reads. Anything that is not allowed in a formula is refused here."""
    return Expression(text, _tree(text)).columns


def equalities(text: str) -> list[tuple[str, object]]:
    """Each column that `text` tests for being, or not being, one value; and that value."""
    return [
        (column.id, other.value)
        for node in ast.walk(_tree(text))
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq)
        for column, other in permutations((node.left, node.comparators[0]))
        if isinstance(column, ast.Name) and isinstance(other, ast.Constant)
    ]


def plain(word: str) -> str:
    """Text as conditions compare it."""
    return " ".join(word.casefold().split())


def evaluate(text: str, cells: Callable[[str], Cells], days: Callable[[Cells], Array]) -> tuple[Array, Array]:
    """The value in each row, and whether a cell that it reads is empty. Text is compared in any case."""
    tree, table, empty = _tree(text), {}, []
    for node in ast.walk(tree):
        if not isinstance(node, ast.Compare):
            continue
        for column, other in permutations((node.left, node.comparators[0])):
            if not isinstance(column, ast.Name) or isinstance(other, ast.Name):
                continue
            word = other.value if isinstance(other, ast.Constant) and isinstance(other.value, str) else None
            if holds_dates(cells(column.id)):
                date = None
                with contextlib.suppress(ValueError):
                    date = datetime.date.fromisoformat(word or "")
                if date is None or not isinstance(other, ast.Constant):
                    raise InputError(
                        f"'{text}': compare '{column.id}' with a date in quotes, like \"2008-03-15\"."
                    )
                other.value = day_number(date)
            elif word is not None and isinstance(other, ast.Constant):
                labels = cells(column.id).labels()
                names = np.array([*(name.casefold() for name in labels.categories), ""], dtype=object)
                table[column.id], other.value = names[labels.codes], plain(word)
                empty.append(pd.isna(labels))
    expression = Expression(text, tree)
    for name in expression.columns:
        if name not in table:
            given = cells(name)
            flags = None if holds_dates(given) else given.flags()
            table[name] = (
                flags if flags is not None else days(given) if holds_dates(given) else given.numbers()
            )
            empty.append(np.isnan(table[name]))
    return expression(table), np.any(empty, axis=0)
