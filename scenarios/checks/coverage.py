"""One check on the coverage of all of a method's estimands together.

The share of all intervals that cover is tested as a binomial share of fewer, independent intervals: their
number divided by a design effect, as for a cluster sample (Korn and Graubard 1998).
A replication is a cluster.
"""

import numpy as np
import pandas as pd
from scipy import special

from scenarios.checks.check import Check
from sim.core.spec import Array

MOST_CORRELATED = 300
"""With more estimands than this, their mean correlation is taken from a sample of them."""


def correlation_of_misses(correlation: Array, level: float) -> Array:
    """The correlation between two intervals' missing the truth, if their estimates are bivariate normal."""
    miss = 1 - level
    z = special.ndtri(1 - miss / 2)
    with np.errstate(divide="ignore"):
        slope = np.sqrt((1 - correlation) / (1 + correlation))
        both_miss = 2 * miss - 4 * (special.owens_t(z, slope) + special.owens_t(z, 1 / slope))
    return np.asarray((both_miss - miss**2) / (miss * level))


def _design_effect_from_estimates(estimates: pd.DataFrame, level: float) -> float:
    """What the estimates' correlations imply. This is known well, even if few intervals miss."""
    sample = estimates
    if len(estimates.columns) > MOST_CORRELATED:
        sample = estimates.sample(MOST_CORRELATED, axis="columns", random_state=0)
    present = sample.notna().to_numpy(float)
    pairs = present.T @ present
    np.fill_diagonal(pairs, 0)
    if not pairs.any():
        return 1
    # From ranks, so that a wild estimate does not decide it. One that cannot be measured is taken to be 1.
    of_ranks = sample.corr(method="spearman").fillna(1).to_numpy()
    correlation = np.clip(2 * np.sin(np.pi * of_ranks / 6), -1, 1)
    mean_correlation = np.average(correlation_of_misses(correlation, level), weights=pairs)
    intervals = estimates.count(axis=1)
    cluster_size = (intervals**2).sum() / intervals.sum()
    return float(1 + (cluster_size - 1) * mean_correlation)


def _design_effect_from_misses(covered: pd.DataFrame) -> float:
    """What is seen between replications. This also finds misses that go together for other reasons."""
    hits = covered.sum(axis=1)
    intervals = covered.count(axis=1)
    share = hits.sum() / intervals.sum()
    if share in (0, 1):
        return 1
    return float(np.sum((hits - share * intervals) ** 2) / (intervals.sum() * share * (1 - share)))


def pooled_coverage(name: str, estimates: pd.DataFrame, level: float = 0.95, tolerance: float = 0) -> Check:
    """Whether the intervals, taken together, cover the truth as often as they claim.

    name: what the check is called.
    estimates: one method's rows, with `replication`, `estimand`, `truth`, `estimate`, `low` and `high`.
    level: the coverage that the intervals claim.
    tolerance: how far from that a right method's average coverage may be.
    """
    rows = estimates.dropna(subset=["truth", "estimate", "low", "high"])
    if rows.empty:
        return Check.share(name, 0, 0, level)
    rows = rows.assign(covered=rows["truth"].between(rows["low"], rows["high"]).astype(float))
    wide = rows.pivot(index="replication", columns="estimand", values=["estimate", "covered"])
    design_effect = max(
        1, _design_effect_from_estimates(wide["estimate"], level), _design_effect_from_misses(wide["covered"])
    )
    independent = max(1, round(len(rows) / design_effect))
    return Check.clustered_share(name, rows["covered"].mean(), independent, level, tolerance=tolerance)
