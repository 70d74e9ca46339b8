"""Many runs of a network at once, with unlimited beds. Nobody waits, so the draws need no event loop."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.wards.drift import Drift
from sim.models.wards.network import Network
from sim.wards.arrivals import AtStart, Intake
from sim.wards.daily_arrivals import DailyArrivals
from sim.wards.plan import Plan
from sim.wards.timed_pathways import TimedPathways

# About 60 MB of visits.
BATCH = 300_000


class RunBatch(NamedTuple):
    """The visits of some `runs`, which are numbered from 0."""

    runs: int
    run: Array
    ward: Array
    start: Array
    end: Array
    admitted: Array
    """Whether each visit is a patient's first."""
    discharged: Array
    """Whether it is their last."""


class Ensemble:
    """Draws runs of `network` over any days from `first` (0 or less) to `last`, whatever its beds."""

    def __init__(self, network: Network, first: int, last: int) -> None:
        self.plan = Plan(network, last, -first)
        self.plan.stays.tabulate()
        self.plan.calendar.tabulate()
        rates = {f"arrivals.{name}.rate": arrivals.rate for name, arrivals in network.arrivals.items()}
        scales = {f"wards.{name}.stay_scale": ward.stay_scale for name, ward in network.wards.items()}
        self._rate_errors = _relative_errors(network, rates)
        self._stay_errors = _relative_errors(network, scales)

    def expected_visits(self, since: int, until: int) -> float:
        """Of one run's arrivals between two days."""
        return float(self.plan.arriving(since, until) @ self.plan.traffic.visits.sum(axis=1))

    def draw(
        self,
        runs: int,
        since: int,
        until: int,
        streams: Streams,
        drifts: Mapping[str, Drift],
        inpatients: tuple[Array, Array, Array, Array] | None = None,
        uncertain: bool = False,
    ) -> Iterator[RunBatch]:
        """The visits of those who arrive between two days, in batches of runs.

        Args:
            runs: How many runs.
            since: The first day.
            until: The first day on which nobody arrives.
            streams: The random numbers.
            drifts: The network's levels of demand, with `now` as it was on the day before `since`.
            inpatients: The ward, class, ward before and days spent of those who are in bed at `since`.
            uncertain: Whether each run has its own rates and mean stays, drawn from the fit's error.
        """
        each = self.expected_visits(since, until) + (len(inpatients[0]) if inpatients else 0)
        size = max(int(BATCH / max(each, 1)), 1)
        for first in range(0, runs, size):
            own, count = streams.within("runs", first), min(size, runs - first)
            rates = _factors(uncertain * self._rate_errors, count, own("rates"))
            stays = _factors(uncertain * self._stay_errors, count, own("stays"))
            parts = list(self._inpatients(inpatients, since, count, own)) if inpatients else []
            arrivals = DailyArrivals(self.plan, own, since, until, count, drifts, since)
            for group, name in enumerate(self.plan.classes):
                of_class = own.within("class", name)
                run, times = arrivals.draw(group, of_class, rates[:, group])
                parts.append((run, Intake(group, of_class, times, np.full(len(times), AtStart.TO_COME))))
            run = np.concatenate([run for run, _ in parts])
            drawn = TimedPathways(self.plan, [intake for _, intake in parts], None, since, (stays, run))
            # Those in bed at the start are counted at its midnight.
            start = np.where(drawn.step == 0, drawn.arrived[drawn.person], drawn.due)
            leaves = drawn.to >= len(self.plan.wards)
            yield RunBatch(
                count, run[drawn.person], drawn.ward, start, drawn.due + drawn.stay, drawn.step == 0, leaves
            )

    def _inpatients(
        self, inpatients: tuple[Array, Array, Array, Array], now: int, runs: int, streams: Streams
    ) -> Iterator[tuple[Array, Intake]]:
        ward, group, previous, days = inpatients
        for each in np.unique(group).tolist():
            who = np.flatnonzero(group == each)
            run, who = np.repeat(np.arange(runs), len(who)), np.tile(who, runs)
            own = streams.within("census", self.plan.classes[each])
            status = np.full(len(who), AtStart.IN_BED)
            yield run, Intake(each, own, now - days[who], status, ward=ward[who], previous=previous[who])


def _relative_errors(network: Network, values: Mapping[str, float | None]) -> Array:
    """Each named parameter's standard error over its value."""
    if not network.uncertainty:
        return np.zeros(len(values))
    variances = dict(zip(network.uncertainty.names, np.diag(network.uncertainty.covariance), strict=True))
    return np.array([np.sqrt(variances.get(name, 0)) / (value or 1) for name, value in values.items()])


def _factors(errors: Array, runs: int, rng: np.random.Generator) -> Array:
    """Lognormal factors that average 1, by run."""
    return np.asarray(np.exp(errors * rng.standard_normal((runs, len(errors))) - errors**2 / 2))
