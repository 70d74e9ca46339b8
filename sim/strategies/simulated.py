"""Tables that are simulated from a drawn model, with that model as their truth.

They shrink by the model, the size and the seed, and not row by row.
"""

from typing import Generic, NamedTuple, TypeVar

import pandas as pd
from hypothesis import strategies as st

from sim.claims.process import simulate_cohort
from sim.joint.cohort import simulate_joint
from sim.models.claims.cohort import CohortModel
from sim.models.joint.model import JointModel
from sim.models.stays.phase_type import PhaseType
from sim.models.wards.network import Network
from sim.strategies.claims import cohort_models
from sim.strategies.joint import joint_models
from sim.strategies.stays import phase_types
from sim.strategies.wards import networks
from sim.wards import simulate_network, simulate_stays

TrueModel = TypeVar("TrueModel")

seeds = st.integers(0, 2**32 - 1)


class Simulated(NamedTuple, Generic[TrueModel]):
    """A model, and the tables that one seed gave."""

    model: TrueModel
    tables: dict[str, pd.DataFrame]
    seed: int


@st.composite
def simulated_stays(
    draw: st.DrawFn,
    models: st.SearchStrategy[PhaseType] | None = None,
    *,
    rate: float = 2,
    max_days: int = 30,
) -> Simulated[PhaseType]:
    """The table `stays` of a ward with unlimited beds.

    models: by default `phase_types(stiff=False)`.
    rate: arrivals a day.
    max_days: the longest that the ward is watched.
    """
    model = draw(phase_types(stiff=False) if models is None else models)
    days = draw(st.integers(1, max_days))
    seed = draw(seeds)
    return Simulated(model, {"stays": simulate_stays(model, rate=rate, days=days, rng=seed)}, seed)


@st.composite
def simulated_cohorts(
    draw: st.DrawFn,
    models: st.SearchStrategy[CohortModel] | None = None,
    *,
    max_people: int = 10,
    follow_up: float = 10,
) -> Simulated[CohortModel]:
    """The tables `events` and `people`, and the true states in `path`.

    models: by default `cohort_models(stiff=False)`.
    max_people: the most people.
    follow_up: how long each is followed.
    """
    model = draw(cohort_models(stiff=False) if models is None else models)
    people = draw(st.integers(1, max_people))
    seed = draw(seeds)
    return Simulated(
        model, simulate_cohort(model, people=people, follow_up=follow_up, rng=seed).tables(), seed
    )


@st.composite
def simulated_joint_cohorts(
    draw: st.DrawFn, models: st.SearchStrategy[JointModel] | None = None, *, max_people: int = 10
) -> Simulated[JointModel]:
    """The tables `measurements` and `people`.

    models: by default `joint_models()`.
    max_people: the most people.
    """
    model = draw(joint_models() if models is None else models)
    people = draw(st.integers(1, max_people))
    seed = draw(seeds)
    cohort = simulate_joint(model, people, rng=seed)
    return Simulated(model, {"measurements": cohort.measurements, "people": cohort.people}, seed)


@st.composite
def simulated_networks(
    draw: st.DrawFn, models: st.SearchStrategy[Network] | None = None, *, max_days: int = 30
) -> Simulated[Network]:
    """The table `visits`, with a row for each request for a bed.

    models: by default `networks()`.
    max_days: the longest run.
    """
    model = draw(networks() if models is None else models)
    days = draw(st.integers(1, max_days))
    seed = draw(seeds)
    return Simulated(model, {"visits": simulate_network(model, days=days, rng=seed)}, seed)
