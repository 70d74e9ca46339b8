"""The stays that an extract lacks: those that ended before it began, or had not ended when it was made."""

import numpy as np

from scenarios.extracts.request import WindowDays
from scenarios.extracts.spans import Spans
from sim.core.spec import Array

MISSED_STAYS = 5
"""A complete extract seems to lack about one stay at each edge, and this many less than once in 100."""


def _expected_longer(lengths: Array, limits: Array) -> float:
    """How many of the stays with these `limits` should outlast them, going by the sorted `lengths`."""
    limits = limits[limits < lengths[-1]]
    return float(np.sum(1 - np.searchsorted(lengths, limits, "right") / len(lengths)))


def _expected_shorter(lengths: Array, limits: Array) -> float:
    return float(np.sum(np.searchsorted(lengths, limits[limits > 0], "left") / len(lengths)))


def truncation(spans: Spans, bounds: WindowDays, keep: Array, any_unfinished: bool) -> tuple[float, float]:
    """The time before which no stay could end, and the time after which none could; infinite where any could.

    An extract that was chosen by date of discharge has both, and in a steady state needs neither.
    """
    came, went = (spans.came, spans.went) if keep.all() else (spans.came[keep], spans.went[keep])
    lengths = np.sort(went[:: len(came) // 5000 + 1] - came[:: len(came) // 5000 + 1])
    lengths = lengths[~np.isnan(lengths)]
    if not len(lengths):
        return bounds.start, np.inf
    first, last = np.fmin.reduce(went), np.fmax.reduce(went)
    opens_late = _expected_shorter(lengths, first - came[came < first]) > MISSED_STAYS
    ends_early = (
        not any_unfinished
        and _expected_longer(lengths, last - came[came > last - lengths[-1]]) > MISSED_STAYS
    )
    if np.isfinite(bounds.start):
        return bounds.start, last if ends_early else np.inf
    if opens_late == ends_early:
        return -np.inf, np.inf
    return (first, np.inf) if opens_late else (-np.inf, last)
