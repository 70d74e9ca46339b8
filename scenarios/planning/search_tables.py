"""The searches for beds and slots, as tables."""

import datetime
import math
from typing import Any

import pandas as pd

from scenarios.planning.advice import GoalAdvice, GoalReading, WardAdvice
from scenarios.planning.estimates import Estimate
from scenarios.planning.findings import Findings, worst_key
from scenarios.planning.intervals import Interval, intervals
from scenarios.planning.measures import DayWindow, Key
from scenarios.planning.result import Result
from scenarios.planning.summary import PRECISE
from scenarios.planning.totals import Count
from scenarios.planning.trials import TOTAL_COST
from scenarios.planning.what_ifs import BASE
from sim.models.wards.beds import bed_number
from sim.wards.plan import Plan

GAINS = (
    *(Count.turned_away, Count.waited, Count.cancelled, Count.overflowed, Count.gave_up),
    *(Count.waiting_days, Count.blocked_days),
)


def window_columns(window: DayWindow | None, plan: Plan) -> dict[str, Any]:
    """`from` and `until`, as dates if the run has any. `until` is the first day not included."""
    since, until, _ = window or DayWindow(0, plan.days)
    start = plan.network.start
    if start is None:
        return {"from": since, "until": until}
    return {"from": str(start + datetime.timedelta(since)), "until": str(start + datetime.timedelta(until))}


def as_given(result: Result, ward: str, advice: GoalAdvice) -> Interval:
    """A goal's figure with the beds that the scenario gives."""
    key = worst_key(result, ward, advice.goal)
    return result.intervals[key] if key else Interval()


def one_fewer(ward: WardAdvice, advice: GoalAdvice) -> GoalReading | None:
    """A goal's figure with one bed fewer than planned, if the ward can have so few."""
    return advice.curve.get(ward.beds - 1) if ward.beds else None


def beds_in_all(findings: Findings, what_if: str) -> tuple[float, int]:
    """Of the wards for which beds were found: those that the what-if gives, and those of its plan."""
    given = findings.results[what_if].run.plan.network.wards
    found = {
        name: ward.beds for name, ward in findings.searches[what_if].wards.items() if ward.beds is not None
    }
    return sum(bed_number(given[name].beds) for name in found), sum(found.values())


def gains(findings: Findings) -> pd.DataFrame:
    """Totals over all wards, today and with the plan. None if today's beds are not given."""
    if findings.recommended is None or (findings.searches and beds_in_all(findings, BASE)[0] == math.inf):
        return pd.DataFrame()
    today, planned = _totals(findings.base), _totals(findings.recommended)
    rows = []
    for total in today:
        if today[total].value or planned[total].value:
            (change,) = intervals([planned[total] - today[total]])
            rows.append((total, today[total].value, planned[total].value, *change[:3]))
    return pd.DataFrame(rows, columns=["total", "today", "planned", "change", "low", "high"])


def _totals(result: Result) -> dict[str, Estimate]:
    summary = result.summary
    totals = {"cost": result.estimates[TOTAL_COST]} if TOTAL_COST in result.estimates else {}
    lists = [result.estimates[Key(name, None, "list_size")] for name in result.run.plan.network.waiting_lists]
    if lists:
        totals["list_size"] = sum(lists[1:], lists[0])
    for count in GAINS:
        by_unit = [
            mean(batches)
            for mean, batches in zip(summary.averagers, summary.counts[count].sum(axis=1), strict=True)
        ]
        total = sum(by_unit[1:], by_unit[0])
        plain = summary.plain(summary.counts[count].sum(axis=(0, 1)))
        # Control variates suit a total only where it is large beside its error.
        totals[count.name] = total if plain.se < PRECISE * plain.value else plain
    return totals


def recommendation(findings: Findings) -> pd.DataFrame:
    """A row for each what-if, searched ward and goal."""
    rows = []
    for what_if, search in findings.searches.items():
        given = findings.results[what_if]
        for ward in search.wards.values():
            for advice in ward.goals:
                fewer = one_fewer(ward, advice)
                rows.append(
                    {
                        "what_if": what_if,
                        "ward": ward.ward,
                        "beds_given": bed_number(given.run.plan.network.wards[ward.ward].beds),
                        "beds": ward.beds,
                        "fewest": ward.fewest,
                        "most": ward.most,
                        "measure": advice.goal.measured,
                        "class": advice.goal.group,
                        "goal": advice.goal.threshold,
                        **window_columns(advice.planned.key.window, given.run.plan),
                        "as_given": as_given(given, ward.ward, advice).estimate,
                        "estimate": advice.planned.interval.estimate,
                        "low": advice.planned.interval.overall_low,
                        "high": advice.planned.interval.overall_high,
                        "fresh": advice.fresh.estimate,
                        "one_bed_fewer": fewer.interval.estimate if fewer else math.nan,
                        "meets_goal": advice.planned.met,
                    }
                )
    return pd.DataFrame(rows)


def _curve_row(ward: str, reading: GoalReading) -> dict[str, Any]:
    result, key = reading.result, reading.key
    exact = result.exact.get((ward, key.measure)) if result and not (key.group or key.window) else None
    return {
        "ward": ward,
        "beds": reading.beds,
        "measure": key.measure,
        **reading.interval._asdict(),
        "exact": exact.value if exact else math.nan,
        "meets_goal": reading.met,
        "occupancy": result.interval(ward, "occupancy").estimate if result else math.nan,
        "cost": result.interval(ward, "cost").estimate if result else math.nan,
    }


def trade_off(findings: Findings) -> pd.DataFrame:
    """Each goal's figure at some numbers of beds in its ward, with the other wards as planned."""
    rows = []
    for what_if, search in findings.searches.items():
        for name, ward in search.wards.items():
            readings = [reading for advice in ward.goals for reading in advice.curve.values()]
            rows += [{"what_if": what_if, **_curve_row(name, reading)} for reading in readings]
    return pd.DataFrame(rows)


def calendar(findings: Findings) -> pd.DataFrame:
    """The beds of each month or week, for the wards whose goal asks for a calendar."""
    rows = []
    for what_if, search in findings.searches.items():
        plan = findings.results[what_if].run.plan
        for name, ward in search.wards.items():
            for window, beds in ward.calendar.items():
                rows.append({"what_if": what_if, "ward": name, **window_columns(window, plan), "beds": beds})
    return pd.DataFrame(rows)


def slots(findings: Findings) -> pd.DataFrame:
    """The share within the standard on the goal's day, at each number of slots that a search tried."""
    rows = [
        {
            "what_if": search.what_if,
            "list": search.name,
            "slots": number,
            **search.standard(result)._asdict(),
            "cancellations": result.interval(search.name, "cancellations").estimate,
            "list_size": result.interval(search.name, "list_size").estimate,
        }
        for search in findings.slot_searches
        for number, result in search.curve.items()
    ]
    return pd.DataFrame(rows)
