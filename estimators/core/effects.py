"""Log-linear effects on their way from a centred design to a model."""

import numpy as np

from estimators.core.formulas import Design
from sim.core.errors import InputError, listing
from sim.core.spec import Array
from sim.core.uncertainty import DRIFT

# Assumed: a log ratio with a larger standard error than this is one that the data do not bound.
WIDEST_ERROR = 10
# Beyond this logarithm, the variance of a rate cannot be held in a float.
FURTHEST_SHIFT = 330


def intercept_shift(design: Design, coefficients: Array) -> tuple[float, dict[str, float]]:
    """`design.natural`, refused if the exponential of the shift would be out of range."""
    shift, effects = design.natural(coefficients)
    if abs(shift) > FURTHEST_SHIFT:
        raise InputError(
            f"The model is out of range where {listing(design.terms)} would be 0.",
            "Centre each, as in I(year - 2020), or leave out one that has too few stays.",
        )
    return shift, effects


def unbounded_effects(axes: Array, design: Design, parameters: slice | Array) -> Array:
    """A flat direction for each effect that heads for infinity, as in a group in which nobody died.

    Args:
        axes: Those of the optimum.
        design: The terms that have the effects.
        parameters: Where those effects lie among the working parameters.
    """
    directions = []
    for effect, column in zip(axes[:, parameters].T, design.matrix.T, strict=True):
        se = np.linalg.norm(effect)
        if se * np.ptp(column) > WIDEST_ERROR:
            # So short that only what is closely tied to this effect drifts along it.
            directions.append(1.25 * DRIFT * effect @ axes / se)
    return np.reshape(directions, (-1, axes.shape[1]))
