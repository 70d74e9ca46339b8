"""The optimiser that all likelihood fits share.

Damped Newton-like steps within bounds. Far from the top the curvature is the objective's own (the outer
products of people's scores); near it BFGS corrects that; at the end the observed information decides.
It stops on the Newton decrement, which does not depend on how the parameters are scaled.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sim.core.compiling import kernel
from sim.core.errors import InputError
from sim.core.spec import Array


class Score(NamedTuple):
    """A log-likelihood, its gradient, and a positive semi-definite stand-in for minus its Hessian."""

    value: float
    gradient: Array
    information: Array


Objective = Callable[[Array], Score]


class Bounds(NamedTuple):
    """Limits on each working parameter, and on how far one step may move it. Numbers or arrays."""

    low: Array | float = -np.inf
    high: Array | float = np.inf
    reach: Array | float = 2.0


class Point(NamedTuple):
    """Where a climb has got to. Passing its `curvature` to the next climb carries on from there."""

    x: Array
    score: Score
    curvature: Array
    settled: bool


@dataclass(frozen=True)
class Optimum:
    """The top, with the covariance of the working parameters as `axes.T @ axes`."""

    x: Array
    value: float
    converged: bool
    axes: Array
    flat: Array
    at_bound: Array


# The decrement is the squared distance to the top in standard errors: 1e-6 is a thousandth of one.
TOLERANCE = 1e-6
UNBOUNDED = Bounds()


@kernel
def _step(gradient: Array, curvature: Array, low: Array, high: Array, damping: float) -> Array:
    """The damped Newton step within a box: what leaves it is held at the wall, and the rest re-solved.

    Compiled, because a multi-start on a small sample spends more time here than in its likelihood.
    """
    size = len(gradient)
    step, free, system = np.zeros(size), np.zeros(size), np.zeros((size, size + 1))
    for i in range(size):
        free[i] = (low[i] < 0 or gradient[i] > 0) and (high[i] > 0 or gradient[i] < 0)
    left_the_box = True
    while left_the_box:
        for i in range(size):
            system[i, size] = gradient[i] if free[i] else step[i]
            for j in range(size):
                system[i, j] = free[i] * curvature[i, j]
            system[i, i] += damping * curvature[i, i] + 1e-10 if free[i] else 1
        for i in range(size):
            if not system[i, i] > 0:
                return np.zeros(size)
            for below in range(i + 1, size):
                factor = system[below, i] / system[i, i]
                for j in range(i, size + 1):
                    system[below, j] -= factor * system[i, j]
        for i in range(size - 1, -1, -1):
            step[i] = system[i, size] / system[i, i]
            for above in range(i):
                system[above, size] -= system[above, i] * step[i]
        left_the_box = False
        for i in range(size):
            if free[i] and (step[i] < low[i] or step[i] > high[i]):
                step[i], free[i], left_the_box = min(max(step[i], low[i]), high[i]), 0, True
    return step


def climb(
    objective: Objective,
    start: Array,
    bounds: Bounds = UNBOUNDED,
    *,
    tolerance: float = TOLERANCE,
    steps: int = 500,
    curvature: Array | None = None,
) -> Point:
    """Climb from one start until the decrement is under `tolerance`, or the steps run out."""
    x = np.minimum(np.maximum(start, bounds.low), bounds.high)
    here = objective(x)
    curvature = here.information if curvature is None else curvature
    damping, uses_own = 1e-4, True
    for _ in range(steps if _is_finite(here) else 0):
        low, high = np.maximum(bounds.low - x, -bounds.reach), np.minimum(bounds.high - x, bounds.reach)
        step = _step(here.gradient, curvature, low, high, damping)
        promised = step @ (here.gradient - curvature @ step / 2)
        small = 0 <= 2 * promised < tolerance
        if small and abs(here.gradient @ _step(here.gradient, curvature, low, high, 1e-9)) < tolerance:
            return Point(x, here, curvature, True)
        target = np.minimum(np.maximum(x + step, bounds.low), bounds.high)
        there = objective(target) if promised > 0 else None
        if there is None or not _is_finite(there) or there.value < here.value:
            if damping > 1e8:
                break
            damping = max(8 * damping, 1e-5 if there is None else 1e-2)
            continue
        gain, change = there.value - here.value, here.gradient - there.gradient
        # A step that gains far more than it promised shows outer products to be too stiff, as they are
        # for a model that does not fit. BFGS then takes over, however far the top is.
        uses_own = gain > 1 and gain < promised * (1.4 if uses_own else 0.5)
        curvature = there.information if uses_own else _bfgs(curvature, step, change)
        damping = max(damping / 5, 1e-9) if gain > promised / 4 else 2 * damping
        x, here = target, there
    return Point(x, here, curvature, False)


def _bfgs(curvature: Array, step: Array, change: Array) -> Array:
    """The update with Powell's damping, which keeps the curvature positive."""
    bent = curvature @ step
    expected, found = step @ bent, step @ change
    if not expected > 0:
        return curvature
    if found < 0.2 * expected:
        change, found = bent + (change - bent) * (0.8 * expected / (expected - found)), 0.2 * expected
    return np.asarray(curvature + change[:, None] * (change / found) - bent[:, None] * (bent / expected))


def _is_finite(score: Score) -> bool:
    return bool(
        np.isfinite(score.value)
        and np.isfinite(score.gradient).all()
        and np.isfinite(score.information).all()
    )


def explore(
    objective: Objective,
    starts: Iterable[Array],
    bounds: Bounds = UNBOUNDED,
    *,
    tolerance: float = 1e-2,
    steps: int = 60,
) -> list[Point]:
    """Climb roughly from each start; the points reached, highest first."""
    points = [climb(objective, start, bounds, tolerance=tolerance, steps=steps) for start in starts]
    if not (points := [point for point in points if _is_finite(point.score)]):
        raise InputError("The likelihood is zero from every start. Check that the model allows these data.")
    return sorted(points, key=lambda point: -point.score.value)


def observed_information(objective: Objective, point: Point, bounds: Bounds = UNBOUNDED) -> Array:
    """Minus the Hessian, from differences of the analytic gradient. Nothing for a parameter at its bound."""
    x, size = point.x, len(point.x)
    moves = 1e-5 / np.sqrt(np.maximum(point.score.information.diagonal(), 1))
    moves[x + moves > bounds.high] *= -1
    matrix = np.zeros((size, size))
    for j in np.flatnonzero((x > bounds.low) & (x < bounds.high)):
        matrix[j] = (point.score.gradient - objective(x + moves * (np.arange(size) == j)).gradient) / moves[j]
    return (matrix + matrix.T) / 2


def _to_bounds(objective: Objective, point: Point, bounds: Bounds) -> Point:
    """Finish the journey of a parameter that creeps towards its bound, as the log of a zero rate does."""
    x, gradient = point.x, point.score.gradient
    wall = np.where(gradient < 0, bounds.low, bounds.high)
    for j in np.flatnonzero(np.isfinite(wall) & (x != wall) & (point.score.information.diagonal() < 1e-4)):
        moved = np.where(np.arange(len(x)) == j, wall, point.x)
        if gradient[j] and _is_finite(there := objective(moved)) and there.value >= point.score.value:
            point = point._replace(x=moved, score=there)
    return point


def maximise(
    objective: Objective,
    start: Array,
    bounds: Bounds = UNBOUNDED,
    *,
    curvature: Array | None = None,
    information: Callable[[Point], Array] | None = None,
) -> Optimum:
    """Climb to the top, confirm it with the observed information, and find what the data identify.

    `information` replaces `observed_information` where a method has a quicker way to it.
    """
    for _ in range(4):
        point = _to_bounds(objective, climb(objective, start, bounds, curvature=curvature), bounds)
        if not _is_finite(point.score):
            raise InputError("The likelihood is zero at the start. Check that the model allows these data.")
        x, gradient = point.x, point.score.gradient
        matrix = np.nan_to_num(
            information(point) if information else observed_information(objective, point, bounds)
        )
        free = (x > bounds.low) & (x < bounds.high)
        # Scaled by at least 1, so that a parameter with next to no information counts as flat.
        scale = np.sqrt(np.maximum(np.abs(matrix.diagonal()[free]), 1))
        strengths, vectors = np.linalg.eigh(matrix[free][:, free] / np.outer(scale, scale))
        directions = np.zeros((len(strengths), len(x)))
        directions[:, free] = vectors.T / scale
        known = strengths > 1e-6
        axes = directions[known] / np.sqrt(strengths[known])[:, None]
        pulled_in = np.where(x <= bounds.low, gradient, -gradient)[~free].clip(0)
        decrement = np.sum((axes @ gradient) ** 2) + np.sum((directions[~known] @ gradient) ** 2)
        decrement += np.sum(pulled_in**2 / np.maximum(point.score.information.diagonal()[~free], 1))
        converged = bool(decrement < 30 * TOLERANCE and strengths.min(initial=0) > -1e-3)
        if converged:
            break
        # Carry on with the true curvature, turned the right way up, and step off a saddle.
        curvature = np.diag(point.score.information.diagonal())
        curvature[np.ix_(free, free)] = (
            (vectors * (np.abs(strengths) + 1e-8)) @ vectors.T * np.outer(scale, scale)
        )
        start = x
        if strengths.min(initial=0) <= -1e-3:
            aside = np.clip(x + 0.1 * directions[0], bounds.low, bounds.high)
            start = aside if _is_finite(objective(aside)) else x
    flat = directions[~known]
    # One flat step moves no working parameter by more than a tenth of its reach.
    flat = 0.1 * flat / np.abs(flat / bounds.reach).max(axis=1, keepdims=True, initial=1e-300)
    return Optimum(x, point.score.value, converged, axes, flat, ~free)
