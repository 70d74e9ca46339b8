"""How like the extract its twin is, when the twin is run over the same days with nothing but its model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from estimators.network.episodes import midnight_census
from estimators.network.hospital import Hospital
from scenarios.planning.backtest.forecasts import ALL, affordable_runs, with_total
from scenarios.planning.backtest.scores import band
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards.ensemble import Ensemble

VISITS, MOST_RUNS = 3_000_000, 199
LONGEST = 3 * 365 + 1
SHORTEST_WARM_UP, LONGEST_WARM_UP = 60, 730
MEASURES = ("mean", "sd", "p95", "weekly_swing")


@dataclass(frozen=True)
class Likeness:
    """Each table has `observed`, the twin's mean `estimate`, and the `low` and `high` of 90% of its runs."""

    measures: pd.DataFrame
    """By `ward` and `measure` of the midnight census."""
    nightly: pd.DataFrame
    """The census by `ward` and the `date` that begins at that midnight."""
    weekly: pd.DataFrame
    """The whole hospital's mean census by `weekday`, from Monday."""
    hourly: pd.DataFrame
    """By `event` and `hour`, the admissions and discharges a day; empty if the extract has no times."""

    @classmethod
    def of(cls, hospital: Hospital, streams: Streams) -> Self:
        """Over the days on which the hospital had its present wards, up to the last three years."""
        end, episodes = hospital.edges.end, hospital.episodes
        first = _first_midnight(hospital)
        wards = [*hospital.network.wards, ALL]
        observed = with_total(episodes.census(first, end)[:, hospital.open_wards])
        simulated, simulated_hours = _simulate(hospital, first - end, streams)
        dates = [hospital.extract.date_of(midnight) for midnight in range(first, end + 1)]
        weekday = np.array([date.weekday() for date in dates])

        in_network = hospital.edges.open_at_end[episodes.ward]
        discharged = in_network & episodes.ends_spell & ~episodes.guessed
        events = (episodes.start[in_network & episodes.admitted], episodes.end[discharged])
        hours = np.array(
            [_by_hour(times - end, np.zeros(len(times), int), 1, first - end)[0] for times in events]
        )
        hourly = _compared(hours, simulated_hours, event=["admissions", "discharges"], hour=range(24))
        return cls(
            _compared(
                _measures(observed, weekday), _measures(simulated, weekday), measure=MEASURES, ward=wards
            ),
            _compared(observed, simulated, date=dates, ward=wards),
            _compared(
                _by_weekday(observed, weekday)[:, -1],
                _by_weekday(simulated, weekday)[..., -1],
                weekday=np.unique(weekday),
            ),
            hourly if episodes.timed else hourly[:0],
        )


def _first_midnight(hospital: Hospital) -> int:
    edges = hospital.edges
    steps = [edges.end + day for stream in hospital.demand.streams for day in stream.mean.steps]
    return int(max(edges.settled, edges.end - LONGEST, *edges.opens[hospital.open_wards], *steps))


def _simulate(hospital: Hospital, first: int, streams: Streams) -> tuple[Array, Array]:
    """The census by run, midnight and ward; and by run, the admissions and discharges a day in each hour."""
    warm_up = int(
        np.clip(3 * np.quantile(hospital.care.stays.length, 0.995), SHORTEST_WARM_UP, LONGEST_WARM_UP)
    )
    ensemble = Ensemble(hospital.network, first - warm_up, 1)
    runs = affordable_runs(ensemble.expected_visits(first - warm_up, 0), VISITS, MOST_RUNS)
    drifts = {
        name: drift.replace(now=None, now_variance=0) for name, drift in hospital.network.drifts.items()
    }
    wards = len(hospital.open_wards)
    census, hours = [], []
    for batch in ensemble.draw(runs, first - warm_up, 0, streams, drifts):
        counts = midnight_census(
            batch.start, batch.end, batch.run * wards + batch.ward, batch.runs * wards, first, 0
        )
        census.append(counts.reshape(-1, batch.runs, wards).swapaxes(0, 1).astype(np.int32))
        events = ((batch.start, batch.admitted), (batch.end, batch.discharged))
        hours.append(
            np.stack([_by_hour(times[own], batch.run[own], batch.runs, first) for times, own in events], 1)
        )
    return with_total(np.concatenate(census)), np.concatenate(hours)


def _by_hour(times: Array, run: Array, runs: int, first: int) -> Array:
    """By run, the events a day in each hour, from day `first` up to day 0."""
    inside = (first <= times) & (times < 0)
    hour = np.floor(times[inside] * 24 + 1e-6).astype(np.intp) % 24
    return np.asarray(
        np.bincount(run[inside] * 24 + hour, minlength=24 * runs).reshape(runs, 24) / max(-first, 1)
    )


def _by_weekday(census: Array, weekday: Array) -> Array:
    return np.stack([census[..., weekday == day, :].mean(axis=-2) for day in np.unique(weekday)], axis=-2)


def _measures(census: Array, weekday: Array) -> Array:
    """`MEASURES` in place of the axis of nights, which is the last but one."""
    swing = np.ptp(_by_weekday(census, weekday), axis=-2)
    return np.stack(
        [census.mean(axis=-2), census.std(axis=-2), np.quantile(census, 0.95, axis=-2), swing], axis=-2
    )


def _compared(observed: Array, simulated: Array, **axes: Any) -> pd.DataFrame:
    low, high = band(simulated)
    columns = {"observed": observed, "estimate": simulated.mean(axis=0), "low": low, "high": high}
    index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index).reset_index()
