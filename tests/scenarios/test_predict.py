"""`truthbed fit mortality` and `truthbed predict`, on dated files."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import scenarios
from estimators import MortalityFit, fit_mortality, predict_claims, predict_survival
from estimators.mortality.predictor import CalibratedScorer
from estimators.mortality.scorers import LinearScorer
from run_scenario import main
from sim import simulate_cohort
from sim.models import CohortModel

START = pd.Timestamp("2019-01-01")
MODEL = CohortModel.parse(
    {
        "states": ["well", "ill"],
        "initial": [0.85, 0.15],
        "per": 365,
        "rates": "kind",
        "transitions": {"well": {"ill": 0.08}, "ill": {"well": 0.1}},
        "death": [0.03, 0.35],
        "shared": {"death": {"I(age - 80)": 0.05}},
        "steps": {"age": 365},
        "marks": {
            "kind": {"family": "categorical", "probabilities": {"visit": [2, 5], "admission": [0.1, 1.5]}}
        },
        "population": {"age": {"uniform": [70, 85], "whole": True}, "male": {"bernoulli": 0.4}},
    }
)
QUICK = ("--learner", "logistic", "--set", "fit.split=[0.7, 0.2, 0.1]")


@cache
def extract(seed, size=8000):
    """Three years of claims, and people whose cover is not ended by their death."""
    cohort = simulate_cohort(MODEL, people=size, follow_up=1095, whole_days=True, rng=seed)
    events = cohort.events.assign(time=START + pd.to_timedelta(cohort.events["time"], "D"))
    people = cohort.people.assign(entry=START, exit=START + pd.Timedelta(days=1095))
    death = START + pd.to_timedelta(cohort.people["exit"].where(people.pop("died") == 1), "D")
    return events, people.assign(death=death)


def command(folder, words, tables, *options, status=0):
    tables[0].to_parquet(folder / "records.parquet")
    tables[1].to_csv(folder / "people.csv", index=False)
    files = [folder / "records.parquet", "--people", folder / "people.csv", "--out", folder / "out"]
    with pytest.raises(SystemExit) as exit:
        main([str(word) for word in (*words, *files, "--overwrite", *options)])
    assert exit.value.code == status
    return None if status else json.loads((folder / "out" / "summary.json").read_text("utf-8"))


def predictions(folder):
    return pd.read_csv(folder / "out" / "predictions.csv", index_col="id")


def results(summary):
    return [line.split(":")[0] for line in summary["verdict"].splitlines()]


def death_rate(people, start):
    alive = people[~(people["death"] < start)]
    return (alive["death"] < pd.Timestamp(start) + pd.Timedelta(days=365)).mean()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fit")
    command(folder, ["fit", "mortality"], extract(1), "--index-time", "2020-01-01", *QUICK)
    return folder / "out"


def test_cover_that_ends_in_the_month_before_a_death_changes_no_risk(trained, tmp_path):
    events, people = extract(1)
    month_before = people["death"].dt.to_period("M").dt.start_time - pd.Timedelta(days=1)
    early = people["exit"].mask((people["id"] % 2 == 0) & (month_before > START), month_before)
    found = command(
        tmp_path,
        ["fit", "mortality"],
        (events, people.assign(exit=early)),
        "--index-time",
        "2020-01-01",
        *QUICK,
    )
    right = json.loads((trained / "summary.json").read_text("utf-8"))
    assert right["metrics"]["death_rate"] == pytest.approx(death_rate(people, "2020-01-01"), abs=0.003)
    assert found["metrics"]["death_rate"] == right["metrics"]["death_rate"]


def test_deaths_that_are_not_reported_yet_move_the_year_or_get_a_message(tmp_path, capsys):
    events, people = extract(1)
    tables = events, people.assign(death=people["death"].where(people["death"] < "2021-07-01"))
    found = command(tmp_path, ["fit", "mortality"], tables, *QUICK)
    start = START + pd.Timedelta(days=found["index_time"])
    assert start <= pd.Timestamp("2020-07-01")
    assert found["metrics"]["death_rate"] == pytest.approx(death_rate(people, start), abs=0.004)
    command(tmp_path, ["fit", "mortality"], tables, "--index-time", "2020-12-01", status=2)
    assert "--complete-until" in capsys.readouterr().err


def test_other_members_are_scored_a_year_later_and_judged(trained, tmp_path):
    events, people = extract(2, 30_000)
    found = command(tmp_path, ["predict", trained], (events, people), "--index-time", "2021-01-01")
    table = predictions(tmp_path)
    observed = death_rate(people, "2021-01-01")
    assert table["risk"].mean() == pytest.approx(observed, rel=0.1)
    assert list(table["risk"].isna()) == list(people["death"] < "2021-01-01")
    assert table.nlargest(100, "risk")["reason_1"].str.contains("admission").mean() > 0.8
    assert found["metrics"]["death_rate"] == pytest.approx(observed)
    assert found["private"] == ["predictions.csv"]
    assert results(found) == ["Passed"] * 4
    assert {"age", "male"} == set(pd.read_csv(tmp_path / "out" / "subgroups.csv")["group"])


def test_present_members_are_scored_from_their_last_claim_without_outcomes(trained, tmp_path, capsys):
    events, people = extract(2)
    people = people[people["death"].isna()][["id", "age"]].assign(male=0)
    events = events[events["id"].isin(people["id"])]
    found = command(tmp_path, ["predict", trained], (events, people))
    assert "from 2022-01-01" in found["answer"]
    assert "metrics" not in found
    assert results(found) == ["Passed", "Not shown"]
    assert predictions(tmp_path)["risk"].notna().all()
    renamed = events.assign(kind=events["kind"].astype(str).replace("admission", "inpatient"))
    command(tmp_path, ["predict", trained], (renamed, people), status=2)
    assert "--accept-differences" in capsys.readouterr().err
    accepted = command(tmp_path, ["predict", trained], (renamed, people), "--accept-differences")
    assert accepted["warnings"]
    assert results(accepted) == ["Failed", "Not shown"]
    command(tmp_path, ["predict", tmp_path], (events, people), status=2)
    assert "no predictor.json or model.toml" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "failure"),
    [
        (lambda a, b: (a + 0.7, b), "Failed: the right level"),
        (lambda a, b: (a / 2 - 1.2, b / 2), "too alike"),
        (lambda a, b: (2 * a + 1.5, 2 * b), "too extreme"),
        (lambda a, b: (-a - 5, -b), "Failed: ranking people better than chance"),
    ],
)
def test_wrong_risks_fail_their_comparison(trained, tmp_path, change, failure):
    fit = MortalityFit.load(trained)
    model = fit.predictor.model
    intercept, slope = change(model.intercept, model.slope)
    scorer = LinearScorer(slope * model.scorer.intercept, slope * model.scorer.coefficients)
    replace(fit, predictor=replace(fit.predictor, model=CalibratedScorer(scorer, intercept, 1))).save(
        tmp_path
    )
    found = command(tmp_path, ["predict", tmp_path], extract(2), "--index-time", "2021-01-01")
    assert failure in found["verdict"]
    assert "✗ Failed" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_few_deaths_earn_no_pass_for_the_level_of_the_risks(trained, tmp_path):
    found = command(tmp_path, ["predict", trained], extract(2, 500), "--index-time", "2021-01-01")
    assert "Not shown: the right level" in found["verdict"]


def test_a_fit_passes_for_the_level_of_its_risks_only_on_a_later_year(trained, tmp_path):
    assert "Passed: ranking" in json.loads((trained / "summary.json").read_text("utf-8"))["verdict"]
    found = command(tmp_path, ["fit", "mortality"], extract(2, 30_000), *QUICK)
    assert "Passed: the right level of risk on a later year" in found["verdict"]
    found = command(tmp_path, ["fit", "mortality"], extract(1), "--follow-up", "2", *QUICK)
    assert results(found) == ["Passed", "Not shown"]


def test_a_claims_model_notices_claims_and_deaths_that_have_not_arrived(tmp_path, capsys):
    MODEL.save(tmp_path / "model.toml")
    events, people = extract(1)
    words = ["predict", tmp_path, "--index-time", "2021-01-01"]
    assert results(command(tmp_path, words, (events, people))) == ["Passed"] * 3
    assert results(command(tmp_path, words, (events, people), "--complete-until", "2021-06-30")) == [
        "Not shown"
    ]
    unreported = people.assign(death=people["death"].where(people["death"] < "2021-07-01"))
    assert "reported yet" in command(tmp_path, words, (events, unreported))["verdict"]
    arrived = events[(events["time"] < "2020-11-01") | (events["id"] % 3 == 0)]
    command(tmp_path, words, (arrived, people), status=2)
    assert "have not arrived" in capsys.readouterr().err
    assert command(tmp_path, words, (arrived, people), "--accept-differences")["warnings"]


def test_an_admission_within_90_days_is_fitted_and_predicted(tmp_path):
    options = ("--outcome", "admission", "--horizon", "90", "--group", "male")
    fit = command(tmp_path, ["fit", "mortality"], extract(1), *options, *QUICK)
    assert "admission in the 90 days" in fit["answer"]
    (tmp_path / "out").rename(tmp_path / "fit")
    found = command(tmp_path, ["predict", tmp_path / "fit"], extract(2), "--index-time", "2021-03-01")
    assert found["metrics"]["calibration_ratio"] == pytest.approx(1, abs=0.15)


def test_a_claims_model_gives_its_risk_of_death(tmp_path):
    MODEL.save(tmp_path / "model.toml")
    cohort = simulate_cohort(MODEL, people=1500, follow_up=1095, rng=3)
    found = command(
        tmp_path,
        ["predict", tmp_path],
        (cohort.events, cohort.people),
        "--index-time",
        "500",
        "--horizon",
        "400",
        "--time-unit",
        "day",
    )
    table = predictions(tmp_path)
    expected = predict_claims(MODEL, cohort.events, cohort.people, 500, 400)["death_risk"]
    np.testing.assert_allclose(table["risk"], expected, rtol=1e-6)
    assert set(table.nlargest(20, "risk")["reason_1"]) == {"state ill"}
    old = table[table["reason_1"] == "age"]
    ages = cohort.people.set_index("id")["age"][old.index] + 500 / 365.25
    assert len(old)
    np.testing.assert_allclose(old["value_1"], ages, atol=0.01)
    alive = cohort.people[cohort.people["exit"] >= 500]
    assert found["metrics"]["auc"] == pytest.approx(
        roc_auc_score(alive["exit"] <= 900, table["risk"].dropna())
    )


@cache
def joint_cohort():
    scenario = scenarios.load("insured-survival", {"people": 400})
    tables = scenarios.simulate(scenario)
    return scenario.model, tables["measurements"], tables["people"]


def test_a_joint_model_gives_the_risk_from_a_landmark_or_from_each_last_measurement(tmp_path):
    model, measurements, people = joint_cohort()
    model.save(tmp_path / "model.toml")
    command(tmp_path, ["predict", tmp_path], (measurements, people), "--index-time", "2", "--horizon", "1.5")
    at_risk = people[people["exit"] >= 2]
    theirs = measurements[measurements["id"].isin(at_risk["id"])]
    expected = 1 - predict_survival(model, theirs, at_risk, landmark=2, horizon=3.5, draws=0)["mean"]
    np.testing.assert_allclose(predictions(tmp_path)["risk"].dropna(), expected, atol=1e-6)

    command(
        tmp_path,
        ["predict", tmp_path],
        (measurements[measurements["time"] <= measurements["id"] % 4], people),
        "--horizon",
        "1.5",
    )
    risks = predictions(tmp_path)["risk"].dropna()
    assert len(risks) == (people["died"] == 0).sum()
    for person in risks.index[risks.index % 4 >= 2][:4]:
        own = measurements[(measurements["id"] == person) & (measurements["time"] <= person % 4)]
        found = predict_survival(
            model, own, people[people["id"] == person], horizon=own["time"].max() + 1.5, draws=0
        )
        assert risks[person] == pytest.approx(1 - found["mean"].item(), abs=5e-4)


def test_a_joint_model_warns_of_risks_beyond_its_follow_up(tmp_path):
    model, measurements, people = joint_cohort()
    model.replace(clock=None, schedule={"follow_up": 5, "every": 1}).save(tmp_path / "model.toml")
    words = ["predict", tmp_path, "--index-time", "2"]
    near = command(tmp_path, words, (measurements, people), "--horizon", "1")
    assert "in the 1 unit of time" in near["answer"]
    assert not near["warnings"]
    assert "extrapolated" in command(tmp_path, words, (measurements, people), "--horizon", "9")["warnings"][0]


def test_a_joint_model_scores_dated_files_at_a_date(tmp_path):
    model, measurements, people = joint_cohort()
    model.replace(clock="year").save(tmp_path / "model.toml")
    people = people[people["exit"] > 4][:40]
    measurements = measurements[measurements["id"].isin(people["id"])]

    def dated(ids, years):
        return START + pd.to_timedelta((ids % 2 * 365 + years * 365.25).round(), "D")

    ids = people["id"]
    files = (
        measurements.assign(time=dated(measurements["id"], measurements["time"])),
        people.assign(entry=dated(ids, 0), exit=dated(ids, people["exit"])),
    )
    command(tmp_path, ["predict", tmp_path], files, "--index-time", "2022-07-02")
    for odd, landmark in enumerate((3.5, 2.5)):
        some = people[ids % 2 == odd]
        theirs = measurements[measurements["id"].isin(some["id"])]
        found = predict_survival(model, theirs, some, landmark=landmark, horizon=landmark + 1, draws=0)
        np.testing.assert_allclose(predictions(tmp_path)["risk"][some["id"]], 1 - found["mean"], rtol=0.01)


def test_files_without_kinds_may_have_different_names(tmp_path):
    events, people = extract(1)
    events = events.drop(columns="kind")
    options = {"index_time": 365, "learner": "logistic", "split": (0.7, 0.2, 0.1), "rng": 1}
    cohort = simulate_cohort(MODEL, people=4000, follow_up=730, rng=4)
    fit_mortality(cohort.events.assign(kind="claims_2019"), cohort.people, **options).save(tmp_path)
    found = command(tmp_path, ["predict", tmp_path], (events, people), "--index-time", "2020-01-01")
    assert found["metrics"]["auc"] > 0.6
