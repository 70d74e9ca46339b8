"""The fit that matches a true model, and the true values of what it estimates."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from estimators.core.formulas import formula_columns
from estimators.mmmpp.options import GROUPS, MmmppOptions
from sim.core.terms import Effects, columns_of
from sim.models.claims.chains import CONTACT
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import ALL
from sim.models.model import Slot


def _terms_of(groups: Iterable[Effects]) -> list[str]:
    return list(dict.fromkeys(term for effects in groups for term in effects))


def _states_by_contact_rate(model: CohortModel) -> list[str]:
    cases, weights = model.case_mix()
    with np.errstate(divide="ignore"):
        mean_log_rates = weights @ np.log(model.intensities(cases)[..., CONTACT])
    return [model.states[i] for i in np.argsort(-mean_log_rates, kind="stable")]


def _matching_marks(model: CohortModel) -> tuple[dict[str, Any], dict[str, list[str]]]:
    """The marks that a fit can take, with their terms by state; and their terms that the states share."""
    marks = {}
    shared = {}
    for name, mark in model.marks.items():
        if mark.background or mark.column:
            continue
        groups = [item for group in (mark.effects, *mark.level_effects.values()) for item in group.items()]
        own_terms = _terms_of(effects for state, effects in groups if state != ALL)
        marks[name] = {"family": mark.family, "covariates": own_terms}
        shared[name] = _terms_of(effects for state, effects in groups if state == ALL)
    return marks, shared


def _matching_states(model: CohortModel) -> dict[str, Any]:
    """The model's states, and which moves, deaths and first states it allows."""
    states = _states_by_contact_rate(model)
    allowed = {}
    for state in states:
        allowed[state] = [to for to, rate in model.transitions.get(state, {}).items() if rate.base]
        if state in model.death and model.death[state].base:
            allowed[state].append("death")
    initial: Any = model.initial
    if isinstance(initial, dict):
        initial = [state for state in states if initial.get(state)]
    return {"states": states, "allowed": allowed, "initial": initial}


def _matching_frailty(model: CohortModel) -> dict[str, Any]:
    if model.frailty is None:
        return {"frailty": "none"}
    has_link = model.frailty.death_link is not None
    return {"frailty": "gamma", "non_users": model.frailty.non_users > 0, "death_link": has_link}


def _matching_calendar(model: CohortModel) -> dict[str, Any]:
    if model.calendar is None:
        return {"calendar": "none"}
    parts = [part for part in ("weekdays", "months", "holidays") if getattr(model.calendar, part)]
    return {"calendar": parts, "holidays": model.calendar.holidays}


def matching_options(model: CohortModel, changes: Mapping[str, Any]) -> MmmppOptions:
    """The options that fit a model's own states, terms, marks, frailty and calendar, but for `changes`."""
    moves = [
        rate
        for state in _states_by_contact_rate(model)
        for rate in model.transitions.get(state, {}).values()
        if rate.base
    ]
    deaths = [rate for rate in model.death.values() if rate.base]
    marks, shared_by_marks = _matching_marks(model)
    shared = {name: list(effects) for name, effects in model.shared}
    if "marks" not in changes:
        shared |= shared_by_marks
    data: dict[str, Any] = {
        "marks": marks,
        "transitions": _terms_of(rate.effects for rate in moves),
        "rates": _terms_of(rate.effects for rate in model.rates.values()),
        "death": _terms_of(rate.effects for rate in deaths) if deaths else False,
        "shared": {name: terms for name, terms in shared.items() if terms and name not in changes},
        "steps": model.steps,
        "per": model.per,
    }
    if "frailty" not in changes:
        data |= _matching_frailty(model)
    data |= _matching_calendar(model) | dict(changes)
    if changes.get("states", len(model.states)) == len(model.states):
        structure = _matching_states(model)
        data = structure | data | {"states": structure["states"]}
    return MmmppOptions.parse(data, "fit")


def true_values(model: CohortModel, options: MmmppOptions) -> dict[str, float]:
    """The model's parameters that a fit with these options estimates, on that fit's scale."""
    truth = {}
    if isinstance(model.initial, dict) and options.initial != "stationary":
        states = options.candidates()[0]
        entered = [state for state in states if options.initial == "free" or state in options.initial]
        truth = {f"initial.{state}": model.initial.get(state, 0.0) for state in entered[:-1]}
    if model.calendar:
        model = model.replace(calendar=model.calendar.normalised())
    values = model.parameters()
    for name, slot in model.slots().items():
        if _is_estimated(model, options, slot, values[name]):
            truth[name] = _on_the_fits_scale(model, options, slot, values[name])
    return truth


def _is_estimated(model: CohortModel, options: MmmppOptions, slot: Slot, value: float) -> bool:
    path = [str(key) for key in slot.path]
    if path[0] == "frailty":
        return bool(options.frailty == "gamma" and (path[1] == "variance" or getattr(options, path[1])))
    if path[0] == "calendar":
        return isinstance(options.calendar, tuple) and path[1].removesuffix("s") + "s" in options.calendar
    part = path[1] if path[0] in ("marks", "shared") else path[0]
    if path[0] == "marks":
        fitted = (options.marks or {}).get(part)
        if fitted is None or fitted.family != model.marks[part].family:
            return False
    elif part not in GROUPS or (part == "death" and (options.death is False or not options.quiet_time)):
        return False
    is_effect = path[0] == "shared" or {"effects", "level_effects"} & set(path[2:-1])
    if is_effect:
        return set(columns_of([path[-1]])) <= set(formula_columns(*options.covariates(part)))
    is_structural_zero = slot.link == "log" and value == 0
    return not is_structural_zero


def _on_the_fits_scale(model: CohortModel, options: MmmppOptions, slot: Slot, value: float) -> float:
    match slot.path:
        case ("marks", str(name), "probabilities", str(level), str(state)):
            mark = model.marks[name]
            return float(mark.shares([state])[0, mark.levels().index(level)])
        case (group, *_) if group in GROUPS and slot.link == "log":
            return value * options.per / model.per
    return float(value)
