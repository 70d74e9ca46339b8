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


def _union(groups: Iterable[Effects]) -> list[str]:
    return list(dict.fromkeys(term for effects in groups for term in effects))


def matching_options(model: CohortModel, changes: Mapping[str, Any]) -> MmmppOptions:
    """The model's own states (by contact rate), structural zeros, terms and marks, but for `changes`."""
    cases, weights = model.case_mix()
    with np.errstate(divide="ignore"):
        contact = weights @ np.log(model.intensities(cases)[..., CONTACT])
    states = [model.states[i] for i in np.argsort(-contact, kind="stable")]
    moves = {
        state: {to: rate for to, rate in model.transitions.get(state, {}).items() if rate.base}
        for state in states
    }
    dying = {state: rate for state, rate in model.death.items() if rate.base}
    marks, shared = {}, {name: list(effects) for name, effects in model.shared}
    for name, mark in model.marks.items():
        if mark.background or mark.column:
            continue
        groups = [item for group in (mark.effects, *mark.level_effects.values()) for item in group.items()]
        marks[name] = {"family": mark.family, "covariates": _union(e for key, e in groups if key != ALL)}
        shared[name] = _union(effects for key, effects in groups if key == ALL)
    data: dict[str, Any] = {
        "marks": marks,
        "transitions": _union(rate.effects for row in moves.values() for rate in row.values()),
        "rates": _union(rate.effects for rate in model.rates.values()),
        "death": _union(rate.effects for rate in dying.values()) if dying else False,
        "shared": {name: terms for name, terms in shared.items() if terms and name not in changes},
        "steps": model.steps,
        "per": model.per,
    }
    if "marks" in changes:
        data["shared"] = {name: terms for name, terms in data["shared"].items() if name in GROUPS}
    if changes.get("states", len(states)) == len(states):
        start = model.initial
        changes = {key: value for key, value in changes.items() if key != "states"}
        data |= {
            "states": states,
            "allowed": {state: [*moves[state], *["death"] * (state in dying)] for state in states},
            "initial": start if isinstance(start, str) else [state for state in states if start.get(state)],
        }
    return MmmppOptions.parse(data | dict(changes), "fit")


def true_values(model: CohortModel, options: MmmppOptions) -> dict[str, float]:
    """The model's parameters that a fit with these options estimates, on that fit's scale."""
    states, slots, values = options.candidates()[0], model.slots(), model.parameters()
    truth = {}
    if isinstance(start := model.initial, dict) and options.initial != "stationary":
        entered = [state for state in states if options.initial == "free" or state in options.initial]
        truth = {f"initial.{state}": start.get(state, 0.0) for state in entered[:-1]}
    for name, (path, link) in slots.items():
        part, value = str(path[1] if path[0] in ("marks", "shared") else path[0]), values[name]
        if path[0] == "marks":
            if part not in options.marks or options.marks[part].family != (mark := model.marks[part]).family:
                continue
            if path[2] == "probabilities":
                value = mark.shares([str(path[4])])[0, mark.levels().index(str(path[3]))]
        elif part == "initial" or (part == "death" and (options.death is False or not options.quiet_time)):
            continue
        elif link == "log":
            value *= options.per / model.per
        if path[0] == "shared" or {"effects", "level_effects"} & set(path[2:-1]):
            if not set(columns_of([str(path[-1])])) <= set(formula_columns(*options.covariates(part))):
                continue
        elif not value and link == "log":
            continue
        truth[name] = float(value)
    return truth
