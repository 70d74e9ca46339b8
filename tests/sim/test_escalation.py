"""Escalation beds and outliers who move back: by hand, against a Markov chain, and on random networks."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
import simpy
from hypothesis import given
from hypothesis import strategies as st

from sim import NetworkProcess, Streams, simulate_network, strategies
from sim.models import InputError, Network
from sim.wards.engine import simulate_flow
from sim.wards.patients import draw_patients
from sim.wards.plan import Plan

FAR = 3.9


def replay(wards, rows, days=100, census=None, **keys):
    """`rows` has, for each ward, the time and the stay of each patient who comes to it."""
    network = Network.parse({"arrivals": {name: {"to": name} for name in rows}, "wards": wards, **keys})
    tables = {name: pd.DataFrame(given, columns=["time", "los"]) for name, given in rows.items()}
    process = NetworkProcess(simpy.Environment(), network, days=days, arrivals=tables, census=census, rng=1)
    process.env.run()
    return process


def escalating(rows, beds=1, ward=None, **step):
    process = replay(
        {"w": {"beds": beds, "stay": 1, "escalation": step | {"beds": 2}} | (ward or {})}, {"w": rows}
    )
    return process.result()["admitted"].tolist(), tuple(process.escalations().iloc[0, 1:])


def test_beds_open_at_the_queues_level_and_close_when_the_patients_fit_the_usual_beds():
    admitted, use = escalating([(0, 10), (1, 3), (2, 5), (8, 1)], open_when={"queue": 2}, bed_day_cost=100)
    assert admitted == [0, 2, 2, 10]
    assert use == (1, 5, 10, 1000)


def test_beds_open_at_the_level_of_occupancy_in_time_for_the_next_arrival():
    ward = {"when_full": "turn_away", "costs": {"open_bed_day": 7}}
    admitted, use = escalating([(0, 4), (1, 4), (1, 2)], beds=2, ward=ward, open_when={"occupancy": 1})
    assert admitted == [0, 1, 1]
    assert use == (1, 3, 6, 42)


def test_beds_that_are_stood_down_cost_until_they_are_empty():
    rows = [(0, 10), (1, 3), (2, 5), (3, 1)]
    admitted, use = escalating(rows, open_when={"queue": 2}, close_when={"queue": 0}, bed_day_cost=1)
    assert admitted == [0, 2, 2, 10]
    assert use == (1, 5, 3 + 5, 8)


def test_a_delay_and_a_shortest_opening():
    admitted, use = escalating([(0, 10), (1, 1)], open_when={"queue": 1}, delay=2, min_days=30)
    assert admitted == [0, 3]
    assert use == (1, 30, 60, 0)


def test_a_discharge_and_an_arrival_at_one_instant_do_not_close_and_reopen_the_beds():
    assert escalating([(0, 2), (2, 2), (4, 2)], open_when={"occupancy": 1})[1] == (1, 6, 12, 0)


def test_steps_open_in_turn_for_a_census_and_a_pool_watches_its_wards():
    steps = [{"beds": 1, "open_when": {"occupancy": 1}}, {"beds": 2, "open_when": {"queue": 2}}]
    census = pd.DataFrame({"days": [1, 0, 0, 0], "waiting": [0, 1, 1, 1]})
    pools = {"annexe": {"beds": 0, "wards": "w", "escalation": steps}}
    process = replay({"w": {"beds": 1, "stay": 5}}, {"w": []}, census=census, pools=pools)
    assert process.result()["placed"].tolist() == ["w", "annexe", "annexe", "annexe"]
    assert process.escalations().iloc[0].tolist() == ["annexe", 2, 5, 15, 0]


def escalation_chain(rate, beds, extra, queue_level, longest=80):
    """M/M/c with a mean stay of 1. A state is the beds in use, the queue, and whether the step is open."""

    def settle(in_bed, queue, is_open):
        is_open = is_open or queue - max(beds - in_bed, 0) >= queue_level
        admitted = min(queue, max(beds + extra * is_open - in_bed, 0))
        in_bed, queue = in_bed + admitted, queue - admitted
        return in_bed, queue, is_open and not (queue == 0 and in_bed <= beds)

    states, moves = [(0, 0, False)], []
    for number, (in_bed, queue, is_open) in enumerate(states):
        arrival, discharge = (in_bed, min(queue + 1, longest), is_open), (max(in_bed - 1, 0), queue, is_open)
        for target, speed in ((settle(*arrival), rate), (settle(*discharge), in_bed)):
            if target not in states:
                states.append(target)
            moves.append((number, states.index(target), speed))
    generator = np.zeros((len(states), len(states)))
    for source, target, speed in moves:
        generator[source, target] += speed
        generator[source, source] -= speed
    equations = np.vstack([generator.T[1:], np.ones(len(states))])
    chances = np.linalg.solve(equations, np.eye(len(states))[-1])
    _, queue, is_open = np.array(states, float).T
    openings = sum(chances[a] * speed for a, b, speed in moves if is_open[b] > is_open[a])
    return chances @ queue, chances @ is_open, openings


def test_escalation_agrees_with_its_markov_chain():
    ward = {
        "beds": 4,
        "stay": {"exponential": {"mean": 1}},
        "escalation": {"beds": 2, "open_when": {"queue": 3}},
    }
    plan = Plan(Network.parse({"arrivals": {"p": {"rate": 4, "to": "w"}}, "wards": {"w": ward}}), 500, 30)
    seen = []
    for run in range(60):
        flow = simulate_flow(plan, draw_patients(plan, Streams(1, run)))
        waiting_days = np.sum(np.clip(flow.admitted, 0, 500) - np.clip(flow.requested, 0, 500))
        use = flow.escalations["w"].totals()
        seen.append(np.array([waiting_days, use.days, use.openings]) / 500)
    errors = np.std(seen, axis=0, ddof=1) / len(seen) ** 0.5
    assert np.all(np.abs(np.mean(seen, axis=0) - escalation_chain(4, 4, 2, 3)) < FAR * errors)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"open_when": {}}, "wards.w.escalation.0.open_when: there is no level"),
        ({"open_when": {"occupancy": 95}}, "open_when.occupancy: .* 0.95 for 95%"),
        ({"open_when": {"queue": 0}}, "open_when.queue: a level of 0 is always reached"),
    ],
)
def test_a_bad_step_is_refused_by_its_key(step, message):
    with pytest.raises(InputError, match=message):
        escalating([], **step)


def two_wards(**own):
    return {
        "a": {"beds": 1, "stay": 1, "overflow": "b", "move_back": True} | own,
        "b": {"beds": 1, "stay": 1},
    }


def spells(process):
    return sorted(zip(*(column.tolist() for column in process.flow().spells()), strict=True))


def test_an_outlier_moves_back_and_frees_the_hosts_bed_without_changing_the_stay():
    process = replay(two_wards(), {"a": [(0, 3), (1, 9)], "b": [(2, 1)]})
    assert spells(process) == [(0, 0, 0, 3), (1, 0, 3, 10), (1, 1, 1, 3), (2, 1, 3, 4)]
    assert process.result()["moved_back"].fillna(0).tolist() == [0, 3, 0]
    staying = replay(two_wards(move_back=False), {"a": [(0, 3), (1, 9)], "b": [(2, 1)]})
    assert staying.result()["admitted"].tolist() == [0, 1, 10]


def test_the_wards_own_queue_comes_before_its_outliers_who_come_before_others_overflow():
    wards = two_wards(turnaround=0.5) | {"c": {"beds": 0, "stay": 1, "overflow": "a"}}
    process = replay(wards, {"a": [(0, 3), (1, 9), (2.5, 1)], "c": [(2, 1)]})
    assert spells(process) == [
        (0, 0, 0, 3),
        (1, 0, 5, 10),
        (1, 1, 1, 5),
        (2, 0, 10.5, 11.5),
        (3, 0, 3.5, 4.5),
    ]


def test_an_outlier_whose_stay_is_over_stays_put_while_waiting_for_the_next_ward():
    wards = two_wards(next="c") | {"c": {"beds": 0, "stay": 1, "patience": 5}}
    assert spells(replay(wards, {"a": [(0, 1), (0, 2)]})) == [(0, 0, 0, 6), (2, 1, 0, 7)]


def test_a_ward_that_nobody_can_reach_gets_a_warning_unless_a_census_leads_to_it():
    wards = {name: {"beds": 1, "stay": 1} for name in "abcd"}
    wards["a"]["overflow"], wards["c"]["next"] = "b", "d"
    network = Network.parse({"arrivals": {"p": {"rate": 1, "to": {"a": 1, "c": 0}}}, "wards": wards})
    assert (network.unreachable(), network.unreachable(["c"])) == (["c", "d"], [])
    with pytest.warns(UserWarning, match="No patient can reach the ward 'c'"):
        simulate_network(network, days=1, census=pd.DataFrame({"ward": ["d"], "days": 1}))


def test_a_finished_replication_is_freed_without_the_garbage_collector():
    wards = two_wards(escalation={"beds": 1, "open_when": {"queue": 1}})
    keys = {
        "arrivals": {"p": {"rate": 3, "to": "a"}},
        "waiting_lists": {"list": {"classes": "p", "slots": 9}},
    }
    plan = Plan(Network.parse(keys | {"wards": wards}), 30)
    patients = draw_patients(plan, Streams(1))
    still_held = weakref.ref(patients)
    gc.disable()
    try:
        simulate_flow(plan, patients)
        del patients
        assert still_held() is None
    finally:
        gc.enable()


@st.composite
def steered_networks(draw):
    """Random networks, with calendars, escalation, outliers who move back, and a waiting list."""
    network = draw(strategies.networks())
    levels = st.sampled_from([{"queue": 1}, {"queue": 3}, {"occupancy": 0.6}, {"occupancy": 1, "queue": 2}])
    days = st.sampled_from([0, 0.5])
    step = st.fixed_dictionaries(
        {"beds": st.integers(1, 3), "open_when": levels},
        optional={"close_when": levels, "delay": days, "min_days": days},
    )
    change = st.fixed_dictionaries(
        {"beds": st.sampled_from([0, 1, "unlimited"]), "weekdays": st.just(["tue"])}
    )
    keys = {"escalation": st.lists(step, max_size=2), "calendar": st.lists(change, max_size=1)}
    keys = st.fixed_dictionaries(keys | {"move_back": st.booleans()})
    wards = {name: ward.replace(**draw(keys)) for name, ward in network.wards.items()}
    first = next(iter(network.arrivals))
    waiting_list = {
        "classes": first,
        "slots": 9,
        "removals": 0.3,
        "rebook_after": 1,
        "backlog": {first: [9, 4, 1]},
    }
    return network.replace(wards=wards, waiting_lists=draw(st.sampled_from([{}, {"list": waiting_list}])))


@given(steered_networks(), st.integers(0, 99))
def test_beds_and_patients_are_accounted_for_at_all_times(network, seed):
    env = simpy.Environment()
    process = NetworkProcess(env, network, days=15, rng=seed)
    times, live = np.arange(0.0123, 15, 0.37), []
    for time in times:
        env.run(time)
        live.append([(unit.in_use, unit.beds) for unit in (*process.wards.values(), *process.pools.values())])
        assert process.in_use == len(process.patients)
    env.run()
    flow = process.flow()
    spell, (opened, in_service) = flow.spells(), flow.bed_days()
    for unit, history in enumerate(flow.beds):
        start, end = spell.start[spell.unit == unit], spell.end[spell.unit == unit]
        in_use = np.sum((start <= times[:, None]) & (end > times[:, None]), axis=1)
        row = np.searchsorted(history.times, times, "right") - 1
        assert [state[unit] for state in live] == list(zip(in_use, history.open[row], strict=True))
        assert np.all(in_use <= history.in_service[row])
        assert max(np.sum(np.minimum(end, 15) - start), opened[unit]) <= in_service[unit] + 1e-9
    over = (flow.bed >= 0) & (flow.patients.steps == 1) & np.isfinite(flow.left)
    np.testing.assert_allclose(flow.left[over] - flow.admitted[over], flow.patients.stay[over], atol=1e-9)
    for record in flow.referrals.values():
        totals = record.totals()
        assert 3 + totals.referrals == totals.admissions + totals.removals + len(
            process.waiting_lists["list"]
        )
        assert totals.slots == totals.admissions + totals.cancellations + totals.empty_slots
        assert np.array_equal(flow.admitted[record.visit], flow.requested[record.visit])
