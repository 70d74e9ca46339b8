import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn import metrics as reference
from sklearn.linear_model import Lasso, LogisticRegression

from estimators.evaluation.scores import auc
from estimators.evaluation.survival import censoring_weights
from estimators.mortality.funnel import lasso_order
from estimators.mortality.metrics import Predictions


@given(st.integers(0, 10_000))
def test_measures_equal_those_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    risk, weights = rng.integers(1, 10, 200) / 10, rng.uniform(1, 2, 200)
    died, flagged = rng.random(200) < risk, risk >= 0.4
    found = Predictions(risk, died, weights, 0.4).metrics()
    slope = LogisticRegression(C=1e9, tol=1e-9).fit(special.logit(risk)[:, None], died, weights).coef_[0, 0]
    expected = {
        "auc": reference.roc_auc_score(died, risk, sample_weight=weights),
        "brier": reference.brier_score_loss(died, risk, sample_weight=weights),
        "balanced_accuracy": reference.balanced_accuracy_score(died, flagged, sample_weight=weights),
        "sensitivity": reference.recall_score(died, flagged, sample_weight=weights),
        "specificity": reference.recall_score(~died, ~flagged, sample_weight=weights),
        "ppv": reference.precision_score(died, flagged, sample_weight=weights),
        "npv": reference.precision_score(~died, ~flagged, sample_weight=weights),
        "f1": reference.f1_score(died, flagged, sample_weight=weights),
        "calibration_ratio": (weights @ risk) / (weights @ died),
    }
    assert found["estimate"][list(expected)].to_dict() == pytest.approx(expected)
    assert found["estimate"]["calibration_slope"] == pytest.approx(slope, abs=1e-3)
    assert ((found["low"] < found["estimate"]) & (found["estimate"] < found["high"])).all()


def test_a_perfect_sensitivity_keeps_an_interval():
    died = np.arange(40) < 8
    found = Predictions(np.where(np.arange(40) < 20, 0.5, 0.1), died, np.ones(40), 0.2).metrics()
    wilson = stats.binomtest(8, 8).proportion_ci(method="wilson")
    assert list(found.loc["sensitivity", ["low", "high"]]) == pytest.approx(list(wilson))


def test_delong_error_equals_that_from_all_pairs():
    rng = np.random.default_rng(0)
    died = np.arange(60) < 15
    scores = rng.integers(0, 6, 60) + died
    wins = (np.sign(scores[died][:, None] - scores[~died]) + 1) / 2
    area, influence = auc(scores, died, np.ones(60))
    assert area == pytest.approx(wins.mean())
    assert influence @ influence == pytest.approx(wins.mean(axis=1).var() / 15 + wins.mean(axis=0).var() / 45)


def test_intervals_cover_the_values_of_the_whole_population():
    rng = np.random.default_rng(0)

    def sample(size):
        risk = special.expit(rng.normal(-2.5, 1.2, size))
        return Predictions(risk, rng.random(size) < risk, np.ones(size), 0.11).metrics()

    truth = sample(300_000)["estimate"]
    covered = sum((t["low"] <= truth) & (truth <= t["high"]) for t in (sample(1000) for _ in range(300)))
    low, high = stats.binom.interval(1 - 0.01 / len(truth), 300, 0.95)
    assert covered.between(low, high).all(), covered


def test_weights_give_the_kaplan_meier_risk():
    # Deaths at 1, 3 and 5 among 6, 4 and 2 at risk: the one who leaves at 3 was there for that death.
    exit, left = np.array([5, 3, 1, 9, 2, 3]), np.array([0, 1, 0, 0, 1, 0], bool)
    weights = censoring_weights(exit, left)[~left]
    assert np.average(exit[~left] < 9, weights=weights) == pytest.approx(1 - 5 / 6 * 3 / 4 * 1 / 2)


def test_the_lasso_equals_coordinate_descent_and_finds_a_hidden_feature():
    rng = np.random.default_rng(0)
    x = rng.poisson(0.5, (1500, 200)).astype(float)
    # Column 1 says nothing alone. It only takes the noise out of column 0.
    outcome = x[:, 0] + 0.3 * x[:, 2] + rng.normal(size=1500)
    x[:, 0] += x[:, 1]
    exact = Lasso(0.08, tol=1e-9).fit(stats.zscore(x), outcome).coef_
    chosen = lasso_order(sparse.csc_array(x), outcome, 30, 0.08)
    assert list(chosen) == list(np.argsort(-np.abs(exact))[: np.count_nonzero(exact)])
    assert set(lasso_order(sparse.csc_array(x), outcome, 3, 1e-3)) == {0, 1, 2}
