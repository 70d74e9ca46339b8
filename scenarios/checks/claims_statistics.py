"""What is compared between claims and their simulations, with the number of people that each rests on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from estimators.mmmpp.records import Records, Values
from sim.core.disclosure import inner_range, people_in
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import AMOUNTS, COUNTS

MOST_LEVELS = 10
MOST_MARKS = 3
BARS = 30

Statistics = dict[str, tuple[float, int]]
"""By name: a value, and how many people it rests on."""


def waits(records: Records) -> tuple[Array, Array]:
    """The times between a person's successive contacts, and the contact that ends each."""
    ends = np.flatnonzero(np.diff(records.person) == 0) + 1
    return records.time[ends] - records.time[ends - 1], ends


def _count_people(person: Array) -> int:
    """How many different people there are, in rows that are sorted by person."""
    return int(np.count_nonzero(np.diff(person, prepend=-1)))


def _quantile(values: Array, person: Array, level: float) -> tuple[float, int]:
    """A quantile from the upper half, which rests on the people who reach it."""
    value = np.quantile(values, level)
    return value, _count_people(person[values >= value])


def statistics(records: Records, period: float, deaths: bool) -> pd.DataFrame:
    """`value` and `people`, by statistic. Contacts, deaths and totals are per person and `period`."""
    everyone = len(records.people)
    counted = records.time > records.entry[records.person]
    exposure = records.exit - records.entry
    periods = exposure.sum() / period
    counts = np.bincount(records.person[counted], minlength=everyone)
    expected = exposure * counts.sum() / exposure.sum()
    found: Statistics = {
        "contact days" if records.dated else "contacts": (counts.sum() / periods, everyone),
        "share without contact": (np.mean(counts == 0), everyone),
        "dispersion between people": (np.sum((counts - expected) ** 2) / max(counts.sum(), 1), everyone),
    }
    between, ends = waits(records)
    if len(between):
        found["median wait"] = _quantile(between, records.person[ends], 0.5)
        found["99th percentile of waits"] = _quantile(between, records.person[ends], 0.99)
    if deaths:
        found["deaths"] = (records.died.sum() / periods, everyone)
    for name, values in records.marks.items():
        known = counted & ~np.isnan(values.y)
        found |= _of_mark(name, values, values.y[known], records.person[known], periods)
    return pd.DataFrame(found.values(), list(found), ["value", "people"])


def _of_mark(name: str, mark: Values, y: Array, person: Array, periods: float) -> Statistics:
    found: Statistics = {}
    if mark.family in AMOUNTS:
        found[f"total {name}"] = (y.sum() / periods, _count_people(person))
    for code, level in enumerate(mark.levels[:MOST_LEVELS]):
        has_level = y == code
        found[f"share of {name} {level}"] = (
            has_level.sum() / max(len(y), 1),
            _count_people(person[has_level]),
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


def histograms(model: CohortModel, observed: Records, simulated: Records, states: Array) -> list[Histogram]:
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
