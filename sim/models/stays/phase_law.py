"""The exact law of a phase-type stay, from the matrix exponential of its generator."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.models.stays.stay_law import ExitCurves, StayLaw, impossible_stay

# Pairs of a case and a time that are worked out together, which bounds the memory.
CHUNK = 200_000


class Transitions:
    """exp(Qt) for a batch of generators, right in every entry however small.

    Uniformisation over a short step, then squaring: both add only positive numbers, so stiff
    rates and repeated eigenvalues do no harm.
    """

    def __init__(self, flows: Array) -> None:
        cases, phases, places = flows.shape
        self.rate = 2.0 ** np.ceil(np.log2(flows.sum(axis=2).max(axis=1)))[:, None, None]
        self.jump = np.zeros((cases, places, places))
        self.jump[:, :phases] = flows / self.rate
        self.jump += np.eye(places) * (1 - self.jump.sum(axis=2, keepdims=True))
        self.terms = 14 + phases
        self.squares = [self._uniformised(np.eye(places), np.full((1, 1, 1), 0.5))]

    def _uniformised(self, vectors: Array, mean_jumps: Array) -> Array:
        """`vectors` after a Poisson number of jumps, by Horner's rule."""
        total = vectors
        for n in range(self.terms, 0, -1):
            total = vectors + total @ self.jump * (mean_jumps / n)
        return np.asarray(total * np.exp(-mean_jumps))

    def _squared(self, times: int) -> Array:
        """The transition matrix of the short step, squared that many times."""
        while len(self.squares) <= times:
            square = self.squares[-1] @ self.squares[-1]
            # A chance of staying that is near 1 is better known from the chances of leaving.
            diagonal = np.arange(square.shape[1])
            staying = square[:, diagonal, diagonal]
            square[:, diagonal, diagonal] = 0
            square[:, diagonal, diagonal] = np.where(staying > 0.5, 1 - square.sum(axis=2), staying)
            self.squares.append(square)
        return self.squares[times]

    def advance(self, start: Array, days: Array) -> Array:
        """Chances by (case, time, place), from `start` (case, phase) and `days` ([case,] time)."""
        steps, remainder = np.divmod(self.rate * days[..., None], 0.5)
        vectors = np.zeros((len(start), 1, self.jump.shape[1]))
        vectors[:, 0, : start.shape[1]] = start
        vectors = self._uniformised(vectors, remainder)
        bit = 0
        while np.any(steps > 0):
            steps, odd = np.divmod(steps, 2)
            vectors = np.where(odd, vectors @ self._squared(bit), vectors)
            bit += 1
        return vectors

    def survivors(self, start: Array, days: Array, *, each_case: bool) -> Array:
        """Where those still in after `days` (one per case) are. Sums to 1, over each case or over all."""
        for pieces in 4 ** np.arange(6):
            # So long a stay that its chance underflows is covered in pieces.
            chances = start
            for _ in range(pieces):
                chances = self.advance(chances, days[:, None] / pieces)[:, 0, : start.shape[1]]
                total = chances.sum(axis=1 if each_case else None, keepdims=True)
                if total.min(initial=1) < 1e-200:
                    break
                chances = chances / total
            else:
                return chances
        raise impossible_stay(days.max())


@dataclass(frozen=True, eq=False)
class PhaseTypeLaw(StayLaw):
    """A mix of cases, each with its own generator."""

    entry: Array
    """The chance of being each case and in each phase, once `spent` days have passed."""
    flows: Array
    """Each case's rate from each phase to each phase, and then to each exit."""
    exits: tuple[str, ...]
    spent: float = 0.0

    @cached_property
    def transitions(self) -> Transitions:
        return Transitions(self.flows)

    @cached_property
    def _sojourns(self) -> Array:
        """The expected time in each phase from each phase: minus the generator's inverse."""
        phases = self.flows.shape[1]
        total_rates = np.eye(phases) * self.flows.sum(axis=2, keepdims=True)
        return np.linalg.inv(total_rates - self.flows[..., :phases])

    @cached_property
    def _exit_rates(self) -> Array:
        return self.flows[..., self.flows.shape[1] :]

    @cached_property
    def _absorption(self) -> Array:
        """The chance of ending at each exit from each phase."""
        return np.asarray(np.maximum(self._sojourns @ self._exit_rates, 0))

    def _expect(self, days: Any, *values: Array) -> list[Array]:
        """By time and exit: who has left, and then the mean of each value by phase over those still in."""
        times = np.clip(np.ravel(days) - self.spent, 0, 1e15)
        phases = self.entry.shape[1]
        chunks = []
        for chunk in np.array_split(times, 1 + len(times) * len(self.entry) // CHUNK):
            places = self.transitions.advance(self.entry, chunk)
            means = [(places[..., :phases] @ value).sum(axis=0) for value in values]
            chunks.append([places[..., phases:].sum(axis=0), *means])
        shape = (*np.shape(days), len(self.exits))
        return [np.concatenate(parts).reshape(shape) for parts in zip(*chunks, strict=True)]

    def curves(self, days: Any) -> ExitCurves:
        return ExitCurves(*self._expect(days, self._absorption, self._exit_rates))

    def bed_days(self, days: Any) -> Array:
        remaining = self._sojourns @ self._absorption
        already = np.minimum(days, self.spent)[..., None] * self.exit_shares().to_numpy()
        in_all = np.einsum("cp,cpe->e", self.entry, remaining)
        _, later = self._expect(days, remaining)
        return np.asarray(already + in_all - later)

    def moment(self, order: int) -> float:
        total = 0.0
        weights = self.entry[:, None]
        for n in range(order + 1):
            total += math.perm(order, n) * self.spent ** (order - n) * float(weights.sum())
            weights = weights @ self._sojourns
        return total

    def exit_shares(self) -> pd.Series:
        return pd.Series(np.einsum("cp,cpe->e", self.entry, self._absorption), self.exits)

    def case_means(self) -> Array:
        """Each case's mean days to come."""
        return np.asarray(np.einsum("cp,cpq->c", self.entry, self._sojourns) / self.entry.sum(axis=1))

    def _given_spent(self, spent: float) -> StayLaw:
        days = np.full(len(self.entry), spent - self.spent)
        return replace(self, entry=self.transitions.survivors(self.entry, days, each_case=False), spent=spent)

    def _given_exit(self, exit: str) -> StayLaw:
        """Doob's transform: each move is weighted by the chance of that exit from where it leads."""
        chance = self._absorption @ self.indicator(exit)
        weights = np.concatenate([chance, np.tile(self.indicator(exit), (len(chance), 1))], axis=1)
        flows = self.flows * weights[:, None] / np.where(chance > 0, chance, 1)[..., None]
        # Nobody enters a phase that cannot lead there, but its row must still have a way out.
        flows[..., -1] += np.where(chance > 0, 0, self.flows.sum(axis=2))
        entry = self.entry * chance
        return replace(self, entry=entry / entry.sum(), flows=flows)
