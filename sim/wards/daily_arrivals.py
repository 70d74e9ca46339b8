"""Arrivals that are drawn a day at a time: those on a drifting level, and those who are booked."""

import math
from collections.abc import Mapping

import numpy as np

from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.wards.drift import Drift
from sim.wards.plan import Plan


class DailyArrivals:
    """So many independent `runs` of a plan's arrivals, from day `since` to day `until`.

    `drifts` stand in for the plan's own, and count their days from `today`.
    """

    def __init__(
        self,
        plan: Plan,
        streams: Streams,
        since: float,
        until: float,
        runs: int = 1,
        drifts: Mapping[str, Drift] | None = None,
        today: int = 0,
    ) -> None:
        self._plan = plan
        self._runs = runs
        first, end = math.floor(since), math.ceil(until)
        self._midnights = np.clip(np.arange(first, end + 1), since, until)
        self._surprise = {}
        for name, drift in plan.network.drifts.items():
            level = (drifts or plan.network.drifts)[name].draw(
                first - today, end - today, runs, streams("drift", name)
            )
            # The plan's intensities already have the expected level.
            self._surprise[name] = level / drift.mean(np.arange(first, end))

    def draw(self, group: int, streams: Streams, factor: Array | float = 1.0) -> tuple[Array, Array]:
        """The run and time of each arrival of a class. `factor` multiplies each run's rate."""
        arrivals, intensity = (
            self._plan.network.arrivals[self._plan.classes[group]],
            self._plan.intensities[group],
        )
        totals = intensity.expected(self._midnights)
        daily = np.diff(totals)
        expected = daily * np.ones((self._runs, 1)) * np.reshape(factor, (-1, 1))
        if arrivals.drift:
            expected *= self._surprise[arrivals.drift]
        rng = streams("daily")
        if arrivals.booked:
            slots = np.maximum(np.round(expected / arrivals.booked), np.ceil(expected - 1e-6))
            counts = rng.binomial(slots.astype(int), np.minimum(expected / np.maximum(slots, 1), 1))
        else:
            counts = rng.poisson(expected / arrivals.group_size)
        run, day = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(daily))
        # Short of the day's end, where a rounding error could land in a time without arrivals.
        share = streams("time of day").random(len(day)) * (1 - 1e-9)
        times = intensity.times(totals[day] + share * daily[day])
        if arrivals.group_size == 1:
            return run, times
        sizes = streams("groups").geometric(1 / arrivals.group_size, len(times))
        return np.repeat(run, sizes), np.repeat(times, sizes)
