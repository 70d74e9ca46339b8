"""Joint models of a marker and survival, and tables of measurements and people."""

from typing import Any, NamedTuple

import pandas as pd
from hypothesis import strategies as st

from sim.models.joint.model import ASSOCIATIONS, JointModel
from sim.strategies.people import draw_people, draw_records
from sim.strategies.values import POPULATION, draw_optional, draw_subset, effects, typed_table

FOLLOW_UP = 5

_log_hazards = effects.map(lambda effect: effect - 3)
_spreads = st.sampled_from([1, 0.5, 0.1])


class JointCohortTables(NamedTuple):
    """The two tables that `fit_joint` takes."""

    measurements: pd.DataFrame
    people: pd.DataFrame


def _draw_baseline(draw: st.DrawFn) -> Any:
    match draw(st.sampled_from(["constant", "weibull", "piecewise", "spline"])):
        case "weibull":
            return {"weibull": {"log_rate": draw(_log_hazards), "shape": draw(st.sampled_from([1, 2, 0.5]))}}
        case "piecewise":
            return {"piecewise": {"knots": [1, 3], "log_rates": [draw(_log_hazards) for _ in range(3)]}}
        case "spline":
            return {"spline": {"knots": [0, 2, 5], "coefficients": [draw(_log_hazards) for _ in range(5)]}}
    return draw(_log_hazards)


def _draw_random_effects(draw: st.DrawFn) -> dict[str, float]:
    random = {"intercept": draw(_spreads)}
    if draw(st.booleans()):
        random["slope"] = draw(st.sampled_from([0.1, 0.25, 1e-4]))
        random["correlation"] = 0.9 * draw(effects)
    return random


def _draw_association(draw: st.DrawFn) -> dict[str, float]:
    association: dict[str, float] = {kind: draw(effects) for kind in draw_subset(draw, ASSOCIATIONS)}
    if "cumulative" in association:
        # The marker's integral grows with time, and would otherwise swamp the hazard.
        association["cumulative"] /= FOLLOW_UP
    if "weighted" in association:
        association["decay"] = draw(st.sampled_from([1, 0.5, 5]))
    return association


@st.composite
def joint_models(draw: st.DrawFn, *, covariates: bool = False) -> JointModel:
    """Every baseline and association, and random slopes that may all but vanish. Each has a schedule.

    covariates: whether the hazard, and perhaps the marker, depend on `x`.
    """
    marker = {"Intercept": draw(effects), "time": draw(effects) / FOLLOW_UP}
    random = _draw_random_effects(draw)
    association = _draw_association(draw)
    schedule = draw_optional(draw, lapse_rate=st.just(0.2), entry=st.just([0, 2]), first=st.just(1))
    data = {
        "marker": {"effects": marker, "sd": draw(_spreads)},
        "random": random,
        "association": association,
        "baseline": _draw_baseline(draw),
        "schedule": {"follow_up": FOLLOW_UP, "every": draw(st.sampled_from([1, 0.5, 10])), **schedule},
    }
    if covariates:
        marker.update(draw_optional(draw, x=effects))
        data["hazard"] = {"x": draw(effects)}
        data["population"] = POPULATION
    return JointModel.parse(data)


@st.composite
def joint_tables(
    draw: st.DrawFn, *, min_people: int = 1, max_people: int = 5, max_measurements: int = 4
) -> JointCohortTables:
    """`measurements` and `people`: some have no measurement, or an empty one, or one exactly at exit.

    min_people, max_people: the fewest and the most people.
    max_measurements: the most that one person has.
    """
    people = draw_people(draw, min_people, max_people, whole_days=False, death=True, longest=FOLLOW_UP)
    markers = st.integers(-8, 8).map(lambda quarters: quarters / 4) | st.sampled_from([1.0, None])
    rows = draw_records(draw, people, [markers], most=max_measurements, whole_days=False, ties=True)
    return JointCohortTables(typed_table(rows, {"id": int, "time": float, "marker": float}), people)
