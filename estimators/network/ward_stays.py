"""Stays in a ward, each with the place that followed it: consecutive episodes in one ward are one stay."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from estimators.network.columns import take_rows
from estimators.network.edges import Edges
from estimators.network.episodes import NONE, Episodes
from estimators.network.selection import evenly_spread
from estimators.network.visits import NOT_RECORDED
from sim.core.disclosure import common_cells
from sim.core.spec import Array

ONE_EXIT = "discharged"
NOT_FOLLOWED = " (not followed)"
"""Ends the name of an exit to a ward in which the extract has no next stay."""


@dataclass(frozen=True)
class WardStays:
    """The stays that began while the extract was complete, in order of time."""

    places: list[str]
    """The wards, and then the exits."""
    wards: int
    class_names: list[str]
    timed: bool
    person: Array
    ward: Array
    group: Array
    previous: Array
    start: Array
    end: Array
    """Of an unfinished stay, the last time at which it was known to be going on."""
    finished: Array
    measured: Array
    """False where the discharge was never recorded, so that the length is not known."""
    delay: Array
    """The part of the length that followed being ready to leave; NaN where that is not known."""
    to: Array
    """A position in `places`. That of an unfinished stay is imputed."""

    @classmethod
    def of(cls, episodes: Episodes, edges: Edges) -> Self:
        """From episodes of which none goes on after `edges.followed`, but for the unfinished."""
        last = np.flatnonzero(np.append(episodes.begins_stay[1:], True))
        places, to = _destinations(episodes, last)
        start, end = episodes.stay_start[last], episodes.end[last]
        finished = np.isfinite(end)
        end = np.where(finished, end, edges.followed if episodes.timed else np.ceil(edges.followed))
        stays = cls(
            places,
            len(episodes.labels.wards),
            episodes.labels.classes,
            episodes.timed,
            person=episodes.person[last],
            ward=episodes.ward[last],
            group=episodes.group[last],
            previous=episodes.previous[last],
            start=start,
            end=end,
            finished=finished,
            measured=~episodes.guessed[last],
            delay=np.minimum(episodes.delay[last], end - start),
            to=to,
        )
        # Stays that began earlier are in the extract because they were long.
        inside = np.flatnonzero((start >= edges.first) & (start < edges.end))
        keys = [np.nan_to_num(stays.delay), to, stays.previous, stays.group, stays.ward, end, start]
        return stays.where(inside[np.lexsort([key[inside] for key in keys])])._imputed()

    def __len__(self) -> int:
        return len(self.start)

    def where(self, keep: Array) -> Self:
        """Some of the stays."""
        return take_rows(self, keep)

    @property
    def classes(self) -> int:
        return len(self.class_names)

    @cached_property
    def length(self) -> Array:
        """In days, which are whole nights if the times are not known."""
        return np.asarray(self.end - self.start)

    def nights(self, early: Array | float = 0) -> Array:
        """The midnights before a time so many days `early`.

        The last of an unfinished stay is not yet counted.
        """
        last_day = np.where(self.finished, np.floor(self.end - early), np.ceil(self.end - early) - 1)
        return np.asarray(np.maximum(last_day - np.floor(self.start), 0))

    def _imputed(self) -> Self:
        """Gives each unfinished stay the destination of a longer one, as Kaplan-Meier shares out its weight.

        It also takes the moment at which that patient was ready, if it has already passed.
        """
        to, delay = self.to.copy(), self.delay.copy()
        cell = self.ward * self.classes + self.group
        commonest_exit = self.wards + np.argmax(
            np.bincount(to + 1, minlength=len(self.places) + 1)[self.wards + 1 :]
        )
        for each in np.unique(cell[~self.finished]):
            members = np.flatnonzero((cell == each) & self.measured)
            members = members[np.argsort(-self.length[members], kind="stable")]
            ranks = np.flatnonzero(~self.finished[members])
            known = members[self.finished[members]]
            for rank, u in zip(ranks, evenly_spread(len(ranks)), strict=True):
                stay = members[rank]
                if not rank:
                    to[stay] = to[known[0]] if len(known) else commonest_exit
                    continue
                donor = members[int(u * rank)]
                to[stay] = to[donor]
                delay[stay] = np.maximum(delay[donor] - (self.length[donor] - self.length[stay]), 0)
        return replace(self, to=to, delay=delay)


def _destinations(episodes: Episodes, last: Array) -> tuple[list[str], Array]:
    """The places, and that which follows each of these episodes: the next ward of its spell, or an exit."""
    wards, labels = episodes.labels.wards, episodes.labels.destinations
    taken = {ward.casefold() for ward in wards}
    names = [*labels, NOT_RECORDED if labels else ONE_EXIT]
    names = [name + NOT_FOLLOWED if name.casefold() in taken else name for name in names]
    distinct = sorted(set(names))
    exit = np.array([distinct.index(name) for name in names])[episodes.destination[last]]
    ends_spell = episodes.ends_spell[last]
    leaves = ends_spell & np.isfinite(episodes.end[last])
    exit = np.where(leaves, exit, NONE)
    kept = common_cells(exit, episodes.person[last], len(distinct)) & (
        np.bincount(exit[leaves], None, len(distinct)) > 0
    )
    if not kept.any():
        distinct, kept, exit = [ONE_EXIT], np.ones(1, bool), np.where(leaves, 0, NONE)
    # A rare exit joins the commonest, which keeps the share who leave.
    commonest = np.argmax(np.bincount(exit[leaves], minlength=len(kept)) * kept)
    position = np.cumsum(kept) - 1
    exit_place = len(wards) + np.where(kept, position, position[commonest])[exit]
    next_ward = episodes.ward[np.minimum(last + 1, len(episodes) - 1)]
    to = np.select([leaves, ends_spell], [exit_place, NONE], next_ward)
    return [*wards, *(name for name, keep in zip(distinct, kept, strict=True) if keep)], to
