"""The arrivals of a hospital: its streams of patients, their calendar, and the levels that they share."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from estimators.network.calendar_terms import CalendarMean, Days, StreamRegression
from estimators.network.edges import Edges
from estimators.network.episodes import Episodes
from estimators.network.level import Excess, Wander
from estimators.network.selection import (
    deviance,
    rounded,
    threshold,
    without_small_cells,
)
from estimators.network.sharing import LevelSharing
from estimators.network.streams import Admissions, split_classes
from sim.core.spec import Array
from sim.models.wards.drift import Drift

LOWEST_LEVEL = 0.05


@dataclass(frozen=True)
class Stream:
    """Arrivals that follow one calendar: a class, or the part of one that enters by certain wards."""

    name: str
    group: int
    wards: Array
    active: Array
    """Whether any of its wards was open, on each day."""
    mean: CalendarMean
    hourly: Array | None


@dataclass(frozen=True)
class Level:
    """A drifting level, and the positions of the streams that follow it."""

    name: str
    streams: list[int]
    wander: Wander
    covariance: Array
    evidence: float


@dataclass(frozen=True)
class Demand:
    """Fitted arrivals. Day 0 of their calendar is the end of `edges`."""

    edges: Edges
    day_zero: np.datetime64
    holidays: Array
    streams: list[Stream]
    levels: list[Level]
    llf: float

    def stream_of(self, group: Array, entry_ward: Array) -> Array:
        """The stream of each patient. One who has none gets another of their class, or else the first."""
        shape = (int(group.max(initial=0)) + 1, len(self.edges.opens))
        table = np.zeros(shape, int)
        for position, stream in reversed(list(enumerate(self.streams))):
            table[stream.group : stream.group + 1] = position
        for position, stream in enumerate(self.streams):
            table[stream.group : stream.group + 1, stream.wards] = position
        return np.asarray(table[group, entry_ward])

    def drifts(self, episodes: Episodes, end: int) -> dict[str, Drift]:
        """Each level as it stood on the day that ends at the midnight `end`, which may be after the fit."""
        if not self.levels:
            return {}
        days = Days.of(self.edges.first - self.edges.end, end - self.edges.end, self.day_zero, self.holidays)
        arrivals = Admissions(episodes, self.edges.first, end)
        drifts = {}
        for level in self.levels:
            streams = [self.streams[position] for position in level.streams]
            counts = np.array([arrivals.daily(stream.group, stream.wards) for stream in streams])
            means = np.array([stream.mean.on(days) for stream in streams])
            means[:, : self.edges.days] *= [stream.active for stream in streams]
            excess = Excess.of(counts, means, np.array([stream.mean.dispersion for stream in streams]))
            now, uncertainty = excess.last_level(level.wander)
            now = max(now, LOWEST_LEVEL)
            variance = math.log1p(level.wander.variance)
            drifts[level.name] = Drift(
                variance=rounded(variance),
                persistence=rounded(level.wander.persistence),
                now=rounded(now),
                now_variance=rounded(min(math.log1p(uncertainty / now**2), variance)),
            )
        return drifts

    def arrivals(self, position: int) -> dict[str, Any]:
        """A stream's keys under `arrivals`, but for `to`."""
        stream = self.streams[position]
        mean = stream.mean
        keys: dict[str, Any] = {"rate": rounded(mean.rate)}
        for name, profile in (
            ("hourly", stream.hourly),
            ("weekdays", mean.weekdays),
            ("monthly", mean.monthly),
        ):
            if profile is not None:
                keys[name] = [rounded(weight, 3) for weight in profile]
        if mean.log_growth:
            keys["growth"] = rounded(np.clip(math.expm1(mean.log_growth), -0.9, 1))
        if mean.holiday_factor is not None:
            recent = self.holidays[self.holidays >= self.day_zero - self.edges.days]
            keys["holidays"] = {"dates": recent.tolist(), "factor": rounded(mean.holiday_factor)}
        if mean.dispersion < 1:
            keys["booked"] = rounded(1 - mean.dispersion)
        elif mean.dispersion > 1:
            keys["group_size"] = rounded((1 + mean.dispersion) / 2)
        for level in self.levels:
            if position in level.streams:
                keys["drift"] = level.name
        return keys


def fit_demand(
    episodes: Episodes, edges: Edges, origin: np.datetime64, holidays: Array, drift: bool
) -> Demand:
    """The arrivals at the wards that are open at the end. `origin` is the date of time 0."""
    day_zero = origin + edges.end
    days = Days.of(-edges.days, 0, day_zero, holidays)
    arrivals = Admissions(episodes, edges.first, edges.end)
    parts = list(split_classes(arrivals, episodes, edges))
    changes = [day - edges.end for day in edges.changes()]
    active = np.array([edges.is_open[wards].any(axis=0) for _, _, wards in parts])
    counts = active * np.array([arrivals.daily(group, wards) for _, group, wards in parts])
    regressions = [
        StreamRegression(*own, days, changes, len(parts)) for own in zip(counts, active, strict=True)
    ]
    means = active * np.array([regression.mean(regression.wander).on(days) for regression in regressions])
    dispersions = np.array([regression.dispersion for regression in regressions])

    levels: list[Level] = []
    sharing = LevelSharing(counts, means, dispersions)
    for members in sharing.groups() if drift else []:
        wander, evidence = sharing.excess(members).best_wander()
        name = parts[members[0]][0] if len(members) == 1 else f"shared {len(levels) + 1}"
        levels.append(Level(name, members, wander, sharing.excess(members).covariance_of(wander), evidence))
    wanders = {position: level.wander for level in levels for position in level.streams}
    streams = []
    for position, (name, group, wards) in enumerate(parts):
        mean = regressions[position].mean(wanders.get(position, Wander()))
        hours = _hourly(arrivals.time[arrivals.of(group, wards)], len(parts)) if episodes.timed else None
        streams.append(Stream(name, group, wards, active[position], mean, hours))
    poisson = special.xlogy(counts, np.where(means > 0, means, 1)) - means - special.gammaln(counts + 1)
    llf = poisson.sum() + sum(level.evidence for level in levels) / 2
    return Demand(edges, day_zero, holidays, streams, levels, float(llf))


def _hourly(times: Array, streams: int) -> Array | None:
    counts = np.bincount((times % 1 * 24 + 1e-6).astype(np.intp) % 24, minlength=24)
    if deviance(counts, np.full(24, counts.mean())) <= threshold(23, streams):
        return None
    profile = without_small_cells(counts)
    return np.asarray(profile / profile.mean())
