import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import brier_score_loss, roc_auc_score

from estimators import fit_joint, predict_survival, score_survival
from sim import simulate_joint
from sim.models import InputError, JointModel

# a left before the landmark and g enters after it. c and d tie, and f leaves exactly at the horizon.
PEOPLE = pd.DataFrame(
    {
        "id": list("fbadcge"),
        "entry": [0, 0, 0, 0, 0, 2, 0],
        "exit": [5, 2, 1, 3, 3, 9, 4],
        "died": [0, 1, 1, 0, 1, 0, 1],
    }
)
SURVIVAL = pd.Series({"b": 0.2, "c": 0.9, "d": 0.5, "e": 0.6, "f": 0.6})


def test_scores_worked_by_hand():
    # d is lost with e and f still followed, so each of those stands for 3/2 people.
    metrics, calibration = score_survival(SURVIVAL, PEOPLE, landmark=1, horizon=5)
    assert metrics[["at_risk", "deaths", "censored"]].tolist() == [5, 3, 1]
    assert metrics["absolute_error"] == pytest.approx((0.2 + 0.9 + 1.5 * 0.6 + 1.5 * 0.4) / 5)
    assert metrics["squared_error"] == pytest.approx((0.04 + 0.81 + 1.5 * 0.36 + 1.5 * 0.16) / 5)
    assert metrics["auc"] == pytest.approx((1 + 0 + 1.5 / 2) / 3.5)
    observed = 1 - 4 / 5 * 3 / 4 * 1 / 2
    assert [metrics["observed_risk"], calibration["observed"][0]] == pytest.approx([observed, observed])
    assert metrics["calibration_ratio"] == pytest.approx(0.44 / observed)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(1, 6)), max_size=30))
def test_without_censoring_the_scores_are_the_usual_ones(rows):
    fifths, exit = np.transpose([*rows, (1, 1), (2, 6)])
    people = pd.DataFrame({"id": range(len(exit)), "exit": exit, "died": 1})
    metrics = score_survival(pd.Series(fifths / 5), people, landmark=0, horizon=3).metrics
    assert metrics["auc"] == pytest.approx(roc_auc_score(exit > 3, fifths))
    assert metrics["squared_error"] == pytest.approx(brier_score_loss(exit > 3, fifths / 5))


TRUTH = JointModel.parse(
    {
        "marker": {"effects": {"Intercept": 0, "time": 0.1}, "sd": 0.5},
        "random": {"intercept": 0.8, "slope": 0.15},
        "association": {"value": 1.2},
        "baseline": -3.0,
        "schedule": {"follow_up": 6, "every": 1},
    }
)


def test_the_true_model_is_calibrated_and_censoring_does_not_move_its_scores():
    measurements, people = simulate_joint(TRUTH, 20_000, rng=1)
    chance = predict_survival(TRUTH, measurements, people, landmark=2, horizon=5, draws=0).set_index("id")[
        "mean"
    ]
    whole = score_survival(chance, people, landmark=2, horizon=5)
    lapsing = score_survival(
        chance, simulate_joint(TRUTH, 20_000, lapse_rate=0.2, rng=1).people, landmark=2, horizon=5
    )
    assert lapsing.metrics["censored"] > 0.3 * lapsing.metrics["at_risk"]
    names = ["absolute_error", "squared_error", "auc", "observed_risk"]
    assert lapsing.metrics[names].to_numpy() == pytest.approx(whole.metrics[names], abs=0.015)

    def worst(table):
        error = (table["high"] - table["low"]) / 3.92
        return ((table["observed"] - table["predicted"]) / error).abs().max()

    assert (
        worst(lapsing.calibration)
        < 3.5
        < worst(score_survival(chance**1.5, people, landmark=2, horizon=5)[1])
    )


def test_intervals_cover_the_scores_without_censoring_under_competing_risks():
    rng = np.random.default_rng(0)

    def scores(size, lapse_rate):
        rates = np.exp(rng.normal(-1, 1, size))
        times = rng.exponential(size=(3, size)) / [rates, np.full(size, 0.3), np.full(size, lapse_rate)]
        labels = np.array(["dead", "moved", None])[times.argmin(axis=0)]
        people = pd.DataFrame({"id": range(size), "exit": times.min(axis=0), "cause": labels})
        incidence = rates / (rates + 0.3) * -np.expm1(-rates - 0.3)
        return score_survival(pd.Series(1 - incidence), people, landmark=0, horizon=1, cause="dead").metrics

    truth = scores(400_000, 1e-9)
    assert truth["calibration_ratio"] == pytest.approx(1, abs=0.01)
    samples = pd.DataFrame([scores(500, 0.8) for _ in range(300)])
    for name in ("auc", "squared_error"):
        covered = (samples[f"{name}_low"] < truth[name]) & (truth[name] < samples[f"{name}_high"])
        assert stats.binomtest(covered.sum(), 300, 0.95).pvalue > 0.005
        assert samples[f"{name}_se"].mean() == pytest.approx(samples[name].std(), rel=3 / np.sqrt(600))


def test_a_fit_to_few_people_gives_wider_intervals_than_its_estimates_alone():
    measurements, people = simulate_joint(TRUTH, 60, rng=2)
    model = fit_joint(measurements, people, like=TRUTH).model

    def width(model):
        found = predict_survival(model, measurements, people, landmark=4, horizon=5)
        return np.median(np.log(np.log(found["low"]) / np.log(found["high"])))

    assert width(model) > 1.05 * width(model.replace(uncertainty=None))


@pytest.mark.parametrize(
    ("survival", "horizon", "message"),
    [
        (SURVIVAL, 6, "Nobody was followed"),
        (SURVIVAL, 1, "later `horizon`"),
        (SURVIVAL[1:], 5, "row 1: this person has no"),
    ],
)
def test_what_cannot_be_scored_is_refused(survival, horizon, message):
    with pytest.raises(InputError, match=message):
        score_survival(survival, PEOPLE, landmark=1, horizon=horizon)
