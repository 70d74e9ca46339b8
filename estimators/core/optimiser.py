"""The optimiser that all likelihood fits share.

It takes damped Newton steps within bounds (Levenberg-Marquardt). Far from the maximum, the curvature is the
objective's own, usually the outer products of people's scores (BHHH). Near it, BFGS updates correct that.
The observed information then confirms the maximum.

It stops on the Newton decrement, which does not depend on how the parameters are scaled.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sim.core.compiling import inline, kernel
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
    """Where a search has got to. Passing its `curvature` to the next search carries on from there."""

    x: Array
    score: Score
    curvature: Array
    settled: bool
    """Whether the search met its tolerance."""


@dataclass(frozen=True)
class Optimum:
    """The maximum, with the covariance of the working parameters as `axes.T @ axes`."""

    x: Array
    value: float
    converged: bool
    axes: Array
    flat: Array
    """Directions, one a row, in which the likelihood does not change."""
    at_bound: Array


# The decrement is the squared distance to the maximum in standard errors: 1e-6 is a thousandth of one.
TOLERANCE = 1e-6
UNBOUNDED = Bounds()
# Eigenvalues of the scaled information: below the first a direction is flat, and below the second a saddle.
FLAT = 1e-6
SADDLE = -1e-3


@inline
def _solve(system: Array, solution: Array) -> bool:
    """Gaussian elimination, with the right side in the last column. False unless positive definite."""
    size = len(solution)
    for i in range(size):
        if not system[i, i] > 0:
            return False
        for below in range(i + 1, size):
            factor = system[below, i] / system[i, i]
            for j in range(i, size + 1):
                system[below, j] -= factor * system[i, j]
    for i in range(size - 1, -1, -1):
        solution[i] = system[i, size] / system[i, i]
        for above in range(i):
            system[above, size] -= system[above, i] * solution[i]
    return True


@kernel
def _newton_step(gradient: Array, curvature: Array, low: Array, high: Array, damping: float) -> Array:
    """The damped Newton step within limits. A part that passes one is held there, and the rest re-solved.

    Compiled, because a multi-start on a small sample spends more time here than in its likelihood.
    """
    size = len(gradient)
    step = np.zeros(size)
    free = np.zeros(size)
    system = np.zeros((size, size + 1))
    for i in range(size):
        free[i] = (low[i] < 0 or gradient[i] > 0) and (high[i] > 0 or gradient[i] < 0)
    passed_a_limit = True
    while passed_a_limit:
        for i in range(size):
            for j in range(size):
                system[i, j] = free[i] * curvature[i, j]
            if free[i]:
                system[i, i] += damping * curvature[i, i] + 1e-10
                system[i, size] = gradient[i]
            else:
                system[i, i] += 1
                system[i, size] = step[i]
        if not _solve(system, step):
            return np.zeros(size)
        passed_a_limit = False
        for i in range(size):
            if free[i] and (step[i] < low[i] or step[i] > high[i]):
                step[i] = min(max(step[i], low[i]), high[i])
                free[i] = 0
                passed_a_limit = True
    return step


def local_maximum(
    objective: Objective,
    start: Array,
    bounds: Bounds = UNBOUNDED,
    *,
    tolerance: float = TOLERANCE,
    steps: int = 500,
    curvature: Array | None = None,
) -> Point:
    """The local maximum that one start leads to, or as near as the steps allow.

    Args:
        objective: The log-likelihood.
        start: The working parameters to start from.
        bounds: Their limits.
        tolerance: The Newton decrement at which to stop.
        steps: The most steps to take.
        curvature: Minus the Hessian at the start, if better is known than the objective's own.
    """
    x = np.minimum(np.maximum(start, bounds.low), bounds.high)
    here = objective(x)
    if curvature is None:
        curvature = here.information
    if not _is_finite(here):
        return Point(x, here, curvature, False)
    damping = 1e-4
    uses_own_curvature = True
    for _ in range(steps):
        low = np.maximum(bounds.low - x, -bounds.reach)
        high = np.minimum(bounds.high - x, bounds.reach)
        step = _newton_step(here.gradient, curvature, low, high, damping)
        predicted = step @ (here.gradient - curvature @ step / 2)
        if 0 <= 2 * predicted < tolerance:
            undamped = _newton_step(here.gradient, curvature, low, high, 1e-9)
            if abs(here.gradient @ undamped) < tolerance:
                return Point(x, here, curvature, True)
        target = np.minimum(np.maximum(x + step, bounds.low), bounds.high)
        there = objective(target) if predicted > 0 else None
        if there is None or not _is_finite(there) or there.value < here.value:
            if damping > 1e8:
                break
            damping = max(8 * damping, 1e-5 if there is None else 1e-2)
            continue
        gain = there.value - here.value
        # A step that gains far more than predicted shows the outer products to overstate the curvature, as
        # they do for a model that does not fit. BFGS then takes over, however far the maximum is.
        uses_own_curvature = 1 < gain < predicted * (1.4 if uses_own_curvature else 0.5)
        if uses_own_curvature:
            curvature = there.information
        else:
            curvature = _bfgs(curvature, step, here.gradient - there.gradient)
        damping = max(damping / 5, 1e-9) if gain > predicted / 4 else 2 * damping
        x = target
        here = there
    return Point(x, here, curvature, False)


def _bfgs(curvature: Array, step: Array, change: Array) -> Array:
    """The BFGS update for a `change` of gradient, with Powell's damping to keep the curvature positive."""
    predicted_change = curvature @ step
    expected = step @ predicted_change
    found = step @ change
    if not expected > 0:
        return curvature
    if found < 0.2 * expected:
        change = predicted_change + (change - predicted_change) * (0.8 * expected / (expected - found))
        found = 0.2 * expected
    added = change[:, None] * (change / found)
    removed = predicted_change[:, None] * (predicted_change / expected)
    return np.asarray(curvature + added - removed)


def _is_finite(score: Score) -> bool:
    return bool(
        np.isfinite(score.value)
        and np.isfinite(score.gradient).all()
        and np.isfinite(score.information).all()
    )


class ZeroLikelihood(InputError):
    """The model gives the data no chance where the search starts."""

    def __init__(self, where: str) -> None:
        super().__init__(f"The likelihood is zero {where}.", "Check that the model allows these data.")


def explore(
    objective: Objective,
    starts: Iterable[Array],
    bounds: Bounds = UNBOUNDED,
    *,
    tolerance: float = 1e-2,
    steps: int = 60,
) -> list[Point]:
    """A rough `local_maximum` from each of `starts`, the highest first."""
    reached = [local_maximum(objective, start, bounds, tolerance=tolerance, steps=steps) for start in starts]
    points = [point for point in reached if _is_finite(point.score)]
    if not points:
        raise ZeroLikelihood("from every start")
    return sorted(points, key=lambda point: -point.score.value)


def observed_information(objective: Objective, point: Point, bounds: Bounds = UNBOUNDED) -> Array:
    """Minus the Hessian, from differences of the analytic gradient. Nothing for a parameter at its bound."""
    x = point.x
    steps = 1e-5 / np.sqrt(np.maximum(point.score.information.diagonal(), 1))
    steps[x + steps > bounds.high] *= -1
    matrix = np.zeros((len(x), len(x)))
    for j in np.flatnonzero((x > bounds.low) & (x < bounds.high)):
        moved = x.copy()
        moved[j] += steps[j]
        matrix[j] = (point.score.gradient - objective(moved).gradient) / steps[j]
    return (matrix + matrix.T) / 2


def _snap_to_bounds(objective: Objective, point: Point, bounds: Bounds) -> Point:
    """Put on its bound each parameter that creeps towards it, as the logarithm of a zero rate does."""
    gradient = point.score.gradient
    bound = np.where(gradient < 0, bounds.low, bounds.high)
    uninformed = point.score.information.diagonal() < 1e-4
    for j in np.flatnonzero(np.isfinite(bound) & (point.x != bound) & uninformed & (gradient != 0)):
        moved = point.x.copy()
        moved[j] = bound[j]
        there = objective(moved)
        if _is_finite(there) and there.value >= point.score.value:
            point = point._replace(x=moved, score=there)
    return point


class _Eigensystem:
    """The eigenvalues and directions of the observed information, for parameters inside their bounds."""

    def __init__(self, information: Array, point: Point, bounds: Bounds) -> None:
        self.point = point
        self.bounds = bounds
        self.free = (point.x > bounds.low) & (point.x < bounds.high)
        # Scaled by at least 1, so that a parameter with next to no information counts as flat.
        self.scale = np.sqrt(np.maximum(np.abs(information.diagonal()[self.free]), 1))
        scaled = information[self.free][:, self.free] / np.outer(self.scale, self.scale)
        self.values, self.vectors = np.linalg.eigh(scaled)
        self.directions = np.zeros((len(self.values), len(point.x)))
        self.directions[:, self.free] = self.vectors.T / self.scale
        curved = self.values > FLAT
        self.axes = self.directions[curved] / np.sqrt(self.values[curved])[:, None]
        self.flat = self.directions[~curved]
        self.is_saddle = bool(self.values.min(initial=0) <= SADDLE)

    def decrement(self) -> float:
        """The Newton decrement, with any slope along a flat direction or inward from a bound."""
        x, (_, gradient, outer_products) = self.point.x, self.point.score
        inward = np.where(x <= self.bounds.low, gradient, -gradient)[~self.free].clip(0)
        at_bounds = np.sum(inward**2 / np.maximum(outer_products.diagonal()[~self.free], 1))
        return float(np.sum((self.axes @ gradient) ** 2) + np.sum((self.flat @ gradient) ** 2) + at_bounds)

    def positive_curvature(self) -> Array:
        """The observed information with every eigenvalue made positive."""
        curvature = np.diag(self.point.score.information.diagonal())
        positive = (self.vectors * (np.abs(self.values) + 1e-8)) @ self.vectors.T
        curvature[np.ix_(self.free, self.free)] = positive * np.outer(self.scale, self.scale)
        return curvature

    def flat_steps(self) -> Array:
        """The flat directions, scaled so that none moves a parameter by more than a tenth of its reach."""
        longest = np.abs(self.flat / self.bounds.reach).max(axis=1, keepdims=True, initial=1e-300)
        return np.asarray(0.1 * self.flat / longest)


def maximise(
    objective: Objective,
    start: Array,
    bounds: Bounds = UNBOUNDED,
    *,
    curvature: Array | None = None,
    information: Callable[[Point], Array] | None = None,
) -> Optimum:
    """Find a maximum, confirm it with the observed information, and find what the data identify.

    Args:
        objective: The log-likelihood.
        start: The working parameters to start from.
        bounds: Their limits.
        curvature: Minus the Hessian at the start, if better is known than the objective's own.
        information: Replaces `observed_information`, where a method has a quicker way to it.
    """
    for _ in range(4):
        point = local_maximum(objective, start, bounds, curvature=curvature)
        point = _snap_to_bounds(objective, point, bounds)
        if not _is_finite(point.score):
            raise ZeroLikelihood("at the start")
        observed = information(point) if information else observed_information(objective, point, bounds)
        eigen = _Eigensystem(np.nan_to_num(observed), point, bounds)
        converged = eigen.decrement() < 30 * TOLERANCE and not eigen.is_saddle
        if converged:
            break
        curvature = eigen.positive_curvature()
        start = point.x
        if eigen.is_saddle:
            aside = np.clip(point.x + 0.1 * eigen.directions[0], bounds.low, bounds.high)
            if _is_finite(objective(aside)):
                start = aside
    return Optimum(point.x, point.score.value, converged, eigen.axes, eigen.flat_steps(), ~eigen.free)
