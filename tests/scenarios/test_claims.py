import datetime
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scenarios
from estimators import decode_states, fit_mmmpp
from scenarios import compare_with_simulation
from scenarios.checks.claims_recovery import decoding_accuracy
from sim import simulate_cohort
from sim.models import CohortModel, InputError

COPD = scenarios.load("copd-recovery")
SMALL = {"cohort.people": 60, "cohort.end": 1500, "fit.starts": 1}
THREE_STATES = {
    "states": ["acute", "chronic", "stable"],
    "per": 365.25,
    "initial": [0.2, 0.3, 0.5],
    "rates": [60, 15, 4],
    "transitions": {
        "acute": {"chronic": 4},
        "chronic": {"acute": 1, "stable": 0.5},
        "stable": {"chronic": {"base": 0.5, "effects": {"I(age - 75)": 0.05}}},
    },
    "death": [0.8, 0.1, 0.04],
    "shared": {"death": {"I(age - 75)": 0.08}},
    "steps": {"age": 365.25},
    "marks": {
        "cost": {"family": "lognormal", "median": [400, 90, 40], "sigma": [1.2, 0.9, 0.7]},
        "urgent": {"family": "bernoulli", "p": [0.5, 0.1, 0.03]},
    },
    "population": {"age": {"uniform": [65, 85], "whole": True}},
}


def failed(outcome):
    return outcome.checks.query("not passed")["name"].tolist()


def test_the_preset_reproduces_the_papers_tables(tmp_path):
    outcome = scenarios.run("copd-recovery", set=SMALL, replications=4, workers=1, out=tmp_path)
    assert not failed(outcome)
    assert outcome.checks["name"].str.startswith("Published").sum() == 20
    assert len(COPD.truth()) == 17
    doses = outcome.tables["states"].query("measure == 'total ddd'")["truth"]
    assert doses.tolist() == pytest.approx([245 / 3, 208 / 3], rel=0.02)
    assert outcome.summary["decoding_accuracy"] > 0.8


def test_a_wrong_method_and_a_wrong_model_fail():
    wrong = {"cohort.whole_days": True, "fit.recorded": "exact", "model.transitions.low.high.log": -4.5}
    names = failed(scenarios.run("copd-recovery", set=SMALL | wrong, replications=12, workers=1))
    assert "Recovery: mean of rate.high" in names
    assert "Published stay in low: reference" in names


def test_overconfident_decoding_fails_its_check():
    cohort = simulate_cohort(COPD.model, COPD.cohort, people=100, rng=1)
    for model, passes in ((COPD.model, True), (COPD.model.with_parameters({"rate.low": 0.005}), False)):
        decoded = decode_states(model, cohort.events, cohort.people)
        check = decoding_accuracy(decoded, cohort.path, model.states, dated=False).calibration
        low, high = check.limits(0.005)
        assert (low < check.value < high) == passes


def test_the_truth_is_on_the_fits_scale():
    marks = {"kind": {"family": "categorical", "probabilities": {"gp": [1, 6], "lab": [1, 2]}}}
    model = {
        "states": ["low", "high"],
        "initial": [0.9, 0.1],
        "rates": "kind",
        "marks": marks,
        "death": [0, 1],
    }
    truth = scenarios.load({"kind": "claims", "model": model, "fit": {"per": 10}}).truth()
    expected = {"initial.high": 0.1, "rate.low": 20, "rate.high": 80, "death.high": 10}
    assert truth == expected | {
        "kind.gp.low": 0.5,
        "kind.gp.high": 0.75,
        "kind.lab.low": 0.5,
        "kind.lab.high": 0.25,
    }


def test_a_dated_extract_fits_without_options_and_its_model_goes_back_in(tmp_path):
    cost = {"family": "gamma", "mean": [80, 50], "sd": [60, 30], "effects": {"kind[ward]": 3}}
    marks = {"kind": {"family": "categorical", "probabilities": {"gp": 0.9, "ward": 0.1}}, "cost": cost}
    model = COPD.model.replace(marks=marks, death=[1e-3, 3e-4])
    cohort = simulate_cohort(model, COPD.cohort, people=80, end=700, whole_days=True, split=0.2, rng=1)
    events = pd.concat([cohort.events, cohort.events[5:6].assign(cost=-1e6)])
    for name, table in {"events": events, "people": cohort.people}.items():
        table.assign(id="secret" + table["id"].astype(str)).to_csv(tmp_path / f"{name}.csv", index=False)
    data = {name: {"file": str(tmp_path / f"{name}.csv")} for name in ("events", "people")}
    outcome = scenarios.run({"kind": "fit_claims", "data": data}, out=tmp_path / "out")
    assert outcome.passed
    assert list(json.loads((tmp_path / "out/summary.json").read_text("utf-8"))["left_out"].values()) == [1]
    assert not any(
        "secret" in path.read_text("utf-8") for path in (tmp_path / "out").iterdir() if path.is_file()
    )
    total = outcome.tables["observed_and_simulated"].set_index("statistic").loc["total cost"]
    assert total["low"] < total["observed"] < total["high"]
    again = {"kind": "claims", "model": {"file": str(tmp_path / "out/model.toml")}}
    assert not failed(scenarios.run(again, replications=3, workers=1))


def fit_files(folder, cohort, out=None, **keys):
    data = {name: {"file": str(folder / f"{name}.csv")} for name in ("events", "people")}
    for name, source in data.items():
        cohort[name].to_csv(source["file"], index=False)
    return scenarios.run({"kind": "fit_claims", "data": data, **keys}, out=out)


@pytest.mark.parametrize("frailty", ["none", "auto"])
def test_a_model_that_lacks_the_frailty_carries_a_warning_into_its_file(frailty, tmp_path):
    cohort = simulate_cohort(COPD.model.replace(frailty=0.4), COPD.cohort, people=150, end=1000, rng=2)
    row = compare_with_simulation(COPD.model, cohort.events, cohort.people, replications=5).loc["contacts"]
    assert row["observed"] == pytest.approx((len(cohort.events) - 150) / 150 / 1000 * 365.25)
    outcome = fit_files(tmp_path, cohort.tables(), tmp_path / "out", fit={"states": 2, "frailty": frailty})
    saved = CohortModel.load(tmp_path / "out/model.toml").warnings
    assert saved == outcome.fit.warnings
    assert ["People differ more" in warning for warning in saved] == ([True] if frailty == "none" else [])
    assert "The states predict better than no states do" in (tmp_path / "out/report.html").read_text("utf-8")
    levels = tmp_path / "out/private-levels.csv"
    assert levels.exists() == (frailty == "auto")
    if frailty == "auto":
        assert outcome.private == [levels.name]
        assert np.corrcoef(pd.read_csv(levels)["level"], cohort.frailty["level"])[0, 1] > 0.85


def test_what_actuaries_look_at_by_hand():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(1, 8, 200)[:, None] * [1, 0.8])
    rows = [
        (person, 365 * year + day + 1)
        for (person, year), count in np.ndenumerate(counts)
        for day in rng.choice(365, count, replace=False)
    ]
    events = pd.DataFrame(rows, columns=["id", "time"]).assign(cost=rng.gamma(1, 50, len(rows)))
    people = pd.DataFrame({"id": range(200), "exit": 730})
    model = fit_mmmpp(events, people, 1, clock=datetime.date(2024, 1, 1)).model
    found = compare_with_simulation(model, events, people, replications=2)["observed"]
    top = counts[counts[:, 0] >= np.sort(counts[:, 0])[-10]]
    costs = events.groupby("id")["cost"].sum()
    expected = {
        "rank correlation of use from span to span": stats.spearmanr(counts).statistic,
        "next span's use of the top 5%, over their own": top[:, 1].sum() / top[:, 0].sum(),
        "share in the top 1% of people: cost": costs.nlargest(2).sum() / costs.sum(),
        "share in the top 5% of people: cost": costs.nlargest(10).sum() / costs.sum(),
        "share without contact": np.mean(counts.sum(axis=1) == 0),
        "share of contacts on Mon": np.mean(events["time"] % 7 == 0),
    }
    assert found[list(expected)].to_dict() == pytest.approx(expected)


def test_weekday_claims_with_gaps_in_enrolment_need_no_states(tmp_path):
    start = datetime.date(2022, 1, 1)
    calendar = {"weekdays": [1, 1, 1, 1, 1, 0, 0]}
    model = CohortModel(states=["1"], initial=[1], rates=[24], per=365.25, calendar=calendar, clock=start)
    events = simulate_cohort(model, people=100, follow_up=729, whole_days=True, rng=3).events
    events = events[~events["time"].between(200, 499)]
    events = events.assign(time=pd.Timestamp(start) + pd.to_timedelta(events["time"], unit="D"))
    periods = [("2022-01-01", "2022-07-19"), ("2023-05-16", "2023-12-31")]
    people = pd.DataFrame(
        [(i + 1, *dates) for i in range(100) for dates in periods], columns=["id", "entry", "exit"]
    )
    outcome = fit_files(tmp_path, {"events": events, "people": people})
    fit = outcome.fit
    assert "no hidden states" in outcome.answer
    assert "Use follows the week" in outcome.answer
    assert not fit.warnings
    assert fit.nobs == len(events.drop_duplicates())
    assert abs(fit.params["rate.1"] - 24 / 365.25) < 3 * fit.bse["rate.1"]


def test_a_simulated_scenario_fits_the_frailty_and_calendar_of_its_truth():
    calendar = {"weekdays": [2, 2, 2, 2, 2, 1, 1]}
    model = {"states": ["a"], "initial": [1], "rates": [0.1], "frailty": 0.5, "calendar": calendar}
    scenario = {"kind": "claims", "model": model, "cohort": {"people": 150, "follow_up": 200}}
    assert scenarios.load(scenario).truth()["weekday.sun"] == pytest.approx(7 / 12)
    outcome = scenarios.run(scenario, replications=10, workers=1)
    assert not failed(outcome)
    assert "Recovery: mean of frailty.variance" in outcome.checks["name"].tolist()
    assert "frailty.variance" not in scenarios.load(scenario | {"fit": {"frailty": "none"}}).truth()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fit.transition": "age"}, "Did you mean 'transitions'"),
        ({"cohort.population": {}}, "needs the covariate 'male'"),
        ({"groups.male": {"male": 1}}, "needs the covariate 'mild'"),
        ({"published.men.stay.high": 1}, "no group 'men'"),
        ({"fit.states": 3}, "the model's own states"),
    ],
)
def test_bad_scenarios_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        scenarios.run("copd-recovery", set=changes, workers=1)


@pytest.mark.slow
def test_copd_intervals_cover_over_a_thousand_replications():
    assert not failed(scenarios.run("copd-recovery", replications=1000))


@pytest.mark.slow
@pytest.mark.parametrize("recorded", ["exact", "contact_days"])
def test_three_states_with_death_two_marks_and_ageing_are_recovered(recorded):
    model = CohortModel.parse(THREE_STATES | {"recorded": recorded})
    scenario = {"kind": "claims", "model": model.to_data(), "cohort": {"people": 800, "enrolment": 365}}
    assert not failed(scenarios.run(scenario, replications=30))


@pytest.mark.slow
def test_split_dated_claims_give_back_their_rates_days_and_totals():
    cohort = simulate_cohort(COPD.model, COPD.cohort, people=10_000, whole_days=True, split=0.2, rng=1)
    terms = "male + mild + I((age - 49) / 9.5)"
    fit = fit_mmmpp(
        cohort.events,
        cohort.people,
        COPD.model.states,
        marks={"ddd": "zero_adjusted_gamma"},
        transitions=terms,
    )
    rates = ["rate.high", "rate.low", "transition.high.low", "transition.low.high"]
    assert fit.params[rates].tolist() == pytest.approx([COPD.truth()[name] for name in rates], rel=0.03)
    again = simulate_cohort(fit.model, people=cohort.people, rng=2).events
    days = len(cohort.events.drop_duplicates(["id", "time"]))
    np.testing.assert_allclose(
        [len(again), again["ddd"].sum()], [days, cohort.events["ddd"].sum()], rtol=0.02
    )


@pytest.mark.parametrize(
    ("draw", "families"),
    [
        (lambda rng, n: rng.gamma(1, 50, n), ["zero_adjusted_gamma"]),
        (lambda rng, n: rng.lognormal(4, 1.3, n), ["zero_adjusted_lognormal"]),
        (lambda rng, n: rng.lognormal(4, 0.5, n) * np.where(rng.random(n) < 0.03, 200, 1), []),
    ],
)
def test_the_tail_of_the_costs_takes_no_state(draw, families, tmp_path):
    events = simulate_cohort(COPD.model, COPD.cohort, people=100, end=1500, rng=3).events
    events.assign(cost=draw(np.random.default_rng(0), len(events))).to_csv(tmp_path / "e.csv", index=False)
    fit = scenarios.run({"kind": "fit_claims", "data": {"events": {"file": str(tmp_path / "e.csv")}}}).fit
    assert [mark.family for mark in fit.model.marks.values()] == families
    assert fit.params[["rate.1", "rate.2"]].tolist() == pytest.approx([0.123, 0.029], rel=0.15)


@pytest.mark.parametrize(("shape", "means"), [(2, [60, 200]), (1, [50, 1000])])
def test_gamma_costs_that_differ_by_state_stay_gamma(shape, means, tmp_path):
    cost = {"family": "gamma", "mean": means, "sd": [mean / shape**0.5 for mean in means]}
    model = COPD.model.replace(marks={"cost": cost})
    events = simulate_cohort(model, COPD.cohort, people=100, end=1500, rng=3).events
    events.to_csv(tmp_path / "e.csv", index=False)
    fit = scenarios.run({"kind": "fit_claims", "data": {"events": {"file": str(tmp_path / "e.csv")}}}).fit
    assert fit.model.marks["cost"].family == "zero_adjusted_gamma"
    assert fit.params[["cost.mean.1", "cost.mean.2"]].tolist() == pytest.approx(means, rel=0.1)
    assert fit_mmmpp(events).params.to_dict() == pytest.approx(fit.params.to_dict(), rel=1e-3)
