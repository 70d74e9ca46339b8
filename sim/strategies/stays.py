"""Phase-type models, and tables of stays."""

from collections.abc import Sequence

import pandas as pd
from hypothesis import strategies as st

from sim.models.stays.phase_type import PhaseType
from sim.strategies.values import (
    POPULATION,
    bits,
    draw_shares,
    draw_subset,
    effects,
    names,
    rates,
    times,
    typed_table,
)

EXITS = ("home", "died", "care")


def _exit_names(count: int) -> list[str]:
    return [EXITS[i] if i < len(EXITS) else f"exit{i + 1}" for i in range(count)]


def _draw_routes(
    draw: st.DrawFn, earlier: Sequence[str], later: Sequence[str], exits: Sequence[str], stiff: bool
) -> dict[str, float]:
    """The rates out of one phase. It leads to the next phase or, if it is the last, to every exit."""
    rate = rates(stiff=stiff)
    onward = later[:1] if later else exits
    routes = {to: draw(rate) for to in onward}
    # No faster back than onward, or a stay could go round for ever in all but name.
    fastest_onward = max(routes.values())
    for to in draw_subset(draw, earlier):
        routes[to] = min(draw(rate), fastest_onward)
    for to in draw_subset(draw, [to for to in (*later, *exits) if to not in onward]):
        routes[to] = draw(rate)
    return routes


@st.composite
def phase_types(
    draw: st.DrawFn, *, max_phases: int = 4, max_exits: int = 3, covariates: bool = False, stiff: bool = True
) -> PhaseType:
    """Stays with several exits and entries, structural zeros and loops. Every exit can be reached.

    max_phases, max_exits: the most that a model has.
    covariates: whether the rates depend on `x`.
    stiff: whether rates may be huge, tiny or all but equal.
    """
    phases = draw(names("S", max_phases))
    exits = _exit_names(draw(st.integers(1, max_exits)))
    routes = {
        phase: _draw_routes(draw, phases[:i], phases[i + 1 :], exits, stiff) for i, phase in enumerate(phases)
    }
    data = {"exits": exits, "rates": routes, "entry": {"shares": draw_shares(draw, phases)}}
    if covariates:
        affected = ["all", *draw_subset(draw, exits)]
        data["effects"] = {key: {"x": draw(effects)} for key in affected}
        data["population"] = POPULATION
    return PhaseType.parse(data)


@st.composite
def stay_tables(
    draw: st.DrawFn,
    model: PhaseType | None = None,
    *,
    min_rows: int = 1,
    max_rows: int = 20,
    whole_days: bool | None = None,
    censored: bool = True,
    covariates: bool = False,
) -> pd.DataFrame:
    """`los` and `destination`, with zeros, ties and unfinished stays.

    model: gives the exits, and the column `x` if it has covariates.
    min_rows, max_rows: the fewest and the most stays.
    whole_days: whether stays are whole days or quarter days. By default either.
    censored: whether a stay may be unfinished, and so have no destination.
    covariates: whether to add the column `x`.
    """
    if whole_days is None:
        whole_days = draw(st.sampled_from([True, False]))
    destinations: list[str | None] = list(model.exits if model else EXITS)
    if censored:
        destinations.append(None)
    stay = st.tuples(times(whole_days), st.sampled_from(destinations), bits)
    rows = draw(st.lists(stay, min_size=min_rows, max_size=max_rows))
    table = typed_table(rows, {"los": float, "destination": object, "x": int})
    if covariates or (model and model.terms()):
        return table
    return table.drop(columns="x")
