"""`truthbed fit hospital`, the plan that it writes, and the preset that recovers a simulated hospital."""

import json
import re
import tomllib

import numpy as np
import pandas as pd
import pytest

import run_scenario
import scenarios
from scenarios.kinds.hospital.plan import plan_text
from sim import simulate_extract
from sim.models import Network

THEIRS = {
    "id": "Spell ID",
    "ward": "Ward",
    "admission": "Ward start",
    "discharge": "Ward end",
    "class": "Admission method",
    "destination": "Discharge destination",
    "ready": "Discharge ready",
}


def command(*words):
    with pytest.raises(SystemExit) as stopped:
        run_scenario.main([*map(str, words), "--workers", "1"])
    return stopped.value.code


def extract(days, seed=1):
    return simulate_extract(scenarios.load("hospital-twin").model, days=days, warm_up=60, rng=seed)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder, visits = tmp_path_factory.mktemp("hospital"), extract(100)
    shuffled = visits.sample(frac=1, random_state=1).rename(columns=THEIRS)
    shuffled.to_csv(folder / "pas.csv", index=False, date_format="%d/%m/%Y %H:%M")
    status = command("fit", "hospital", folder / "pas.csv", "--beds", "medicine=70", "--out", folder / "twin")
    assert status in (0, 1)
    return folder / "twin", visits


def test_the_command_writes_the_model_the_backtest_and_a_census_without_ids(fitted):
    out, visits = fitted
    model, census = Network.load(out / "model.toml"), pd.read_csv(out / "private-census.csv")
    assert (str(model.start), set(model.arrivals)) == ("2024-07-10", {"elective", "emergency"})
    assert list(census) == ["ward", "class", "days", "previous"]
    assert (
        census["ward"].value_counts().to_dict()
        == visits["ward"][visits["discharge"].isna()].value_counts().to_dict()
    )
    assert json.loads((out / "summary.json").read_text("utf-8"))["private"] == ["private-census.csv"]
    backtest = pd.read_csv(out / "backtest.csv")
    assert list(backtest)[:6] == ["ward", "horizon", "forecast", "coverage", "crps", "origins"]
    assert set(backtest["ward"]) == {"(all)", *model.wards}
    assert set(backtest["forecast"]) == {"model", "last_value", "weekday_mean"}
    report = (out / "report.html").read_text("utf-8")
    assert report.index("Can the twin be trusted?") < report.index("The next four weeks</h2>")
    assert "too short to show a season" in report


def test_the_plan_runs_from_the_last_day_and_its_commented_questions_are_valid(fitted, tmp_path):
    out, visits = fitted
    asked = re.sub(r'^# (?=[\["]|\w+ = )', "", (out / "plan.toml").read_text("utf-8"), flags=re.M)
    (out / "asked.toml").write_text(asked, "utf-8")
    scenario = scenarios.load(out / "asked.toml")
    assert (scenario.wards["medicine"].beds, scenario.wards["surgery"].beds) == (70, "unlimited")
    halved = {"care home delays halve": scenario.what_if["care home delays halve"]}
    changes = {"days": 40, "find_beds": {}, "what_if": halved, "wards.medicine.beds": "unlimited"}
    outcome = scenarios.run(out / "asked.toml", set=changes, replications=6, workers=1, out=tmp_path)
    daily = (
        pd.read_csv(tmp_path / "daily.csv").query("ward == '(all)'").groupby("what_if", sort=False).head(2)
    )
    assert daily["date"].iloc[0] == "2024-07-10"
    assert daily["occupancy"].iloc[0] == visits["discharge"].isna().sum()
    occupancy = outcome.results.query("ward == 'medicine' and measure == 'occupancy'").set_index("what_if")[
        "estimate"
    ]
    # About one patient a day is delayed, for eight days.
    assert occupancy.iloc[0] - occupancy["care home delays halve"] == pytest.approx(3, abs=1.5)


def test_two_columns_of_dates_and_a_few_weeks_are_enough(tmp_path, capsys):
    visits = extract(30)[["admission", "discharge"]]
    visits.iloc[7, 1] = visits.iloc[7, 0] - pd.Timedelta(days=3)
    visits.to_csv(tmp_path / "few.csv", index=False, date_format="%Y-%m-%d")
    assert command("fit", "hospital", tmp_path / "few.csv", "--out", tmp_path / "twin") == 0
    said = capsys.readouterr().out
    assert "has not been tested" in said
    assert "See line 9: the discharge is before the admission" in said
    assert pd.read_csv(tmp_path / "twin" / "backtest.csv").empty
    assert (
        scenarios.run(tmp_path / "twin" / "plan.toml", set={"days": 10}, replications=2, workers=1).passed
        is not False
    )


def test_a_stated_end_hides_what_came_later(tmp_path):
    visits = extract(50)
    visits.to_csv(tmp_path / "all.csv", index=False)
    data = {"visits": {"file": str(tmp_path / "all.csv")}, "end": "2024-05-05"}
    outcome = scenarios.run({"kind": "fit_hospital", "data": data}, workers=1)
    assert str(outcome.fit.model.start) == "2024-05-06"
    present = (visits["admission"] < "2024-05-06") & ~(visits["discharge"] < "2024-05-06")
    assert len(outcome.tables["private-census"]) == present.sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--beds", "medecine=70"], "Did you mean 'medicine'"),
        (["--beds", "medicine=many"], "beds.medicine"),
        (["--holidays", "Narnia"], "not a country's code"),
        (
            ["--column", "discharge=admission", "--column", "admission=discharge"],
            "lines 2, 3.*before the admission",
        ),
    ],
)
def test_bad_input_gets_one_message(tmp_path, capsys, options, message):
    extract(20).dropna(subset="discharge").to_csv(tmp_path / "a.csv", index=False)
    assert command("fit", "hospital", tmp_path / "a.csv", *options, "--out", tmp_path / "twin") == 2
    assert re.search(message, capsys.readouterr().err)


def test_users_names_stay_text_in_the_plan():
    ward, place = 'Ward "3.1"\nseed = 2 #', "Care\nhome. é"
    network = Network.parse(
        {
            "start": "2025-12-15",
            "arrivals": {"a": {"rate": 1, "to": ward}},
            "wards": {ward: {"beds": "unlimited", "stay": 1, "next": place}},
            "exits": [place],
            "delays": {place: {"days": 1}},
        }
    )
    plan = tomllib.loads(plan_text(network, {ward: 3}))
    assert (plan["wards"], "seed" in plan) == ({ward: {"beds": 3}}, False)
    # The winter that has begun is not the next.
    assert plan["days"] == (np.datetime64("2027-03-01") - np.datetime64("2025-12-15")).astype(int)


def test_a_fit_that_ignores_the_drift_fails_the_preset():
    checks = scenarios.run(
        "hospital-twin", replications=15, set={"fit.drift": False, "days": 365}, workers=1
    ).checks
    failed = " ".join(checks["name"][~checks["passed"].astype(bool)])
    assert "coverage of rate[emergency]" in failed
    assert "drift_variance[emergency]" in failed
    assert "elective" not in failed


@pytest.mark.slow
def test_the_preset_passes():
    assert scenarios.run("hospital-twin", replications=300, workers=1).passed
