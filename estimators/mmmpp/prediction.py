"""What a cohort model says of each person: their own level, and what is to come."""

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import model_of
from estimators.mmmpp.histories import BlockUnderModel, ModelOrFit, blocks_under, records_at
from estimators.mmmpp.quadrature import LevelPosterior
from estimators.mmmpp.records import ContactRecords, records_under
from sim.core.errors import InputError, Option
from sim.core.spec import Array
from sim.models.claims.chains import CONTACT, DEATH, exponentials, generators
from sim.models.claims.cohort import CohortModel
from sim.models.claims.frailty import death_factors


def own_levels(
    model: ModelOrFit,
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    *,
    changes: pd.DataFrame | None = None,
    quiet_time: bool = True,
) -> pd.DataFrame:
    """Each person's own multiplier of the contact rates, given their history. It tells of individuals.

    By id: the posterior mean `level`, a 95% interval from `low` to `high`, and the chance of a `non_user`.

    Args:
        model: a cohort model with frailty, or a fit.
        events, people, changes, quiet_time: as for `fit_mmmpp`.
    """
    model = model_of(model)
    if not model.frailty:
        raise InputError(
            "In this model everyone has the same level.", f"Fit it with {Option('frailty', 'gamma')}."
        )
    return levels_of(model, records_under(model, events, people, changes, quiet_time))


def levels_of(model: CohortModel, records: ContactRecords) -> pd.DataFrame:
    """`own_levels`, for tables that are read already."""
    parts = [np.empty((0, 4))]
    for under in blocks_under(model, records):
        under.refuse_impossible(under.values())
        parts.append(_level_summaries(under.posterior))
    index = records.people.ids.rename("id")
    return pd.DataFrame(np.concatenate(parts), index, ["level", "low", "high", "non_user"])


def _level_summaries(posterior: LevelPosterior) -> Array:
    """The interval is that of a gamma with the users' posterior mean and variance: exact for one state."""
    levels = np.exp(posterior.log_levels)
    mean = posterior.user_mean(levels)
    variance = posterior.user_mean((levels - mean[posterior.person]) ** 2)
    non_user = posterior.non_user_chances()
    ends = []
    for chance in (0.025, 0.975):
        among_users = np.maximum(chance - non_user, 0) / np.maximum(1 - non_user, 1e-300)
        ends.append(special.gammaincinv(mean**2 / variance, among_users) * variance / mean)
    return np.column_stack([mean * (1 - non_user), *ends, non_user])


def predict_claims(
    model: ModelOrFit,
    events: pd.DataFrame,
    people: pd.DataFrame,
    at: float,
    horizon: float,
    *,
    changes: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """For each person who is in follow-up at a time, from their events before it: what is to come.

    By id: their `level`, their expected `contacts` within the horizon, and their `death_risk` within it.

    Args:
        model: a cohort model, or a fit.
        events, people, changes: as for `fit_mmmpp`. The forecast itself takes the covariates in `people`.
        at: the time.
        horizon: the length of time ahead.
    """
    model = model_of(model)
    if not 0 < horizon < np.inf:
        raise InputError(f"it is {horizon}.", "Give a length of time above 0.", key="horizon")
    records = records_at(model, events, people, at, changes)
    parts = [_block_predictions(model, under, at, horizon) for under in blocks_under(model, records)]
    table = pd.DataFrame(
        np.concatenate([np.empty((0, 3)), *parts]), records.people.ids, ["level", "contacts", "death_risk"]
    )
    calendar = model.operational_time(at - records.dated, at + horizon, records.dated)
    if calendar:
        start, end = calendar.of(np.array([at, at + horizon]) - records.dated)
        table["contacts"] *= (end - start) / horizon
    return table.reindex(pd.Index(people["id"]).unique())


def _block_predictions(model: CohortModel, under: BlockUnderModel, at: float, horizon: float) -> Array:
    nodes, swept, weights = under.over_all_levels()
    log_levels = np.zeros(len(weights)) if nodes.log_levels is None else nodes.log_levels
    chances = weights[:, None] * np.nan_to_num(swept.out.final)
    # By node, two rows: the chance of being alive in each state, and the same times the level.
    # A last column gathers the contacts.
    alive = np.pad(
        np.stack([chances, chances * np.exp(log_levels)[:, None]], axis=1), [(0, 0), (0, 0), (0, 1)]
    )
    owner = nodes.person
    frailty_of_death = death_factors(log_levels, under.parameters.death_link)
    level = np.bincount(owner, alive[:, 1].sum(axis=1))
    if not under.parameters.death_link:
        # The level then changes nobody's path, so a person's nodes can go on together.
        alive = np.add.reduceat(alive, nodes.first[:-1])
        owner = np.arange(len(alive))
        frailty_of_death = np.ones(len(alive))
    records = under.records
    theirs = under.block.people
    n = len(model.states)
    since_entry = np.maximum(at - records.origin[theirs], 0)
    for by_person, length in model.constant_stretches(
        records.people.table.frame.iloc[theirs], since_entry, horizon
    ):
        rates = by_person[owner]
        rates[..., DEATH] *= frailty_of_death[:, None]
        generator = np.zeros((len(owner), n + 1, n + 1))
        generator[:, :n, :n] = generators(rates)
        generator[:, :n, n] = rates[..., CONTACT]
        alive = alive @ exponentials(generator * length[owner, None, None])
    survival = np.bincount(owner, alive[:, 0, :n].sum(axis=1))
    death_risk = np.clip(1 - survival, 0, 1) if model.death else np.zeros(len(survival))
    return np.column_stack([level, np.bincount(owner, alive[:, 1, n]), death_risk])
