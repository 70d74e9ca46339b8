"""Arithmetic on a table's columns. The text is interpreted here and never run as Python."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from sim.core.errors import InputError
from sim.core.spec import Array

FUNCTIONS: dict[str, Any] = {
    "I": np.positive,
    "abs": np.abs,
    "exp": np.exp,
    "floor": np.floor,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "max": np.maximum,
    "min": np.minimum,
    "sqrt": np.sqrt,
}
OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
}
MAX_LENGTH = 1000

Lookup = Callable[[str], Array]


def quote(column: str) -> str:
    """A column's name as an expression."""
    try:
        plain = column.isidentifier() and isinstance(ast.parse(column, mode="eval").body, ast.Name)
    except SyntaxError:
        plain = False
    return column if plain else f"`{column}`"


def parse(text: str) -> ast.expr:
    """The syntax tree of `text`, in which backticks quote a column's name."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"A formula may have {MAX_LENGTH:,} characters at most. Shorten '{text[:40]}...'.")
    quoted = {f"_quoted{i}_": name for i, name in enumerate(re.findall("`([^`]*)`", text))}
    placeholders = iter(quoted)
    try:
        tree = ast.parse(re.sub("`[^`]*`", lambda _: next(placeholders), text).strip(), mode="eval")
    except (SyntaxError, ValueError, MemoryError):
        raise InputError(f"Cannot read '{text}'. Put backticks round a column name with spaces.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted.get(node.id, node.id)
    return tree.body


class Expression:
    """A checked expression, such as `log(bili)` or `(age > 80) & (sex == "F")`."""

    def __init__(self, text: str, tree: ast.expr) -> None:
        self.text = text
        self.columns: list[str] = []
        try:
            self._run = self._build(tree)
        except (RecursionError, OverflowError):
            raise InputError(f"'{text[:40]}...' is too large to work out. Simplify it.") from None

    def __call__(self, table: Mapping[str, Any]) -> Array:
        """Its values; NaN or infinite where undefined, for the caller to name the rows."""
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._run(lambda name: np.asarray(table[name])), dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"'{self.text}' does arithmetic on text. Use a column of numbers.") from None

    def _build(self, node: ast.expr) -> Callable[[Lookup], Any]:
        match node:
            case ast.Name(name):
                self.columns += [name] * (name not in self.columns)
                return lambda column: column(name)
            case ast.Constant(int() | float() | str() as value):
                constant = value if isinstance(value, str) else float(value)
                return lambda _: constant
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                function, operands = OPERATORS[type(op)], [left, right]
            case ast.Compare(left, [comparison], [right]) if type(comparison) in OPERATORS:
                function, operands = OPERATORS[type(comparison)], [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                function, operands = OPERATORS[type(sign)], [operand]
            case ast.Call(ast.Name(name), args, []) if name in FUNCTIONS and len(args) == FUNCTIONS[name].nin:
                function, operands = FUNCTIONS[name], args
            case _:
                raise InputError(
                    f"'{self.text}' is not allowed in a formula. Use column names, numbers, arithmetic, "
                    f"comparisons and the functions {', '.join(FUNCTIONS)}, C, bs and ns."
                )
        parts = [self._build(operand) for operand in operands]
        return lambda column: function(*(_widen(part(column)) for part in parts))


def _widen(values: Any) -> Any:
    # Small integers overflow, and booleans do not subtract.
    return values.astype(float) if getattr(values, "dtype", np.dtype(object)).kind in "biu" else values


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    """The checked expression that `text` spells."""
    return Expression(text, parse(text))
