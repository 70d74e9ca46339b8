"""Patient flow, beside textbook SimPy, Ciw and Cimba (`uv run --with cimba`)."""

import importlib.util
import math
import random
import subprocess
import sys
import time
from pathlib import Path

import simpy

import scenarios
from estimators import fit_phase_type
from sim import simulate_network, simulate_stays
from sim.models import Network, PhaseType

BEDS, MEAN, SD = 30, 7.4, 8.6
RATE = 0.9 * BEDS / MEAN
WARD = {
    "arrivals": {"patients": {"rate": RATE, "to": "ward"}},
    "wards": {"ward": {"beds": BEDS, "stay": {"lognormal": {"mean": MEAN, "sd": SD}}}},
}
SEASONS = [1.12, 1.08, 1.03, 0.98, 0.96, 0.94, 0.93, 0.92, 0.95, 0.99, 1.02, 1.08]
DRIFTING_WARD = WARD | {
    "drifts": {"demand": {"variance": 0.005, "persistence": 0.97}},
    "arrivals": {
        "patients": {"rate": 0.85 * BEDS / MEAN, "to": "ward", "monthly": SEASONS, "drift": "demand"}
    },
}
SPREAD = math.sqrt(math.log1p((SD / MEAN) ** 2))
CENTRE = math.log(MEAN) - SPREAD**2 / 2
DAYS = 20_000
# The published study is the preset's base case.
PUBLISHED = {"what_if": {}, "expect": []}


def preset(name, replications, **changes):
    return lambda scale: (
        lambda: scenarios.run(name, replications=replications * scale, set=changes, workers=1)
    )


def bed_search(scale):
    goal = {"find_beds": {"ward": {"measure": "p_wait", "at_most": 0.05}}}
    return lambda: scenarios.run(
        {"kind": "capacity", "days": 365, "replications": 20 * scale} | WARD | goal, workers=1
    )


def stays(scale):
    model = PhaseType.coxian([0.9, 0.2], [0.05, 0.15, 0.08])
    return lambda: simulate_stays(model, rate=10 * scale, days=1825, rng=1)


CASES = {
    "simulate_network, 73,000 patients": lambda scale: (
        lambda: simulate_network(Network.parse(WARD), days=DAYS * scale, rng=1)
    ),
    "simulate_stays, 18,000 stays": stays,
    "capacity, the stroke pathway, 50 replications": preset("stroke-beds", 50, **PUBLISHED),
    "capacity, winter-pressure, 30 replications": preset("winter-pressure", 30),
    "capacity, a bed search, 20 replications of a year": bed_search,
}


def seconds(call, repeats=3):
    """The least CPU time of a few calls, and what the last gave."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return min(times), result


def textbook():
    env, waits = simpy.Environment(), []
    beds = simpy.Resource(env, BEDS)

    def patient():
        arrived = env.now
        with beds.request() as bed:
            yield bed
            waits.append(env.now - arrived)
            yield env.timeout(random.lognormvariate(CENTRE, SPREAD))

    def door():
        while True:
            yield env.timeout(random.expovariate(RATE))
            env.process(patient())

    env.process(door())
    env.run(DAYS)
    return waits


def in_ciw():
    import ciw

    simulation = ciw.Simulation(
        ciw.create_network(
            arrival_distributions=[ciw.dists.Exponential(RATE)],
            service_distributions=[ciw.dists.Lognormal(CENTRE, SPREAD)],
            number_of_servers=[BEDS],
        )
    )
    simulation.simulate_until_max_time(DAYS)
    return simulation.get_all_records()


def in_cimba():
    """CPU seconds a patient, in each of two forms."""
    if not importlib.util.find_spec("cimba"):
        return {}
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("peers") / "ward.py"], text=True
    )
    return dict(zip(["Cimba", "Cimba (a counter, no patients)"], map(float, printed.split()), strict=True))


def with_and_without_controls(scenario):
    """CPU seconds with and without controls, the patients, and by measure the variance that they remove."""
    scenario = {"kind": "capacity", "replications": 200} | scenario
    ours, controlled = seconds(lambda: scenarios.run(scenario, workers=1), 1)
    plain_time, plain = seconds(lambda: scenarios.run(scenario | {"control_variates": False}, workers=1), 1)
    patients = 200 * RATE * (plain.summary["warm_up"] + plain.summary["days"])
    ratios = (plain.results["mcse"] / controlled.results["mcse"]).set_axis(plain.results["measure"]) ** 2
    return ours, plain_time, patients, ratios


def to_a_precision(each):
    """Our whole scenario, against the patients that a plain mean needs for as small an error."""
    scenarios.run({"kind": "capacity", "replications": 30, "days": 100} | WARD, workers=1)
    ours, _, patients, ratios = with_and_without_controls(WARD)
    for measure in ("mean_wait", "p_wait"):
        for peer, cost in each.items():
            yield f"{measure} to the same precision", peer, ours, cost * patients * ratios[measure]
    ours, plain, _, ratios = with_and_without_controls(DRIFTING_WARD)
    yield (
        "mean_wait to the same precision, seasons and drift",
        "plain replication",
        ours,
        plain * ratios["mean_wait"],
    )


def spread_over(size):
    """20 patients a day, in `size` classes and as many wards."""
    shares = {f"ward {number}": 1 / size for number in range(size)}
    ward = {"beds": 160 // size, "stay": {"lognormal": {"mean": 5, "sd": 5}}}
    arrivals = {f"class {number}": {"rate": 20 / size, "to": shares} for number in range(size)}
    return {
        "kind": "capacity",
        "days": 365,
        "warm_up": 50,
        "arrivals": arrivals,
        "wards": dict.fromkeys(shares, ward),
    }


def against_simpler_scenarios():
    def taken(scenario):
        return seconds(lambda: scenarios.run(scenario, workers=1), 1)[0]

    yield (
        "a scenario of 20 classes and 20 wards",
        "one of each",
        taken(spread_over(20)),
        taken(spread_over(1)),
    )
    fitted = fit_phase_type(
        simulate_stays(PhaseType.coxian([0.3], [0.1, 0.1]), rate=1, days=500, rng=1), phases=2
    )
    uncertain, known = (
        {
            "kind": "capacity",
            "replications": 20,
            "arrivals": WARD["arrivals"],
            "wards": {"ward": {"beds": 45, "stay": stay}},
        }
        for stay in (fitted.model, fitted.model.replace(uncertainty=None))
    )
    yield "a scenario with a fitted stay's uncertainty", "without it", taken(uncertain), taken(known)


def peers():
    ours, visits = seconds(CASES["simulate_network, 73,000 patients"](1))
    each = {}
    for peer, call in [("textbook SimPy", textbook), ("Ciw", in_ciw)]:
        if peer != "Ciw" or importlib.util.find_spec("ciw"):
            taken, records = seconds(call)
            each[peer] = taken / len(records)
    compiled = in_cimba()
    for peer, cost in (each | compiled).items():
        yield f"30 beds at 90% load, {len(visits):,} patients", peer, ours, cost * len(visits)
    yield from to_a_precision(compiled or {"textbook SimPy": each["textbook SimPy"]})
    yield from against_simpler_scenarios()
