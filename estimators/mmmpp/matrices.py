"""The matrices that carry state probabilities over a gap or a day, and the derivatives through them.

With D = Q - Lambda and c its largest rate of leaving, exp(D t) = exp(-c t) exp((D + c I) t), whose series
has no negative term. Nothing cancels, so small probabilities keep their digits, whatever the eigenvalues.
A gap is a sum of powers of two times a short step, and a rest. People with the same covariates share
their matrices; these lie along the last axis here, where NumPy is fastest.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from estimators.mmmpp import timeline
from estimators.mmmpp.kernels import TERMS, Slopes, Steps
from sim.core.spec import Array
from sim.models.claims.chains import CONTACT, DEATH, generators

REACH = 0.5
"""The norm of a short step's matrix, at which `TERMS` terms leave an error of 5e-13."""
MAX_DAILY_RATE = 100
MAX_DOUBLINGS = 60


class TooFast(ArithmeticError):
    """Rates so high, for these gaps, that they are surely a mistake."""


def _product(a: Array, b: Array) -> Array:
    return np.asarray(np.einsum("iku,kju->iju", a, b))


def _series(matrix: Array, terms: int) -> Array:
    """Its powers, each over its factorial."""
    series = np.empty((terms, *matrix.shape))
    series[0] = np.eye(len(matrix))[..., None]
    for a in range(1, terms):
        series[a] = _product(series[a - 1], matrix) / a
    return series


def _through_series(series: Array, slopes: Array) -> Array:
    """The derivative by a matrix, given those by the terms of its series, which are overwritten."""
    turned = series[1].swapaxes(0, 1)
    for a in range(len(series) - 1, 0, -1):
        slopes[a] /= a
        slopes[a - 1] += _product(slopes[a], turned)
    return np.asarray(np.einsum("akiu,akju->iju", series[:-1], slopes[1:]))


@lru_cache(maxsize=32)
def _overlaps(terms: int) -> Array:
    """The integrals of u^a (1 - u)^b over a day."""
    return np.asarray(special.beta(*np.ogrid[1 : terms + 1, 1 : terms + 1]))


def _first(array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(-1, *range(array.ndim - 1)))


def _last(array: Array) -> Array:
    return np.ascontiguousarray(array.transpose(*range(1, array.ndim), 0))


class Matrices:
    """`rates` are by pattern of covariates, laid out as `CohortModel.intensities` are."""

    def __init__(self, rates: Array, longest_gap: float, dated: bool) -> None:
        count, n = rates.shape[:2]
        self.rates, self.dated = rates, dated
        quiet = _last(generators(rates) - rates[..., CONTACT, None] * np.eye(n))
        leaving = rates.sum(axis=2).max(axis=1)
        if not leaving.max() < (MAX_DAILY_RATE if dated else 1e200):
            raise TooFast
        quiet += leaving * np.eye(n)[..., None]
        series, days, factors = np.empty((0, 0)), np.empty((0, n * n)), np.ones((count, 3, n))
        if dated:
            self.pace = np.ones(count)
            step, days = self._days(quiet, leaving)
        else:
            self.pace = np.maximum(quiet.sum(axis=1).max(axis=0) / REACH, 1 / (longest_gap or 1))
            self.series = _series(quiet / self.pace, TERMS)
            step, series = (
                self.series.sum(axis=0),
                np.ascontiguousarray(self.series.reshape(TERMS, n * n, -1).T).reshape(count, -1),
            )
            factors[:, timeline.CONTACT], factors[:, timeline.DEATH] = rates[..., CONTACT], rates[..., DEATH]
        if (levels := max(1, int(longest_gap * self.pace.max()).bit_length())) > MAX_DOUBLINGS:
            raise TooFast
        self.powers, self.sums = np.empty((levels, n, n, count)), np.empty((levels, count))
        log_scales = np.empty((levels, count))
        for b in range(levels):
            step = _product(self.powers[b - 1], self.powers[b - 1]) if b else step
            self.sums[b] = step.sum(axis=(0, 1))
            self.powers[b] = step / self.sums[b]
            log_scales[b] = np.log(self.sums[b]) + (2 * log_scales[b - 1] if b else -leaving / self.pace)
        # Where one state's row is about to underflow beside another's, a smaller power is repeated.
        top = np.logical_and.accumulate(self.powers[1:].sum(axis=2).min(axis=1) > 1e-100).sum(axis=0)
        powers = _first(self.powers).reshape(-1, n * n)
        self.steps = Steps(
            self.pace, leaving / self.pace, top, _first(log_scales), powers, series, factors, days
        )

    def _days(self, quiet: Array, leaving: Array) -> tuple[Array, Array]:
        """A quiet day's matrix; and for each kind of row, a day's matrix by the state at its first contact.

        Death is one more state here, so that a day can hold both a contact and a death.
        """
        n, count = quiet.shape[1:]
        size = n + bool(self.rates[..., DEATH].any())
        # Before the day's first contact and after it, when further ones go unseen.
        both = np.zeros((size, size, 2, count))
        both[n:, n:] = leaving
        both[:n, n:] = self.rates[..., DEATH].T[:, None, None]
        both[:n, :n] = quiet[:, :, None]
        both[range(n), range(n), 1] += self.rates[..., CONTACT].T
        terms, most = n + 2, max(leaving.max(), 1e-9)
        while terms < most or (terms - 1) * math.log(most) - math.lgamma(terms) - most > -30:
            terms += 1
        self.series = _series(both.reshape(size, size, -1), terms)
        before, after = self.series[:, :n, :, :count], self.series[:, :n, :, count:]
        self.after = np.tensordot(_overlaps(terms), after, 1)
        self.fading = np.exp(-leaving)
        self.weights = self.rates[..., CONTACT].T * self.fading
        self.contact = (
            np.einsum("aiku,akju->kiju", before[:, :, :n], self.after) * self.weights[:, None, None]
        )
        day, states = before.sum(axis=0), range(n)
        days = np.zeros((4 if size > n else 2, n, n, n, count))
        days[timeline.PAUSE, states, states, states] = 1
        days[timeline.CONTACT] = self.contact[:, :, :n]
        if size > n:
            days[timeline.DEATH, states, states, states] = day[:, n] * self.fading
            days[timeline.CONTACT_AND_DEATH][:, states, states] = self.contact[:, :, n]
        return day[:, :n], _first(days).reshape(-1, n * n)

    def scores(self, slopes: Slopes, pattern: Array) -> Array:
        """The derivatives by the log rates, given those by the matrices, for units of these patterns."""
        units, n = len(pattern), self.rates.shape[1]
        powers, by_power = self.powers.take(pattern, -1), _last(slopes.powers.reshape(units, -1, n, n))
        for b in range(len(powers) - 1, -1, -1):
            by_power[b] /= self.sums[b, pattern]
            if b:
                turned = powers[b - 1].swapaxes(0, 1)
                by_power[b - 1] += _product(by_power[b], turned) + _product(turned, by_power[b])
        direct = np.zeros((units, n, n + 2))
        if self.dated:
            by_days = _last(slopes.days.reshape(units, -1, n, n, n))
            before, after, direct[..., CONTACT] = self._through_days(by_power[0], by_days, pattern)
        else:
            by_series = (
                np.ascontiguousarray(slopes.series.reshape(units, n * n, TERMS).T).reshape(TERMS, n, n, units)
                + by_power[0]
            )
            before = _through_series(self.series.take(pattern, -1), by_series) / self.pace[pattern]
            after = np.zeros_like(before)
            direct[..., CONTACT], direct[..., DEATH] = (
                slopes.factors[:, timeline.CONTACT],
                slopes.factors[:, timeline.DEATH],
            )
        by_generator = _first(before + after)[:, :n]
        by_rate = np.zeros_like(direct)
        by_rate[..., : by_generator.shape[2]] = by_generator
        by_rate[..., :CONTACT] -= by_generator.diagonal(axis1=1, axis2=2)[..., None]
        by_rate[..., CONTACT] = -before.diagonal()[:, :n]
        return np.asarray(by_rate * self.rates[pattern] + direct)

    def _through_days(self, by_day: Array, by_days: Array, pattern: Array) -> tuple[Array, Array, Array]:
        """The derivatives by the generators before and after a contact, and by its own log rate."""
        n, units, states = len(by_day), len(pattern), range(len(by_day))
        series = self.series.take(np.append(pattern, pattern + len(self.rates)), -1)
        by_series, by_contact = np.zeros_like(series), np.empty((n, n, series.shape[1], units))
        by_series[:, :n, :n, :units], by_contact[:, :, :n] = by_day, by_days[timeline.CONTACT]
        if series.shape[1] > n:
            by_series[:, :n, n, :units] = (
                by_days[timeline.DEATH, states, states, states] * self.fading[pattern]
            )
            by_contact[:, :, n] = by_days[timeline.CONTACT_AND_DEATH][:, states, states]
        direct = np.einsum("kiju,kiju->uk", by_contact, self.contact.take(pattern, -1))
        by_contact *= self.weights[:, None, None, pattern]
        by_series[:, :n, :n, :units] += np.einsum("kiju,akju->aiku", by_contact, self.after.take(pattern, -1))
        by_after = np.einsum("kiju,aiku->akju", by_contact, series[:, :n, :n, :units])
        by_series[:, :n, :, units:] = np.tensordot(_overlaps(len(series)), by_after, 1)
        both = _through_series(series, by_series)
        return both[..., :units], both[..., units:], direct
