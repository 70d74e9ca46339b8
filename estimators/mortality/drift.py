"""A summary of the data that a predictor was trained on, and how new data differ from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.mortality.completeness import MONTH, shortfall
from estimators.mortality.history import Feature
from estimators.mortality.trees import rounded_down
from sim.core.disclosure import inner_range, smallest_cell
from sim.core.errors import listing
from sim.core.spec import Array

# All of these are assumed. A difference must also be beyond chance, by CRITICAL_Z standard errors.
MIN_PEOPLE = 100
MOST_UNSEEN = 0.02
"""The share of claims that may be of kinds that training did not have."""
MOST_MISSING = 0.02
"""The share of a year's claims that may be still to come, with kinds weighted by their importance."""
NOTABLE_RATIO = 1.25
SERIOUS_RATIO = 2.0
SERIOUS_IMPORTANCE = 0.05
"""Features whose means differ by the serious ratio may have this much of the importance between them."""
MOST_IMPLAUSIBLE = 0.1
CRITICAL_Z = 4.0


class DataDifference(NamedTuple):
    """One way in which new data differ from training's. With a `serious` one, the risks would be wrong."""

    text: str
    remedy: str
    serious: bool


class ScoredClaims(NamedTuple):
    """The people's inputs `x`; and by kind, their claims in each month back, and how many have any."""

    x: Array
    monthly: pd.DataFrame
    people: pd.Series


def _cap(values: Array) -> float:
    """Five times what is a high value among those who have any."""
    some = np.abs(values[values != 0])
    high = min(float(np.quantile(some, 0.95)), inner_range(some)[1]) if len(some) else 0
    return float(f"{5 * high:.2g}")


def _capped_moments(x: Array, caps: Sequence[float]) -> tuple[Array, Array]:
    """Each column's mean and standard deviation."""
    moments = np.empty((2, len(caps)))
    for j, cap in enumerate(caps):
        capped = np.clip(x[:, j].astype(float), 0, cap)
        moments[:, j] = capped.mean(), capped.std()
    return moments[0], moments[1]


@dataclass(frozen=True)
class TrainingSummary:
    """Totals and means of the people whom a predictor was trained on."""

    people: int
    caps: tuple[float, ...]
    means: tuple[float, ...]
    sds: tuple[float, ...]
    """Of each count and cost, once it is capped, so that a few huge claims do not decide a comparison."""
    ranges: tuple[tuple[float, float], ...]
    """Of each covariate: values that `min_cell` people reach or pass."""
    monthly: dict[str, tuple[int, ...]]
    """For each kind that `min_cell` people have, its claims in each of the last 12 months."""
    share_of_rare_kinds: float

    @classmethod
    def of(cls, claims: ScoredClaims, covariates: int) -> "TrainingSummary":
        """The summary of people whose first inputs are this many covariates."""
        x, monthly, people = claims
        common = people >= smallest_cell()
        ranges = rounded_down(np.array([inner_range(column) for column in x.T[:covariates]]))
        caps = [_cap(column) for column in x.T[covariates:]]
        means, sds = _capped_moments(x[:, covariates:], caps)
        return cls(
            people=len(x),
            caps=tuple(caps),
            means=tuple(means.tolist()),
            sds=tuple(sds.tolist()),
            ranges=tuple((float(f"{low:.3g}"), float(f"{high:.3g}")) for low, high in ranges),
            monthly={kind: tuple(counts.tolist()[:12]) for kind, counts in monthly[common].iterrows()},
            share_of_rare_kinds=round(
                monthly[~common].to_numpy().sum() / max(monthly.to_numpy().sum(), 1), 3
            ),
        )

    def unseen_kinds(self, new: ScoredClaims) -> list[DataDifference]:
        """Kinds of claim that the predictor knows nothing of, and would ignore."""
        counts = new.monthly.sum(axis=1)
        unseen = counts[~counts.index.isin(list(self.monthly)) & (counts > 0)].sort_values(ascending=False)
        if not len(unseen):
            return []
        share = unseen.sum() / counts.sum()
        named = [kind for kind in unseen.index if new.people[kind] >= smallest_cell()]
        which = f" ({listing(named)})" if named else ""
        text = f"{share:.1%} of the claims are of kinds that training did not have{which}, and are ignored."
        remedy = f"Rename them to its kinds ({listing(self.monthly, 12)})."
        return [DataDifference(text, remedy, share > MOST_UNSEEN + 2 * self.share_of_rare_kinds)]

    def late_claims(self, new: ScoredClaims, importance: pd.Series) -> list[DataDifference]:
        """Kinds, of those with some `importance`, whose latest months are short of training's pattern."""
        kinds = [kind for kind in importance.index[importance > 0] if kind in self.monthly]
        if len(new.x) < MIN_PEOPLE or not kinds:
            return []
        expected = pd.DataFrame(self.monthly)[kinds]
        counts = new.monthly.reindex(kinds, fill_value=0).T[:12]
        weights = importance[kinds] / importance[kinds].sum()
        # All kinds together show a delay that is too slight to see in any one.
        comparisons = {f"'{kind}' claims": ([kind], weights[kind]) for kind in kinds} | {
            "claims": (kinds, 1.0)
        }
        found = {}
        missing = {}
        for name, (among, weight) in comparisons.items():
            months = counts[among].sum(axis=1).to_numpy()
            late = shortfall(months, expected[among].sum(axis=1).to_numpy(float))
            if late:
                found[name] = late
                missing[name] = weight * late.missing / (months.sum() + late.missing)
        if not found:
            return []
        name = max(missing, key=missing.__getitem__)
        of_all = missing.pop("claims", 0.0)
        days = round(found[name].months * MONTH)
        text = (
            f"The {days} days before the index date have {found[name].ratio:.0%} of the {name} that "
            "training's pattern would give. Claims that have not arrived yet make the risks too low."
        )
        remedy = f"Move the index date back by {days + round(MONTH)} days, or wait for the claims."
        return [DataDifference(text, remedy, max(of_all, sum(missing.values())) > MOST_MISSING)]

    def shifted_features(
        self, new: ScoredClaims, features: Sequence[Feature], importances: Array
    ) -> list[DataDifference]:
        """Counts and costs whose means are far from training's, as other units or codes would make them."""
        if len(new.x) < MIN_PEOPLE:
            return []
        claims = slice(len(self.ranges), None)
        before = np.array(self.means)
        sd_before = np.array(self.sds)
        now, sd_now = _capped_moments(new.x[:, claims], self.caps)
        # Where few of the new people have a claim, their own spread understates the error.
        se = np.sqrt(sd_before**2 / self.people + np.maximum(sd_before, sd_now) ** 2 / len(new.x))
        factor = np.maximum(now, before) / np.maximum(np.minimum(now, before), 1e-12)
        notable = (np.abs(now - before) > CRITICAL_Z * se) & (factor > NOTABLE_RATIO) & (before > 0)
        shown = [j for j in np.argsort(-importances[claims]) if notable[j] and importances[claims][j] > 0]
        if not shown:
            return []
        ratios = [f"{features[j]} ({now[j] / before[j]:.2g} times)" for j in shown]
        text = f"Some means differ from those of training: {listing(ratios, 3)}."
        remedy = "Check that every file of claims is there, with the same kinds, codes and currency."
        serious = importances[claims][notable & (factor > SERIOUS_RATIO)].sum() > SERIOUS_IMPORTANCE
        return [DataDifference(text, remedy, bool(serious))]

    def implausible_covariates(self, new: ScoredClaims, terms: Sequence[str]) -> list[DataDifference]:
        """Covariates that lie beyond training's range by over half its width."""
        found = []
        for term, (low, high), values in zip(terms, self.ranges, new.x.T, strict=False):
            margin = (high - low) / 2
            share = np.mean((values < low - margin) | (values > high + margin))
            if margin and share:
                text = f"For {share:.1%} of the people, {term} is far outside training's {low:g} to {high:g}."
                remedy = "Check its unit and coding, or leave those people out."
                found.append(DataDifference(text, remedy, bool(share > MOST_IMPLAUSIBLE)))
        return found
