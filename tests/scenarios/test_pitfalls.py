import numpy as np
import pandas as pd
import pytest

import scenarios
from scenarios.kinds.prediction.simulated import yearly_counts
from sim.core.errors import InputError
from sim.models.claims.cohort import YEAR

PREDICTING = "Predicting from yearly counts"


def test_yearly_counts_by_hand():
    people = pd.DataFrame({"id": [7, 3, 5], "exit": np.array([2.5, 0.5, 1.2]) * YEAR, "died": [1, 1, 0]})
    events = pd.DataFrame({"id": [7, 3, 7, 7, 7, 5], "time": np.array([1, 0.2, 0, 1.5, 2.2, 1.1]) * YEAR})
    measurements, kept = yearly_counts(events, people)
    assert measurements.to_numpy().tolist() == [[7, 0, 2], [7, 1, 1], [5, 0, 0]]
    assert list(kept["exit"]) == pytest.approx([1.5, 0.2])


def prediction(**changes):
    return scenarios.load(scenarios.load("method-pitfalls").experiments[PREDICTING].base, changes)


@pytest.mark.parametrize("predictor", ["joint", "true_model"])
def test_a_prediction_does_not_see_past_the_landmark(predictor):
    scenario = prediction(**{"fit.predictor": predictor, "cohort.people": 400})
    tables = scenarios.simulate(scenario)
    past = tables | {"new_events": tables["new_events"].query(f"time < {scenario.landmark * YEAR}")}
    found = scenario.estimate(tables, None)
    assert found.loc["AUC", "estimate"] > 0.5
    np.testing.assert_allclose(scenario.estimate(past, None), found)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"horizon": 4}, "later than"),
        ({"count.kind": "emergancy"}, "Did you mean"),
        ({"model.death": {}}, "nobody"),
    ],
)
def test_bad_predictions(changes, message):
    with pytest.raises(InputError, match=message):
        prediction(**changes)


@pytest.mark.slow
def test_the_preset_passes_and_shows_each_pitfall():
    outcome = scenarios.run("method-pitfalls")
    assert outcome.passed
    bias = outcome.results.query("measure == 'relative_bias'")
    for method, estimand, sign in (
        ("waits only", "rate.low", 1),
        ("no frailty", "rate.high", 1),
        ("dates as exact", "rate.high", -1),
    ):
        mine = bias[(bias["method"] == method) & (bias["estimand"] == estimand)]
        assert (sign * mine["estimate"]).max() > 0.1
    auc = outcome.results.query("measure == 'mean' and estimand == 'AUC'").set_index("method")["estimate"]
    assert auc["age alone"] < auc["joint model"] < auc["true model"]
