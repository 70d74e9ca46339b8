"""The report's sections on all the wards at once: one table of them, and their months."""

from collections.abc import Iterator

import pandas as pd

from scenarios.kinds.capacity import charts
from scenarios.kinds.capacity.wording import Block, Wording, pressure, prose, served_wards, text_table
from scenarios.planning.experiment import months_of
from scenarios.planning.measures import Key, impossible
from scenarios.planning.periods import Breakdown
from scenarios.planning.result import Result
from scenarios.report.outcome import Figure, Grid

COLUMNS = (
    *("occupancy", "utilisation", "p_wait", "mean_wait", "p_turned_away", "p_overflow", "p_gave_up"),
    *("p_cancelled", "blocked_bed_days", "escalation_days", "cost"),
)
MAX_PANELS = 3
MAX_MONTHS_UNFOLDED = 13


def every_ward(words: Wording) -> Iterator[Block]:
    """One table for today and, after a search, one for the plan."""
    findings = words.findings
    yield Grid(f"Today, {words.period()}", _wards(words, findings.base))
    if findings.recommended:
        yield Grid("With the plan, on fresh random numbers", _wards(words, findings.recommended))


def _wards(words: Wording, result: Result) -> pd.DataFrame:
    plan = result.run.plan
    rows = []
    for name, unit in zip(plan.units, plan.unit_plans, strict=True):
        cannot_happen = impossible(plan.network, name) if name in plan.wards else {}
        row = {"Ward": name, "Beds": prose("planned_beds", fewest=unit.beds.min(), most=unit.beds.max())}
        for measure in COLUMNS:
            shown = result.has(name, measure) and measure not in cannot_happen
            if measure == "blocked_bed_days":
                shown = result.interval(name, measure).estimate > 0
            row[words.label(measure)] = words.estimate(result, name, measure) if shown else ""
        rows.append(row | {"State": result.unsettled.get(name, "")})
    return text_table(rows)


def by_month(words: Wording) -> Iterator[Block]:
    """How full each ward is in each month, where that changes."""
    findings, base = words.findings, words.findings.base
    months = Breakdown("occupancy", months_of(base.run.plan)).windows
    if not (months and base.run.changes_through_time):
        return
    results = {"Today": base}
    if findings.recommended:
        results["With the plan"] = findings.recommended
    else:
        results |= list(findings.results.items())[1:4]
    panels = []
    rows = {window: {"Month": words.window(window, "month")} for window in months}
    for ward in served_wards(base)[:MAX_PANELS]:
        measure = pressure(base, ward)
        curves = {
            name: {window: result.intervals.get(Key(ward, None, measure, window)) for window in months}
            for name, result in results.items()
        }
        panels.append(charts.by_month(words, ward, measure, base.run.plan, curves))
        for window, row in rows.items():
            for shown in dict.fromkeys(["occupancy", measure]):
                found = base.intervals.get(Key(ward, None, shown, window))
                row[f"{ward}: {words.label(shown).lower()}"] = (
                    words.value(found.estimate, shown) if found else ""
                )
    yield Figure(prose("months_caption"), panels)
    folded = len(months) > MAX_MONTHS_UNFOLDED
    yield Grid("Each month, today", text_table(list(rows.values())), folded=folded)
