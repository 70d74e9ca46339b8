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
    """A row of shares for each class and ward or, where the exit of a stay decides, for each exit."""

    def __init__(
        self, cares: Mapping[tuple[int, int], Care], shape: tuple[int, int], places: list[str]
    ) -> None:
        number = {name: position for position, name in enumerate(places)}
        self._first_row = np.zeros(shape, int)
        rows: list[list[tuple[int, float]]] = []
        for at, care in cares.items():
            self._first_row[at] = len(rows)
            names = care.destinations()
            for route in care.routes():
                rows.append([(number[name], route[name]) for name in names if route.get(name)])
        sizes = np.array([len(row) for row in rows])
        self._last = np.cumsum(sizes) - 1
        self._places = np.array([place for row in rows for place, _ in row])
        # Row r's cumulative shares run from r to r + 1, so that one search serves every row.
        totals = [np.cumsum([share for _, share in row]) for row in rows]
        self._totals = np.concatenate([r + total / total[-1] for r, total in enumerate(totals)])

    def draw(self, group: Array, ward: Array, u: Array, exit: Array | int = 0) -> Array:
        """The place that follows each visit, from its class, ward, a uniform and the exit of its stay."""
        row: Array = self._first_row[group, ward] + exit
        if len(self._places) == len(self._last):
            return np.asarray(self._places[row])
        found = np.searchsorted(self._totals, row + u, "right")
        return np.asarray(self._places[np.minimum(found, self._last[row])])
