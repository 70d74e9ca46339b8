"""Forecasts of the midnight census, by simulating a fitted hospital onward from its patients."""

import numpy as np
import pandas as pd

from estimators.network.episodes import midnight_census
from estimators.network.hospital import Hospital
from estimators.network.visits import ALL_WARDS
from scenarios.planning.backtest.scores import band
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards.ensemble import Ensemble

ALL = ALL_WARDS
DAYS_AHEAD = 28
# With one fewer than a multiple of 20 runs, two of their order statistics make an exact 90% band.
FEWEST_RUNS, RUN_STEP = 39, 20
OUTLOOK_RUNS, OUTLOOK_VISITS = 1999, 3_000_000


def affordable_runs(visits_each: float, visits: float, most: int) -> int:
    """The number of runs that make about so many visits in all."""
    runs = int(visits / max(visits_each, 1) / RUN_STEP) * RUN_STEP - 1
    return min(max(runs, FEWEST_RUNS), most)


class Forecaster:
    """One fit of a hospital, which forecasts from its last day or from any up to `days` later."""

    def __init__(self, hospital: Hospital, days: int = 0) -> None:
        self.hospital = hospital
        self.ensemble = Ensemble(hospital.network, 0, days + DAYS_AHEAD)

    def census(self, origin: int, streams: Streams, visits: float, most_runs: int) -> Array:
        """By run, midnight from the origin on, and ward of the network. It uses nothing after the origin."""
        hospital = self.hospital
        now = origin - hospital.edges.end
        inpatients = hospital.inpatients(origin)
        drifts = hospital.demand.drifts(hospital.extract.episodes, origin)
        expected = self.ensemble.expected_visits(now, now + DAYS_AHEAD) + len(inpatients.ward)
        runs = affordable_runs(expected, visits, most_runs)
        wards = len(hospital.open_wards)
        parts = []
        for batch in self.ensemble.draw(
            runs, now, now + DAYS_AHEAD, streams, drifts, inpatients, uncertain=True
        ):
            column = batch.run * wards + batch.ward
            counts = midnight_census(
                batch.start, batch.end, column, batch.runs * wards, now, now + DAYS_AHEAD
            )
            parts.append(counts.reshape(-1, batch.runs, wards).swapaxes(0, 1))
        return np.concatenate(parts)


def with_total(census: Array) -> Array:
    """A census by ward (the last axis), with that of all the wards after them."""
    return np.concatenate([census, census.sum(axis=-1, keepdims=True)], axis=-1)


def outlook(hospital: Hospital, beds: dict[str, int], streams: Streams) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The four weeks after the extract, with unlimited beds: by ward and night, and by ward over them all.

    A night has the `date` that begins at its midnight.
    `p_over_beds` is the chance that more patients need a bed than the ward has: on that night, or on any.
    """
    census = with_total(
        Forecaster(hospital).census(hospital.edges.end, streams, OUTLOOK_VISITS, OUTLOOK_RUNS)
    )
    census = census[:, 1:]
    wards = [*hospital.network.wards, ALL]
    limits = np.array([beds.get(ward, np.nan) for ward in wards], float)
    limits[-1] = limits[:-1].sum()
    over = np.where(np.isnan(limits), np.nan, census > limits)
    low, high = band(census)
    dates = [hospital.extract.date_of(hospital.edges.end + day) for day in range(1, DAYS_AHEAD + 1)]
    columns = {"mean": census.mean(axis=0), "low": low, "high": high, "p_over_beds": over.mean(axis=0)}
    index = pd.MultiIndex.from_product([wards, dates], names=["ward", "date"])
    nightly = pd.DataFrame({name: values.T.ravel() for name, values in columns.items()}, index).reset_index()
    peak_low, peak_high = band(census.max(axis=1))
    overall = {
        "ward": wards,
        "beds": limits,
        "mean": census.mean(axis=(0, 1)),
        "peak_low": peak_low,
        "peak_high": peak_high,
        "p_over_beds": over.max(axis=1).mean(axis=0),
        "nights_over_beds": over.sum(axis=1).mean(axis=0),
    }
    return nightly, pd.DataFrame(overall)
