"""The twin of a hospital of 600 beds in 25 wards, from three years of stays. Its forecasts, beside Ciw's."""

import tempfile
from pathlib import Path

import numpy as np

import scenarios
from benchmarks._timing import cpu_seconds
from estimators import fit_network
from sim import Streams, simulate_extract
from sim.models import Network
from sim.wards.ensemble import Ensemble

DAYS = 1096
AFTERNOONS = [0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 6, 7, 8, 10, 12, 13, 11, 8, 4, 2, 1, 0, 0]
MORNINGS = [0] * 7 + [5, 3, 1, 0, 1, 1] + [0] * 11
FOLDER = tempfile.TemporaryDirectory()


def shares(names, total, rng):
    return dict(zip(names, total * rng.dirichlet(np.full(len(names), 5)), strict=True))


def hospital(scale=1):
    """Every number is assumed. It has about 600 patients at midnight, times `scale`."""
    rng = np.random.default_rng(1)
    medical, surgical = [f"medical {i}" for i in range(14)], [f"surgical {i}" for i in range(8)]
    leaving = [{"to": ["home", "care home"], "hourly": AFTERNOONS, "held": {"sat": 0.5, "sun": 0.5}}]
    wards = {
        name: {
            "stay": {"gamma": {"mean": 1.2, "sd": 0.9}},
            "next": shares(onward, 0.55, rng) | {"home": 0.45},
        }
        for name, onward in (("medical assessment", medical), ("surgical assessment", surgical))
    }
    wards["intensive care"] = {
        "stay": {"lognormal": {"mean": 4, "sd": 6}},
        "next": shares(medical + surgical, 0.85, rng) | {"died": 0.15},
    }
    for name in medical + surgical:
        mean = rng.uniform(4, 9)
        others = rng.choice([other for other in medical if other != name], 3, replace=False).tolist()
        wards[name] = {
            "stay": {"lognormal": {"mean": mean, "sd": 1.2 * mean}},
            "stay_before": {"intensive care": {"exponential": {"mean": 1.5}}},
            "next": shares(others, 0.08, rng)
            | {"intensive care": 0.04, "home": 0.76, "care home": 0.08, "died": 0.04},
            "discharges": leaving,
        }
        if name in medical:
            wards[name]["stay_monthly"] = [1.2, 1.2, *[1] * 9, 1.2]
        else:
            wards[name]["classes"] = {"elective": {"stay": {"gamma": {"mean": 3, "sd": 1.5}}}}
    booked = {"booked": 0.85, "weekdays": [1, 1, 1, 1, 1, 0, 0], "hourly": MORNINGS}
    arrivals = {
        "medical": {
            "rate": 66 * scale,
            "to": "medical assessment",
            "drift": "demand",
            "monthly": [1.1, 1.1, *[1] * 10],
        },
        "surgical": {"rate": 22 * scale, "to": "surgical assessment", "drift": "demand"},
        "elective": {"rate": 17 * scale, "to": shares(surgical, 1, rng), **booked},
    }
    return Network.parse(
        {
            "start": "2022-04-01",
            "arrivals": arrivals,
            "wards": {name: {"beds": "unlimited", **ward} for name, ward in wards.items()},
            "drifts": {"demand": {"variance": 0.01, "persistence": 0.9}},
            "delays": {"care home": {"days": {"gamma": {"mean": 9, "sd": 8}}}},
            "exits": ["care home", "died"],
        }
    )


def fit(scale):
    visits = simulate_extract(hospital(scale), days=DAYS, warm_up=90, rng=1)
    return lambda: fit_network(visits)


def whole_command(scale):
    file = Path(FOLDER.name) / f"visits-{scale}.parquet"
    simulate_extract(hospital(scale), days=DAYS, warm_up=90, rng=1).to_parquet(file)
    scenario = {"kind": "fit_hospital", "data": {"visits": {"file": str(file)}}}
    return lambda: scenarios.run(scenario, out=file.with_suffix(""), overwrite=True, workers=1)


def plan(scale):
    whole_command(scale)()
    file = Path(FOLDER.name) / f"visits-{scale}" / "plan.toml"
    return lambda: scenarios.run(file, set={"days": 365}, workers=1)


CASES = {
    "fit_network, 600 beds in 25 wards, three years": fit,
    "fit hospital: the same, with its back-test and report": whole_command,
    "capacity, a year of that hospital's plan, 100 replications": plan,
}


def peers():
    """No open tool fits or back-tests a hospital, so this is of the part that a simulator can do."""
    import ciw

    runs, days, rates, onward = 200, 28, (20, 5), 0.4
    stay = {"beds": "unlimited", "stay": {"gamma": {"mean": 4, "sd": 8**0.5}}}
    network = Network.parse(
        {
            "arrivals": {name: {"rate": rate, "to": name} for name, rate in zip("ab", rates, strict=True)},
            "wards": {"a": stay | {"next": {"b": onward, "home": 1 - onward}}, "b": stay},
        }
    )
    theirs = ciw.create_network(
        arrival_distributions=[ciw.dists.Exponential(rate) for rate in rates],
        service_distributions=[ciw.dists.Gamma(2, 2)] * 2,
        routing=[[0.0, onward], [0.0, 0.0]],
        number_of_servers=[float("inf")] * 2,
    )
    yield (
        "200 runs of two wards over four weeks",
        "Ciw",
        cpu_seconds(lambda: list(Ensemble(network, 0, days).draw(runs, 0, days, Streams(1), {}))),
        cpu_seconds(lambda: [ciw.Simulation(theirs).simulate_until_max_time(days) for _ in range(runs)]),
    )
