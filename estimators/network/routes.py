"""Where patients go: from outside to their first ward, and from each ward by class and by the ward before."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from estimators.network.demand import Demand
from estimators.network.edges import Edges
from estimators.network.episodes import NONE, Episodes
from estimators.network.selection import FEWEST_STAYS, table_of, unlike_the_rest, without_small_cells
from estimators.network.ward_stays import WardStays
from sim.core.disclosure import people_in, smallest_cell
from sim.core.spec import Array

# Routes are counted since a ward last opened or closed, if that leaves so many days.
DAYS_SINCE_A_CHANGE = 28
# Routes that too few people took are kept, pooled, if they bring a place more than this share of its
# patients.
RARE_INFLOW = 0.02


class Origin(NamedTuple):
    """Patients who leave a ward alike. `NONE` stands for every class, or ward before, that has no origin."""

    ward: int
    group: int
    previous: int


@dataclass(frozen=True)
class Routes:
    """The share of each origin's patients (rows) who go to each place (columns)."""

    places: list[str]
    origins: list[Origin]
    shares: Array
    counts: Array
    """The stays behind each share, before small cells were pooled."""

    def keys(self, ward: int, group: int = NONE) -> dict[str, Any]:
        """`next` and `next_after` of a ward, or of a class that has its own there."""
        keys: dict[str, Any] = {}
        for origin, shares in zip(self.origins, self.shares, strict=True):
            if (origin.ward, origin.group) == (ward, group):
                route = named_shares(self.places, shares)
                if origin.previous == NONE:
                    keys["next"] = route
                else:
                    keys.setdefault("next_after", {})[self.places[origin.previous]] = route
        return keys

    def destinations(self, ward: int) -> Array:
        """The places to which anybody goes from a ward."""
        return np.flatnonzero(self.shares[[origin.ward == ward for origin in self.origins]].any(axis=0))

    @property
    def llf(self) -> float:
        return float(special.xlogy(self.counts, np.where(self.shares > 0, self.shares, 1)).sum())

    @property
    def parameters(self) -> int:
        return int(np.count_nonzero(self.shares)) - len(self.origins)


def named_shares(names: list[str], weights: Array) -> dict[str, float]:
    """The shares that are not 0, to six places and summing to 1, the largest first."""
    shares = np.round(weights / weights.sum(), 6)
    shares[np.argmax(shares)] += 1 - shares.sum()
    order = np.argsort(-shares, kind="stable")
    return {names[place]: round(float(shares[place]), 6) for place in order if shares[place]}


def last_change(edges: Edges) -> int:
    """The midnight from which the extract shows the hospital with the wards that are open at its end."""
    changes = [day for day in edges.changes() if edges.end - day >= DAYS_SINCE_A_CHANGE]
    return max(changes, default=edges.first)


def fit_routes(stays: WardStays, edges: Edges) -> Routes:
    """The routes out of each open ward."""
    is_open = np.append(edges.open_at_end, np.ones(len(stays.places) - stays.wards, bool))
    usable = is_open[stays.ward] & is_open[stays.to]
    # Only a ward that takes transfers changes the routes by opening or closing.
    changed = (edges.opens > edges.first) | ~edges.open_at_end
    if changed[stays.to[stays.to < stays.wards]].any():
        recent = stays.start >= last_change(edges)
        usable &= (
            recent | (np.bincount(stays.ward[recent], minlength=stays.wards) < smallest_cell())[stays.ward]
        )
    stays = stays.where(usable)

    from_open_ward = np.where(is_open[stays.previous], stays.previous, NONE)
    origins: list[Origin] = []
    row = np.zeros(len(stays), int)
    for ward in np.flatnonzero(edges.open_at_end).tolist():
        for group, of_class in _split(stays, np.flatnonzero(stays.ward == ward), stays.group, stays.classes):
            for previous, members in _split(stays, of_class, from_open_ward, stays.wards):
                row[members] = len(origins)
                origins.append(Origin(ward, group, previous))
    shape = (len(origins), len(stays.places))
    counts = table_of(row, stays.to, shape)
    people = people_in(row * shape[1] + stays.to, stays.person, counts.size).reshape(shape)
    kept = _without_rare_routes(counts, people, stays, np.array([origin.ward for origin in origins]))
    return Routes(stays.places, origins, kept / kept.sum(axis=1, keepdims=True), counts)


def _split(stays: WardStays, members: Array, labels: Array, size: int) -> list[tuple[int, Array]]:
    """The stays whose label has no routes of its own, under `NONE`, and then those of each that has."""
    own = labels[members] % (size + 1)
    table = table_of(own, stays.to[members], (size + 1, len(stays.places)))
    apart = unlike_the_rest(table, stays.wards)
    if size in apart:
        # Those who came from no ward follow `next`, so the others are the exceptions.
        apart = [
            label for label in np.flatnonzero(table.sum(axis=1) >= smallest_cell()).tolist() if label != size
        ]
    parts = [(label, members[own == label]) for label in sorted(apart)]
    return [(NONE, members[~np.isin(own, apart)]), *parts]


def _without_rare_routes(counts: Array, people: Array, stays: WardStays, wards: Array) -> Array:
    """Counts without the cells of too few people. Where these add up, all who might take them share them."""
    rare = people < min(smallest_cell(), max(people.max(initial=0), 1))
    kept = np.where(rare, 0.0, counts)
    lost = np.where(rare, counts, 0).sum(axis=0)
    matters = (np.where(rare, people, 0).sum(axis=0) >= smallest_cell()) & (
        lost > RARE_INFLOW * counts.sum(axis=0)
    )
    elsewhere = np.arange(counts.shape[1]) != wards[:, None]
    weights = (rare & elsewhere) * counts.sum(axis=1, keepdims=True)
    kept += matters * lost * weights / np.maximum(weights.sum(axis=0), 1)
    # The other rare exits join their origin's commonest, which keeps the share who leave.
    exits = kept[:, stays.wards :]
    stray = np.where(rare & ~matters, counts, 0)[:, stays.wards :].sum(axis=1)
    exits[np.arange(len(exits)), exits.argmax(axis=1)] += stray * exits.any(axis=1)
    # Everybody must be able to leave: by the commonest exit, from a ward whose own ways out were dropped.
    usual_exit = stays.wards + np.argmax(counts[:, stays.wards :].sum(axis=0))
    leads_out = np.arange(counts.shape[1]) >= stays.wards
    for _ in range(stays.wards):
        stuck = ~kept[:, leads_out].any(axis=1)
        leads_out[np.setdiff1d(wards, wards[stuck])] = True
    kept[stuck, usual_exit] = np.maximum(counts[stuck].sum(axis=1) - kept[stuck].sum(axis=1), 1)
    return kept


def entry_shares(episodes: Episodes, demand: Demand) -> list[dict[str, float]]:
    """For each stream, the share who enter by each of its wards."""
    edges = demand.edges
    entering = episodes.where(
        episodes.admitted & (episodes.start >= edges.first) & (episodes.start < edges.end)
    )
    recent = entering.start >= last_change(edges)
    shares = []
    for stream in demand.streams:
        mine = (entering.group == stream.group) & np.isin(entering.ward, stream.wards)
        if np.sum(mine & recent) >= FEWEST_STAYS * len(stream.wards):
            mine &= recent
        counts = np.bincount(entering.ward[mine], minlength=len(edges.opens))[stream.wards]
        names = [episodes.labels.wards[ward] for ward in stream.wards]
        shares.append(named_shares(names, without_small_cells(counts)))
    return shares
