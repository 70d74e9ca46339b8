"""Measures by month or by week, and on a share of nights. Each is a ratio of two totals."""

import datetime
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from scenarios.planning.measures import DayWindow
from scenarios.planning.spans import days_open, open_at
from scenarios.planning.tally import Tally
from sim.core.spec import Array
from sim.models.wards.targets import Target

Every = Literal["month", "week"]

SHORTEST = {"month": 14, "week": 4}
"""A part of a month or week with fewer days than this is joined to its neighbour."""


def edges_of(every: Every | None, since: float, until: float, start: datetime.date) -> tuple[float, ...]:
    """The days that divide a span into calendar months, or into weeks from its start, with both its ends."""
    if every is None:
        return since, until
    if every == "week":
        inner = np.arange(since, until, 7).tolist()
    else:
        firsts = pd.date_range(start, start + datetime.timedelta(until), freq="MS", unit="s")
        inner = [float((first.date() - start).days) for first in firsts]
    return since, *(day for day in inner if since + SHORTEST[every] <= day <= until - SHORTEST[every]), until


@dataclass(frozen=True)
class Breakdown:
    """One measure, for every ward, between each of `edges` and the next."""

    measure: str
    edges: tuple[float, ...]
    group: str | None = None
    limit: float | None = None
    """For a share of nights, the most that a night may have."""

    @property
    def windows(self) -> list[DayWindow]:
        """The spans between the edges."""
        return [DayWindow(since, until, self.limit) for since, until in itertools.pairwise(self.edges)]


class PeriodTally:
    """The totals of one replication, by ward and window."""

    def __init__(self, tally: Tally, edges: Sequence[float], group: str | None) -> None:
        self.tally = tally
        self.edges = np.array(edges)
        self.wards = len(tally.plan.wards)
        self.chosen = np.ones(len(tally.unit), bool)
        if group:
            self.chosen = tally.patients.group == tally.plan.classes.index(group)

    def ratio(self, breakdown: Breakdown, target: Target | None) -> tuple[Array, Array]:
        """The numerator and denominator of a measure."""
        tally = self.tally
        if target:
            visits, deadline, met = tally.target_results(target)
            counted = self.chosen[visits]
            return self._count(visits[counted & met], deadline[counted & met]), self._count(
                visits[counted], deadline[counted]
            )
        days = np.tile(np.diff(self.edges), (self.wards, 1))
        match breakdown.measure:
            case "occupancy":
                return self._bed_days, days
            case "utilisation":
                return self._bed_days, self._days_in_service()
            case "mean_queue":
                return self._waiting_days, days
            case "mean_wait":
                return self._waiting_days + self._waited_before(), self._requests - self._asked(
                    tally.turned_away
                )
            case "p_wait":
                return self._asked(tally.waited), self._requests
            case "p_turned_away":
                return self._asked(tally.turned_away), self._requests
            case "p_overflow":
                return self._happened(tally.overflowed, tally.flow.admitted), self._requests
            case "p_gave_up":
                return self._happened(tally.gave_up, tally.flow.left), self._requests
            case "p_cancelled":
                visits, times = tally.cancellations
                cancelled = self._count(visits[self.chosen[visits]], times[self.chosen[visits]])
                return cancelled, cancelled + self._happened(tally.began & tally.listed, tally.flow.admitted)
        return self._nights(breakdown)

    @cached_property
    def extra_work(self) -> Array:
        """A control variate: the days of care that arrive just ahead of each window, less their mean."""
        plan, patients, demand = self.tally.plan, self.tally.patients, self.tally.demand
        if not demand.bed_days.any():
            return np.zeros((self.wards, len(self.edges) - 1))
        edges = demand.leading(plan, self.edges.tolist())
        visits = np.flatnonzero(demand.counted[patients.group] & (patients.person >= patients.in_census))
        work = self._count(visits, patients.arrived[patients.person[visits]], patients.stay[visits], edges)
        return np.asarray(work - demand.bed_days_between(plan, edges))

    def _count(
        self, visits: Array, times: Array, weights: Array | None = None, edges: Array | None = None
    ) -> Array:
        width = len(self.edges) + 1
        window = np.searchsorted(self.edges if edges is None else edges, times, "right")
        cells = self.tally.patients.ward[visits] * width + window
        return np.bincount(cells, weights, self.wards * width).reshape(self.wards, width)[:, 1:-1]

    def _happened(self, happened: Array, times: Array) -> Array:
        visits = np.flatnonzero(happened & self.chosen)
        return self._count(visits, np.maximum(times[visits], 0))

    def _asked(self, happened: Array) -> Array:
        return self._happened(happened & self.tally.asked, self.tally.flow.requested)

    @cached_property
    def _requests(self) -> Array:
        return self._asked(self.chosen)

    @cached_property
    def _waits(self) -> tuple[Array, Array, Array]:
        tally = self.tally
        queued = np.flatnonzero(tally.waited & self.chosen)
        return tally.flow.requested[queued], tally.wait_ended[queued], tally.patients.ward[queued]

    @cached_property
    def _waiting_days(self) -> Array:
        return days_open(*self._waits, self.wards, self.edges)

    def _waited_before(self) -> Array:
        visits = np.flatnonzero(self.tally.waiting_at_census & self.chosen)
        return self._count(visits, np.zeros(len(visits)), -self.tally.flow.requested[visits])

    @cached_property
    def _bed_days(self) -> Array:
        spells, units = self.tally.spells, len(self.tally.plan.units)
        return days_open(spells.start, spells.end, spells.unit, units, self.edges)[: self.wards]

    def _days_in_service(self) -> Array:
        """0 for a ward that is ever unlimited, which has no utilisation."""
        days = np.zeros((self.wards, len(self.edges) - 1))
        for w, history in enumerate(self.tally.flow.beds[: self.wards]):
            if np.isfinite(history.in_service).all():
                times = np.append(history.times, self.tally.plan.days)
                so_far = np.append(0, np.cumsum(np.diff(times) * history.in_service))
                days[w] = np.diff(np.interp(self.edges, times, so_far))
        return days

    def _nights(self, breakdown: Breakdown) -> tuple[Array, Array]:
        """The midnights at which the queue, or the share of beds in use, is within the limit; and all."""
        tally, limit = self.tally, breakdown.limit or 0
        midnights = np.arange(np.ceil(self.edges[0]), self.edges[-1])
        if breakdown.measure == "p_nights_queue":
            within = open_at(*self._waits, self.wards, midnights) <= limit
        else:
            spells = tally.spells
            in_use = open_at(spells.start, spells.end, spells.unit, len(tally.plan.units), midnights)
            beds = [
                each.in_service[np.searchsorted(each.times, midnights, "right") - 1]
                for each in tally.flow.beds
            ]
            within = (in_use <= limit * np.array(beds) + 1e-9)[: self.wards]
        ends = np.searchsorted(midnights, self.edges)
        so_far = np.pad(np.cumsum(within, axis=1), ((0, 0), (1, 0)))
        return np.diff(so_far[:, ends]), np.tile(np.diff(ends), (self.wards, 1))
