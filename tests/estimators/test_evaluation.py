import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from estimators.evaluation.calibration import calibration_ratio
from estimators.evaluation.scores import weighted_mean
from estimators.evaluation.survival import (
    censoring_weights,
    cumulative_incidence,
    kaplan_meier,
    with_estimated_weights,
)

follow_up = st.lists(st.tuples(st.integers(1, 6), st.integers(-1, 1)), max_size=30).map(
    lambda rows: np.transpose([*rows, (2, 0), (9, -1)])
)


@given(follow_up)
def test_kaplan_meier_and_greenwood_equal_scipys(rows):
    exit, died = rows[0], rows[1] >= 0
    curve = stats.ecdf(stats.CensoredData.right_censored(exit, ~died)).cdf
    risk, se = kaplan_meier(exit, died, np.array([0, 2, 5]))
    assert risk == pytest.approx(curve.evaluate([0, 2, 5]))
    limits = curve.confidence_interval(2 * stats.norm.cdf(0.01) - 1)
    assert 0.01 * se[1:] == pytest.approx(limits.high.evaluate([2, 5]) - risk[1:])


@given(follow_up)
def test_weighted_shares_are_the_cumulative_incidences(rows):
    exit, cause = rows
    weights = censoring_weights(exit, (cause < 0) & (exit < 5))
    shares = [np.average((cause == c) & (exit <= 5), weights=weights) for c in (0, 1)]
    assert cumulative_incidence(exit, cause, np.array([5]), causes=2)[0][0] == pytest.approx(shares)


def test_late_entrants_are_at_risk_only_from_their_entry():
    risk, _ = kaplan_meier(np.array([1, 3, 3, 4]), np.array([1, 1, 0, 0]), [1, 3], np.array([0, 0, 2, 2]))
    assert risk == pytest.approx([1 / 2, 1 - 1 / 2 * 2 / 3])


def test_allowing_for_estimated_weights_gives_greenwoods_error():
    rng = np.random.default_rng(0)
    death, leaving = rng.exponential(size=(2, 5000))
    exit, died = np.minimum(death, leaving), death < leaving
    lost = ~died & (exit < 1.5)
    risk = weighted_mean(died & (exit <= 1.5), censoring_weights(exit, lost))
    greenwood = kaplan_meier(exit, died, 1.5)[1]
    assert np.linalg.norm(with_estimated_weights(risk.influence, exit, lost)) == pytest.approx(
        greenwood, 0.01
    )
    assert risk.se > 1.1 * greenwood


def test_the_calibration_ratio_is_predicted_over_observed():
    predicted, observed = (weighted_mean(np.array(x), np.ones(2)) for x in ([0.9, 0.7], [1, 0]))
    assert calibration_ratio(predicted, observed).estimate == pytest.approx(1.6)
