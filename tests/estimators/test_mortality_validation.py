import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from sklearn.metrics import roc_auc_score

from estimators.mortality.metrics import Predictions
from estimators.mortality.validation import Validator, net_benefit, top_risks


@given(st.integers(0, 10_000))
def test_net_benefit_equals_its_definition(seed):
    rng = np.random.default_rng(seed)
    risk, weights = rng.integers(1, 10, 100) / 10, rng.uniform(1, 2, 100)
    outcome = rng.random(100) < risk
    thresholds = np.array([0.05, 0.3, 0.55, 0.95])
    expected = [
        np.average((risk >= t) * np.where(outcome, 1, -t / (1 - t)), weights=weights) for t in thresholds
    ]
    assert net_benefit(Predictions(risk, outcome, weights, 0.5), thresholds) == pytest.approx(
        expected, abs=1e-12
    )


def test_the_highest_risks_worked_by_hand():
    outcome = np.isin(np.arange(1000), [0, 1, 9, 10, 49, 99, 100, 500])
    top = top_risks(Predictions(np.linspace(0.9, 0.01, 1000), outcome, np.ones(1000), 0.5))
    assert list(top["people"]) == [10, 50, 100]
    assert list(top["found"]) == pytest.approx([3 / 8, 5 / 8, 6 / 8])
    assert list(top["observed"]) == pytest.approx([0.3, 0.1, 0.06])


def people_and_risks(size=20_000):
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"age": rng.uniform(65, 95, size), "sex": rng.choice(["F", "M"], size)})
    by_age_and_sex = -2.5 + 0.08 * (people["age"] - 80) + 0.4 * (people["sex"] == "M")
    risk = special.expit(by_age_and_sex + rng.normal(size=size)).to_numpy()
    return people, by_age_and_sex, risk, rng.random(size) < risk


def validation(people, risk, outcome):
    weights = np.ones(len(risk))
    return Validator(people, outcome, weights)([Predictions(risk, outcome, weights, 0.1)])


def test_the_gain_is_over_the_best_that_age_and_sex_can_do():
    people, by_age_and_sex, risk, outcome = people_and_risks()
    gain = validation(people, risk, outcome).gain.loc["auc"]
    assert gain["age_and_sex"] == pytest.approx(roc_auc_score(outcome, by_age_and_sex), abs=0.002)
    assert gain["age_and_sex"] + gain["estimate"] == pytest.approx(roc_auc_score(outcome, risk))
    assert gain["low"] > 0
    assert validation(people[[]], risk, outcome).gain.empty


def test_a_group_whose_risks_are_wrong_stands_out():
    people, _, risk, outcome = people_and_risks()
    poor = np.arange(len(people)) % 4 == 0
    groups = validation(people.assign(poor=poor), np.where(poor, risk / 2, risk), outcome).subgroups
    assert list(groups.loc["age"].index) == ["under 70", "70 to 80", "80 to 90", "90 and over"]
    assert groups.loc["age", "people"].sum() == len(people)
    assert groups.loc[("poor", "1"), "ratio_low"] < 0.5 < groups.loc[("poor", "1"), "ratio_high"] < 0.6
    assert groups.loc[("poor", "0"), "auc"] == pytest.approx(roc_auc_score(outcome[~poor], risk[~poor]))


def test_small_groups_are_pooled_and_a_few_cases_are_not_shown():
    people, _, risk, outcome = people_and_risks(300)
    town = np.repeat(["a", "b", "c", "d"], [3, 4, 12, 281])
    outcome[:19] = np.arange(19) == 10
    found = validation(people.assign(town=town), risk, outcome)
    towns = found.subgroups.loc["town"]
    assert towns["people"].to_dict() == {"c": 12, "d": 281, "(other)": 7}
    assert list(towns["observed"].notna()) == [False, True, False]
    assert list(found.top_risks.index) == [0.05, 0.1]
    assert found.decision_curve["people"].min() >= 5
