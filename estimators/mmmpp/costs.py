"""The default marks: a claim's cost, in the family that suits it, and its kind."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit
from estimators.mmmpp.options import MmmppOptions
from sim.models.claims.chains import CONTACT
from sim.models.claims.cohort import CohortModel

GAMMA = "zero_adjusted_gamma"
LOGNORMAL = "zero_adjusted_lognormal"
MOST_KINDS = 20
TRIAL_STARTS = 4
FEW_COSTS = 10
"""So few different costs are a price list, which no continuous family describes."""
TOTAL_WITHIN = 0.05
"""Assumed: a family that gives the total cost to within this share is good enough."""
MOST_CHANCE_MISS = 0.25
"""Assumed: few costs may miss their total by more, by chance, but no greater miss than this is accepted."""
COST_LEFT_OUT = "The cost is left out: neither a gamma nor a lognormal suits it. A `kind` column may help."


def has_costs(events: pd.DataFrame) -> bool:
    """Whether there is a column `cost` that varies enough to be a mark."""
    if "cost" not in events:
        return False
    costs = pd.to_numeric(events["cost"], errors="coerce")
    return bool(costs[costs > 0].nunique() > FEW_COSTS)


def _has_kinds(events: pd.DataFrame, paid: pd.Series) -> bool:
    """Whether every claim has one of a few kinds, of which several have costs of their own to go by."""
    if "kind" not in events or events["kind"].isna().any() or events["kind"].nunique() > MOST_KINDS:
        return False
    alone = ~events.duplicated(["id", "time"], keep=False)
    return bool(events["kind"][paid & alone].nunique() > 1)


def _pooled_family(costs: pd.Series, kinds: Any) -> str | None:
    """The likelier family within kinds, over all states; None for a lognormal that misses the total."""
    logs = np.log(costs)
    mean_logs = logs.groupby(kinds, observed=True).transform("mean")
    variance = max(np.var(logs - mean_logs), 1e-12)
    log_mean_less_mean_log = np.mean(np.log(costs.groupby(kinds, observed=True).transform("mean")) - logs)
    # Both are mean log-likelihoods of the log costs, at their maxima.
    shapes = np.geomspace(1e-3, 1e6, 2000)
    gamma = np.max(shapes * (np.log(shapes) - 1 - log_mean_less_mean_log) - special.gammaln(shapes))
    lognormal = -(np.log(2 * np.pi * variance) + 1) / 2
    if gamma > lognormal:
        return GAMMA
    fitted_means = np.exp(mean_logs + variance / 2)
    # If the costs are lognormal, the miss has the variance of their mean less that of the fitted mean.
    excess = max(np.expm1(variance) - variance - variance**2 / 2, 0)
    se = np.sqrt(excess * np.mean(fitted_means**2) / len(costs))
    allowed = np.clip(3 * se / costs.mean(), TOTAL_WITHIN, MOST_CHANCE_MISS)
    return LOGNORMAL if abs(fitted_means.mean() / costs.mean() - 1) < allowed else None


def _states_last(model: CohortModel) -> bool:
    """Whether a stay in each state holds more than one contact. One that describes a tail does not."""
    cases, weights = model.case_mix()
    rates = np.tensordot(weights, model.intensities(cases), 1)
    return bool(np.all(rates[:, CONTACT] > rates[:, :CONTACT].sum(axis=1)))


def _for_a_trial(options: MmmppOptions) -> MmmppOptions:
    """A quick fit of the paper's model, with two states unless one number of them was asked for."""
    return options.replace(
        states=options.states if len(options.candidates()) == 1 else 2,
        starts=options.starts or TRIAL_STARTS,
        frailty="none",
        non_users=None,
        death_link=False,
        calendar="none",
        standard_errors="model",
        held_out=False,
    )


def with_cost_marks(
    options: MmmppOptions, events: pd.DataFrame, trial_fit: Callable[[MmmppOptions], Fit[CohortModel]]
) -> MmmppOptions:
    """The options, with the cost and kind as marks.

    Under a family whose tail is too short, the states would describe that tail rather than the use of care.
    The kind keeps a few admissions from taking a state to themselves.
    """
    costs = pd.to_numeric(events["cost"], errors="coerce")
    paid = costs > 0
    by_kind = _has_kinds(events, paid)

    def with_family(family: str | None) -> MmmppOptions:
        if family is None:
            return options.replace(marks={})
        if not by_kind:
            return options.replace(marks={"cost": family})
        marks = {"kind": "categorical", "cost": family}
        return options.replace(marks=marks, shared=options.shared | {"cost": "C(kind)"})

    family = _pooled_family(costs[paid], events["kind"][paid] if by_kind else np.zeros(paid.sum()))
    if family == GAMMA or (by_kind and family is None):
        return with_family(GAMMA)
    # Gammas that differ by state also make a long tail when pooled. Only fits with states can tell.
    gamma = trial_fit(_for_a_trial(with_family(GAMMA)))
    if _states_last(gamma.model) and gamma.bic < trial_fit(_for_a_trial(with_family(LOGNORMAL))).bic:
        return with_family(GAMMA)
    return with_family(family)
