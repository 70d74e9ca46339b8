"""The ward simulator as classes and wards multiply, and with a waiting list and escalation."""

from benchmarks._timing import cpu_seconds
from sim import simulate_network
from sim.models import Network, PhaseType

BEDS, RATE, DAYS = 600, 105, 365


def lognormal(number):
    return {"lognormal": {"mean": 5 + number / 1e4, "sd": 6}}


def coxian(number):
    return PhaseType.coxian([0.3 + number / 1e4], [0.2, 0.2])


def hospital(size, law, moving_on=0.0):
    """`size` classes and `size` wards. Each class has its own priority, and its own law in each ward."""
    names = [f"ward {w}" for w in range(size)]
    classes = [f"class {g}" for g in range(size)]
    wards = {
        name: {
            "beds": BEDS // size,
            "next": dict.fromkeys(names, moving_on / size) | {"home": 1 - moving_on},
            "classes": {group: {"stay": law(g * size + w)} for g, group in enumerate(classes)},
        }
        for w, name in enumerate(names)
    }
    arrivals = {"rate": RATE * (1 - moving_on) / size, "to": dict.fromkeys(names, 1 / size)}
    return Network.parse(
        {"arrivals": {group: arrivals | {"priority": g} for g, group in enumerate(classes)}, "wards": wards}
    )


def electives(scale):
    escalation = {"beds": 4 * scale, "open_when": {"occupancy": 0.95}, "min_days": 2}
    backlog = {"routine": {"people": 2000 * scale, "waited": {"exponential": {"mean": 120}}}}
    network = Network.parse(
        {
            "arrivals": {name: {"rate": 10 * scale, "to": "ward"} for name in ("emergency", "routine")},
            "wards": {"ward": {"beds": 110 * scale, "stay": lognormal(0), "escalation": escalation}},
            "waiting_lists": {
                "list": {"classes": "routine", "slots": 75 * scale, "removals": 0.003, "backlog": backlog}
            },
        }
    )
    return lambda: simulate_network(network, days=5 * DAYS, rng=1)


CASES = {"simulate_network, a waiting list and escalation, 38,000 patients": electives}


def a_year_of(network):
    return min(cpu_seconds(lambda: simulate_network(network, days=DAYS, rng=1)) for _ in range(5))


def peers():
    cases = {
        "400 lognormal stays": (lognormal,),
        "400 lognormal stays, 30% moving on": (lognormal, 0.3),
        "400 phase-type stays": (coxian,),
    }
    for name, arguments in cases.items():
        many, one = (a_year_of(hospital(size, *arguments)) for size in (20, 1))
        yield f"38,000 visits in 20 classes and 20 wards, {name}", "one class and one ward", many, one
