"""Patients walk through the phases of a stay by competing exponential clocks."""

from typing import Any

import numpy as np
import pandas as pd

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.stays.phase_type import PhaseType

MAX_ROUNDS = 100_000


def walk_phases(
    model: PhaseType, covariates: pd.DataFrame, rng: np.random.Generator, spent: Any = 0
) -> tuple[Array, Array]:
    """For each row, the days to come after `spent` days, and its exit's position in `model.exits`."""
    patients, places = len(covariates), [*model.phases, *model.exits]
    entry, rates = model.evaluate(covariates)
    if patients and np.any(spent):
        law = model.law_over(covariates, np.ones(patients))
        entry = law.transitions.survivors(entry, np.zeros(patients) + np.asarray(spent), each_case=True)
    place = np.sum(rng.random(patients)[:, None] >= np.cumsum(entry[:, :-1], axis=1), axis=1)
    sources, targets = np.array([[places.index(name) for name in route] for route in model.routes()]).T
    days = np.zeros(patients)
    inside = np.arange(patients)
    for _ in range(MAX_ROUNDS):
        for phase in range(len(model.phases)):
            here, routes = inside[place[inside] == phase], np.flatnonzero(sources == phase)
            with np.errstate(divide="ignore"):
                clocks = rng.standard_exponential((len(here), len(routes))) / rates[np.ix_(here, routes)]
            first = clocks.argmin(axis=1)
            days[here] += clocks[np.arange(len(here)), first]
            place[here] = targets[routes[first]]
        inside = inside[place[inside] < len(model.phases)]
        if not len(inside):
            return days, place - len(model.phases)
    raise InputError(f"A stay went round its phases {MAX_ROUNDS:,} times. Raise the rates of exit.")
