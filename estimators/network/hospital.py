"""A hospital as one extract shows it: its fitted parts, the network that they make, and its patients."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from estimators.network.care import WardCare, fit_care
from estimators.network.demand import Demand, fit_demand
from estimators.network.edges import Edges, close_stale, find_edges, followed_until, stale_after
from estimators.network.episodes import NONE, Episodes, Labels
from estimators.network.options import NetworkOptions
from estimators.network.routes import entry_shares
from estimators.network.selection import rounded
from estimators.network.visits import Extract
from sim.core.clock import Clock
from sim.core.disclosure import pool_rare_labels
from sim.core.spec import Array
from sim.core.uncertainty import Uncertainty
from sim.models.wards.network import Network


class Inpatients(NamedTuple):
    """The patients in bed at a midnight. Wards and classes are positions in the network's."""

    ward: Array
    group: Array
    previous: Array
    """The ward before, or -1."""
    days: Array


@dataclass(frozen=True)
class Hospital:
    """The fit of an extract. It holds the extract, so it is not for passing on."""

    extract: Extract
    episodes: Episodes
    """The extract's, with an end for each that was never closed."""
    edges: Edges
    stale_limits: Array
    demand: Demand
    care: WardCare

    @classmethod
    def fit(
        cls, extract: Extract, options: NetworkOptions, end: int | None = None, care: WardCare | None = None
    ) -> Self:
        """The fit of the whole extract or, with `end`, of what it held before that midnight.

        `care` is an earlier fit of the wards, which is kept if the same wards are open.
        """
        episodes = extract.episodes if end is None else extract.episodes.until(end)
        now = followed_until(episodes) if end is None else end
        limits = stale_after(episodes, now)
        episodes = close_stale(episodes.until(np.nextafter(now, np.inf)), now, limits)
        edges = find_edges(episodes, now, end)
        holidays = options.holiday_dates(extract.date_of(edges.first), extract.date_of(edges.end))
        demand = fit_demand(episodes, edges, np.datetime64(extract.origin), holidays, options.drift)
        if care is None or not np.array_equal(care.edges.open_at_end, edges.open_at_end):
            care = fit_care(episodes, edges, extract.origin)
        return cls(extract, episodes, edges, limits, demand, care)

    @cached_property
    def open_wards(self) -> Array:
        """The extract's position of each ward of the network."""
        return np.flatnonzero(self.edges.open_at_end)

    @cached_property
    def network(self) -> Network:
        """The model, whose day 0 follows the extract's last."""
        streams, places = self.demand.streams, self.care.stays.places
        entries = entry_shares(self.episodes, self.demand)
        classes = {stream.name: stream.group for stream in streams}
        taken = self.care.routes.shares.any(axis=0)
        start = self.extract.date_of(self.edges.end)
        data: dict[str, Any] = {
            "start": start,
            "clock": Clock(unit="day", origin=start),
            "arrivals": {s.name: self.demand.arrivals(i) | {"to": entries[i]} for i, s in enumerate(streams)},
            "drifts": self.demand.drifts(self.episodes, self.edges.end),
            "wards": {places[ward]: self.care.ward(ward, classes) for ward in self.open_wards.tolist()},
            "delays": self.care.delays,
            "exits": [places[place] for place in np.flatnonzero(taken) if place >= self.care.stays.wards],
        }
        network = Network.parse(data)
        return network.model_copy(update={"uncertainty": self._uncertainty(list(network.slots()))})

    def _uncertainty(self, names: list[str]) -> Uncertainty:
        """The parts are fitted apart. Only a level's two parameters, and the rates that share it, covary."""
        errors = {f"delays.{place}.scale": se for place, se in self.care.delay_errors.items()}
        for ward in self.open_wards:
            errors[f"wards.{self.care.stays.places[ward]}.stay_scale"] = self.care.stay_errors[ward]
        for stream in self.demand.streams:
            key, mean = f"arrivals.{stream.name}", stream.mean
            errors[f"{key}.rate"] = mean.rate_se
            errors[f"{key}.growth"] = mean.growth_se * np.exp(mean.log_growth)
            errors[f"{key}.booked"] = mean.dispersion_se
        covariance = pd.DataFrame(np.diag([errors.get(name, 0.0) ** 2 for name in names]), names, names)
        for level in self.demand.levels:
            pair = [f"drifts.{level.name}.variance", f"drifts.{level.name}.persistence"]
            slopes = np.array([1 / (1 + level.wander.variance), 1])
            covariance.loc[pair, pair] = level.covariance * np.outer(slopes, slopes)
            streams = [self.demand.streams[position] for position in level.streams]
            rates = [f"arrivals.{stream.name}.rate" for stream in streams]
            covariance.loc[rates, rates] += _shared_error(level.wander, self.edges.days, streams)
        unknown = [name for name, variance in zip(names, np.diag(covariance), strict=True) if not variance]
        rows = [[rounded(value, 6) for value in row] for row in covariance.to_numpy()]
        return Uncertainty.parse({"names": names, "covariance": rows, "boundary": unknown})

    def inpatients(self, time: int) -> Inpatients:
        """Those in the network's wards at a midnight, which may be later than the fit.

        Nothing later is used.
        """
        episodes = self.extract.episodes
        here = episodes.present(time)
        ward = episodes.ward[here]
        here = here[self.edges.open_at_end[ward] & (time - episodes.start[here] <= self.stale_limits[ward])]
        position = np.full(len(self.stale_limits) + 1, NONE)
        position[self.open_wards] = np.arange(len(self.open_wards))
        columns = Inpatients(
            position[episodes.ward[here]],
            self.demand.stream_of(episodes.group[here], episodes.entry_ward[here]),
            position[episodes.previous[here]],
            time - episodes.stay_start[here],
        )
        # The order of the extract's rows must not reach the random numbers.
        order = np.lexsort(columns[::-1])
        return Inpatients(*(column[order] for column in columns))

    def census_table(self) -> pd.DataFrame:
        """The patients present on day 0, as `simulate_network` and a capacity scenario take them."""
        ward, group, previous, days = self.inpatients(self.edges.end)
        wards = list(self.network.wards)
        table = {
            "ward": pd.Categorical.from_codes(ward, wards),
            "class": pd.Categorical.from_codes(group, list(self.network.arrivals)),
            "days": np.maximum(days.round(2), 0.01),
            "previous": pd.Categorical.from_codes(previous, wards),
        }
        return pd.DataFrame(table)


def _shared_error(wander: tuple[float, float], days: int, streams: list[Any]) -> Array:
    """The covariances of rates that share a level, from the variance of its mean over the extract."""
    variance, persistence = wander
    of_mean = variance / (1 + days * (1 - persistence) / (1 + persistence))
    rates = np.array([stream.mean.rate for stream in streams])
    # No more than each rate's own error allows.
    loadings = np.minimum(rates * np.sqrt(of_mean), [0.99 * stream.mean.rate_se for stream in streams])
    return np.asarray(np.outer(loadings, loadings) - np.diag(loadings**2))


def with_rare_labels_pooled(extract: Extract) -> Extract:
    """The extract, with the wards and classes of too few people merged."""
    episodes = extract.episodes
    columns = {name: getattr(episodes, name) for name in ("person", "start", "end", "delay", "destination")}
    names = {"ward": episodes.labels.wards, "group": episodes.labels.classes}
    for column in ("ward", "group"):
        labels = pd.Series(pd.Categorical.from_codes(getattr(episodes, column), names[column]))
        pooled = pool_rare_labels(labels, episodes.person)
        columns[column] = getattr(episodes, column)
        if pooled is not labels:
            columns[column], distinct = pd.factorize(pooled, sort=True)
            names[column] = list(distinct)
    new_labels = Labels(names["ward"], names["group"], episodes.labels.destinations)
    if new_labels == episodes.labels:
        return extract
    return replace(extract, episodes=Episodes.join(new_labels, episodes.timed, pd.DataFrame(columns)))
