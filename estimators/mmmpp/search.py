"""The highest maximum without frailty: several starts on a sample of the people, then the best on all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from estimators.core.optimiser import Bounds, Optimum, Point, explore, maximise
from estimators.mmmpp.blocks import LaidOutClaims
from estimators.mmmpp.information import information_at
from estimators.mmmpp.likelihood import MmmppLikelihood, balanced_order
from estimators.mmmpp.parameters import MmmppParameters
from estimators.mmmpp.quadrature import LevelPosterior
from estimators.mmmpp.spells import ranges
from estimators.mmmpp.starts import spread_starts
from sim.core.spec import Array

SAMPLE_CONTACTS = 3_000
"""For each state, in the first sample."""
GROWTH = 25
"""From one sample to the next."""
PIECE_ROWS = 600
CONTENDERS = 3
ROUGHLY = 0.5
"""The Newton decrement at which a sample's maximum is near enough."""
SAME_MAXIMUM = 1.5
"""Local maxima whose log-likelihoods are closer than this are taken to be one."""
FOR_COMPARISON = 0.1
"""The Newton decrement at which a fit is near enough to its maximum to be compared with others."""


@dataclass(frozen=True)
class RoughFit:
    """A model near its maximum, and as yet without standard errors."""

    likelihood: MmmppLikelihood
    x: Array
    value: float
    curvature: Array
    settled: bool
    posteriors: Sequence[LevelPosterior] = ()
    """With frailty: those of each block at `x`."""
    runners_up: Sequence[Point] = ()
    """Other local maxima, in case this one collapses."""

    @classmethod
    def best_of(cls, likelihood: MmmppLikelihood, points: Sequence[Point]) -> "RoughFit":
        best = points[0]
        return cls(likelihood, best.x, best.score.value, best.curvature, best.settled, runners_up=points[1:])

    @property
    def parameters(self) -> MmmppParameters:
        return self.likelihood.parameters


def _sample_bounds(parameters: MmmppParameters) -> Bounds:
    """For a sample, which may lack a rare move or level: no rate sinks beyond the reach of a gradient."""
    below = np.where(parameters.collapse < 0, np.inf, 5)
    above = np.where(parameters.collapse > 0, np.inf, 5)
    below[parameters.intercepts("transitions")] = 9
    below[parameters.effects()] = above[parameters.effects()] = 1.5
    low = np.maximum(parameters.bounds.low, parameters.pooled - below)
    return Bounds(low, np.minimum(parameters.bounds.high, parameters.pooled + above))


def _contenders(parameters: MmmppParameters, points: list[Point], margin: float = np.inf) -> list[Point]:
    """The different local maxima that might yet come first."""
    points = [point for point in points if not parameters.collapsed(point.x)] or points
    kept = points[:1]
    for point in points[1:]:
        if points[0].score.value - margin < point.score.value < kept[-1].score.value - SAME_MAXIMUM:
            kept.append(point)
    return kept[:CONTENDERS]


def _in_pieces(claims: LaidOutClaims) -> LaidOutClaims:
    """Very long histories cut into pieces that stand as people, so that even one can be sampled."""
    first = claims.timeline.first
    pieces = np.maximum(np.diff(first) // PIECE_ROWS, 1)
    starts = np.repeat(first[:-1], pieces) + PIECE_ROWS * ranges(np.zeros_like(pieces), pieces)
    return replace(claims, timeline=replace(claims.timeline, first=np.append(starts, first[-1])))


def _sample_strides(parameters: MmmppParameters) -> list[int]:
    """For ever larger samples, every how manyth person to take."""
    contacts = len(parameters.claims.timeline.records.time)
    size = SAMPLE_CONTACTS * len(parameters.states)
    strides = []
    while contacts // size > 1:
        strides.append(contacts // size)
        size *= GROWTH
    return strides


def screen(
    parameters: MmmppParameters,
    claims: LaidOutClaims,
    starts: list[Array],
    spare: Sequence[Array] = (),
    steps: int = 40,
) -> list[Array]:
    """The best few places that the starts lead to, on samples of the people or, if they are few, on all."""
    pieces = _in_pieces(claims)
    people = balanced_order(pieces)
    bounds = _sample_bounds(parameters)
    for stride in _sample_strides(parameters) or [1]:
        sample = MmmppLikelihood(parameters, pieces, people[min(stride, len(people)) // 2 :: stride])
        points = explore(sample, starts, bounds, tolerance=ROUGHLY, steps=steps)
        if spare and points[0].score.value - points[len(points) // 2].score.value > SAME_MAXIMUM:
            # Starts that disagree are a sign of further maxima.
            again = [*(point.x for point in points), *spare]
            points = explore(sample, again, bounds, tolerance=ROUGHLY, steps=steps)
        starts = [point.x for point in _contenders(parameters, points, np.sqrt(sample.rows) / 4)]
        spare = ()
    return starts


def thorough_fit(parameters: MmmppParameters) -> RoughFit:
    """For a number of states that was asked for: many starts, and all that contend are followed up."""
    given = parameters.options.starts
    further_states = len(parameters.states) - 1
    if not further_states:
        starts = spread_starts(parameters, 1)
    elif _sample_strides(parameters):
        count = given or 4 * further_states
        starts = spread_starts(parameters, given or 2 * count)
        starts = screen(parameters, parameters.claims, starts[:count], spare=starts[count:])
    else:
        starts = spread_starts(parameters, given or 10 * further_states)
    whole = MmmppLikelihood(parameters, parameters.claims)
    return RoughFit.best_of(whole, _contenders(parameters, explore(whole, starts, parameters.bounds)))


def fit_from(
    likelihood: MmmppLikelihood, start: Array, bounds: Bounds | None = None, steps: int = 40
) -> RoughFit:
    """Near enough to the maximum from one start to be compared with other models."""
    bounds = bounds or likelihood.parameters.bounds
    return RoughFit.best_of(
        likelihood, explore(likelihood, [start], bounds, tolerance=FOR_COMPARISON, steps=steps)
    )


def finish(fit: RoughFit) -> Optimum:
    """The maximum itself, confirmed. A collapsed one only if there is no other, and then as not converged."""
    bounds = fit.parameters.bounds
    information = partial(information_at, fit.likelihood, bounds)
    first = maximise(fit.likelihood, fit.x, bounds, curvature=fit.curvature, information=information)
    if not fit.parameters.collapsed(first.x):
        return first
    for point in fit.runners_up:
        optimum = maximise(
            fit.likelihood, point.x, bounds, curvature=point.curvature, information=information
        )
        if not fit.parameters.collapsed(optimum.x):
            return optimum
    return replace(first, converged=False)
