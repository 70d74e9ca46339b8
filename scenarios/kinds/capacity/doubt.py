"""Carries the uncertainty of a fitted stay into the answers, by the delta method.

A free Coxian's rates are too weakly identified to be drawn or moved by a whole standard error. What
the data do determine is moved instead: the stay's mean, its spread, and the shares of its exits.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from scenarios.kinds.capacity.tally import Run
from sim.core.spec import Array
from sim.models.population import Population
from sim.models.stays.phase_type import PhaseType


@dataclass(frozen=True)
class Nudge:
    """Turns a stay y from `model` into `factor * y ** power`, and moves some patients to other exits."""

    model: PhaseType
    factor: float = 1
    power: float = 1
    move: tuple[int, int, float] = (0, 0, 0)
    """From which exit, to which, and with what chance."""

    def __call__(
        self, model: PhaseType, stays: Array, exits: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        if model != self.model:
            return stays, exits
        source, target, chance = self.move
        moved = (exits == source) & (rng.random(len(exits)) < chance)
        return self.factor * stays**self.power, np.where(moved, target, exits)


@dataclass(frozen=True)
class Doubt:
    """For each feature of one fitted stay, a nudge up and a nudge down by one standard error."""

    model: PhaseType
    nudges: list[tuple[Nudge, Nudge]]
    root: Array
    """A square root of the features' correlation matrix."""
    determined: Array
    """For each feature, the mean first, whether the data determine it."""

    @classmethod
    def of(cls, model: PhaseType, mix: Population | None, exits_matter: bool) -> "Doubt":
        law = model.law(mix)
        shares = law.exit_shares().to_numpy()
        commonest = int(shares.argmax())
        exits = [e for e in range(len(shares)) if exits_matter and e != commonest and shares[e] > 0]

        def sums(fitted: PhaseType) -> Array:
            own = fitted.law(mix)
            features = [
                np.log(own.mean()),
                np.log(own.moment(2) / own.mean() ** 2),
                *own.exit_shares().iloc[exits],
            ]
            return np.add.outer(features, features).ravel()

        # The variance of each sum of two features gives their covariance.
        of_sums = model.intervals(sums)["se"].to_numpy().reshape(2 + len(exits), -1) ** 2
        variances = of_sums.diagonal() / 4
        se = np.sqrt(np.nan_to_num(variances))
        covariance = np.nan_to_num(of_sums - np.add.outer(variances, variances)) / 2
        values, vectors = np.linalg.eigh(covariance / np.maximum(np.outer(se, se), 1e-300))

        # A power changes the spread. Its effect on the moments is found on a fine grid of quantiles.
        x, w = np.polynomial.legendre.leggauss(40)
        stays, weights = law.quantile(1 - ((1 - x) / 2) ** 4), w * (1 - x) ** 3

        def spread(power: float) -> float:
            return float(
                np.log(np.average(stays ** (2 * power), weights=weights) / (weights @ stays**power) ** 2)
            )

        def powered(side: int) -> Nudge:
            power = 1 + side * min(se[1] * 0.02 / (spread(1.01) - spread(0.99)), 0.5)
            return Nudge(model, (weights @ stays) / (weights @ stays**power), power)

        nudges = [(Nudge(model, np.exp(se[0])), Nudge(model, np.exp(-se[0]))), (powered(1), powered(-1))]
        nudges += [
            (
                Nudge(model, move=(commonest, e, step / shares[commonest])),
                Nudge(model, move=(e, commonest, step / shares[e])),
            )
            for e, step in zip(exits, se[2:], strict=True)
        ]
        return cls(model, nudges, vectors * np.sqrt(np.maximum(values, 0)), np.isfinite(variances))


def fitted_stays(run: Run) -> list[tuple[PhaseType, Population | None, bool]]:
    """Each use of a fitted stay: its case mix where that is known, and whether its exits change anything."""
    plan, uses = run.plan, []
    for (g, w), care in plan.cares.items():
        targeted = any(t.destination and t.ward == plan.wards[w] for t in run.targets.values())
        matter = care.by_exit() and (targeted or any(to in plan.wards for to in care.destinations()))
        mix = plan.populations[g] if (g, w) in plan.traffic.laws else None
        uses += [
            (s.phase_type, mix, matter) for s in care.stays() if s.phase_type and s.phase_type.uncertainty
        ]
    return uses


def doubts(runs: Iterable[Run]) -> list[Doubt]:
    """One for each fitted model, however many wards, classes and what-ifs use it."""
    uses, found = list(itertools.chain.from_iterable(map(fitted_stays, runs))), list[Doubt]()
    for model, mix, _ in uses:
        if all(doubt.model != model for doubt in found):
            found.append(Doubt.of(model, mix, any(matter for other, _, matter in uses if other == model)))
    return found
