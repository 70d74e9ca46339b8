"""What a fit knows of its own error, and intervals from that."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator
from scipy import special

from sim.core.errors import InputError
from sim.core.spec import Array, Spec

Link = Literal["identity", "log", "logit", "atanh"]
Curve = Callable[[Array], Array]

# What moves by this share of its standard error in one flat step is not identified.
DRIFT = 0.02
Z = float(special.ndtri(0.975))
"""The standard errors in half a 95% interval."""


class LinkFunctions(NamedTuple):
    """A link, its inverse, and the inverse's slope at a natural value, which vanishes at the range's ends."""

    forward: Curve
    inverse: Curve
    slope: Curve


LINKS = {
    "identity": LinkFunctions(np.positive, np.positive, np.ones_like),
    "log": LinkFunctions(np.log, np.exp, np.positive),
    "logit": LinkFunctions(special.logit, special.expit, lambda p: p * (1 - p)),
    "atanh": LinkFunctions(np.arctanh, np.tanh, lambda r: 1 - r**2),
}
FORWARD, INVERSE, SLOPE = range(3)


def on_links(links: Any, part: int, values: Array) -> Array:
    """Apply `FORWARD`, `INVERSE` or `SLOPE` of each value's own link, along the last axis."""
    links = np.broadcast_to(links, values.shape[-1:])
    result = np.empty(values.shape)
    with np.errstate(all="ignore"):
        for link in set(links):
            result[..., links == link] = LINKS[link][part](values[..., links == link])
    return result


def interval_table(estimates: pd.Series, se: Array, links: Any, level: float = 0.95) -> pd.DataFrame:
    """Estimates with Wald intervals made on each one's link scale, which keeps them in range."""
    values = estimates.to_numpy(float)
    with np.errstate(all="ignore"):
        half_width = np.where(
            se == 0, 0, special.ndtri((1 + level) / 2) * se / on_links(links, SLOPE, values)
        )
        low, high = on_links(links, INVERSE, on_links(links, FORWARD, values) + np.outer([-1, 1], half_width))
    return pd.DataFrame({"estimate": values, "se": se, "low": low, "high": high}, index=estimates.index)


def wilson(share: Any, trials: Any) -> tuple[Any, Any]:
    """Wilson's 95% interval for a proportion, which stays within 0 and 1 and does not vanish there."""
    weight = Z**2 / (trials + Z**2)
    middle = share + weight * (0.5 - share)
    half_width = np.sqrt(weight * (1 - weight) * share * (1 - share) + weight**2 / 4)
    return middle - half_width, middle + half_width


class Uncertainty(Spec):
    """The covariance of a model's estimates, on their natural scale."""

    names: tuple[str, ...]
    """The parameters, in the order of the rows and columns."""
    covariance: tuple[tuple[float, ...], ...]
    """Their covariance matrix."""
    boundary: tuple[str, ...] = ()
    """The parameters that lie on the edge of their range, and so have no standard error."""
    flat: tuple[tuple[float, ...], ...] = ()
    """Directions in which the likelihood does not change. What moves along one is not identified."""

    @model_validator(mode="after")
    def _square(self) -> Self:
        if any(len(row) != len(self.names) for row in (self.covariance, *self.covariance, *self.flat)):
            raise InputError("the covariance needs a row and a column for each name.", "Fit the model again.")
        return self

    def axes(self) -> Array:
        """Rows of one standard error each, whose outer products sum to the covariance."""
        covariance = np.reshape(self.covariance, (len(self.names),) * 2)
        scale = np.sqrt(np.diag(covariance))
        unit = np.where(scale > 0, scale, 1)
        variances, directions = np.linalg.eigh(covariance / np.outer(unit, unit))
        kept = variances > 1e-13
        return np.asarray((directions[:, kept] * np.sqrt(variances[kept])).T * scale)

    def propagate(
        self, function: Callable[[Mapping[str, float]], Array], values: Mapping[str, float], links: list[Link]
    ) -> Array:
        """The delta-method standard error of `function`; NaN for a result that the data do not identify."""
        centre = np.array([values[name] for name in self.names])
        room = np.where(np.equal(links, "identity"), np.inf, on_links(links, SLOPE, centre))
        middle = function(values)

        def slope(direction: Array) -> Array:
            direction = np.where(room > 0, direction, 0)
            moved = direction != 0
            step = 1e-5 * np.min(room[moved] / np.abs(direction[moved]), initial=1)
            return np.asarray(
                (function(dict(zip(self.names, centre + step * direction, strict=True))) - middle) / step
            )

        if len(self.boundary) == len(self.names):
            return np.full(len(middle), np.nan)
        se = np.sqrt(sum((slope(axis) ** 2 for axis in self.axes()), np.zeros_like(middle)))
        for direction in self.flat:
            se[drifts(slope(np.array(direction)), se, middle)] = np.nan
        return np.asarray(se)


def drifts(slope: Array, se: Array, value: Array) -> Array:
    """Whether a quantity moves along a flat direction by more than rounding would explain."""
    return np.asarray(np.abs(slope) > DRIFT * se + 1e-7 * np.abs(value))
