"""Runs a network, or one unlimited ward, to its end."""

import warnings
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import simpy

from sim.core.errors import InputError, suggest
from sim.core.streams import RngLike
from sim.models.population import Population
from sim.models.stays.model import StayModel
from sim.models.wards.beds import UNLIMITED
from sim.models.wards.network import Network, Pathway
from sim.wards.process import NetworkProcess
from sim.wards.tables import beside

RECORDINGS = ("exact", "nights", "days_started")


def simulate_network(
    network: Pathway,
    *,
    days: float,
    warm_up: float = 0,
    arrivals: Mapping[str, pd.DataFrame] | None = None,
    census: pd.DataFrame | None = None,
    rng: RngLike = None,
    env: simpy.Environment | None = None,
) -> pd.DataFrame:
    """Every visit from day `-warm_up` to day `days`, those unfinished at the end included.

    Args:
        network: The wards and the classes of patients.
        days: The day on which the run ends.
        warm_up: The days that are run before day 0.
        arrivals: For some classes, a table in place of the rate: `time`, and optionally `los` and covariates.
        census: A row for each patient on day 0: `ward`, `class`, `days` so far, and optionally `waiting`.
        rng: A seed, a NumPy generator or `Streams`.
        env: An environment to run, with its other processes. Its present time is day `-warm_up`.
    """
    env = simpy.Environment(0.0 - warm_up) if env is None else env
    process = NetworkProcess(
        env, network, days=days, warm_up=warm_up, arrivals=arrivals, census=census, rng=rng
    )
    occupied = census["ward"].astype(str) if census is not None and "ward" in census else ()
    for caution in network.cautions(set(occupied)):
        warnings.warn(caution, stacklevel=2)
    env.run(process.finished)
    return process.result()


def simulate_stays(
    model: StayModel,
    *,
    rate: float,
    days: float,
    population: Population | None = None,
    recorded: Literal["exact", "nights", "days_started"] = "exact",
    cluster: float = 1.0,
    rng: RngLike = None,
    env: simpy.Environment | None = None,
) -> pd.DataFrame:
    """A row for each arrival at an unlimited ward. Those still in at the end have no `destination`.

    Args:
        model: The law of stay.
        rate: Arrivals a day.
        days: The day on which the run ends.
        population: The case mix, in place of the model's own.
        recorded: Stays as they are, as the midnights spent, or as the days begun.
        cluster: The mean size of the groups that arrive together, at the same overall rate.
        rng: A seed, a NumPy generator or `Streams`.
        env: An environment to run, with its other processes.
    """
    if recorded not in RECORDINGS:
        raise InputError(f"'{recorded}' is unknown.", suggest(recorded, RECORDINGS), key="recorded")
    network = _unlimited_ward(model, {"rate": rate, "population": population, "group_size": cluster})
    env = simpy.Environment() if env is None else env
    process = NetworkProcess(env, network, days=days, rng=rng)
    env.run(process.finished)
    flow = process.flow()
    patients = flow.patients
    admitted = patients.arrived
    finished = np.isfinite(flow.left)
    los = np.where(finished, patients.stay, days - admitted)
    if recorded == "nights":
        los = np.where(finished, np.floor(flow.left), np.ceil(days) - 1) - np.floor(admitted)
    elif recorded == "days_started":
        los = np.where(finished, np.ceil(los), np.floor(los))
    table = pd.DataFrame(
        {
            "id": np.arange(1, len(los) + 1),
            "admitted": admitted if recorded == "exact" else np.floor(admitted).astype(int),
            "los": los if recorded == "exact" else los.astype(int),
            "destination": np.array([*network.places(), None])[np.where(finished, patients.to, -1)],
        }
    )
    return beside(table, patients.covariates[0][1])


def _unlimited_ward(model: StayModel, arrivals: dict[str, object]) -> Network:
    # An exit that shared the ward's name would lead back into it.
    ward = "ward" + "_" * max(map(len, model.exits))
    return Network.parse(
        {
            "arrivals": {"patients": arrivals | {"to": ward}},
            "wards": {ward: {"beds": UNLIMITED, "stay": model}},
            "exits": model.exits,
        }
    )
