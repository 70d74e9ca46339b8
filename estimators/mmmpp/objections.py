"""Reasons to pass over a model with more states, even though its BIC is lower."""

import numpy as np

from estimators.mmmpp.frailty_evidence import free_shape_gain
from estimators.mmmpp.parameters import MmmppParameters
from estimators.mmmpp.search import RoughFit
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array
from sim.models.claims.chains import CONTACT, DEATH, stationary, time_in_states

MISSED_SHARE = 0.1
MISSED_ERRORS = 3
"""Assumed: a model misses the amount of use if it is further off by this share, and this many errors."""

COLLAPSED = "a state narrows onto one value"
ONLY_SHAPE = "it only mends the shape of the frailty"
FEW_PEOPLE = "a state rests on too few people"
FLEETING = "a state is over before its first contact"
MISSES_USE = "it does not give back the amount of use"


def _has_fleeting_state(fit: RoughFit) -> bool:
    """Whether some state is left sooner than a contact comes. Such a state describes the tail of a mark."""
    claims = fit.parameters.claims
    rates = fit.parameters.rates(fit.x, claims.patterns.row).mean(axis=0)
    records = claims.timeline.records
    usual_rate = records.counted.sum() / records.exposure().sum()
    return bool(np.any(rates[:, :DEATH].sum(axis=1) > np.maximum(rates[:, CONTACT], usual_rate)))


def _prior_paths(parameters: MmmppParameters, x: Array) -> tuple[Array, Array, Array]:
    """By person, under the model alone: their rates at entry, first state, and shares of time by state."""
    timeline = parameters.claims.timeline
    patterns = parameters.claims.patterns
    records = timeline.records
    rates = parameters.rates(x, patterns.row[patterns.of_spell[timeline.spell[timeline.first[:-1]]]])
    start = stationary(rates) if parameters.stationary else np.tile(parameters.start(x), (len(rates), 1))
    time = time_in_states(rates * (records.exit - records.entry)[:, None, None], start, horizon=1)
    return rates, start, time / time.sum(axis=1, keepdims=True)


def has_state_of_few_people(parameters: MmmppParameters, x: Array) -> bool:
    """Whether so few people are expected to pass through some state that its rates would tell of them."""
    records = parameters.claims.timeline.records
    if len(parameters.states) == 1 or smallest_cell() == 1 or len(records.people) < smallest_cell():
        return False
    if not parameters.stationary and len(records.people) * parameters.start(x).min() >= smallest_cell():
        # Enough people begin in every state, so their paths need not be worked out.
        return False
    rates, start, shares = _prior_paths(parameters, x)
    arrivals = np.einsum("p,pi,pij->pj", records.exit - records.entry, shares, rates[..., :DEATH])
    visits = start + (1 - start) * -np.expm1(-arrivals)
    return bool(visits.sum(axis=0).min() < smallest_cell() - 0.5)


def _expected_counts(fit: RoughFit) -> Array:
    """Roughly, each person's contacts or contact days under the model alone, at their covariates of entry."""
    parameters = fit.parameters
    records = parameters.claims.timeline.records
    rates, _, shares = _prior_paths(parameters, fit.x)
    contacts = rates[..., CONTACT]
    law = parameters.frailty_law(fit.x) if parameters.frailty else None
    if records.dated:
        contacts = -np.expm1(-law.shape * np.log1p(contacts / law.shape) if law else -contacts)
    users = 1 - law.non_users if law else 1
    return np.asarray(users * records.exposure() * np.sum(shares * contacts, axis=1))


def _misses_the_use(fit: RoughFit, simpler: RoughFit) -> bool:
    """Whether a cohort simulated from the fit would use the wrong amount of care, unlike the simpler's.

    That happens when the states stand for kinds of people whose own levels differ, which the model denies.
    """
    counts = fit.parameters.claims.timeline.records.counts()
    errors = counts - _expected_counts(fit)
    simpler_errors = counts - _expected_counts(simpler)
    allowed = max(MISSED_SHARE * counts.sum(), MISSED_ERRORS * np.linalg.norm(simpler_errors))
    return bool(abs(errors.sum()) - abs(simpler_errors.sum()) > allowed)


def objection_to(fit: RoughFit, simpler: RoughFit, bic_gain: float) -> str:
    """Why a fit whose BIC is lower than a simpler one's by `bic_gain` may not replace it; empty if it may.

    The last two reasons hold only where the number of states is left wholly to the data.
    """
    if fit.parameters.collapsed(fit.x):
        return COLLAPSED
    if has_state_of_few_people(fit.parameters, fit.x):
        return FEW_PEOPLE
    if bic_gain + 2 * free_shape_gain(fit) <= 2 * free_shape_gain(simpler):
        return ONLY_SHAPE
    if not fit.parameters.options.chooses_states:
        return ""
    if _has_fleeting_state(fit):
        return FLEETING
    return MISSES_USE if _misses_the_use(fit, simpler) else ""
