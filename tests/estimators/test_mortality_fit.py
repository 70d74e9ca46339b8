from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from estimators.mortality import learners, pipeline
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.estimator import compare_mortality, fit_mortality
from estimators.mortality.options import PAPER_SPLIT, StudyPeriod, Training
from sim.core.errors import InputError
from sim.core.streams import Streams


@cache
def cohort(n=6000, effect=1.0, seed=0):
    """Three years. The odds of death in the third rise with visits and with code 0042 in the second."""
    rng = np.random.default_rng(seed)
    visits, marked, male = rng.poisson(2, n), rng.random(n) < 0.1, rng.random(n) < 0.4
    risk = special.expit(-2.3 + effect * (0.5 * (visits - 3) + 1.5 * marked + 0.4 * male))
    died = rng.random(n) < risk
    exit = np.where(died, rng.integers(730, 1095, n), 1095)
    people = pd.DataFrame({"id": np.arange(n), "exit": exit, "died": died, "sex": np.where(male, "M", "F")})
    drugs = np.repeat(np.arange(n), rng.poisson(6, n))
    codes = pd.Series(rng.integers(100, 400, len(drugs))).map("{:04}".format)
    parts = [
        {
            "id": (ids := np.repeat(np.arange(n), visits)),
            "time": rng.integers(365, 730, len(ids)),
            "kind": "visit",
        },
        {"id": np.flatnonzero(marked), "time": 600, "kind": "drug", "code": "0042"},
        {"id": drugs, "time": rng.integers(0, 1095, len(drugs)), "kind": "drug", "code": codes},
        {"id": np.flatnonzero(died), "time": exit[died], "kind": "ambulance"},
    ]
    events = pd.concat(map(pd.DataFrame, parts), ignore_index=True)
    return events.assign(cost=rng.lognormal(3, 1, len(events))), people, risk


def fit(events=None, people=None, **options):
    events, people = cohort()[0] if events is None else events, cohort()[1] if people is None else people
    return fit_mortality(events, people, **{"learner": "logistic", "split": PAPER_SPLIT, "rng": 1} | options)


@pytest.mark.parametrize("learner", ["logistic", "forest", "xgboost"])
@pytest.mark.parametrize("split", [None, PAPER_SPLIT])
def test_each_learner_finds_the_true_risk_of_new_people(learner, split):
    result = fit(
        index_time=730, learner=learner, split=split, folds=None if split else 2, repeats=None if split else 1
    )
    events, people, truth = cohort(seed=1)
    risk = result.predict(events, people[["id", "sex"]])
    assert isinstance(result.metrics["auc"], float)
    assert risk.mean() == pytest.approx(cohort()[2].mean(), rel=0.15)
    assert np.corrcoef(risk, truth)[0, 1] > 0.8
    assert result.importances.index[0].split(":")[0] in ("visit", "drug 0042")
    assert result.importances.sum() == pytest.approx(1)


def test_the_funnel_keeps_the_one_informative_code():
    result = fit(features=6)
    assert {feature.code for feature in result.predictor.inputs.features} == {"", "0042"}
    assert len(result.importances) == result.funnel["after_forest"].iloc[-1] == 6
    assert result.funnel["offered"].iloc[-1] > 2 * result.funnel["after_lasso"].iloc[-1]


def test_odds_ratios_hold_the_truth():
    events, people, _ = cohort(20_000)
    ratios = fit(events.drop(columns="cost"), people).odds_ratios
    for feature, truth in {"sex[M]": 0.4, "drug 0042: count, year 1": 1.5}.items():
        estimate, low, high, per = ratios.loc[feature]
        assert per == 1
        assert abs(np.log(estimate) - truth) < 3 * np.log(high / low) / 3.92 < 0.5


def test_random_deaths_can_be_predicted_only_by_counting_back_from_death():
    events, people, _ = cohort(effect=0)
    anchored = fit(events, people, design="death_anchored", split=(0.4, 0.2, 0.4))
    honest = anchored.prospective.table.loc["auc"]
    assert abs(honest["estimate"] - 0.5) < 3 * honest["se"]
    assert anchored.metrics["auc"] > 0.99
    assert "prospective" in anchored.summary()
    assert anchored.prospective.metrics == fit(events, people, split=(0.4, 0.2, 0.4)).metrics
    with pytest.raises(InputError, match="needs the date of death"):
        anchored.predict(events, people)


def test_test_people_and_later_claims_have_no_part_in_the_predictor():
    events, people, _ = cohort()
    part = StudyCohort.read(events, people, Training(), Streams(1)).part
    assert np.bincount(part) / len(part) == pytest.approx([0.7, 0.2, 0.1], abs=0.002)
    tested_deaths = people["id"][(part == 2) & people["died"]]
    planted = pd.DataFrame({"id": tested_deaths, "time": 700, "kind": "visit", "code": "leak", "cost": 1e6})
    changed = pd.concat([events[events["time"] < 730], planted])
    before, after = (fit(table, index_time=730, learner="xgboost") for table in (events, changed))
    pd.testing.assert_series_equal(before.predict(events, people), after.predict(events, people))
    assert after.metrics != before.metrics


def test_row_order_and_threads_change_nothing():
    events, people, _ = cohort()
    events = events.assign(time=events["time"] - 365)
    people = people.assign(exit=people["exit"] - 365)
    options = {"learners": ["logistic", "xgboost"], "rng": 1}
    one = compare_mortality(events, people, workers=1, **options)
    two = compare_mortality(
        *(t.sample(frac=1, random_state=0) for t in (events, people)), workers=2, **options
    )
    pd.testing.assert_frame_equal(one.table(), two.table())
    trial = one.trials["prospective", 1, 0]
    assert trial.fits["logistic"].metrics == fit(events, people).metrics
    assert trial.agreement(top=100)["shared"].item() == len(trial.importances())


def test_leavers_are_not_survivors_and_do_not_inflate_the_risk():
    events, people, risk = cohort(20_000)
    leaves = np.random.default_rng(0).uniform(730, 1460, len(people))
    left = leaves < people["exit"] - 1
    people = people.assign(exit=np.where(left, leaves, people["exit"]), died=people["died"] & ~left)
    result = fit(events, people, index_time=730)
    assert result.left_out["people who left during the target period"] == left.sum()
    # Counting them as survivors would give 0.75 of the true risk, and only dropping them 1.4.
    assert result.predict(events, people).mean() == pytest.approx(risk.mean(), rel=0.08)
    assert result.metrics["death_rate"] == pytest.approx(risk.mean(), rel=0.08)


def test_who_is_in_a_data_set():
    events, people, _ = cohort()
    odd = pd.DataFrame(
        [(0, 729, 1, "F"), (0, 730, 1, "F"), (0, 1095, 1, "F"), (0, 1094, 0, "F"), (0, 1093, 0, "F"),
         (0, 600, 0, "F"), (365, 1095, 0, "F"), (366, 1095, 0, "F"), (0, 1095, 0, None)],
        columns=["entry", "exit", "died", "sex"],
    ).assign(id=range(-9, 0))  # fmt: skip
    everyone = pd.concat([odd, people.assign(entry=0).astype({"died": int})])
    data = StudyCohort.read(events, everyone, Training(), Streams(1)).data_set(StudyPeriod(), Streams(1))
    assert data.index_time == 730
    assert {r: d for r, d in zip(data.people.rows, data.people.outcome, strict=True) if r < 9} == {
        1: True, 2: False, 3: False, 6: False
    }  # fmt: skip
    late = (events["time"].to_numpy() > people["exit"].to_numpy()[events["id"]]).sum()
    assert list(data.left_out.values()) == [1, 1, 1, 1, 1, late]


def test_scoring_takes_unseen_codes_and_people_without_claims():
    result = fit()
    people = pd.DataFrame(
        {
            "id": list("abcdef"),
            "sex": [*"FFFFF", None],
            "exit": [729, 730, 730, 400, 700, 730],
            "died": [0, 0, 0, 0, 1, 0],
        }
    )
    events = pd.DataFrame(
        {"id": ["b", "c"], "time": 500, "kind": ["drug", "drug"], "code": ["x", "0042"], "cost": 20}
    )
    risk = result.predict(events, people)
    assert list(risk.isna()) == [False] * 3 + [True] * 3
    assert risk["c"] > 2 * risk["b"]
    assert result.predict(events.assign(code=[None, "0042"]), people)["b"] == risk["b"]
    assert result.predict(events[:0], people)["c"] == risk["a"]
    later = result.predict(events.assign(time=1500), people[["id", "sex"]], index_time=1730)
    assert later["c"] == risk["c"]
    with pytest.raises(InputError, match="whose windows the claims cover"):
        result.predict(cohort()[0], cohort()[1][["id", "sex"]], index_time=1400)
    with pytest.raises(InputError, match="no column 'code'"):
        result.predict(events.drop(columns="code"), people)
    with pytest.raises(InputError, match="training saw no sex female"):
        result.predict(events, people.assign(sex="female"))


def test_age_grows_from_entry_to_the_index_date():
    events, people, _ = cohort()
    people = people.assign(age=70 + people["id"] % 20, entry=0)
    result = fit(events, people)
    same = pd.DataFrame({"id": [1, 2], "sex": "F", "age": [80, 90], "entry": [-3652.5, 0]})
    assert "age" in result.importances
    assert result.predict(events[:0], same).nunique() == 1


@pytest.mark.parametrize("classifier", [GaussianNB(), make_pipeline(StandardScaler(), LinearSVC())])
def test_any_classifier_serves_and_is_left_unfitted(classifier):
    result = fit(learner=classifier)
    assert result.metrics["auc"] > 0.6
    assert result.metrics["calibration_ratio"] == pytest.approx(1, abs=0.2)
    assert not hasattr(classifier, "classes_")


@pytest.mark.parametrize("learner", ["logistic", "forest", "xgboost"])
def test_the_random_search_keeps_its_best_candidate(learner):
    search = fit(*cohort(1000)[:2], learner=learner, search=2).search
    assert len(search) == 2
    assert search["validation_auc"][search["chosen"]].item() == search["validation_auc"].max()


def test_only_the_default_covariates_are_used_unless_others_are_named():
    events, people, _ = cohort()
    all_years = events.groupby("id").size().reindex(people["id"], fill_value=0).to_numpy()
    result = fit(people=people.assign(total=all_years, hardship=0))
    assert result.metrics == fit().metrics
    assert "total (not named), hardship (the same for all)" in result.summary()


@pytest.mark.parametrize(
    ("options", "columns", "message"),
    [
        ({"index_time": 300}, {}, r"starts on day -65, before the data do \(day 0\).*365 or later"),
        ({"follow_up": 3, "index_time": 730}, {"entry": -5000}, r"before the data do \(day 0\)"),
        ({"index_time": 800}, {}, "target period ends on day 1165, after the data do"),
        ({"index_time": 1500}, {"exit": lambda p: p["exit"] + 900}, "after the claims do"),
        ({"index_time": 365}, {}, "The 0 deaths in the target period .* too few"),
        ({}, {"died": lambda p: p["id"] < 14}, r"The \d deaths .* too few"),
        ({}, {"status": lambda p: np.where(p["died"], "dead", "alive")}, "'status' gives away"),
        ({}, {"years": lambda p: p["exit"] / 365}, "'years' gives away"),
        ({}, {"died_on": lambda p: p["exit"] * p["died"]}, "'died_on' gives away"),
        ({}, {"aged": lambda p: (75 + p["id"] / 300) * p["died"]}, "'aged' gives away"),
        (
            {},
            {"age": lambda p: 75 + p["id"] % 20, "last_age": lambda p: p["age"] + p["exit"] / 365},
            "'last_age' gives away",
        ),
        ({"covariates": "sex + exit"}, {}, "'exit' is the outcome"),
        ({}, {"x": lambda p: p["id"].where(p["id"] != 3, np.inf)}, "row 3: 'x' is not a number"),
        ({}, {"x": lambda p: p["id"] * 1e20}, "'x' has no value below"),
        ({"covariates": "sx"}, {}, "Did you mean 'sex'"),
        ({"learner": "xgb"}, {}, "Did you mean 'xgboost'"),
        ({"learner": LogisticRegression}, {}, "an instance"),
        ({"shortlist": ["vist"]}, {}, "Did you mean 'visit'"),
        ({"follow_up": 0.5}, {}, "follow_up"),
        ({"split": (0.7, 0.2, 0.2)}, {}, "sum to 1"),
    ],
)
def test_bad_input_gets_a_message(options, columns, message):
    people = cohort()[1].assign(**columns)
    named = " + ".join(people.columns.difference(["id", "entry", "exit", "died"]))
    with pytest.raises(InputError, match=message):
        fit(people=people, **{"covariates": named} | options)


def test_a_level_held_only_by_somebody_who_is_left_out_does_no_harm():
    people = cohort()[1]
    odd = people["id"] == 5
    people = people.assign(sex=people["sex"].mask(odd, "X"), weight=(people["id"] % 7).mask(odd))
    assert fit(people=people, covariates="sex + weight").left_out["people with a missing covariate"] == 1


def test_a_date_of_enrolment_is_not_taken_for_hindsight():
    events, people, _ = cohort()
    entry = -5 * people["id"]
    people = people.assign(entry=entry, joined=entry // 365)
    assert fit(events, people, index_time=730, covariates="joined").metrics["auc"] > 0.6


def test_small_cohorts_are_cross_validated_and_the_predictor_learns_from_everyone(monkeypatch):
    events, people, _ = cohort(3000)
    trained = []
    train = learners.train

    def recording(learner, rows, *others):
        trained.append(rows.outcome.sum())
        return train(learner, rows, *others)

    monkeypatch.setattr(learners, "train", recording)
    result = fit(events, people, split=None)
    deaths = people["died"].sum()
    assert (result.folds, result.repeats) == (5, 3)
    assert list(result.sizes.loc["test"]) == [3000, deaths]
    assert trained[-1] == deaths
    assert max(trained[:-2]) <= 0.8 * deaths + 2
    assert fit(*cohort(25_000)[:2], split=None).folds == 0


def test_the_slopes_of_the_folds_steady_the_spread_of_the_kept_predictors_risks(monkeypatch):
    events, people, _ = cohort(3000)
    new_events, new_people, truth = cohort(seed=1)

    def slope_on_truth(seed):
        kept = fit(events, people, split=None, index_time=730, repeats=1, features=4, rng=seed)
        risk = kept.predict(new_events, new_people[["id", "sex"]])
        assert risk.mean() == pytest.approx(people["died"].mean(), rel=0.1)
        return np.polyfit(special.logit(truth), special.logit(risk), 1)[0]

    with_folds = [slope_on_truth(seed) for seed in range(8)]
    calibrate = pipeline.calibrate
    monkeypatch.setattr(
        pipeline, "calibrate", lambda scores, people, rate, _: calibrate(scores, people, rate)
    )
    alone = [slope_on_truth(seed) for seed in range(8)]
    # A mean of six runs should have about 0.4 of one run's SD.
    assert np.std(with_folds) < 0.7 * np.std(alone)


def test_cross_validation_covers_the_selection_of_features():
    # Were the best of 150 useless kinds chosen on everyone, they would seem to predict.
    events, people, _ = cohort(1500, effect=0)
    events = events[events["kind"] == "drug"].assign(kind=lambda drugs: drugs["code"].astype(int) // 2)
    auc = fit(
        events.drop(columns="code"), people, split=None, index_time=730, features=8, repeats=2
    ).table.loc["auc"]
    assert abs(auc["estimate"] - 0.5) < 2 * auc["se"]
