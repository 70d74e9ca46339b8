"""The findings as tables, which a scenario writes as CSV files."""

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from scenarios.planning import search_tables
from scenarios.planning.findings import Findings
from scenarios.planning.intervals import Interval, intervals
from scenarios.planning.measures import EVERYWHERE
from scenarios.planning.result import Result
from scenarios.planning.totals import Block
from scenarios.planning.what_ifs import BASE
from sim.models.wards.traffic import erlang_b, erlang_c
from sim.wards.plan import Plan

PERCENTILES = {"p05": 0.05, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p95": 0.95}
MAX_DEMAND_ROWS = 60
KEYS = ["ward", "class", "measure"]


def measures(result: Result) -> pd.DataFrame:
    """Every measure by ward and class. The class is missing for all classes together."""
    found = {key: interval for key, interval in result.intervals.items() if not key.window}
    for key, (level, low, high) in result.summary.quantiles().items():
        found[key] = Interval(level, low, high, overall_low=low, overall_high=high)
    places = {place: position for position, place in enumerate(dict.fromkeys(key[:2] for key in found))}
    rows = []
    for key in sorted(found, key=lambda key: places[key[:2]]):
        exact = None if key.group else result.exact.get((key.ward, key.measure))
        rows.append((*key[:3], *found[key], *(exact or (math.nan, None))))
    return pd.DataFrame(rows, columns=[*KEYS, *Interval._fields, "exact", "law"])


def changes(result: Result, base: Result) -> pd.DataFrame:
    """A what-if less the base case, paired."""
    rows = [(*key[:3], *change) for key, change in result.changes(base).items()]
    return pd.DataFrame(rows, columns=[*KEYS, *Interval._fields])


def periods(result: Result) -> pd.DataFrame:
    """The measures by month, and those that goals ask for by week or by night."""
    plan = result.run.plan
    rows = [
        {"ward": key.ward, "class": key.group, "measure": key.measure}
        | search_tables.window_columns(key.window, plan)
        | found._asdict()
        for key, found in result.intervals.items()
        if key.window and key.ward in plan.wards
    ]
    return pd.DataFrame(rows)


def demand(result: Result) -> pd.DataFrame:
    """What the demand on unlimited beds says of each number of beds."""
    plan = result.run.plan
    rows = []
    for w, ward in enumerate(plan.wards):
        curves = result.summary.delays(w)
        full = curves["p_demand_full"].value
        likely = np.flatnonzero((full > 0.002) & (full < 0.9))
        shown = likely[:: 1 + len(likely) // MAX_DEMAND_ROWS].tolist()
        delay = intervals([curves["p_delay"][beds] for beds in shown], lowest=0, highest=1)
        filled = intervals([curves["p_demand_full"][beds] for beds in shown], lowest=0, highest=1)
        load = result.run.demand.bed_days[w] / plan.days
        for row, beds in enumerate(shown):
            exact = [math.nan] * 3
            if result.run.demand.steady:
                exact = [erlang_b(beds, load), special.pdtrc(beds - 1, load), erlang_c(beds, load)]
            rows.append((ward, beds, *delay[row][:3], *filled[row][:3], *exact))
    simulated = [measure + end for measure in ("p_delay", "p_demand_full") for end in ("", "_low", "_high")]
    return pd.DataFrame(rows, columns=["ward", "beds", *simulated, "erlang_b", "poisson", "erlang_c"])


def _day_by_day(result: Result, block: Block, position: int, mean: str) -> dict[str, Any]:
    """The columns of a count at each midnight: the day, its date, and the count's mean and percentiles."""
    days, start = result.run.midnights(), result.run.plan.network.start
    columns: dict[str, Any] = {"day": days}
    if start:
        columns["date"] = np.datetime_as_string(np.datetime64(start) + days.astype(int))
    shares = result.midnights.table(block, range(position * len(days), (position + 1) * len(days)))[..., 0]
    at_most = np.cumsum(shares, axis=1)
    columns[mean] = shares @ np.arange(shares.shape[1])
    return columns | {name: np.argmax(at_most >= p - 1e-9, axis=1) for name, p in PERCENTILES.items()}


def daily(result: Result) -> pd.DataFrame:
    """Beds in use at midnight, over replications, where the run changes through time."""
    plan, days = result.run.plan, result.run.midnights()
    if not len(days):
        return pd.DataFrame()
    beds = np.array([unit.beds[np.searchsorted(unit.times, days, "right") - 1] for unit in plan.unit_plans])
    queues = result.midnights.table(Block.MIDNIGHT_QUEUE, range(len(plan.units)), len(days))[..., 0]
    beds, queues = np.vstack([beds, beds.sum(axis=0)]), np.vstack([queues, queues.sum(axis=0)])
    tables = []
    for u, unit in enumerate([*plan.units, EVERYWHERE]):
        table = pd.DataFrame({"ward": unit, **_day_by_day(result, Block.MIDNIGHT_OCCUPANCY, u, "occupancy")})
        table.insert(table.columns.get_loc("occupancy"), "beds", beds[u])
        tables.append(table.assign(queue=queues[u]))
    return pd.concat(tables)


def waiting_lists(result: Result) -> pd.DataFrame:
    """Each list's size at midnight, and the share of it that is within the standard."""
    tables = []
    for position, name in enumerate(result.run.plan.network.waiting_lists):
        table = pd.DataFrame({"list": name, **_day_by_day(result, Block.MIDNIGHT_LIST, position, "size")})
        within = result.midnights.row(Block.MIDNIGHT_WITHIN_STANDARD, position, len(table))[:, 0]
        tables.append(table.assign(p_within_standard=within / table["size"].where(table["size"] > 0)))
    return pd.concat(tables) if tables else pd.DataFrame()


def target_counts(result: Result) -> pd.DataFrame:
    """The mean of each count, and its variance over that mean: 1 under a Poisson law."""
    sizes = result.sums.sizes
    n = sizes.sum()
    rows = []
    for t, target in enumerate(result.run.targets):
        means, squares = (result.sums.row(Block.TARGET_SPREAD, t, 8) @ sizes / n).reshape(2, 4)
        dispersions = (squares - means**2) * n / (n - 1) / np.where(means > 0, means, np.nan)
        for i, count in enumerate(("met", "missed")):
            rows.append((target, count, means[i], dispersions[i], means[i + 2], dispersions[i + 2]))
    columns = ["target", "count", "mean", "dispersion", "unlimited_mean", "unlimited_dispersion"]
    return pd.DataFrame(rows, columns=columns)


def _stacked(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """The table of each what-if, one after another."""
    filled = {name: table for name, table in tables.items() if len(table)}
    if not filled:
        return pd.DataFrame()
    return pd.concat(filled, names=["what_if"]).reset_index(level=0).reset_index(drop=True)


def all_tables(findings: Findings) -> dict[str, pd.DataFrame]:
    """By file name, the tables that have any rows. `results` has one for each what-if, ward and measure."""
    results = findings.results
    measured = _stacked({name: measures(result) for name, result in results.items()})
    failures = [table for result in findings.all_results() for table in result.failures]
    what_ifs = {name: result for name, result in results.items() if name != BASE}
    tables = {
        "results": measured[measured["class"].isna()].drop(columns="class").reset_index(drop=True),
        "classes": measured.dropna(subset="class").drop(columns=["exact", "law"]).reset_index(drop=True),
        "changes": _stacked({name: changes(result, findings.base) for name, result in what_ifs.items()}),
        "recommendation": search_tables.recommendation(findings),
        "recommended": measures(findings.recommended) if findings.recommended else pd.DataFrame(),
        "gains": search_tables.gains(findings),
        "beds": search_tables.trade_off(findings),
        "calendar": search_tables.calendar(findings),
        "slots": search_tables.slots(findings),
        "periods": _stacked({name: periods(result) for name, result in results.items()}),
        "waiting_list": _stacked({name: waiting_lists(result) for name, result in results.items()}),
        "demand": _stacked({name: demand(result) for name, result in results.items()}),
        "daily": _stacked({name: daily(result) for name, result in results.items()}),
        "target_counts": _stacked({name: target_counts(result) for name, result in results.items()}),
        "failures": pd.concat(failures, ignore_index=True) if failures else pd.DataFrame(),
    }
    return {name: table for name, table in tables.items() if len(table)}


def dispersion_margin(result: Result) -> float:
    """About how closely, as a share, the replications give a ratio of variance to mean."""
    return 2 * math.sqrt(2 / (result.tried - 1))


def stays_and_routes(plan: Plan) -> list[tuple[int, int, float, float, dict[str, float]]]:
    """For each class and ward that it reaches: the mean and SD of its stay, and its shares by destination."""
    rows = []
    for g, w in sorted(plan.cares, key=lambda at: at[::-1]):
        law = plan.traffic.laws.get((g, w))
        destinations = plan.cares[g, w].destinations()
        if law is None:
            rows.append((g, w, math.nan, math.nan, dict.fromkeys(destinations, math.nan)))
        elif plan.traffic.visits[g, w]:
            sd = math.sqrt(max(law.mean_square - law.mean**2, 0))
            rows.append((g, w, law.mean, sd, {place: law.share(place) for place in destinations}))
    return rows


def time_at_levels(result: Result, block: Block, u: int, least: float) -> pd.Series:
    """By number of beds, the share of the time with that many in use or wanted, where it is over `least`."""
    shares = pd.Series(result.summary.plain(result.sums.row(block, u)).value)
    return shares[shares > least]
