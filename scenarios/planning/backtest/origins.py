"""The back-test: from many past midnights, fit on what was known, forecast, and score the forecast."""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd

from estimators.core.tables import TableError
from estimators.network.edges import Edges, close_stale, open_days, stale_after
from estimators.network.hospital import Hospital
from estimators.network.options import NetworkOptions
from estimators.network.visits import Extract
from scenarios.planning.backtest.forecasts import ALL, Forecaster, with_total
from scenarios.planning.backtest.plain import PLAIN, plain_samples
from scenarios.planning.backtest.scores import band, crps
from sim.core.disclosure import min_cell
from sim.core.spec import Array
from sim.core.streams import Streams

HORIZONS = (1, 7, 14, 28)
MODEL = "model"
SHORTEST_HISTORY, AMPLE_HISTORY = 56, 365
FEWEST_ORIGINS, MOST_ORIGINS = 8, 100
DAYS_FOR_BACKTEST = SHORTEST_HISTORY + FEWEST_ORIGINS
# The arrivals are refitted when the history has grown by the first factor, and the wards by the second.
REFIT_DEMAND, REFIT_CARE = 1.2, 1.4
# A small extract is quick to fit, and learns most from each new week.
SMALL_EXTRACT, REFIT_SMALL = 10_000, 1.1
VISITS_PER_ORIGIN, MOST_RUNS = 120_000, 199
# The plain forecasts take no errors from the first week, in which an extract may still be filling.
FILLING = 7
COLUMNS = ["origin", "ward", "horizon", "forecast", "mean", "low", "high", "observed", "crps"]


def choose_origins(edges: Edges) -> list[int]:
    """Evenly spaced midnights on every weekday, from a third of the way through most wards' days."""
    if edges.days < DAYS_FOR_BACKTEST:
        return []
    usual_days = int(np.median(edges.closes)) - edges.first
    first = edges.first + min(max(usual_days // 3, SHORTEST_HISTORY), AMPLE_HISTORY)
    step = math.ceil((edges.end - first) / MOST_ORIGINS)
    return list(range(first, edges.end, step + 1 if step % 7 == 0 else step))


def forecasts_from(
    extract: Extract, options: NetworkOptions, origins: Iterable[int], last: int, streams: Streams
) -> Iterator[tuple[int, Hospital, Array]]:
    """Each origin, the fit in force, and its forecast by run, night and ward. `last` is the last origin."""
    forecaster: Forecaster | None = None
    for origin in origins:
        if forecaster is None or _is_due(forecaster.hospital, origin):
            care = forecaster.hospital.care if forecaster else None
            if care and (
                len(care.stays) < SMALL_EXTRACT or origin - care.edges.first > REFIT_CARE * care.edges.days
            ):
                care = None
            try:
                # These fits are never passed on, so each ward of the extract is a ward of theirs.
                with min_cell(1):
                    hospital = Hospital.fit(extract, options, origin, care)
                    forecaster = Forecaster(hospital, last - origin)
            except TableError:
                # Too little had happened by then for any fit.
                continue
        own = streams.within("origin", str(extract.date_of(origin)))
        yield origin, forecaster.hospital, forecaster.census(origin, own, VISITS_PER_ORIGIN, MOST_RUNS)


def _is_due(hospital: Hospital, origin: int) -> bool:
    """Whether to refit: the history has grown, or a ward has opened or closed."""
    edges = hospital.edges
    growth = REFIT_SMALL if len(hospital.episodes) < SMALL_EXTRACT else REFIT_DEMAND
    if origin - edges.first > growth * edges.days:
        return True
    is_open = open_days(hospital.extract.episodes, edges.first, origin)
    return not np.array_equal(is_open[:, -1], edges.open_at_end)


def score_origins(
    extract: Extract,
    edges: Edges,
    options: NetworkOptions,
    streams: Streams,
    track: Callable[[list[int]], Iterable[int]] = iter,
) -> pd.DataFrame:
    """A row for each origin, ward, horizon and forecast. `edges` are those of the whole extract.

    A forecast is scored only for the wards that stayed open until its night, and `(all)` is of those.
    """
    origins = choose_origins(edges)
    episodes = close_stale(extract.episodes, edges.followed, stale_after(extract.episodes, edges.followed))
    census = episodes.census(edges.first, edges.end)
    is_open = open_days(episodes, edges.first, edges.end)
    names = np.array([*extract.episodes.labels.wards, ALL])
    parts = []
    for origin, hospital, simulated in forecasts_from(extract, options, track(origins), edges.end, streams):
        today = origin - edges.first
        past = census[FILLING : today + 1]
        for horizon in HORIZONS:
            scored = is_open[hospital.open_wards, today : today + horizon].sum(axis=1) == horizon
            if not scored.any():
                continue
            wards = hospital.open_wards[scored]
            samples = {MODEL: with_total(simulated[:, horizon, scored])}
            samples |= {
                name: plain_samples(rule, with_total(past[:, wards]), horizon) for name, rule in PLAIN.items()
            }
            observed = with_total(census[today + horizon, wards])
            for name, sample in samples.items():
                values = (sample.mean(axis=0), *band(sample), observed, crps(sample, observed))
                parts.append(np.broadcast_arrays(origin, names[[*wards, -1]], horizon, name, *values))
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=False)), columns=COLUMNS)
