"""Long studies of capacity plans: the coverage of intervals, and the search against trying every plan."""

import itertools
import math
import time

import numpy as np
import pytest

from scenarios.execution.runner import Runner
from scenarios.planning import assess
from scenarios.planning.demand import KnownDemand
from scenarios.planning.replication import Run
from scenarios.planning.result import Result
from sim.models import Network
from sim.wards.plan import Plan

pytestmark = pytest.mark.slow

SEEDS = 1000


def one_ward(beds):
    ward = {"beds": beds, "stay": {"exponential": {"mean": 10}}}
    return Network.parse({"arrivals": {"p": {"rate": 0.6, "to": "w"}}, "wards": {"w": ward}})


@pytest.mark.parametrize("replications", [10, 100])
@pytest.mark.parametrize("beds", [7, 15], ids=["busy", "quiet"])
def test_intervals_of_waits_cover_erlang_c(beds, replications):
    found = {"mean_wait": [], "p_wait": []}
    for seed in range(SEEDS):
        base = assess(one_ward(beds), days=365, replications=replications, rng=seed).findings.base
        for measure, rows in found.items():
            rows.append([*base.interval("w", measure)[:3], base.exact["w", measure].value])
    for measure, rows in found.items():
        estimate, low, high, truth = np.transpose(rows)
        covered, finite = np.mean((low <= truth) & (truth <= high)), np.isfinite(high).mean()
        width = np.median(high - low) / np.ptp(np.quantile(estimate, [0.025, 0.975]))
        print(f"\n{beds}, {replications}, {measure}: cov {covered:.3f}, fin {finite:.3f}, width {width:.2f}")
        assert covered >= 0.93
        if replications == 100:
            assert finite >= 0.95
            assert width < 2


def three_wards(seed):
    """A ward at the door, and two behind it that block it. Each has a goal of a kind drawn at random."""
    rng = np.random.default_rng(seed)

    def stay(shortest, longest):
        mean = rng.uniform(shortest, longest)
        return {"lognormal": {"mean": mean, "sd": mean * rng.uniform(0.6, 1.3)}}

    to_b, to_c, onward = rng.uniform([0.4, 0.05, 0.1], [0.7, 0.2, 0.4])
    turns_away = rng.random() < 0.5
    wards = {
        "a": {"stay": stay(1, 3), "next": {"b": to_b, "c": to_c, "home": 1 - to_b - to_c}},
        "b": {"stay": stay(3, 7), "next": {"c": onward, "home": 1 - onward}},
        "c": {"stay": stay(5, 12)},
    }
    wards["a"]["when_full"] = "turn_away" if turns_away else "wait"
    behind = [("p_wait", 0.3), ("mean_wait", 0.5), ("utilisation", 0.85)]
    goals = {name: behind[rng.integers(3)] for name in "bc"}
    goals["a"] = ("p_turned_away", 0.05) if turns_away else ("p_wait", 0.15)
    arrivals = {"p": {"rate": rng.uniform(2, 5), "to": "a"}}
    return arrivals, wards, goals


def with_beds(arrivals, wards, beds):
    sized = {name: ward | {"beds": int(n)} for (name, ward), n in zip(wards.items(), beds, strict=True)}
    return Network.parse({"arrivals": arrivals, "wards": sized})


@pytest.mark.parametrize("seed", range(10))
def test_the_search_is_within_a_bed_of_trying_every_plan(seed):
    arrivals, wards, goals = three_wards(seed)
    keys = {"days": 365, "warm_up": 150, "rng": seed}
    find_beds = {ward: {"measure": measure, "at_most": limit} for ward, (measure, limit) in goals.items()}
    started = time.process_time()
    found = assess(
        with_beds(arrivals, wards, [10] * 3), replications=20, find_beds=find_beds, **keys
    ).beds_needed
    seconds = time.process_time() - started
    plan = np.array([each["beds"] for each in found])

    def meets_goals(beds):
        """On the search's own random numbers. A plan that is far off is dropped after 4 or 8 replications."""
        layout = Plan(with_beds(arrivals, wards, beds), 365, 150)
        result = Result("", Run(layout, {}, {}, None, KnownDemand.of(layout, {}, True), detailed=False), True)
        for replications, errors in ((4, 4), (8, 3), (20, 0)):
            result.extend(Runner(seed, 1), replications)
            figures = [
                (result.estimates[ward, None, measure, None], limit)
                for ward, (measure, limit) in goals.items()
            ]
            if any(found.value - errors * found.se > limit for found, limit in figures):
                return False
        return not result.unsettled

    def some_plan_meets(total):
        """Every plan within 3 beds of the search's in each ward."""
        steps = [
            step for step in itertools.product(range(-3, 4), repeat=3) if sum(step) == total - plan.sum()
        ]
        plans = [plan + step for step in sorted(steps, key=lambda step: np.abs(step).sum())]
        return any(meets_goals(beds) for beds in plans if min(beds) > 0)

    fewest = plan.sum() + 2
    # Any plan that meets the goals still does with one more bed in some ward.
    while some_plan_meets(fewest - 1):
        fewest -= 1
    print(f"\nnetwork {seed}: {plan} in {seconds:.1f} CPU s, {plan.sum() - fewest:+d} against every plan")
    assert abs(plan.sum() - fewest) <= 1


def large_hospital():
    """25 wards of about 600 beds: three at the door, 18 specialties, and four for rehabilitation."""
    rng = np.random.default_rng(1)
    doors, specialties, rehabilitation = (
        [f"{kind} {i}" for i in range(n)] for kind, n in (("door", 3), ("specialty", 18), ("rehab", 4))
    )
    wards = {}
    for i, name in enumerate(doors):
        shares = dict(zip(specialties[6 * i : 6 * i + 6], 0.7 * rng.dirichlet(np.full(6, 6)), strict=True))
        wards[name] = {
            "beds": 18,
            "stay": {"gamma": {"mean": 1.1, "sd": 0.8}},
            "next": shares | {"home": 0.3},
        }
    for i, name in enumerate(specialties):
        mean = rng.uniform(3.5, 7)
        onward = {rehabilitation[i % 4]: 0.06, "home": 0.94}
        wards[name] = {"beds": 25, "stay": {"lognormal": {"mean": mean, "sd": 1.1 * mean}}, "next": onward}
    wards |= {name: {"beds": 24, "stay": {"gamma": {"mean": 18, "sd": 12}}} for name in rehabilitation}
    weekdays = [1.12, 1.06, 1.04, 1.03, 1.05, 0.86, 0.84]
    arrivals = {name: {"rate": 31, "to": name, "weekdays": weekdays} for name in doors}
    return Network.parse({"arrivals": arrivals, "wards": wards})


def test_a_hospital_of_25_wards_is_sized():
    goal = {"measure": "p_wait", "at_most": 0.15}
    started = time.process_time()
    assessed = assess(large_hospital(), days=365, find_beds={"*": goal}, rng=1)
    table = assessed.tables["recommendation"]
    spare = int((table["one_bed_fewer"] <= 0.15).sum())
    print(f"\n{table['beds'].sum()} beds in {time.process_time() - started:.0f} CPU s; {spare} to spare")
    print(table[["ward", "beds", "as_given", "estimate", "fresh", "one_bed_fewer"]])
    assert table["meets_goal"].all()
    assert (table["fresh"] < 0.15 * 1.1).all()
    assert spare <= math.ceil(0.2 * len(table))
