"""What a cohort model, true or fitted, says of given histories: their likelihood, and their hidden states.

The model's own conventions apply. A mark that the model cannot give, such as an unseen level, is missing.
"""

import numpy as np
import pandas as pd

from estimators.core.fit import model_of
from estimators.mmmpp.forecasts import BlockWaits, ForecastsAtLevel, MeanOverLevels, forecasts_by_level
from estimators.mmmpp.histories import BlockUnderModel, ModelOrFit, blocks_under, lay_out, records_at
from estimators.mmmpp.kernels import viterbi
from estimators.mmmpp.records import records_under
from estimators.mmmpp.sweeps import BlockNodes
from sim.core.spec import Array


def log_likelihood(
    model: ModelOrFit,
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    *,
    changes: pd.DataFrame | None = None,
    quiet_time: bool = True,
) -> float:
    """The log-likelihood of some histories.

    Args:
        model: a cohort model, or a fit.
        events, people, changes, quiet_time: as for `fit_mmmpp`.
    """
    model = model_of(model)
    records = records_under(model, events, people, changes, quiet_time)
    if not len(records.people):
        return 0.0
    claims = lay_out(model, records)
    total = claims.timeline.constant
    for under in blocks_under(model, records, claims):
        total += under.values().sum() + under.block.constant
    for name, mark in model.marks.items():
        if mark.background:
            ranks = records.marks[name].y - len(mark.probabilities or ())
            total += np.log(mark.background.shares())[ranks[ranks >= 0].astype(int)].sum()
    return -np.inf if np.isnan(total) else float(total)


def filter_states(
    model: ModelOrFit,
    events: pd.DataFrame,
    people: pd.DataFrame,
    at: float,
    *,
    changes: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Each person's chance of each state at a time, given their events before it and that they are alive.

    A row for each person, by id; empty for those who have not entered by then, or have left before.

    Args:
        model: a cohort model, or a fit.
        events, people, changes: as for `fit_mmmpp`.
        at: the time.
    """
    model = model_of(model)
    records = records_at(model, events, people, at, changes)
    chances = [np.empty((0, len(model.states)))]
    for under in blocks_under(model, records):
        nodes, swept, weights = under.over_all_levels()
        chances.append(np.add.reduceat(weights[:, None] * np.nan_to_num(swept.out.final), nodes.first[:-1]))
    table = pd.DataFrame(np.concatenate(chances), records.people.ids, list(model.states))
    return table.reindex(pd.Index(people["id"]).unique())


def _likeliest_path(under: BlockUnderModel, waits: BlockWaits) -> Array:
    """The state at each contact on Viterbi's path. With frailty, at each person's estimated level."""
    block = under.block
    nodes = BlockNodes.without_frailty(block)
    if under.law:
        levels = under.posterior.user_mean(np.exp(under.posterior.log_levels))
        nodes = BlockNodes.at(block, np.arange(len(levels)), np.log(levels))
    forecasts = ForecastsAtLevel(under, waits, nodes, None)
    count = len(waits.ends)
    n = under.parameters.initial.shape[1]
    logs = np.empty((count, n, n))
    for i in range(n):
        initial = np.zeros((count, n))
        initial[:, i] = 1
        initial[waits.opens] = under.parameters.initial
        out = forecasts.sweep(initial=initial)
        # The state at exit is summed over, which joins each history to the next in state 0.
        after = np.where(waits.at_contact[:, None], out.final, np.eye(n)[0])
        with np.errstate(divide="ignore", invalid="ignore"):
            logs[:, i] = np.fmax(out.values[:, None] + np.log(after), -np.inf)
    path = np.empty(count, np.int64)
    viterbi(logs, np.empty((count, n), np.int64), path)
    return np.asarray(path[waits.at_contact])


def _filtered(under: BlockUnderModel, waits: BlockWaits) -> Array:
    """The chance of each state at each contact, given the history up to and including it."""
    chances = MeanOverLevels()
    for forecasts in forecasts_by_level(under, waits):
        out = forecasts.sweep(chances=True)
        chances.add(out.smoothed[waits.ends], forecasts.log_weights(out.values))
    return np.asarray(chances.mean[waits.at_contact])


def decode_states(
    model: ModelOrFit,
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    *,
    changes: pd.DataFrame | None = None,
    quiet_time: bool = True,
) -> pd.DataFrame:
    """A row for each contact (or contact day): `id`, `time`, and what its hidden state was.

    `state` lies on the likeliest path. `smoothed.<state>` is a chance given the whole history,
    and `filtered.<state>` given the history up to and including this contact.

    Args:
        model: a cohort model, or a fit.
        events, people, changes, quiet_time: as for `fit_mmmpp`.
    """
    model = model_of(model)
    records = records_under(model, events, people, changes, quiet_time)
    paths = [np.empty(0, int)]
    chances = [np.empty((0, 2 * len(model.states)))]
    for under in blocks_under(model, records):
        smoothed = under.over_all_levels(by_row=True)[1].out.smoothed[under.is_contact]
        waits = BlockWaits.of(under)
        chances.append(np.hstack([smoothed, _filtered(under, waits)]))
        paths.append(_likeliest_path(under, waits))
    names = [f"{kind}.{state}" for kind in ("smoothed", "filtered") for state in model.states]
    state = pd.Categorical.from_codes(np.concatenate(paths), model.states)
    table = pd.DataFrame({"id": records.people.ids[records.person], "time": records.time, "state": state})
    return table.join(pd.DataFrame(np.concatenate(chances), columns=names))
