"""Draws where patients go next, for all classes and wards at once."""

from collections.abc import Mapping

import numpy as np

from sim.core.spec import Array
from sim.models.wards.care import Care


def choose(shares: Array, u: Array) -> Array:
    """A position for each uniform in `u`, from one row of `shares` or from a row each."""
    totals = np.cumsum(shares, axis=-1)
    if shares.ndim == 1:
        return np.searchsorted(totals / totals[-1], u, "right")
    return np.asarray(np.sum(u[:, None] >= totals / totals[:, -1:], axis=1))


class RouteTable:
    """A row of shares for each class and ward or, where they decide, for each exit or ward before."""

    def __init__(
        self, cares: Mapping[tuple[int, int], Care], shape: tuple[int, int], places: list[str]
    ) -> None:
        number = {name: position for position, name in enumerate(places)}
        remembers = any(care.next_after for care in cares.values())
        # By class, ward and ward before. The last entry is for those who come from outside.
        self._first_row = np.zeros((*shape, shape[1] + 1 if remembers else 1), int)
        rows: list[list[tuple[int, float]]] = []
        for at, care in cares.items():
            self._first_row[at] = len(rows)
            names = care.destinations()
            for route in care.routes():
                rows.append([(number[name], route[name]) for name in names if route.get(name)])
            for before, route in care.next_after.items():
                self._first_row[(*at, number[before])] = len(rows)
                rows.append([(number[name], share) for name, share in route.items() if share])
        sizes = np.array([len(row) for row in rows])
        self._last = np.cumsum(sizes) - 1
        self._places = np.array([place for row in rows for place, _ in row])
        # Row r's cumulative shares run from r to r + 1, so that one search serves every row.
        totals = [np.cumsum([share for _, share in row]) for row in rows]
        self._totals = np.concatenate([r + total / total[-1] for r, total in enumerate(totals)])

    def draw(
        self, group: Array, ward: Array, u: Array, exit: Array | int = 0, previous: Array | int = -1
    ) -> Array:
        """The place that follows each visit, from its class, ward, a uniform, exit and ward before."""
        row: Array = self._first_row[group, ward, previous if self._first_row.shape[2] > 1 else 0] + exit
        if len(self._places) == len(self._last):
            return np.asarray(self._places[row])
        found = np.searchsorted(self._totals, row + u, "right")
        return np.asarray(self._places[np.minimum(found, self._last[row])])
