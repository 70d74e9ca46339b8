"""Who gets which bed, and when: by hand, against Ciw, and on random networks."""

import ciw
import numpy as np
import pandas as pd
import pytest
import simpy
from hypothesis import given
from hypothesis import strategies as st

from sim import simulate_network, strategies
from sim.core.streams import Streams
from sim.models import Network
from sim.wards.patients import draw_patients
from sim.wards.plan import Plan

pytestmark = pytest.mark.filterwarnings("ignore:No patient can reach")

NEVER = pytest.approx(np.nan, nan_ok=True)


def replay(wards, times, *, days=100, classes=None, census=None, **keys):
    """`times` has each class's arrival times, or pairs of a time and a stay."""
    arrivals = {name: {"to": next(iter(wards))} | (classes or {}).get(name, {}) for name in times}
    tables = {
        name: pd.DataFrame([np.atleast_1d(row) for row in rows]).rename(columns={0: "time", 1: "los"})
        for name, rows in times.items()
    }
    network = Network.parse({"arrivals": arrivals, "wards": wards, **keys})
    return simulate_network(network, days=days, arrivals=tables, census=census, rng=1)


def test_a_queue_is_first_come_first_served_with_turnaround():
    visits = replay({"w": {"beds": 1, "stay": 1, "turnaround": 0.5}}, {"p": [(2, 1), (0, 4), (1, 2)]})
    assert visits["admitted"].tolist() == [0, 4.5, 7]
    assert visits["left"].tolist() == [4, 6.5, 8]
    assert visits["wait"].tolist() == [0, 3.5, 5]


def test_priority_jumps_the_queue_and_takes_nobodys_bed():
    classes = {"urgent": {"priority": 1}, "soon": {"priority": 2}}
    visits = replay(
        {"w": {"beds": 1, "stay": 5}}, {"rest": [0, 1], "soon": [2], "urgent": [3]}, classes=classes
    )
    assert visits["admitted"].tolist() == [0, 15, 10, 5]


def test_a_limited_queue_turns_away_and_those_who_give_up_make_room():
    visits = replay({"w": {"beds": 1, "stay": 6, "queue_limit": 1, "patience": 3}}, {"p": [0, 1, 2, 4.5]})
    assert visits["status"].tolist() == ["left", "gave_up", "turned_away", "left"]
    assert visits["wait"].tolist() == [0, 3, 0, 1.5]


def test_at_one_instant_a_bed_is_freed_before_anybody_arrives_transfers_or_gives_up():
    ward = {"beds": 1, "stay": 2, "when_full": "turn_away"}
    chain = {"a": ward | {"next": "b"}, "b": ward | {"next": "c"}, "c": ward}
    assert set(replay(chain, {"p": [0, 2, 4, 6]})["status"]) == {"left"}
    assert replay({"w": {"beds": 1, "stay": 2, "patience": 2}}, {"p": [0, 0]})["admitted"].tolist() == [0, 2]


@pytest.mark.parametrize("gap", [0.1, 0.3, 1 / 3, 1 / 7, 1 / 24, 0.7 / 13, 1.1])
@pytest.mark.parametrize("warm_up", [0, 33.3])
def test_rounding_does_not_order_events_at_one_instant(gap, warm_up):
    def statuses(times, **ward):
        network = Network.parse(
            {"arrivals": {"p": {"to": "w"}}, "wards": {"w": {"beds": 1, "stay": gap} | ward}}
        )
        arrivals = {"p": pd.DataFrame({"time": times})}
        return set(simulate_network(network, days=2000, warm_up=warm_up, arrivals=arrivals)["status"])

    times = gap * np.arange(-20 if warm_up else 0, 1000)
    assert statuses(times, when_full="turn_away") == {"left"}
    assert statuses(np.repeat(times[::2], 2), patience=gap) == {"left"}


def test_a_calendar_can_lift_the_limit_on_beds_and_impose_one():
    lifted = {"beds": 1, "stay": 10, "calendar": [{"from": 2, "until": 4, "beds": "unlimited"}]}
    assert replay({"w": lifted}, {"p": [0, 1, 1, 3, 5]})["admitted"].tolist() == [0, 2, 2, 3, 13]
    imposed = {"beds": "unlimited", "stay": 10, "calendar": [{"from": 2, "until": 30, "beds": 1}]}
    assert replay({"w": imposed}, {"p": [0, 1, 3, 3, 3, 3]})["admitted"].tolist() == [0, 1, 11, 21, 30, 30]


@pytest.mark.parametrize(("in_bed", "third_admitted"), [(True, 11), (False, 2)])
def test_a_patient_waiting_for_the_next_ward_keeps_the_bed(in_bed, third_admitted):
    wards = {"a": {"beds": 1, "stay": 1, "next": "b"}, "b": {"beds": 1, "stay": 10, "wait_in_bed": in_bed}}
    visits = replay(wards, {"p": [0, 0, 0]}, days=20)
    assert visits.query("ward == 'a'")["admitted"].tolist() == [0, 1, third_admitted]
    assert visits.query("id == 3")["status"].tolist() == ["blocked" if in_bed else "left", "waiting"]


def test_giving_up_on_a_transfer_frees_the_bed():
    wards = {"a": {"beds": 1, "stay": 1, "next": "b"}, "b": {"beds": 0, "stay": 1, "patience": 3}}
    assert replay(wards, {"p": [0, 1]}).query("ward == 'a'")["admitted"].tolist() == [0, 4]


def test_beds_are_tried_in_order_ring_fenced_ordinary_pooled_overflow():
    wards = {
        "a": {"beds": 2, "stay": 9, "ring_fenced": {"stroke": 1}, "overflow": "b", "when_full": "turn_away"},
        "b": {"beds": 1},
    }
    pools = {"pool": {"beds": 1, "wards": ["a"]}}
    visits = replay(wards, {"other": [0, 1, 2, 3], "stroke": [4, 5]}, pools=pools)
    assert visits["placed"].tolist() == ["a", "pool", "b", NEVER, "a", NEVER]


def test_a_ward_serves_its_own_queue_before_overflow():
    wards = {"a": {"beds": 0, "stay": 5, "overflow": "b"}, "b": {"beds": 1, "stay": 5}}
    visits = replay(
        wards, {"guest": [1], "own": [0, 2]}, classes={"own": {"to": "b"}, "guest": {"priority": 1}}
    )
    assert visits["admitted"].tolist() == [0, 10, 5]


def test_a_patient_who_may_use_the_same_bed_again_keeps_it():
    wards = {"a": {"beds": 0, "stay": 2, "next": "b"}, "b": {"beds": 0, "stay": 3}}
    visits = replay(wards, {"p": [0, 1]}, pools={"pool": {"beds": 1, "wards": ["a", "b"]}})
    assert visits["admitted"].tolist() == [0, 2, 5, 7]


def test_closing_beds_evicts_nobody_and_opening_them_admits_at_once():
    ward = {"beds": 2, "stay": 1, "calendar": [{"from": 1, "until": 10, "beds": 0}, {"from": 20, "extra": 1}]}
    visits = replay({"w": ward}, {"p": [(0, 3), (0, 15), (2, 30), (2, 30), (2, 30)]})
    assert visits["left"].tolist()[:2] == [3, 15]
    assert visits["admitted"].tolist()[2:] == [10, 15, 20]


def test_weekend_closure_follows_the_date_of_day_zero():
    ward = {"beds": 1, "stay": 0.1, "calendar": [{"weekdays": ["sat", "sun"], "beds": 0}]}
    # 1 January 2027 is a Friday.
    assert replay({"w": ward}, {"p": [0.5, 1.5, 9.5]}, start="2027-01-01")["admitted"].tolist() == [
        0.5,
        3,
        10,
    ]


def test_a_census_may_overfill_a_ward_and_bring_a_queue():
    census = pd.DataFrame({"days": [4, 1, 5, 2], "waiting": [0, 0, 0, 1]})
    visits = replay({"w": {"beds": 1, "stay": 6}}, {"p": [0]}, census=census)
    assert visits["admitted"].tolist() == [-5, -4, -1, 5, 11]
    assert visits["left"].tolist()[:3] == [1, 2, 5]
    assert visits["wait"].tolist()[3] == 7


def test_a_users_environment_runs_its_own_processes_from_its_own_time():
    network = Network.parse(
        {"arrivals": {"p": {"rate": 1, "to": "w"}}, "wards": {"w": {"beds": 2, "stay": 3}}}
    )
    env, ticks = simpy.Environment(100), []

    def tick():
        while True:
            ticks.append(env.now)
            yield env.timeout(10)

    env.process(tick())
    visits = simulate_network(network, days=25, warm_up=5, rng=1, env=env)
    pd.testing.assert_frame_equal(visits, simulate_network(network, days=25, warm_up=5, rng=1))
    assert (ticks, env.now) == ([100, 110, 120], 130)


class Lookup(ciw.dists.Distribution):
    def __init__(self, values):
        self.values = values

    def sample(self, t=None, ind=None):
        return self.values[ind.id_number]


def in_ciw(network, days, capacities):
    """The same patients, with the same stays, routes and patience, run by Ciw."""
    patients = draw_patients(Plan(network, days), Streams(3))
    ids, nodes = patients.person + 1, range(len(network.wards))
    group, door = patients.group[patients.first], patients.ward[patients.first]

    def by_node(values):
        return [
            Lookup(dict(zip(ids[patients.ward == w], values[patients.ward == w], strict=True))) for w in nodes
        ]

    def gaps(g, w):
        times = patients.arrived[(group == g) & (door == w)]
        return ciw.dists.Sequential([*np.diff(times, prepend=0), np.inf]) if len(times) else None

    def route(individual, simulation):
        return (patients.ward[ids == individual.id_number][1:] + 1).tolist()

    classes = list(network.arrivals)
    model = ciw.create_network(
        arrival_distributions={name: [gaps(g, w) for w in nodes] for g, name in enumerate(classes)},
        service_distributions=dict.fromkeys(classes, by_node(patients.stay)),
        reneging_time_distributions=dict.fromkeys(classes, by_node(patients.patience)),
        routing={name: ciw.routing.ProcessBased(route) for name in classes},
        priority_classes={name: arrivals.priority - 1 for name, arrivals in network.arrivals.items()},
        number_of_servers=[ward.beds for ward in network.wards.values()],
        queue_capacities=capacities,
    )
    simulation = ciw.Simulation(model)
    simulation.simulate_until_max_time(days)
    return pd.DataFrame(simulation.get_all_records())


def test_ciw_agrees_patient_by_patient_with_priority_blocking_giving_up_and_loss():
    stay = {"lognormal": {"mean": 4, "sd": 5}}
    onward = {"urgent": {"next": {"c": 0.4, "home": 0.6}}, "routine": {"next": {"b": 0.6, "home": 0.4}}}
    network = Network.parse(
        {
            "arrivals": {
                "urgent": {"rate": 0.4, "to": "a", "priority": 1},
                "routine": {"rate": 0.7, "to": {"a": 0.8, "b": 0.2}, "priority": 2},
            },
            "wards": {
                "a": {"beds": 5, "stay": stay, "queue_limit": 4, "patience": {"exponential": {"mean": 9}}}
                | {"classes": onward},
                # Ciw blocks a transfer, and rejects a newcomer, where there is no room to queue.
                "b": {"beds": 2, "stay": stay, "queue_limit": 0, "next": {"d": 0.5, "home": 0.5}},
                "c": {"beds": 1, "stay": stay, "queue_limit": 0},
                "d": {"beds": 1, "stay": stay, "queue_limit": 0},
            },
        }
    )
    ours = simulate_network(network, days=2000, rng=3).query("left == left")
    theirs = in_ciw(network, 2000, [4, 0, 0, 0]).sort_values(["id_number", "node"])
    statuses = {"service": "left", "renege": "gave_up", "rejection": "turned_away"}
    assert ours["id"].tolist() == theirs["id_number"].tolist()
    assert ours["status"].tolist() == theirs["record_type"].map(statuses).tolist()
    np.testing.assert_allclose(ours["admitted"], theirs["service_start_date"], atol=1e-8)
    np.testing.assert_allclose(ours["left"], theirs["exit_date"], atol=1e-8)
    assert ours["status"].value_counts()[list(statuses.values())].min() > 100
    assert (theirs["time_blocked"] > 0).sum() > 100


runs = given(strategies.networks(), st.integers(0, 99))
DAYS = 30


def spans(visits, start, end):
    """Each visit's days from one of its times to another, within the run."""
    return visits[start].fillna(DAYS).to_numpy(), visits[end].fillna(DAYS).to_numpy()


@runs
def test_no_patient_is_lost(network, seed):
    visits = simulate_network(network, days=DAYS, rng=seed)
    arrived = draw_patients(Plan(network, DAYS), Streams(seed)).arrived
    np.testing.assert_allclose(visits.drop_duplicates("id")["requested"], arrived, atol=1e-11)
    followed = (visits["id"] == visits["id"].shift(-1)).to_numpy()
    assert followed.tolist() == visits["destination"].isin(network.wards).tolist()
    this, following = visits[followed], visits[np.roll(followed, 1)]
    assert this["destination"].tolist() == following["ward"].tolist()
    np.testing.assert_allclose(following["requested"], this["admitted"] + this["stay"], atol=1e-9)
    unfinished = visits.query("status == 'in_bed'")
    assert (unfinished["admitted"] + unfinished["stay"] >= DAYS - 1e-9).all()


@runs
def test_no_bed_is_used_twice_and_no_ward_has_more_than_its_beds(network, seed):
    visits = simulate_network(network, days=DAYS, rng=seed).dropna(subset="bed").fillna({"left": np.inf})
    for name, unit in (*network.wards.items(), *network.pools.items()):
        here = visits[visits["placed"] == name].sort_values(["bed", "admitted", "left"])
        assert unit.beds == "unlimited" or here["bed"].nunique() <= unit.beds
        same_bed = np.diff(here["bed"].to_numpy(int)) == 0
        assert (here["admitted"].to_numpy()[1:] >= here["left"].to_numpy()[:-1])[same_bed].all()


@runs
def test_nobody_waits_while_an_ordinary_bed_of_the_ward_stands_empty(network, seed):
    visits = simulate_network(network, days=DAYS, rng=seed)
    for name, ward in network.wards.items():
        waited = visits[(visits["ward"] == name) & (visits["wait"] > 1e-6)]
        starts, ends = spans(visits[visits["placed"] == name], "admitted", "left")
        moments = (waited["requested"] + waited["wait"] * 0.618).to_numpy()[:200, None]
        taken = ((starts <= moments) & (moments <= ends + ward.turnaround)).sum(axis=1)
        assert not len(waited) or taken.min() >= ward.beds - sum(ward.ring_fenced.values())
