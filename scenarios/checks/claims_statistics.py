"""What is compared between claims and their simulations, with the number of people that each rests on."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from estimators.mmmpp.mark_values import MarkValues
from estimators.mmmpp.records import ContactRecords
from sim.core.disclosure import inner_range, people_in
from sim.core.spec import Array
from sim.models.claims.calendar import WEEKDAYS, DayKinds
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import AMOUNTS, COUNTS

MOST_LEVELS = 10
MOST_MARKS = 3
BARS = 30
FEWEST_PAIRS = 40
"""Assumed: persistence is not measured on fewer pairs of a person's successive spans."""
PERSISTENCE = "rank correlation of use from span to span"
TOP_USERS_NEXT = "next span's use of the top 5%, over their own"
NON_USERS = "share without contact"
ON_WEEKDAY = "share of contacts on "
IN_TOP = "share in the top "
OF_PEOPLE = (PERSISTENCE, TOP_USERS_NEXT, NON_USERS, IN_TOP)
"""How the names of the statistics on who uses care begin."""

Statistics = dict[str, tuple[float, int]]
"""By name: a value, and how many people it rests on."""


def waits(records: ContactRecords) -> tuple[Array, Array]:
    """The times between a person's successive contacts, and the contact that ends each."""
    ends = np.flatnonzero(~_is_first(records.person))
    return np.diff(records.time)[ends - 1], ends


def _is_first(person: Array) -> Array:
    """Whether each row is its person's first, in rows that are sorted by person."""
    first = np.ones(len(person), bool)
    first[1:] = person[1:] != person[:-1]
    return first


def _count_people(person: Array) -> int:
    """How many different people there are, in rows that are sorted by person."""
    return int(np.count_nonzero(_is_first(person)))


def _quantile(values: Array, person: Array, level: float) -> tuple[float, int]:
    """A quantile from the upper half, which rests on the people who reach it."""
    # One split is several times as fast as the four that `np.quantile` makes for the same value.
    position = (len(values) - 1) * level
    above = math.ceil(position)
    split = np.partition(values, above)
    lower = split[: math.floor(position) + 1].max()
    value = split[above] - (split[above] - lower) * (above - position)
    return value, _count_people(person.compress(values >= value))


def persistence_span(records: ContactRecords, model: CohortModel) -> float:
    """A year of 365 days; or half the usual follow-up, if that is shorter or the unit is unknown."""
    half = float(np.median(records.exit - records.entry)) / 2
    days_in_unit = model.clock.days if model.clock else None
    if records.dated:
        return float(min(365, max(np.floor(half), 1)))
    return min(365 / days_in_unit, half) if days_in_unit else half


def _successive_counts(records: ContactRecords, contacts: Array, span: float) -> tuple[Array, Array, Array]:
    """For each two successive spans in which a person was followed throughout: whose, and the two counts."""
    spans = ((records.exit - records.entry) // span).astype(int)
    first = np.cumsum(spans) - spans
    number = np.ceil((records.time[records.counted] - records.entry.repeat(contacts)) / span).astype(int) - 1
    inside = number < spans.repeat(contacts)
    counts = np.bincount((first.repeat(contacts) + number)[inside], minlength=spans.sum())
    owner = np.repeat(np.arange(len(spans)), spans)
    start = records.entry[owner] + span * (np.arange(len(owner)) - first[owner])
    unbroken = ~records.gaps.overlap(owner, start, start + span)
    pairs = np.flatnonzero((np.diff(owner) == 0) & unbroken[:-1] & unbroken[1:])
    return owner[pairs], counts[pairs], counts[pairs + 1]


def _ranks(counts: Array) -> Array:
    """The rank of each count, from 1. Equal counts share the mean of their ranks."""
    ties = np.bincount(counts)
    return np.asarray((ties.cumsum() - (ties - 1) / 2)[counts])


def _of_persistence(records: ContactRecords, contacts: Array, span: float) -> Statistics:
    """Whether those who use much care in one span still do in the next. `contacts` are each one's in all."""
    if span <= 0:
        return {}
    person, now, then = _successive_counts(records, contacts, span)
    if len(person) < FEWEST_PAIRS or np.ptp(now) == 0 or np.ptp(then) == 0:
        return {}
    top = now >= np.quantile(now, 0.95, method="higher")
    correlation = np.corrcoef(_ranks(now), _ranks(then))[0, 1]
    found: Statistics = {PERSISTENCE: (correlation, _count_people(person))}
    if now[top].all():
        found[TOP_USERS_NEXT] = (then[top].sum() / now[top].sum(), _count_people(person[top]))
    return found


def _of_concentration(records: ContactRecords) -> Statistics:
    """The top 1% and 5% of people's share of the cost; or else of the first amount, or of the contacts."""
    amounts = [name for name, values in records.marks.items() if values.family in AMOUNTS]
    name = "cost" if "cost" in amounts else next(iter(amounts), "contacts")
    values = records.marks[name].y if amounts else 1.0
    values = np.where(records.counted & ~np.isnan(values), values, 0)
    firsts = np.flatnonzero(_is_first(records.person))
    totals = np.zeros(len(records.people))
    totals[records.person[firsts]] = np.add.reduceat(values, firsts)
    totals = np.sort(totals)[::-1]
    found: Statistics = {}
    for percent in (1, 5):
        people = -(-len(totals) * percent // 100)
        found[f"{IN_TOP}{percent}% of people: {name}"] = (totals[:people].sum() / (totals.sum() or 1), people)
    return found


def _of_the_week(records: ContactRecords, model: CohortModel) -> Statistics:
    in_days = records.dated or model.calendar or (model.clock and model.clock.unit == "day")
    if not in_days or (model.clock and model.clock.since_entry):
        return {}
    days = np.floor(records.time[records.counted]).astype(int)
    weekday = DayKinds.of(days, model.clock.origin if model.clock else None, ()).weekday
    shares = np.bincount(weekday, minlength=7) / max(len(weekday), 1)
    people = people_in(weekday, records.person[records.counted], 7)
    return {ON_WEEKDAY + day.capitalize(): (shares[i], people[i]) for i, day in enumerate(WEEKDAYS)}


def statistics(records: ContactRecords, model: CohortModel, period: float, span: float) -> Statistics:
    """Each statistic's value, and how many people it rests on.

    Args:
        records: observed or simulated claims.
        model: the model, which says what the times are and whether deaths count.
        period: contacts, deaths and totals are per person and this much follow-up.
        span: persistence is from each span of this length to the next.
    """
    everyone = len(records.people)
    counted = records.counted
    exposure = records.exposure()
    periods = exposure.sum() / period
    counts = records.counts()
    expected = exposure * counts.sum() / exposure.sum()
    found: Statistics = {
        "contact days" if records.dated else "contacts": (counts.sum() / periods, everyone),
        NON_USERS: (np.mean(counts == 0), int(np.sum(counts == 0))),
        "dispersion between people": (np.sum((counts - expected) ** 2) / max(counts.sum(), 1), everyone),
    }
    between, ends = waits(records)
    if len(between):
        waiting = records.person[ends]
        found["median wait"] = _quantile(between, waiting, 0.5)
        found["99th percentile of waits"] = _quantile(between, waiting, 0.99)
    if model.death:
        found["deaths"] = (records.died.sum() / periods, everyone)
    for name, values in records.marks.items():
        known = counted & ~np.isnan(values.y)
        found |= _of_mark(name, values, values.y[known], records.person[known], periods)
    found |= _of_persistence(records, counts, span)
    return found | _of_concentration(records) | _of_the_week(records, model)


def _of_mark(name: str, mark: MarkValues, y: Array, person: Array, periods: float) -> Statistics:
    found: Statistics = {}
    if mark.family in AMOUNTS:
        found[f"total {name}"] = (y.sum() / periods, _count_people(person))
    for code, level in enumerate(mark.levels[:MOST_LEVELS]):
        has_level = y == code
        found[f"share of {name} {level}"] = (
            has_level.sum() / max(len(y), 1),
            _count_people(person.compress(has_level)),
        )
    if len(y) and not mark.levels:
        found[f"mean {name}"] = (y.mean(), _count_people(person))
        if mark.family != "bernoulli":
            found[f"99th percentile of {name}"] = _quantile(y, person, 0.99)
    return found


@dataclass(frozen=True)
class Histogram:
    """The shares of contacts in some bins, in the data and in a simulation."""

    mark: str | None
    """None for the waits between contacts."""
    edges: Array
    observed: Array
    people: Array
    simulated: Array
    """By state, then bin. The states add up to the whole simulation."""


def histograms(
    model: CohortModel, observed: ContactRecords, simulated: ContactRecords, states: Array
) -> list[Histogram]:
    """Of the waits, and of the first few numeric marks. `states` are those of the simulated contacts."""
    found = []

    def add(mark: str | None, seen: Array, person: Array, drawn: Array, state: Array, whole: bool) -> None:
        if not len(seen):
            return
        edges = _bin_edges(seen, person, whole)
        bins = np.digitize(seen, edges) - 1
        bins[bins == len(edges) - 1] = -1
        counts = np.bincount(bins[bins >= 0], minlength=len(edges) - 1)
        by_state = np.array([np.histogram(drawn[state == i], edges)[0] for i in range(len(model.states))])
        people = people_in(bins, person, len(counts))
        found.append(Histogram(mark, edges, counts / len(seen), people, by_state / max(len(drawn), 1)))

    seen, seen_ends = waits(observed)
    drawn, drawn_ends = waits(simulated)
    add(None, seen, observed.person[seen_ends], drawn, states[drawn_ends], bool(np.all(seen % 1 == 0)))
    numeric = [name for name, mark in model.marks.items() if mark.family not in ("categorical", "bernoulli")]
    for name in numeric[:MOST_MARKS]:
        mark = model.marks[name]
        seen = observed.marks[name].y
        drawn = simulated.marks[name].y
        lowest = 0 if mark.zero else -np.inf
        shown = seen > lowest
        kept = drawn > lowest
        add(name, seen[shown], observed.person[shown], drawn[kept], states[kept], mark.family in COUNTS)
    return found


def _bin_edges(values: Array, person: Array, whole: bool) -> Array:
    """Even bins that leave out the top 3%, and any extreme that only a few people reach."""
    low, high = inner_range(values, person)
    high = min(high, np.quantile(values, 0.97))
    if low < 0:
        low = max(low, np.quantile(values, 0.01))
    width = max(high - low, 0) / BARS or 1
    if whole:
        return np.arange(np.floor(low) - 0.5, max(high, low) + np.ceil(width), np.ceil(width))
    return np.asarray(low + width * np.arange(BARS + 1))


def residual_quantiles(residuals: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For each kind of residual: `normal` quantiles, its own, and the `people` who lie beyond each."""
    found = {}
    for name in residuals.columns.drop(["id", "time", "censored"]):
        values = residuals[name].dropna()
        if values.empty:
            continue
        reach = -special.ndtri(np.clip(5 / len(values), 0.001, 0.25))
        normal = np.linspace(-reach, reach, 41)
        own = np.quantile(values, special.ndtr(normal))
        by_person = values.groupby(residuals["id"], observed=True)
        below = np.searchsorted(np.sort(by_person.min()), own, "right")
        above = by_person.ngroups - np.searchsorted(np.sort(by_person.max()), own)
        found[name] = pd.DataFrame({"normal": normal, "residual": own, "people": np.minimum(below, above)})
    return found
