"""Capacity scenarios against queueing theory, and the honesty of their intervals."""

import dataclasses
import functools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import scenarios
from estimators import fit_phase_type
from scenarios.planning import Averager, assess, choose_warm_up, replication
from scenarios.planning.controls import busy_spells
from scenarios.planning.demand import KnownDemand
from scenarios.planning.intervals import intervals
from scenarios.planning.replication import Run
from scenarios.planning.totals import BLOCK, BatchSums, Block, Count
from sim import simulate_network, simulate_stays, strategies
from sim.core.streams import Streams
from sim.models import Network, PhaseType
from sim.models.wards.arrivals import Arrivals
from sim.models.wards.theory import SteadyState
from sim.models.wards.traffic import Traffic
from sim.models.wards.ward import Ward
from sim.wards.plan import Plan

LOGNORMAL, EXPONENTIAL = {"lognormal": {"mean": 2, "sd": 3}}, {"exponential": {"mean": 2}}


def run(wards, rate=1, arrivals=None, **keys):
    arrivals = {"p": {"rate": rate, "to": next(iter(wards))} | (arrivals or {})}
    scenario = {"kind": "capacity", "replications": 40, "days": 1500, "arrivals": arrivals, "wards": wards}
    return scenarios.run(scenario | keys, workers=1)


def row(outcome, ward, measure, what_if="base"):
    return outcome.results.set_index(["what_if", "ward", "measure"]).loc[what_if, ward, measure]


def agrees(outcome, ward, measure, truth):
    """The exact value is the one worked by hand, and the simulation finds it closely."""
    found = row(outcome, ward, measure)
    assert found["exact"] == pytest.approx(truth, rel=1e-4)
    assert found["estimate"] == pytest.approx(truth, abs=4.3 * found["mcse"] + 1e-9)
    assert found["mcse"] < 0.05 * truth
    assert outcome.passed


def test_erlang_b_holds_for_any_stay_and_counts_turnaround():
    outcome = run(
        {
            "w": {
                "beds": 3,
                "stay": {"lognormal": {"mean": 1.5, "sd": 3}},
                "turnaround": 0.5,
                "when_full": "turn_away",
            }
        }
    )
    # With a load of 2: (8/6) / (1 + 2 + 2 + 8/6).
    agrees(outcome, "w", "p_turned_away", 4 / 19)
    agrees(outcome, "w", "occupancy", 1.5 * 15 / 19)
    assert row(outcome, "w", "p_wait")[["estimate", "high"]].tolist() == [0, 0]


def test_erlang_c_with_its_waits_and_target():
    outcome = run({"w": {"beds": 3, "stay": EXPONENTIAL}}, targets={"t": {"ward": "w", "hours": 12}})
    agrees(outcome, "w", "p_wait", 4 / 9)
    agrees(outcome, "w", "mean_wait", 8 / 9)
    agrees(outcome, "w", "p_met.t", 1 - 4 / 9 * math.exp(-0.25))
    # No bed is in use for 1/9 of the time, and one or two for 2/9 each.
    assert [row(outcome, "w", f"occupancy_p{p}")["estimate"] for p in (50, 95)] == [2, 3]


def test_pollaczek_khinchine():
    outcome = run({"w": {"beds": 1, "stay": {"gamma": {"mean": 0.6, "sd": 0.9}}}})
    agrees(outcome, "w", "mean_wait", (0.36 + 0.81) / (2 * 0.4))
    agrees(outcome, "w", "p_wait", 0.6)


def test_a_jackson_network_with_feedback():
    ward = {"stay": {"exponential": {"mean": 0.5}}, "wait_in_bed": False}
    wards = {
        "a": ward | {"beds": 2, "next": {"b": 0.6, "home": 0.4}},
        "b": ward | {"beds": 1, "next": {"a": 0.5, "home": 0.5}},
    }
    outcome = run(wards, rate=1.4, days=1000)
    # The flows are 2 and 1.2 a day: an M/M/2 queue with a load of 1, and an M/M/1 with 0.6.
    agrees(outcome, "a", "p_wait", 1 / 3)
    agrees(outcome, "a", "mean_wait", 1 / 6)
    agrees(outcome, "b", "mean_wait", 0.75)


def test_blocking_has_no_exact_result_and_matches_its_markov_chain():
    ward = {"beds": 1, "stay": {"exponential": {"mean": 1}}}
    outcome = run({"a": ward | {"when_full": "turn_away", "next": "b"}, "b": ward})
    # Empty, only a, only b, both, and blocked have the chances 2, 3, 2, 1 and 1 in 9.
    for measure, truth in [("p_turned_away", 5 / 9), ("blocked_bed_days", 1500 / 9)]:
        found = row(outcome, "a", measure)
        assert found["estimate"] == pytest.approx(truth, abs=4.3 * found["mcse"])
        assert math.isnan(found["exact"])


def test_a_surge_into_unlimited_phase_type_beds():
    stay = PhaseType.coxian([1], [0, 1])
    surge = {"surges": [{"from": 10, "factor": 3}]}
    outcome = run({"w": {"beds": "unlimited", "stay": stay}}, 20, surge, days=20, warm_up=0)
    # Each start of a rate r adds r (2 t - 3 + (3 + t) exp(-t)) bed-days in the t days after it.
    bed_days = sum(r * (2 * t - 3 + (3 + t) * math.exp(-t)) for r, t in [(20, 20), (40, 10)])
    agrees(outcome, "w", "demand", bed_days / 20)
    last = outcome.tables["daily"].iloc[-1]
    assert last["occupancy"] == pytest.approx(120, abs=4 * (120 / 40) ** 0.5)
    assert last["p05"] < last["p50"] < last["p95"]


def test_target_counts_are_poisson_with_unlimited_beds_and_not_in_a_full_ward():
    targets = {"t": {"ward": "w", "event": "left", "days": 6}}
    changes = {"full": {"wards.w.beds": 3}}
    outcome = run(
        {"w": {"beds": "unlimited", "stay": EXPONENTIAL}},
        1.2,
        targets=targets,
        what_if=changes,
        days=200,
        replications=200,
    )
    agrees(outcome, "w", "missed.t", 240 * math.exp(-3))
    counts = outcome.tables["target_counts"].set_index(["what_if", "count"])
    low, high = stats.chi2.ppf([1e-4, 1 - 1e-4], 199) / 199
    assert counts.loc["base", "dispersion"].between(low, high).all()
    assert counts.loc["full", "unlimited_dispersion"].between(low, high).all()
    assert counts.loc[("full", "missed"), "dispersion"] > 5


def test_the_checks_fail_a_simulator_whose_stays_are_too_long(monkeypatch):
    right = replication.draw_patients

    def wrong(*arguments):
        patients = right(*arguments)
        patients.stay[:] *= 1.05
        return patients

    monkeypatch.setattr(replication, "draw_patients", wrong)
    checks = run({"w": {"beds": 3, "stay": LOGNORMAL, "when_full": "turn_away"}}, 2).checks
    assert checks.query("mcse > 0")["passed"].tolist() == [False] * 5


def one_bed_more(plan, patients, simulate_flow):
    return simulate_flow(with_medical_beds(plan, 61), patients)


def one_bed_fewer(plan, patients, simulate_flow):
    return simulate_flow(with_medical_beds(plan, 59), patients)


def with_medical_beds(plan, beds):
    wards = plan.network.wards | {"medical": plan.network.wards["medical"].replace(beds=beds)}
    return Plan(plan.network.replace(wards=wards), plan.days)


def early_discharges(plan, patients, simulate_flow):
    flow = simulate_flow(plan, dataclasses.replace(patients, stay=0.99 * patients.stay))
    return dataclasses.replace(flow, patients=patients)


@pytest.mark.parametrize(
    ("simulator", "failed"),
    [
        (one_bed_more, "Admissions to a ward that was full"),
        (one_bed_fewer, "Waits for a ward that had a free bed"),
        (early_discharges, "Stays that were not as long as the care that was needed"),
    ],
)
def test_a_wrong_simulator_fails_the_checks_of_winter_pressure(monkeypatch, simulator, failed):
    monkeypatch.setattr(
        replication, "simulate_flow", functools.partial(simulator, simulate_flow=replication.simulate_flow)
    )
    outcome = scenarios.run("winter-pressure", replications=2, set={"what_if": {}}, workers=1)
    assert outcome.checks.query("not passed")["name"].tolist() == [failed]


@pytest.mark.parametrize("where", ["arrivals", "wards"])
def test_a_key_that_is_not_listed_switches_exact_results_off(where):
    class NewArrivals(Arrivals):
        balking: float = 0

    class NewWard(Ward):
        balking: float = 0

    class NewNetwork(Network):
        arrivals: dict[str, NewArrivals]
        wards: dict[str, NewWard]

    def exact(data):
        network = NewNetwork.parse(data)
        return SteadyState(network, Traffic(network)).of(0, {}, 100, 0)

    data = {"arrivals": {"w": {"rate": 1, "to": "w"}}, "wards": {"w": {"beds": 3, "stay": EXPONENTIAL}}}
    assert exact(data)["p_wait"].value == pytest.approx(4 / 9)
    data[where]["w"]["balking"] = 0.1
    assert exact(data) == {}


def test_python_gives_what_a_scenario_gives():
    wards = {"w": {"beds": 3, "stay": EXPONENTIAL}}
    network = Network.parse({"arrivals": {"p": {"rate": 1, "to": "w"}}, "wards": wards})
    outcome, assessed = run(wards, days=100, replications=5), assess(network, days=100, replications=5, rng=1)
    pd.testing.assert_frame_equal(assessed.results, outcome.results)
    assert choose_warm_up(network, days=100, rng=1) == outcome.summary["warm_up"]


def test_a_figure_that_is_not_reproduced_fails():
    expect = [{"ward": "w", "measure": "p_delay", "by_beds": {"3": 4 / 19, "4": 0.14}, "tolerance": 0.01}]
    checks = run({"w": {"beds": 3, "stay": LOGNORMAL}}, expect=expect, days=500).checks
    assert checks["passed"].tolist()[:2] == [True, False]


@settings(max_examples=40)
@given(strategies.networks(), st.integers(0, 99))
def test_littles_law_holds_on_every_path(network, seed):
    """The area under each count of people, swept through time, is the sum of their own days."""
    visits = simulate_network(network, days=30, rng=seed)
    plan, sums = Plan(network, 30), BatchSums(1)
    rows = Run(plan, {}, {}, None, KnownDemand.of(plan, {}, False))(Streams(seed))
    sums.add(pd.DataFrame(rows).assign(replication=0), np.array([0]))
    waiting = sums.row(Block.COUNT, Count.waiting_days, len(plan.units) * len(plan.classes)).reshape(
        len(plan.units), -1
    )
    assert not sums.row(Block.AUDIT, 0).any()
    for u, name in enumerate(plan.units):
        here, shares = visits[visits["placed"] == name], sums.row(Block.OCCUPANCY, u)[:, 0]
        assert shares.sum() == pytest.approx(1)
        assert 30 * shares @ np.arange(len(shares)) == pytest.approx(
            (here["left"].fillna(30) - here["admitted"]).sum(), abs=1e-7
        )
        assert waiting[u].sum() == pytest.approx(visits["wait"][visits["ward"] == name].sum(), abs=1e-7)


def test_the_averager_is_the_jackknife_of_a_regression():
    rng = np.random.default_rng(1)
    control = rng.exponential(size=30) - 1
    y = control**2 + rng.normal(size=30)
    whole = np.polyfit(control, y, 1)[1]
    without = np.array([np.polyfit(np.delete(control, i), np.delete(y, i), 1)[1] for i in range(30)])
    found, plain = Averager(np.ones(30), [control])(y), Averager(np.ones(30))(y)
    assert (found.value, found.se) == pytest.approx(
        (30 * whole - 29 * without.mean(), 29**0.5 * without.std())
    )
    assert (plain.value, plain.se) == pytest.approx((y.mean(), stats.sem(y)))


def test_memory_is_bounded_and_batches_of_unequal_size_keep_the_mean():
    sums, values = BatchSums(), np.random.default_rng(1).random(1070)
    sums.add(
        pd.DataFrame({"replication": range(1070), "key": Block.COHORT * BLOCK, "value": values}),
        np.arange(1070),
    )
    assert len(sums.sizes) == 200
    assert Averager(sums.sizes)(sums.row(Block.COHORT, 0)).value == pytest.approx([values.mean()])


def test_control_variates_narrow_the_interval_and_are_off_where_arrivals_are_not_random():
    wards = {"w": {"beds": 12, "stay": LOGNORMAL}}
    on, off = (run(wards, 5, days=300, control_variates=flag) for flag in (True, False))
    assert row(on, "w", "p_wait")["mcse"] < row(off, "w", "p_wait")["mcse"] / 2
    grouped = run(wards, 4, {"group_size": 2}, days=300)
    assert math.isnan(row(grouped, "w", "p_delay")["exact"])
    assert grouped.passed


def test_the_controls_for_busy_spells_have_a_mean_of_zero_even_with_return_visits():
    ward = {"beds": 1, "stay": {"gamma": {"mean": 1, "sd": 1.2}}, "next": {"w": 0.5, "home": 0.5}}
    plan = Plan(Network.parse({"arrivals": {"p": {"rate": 1, "to": "w"}}, "wards": {"w": ward}}), 3000, 50)
    demand = KnownDemand.of(plan, {}, True)
    values = [
        busy_spells(plan, replication.draw_patients(plan, Streams(seed)), demand)[0] for seed in range(60)
    ]
    assert stats.ttest_1samp(values, 0).pvalue.min() > 1e-4


def fitted(seed, truth=None):
    truth = truth or PhaseType.coxian([0.5], [0.5, 0.2])
    return fit_phase_type(simulate_stays(truth, rate=1, days=300, rng=seed), phases=2).model


def test_a_fitted_stays_error_reaches_the_answer_as_erlang_b_says():
    model = fitted(1)
    mean = model.intervals(lambda m: m.law().mean()).iloc[0]
    outcome = run(
        {"w": {"beds": 5, "stay": model, "when_full": "turn_away"}},
        what_if={"same": {"wards.w.turnaround": 1e-9}},
    )

    def lost(load):
        return stats.poisson.pmf(5, load) / stats.poisson.cdf(5, load)

    found = row(outcome, "w", "p_turned_away")
    slope = (lost(mean["estimate"] + mean["se"]) - lost(mean["estimate"] - mean["se"])) / 2
    assert found["parameter_se"] == pytest.approx(slope, rel=0.1)
    assert found["overall_low"] < found["low"] < found["high"] < found["overall_high"]
    change = outcome.tables["changes"].query("measure == 'p_turned_away'").iloc[0]
    assert change["parameter_se"] < 0.01 * slope


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ward", "rate", "replications", "measures"),
    [
        (
            {"beds": 30, "stay": {"exponential": {"mean": 7.4}}},
            27 / 7.4,
            40,
            ["p_wait", "mean_wait", "occupancy"],
        ),
        ({"beds": 10, "stay": LOGNORMAL, "when_full": "turn_away"}, 3, 20, ["p_turned_away", "occupancy"]),
    ],
)
def test_intervals_with_control_variates_cover(ward, rate, replications, measures):
    seeds, days = 300, 3000 / rate
    tables, failed = [], 0
    for seed in range(seeds):
        outcome = run({"w": ward}, rate, seed=seed, days=days, replications=replications)
        tables.append(outcome.results)
        failed += not outcome.passed
    table = pd.concat(tables).query("measure in @measures")
    covered = (
        ((table["low"] <= table["exact"]) & (table["exact"] <= table["high"])).groupby(table["measure"]).sum()
    )
    print((covered / seeds).to_dict(), failed)
    assert failed <= stats.binom.ppf(0.999, seeds, 0.01)
    assert covered.between(*stats.binom.ppf([0.001, 0.999], seeds, 0.95)).all()


@pytest.mark.slow
def test_intervals_with_a_fitted_stay_cover_the_true_wait():
    # The true stay has a mean of 3.5 and a mean square of 32; the mean wait depends on both.
    truth, seeds, covered = 0.15 * 32 / (2 * (1 - 0.15 * 3.5)), 150, 0
    for seed in range(seeds):
        found = row(
            run({"w": {"beds": 1, "stay": fitted(seed)}}, 0.15, seed=seed, replications=20, days=6000),
            "w",
            "mean_wait",
        )
        covered += found["overall_low"] <= truth <= found["overall_high"]
    print(covered / seeds)
    assert stats.binom.ppf(0.001, seeds, 0.95) <= covered <= stats.binom.ppf(0.999, seeds, 0.95)


@pytest.mark.slow
def test_stroke_beds_reproduces_the_published_table():
    outcome = scenarios.run("stroke-beds", workers=1)
    published = outcome.checks[outcome.checks["name"].str.endswith("figure given")]
    gaps = (
        (published["value"] - published["expected"]).abs().groupby(published["name"].str.startswith("base"))
    )
    print(gaps.max().to_dict())
    assert gaps.size().to_dict() == {True: 12, False: 10}
    assert gaps.max()[True] < 0.01
    assert gaps.max()[False] < 0.015
    assert outcome.passed


def test_an_interval_covers_the_mean_of_a_skewed_measure():
    averager, samples = Averager(np.ones(20)), np.random.default_rng(1).exponential(size=(4000, 20))
    plain = pd.DataFrame(intervals([averager(sample) for sample in samples]))
    skewed = pd.DataFrame(intervals([averager.ratio(sample, np.ones(20)) for sample in samples], lowest=0))
    assert plain.eval("low < 1 < high").mean() < 0.93
    assert 0.95 < skewed.eval("low < 1 < high").mean() < 0.985
