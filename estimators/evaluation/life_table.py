"""The model-free law of recorded stays and their exits (Aalen-Johansen), and any mean under it."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from estimators.core.stay_records import StayRecords
from estimators.evaluation.survival import risk_sets
from sim.core.spec import Array

# Both assumed. An estimate is carried no further than this many stays reach, and the tail counts as seen
# only if at least this share of stays would have been followed to the end of the longest.
FEWEST_AT_RISK = 20
FOLLOWED = 0.5
# Assumed, and stricter for finished stays alone, where a longer stay would have left no trace.
FOLLOWED_IF_FINISHED = 0.75


class StayMean(NamedTuple):
    """An estimate of a mean or a share."""

    estimate: float
    se: float


def round_down(days: float, digits: int = 2) -> float:
    """To so few figures that it is nobody's own stay. A whole number stays whole."""
    if days <= 0:
        return 0.0
    places = digits - 1 - math.floor(math.log10(days))
    return float(round(math.floor(days * 10.0**places + 1e-9) / 10.0**places, places))


class LifeTable:
    """`mass[t, exit]` is the chance of a recorded stay of `times[t]` that ends there.

    Late entry is allowed for in the risk sets. Where only finished stays were recorded, the same
    product-limit estimate runs backwards in time (Lynden-Bell).
    """

    def __init__(self, records: StayRecords) -> None:
        self.records = records
        exits = len(records.exits)
        if records.max_los is None:
            times, events, at_risk = risk_sets(records.los, records.outcome, records.entry, exits)
            self._order = slice(None)
        else:
            times, events, at_risk = risk_sets(-records.los, records.outcome, -records.max_los, exits)
            self._order = slice(None, None, -1)
        leaving = events.sum(axis=1)
        # Truncation can leave a risk set so small that one time would take all the remaining chance.
        yet_to_leave = np.cumsum(leaving[::-1])[::-1]
        self._at_risk = np.maximum(at_risk, np.minimum(yet_to_leave, np.maximum(leaving + 1, FEWEST_AT_RISK)))
        self._after = np.cumprod(1 - leaving / self._at_risk)
        self._before = np.concatenate([[1], self._after[:-1]])
        self._mass = events * (self._before / self._at_risk)[:, None]

        self.times: Array = np.abs(times)[self._order]
        self.events: Array = events[self._order]
        self.mass: Array = self._mass[self._order]
        self.beyond = float(self._after[-1])
        """The chance of outlasting every finished stay."""

    def mean(self, values: Any, beyond: float = 0) -> StayMean:
        """The mean of a function of the stay, with the delta-method error that generalises Greenwood's.

        Args:
            values: The function by time and exit, or anything that broadcasts to that.
            beyond: Its value for a stay that outlasts every finished one.
        """
        values = np.broadcast_to(values, self.mass.shape)[self._order]
        at_time = np.einsum("te,te->t", self._mass, values)
        from_time = np.cumsum(at_time[::-1])[::-1] + self.beyond * beyond
        later = np.append(from_time[1:], self.beyond * beyond)
        # Each time is a multinomial trial of those at risk: they leave by an exit, or go on.
        mean_at_risk = from_time / self._before
        mean_going_on = later / np.maximum(self._after, 1e-300)
        spread = np.einsum("te,te->t", self._mass, (values - mean_at_risk[:, None]) ** 2)
        spread += self._after * (mean_going_on - mean_at_risk) ** 2
        return StayMean(float(from_time[0]), math.sqrt(spread @ (self._before / self._at_risk)))

    def mean_among(self, values: Any, chosen: Any) -> StayMean:
        """The mean of `values` among the finished stays that are `chosen`, both by time and exit."""
        share = float(np.sum(self.mass * chosen))
        estimate = float(np.sum(self.mass * chosen * values)) / share
        return StayMean(estimate, self.mean(chosen * (values - estimate) / share).se)

    def mean_stay(self, limit: float = np.inf) -> StayMean:
        """The mean stay, with each counted only up to `limit`."""
        return self.mean(np.minimum(self.times, limit)[:, None], limit if self.beyond else 0)

    @cached_property
    def people(self) -> Array:
        """By time and exit, a count of people whose sum over any cells is at most the people in them."""
        records = self.records
        if records.person is None:
            return self.events
        people = np.zeros(self.events.shape)
        cells = np.searchsorted(self.times, records.los[records.ended]), records.outcome[records.ended]
        np.add.at(people, cells, records.people[records.ended])
        return people

    @cached_property
    def _incidence(self) -> Array:
        return np.vstack([np.zeros(self.mass.shape[1]), np.cumsum(self.mass, axis=0)])

    def cdf(self, days: Any) -> Array:
        """By day and exit, the chance of leaving there with a recorded stay of at most that."""
        return np.asarray(self._incidence[np.searchsorted(self.times, days, "right")])

    @cached_property
    def _total_incidence(self) -> Array:
        return np.asarray(self._incidence[1:].sum(axis=1))

    def quantile(self, shares: Any) -> Array:
        """The shortest stays that these shares are within; infinite for a share that is not reached."""
        position = np.searchsorted(self._total_incidence, np.asarray(shares) - 1e-12)
        return np.asarray(np.append(self.times, np.inf)[position])

    @cached_property
    def _is_followed(self) -> Array:
        """For each time, whether most stays would have been followed that long, had they lasted."""
        return np.asarray(self._at_risk >= FOLLOWED * len(self.records) * self._before)

    @cached_property
    def is_complete(self) -> bool:
        """Whether the tail is seen, so that the data give the whole mean."""
        return bool(self.records.ended.all() or (self.beyond == 0 and self._is_followed[-1]))

    @cached_property
    def horizon(self) -> float:
        """The day up to which the data give figures: infinite, unless unfinished stays hide the tail."""
        if self.is_complete:
            return np.inf
        return self._reached_by_enough()

    @cached_property
    def is_short_extract(self) -> bool:
        """Whether only finished stays were recorded, and many came too late to match the longest."""
        max_los = self.records.max_los
        return max_los is not None and bool(np.mean(max_los >= self.times[-1]) < FOLLOWED_IF_FINISHED)

    @cached_property
    def mean_horizon(self) -> float:
        """The day up to which the data give a mean: infinite, unless the tail is hidden in either way."""
        if self.is_short_extract:
            # Where nearly all stays are 0, a mean up to day 0 would say nothing.
            return max(self._reached_by_enough(), round_down(self.records.resolution))
        return self.horizon

    def _reached_by_enough(self) -> float:
        los = self.records.los
        reaching = min(FEWEST_AT_RISK, 1 + len(los) // 4)
        return round_down(min(np.partition(los, -reaching)[-reaching], self.records.inner_range()[1]))

    @cached_property
    def well_followed(self) -> float:
        """The horizon or, if later, the last time to which most stays would have been followed."""
        return max(self.horizon, float(self.times[self._is_followed].max(initial=0)))
