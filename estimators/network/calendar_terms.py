"""One stream's daily arrivals: weekdays, holidays, seasons, trend, steps and dispersion.

Slow terms are tested against a drifting level, since a level that wanders for weeks looks like a season
or a trend to a test that takes the days for independent.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from estimators.network.level import DRIFT_EVIDENCE, Excess, Regression, Wander
from estimators.network.selection import deviance, threshold, without_small_cells
from sim.core.clock import YEAR
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array
from sim.models.wards.timetable import DAYS_IN_MONTH

DAYS_FOR_WEEKDAYS, DAYS_FOR_DRIFT = 14, 28
DAYS_FOR_SEASON, DAYS_FOR_TREND, DAYS_FOR_EACH_MONTH = 350, 540, 700
DAYS_BESIDE_A_STEP = 14
ARRIVALS_PER_PARAMETER = 20
# The waves of the year that each block of seasonal terms holds. All of them give each month its own rate.
SEASONS = {"yearly": (1,), "half-yearly": (2,), "monthly": (3, 4, 5, 6)}
LEAST_DISPERSION = 0.02


@dataclass(frozen=True)
class Days:
    """A run of days, counted from the end of an extract, whose last day is -1."""

    numbers: Array
    weekday: Array
    month: Array
    holiday: Array

    @classmethod
    def of(cls, first: int, end: int, day_zero: np.datetime64, holidays: Array) -> "Days":
        """The days from `first` up to `end`."""
        numbers = np.arange(first, end)
        dates = day_zero + numbers
        # Day 0 of numpy's calendar was a Thursday.
        weekday = (dates.astype(int) + 3) % 7
        return cls(numbers, weekday, dates.astype("datetime64[M]").astype(int) % 12, np.isin(dates, holidays))


@dataclass(frozen=True)
class CalendarMean:
    """A stream's expected arrivals before any drift. A profile is None where the data show none."""

    rate: float
    """A day, on day 0, averaged over the profiles."""
    weekdays: Array | None = None
    monthly: Array | None = None
    holiday_factor: float | None = None
    log_growth: float = 0.0
    steps: dict[int, float] = field(default_factory=dict)
    """The rate before a day on which a ward opened or closed, over that after it."""
    dispersion: float = 1.0
    """The variance of a day's arrivals over their mean, at a given level."""
    rate_se: float = 0.0
    growth_se: float = 0.0
    dispersion_se: float = 0.0
    parameters: int = 1

    def on(self, days: Days) -> Array:
        """The expected arrivals on each day."""
        means = self.rate * np.exp(self.log_growth * (days.numbers + 0.5) / YEAR)
        if self.weekdays is not None:
            means *= self.weekdays[days.weekday]
        if self.monthly is not None:
            means *= self.monthly[days.month]
        if self.holiday_factor is not None:
            means[days.holiday] *= self.holiday_factor
        for day, factor in self.steps.items():
            means[days.numbers < day] *= factor
        return np.asarray(means)


class StreamRegression:
    """One stream's daily arrivals, on the days on which it was `active`, and the terms that they support."""

    def __init__(self, counts: Array, active: Array, days: Days, changes: list[int], streams: int) -> None:
        self.counts, self.days, self.streams = counts, days, streams
        self.weekdays, self.holiday_factor = _weekdays_and_holidays(counts, active, days, streams)
        self.base = active * CalendarMean(1, self.weekdays, None, self.holiday_factor).on(days)
        self.terms = _candidates(counts, active, days, changes)
        self.wander, self.dispersion, self.dispersion_se = Wander(), 1.0, 0.0
        if np.count_nonzero(self.base) >= DAYS_FOR_DRIFT and counts.sum() >= 2 * ARRIVALS_PER_PARAMETER:
            self._select()

    def _design(self) -> Array:
        return np.column_stack([np.ones(len(self.counts)), *self.terms.values()])

    def _solve(self, wander: Wander) -> tuple[Array, Regression]:
        """The coefficients of the log mean, by generalised estimating equations."""
        design = self._design()
        coefficients = np.zeros(design.shape[1])
        coefficients[0] = math.log(max(self.counts[self.base > 0].sum(), 0.5) / self.base.sum())
        for _ in range(20):
            means = self.base * np.exp(design @ coefficients)
            step = Excess.of(self.counts, means, self.dispersion).regress(wander, design)
            coefficients = coefficients + np.clip(step.coefficients, -0.5, 0.5)
            if np.abs(step.coefficients).max() < 1e-5:
                break
        return coefficients, step

    def _positions(self) -> dict[str | int, slice]:
        ends = np.cumsum([1, *(block.shape[1] for block in self.terms.values())])
        return {name: slice(*ends[i : i + 2]) for i, name in enumerate(self.terms)}

    def _select(self) -> None:
        """Drop the terms that a Wald test does not support, until all that are left pass."""
        while True:
            design = self._design()
            means = self.base * np.exp(design @ self._solve(self.wander)[0])
            self.wander, dispersion = Excess.of(self.counts, means).wander_and_dispersion(design)
            self.dispersion = max(dispersion, LEAST_DISPERSION)
            coefficients, fitted = self._solve(self.wander)
            kept = {}
            for name, at in self._positions().items():
                wald = coefficients[at] @ np.linalg.solve(fitted.covariance[at, at], coefficients[at])
                # The level's variance is itself estimated, which the stricter threshold allows for.
                if wald > threshold(at.stop - at.start, 2 * self.streams):
                    kept[name] = self.terms[name]
            if len(kept) == len(self.terms):
                break
            self.terms = kept
        self._test_dispersion(Excess.of(self.counts, means), design)

    def _test_dispersion(self, excess: Excess, design: Array) -> None:
        """Keep a dispersion other than 1 only if no drift of Poisson arrivals explains the counts as well."""
        days = np.count_nonzero(excess.precision)
        df = days - design.shape[1]
        relative = Wander(self.wander.variance / self.dispersion, self.wander.persistence)
        best = excess.profile_deviance(relative, design)
        # Low counts are far from normal, and their index of dispersion varies more.
        kurtosis = 1 + np.mean(1 / excess.precision[excess.precision > 0]) / 2
        poisson = excess.deviance(excess.best_wander(design)[0], design)
        if poisson - best <= kurtosis * threshold(1, self.streams):
            self.dispersion = 1.0
            return
        if excess.profile_deviance(Wander(), design) - best < DRIFT_EVIDENCE:
            # A dispersion that left room for a drift that is not there would then be evidence for one.
            self.dispersion = max(excess.regress(Wander(), design).squares / df, LEAST_DISPERSION)
        self.dispersion_se = self.dispersion * math.sqrt(2 * kurtosis / days)

    def mean(self, wander: Wander) -> CalendarMean:
        """The estimates, with the standard errors that hold under this drift."""
        coefficients, fitted = self._solve(wander)
        positions = self._positions()
        monthly = None
        rate = math.exp(coefficients[0])
        if seasons := [name for name in SEASONS if name in positions]:
            monthly = np.exp(sum(_waves(SEASONS[name]) @ coefficients[positions[name]] for name in seasons))
            average = np.average(monthly, weights=DAYS_IN_MONTH)
            monthly, rate = monthly / average, rate * average
        se = np.sqrt(np.diag(fitted.covariance))
        trend = positions["trend"].start if "trend" in positions else None
        steps = {
            day: math.exp(coefficients[at.start]) for day, at in positions.items() if isinstance(day, int)
        }
        others = [6 * (self.weekdays is not None), self.holiday_factor is not None, self.dispersion != 1]
        return CalendarMean(
            rate,
            self.weekdays,
            monthly,
            self.holiday_factor,
            0.0 if trend is None else coefficients[trend],
            steps,
            self.dispersion,
            rate * se[0],
            0.0 if trend is None else se[trend],
            self.dispersion_se,
            len(coefficients) + sum(others),
        )


def _weekdays_and_holidays(
    counts: Array, active: Array, days: Days, streams: int
) -> tuple[Array | None, float | None]:
    """These change from day to day, so a level that drifts slowly does not disturb their plain ratios."""
    ordinary = active & ~days.holiday
    exposure = np.bincount(days.weekday[ordinary], minlength=7)
    if ordinary.sum() < DAYS_FOR_WEEKDAYS or not exposure.all() or not counts[ordinary].any():
        return None, None
    totals = np.bincount(days.weekday[ordinary], counts[ordinary], 7)
    means = (totals / exposure)[days.weekday]
    used = ordinary & (means > 0)
    noise = max(float(np.mean((counts[used] - means[used]) ** 2 / means[used])), 1)
    weekdays = None
    if deviance(totals, exposure * totals.sum() / exposure.sum()) > noise * threshold(6, streams):
        weekdays = without_small_cells(totals) / exposure
        weekdays /= weekdays.mean()
    else:
        means = np.full(len(counts), totals.sum() / exposure.sum())
    observed, expected = counts[active & days.holiday].sum(), means[active & days.holiday].sum()
    if expected and deviance(observed, expected) > noise * threshold(1, streams):
        return weekdays, float(observed / expected) if observed >= smallest_cell() else 0.0
    return weekdays, None


def _waves(harmonics: tuple[int, ...]) -> Array:
    """The sines and cosines of so many cycles a year, by month. Six cycles have no sine."""
    angles = 2 * np.pi * np.outer(np.arange(12), harmonics) / 12
    return np.column_stack([np.cos(angles), np.sin(angles[:, np.array(harmonics) < 6])])


def _candidates(counts: Array, active: Array, days: Days, changes: list[int]) -> dict[str | int, Array]:
    """The slow terms that the stream is long and busy enough to show. A step is known by its day."""
    span = int(active.sum())
    terms: dict[str | int, Array] = {}
    since = days.numbers[active][0]
    for day in changes:
        if day - since >= DAYS_BESIDE_A_STEP and -day >= DAYS_BESIDE_A_STEP:
            terms[day] = (days.numbers < day)[:, None].astype(float)
            since = day
    if span >= DAYS_FOR_TREND:
        terms["trend"] = (days.numbers[:, None] + 0.5) / YEAR
    for name, harmonics in SEASONS.items():
        if span >= (DAYS_FOR_EACH_MONTH if name == "monthly" else DAYS_FOR_SEASON):
            terms[name] = _waves(harmonics)[days.month]
    # A month without arrivals has no logarithm.
    if np.bincount(days.month, counts, 12).min() < smallest_cell():
        terms.pop("monthly", None)
    while terms and counts.sum() < ARRIVALS_PER_PARAMETER * (1 + sum(t.shape[1] for t in terms.values())):
        terms.popitem()
    return terms
