"""Saving, loading and scoring, and noticing data that are unlike those of training."""

import json
import subprocess
import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.naive_bayes import GaussianNB

from estimators import MortalityFit, fit_mortality
from sim.core.errors import InputError

LEARNERS = ("logistic", "forest", "xgboost")


@cache
def members(seed, size=8000):
    """Three years, in each of which the odds of death rise with age and the last year's admissions."""
    rng = np.random.default_rng(seed)
    people = pd.DataFrame(
        {"id": np.arange(size), "age": rng.integers(70, 90, size), "exit": 1095.0, "died": 0}
    )
    people["region"] = rng.choice(["north", "south"], size)
    frailty = rng.gamma(2, 0.5, size)
    parts = []
    for kind, rate, cost in (("visit", 6, 50), ("admission", 0.6 * frailty, 3000)):
        ids = np.repeat(np.arange(size), rng.poisson(3 * rate, size))
        costs = (cost * rng.lognormal(0, 0.5, len(ids))).round(2)
        parts.append(
            pd.DataFrame({"id": ids, "time": rng.integers(0, 1095, len(ids)), "kind": kind, "cost": costs})
        )
    events = pd.concat(parts, ignore_index=True)
    for start in (365, 730):
        recent = parts[1][parts[1]["time"].between(start - 365, start - 1)]
        admissions = np.bincount(recent["id"], minlength=size)
        risk = special.expit(-3 + 0.7 * admissions + 0.06 * (people["age"] + start / 365 - 80))
        dies = (rng.random(size) < risk) & (people["died"] == 0)
        people.loc[dies, "exit"] = rng.integers(start, start + 365, dies.sum())
        people.loc[dies, "died"] = 1
    return events[events["time"] <= people["exit"].to_numpy()[events["id"]]], people


@cache
def fitted(learner="logistic"):
    options = {"folds": 2, "repeats": 1, "groups": ["region"]}
    return fit_mortality(*members(0), index_time=365, learner=learner, rng=1, **options)


def test_saved_predictors_give_the_same_risks_in_a_new_process_that_imports_no_learner(tmp_path):
    events, people = members(1)
    events.to_parquet(tmp_path / "events")
    people.to_parquet(tmp_path / "people")
    for learner in LEARNERS:
        fitted(learner).save(tmp_path / learner)
    program = f"""
import sys, pandas as pd
from estimators import MortalityFit
tables = pd.read_parquet("events"), pd.read_parquet("people")
risks = {{name: MortalityFit.load(name).predict(*tables, 730) for name in {LEARNERS}}}
pd.DataFrame(risks).to_parquet("risks")
assert "xgboost" not in sys.modules and "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    for learner, risks in pd.read_parquet(tmp_path / "risks").items():
        np.testing.assert_allclose(risks, fitted(learner).predict(events, people, 730), rtol=1e-12)


@pytest.mark.parametrize("learner", LEARNERS)
def test_a_loaded_fit_has_all_that_the_saved_one_had(learner, tmp_path):
    fit = fitted(learner)
    fit.save(tmp_path / "mine.json")
    loaded = MortalityFit.load(tmp_path / "mine.json")
    assert loaded.summary() == fit.summary()
    assert loaded.to_json() == fit.to_json()
    pd.testing.assert_frame_equal(loaded.validation.subgroups, fit.validation.subgroups)
    pd.testing.assert_frame_equal(loaded.explain(*members(1)), fit.explain(*members(1)))
    np.testing.assert_allclose(fit.explain(*members(1))["risk"], fit.predict(*members(1)), rtol=1e-10)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data["predictor"]["trees"]["left"].__setitem__(0, 0),
        lambda data: data["predictor"]["trees"]["left"].__setitem__(0, 10**6),
        lambda data: data["predictor"]["trees"]["feature"].__setitem__(0, 99),
        lambda data: data["predictor"]["trees"]["value"].pop(),
        lambda data: data["predictor"]["inputs"]["features"].pop(),
        lambda data: data["predictor"]["inputs"]["covariates"].update(terms=["open('x')"]),
        lambda data: data["tables"].pop("table"),
        lambda data: data.update(format_version=2),
        lambda data: data.clear(),
    ],
)
def test_a_damaged_file_gets_a_message(damage, tmp_path):
    data = json.loads(fitted("xgboost").to_json())
    damage(data)
    (tmp_path / "predictor.json").write_text(json.dumps(data))
    with pytest.raises(InputError, match=r"predictor\.json"):
        MortalityFit.load(tmp_path)


def test_a_users_own_classifier_is_not_saved(tmp_path):
    fit = fit_mortality(*members(0), learner=GaussianNB(), split=(0.7, 0.2, 0.1), rng=1)
    with pytest.raises(InputError, match="cannot be saved"):
        fit.save(tmp_path / "folder")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("learner", LEARNERS)
def test_the_reasons_are_what_raises_the_risk(learner):
    events = pd.DataFrame({"id": 1, "time": [100, 200, 300, 310], "kind": "admission", "cost": 3000.0})
    visits = pd.DataFrame({"id": np.repeat([1, 2], 6), "time": 50, "kind": "visit", "cost": 55.0})
    table = fitted(learner).explain(
        pd.concat([events, visits]), pd.DataFrame({"id": [1, 2], "age": [72, 88]})
    )
    assert table["reason_1"][1].startswith("admission")
    assert table["value_1"][1] in (4, 12_000)
    assert list(table.loc[2, ["reason_1", "value_1"]]) == ["age", 89]


def test_a_predictor_is_tested_on_the_next_year_or_else_trained_on_the_year_before():
    events, people = members(0)
    later = fitted().later_year
    risk = fitted().predict(events, people, 730).dropna()
    assert later[:2] == (365, 730)
    assert later.table["estimate"]["mean_risk"] == pytest.approx(risk.mean())
    assert later.table["estimate"]["death_rate"] == pytest.approx(people["died"][risk.index].mean())
    assert not fitted().warnings
    fewer_die = (people["exit"] >= 730) & (people["id"] % 2 == 0)
    people = people.assign(died=people["died"].mask(fewer_die, 0), exit=people["exit"].mask(fewer_die, 1095))
    latest = fit_mortality(
        events, people, learner="logistic", split=(0.7, 0.2, 0.1), complete_until=1095, rng=1
    )
    assert latest.index_time == latest.later_year.tested_at == 730
    assert "On a later year" in latest.warnings[0]


def delayed(events, days, kind=None):
    late = events["time"] + np.random.default_rng(0).exponential(days, len(events)) >= 730
    return events[~(late & (events["kind"] == (kind or events["kind"])))]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e, p: (e.replace({"kind": {"admission": "inpatient"}}), p), r"did not have \(inpatient\)"),
        (lambda e, p: (e[e["kind"] == "visit"], p), r"admission: \w+, year 1 \(0 times\)"),
        (lambda e, p: (e.assign(cost=100 * e["cost"]), p), "currency"),
        (lambda e, p: (delayed(e, 30), p), "have not arrived yet"),
        (lambda e, p: (delayed(e, 60, "admission"), p), "of the 'admission' claims"),
        (lambda e, p: (e, p.assign(age=12 * p["age"])), "age is far outside"),
    ],
)
def test_data_that_would_give_wrong_risks_are_refused(change, message):
    tables = change(*members(1))
    with pytest.raises(InputError, match=f"{message}.*accept_differences=True"):
        fitted("forest").predict(*tables, 730)
    with pytest.warns(UserWarning, match="training"):
        fitted("forest").predict(*tables, 730, accept_differences=True)


def test_the_remedy_for_late_claims_works_and_a_stray_kind_only_warns():
    events, people = members(1)
    with pytest.raises(InputError, match="Move the index date back") as refusal:
        fitted().predict(delayed(events, 30), people, 730)
    index = 730 - int(refusal.value.remedy.split()[6])
    risk, right = (fitted().predict(table, people, index).mean() for table in (delayed(events, 30), events))
    assert risk == pytest.approx(right, rel=0.02)
    stray = pd.concat([events, events[events["time"] == 700][:2].assign(kind="secret")])
    with pytest.warns(UserWarning, match="kinds that training did not have, and"):
        fitted().predict(stray, people, 730)


@pytest.mark.parametrize("size", [1, 30, 120, 1000])
def test_samples_of_like_people_are_never_refused(size):
    events, people = members(1)
    people = people[people["exit"] > 730]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for seed in range(15):
            some = people.sample(size, random_state=seed)
            fitted().predict(events[events["id"].isin(some["id"])], some, 500 + 15 * seed)


def test_nothing_that_a_few_people_have_is_in_the_file():
    events, people = members(0)
    few = people["id"][people["died"] == 1].to_numpy()[:4]
    theirs = pd.DataFrame({"id": few.repeat(30), "time": 200, "cost": 98765.43, "code": "SECRET1"})
    events = pd.concat([events, theirs.assign(kind="SECRET2"), theirs.assign(kind="visit")])
    people = people.assign(region=people["region"].mask(people["id"].isin(few), "SECRET3"))
    people = people.assign(age=people["age"].mask(people["id"] == few[0], 117))
    options = {
        "covariates": "age + region",
        "groups": ["region"],
        "split": (0.7, 0.2, 0.1),
        "index_time": 365,
    }
    fit = fit_mortality(events, people, learner="xgboost", rng=1, **options)
    assert "SECRET" not in fit.to_json()
    assert fit.predictor.training.ranges[0][1] < 91
    assert fit.predictor.model.scorer.trees.threshold.max() < 98765


def test_a_predictor_that_keeps_no_claim_still_scores():
    events, people = members(0)
    people = people.assign(age=people["age"] + 8 * people["died"])
    fit = fit_mortality(events, people, features=1, learner="logistic", split=(0.7, 0.2, 0.1), rng=1)
    assert list(fit.importances.index) == ["age"]
    assert fit.predict(events, people).corr(people["age"], method="spearman") == pytest.approx(1)
