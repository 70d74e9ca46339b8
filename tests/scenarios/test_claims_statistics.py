"""The quantiles and ranks behind the comparison of claims, against NumPy's and SciPy's."""

import numpy as np
import pytest
from scipy import stats

from scenarios.checks.claims_statistics import _quantile, _ranks


@pytest.mark.parametrize("size", [1, 2, 7, 101, 500])
@pytest.mark.parametrize("level", [0.5, 0.99])
def test_a_quantile_is_numpys_and_rests_on_the_people_who_reach_it(size, level):
    values = np.random.default_rng(size).exponential(5, size).round(1)
    person = np.arange(size) // 3
    expected = np.quantile(values, level)
    value, people = _quantile(values, person, level)
    assert value == pytest.approx(expected, rel=1e-12)
    assert people == len(set(person[values >= expected]))


def test_equal_counts_share_the_mean_of_their_ranks():
    counts = np.random.default_rng(1).negative_binomial(1, 0.2, 200)
    assert np.array_equal(_ranks(counts), stats.rankdata(counts))
