"""The matrices that carry state probabilities over a wait or a day, and the derivatives through them.

With D = Q - Lambda and c its largest rate of leaving, exp(D t) = exp(-c t) exp((D + c I) t), whose series
has no negative term. Nothing cancels, so small probabilities keep their digits, whatever the eigenvalues.
Here the sets of rates lie along the last axis, where NumPy is fastest.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import special

from estimators.mmmpp import kernels
from estimators.mmmpp.kernel_arrays import MatrixSlopes, StepMatrices
from estimators.mmmpp.kernels import TERMS
from sim.core.spec import Array
from sim.models.claims.chains import CONTACT, DEATH, generators

SHORT_STEP = 0.5
"""The norm of a short step's matrix, at which `TERMS` terms leave an error of 5e-13."""
MAX_DAILY_RATE = 100
MAX_DOUBLINGS = 60


class RatesTooHigh(ArithmeticError):
    """Rates so high, for these waits, that they are surely a mistake."""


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
    transposed = series[1].swapaxes(0, 1)
    for a in range(len(series) - 1, 0, -1):
        slopes[a] /= a
        slopes[a - 1] += _product(slopes[a], transposed)
    return np.asarray(np.einsum("akiu,akju->iju", series[:-1], slopes[1:]))


@lru_cache(maxsize=32)
def _day_integrals(terms: int) -> Array:
    """The integrals of u^a (1 - u)^b over a day."""
    return np.asarray(special.beta(*np.ogrid[1 : terms + 1, 1 : terms + 1]))


def _sets_first(array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, -1, 0))


def _sets_last(array: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(array, 0, -1))


class QuietMatrices:
    """For a wait without contact: a sum of powers of two times a short step, and a fraction of one.

    There are `pace` short steps in a unit of time. `series` gives the matrix of a fraction of a step, and
    `powers` those of 1, 2, 4, ... steps, each divided by the exponential of its `log_scales`.
    """

    def __init__(self, shifted: Array, leaving: Array, longest_wait: float, dated: bool) -> None:
        norm = shifted.sum(axis=1).max(axis=0)
        if dated:
            # A day must be a whole number of steps.
            self.pace = 2 ** np.ceil(np.log2(np.maximum(norm / SHORT_STEP, 1)))
        else:
            self.pace = np.maximum(norm / SHORT_STEP, 1 / (longest_wait or 1))
        depth = max(1, int(longest_wait * self.pace.max()).bit_length())
        if depth > MAX_DOUBLINGS:
            raise RatesTooHigh
        self.shift = leaving / self.pace
        self.series = _series(shifted / self.pace, TERMS)
        self.powers = np.empty((depth, *shifted.shape))
        self.sums, self.log_scales = np.empty((2, depth, len(leaving)))
        matrix = self.series.sum(axis=0)
        log_scale = -self.shift
        for power in range(depth):
            if power:
                matrix = _product(self.powers[power - 1], self.powers[power - 1])
                log_scale = 2 * self.log_scales[power - 1]
            self.sums[power] = matrix.sum(axis=(0, 1))
            self.powers[power] = matrix / self.sums[power]
            self.log_scales[power] = log_scale + np.log(self.sums[power])

    def highest_powers(self) -> Array:
        """Where one state's row is about to underflow beside another's, a smaller power must be repeated."""
        safe = self.powers[1:].sum(axis=2).min(axis=1) > 1e-100
        return np.asarray(np.logical_and.accumulate(safe).sum(axis=0))

    def by_generator(self, slopes: MatrixSlopes, sets: Array | slice) -> Array:
        """The derivatives by D, for slots that have these sets of rates."""
        n = self.series.shape[1]
        powers = _take(self.powers, sets)
        by_power = _sets_last(slopes.powers).reshape(powers.shape)
        for power in range(len(powers) - 1, -1, -1):
            by_power[power] /= self.sums[power, sets]
            if power:
                half = powers[power - 1].swapaxes(0, 1)
                by_power[power - 1] += _product(by_power[power], half) + _product(half, by_power[power])
        by_series = np.ascontiguousarray(slopes.series.reshape(-1, n * n, TERMS).T).reshape(TERMS, n, n, -1)
        by_series += by_power[0]
        return np.asarray(_through_series(_take(self.series, sets), by_series) / self.pace[sets])


def _take(array: Array, sets: Array | slice) -> Array:
    return array[..., sets] if isinstance(sets, slice) else array.take(sets, axis=-1)


class DayMatrices:
    """For a day with a contact, a death or both: its matrix, by the state at the first contact.

    Death is one more state here. After the day's first contact, further ones go unseen.
    """

    def __init__(self, rates: Array, shifted: Array, leaving: Array) -> None:
        n = len(shifted)
        self.has_deaths = bool(rates[..., DEATH].any())
        size = n + self.has_deaths
        before = np.zeros((size, size, len(leaving)))
        before[:n, :n] = shifted
        before[:n, n:] = rates[..., DEATH].T[:, None]
        before[n:, n:] = leaving
        after = before.copy()
        after[range(n), range(n)] += rates[..., CONTACT].T
        most = max(leaving.max(), 1e-9)
        terms = n + 2
        while terms < most or (terms - 1) * math.log(most) - math.lgamma(terms) - most > -30:
            terms += 1
        self.before = _series(before, terms)
        self.after = _series(after, terms)
        self.fading = np.exp(-leaving)
        self.weights = rates[..., CONTACT].T * self.fading
        self.rest_of_day = np.tensordot(_day_integrals(terms), self.after[:, :n], 1)
        self.contact = np.einsum("aiku,akju->kiju", self.before[:, :n, :n], self.rest_of_day)
        self.contact *= self.weights[:, None, None]

    def by_code(self) -> Array:
        """By what ends the row (less 1), the state at contact, and the states before and after."""
        n = len(self.contact)
        states = range(n)
        days = np.zeros((3, n, n, n, len(self.fading)))
        days[kernels.CONTACT - 1] = self.contact[:, :, :n]
        if not self.has_deaths:
            return days[:1]
        # A death leaves the weights in the states that they had before the day.
        days[kernels.DEATH - 1, states, states, states] = self.before[:, :n, n].sum(axis=0) * self.fading
        days[kernels.CONTACT_AND_DEATH - 1][:, states, states] = self.contact[:, :, n]
        return days

    def by_generators(self, slopes: MatrixSlopes, sets: Array | slice) -> tuple[Array, Array, Array]:
        """The derivatives by the generators before and after a contact, and by the log of its own rate."""
        n = len(self.contact)
        states = range(n)
        before = _take(self.before, sets)
        by_days = _sets_last(slopes.days).reshape(-1, n, n, n, len(slopes.days))
        by_before = np.zeros_like(before)
        by_contact = np.empty((n, n, *before.shape[2:]))
        by_contact[:, :, :n] = by_days[kernels.CONTACT - 1]
        if self.has_deaths:
            by_before[:, :n, n] = by_days[kernels.DEATH - 1, states, states, states] * self.fading[sets]
            by_contact[:, :, n] = by_days[kernels.CONTACT_AND_DEATH - 1][:, states, states]
        by_log_rate = np.einsum("kiju,kiju->uk", by_contact, _take(self.contact, sets))
        by_contact *= self.weights[:, None, None, sets]
        by_before[:, :n, :n] += np.einsum("kiju,akju->aiku", by_contact, _take(self.rest_of_day, sets))
        by_rest_of_day = np.einsum("kiju,aiku->akju", by_contact, before[:, :n, :n])
        by_after = np.zeros_like(before)
        by_after[:, :n] = np.tensordot(_day_integrals(len(before)), by_rest_of_day, 1)
        return (
            _through_series(before, by_before),
            _through_series(_take(self.after, sets), by_after),
            by_log_rate,
        )


class TransitionMatrices:
    """All the matrices of some sets of rates, which are laid out as `CohortModel.intensities` are."""

    def __init__(self, rates: Array, longest_wait: float, dated: bool) -> None:
        count, n = rates.shape[:2]
        leaving = rates.sum(axis=2).max(axis=1)
        if not leaving.max() < (MAX_DAILY_RATE if dated else 1e200):
            raise RatesTooHigh
        shifted = _sets_last(
            generators(rates) + (leaving[:, None] - rates[..., CONTACT])[..., None] * np.eye(n)
        )
        self.rates = rates
        self.quiet = QuietMatrices(shifted, leaving, longest_wait, dated)
        self.days = DayMatrices(rates, shifted, leaving) if dated else None
        events = [np.ones((count, n)), rates[..., CONTACT], rates[..., DEATH]]
        days = _sets_first(self.days.by_code()) if self.days else np.empty((count, 0))
        self.steps = StepMatrices(
            pace=self.quiet.pace,
            shift=self.quiet.shift,
            top=self.quiet.highest_powers(),
            log_scales=_sets_first(self.quiet.log_scales),
            powers=_sets_first(self.quiet.powers).reshape(-1, n * n),
            series=np.ascontiguousarray(self.quiet.series.reshape(TERMS, n * n, count).T).reshape(count, -1),
            event_rates=np.stack(events, axis=1),
            days=days.reshape(count, days[0].size // (n * n), n * n),
            day_chances=-np.expm1(-rates[..., CONTACT]),
        )

    def by_log_rates(self, slopes: MatrixSlopes, sets: Array) -> Array:
        """The derivatives by the log rates, for slots that have these sets of rates."""
        n = self.rates.shape[1]
        # Where each slot has a set of its own, nothing need be copied.
        which = slice(None) if len(sets) == len(self.rates) and np.all(np.diff(sets) == 1) else sets
        by_quiet = _sets_first(self.quiet.by_generator(slopes, which))
        by_rate = np.zeros((len(sets), n, n + 2))
        by_rate[..., :n] = by_quiet
        by_rate[..., CONTACT] = -by_quiet.diagonal(axis1=1, axis2=2)
        direct = np.zeros_like(by_rate)
        direct[..., CONTACT] = slopes.event_rates[:, kernels.CONTACT]
        direct[..., DEATH] = slopes.event_rates[:, kernels.DEATH]
        if self.days:
            before, after, by_contact = self.days.by_generators(slopes, which)
            by_rate[..., : len(before)] += _sets_first(before + after)[:, :n]
            by_rate[..., CONTACT] -= before.diagonal()[:, :n]
            direct[..., CONTACT] += by_contact
        # Each rate of moving or dying also lowers the generator's diagonal.
        by_rate[..., :CONTACT] -= by_rate[:, range(n), range(n)][..., None]
        return np.asarray(by_rate * self.rates[which] + direct)
