"""What can be asked of the exact law of any stay, for one kind of patient or a mix of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.core.errors import InputError, suggest
from sim.core.spec import Array

Targets = float | Mapping[str, float]


class ExitCurves(NamedTuple):
    """By time and exit: the chance of having left there, of leaving there later, and the density."""

    cdf: Array
    sf: Array
    pdf: Array


class StayLaw(ABC):
    """Get one from a model's `law`. Times are days since admission, as numbers or arrays.

    With `exit=`, a function covers only the stays that end there; `given(exit=...)` conditions on it.
    """

    exits: tuple[str, ...]
    spent: float
    """The days that every stay is known to have lasted."""

    @abstractmethod
    def curves(self, days: Any) -> ExitCurves:
        """The distribution of each exit at `days`, with the exits along a last axis."""

    @abstractmethod
    def bed_days(self, days: Any) -> Array:
        """The integral of `sf` from 0 to `days`, with the exits along a last axis."""

    @abstractmethod
    def moment(self, order: int) -> float:
        """The mean of the stay raised to `order`."""

    @abstractmethod
    def exit_shares(self) -> pd.Series:
        """The chance of ending at each exit."""

    @abstractmethod
    def _given_spent(self, spent: float) -> "StayLaw": ...

    @abstractmethod
    def _given_exit(self, exit: str) -> "StayLaw": ...

    def given(self, *, spent: float | None = None, exit: str | None = None) -> "StayLaw":
        """The law of the whole stay, given that it has lasted `spent` days, or that it ends at `exit`."""
        law = self
        if spent is not None and spent > self.spent:
            law = law._given_spent(spent)
        if exit is None:
            return law
        if law.exit_shares().to_numpy() @ self.indicator(exit) == 0:
            raise InputError(f"Nobody in this case mix leaves to '{exit}'.", "Ask about another exit.")
        return law._given_exit(exit)

    def indicator(self, exit: str | None) -> Array:
        """For each exit, 1 if it is `exit` and 0 otherwise. None stands for every exit."""
        if exit is not None and exit not in self.exits:
            raise InputError(f"'{exit}' is not an exit of the model.", suggest(exit, self.exits))
        return np.array([exit in (None, name) for name in self.exits], dtype=float)

    def pdf(self, days: Any, exit: str | None = None) -> Any:
        """The density of leaving then."""
        return self.curves(days).pdf @ self.indicator(exit) * (np.asarray(days) >= self.spent)

    def cdf(self, days: Any, exit: str | None = None) -> Any:
        """The chance of having left by then: compliance with that target."""
        return np.minimum(self.curves(days).cdf @ self.indicator(exit), 1)

    def sf(self, days: Any, exit: str | None = None) -> Any:
        """The chance of leaving later."""
        return np.minimum(self.curves(days).sf @ self.indicator(exit), 1)

    def mean(self) -> float:
        """The mean stay."""
        return self.moment(1)

    def sd(self) -> float:
        """The standard deviation of the stay."""
        return math.sqrt(max(self.moment(2) - self.mean() ** 2, 0))

    def quantile(self, p: Any, near: Any = None) -> Any:
        """The target that a share `p` meets. `near` is a guess, which saves steps."""
        p = np.asarray(p, dtype=float)
        if not np.all((p >= 0) & (p <= 1)):
            raise InputError("A compliance is a share between 0 and 1.", "Give one such as 0.95.")
        inner = np.where((p > 0) & (p < 1), p, 0.5)
        if near is None:
            guess = -(self.mean() - self.spent) * np.log1p(-inner)
        else:
            guess = np.asarray(near) - self.spent
        to_come = np.select([p == 0, p == 1], [0, np.inf], self._days_to_come(inner, guess))
        return (self.spent + to_come)[()]

    def _days_to_come(self, p: Array, days: Array) -> Array:
        """Newton's method on the log odds against log time, where both tails are gentle, within a bracket."""
        low = np.zeros(p.shape)
        high = np.full(p.shape, np.inf)
        for _ in range(200):
            left, still_in, density = (curve.sum(axis=-1) for curve in self.curves(self.spent + days))
            with np.errstate(all="ignore"):
                excess = np.log(left / p) - np.log(still_in / (1 - p))
                step = -excess * left * still_in / (density * days)
                low = np.where(excess < 0, days, low)
                high = np.where(excess > 0, days, high)
                newton = days * np.exp(np.clip(step, -8, 3))
                bisection = np.select([low == 0, high == np.inf], [high / 8, low * 8], np.sqrt(low * high))
            settled = np.abs(step) < 1e-6
            days = np.where(settled | ((low < newton) & (newton < high)), newton, bisection)
            if settled.all():
                break
        return days

    def target_days(self, targets: Targets) -> Array:
        """Each exit's target. That of an exit with none is infinite, and so cannot be missed."""
        if not isinstance(targets, Mapping):
            return np.full(len(self.exits), float(targets))
        for exit in targets:
            self.indicator(exit)
        return np.array([targets.get(exit, np.inf) for exit in self.exits])

    def compliance(self, targets: Targets) -> pd.DataFrame:
        """By exit: its share, and the chances of leaving there within and after its target."""
        days = self.target_days(targets)
        has_target = days < np.inf
        curves = self.curves(np.where(has_target, days, 0))
        share = curves.cdf.diagonal() + curves.sf.diagonal()
        met = np.where(has_target, curves.cdf.diagonal(), share)
        missed = np.where(has_target, curves.sf.diagonal(), 0)
        with np.errstate(invalid="ignore"):
            met_given_exit = met / share
        return pd.DataFrame(
            {"target": days, "share": share, "met": met, "missed": missed, "met_given_exit": met_given_exit},
            index=pd.Index(self.exits, name="exit"),
        )

    def counts(self, targets: Targets, rate: float, days: Any) -> pd.DataFrame:
        """The means of independent Poisson counts, for Poisson arrivals into unlimited beds, empty at day 0.

        Of the arrivals up to each day, `met` and `missed` count all by how they end;
        `met_so_far` and `missed_so_far` count those who have left by that day.
        """
        target, share, met, missed = (
            self.compliance(targets)[["target", "share", "met", "missed"]].to_numpy().T
        )
        days = np.atleast_1d(np.asarray(days, dtype=float))
        times = days[:, None]
        within = np.minimum(times, target)
        bed_days_within = self.bed_days(within).diagonal(axis1=1, axis2=2)
        left_within = share * within - bed_days_within + (times - within) * met
        left = share * times - self.bed_days(days)
        per_arrival = {
            "met": met * times,
            "missed": missed * times,
            "met_so_far": left_within,
            "missed_so_far": left - left_within,
        }
        return pd.DataFrame(
            {name: rate * np.maximum(mean, 0).ravel() for name, mean in per_arrival.items()},
            pd.MultiIndex.from_product([days, self.exits], names=["day", "exit"]),
        )

    def occupancy(self, rate: float, days: Any = np.inf) -> Any:
        """The Poisson mean of the beds in use, `days` after an unlimited ward opened empty."""
        return rate * self.bed_days(days).sum(axis=-1)


def impossible_stay(days: float) -> InputError:
    """The error for a condition that has no chance under the model."""
    return InputError(f"The model cannot have a stay of {days:g} days.", "Check the units.")
