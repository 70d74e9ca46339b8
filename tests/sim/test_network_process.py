"""A network in the user's own environment: what can be read, changed and waited for."""

import numpy as np
import pandas as pd
import pytest
import simpy
from hypothesis import given, settings
from hypothesis import strategies as st

from sim import CohortProcess, JointCohort, NetworkProcess, simulate_network, strategies
from sim.models import InputError, Network, PhaseType

pytestmark = pytest.mark.filterwarnings("ignore:No patient can reach")

BUSY = Network.parse(
    {
        "arrivals": {"p": {"rate": 2, "to": "a"}},
        "wards": {
            "a": {"beds": 5, "stay": {"gamma": {"mean": 2, "sd": 2}}, "next": {"b": 0.3, "home": 0.7}},
            "b": {"beds": 2, "stay": 2, "patience": 3, "calendar": [{"weekdays": ["sun"], "extra": -1}]},
        },
    }
)


def replaying(times, days=100, **ward):
    network = Network.parse({"arrivals": {"p": {"to": "w"}}, "wards": {"w": {"beds": 1, "stay": 10} | ward}})
    env = simpy.Environment()
    return env, NetworkProcess(env, network, days=days, arrivals={"p": pd.DataFrame({"time": times})}, rng=1)


def test_it_joins_the_environment_and_leaves_nothing_on_it_past_its_end():
    env = simpy.Environment()
    process = NetworkProcess(env, BUSY, days=50, rng=1)
    assert (env.now, len(process.result()), process.finished.triggered) == (0, 0, False)
    env.run()
    assert (env.now, process.finished.processed) == (50, True)


@pytest.mark.parametrize("now", [0, -7.3, 123_456.789])
def test_networks_that_share_an_environment_give_the_visits_that_they_give_alone(now):
    env = simpy.Environment(now)
    first = NetworkProcess(env, BUSY, days=200, warm_up=10.1, rng=1)
    env.run(now + 20.7)
    second = NetworkProcess(env, BUSY, days=300, rng=2)
    env.run(first.finished & second.finished)
    assert first.result().equals(simulate_network(BUSY, days=200, warm_up=10.1, rng=1))
    assert second.result().equals(simulate_network(BUSY, days=300, rng=2))
    assert (first.day, second.day) == (200, 300)


def test_a_result_part_of_the_way_through_is_that_of_a_shorter_run():
    env, process = replaying([0, 1, 2, 30])
    env.run(15)
    so_far = process.result()
    assert so_far["status"].tolist() == ["left", "in_bed", "waiting"]
    assert so_far["wait"].tolist() == [0, 9, 13]
    ward = process.wards["w"]
    assert [(p.id, p.status, p.wait, p.placed) for p in (*ward.patients, *ward.queue)] == [
        (2, "in_bed", 9, "w"),
        (3, "waiting", 13, None),
    ]
    assert repr(ward) == "<w: 1 of 1 beds in use, 1 waiting>"


def test_opened_beds_admit_at_once_and_closed_ones_go_as_their_patients_leave():
    env, process = replaying([0, 1, 2, 3, 4])
    ward = process.wards["w"]
    env.run(5)
    ward.open_beds(2)
    assert (ward.beds, ward.in_use, len(ward.queue)) == (3, 3, 2)
    env.run(6)
    ward.close_beds(2)
    assert (ward.beds, ward.in_use) == (1, 3)
    env.run(process.finished)
    assert process.result()["admitted"].tolist() == [0, 5, 5, 15, 25]
    opened, in_service = process.flow().bed_days()
    # One of the two closed beds empties on day 10, and the other on day 15.
    assert (opened[0], in_service[0]) == (102, 102 + 4 + 9)


def test_a_users_beds_add_to_the_calendars():
    env, process = replaying([0] * 5, calendar=[{"from": 2, "beds": 3}])
    env.run(1)
    process.wards["w"].open_beds(1)
    env.run(process.finished)
    assert process.result()["admitted"].tolist() == [0, 1, 2, 2, 10]


def test_an_added_patient_competes_for_beds_and_changes_nobody_elses_draws():
    env = simpy.Environment()
    process = NetworkProcess(env, BUSY, days=100, rng=1)
    env.run(40)
    added = [process.add_patient(), process.add_patient("p", ward="b", stay=0.5)]
    assert added[0].status == "expected"
    env.run(process.finished)
    visits, alone = process.result(), simulate_network(BUSY, days=100, rng=1)
    for patient in added:
        row = visits[visits["id"] == patient.id].iloc[0]
        assert (row["requested"], row["ward"], row["status"]) == (40, patient.ward, patient.status)
    assert visits.iloc[-1]["stay"] == 0.5
    others = visits[visits["id"] < added[0].id]
    for column in ("requested", "stay"):
        assert others.query("ward == 'a'")[column].tolist() == alone.query("ward == 'a'")[column].tolist()


def test_patients_added_by_a_users_clock_take_the_beds_freed_at_that_instant():
    env, process = replaying([], days=20, stay=0.1, when_full="turn_away")

    def door():
        for _ in range(100):
            process.add_patient()
            yield env.timeout(0.1)

    env.process(door())
    env.run(process.finished)
    assert process.result()["status"].tolist() == ["left"] * 100


def test_an_added_patient_has_the_covariates_given():
    stay = PhaseType.coxian([], [0.5])
    arrivals = {"rate": 0, "to": "w", "population": {"covariates": {"age": 70}}}
    network = Network.parse({"arrivals": {"p": arrivals}, "wards": {"w": {"beds": 1, "stay": stay}}})
    env = simpy.Environment()
    process = NetworkProcess(env, network, days=5, rng=1)
    patients = [process.add_patient(), process.add_patient(covariates={"age": 91})]
    env.run()
    assert [patient.covariates["age"] for patient in patients] == process.result()["age"].tolist() == [70, 91]


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda process: process.add_patient("q"), "'q' is not a class"),
        (lambda process: process.add_patient(ward="ww"), "Did you mean 'w'"),
        (lambda process: process.add_patient(stay=-1), "Give a number of days"),
        (lambda process: process.add_patient(covariates={"age": 3}), "'age' is not a covariate"),
        (lambda process: process.wards["w"].open_beds(1.5), "1.5 is not a number of beds"),
        (lambda process: process.wards["w"].close_beds(2), "only 1 beds open"),
        (lambda process: (process.env.run(), process.add_patient()), "The run ended on day 100"),
    ],
)
def test_a_bad_action_is_refused_and_changes_nothing(act, message):
    env, process = replaying([0])
    with pytest.raises(InputError, match=message):
        act(process)
    env.run()
    assert (len(process.result()), process.beds) == (1, 1)


def collect(env, wait):
    seen = []

    def watch():
        while True:
            patient = yield wait()
            seen.append((patient.id, patient.ward, env.now))

    env.process(watch())
    return seen


def rows(visits, column):
    return sorted(visits.dropna(subset=column)[["id", "ward", column]].itertuples(index=False, name=None))


@given(strategies.networks(), st.integers(0, 99))
def test_a_process_that_waits_again_at_once_sees_every_event_and_changes_nothing(network, seed):
    env = simpy.Environment()
    process = NetworkProcess(env, network, days=10, rng=seed)
    events = (process.arrival, process.admission, process.discharge, process.loss)
    arrivals, admissions, discharges, losses = (collect(env, wait) for wait in events)
    env.run(process.finished)
    visits = process.result()
    assert visits.equals(simulate_network(network, days=10, rng=seed))
    assert sorted(arrivals) == rows(visits, "requested")
    assert sorted(admissions) == rows(visits, "admitted")
    assert sorted(discharges) == rows(visits.dropna(subset="bed"), "left")
    assert sorted(losses) == rows(visits[visits["bed"].isna()], "left")
    assert len(process.queue) == np.sum(visits["status"] == "waiting")
    assert process.in_use == len(process.patients) == visits["status"].isin(["in_bed", "blocked"]).sum()


def test_a_process_opens_beds_while_the_queue_is_long():
    env, process = replaying([0, 1, 2, 3])
    ward = process.wards["w"]

    def manager():
        while len(ward.queue) < 2:
            yield ward.queue.changed()
        ward.open_beds(4)

    env.process(manager())
    changes = collect(env, ward.queue.changed)
    env.run(process.finished)
    assert process.result()["admitted"].tolist() == [0, 2, 2, 3]
    assert [(patient, time) for patient, _, time in changes] == [(2, 1), (3, 2), (2, 2), (3, 2)]


@settings(max_examples=5)
@given(strategies.cohort_models(), strategies.joint_models())
def test_the_three_simulators_share_an_environment_and_each_gives_what_it_gives_alone(claims, joint):
    makers = [
        lambda env: NetworkProcess(env, BUSY, days=40, rng=1),
        lambda env: CohortProcess(env, claims, people=5, follow_up=30, rng=1),
        lambda env: JointCohort(env, joint, 5, rng=1),
    ]

    def tables(process):
        result = process.result()
        if isinstance(process, NetworkProcess):
            return [result]
        return [result.people, result.events if isinstance(process, CohortProcess) else result.measurements]

    shared = simpy.Environment()
    together = [make(shared) for make in makers]
    shared.run(shared.all_of([process.finished for process in together]))
    for make, process in zip(makers, together, strict=True):
        env = simpy.Environment()
        alone = make(env)
        env.run(alone.finished)
        assert all(a.equals(b) for a, b in zip(tables(process), tables(alone), strict=True))
