"""A hospital's twin: the fit of an extract, its back-test, its likeness to the extract, and its outlook."""

import datetime
from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from estimators.core.fit import Fit
from estimators.network.estimator import fit_of
from estimators.network.hospital import Hospital, with_rare_labels_pooled
from estimators.network.options import NetworkOptions
from estimators.network.visits import read_visits
from scenarios.execution.runner import Runner
from scenarios.planning.backtest.forecasts import ALL, outlook
from scenarios.planning.backtest.likeness import Likeness
from scenarios.planning.backtest.origins import DAYS_FOR_BACKTEST, score_origins
from scenarios.planning.backtest.verdicts import BackTest
from sim.core.clock import Clock
from sim.core.errors import InputError, suggest
from sim.core.keys import join_key
from sim.core.streams import RngLike, as_streams
from sim.models.wards.network import Network


@dataclass(frozen=True, eq=False, repr=False)
class HospitalTwin:
    """All that `truthbed fit hospital` finds. Only `census` has a row for each person."""

    fit: Fit[Network]
    backtest: BackTest
    likeness: Likeness
    forecast: pd.DataFrame
    """By ward and night, the next four weeks' census with unlimited beds."""
    peaks: pd.DataFrame
    """By ward, the same four weeks as a whole."""
    census: pd.DataFrame
    """The patients present on day 0."""
    origin: datetime.date
    """The date from which the back-test's origins count their days."""
    days: int
    """How many days the extract covers."""


def backtest_hospital(
    visits: pd.DataFrame,
    *,
    beds: Mapping[str, int] | None = None,
    options: NetworkOptions | Mapping[str, object] | None = None,
    clock: Clock | datetime.date | str | None = None,
    rng: RngLike = 1,
    runner: Runner | None = None,
) -> HospitalTwin:
    """Fit a hospital, test it against its own past, and forecast its next four weeks.

    Args:
        visits: The table that `fit_network` takes.
        beds: Wards' beds, for the chance that the forecast passes them.
        options: `holidays` and `drift`, as for `fit_network`.
        clock: For times that are numbers, the date of day 0.
        rng: Seeds the simulations.
        runner: Is told of the progress.
    """
    chosen = NetworkOptions.parse(options or {})
    streams = as_streams(rng)
    runner = runner or Runner(streams.seed)
    runner.step("Fitting the hospital")
    extract = read_visits(visits, None if clock is None else Clock.parse(clock))
    hospital = Hospital.fit(with_rare_labels_pooled(extract), chosen)
    for ward in beds or {}:
        if ward not in hospital.network.wards:
            problem = f"'{ward}' is not a ward that is open at the end of the extract."
            raise InputError(problem, suggest(ward, hospital.network.wards), key=join_key(["beds", ward]))

    scores = score_origins(
        extract, hospital.edges, chosen, streams, lambda days: runner.steps("Back-test", days)
    )
    backtest = BackTest(scores[scores["ward"].isin([ALL, *hospital.episodes.labels.wards])])
    fit = fit_of(hospital).with_warnings(*backtest.warnings())
    if scores.empty:
        fit = fit.with_warnings(
            f"The model has had no back-test, which needs {DAYS_FOR_BACKTEST} days of stays."
        )
    runner.step("Simulating the twin")
    likeness = Likeness.of(hospital, streams.within("likeness"))
    forecast, peaks = outlook(hospital, dict(beds or {}), streams.within("outlook"))
    census = hospital.census_table()
    return HospitalTwin(fit, backtest, likeness, forecast, peaks, census, extract.origin, hospital.edges.days)
