"""What a run of a network leaves behind: the times and bed of each visit, and the beds through time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sim.core.spec import Array
from sim.wards.patients import Patients
from sim.wards.records import EscalationRecord, ListRecord

# In `Flow.bed`, for a visit that got none.
NO_BED, TURNED_AWAY, GAVE_UP = -1, -2, -3


class BedHistory(NamedTuple):
    """The beds of a ward or pool, from each of `times` until the next."""

    times: Array
    open: Array
    in_service: Array
    """The open beds, and closed ones that still hold a patient or are being cleaned."""


class BedSpells(NamedTuple):
    """Each unbroken use of a bed by a visit. `end` is infinite if it had not come."""

    visit: Array
    unit: Array
    start: Array
    end: Array


class Moves(NamedTuple):
    """The outliers who moved back to their own ward: when, and to which bed."""

    visit: Array
    time: Array
    bed: Array


@dataclass(frozen=True)
class Flow:
    """What became of each of `patients`' visits. A time is infinite if it had not come by day `days`."""

    patients: Patients
    days: float
    requested: Array
    admitted: Array
    left: Array
    """When the bed was given up or, by somebody who got none, the wait."""
    bed: Array
    """The bed to which the patient was admitted."""
    bay_of_bed: Array
    unit_of_bed: Array
    beds: list[BedHistory]
    """By ward and pool."""
    moves: Moves
    referrals: dict[str, ListRecord]
    """By waiting list."""
    escalations: dict[str, EscalationRecord]
    """By the name of each ward or pool that has escalation beds."""

    def last_bed(self) -> Array:
        """As `bed`, but for an outlier who moved back, the bed that they moved to."""
        bed = self.bed.copy()
        bed[self.moves.visit] = self.moves.bed
        return bed

    def placed(self) -> Array:
        """The ward or pool to which each visit was admitted; -1 if there was none."""
        return np.asarray(np.append(self.unit_of_bed, -1)[np.maximum(self.bed, -1)])

    def spells(self) -> BedSpells:
        """Who was in which ward or pool, and when. An outlier who moved back has two spells."""
        admitted = np.flatnonzero(self.bed >= 0)
        moves = self.moves
        first_ends = self.left[admitted]
        first_ends[np.searchsorted(admitted, moves.visit)] = moves.time
        return BedSpells(
            visit=np.append(admitted, moves.visit),
            unit=self.unit_of_bed[np.append(self.bed[admitted], moves.bed)],
            start=np.append(self.admitted[admitted], moves.time),
            end=np.append(first_ends, self.left[moves.visit]),
        )

    def bed_days(self, since: float = 0, until: float | None = None) -> tuple[Array, Array]:
        """By ward and pool, the bed-days open and in service from day `since` to day `until` or the end."""
        until = self.days if until is None else until
        opened, in_service = np.zeros((2, len(self.beds)))
        for unit, history in enumerate(self.beds):
            spans = np.diff(np.clip(np.append(history.times, self.days), since, until))
            lasting = spans > 0
            opened[unit] = spans[lasting] @ history.open[lasting]
            in_service[unit] = spans[lasting] @ history.in_service[lasting]
        return opened, in_service
