import sys

import numpy as np
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from estimators.mortality import learners
from estimators.mortality.forest import BinnedFeatures, grow_forest
from estimators.mortality.learners import LabelledRows, boosted_trees
from estimators.mortality.trees import LEAF, rounded_down
from sim.core.disclosure import min_cell
from sim.core.errors import InputError


def rows(size, seed=0):
    rng = np.random.default_rng(seed)
    counts = rng.poisson([0.2, 1, 4], (size, 3))
    x = np.column_stack([counts, counts * rng.lognormal(4, 1, (size, 3)), rng.normal(size=size)])
    log_odds = -2 + 1.5 * (x[:, 0] > 0) + 0.3 * x[:, 1] * x[:, 6] + 0.6 * x[:, 6]
    return LabelledRows(x.astype(np.float32), rng.random(size) < special.expit(log_odds))


def people_in_nodes(trees, x):
    counts = np.zeros(len(trees.feature), int)

    def descend(node, here):
        counts[node] = len(here)
        if trees.feature[node] != LEAF:
            below = here[:, trees.feature[node]] < trees.threshold[node]
            descend(trees.left[node], here[below])
            descend(trees.left[node] + 1, here[~below])

    for root in trees.roots:
        descend(root, x)
    return counts


class EveryRowOnce(np.random.Generator):
    def integers(self, high, size):
        return np.arange(high)


@given(st.integers(0, 10_000))
def test_a_tree_is_that_of_scikit_learn_where_the_bins_lose_nothing(seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 8, (2000, 3)).astype(np.float32)
    outcome = rng.random(2000) < special.expit(x @ [0.4, -0.3, 0.1])
    settings = {"trees": 1, "draws": 2000, "min_leaf": 150, "tried": 3, "max_depth": 3}
    ours, gains = grow_forest(BinnedFeatures.of(x), outcome, EveryRowOnce(np.random.PCG64(0)), **settings)
    theirs = DecisionTreeClassifier(min_samples_leaf=150, max_depth=3).fit(x, outcome)
    np.testing.assert_allclose(ours.total(x), theirs.predict_proba(x)[:, 1], atol=1e-6)
    np.testing.assert_allclose(gains / gains.sum(), theirs.feature_importances_, atol=1e-9)


def test_the_forest_predicts_as_well_as_that_of_scikit_learn():
    training, new = rows(3000), rows(20_000, seed=1)
    settings = {"n_estimators": 100, "max_samples": 0.5, "min_samples_leaf": 15}
    ours = learners.train("forest", training, settings, 0).scorer.score(new.x)
    theirs = RandomForestClassifier(**settings, random_state=0).fit(training.x, training.outcome)
    expected = roc_auc_score(new.outcome, theirs.predict_proba(new.x)[:, 1])
    assert roc_auc_score(new.outcome, ours) == pytest.approx(expected, abs=0.005)


def test_boosted_trees_as_arrays_give_what_xgboost_gives():
    training, new = rows(2000), rows(2000, seed=1)
    parameters = {"objective": "binary:logistic", "base_score": 0.5, "max_depth": 5, "gamma": 1, "nthread": 1}
    booster = xgboost.train(parameters, xgboost.DMatrix(training.x, training.outcome), 30)
    trees, gains = boosted_trees(booster, 7)
    matrix = xgboost.DMatrix(new.x)
    np.testing.assert_allclose(trees.total(new.x), booster.predict(matrix, output_margin=True), atol=1e-4)
    theirs = booster.predict(matrix, pred_contribs=True, approx_contribs=True)[:, :-1]
    np.testing.assert_allclose(trees.contributions(new.x), theirs, atol=1e-4)
    scores = booster.get_score(importance_type="total_gain")
    np.testing.assert_allclose(gains, [scores.get(f"f{j}", 0) for j in range(7)], rtol=1e-4)


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("forest", {"n_estimators": 20, "max_samples": 1, "min_samples_leaf": 1}),
        ("xgboost", {"n_estimators": 20, "max_depth": 12, "subsample": 0.8}),
    ],
)
@pytest.mark.parametrize("people", [5, 20])
def test_no_leaf_rests_on_a_few_people_and_no_threshold_is_an_exact_amount(learner, settings, people):
    training = rows(1500)
    with min_cell(people):
        trees = learners.train(learner, training, settings, 0).scorer.trees
    assert people <= people_in_nodes(trees, training.x).min() < 4 * people
    assert all(np.float32(f"{threshold:.3g}") == threshold for threshold in trees.threshold)


@given(
    st.floats(-(2.0**40), 2.0**40, width=32, allow_subnormal=False).filter(lambda x: x == 0 or abs(x) > 1e-20)
)
def test_rounding_down_keeps_three_digits(value):
    rounded = rounded_down(np.array([value]))[0]
    assert value - 0.0101 * abs(value) <= rounded <= value + 2e-6 * abs(value)
    assert rounded_down(np.array([rounded]))[0] == rounded


def test_xgboost_that_cannot_be_loaded_gets_one_message(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(InputError, match=r'brew install libomp.*learner="forest"'):
        learners.name_of("xgboost")
    assert learners.name_of("forest") == "forest"
