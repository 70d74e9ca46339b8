"""Standard errors clustered by person, which hold however people differ."""

import numpy as np
from scipy import special

from estimators.mmmpp.parameters import MmmppParameters
from sim.core.spec import Array
from sim.core.uncertainty import Z

FEWEST_CLUSTERS = 5
ENOUGH_CLUSTERS = 30
FEW_BEARERS = 15
"""All assumed. The last: an effect that so few people bear on has no less than the model's own error."""

FROM_THE_MODEL = (
    "Standard errors come from the observed information, and hold only if people differ as the model says."
)
TOO_FEW_TO_CLUSTER = (
    "There are too few people to cluster by, so standard errors come from the observed information. "
    "They hold for these people alone."
)
FEW_CLUSTERS = (
    "There are few people, so standard errors are the larger of those clustered by person and those from the "
    "observed information, widened to give t intervals."
)
CLUSTERED = "Standard errors are clustered by person."


def thinly_borne(parameters: MmmppParameters) -> Array:
    """The positions of the effects of covariates that rest on few people, as that of a rare level does."""
    people = len(parameters.claims.timeline.records.people)
    positions = [np.empty(0, int)]
    for regression in parameters.regressions.values():
        # For an indicator that m people have, this is about m.
        bearers = people / np.mean(regression.terms.design.matrix**4, axis=0)
        index = regression.index[1:][bearers < FEW_BEARERS]
        positions.append(index[index >= 0])
    return np.unique(np.concatenate(positions))


def _t_widening(degrees_of_freedom: Array | int) -> Array:
    """The factor on a standard error that makes its normal 95% interval a t interval."""
    return np.asarray(special.stdtrit(degrees_of_freedom, 0.975) / Z)


def _degrees_of_freedom(influence: Array) -> Array:
    """Of each parameter's clustered variance (Pan and Wall). They are few where a few people dominate."""
    squares = influence**2
    people = len(squares)
    noise = people * squares.var(axis=0, ddof=1)
    found = 2 * squares.sum(axis=0) ** 2 / np.maximum(noise, 1e-300)
    return np.asarray(np.clip(found, FEWEST_CLUSTERS - 1, people - 1))


def clustered_axes(axes: Array, scores: Array, terms: int, thin: Array) -> tuple[Array, str]:
    """The sandwich covariance as rows whose outer products sum to it, and a note that says what it is.

    Args:
        axes: the same for the inverse of the observed information.
        scores: each person's derivatives of the log-likelihood.
        terms: the most coefficients that one predictor has, each of which uses up a person.
        thin: the positions of the parameters that rest on few people.
    """
    people = int(np.count_nonzero(scores.any(axis=1)))
    if people < FEWEST_CLUSTERS:
        return axes, TOO_FEW_TO_CLUSTER
    standardised = scores @ axes.T * np.sqrt(people / max(people - terms, people / 2))
    variances, directions = np.linalg.eigh(standardised.T @ standardised)
    if people < ENOUGH_CLUSTERS:
        rows = (directions * np.sqrt(np.maximum(variances, 1))).T @ axes
        return rows * _t_widening(people - 1), FEW_CLUSTERS
    rows = (directions * np.sqrt(np.maximum(variances, 0))).T @ axes
    rows *= _t_widening(_degrees_of_freedom(standardised @ axes))
    shortfall = np.sum(axes**2, axis=0) - np.sum(rows**2, axis=0)
    short = thin[shortfall[thin] > 0]
    further = np.eye(axes.shape[1])[short] * np.sqrt(shortfall[short, None])
    return np.vstack([rows, further]), CLUSTERED
