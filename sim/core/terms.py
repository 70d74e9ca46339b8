"""Terms: the columns of a design matrix, each named by text that says how to work it out.

`Intercept`, `age`, `I(age - 75)`, `sex[F]`, `sex[F]:age`, `ward[not "A", "B"]` and
`bs(time, knots=[0, 2, 8])[1]` are terms.
Nothing learnt from the data hides behind a name, so a model is just coefficients keyed by term.
"""

import ast
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import AfterValidator

from sim.core.disclosure import POOLED
from sim.core.errors import InputError, suggest
from sim.core.expressions import Expression, parse
from sim.core.spec import Array

INTERCEPT = "Intercept"
SPLINES = ("bs", "ns")
_FACTOR = re.compile(r'(?:`[^`]*`|"(?:\\.|[^"\\])*"|[^:])+')
_PLAIN_LEVEL = r"[\w .+<>=/-]+"
_QUOTED_LEVEL = r'"(?:\\.|[^"\\])*"'
_COLUMN = r'(?:`[^`]*`|[^"`])+?'
_LEVEL = re.compile(rf"({_COLUMN})\[({_QUOTED_LEVEL}|{_PLAIN_LEVEL})\]")
_OTHER_LEVELS = re.compile(rf"({_COLUMN})\[not ({_QUOTED_LEVEL}(?:, {_QUOTED_LEVEL})*)\]")


class Factor(NamedTuple):
    """An expression's value, the indicator of one of its levels, or one function of a spline basis."""

    expression: Expression
    level: str | None = None
    spline: str = ""
    knots: tuple[float, ...] = ()
    besides: tuple[str, ...] = ()
    """For the pooled level, the levels that it does not hold."""

    def __call__(self, table: Any) -> Array:
        if self.level is None:
            return self.expression(table)
        if self.spline:
            return spline_basis(self.spline, self.knots, self.expression(table))[..., int(self.level) - 1]
        codes, names = labels(table[self.expression.columns[0]])
        indicators = [name not in self.besides if self.besides else name == self.level for name in names]
        # A missing value has the code -1, which picks the NaN.
        return np.array([*indicators, np.nan])[codes]


def labels(values: Any) -> tuple[Array, list[str]]:
    """Each value's position among the distinct ones (-1 where missing), and those as text."""
    if not isinstance(values, pd.Series):
        values = np.asarray(values)
    codes, distinct = pd.factorize(values, sort=True)
    return codes, [_label(value) for value in distinct]


def _label(value: Any) -> str:
    """A value as text, with 1.0 and True both spelt `1`."""
    if isinstance(value, float | Decimal | bool | np.bool_) and value % 1 == 0:
        return str(int(value))
    return str(value)


def level_term(column: str, level: str) -> str:
    """The term that is 1 where `column` (an expression's spelling of it) equals `level`."""
    spelt = level if re.fullmatch(_PLAIN_LEVEL, level) else json.dumps(level)
    return f"{column}[{spelt}]"


def other_levels_term(column: str, levels: Iterable[str]) -> str:
    """The term that is 1 where `column` has none of `levels`. It names none of the others."""
    return f"{column}[not {', '.join(json.dumps(level, ensure_ascii=False) for level in levels)}]"


def spline_basis(kind: str, knots: Sequence[float], x: Array) -> Array:
    """A cubic basis without its intercept, continued in a straight line beyond the outer knots."""
    from scipy.interpolate import BSpline, CubicSpline

    if kind == "bs":
        spline = BSpline(np.pad(knots, 3, mode="edge"), np.eye(len(knots) + 2)[:, 1:], 3)
    else:
        spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    inside = np.clip(x, knots[0], knots[-1])
    slope = spline(inside, nu=1)
    return np.asarray(spline(inside) + (x - inside)[..., None] * slope)


def spline_size(kind: str, knots: Sequence[float]) -> int:
    """How many functions `spline_basis` gives."""
    return len(knots) + (1 if kind == "bs" else -1)


def _factor(text: str) -> Factor:
    others = _OTHER_LEVELS.fullmatch(text)
    if others and isinstance(name := parse(others[1]), ast.Name):
        return Factor(Expression(text, name), POOLED, besides=tuple(json.loads(f"[{others[2]}]")))
    levelled = _LEVEL.fullmatch(text)
    if not levelled:
        return Factor(Expression(text, parse(text)))
    level = json.loads(levelled[2]) if levelled[2].startswith('"') else levelled[2]
    match parse(levelled[1]):
        case ast.Name() as column:
            return Factor(Expression(text, column), level)
        case ast.Call(ast.Name(kind), [argument], [ast.keyword("knots", ast.List(items))]) if kind in SPLINES:
            knots = tuple(float(Expression(text, item)({})) for item in items)
            rising = len(knots) > 1 and min(np.diff(knots)) > 0
            if rising and level.isdecimal() and 1 <= int(level) <= spline_size(kind, knots):
                return Factor(Expression(text, argument), level, kind, knots)
    raise InputError(f"Cannot read the term '{text}'.", "Write column[level], or bs(x, knots=[0, 2, 8])[1].")


@lru_cache(maxsize=4096)
def factors(term: str) -> tuple[Factor, ...]:
    """The factors whose product is `term`; the intercept has none."""
    if term == INTERCEPT:
        return ()
    return tuple(_factor(text.strip()) for text in _FACTOR.findall(term))


def _checked(term: str) -> str:
    factors(term)
    return term


Term = Annotated[str, AfterValidator(_checked)]
Effects = dict[Term, float]


def columns_of(terms: Iterable[str]) -> list[str]:
    """The columns that `terms` read."""
    columns: list[str] = []
    for term in terms:
        for factor in factors(term):
            columns += factor.expression.columns
    return list(dict.fromkeys(columns))


def design(terms: Sequence[str], table: Any) -> Array:
    """A column per term, for each row of `table` (a DataFrame, or a mapping of columns)."""
    for column in columns_of(terms):
        if column not in table:
            raise InputError(
                f"The model needs the covariate '{column}'.", f"Add it. {suggest(column, table)}"
            )
    rows = max(map(len, table.values()), default=1) if isinstance(table, Mapping) else len(table)
    matrix = np.ones((rows, len(terms)))
    for j, term in enumerate(terms):
        for factor in factors(term):
            matrix[:, j] *= factor(table)
    return matrix


def linear(effects: Mapping[str, float], table: Any) -> Array:
    """The linear predictor for each row of `table`."""
    return np.asarray(design(list(effects), table) @ np.array(list(effects.values()), dtype=float))
