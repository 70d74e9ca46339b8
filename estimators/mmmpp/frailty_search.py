"""Maximising the likelihood with frailty, in stages: each with Gauss rules made where the last one ended."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from estimators.core.optimiser import Bounds, Optimum, local_maximum, maximise
from estimators.mmmpp.blocks import LaidOutClaims
from estimators.mmmpp.information import information_at
from estimators.mmmpp.likelihood import MmmppLikelihood
from estimators.mmmpp.matrices import RatesTooHigh
from estimators.mmmpp.parameters import MmmppParameters
from estimators.mmmpp.quadrature import LevelPosterior
from estimators.mmmpp.search import FOR_COMPARISON, RoughFit
from sim.core.errors import InputError
from sim.core.spec import Array

ROUGH_NODES = 3
FINAL_NODES = 5
MAX_STAGES = 30
STAGE_STEPS = 8
TRUSTED = {"variance": 1.0, "death_link": 0.7}
"""How far these may move in a stage, on their working scales."""
NEAR = 0.02
"""A gain in log-likelihood so small that the rules need not be made again."""
LEVEL_SPACING = 0.2
"""Levels that are held fixed are rounded to this in their logs, so that people share their matrices."""


class SearchGoal(NamedTuple):
    """Log-likelihoods between which a search may give up."""

    needed: float = -np.inf
    """Below this, the model is of no use."""
    known: float = -np.inf
    """The model can reach this, since one that is nested in it did."""


ANY_MAXIMUM = SearchGoal()


def with_levels_fixed(fit: RoughFit) -> LaidOutClaims:
    """The data with each person's rates multiplied by their estimated level: a quick stand-in for frailty."""
    claims = fit.parameters.claims
    levels = np.empty(len(claims.timeline.records.people))
    for block, posterior in zip(fit.likelihood.blocks, fit.posteriors, strict=True):
        of_users = posterior.user_mean(np.exp(posterior.log_levels))
        levels[block.people] = of_users * (1 - posterior.non_user_chances())
    rounded = np.exp(LEVEL_SPACING * np.round(np.log(np.maximum(levels, 0.01)) / LEVEL_SPACING))
    return replace(claims, patterns=claims.patterns.times(rounded[claims.timeline.spells.person]))


def _trust_region(parameters: MmmppParameters, x: Array, bounds: Bounds) -> Bounds:
    reach = np.full(len(x), np.inf)
    for name in TRUSTED.keys() & parameters.frailty:
        reach[parameters.frailty[name]] = TRUSTED[name]
    return Bounds(np.maximum(bounds.low, x - reach), np.minimum(bounds.high, x + reach))


def _is_held_back(x: Array, trusted: Bounds, bounds: Bounds) -> bool:
    """Whether a parameter is at the edge of the trust region, and not at a bound of its own."""
    below = (x <= trusted.low) & (x > bounds.low)
    return bool(np.any(below | (x >= trusted.high) & (x < bounds.high)))


def _evaluated(likelihood: MmmppLikelihood, x: Array) -> tuple[float, list[LevelPosterior]]:
    try:
        posteriors = likelihood.posteriors(x)
    except (RatesTooHigh, np.linalg.LinAlgError):
        return -np.inf, []
    value = likelihood.value_of(posteriors)
    return (value if np.isfinite(value) else -np.inf), posteriors


def _moved_towards(fit: RoughFit, target: Array) -> RoughFit | None:
    """The fit at `target`, or part of the way if the full likelihood is lower there. None if it always is."""
    for share in (1, 0.3, 0.1):
        x = target if share == 1 else fit.x + share * (target - fit.x)
        value, posteriors = _evaluated(fit.likelihood, x)
        if value > fit.value:
            return replace(fit, x=x, value=value, posteriors=posteriors)
    return None


def _ascend(
    fit: RoughFit, nodes: int, tolerance: float, bounds: Bounds, goal: SearchGoal = ANY_MAXIMUM
) -> tuple[RoughFit, MmmppLikelihood]:
    """Stages, until one gains next to nothing or the goal is out of reach; and the last local likelihood."""
    for _ in range(MAX_STAGES):
        local = fit.likelihood.near(fit.x, list(fit.posteriors), nodes)
        trusted = _trust_region(fit.parameters, fit.x, bounds)
        curvature = fit.curvature if len(fit.curvature) else None
        point = local_maximum(
            local, fit.x, trusted, tolerance=tolerance, steps=STAGE_STEPS, curvature=curvature
        )
        fit = replace(fit, curvature=point.curvature, settled=point.settled)
        held_back = _is_held_back(point.x, trusted, bounds)
        if point.score.value - fit.value < tolerance and not held_back:
            return fit, local
        moved = _moved_towards(fit, point.x)
        if moved is None:
            return fit, local
        gain = moved.value - fit.value
        fit = moved
        if fit.parameters.collapsed(fit.x):
            return replace(fit, settled=False), local
        # Where a stage ended at its own maximum, the next gains only a small part of what that one did.
        to_come = gain / 4 if point.settled and not held_back else 2 * gain
        if goal.known <= fit.value and fit.value + to_come < goal.needed:
            return fit, local
    return replace(fit, settled=False), local


def frailty_fit(
    likelihood: MmmppLikelihood,
    starts: Sequence[Array],
    goal: SearchGoal = ANY_MAXIMUM,
    bounds: Bounds | None = None,
) -> RoughFit:
    """From the best of the starts, near enough to the maximum to be compared with other models.

    Args:
        likelihood: that of a model with frailty.
        starts: working parameters.
        goal: when the search may stop early.
        bounds: tighter ones than the parameters' own.
    """
    bounds = bounds or likelihood.parameters.bounds
    fits = []
    for start in starts:
        x = np.clip(start, bounds.low, bounds.high)
        value, posteriors = _evaluated(likelihood, x)
        fits.append(RoughFit(likelihood, x, value, np.empty(0), False, posteriors))
    best = max(fits, key=lambda fit: fit.value)
    if not np.isfinite(best.value):
        raise InputError(
            "The likelihood is zero from every start.", "Check that the model allows these data."
        )
    return _ascend(best, ROUGH_NODES, FOR_COMPARISON, bounds, goal)[0]


def finish_with_frailty(fit: RoughFit) -> tuple[Optimum, MmmppLikelihood]:
    """The maximum itself, confirmed; and the likelihood near it."""
    bounds = fit.parameters.bounds
    for _ in range(6):
        fit, local = _ascend(fit, FINAL_NODES, NEAR, bounds)
        trusted = _trust_region(fit.parameters, fit.x, bounds)
        information = partial(information_at, local, trusted)
        optimum = maximise(local, fit.x, trusted, curvature=fit.curvature, information=information)
        if optimum.value - fit.value < 5 * NEAR and not _is_held_back(optimum.x, trusted, bounds):
            converged = optimum.converged and not fit.parameters.collapsed(optimum.x)
            return replace(optimum, converged=converged), local
        moved = _moved_towards(fit, optimum.x)
        if moved is None:
            break
        fit = moved
    return replace(optimum, x=fit.x, value=fit.value, converged=False), local
