"""A simulated hospital's extract of ward stays, as its patient administration system would give it."""

import pandas as pd

from sim.core.streams import RngLike
from sim.models.wards.network import Pathway
from sim.models.wards.periods import DEFAULT_START
from sim.wards.simulate import simulate_network


def simulate_extract(
    network: Pathway, *, days: float, warm_up: float = 0, rng: RngLike = None
) -> pd.DataFrame:
    """The `visits` table of every spell with any time in a bed from day 0 on, with dates to the minute.

    Args:
        network: The hospital. Its `start` is the date of day 0.
        days: The days that the extract covers. Stays that go on after that have no discharge.
        warm_up: The days for which the hospital runs before day 0.
        rng: A seed, a generator or streams.
    """
    visits = simulate_network(network, days=days, warm_up=warm_up, rng=rng).dropna(subset="admitted")
    visits = visits[visits["id"].isin(visits["id"][~(visits["left"] < 0)])]
    midnight = pd.Timestamp(network.start or DEFAULT_START)

    def dated(times: pd.Series) -> pd.Series:
        return midnight + pd.to_timedelta(times * 1440 // 1, unit="min")

    table = visits[["id", "ward", "class"]].assign(
        admission=dated(visits["admitted"]),
        discharge=dated(visits["left"]),
        destination=visits["destination"],
    )
    if "ready" in visits:
        table["ready"] = dated(visits["ready"].where(visits["left"].notna()))
    return table.reset_index(drop=True)
