"""The answer in a few sentences, the verdict on the goals, and the key figures."""

import math
from collections.abc import Iterator

from scenarios.kinds.capacity.wording import PRESSURES, Wording, pressure, prose, served_wards
from scenarios.planning.advice import WardAdvice
from scenarios.planning.findings import most_changed, peak_month
from scenarios.planning.measures import EVERYWHERE, Key
from scenarios.planning.result import Result
from scenarios.planning.search import Search
from scenarios.planning.search_tables import as_given, beds_in_all, gains, one_fewer
from scenarios.planning.slots import SlotSearch
from scenarios.planning.what_ifs import BASE
from scenarios.report.outcome import KeyFigure

LOSSES = ("p_turned_away", "p_overflow", "p_gave_up")
NOTABLE_LOSS = 0.01
MAX_KEY_FIGURES = 5
MAX_TOLD = 3
"""Of what-ifs, and of wards that miss their goals."""


def answer(words: Wording) -> str:
    """What the scenario asked, answered."""
    findings = words.findings
    wards = served_wards(findings.base)
    sentences = []
    if findings.experiment.lacks_a_mean(findings.base):
        sentences.append(prose("undetermined"))
    sentences += [_slots(words, search) for search in findings.slot_searches if search.what_if == BASE]
    if findings.searches:
        sentences += [*_peak_of_plan(words), *_plan(words, findings.searches[BASE])]
    sentences += _against_today(words)
    if not findings.searches:
        sentences += [*_lists_as_they_are(words), *_peak_as_it_is(words, wards[0])]
        sentences += [_as_it_is(words, findings.base, ward) for ward in _wards_to_tell_of(words, wards)]
    return " ".join([*sentences, *_searches_in_what_ifs(words), *_first_what_if(words, wards)])


def _wards_to_tell_of(words: Wording, wards: list[str]) -> list[str]:
    """Where there is a waiting list, that is the news, beside any ward that has no steady state."""
    base = words.findings.base
    if words.findings.questions.waiting_lists:
        return [ward for ward in wards[:2] if ward in base.unsettled]
    return wards[:2]


def _slots(words: Wording, search: SlotSearch) -> str:
    base = words.findings.base
    best = max(search.curve.values(), key=lambda result: search.standard(result).estimate)
    return prose(
        "slots_found",
        search=search,
        waiting_list=base.run.plan.network.waiting_lists[search.name],
        day=words.day(base.run.goal_days[search.name]),
        as_given=search.standard(base).estimate,
        best=search.standard(best).estimate,
    )


def _peak_of_plan(words: Wording) -> Iterator[str]:
    findings = words.findings
    confirmation = findings.searches[BASE].confirmation
    missed = findings.missed_peaks()
    if not (missed and confirmation):
        return
    _, key = missed[0]
    peak = findings.peak_search
    yield prose(
        "peak_of_plan",
        month=words.window(key.window, "month"),
        ward=key.ward,
        others=len({key.ward for _, key in missed}) - 1,
        label=words.label(key.measure),
        figure=words.value(confirmation.intervals[key].estimate, key.measure),
        beds=findings.searches[BASE].wards[key.ward].beds,
        needs_at_peak=list(peak.wards.values()) if peak else None,
    )


def _plan(words: Wording, search: Search) -> Iterator[str]:
    sized = [ward for ward in search.wards.values() if ward.beds is not None]
    aim = words.findings.questions.bed_search
    if len(sized) == 1 and aim.total is None:
        yield _one_ward(words, sized[0], search)
    elif sized:
        today, planned = beds_in_all(words.findings, BASE)
        missed = [ward.ward for ward in sized if not ward.met]
        yield prose("plan_for_wards", wards=sized, aim=aim, today=today, planned=planned, missed=missed)
    for ward in [ward for ward in search.wards.values() if ward.beds is None][:MAX_TOLD]:
        (advice,) = ward.goals
        goal, reading = words.goal(advice.goal), advice.planned
        yield prose(
            "no_beds_will_do", ward=ward.ward, goal=goal, figure=words.reading(reading), most=reading.beds
        )


def _one_ward(words: Wording, ward: WardAdvice, search: Search) -> str:
    """Told by the goal that one bed fewer would miss."""
    goals = [words.goal(advice.goal) for advice in ward.goals]
    if ward.calendar:
        return prose("calendar_found", ward=ward, goals=goals, fewest=min(ward.calendar.values()))
    readings = [(advice, one_fewer(ward, advice)) for advice in ward.goals]
    advice, fewer = next(((each, fewer) for each, fewer in readings if fewer and not fewer.met), readings[0])
    # Turning patients away is one way to keep beds empty and queues short.
    losses = {}
    measures = {each.goal.measure.partition(".")[0] for each in ward.goals}
    if search.confirmation and "p_met" not in measures:
        for loss in set(LOSSES) - measures:
            share = search.confirmation.interval(ward.ward, loss, advice.goal.group).estimate
            if share >= NOTABLE_LOSS:
                losses[loss] = words.value(share, loss)
    return prose(
        "beds_found",
        ward=ward,
        goals=goals,
        least_cost=words.findings.questions.bed_search.minimise == "cost",
        figure=words.reading(advice.planned),
        fewer=words.reading(fewer) if fewer else None,
        losses=dict(sorted(losses.items())),
    )


def _against_today(words: Wording) -> Iterator[str]:
    table = gains(words.findings)
    if not len(table):
        return
    changes = {row.total: row.change for row in table.itertuples() if row.low > 0 or row.high < 0}
    cost = changes.pop("cost", None)
    if cost is not None or changes:
        yield prose(
            "against_today",
            period=words.period(),
            cost=None if cost is None else words.rounded_cost(abs(cost)),
            dearer=cost is not None and cost > 0,
            changes=dict(list(changes.items())[:MAX_TOLD]),
        )


def _lists_as_they_are(words: Wording) -> Iterator[str]:
    base = words.findings.base
    for name, waiting_list in list(base.run.plan.network.waiting_lists.items())[:MAX_TOLD]:
        if name not in words.findings.questions.find_slots:
            yield words.list_summary(base, name, waiting_list.standard_weeks)


def _peak_as_it_is(words: Wording, ward: str) -> Iterator[str]:
    base = words.findings.base
    window = peak_month(base, ward)
    if window is None or ward in base.unsettled:
        return
    measure = pressure(base, ward)
    figures = {
        name: words.value(base.intervals[Key(ward, None, name, window)].estimate, name)
        for name in ("occupancy", measure)
    }
    yield prose(
        "peak_as_it_is", ward=ward, month=words.window(window, "month"), measure=measure, figures=figures
    )


def _as_it_is(words: Wording, result: Result, ward: str) -> str:
    beds = result.run.plan.network.wards[ward].beds
    if ward in result.unsettled:
        return prose("unsettled", ward=ward, beds=beds, reason=result.unsettled[ward])
    measure = pressure(result, ward)
    wait = result.interval(ward, "mean_wait_if_waiting")
    tell_wait = measure == "p_wait" and wait.estimate > 0 and math.isfinite(wait.high)
    return prose(
        "as_it_is",
        ward=ward,
        beds=beds,
        in_use=words.estimate(result, ward, "occupancy"),
        measure=measure if measure in PRESSURES else None,
        share=words.estimate(result, ward, measure),
        seen=result.interval(ward, measure).estimate > 0,
        wait=words.value(wait.estimate, "mean_wait_if_waiting") if tell_wait else None,
    )


def _searches_in_what_ifs(words: Wording) -> Iterator[str]:
    findings = words.findings
    for name in list(findings.questions.what_if)[:MAX_TOLD]:
        wards = list(findings.searches[name].wards.values()) if findings.searches else []
        slots = [search for search in findings.slot_searches if search.what_if == name]
        if wards or slots:
            yield prose("needs_in_what_if", name=name, wards=wards, slots=slots)


def _list_that_changes(result: Result, base: Result) -> str | None:
    """The first waiting list whose size at the end clearly differs from today's."""
    changes = result.changes(base)
    for name in base.run.plan.network.waiting_lists:
        change = changes.get(Key(name, None, "list_size"))
        if change and (change.low > 0 or change.high < 0):
            return name
    return None


def _first_what_if(words: Wording, wards: list[str]) -> Iterator[str]:
    findings, base = words.findings, words.findings.base
    if not findings.questions.what_if:
        return
    name = next(iter(findings.questions.what_if))
    result = findings.results[name]
    ward, measure = most_changed(result, base, {ward: pressure(base, ward) for ward in wards})
    if base.has(EVERYWHERE, "deaths") and result.has(EVERYWHERE, "deaths"):
        changes = result.changes(base)
        told = [(ward, "admissions"), (ward, "occupancy"), (EVERYWHERE, "deaths"), (EVERYWHERE, "cost")]
        keys = [Key(place, None, each) for place, each in told if Key(place, None, each) in changes]
        effects = {
            words.label(key.measure): words.value(changes[key].estimate, key.measure, "+") for key in keys
        }
        yield prose("effects_on_cohort", name=name, days=result.run.plan.days, effects=effects)
    elif findings.searches or findings.slot_searches:
        return
    elif waiting_list := _list_that_changes(result, base):
        shares = [words.estimate(each, waiting_list, "p_within_standard") for each in (result, base)]
        sizes = [words.estimate(each, waiting_list, "list_size") for each in (result, base)]
        yield prose("effect_on_list", name=name, waiting_list=waiting_list, shares=shares, sizes=sizes)
    elif result.has(ward, measure):
        figure = None if ward in result.unsettled else words.estimate(result, ward, measure)
        today = None if ward in base.unsettled else words.estimate(base, ward, measure)
        yield prose("effect_on_ward", name=name, ward=ward, measure=measure, figure=figure, today=today)


def verdicts(words: Wording) -> dict[str, bool]:
    """Sentences on the goals, each with whether it is good news."""
    findings = words.findings
    found = {}
    if findings.searches:
        wards = list(findings.searches[BASE].wards.values())
        missed = [ward.ward for ward in wards if not ward.met]
        found[prose("goals_verdict", goals=len(findings.questions.goals()), missed=missed)] = not missed
        at_peak = list(dict.fromkeys(key.ward for _, key in findings.missed_peaks()))
        if at_peak:
            found[prose("peak_verdict", wards=at_peak)] = False
    for search in findings.slot_searches:
        if search.what_if == BASE:
            found[prose("slots_verdict", search=search)] = search.met
    return found


def key_figures(words: Wording) -> list[KeyFigure]:
    """The beds and slots needed, their cost, and how the wards fare as they are."""
    figures = [*_figures_of_searches(words), *_figures_of_wards(words)]
    return figures[:MAX_KEY_FIGURES]


def _figures_of_searches(words: Wording) -> Iterator[KeyFigure]:
    findings = words.findings
    for search in findings.slot_searches:
        if search.what_if == BASE and search.slots is not None:
            today = findings.questions.waiting_lists[search.name].slots
            yield KeyFigure(f"Slots a week for {search.name}", f"{search.slots:,}", f"today {today:,g}")
    if findings.peak_search:
        for ward in findings.peak_search.wards.values():
            if ward.beds is not None:
                yield KeyFigure(
                    f"Beds for the peak in {ward.ward}", f"{ward.beds:,}", prose("plausible", ward=ward)
                )
    sized = (
        [ward for ward in findings.searches[BASE].wards.values() if ward.beds] if findings.searches else []
    )
    if len(sized) > 1:
        today, planned = beds_in_all(findings, BASE)
        yield KeyFigure(
            "Beds needed in all", f"{planned:,}", f"today {today:,.0f}" if today < math.inf else ""
        )
    if len(sized) <= MAX_TOLD:
        for ward in sized:
            yield KeyFigure(f"Beds needed in {ward.ward}", f"{ward.beds:,}", prose("plausible", ward=ward))
    for row in gains(findings).itertuples():
        if row.total == "cost":
            yield KeyFigure("Cost against today", words.rounded_cost(row.change, "+"), "over the period")
    if len(sized) == 1:
        for advice in sized[0].goals:
            given = as_given(findings.base, sized[0].ward, advice).estimate
            measure = advice.goal.measured
            label = f"{words.label(measure)}, with the plan"
            yield KeyFigure(label, words.reading(advice.planned), f"today {words.value(given, measure)}")


def _figures_of_wards(words: Wording) -> Iterator[KeyFigure]:
    findings, base = words.findings, words.findings.base
    if findings.searches:
        return
    measures = [
        (name, each) for name in base.run.plan.network.waiting_lists for each in ("list_size", "p_cancelled")
    ]
    for ward in served_wards(base):
        targets = [f"p_met.{name}" for name, target in base.run.targets.items() if target.ward == ward]
        measures += [
            (ward, each) for each in dict.fromkeys([*targets[:1], pressure(base, ward), "occupancy"])
        ]
    for place, measure in measures:
        found = base.interval(place, measure)
        if not math.isnan(found.estimate):
            ends = words.span(found.overall_low, found.overall_high, measure)
            yield KeyFigure(
                f"{words.label(measure)}: {place}, today", words.value(found.estimate, measure), ends
            )
