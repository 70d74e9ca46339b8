"""Waiting lists: by hand, against Ciw, against queueing theory, and NHSRwaitinglist's worked example."""

import ciw
import numpy as np
import pandas as pd
import pytest
import simpy
from scipy import stats

from sim import NetworkProcess, Streams
from sim.models import InputError, Network
from sim.models.wards.list_theory import (
    expected_list_size,
    expected_long_waits,
    has_exact_law,
    relief_slots,
    target_list_size,
)
from sim.models.wards.periods import DEFAULT_START, RunDays
from sim.wards.engine import simulate_flow
from sim.wards.patients import draw_patients
from sim.wards.plan import Plan

# A right simulator is further than this many standard errors from the truth for 1 seed in 10,000.
FAR = 3.9
PRIORITY = {"urgent": 1, "routine": 2}


def network(classes, ward=None, keys=None, **waiting_list):
    listed = [name for name in classes if name != "emergency"]
    return Network.parse(
        {
            "arrivals": {
                name: {"to": "w", "priority": PRIORITY.get(name)} | own for name, own in classes.items()
            },
            "wards": {"w": {"beds": "unlimited", "stay": 1} | (ward or {})},
            "waiting_lists": {"list": {"classes": listed, "hour": 12} | waiting_list},
        }
        | (keys or {})
    )


def started(times, ward=None, days=100, warm_up=0, census=None, **waiting_list):
    """Day 0 is a Monday, and sessions are at noon."""
    model = network({name: {} for name in times}, ward, **waiting_list)
    tables = {name: pd.DataFrame({"time": values}, dtype=float) for name, values in times.items()}
    env = simpy.Environment()
    return NetworkProcess(env, model, days=days, warm_up=warm_up, arrivals=tables, census=census, rng=1)


def replay(*arguments, **keys):
    process = started(*arguments, **keys)
    process.env.run()
    return process


def test_slots_go_by_priority_and_then_to_the_longest_wait_on_their_weekdays():
    process = replay({"routine": [0.6, 0.7, 0.8], "urgent": [2]}, slots=3, weekdays={"mon": 2, "thu": 1})
    assert process.referrals()["left"].tolist() == [7.5, 7.5, 10.5, 3.5]
    visits = process.result()
    assert visits["referred"].tolist() == [0.6, 0.7, 0.8, 2]
    assert visits["requested"].tolist() == visits["admitted"].tolist() == [7.5, 7.5, 10.5, 3.5]


def test_a_patient_with_no_bed_is_cancelled_and_rebooked_with_the_clock_running():
    times = {"emergency": [0.2], "routine": [0, 0.1]}
    process = replay(
        times, {"beds": 1}, days=14, slots=5, rebook_after=3, slot_cost=10, cancellation_cost=100
    )
    referrals = process.referrals()
    assert referrals["left"].tolist() == [3.5, 1.5]
    assert referrals["cancellations"].tolist() == [1, 0]
    totals = process.flow().referrals["list"].totals()
    assert totals == (2, 2, 0, 1, 10, 7, pytest.approx(3.5 + 1.4), 200)
    assert process.result()["cancellations"].tolist() == [1, 0, pd.NA]


def test_a_cancelled_patients_slot_is_lost_even_with_no_delay_in_rebooking():
    process = replay({"routine": [0, 0, 0]}, {"beds": 1, "stay": 0.5}, slots=15, rebook_after=0)
    assert process.referrals()[["left", "cancellations"]].to_numpy().tolist() == [
        [0.5, 0],
        [1.5, 1],
        [2.5, 2],
    ]


def test_a_bed_freed_at_the_hour_of_a_session_is_used_but_an_emergency_then_comes_first():
    assert replay({"routine": [0, 0]}, {"beds": 1}, slots=5).referrals()["left"].tolist() == [0.5, 1.5]
    assert replay({"routine": [0], "emergency": [0.5]}, {"beds": 1}, slots=5).referrals()["left"][0] == 7.5


def test_notice_and_beds_kept_for_emergencies():
    assert replay({"routine": [0]}, slots=5, notice=4.6).referrals()["left"].tolist() == [7.5]
    process = replay({"routine": [0, 0, 0]}, {"beds": 3}, slots=15, keep_free=1)
    assert process.referrals()["left"].tolist() == [0.5, 0.5, 7.5]


@pytest.mark.parametrize("warm_up", [0, 3, 10.4])
def test_fractions_of_slots_carry_over_whatever_the_warm_up(warm_up):
    calendar = [{"from": "2024-01-08", "until": "2024-01-15", "slots": 0}, {"from": 14, "extra": 0.5}]
    model = network({"routine": {}}, keys={"start": "2024-01-01"}, slots=12, calendar=calendar)
    times, slots = model.waiting_lists["list"].sessions(RunDays(-warm_up, 21, DEFAULT_START))
    assert (times[times > 0] - 0.5).tolist() == [0, 1, 2, 3, 4, 14, 15, 16, 17, 18]
    assert slots[times > 0].tolist() == [2, 2, 3, 2, 3, 2, 3, 2, 3, 2]


def test_a_backlog_keeps_its_time_waited_and_replaces_the_list_left_by_the_warm_up():
    backlog = {"routine": [130, 200, 125, 3]}
    process = replay({"routine": [-0.2, 1]}, days=10, warm_up=5, slots=1, weekdays="wed", backlog=backlog)
    referrals = process.referrals()
    assert referrals["status"].tolist() == [
        "admitted",
        "admitted",
        "waiting",
        "waiting",
        "replaced",
        "waiting",
    ]
    assert referrals["wait"].tolist() == [202.5, 139.5, 135, 13, 0.2, 9]
    record, days = process.flow().referrals["list"], np.array([0, 1, 3])
    assert record.waiting(days).tolist() == [4, 5, 4]
    assert record.within_standard(days).tolist() == [2, 2, 2]


def test_those_waiting_in_a_census_join_their_list_with_the_time_waited():
    census = pd.DataFrame({"class": "routine", "days": [0.5, 20, 140], "waiting": [0, 1, 1]})
    process = replay({"routine": [0]}, census=census, slots=5)
    assert process.referrals()["wait"].tolist() == [140.5, 21.5, 2.5]


def test_a_users_process_reads_the_list_and_adds_referrals_and_sessions():
    process = started({"routine": [0, 1], "urgent": []}, {"beds": 2}, slots=0)
    waiting_list = process.waiting_lists["list"]
    process.env.run(2)
    added = process.add_patient("urgent")
    process.env.run(3)
    assert [(p.id, p.status, p.referred) for p in waiting_list] == [
        (3, "on_list", 2),
        (1, "on_list", 0),
        (2, "on_list", 1),
    ]
    waiting_list.add_session(3)
    assert process.env.run(process.cancellation()).id == 2
    assert (added.admitted, len(waiting_list)) == (3, 1)


class Lookup(ciw.dists.Distribution):
    def __init__(self, values):
        self.values = values

    def sample(self, t=None, ind=None):
        return self.values[ind.id_number - 1]


@pytest.mark.parametrize("beds", ["unlimited", 4])
def test_ciws_slotted_service_agrees_patient_by_patient(beds):
    """Ciw's capacitated slots start patients only until 4 are in service: ours cancel the rest."""
    rates = {"urgent": {"rate": 0.3}, "routine": {"rate": 1.3 if beds == "unlimited" else 0.8}}
    ward = {"beds": beds, "stay": {"gamma": {"mean": 1.5, "sd": 1.2}}}
    # Ciw has no session on the first Monday.
    keys = {"weekdays": ["mon", "wed", "fri"], "calendar": [{"until": 1, "slots": 0}], "rebook_after": 0}
    model = network(rates, ward, slots=12, **keys)
    plan = Plan(model, 1000)
    patients = draw_patients(plan, Streams(1))
    flow = simulate_flow(plan, patients)
    gaps = {
        name: [ciw.dists.Sequential([*np.diff(patients.arrived[patients.group == g], prepend=0), np.inf])]
        for g, name in enumerate(rates)
    }
    slots = ciw.Slotted(slots=[2, 4, 7], slot_sizes=[4, 4, 4], capacitated=beds == 4, offset=0.5)
    theirs = ciw.Simulation(
        ciw.create_network(
            arrival_distributions=gaps,
            service_distributions={name: [Lookup(patients.stay)] for name in rates},
            priority_classes={"urgent": 0, "routine": 1},
            number_of_servers=[slots],
        )
    )
    theirs.simulate_until_max_time(1000)
    records = pd.DataFrame(theirs.get_all_records()).sort_values("id_number")
    assert records["service_start_date"].tolist() == flow.admitted[np.isfinite(flow.left)].tolist()
    assert (flow.referrals["list"].totals().cancellations > 100) == (beds == 4)


def replicated(model, days, runs, warm_up=0):
    plan = Plan(model, days, warm_up)
    return [
        simulate_flow(plan, draw_patients(plan, Streams(1, run))).referrals["list"] for run in range(runs)
    ]


def assert_means(samples, truth):
    samples = np.array(samples, float)
    errors = samples.std(axis=0, ddof=1) / len(samples) ** 0.5
    assert np.all(np.abs(samples.mean(axis=0) - truth) <= FAR * errors + 1e-9), (samples.mean(axis=0), truth)


def test_the_exact_law_gives_the_closed_forms():
    every_day = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
    # One slot a day leaves a mean of rho^2 / 2(1 - rho) behind it, as in M/D/1.
    single = network({"routine": {"rate": 0.6}}, slots=7, weekdays=every_day)
    assert expected_list_size(single, "list", [0.5, 1], 400) == pytest.approx([0.45, 0.75])
    # With no slots the list is an infinite-server queue, served by removal.
    hazard = -np.log(0.9) / 7
    idle = network({"routine": {"rate": 2}}, slots=0, removals=0.1, backlog={"routine": [50] * 300})
    survival = np.exp(-hazard * np.array([7, 140]))
    sizes = 300 * survival + 2 / hazard * (1 - survival)
    assert expected_list_size(idle, "list", [7, 140]) == pytest.approx(sizes)
    early = 2 / hazard * (np.exp(-hazard * 126) - survival[1])
    assert expected_long_waits(idle, "list", 140) == pytest.approx(300 * survival[1] + early)


def test_the_exact_law_gives_baileys_bulk_service_queue():
    """After a session of s slots, the mean is the sum of 1/(1 - z) over the roots of z^s = exp(m(z - 1))."""
    slots, mean = 5, 4.2
    roots = np.zeros(slots - 1, complex)
    for _ in range(500):
        roots = np.exp(2j * np.pi * np.arange(1, slots) / slots + mean * (roots - 1) / slots)
    bailey = np.sum(1 / (1 - roots)).real - (slots * (slots - 1) - mean**2) / (2 * (slots - mean))
    weekly = network({"routine": {"rate": mean / 7}}, slots=slots, weekdays="mon")
    assert expected_list_size(weekly, "list", [0.5], 3000)[0] == pytest.approx(bailey)


@pytest.mark.parametrize(
    "backlog", [{}, {"routine": {"people": 60, "waited": {"exponential": {"mean": 20}}}}]
)
def test_the_simulated_list_has_the_exact_size_and_long_waits(backlog):
    referrals = {
        "rate": 1.5,
        "weekdays": [1, 1, 1, 1, 1, 0, 0],
        "surges": [{"from": 20, "until": 30, "factor": 2}],
    }
    pause = [{"from": 25, "until": 39, "slots": 2}]
    keys = {"slots": 11.3, "calendar": pause, "removals": 0.04, "standard_weeks": 2, "backlog": backlog}
    model, days = network({"routine": referrals}, **keys), np.array([0, 10, 45, 80])
    records = replicated(model, 81, 300, warm_up=20)
    assert_means([record.waiting(days) for record in records], expected_list_size(model, "list", days, 20))
    long_waits = [expected_long_waits(model, "list", day, 20) for day in days[2:]]
    assert_means([record.waiting(days[2:], 14) for record in records], long_waits)


def test_an_urgent_class_has_the_list_that_it_would_have_alone():
    alone = network({"urgent": {"rate": 0.6}}, slots=5)
    records = replicated(network({"urgent": {"rate": 0.6}, "routine": {"rate": 1}}, slots=5), 57, 300)
    days = np.array([7, 56])
    assert_means(
        [record.waiting(days, group=0) for record in records], expected_list_size(alone, "list", days)
    )


def test_removals_take_their_share_a_week():
    process = replay({"routine": [0] * 3000}, days=2000, slots=0, removals=0.2)
    assert stats.kstest(0.8 ** (process.referrals()["wait"] / 7), "uniform").pvalue > 1e-4


def test_nhsrwaitinglists_worked_example():
    target = target_list_size(30, 52, factor=4)
    slots = relief_slots(30, 1200, target, weeks=26)
    assert (target, round(slots, 2)) == (390, 61.15)
    backlog = {"routine": {"people": 1200, "waited": {"exponential": {"mean": 280}}}}
    model = network({"routine": {"rate": 30 / 7}}, slots=slots, backlog=backlog)
    assert expected_list_size(model, "list", [182]) == pytest.approx([390])
    assert_means([record.waiting(np.array([182])) for record in replicated(model, 183, 100)], 390)


@pytest.mark.parametrize(
    "model",
    [
        network({"routine": {"rate": 1}}, {"beds": 500}, slots=9),
        network({"routine": {"rate": 1, "group_size": 2}}, slots=9),
        network({"routine": {"rate": 1}}, slots=9, notice=7),
    ],
)
def test_no_exact_result_is_offered_outside_its_cases(model):
    assert not has_exact_law(model, "list")
    with pytest.raises(InputError, match="no exact law"):
        expected_list_size(model, "list", [1])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"classes": "routin"}, "waiting_lists.list.classes: .*Did you mean 'routine'"),
        ({"classes": ["routine", "routine"]}, "already on the list"),
        ({"backlog": {"emergency": [3]}}, "waiting_lists.list.backlog: 'emergency' is not one of"),
        ({"weekdays": []}, "waiting_lists.list.weekdays: no day has slots"),
        ({"weekdays": ["monday"]}, "waiting_lists.list.weekdays.* 'mon'"),
        ({"removals": 2}, "waiting_lists.list.removals"),
        ({"calendar": [{"from": "2027-01-01", "slots": 0}]}, "waiting_lists.list.calendar: it has a date"),
        ({"calendar": [{"from": 3}]}, "exactly one of `slots` and `extra`"),
    ],
)
def test_a_bad_list_is_refused_by_its_key(keys, message):
    model = network({"routine": {}, "emergency": {}}, slots=5)
    with pytest.raises(InputError, match=message):
        model.replace(waiting_lists={"list": {"classes": "routine", "slots": 5} | keys})


def test_a_network_with_a_list_is_saved_whole(tmp_path):
    backlog = {"routine": [3, 9], "urgent": {"people": 4, "waited": 6}}
    ward = {
        "beds": 4,
        "escalation": {"beds": 2, "open_when": {"queue": 3}},
        "calendar": [{"beds": "unlimited"}],
    }
    model = network({"routine": {}, "urgent": {}}, ward, slots=5, weekdays="tue", backlog=backlog)
    model.save(tmp_path / "model.toml")
    assert Network.load(tmp_path / "model.toml") == model


def test_those_who_waited_for_a_slot_or_a_bed_still_leave_at_the_hours_of_discharge():
    afternoons = [{"hourly": [0] * 14 + [1] + [0] * 9}]
    ward = {"beds": 8, "stay": {"gamma": {"mean": 4, "sd": 3}}, "discharges": afternoons}
    model = network(
        {"routine": {"rate": 0.5}, "emergency": {"rate": 1.5}}, ward, slots=4, backlog={"routine": [9]}
    )
    process = NetworkProcess(simpy.Environment(), model, days=300, rng=1)
    process.env.run()
    overnight = process.result().query("left // 1 > admitted // 1")
    assert min((overnight["wait"] > 0).sum(), overnight["referred"].notna().sum()) > 50
    assert set(overnight["left"] % 1 * 24 // 1) == {14}
    np.testing.assert_allclose(overnight["left"] - overnight["admitted"], overnight["stay"], atol=1e-9)
