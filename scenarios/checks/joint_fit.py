"""Does a joint model match its data? The data beside a large cohort simulated from the fit."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from estimators.core.tables import People
from estimators.evaluation.survival import cumulative_incidence
from estimators.joint.data import JointData, read_causes
from estimators.joint.description import covariates_at_entry
from estimators.joint.readings import Readings
from sim.core.disclosure import POOLED
from sim.core.spec import Array
from sim.core.streams import RngLike
from sim.core.terms import labels
from sim.core.uncertainty import interval_table
from sim.joint.cohort import simulate_joint
from sim.models.joint.model import JointModel

SIMULATED = 10_000
FEWEST_FOLLOWED = 10
"""The comparison ends while this many people are still followed."""
FEWEST_SIMULATED = 100
TIMES = 13


class JointAgreement(NamedTuple):
    """By name: tables of `time`, `estimate` and, for the data, `low`, `high` and `people`."""

    observed_risks: dict[str, pd.DataFrame]
    model_risks: dict[str, pd.DataFrame]
    observed_markers: dict[str, pd.DataFrame]
    model_markers: dict[str, pd.DataFrame]


def agreement(model: JointModel, data: JointData, rng: RngLike = 1) -> JointAgreement:
    """Each cause's cumulative incidence, and each marker's mean among those still followed, over time."""
    exit = np.sort(data.exit)
    times = np.linspace(data.people.entry.min(), exit[max(len(exit) - FEWEST_FOLLOWED, 0)], TIMES)
    simulated = _cohort_like(model, data, rng)
    edges = times - (times[1] - times[0]) / 2
    return JointAgreement(
        _risks(model, data, times),
        _risks(model, simulated, times),
        {name: _means_in_bands(readings, edges) for name, readings in data.readings.items()},
        {name: _means_at_rounds(readings, times[-1]) for name, readings in simulated.readings.items()},
    )


def _cohort_like(model: JointModel, data: JointData, rng: RngLike) -> JointData:
    start = data.people.entry.min()
    end = data.exit.max()
    people = covariates_at_entry(model, data).assign(entry=data.people.entry)
    people = people[people["entry"] < end]
    for column, levels in model.levels.items():
        if POOLED in levels:
            # Copied many times, a level that the fit pooled would pass for a common one that is unknown.
            codes, names = labels(people[column])
            known = np.where(np.isin(names, levels), names, POOLED)
            people = people.assign(**{column: known[codes]})
    # Sorted and thinned evenly, so that the order of the rows does not matter.
    people = people.sort_values(["entry", *people.columns.drop("entry")])
    people = people.iloc[np.linspace(0, len(people), SIMULATED, endpoint=False).astype(int)]
    every = (end - start) / 24
    if model.schedule and model.schedule.switches:
        every = model.schedule.every  # The chances of a switch are those of one such round.
    measurements, cohort = simulate_joint(
        model, people, rng=rng, follow_up=end, first=start, every=every, lapse_rate=0, missed={}
    )
    return JointData.for_model(model, measurements, People.read(cohort))


def _risks(model: JointModel, data: JointData, times: Array) -> dict[str, pd.DataFrame]:
    cause, names = read_causes(data.people, list(model.all_causes))
    risks, errors = cumulative_incidence(data.exit, cause, times, data.people.entry, len(names))
    followed = np.sum((data.people.entry <= times[:, None]) & (data.exit >= times[:, None]), axis=1)
    return {
        name: interval_table(pd.Series(risk), se, "logit").assign(time=times, people=followed)
        for name, risk, se in zip(names, risks.T, errors.T, strict=True)
    }


def _means_in_bands(readings: Readings, edges: Array) -> pd.DataFrame:
    """The mean time and value in each band of time, with an interval that counts each person once."""
    table = pd.DataFrame({"time": readings.time, "value": readings.value})
    each_person = table.groupby([np.digitize(readings.time, edges), readings.person]).mean()
    bands = each_person.groupby(level=0)
    means = interval_table(bands["value"].mean(), bands["value"].sem().to_numpy(), "identity")
    return means.assign(time=bands["time"].mean(), people=bands.size())[bands.size() >= FEWEST_FOLLOWED]


def _means_at_rounds(readings: Readings, end: float) -> pd.DataFrame:
    rounds = pd.Series(readings.value).groupby(readings.time)
    means = rounds.mean()[rounds.size() >= FEWEST_SIMULATED].loc[:end]
    return pd.DataFrame({"time": means.index, "estimate": means.to_numpy()})
