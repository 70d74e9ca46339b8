"""From the covariance of the optimiser's working parameters to that of a model's own, by the delta method."""

from collections.abc import Callable

import numpy as np

from estimators.core.optimiser import Optimum
from sim.core.spec import Array
from sim.core.uncertainty import Uncertainty
from sim.models.model import Model

STEP = 1e-6

Parameters = Callable[[Array], Array]


def natural_uncertainty(
    optimum: Optimum, build: Callable[[Array], Model], parameters: Parameters | None = None
) -> Uncertainty:
    """The uncertainty of the model that `build` makes from the working parameters at `optimum`.

    parameters: gives the values of that model's parameters, if that is quicker than building it.
    """

    def of_built_model(working: Array) -> Array:
        return np.array(list(build(working).parameters().values()), dtype=float)

    parameters = parameters or of_built_model
    slots = build(optimum.x).slots()
    names = np.array(list(slots), dtype=object)
    links = np.array([slot.link for slot in slots.values()])
    axes = _slopes(parameters, optimum.x, optimum.axes).reshape(-1, len(names))
    flat = _slopes(parameters, optimum.x, optimum.flat).reshape(-1, len(names))
    immovable = ~np.any(axes, axis=0) & ~np.any(flat, axis=0)
    on_boundary = immovable | _at_an_edge(parameters, optimum, links, np.linalg.norm(axes, axis=0))
    return Uncertainty(
        names=tuple(names),
        covariance=(axes.T @ axes).tolist(),
        boundary=tuple(names[on_boundary]),
        flat=flat.tolist(),
    )


def _slopes(parameters: Parameters, working: Array, directions: Array) -> Array:
    """Each natural parameter's derivative along each direction, by central differences."""
    slopes = []
    for direction in directions:
        step = STEP / max(np.abs(direction).max(initial=0), 0.01)
        rise = parameters(working + step * direction) - parameters(working - step * direction)
        slopes.append(rise / (2 * step))
    return np.array(slopes)


def _at_an_edge(parameters: Parameters, optimum: Optimum, links: Array, se: Array) -> Array:
    """Which probabilities are 0 or 1, and which rates are set by a working parameter at its bound."""
    values = parameters(optimum.x)
    at_edge = (links == "logit") & (np.minimum(values, 1 - values) < 1e-7)
    for bounded in np.flatnonzero(optimum.at_bound):
        inward = optimum.x.copy()
        inward[bounded] -= STEP * np.sign(optimum.x[bounded] or -1)
        follows = np.abs(parameters(inward) - values) > 0.4 * STEP * np.abs(values)
        at_edge |= (links == "log") & follows & (se < 1e-6)
    return np.asarray(at_edge)
