"""Joint models of markers and events, and tables of measurements and people."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import pandas as pd
from hypothesis import strategies as st

from sim.models.joint.causes import ASSOCIATIONS
from sim.models.joint.markers import DISPERSION, FAMILIES, MarkerFamily
from sim.models.joint.model import DEATH, JointModel
from sim.strategies.people import draw_people, draw_records
from sim.strategies.values import POPULATION, draw_optional, draw_subset, effects, typed_table

FOLLOW_UP = 5

_log_hazards = effects.map(lambda effect: effect - 3)
_spreads = st.sampled_from([1, 0.5, 0.1])
_DISPERSIONS = {"sd": _spreads, "size": st.sampled_from([1, 0.2, 50]), "zero": st.sampled_from([0.5, 0.1])}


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


def _draw_marker(draw: st.DrawFn, families: Sequence[MarkerFamily], covariates: bool) -> dict[str, Any]:
    family = draw(st.sampled_from(families))
    path = {"Intercept": draw(effects), "time": draw(effects) / FOLLOW_UP}
    if covariates:
        path.update(draw_optional(draw, x=effects))
    dispersion = {key: draw(_DISPERSIONS[key]) for key in DISPERSION[family]}
    return {"family": family, "effects": path, "random": _draw_random_effects(draw), **dispersion}


def _draw_cause(draw: st.DrawFn, markers: Sequence[str], covariates: bool) -> dict[str, Any]:
    return {
        "association": {name: _draw_association(draw) for name in markers},
        "baseline": _draw_baseline(draw),
        "hazard": {"x": draw(effects)} if covariates else {},
    }


def _draw_names(draw: st.DrawFn, only: str, stem: str, most: int) -> list[str]:
    count = draw(st.integers(1, most))
    return [only] if count == 1 else [f"{stem}{number + 1}" for number in range(count)]


@st.composite
def joint_models(
    draw: st.DrawFn,
    *,
    covariates: bool = False,
    max_markers: int = 1,
    max_causes: int = 1,
    families: Sequence[MarkerFamily] | None = ("normal",),
) -> JointModel:
    """Every baseline and association, and random slopes that may all but vanish. Each has a schedule.

    covariates: whether the hazards, and perhaps the markers, depend on `x`.
    max_markers, max_causes: the most markers, and the most competing causes.
    families: those that a marker may have. None allows all.
    """
    names = _draw_names(draw, "marker", "marker", max_markers)
    markers = {name: _draw_marker(draw, families or FAMILIES, covariates) for name in names}
    causes = {
        name: _draw_cause(draw, names, covariates) for name in _draw_names(draw, DEATH, "cause", max_causes)
    }
    schedule = draw_optional(draw, lapse_rate=st.just(0.2), entry=st.just([0, 2]), first=st.just(1))
    # Small enough for any chain of markers to be valid, whatever their own correlations.
    correlations = {f"{a}.intercept": {f"{b}.intercept": 0.09 * draw(effects)} for a, b in pairwise(names)}
    return JointModel.of(
        markers,
        causes,
        correlations=correlations,
        schedule={"follow_up": FOLLOW_UP, "every": draw(st.sampled_from([1, 0.5, 10])), **schedule},
        population=POPULATION if covariates else None,
    )


def _values(family: MarkerFamily) -> st.SearchStrategy[float | None]:
    if family == "normal":
        return st.integers(-8, 8).map(lambda quarters: quarters / 4) | st.sampled_from([1.0, None])
    return st.integers(0, 1 if family == "bernoulli" else 9) | st.none()


@st.composite
def joint_tables(
    draw: st.DrawFn,
    model: JointModel | None = None,
    *,
    min_people: int = 1,
    max_people: int = 5,
    max_measurements: int = 4,
) -> JointCohortTables:
    """`measurements` and `people`: some have no measurement, or an empty one, or one exactly at exit.

    model: gives the markers with their families, and the causes. By default one normal marker, and death.
    min_people, max_people: the fewest and the most people.
    max_measurements: the most that one person has.
    """
    people = draw_people(draw, min_people, max_people, whole_days=False, death=True, longest=FOLLOW_UP)
    values = {"marker": _values("normal")}
    if model:
        values = {name: _values(marker.family) for name, marker in model.all_markers.items()}
    rows = draw_records(
        draw, people, list(values.values()), most=max_measurements, whole_days=False, ties=True
    )
    if model and list(model.all_causes) != [DEATH]:
        causes = st.sampled_from(list(model.causes))
        people["cause"] = pd.Series(
            [draw(causes) if died else None for died in people.pop("died")], dtype=object
        )
    types = {"id": int, "time": float, **dict.fromkeys(values, float)}
    return JointCohortTables(typed_table(rows, types), people)
