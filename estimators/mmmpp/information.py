"""The observed information, by differences of people's scores.

A covariate that is constant for each person acts only through an intercept. So its row of the information
is that intercept's, with each person's part weighted by their covariate, and needs no pass over the data.
"""

import numpy as np

from estimators.core.optimiser import Bounds, Point, observed_information
from estimators.mmmpp.likelihood import MmmppLikelihood
from estimators.mmmpp.options import GROUPS
from sim.core.spec import Array

LONG_HISTORY = 40
"""With fewer rows a person than this, keeping people's scores apart costs more than it saves."""


def _constant_covariate_rows(likelihood: MmmppLikelihood) -> Array | None:
    """Each person's row among the distinct covariates of the rates; None if anyone's changes."""
    claims = likelihood.claims
    person = claims.timeline.spells.person
    of_spell = claims.patterns.row[claims.patterns.of_spell]
    rows = of_spell[np.diff(person, prepend=-1) != 0]
    return rows if np.array_equal(rows[person], of_spell) else None


def information_at(likelihood: MmmppLikelihood, bounds: Bounds, point: Point) -> Array:
    """Minus the Hessian. For a likelihood with frailty, `likelihood` is the one near `point`."""
    parameters = likelihood.parameters
    rows = _constant_covariate_rows(likelihood)
    regressions = [parameters.regressions[name] for name in GROUPS]
    effects = np.concatenate([regression.index[1:].ravel() for regression in regressions])
    is_cheap = likelihood.grouping.rows is None or (
        not parameters.frailty and likelihood.rows > LONG_HISTORY * len(likelihood.people)
    )
    if rows is None or not is_cheap or not np.any(effects >= 0):
        return observed_information(likelihood, point, bounds)
    x = point.x
    steps = 1e-5 / np.sqrt(np.maximum(point.score.information.diagonal(), 1))
    steps[x + steps > bounds.high] *= -1
    here = likelihood.person_scores(x)
    matrix = np.zeros((len(x), len(x)))
    for j in np.setdiff1d(np.arange(len(x)), effects):
        moved = x.copy()
        moved[j] += steps[j]
        by_person = (here - likelihood.person_scores(moved)) / steps[j]
        matrix[j] = by_person.sum(axis=0)
        for regression in regressions:
            for state, column in np.argwhere(regression.index[0] == j):
                matrix[regression.index[1:, state, column]] += regression.terms.matrix[rows, 1:].T @ by_person
    return (matrix + matrix.T) / 2
