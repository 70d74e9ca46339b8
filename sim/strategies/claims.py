"""Hidden-state models of claims, and tables of events and people."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
from hypothesis import strategies as st

from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import PARAMETERS, MarkLaw
from sim.strategies.people import draw_people, draw_records
from sim.strategies.values import (
    POPULATION,
    bits,
    chances,
    draw_shares,
    draw_subset,
    effects,
    names,
    positives,
    rates,
    typed_table,
)

LEVELS = ("a", "b", "c")
# The first is the one to which a mark shrinks.
FAMILIES = ["normal", *(family for family in PARAMETERS if family != "normal")]
PARAMETERS_BY_LINK = {"identity": effects, "log": positives, "logit": chances}
VALUES_BY_FAMILY: dict[str, st.SearchStrategy[Any]] = {
    "normal": effects,
    "zero_adjusted_gamma": st.just(0.0) | positives,
    "poisson": st.integers(0, 9),
    "negative_binomial": st.integers(0, 9),
    "bernoulli": bits,
}


class CohortTables(NamedTuple):
    """The two tables that `fit_mmmpp` takes."""

    events: pd.DataFrame
    people: pd.DataFrame


def _draw_mark(draw: st.DrawFn, states: Sequence[str]) -> dict[str, Any]:
    family = draw(st.sampled_from(FAMILIES))
    mark: dict[str, Any] = {"family": family}
    if family == "categorical":
        shares = {state: draw_shares(draw, LEVELS, all_positive=True) for state in states}
        mark["probabilities"] = {level: {state: shares[state][level] for state in states} for level in LEVELS}
    else:
        for name, link in PARAMETERS[family].items():
            mark[name] = {state: draw(PARAMETERS_BY_LINK[link]) for state in states}
    return mark


def _draw_transitions(
    draw: st.DrawFn, states: Sequence[str], rate: st.SearchStrategy[float]
) -> dict[str, dict[str, float]]:
    """About one transition in four is a structural zero."""
    transitions: dict[str, dict[str, float]] = {state: {} for state in states}
    for state in states:
        for to in states:
            if to != state and draw(st.integers(0, 3)) < 3:
                transitions[state][to] = draw(rate)
    return transitions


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
    """Hidden states with contact rates, marks of every family, structural zeros, and perhaps death.

    max_states, max_marks: the most that a model has.
    death: whether people can die. By default either.
    covariates: whether the rates depend on `x`.
    stiff: whether rates may be huge, tiny or all but equal.
    """
    states = draw(names("state", max_states))
    rate = rates(stiff=stiff)
    data: dict[str, Any] = {
        "states": states,
        "initial": draw_shares(draw, states),
        "rates": {state: draw(rate) for state in states},
        "transitions": _draw_transitions(draw, states, rate),
    }
    marks = draw(st.integers(0, max_marks))
    data["marks"] = {f"mark{i + 1}": _draw_mark(draw, states) for i in range(marks)}
    if death is None:
        death = draw(st.booleans())
    if death:
        data["death"] = {state: draw(rate) / 10 for state in states}
    if covariates:
        affected = ["rates", *draw_subset(draw, ["transitions"])]
        data["shared"] = {key: {"x": draw(effects)} for key in affected}
        data["population"] = POPULATION
    return CohortModel.parse(data)


def _mark_values(mark: MarkLaw) -> st.SearchStrategy[Any]:
    if mark.probabilities:
        return st.sampled_from(mark.levels())
    return VALUES_BY_FAMILY.get(mark.family, positives)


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

    model: one of `cohort_models`. It gives the marks, some of which are missing, and whether anyone may die.
    min_people, max_people: the fewest and the most people.
    max_events: the most that one person has.
    whole_days: whether times are whole days or quarter days. By default either.
    ties: whether a person may have two events at the same time.
    """
    if whole_days is None:
        whole_days = draw(st.booleans())
    death = model is None or bool(model.death)
    people = draw_people(draw, min_people, max_people, whole_days=whole_days, death=death, longest=30)
    marks = model.marks if model else {}
    values = [_mark_values(mark) | st.none() for mark in marks.values()]
    rows = draw_records(draw, people, values, most=max_events, whole_days=whole_days, ties=ties)
    types = {name: object if mark.probabilities else float for name, mark in marks.items()}
    return CohortTables(typed_table(rows, {"id": int, "time": float, **types}), people)
