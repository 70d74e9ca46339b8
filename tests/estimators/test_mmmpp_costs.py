import numpy as np
import pandas as pd
import pytest

from estimators.mmmpp.costs import _pooled_family


def share_left_out(draw, count, samples=200):
    rng = np.random.default_rng(1)
    families = [_pooled_family(pd.Series(draw(rng, count)), np.zeros(count)) for _ in range(samples)]
    return np.mean([family is None for family in families])


@pytest.mark.parametrize(("sigma", "count"), [(1, 50), (1.5, 500), (2, 5000)])
def test_lognormal_costs_are_not_left_out_for_missing_their_total_by_chance(sigma, count):
    # Within 5% alone, a third to a half of these samples would be.
    assert share_left_out(lambda rng, n: rng.lognormal(4, sigma, n), count) < 0.05


def test_costs_with_a_few_far_dearer_claims_are_left_out():
    def draw(rng, n):
        return rng.lognormal(4, 1, n) * np.where(rng.random(n) < 0.02, 100, 1)

    assert share_left_out(draw, 500) > 0.95
