"""Hypothesis strategies for valid models, and for tables that an estimator must cope with.

Each shrinks towards one phase, state or ward, round numbers and few rows. Tables are drawn cell by cell,
not simulated, so that they shrink too, and hold the ties, zeros and gaps that a simulation rarely makes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import pandas as pd
from hypothesis import strategies as st

from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import PARAMETERS, Mark
from sim.models.joint.model import ASSOCIATIONS, JointModel
from sim.models.stays.phase_type import PhaseType
from sim.models.wards.network import HOME, UNLIMITED, Network

T = TypeVar("T")

EXITS = ("home", "died", "care")
LEVELS = ("a", "b", "c")
POPULATION = {"x": {"bernoulli": 0.5}}
"""Every model with covariates has this one, and every table with covariates has its column."""

_ORDINARY = (1.0, 2.0, 0.5, 0.1, 0.3, 5.0)
_STIFF = (1000.0, 0.001, 1.000001)
_positives = st.sampled_from(_ORDINARY)
_effects = st.sampled_from((0.0, 0.5, -0.5, 1.0, -1.0))
_chances = st.sampled_from((0.5, 0.1, 0.9))
_bits = st.integers(0, 1)


class CohortTables(NamedTuple):
    events: pd.DataFrame
    people: pd.DataFrame


class JointTables(NamedTuple):
    measurements: pd.DataFrame
    people: pd.DataFrame


def rates(*, stiff: bool = True) -> st.SearchStrategy[float]:
    """A few round rates, so that they often tie. `stiff` adds huge, tiny and all but equal ones."""
    return st.sampled_from(_ORDINARY + _STIFF * stiff)


def _times(whole: bool, most: int = 30) -> st.SearchStrategy[float]:
    """From 0 to `most`, and small as often as not, which makes ties."""
    steps = 1 if whole else 4
    return (st.integers(0, min(3, most) * steps) | st.integers(0, most * steps)).map(lambda k: k / steps)


def _names(prefix: str, most: int) -> st.SearchStrategy[list[str]]:
    return st.integers(1, most).map(lambda count: [f"{prefix}{i + 1}" for i in range(count)])


def _some(draw: st.DrawFn, items: Sequence[T]) -> list[T]:
    return [item for item in items if draw(st.booleans())]


def _maybe(draw: st.DrawFn, **options: st.SearchStrategy[Any]) -> dict[str, Any]:
    return {key: draw(options[key]) for key in _some(draw, list(options))}


def _shares(draw: st.DrawFn, names: Sequence[str], least: int = 0) -> dict[str, float]:
    """The first name always has a share."""
    weights = [draw(st.integers(least if i else 1, 3)) for i in range(len(names))]
    return {name: weight / sum(weights) for name, weight in zip(names, weights, strict=True) if weight}


def _frame(rows: Sequence[tuple[Any, ...]], types: dict[str, Any]) -> pd.DataFrame:
    """With the same column types however few the rows."""
    return pd.DataFrame(list(rows), columns=list(types)).astype(types)


@st.composite
def phase_types(
    draw: st.DrawFn, *, max_phases: int = 4, max_exits: int = 3, covariates: bool = False, stiff: bool = True
) -> PhaseType:
    """Stays with several exits and entries, structural zeros and loops. Every exit can be reached."""
    phases, rate = draw(_names("S", max_phases)), rates(stiff=stiff)
    exits = [*EXITS, *(f"exit{i + 1}" for i in range(len(EXITS), max_exits))][
        : draw(st.integers(1, max_exits))
    ]
    routes: dict[str, dict[str, float]] = {}
    for i, phase in enumerate(phases):
        needed = phases[i + 1 : i + 2] or exits
        routes[phase] = {to: draw(rate) for to in needed}
        # No faster back than onward, or a stay could go round for ever in all but name.
        onward = max(routes[phase].values())
        routes[phase] |= {to: min(draw(rate), onward) for to in _some(draw, phases[:i])}
        others = [to for to in (*phases[i + 1 :], *exits) if to not in needed]
        routes[phase] |= {to: draw(rate) for to in _some(draw, others)}
    data = {"exits": exits, "rates": routes, "entry": {"shares": _shares(draw, phases)}}
    if covariates:
        effects = {key: {"x": draw(_effects)} for key in ("all", *_some(draw, exits))}
        data |= {"effects": effects, "population": POPULATION}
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
    """`los` and `destination`, with zeros, ties and unfinished stays. A `model` gives the exits."""
    whole = draw(st.sampled_from([True, False])) if whole_days is None else whole_days
    destinations = st.sampled_from([*(model.exits if model else EXITS), *[None] * censored])
    rows = draw(st.lists(st.tuples(_times(whole), destinations, _bits), min_size=min_rows, max_size=max_rows))
    table = _frame(rows, {"los": float, "destination": object, "x": int})
    return table if covariates or (model and model.terms()) else table.drop(columns="x")


def _mark(draw: st.DrawFn, states: Sequence[str]) -> dict[str, Any]:
    family = draw(st.sampled_from(["normal", *(family for family in PARAMETERS if family != "normal")]))
    if family == "categorical":
        shares = {state: _shares(draw, LEVELS, least=1) for state in states}
        by_level = {level: {state: shares[state][level] for state in states} for level in LEVELS}
        return {"family": family, "probabilities": by_level}
    values = {"identity": _effects, "log": _positives, "logit": _chances}
    return {"family": family} | {
        name: {state: draw(values[link]) for state in states} for name, link in PARAMETERS[family].items()
    }


@st.composite
def cohort_models(
    draw: st.DrawFn,
    *,
    max_states: int = 3,
    max_marks: int = 2,
    death: bool | None = None,
    covariates: bool = False,
    stiff: bool = True,
) -> CohortModel:
    """Hidden states with contact rates, marks of every family, structural zeros, and perhaps death."""
    states, rate = draw(_names("state", max_states)), rates(stiff=stiff)
    data = {
        "states": states,
        "initial": _shares(draw, states),
        "rates": {state: draw(rate) for state in states},
        "transitions": {
            state: {to: draw(rate) for to in states if to != state and draw(st.integers(0, 3)) < 3}
            for state in states
        },
        "marks": {f"mark{i + 1}": _mark(draw, states) for i in range(draw(st.integers(0, max_marks)))},
    }
    if draw(st.booleans()) if death is None else death:
        data["death"] = {state: draw(rate) / 10 for state in states}
    if covariates:
        effects = {key: {"x": draw(_effects)} for key in ("rates", *_some(draw, ["transitions"]))}
        data |= {"shared": effects, "population": POPULATION}
    return CohortModel.parse(data)


def _mark_values(mark: Mark) -> st.SearchStrategy[Any]:
    values: dict[str, st.SearchStrategy[Any]] = {
        "normal": _effects,
        "zero_adjusted_gamma": st.just(0.0) | _positives,
        "poisson": st.integers(0, 9),
        "negative_binomial": st.integers(0, 9),
        "bernoulli": _bits,
    }
    return st.sampled_from(mark.levels()) if mark.probabilities else values.get(mark.family, _positives)


def _people(draw: st.DrawFn, sizes: tuple[int, int], whole: bool, death: bool, most: int) -> pd.DataFrame:
    """Some enter late, and some leave in the first step of time."""
    person = st.tuples(
        st.just(0.0) | _times(whole, 3), _times(whole, most), _bits if death else st.just(0), _bits
    )
    drawn, step = draw(st.lists(person, min_size=sizes[0], max_size=sizes[1])), 1 if whole else 0.25
    rows = [(i + 1, entry, entry + span + step, died, x) for i, (entry, span, died, x) in enumerate(drawn)]
    return _frame(rows, {"id": int, "entry": float, "exit": float, "died": int, "x": int})


def _records(
    draw: st.DrawFn, people: pd.DataFrame, whole: bool, most: int, ties: bool, *values: st.SearchStrategy[Any]
) -> list[tuple[Any, ...]]:
    """Up to `most` rows for each person, from their entry to their exit inclusive, in no order."""
    rows, steps = [], 1 if whole else 4
    for id, entry, exit in people[["id", "entry", "exit"]].itertuples(index=False):
        times = st.integers(round(entry * steps), round(exit * steps))
        record = st.tuples(times, *values)
        own = draw(st.lists(record, max_size=most, unique_by=None if ties else lambda row: row[0]))
        rows += [(id, time / steps, *rest) for time, *rest in own]
    return list(draw(st.permutations(rows)))


@st.composite
def cohort_tables(
    draw: st.DrawFn,
    model: CohortModel | None = None,
    *,
    min_people: int = 1,
    max_people: int = 5,
    max_events: int = 6,
    whole_days: bool | None = None,
    ties: bool = True,
) -> CohortTables:
    """`events` and `people`: some have no event, or events at entry, at exit or at the same time.

    One of `cohort_models` gives the marks, some of which are missing, and whether anyone may die.
    """
    whole = draw(st.booleans()) if whole_days is None else whole_days
    people = _people(draw, (min_people, max_people), whole, bool(model is None or model.death), 30)
    marks = model.marks if model else {}
    rows = _records(
        draw, people, whole, max_events, ties, *(_mark_values(m) | st.none() for m in marks.values())
    )
    types = {name: object if mark.probabilities else float for name, mark in marks.items()}
    return CohortTables(_frame(rows, {"id": int, "time": float, **types}), people)


def _baseline(draw: st.DrawFn) -> Any:
    def logs(count: int) -> list[float]:
        return [draw(_effects) - 3 for _ in range(count)]

    match draw(st.sampled_from(["constant", "weibull", "piecewise", "spline"])):
        case "weibull":
            return {"weibull": {"log_rate": logs(1)[0], "shape": draw(st.sampled_from([1, 2, 0.5]))}}
        case "piecewise":
            return {"piecewise": {"knots": [1, 3], "log_rates": logs(3)}}
        case "spline":
            return {"spline": {"knots": [0, 2, 5], "coefficients": logs(5)}}
    return logs(1)[0]


@st.composite
def joint_models(draw: st.DrawFn, *, covariates: bool = False) -> JointModel:
    """Every baseline and association, and random slopes that may all but vanish. Each has a schedule."""
    marker = {"Intercept": draw(_effects), "time": draw(_effects) / 5}
    random = {"intercept": draw(st.sampled_from([1, 0.5, 0.1]))}
    if draw(st.booleans()):
        random |= {"slope": draw(st.sampled_from([0.1, 0.25, 1e-4])), "correlation": draw(_effects) * 0.9}
    association: dict[str, float] = {
        kind: draw(_effects) / (5 if kind == "cumulative" else 1) for kind in _some(draw, ASSOCIATIONS)
    }
    if "weighted" in association:
        association["decay"] = draw(st.sampled_from([1, 0.5, 5]))
    schedule = _maybe(draw, lapse_rate=st.just(0.2), entry=st.just([0, 2]), first=st.just(1))
    data = {
        "marker": {"effects": marker, "sd": draw(st.sampled_from([1, 0.5, 0.1]))},
        "random": random,
        "association": association,
        "baseline": _baseline(draw),
        "schedule": {"follow_up": 5, "every": draw(st.sampled_from([1, 0.5, 10]))} | schedule,
    }
    if covariates:
        marker |= _maybe(draw, x=_effects)
        data |= {"hazard": {"x": draw(_effects)}, "population": POPULATION}
    return JointModel.parse(data)


@st.composite
def joint_tables(
    draw: st.DrawFn, *, min_people: int = 1, max_people: int = 5, max_measurements: int = 4
) -> JointTables:
    """`measurements` and `people`: some have no measurement, or an empty one, or one exactly at exit."""
    people = _people(draw, (min_people, max_people), whole=False, death=True, most=5)
    values = st.integers(-8, 8).map(lambda k: k / 4) | st.sampled_from([1.0, None])
    rows = _records(draw, people, False, max_measurements, True, values)
    return JointTables(_frame(rows, {"id": int, "time": float, "marker": float}), people)


def _durations(phase_type: bool = True) -> st.SearchStrategy[Any]:
    spread = st.fixed_dictionaries({"mean": _positives, "sd": _positives})
    laws: dict[str, st.SearchStrategy[Any]] = {
        "fixed": _times(whole=True, most=5),
        "exponential": st.fixed_dictionaries({"mean": _positives}),
        "lognormal": spread,
        "gamma": spread,
        "empirical": st.lists(_times(whole=True), min_size=1, max_size=3),
    }
    if phase_type:
        laws["phase_type"] = phase_types(max_phases=2, max_exits=2, stiff=False)
    return st.one_of([st.fixed_dictionaries({name: law}) for name, law in laws.items()])


@st.composite
def networks(draw: st.DrawFn, *, max_wards: int = 3, max_classes: int = 2, max_beds: int = 5) -> Network:
    """Wards with no beds, few or unlimited; queues, overflow, blocking, priorities, pools and loops."""
    names, classes = draw(_names("ward", max_wards)), draw(_names("class", max_classes))
    beds, wards = st.integers(0, max_beds), {}
    for name in names:
        ward = {"beds": draw(beds | st.sampled_from([1, UNLIMITED])), "stay": draw(_durations())}
        ward |= {
            "next": _shares(draw, [HOME, *names]),
            "when_full": draw(st.sampled_from(["wait", "turn_away"])),
        }
        options = {"queue_limit": beds, "turnaround": _positives, "wait_in_bed": st.just(False)}
        ward |= _maybe(draw, patience=_durations(phase_type=False), **options)
        if overflow := _some(draw, [other for other in names if other != name]):
            ward["overflow"] = overflow
        if ward["beds"] not in (0, UNLIMITED):
            ward |= _maybe(draw, ring_fenced=st.just({classes[0]: 1}))
        wards[name] = ward
    arrivals = {
        name: {"rate": draw(_positives | st.just(0.0)), "to": _shares(draw, names)}
        | _maybe(draw, priority=st.integers(1, 2), group_size=st.just(2))
        for name in classes
    }
    pool = st.fixed_dictionaries({"pool": st.fixed_dictionaries({"beds": beds, "wards": st.just(names)})})
    return Network.parse({"arrivals": arrivals, "wards": wards} | _maybe(draw, pools=pool))


def arrival_tables(network: Network, *, max_rows: int = 20) -> st.SearchStrategy[dict[str, pd.DataFrame]]:
    """For each class, a table of arrival `time` in days 0 to 30: perhaps none, and often several at once."""
    rows = st.lists(st.tuples(_times(whole=False)), max_size=max_rows)
    return st.fixed_dictionaries(
        dict.fromkeys(network.arrivals, rows.map(lambda x: _frame(x, {"time": float})))
    )
