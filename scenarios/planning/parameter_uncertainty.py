"""Carries the uncertainty of fitted inputs into the measures.

Some replications are run again, each with its own draw of every uncertain input and with the same
random numbers. The part of their change that follows the draws is the error that the inputs cause.

A free Coxian's rates are too weakly identified to be drawn. What the data do determine is drawn instead:
the stay's mean, its spread, and the shares of its exits.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from scenarios.planning.replication import Run
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.population import Population
from sim.models.stays.model import StayModel

MAX_REDRAWN = 40
"""The most replications that are run again."""
MAX_CHANGE_OF_POWER = 0.5
# Gauss-Legendre nodes on the quantiles of a stay, crowded towards its tail.
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
QUANTILE_NODES = 1 - ((1 - _NODES) / 2) ** 4
QUANTILE_WEIGHTS = _WEIGHTS * (1 - _NODES) ** 3


@dataclass(frozen=True)
class FittedStay:
    """The features of a fitted stay: the logs of its mean and spread, and the shares of some exits."""

    model: StayModel
    quantiles: Array
    exit_shares: Array
    exits: list[int]
    """The exits whose shares are drawn. They trade patients with the commonest."""
    covariance_root: Array
    determined: Array
    """For each feature, the mean first, whether the data determine it."""

    @classmethod
    def of(cls, model: StayModel, mix: Population | None, exits_matter: bool) -> "FittedStay":
        """The features for patients of this case `mix`."""
        law = model.law(mix)
        shares = law.exit_shares().to_numpy()
        exits = [e for e, share in enumerate(shares) if exits_matter and share > 0 and e != shares.argmax()]

        def pairwise_sums(fitted: StayModel) -> Array:
            own = fitted.law(mix)
            mean = own.mean()
            features = [np.log(mean), np.log(own.moment(2) / mean**2), *own.exit_shares().iloc[exits]]
            return np.add.outer(features, features).ravel()

        # The variance of each sum of two features gives their covariance.
        of_sums = model.intervals(pairwise_sums)["se"].to_numpy().reshape(2 + len(exits), -1) ** 2
        variances = of_sums.diagonal() / 4
        covariance = np.nan_to_num(of_sums - np.add.outer(variances, variances)) / 2
        values, vectors = np.linalg.eigh(covariance)
        root = vectors * np.sqrt(np.maximum(values, 0))
        return cls(model, law.quantile(QUANTILE_NODES), shares, exits, root, np.isfinite(variances))

    def _moment(self, power: float) -> float:
        return float(np.average(self.quantiles**power, weights=QUANTILE_WEIGHTS))

    def _spread(self, power: float) -> float:
        """The second feature, of the stays raised to a power."""
        return float(np.log(self._moment(2 * power) / self._moment(power) ** 2))

    def shifted(self, draw: Array, stays: Array, exits: Array, u: Array) -> tuple[Array, Array]:
        """Stays and exits from the fitted model, as they would be after a standard normal `draw`."""
        of_mean, of_spread, *of_exits = self.covariance_root @ draw
        spread_per_power = (self._spread(1.01) - self._spread(0.99)) / 0.02
        power = 1 + np.clip(of_spread / spread_per_power, -MAX_CHANGE_OF_POWER, MAX_CHANGE_OF_POWER)
        factor = np.exp(of_mean) * self._moment(1) / self._moment(power)
        commonest = int(self.exit_shares.argmax())
        moved = exits.copy()
        given_away = 0.0
        for position, gain in zip(self.exits, of_exits, strict=True):
            if gain < 0:
                moved[(exits == position) & (u < -gain / self.exit_shares[position])] = commonest
            else:
                share = gain / self.exit_shares[commonest]
                moved[(exits == commonest) & (u >= given_away) & (u < given_away + share)] = position
                given_away += share
        return factor * stays**power, moved


def stays_used(run: Run) -> list[tuple[StayModel, Population | None, bool]]:
    """Each use of a fitted stay: its case mix where that is known, and whether its exits change anything."""
    plan = run.plan
    uses = []
    for (g, w), care in plan.cares.items():
        for stay in care.stays():
            if not (stay.model and stay.model.uncertainty):
                continue
            targeted = any(
                target.destination and target.ward == plan.wards[w] for target in run.targets.values()
            )
            leads_on = any(place in plan.wards for place in care.destinations())
            mix = plan.populations[g] if (g, w) in plan.traffic.laws else None
            uses.append((stay.model, mix, care.by_exit() and (targeted or leads_on)))
    return uses


def fitted_stays(runs: Iterable[Run]) -> list[FittedStay]:
    """One for each fitted model, however many wards, classes and what-ifs use it."""
    uses = [use for run in runs for use in stays_used(run)]
    found: list[FittedStay] = []
    for model, mix, _ in uses:
        if all(stay.model != model for stay in found):
            exits_matter = any(matter for other, _, matter in uses if other == model)
            found.append(FittedStay.of(model, mix, exits_matter))
    return found


@dataclass(frozen=True)
class _ShiftedStays:
    """What `draw_patients` calls with the stays and exits that it has drawn from a model."""

    draws: Sequence[tuple[FittedStay, Array]]

    def __call__(
        self, model: StayModel, stays: Array, exits: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        for stay, draw in self.draws:
            if stay.model == model:
                return stay.shifted(draw, stays, exits, rng.random(len(exits)))
        return stays, exits


@dataclass(frozen=True)
class ParameterDraws:
    """The uncertain inputs of a scenario, and their draws in each replication that is run again."""

    stays: Sequence[FittedStay]
    replications: int
    seed: int

    @cached_property
    def design(self) -> Array:
        """By replication and parameter, standard normal in mean and variance.

        The rows come in opposite pairs and are of equal length, and the columns are as near to orthogonal
        as their number allows. So the draws add next to no noise of their own.
        """
        pairs = min(self.replications, MAX_REDRAWN) // 2
        parameters = sum(len(stay.determined) for stay in self.stays)
        rows = Streams(self.seed)("parameters").standard_normal((pairs, parameters))
        for _ in range(50):
            left, _, right = np.linalg.svd(rows, full_matrices=False)
            rows = left @ right
            rows *= np.sqrt(parameters) / np.linalg.norm(rows, axis=1, keepdims=True)
        return np.stack([rows, -rows], axis=1).reshape(-1, parameters)

    def drawn(self, run: Run, replication: int) -> Run:
        """The run with one replication's draw of every input."""
        ends = np.cumsum([len(stay.determined) for stay in self.stays])
        draws = np.split(self.design[replication], ends[:-1])
        return replace(run, adjust=_ShiftedStays(list(zip(self.stays, draws, strict=True))))

    def standard_error(self, changes: Array) -> Array:
        """The standard error that the inputs cause, from a measure's change in each replication.

        Its square is the sum of the squared slopes on the parameters. Only products of different
        replications enter, so the simulation's own noise adds no bias.
        """
        products = self.design @ self.design.T
        np.fill_diagonal(products, 0)
        variance = (
            np.sum((changes @ products) * changes, axis=-1) * self.design.shape[1] / np.sum(products**2)
        )
        return np.asarray(np.sqrt(np.maximum(variance, 0)))

    def lacks_a_mean(self, run: Run) -> bool:
        """Whether a run uses a fitted stay whose mean the data leave open."""
        used = [model for model, _, _ in stays_used(run)]
        return any(not stay.determined[0] and stay.model in used for stay in self.stays)


@dataclass(frozen=True)
class Redrawn:
    """The runner's task of a replication with its own draw of the inputs."""

    run: Run
    draws: ParameterDraws

    def __call__(self, streams: Streams) -> dict[str, Array]:
        return self.draws.drawn(self.run, streams.replication)(streams)
