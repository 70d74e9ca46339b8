"""Forecast pseudo-residuals: where each wait and mark lies in its forecast, as a standard normal quantile."""

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import model_of
from estimators.mmmpp.forecasts import BlockWaits, MeanOverLevels, forecasts_by_level
from estimators.mmmpp.histories import BlockUnderModel, ModelOrFit, blocks_under
from estimators.mmmpp.kernels import PAUSE
from estimators.mmmpp.records import ContactRecords, records_under
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.models.claims.cohort import CohortModel


def pseudo_residuals(
    model: ModelOrFit,
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    *,
    changes: pd.DataFrame | None = None,
    quiet_time: bool = True,
    rng: RngLike = 0,
) -> pd.DataFrame:
    """Forecast residuals, which are standard normal under the true model: `wait`, and one for each mark.

    A row for each contact, and one (`censored`, unless by death) for the wait that ends each follow-up.

    Args:
        model: a cohort model, or a fit.
        events, people, changes, quiet_time: as for `fit_mmmpp`.
        rng: where a value stands for a range (a day, a count, a censored wait), the residual is drawn in it.
    """
    model = model_of(model)
    records = records_under(model, events, people, changes, quiet_time)
    return residuals_of(model, records, as_streams(rng)("residuals"))


def residuals_of(model: CohortModel, records: ContactRecords, generator: np.random.Generator) -> pd.DataFrame:
    """`pseudo_residuals`, for tables that are read already."""
    parts = [_block_residuals(model, under, generator) for under in blocks_under(model, records)]
    if not parts:
        return pd.DataFrame(columns=["id", "time", "censored", "wait", *model.marks])
    return pd.concat(parts, ignore_index=True)


def _normal_between(low: Array, high: Array, generator: np.random.Generator) -> Array:
    chance = low + generator.random(len(low)) * (high - low)
    return np.asarray(special.ndtri(np.clip(chance, 1e-16, 1 - 1e-16)))


def _forecasts(under: BlockUnderModel, waits: BlockWaits) -> tuple[Array, dict[str, Array]]:
    """The chances that each wait outlasts its start and its end; and for each mark, those of the states.

    Each mark is forecast from the past, the wait, and the marks above it.
    """
    quiet = waits.rows._replace(code=np.zeros_like(waits.rows.code))
    quiet_a_day_longer = quiet._replace(wait=quiet.wait + under.block.day_lengths())
    names = list(under.block.cells)
    survival = MeanOverLevels()
    states = {name: MeanOverLevels() for name in names}
    for forecasts in forecasts_by_level(under, waits):
        lasted = outlasted = forecasts.sweep(quiet, marks=()).values
        if under.block.dated:
            outlasted = forecasts.sweep(quiet_a_day_longer, marks=()).values
        survival.add(np.exp(np.column_stack([lasted, outlasted])), forecasts.log_weights())
        for position, name in enumerate(names):
            out = forecasts.sweep(marks=names[:position], chances=True)
            states[name].add(out.smoothed[waits.ends], forecasts.log_weights(out.values))
    return survival.mean, {name: chances.mean for name, chances in states.items()}


def _block_residuals(
    model: CohortModel, under: BlockUnderModel, generator: np.random.Generator
) -> pd.DataFrame:
    under.refuse_impossible(under.values())
    records = under.records
    waits = BlockWaits.of(under)
    survival, states = _forecasts(under, waits)
    person = under.block.people[waits.owner]
    contacts = slice(*np.searchsorted(records.person, [person[0], person[-1] + 1]))
    time = records.exit[person].astype(float)
    time[waits.at_contact] = records.time[contacts]
    no_event = waits.rows.code[waits.ends] == PAUSE
    # An index event has no wait, and nor has an exit on the heels of a contact.
    no_wait = no_event & (np.add.reduceat(waits.rows.wait, waits.rows.first[:-1]) == 0)
    wait = -_normal_between(np.where(no_event, 0, survival[:, 1]), survival[:, 0], generator)
    table = {"id": records.people.ids[person], "time": time, "censored": no_event & ~no_wait}
    table["wait"] = np.where(no_wait, np.nan, wait)
    for m, (name, cells) in enumerate(under.block.cells.items()):
        tally = waits.rows.tally[waits.ends, m]
        known = tally > 0
        eta = under.parameters.predictors[name][cells.cell[tally[known] - cells.tallies.start]]
        y = records.marks[name].y[contacts][known[waits.at_contact]]
        if model.marks[name].background:
            y = np.minimum(y, eta.shape[2] - 1)
        below, at_most = (np.sum(states[name][known] * side, axis=1) for side in cells.family.cdf(eta, y))
        residuals = np.full(len(known), np.nan)
        residuals[known] = _normal_between(below, at_most, generator)
        table[f"{name} (mark)" if name in table else name] = residuals
    return pd.DataFrame(table)[waits.at_contact | ~no_wait]
