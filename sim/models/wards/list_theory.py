"""Queueing theory for a waiting list: the planner's rules of thumb, and the exact mean size of the list."""

import math

import numpy as np
from scipy import special

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.wards.beds import UNLIMITED
from sim.models.wards.cases import STEADY_ARRIVALS, uses_only
from sim.models.wards.network import Pathway
from sim.models.wards.periods import DEFAULT_START, RunDays
from sim.models.wards.routes import require
from sim.models.wards.waiting_list import WaitingList

# The exact results are for these keys only, so that a new one cannot inherit them.
POISSON_KEYS = STEADY_ARRIVALS | {"hourly", "weekdays", "monthly", "growth", "surges"}
LIST_KEYS = {
    *("classes", "slots", "weekdays", "hour", "calendar", "removals", "backlog"),
    *("rebook_after", "keep_free", "standard_weeks", "slot_cost", "cancellation_cost"),
}
NEGLIGIBLE = 1e-15
# A count is all but sure to lie within this many times its standard deviation plus 1 of its mean.
REACH = 12


def target_list_size(referrals: float, target_weeks: float, factor: float = 4) -> float:
    """The list that goes with a mean wait of `target_weeks / factor`, by Little's law.

    Args:
        referrals: Referrals a week.
        target_weeks: The wait that few patients should exceed.
        factor: If waits are exponential, a share exp(-factor) exceeds it: 1.8% for 4, and 8% for 2.53.
    """
    return referrals * target_weeks / factor


def relief_slots(referrals: float, list_size: float, target_size: float, weeks: float) -> float:
    """The treatments a week that bring a list to its target, if every slot is used and nobody is removed.

    Args:
        referrals: Referrals a week.
        list_size: The patients on the list now.
        target_size: The patients who may be on it at the end.
        weeks: The time allowed.
    """
    return referrals + (list_size - target_size) / weeks


def has_exact_law(network: Pathway, name: str) -> bool:
    """Whether referrals to the list `name` are Poisson, can be booked at once, and always find a bed."""
    waiting_list = network.waiting_lists[name]
    if not uses_only(waiting_list, LIST_KEYS):
        return False
    for group in waiting_list.classes:
        arrivals = network.arrivals[group]
        if arrivals.rate is None or not uses_only(arrivals, POISSON_KEYS):
            return False
        if any(network.wards[ward].beds != UNLIMITED or network.wards[ward].calendar for ward in arrivals.to):
            return False
    return True


def expected_list_size(network: Pathway, name: str, days: Array, warm_up: float = 0) -> Array:
    """The exact mean size of a list on some days, where `has_exact_law` and there is no census.

    The list is a queue with bulk service at set times (Bailey's), and its whole law is carried forward.

    Args:
        network: The network.
        name: The list's name.
        days: Times from day 0 on, in any order.
        warm_up: The days for which the list has run, from empty, before day 0. A backlog overrides that.
    """
    return _mean_sizes(network, name, np.asarray(days, float), warm_up, math.inf)


def expected_long_waits(network: Pathway, name: str, day: float, warm_up: float = 0) -> float:
    """The exact mean number on the list on `day` who have waited its `standard_weeks` or more.

    The arguments are as for `expected_list_size`, and the list's classes must have the same priority.
    """
    require("waiting_lists", [name], network.waiting_lists, "a waiting list")
    waiting_list = network.waiting_lists[name]
    if len({network.arrivals[group].priority for group in waiting_list.classes}) > 1:
        raise InputError(f"The waits on '{name}' have no exact law: its priorities differ.", "Simulate it.")
    # In order of referral, nobody is delayed by those who came later, so they can be left out.
    return float(
        _mean_sizes(network, name, np.array([day]), warm_up, day - 7 * waiting_list.standard_weeks)[0]
    )


def _mean_sizes(network: Pathway, name: str, days: Array, warm_up: float, referred_by: float) -> Array:
    require("waiting_lists", [name], network.waiting_lists, "a waiting list")
    if not has_exact_law(network, name):
        raise InputError(
            f"The list '{name}' has no exact law: that needs Poisson referrals, no notice and no bed limit.",
            "Simulate it.",
        )
    if not (len(days) and days.min() >= 0):
        raise InputError("the list is known from day 0 on.", "Give at least one such day.", key="days")
    waiting_list = network.waiting_lists[name]
    run = RunDays(0.0 if waiting_list.backlog else -warm_up, days.max() + 1, network.start or DEFAULT_START)
    session_at, slots = waiting_list.sessions(run)
    slots_at = dict(zip(session_at.tolist(), slots.tolist(), strict=True))
    times = np.unique(np.concatenate([[run.since], session_at[session_at <= days.max()], days]))
    joining = _surviving_referrals(network, waiting_list, run, times, referred_by)
    surviving = np.exp(-waiting_list.removal_rate * np.diff(times, prepend=times[0]))
    backlog = sum(np.sum(-part.days_waited() <= referred_by) for part in waiting_list.backlog.values())
    law = CountLaw(int(backlog))
    means = np.empty(len(times))
    for i, time in enumerate(times.tolist()):
        law.thin(surviving[i])
        law.add_poisson(joining[i])
        law.take_up_to(slots_at.get(time, 0))
        means[i] = law.mean()
    return np.asarray(means[np.searchsorted(times, days)])


def _surviving_referrals(
    network: Pathway, waiting_list: WaitingList, run: RunDays, times: Array, referred_by: float
) -> Array:
    """For each of `times`, the mean number referred since the one before who have not been removed."""
    means = np.zeros(len(times))
    hazard = waiting_list.removal_rate
    for group in waiting_list.classes:
        intensity = network.intensity(group, run)
        edges = np.unique(np.clip([*times, *intensity.edges, referred_by], times[0], times[-1]))
        referred = np.diff(intensity.expected(np.minimum(edges, max(referred_by, times[0]))))
        following = np.searchsorted(times, edges[1:])
        survival = special.exprel(-hazard * np.diff(edges)) * np.exp(-hazard * (times[following] - edges[1:]))
        means += np.bincount(following, referred * survival, len(times))
    return means


class CountLaw:
    """The law of a count: `chances` of `lowest`, `lowest + 1` and so on, without the negligible ends."""

    def __init__(self, count: int) -> None:
        self.lowest = count
        self.chances = np.ones(1)

    def _counts(self) -> Array:
        return self.lowest + np.arange(len(self.chances))

    def _keep(self, lowest: int, chances: Array) -> None:
        kept = np.flatnonzero(chances > NEGLIGIBLE)
        self.lowest = lowest + int(kept[0])
        self.chances = chances[kept[0] : kept[-1] + 1]

    def mean(self) -> float:
        """The mean count."""
        return float(self.chances @ self._counts())

    def add_poisson(self, mean: float) -> None:
        """Add an independent Poisson count."""
        added = np.arange(int(mean + REACH * (mean**0.5 + 1)))
        chances = np.exp(special.xlogy(added, mean) - mean - special.gammaln(added + 1))
        self._keep(self.lowest, np.convolve(self.chances, chances))

    def take_up_to(self, number: int) -> None:
        """Take `number` away, or all there are."""
        left = np.maximum(self._counts() - number, 0)
        self._keep(int(left[0]), np.bincount(left - left[0], self.chances))

    def thin(self, survival: float) -> None:
        """Keep each of those counted with the chance `survival`."""
        if survival == 1:
            return
        counts = self._counts()
        most_lost = counts[-1] * (1 - survival)
        lost = np.arange(min(int(most_lost + REACH * (most_lost**0.5 + 1)), counts[-1]) + 1)[:, None]
        left = np.maximum(counts - lost, 0)
        log_factorial = special.gammaln(np.arange(counts[-1] + 1) + 1)
        log_ways = log_factorial[counts] - log_factorial[left] - log_factorial[lost]
        binomial = np.exp(log_ways + special.xlogy(left, survival) + lost * math.log1p(-survival))
        joint = np.where(lost <= counts, binomial * self.chances, 0)
        lowest = int(left.min())
        self._keep(lowest, np.bincount((left - lowest).ravel(), joint.ravel()))
