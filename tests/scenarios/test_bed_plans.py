"""Plans for a whole hospital: overload, backlogs, the joint search, the peak, electives and fitted inputs."""

import datetime
import math
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import scenarios
from scenarios.planning.spans import OpenSpans, days_open, open_at
from sim.models import InputError, Network

WINTER = [1.2, 1.08, 1.03, 0.98, 0.96, 0.92, 0.9, 0.9, 0.93, 0.97, 1.02, 1.11]
START = datetime.date(2027, 11, 1)


def exponential(mean):
    return {"exponential": {"mean": mean}}


def lognormal(mean, sd):
    return {"lognormal": {"mean": mean, "sd": sd}}


def run(arrivals, wards, out=None, **keys):
    scenario = {"kind": "capacity", "replications": 10, "days": 365, "arrivals": arrivals, "wards": wards}
    return scenarios.run(scenario | keys, workers=1, out=out)


def one_ward(rate, ward, arrivals=None, **keys):
    return run({"p": {"rate": rate, "to": "w"} | (arrivals or {})}, {"w": ward}, **keys)


def row(outcome, ward, measure):
    return outcome.results.set_index(["what_if", "ward", "measure"]).loc["base", ward, measure]


def beds(outcome):
    return {
        each["ward"]: each["beds"] for each in outcome.summary["beds_needed"] if each["what_if"] == "base"
    }


def lost(beds, load):
    return stats.poisson.pmf(beds, load) / stats.poisson.cdf(beds, load)


# Overload


def test_an_overloaded_ward_does_not_mark_healthy_wards_before_it():
    wards = {
        "amu": {"beds": 20, "stay": exponential(1), "next": "med"},
        "med": {"beds": 58, "stay": exponential(6)},
        "surgical": {"beds": 40, "stay": exponential(5), "next": {"icu": 0.05, "home": 0.95}},
        "icu": {"beds": 8, "stay": exponential(5), "next": {"med": 0.2, "home": 0.8}},
    }
    outcome = run({"m": {"rate": 10, "to": "amu"}, "s": {"rate": 6, "to": "surgical"}}, wards, warm_up=100)
    assert outcome.summary["no_steady_state"] == {"base": {"amu": "overloaded", "med": "overloaded"}}
    assert row(outcome, "surgical", "mean_wait")["estimate"] < 0.1


@pytest.mark.parametrize("sharing", ["overflow", "pool"])
def test_an_overloaded_ward_does_not_mark_a_healthy_one_whose_beds_it_shares(sharing):
    wards = {"a": {"beds": 4, "stay": exponential(2)}, "b": {"beds": 4, "stay": exponential(2)}}
    pools = {"shared": {"beds": 1, "wards": ["a", "b"]}} if sharing == "pool" else {}
    wards["a"] |= {"overflow": "b"} if sharing == "overflow" else {}
    outcome = run({"a": {"rate": 4, "to": "a"}, "b": {"rate": 1, "to": "b"}}, wards, pools=pools, warm_up=50)
    assert outcome.summary["no_steady_state"] == {"base": {"a": "overloaded"}}


def test_escalation_beds_count_against_overload_and_are_costed():
    step = {"beds": 4, "open_when": {"queue": 1}, "bed_day_cost": 10}
    outcome = one_ward(2, {"beds": 3, "stay": exponential(2), "escalation": [step]}, warm_up=50)
    assert not outcome.summary["no_steady_state"]
    assert row(outcome, "w", "cost")["estimate"] == pytest.approx(
        10 * row(outcome, "w", "escalation_bed_days")["estimate"]
    )
    assert 0 < row(outcome, "w", "escalation_days")["estimate"] < 365
    assert row(outcome, "w", "utilisation")["estimate"] < 1


# The census


def test_time_already_waited_counts(tmp_path):
    pd.DataFrame({"days": range(130, 330), "waiting": "yes"}).to_csv(tmp_path / "backlog.csv", index=False)
    outcome = one_ward(
        0,
        {"beds": 200, "stay": 3},
        census={"file": str(tmp_path / "backlog.csv")},
        targets={"rtt": {"ward": "w", "days": 126}},
        replications=2,
    )
    found = outcome.results.set_index("measure")["estimate"]
    assert found[["p_met.rtt", "missed.rtt", "mean_wait", "mean_queue"]].tolist() == pytest.approx(
        [0, 200, 229.5, 0]
    )


def test_patients_past_the_longest_listed_stay_are_there_on_day_0():
    ward = {"beds": 20, "stay": {"empirical": [1, 2, 2, 3, 4, 5, 7, 9, 14, 21]}}
    outcome = one_ward(0, ward, census={"days": {"w": {"p": [1, 2, 3, 25, 30, 41, 60]}}}, days=14)
    assert outcome.tables["daily"].query("day == 0")["occupancy"].tolist() == [7, 7]


def test_closing_occupied_beds_does_not_take_utilisation_past_1():
    ward = {"beds": 4, "stay": 10, "calendar": [{"from": 1, "beds": 1}]}
    outcome = one_ward(0, ward, census={"days": {"w": {"p": [0] * 4}}}, days=20, replications=2)
    # Four beds are in service for 10 days, and one for the next 10.
    assert row(outcome, "w", "utilisation")["estimate"] == pytest.approx(40 / 50)


def test_a_census_may_give_dates_and_every_day_is_dated(tmp_path):
    (tmp_path / "dates.csv").write_text("admission\n2027-10-30\n2027-10-22\n2027-11-01\n")
    keys = {"start": START, "days": 400, "replications": 2}
    dated = one_ward(0, {"beds": 5, "stay": 12}, census={"file": str(tmp_path / "dates.csv")}, **keys)
    daily = dated.tables["daily"].query("ward == '(all)'").set_index("date")["occupancy"]
    assert len(daily) == 400
    assert daily[["2027-11-02", "2027-11-03", "2027-11-11", "2027-11-13"]].tolist() == [3, 2, 1, 0]
    with pytest.raises(InputError, match=r"dates\.csv, line 4: the admission is after 2027-10-31"):
        one_ward(0, {"beds": 5, "stay": 12}, census={"file": str(tmp_path / "dates.csv")}, start="2027-10-31")


# Intervals


@pytest.mark.parametrize("seed", range(66, 74))
def test_a_short_run_of_a_busy_ward_gives_a_wait_and_an_interval_round_it(seed):
    found = row(one_ward(0.6, {"beds": 7, "stay": exponential(10)}, seed=seed), "w", "mean_wait")
    assert found["exact"] == pytest.approx(6.138, abs=1e-3)
    assert 0 < found["low"] < found["estimate"] < found["high"]
    assert seed != 70 or found["low"] < found["exact"] < found["high"]


def test_the_plain_queue_narrows_the_wait_under_seasonal_demand_and_keeps_its_mean():
    ward = {"beds": 12, "stay": lognormal(5, 6)}
    on, off = (
        row(one_ward(2, ward, {"monthly": WINTER}, replications=n, control_variates=flag), "w", "mean_wait")
        for flag, n in ((True, 40), (False, 200))
    )
    assert on["mcse"] < off["mcse"]
    assert on["estimate"] == pytest.approx(off["estimate"], abs=4 * math.hypot(on["mcse"], off["mcse"]))


@settings(max_examples=50)
@given(
    st.lists(st.tuples(st.integers(-3, 12), st.integers(0, 6), st.integers(0, 2)), min_size=1, max_size=20)
)
def test_spans_are_counted_as_by_looking_at_each_day(spans):
    starts, lengths, group = np.array(spans).T
    starts, ends = starts.astype(float), (starts + lengths).astype(float)
    days = np.arange(10.0)
    counts = np.array(
        [((starts <= days[:, None]) & (days[:, None] < ends))[:, group == g].sum(1) for g in range(3)]
    )
    assert (open_at(starts, ends, group, 3, days) == counts).all()
    assert days_open(starts, ends, group, 3, np.array([0, 4, 10.0])) == pytest.approx(
        np.add.reduceat(counts, [0, 4], 1)
    )
    shares = OpenSpans(starts, ends, 10).time_at_levels(group, 3)
    assert shares == pytest.approx(
        np.array([np.bincount(each, minlength=shares.shape[1]) / 10 for each in counts])
    )


# The joint search

TWO_WARDS = {
    "amu": {
        "beds": 12,
        "when_full": "turn_away",
        "stay": lognormal(1.5, 1),
        "next": {"med": 0.6, "home": 0.4},
    },
    "med": {"beds": 34, "stay": lognormal(6, 7)},
}
LOSS_WARDS = {
    name: {"beds": 1, "when_full": "turn_away", "stay": lognormal(2, 2), "costs": {"open_bed_day": 100}}
    for name in ("a", "b")
}
LOSS_ARRIVALS = {"a": {"rate": 1, "to": "a"}, "b": {"rate": 4, "to": "b"}}
FEW_TURNED_AWAY = {"measure": "p_turned_away", "at_most": 0.06}


def test_wards_that_block_each_other_are_sized_together(tmp_path):
    goals = {
        "amu": {"measure": "p_turned_away", "at_most": 0.05},
        "med": {"measure": "utilisation", "at_most": 0.92},
    }
    arrivals = {"e": {"rate": 10, "to": "amu"}}
    outcome = run(arrivals, TWO_WARDS, find_beds=goals, out=tmp_path)
    # 22 and 39 meet both goals.
    assert sum(beds(outcome).values()) == pytest.approx(61, abs=1)
    sized = {name: ward | {"beds": beds(outcome)[name]} for name, ward in TWO_WARDS.items()}
    again = run(arrivals, sized, seed=2)
    assert row(again, "amu", "p_turned_away")["low"] < 0.05
    assert row(again, "med", "utilisation")["low"] < 0.92
    table = outcome.tables["recommendation"]
    assert (table["one_bed_fewer"] > table["estimate"]).all()
    assert list(outcome.goals.values()) == [True]
    sheet = openpyxl.load_workbook(tmp_path / "tables.xlsx")["Recommendation"]
    assert [cell.value for cell in sheet["D"]] == ["Beds", *beds(outcome).values()]


def test_the_least_cost_takes_more_beds_where_turning_away_is_dear():
    wards = LOSS_WARDS | {"b": LOSS_WARDS["b"] | {"costs": {"open_bed_day": 100, "turned_away": 4000}}}
    outcome = run(
        LOSS_ARRIVALS, wards, find_beds={"*": FEW_TURNED_AWAY}, bed_search={"minimise": "cost"}, days=1500
    )
    cheapest = min(range(30), key=lambda n: 100 * n + 4000 * 4 * lost(n, 8))
    assert cheapest > next(n for n in range(30) if lost(n, 8) <= 0.06) + 2
    assert beds(outcome) == {"a": 5, "b": pytest.approx(cheapest, abs=1)}


def test_a_fixed_number_of_beds_is_split_as_erlang_b_says():
    outcome = run(LOSS_ARRIVALS, LOSS_WARDS, find_beds={"*": FEW_TURNED_AWAY}, bed_search={"total": 13})
    best = min(range(1, 13), key=lambda n: max(lost(n, 2), lost(13 - n, 8)))
    assert beds(outcome) == {"a": best, "b": 13 - best}
    assert list(outcome.goals.values()) == [False]


def test_a_ward_can_have_several_goals_and_one_beyond_reach_does_not_stop_the_others():
    goals = {
        "a": {"measure": "p_met.quick", "at_least": 0.9},
        "b": [FEW_TURNED_AWAY, {"measure": "utilisation", "at_most": 0.55}],
    }
    targets = {"quick": {"ward": "a", "event": "left", "days": 1}}
    outcome = run(LOSS_ARRIVALS, LOSS_WARDS, find_beds=goals, targets=targets)
    assert beds(outcome) == {
        "a": None,
        "b": next(n for n in range(1, 30) if 8 * (1 - lost(n, 8)) / n <= 0.55),
    }
    assert "p_met" not in outcome.answer


# The peak


def winter(goal, **keys):
    goal = {"measure": "utilisation", "at_most": 0.92} | goal
    ward = {"beds": 70, "stay": lognormal(6, 7)}
    return one_ward(
        10, ward, {"monthly": WINTER}, start=START, days=92, find_beds={"w": goal}, warm_up=60, **keys
    )


def test_the_answer_opens_with_the_peak_and_a_goal_can_hold_in_every_month(tmp_path):
    on_average, monthly = winter({}, out=tmp_path), winter({"every": "month"})
    # January's arrivals would fill 10 * 6 * 1.2 beds, less a little for the lag of a week.
    assert beds(monthly)["w"] == pytest.approx(71 / 0.92, abs=1.5)
    assert beds(on_average)["w"] < beds(monthly)["w"] - 4
    assert on_average.answer.startswith("To hold through January 2028")
    assert list(on_average.goals.values()) == [True, False]


def test_a_calendar_of_beds_follows_the_demand(tmp_path):
    calendar = winter({"every": "month", "calendar": True}, replications=30, out=tmp_path).tables["calendar"]
    assert calendar["from"].tolist() == ["2027-11-01", "2027-12-01", "2028-01-01"]
    assert calendar["beds"].tolist() == pytest.approx([60.5 / 0.92, 65.5 / 0.92, 71 / 0.92], abs=2)


def test_a_goal_for_a_share_of_nights_finds_the_quantile_of_the_queue():
    goal = {"measure": "mean_queue", "at_most": 0, "nights": 0.95, "from": 30}
    outcome = one_ward(2, {"beds": 5, "stay": exponential(2)}, find_beds={"w": goal}, replications=20)

    def nobody_waits(n):
        return 1 - 4 / n * n * lost(n, 4) / (n - 4 * (1 - lost(n, 4)))

    assert beds(outcome) == {"w": next(n for n in range(5, 20) if nobody_waits(n) >= 0.95)}
    found = outcome.tables["recommendation"].iloc[0]
    assert found["estimate"] == pytest.approx(nobody_waits(found["beds"]), abs=0.01)


def test_the_mean_demand_is_known_under_drift():
    drifts = {"d": {"variance": 0.02, "persistence": 0.95, "now": 1.3}}
    arrivals = {"drift": "d", "monthly": WINTER}
    outcome = one_ward(10, {"beds": "unlimited", "stay": 2}, arrivals, drifts=drifts, replications=100)
    assert row(outcome, "w", "demand")["law"] == "M(t)/G/∞"
    assert (outcome.checks["mcse"] > 0).any()
    assert outcome.passed


def test_months_add_up_to_the_period():
    ward = {"beds": 9, "stay": exponential(4), "queue_limit": 3}
    outcome = one_ward(2, ward, {"monthly": WINTER}, days=91, control_variates=False)
    months = outcome.tables["periods"]
    for measure in ("occupancy", "utilisation"):
        own = months[months["measure"] == measure]
        mean = np.average(own["estimate"], weights=own["until"] - own["from"])
        assert mean == pytest.approx(row(outcome, "w", measure)["estimate"])
    for measure in ("p_wait", "p_turned_away", "mean_wait"):
        own = months.loc[months["measure"] == measure, "estimate"]
        assert own.min() < row(outcome, "w", measure)["estimate"] < own.max()


# Electives


def waiting_list(slots, **keys):
    backlog = {"p": {"people": 1200, "waited": exponential(280)}}
    lists = {"surgery": {"classes": "p", "slots": slots, "backlog": backlog}}
    return one_ward(
        30 / 7, {"beds": "unlimited", "stay": 2}, waiting_lists=lists, days=182, warm_up=0, **keys
    )


def test_the_list_reaches_the_target_of_nhsrwaitinglists_example(tmp_path):
    outcome = waiting_list(61.15, replications=20, out=tmp_path)
    size = row(outcome, "surgery", "list_size")
    assert size["exact"] == pytest.approx(390, abs=1)
    assert size["estimate"] == pytest.approx(390, abs=4 * size["mcse"])
    assert outcome.tables["waiting_list"]["size"].iloc[0] == 1200
    assert outcome.passed
    assert "covers only the list for admission" in (tmp_path / "report.html").read_text("utf-8")


def test_the_search_for_slots_finds_what_the_flows_say():
    outcome = waiting_list(30, find_slots={"surgery": {"at_least": 0.92}})
    # First come, first served: 18 weeks' referrals are within the standard, and may be 92% of the list.
    needed = (1200 + 26 * 30 - 18 * 30 / 0.92) / 26
    assert outcome.summary["slots_needed"][0]["slots"] == pytest.approx(math.ceil(needed), abs=1)


def test_one_slot_fewer_is_shown_to_miss_the_goal_even_where_only_fresh_numbers_ruled_it_out():
    def search(goal, seed):
        return waiting_list(54, find_slots={"surgery": {"at_least": goal}}, seed=seed)

    for seed in range(3):
        # A goal that the search's own numbers only just meet.
        tried = search(0.9, seed).tables["slots"]
        goal = tried.loc[tried["estimate"] >= 0.9, "estimate"].min() - 1e-9
        blocks = [block for section in search(goal, seed).sections for block in section.blocks]
        table = next(block.table for block in blocks if "With one fewer" in getattr(block, "table", ()))
        assert float(table["With one fewer"].iloc[0].rstrip("%")) < round(100 * goal, 1)


def test_a_what_if_that_changes_a_list_is_told_by_that_list():
    outcome = waiting_list(30, what_if={"more": {"waiting_lists.surgery.slots": 61.15}})
    told = re.search(r"With 'more', the list for surgery ends at (\d+) patients", outcome.answer)
    assert int(told[1]) == pytest.approx(390, abs=40)


def test_elective_recovery_runs_and_escalating_early_cancels_fewer():
    outcome = scenarios.run("elective-recovery", replications=4, set={"find_slots": {}}, workers=1)
    changes = outcome.tables["changes"].query("measure == 'cancellations'")
    assert changes["high"].iloc[0] < 0
    assert outcome.passed


# Inputs from files, and their uncertainty


def test_a_scenario_takes_its_network_from_a_file_and_carries_its_error(tmp_path):
    ward = {"beds": "unlimited", "stay": exponential(2), "next": {"home": 0.5, "other": 0.5}}
    ward["classes"] = {"p": {"stay": exponential(3)}}
    names = ["arrivals.p.rate", "wards.w.stay_scale"]
    uncertainty = {"names": names, "covariance": [[0.3**2, 0], [0, 0.04**2]]}
    data = {"arrivals": {"p": {"rate": 10, "to": "w"}}, "wards": {"w": ward}, "exits": "other"}
    Network.parse(data | {"uncertainty": uncertainty, "warnings": ["A doubt."]}).save(tmp_path / "model.toml")
    (tmp_path / "plan.toml").write_text(
        'kind = "capacity"\nnetwork = { file = "model.toml" }\ndays = 365\nreplications = 20\n'
        '[wards.w]\nbeds = 60\nnext = "home"\nclasses.p.when_full = "turn_away"\n'
    )
    outcome = scenarios.run(tmp_path / "plan.toml", workers=1)
    found = row(outcome, "w", "occupancy")
    assert found["exact"] == pytest.approx(30, rel=1e-4)
    assert found["parameter_se"] == pytest.approx(30 * math.hypot(0.03, 0.04), rel=0.1)
    assert any("A doubt." in warning for warning in outcome.warnings)
    loaded = scenarios.load(tmp_path / "plan.toml")
    assert scenarios.load(loaded, {"seed": 1}).wards == loaded.wards


def test_empirical_stays_come_from_a_file_with_their_error_and_stay_out_of_the_report(tmp_path):
    los = np.random.default_rng(1).exponential(5, 200).round(4)
    pd.DataFrame({"los": los}).to_csv(tmp_path / "stays.csv", index=False)
    ward = {"beds": "unlimited", "stay": {"empirical": {"file": str(tmp_path / "stays.csv")}}}
    outcome = one_ward(4, ward, {"counted_days": 100}, replications=20, out=tmp_path / "out")
    found = row(outcome, "w", "occupancy")
    assert found["exact"] == pytest.approx(4 * los.mean())
    assert found["parameter_se"] == pytest.approx(math.hypot(4 * stats.sem(los), 0.2 * los.mean()), rel=0.1)
    assert str(los.max()) not in (tmp_path / "out" / "report.html").read_text("utf-8")
    (tmp_path / "stays.csv").write_text("los,destination\n" + "1,home\n2,home\n" * 20 + "3,\n")
    with pytest.raises(InputError, match=r"stays\.csv, line 42: these stays have not ended"):
        one_ward(4, ward)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"find_beds": {"w": {"measure": "p_wait", "at_most": 0.1, "nights": 0.9}}}, "no value on one night"),
        ({"find_beds": {"w": {"measure": "p_wait", "at_most": 0.1, "calendar": True}}}, "needs its steps"),
        ({"find_beds": {"w": {"measure": "p_wait", "at_most": 0.1, "from": START}}}, "Add `start`"),
        ({"find_beds": {"w": {"measure": "p_wait", "at_most": 0.1, "from": 999}}}, "leave no day"),
        ({"find_beds": {"w": {"measure": "p_wait", "at_mots": 0.1}}}, r"find_beds\.w\.at_mots.*'at_most'"),
        ({"find_beds": {"*": FEW_TURNED_AWAY}}, "fits no ward"),
        ({"bed_search": {"total": 9}}, "no ward has a goal"),
        (
            {"find_beds": {"w": {"measure": "p_wait", "at_most": 0.1}}, "bed_search": {"minimise": "cost"}},
            "cost nothing",
        ),
        ({"find_slots": {"x": {}}}, "'x' is not a waiting list"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(keys, message):
    with pytest.raises(InputError, match=message):
        one_ward(1, {"beds": 3, "stay": 2}, **keys)


def test_a_ward_that_nobody_can_reach_gets_a_warning():
    outcome = run(
        {"p": {"rate": 1, "to": "w"}}, {name: {"beds": 3, "stay": 1} for name in ("w", "x")}, days=30
    )
    assert "No patient can reach the ward 'x'" in outcome.warnings[0]


def test_the_answer_tells_of_the_ward_that_a_what_if_changes_most():
    wards = {name: {"beds": "unlimited", "stay": 2} for name in ("a", "b")}
    outcome = run(LOSS_ARRIVALS, wards, what_if={"fewer": {"arrivals.b.rate": 0}}, days=100)
    assert "With 'fewer', 0 beds are in use in b, against " in outcome.answer
