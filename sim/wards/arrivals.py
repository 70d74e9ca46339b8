"""Draws who arrives and when, from a class's rate or from a table."""

import enum
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from sim.core.errors import InputError, suggest
from sim.core.keys import join_key
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.core.terms import columns_of
from sim.wards.daily_arrivals import DailyArrivals
from sim.wards.plan import Plan, refuse_large


class AtStart(enum.IntEnum):
    """Where somebody is when the run starts."""

    IN_BED = 0
    WAITING = 1
    TO_COME = 2


class Intake(NamedTuple):
    """People of one class, with random streams of their own."""

    group: int
    streams: Streams
    arrived: Array
    status: Array
    """Each person's `AtStart`."""
    given: pd.DataFrame | None = None
    """Their rows, if they come from a table."""
    ward: Array | None = None
    """Their first wards, if those are not to be drawn."""
    los: Array | None = None
    """Their first stays, with NaN for those that are to be drawn."""
    previous: Array | None = None
    """The wards that they were in before, with -1 for none."""


def arrival_times(plan: Plan, g: int, streams: Streams) -> Array:
    """The arrivals of class `g`: a unit Poisson process, taken through the inverse of the expected count."""
    intensity = plan.intensities[g]
    size = plan.network.arrivals[plan.classes[g]].group_size
    rng = streams("arrivals")
    total = intensity.totals[-1]
    points = np.zeros(1)
    while points[-1] < total:
        gaps = rng.standard_exponential(int(total / size + 5 * (total / size) ** 0.5) + 5)
        points = np.append(points, points[-1] + size * np.cumsum(gaps))
    times = intensity.times(points[1 : np.searchsorted(points, total)])
    if size == 1:
        return times
    return np.repeat(times, streams("groups").geometric(1 / size, len(times)))


def days_column(
    table: pd.DataFrame, column: str, key: str, *, lowest: float = 0, empty: bool = False
) -> Array:
    """A `column` of the table given under `key`, as days from `lowest` up. With `empty`, cells may be NaN."""
    if column not in table:
        raise InputError(f"there is no column '{column}'.", suggest(column, table), key=key)
    values = pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)
    bad = ~(np.isfinite(values) & (values >= lowest))
    if empty:
        bad &= table[column].notna().to_numpy()
    if bad.any() or table[column].dtype.kind in "mM":
        row = int(bad.argmax())
        problem = f"in row {table.index[row]}, '{column}' is {table[column].iloc[row]}."
        raise InputError(problem, "Give a number of days.", key=key)
    return np.asarray(values)


def _from_table(plan: Plan, g: int, table: pd.DataFrame, streams: Streams) -> Intake:
    key = join_key(["arrivals", plan.classes[g]])
    times = days_column(table, "time", key, lowest=-np.inf)
    order = np.argsort(times, kind="stable")
    order = order[(times[order] >= -plan.warm_up) & (times[order] < plan.days)]
    los = days_column(table, "los", key, empty=True)[order] if "los" in table else None
    return Intake(g, streams, times[order], np.full(len(order), AtStart.TO_COME), table.iloc[order], los=los)


def _from_rate(plan: Plan, g: int, streams: Streams, daily: DailyArrivals | None) -> Intake:
    arrivals = plan.network.arrivals[plan.classes[g]]
    if arrivals.rate is None:
        key = join_key(["arrivals", plan.classes[g], "rate"])
        raise InputError("this key is missing.", "Add it, or give a table of arrivals.", key=key)
    if daily and arrivals.is_daily():
        times = np.sort(daily.draw(g, streams)[1])
    else:
        times = arrival_times(plan, g, streams)
    return Intake(g, streams, times, np.full(len(times), AtStart.TO_COME))


def draw_arrivals(plan: Plan, streams: Streams, tables: Mapping[str, pd.DataFrame]) -> list[Intake]:
    """Each class's arrivals during the run: from its entry in `tables`, or else from its rate."""
    for name in tables:
        if name not in plan.classes:
            raise InputError(f"'{name}' is not a class.", suggest(name, plan.classes), key="arrivals")
    daily = None
    if any(arrivals.is_daily() for arrivals in plan.network.arrivals.values()):
        daily = DailyArrivals(plan, streams, -plan.warm_up, plan.days)
    intakes = []
    for g, name in enumerate(plan.classes):
        own = streams.within("class", name)
        intakes.append(
            _from_table(plan, g, tables[name], own) if name in tables else _from_rate(plan, g, own, daily)
        )
    visits_each = np.maximum(plan.traffic.visits.sum(axis=1), 1)
    refuse_large(sum(len(intake.arrived) * visits_each[intake.group] for intake in intakes))
    return intakes


def draw_covariates(plan: Plan, intake: Intake) -> pd.DataFrame | None:
    """The covariates that an intake's table gives, and the rest from its class's case mix; or None."""
    population = plan.populations[intake.group]
    models = plan.stays.models(intake.group)
    if not (models or population.covariates):
        return None
    table = population.draw(len(intake.arrived), intake.streams("covariates"))
    if intake.given is not None:
        needed = columns_of(term for model in models for term in model.terms())
        for name in dict.fromkeys([*population.covariates, *needed]):
            if name in intake.given:
                table[name] = intake.given[name].to_numpy()
    return table
