"""Which streams of arrivals follow a drifting level, and which of them share one."""

import math
from collections.abc import Iterator

import numpy as np

from estimators.network.calendar_terms import DAYS_FOR_DRIFT
from estimators.network.level import DRIFT_EVIDENCE, Excess, Wander
from sim.core.spec import Array


class LevelSharing:
    """Streams (rows), with their daily counts and calendar means, and their dispersions."""

    def __init__(self, counts: Array, means: Array, dispersions: Array) -> None:
        self.counts, self.means, self.dispersions = counts, means, dispersions
        self.needed = DRIFT_EVIDENCE + 3 * math.log(len(counts))
        self.streams = [s for s in range(len(counts)) if np.count_nonzero(means[s]) >= DAYS_FOR_DRIFT]
        self.alone = {s: self.excess([s]).best_wander()[1] for s in self.streams}

    def excess(self, members: list[int]) -> Excess:
        return Excess.of(self.counts[members], self.means[members], self.dispersions[members])

    def _evidence(self, members: list[int], wander: Wander) -> float:
        excess = self.excess(members)
        return excess.deviance(Wander()) - excess.deviance(wander)

    def groups(self) -> Iterator[list[int]]:
        """The streams of each level that the data support."""
        waiting = self.streams
        while waiting:
            members = self._around(max(waiting, key=self.alone.__getitem__), waiting)
            if self.excess(members).best_wander()[1] <= self.needed:
                return
            yield members
            waiting = [s for s in waiting if s not in members]

    def _around(self, seed: int, waiting: list[int]) -> list[int]:
        """The better of two groups: that which grows from one stream, and that which is left of them all."""
        candidates = [self._settle([seed], waiting), self._settle(waiting, waiting)]
        scores = [self.excess(members).best_wander()[1] - self._forgone(members) for members in candidates]
        return candidates[int(np.argmax(scores))]

    def _forgone(self, members: list[int]) -> float:
        """What these streams would gain from levels of their own, beyond the best of them."""
        gains = sorted(max(self.alone[s] - self.needed, 0) for s in members)
        return sum(gains[:-1])

    def _settle(self, members: list[int], waiting: list[int]) -> list[int]:
        """Each stream in turn joins or leaves, whichever fits better."""
        for _ in range(2):
            wander = self.excess(members).best_wander()[0]
            for stream in waiting:
                others = [s for s in members if s != stream]
                if others:
                    gain = self._evidence([*others, stream], wander) - self._evidence(others, wander)
                    belongs = gain > max(self.alone[stream] - self.needed, 0)
                    members = sorted([*others, stream]) if belongs else others
        return members
