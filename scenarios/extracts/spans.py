"""The time from admission to discharge: exact where the files have times of day, and otherwise in nights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from scenarios.files.stack import Stack, are_dated
from scenarios.files.times import Times
from sim.core.clock import DAYS_IN
from sim.core.spec import Array

MOSTLY_TIMED = 0.9
"""Assumed: where this share of dates have a time of day, the others are at midnight."""


@dataclass(frozen=True)
class Spans:
    """Each row's admission and discharge."""

    admission: Times
    discharge: Times
    timed: bool
    """Whether times of day count. One at a single end would lengthen or shorten every stay."""
    days_in_unit: float = 1
    """Of times that are numbers."""

    @cached_property
    def came(self) -> Array:
        """The admission, as it is written."""
        return self.admission.written if self.timed else self.admission.days

    @cached_property
    def went(self) -> Array:
        """The discharge, as it is written; NaN where there is none."""
        return self.discharge.written if self.timed else self.discharge.days

    def close_of(self, last_day: float) -> float:
        """The first time that lies beyond this day."""
        return last_day + 1 if self.admission.dated else float(np.nextafter(last_day, np.inf))

    def in_days(self, elapsed: Array) -> Array:
        """Turn a difference of these times into days: to the second, so that a whole day is whole."""
        if self.timed:
            elapsed *= 86400
            np.rint(elapsed, out=elapsed)
            elapsed /= 86400
        elif self.days_in_unit != 1:
            elapsed *= self.days_in_unit
        return elapsed

    @cached_property
    def length(self) -> Array:
        """Days from admission to discharge, allowing for a change of the clocks where both ends show it."""
        elapsed = self.went - self.came
        clocks_moved = np.nan_to_num(self.discharge.offset - self.admission.offset)
        return self.in_days(elapsed - clocks_moved if self.timed and np.any(clocks_moved) else elapsed)


def _has_times_of_day(times: Times) -> bool:
    if times.share_timed >= MOSTLY_TIMED or times.is_empty():
        return True
    # In a small file, two midnights are no evidence.
    return bool(times.share_timed > 0.5 and np.count_nonzero(times.written == times.days) <= 2)


def _check_offsets(stack: Stack, admission: Times, discharge: Times) -> None:
    """A time with no offset is on the local clock, so it can be compared with another local time alone."""
    one_sided = np.isnan(admission.offset) != np.isnan(discharge.offset)
    if not np.any(one_sided):
        return
    one_sided = one_sided & ~np.isnan(admission.days + discharge.days)
    if not one_sided.any():
        return
    offsets = np.broadcast_to(np.fmax(admission.offset, discharge.offset), len(one_sided))
    if not np.nan_to_num(offsets).any():
        stack.refuse(
            one_sided,
            f"one of '{stack.title_of('admission')}' and '{stack.title_of('discharge')}' is in UTC, and the "
            "other does not say on which clock it is.",
            "Save both with an offset, or both without.",
            "discharge",
        )
    stack.warnings.append(
        f"{one_sided.sum():,} stays have an offset from UTC at one end only. Both ends are read as local "
        "time."
    )


def admission_to_discharge(stack: Stack) -> Spans:
    """The spans of the files' rows."""
    stack.need("admission")
    stack.need("discharge")
    admission, discharge = stack.times("admission"), stack.times("discharge")
    ends = {f"'{stack.title_of('admission')}'": admission, f"'{stack.title_of('discharge')}'": discharge}
    if not are_dated(ends, stack):
        return Spans(admission, discharge, False, DAYS_IN[stack.unit_of("admission") or "day"])
    timed = admission.share_timed > 0 and _has_times_of_day(admission) and _has_times_of_day(discharge)
    if timed:
        _check_offsets(stack, admission, discharge)
    elif max(admission.share_timed, discharge.share_timed) > 1 - MOSTLY_TIMED:
        stack.warnings.append("Too many dates have no time of day, so all stays are counted in nights.")
    return Spans(admission, discharge, timed)
