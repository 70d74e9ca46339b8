"""Networks of wards, and tables of arrivals."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from hypothesis import strategies as st

from sim.models.wards.beds import UNLIMITED
from sim.models.wards.care import HOME
from sim.models.wards.network import Network
from sim.strategies.stays import phase_types
from sim.strategies.values import (
    draw_optional,
    draw_shares,
    draw_subset,
    names,
    positives,
    times,
    typed_table,
)


def _durations(phase_type: bool) -> st.SearchStrategy[Any]:
    mean_and_sd = st.fixed_dictionaries({"mean": positives, "sd": positives})
    laws: dict[str, st.SearchStrategy[Any]] = {
        "fixed": times(whole_days=True, latest=5),
        "exponential": st.fixed_dictionaries({"mean": positives}),
        "lognormal": mean_and_sd,
        "gamma": mean_and_sd,
        "empirical": st.lists(times(whole_days=True), min_size=1, max_size=3),
    }
    if phase_type:
        laws["phase_type"] = phase_types(max_phases=2, max_exits=2, stiff=False)
    return st.one_of([st.fixed_dictionaries({name: law}) for name, law in laws.items()])


_stays = _durations(phase_type=True)
_patiences = _durations(phase_type=False)


def _draw_ward(
    draw: st.DrawFn, name: str, wards: Sequence[str], first_class: str, beds: st.SearchStrategy[int]
) -> dict[str, Any]:
    ward = {
        "beds": draw(beds | st.sampled_from([1, UNLIMITED])),
        "stay": draw(_stays),
        "next": draw_shares(draw, [HOME, *wards]),
        "when_full": draw(st.sampled_from(["wait", "turn_away"])),
    }
    ward |= draw_optional(
        draw, patience=_patiences, queue_limit=beds, turnaround=positives, wait_in_bed=st.just(False)
    )
    overflow = draw_subset(draw, [other for other in wards if other != name])
    if overflow:
        ward["overflow"] = overflow
    if ward["beds"] not in (0, UNLIMITED):
        ward |= draw_optional(draw, ring_fenced=st.just({first_class: 1}))
    return ward


def _draw_arrivals(draw: st.DrawFn, wards: Sequence[str]) -> dict[str, Any]:
    arrivals = {"rate": draw(positives | st.just(0.0)), "to": draw_shares(draw, wards)}
    return arrivals | draw_optional(draw, priority=st.integers(1, 2), group_size=st.just(2))


@st.composite
def networks(draw: st.DrawFn, *, max_wards: int = 3, max_classes: int = 2, max_beds: int = 5) -> Network:
    """Wards with no beds, few or unlimited; queues, overflow, blocking, priorities, pools and loops.

    max_wards, max_classes: the most that a network has.
    max_beds: the most in a ward or pool whose beds are limited.
    """
    wards = draw(names("ward", max_wards))
    classes = draw(names("class", max_classes))
    beds = st.integers(0, max_beds)
    data = {
        "wards": {name: _draw_ward(draw, name, wards, classes[0], beds) for name in wards},
        "arrivals": {name: _draw_arrivals(draw, wards) for name in classes},
    }
    if draw(st.booleans()):
        data["pools"] = {"pool": {"beds": draw(beds), "wards": wards}}
    return Network.parse(data)


def arrival_tables(network: Network, *, max_rows: int = 20) -> st.SearchStrategy[dict[str, pd.DataFrame]]:
    """For each class, a table of arrival `time` in days 0 to 30: perhaps none, and often several at once.

    network: gives the classes.
    max_rows: the most arrivals of one class.
    """
    rows = st.lists(st.tuples(times(whole_days=False)), max_size=max_rows)
    tables = rows.map(lambda drawn: typed_table(drawn, {"time": float}))
    return st.fixed_dictionaries(dict.fromkeys(network.arrivals, tables))
