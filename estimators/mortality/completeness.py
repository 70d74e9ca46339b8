"""Whether the latest deaths or claims are still to be reported, as a fall in their monthly rate shows."""

from typing import NamedTuple

import numpy as np
from scipy import special

from sim.core.spec import Array

MONTH = 365 / 12
REFERENCE_MONTHS = 12
MIN_REFERENCE_MONTHS = 3
MAX_LATE_MONTHS = 24
# Assumed: seasons take no run of months below this share of the yearly rate.
LOWEST_USUAL_RATIO = 0.75
# Up to 24 runs of months are tried, and complete data should fail under 1 time in 1,000.
CRITICAL_Z = 4.0
NEARLY_COMPLETE = 0.93


class Shortfall(NamedTuple):
    """The last `months` have only `ratio` of the earlier rate, so that `missing` events are wanting."""

    months: int
    ratio: float
    missing: float


def _deviance(counts: Array, exposure: Array) -> float:
    """Twice the log likelihood ratio of these Poisson counts against one rate for all."""
    expected = exposure * counts.sum() / exposure.sum()
    return float(2 * special.rel_entr(counts, expected).sum())


def _expected(counts: Array, exposure: Array, recent: slice) -> float:
    """What the `recent` months would have at the rate of the year before them."""
    before = slice(recent.stop, recent.stop + REFERENCE_MONTHS)
    return float(exposure[recent].sum() * counts[before].sum() / max(exposure[before].sum(), 1e-300))


def _evidence(counts: Array, exposure: Array, months: int) -> float:
    """The chi-squared statistic for a lower rate in the latest months; 0 if the seasons could explain it."""
    if counts[:months].sum() >= LOWEST_USUAL_RATIO * _expected(counts, exposure, slice(0, months)):
        return 0
    before = slice(months, months + REFERENCE_MONTHS)
    events = np.array([counts[:months].sum(), counts[before].sum()])
    exposed = np.array([exposure[:months].sum(), exposure[before].sum()])
    # Claims come in bursts, and vary more from month to month than Poisson counts do.
    dispersion = _deviance(counts[before], exposure[before]) / (len(counts[before]) - 1)
    return _deviance(events, exposed) / max(dispersion, 1)


def shortfall(counts: Array, exposure: Array) -> Shortfall | None:
    """The clearest fall in the rate of the latest months, if there is one beyond chance and the seasons.

    counts: the events of each month, the latest first.
    exposure: what each month's count should be proportional to.
    """
    counts = np.where(exposure > 0, counts, 0)
    most = len(counts) - MIN_REFERENCE_MONTHS
    tried = range(1, min(most, MAX_LATE_MONTHS) + 1)
    evidence = [0, *(_evidence(counts, exposure, months) for months in tried)]
    months = int(np.argmax(evidence))
    if evidence[months] <= CRITICAL_Z**2:
        return None
    # Reporting tails off gradually, so the fall begins before it is at its clearest.
    while months < most and counts[months] < NEARLY_COMPLETE * _expected(
        counts, exposure, slice(months, months + 1)
    ):
        months += 1
    found = counts[:months].sum()
    expected = _expected(counts, exposure, slice(0, months))
    return Shortfall(months, float(found / expected), float(expected - found))


def shortfall_before(end: float, times: Array, entry: Array, exit: Array) -> Shortfall | None:
    """The `shortfall` of events at `times`, up to `end`, among people followed from `entry` to `exit`."""
    months = int(min((end - times.min(initial=end)) // MONTH, MAX_LATE_MONTHS + 2 * REFERENCE_MONTHS))
    if months <= MIN_REFERENCE_MONTHS:
        return None
    counts, edges = np.histogram(times, months, (end - months * MONTH, end))
    middles = edges[1:] - MONTH / 2
    followed = np.searchsorted(np.sort(entry), middles) - np.searchsorted(np.sort(exit), middles)
    return shortfall(counts[::-1], followed[::-1].astype(float))
