"""Stays that are longer, or shorter, for those admitted in some months of the year."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from estimators.network.calendar_terms import DAYS_FOR_SEASON
from estimators.network.edges import Edges
from estimators.network.selection import FALSE_FINDING, FEWEST_STAYS, threshold
from estimators.network.ward_stays import WardStays
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array
from sim.models.wards.timetable import DAYS_IN_MONTH

# Every run of two to six months. Longer ones are their complements.
RUNS = np.array([(np.arange(12) - first) % 12 < months for months in range(2, 7) for first in range(12)])
# Runs overlap so much that the best of them behaves like the best of about this many independent tests.
INDEPENDENT_RUNS = 30
ONE_SIDED = special.ndtri(FALSE_FINDING) ** 2
LONG_STAY = 0.99


@dataclass(frozen=True)
class Season:
    """The months in which a ward's stays are `factor` times as long as in the others."""

    months: Array
    factor: float
    se: float

    @property
    def monthly(self) -> Array:
        """The factor on the stays of each month, averaging 1 over the year."""
        weights = np.where(self.months, self.factor, 1)
        return np.asarray(weights / np.average(weights, weights=DAYS_IN_MONTH))


class _Evidence:
    """One ward's stays, each over the mean of its class and destination, on the square-root scale.

    That scale tames long stays, takes zero nights, and keeps a ratio of stays a ratio.
    """

    def __init__(self, lengths: Array, cells: Array, months: Array) -> None:
        means = np.bincount(cells, lengths) / np.maximum(np.bincount(cells), 1)
        used = means[cells] > 0
        values = np.sqrt(lengths[used] / means[cells[used]])
        values /= (np.bincount(cells[used], values) / np.maximum(np.bincount(cells[used]), 1))[cells[used]]
        self.months, period = np.unique(months[used], return_inverse=True)
        self.sizes, self.totals = np.bincount(period), np.bincount(period, values)
        self.within = float(np.var(values - (self.totals / self.sizes)[period])) if len(values) else 0.0

    def test(self, run: Array) -> tuple[float, Season]:
        """The Wald statistic of a run of months, and the estimate."""
        inside = run[self.months % 12]
        sizes = np.array([self.sizes[~inside].sum(), self.sizes[inside].sum()])
        if sizes.min() < max(FEWEST_STAYS, smallest_cell()) or self.within < 1e-9:
            return 0.0, Season(run, 1.0, 0.0)
        means = np.array([self.totals[~inside].sum(), self.totals[inside].sum()]) / sizes
        # Stays also vary from month to month for no season's sake, which must not pass for evidence.
        residuals = self.totals / self.sizes - means[inside.astype(int)]
        between = self.sizes @ residuals**2 / max(len(self.sizes) - 2, 1)
        se = np.sqrt(max(self.within, between) * np.sum(1 / sizes))
        factor = float((max(means[1], 0.1) / max(means[0], 0.1)) ** 2)
        return float((np.diff(means)[0] / se) ** 2), Season(run, factor, 2 * factor * float(se))


def months_of(times: Array, origin: np.datetime64) -> Array:
    """The month of each time, counted from January 1970."""
    return np.asarray((origin + np.floor(times).astype(int)).astype("datetime64[M]").astype(int))


def fit_seasons(stays: WardStays, lengths: Array, edges: Edges, origin: np.datetime64) -> dict[int, Season]:
    """The season of each ward that has one. `lengths` are the stays without any delay."""
    evidence = {}
    for ward in np.flatnonzero(edges.open_at_end & (edges.closes - edges.opens >= DAYS_FOR_SEASON)).tolist():
        here = np.flatnonzero((stays.ward == ward) & stays.finished & stays.measured)
        if len(here) >= 2 * FEWEST_STAYS:
            # Near the end only the short stays have finished.
            here = here[stays.start[here] < edges.followed - np.quantile(stays.length[here], LONG_STAY)]
            cells = stays.group[here] * len(stays.places) + stays.to[here]
            evidence[ward] = _Evidence(lengths[here], cells, months_of(stays.start[here], origin))
    tests = {ward: [own.test(run) for run in RUNS] for ward, own in evidence.items()}
    statistics = {ward: np.array([statistic for statistic, _ in results]) for ward, results in tests.items()}
    strict = threshold(1, INDEPENDENT_RUNS * len(tests))
    clear = [ward for ward, own in statistics.items() if own.max() > strict]
    if not clear:
        return {}
    # Once one ward has shown a season, each of the others needs only a one-sided test of the same.
    shared = int(np.argmax(sum(statistics[ward] for ward in clear)))
    longer = tests[max(clear, key=lambda ward: statistics[ward][shared])][shared][1].factor > 1
    seasons = {}
    for ward, own in statistics.items():
        if ward in clear and own.max() - own[shared] > threshold(2):
            seasons[ward] = tests[ward][int(own.argmax())][1]
        elif own[shared] > (ONE_SIDED if (tests[ward][shared][1].factor > 1) == longer else strict):
            seasons[ward] = tests[ward][shared][1]
    return seasons
