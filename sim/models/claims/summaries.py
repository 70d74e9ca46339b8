"""A model's states in a reader's terms: how often, how long, and how much."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.core.uncertainty import Link
from sim.models.claims.chains import CONTACT, DEATH, time_in_states
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import AMOUNTS, parent_of

Groups = Mapping[str, Mapping[str, float | str]]
LEAST_TURNOVER = 0.1
"""Assumed: a state with fewer moves in and out than this, for each person who starts in it, is a group."""


def _with_intervals(model: CohortModel, measures: Callable[[CohortModel], pd.Series]) -> pd.DataFrame:
    """Intervals on the logit scale for shares, and on the log scale for the rest."""
    names = measures(model).index.get_level_values("measure")
    links: list[Link] = ["logit" if name == "share" else "log" for name in names]
    with np.errstate(invalid="ignore"):
        return model.intervals(measures, links)


def _mean_amounts(model: CohortModel, name: str, cases: pd.DataFrame) -> Array:
    """An amount's mean at a contact, by case and state, over the levels of any mark that it depends on."""
    mark = model.marks[name]
    states = model.states
    if mark.median:
        means = mark.values("median", states) * np.exp(mark.values("sigma", states) ** 2 / 2)
    else:
        means = mark.values("mean", states)
    for parent in {parent_of(term, model.marks) for term in mark.terms()}:
        terms = [term for term in mark.terms() if parent_of(term, model.marks) == parent]
        if parent:
            levels = {parent: pd.Series(model.marks[parent].levels())}
            by_level = np.exp(mark.shifts(terms, levels, states)[..., 0])
            means = means * np.sum(model.marks[parent].shares(states).T * by_level, axis=0)
        else:
            means = means * np.exp(mark.shifts(terms, cases, states)[..., 0])
    if mark.zero:
        means = means * (1 - mark.values("zero", states))
    return np.asarray(means)


def _has_simple_mean(model: CohortModel, name: str) -> bool:
    """Whether a mark is an amount that `_mean_amounts` can average."""
    mark = model.marks[name]
    if mark.family not in AMOUNTS or mark.only:
        return False
    parents = {parent_of(term, model.marks) for term in mark.terms()}
    return not any(model.marks[each].terms() or model.marks[each].background for each in parents if each)


def state_summary(
    model: CohortModel, horizon: float, period: float = 1, amounts_period: float = 1
) -> pd.DataFrame:
    """`estimate`, `se`, `low` and `high` by `measure` and `state`, averaged over the model's case mix.

    Args:
        model: a true or fitted model.
        horizon: the time from entry over which the shares of time are taken.
        period: contacts and deaths are per this much time.
        amounts_period: totals of marks, such as cost, are per this much time.
    """
    cases, weights = model.case_mix()
    amounts = [name for name in model.marks if _has_simple_mean(model, name)]

    def measures(model: CohortModel) -> pd.Series:
        rates = model.intensities(cases)
        time = weights @ time_in_states(rates, model.start(rates), horizon)
        found = {"contacts": period * weights @ rates[..., CONTACT]}
        with np.errstate(divide="ignore"):
            found["stay"] = 1 / (weights @ rates[..., :CONTACT].sum(axis=2))
        found["share"] = time / time.sum()
        if model.death:
            found["deaths"] = period * weights @ rates[..., DEATH]
        billed = rates[..., CONTACT]
        if model.recorded == "contact_days":
            # Marks that describe a day come once for each day with contact.
            billed = -np.expm1(-billed)
        for name in amounts:
            found[f"total {name}"] = amounts_period * weights @ (billed * _mean_amounts(model, name, cases))
        index = pd.MultiIndex.from_product([list(found), model.states], names=["measure", "state"])
        return pd.Series(np.concatenate(list(found.values())), index)

    return _with_intervals(model, measures)


def group_summary(model: CohortModel, groups: Groups) -> pd.DataFrame:
    """The mean stay in each state, and its long-run share of time, by `group`, `measure` and `state`.

    Args:
        model: a true or fitted model.
        groups: by a name for each group, the values of its covariates.
    """

    def measures(model: CohortModel) -> pd.Series:
        parts = {}
        for group, covariates in groups.items():
            parts[group, "stay"] = model.durations(**covariates)
            parts[group, "share"] = model.time_shares(**covariates)
        return pd.concat(parts, names=["group", "measure", "state"])

    return _with_intervals(model, measures)


def share_curve(
    model: CohortModel, covariates: Mapping[str, Any], name: str, span: tuple[float, float], state: str
) -> pd.DataFrame:
    """The long-run share of time in a state, with its interval, indexed by one covariate.

    Args:
        model: a true or fitted model.
        covariates: the values of the other covariates.
        name: the covariate that varies.
        span: its least and greatest value.
        state: the state's name.
    """
    values = np.linspace(*span, 13)

    def shares(model: CohortModel) -> pd.Series:
        found = [model.time_shares(**{**covariates, name: value})[state] for value in values]
        return pd.Series(found, values)

    return model.intervals(shares, "logit")


def lasting_groups(model: CohortModel, horizon: float) -> list[str]:
    """The states that next to nobody leaves or joins within `horizon`: groups of people, not phases."""
    if len(model.states) == 1:
        return []
    cases, weights = model.case_mix()
    rates = model.intensities(cases)
    start = model.start(rates)
    time = horizon * time_in_states(rates, start, horizon)
    moves = np.einsum("c,ci,cij->ij", weights, time, rates[..., :DEATH])
    turnover = moves.sum(axis=0) + moves.sum(axis=1)
    is_group = turnover < LEAST_TURNOVER * (weights @ start)
    return [state for state, group in zip(model.states, is_group, strict=True) if group]


def level_summary(model: CohortModel) -> pd.DataFrame:
    """With intervals: the levels' `variance`, some percentiles, and any `non_users` or link."""
    assert model.frailty is not None
    percentiles = np.array([10, 50, 90, 99])

    def measures(model: CohortModel) -> pd.Series:
        assert model.frailty is not None
        users = model.frailty.replace(non_users=0)
        found = {"variance": users.variance}
        found |= dict(zip(percentiles.astype(str), users.quantile(percentiles / 100), strict=True))
        if model.frailty.non_users:
            found["non_users"] = model.frailty.non_users
        if model.frailty.death_link is not None:
            found["death_link"] = model.frailty.death_link
        return pd.Series(found)

    links: dict[str, Link] = {"non_users": "logit", "death_link": "identity"}
    return model.intervals(measures, [links.get(name, "log") for name in measures(model).index])
