"""A marker's mean path, split into curves in time and constants of the person."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.core.terms import Factor, factors

TIME = "time"


class Shapes(NamedTuple):
    """The marker's terms, each split into a constant of the person and a shape in time.

    Shapes 0 and 1 are always 1 and `time`, to which the random effects belong.
    """

    shapes: tuple[tuple[Factor, ...], ...]
    constants: tuple[tuple[Factor, ...], ...]
    shape_of: tuple[int, ...]
    """For each term, the position of its shape."""

    @classmethod
    def of(cls, terms: Iterable[str]) -> "Shapes":
        shapes: dict[tuple[str, ...], tuple[Factor, ...]] = {(): (), (TIME,): factors(TIME)}
        constants = []
        shape_of = []
        for term in terms:
            timed = tuple(factor for factor in factors(term) if TIME in factor.expression.columns)
            if not all(_is_curve(factor) for factor in timed):
                raise InputError(
                    f"The marker's term '{term}' is not a curve in time multiplied by covariates.",
                    "Write it like 'time:age' or 'ns(time, df=3) * sex'.",
                )
            key = tuple(factor.expression.text for factor in timed)
            shapes.setdefault(key, timed)
            shape_of.append(list(shapes).index(key))
            constants.append(tuple(factor for factor in factors(term) if factor not in timed))
        return cls(tuple(shapes.values()), tuple(constants), tuple(shape_of))

    def at(self, times: Array) -> Array:
        """Each shape's value at `times`, along a new first axis."""
        return _products(self.shapes, {TIME: times}, times.shape)

    def loadings(self, people: Any) -> Array:
        """For each term, what multiplies its shape for each person."""
        return _products(self.constants, people, (len(people),))

    def bends(self) -> list[float]:
        """Times at which a shape may not be smooth: a spline's knots, or the 2 of `max(time - 2, 0)`."""
        timed = [factor for shape in self.shapes for factor in shape]
        written = " ".join(factor.expression.text for factor in timed if not factor.spline)
        numbers = map(float, re.findall(r"(?<![\w.])\d+\.?\d*", written))
        knots = [knot for factor in timed for knot in factor.knots]
        return sorted({*numbers, *knots})


def _is_curve(factor: Factor) -> bool:
    """Whether a factor that reads the time reads nothing else, and does not take it for a category."""
    return len(factor.expression.columns) == 1 and (factor.level is None or bool(factor.spline))


def _products(products: tuple[tuple[Factor, ...], ...], table: Any, shape: tuple[int, ...]) -> Array:
    values = np.ones((len(products), *shape))
    for row, product in zip(values, products, strict=True):
        for factor in product:
            row *= factor(table)
    return values
