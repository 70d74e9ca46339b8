"""The report's sections on the beds and slots that are needed."""

import math
from collections.abc import Iterator

import pandas as pd

from scenarios.kinds.capacity import charts
from scenarios.kinds.capacity.wording import Block, Wording, prose, rows_of, text_table
from scenarios.planning.advice import GoalAdvice, WardAdvice
from scenarios.planning.search import Search
from scenarios.planning.search_tables import as_given, beds_in_all, gains, one_fewer
from scenarios.planning.what_ifs import BASE
from scenarios.report.outcome import Figure, Grid

MAX_CALENDARS_DRAWN = 4


def recommendation(words: Wording) -> Iterator[Block]:
    """The beds by ward, what they cost and gain, and any calendar."""
    findings = words.findings
    if findings.searches:
        search = findings.searches[BASE]
        yield Grid("Beds by ward", _beds_by_ward(words, search))
        yield from _calendars(words, search)
        yield Grid("The goals", _goals(words, search))
        timed = any(goal.every for _, goal in findings.questions.goals())
        yield prose("about_the_plan", timed=timed, replications=findings.experiment.replications)
    if findings.slot_searches:
        yield Grid("Theatre slots a week", _slots(words))
    rows = [
        {
            " ": prose("total_label", total=row.total),
            "Today": words.total(row.today, row.total),
            "With the plan": words.total(row.planned, row.total),
            "Change": words.total(row.change, row.total, "+"),
            "95% interval": " to ".join(words.total(end, row.total, "+") for end in (row.low, row.high)),
        }
        for row in gains(findings).itertuples()
    ]
    if rows:
        yield Grid(f"What it costs and gains, {words.period()}", text_table(rows))


def _beds_by_ward(words: Wording, search: Search) -> pd.DataFrame:
    findings = words.findings
    rows = []
    for name, ward in search.wards.items():
        today = findings.questions.wards[name].beds
        row = {"Ward": name, "Today": str(today), "Recommended": prose("beds_cell", ward=ward)}
        if isinstance(today, int) and ward.beds is not None:
            row["Change"] = f"{ward.beds - today:+,}"
        row["The uncertainty allows"] = (
            prose("beds_range", ward=ward) if findings.questions.bed_search.total is None else ""
        )
        if findings.peak_search:
            row["To hold in every month"] = prose("beds_cell", ward=findings.peak_search.wards[name])
        for what_if, other in findings.searches.items():
            if what_if != BASE:
                row[f"With '{what_if}'"] = prose("beds_cell", ward=other.wards[name])
        rows.append(row)
    if len(rows) > 1:
        today_in_all, planned = beds_in_all(findings, BASE)
        total = {"Ward": "In all", "Recommended": f"{planned:,}"}
        if today_in_all < math.inf:
            total |= {"Today": f"{today_in_all:,.0f}", "Change": f"{planned - today_in_all:+,.0f}"}
        for what_if in list(findings.searches)[1:]:
            total[f"With '{what_if}'"] = f"{beds_in_all(findings, what_if)[1]:,}"
        rows.append(total)
    return text_table(rows)


def _slots(words: Wording) -> pd.DataFrame:
    rows = []
    for search in words.findings.slot_searches:
        given = words.findings.results[search.what_if]
        shares = {
            "Standard as given": search.standard(given).estimate,
            "With those slots": search.share(),
            "On fresh numbers": search.standard(search.confirmation).estimate
            if search.confirmation
            else math.nan,
            "With one fewer": search.share(fewer=1),
        }
        row = {
            "List": search.name,
            "What if": "as today" if search.what_if == BASE else search.what_if,
            "Given": f"{given.run.plan.network.waiting_lists[search.name].slots:,g}",
            "Needed": "none will do" if search.slots is None else f"{search.slots:,}",
        }
        rows.append(row | {title: words.value(share, "p_within_standard") for title, share in shares.items()})
    return text_table(rows)


def _goals(words: Wording, search: Search) -> pd.DataFrame:
    return text_table([_goal(words, ward, advice) for ward in search.wards.values() for advice in ward.goals])


def _goal(words: Wording, ward: WardAdvice, advice: GoalAdvice) -> dict[str, str]:
    measure, planned, fewer = advice.goal.measured, advice.planned, one_fewer(ward, advice)
    base = words.findings.base
    today = words.value(as_given(base, ward.ward, advice).estimate, measure)
    return {
        "Ward": ward.ward,
        "Goal": words.goal(advice.goal),
        "Today": "overloaded" if base.unsettled.get(ward.ward) == "overloaded" else today,
        "With the plan": words.stated(planned.interval, measure) if ward.beds is not None else "",
        "Hardest in": words.window(planned.key.window, advice.goal.every) if advice.goal.every else "",
        "On fresh numbers": words.value(advice.fresh.estimate, measure) if ward.beds is not None else "",
        "With one bed fewer": words.reading(fewer) if fewer else "",
        "Met": "yes" if planned.met else "no",
    }


def _calendars(words: Wording, search: Search) -> Iterator[Block]:
    wards = [ward for ward in search.wards.values() if ward.calendar]
    if not wards:
        return
    rows: dict[str, dict[str, str]] = {}
    for ward in wards:
        every = next(advice.goal.every for advice in ward.goals if advice.goal.calendar)
        for window, beds in ward.calendar.items():
            when = words.window(window, every)
            rows.setdefault(when, {" ": when})[ward.ward] = f"{beds:,}"
    plan = words.findings.base.run.plan
    panels = [charts.calendar(ward.ward, plan, ward.calendar) for ward in wards[:MAX_CALENDARS_DRAWN]]
    yield Figure("The calendar of beds.", panels)
    yield Grid("Beds to open", text_table(list(rows.values())), folded=len(rows) > 26)


def trade_offs(words: Wording, tried: pd.DataFrame) -> Iterator[Block]:
    """For a search of one ward, each goal's figure at the numbers of beds round the answer."""
    searches = words.findings.searches
    if not searches or len(searches[BASE].wards) > 1:
        return
    (ward,) = searches[BASE].wards.values()
    if ward.beds is None or ward.calendar:
        return
    curves = rows_of(tried, what_if=BASE)
    for position, advice in enumerate(ward.goals):
        curve = curves[position * len(advice.curve) :][: len(advice.curve)]
        yield Figure(
            prose("trade_off_caption"), [charts.trade_off(words, ward.ward, advice.goal, ward.beds, curve)]
        )
        rows = [
            {
                "Beds": row.beds,
                words.label(row.measure): words.reading(advice.curve[row.beds]),
                **words.interval_columns(row),
                "Exact": words.value(row.exact, row.measure) if row.exact >= 0 else "",
                "Beds in use": words.value(row.occupancy, "occupancy") if row.occupancy >= 0 else "",
                "Cost": words.value(row.cost, "cost") if row.cost >= 0 else "",
                "Meets the goal": row.meets_goal,
            }
            for row in curve.itertuples()
        ]
        yield Grid(f"{ward.ward}: {words.goal(advice.goal)}", text_table(rows))


def waiting_lists(words: Wording, daily: pd.DataFrame, tried: pd.DataFrame) -> Iterator[Block]:
    """Each list through time, its standard, and any search for slots."""
    findings, plan = words.findings, words.findings.base.run.plan
    if not plan.network.waiting_lists:
        return
    for name, waiting_list in plan.network.waiting_lists.items():
        yield words.list_summary(findings.base, name, waiting_list.standard_weeks)
        days = rows_of(daily, list=name).assign(percent=lambda table: 100 * table["p_within_standard"])
        within = f"Waited under {waiting_list.standard_weeks:g} weeks (%)"
        panels = [
            charts.by_what_if(f"On the list for {name}", plan, days, "size", "Patients waiting"),
            charts.by_what_if("The standard", plan, days, "percent", within),
        ]
        yield Figure(prose("list_caption"), panels)
        if name in findings.questions.find_slots:
            rows = [
                {
                    "Slots a week": row.slots,
                    "Within the standard": words.stated(row, "p_within_standard"),
                    "Cancellations": words.value(row.cancellations, "cancellations"),
                    "On the list at the end": words.value(row.list_size, "list_size"),
                }
                for row in rows_of(tried, what_if=BASE, list=name).itertuples()
            ]
            day = words.day(findings.base.run.goal_days[name])
            yield Grid(f"The slots that were tried, and the standard on {day}", text_table(rows))
    yield prose("about_the_standard")
