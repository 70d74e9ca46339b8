import numpy as np

from estimators import fit_network
from estimators.network.episodes import midnight_census
from scenarios.report.charts import GREY, INK, Axis, Band, Chart, Line
from sim import simulate_network
from sim.models import Network

DAYS = 730


def census(visits, days):
    start, end = visits["admitted"].to_numpy(), visits["left"].fillna(np.inf).to_numpy()
    return midnight_census(start, end, np.zeros(len(start), int), 1, 0, days - 1)[:, 0]


def chart() -> Chart:
    ward = Network.parse(
        {
            "arrivals": {"patients": {"rate": 20, "to": "ward", "drift": "demand"}},
            "drifts": {"demand": {"variance": 0.04, "persistence": 0.9}},
            "wards": {"ward": {"beds": "unlimited", "stay": {"lognormal": {"mean": 5, "sd": 5}}}},
        }
    )
    visits = simulate_network(ward, days=DAYS, warm_up=60, rng=1)
    marks = []
    for drift, label, colour in ((True, "With drift", 0), (False, "Without", GREY)):
        twin = simulate_network(fit_network(visits, drift=drift).model, days=3000, warm_up=60, rng=2)
        low, high = np.quantile(census(twin, 3000), [0.05, 0.95])
        marks.append(Band([0, DAYS], [low] * 2, [high] * 2, label=label, colour=colour, opacity=0.3))
    marks.append(Line(np.arange(DAYS), census(visits, DAYS), label="Census", colour=INK, width=0.8))
    return Chart("Drift widens the band", Axis("Day"), "Patients at midnight", marks, legend="above")
