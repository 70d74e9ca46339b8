"""What a planner does with a capacity scenario, and what happens when it is wrong."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import scenarios
from estimators import fit_phase_type
from sim.models import InputError, PhaseType

EXAMPLE = """
kind = "capacity"
seed = 1
replications = 100
warm_up = 365
days = 1825

[arrivals.stroke]
rate = 0.83
to = "acute"

[wards.acute]
beds = 10
when_full = "wait"
stay = { lognormal = { mean = 7.4, sd = 8.6 } }
next = { rehab = 0.24, home = 0.76 }

[wards.rehab]
beds = 12
stay = { lognormal = { mean = 28.4, sd = 27.2 } }

[what_if."two more beds"]
"wards.acute.beds" = 12
"""
STAY = {"exponential": {"mean": 2}}


def scenario(ward=None, arrivals=None, wards=None, **keys):
    return {
        "kind": "capacity",
        "replications": 10,
        "days": 300,
        "arrivals": {"p": {"to": "w"} | ({"rate": 1} if arrivals is None else arrivals)},
        "wards": {"w": {"beds": 3, "stay": STAY} | (ward or {})} | (wards or {}),
    } | keys


def run(*arguments, out=None, **keys):
    return scenarios.run(scenario(*arguments, **keys), workers=1, out=out)


def estimates(outcome, ward="w", what_if="base"):
    return outcome.results.query("ward == @ward and what_if == @what_if").set_index("measure")["estimate"]


def replayed(tmp_path, text):
    (tmp_path / "arrivals.csv").write_text(text)
    return {"replay": {"file": str(tmp_path / "arrivals.csv")}}


def test_the_short_example_writes_its_files(tmp_path):
    (tmp_path / "s.toml").write_text(EXAMPLE)
    outcome = scenarios.run(tmp_path / "s.toml", out=tmp_path / "out", replications=20, workers=1)
    results = pd.read_csv(tmp_path / "out" / "results.csv")
    assert list(results)[:6] == ["what_if", "ward", "measure", "estimate", "low", "high"]
    assert results["what_if"].unique().tolist() == ["base", "two more beds"]
    assert not results.duplicated(["what_if", "ward", "measure"]).any()
    assert {"p_turned_away", "p_wait", "mean_wait", "occupancy"} < set(results["measure"])
    assert json.loads((tmp_path / "out" / "summary.json").read_text("utf-8"))["passed"]
    assert "STRESS-DES" in (tmp_path / "out" / "report.html").read_text("utf-8")
    assert not outcome.warnings
    change = outcome.tables["changes"].set_index(["ward", "measure"])
    assert change.loc[("acute", "p_wait"), "high"] < 0
    assert change.loc[("acute", "arrivals"), "estimate"] == pytest.approx(0, abs=1e-6)


def test_every_measure_by_hand_with_a_patient_still_waiting(tmp_path):
    arrivals = replayed(tmp_path, "time,los\n0,4\n1,5\n2,1\n5,9\n9.5,1\n")
    costs = {
        "open_bed_day": 1,
        "occupied_bed_day": 10,
        "admission": 100,
        "waiting_day": 1e3,
        "turned_away": 1e4,
    }
    targets = {"in": {"ward": "w", "days": 3}, "out": {"ward": "w", "event": "left", "days": 4}}
    ward = {"beds": 1, "queue_limit": 1, "costs": costs}
    found = estimates(run(ward, arrivals, days=10, warm_up=0, targets=targets, replications=2))
    # The third is turned away. The others wait from 1 to 4, from 5 to 9, and from 9.5 on.
    expected = {"arrivals": 5, "admissions": 3, "p_turned_away": 0.2, "p_wait": 0.6, "mean_wait": 7.5 / 4}
    expected |= {
        "mean_wait_if_waiting": 2.5,
        "mean_queue": 0.75,
        "still_waiting": 1,
        "occupancy": 1,
        "demand": 1.55,
    }
    expected |= {"met.in": 2, "missed.in": 2, "met.out": 1, "missed.out": 3, "cost": 17_910}
    assert found[list(expected)].to_dict() == pytest.approx(expected)


def test_classes_add_up_and_priority_shortens_a_wait():
    two = {name: {"rate": 0.6, "to": "w", "priority": i} for i, name in enumerate(["urgent", "routine"])}
    outcome = scenarios.run(scenario() | {"arrivals": two}, workers=1)
    classes = outcome.tables["classes"].pivot(index="measure", columns="class", values="estimate")
    assert classes.loc["occupancy"].sum() == pytest.approx(estimates(outcome)["occupancy"])
    assert classes.loc["mean_wait", "urgent"] < classes.loc["mean_wait", "routine"] / 2


def test_the_bed_search_finds_erlang_bs_answer_in_each_what_if(tmp_path):
    goal = {"w": {"measure": "p_turned_away", "at_most": 0.05}}
    changes = {"double": {"arrivals.*.scale": 2}}
    outcome = run({"when_full": "turn_away"}, find_beds=goal, what_if=changes, replications=20, out=tmp_path)
    truth = [
        next(n for n in range(99) if stats.poisson.pmf(n, a) < 0.05 * stats.poisson.cdf(n, a)) for a in (2, 4)
    ]
    assert [search["beds"] for search in outcome.summary["beds_needed"]] == truth == [5, 8]
    curve = outcome.tables["beds"].query("what_if == 'base'")
    assert curve["meets_goal"].tolist() == (curve["beds"] >= 5).tolist()
    assert curve["exact"].tolist() == pytest.approx(
        stats.poisson.pmf(curve["beds"], 2) / stats.poisson.cdf(curve["beds"], 2)
    )
    assert "needs 5 beds" in outcome.answer


def test_a_goal_that_no_beds_can_meet_is_said_to_be_so(tmp_path):
    targets = {"t": {"ward": "w", "event": "left", "days": 1}}
    outcome = run(targets=targets, find_beds={"w": {"measure": "p_met.t", "at_least": 0.9}}, out=tmp_path)
    assert outcome.answer.startswith("No number of beds")


def test_replications_go_on_until_the_precision_is_reached():
    outcome = run(precision={"ward": "w", "measure": "mean_wait", "relative": 0.1})
    found = outcome.results.set_index("measure").loc["mean_wait"]
    assert outcome.summary["replications"] > 10
    assert found["high"] - found["estimate"] <= 0.1 * found["estimate"]
    capped = run(precision={"ward": "w", "measure": "mean_wait", "relative": 1e-3, "max_replications": 15})
    assert "did not reach the precision" in capped.warnings[0]


def test_the_warm_up_covers_long_stays_and_slow_queues():
    unlimited = run({"beds": "unlimited", "stay": {"exponential": {"mean": 50}}}, {"rate": 5}, replications=2)
    assert unlimited.summary["warm_up"] == pytest.approx(50 * math.log(1000), rel=0.2)
    # An M/M/1 queue relaxes in 1 / (sqrt(service rate) - sqrt(arrival rate))^2 days.
    assert (
        run({"beds": 1}, {"rate": 0.4}, replications=2).summary["warm_up"] > 2 * (0.5**0.5 - 0.4**0.5) ** -2
    )
    brief = run({"beds": 30, "stay": {"exponential": {"mean": 27}}}, days=14, replications=2)
    assert brief.summary["warm_up"] > 27 / 30 / (1 - 0.9**0.5) ** 2
    assert "need about" in run(warm_up=1, replications=2).warnings[0]


@pytest.mark.parametrize(
    ("ward", "wards"),
    [
        ({"beds": 2}, {}),
        ({"beds": 0}, {}),
        ({"beds": 9, "next": "b"}, {"b": {"beds": 1, "stay": STAY}}),
        # Each ward alone could cope, but blocking takes a third of the first one's time.
        (
            {"beds": 1, "stay": {"exponential": {"mean": 0.85}}, "next": "b"},
            {"b": {"beds": 1, "stay": {"exponential": {"mean": 0.85}}}},
        ),
    ],
)
def test_an_overloaded_ward_is_given_no_mean_wait(ward, wards):
    outcome = run(ward, wards=wards)
    assert outcome.summary["no_steady_state"]["base"]["w"] == "overloaded"
    assert math.isnan(estimates(outcome)["mean_wait"])
    assert estimates(outcome)["still_waiting"] > 0
    assert "no steady state" in outcome.answer


@pytest.mark.parametrize("relief", [{"patience": 5}, {"queue_limit": 9}, {"when_full": "turn_away"}])
def test_a_ward_that_sheds_its_excess_has_a_steady_state(relief):
    outcome = run({"beds": 1, "next": "b"} | relief, wards={"b": {"beds": 2, "stay": STAY}})
    assert not outcome.summary["no_steady_state"]


def test_gridlock_is_reported_and_a_closed_ward_is_not_gridlock(tmp_path):
    back = {"b": {"beds": 1, "stay": STAY, "next": {"w": 0.5, "home": 0.5}}}
    ward = {"beds": 1, "next": "b", "when_full": "wait", "queue_limit": 0}
    outcome = run(ward, wards=back, out=tmp_path)
    assert estimates(outcome)["p_gridlock"] == 1
    assert "gridlock" in outcome.warnings[0]
    assert estimates(run(ward, wards={"b": back["b"] | {"beds": 0}}))["p_gridlock"] == 0


def test_a_sweep_and_unquoted_keys_change_only_what_they_name(tmp_path):
    changes = {"plain": {"wards": {"w": {"beds": 4}}}}
    outcome = run(sweep={"wards.w.beds": [3, 4]}, what_if=changes, out=tmp_path)
    assert estimates(outcome, what_if="wards.w.beds = 3").equals(estimates(outcome))
    assert estimates(outcome, what_if="wards.w.beds = 4").equals(estimates(outcome, what_if="plain"))


def test_a_census_file_with_covariates_starts_the_run(tmp_path):
    stay = PhaseType.parse({"rates": {"S": {"discharged": {"base": 1, "effects": {"frail": -math.log(10)}}}}})
    (tmp_path / "census.csv").write_text("Ward,days,frail,waiting\n" + "W,3,1,no\n" * 50 + "w,1,0,yes\n")
    arrivals = {"rate": 0, "population": {"frail": 0}}
    census = {"file": str(tmp_path / "census.csv")}
    outcome = run({"beds": 50, "stay": stay}, arrivals, census=census, days=11, replications=40)
    daily = outcome.tables["daily"].query("ward == 'w'").set_index("day")
    assert daily.loc[0, ["occupancy", "queue"]].tolist() == [50, 1]
    assert daily.loc[10, "occupancy"] == pytest.approx(50 / math.e, abs=4 * (50 * 0.233 / 40) ** 0.5)


def test_dated_arrivals_are_spread_over_their_day_and_warm_the_ward_up(tmp_path):
    dates = pd.date_range("2025-01-01", periods=400).strftime("%Y-%m-%d")
    arrivals = replayed(tmp_path, "time\n" + "\n".join(dates))
    spec = scenario({"stay": 5, "beds": 9}, arrivals, days=None)
    outcome, visits = scenarios.run(spec, workers=1), scenarios.simulate(spec)["visits"]
    assert outcome.summary["warm_up"] + outcome.summary["days"] == len(visits) == 400
    assert estimates(outcome)["occupancy"] == pytest.approx(5, abs=0.01)
    assert stats.kstest(visits["requested"] % 1, "uniform").pvalue > 1e-4
    with pytest.raises(InputError, match=r"arrivals\.p\.replay: it ends on day"):
        run(arrivals=arrivals, days=1825)


def test_a_cohorts_admissions_deaths_and_programme_cost_follow_its_rates():
    model = {"states": ["alive"], "initial": [1], "per": 365.25, "rates": [2], "death": [0.2]}
    cohort = {"model": model, "design": {"people": 500}, "programme_cost": 10}
    programme = {"less": {"arrivals.p.cohort.design.interventions.i": {"rates": 0.5}}}
    outcome = run({"beds": "unlimited"}, {"cohort": cohort}, days=365.25, warm_up=182.625, what_if=programme)
    years = 500 * (math.exp(-0.1) - math.exp(-0.3)) / 0.2
    results = outcome.results.set_index(["what_if", "measure"])
    expected = {
        ("base", "admissions"): 2 * years,
        ("less", "admissions"): years,
        ("base", "deaths"): 0.2 * years,
    }
    for key, truth in (expected | {("less", "programme_cost"): 10 * years}).items():
        assert results.loc[key, "estimate"].item() == pytest.approx(
            truth, abs=6 * results.loc[key, "mcse"].item()
        )
    assert estimates(outcome, "(all)")["programme_cost"] == 0
    assert len(outcome.checks.query("mcse > 0")) == 2
    assert outcome.passed


def test_an_event_that_never_happened_still_has_an_upper_limit():
    found = run({"beds": 20, "when_full": "turn_away"}).results.set_index("measure").loc["p_turned_away"]
    # None of 10 replications had any, and within one they could have come in a run of any length.
    assert (found["estimate"], found["high"]) == (0, pytest.approx(1 - 0.025 ** (1 / 10)))
    unseen = run({"beds": 20}).results.set_index("measure").loc["mean_wait"]
    assert (unseen["estimate"], unseen["high"]) == (0, math.inf)


def test_precision_is_not_reached_while_nothing_has_happened():
    precision = {"ward": "w", "measure": "p_wait", "relative": 0.1, "max_replications": 50}
    outcome = run({"beds": 20}, days=20, precision=precision)
    assert outcome.summary["replications"] == 50
    assert "did not reach the precision" in outcome.warnings[0]


def test_nobody_arriving_and_odd_names_still_give_a_report(tmp_path):
    odd = {"arrivals": {"<b>": {"rate": 0, "to": "$a.b$"}}, "wards": {"$a.b$": {"beds": 0, "stay": 0}}}
    outcome = scenarios.run(
        scenario() | odd | {"what_if": {"_": {'wards."$a.b$".beds': 1}}}, out=tmp_path, workers=1
    )
    assert estimates(outcome, "$a.b$")["occupancy"] == 0
    assert "&lt;b&gt;" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"what_if": {"x": {"wards.ww.beds": 4}}}, "'wards.ww.beds' matches nothing.*Did you mean 'w'"),
        ({"what_if": {"x": {"wards.w.bed": 4}}}, r"wards.w.bed\).*Did you mean 'beds'"),
        ({"what_if": {"x": {"wards.w.beds": -4}}}, 'what_if."x": .*wards.w.beds: .* Give a whole number'),
        ({"what_if": {"x": {"seed": 4}}}, "'seed' matches nothing that a what-if can change"),
        ({"what_if": {"base": {}}}, "the name 'base' is taken"),
        ({"sweep": {"wards.w.beds": list(range(999))}}, "sweep: the limit is"),
        ({"targets": {"t": {"ward": "x", "days": 1}}}, "targets.t.ward: 'x' is not a ward"),
        (
            {"find_beds": {"w": {"measure": "p_turned_away", "at_most": 0.05}}},
            'Give wards.w when_full = "turn_away"',
        ),
        ({"find_beds": {"w": {"measure": "p_wait", "at_most": 5}}}, "Write 5% as 0.05"),
        ({"census": {"days": {"x": {"p": [1]}}}}, "census.days: 'x' is not a ward"),
        ({"census": {"days": {"w": {"p": [1]}}}, "warm_up": 5}, "warm_up: a run that starts from a census"),
        ({"arrivals": {}}, "arrivals.p: give exactly one of `rate`"),
        ({"arrivals": {"rate": 1e7}}, "days: one replication would hold"),
    ],
)
def test_bad_input_names_its_key(keys, message):
    with pytest.raises(InputError, match=message):
        run(**keys)


def test_a_bad_row_names_its_file_and_line(tmp_path):
    (tmp_path / "census.csv").write_text("ward,days\nw,1\nicu,2\n")
    with pytest.raises(InputError, match=r"census\.csv.* 3: 'ward' is icu. Choose from: w"):
        run(census={"file": str(tmp_path / "census.csv")})


@pytest.mark.parametrize("preset", ["winter-pressure", "prevention-programme"])
def test_a_presets_what_if_eases_its_first_ward(preset):
    outcome = scenarios.run(preset, replications=10, set={"find_beds": {}}, workers=1)
    assert outcome.passed
    assert outcome.tables["changes"].query("measure == 'p_wait'")["high"].iloc[0] < 0
    assert np.isfinite(outcome.tables["daily"]["occupancy"]).all()


def test_a_goal_that_is_met_by_turning_patients_away_says_so():
    goal = {"w": {"measure": "utilisation", "at_most": 0.7}}
    outcome = run({"when_full": "turn_away"}, {"rate": 2}, find_beds=goal, days=3000)
    # Erlang B for a load of 4 on 4 beds is 32/103, so 69% of them are in use.
    assert "needs 4 beds" in outcome.answer
    told = re.search(r"With 4, ([\d.]+)% of its patients are turned away", outcome.answer)
    assert float(told[1]) == pytest.approx(100 * 32 / 103, abs=1)


def test_the_answer_of_a_search_gives_the_beds_of_a_what_if():
    goal = {"w": {"measure": "p_turned_away", "at_most": 0.05}}
    outcome = run({"when_full": "turn_away"}, find_beds=goal, what_if={"double": {"arrivals.p.rate": 2}})
    # Erlang B for a load of 4 is 6.3% on 7 beds, and 3.0% on 8.
    assert outcome.answer.endswith("With 'double', w needs 8 beds.")


def test_the_answer_says_when_a_what_if_overloads_the_ward():
    outcome = run(what_if={"double": {"arrivals.p.rate": 2}})
    assert outcome.answer.endswith("With 'double', w has no steady state.")


def test_stays_that_leave_the_mean_open_do_not_determine_the_beds():
    los = np.append(np.random.default_rng(1).exponential(2, 300), np.full(6, 400.0))
    stays = pd.DataFrame({"los": los, "destination": np.where(los < 400, "home", None)})
    ward = {"stay": fit_phase_type(stays, phases=2).model, "when_full": "turn_away"}
    goal = {"w": {"measure": "p_turned_away", "at_most": 0.05}}
    outcome = run(ward, find_beds=goal, replications=2, warm_up=50, days=100)
    assert outcome.answer.startswith("The data do not determine the mean")
    assert [(s["fewest"], s["most"]) for s in outcome.summary["beds_needed"]] == [(None, None)]


@pytest.mark.parametrize("replications", [5, 20])
def test_a_change_in_stays_leaves_the_reported_arrivals_alone(replications):
    outcome = run(
        {"beds": 30},
        replications=replications,
        targets={"t": {"ward": "w", "days": 0}},
        what_if={"varied": {"wards.w.stay": {"lognormal": {"mean": 3, "sd": 5}}}},
    )
    counts = [
        estimates(outcome, what_if=name)[["arrivals", "admissions", "met.t"]] for name in ("base", "varied")
    ]
    assert np.ptp(counts) < 1e-9


@pytest.mark.parametrize(
    ("calendar", "found"), [([], {"base": {"w": "overloaded"}}), ([{"from": 1400, "beds": 4}], {})]
)
def test_demand_that_outgrows_the_beds_is_an_overload(calendar, found):
    # The load is 2.6 on average, and 3.2 in the last year.
    outcome = run({"calendar": calendar}, {"rate": 1, "growth": 0.11}, days=1825, replications=4)
    assert outcome.summary["no_steady_state"] == found
