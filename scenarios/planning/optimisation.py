"""The best beds for several wards at once, by a local search that follows the slopes of the goals.

Round a plan, one bed fewer in each ward gives the slope of every goal, the effects of blocking included.
An integer program then proposes the best plan nearby, which is simulated in turn. The search ends when the
best plan so far is one round which it has already looked.
"""

from dataclasses import dataclass

import numpy as np

from scenarios.planning.bed_problem import BedNumbers
from scenarios.planning.goals import BedSearch
from scenarios.planning.proposals import propose
from scenarios.planning.trials import FEW_WARDS, Slopes, Trial, Trials
from sim.core.spec import Array

MAX_ROUNDS = 30
PROPOSALS_A_ROUND = 3
MAX_REPAIRS = 4
MAX_CONFIRMATIONS = 4
NEAR = 2
"""The most by which a ward's beds move in one step, once the search has closed in."""
VISITS_FOR_NEIGHBOURS = 1_500_000
"""Plans with one bed fewer get every replication, if together they take no more visits than this."""
LEEWAY = 0.15
"""In a small network, a plan that the slopes put this near the goals is worth a trial too."""


@dataclass
class BedOptimiser:
    """Searches one problem's plans. `most` has the highest number for each choice."""

    trials: Trials
    aim: BedSearch
    most: Array

    def rank(self, trial: Trial) -> tuple[float, ...]:
        """Lower is better. Among plans that meet the goals with as few beds, that with most to spare."""
        worst = float(trial.excess.max())
        if self.aim.total is not None:
            unsettled = trial.unsettled.intersection(self.trials.problem.wards)
            return abs(sum(trial.beds) - self.aim.total), len(unsettled), worst
        if not trial.meets_goals:
            return 1, float(np.maximum(trial.excess, 0).sum())
        return 0, trial.cost if self.aim.minimise == "cost" else self._size(trial.beds), worst

    def _size(self, beds: BedNumbers) -> float:
        return round(float(self.trials.problem.weights @ beds), 9)

    def best(self, replications: int) -> Trial:
        """Of the plans that have had so many replications."""
        return min(self.trials.done[replications].values(), key=self.rank)

    def improve(self, start: BedNumbers, replications: int, radius: Array) -> Trial:
        """The best plan that can be reached from `start`, in steps of at most `radius` at first."""
        centre = self.trials.of(start, replications)
        looked_round = set()
        for _ in range(MAX_ROUNDS):
            looked_round.add(centre.beds)
            slopes = self._slopes(centre)
            self._repair(self._follow(centre, slopes, radius, replications), slopes, radius, replications)
            if self.best(replications).beds in looked_round and replications == self.trials.all:
                self._try_neighbours(self.best(replications))
            moved = np.abs(np.subtract(self.best(replications).beds, centre.beds))
            centre = self.best(replications)
            if centre.beds in looked_round:
                break
            radius = np.maximum(np.where(moved > radius, radius, radius // 2), NEAR)
        return centre

    def confirmed(self, trial: Trial) -> Trial:
        """The plan after a run on fresh random numbers, with beds added for as long as that undoes it."""
        trials = self.trials
        for _ in range(MAX_CONFIRMATIONS - 1):
            trial = trials.confirm(trial.beds)
            if trial.meets_goals or self.aim.total is not None:
                return trial
            slopes = self._slopes(self._nearest_with_slopes(trial))
            self._repair(trial, slopes, np.full(len(trial.beds), NEAR), trials.all)
            trial = self.best(trials.all)
        return trials.confirm(trial.beds)

    def _nearest_with_slopes(self, trial: Trial) -> Trial:
        """The first plan that was confirmed, so that a repair needs no new slopes."""
        return self.trials.done[self.trials.all][next(iter(self.trials.confirmations), trial.beds)]

    @property
    def _counts_beds(self) -> bool:
        return self.aim.minimise == "beds" and self.aim.total is None

    def _slopes(self, centre: Trial) -> Slopes:
        return self.trials.slopes(centre.beds, both_ways=not self._counts_beds)

    def _cannot_win(self, beds: BedNumbers, replications: int) -> bool:
        best = self.best(replications)
        return self._counts_beds and best.meets_goals and self._size(beds) >= self._size(best.beds)

    def _follow(self, trial: Trial, slopes: Slopes, radius: Array, replications: int) -> Trial:
        """Take a few proposals in turn, each from the result of the last."""
        for _ in range(PROPOSALS_A_ROUND):
            beds = self._propose(trial, slopes, radius, radius)
            if self._cannot_win(beds, replications) and len(self.trials.problem.wards) <= FEW_WARDS:
                beds = self._propose(trial, slopes, radius, radius, LEEWAY)
            if beds in self.trials.done[replications] or self._cannot_win(beds, replications):
                break
            trial = self.trials.of(beds, replications)
        return trial

    def _repair(self, trial: Trial, slopes: Slopes, radius: Array, replications: int) -> None:
        """Add beds to a plan until it meets the goals."""
        for _ in range(MAX_REPAIRS):
            if trial.meets_goals or self.aim.total is not None:
                return
            beds = self._propose(trial, slopes, np.zeros_like(radius), radius)
            if beds == trial.beds or self._cannot_win(beds, replications):
                return
            trial = self.trials.of(beds, replications)

    def _try_neighbours(self, centre: Trial) -> None:
        trials = self.trials
        wards = len(trials.problem.wards)
        if self.aim.total is None and wards * trials.all * trials.visits <= VISITS_FOR_NEIGHBOURS:
            for w in range(wards):
                trials.of(trials.moved(centre.beds, w, -1), trials.all)

    def _propose(self, trial: Trial, slopes: Slopes, down: Array, up: Array, leeway: float = 0) -> BedNumbers:
        problem, beds = self.trials.problem, np.array(trial.beds)
        lowest, highest = (
            np.maximum(beds - down, problem.fewest),
            np.maximum(np.minimum(beds + up, self.most), beds),
        )
        return propose(problem, self.aim, slopes, beds, trial.excess - leeway, lowest, highest)
