"""Do the states predict better than no states do? Refit on half the people, and forecast for the rest."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from estimators.core.optimiser import Bounds
from estimators.mmmpp.frailty_search import frailty_fit
from estimators.mmmpp.histories import person_log_likelihoods
from estimators.mmmpp.likelihood import MmmppLikelihood, balanced_order
from estimators.mmmpp.natural import model_at
from estimators.mmmpp.records import ContactRecords
from estimators.mmmpp.search import RoughFit, fit_from
from sim.core.spec import Array
from sim.core.uncertainty import Z
from sim.models.claims.cohort import CohortModel

FEWEST_PEOPLE = 20
ENOUGH_CONTACTS = 30_000
ENOUGH_PEOPLE = 100
"""Each half is a sample of the people, if that still has this many of them and of contacts."""
FURTHEST = 3
"""On the working scale: how far a refit may move, so that a level which its half lacks stays possible."""


def _refitted(fit: RoughFit, people: Array, further_keys: Mapping[str, Any]) -> CohortModel:
    parameters = fit.parameters
    likelihood = MmmppLikelihood(parameters, parameters.claims, people)
    low = np.maximum(parameters.bounds.low, fit.x - FURTHEST)
    bounds = Bounds(low, np.minimum(parameters.bounds.high, fit.x + FURTHEST))
    if parameters.frailty:
        refit = frailty_fit(likelihood, [fit.x], bounds=bounds)
    else:
        refit = fit_from(likelihood, fit.x, bounds)
    return model_at(parameters, refit.x, list(range(len(parameters.states))), **further_keys)


def _forecast_scores(model: CohortModel, records: ContactRecords) -> Array:
    """Each person's log-likelihood in the second half of their follow-up, given the first."""
    middle = (records.entry + records.exit) / 2
    earlier = records.until(np.floor(middle) if records.dated else middle)
    return np.asarray(person_log_likelihoods(model, records) - person_log_likelihoods(model, earlier))


def held_out_gain(
    with_states: RoughFit, without: RoughFit, further_keys: Mapping[str, Any]
) -> pd.DataFrame | None:
    """One row: the gain in forecast log-likelihood for each held-out person. None if they are too few."""
    claims = with_states.parameters.claims
    records = claims.timeline.records
    if len(records.people) < FEWEST_PEOPLE:
        return None
    stride = max(2, min(len(records.time) // ENOUGH_CONTACTS, len(records.people) // ENOUGH_PEOPLE))
    people = balanced_order(claims)
    is_held_out = np.zeros(len(people), bool)
    is_held_out[people[1::stride]] = True
    held_out = records.where(is_held_out)
    scores = [
        _forecast_scores(_refitted(fit, people[::stride], further_keys), held_out)
        for fit in (with_states, without)
    ]
    gains = scores[0] - scores[1]
    gain = gains.mean()
    se = gains.std(ddof=1) / np.sqrt(len(gains))
    return pd.DataFrame(
        [{"estimate": gain, "se": se, "low": gain - Z * se, "high": gain + Z * se, "people": len(gains)}]
    )
