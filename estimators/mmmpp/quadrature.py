"""Integrating a person's likelihood over their frailty.

Given the path of the states, the level of a person with n contacts has a gamma posterior of shape n + k,
where 1 / k is the variance. So the posterior of the log level is a mixture of shifted copies of one density,
and the trapezoid rule is as accurate for it as for that density: to about 1e-7 at the step used here, however
many modes it has. That rule gives every reported likelihood. To maximise it, each person's posterior is
summed up by its own Gauss rule of a few nodes, which is exact where it was made, and is made again nearby.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.mmmpp.blocks import ClaimsBlock
from estimators.mmmpp.spells import ranges
from estimators.mmmpp.sweeps import BlockNodes, BlockParameters
from sim.core.spec import Array
from sim.models.claims.chains import CONTACT

COARSE = 4
"""The grid is first searched at every this many points, and then filled in where it matters."""
NEGLIGIBLE = 18
"""A part of the grid whose log-density is this far below the person's highest is left out."""
WIDEST_RATIO = 30
"""The search starts at the levels that explain a person's count at rates within this ratio of the top."""
MAX_EXTENSIONS = 200
LEAST_VARIANCE = 1e-8
ROOT = 4
"""Gauss rules are made for this root of the level, in which both it and its logarithm are smooth."""


class FrailtyLaw(NamedTuple):
    """The variance of the users' gamma law, and the share of non-users."""

    variance: float
    non_users: float = 0.0

    @property
    def shape(self) -> float:
        return 1 / max(self.variance, LEAST_VARIANCE)

    def log_density(self, log_levels: Array) -> Array:
        """Of the users' log levels."""
        k = self.shape
        return np.asarray(k * np.log(k) - k - special.gammaln(k) + k * (log_levels - np.expm1(log_levels)))

    def slope(self, log_levels: Array) -> Array:
        """The derivative of `log_density` by the log of the variance."""
        k = self.shape
        return np.asarray(-k * (np.log(k) - special.digamma(k) + log_levels - np.expm1(log_levels)))


def normalise(logs: Array, first: Array) -> tuple[Array, Array]:
    """For runs that begin at `first`: the log of each one's sum of exponentials, and their shares of it."""
    counts = np.diff(first)
    largest = np.maximum(np.maximum.reduceat(logs, first[:-1]), -1e300)
    weights = np.exp(logs - np.repeat(largest, counts))
    totals = np.add.reduceat(weights, first[:-1])
    with np.errstate(divide="ignore", invalid="ignore"):
        return largest + np.log(totals), weights / np.repeat(totals, counts)


@dataclass(frozen=True)
class LevelPosterior:
    """The likelihood of a block's people, on a grid of levels that covers each posterior."""

    law: FrailtyLaw
    first: Array
    person: Array
    log_levels: Array
    log_masses: Array
    """The log of the likelihood at each point, times the width that the point stands for."""
    log_widths: Array
    at_zero: Array
    """Each person's log-likelihood if they are a non-user."""

    def of_users(self, law: FrailtyLaw | None = None) -> tuple[Array, Array]:
        """If people use care: each one's log-likelihood, and the posterior weight of each point."""
        return normalise(self.log_masses + (law or self.law).log_density(self.log_levels), self.first)

    def values(self) -> Array:
        """Each person's log-likelihood."""
        share = self.law.non_users
        with np.errstate(divide="ignore"):
            return np.asarray(
                np.logaddexp(np.log1p(-share) + self.of_users()[0], np.log(share) + self.at_zero)
            )

    def non_user_chances(self) -> Array:
        """The posterior chance that each person is a non-user."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.exp(np.log(self.law.non_users) + self.at_zero - self.values()))

    def user_mean(self, values: Array) -> Array:
        """Each person's posterior mean, if they use care, of values at the points."""
        return np.asarray(np.add.reduceat(self.of_users()[1] * values, self.first[:-1]))

    def nodes(self, block: ClaimsBlock) -> tuple[BlockNodes, Array]:
        """The whole grid as nodes, with any level of zero; and their log weights."""
        log_weights = self.log_widths + self.law.log_density(self.log_levels) + np.log1p(-self.law.non_users)
        nodes, is_zero = _with_zeros(block, self.person, self.log_levels, self.possible_non_users())
        with np.errstate(divide="ignore"):
            return nodes, _merged(is_zero, log_weights, np.log(self.law.non_users))

    def possible_non_users(self) -> Array:
        """The people who may have a level of zero."""
        return np.flatnonzero(np.isfinite(self.at_zero) & (self.law.non_users > 0))


def _merged(is_zero: Array, of_users: Array, of_zeros: Array | float) -> Array:
    values = np.empty(len(is_zero))
    values[~is_zero] = of_users
    values[is_zero] = of_zeros
    return values


def _with_zeros(
    block: ClaimsBlock, person: Array, log_levels: Array, zeros: Array
) -> tuple[BlockNodes, Array]:
    """Nodes at these levels, and at zero for the people in `zeros`; and which are those."""
    places = np.searchsorted(person, zeros)
    log_levels = np.insert(log_levels, places, -np.inf)
    return BlockNodes.at(block, np.insert(person, places, zeros), log_levels), np.isneginf(log_levels)


class _LevelGrid:
    """Point j of a person's grid is at t = j step, and at the level exp(t - exp(-2 - t)) / scale.

    That is even in the log level, but for a stretch to the left, where the posterior of a person with few
    contacts has a long tail. Steps and scales are rounded, so that similar people share their matrices.
    """

    def __init__(self, block: ClaimsBlock, parameters: BlockParameters, law: FrailtyLaw) -> None:
        self.block = block
        self.parameters = parameters
        self.law = law
        self.counts = block.contact_counts()
        self.least, self.most = self._expected_counts()
        # The prior counts twice, so that the grid still serves when the variance falls by a factor of e.
        needed = 1.1 / np.sqrt(self.counts + 2 * law.shape + 6 * max(1, parameters.death_link**2))
        self.step = 2 ** (np.floor(8 * np.log2(needed)) / 8)
        self.log_scale = np.round(np.log(law.shape + self.most))
        self.person, self.points = np.empty((2, 0), np.int64)
        self.log_levels, self.log_widths, self.log_masses = np.empty((3, 0))

    def _expected_counts(self) -> tuple[Array, Array]:
        """Each person's, at level 1, in the quietest state and in the busiest."""
        block = self.block
        rates = (self.parameters.rates[..., CONTACT] * block.contact_factors[:, None])[block.units.pattern]
        quiet_time = np.bincount(block.rows.unit, block.rows.wait)
        whole_time = (
            quiet_time + np.bincount(block.rows.unit, block.day_lengths()) if block.dated else quiet_time
        )
        most = np.bincount(block.units.person, whole_time * rates.max(axis=1))
        least = np.bincount(block.units.person, quiet_time * rates.min(axis=1))
        return np.maximum(least, most / WIDEST_RATIO), most

    def first_range(self) -> tuple[Array, Array]:
        """The coarse points between which each person's posterior is expected to lie."""
        k = self.law.shape
        shape = self.counts + k
        low = np.log(shape / (k + self.most)) - 6 / np.sqrt(shape) - NEGLIGIBLE / shape + self.log_scale
        low = np.maximum(low, -2 - np.log(np.maximum(-low, 1)))
        high = np.log((shape + 6 * np.sqrt(shape) + NEGLIGIBLE) / (k + self.least)) + self.log_scale
        spacing = COARSE * self.step
        return np.floor(low / spacing).astype(int), np.ceil(high / spacing).astype(int)

    def add(self, person: Array, points: Array) -> None:
        """Work out the likelihood at more points, which are sorted by person."""
        if not len(person):
            return
        t = points * self.step[person]
        stretch = np.exp(-2 - t)
        log_levels = t - stretch - self.log_scale[person]
        log_widths = np.log(self.step[person] * (1 + stretch))
        log_masses = log_widths + BlockNodes.at(self.block, person, log_levels).values(self.parameters)
        person = np.append(self.person, person)
        points = np.append(self.points, points)
        order = np.lexsort((points, person))
        self.person = person[order]
        self.points = points[order]
        self.log_levels = np.append(self.log_levels, log_levels)[order]
        self.log_widths = np.append(self.log_widths, log_widths)[order]
        self.log_masses = np.append(self.log_masses, log_masses)[order]

    def first(self) -> Array:
        """Where each person's points begin."""
        return np.searchsorted(self.person, np.arange(len(self.counts) + 1))

    def matters(self) -> Array:
        """Whether each point is near enough to its person's highest."""
        logs = self.log_masses + self.law.log_density(self.log_levels)
        return np.asarray(logs > np.maximum.reduceat(logs, self.first()[:-1])[self.person] - NEGLIGIBLE)


def level_posterior(block: ClaimsBlock, parameters: BlockParameters, law: FrailtyLaw) -> LevelPosterior:
    """Find where each person's posterior lies, and work out their likelihood there."""
    grid = _LevelGrid(block, parameters, law)
    everyone = np.arange(len(block.people))
    low, high = grid.first_range()
    grid.add(np.repeat(everyone, high - low + 1), COARSE * ranges(low, high - low + 1))
    for _ in range(MAX_EXTENSIONS):
        first = grid.first()
        ends = np.column_stack([first[:-1], first[1:] - 1])
        person, side = np.nonzero(grid.matters()[ends])
        if not len(person):
            break
        grid.add(person, grid.points[ends[person, side]] + np.where(side, COARSE, -COARSE))
    matters = grid.matters()
    to_fill = np.flatnonzero((matters[:-1] | matters[1:]) & (np.diff(grid.person) == 0))
    between = grid.points[to_fill, None] + np.arange(1, COARSE)
    grid.add(np.repeat(grid.person[to_fill], COARSE - 1), between.ravel())

    at_zero = np.full(len(everyone), -np.inf)
    silent = np.flatnonzero(grid.counts == 0)
    if len(silent):
        at_zero[silent] = BlockNodes.at(block, silent, at_zero[silent]).values(parameters)
    return LevelPosterior(
        law, grid.first(), grid.person, grid.log_levels, grid.log_masses, grid.log_widths, at_zero
    )


def _gauss_rules(posterior: LevelPosterior, size: int) -> tuple[Array, Array]:
    """By person, the log levels and weights of the posterior's Gauss rule (Stieltjes, Golub and Welsch)."""
    weights = posterior.of_users()[1]
    person = posterior.person

    def mean(values: Array) -> Array:
        return np.asarray(np.add.reduceat(weights * values, posterior.first[:-1]))

    roots = np.exp(posterior.log_levels / ROOT)
    centre = mean(roots)
    spread = np.sqrt(mean((roots - centre[person]) ** 2))
    x = (roots - centre[person]) / spread[person]
    jacobi = np.zeros((len(centre), size, size))
    polynomial = np.ones_like(x)
    carried = np.zeros_like(x)
    for degree in range(size):
        jacobi[:, degree, degree] = mean(x * polynomial**2)
        if degree + 1 < size:
            following = (x - jacobi[person, degree, degree]) * polynomial - carried
            norm = np.maximum(np.sqrt(mean(following**2)), 1e-12)
            jacobi[:, degree + 1, degree] = norm
            carried = norm[person] * polynomial
            polynomial = following / norm[person]
    points, vectors = np.linalg.eigh(jacobi)
    roots = np.maximum(centre[:, None] + spread[:, None] * points, 1e-30)
    return ROOT * np.log(roots), np.maximum(vectors[:, 0] ** 2, 1e-300)


@dataclass(frozen=True)
class LocalRule:
    """A few nodes for each person, which give the likelihood near the parameters of a `LevelPosterior`."""

    posterior: LevelPosterior
    nodes: BlockNodes
    is_zero: Array
    log_levels: Array
    """By person, of the nodes above zero."""
    log_shares: Array
    """Their Gauss weights, less the log of the prior density."""
    node_values: Array
    """The log-likelihood given each of them, where the rule was made."""

    @classmethod
    def of(
        cls, block: ClaimsBlock, parameters: BlockParameters, posterior: LevelPosterior, size: int
    ) -> "LocalRule":
        log_levels, shares = _gauss_rules(posterior, size)
        person = np.repeat(np.arange(len(block.people)), size)
        nodes, is_zero = _with_zeros(block, person, log_levels.ravel(), posterior.possible_non_users())
        log_shares = np.log(shares) - posterior.law.log_density(log_levels)
        node_values = nodes.values(parameters)[~is_zero].reshape(log_levels.shape)
        return cls(posterior, nodes, is_zero, log_levels, log_shares, node_values)

    @property
    def size(self) -> int:
        """How many nodes above zero each person has."""
        return int(self.log_levels.shape[1])

    def log_weights(self, law: FrailtyLaw) -> tuple[Array, Array]:
        """Each node's log weight under a law, and its derivative by the log of the variance.

        A person's weights add up to what the whole grid gives, so the few nodes need only tell how the
        likelihood changes with the other parameters.
        """
        posterior = self.posterior
        totals, grid_shares = posterior.of_users(law)
        by_total = np.add.reduceat(grid_shares * law.slope(posterior.log_levels), posterior.first[:-1])
        log_shares = special.log_softmax(self.log_shares + law.log_density(self.log_levels), axis=1)
        slopes = law.slope(self.log_levels)
        slopes += (by_total - np.sum(np.exp(log_shares) * slopes, axis=1))[:, None]
        logs = totals[:, None] + log_shares - self.node_values + np.log1p(-law.non_users)
        with np.errstate(divide="ignore"):
            log_weights = _merged(self.is_zero, logs.ravel(), np.log(law.non_users))
        return log_weights, _merged(self.is_zero, slopes.ravel(), 0)
