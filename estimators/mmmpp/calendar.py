"""Which factors of the calendar the data support, and their values.

Each person's own rate is conditioned out, so the factors hold whatever the frailty and the hidden states.
They are estimated first, and the rest of the model is fitted with them fixed.
"""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimators.mmmpp.options import CalendarChoice, CalendarPart
from estimators.mmmpp.records import ContactRecords
from sim.core.clock import Clock
from sim.core.errors import InputError, Option
from sim.core.spec import Array
from sim.models.claims.calendar import MAX_DAYS, ContactCalendar, DayKinds, OperationalTime, days_covering

SIGNIFICANCE = 0.005
"""Assumed: the level of each test. A calendar too weak to pass is too weak to be taken for a state."""
FEWEST_DAYS = 28
DAYS_IN_A_WHOLE_MONTH = 20
LEAST_FACTOR = 1e-6
"""That of a day on which nobody had a contact."""
MOST_A_DAY = 5
MAX_ROUNDS = 50
LEVELS: dict[CalendarPart, int] = {"weekdays": 7, "months": 12, "holidays": 2}


@dataclass(frozen=True)
class FittedCalendar:
    """The logs of the factors, for each of `parts` in turn. Of the holidays' two levels, only the second."""

    parts: tuple[CalendarPart, ...]
    holidays: tuple[datetime.date, ...]
    x: Array
    axes: Array
    """Their covariance under the model is `axes.T @ axes`."""
    scores: Array
    """By person."""

    @property
    def at_bound(self) -> Array:
        return np.asarray(self.x <= np.log(LEAST_FACTOR))

    @property
    def degrees_of_freedom(self) -> int:
        return sum(LEVELS[part] - 1 for part in self.parts)

    def calendar(self, x: Array) -> ContactCalendar:
        """The calendar that has these logs of factors."""
        factors = np.exp(x).tolist()
        data: dict[str, Any] = {}
        for part in self.parts:
            if part == "holidays":
                data |= {"holiday": factors.pop(0), "holidays": self.holidays}
            else:
                data[part] = [factors.pop(0) for _ in range(LEVELS[part])]
        return ContactCalendar.parse(data).normalised()


class _DayTotals(NamedTuple):
    """Under some factors by day: the contacts seen and expected on each day, and what those came from."""

    factors: Array
    observed: Array
    expected: Array
    weights: Array
    """How many contacts each record stands for: more than one, on average, for a day with contact."""
    rates: Array
    exposure: Array
    """By person, in operational time."""


class _DailyContacts:
    """The data by day of the calendar."""

    def __init__(self, records: ContactRecords, clock: Clock, holidays: Sequence[datetime.date]) -> None:
        self.records = records
        self.days = days_covering(records.entry.min(), records.exit.max())
        kinds = DayKinds.of(self.days, clock.origin, holidays)
        self.level = {"weekdays": kinds.weekday, "months": kinds.month, "holidays": kinds.holiday.astype(int)}
        self.person = records.person[records.counted]
        self.day = np.floor(records.time[records.counted]).astype(int) - self.days[0]
        # Time at risk begins (+1) at entry and after each gap, and ends (-1) at each gap and at exit.
        gaps = records.gaps
        everyone = np.arange(len(records.people))
        self.edge_person = np.concatenate([everyone, gaps.person, everyone, gaps.person])
        self.edge_time = np.concatenate([records.entry, gaps.end, records.exit, gaps.start])
        self.edge_sign = np.repeat([1, -1], len(everyone) + len(gaps))

    def exposure(self, factors: Array) -> Array:
        """Each person's time at risk, with each day weighted by its factor."""
        passed = OperationalTime(int(self.days[0]), factors, int(self.records.dated)).of(self.edge_time)
        return np.maximum(-np.bincount(self.edge_person, self.edge_sign * passed), 0)

    def at_risk(self, rates: Array) -> Array:
        """For each day, the sum of the rates of the people who are at risk."""
        position = self.edge_time + self.records.dated - self.days[0]
        day = position.astype(int)
        change = self.edge_sign * rates[self.edge_person]
        after_the_day = np.cumsum(np.bincount(day, change, len(self.days)))
        total = after_the_day - np.bincount(day, change * (position - day), len(self.days))
        return np.where(total > 1e-9 * total.max(), total, 0)

    def totals(self, factors: Array, rates: Array | None = None) -> _DayTotals:
        """With people's `rates` so far, a day with contact stands for the contacts expected on such a day."""
        weights = np.ones(len(self.day))
        if rates is not None and self.records.dated:
            mean = np.clip(rates[self.person] * factors[self.day], 1e-12, MOST_A_DAY)
            weights = mean / -np.expm1(-mean)
        exposure = self.exposure(factors)
        rates = np.bincount(self.person, weights, len(exposure)) / np.where(exposure > 0, exposure, np.inf)
        observed = np.bincount(self.day, weights, len(self.days))
        return _DayTotals(factors, observed, factors * self.at_risk(rates), weights, rates, exposure)

    def fit(self, parts: Sequence[CalendarPart]) -> tuple[dict[CalendarPart, Array], _DayTotals]:
        """The factors of some parts, by iterative proportional fitting."""
        factors = {part: np.ones(LEVELS[part]) for part in parts}
        totals = self.totals(np.ones(len(self.days)))
        for _ in range(MAX_ROUNDS):
            change = 0.0
            for part in parts:
                level = self.level[part]
                expected = np.bincount(level, totals.expected, LEVELS[part])
                if not expected.all():
                    remedy = f"Leave {part} out of {Option('calendar')}."
                    raise InputError(f"the follow-up does not cover all the {part}.", remedy, key="calendar")
                new = factors[part] * np.bincount(level, totals.observed, LEVELS[part]) / expected
                new = np.maximum(new / (new[0] if part == "holidays" else new.mean()), LEAST_FACTOR)
                change = max(change, np.abs(new - factors[part]).max())
                totals = self.totals(totals.factors * (new / factors[part])[level], totals.rates)
                factors[part] = new
            if change < 1e-5:
                break
        return factors, totals


def _adds_to(base: Array, added: Array, observed: Array, expected: Array) -> bool:
    """A quasi-Poisson F test of further columns, for the ratios of observed to expected counts."""
    root = np.sqrt(expected)
    sums_of_squares = []
    ranks = []
    for design in (base, np.column_stack([base, added])):
        weighted = design * root[:, None]
        coefficients, _, rank, _ = np.linalg.lstsq(weighted, observed / root, rcond=None)
        sums_of_squares.append(np.sum((observed / root - weighted @ coefficients) ** 2))
        ranks.append(int(rank))
    added_df = ranks[1] - ranks[0]
    residual_df = len(observed) - ranks[1]
    if added_df < 1 or residual_df < 6:
        return False
    dispersion = max(sums_of_squares[1] / residual_df, 1)
    ratio = (sums_of_squares[0] - sums_of_squares[1]) / added_df / dispersion
    return bool(special.fdtrc(added_df, residual_df, ratio) < SIGNIFICANCE)


def _days_differ(daily: _DailyContacts, totals: _DayTotals, part: CalendarPart) -> bool:
    """Whether weekdays, or holidays, differ by more than single days do."""
    seen = totals.expected > 0
    indicators = daily.level[part][seen, None] == np.arange(LEVELS[part])
    if seen.sum() < FEWEST_DAYS or not indicators.any(axis=0).all():
        return False
    return _adds_to(np.ones((seen.sum(), 1)), indicators, totals.observed[seen], totals.expected[seen])


def _has_season(daily: _DailyContacts, totals: _DayTotals) -> bool:
    """Whether the months differ in a way that comes round again, as a trend or a start-up does not."""
    month = daily.level["months"]
    number = np.cumsum(np.diff(month, prepend=month[0]) != 0)
    whole = np.bincount(number, totals.expected > 0) >= DAYS_IN_A_WHOLE_MONTH
    numbers = np.flatnonzero(whole)
    months = (month[0] + numbers) % 12
    if len(set(months)) < 12:
        return False
    observed = np.bincount(number, totals.observed)[whole]
    expected = np.bincount(number, totals.expected)[whole]
    # With under two years, a trend cannot be told from a season.
    base = np.vander(numbers / 12, 2 if len(numbers) >= 23 else 1)
    angle = 2 * np.pi * months / 12
    is_wave = _adds_to(base, np.column_stack([np.cos(angle), np.sin(angle)]), observed, expected)
    return is_wave or _adds_to(base, months[:, None] == np.arange(12), observed, expected)


def _supported_parts(daily: _DailyContacts) -> list[CalendarPart]:
    parts: list[CalendarPart] = []
    totals = daily.fit(parts)[1]
    for part in ("weekdays", "holidays"):
        if _days_differ(daily, totals, part):
            parts.append(part)
            totals = daily.fit(parts)[1]
    if _has_season(daily, totals):
        parts.append("months")
    return parts


def _scores_and_information(
    daily: _DailyContacts, totals: _DayTotals, indicators: Array
) -> tuple[Array, Array]:
    """For the logs of the factors whose days are the columns of `indicators`."""
    people = len(totals.rates)
    seen = np.column_stack(
        [np.bincount(daily.person, totals.weights * c[daily.day], people) for c in indicators.T]
    )
    exposures = np.column_stack([daily.exposure(totals.factors * column) for column in indicators.T])
    per_exposure = totals.rates / np.where(totals.exposure > 0, totals.exposure, np.inf)
    information = (indicators.T * totals.expected) @ indicators - (exposures.T * per_exposure) @ exposures
    if daily.records.dated:
        # The number of contacts on a day with contact is not seen, and its variance is information lost.
        mean = np.minimum(totals.rates[daily.person] * totals.factors[daily.day], MOST_A_DAY)
        information *= 1 - np.sum(totals.weights * (1 + mean - totals.weights)) / totals.weights.sum()
    return seen - totals.rates[:, None] * exposures, information


def fit_calendar(
    records: ContactRecords, choice: CalendarChoice, clock: Clock, holidays: Sequence[datetime.date]
) -> FittedCalendar | None:
    """The parts that are asked for or, with `auto`, that the data support; None if no part."""
    in_days = clock.unit in (None, "day") and not clock.since_entry
    if not choice or choice == "none":
        return None
    if choice == "auto" and not (in_days and records.exit.max() - records.entry.min() <= MAX_DAYS):
        return None
    if not in_days:
        problem = f"a calendar needs times in days, and these are {clock.describe()}."
        raise InputError(problem, f"Convert them, or give {Option('calendar', 'none')}.", key="calendar")
    daily = _DailyContacts(records, clock, holidays)
    parts = _supported_parts(daily) if choice == "auto" else list(dict.fromkeys(choice))
    if not parts:
        return None
    factors, totals = daily.fit(parts)
    levels = [(part, k) for part in parts for k in range(LEVELS[part]) if (part, k) != ("holidays", 0)]
    values = np.array([factors[part][k] for part, k in levels])
    # A factor at its bound has no error.
    indicators = (
        np.column_stack([daily.level[part] == k for part, k in levels]) * (values > LEAST_FACTOR) * 1.0
    )
    scores, information = _scores_and_information(daily, totals, indicators)
    strengths, directions = np.linalg.eigh(information)
    known = strengths > 1e-9 * strengths.max()
    axes = (directions[:, known] / np.sqrt(strengths[known])).T * (values > LEAST_FACTOR)
    return FittedCalendar(tuple(parts), tuple(holidays), np.log(values), axes, scores)
