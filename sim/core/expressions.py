"""Arithmetic on a table's columns. The text is interpreted here and never run as Python."""

import ast
import copy
import re
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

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

_QUOTED = r"""`[^`]*`|"(?:\\.|[^"\\])*"|'[^']*'"""
_OTHER_SPELLINGS = re.compile(rf"(?P<quoted>{_QUOTED})|(?P<power>\^)|\b(?:np|numpy|as)\.(?=\w+\()")

Evaluator = Callable[[Mapping[str, Any]], Any]


def in_python_spelling(text: str) -> str:
    """`text` with R's `^` as `**`, and `np.log` or `as.factor` as the bare function, outside quotes."""

    def respell(found: re.Match[str]) -> str:
        return "**" if found["power"] else found["quoted"] or ""

    return _OTHER_SPELLINGS.sub(respell, text)


def quote(column: str) -> str:
    """A column's name as an expression: in backticks unless it is a plain name."""
    try:
        plain = column.isidentifier() and isinstance(ast.parse(column, mode="eval").body, ast.Name)
    except SyntaxError:
        plain = False
    return column if plain else f"`{column}`"


def parse(text: str) -> ast.expr:
    """The syntax tree of `text`, in which backticks quote a column's name."""
    if len(text) > MAX_LENGTH:
        raise InputError(
            f"A formula may have {MAX_LENGTH:,} characters at most.", f"Shorten '{text[:40]}...'."
        )
    quoted: dict[str, str] = {}

    def placeholder(found: re.Match[str]) -> str:
        name = f"_quoted{len(quoted)}_"
        quoted[name] = found[1]
        return name

    source = re.sub("`([^`]*)`", placeholder, in_python_spelling(text))
    try:
        tree = ast.parse(source.strip(), mode="eval")
    except (SyntaxError, ValueError, MemoryError):
        raise InputError(f"Cannot read '{text}'.", "Put backticks round a column name with spaces.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted.get(node.id, node.id)
    return tree.body


def unparse(tree: ast.expr, columns: Collection[str]) -> str:
    """The text of a syntax tree, with those `columns` in backticks that need them."""
    tree = copy.deepcopy(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in columns:
            node.id = quote(node.id)
    return ast.unparse(tree)


class Expression:
    """A checked expression, such as `log(bili)` or `(age > 80) & (sex == "F")`, and the columns it reads."""

    def __init__(self, text: str, tree: ast.expr) -> None:
        self.text = text
        self.columns: list[str] = []
        try:
            self._evaluate = self._evaluator(tree)
        except (RecursionError, OverflowError):
            raise InputError(f"'{text[:40]}...' is too large to work out.", "Simplify it.") from None

    def __call__(self, table: Mapping[str, Any]) -> Array:
        """Its values; NaN or infinite where undefined, for the caller to name the rows."""
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self._evaluate(table), dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"'{self.text}' does arithmetic on text.", "Use a column of numbers.") from None

    def _evaluator(self, node: ast.expr) -> Evaluator:
        match node:
            case ast.Name(name):
                if name not in self.columns:
                    self.columns.append(name)
                return lambda table: np.asarray(table[name])
            case ast.Constant(int() | float() | str() as value):
                constant = value if isinstance(value, str) else float(value)
                return lambda _: constant
        function, operands = self._operation(node)
        parts = [self._evaluator(operand) for operand in operands]
        return lambda table: function(*(_as_floats(part(table)) for part in parts))

    def _operation(self, node: ast.expr) -> tuple[Any, list[ast.expr]]:
        """The NumPy function that a node applies, and its operands. Any other node is refused."""
        match node:
            case ast.BinOp(left, operator, right) if type(operator) in OPERATORS:
                return OPERATORS[type(operator)], [left, right]
            case ast.Compare(left, [comparison], [right]) if type(comparison) in OPERATORS:
                return OPERATORS[type(comparison)], [left, right]
            case ast.UnaryOp(sign, operand) if type(sign) in OPERATORS:
                return OPERATORS[type(sign)], [operand]
            case ast.Call(ast.Name(name), args, []) if name in FUNCTIONS and len(args) == FUNCTIONS[name].nin:
                return FUNCTIONS[name], args
        raise InputError(
            f"'{self.text}' is not allowed in a formula.",
            "Use column names, numbers, arithmetic, comparisons and the functions "
            f"{', '.join(FUNCTIONS)}, C, factor, poly, bs and ns.",
        )


def _as_floats(values: Any) -> Any:
    """Numbers of any type as floats: small integers overflow, and booleans and Decimals lack operations."""
    if not isinstance(values, np.ndarray | np.generic):
        return values
    if values.dtype.kind in "biu":
        return values.astype(float)
    if values.dtype == object and pd.api.types.infer_dtype(values) not in ("string", "mixed-integer"):
        return np.where(pd.isna(values), np.nan, values).astype(float)
    return values


@lru_cache(maxsize=1024)
def expression(text: str) -> Expression:
    """The checked expression that `text` spells."""
    return Expression(text, parse(text))
