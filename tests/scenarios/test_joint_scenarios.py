import json
from functools import partial

import numpy as np
import pytest

import scenarios
from scenarios.checks import joint_recovery
from scenarios.execution.runner import Runner
from scenarios.recovery import RecoveryScenario
from sim.models import InputError

SMALL = {
    "kind": "joint",
    "replications": 8,
    "people": 400,
    "expect": ["separate_bias", "better_prediction"],
    "model": {
        "marker": {"name": "log(bili)", "effects": {"Intercept": 0.5, "time": 0.15}, "sd": 0.4},
        "random": {"intercept": 0.8, "slope": 0.2, "correlation": 0.3},
        "hazard": {"sex[m]": 0.4},
        "association": {"value": 1.2},
        "baseline": -4.0,
    },
    "population": {"sex": {"categories": {"f": 0.5, "m": 0.5}}},
    "schedule": {"follow_up": 8, "every": 1, "lapse_rate": 0.05},
}


def failed(changes):
    checks = scenarios.run(SMALL, set=changes, workers=1).checks
    return " | ".join(checks["name"][~checks["passed"]])


@pytest.mark.parametrize("runs_to_show", [8, 30])
def test_a_right_method_passes(monkeypatch, runs_to_show):
    monkeypatch.setattr(joint_recovery, "RUNS_TO_SHOW", runs_to_show)
    assert not failed({})


def test_a_wrong_method_fails_recovery():
    assert "mean of sd.residual" in failed({"fit.random": "1", "expect": []})


def test_without_an_association_nothing_is_gained(monkeypatch):
    monkeypatch.setattr(joint_recovery, "RUNS_TO_SHOW", 8)
    names = failed({"model.association.value": 0, "model.baseline": -2.5})
    assert all(part in names for part in ("analyses are biased", "gain in auc", "gain in squared_error"))


def test_the_preset_has_about_the_published_deaths_and_draws_its_example(tmp_path):
    people = scenarios.simulate("insured-survival", set={"people": 39_137})["people"]
    assert people["died"].mean() == pytest.approx(0.08, abs=0.01)
    outcome = scenarios.run("insured-survival", replications=2, set={"people": 1500}, workers=1, out=tmp_path)
    example = outcome.tables["example"]
    assert outcome.passed
    assert example["age"].tolist() == [80.5, 81.5, 82.5, 83.5]
    assert ((example["low"] < example["median"]) & (example["median"] < example["high"])).all()
    assert "At age 83.5" in (tmp_path / "report.html").read_text("utf-8")


def test_files_are_fitted_and_their_model_simulates_again(tmp_path):
    days = {"model.baseline": -4 - np.log(365), "model.marker.effects.time": 0.15 / 365}
    days |= {"model.random.slope": 0.2 / 365, "schedule": {"follow_up": 2920, "every": 365}}
    data = {}
    for name, table in scenarios.simulate(SMALL, set=days).items():
        if "log(bili)" in table:
            table["bili"] = np.exp(table.pop("log(bili)"))
        table.assign(id=table["id"].map("nhs{}".format)).to_csv(tmp_path / f"{name}.csv", index=False)
        data[name] = {"file": str(tmp_path / f"{name}.csv")}
    fit = {"marker": "log(bili) ~ time", "hazard": "sex"}
    outcome = scenarios.run({"kind": "fit_joint", "data": data, "fit": fit}, out=(out := tmp_path / "out"))
    assert abs(outcome.fit.params["association.value"] - 1.2) < 3 * outcome.fit.bse["association.value"]
    assert json.loads((out / "summary.json").read_text("utf-8"))["accuracy"]["auc"] > 0.75
    assert not any("nhs1" in path.read_text("utf-8") for path in out.iterdir() if path.is_file())
    again = {"kind": "joint", "model": {"file": str(out / "model.toml")}}
    assert scenarios.run(again, replications=4, workers=1).passed


def test_counts_and_causes_are_fitted_from_files_and_nobodys_rows_are_written_unasked(tmp_path):
    data = {}
    for name, table in scenarios.simulate("claims-counts", set={"people": 400}).items():
        if "claims" in table:
            rng = np.random.default_rng(0)
            crp = rng.normal(size=401)[table["id"]] + rng.normal(size=len(table))
            table["crp"] = np.where(crp < -1, "<-1", crp.round(2).astype(str))
            table["treated"] = (table["time"] > table["id"] % 9).astype(int)
        table.assign(id=table["id"].map("nhs{}".format)).to_csv(tmp_path / f"{name}.csv", index=False)
        data[name] = {"file": str(tmp_path / f"{name}.csv")}
    fit = {"marker": ["claims", "crp"], "random": ["1"], "hazard": "age + treated", "baseline": "weibull"}
    scenario = {"kind": "fit_joint", "data": data, "fit": fit}
    outcome = scenarios.run(scenario, out=(out := tmp_path / "out"))
    model = outcome.fit.model
    assert (model.markers["claims"].family, model.markers["crp"].limit) == ("negative_binomial", -1)
    assert (list(model.causes), list(model.schedule.switches)) == (["death", "lapse"], ["treated"])
    assert outcome.summary["accuracy"]["causes"]["death"]["auc_low"] > 0.5
    assert "cannot be simulated" not in (out / "report.html").read_text("utf-8")
    assert not any("nhs1" in path.read_text("utf-8") for path in out.iterdir() if path.is_file())
    private = scenarios.run(scenario, set={"per_person": True, "fit.marker": "claims", "compare": False})
    assert {f"{name}.csv" for name, table in private.tables.items() if "id" in table} == set(private.private)
    assert len(private.private) == 3


def test_a_rival_that_is_the_right_model_is_not_shown_to_be_worse(monkeypatch):
    monkeypatch.setattr(joint_recovery, "RUNS_TO_SHOW", 4)
    changes = {
        "people": 300,
        "example": None,
        "expect": ["worse_rivals"],
        "rivals.same": {"marker": "claims"},
    }
    outcome = scenarios.run("claims-counts", replications=4, set=changes, workers=1)
    assert "same is biased" in " ".join(outcome.checks["name"][~outcome.checks["passed"]])
    distances = outcome.tables["rival_prediction"].query("score == 'distance'").set_index("method")["mean"]
    assert distances["true model"] == 0 < distances["same"] == distances["joint"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"population": {}}, "needs the covariate 'sex'"),
        ({"prediction.horizon": 20}, "within the follow-up"),
        ({"schedule.evry": 1}, "Did you mean 'every'"),
        ({"schedule.every": 1e-9}, "limits are"),
    ],
)
def test_bad_scenarios_are_refused_before_any_work(changes, message):
    with pytest.raises(InputError, match=message):
        scenarios.load(SMALL, changes)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["insured-survival", "claims-counts"])
def test_the_presets_pass(preset):
    assert scenarios.run(preset).passed


def _marker(trend):
    random = {"intercept": 0.8, "slope": 0.15, "correlation": 0.2}
    return {"effects": {"Intercept": 0, "time": trend}, "sd": 0.4, "random": random}


WIDER = {
    "two markers and two causes": {
        "markers": {"a": _marker(0.1), "b": _marker(-0.1)},
        "correlations": {"a.intercept": {"b.intercept": -0.4}, "a.slope": {"b.slope": -0.3}},
        "causes": {
            "dead": {"baseline": -3.3, "association": {"a": {"value": 0.8}, "b": {"value": -0.5}}},
            "left": {"baseline": -3.0, "association": {"a": {"value": -0.4}, "b": {"value": 0.3}}},
        },
    },
    "negative binomial": {
        "marker": {"family": "negative_binomial", "size": 2, "effects": {"Intercept": 0, "time": 0.1}},
        "random": {"intercept": 0.9, "slope": 0.15},
        "association": {"value": 0.7},
        "baseline": -3.0,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("name", WIDER)
def test_the_wider_models_associations_are_covered_over_a_thousand_replications(name):
    schedule = {"follow_up": 8, "every": 1, "lapse_rate": 0.05}
    scenario = scenarios.load({"kind": "joint", "model": WIDER[name], "people": 400, "schedule": schedule})
    with Runner(scenario.seed, workers=1) as runner:
        done = runner.replicate("Coverage", partial(RecoveryScenario.replication, scenario), 1000)
    for estimand in scenario.model.associations():
        rows, truth = done.rows[done.rows["estimand"] == estimand], scenario.truth()[estimand]
        # A fit that failed counts as a miss.
        coverage = np.sum((rows["low"] < truth) & (rows["high"] > truth)) / 1000
        print(estimand, truth, rows["estimate"].mean(), coverage, len(done.failures))
        assert 0.93 <= coverage <= 0.97


@pytest.mark.slow
def test_the_association_is_covered_over_a_thousand_replications():
    scenario = scenarios.load("insured-survival")
    with Runner(scenario.seed) as runner:
        done = runner.replicate("Coverage", partial(RecoveryScenario.replication, scenario), 1000)
    rows = done.rows[done.rows["estimand"] == "association.weighted"]
    coverage = np.sum((rows["low"] < 1.462) & (rows["high"] > 1.462)) / 1000
    assert abs(coverage - 0.95) <= 0.015 + 2 * np.sqrt(0.95 * 0.05 / 1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "estimand"),
    [
        ({"schedule.entry": [0, 5], "people": 1000}, "association.value"),
        (
            {"model.association": {"weighted": 0.8, "decay": 0.5}, "fit.decay": "estimate", "people": 4000},
            "decay",
        ),
    ],
)
def test_delayed_entry_and_an_estimated_decay_are_recovered(changes, estimand):
    outcome = scenarios.run(SMALL, set=changes, replications=200)
    assert f"Recovery: coverage of {estimand}" in set(outcome.checks["name"])
    assert outcome.passed
