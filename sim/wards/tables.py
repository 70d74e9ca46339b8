"""One replication as a table: of visits to the wards of a network, or of stays in one ward."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
import simpy

from sim.core.errors import InputError, suggest
from sim.core.streams import RngLike, as_streams
from sim.models.population import Population
from sim.models.stays.phase_type import PhaseType
from sim.models.wards.network import UNLIMITED, Network, Pathway
from sim.wards.engine import GAVE_UP, NO_BED, TURNED_AWAY, Flow, run_flow
from sim.wards.patients import draw_patients
from sim.wards.plan import Plan

STATUSES = ("left", "turned_away", "gave_up", "waiting", "in_bed", "blocked")
RECORDINGS = ("exact", "nights", "days_started")


def _beside(table: pd.DataFrame, covariates: pd.DataFrame) -> pd.DataFrame:
    renamed = covariates.rename(columns={name: f"{name}_covariate" for name in table})
    return pd.concat([table, renamed], axis=1)


def visits_table(plan: Plan, flow: Flow) -> pd.DataFrame:
    """A row for each request for a bed, whatever became of it."""
    patients, made = flow.patients, np.flatnonzero(np.isfinite(flow.requested))
    bed, person = flow.bed[made], patients.person[made]
    requested, admitted, left = (
        np.where(np.isfinite(times[made]), times[made], np.nan)
        for times in (flow.requested, flow.admitted, flow.left)
    )
    moving_on = (patients.steps[made] > 1) & np.isfinite(np.append(flow.requested, np.inf)[made + 1])
    status = np.select(
        [bed == TURNED_AWAY, bed == GAVE_UP, bed == NO_BED, left == left, moving_on], [1, 2, 3, 0, 5], 4
    )
    units = np.append(np.array([bay.unit for bay in plan.bays])[flow.bay_of_bed], -1)
    in_at_start = (person < patients.in_bed) & (made == patients.first[person])
    table = pd.DataFrame(
        {
            "id": person + 1,
            "class": pd.Categorical.from_codes(patients.group[made], plan.classes),
            "ward": pd.Categorical.from_codes(patients.ward[made], plan.wards),
            "requested": requested,
            "admitted": admitted,
            "left": left,
            "wait": np.fmin(np.fmin(admitted, left), plan.days) - requested,
            "stay": patients.stay[made] - np.where(in_at_start, admitted, 0),
            "status": pd.Categorical.from_codes(status, STATUSES),
            "destination": pd.Categorical.from_codes(
                np.where((status == 0) | (status == 5), patients.to[made], -1), plan.places
            ),
            "placed": pd.Categorical.from_codes(units[np.maximum(bed, -1)], plan.units),
            "bed": pd.arrays.IntegerArray(bed + 1, bed < 0),
        }
    )
    if not patients.covariates:
        return table
    people = pd.concat([rows.set_axis(positions) for positions, rows in patients.covariates])
    return _beside(table, people.reindex(person).reset_index(drop=True))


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

    `arrivals` replaces a class's rate by a table of `time`, and optionally `los` and covariates.
    `census` has a row for each patient at day 0: `ward`, `class`, `days` so far, and optionally `waiting`.
    """
    plan = Plan(network, days, warm_up)
    return visits_table(plan, run_flow(plan, draw_patients(plan, as_streams(rng), arrivals, census), env))


def simulate_stays(
    model: PhaseType,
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

    `cluster` is the mean size of the groups that arrive together, at the same overall rate.
    """
    if recorded not in RECORDINGS:
        raise InputError(f"recorded: '{recorded}' is unknown. {suggest(recorded, RECORDINGS)}")
    # An exit that shared the ward's name would lead back into it.
    ward = "ward" + "_" * max(map(len, model.exits))
    arrivals = {"rate": rate, "to": ward, "population": population, "group_size": cluster}
    network = Network.parse(
        {"arrivals": {"patients": arrivals}, "wards": {ward: {"beds": UNLIMITED, "stay": model}}}
    )
    plan = Plan(network, days)
    flow = run_flow(plan, patients := draw_patients(plan, as_streams(rng)), env)
    admitted, finished = flow.admitted, np.isfinite(flow.left)
    los = np.where(finished, patients.stay, days - admitted)
    if recorded == "nights":
        los = np.where(finished, np.floor(flow.left), np.ceil(days) - 1) - np.floor(admitted)
    elif recorded == "days_started":
        los = np.where(finished, np.ceil(los), np.floor(los))
    destination = np.array([*plan.places, None])[np.where(finished, patients.to, -1)]
    table = pd.DataFrame(
        {
            "id": np.arange(1, len(los) + 1),
            "admitted": admitted if recorded == "exact" else np.floor(admitted).astype(int),
            "los": los if recorded == "exact" else los.astype(int),
            "destination": destination,
        }
    )
    return _beside(table, patients.covariates[0][1])
