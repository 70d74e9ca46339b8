import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sim.models import PhaseType

PATIENTS = pd.DataFrame(index=range(20_000))


def test_three_equal_phases_give_a_gamma():
    days, _ = PhaseType.coxian([0.5, 0.5], [0, 0, 0.5]).draw(PATIENTS, np.random.default_rng(1))
    assert stats.kstest(days, stats.gamma(3, scale=2).cdf).pvalue > 0.001


def test_the_rest_of_a_stay_is_that_of_those_who_stayed_so_long():
    model = PhaseType.from_matrix([1, 0], [[-1, 0.7], [0.1, -0.2]], {"died": [0.3, 0], "home": [0, 0.1]})
    days, exits = model.draw(PATIENTS, np.random.default_rng(1))
    remaining, later_exits = model.draw(PATIENTS, np.random.default_rng(2), spent=2)
    assert stats.ks_2samp(days[days > 2] - 2, remaining).pvalue > 0.001
    assert later_exits.mean() == pytest.approx(exits[days > 2].mean(), abs=0.02)
    # From the first phase: died = 0.3 + 0.7 * (1/2) * died.
    assert np.mean(exits == 0) == pytest.approx(0.3 / 0.65, abs=0.012)
