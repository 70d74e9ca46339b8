"""What lets a fitted model be simulated: the case mix of its data, and roughly how they were observed."""

from typing import Any

import numpy as np
import pandas as pd

from estimators.evaluation.survival import CENSORED
from estimators.joint.data import JointData
from estimators.joint.problem import JointProblem
from sim.models.joint.model import JointModel
from sim.models.joint.schedule import Schedule, Switch
from sim.models.joint.shapes import TIME
from sim.models.population import Population


def describe(problem: JointProblem) -> dict[str, Any]:
    """The `population` and the `schedule` of a model that is fitted to this problem."""
    template = problem.form.template
    population = Population.describe(covariates_at_entry(template, problem.data), template.levels)
    return {"population": population, "schedule": _schedule(problem)}


def covariates_at_entry(model: JointModel, data: JointData) -> pd.DataFrame:
    """What it takes to simulate people like these: their first covariates, and their usual exposures."""
    frame = data.people.table.frame[model.covariates]
    for name, marker in model.all_markers.items():
        frame = frame.assign(**{column: _exposures(data, name, column) for column in marker.offset_columns})
    return frame


def _exposures(data: JointData, marker: str, column: str) -> Any:
    """Each person's median value of a column that an offset reads; everyone's, for the unmeasured."""
    readings = data.readings[marker]
    if column in data.table:
        values = data.table.numbers(column, allow_missing=True)[readings.row]
    else:
        values = data.people.table.numbers(column, allow_missing=True)[readings.person]
    medians = pd.Series(values).groupby(readings.person).median()
    return medians.reindex(range(len(data.people)), fill_value=medians.median()).to_numpy()


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _schedule(problem: JointProblem) -> Schedule:
    """Rounded, and without the extremes, which are somebody's own."""
    data = problem.data
    _, entry, exit, cause = problem.sample
    gap = problem.specification.gap
    followed = exit > entry
    earliest = np.quantile(entry[followed], 0.01)
    end = np.quantile(exit[followed], 0.99)
    span = end - earliest
    lapses = np.sum((cause == CENSORED) & (exit < end - span / 100))
    first = min(np.quantile(readings.time, 0.01) for readings in data.readings.values())
    latest = np.clip(np.quantile(entry, 0.99), earliest, end - span / 10)
    digits = 2 - int(np.floor(np.log10(span)))
    rows = max(len(readings.time) for readings in data.readings.values())
    missed = {name: round(1 - len(readings.time) / rows, 2) for name, readings in data.readings.items()}
    # The gap is the first marker's, and the rounds are those of the marker that is measured most.
    every = gap * (1 - next(iter(missed.values())))
    return Schedule(
        follow_up=np.round(end, digits),
        every=_rounded(max(every, gap / 100)),
        first=np.round(np.clip(first, 0, end - span / 2), digits),
        lapse_rate=_rounded(lapses / np.sum(exit - entry)),
        entry=np.round([earliest, latest], digits).tolist(),
        missed={name: share for name, share in missed.items() if share},
        switches=_switches(data),
    )


def _switches(data: JointData) -> dict[str, Switch]:
    """For each changing covariate that is 0 or 1, the chances of a switch from one row to a person's next."""
    if data.changes is None:
        return {}
    states = data.changes.drop(columns=TIME).groupby(level=0).ffill()
    switches = {}
    for column, state in states.items():
        if state.dropna().isin([0, 1]).all():
            before = state.groupby(level=0).shift().to_numpy(float, na_value=np.nan)
            after = state.to_numpy(float, na_value=np.nan)
            start, stop = (np.sum(after[before == x] != x) / max(np.sum(before == x), 1) for x in (0, 1))
            switches[column] = Switch(start=_rounded(start), stop=_rounded(stop))
    return switches
