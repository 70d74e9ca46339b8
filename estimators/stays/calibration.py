"""Making a fitted model reproduce the data's stays, where its family does not."""

from typing import NamedTuple

import numpy as np
from scipy import special

from estimators.evaluation.life_table import LifeTable
from estimators.evaluation.stay_agreement import StayAgreement
from sim.core.disclosure import smallest_cell
from sim.core.spec import Array
from sim.models.stays.calibration import StayCalibration
from sim.models.stays.stay_law import StayLaw

# All assumed. From this many finished stays on, a model must match the mean and 90th centile this closely,
# even if chance explains the gap. With fewer, a family is the better estimate unless the data reject it.
MANY_STAYS = 500
MEAN_GAP = 0.0125
TAIL_GAP = 0.012
SD_GAP = 0.1
# A cell of the calibration holds at least this share of stays, or a quarter of those that remain.
CELL_SHARE = 0.02
# How much of a whole night's share may be recorded as a neighbouring night.
SPILL = 0.004
# A calibrated stay ends where this share of stays remain.
LAST_SHARE = 1e-7


def _variance_gap(agreement: StayAgreement) -> float:
    """The model's variance less the data's, in units of the gap that is allowed; 0 if the tail is hidden."""
    life = agreement.life
    if not life.is_complete or life.records.max_los is not None:
        return 0.0
    observed = life.mean((life.times[:, None] - life.mean_stay().estimate) ** 2)
    # Recording whole days adds up to a quarter to the variance.
    rounding = 0 if life.records.recorded == "exact" else 0.25
    allowed = 2 * SD_GAP * observed.estimate + 3 * observed.se + rounding
    return float((agreement.fitted.law.sd() ** 2 - observed.estimate) / allowed)


def is_rejected(agreement: StayAgreement) -> bool:
    """Whether the curve, mean or spread differs from the data's by enough to matter, beyond chance.

    Most samples of a long-tailed law have less spread than it has, so only too little in the model counts.
    """
    life = agreement.life
    mean = life.mean_stay(life.well_followed)
    curve_gap = np.abs(agreement.gaps.sum(axis=1)).max(initial=0)
    mean_gap = abs(agreement.mean_ratio() - 1) * mean.estimate
    return bool(
        curve_gap > TAIL_GAP + 2.5 * agreement.se
        or mean_gap > MEAN_GAP * mean.estimate + 2.5 * mean.se
        or _variance_gap(agreement) < -1
    )


def reproduces(agreement: StayAgreement) -> bool:
    """Whether a ward built on the model would have the data's load and spread."""
    life = agreement.life
    if is_rejected(agreement) or agreement.fitted.law.sd() == np.inf:
        return False
    if life.records.exit_counts.sum() < MANY_STAYS:
        return True
    # Where the 90th centile is hidden, no day is compared.
    tail_gap = np.abs(agreement.gaps[agreement.days == life.quantile(0.9)].sum())
    mean_gap = abs(agreement.mean_ratio() - 1)
    return bool(mean_gap <= MEAN_GAP and tail_gap <= TAIL_GAP and _variance_gap(agreement) <= 1)


def _model_days(law: StayLaw, remaining: Array) -> Array:
    """The stays that these shares exceed, by interpolating the log odds against log time."""
    shortest, longest = law.quantile(np.clip(1 - remaining[[0, -1]], 1e-9, 1 - 1e-9))
    log_days = np.linspace(np.log(shortest), np.log(longest), 150)
    cdf, sf, _ = law.curves(np.exp(log_days))
    log_odds = np.log(np.maximum(cdf.sum(axis=1), 1e-300)) - np.log(np.maximum(sf.sum(axis=1), 1e-300))
    return np.asarray(np.exp(np.interp(-special.logit(remaining), log_odds, log_days)))


def _rounded(model_days: Array, days: Array) -> StayCalibration:
    """To five figures, without the points at which either then fails to rise."""
    points = np.array([[float(f"{day:.5g}") for day in column] for column in (model_days, days)])
    highest_so_far = np.maximum.accumulate(np.pad(points, [(0, 0), (1, 0)]), axis=1)[:, :-1]
    kept_model_days, kept_days = points[:, np.all(points > highest_so_far, axis=0)]
    return StayCalibration(model_days=kept_model_days.tolist(), days=kept_days.tolist())


def rescaling(agreement: StayAgreement) -> StayCalibration:
    """One factor on every stay, which gives the data's mean and keeps the family's shape."""
    remaining = np.concatenate([[0.99, 0.9, 0.7, 0.5], np.geomspace(0.3, LAST_SHARE, 14)])
    model_days = _model_days(agreement.fitted.law, remaining)
    return _rounded(model_days, model_days / agreement.mean_ratio())


class _Cells(NamedTuple):
    """Runs of observed stays, each of at least `min_cell` people."""

    share: Array
    mean: Array
    is_one_value: Array


def _cells(life: LifeTable, law: StayLaw) -> _Cells:
    """Those who outlast what was well followed join the last cell, at the model's mean for them."""
    seen = life.times <= life.well_followed
    times = life.times[seen]
    mass = life.mass[seen].sum(axis=1)
    people = life.people[seen].sum(axis=1)
    if not life.is_complete:
        limit = life.well_followed
        times = np.append(times, _mean_beyond(law, limit + (0 if life.records.recorded == "exact" else 0.5)))
        mass = np.append(mass, max(1 - mass.sum(), LAST_SHARE))
        los = life.records.los
        outlasting = (los > limit) | ((los == limit) & ~life.records.ended)
        people = np.append(people, life.records.people[outlasting].sum())
    total_mass = np.cumsum(mass)
    total_people = np.cumsum(people)
    fewest = max(smallest_cell(), 5)
    starts = [0]
    while True:
        start = starts[-1]
        mass_before = total_mass[start] - mass[start]
        wanted_mass = mass_before + min(CELL_SHARE, (1 - mass_before) / 4)
        wanted_people = total_people[start] - people[start] + fewest
        enough_people = np.searchsorted(total_people, wanted_people)
        end = max(enough_people, np.searchsorted(total_mass, wanted_mass))
        # A spike keeps a cell to itself.
        if enough_people < end < len(mass) and mass[end] > CELL_SHARE:
            end -= 1
        if end >= len(mass) or total_people[-1] - total_people[end] < fewest:
            break
        starts.append(int(end) + 1)
    share = np.add.reduceat(mass, starts)
    return _Cells(share, np.add.reduceat(mass * times, starts) / share, np.diff([*starts, len(mass)]) == 1)


def _mean_beyond(law: StayLaw, days: float) -> float:
    return law.given(spent=days).mean() if law.sf(days) > 1e-12 else days


def _edges(cells: _Cells, recorded: str) -> tuple[Array, Array]:
    """The true times that each cell covers: about its mean, and narrow enough to be recorded as it was."""
    gaps = np.diff(cells.mean, prepend=-cells.mean[0], append=np.inf)
    reach = 0.49 * np.minimum(gaps[:-1], gaps[1:])
    centre = cells.mean
    if recorded == "exact":
        # Equal stays must count as within a target of their own length.
        reach = np.where(cells.is_one_value, np.minimum(reach, 1e-3 * centre), reach)
        centre = np.where(cells.is_one_value, centre - reach, centre)
    elif recorded == "nights":
        reach = np.where(cells.is_one_value, np.minimum(reach, 0.49), reach)
        reach = np.where(cells.share > CELL_SHARE, np.minimum(reach, 4 * SPILL / cells.share), reach)
    else:
        centre = centre - 0.5
        reach = np.minimum(np.where(cells.is_one_value, np.minimum(reach, 0.49), reach), 0.98 * centre)
    low = centre - reach
    high = centre + reach
    if cells.mean[0] == 0:
        high[0] = 0.005 * (low[1] if len(low) > 1 else 1)
    return low, high


def onto_observed(agreement: StayAgreement) -> StayCalibration:
    """The model's quantiles onto the observed ones. The last cell is an exponential tail of its own mean."""
    life = agreement.life
    law = agreement.fitted.law
    cells = _cells(life, law)
    low, high = _edges(cells, life.records.recorded)
    after = 1 - np.cumsum(cells.share) / cells.share.sum()
    share = cells.share / cells.share.sum()
    # A sliver of each cell's share spans the gap to the next, so that the map keeps rising.
    remaining = np.column_stack([after + 0.995 * share, after + 0.005 * share]).ravel()
    days = np.column_stack([low, high]).ravel()
    if len(share) > 1 and not (cells.is_one_value[-1] and life.is_complete):
        steps = np.concatenate([np.arange(0, 4, 0.4), np.arange(4, np.log(share[-1] / LAST_SHARE))])
        start = 1.001 * high[-2]
        mean_excess = max((low[-1] + high[-1]) / 2 - start, 1e-3 * start)
        remaining = np.concatenate([remaining[:-2], share[-1] * np.exp(-steps)])
        days = np.concatenate([days[:-2], start + mean_excess * steps])
    return _rounded(_model_days(law, remaining), days)
