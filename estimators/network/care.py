"""All that happens in the wards: routes, stays, delays, seasons, and the times of discharge."""

import datetime
from dataclasses import dataclass
from typing import Any

import numpy as np

from estimators.core.tables import TableError
from estimators.network.discharge_times import DischargeRule, fit_discharges
from estimators.network.edges import Edges
from estimators.network.episodes import NONE, Episodes
from estimators.network.lengths import LawFitter, Lengths, delayed_places, fit_delay, fit_ward
from estimators.network.routes import Routes, fit_routes
from estimators.network.seasonal_stays import Season, fit_seasons, months_of
from estimators.network.selection import rounded
from estimators.network.ward_stays import WardStays
from sim.core.spec import Array
from sim.models.wards.beds import UNLIMITED

# Assumed: the share of transfers that need a time of being ready, for their waits to count as known.
READY_KNOWN = 0.8


@dataclass(frozen=True)
class WardCare:
    """The fitted care in the wards that were open at the end of `edges`."""

    edges: Edges
    stays: WardStays
    routes: Routes
    laws: dict[int, dict[int, dict[str, Any]]]
    """By ward and class (or `NONE`), `stay` and `stay_before`."""
    fitter: LawFitter
    rules: list[DischargeRule]
    seasons: dict[int, Season]
    delays: dict[str, dict[str, Any]]
    delay_errors: dict[str, float]
    stay_errors: Array
    """The relative standard error of each ward's mean stay."""
    hidden_waits: Array
    """Whether each ward takes transfers whose waits cannot be told from the stays before them."""

    def ward(self, ward: int, classes: dict[str, int]) -> dict[str, Any]:
        """A ward's keys. `classes` gives the recorded class of each class of the model."""
        keys = {"beds": UNLIMITED, **self._care(ward, NONE)}
        if self.hidden_waits[ward]:
            keys["wait_in_bed"] = False
        if ward in self.seasons:
            keys["stay_monthly"] = [rounded(weight) for weight in self.seasons[ward].monthly]
        destinations = self.routes.destinations(ward)
        rules = [rule.keys(self.stays.places, destinations) for rule in self.rules if rule.ward == ward]
        own = {name: self._care(ward, group) for name, group in classes.items()}
        return keys | {
            "discharges": [rule for rule in rules if rule],
            "classes": {name: care for name, care in own.items() if care},
        }

    def _care(self, ward: int, group: int) -> dict[str, Any]:
        keys = self.laws[ward].get(group, {}) | self.routes.keys(ward, group)
        taken = {self.stays.places[place] for place in self.routes.destinations(ward)}
        if "stay_before" in keys:
            keys["stay_before"] = {place: law for place, law in keys["stay_before"].items() if place in taken}
        return keys


def fit_care(episodes: Episodes, edges: Edges, origin: datetime.date) -> WardCare:
    """The care in each open ward. `origin` is the date of time 0."""
    stays = WardStays.of(episodes, edges)
    if not np.any(stays.finished & stays.measured):
        raise TableError(
            "visits", "no stay began and ended in the days that it covers.", "Give a longer period."
        )
    open_wards = np.flatnonzero(edges.open_at_end)
    routes = fit_routes(stays, edges)
    rules, days_held = fit_discharges(stays, origin.weekday())
    fitter = LawFitter()

    delayed = delayed_places(stays, days_held) & routes.shares.any(axis=0)
    delays, delay_errors = {}, {}
    for place in np.flatnonzero(delayed).tolist():
        senders = np.array([ward for ward in open_wards.tolist() if place in routes.destinations(ward)])
        name = stays.places[place]
        delays[name], delay_errors[name] = fit_delay(stays, place, senders, fitter)

    delay = np.where(delayed[stays.to], np.nan_to_num(stays.delay), 0)
    until_ready = stays.length - delay
    seasons = fit_seasons(stays, until_ready, edges, np.datetime64(origin))
    monthly = np.ones((stays.wards, 12))
    for ward, season in seasons.items():
        monthly[ward] = season.monthly
    # The simulator holds discharges over itself, so the law must not already have that spread.
    held = np.where(delayed[stays.to], 0, days_held)
    sample = Lengths(
        days=until_ready / monthly[stays.ward, months_of(stays.start, np.datetime64(origin)) % 12],
        shape=np.maximum(until_ready - held, 0),
        nights=stays.nights(delay + held),
        in_nights=_only_nights_count(stays, rules),
        finished=stays.finished | (delay > 0),
        person=stays.person,
    )
    laws = {ward: fit_ward(stays, sample, ward, fitter) for ward in open_wards.tolist()}
    errors = _relative_errors(stays.where(stays.measured))
    return WardCare(
        edges, stays, routes, laws, fitter, rules, seasons, delays, delay_errors, errors, _hidden_waits(stays)
    )


def _only_nights_count(stays: WardStays, rules: list[DischargeRule]) -> Array:
    """Whether each stay has no times, or is overnight and ends at the hour that a rule gives it."""
    by_the_hour = np.zeros((stays.wards, len(stays.places)), bool)
    for rule in rules:
        by_the_hour[rule.ward, rule.places] = rule.hourly is not None
    return np.asarray(by_the_hour[stays.ward, stays.to] & (stays.nights() > 0) | (not stays.timed))


def _relative_errors(stays: WardStays) -> Array:
    sizes = np.maximum(np.bincount(stays.ward, minlength=stays.wards), 1)
    means, squares = (np.bincount(stays.ward, stays.length**power, stays.wards) / sizes for power in (1, 2))
    # A few stays can look more alike than they are, so the spread is shrunk towards an exponential's.
    spread = np.where(means > 0, squares / np.maximum(means, 1e-9) ** 2 - 1, 1)
    return np.asarray(np.sqrt((sizes * np.maximum(spread, 0) + 5) / (sizes + 5) / sizes))


def _hidden_waits(stays: WardStays) -> Array:
    moves = stays.where(stays.finished & (stays.to < stays.wards))
    known = np.bincount(moves.to, ~np.isnan(moves.delay), stays.wards)
    return np.asarray(known < READY_KNOWN * np.bincount(moves.to, minlength=stays.wards))
