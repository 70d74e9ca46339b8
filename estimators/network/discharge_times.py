"""When in the day and the week patients leave: the hour of discharge, and discharges that are held over.

A discharge that is due on some weekday is held for another day with that weekday's chance, and may be held
again. The evidence is the table of weekday of admission by weekday of discharge. Without holding, it
depends only on the nights between them, whose law is left free.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy import special

from estimators.network.selection import (
    FEWEST_STAYS,
    deviance,
    evenly_spread,
    rounded,
    table_of,
    threshold,
    unlike_the_rest,
    without_small_cells,
)
from estimators.network.ward_stays import WardStays
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array
from sim.models.wards.discharges import MOST_HELD
from sim.models.wards.periods import Weekday

WEEK = np.arange(7)
NO_DAYS, WEEKEND, ANY_DAY = WEEK < 0, WEEK >= 5, WEEK >= 0
# Row i, column j: the nights from weekday i to the next weekday j.
NIGHTS = (WEEK - WEEK[:, None]) % 7
SAME_DAY, NEXT_DAY = NIGHTS == 0, NIGHTS == 1
BY_NIGHTS = (NIGHTS[..., None] == WEEK).reshape(49, 7).astype(float)
ITERATIONS, SETTLED = 40, 1e-4
# Assumed: hours, or days, that differ by less than this total variation distance are as good as alike.
ALIKE = 0.1


class Hold(NamedTuple):
    """The chance, by weekday, that a discharge waits another day; and how well that fits."""

    chances: Array
    nights: Array
    """For each stratum, the law of the nights until discharge is due, less whole weeks."""
    llf: float


@dataclass(frozen=True)
class DischargeRule:
    """The times at which patients leave one ward for some places."""

    ward: int
    places: Array
    hourly: Array | None
    held: Array
    held_se: Array

    def keys(self, names: list[str], destinations: Array) -> dict[str, Any]:
        """An entry of the ward's `discharges`; empty if it says nothing about these destinations."""
        keys: dict[str, Any] = {}
        if self.hourly is not None:
            keys["hourly"] = [rounded(weight, 3) for weight in self.hourly]
        held = {
            day: round(float(p), 3) for day, p in zip(get_args(Weekday), self.held, strict=True) if p > 1e-3
        }
        if held:
            keys["held"] = held
        to = [names[place] for place in np.intersect1d(self.places, destinations)]
        return {"to": to, **keys} if to and keys else {}


def fit_discharges(stays: WardStays, weekday: int) -> tuple[list[DischargeRule], Array]:
    """The rules, and the days for which each stay was held, imputed. Time 0 fell on `weekday`."""
    rules, days_held = [], np.zeros(len(stays))
    came = (np.floor(stays.start).astype(int) + weekday) % 7
    nights = stays.nights().astype(int)
    went = (came + nights) % 7
    hour = (stays.end % 1 * 24 + 1e-6).astype(int) % 24
    known = stays.finished & stays.measured
    kinds = _kinds_of_destination(stays, known, went, hour)
    for places in kinds:
        mine = np.flatnonzero(known & np.isin(stays.to, places))
        if len(mine) < max(FEWEST_STAYS, smallest_cell()):
            continue
        cells, stratum = np.unique(stays.ward[mine] * stays.classes + stays.group[mine], return_inverse=True)
        tables = table_of(stratum, came[mine] * 7 + went[mine], (len(cells), 49)).reshape(-1, 7, 7)
        shared = _best_hold(tables, np.zeros(7), len(kinds))
        overnight = mine[nights[mine] > 0]
        hours = table_of(stays.ward[overnight], hour[overnight], (stays.wards, 24))
        profiles = _hourly_profiles(hours, len(kinds)) if stays.timed else [None] * stays.wards
        ward_of = cells // stays.classes
        for ward in np.unique(ward_of).tolist():
            strata = np.flatnonzero(ward_of == ward)
            hold = _best_hold(tables[strata], shared.chances, len(kinds) * stays.wards)
            evidence = tables if hold.chances is shared.chances else tables[strata]
            rules.append(
                DischargeRule(ward, places, profiles[ward], hold.chances, _se(hold.chances, evidence))
            )
            if hold.chances.any():
                within = ward_of[stratum] == ward
                here = mine[within]
                law = hold.nights[stratum[within] - strata[0]]
                days_held[here] = _impute_days_held(hold.chances, law, nights[here], went[here])
    return rules, days_held


def _kinds_of_destination(stays: WardStays, known: Array, weekday: Array, hour: Array) -> list[Array]:
    """Transfers, the exits that are timed like the commonest, and each of the others, such as death."""
    places = len(stays.places)
    tables = [table_of(stays.to[known], weekday[known], (places, 7))]
    if stays.timed:
        tables.append(table_of(stays.to[known], hour[known] // 3, (places, 8)))
    exits = np.arange(stays.wards, places)
    commonest = exits[np.argmax(tables[0][exits].sum(axis=1))]
    apart = [
        exit
        for exit in exits
        if any(unlike_the_rest(table[[commonest, exit]], len(exits), ALIKE) for table in tables)
    ]
    kinds = [np.setdiff1d(exits, apart), *(np.array([exit]) for exit in apart), np.arange(stays.wards)]
    return [kind for kind in kinds if tables[0][kind].any()]


def _hourly_profiles(counts: Array, kinds: int) -> list[Array | None]:
    """For each ward: its own hours if they are unlike the others', which are pooled."""
    apart = unlike_the_rest(counts, kinds, ALIKE)
    pooled = np.delete(counts, apart, axis=0).sum(axis=0)

    def profile(hours: Array) -> Array | None:
        if hours.sum() < max(FEWEST_STAYS, smallest_cell()):
            return None
        even = np.full(24, hours.mean())
        if (
            deviance(hours, even) <= threshold(23, kinds)
            or np.abs(hours - even).sum() / 2 < ALIKE * hours.sum()
        ):
            return None
        shown = without_small_cells(hours)
        return np.asarray(shown / shown.mean())

    return [profile(counts[ward] if ward in apart else pooled) for ward in range(len(counts))]


def _passage(chances: Array) -> Array:
    """The chance that a discharge due on one weekday (rows) happens on another (columns)."""
    return np.asarray(np.linalg.inv(SAME_DAY - chances[:, None] * NEXT_DAY) * (1 - chances))


def _fit_hold(tables: Array, chances: Array, free: Array) -> Hold:
    """Fits the chances of the `free` days so that each weekday has its discharges, and the nights by EM."""
    admissions = tables.sum(axis=2)
    discharges = tables.sum(axis=(0, 1))
    sizes = admissions.sum(axis=1, keepdims=True)
    nights = tables.reshape(-1, 49) @ BY_NIGHTS / sizes
    iterations = ITERATIONS if free.any() or chances.any() else 1
    if iterations > 1:
        # EM never leaves a zero.
        nights = 0.99 * nights + 0.01 / 7
    for _ in range(iterations):
        due = nights[:, NIGHTS]
        if free.any():
            chances = _chances_to_match(np.einsum("sa,sad->d", admissions, due), discharges, free)
        passage = _passage(chances)
        fitted = np.maximum(due @ passage, 1e-12)
        earlier = nights
        nights = (due * ((tables / fitted) @ passage.T)).reshape(-1, 49) @ BY_NIGHTS / sizes
        if np.abs(nights - earlier).max() < SETTLED:
            break
    return Hold(chances, nights, float(special.xlogy(tables, fitted).sum()))


def _chances_to_match(due: Array, discharges: Array, free: Array) -> Array:
    """The least holding that turns the discharges due on each weekday into those observed."""
    backlog = [0.0] * 7
    surplus = (due - discharges).tolist()
    for day in 2 * np.flatnonzero(free).tolist():
        backlog[day] = max(backlog[day - 1] + surplus[day], 0)
    return np.asarray(np.minimum(backlog / np.maximum(backlog + discharges, 1e-9), MOST_HELD))


def _best_hold(tables: Array, usual: Array, tests: int) -> Hold:
    """The `usual` chances, unless the data call for none, a weekend of their own, or holding on any day."""
    best = _fit_hold(tables, usual, NO_DAYS)
    if tables.sum() < max(FEWEST_STAYS, smallest_cell()):
        return best
    if usual.any():
        best = max(best, _fit_hold(tables, np.zeros(7), NO_DAYS), key=lambda hold: hold.llf)
    for free, df in ((WEEKEND, 2), (ANY_DAY, 6)):
        own = _fit_hold(tables, usual, free)
        # Two alternatives are tried, for the whole hospital and for each ward.
        if 2 * (own.llf - best.llf) > threshold(df, 4 * tests):
            best = own
    return best


def _se(chances: Array, tables: Array) -> Array:
    """Of each chance, from the multinomial error of that day's discharges."""
    discharges = np.maximum(tables.sum(axis=(0, 1)), 1)
    return np.asarray(
        (1 - chances) * np.sqrt((1 - discharges / discharges.sum()) / discharges) * (chances > 0)
    )


def _impute_days_held(chances: Array, due_nights: Array, nights: Array, went: Array) -> Array:
    """For each stay, a draw of the days for which it was held, given when it began and ended."""
    earlier = (went[:, None] - WEEK) % 7
    weights = _passage(chances)[earlier, went[:, None]]
    weights *= np.take_along_axis(due_nights, (nights[:, None] - WEEK) % 7, axis=1) * (
        nights[:, None] >= WEEK
    )
    weights[:, 0] += 1e-12
    totals = np.cumsum(weights, axis=1)
    return np.asarray(np.sum(evenly_spread(len(went))[:, None] * totals[:, -1:] > totals, axis=1))
