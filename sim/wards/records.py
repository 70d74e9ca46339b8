"""What a run records of its waiting lists and escalation beds, and the totals over any days."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sim.core.spec import Array
from sim.models.wards.waiting_list import WaitingList


class ListStatus(enum.IntEnum):
    """What became of a referral."""

    WAITING = 0
    ADMITTED = 1
    REMOVED = 2
    REPLACED = 3
    """Referred in the warm-up, and dropped on day 0 in favour of the backlog."""


class ListTotals(NamedTuple):
    """What happened on a list during some days."""

    referrals: int
    admissions: int
    removals: int
    cancellations: int
    slots: int
    empty_slots: int
    """Those for which nobody could be booked. The others each end in an admission or a cancellation."""
    days_waited: float
    """From referral to admission, summed over the admissions."""
    cost: float


@dataclass(frozen=True)
class ListRecord:
    """One waiting list. The arrays from `visit` to `status` have an entry for each referral."""

    spec: WaitingList
    visit: Array
    """The visit that it is a referral for."""
    group: Array
    referred: Array
    first_slot: Array
    left: Array
    status: Array
    cancelled: Array
    """For each cancellation, the position of its referral."""
    cancelled_at: Array
    session_at: Array
    slots: Array
    booked: Array
    """For each session, the patients who were called in."""

    def _of(self, group: int | None) -> Array:
        return np.ones(len(self.group), bool) if group is None else self.group == group

    def waiting(self, days: Array, at_least: float = 0, group: int | None = None) -> Array:
        """How many are on the list as each of `days` starts, from day 0 on.

        Args:
            days: Times in days. What happens at that very instant has happened.
            at_least: Count only those who have waited this many days or more.
            group: Count only this class, by its position.
        """
        # The slack keeps a wait of just that length from being lost to rounding.
        counts_from = self.referred + max(at_least - 1e-9, 0)
        chosen = self._of(group) & (counts_from < self.left)
        entered = np.searchsorted(np.sort(counts_from[chosen]), days, "right")
        return np.asarray(entered - np.searchsorted(np.sort(self.left[chosen]), days, "right"))

    def within_standard(self, days: Array, group: int | None = None) -> Array:
        """How many of those on the list on each of `days` have waited under the standard's weeks."""
        over = self.waiting(days, 7 * self.spec.standard_weeks, group)
        return np.asarray(self.waiting(days, 0, group) - over)

    def totals(self, since: float = 0, until: float = np.inf, group: int | None = None) -> ListTotals:
        """The totals from day `since` to day `until`. With `group`, all but the slots are of that class."""

        def during(times: Array) -> Array:
            return (times >= since) & (times < until)

        chosen = self._of(group)
        admitted = chosen & (self.status == ListStatus.ADMITTED) & during(self.left)
        removed = chosen & (self.status == ListStatus.REMOVED) & during(self.left)
        cancellations = int(np.sum(chosen[self.cancelled] & during(self.cancelled_at)))
        sessions = during(self.session_at)
        slots = int(self.slots[sessions].sum())
        return ListTotals(
            referrals=int(np.sum(chosen & during(self.referred))),
            admissions=int(admitted.sum()),
            removals=int(removed.sum()),
            cancellations=cancellations,
            slots=slots,
            empty_slots=slots - int(self.booked[sessions].sum()),
            days_waited=float(np.sum(self.left[admitted] - self.referred[admitted])),
            cost=slots * self.spec.slot_cost + cancellations * self.spec.cancellation_cost,
        )


class EscalationTotals(NamedTuple):
    """The use of a ward's or pool's escalation beds during some days."""

    openings: int
    days: float
    """The time for which any of them was in service."""
    bed_days: float
    cost: float


@dataclass(frozen=True)
class EscalationRecord:
    """The escalation beds of one ward or pool. A bed that is to close is in service until it is empty."""

    times: Array
    """The start of the run, each change, and the end."""
    beds: Array
    """From each of `times` to the next, the beds in service in each step."""
    opened_at: Array
    """Each time that a step was opened."""
    bed_day_costs: Array

    def totals(self, since: float = 0, until: float = np.inf) -> EscalationTotals:
        """The totals from day `since` to day `until`."""
        spans = np.diff(np.clip(self.times, since, until))
        bed_days = spans @ self.beds
        return EscalationTotals(
            openings=int(np.sum((self.opened_at >= since) & (self.opened_at < until))),
            days=float(spans @ self.beds.any(axis=1)),
            bed_days=float(bed_days.sum()),
            cost=float(bed_days @ self.bed_day_costs),
        )
