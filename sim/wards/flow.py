"""What a run of a network leaves behind: the times and bed of each visit, and the beds through time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sim.core.spec import Array
from sim.wards.patients import Patients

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
    bay_of_bed: Array
    unit_of_bed: Array
    beds: list[BedHistory]
    """By ward and pool."""

    def placed(self) -> Array:
        """The ward or pool to which each visit was admitted; -1 if there was none."""
        return np.asarray(np.append(self.unit_of_bed, -1)[np.maximum(self.bed, -1)])

    def spells(self) -> BedSpells:
        """Who was in which ward or pool, and when."""
        visit = np.flatnonzero(self.bed >= 0)
        return BedSpells(visit, self.unit_of_bed[self.bed[visit]], self.admitted[visit], self.left[visit])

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
