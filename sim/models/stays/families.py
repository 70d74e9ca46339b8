"""Families of laws with a scale and a shape. Times `u` are in units of the scale."""

import math
from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
from scipy import special

from sim.core.spec import Array

FamilyName = Literal["lognormal", "gamma", "log_logistic", "erlang_mixture"]


class Family(ABC):
    """One law of a positive time, at scale 1."""

    def __init__(self, shape: float) -> None:
        self.shape = shape

    @abstractmethod
    def pdf(self, u: Array) -> Array:
        """The density."""

    @abstractmethod
    def cdf(self, u: Array) -> Array:
        """The chance of at most `u`."""

    @abstractmethod
    def sf(self, u: Array) -> Array:
        """The chance of more than `u`."""

    @abstractmethod
    def isf(self, chance: Array) -> Array:
        """The time that is exceeded with that chance."""

    @abstractmethod
    def moment_beyond(self, order: int, u: Array) -> Array:
        """The integral of the density times t ** `order`, from `u` on."""

    @abstractmethod
    def mean_below(self, u: Array) -> Array:
        """The integral of the density times t, up to `u`."""

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        """Random times."""
        return self.isf(1 - rng.random(size))


def _log(u: Array) -> Array:
    return np.asarray(np.log(np.maximum(u, 1e-300)))


class Lognormal(Family):
    """The scale is the median, and the shape the standard deviation of the logarithm."""

    def pdf(self, u: Array) -> Array:
        exponent = -((_log(u) / self.shape) ** 2) / 2 - _log(u)
        return np.asarray(np.exp(exponent) / (self.shape * math.sqrt(2 * math.pi)))

    def cdf(self, u: Array) -> Array:
        return np.asarray(special.ndtr(_log(u) / self.shape))

    def sf(self, u: Array) -> Array:
        return np.asarray(special.ndtr(-_log(u) / self.shape))

    def isf(self, chance: Array) -> Array:
        return np.asarray(np.exp(-self.shape * special.ndtri(chance)))

    def moment_beyond(self, order: int, u: Array) -> Array:
        tilt = order * self.shape
        return np.asarray(np.exp(tilt**2 / 2) * special.ndtr(tilt - _log(u) / self.shape))

    def mean_below(self, u: Array) -> Array:
        return np.asarray(np.exp(self.shape**2 / 2 + special.log_ndtr(_log(u) / self.shape - self.shape)))


class Gamma(Family):
    """The mean is the scale times the shape. With a whole shape it is an Erlang law."""

    def pdf(self, u: Array) -> Array:
        return np.asarray(np.exp((self.shape - 1) * _log(u) - u - special.gammaln(self.shape)))

    def cdf(self, u: Array) -> Array:
        return np.asarray(special.gammainc(self.shape, u))

    def sf(self, u: Array) -> Array:
        return np.asarray(special.gammaincc(self.shape, u))

    def isf(self, chance: Array) -> Array:
        return np.asarray(special.gammainccinv(self.shape, chance))

    def moment_beyond(self, order: int, u: Array) -> Array:
        return np.asarray(special.poch(self.shape, order) * special.gammaincc(self.shape + order, u))

    def mean_below(self, u: Array) -> Array:
        return np.asarray(self.shape * special.gammainc(self.shape + 1, u))

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        return rng.standard_gamma(self.shape, size)


class LogLogistic(Family):
    """The odds of having left by `u` are u ** shape. Only moments of an order below the shape are finite."""

    def pdf(self, u: Array) -> Array:
        return np.asarray(self.shape * self.cdf(u) * self.sf(u) / np.maximum(u, 1e-300))

    def cdf(self, u: Array) -> Array:
        return np.asarray(special.expit(self.shape * _log(u)))

    def sf(self, u: Array) -> Array:
        return np.asarray(special.expit(-self.shape * _log(u)))

    def isf(self, chance: Array) -> Array:
        return np.asarray((1 / chance - 1) ** (1 / self.shape))

    def moment_beyond(self, order: int, u: Array) -> Array:
        ratio = order / self.shape
        if ratio >= 1:
            return np.full(np.shape(u), np.inf)
        whole = special.beta(1 - ratio, 1 + ratio)
        return np.asarray(whole * special.betainc(1 - ratio, 1 + ratio, self.sf(u)))

    def mean_below(self, u: Array) -> Array:
        ratio = 1 / self.shape
        whole = special.beta(1 - ratio, 1 + ratio)
        return np.asarray(whole * special.betaincc(1 - ratio, 1 + ratio, self.sf(u)))


FAMILIES: dict[FamilyName, type[Family]] = {
    "lognormal": Lognormal,
    "gamma": Gamma,
    "log_logistic": LogLogistic,
    "erlang_mixture": Gamma,
}
