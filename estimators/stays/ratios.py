"""A fit's covariate effects as a planner reads them: ratios of stays, and odds ratios of exits."""

from typing import Any

import numpy as np
import pandas as pd

from estimators.core.fit import Fit
from sim.models.stays.model import EVERY
from sim.models.stays.parametric import ParametricStay

COLUMNS = ["term", "measure", "of", "ratio", "low", "high"]


def effect_ratios(fit: Fit[Any]) -> pd.DataFrame:
    """For each `term`, the `ratio` by which one unit multiplies a `measure`, with its 95% interval."""
    model = fit.model
    intervals = fit.table()[["estimate", "low", "high"]]
    rows = []
    for name, slot in model.slots().items():
        estimate, low, high = intervals.loc[name]
        match slot.path:
            case ("effects", term):
                meaning = ("stay", "everyone")
            case ("lengths", str(key), int(number), "effects", term):
                meaning = ("stay", _component_name(model, key, number))
            case ("odds", exit, "effects", term):
                meaning = ("odds", f"{exit} against {_reference_exit(model)}")
            case ("effects", key, term) if key == EVERY:
                # To multiply every rate is to divide the stay.
                meaning = ("stay", "everyone")
                estimate, low, high = -estimate, -high, -low
            case ("effects", key, term):
                meaning = ("rate", str(key))
            case ("rates", phase, target, "effects", term):
                meaning = ("rate", f"{phase} to {target}")
            case _:
                continue
        with np.errstate(over="ignore"):
            rows.append((term, *meaning, *np.exp([estimate, low, high])))
    return pd.DataFrame(rows, columns=COLUMNS)


def _reference_exit(model: ParametricStay) -> str:
    return next(exit for exit in model.exits if exit not in model.odds)


def _component_name(model: ParametricStay, key: str, number: int) -> str:
    parts = []
    if len(model.lengths) > 1:
        parts.append("other exits" if key == EVERY else key)
    if len(model.lengths[key]) > 1:
        parts.append(f"component {number + 1}")
    return ", ".join(parts)
