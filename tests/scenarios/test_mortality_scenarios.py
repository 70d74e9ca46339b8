import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import scenarios
from estimators.mortality import pipeline
from estimators.mortality.cohort import StudyCohort
from estimators.mortality.metrics import Predictions
from run_scenario import main
from scenarios.checks import mortality, mortality_truth
from scenarios.checks.check import judge
from sim.core.errors import InputError

NULL = {
    "kind": "mortality",
    "years": 1,
    "hidden_states": False,
    "further_test_people": 6000,
    "fit": {"learner": "logistic"},
    "model": {
        "states": ["alive"],
        "initial": [1],
        "per": 365,
        "rates": "kind",
        "death": [0.094],
        "marks": {"kind": {"family": "categorical", "probabilities": {"visit": 4, "ambulance": 0.02}}},
    },
    "cohort": {
        "people": 6000,
        "follow_up": 1095,
        "last_claim": {"probability": 0.8, "marks": {"kind": "ambulance"}},
    },
}
TWO_STATES = NULL | {
    "years": 2,
    "model": {
        "states": ["well", "ill"],
        "initial": [0.8, 0.2],
        "per": 365,
        "rates": "kind",
        "transitions": {"well": {"ill": 0.1}},
        "death": [0.02, 0.4],
        "marks": {
            "kind": {"family": "categorical", "probabilities": {"visit": [3, 5], "ambulance": [0.02, 0.2]}},
            "code": {
                "family": "categorical",
                "only": {"kind": ["visit"]},
                "probabilities": {"0042": [0.01, 0.15], "flat": 0.05},
                "background": {"codes": 300},
            },
        },
    },
}


def run(scenario, changes=None, **options):
    return scenarios.run(scenario, set=changes, workers=1, **options)


def measure(outcome, name):
    return outcome.results.query("measure == @name").set_index(["design", "follow_up", "distance", "learner"])


def failed(outcome):
    return " ".join(outcome.checks.query("not passed")["name"])


def test_random_deaths_are_predicted_only_by_the_death_anchored_design():
    outcome = run(NULL, {"fit.learner": ["logistic", "forest", "xgboost"]})
    auc = measure(outcome, "auc")
    assert outcome.passed
    ahead = auc.query("design == 'prospective' and learner != 'true_model'")
    assert (abs(ahead["estimate"] - 0.5) < 3 * ahead["se"]).all()
    assert (auc.query("design == 'death_anchored'")["low"] > 0.85).all()
    assert measure(outcome, "mean_risk")["estimate"].iloc[-1] == pytest.approx(1 - np.exp(-0.094))


def test_a_study_sets_the_learners_beside_the_truth(tmp_path):
    outcome = run(TWO_STATES, out=tmp_path)
    assert outcome.passed, failed(outcome)
    auc = measure(outcome, "auc")["estimate"].unstack().loc["prospective"]
    assert list(auc.index) == [(1, 0), (1, 1), (2, 0)]
    assert (auc["true_model"] > auc["logistic"]).all()
    assert set(outcome.tables["codes"]["found"]) == {"0042"}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "of which 1 tell" in page
    assert page.count("figure 4") == 2
    assert "tuned" not in page


def test_the_fitted_hidden_states_come_close_to_the_ceiling():
    kinds_only = {"kind": TWO_STATES["model"]["marks"]["kind"]}
    outcome = run(TWO_STATES, {"model.marks": kinds_only, "hidden_states": {}})
    assert outcome.passed, failed(outcome)
    auc = measure(outcome, "auc")["estimate"].unstack().loc["prospective"]
    assert list(auc["hidden_states"]) == pytest.approx(list(auc["true_model"]), abs=0.01)


@pytest.mark.parametrize(
    "change",
    [{"cohort.frailty": {"rates": 0.5, "death": 0.5}}, {"cohort.whole_days": True, "cohort.drop_out": 0.1}],
)
def test_the_true_state_bounds_what_the_filter_cannot_know(change):
    outcome = run(TWO_STATES, change)
    assert outcome.passed, failed(outcome)
    assert "at most" in outcome.answer
    assert set(outcome.results["learner"]) == {"logistic", "true_state"}


def test_a_leak_fails_the_ceiling(monkeypatch):
    honest = StudyCohort.data_set
    monkeypatch.setattr(
        StudyCohort,
        "data_set",
        lambda self, period, streams: replace(
            honest(self, period.replace(design="death_anchored"), streams), period=period
        ),
    )
    assert "AUC above the ceiling" in failed(run(NULL))


def test_uncorrected_undersampling_fails_the_calibration(monkeypatch):
    monkeypatch.setattr(pipeline, "calibrate", lambda *_: (0, 1))
    assert "Prospective, Logistic regression: predicted over observed" in failed(run(NULL))


def test_a_ceiling_from_the_wrong_model_fails(monkeypatch):
    right = mortality_truth.FilteredRisks
    monkeypatch.setattr(
        mortality_truth, "FilteredRisks", lambda model, *rest: right(model.replace(death=[0.13]), *rest)
    )
    assert "Ceiling (true model): log of" in failed(run(NULL))


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({}, ""),
        ({(1, 0): 0.99}, "at distance 0"),
        ({(1, 4): 0.55}, "at distance 4"),
        ({(2, 0): 0.70}, "further year of distance"),
        ({(2, 1): 0.85}, "longer follow-up"),
    ],
)
def test_each_departure_from_the_pattern_fails_its_own_check(change, name):
    accuracy = {(1, 0): 0.9, (1, 1): 0.75, (1, 2): 0.72, (1, 3): 0.71, (2, 0): 0.9, (2, 1): 0.76} | change
    results = pd.Series(accuracy, name="estimate").rename_axis(["follow_up", "distance"]).reset_index()
    results = results.assign(design="death_anchored", measure="balanced_accuracy", se=0.005)
    pattern = mortality.PaperPattern(nearest=0.9, farthest=0.65, tolerance=0.04, follow_up_gain=0.03)
    names = judge(mortality.paper_pattern(results, pattern)).query("not passed")["name"]
    assert [name in found for found in names] == [True] * bool(name)


def test_trees_that_trail_fail():
    died = np.arange(1000) < 100
    good, poor = (Predictions(1.0 * risk, died, np.ones(1000), 0.5) for risk in (died, np.arange(1000) < 50))
    scored = {("death_anchored", 1, 0): {"logistic": good, "forest": poor, "xgboost": good}}
    assert list(judge(mortality.trees_lead(scored))["passed"]) == [False, True]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model.death": [0]}, "nobody dies"),
        ({"cohort.interventions.care": {"death": 0.5}}, "no longer be the ceiling"),
        ({"years": 3}, "after the data do"),
        ({"cohort.people": 100}, "too few"),
    ],
)
def test_impossible_studies_are_refused(change, message):
    with pytest.raises(InputError, match=message):
        run(NULL, change)


def test_the_command_fits_dated_files_and_shows_no_id(tmp_path):
    tables = scenarios.simulate(TWO_STATES, set={"further_test_people": 0})

    def dates(days):
        return pd.Timestamp("2012-01-01") + pd.to_timedelta(days // 1, "D")

    for name, table in tables.items():
        times = {column: dates(table[column]) for column in ("time", "entry", "exit") if column in table}
        table.assign(id="person" + table["id"].astype(str) + "x", **times).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    files = [str(tmp_path / "events.csv"), "--people", str(tmp_path / "people.csv")]
    with pytest.raises(SystemExit) as exit:
        main(
            [
                "fit",
                "mortality",
                *files,
                "--index-time",
                "2013-01-01",
                "--set",
                "fit.repeats=1",
                "--out",
                str(tmp_path / "out"),
            ]
        )
    assert not exit.value.code
    summary = json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))
    assert summary["index_time"] == 366
    assert "2013-01-01" in summary["answer"]
    assert summary["metrics"]["auc"] > 0.65
    written = "".join(path.read_text("utf-8") for path in (tmp_path / "out").glob("*.*"))
    assert "visit 0042" in written
    assert "death_anchored" in written
    assert not any(f"person{number}x" in written for number in range(6000))


@pytest.mark.slow
def test_the_preset_shows_the_papers_pattern_and_honest_risks(tmp_path):
    outcome = scenarios.run("elderly-mortality", out=tmp_path)
    assert outcome.passed, failed(outcome)
    assert outcome.checks["name"].str.startswith("Pattern").sum() == 6
    assert measure(outcome, "calibration_ratio")["estimate"].between(0.95, 1.05).all()
    assert "no estimate for the real insurer" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.slow
def test_over_many_null_cohorts_the_auc_is_a_half_and_the_checks_hold_their_level():
    outcomes = [run(NULL, {"fit.learner": "xgboost"}, seed=seed) for seed in range(200)]
    auc = pd.DataFrame(
        [measure(o, "auc")["estimate"].xs("xgboost", level="learner").to_numpy() for o in outcomes]
    )
    assert abs(auc[0].mean() - 0.5) < 3 * auc[0].sem()
    assert auc[1].min() > 0.85
    # A 1% rate gives more than 7 of 200 once in a thousand times.
    assert sum(not outcome.passed for outcome in outcomes) <= 7


def test_a_hidden_state_model_that_fails_leaves_the_other_predictors():
    population = {"covariates": {"male": {"bernoulli": 0.5}}}
    outcome = run(NULL, {"cohort.population": population, "hidden_states": {"people": 1}})
    assert "hidden-state model failed" in outcome.warnings[0]
    assert set(outcome.results["learner"]) == {"logistic", "true_model"}
