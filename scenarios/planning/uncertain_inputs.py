"""The inputs whose error is known, and how each is changed by a draw of that error.

A free Coxian's rates are too weakly identified to be drawn. What the data do determine is drawn instead:
the stay's mean, its spread, and the shares of its exits.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from scenarios.planning.replication import Run
from scenarios.planning.variant import Variant
from sim.core.keys import KeyPath
from sim.core.spec import Array
from sim.models.population import Population
from sim.models.stays.durations import Duration
from sim.models.stays.model import StayModel
from sim.models.wards.care import Care
from sim.models.wards.network import Network, Pathway

SMALLEST_SAMPLE = 30
"""An empirical law with this many lengths is taken for a sample, whose mean has an error."""
FITTED_SCALES = ("rate", "stay_scale", "scale")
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
        root = _square_root(covariance)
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
class ShiftedStays:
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
class UncertainScales:
    """Rates and laws of stay that are drawn as multiples of themselves."""

    paths: list[KeyPath]
    covariance_root: Array
    """Of the logarithms of the multiples."""

    @classmethod
    def of(cls, variant: Variant, fitted: Network | None) -> "UncertainScales":
        """Those that a fitted network knows the error of, rates that were counted, and samples of stays."""
        paths: list[KeyPath] = []
        errors = []
        for name, source in variant.arrivals.items():
            if source.counted_days and source.rate:
                paths.append(("arrivals", name, "rate"))
                errors.append(math.sqrt((2 * source.group_size - 1) / (source.rate * source.counted_days)))
        for path, lengths in _samples_of_stays(variant):
            paths.append(path)
            errors.append(np.std(lengths, ddof=1) / np.mean(lengths) / math.sqrt(len(lengths)))
        fitted_paths, fitted_root = _fitted_scales(fitted) if fitted else ([], np.zeros((0, 0)))
        root = linalg.block_diag(np.diag(errors), fitted_root)
        return cls(paths + fitted_paths, root)

    def applied(self, network: Pathway, draw: Array) -> Pathway:
        """The network after a standard normal `draw`."""
        for path, factor in zip(self.paths, np.exp(self.covariance_root @ draw), strict=True):
            network = _scaled(network, path, float(factor))
        return network


def _samples_of_stays(variant: Variant) -> Iterator[tuple[KeyPath, tuple[float, ...]]]:
    for name, ward in variant.wards.items():
        cares: dict[KeyPath, Care] = {("wards", name): ward}
        cares |= {("wards", name, "classes", group): care for group, care in ward.classes.items()}
        for path, care in cares.items():
            lengths = care.stay.empirical if care.stay else None
            if lengths and len(lengths) >= SMALLEST_SAMPLE and any(lengths):
                yield (*path, "stay"), lengths


def _fitted_scales(fitted: Network) -> tuple[list[KeyPath], Array]:
    if fitted.uncertainty is None:
        return [], np.zeros((0, 0))
    slots, values, names = fitted.slots(), fitted.parameters(), fitted.uncertainty.names
    kept = [i for i, name in enumerate(names) if slots[name].path[-1] in FITTED_SCALES and values[name] > 0]
    sizes = np.array([values[names[i]] for i in kept])
    covariance = np.reshape(fitted.uncertainty.covariance, (len(names), len(names)))[np.ix_(kept, kept)]
    paths = [tuple(map(str, slots[names[i]].path)) for i in kept]
    return paths, _square_root(covariance / np.outer(sizes, sizes))


def _scaled(holder: Any, path: KeyPath, factor: float) -> Any:
    """A copy with the number or law at `path` multiplied. A what-if may have removed it."""
    if holder is None:
        return None
    if not path:
        return holder.scaled(factor) if isinstance(holder, Duration) else holder * factor
    key, *rest = path
    if isinstance(holder, dict):
        return holder | {key: _scaled(holder[key], tuple(rest), factor)} if key in holder else holder
    return holder.model_copy(update={key: _scaled(getattr(holder, key), tuple(rest), factor)})


def _square_root(covariance: Array) -> Array:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)))
