"""Streams of arrivals: a class is one, unless a ward's share of it changes by weekday or through time."""

import math
from collections.abc import Iterator

import numpy as np

from estimators.core.tables import TableError
from estimators.network.calendar_terms import DAYS_FOR_DRIFT
from estimators.network.edges import Edges
from estimators.network.episodes import NONE, Episodes
from estimators.network.level import DRIFT_EVIDENCE, Excess
from estimators.network.selection import FEWEST_STAYS, table_of, unlike_the_rest
from sim.core.disclosure import common_cells, smallest_cell
from sim.core.spec import Array
from sim.models.wards.network import MAX_CLASSES


class Admissions:
    """The admissions between two midnights."""

    def __init__(self, episodes: Episodes, first: int, end: int) -> None:
        inside = np.flatnonzero(episodes.admitted & (episodes.start >= first) & (episodes.start < end))
        self.group, self.ward = episodes.group[inside], episodes.ward[inside]
        self.time = episodes.start[inside] - first
        self.day = self.time.astype(np.intp)
        self.days, self.wards = end - first, len(episodes.labels.wards)

    def of(self, group: int, wards: Array) -> Array:
        """Which are of a class, and to one of some wards."""
        return np.asarray((self.group == group) & np.isin(np.arange(self.wards), wards)[self.ward])

    def daily(self, group: int, wards: Array) -> Array:
        """The number of those on each day."""
        return np.bincount(self.day[self.of(group, wards)], minlength=self.days).astype(float)


def split_classes(arrivals: Admissions, episodes: Episodes, edges: Edges) -> Iterator[tuple[str, int, Array]]:
    """Each stream's name, class and wards of entry."""
    labels = episodes.labels
    in_use = edges.open_at_end[arrivals.ward]
    if not in_use.any():
        raise TableError(
            "visits", "nobody arrives at a ward that is open at its end.", "Give a longer period."
        )
    classes = np.flatnonzero(common_cells(arrivals.group[in_use]) & (np.bincount(arrivals.group[in_use]) > 0))
    if not len(classes):
        classes = np.unique(arrivals.group[in_use])
    wandering = _wandering_wards(arrivals, np.asarray(edges.is_open.all(axis=1)))
    room = MAX_CLASSES - len(classes)
    for group in classes.tolist():
        mine = in_use & (arrivals.group == group)
        ward, day = arrivals.ward[mine], arrivals.day[mine]
        sizes = np.bincount(ward, minlength=arrivals.wards)
        sometimes_closed = ~edges.is_open.all(axis=1) & (sizes >= smallest_cell())
        apart = np.flatnonzero(
            sometimes_closed | wandering & (sizes >= max(FEWEST_STAYS, smallest_cell()))
        ).tolist()
        by_weekday = table_of(ward, day % 7, (arrivals.wards, 7))
        by_weekday[apart] = 0
        apart += unlike_the_rest(by_weekday, len(classes))
        apart = apart[:room]
        rest = np.setdiff1d(np.flatnonzero(sizes), apart)
        if apart and sizes[rest].sum() < smallest_cell():
            rest = np.append(rest, apart.pop())
        room -= len(apart)
        name = labels.classes[group]
        only_ward = rest[0] if apart and len(rest) == 1 else NONE
        yield name if only_ward == NONE else f"{name} to {labels.wards[only_ward]}", group, rest
        for w in sorted(apart):
            yield f"{name} to {labels.wards[w]}", group, np.array([w])


def _wandering_wards(arrivals: Admissions, candidates: Array) -> Array:
    """Whether each ward's admissions drift against the share of each class that it usually takes."""
    wandering = np.zeros(arrivals.wards, bool)
    suspects = np.flatnonzero(
        candidates & (np.bincount(arrivals.ward, minlength=arrivals.wards) >= FEWEST_STAYS)
    )
    needed = DRIFT_EVIDENCE + 2 * math.log(max(len(suspects), 1))
    classes = int(arrivals.group.max()) + 1
    observed = table_of(arrivals.ward, arrivals.day, (arrivals.wards, arrivals.days))
    while len(suspects) and arrivals.days >= DAYS_FOR_DRIFT:
        pooled = (candidates & ~wandering)[arrivals.ward]
        mix = table_of(arrivals.ward[pooled], arrivals.group[pooled], (arrivals.wards, classes))
        shares = mix / np.maximum(mix.sum(axis=0), 1)
        daily = table_of(arrivals.group[pooled], arrivals.day[pooled], (classes, arrivals.days))
        evidence = np.zeros(len(suspects))
        for i, ward in enumerate(suspects):
            expected = shares[ward] @ daily
            # Given each class's total, a ward's count is binomial.
            dispersion = np.sum((shares[ward] * (1 - shares[ward])) @ daily) / expected.sum()
            if dispersion > 0:
                evidence[i] = Excess.of(observed[ward], expected, dispersion).best_wander()[1]
        if evidence.max() <= needed:
            break
        # One ward's drift shows in the shares of the others, so they are tested again without it.
        wandering[suspects[evidence.argmax()]] = True
        suspects = suspects[(evidence > needed) & ~wandering[suspects]]
    return wandering
