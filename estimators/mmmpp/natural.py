"""The model that working parameters stand for."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from estimators.mmmpp.options import GROUPS
from estimators.mmmpp.parameters import MmmppParameters, PredictorTerms, StateRegression
from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import ALL

LARGEST_LOG_RATE = 600


def state_order(parameters: MmmppParameters, x: Array) -> list[int]:
    """The states by falling contact rate, as far as the structural zeros let them change places."""
    ranked = np.argsort(-x[parameters.intercepts("rates")], kind="stable").tolist()
    moves = parameters.allowed["transitions"]
    roles = np.column_stack([parameters.entered, parameters.allowed["death"]])

    def completions(order: list[int]) -> Iterator[list[int]]:
        size = len(order)
        if (moves[np.ix_(order, order)] != moves[:size, :size]).any() or (roles[order] != roles[:size]).any():
            return
        if size == len(ranked):
            yield order
        for state in ranked:
            if state not in order:
                yield from completions([*order, state])

    return next(completions([]))


def covariate_levels(parameters: MmmppParameters) -> dict[str, tuple[str, ...]]:
    """The levels of the categorical covariates."""
    levels: dict[str, tuple[str, ...]] = {}
    for regression in parameters.regressions.values():
        levels |= regression.terms.design.levels
    return {name: each for name, each in levels.items() if name not in parameters.claims.marks}


def _unscaled(regression: StateRegression, x: Array) -> tuple[Array, Array]:
    """The predictors at covariates of zero, and the effects of the raw terms."""
    design = regression.terms.design
    coefficients = regression.coefficients(x)
    effects = coefficients[1:] / design.scale[:, None, None]
    return coefficients[0] - np.einsum("t,tik->ik", design.centre, effects), effects


def _own(terms: PredictorTerms, effects: Array) -> dict[str, float]:
    return dict(zip(terms.design.terms[: terms.own], effects[: terms.own].tolist(), strict=True))


def _shared(terms: PredictorTerms, effects: Array) -> dict[str, float]:
    return dict(zip(terms.design.terms[terms.own :], effects[terms.own :].tolist(), strict=True))


def _rates(parameters: MmmppParameters, x: Array, order: list[int]) -> dict[str, Any]:
    """The model's `transitions`, `death`, `rates` and `shared`."""
    states = parameters.states
    data: dict[str, Any] = {name: {} for name in (*GROUPS, "shared")}
    for name in GROUPS:
        regression = parameters.regressions[name]
        logs, effects = _unscaled(regression, x)
        if np.abs(logs).max() > LARGEST_LOG_RATE:
            remedy = "Centre them, as in I(year - 2010)."
            raise InputError("covariates of zero lie far from the data.", remedy, key=name)
        for i, j in np.argwhere(parameters.allowed[name]):
            row = order[i]
            column = order[j] if name == "transitions" else 0
            base = parameters.options.per * float(np.exp(logs[row, column]))
            rate = {"base": base, "effects": _own(regression.terms, effects[:, row, column])}
            data["shared"][name] = _shared(regression.terms, effects[:, row, column])
            if name == "transitions":
                data[name].setdefault(states[i], {})[states[j]] = rate
            else:
                data[name][states[i]] = rate
    return data


def _mark(parameters: MmmppParameters, name: str, x: Array, order: list[int]) -> dict[str, Any]:
    regression = parameters.regressions[name]
    family = parameters.claims.marks[name].family
    values = parameters.claims.timeline.records.marks[name]
    intercepts, effects = _unscaled(regression, x)
    effects = effects[:, order] * family.scale

    def effects_on(column: int) -> dict[str, dict[str, float]]:
        found = {
            state: _own(regression.terms, effects[:, i, column]) for i, state in enumerate(parameters.states)
        }
        found[ALL] = _shared(regression.terms, effects[:, 0, column])
        return {state: terms for state, terms in found.items() if terms}

    data = {"family": values.family, **family.natural(intercepts[order])}
    if len(effects) and values.levels:
        return data | {"level_effects": {level: effects_on(k) for k, level in enumerate(values.levels) if k}}
    return data | {"effects": effects_on(0)}


def model_at(parameters: MmmppParameters, x: Array, order: list[int], **further_keys: Any) -> CohortModel:
    """The model at `x`, in which working state `order[i]` has the i-th name."""
    records = parameters.claims.timeline.records
    data = _rates(parameters, x, order)
    data["marks"] = {name: _mark(parameters, name, x, order) for name in parameters.claims.marks}
    data["initial"] = "stationary"
    if not parameters.stationary:
        chances = parameters.start(x)[order].tolist()
        data["initial"] = {parameters.states[i]: chances[i] for i in np.flatnonzero(parameters.entered)}
    if parameters.frailty:
        data["frailty"] = parameters.frailty_law(x)._asdict()
    if "death_link" in parameters.frailty:
        data["frailty"]["death_link"] = float(x[parameters.frailty["death_link"]])
    data |= {"states": parameters.states, "per": parameters.options.per, "steps": parameters.options.steps}
    return CohortModel.parse(data | {"recorded": records.recorded, "ties": records.ties} | further_keys)
