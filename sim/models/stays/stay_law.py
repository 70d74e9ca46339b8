"""The exact laws of a phase-type stay, for one kind of patient or a mix of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from sim.core.errors import InputError, suggest
from sim.core.spec import Array

Targets = float | Mapping[str, float]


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
        self.ladder = [self._short(np.eye(places), np.full((1, 1, 1), 0.5))]

    def _short(self, vectors: Array, mean_jumps: Array) -> Array:
        total = vectors
        for n in range(self.terms, 0, -1):
            total = vectors + total @ self.jump * (mean_jumps / n)
        return np.asarray(total * np.exp(-mean_jumps))

    def _rung(self, level: int) -> Array:
        while len(self.ladder) <= level:
            square = self.ladder[-1] @ self.ladder[-1]
            # A chance of staying that is near 1 is better known from the chances of leaving.
            diagonal = np.arange(square.shape[1])
            staying = square[:, diagonal, diagonal]
            square[:, diagonal, diagonal] = 0
            square[:, diagonal, diagonal] = np.where(staying > 0.5, 1 - square.sum(axis=2), staying)
            self.ladder.append(square)
        return self.ladder[level]

    def advance(self, start: Array, days: Array) -> Array:
        """Chances by (case, time, place), from `start` (case, phase) and `days` ([case,] time)."""
        steps, remainder = np.divmod(self.rate * days[..., None], 0.5)
        vectors = np.zeros((len(start), 1, self.jump.shape[1]))
        vectors[:, 0, : start.shape[1]] = start
        vectors, level = self._short(vectors, remainder), 0
        while np.any(steps > 0):
            steps, odd = np.divmod(steps, 2)
            vectors, level = np.where(odd, vectors @ self._rung(level), vectors), level + 1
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
        raise InputError(f"The model cannot have a stay of {days.max():g} days. Check the units.")


@dataclass(frozen=True, eq=False)
class StayLaw:
    """Get one from `PhaseType.law`. Times are days since admission, as numbers or arrays.

    With `exit=`, a function covers only the stays that end there; `given(exit=...)` conditions on it.
    """

    entry: Array
    """The chance of being each case and starting in each phase."""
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
        return np.linalg.inv(
            np.eye(phases) * self.flows.sum(axis=2, keepdims=True) - self.flows[..., :phases]
        )

    def _chosen(self, exit: str | None) -> Array:
        if exit is not None and exit not in self.exits:
            raise InputError(f"'{exit}' is not an exit of the model. {suggest(exit, self.exits)}")
        return np.array([exit in (None, name) for name in self.exits], dtype=float)

    @cached_property
    def _leaving(self) -> Array:
        return self.flows[..., self.flows.shape[1] :]

    @cached_property
    def _fates(self) -> Array:
        """The chance of ending at each exit from each phase."""
        return np.asarray(np.maximum(self._sojourns @ self._leaving, 0))

    def _at(self, days: Any, *values: Array) -> list[Array]:
        """By time and exit: who has left, and then the mean of each value by phase over those still in."""
        times = np.clip(np.ravel(days) - self.spent, 0, 1e15)
        phases, parts = self.entry.shape[1], []
        for chunk in np.array_split(times, 1 + len(times) * len(self.entry) // 200_000):
            where = self.transitions.advance(self.entry, chunk)
            parts.append(
                [where[..., phases:].sum(axis=0), *((where[..., :phases] @ v).sum(axis=0) for v in values)]
            )
        return [
            np.concatenate(part).reshape(*np.shape(days), len(self.exits))
            for part in zip(*parts, strict=True)
        ]

    def pdf(self, days: Any, exit: str | None = None) -> Any:
        return self._at(days, self._leaving)[1] @ self._chosen(exit) * (np.asarray(days) >= self.spent)

    def cdf(self, days: Any, exit: str | None = None) -> Any:
        """The chance of having left by then: compliance with that target."""
        return np.minimum(self._at(days)[0] @ self._chosen(exit), 1)

    def sf(self, days: Any, exit: str | None = None) -> Any:
        """The chance of leaving later."""
        return np.minimum(self._at(days, self._fates)[1] @ self._chosen(exit), 1)

    def quantile(self, p: Any, near: Any = None) -> Any:
        """The target that a share `p` meets. `near` is a guess, which saves steps."""
        p = np.asarray(p, dtype=float)
        if not np.all((p >= 0) & (p <= 1)):
            raise InputError("A compliance is a share between 0 and 1, such as 0.95.")
        inner, ahead = np.where((p > 0) & (p < 1), p, 0.5), replace(self, spent=0) if self.spent else self
        days = -ahead.mean() * np.log1p(-inner) if near is None else np.asarray(near) - self.spent
        low, high = np.zeros(p.shape), np.full(p.shape, np.inf)
        for _ in range(200):
            # Newton's method on the log odds against log time, where both tails are gentle.
            left, still_in, density = (
                part.sum(axis=-1) for part in ahead._at(days, self._fates, self._leaving)
            )
            with np.errstate(all="ignore"):
                excess = np.log(left / inner) - np.log(still_in / (1 - inner))
                step = -excess * left * still_in / (density * days)
                low, high = np.where(excess < 0, days, low), np.where(excess > 0, days, high)
                newton = days * np.exp(np.clip(step, -8, 3))
                halfway = np.where(low == 0, high / 8, np.where(high == np.inf, low * 8, np.sqrt(low * high)))
            days = np.where((low < newton) & (newton < high) | (np.abs(step) < 1e-6), newton, halfway)
            if np.all(np.abs(step) < 1e-6):
                break
        return (self.spent + np.where(p == 0, 0, np.where(p == 1, np.inf, days)))[()]

    def moment(self, order: int) -> float:
        """The mean of the stay raised to `order`."""
        total, weights = 0.0, self.entry[:, None]
        for n in range(order + 1):
            total += math.perm(order, n) * self.spent ** (order - n) * float(weights.sum())
            weights = weights @ self._sojourns
        return total

    def mean(self) -> float:
        return self.moment(1)

    def sd(self) -> float:
        return math.sqrt(self.moment(2) - self.mean() ** 2)

    def exit_shares(self) -> pd.Series:
        """The chance of ending at each exit."""
        return pd.Series(np.einsum("cp,cpe->e", self.entry, self._fates), self.exits)

    def given(self, *, spent: float | None = None, exit: str | None = None) -> "StayLaw":
        """The law of the whole stay, given that it has lasted `spent` days, or that it ends at `exit`."""
        law = self
        if spent is not None and spent > self.spent:
            days = np.full(len(self.entry), spent - self.spent)
            law = replace(
                self, entry=self.transitions.survivors(self.entry, days, each_case=False), spent=spent
            )
        if exit is None:
            return law
        fate = self._fates @ self._chosen(exit)
        if (share := np.sum(law.entry * fate)) == 0:
            raise InputError(f"Nobody in this case mix leaves to '{exit}', so there is no such law.")
        # Doob's transform: each move is weighted by the chance of that exit from where it leads.
        weights = np.concatenate([fate, np.tile(self._chosen(exit), (len(fate), 1))], axis=1)
        flows = self.flows * weights[:, None] / np.where(fate > 0, fate, 1)[..., None]
        # Nobody enters a phase that cannot lead there, but its row must still have a way out.
        flows[..., -1] += np.where(fate > 0, 0, self.flows.sum(axis=2))
        return replace(law, entry=law.entry * fate / share, flows=flows)

    def _targets(self, targets: Targets) -> Array:
        """Each exit's target; an exit with none cannot be missed."""
        if not isinstance(targets, Mapping):
            return np.full(len(self.exits), float(targets))
        for exit in targets:
            self._chosen(exit)
        return np.array([targets.get(exit, np.inf) for exit in self.exits])

    def compliance(self, targets: Targets) -> pd.DataFrame:
        """By exit: its share, and the chances of leaving there within and after its target."""
        days = self._targets(targets)
        met, missed = (part.diagonal() for part in self._at(np.where(days < np.inf, days, 0), self._fates))
        met, missed = np.where(days < np.inf, [met, missed], [met + missed, 0 * met])
        with np.errstate(invalid="ignore"):
            columns = {
                "share": met + missed,
                "met": met,
                "missed": missed,
                "met_given_exit": met / (met + missed),
            }
        return pd.DataFrame({"target": days, **columns}, index=pd.Index(self.exits, name="exit"))

    def counts(self, targets: Targets, rate: float, days: Any) -> pd.DataFrame:
        """The means of independent Poisson counts, for Poisson arrivals into unlimited beds, empty at day 0.

        Of the arrivals up to each day, `met` and `missed` count all by how they end;
        `met_so_far` and `missed_so_far` count those who have left by that day.
        """
        table, times = self.compliance(targets), np.atleast_1d(np.asarray(days, dtype=float))[:, None]
        share, met, exits = table["share"].to_numpy(), table["met"].to_numpy(), np.arange(len(table))
        within = np.minimum(times, table["target"].to_numpy())
        left_within = share * within - self._bed_days(within)[:, exits, exits] + (times - within) * met
        left = share * times - self._bed_days(times[:, 0])
        columns = {"met": met * times, "missed": table["missed"].to_numpy() * times}
        columns |= {"met_so_far": left_within, "missed_so_far": left - left_within}
        index = pd.MultiIndex.from_product([times[:, 0], self.exits], names=["day", "exit"])
        return pd.DataFrame(
            {name: rate * np.maximum(mean, 0).ravel() for name, mean in columns.items()}, index
        )

    def _bed_days(self, days: Any) -> Array:
        """By exit, the integral of `sf` up to `days`."""
        remaining = self._sojourns @ self._fates
        early = np.minimum(days, self.spent)[..., None] * self.exit_shares().to_numpy()
        return np.asarray(
            early + np.einsum("cp,cpe->e", self.entry, remaining) - self._at(days, remaining)[1]
        )

    def occupancy(self, rate: float, days: Any = np.inf) -> Any:
        """The Poisson mean of the beds in use, `days` after an unlimited ward opened empty."""
        return rate * self._bed_days(days).sum(axis=-1)
