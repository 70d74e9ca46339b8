"""The parts of a joint model's form that follow from the data: knots, weights and the start."""

from collections.abc import Callable
from typing import Any

import numpy as np

from estimators.joint.readings import Readings
from sim.core.errors import InputError, Option
from sim.core.spec import Array
from sim.models.joint.causes import MAX_LAGS, BaselineKind, Weight

YEARS = (1, 12, 365.25 / 7, 365.25)
"""A year, in years, months, weeks and days."""
EVENTS_PER_KNOT = 40
DEFAULT_KNOTS = 5


def usual_gap(readings: Readings, exit: Array) -> float:
    """The median time between one person's measurements; an eighth of the follow-up if there is none."""
    # About 2,000 people say enough. Chosen by their values, they are the same in any row order.
    highest = np.full(len(exit), -np.inf)
    np.maximum.at(highest, readings.person, readings.value)
    chosen = np.sort(highest)[:: 1 + len(highest) // 2000]
    theirs = np.isin(highest, chosen)[readings.person]
    person = readings.person[theirs]
    time = readings.time[theirs]
    order = np.lexsort((time, person))
    gaps = np.diff(time[order])[np.diff(person[order]) == 0]
    return float(np.median(gaps[gaps > 0]) if gaps.any() else exit.max() / 8)


def default_decay(gap: float) -> float:
    """The weight falls by e over the usual gap between measurements; nearly a year counts as a year."""
    for year in YEARS:
        if abs(gap / year - 1) < 0.1:
            return 1 / year
    return 1 / gap


def default_start(earliest: float, end: float) -> float:
    """Time 0; but on a clock such as age, the data say nothing of who died in all the years before."""
    if earliest <= end / 4:
        return 0
    step = 10 ** np.floor(np.log10((end - earliest) / 10))
    return float(min(float(f"{earliest // step * step:.10g}"), earliest))


def choose_knots(
    kind: BaselineKind, given: int | tuple[float, ...] | None, events: Array, end: float, start: float = 0
) -> Array:
    """A spline's knots with its outer two, or a piecewise baseline's; by default from the times of `events`.

    Those that we choose lie on 256ths of the follow-up, so that none gives away a person's time of event.
    """
    tick = (end - start) / 256
    ticks = (events - start) / tick
    if isinstance(given, tuple):
        knots = np.unique(given)
    else:
        if given is None:
            given = min(DEFAULT_KNOTS, len(events) // EVENTS_PER_KNOT, len(np.unique(events)) // 5)
        knots = np.quantile(ticks, np.linspace(0, 1, given + 2)[1:-1])
        knots = start + np.unique(np.floor(knots + 0.501)) * tick
        # Keep those with an event since the one before, and an event to come.
        since = np.diff(np.searchsorted(np.sort(events), knots, "right"), prepend=0)
        knots = knots[(since > 0) & (knots > events.min()) & (knots < events.max())]
    if kind == "piecewise":
        return np.asarray(knots[(knots > start) & (knots < end * (1 - 1e-9))])
    outer = start + np.array([np.floor(ticks.min() + 1e-9), np.ceil(ticks.max() - 1e-9)]) * tick
    uncovered = [knots.min(initial=np.inf) > events.min(), knots.max(initial=-np.inf) < events.max()]
    knots = np.union1d(knots, outer[uncovered])
    if len(knots) < 2:
        remedy = f"Use {Option('baseline', 'piecewise')}."
        raise InputError("The events are all at one time, too few for a spline.", remedy)
    return np.asarray(knots)


def tabulate(weight: Callable[[Array], Any], reach: float) -> Weight:
    """A user's weight as a table, which a model file can hold; within 1e-5 of its peak, jumps apart."""
    lags = np.linspace(0, reach, 65)
    while len(lags) <= MAX_LAGS:
        values = _weights_at(weight, lags)
        middles = (lags[1:] + lags[:-1]) / 2
        errors = np.abs(_weights_at(weight, middles) - (values[1:] + values[:-1]) / 2)
        to_halve = (errors > 1e-5 * values.max()) & (np.diff(lags) > 1e-7 * reach)
        if not to_halve.any():
            return Weight.parse({"lags": lags.tolist(), "values": values.tolist()}, "weight")
        lags = np.union1d(lags, middles[to_halve])
    raise InputError(f"it needs over {MAX_LAGS:,} points to draw.", "Use a smoother function.", key="weight")


def _weights_at(weight: Callable[[Array], Any], lags: Array) -> Array:
    try:
        values: Array = np.asarray(weight(lags), dtype=float) + np.zeros(len(lags))
    except (TypeError, ValueError):
        values = np.array([weight(lag) for lag in lags], dtype=float)  # It takes one number at a time.
    if not np.all(np.isfinite(values) & (values >= 0)):
        raise InputError(
            "it must be finite and not negative at every lag from 0.", "Correct it.", key="weight"
        )
    return values
