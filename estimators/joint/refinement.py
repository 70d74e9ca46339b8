"""The search for the maximum, under quadratures that are refined until a finer one would not move it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from estimators.core.optimiser import (
    TOLERANCE,
    Bounds,
    Optimum,
    Point,
    Score,
    local_maximum,
    maximise,
    observed_information,
)
from estimators.joint.likelihood import JointLikelihood
from estimators.joint.problem import JointProblem
from estimators.joint.rules import LADDER, MARKER_LADDER, MAX_NODES, Fineness, Rungs, fineness_at
from sim.core.spec import Array
from sim.models.joint.markers import COUNT_FAMILIES
from sim.models.joint.model import JointModel

SETTLED = 0.01
"""The quadrature is fine enough once the next would move no estimate by this many standard errors."""
TOLERABLE = 0.05
"""Where the limit on nodes allows no finer one, a fit that would move by less has still converged."""
PLANAR_SLACK, SLACK = 0.005, 0.015
"""By how much the next may change the log-likelihood of 300 people. The change is then added to it."""
NEGLIGIBLE = 0.1
NODES_FOR_INFORMATION = 100
EXCESS_FOR_INFORMATION = 5
"""With more nodes, the observed information takes the first rule within so many times the allowed error."""
LEAST_VARIANCE = 1e-9
LARGE_COUNT = 20
MAX_CENTRINGS = 20


class WorkingSpace:
    """The problem's coordinates, with the ends of the root's diagonal squared.

    So a variance of zero is a bound that the search can reach. The diagonal's other entries are free in
    sign, since a bound there would trap the entries below them.
    """

    def __init__(self, problem: JointProblem) -> None:
        self.problem = problem
        form = problem.form
        self.squared = np.unique(form.diagonal[[0, -1]])
        self.start = problem.start.copy()
        self.start[form.diagonal[1:-1]] **= 0.5
        low, high = problem.limits()
        low[self.squared] = LEAST_VARIANCE
        reach = np.full(len(low), 2.0)
        reach[form.root] = 0.3
        for position, key in form.dispersions():
            reach[position] = 0.5 if key == "sd" else 1
        for part in form.associations:
            reach[part.log_decay] = 1
        self.bounds = Bounds(low, high, reach)

    def coordinates(self, x: Array) -> Array:
        roots = x.copy()
        roots[self.squared] = np.sqrt(np.maximum(x[self.squared], 0))
        return roots

    def vector(self, x: Array) -> Array:
        return self.problem.vector(self.coordinates(x))

    def parameters(self, x: Array) -> Array:
        """The model's parameters, with a variance at its bound as exactly 0."""
        at_zero = x.copy()
        at_zero[self.squared[x[self.squared] <= LEAST_VARIANCE]] = 0
        return self.problem.form.parameters(self.vector(at_zero))

    def model(self, x: Array) -> JointModel:
        return self.problem.form.model(self.parameters(x))

    def raised(self, rungs: Rungs, part: int) -> Rungs:
        """`rungs`, with one part refined. A plane has so few nodes that both its axes are refined at once."""
        together = (0, 1) if self.problem.form.is_planar else (part,)
        return tuple(rung + (number in together) for number, rung in enumerate(rungs))

    def objective(self, rungs: Rungs, around: Array, selected: bool = True) -> "WorkingLikelihood":
        """The likelihood under the quadrature at `rungs`, centred for the point `around`."""
        form = self.problem.form
        likelihood = JointLikelihood(
            form, self.problem.sample, fineness_at(rungs), self.vector(around), selected
        )
        return WorkingLikelihood(self, likelihood, rungs, selected)


@dataclass(frozen=True)
class WorkingLikelihood:
    """The likelihood as a function of the working parameters."""

    space: WorkingSpace
    likelihood: JointLikelihood
    rungs: Rungs
    selected: bool

    def __call__(self, x: Array) -> Score:
        space = self.space
        chain = space.problem.scaling.copy()
        chain[:, space.squared] /= 2 * np.sqrt(x[space.squared])
        value, gradient, information = self.likelihood(space.vector(x))
        with np.errstate(all="ignore"):
            return Score(value, gradient @ chain, chain.T @ information @ chain)

    def at(self, rungs: Rungs, x: Array) -> "WorkingLikelihood":
        """The likelihood at other rungs. A new timeline needs new centring, for which `x` is used."""
        if rungs[0] != self.rungs[0]:
            return self.space.objective(rungs, x, self.selected)
        likelihood = copy.copy(self.likelihood)
        likelihood.fineness = fineness_at(rungs)
        return replace(self, likelihood=likelihood, rungs=rungs)


def _ascend(
    objective: WorkingLikelihood, x: Array, curvature: Array | None, tolerance: float, steps: int
) -> tuple[WorkingLikelihood, Point]:
    """A local maximum. The approximations to non-normal markers are local, so they are renewed on the way."""
    space = objective.space
    if not space.problem.form.non_normal:
        return objective, local_maximum(
            objective, x, space.bounds, tolerance=tolerance, steps=steps, curvature=curvature
        )
    for _ in range(MAX_CENTRINGS):
        point = local_maximum(
            objective, x, space.bounds, tolerance=tolerance, steps=steps // 10, curvature=curvature
        )
        distance = (point.x - x) @ point.curvature @ (point.x - x)
        x = point.x
        curvature = point.curvature
        if distance < max(tolerance, 1):
            break
        objective = space.objective(objective.rungs, x, objective.selected)
    return objective, local_maximum(
        objective, x, space.bounds, tolerance=tolerance, steps=steps, curvature=curvature
    )


class QuadratureError:
    """How the log-likelihood and its gradient at `x` change when each part of the quadrature is refined.

    known: the changes of the parts that were found negligible near `x`, which need no second look.
    """

    def __init__(
        self, objective: WorkingLikelihood, x: Array, score: Score, known: Mapping[int, tuple[float, Array]]
    ) -> None:
        self.objective = objective
        self.x = x
        self.finer: dict[int, WorkingLikelihood] = {}
        self.changes = []
        for part in [0] if objective.likelihood.form.is_planar else range(len(objective.rungs)):
            if part in known:
                self.changes.append(known[part])
                continue
            self.finer[part] = objective.at(objective.space.raised(objective.rungs, part), x)
            value, gradient, _ = self.finer[part](x)
            self.changes.append((value - score.value, gradient - score.gradient))
        self.values = np.array([value for value, _ in self.changes])
        self.gradients = np.array([gradient for _, gradient in self.changes])
        self.value = score.value + self.values.sum()

    def negligible(self, excess: Array) -> dict[int, tuple[float, Array]]:
        """The changes of the parts, other than the first, that are far within what is allowed."""
        return {part: self.changes[part] for part in range(1, len(excess)) if excess[part] < NEGLIGIBLE}

    def excess(self, curvature: Array, slack: float) -> tuple[float, Array]:
        """The error as a multiple of what is allowed: in all, and of each part."""
        bounds = self.objective.space.bounds
        free = (self.x > bounds.low) & (self.x < bounds.high)
        changes = np.nan_to_num(np.vstack([self.gradients.sum(axis=0), self.gradients]))[:, free]
        steps = np.linalg.lstsq(curvature[free][:, free], changes.T, rcond=1e-12)[0]
        moved = np.sqrt(np.abs((changes.T * steps).sum(axis=0)))
        values = np.nan_to_num(np.abs([self.values.sum(), *self.values]), nan=np.inf)
        excess = np.maximum(moved / SETTLED, values / slack)
        return float(excess[0]), excess[1:]

    def refined(self, excess: Array) -> WorkingLikelihood | None:
        """The likelihood with its worst parts refined; None if the limits allow none of them."""
        space = self.objective.space
        rungs = self.objective.rungs
        least = min(0.5, excess.max() / 2)
        for part in np.argsort(-excess).tolist():
            matters = excess[part] >= least and (part == 0 or excess[part] >= NEGLIGIBLE)
            # The last rung of a ladder serves only to check the one before it.
            has_rung = rungs[part] + 2 < len(MARKER_LADDER if part > 1 else LADDER)
            raised = space.raised(rungs, part)
            if (
                matters
                and has_rung
                and fineness_at(raised).nodes(space.problem.form.layout.effects) <= MAX_NODES
            ):
                rungs = raised
        if rungs == self.objective.rungs:
            return None
        return self.finer[0] if rungs == self.finer[0].rungs else space.objective(rungs, self.x)


class Refined(NamedTuple):
    """The maximum, its quadrature, and how many standard errors a finer one would move it."""

    optimum: Optimum
    fineness: Fineness
    moved: float


def _first_rungs(problem: JointProblem) -> Rungs:
    """The coarsest quadrature. A posterior is further from normal the less that each measurement tells."""
    rungs = [0, 0]
    readings = list(problem.data.readings.values())
    for number in problem.form.non_normal:
        law = problem.form.markers[number].law
        first = 0 if law.family in COUNT_FAMILIES and np.median(readings[number].value) >= LARGE_COUNT else 1
        rungs += [2 if law.family == "bernoulli" else first, 0][: len(law.random.names)]
    return tuple(rungs)


class _Search:
    """Maximises under ever finer quadrature, until the next leaves the maximum where it is."""

    def __init__(self, space: WorkingSpace) -> None:
        self.space = space
        problem = space.problem
        rungs = _first_rungs(problem)
        # A first, rough search. Far from the maximum, the selection of late entrants would lead up a ridge.
        _, rough = _ascend(
            space.objective(rungs, space.start, selected=False), space.start, None, 3, steps=60
        )
        self.x = rough.x
        self.curvature = rough.curvature
        self.objective = space.objective(rungs, self.x)
        self.reached = self.objective(self.x).value if problem.sample.entry.any() else -np.inf
        self.scale = max(1, len(problem.sample.exit) / 300)
        self.negligible: dict[int, tuple[float, Array]] = {}
        self.information_rungs: dict[int, int] = {}

    def _ascend(self) -> QuadratureError:
        """Move to the maximum under the present quadrature, and find that quadrature's error there."""
        # With many nodes each step is dear, and the last few are wasted if the quadrature is then refined.
        tolerance = TOLERANCE if self.space.problem.form.is_planar else 1e-2
        while True:
            self.objective, point = _ascend(self.objective, self.x, self.curvature, tolerance, steps=100)
            error = QuadratureError(self.objective, point.x, point.score, self.negligible)
            if error.value > self.reached - 5 * self.scale or self.objective.rungs[0] + 2 >= len(LADDER):
                break
            # A coarse grid can understate the chance of living to entry, and the search went up that error.
            self.objective = self.space.objective(self.space.raised(self.objective.rungs, 0), self.x)
            self.reached = self.objective(self.x).value
        self.x = point.x
        self.curvature = point.curvature
        self.reached = error.value
        return error

    def _maximise(self) -> Optimum:
        """The maximum with its covariance."""
        objective = self.objective
        bounds = self.space.bounds
        form = self.space.problem.form
        if form.is_planar or fineness_at(objective.rungs).nodes(form.layout.effects) <= NODES_FOR_INFORMATION:
            return maximise(objective, self.x, bounds, curvature=self.curvature)
        rungs = tuple(self.information_rungs.get(part, rung) for part, rung in enumerate(objective.rungs))
        coarser = objective.at(rungs, self.x)

        def information(point: Point) -> Array:
            return observed_information(coarser, point._replace(score=coarser(point.x)), bounds)

        # The coarser rule, tilted to have the finer one's gradient here, takes the last small steps cheaply.
        tilt = objective(self.x).gradient - coarser(self.x).gradient

        def tilted(x: Array) -> Score:
            value, gradient, outer_products = coarser(x)
            return Score(value + tilt @ (x - self.x), gradient + tilt, outer_products)

        near = local_maximum(tilted, self.x, bounds, curvature=self.curvature, steps=50)
        return maximise(objective, near.x, bounds, curvature=near.curvature, information=information)

    def _is_hopeless(self, excesses: list[float]) -> bool:
        """Whether two refinements have left a third of a large error: the search is on a ridge."""
        if self.space.problem.form.is_planar or len(excesses) < 3:
            return False
        return excesses[-1] > max(excesses[-3] / 3, 2 * TOLERABLE / SETTLED)

    def _give_up(self, error: QuadratureError) -> Refined:
        """A fit that has not converged, finished under the quickest quadrature."""
        rungs = _first_rungs(self.space.problem)
        optimum = maximise(self.space.objective(rungs, self.x), self.x, self.space.bounds)
        moved = float(np.linalg.norm(optimum.axes @ error.gradients.sum(axis=0)))
        return Refined(replace(optimum, converged=False), fineness_at(rungs), moved)

    def run(self) -> Refined:
        slack = self.scale * (PLANAR_SLACK if self.space.problem.form.is_planar else SLACK)
        excesses = []
        while True:
            error = self._ascend()
            in_all, by_part = error.excess(self.curvature, slack)
            self.negligible = error.negligible(by_part)
            for part in np.flatnonzero(by_part < EXCESS_FOR_INFORMATION).tolist():
                self.information_rungs.setdefault(part, self.objective.rungs[part])
            excesses.append(by_part.sum())
            if self._is_hopeless(excesses):
                return self._give_up(error)
            finer = error.refined(by_part) if in_all >= 1 else None
            if finer is None:
                optimum = self._maximise()
                step = optimum.x - self.x
                self.x = optimum.x
                if step @ self.curvature @ step > 0.1:
                    error = QuadratureError(self.objective, self.x, self.objective(self.x), self.negligible)
                moved = float(np.linalg.norm(optimum.axes @ error.gradients.sum(axis=0)))
                if optimum.converged and moved >= SETTLED:
                    finer = error.refined(by_part)
                if finer is None:
                    converged = optimum.converged and moved < TOLERABLE
                    optimum = replace(optimum, value=optimum.value + error.values.sum(), converged=converged)
                    return Refined(optimum, fineness_at(self.objective.rungs), moved)
            self.objective = finer


def refine(space: WorkingSpace) -> Refined:
    """The maximum, under a quadrature so fine that a finer one would not move it."""
    return _Search(space).run()
