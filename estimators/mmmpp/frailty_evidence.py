"""What the data say for frailty, for non-users, and for a law of frailty that is not a gamma."""

from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.mmmpp.blocks import Grouping, blocks
from estimators.mmmpp.quadrature import FrailtyLaw
from estimators.mmmpp.search import RoughFit
from estimators.mmmpp.sweeps import BlockNodes
from sim.core.spec import Array

STEP = 0.003
"""In the level, for the differences that give a likelihood's derivatives by it."""
WIDEST_BUMP = 0.35
MOST_BUMPS = 40
EM_STEPS = 300


class VarianceScore(NamedTuple):
    """The score test of a variance of zero."""

    z: float
    """Standard normal, or smaller, if people do not differ."""
    variance: float
    """The estimate after one scoring step."""


def variance_score(fit: RoughFit) -> VarianceScore:
    """For a fit without frailty. It holds for any law of frailty, and costs three forward passes."""
    parameters = fit.parameters
    score = information = 0.0
    grouping = Grouping(None, own_rates=True)
    for block in blocks(fit.likelihood.claims, fit.likelihood.people, len(parameters.states), grouping):
        size = len(block.people)
        log_levels = np.tile(np.log([1 - STEP, 1, 1 + STEP]), size)
        nodes = BlockNodes.at(block, np.repeat(np.arange(size), 3), log_levels)
        below, at, above = nodes.values(parameters.for_block(fit.x, block)).reshape(size, 3).T
        slope = (above - below) / (2 * STEP)
        curvature = (above - 2 * at + below) / STEP**2
        score += np.sum(slope**2 + curvature) / 2
        # For a Poisson count, slope + curvature is minus the mean, and this is the score's exact variance.
        information += np.sum((slope + curvature) ** 2) / 2
    if not information > 0:
        return VarianceScore(0.0, 0.0)
    return VarianceScore(score / np.sqrt(information), score / information)


def has_excess_zeros(fit: RoughFit) -> bool:
    """Whether a few non-users would raise the likelihood of a fit with frailty that has none."""
    ratios = np.concatenate([posterior.at_zero - posterior.values() for posterior in fit.posteriors])
    return bool(special.logsumexp(ratios) > np.log(len(ratios)))


def _bump_shares(log_levels: Array, centres: Array, width: float) -> Array:
    """Smooth bumps along the log level, which add up to 1 everywhere."""
    inside = np.clip(log_levels, centres[0] - 30 * width, centres[-1] + 30 * width)
    return np.asarray(special.softmax(-(((inside[:, None] - centres) / width) ** 2) / 2, axis=1))


def _prior_bump_shares(law: FrailtyLaw, centres: Array, width: float) -> Array:
    edges = np.arange(centres[0] - 15 * width, centres[-1] + 15 * width, width / 50)
    below = special.gammainc(law.shape, law.shape * np.exp(edges))
    masses = np.diff(np.concatenate([[0], below[1:-1], [1]]))
    return np.asarray(masses @ _bump_shares((edges[1:] + edges[:-1]) / 2, centres, width))


def free_shape_gain(fit: RoughFit) -> float:
    """How much the log-likelihood rises if the law of frailty may take any smooth shape.

    The gamma law is cut into bumps, whose weights are then fitted by EM with all else held fixed. A further
    state that only mends the shape of that law, as for lognormal frailty, gains nothing over this.
    """
    if not fit.posteriors:
        return 0.0
    law = fit.posteriors[0].law
    means = np.concatenate([np.log(p.user_mean(np.exp(p.log_levels))) for p in fit.posteriors])
    width = max(min(WIDEST_BUMP, 0.7 * np.sqrt(law.variance)), np.ptp(means) / MOST_BUMPS)
    centres = np.arange(means.min() - width, means.max() + 2 * width, width)
    prior = np.maximum(_prior_bump_shares(law, centres, width), 1e-300)
    parts = []
    for posterior in fit.posteriors:
        of_users, weights = posterior.of_users()
        by_point = weights[:, None] * _bump_shares(posterior.log_levels, centres, width)
        by_bump = np.add.reduceat(by_point, posterior.first[:-1]) / prior
        # Each person's likelihood under each bump, and at zero, as a multiple of their fitted likelihood.
        values = posterior.values()
        at_zero = np.exp(np.minimum(posterior.at_zero - values, 600))
        parts.append(np.column_stack([by_bump * np.exp(of_users - values)[:, None], at_zero]))
    ratios = np.concatenate(parts)
    weights = 0.99 * np.append((1 - law.non_users) * prior, law.non_users) + 0.01 / ratios.shape[1]
    for _ in range(EM_STEPS):
        weights = weights * (ratios.T @ (1 / (ratios @ weights))) / len(ratios)
    return max(float(np.log(ratios @ weights).sum()), 0.0)
