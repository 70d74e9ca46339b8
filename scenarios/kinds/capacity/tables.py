"""The CSV files of a capacity scenario."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from scenarios.kinds.capacity.experiment import Interval, Result
from scenarios.kinds.capacity.findings import Findings
from scenarios.kinds.capacity.questions import BASE
from scenarios.kinds.capacity.tally import Block
from scenarios.kinds.capacity.theory import demand_of
from sim.models.wards.traffic import erlang_b, erlang_c

FAN = (0.05, 0.25, 0.5, 0.75, 0.95)
MAX_DEMAND_ROWS = 60


def measures(findings: Findings) -> pd.DataFrame:
    """Every measure by what-if, ward and class. The class is missing for all classes together."""
    rows = []
    for name, result in findings.results.items():
        intervals = {key: result.interval(key) for key in result.estimates}
        intervals |= {
            key: Interval(*ends)._replace(overall_low=ends[1], overall_high=ends[2])
            for key, ends in result.summary.quantiles().items()
        }
        places = list(dict.fromkeys(key[:2] for key in intervals))
        for ward, group, measure in sorted(intervals, key=lambda key: places.index(key[:2])):
            exact = None if group else result.exact.get((ward, measure))
            rows.append(
                (name, ward, group, measure, *intervals[ward, group, measure], *(exact or (math.nan, None)))
            )
    return pd.DataFrame(
        rows, columns=["what_if", "ward", "class", "measure", *Interval._fields, "exact", "law"]
    )


def changes(findings: Findings) -> pd.DataFrame:
    """Each what-if less the base case, paired."""
    rows = [
        (name, *key, *result.change(findings.base, key))
        for name, result in findings.results.items()
        for key in result.estimates
        if name != BASE and key in findings.base.estimates
    ]
    return pd.DataFrame(rows, columns=["what_if", "ward", "class", "measure", *Interval._fields])


def trade_off(findings: Findings) -> pd.DataFrame:
    """The goal's measure at each number of beds that a search tried."""
    rows = []
    for search in findings.searches:
        for beds, result in search.curve.items():
            found, ward = search.at(beds), search.ward
            meets = ward not in result.unsettled and search.goal.met_by(found.estimate)
            others = (result.interval((ward, None, measure)).estimate for measure in ("occupancy", "cost"))
            exact = None if search.goal.group else result.exact.get((ward, search.goal.measure))
            figures = (*found, exact.value if exact else math.nan, meets, *others)
            rows.append((search.what_if, ward, beds, search.goal.measure, *figures))
    columns = [
        "what_if",
        "ward",
        "beds",
        "measure",
        *Interval._fields,
        "exact",
        "meets_goal",
        "occupancy",
        "cost",
    ]
    return pd.DataFrame(rows, columns=columns)


def _demand_rows(result: Result, w: int) -> Iterator[tuple[Any, ...]]:
    plan = result.run.plan
    curves, load = result.summary.delays(w), demand_of(plan, w)
    likely = np.flatnonzero((curves["p_demand_full"].value > 0.002) & (curves["p_demand_full"].value < 0.9))
    for beds in likely[:: 1 + len(likely) // MAX_DEMAND_ROWS].tolist():
        exact = [erlang_b(beds, load), special.pdtrc(beds - 1, load), erlang_c(beds, load)]
        ends = (end for curve in curves.values() for end in Interval.of(curve[beds], np.empty(0), 0, 1)[:3])
        yield plan.wards[w], beds, *ends, *(exact if result.run.steady else [math.nan] * 3)


def demand(findings: Findings) -> pd.DataFrame:
    """What the demand on unlimited beds says of each number of beds."""
    rows = [
        (name, *row)
        for name, result in findings.results.items()
        for w in range(len(result.run.plan.wards))
        for row in _demand_rows(result, w)
    ]
    simulated = [
        f"{measure}{end}" for measure in ("p_delay", "p_demand_full") for end in ("", "_low", "_high")
    ]
    return pd.DataFrame(
        rows, columns=["what_if", "ward", "beds", *simulated, "erlang_b", "poisson", "erlang_c"]
    )


def daily(findings: Findings) -> pd.DataFrame:
    """Beds in use at midnight, over replications, where the run changes through time."""
    rows = []
    for name, result in findings.results.items():
        plan, days = result.run.plan, result.run.snapshots()
        for u, unit in enumerate(plan.units):
            bays = [bay for bay in plan.bays if bay.unit == u]
            beds = np.sum([bay.beds[np.searchsorted(bay.times, days, "right") - 1] for bay in bays], axis=0)
            queue = result.snapshots.row(Block.QUEUE, u, len(days))[:, 0]
            for i, day in enumerate(days):
                shares = result.snapshots.row(Block.SNAPSHOT, u * len(days) + i)[:, 0]
                fan = np.searchsorted(np.cumsum(shares), np.subtract(FAN, 1e-9))
                rows.append((name, unit, day, beds[i], shares @ np.arange(len(shares)), *fan, queue[i]))
    percentiles = [f"p{100 * p:02.0f}" for p in FAN]
    return pd.DataFrame(rows, columns=["what_if", "ward", "day", "beds", "occupancy", *percentiles, "queue"])


def target_counts(findings: Findings) -> pd.DataFrame:
    """The mean of each count, and its variance over that mean: 1 under a Poisson law."""
    rows = []
    for name, result in findings.results.items():
        sizes = result.sums.sizes
        for t, target in enumerate(result.run.targets):
            means, squares = (result.sums.row(Block.SPREAD, t, 8) @ sizes / sizes.sum()).reshape(2, 4)
            ratios = (
                (squares - means**2) * sizes.sum() / (sizes.sum() - 1) / np.where(means > 0, means, np.nan)
            )
            rows += [
                (name, target, count, means[i], ratios[i], means[i + 2], ratios[i + 2])
                for i, count in enumerate(("met", "missed"))
            ]
    columns = ["what_if", "target", "count", "mean", "dispersion", "unlimited_mean", "unlimited_dispersion"]
    return pd.DataFrame(rows, columns=columns)


def all_tables(findings: Findings) -> dict[str, pd.DataFrame]:
    """By file name. `results` has one row for each what-if, ward and measure."""
    table, failures = (
        measures(findings),
        [f for r in findings.experiment.results.values() for f in r.failures],
    )
    return {
        "results": table[table["class"].isna()].drop(columns="class").reset_index(drop=True),
        "classes": table.dropna(subset="class").drop(columns=["exact", "law"]).reset_index(drop=True),
        "changes": changes(findings),
        "beds": trade_off(findings),
        "demand": demand(findings),
        "daily": daily(findings),
        "target_counts": target_counts(findings),
        "failures": pd.concat(failures, ignore_index=True) if failures else pd.DataFrame(),
    }
