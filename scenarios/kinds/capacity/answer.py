"""The answer in a few sentences, and the key figures."""

import math
from collections.abc import Iterator

from scenarios.kinds.capacity.wording import PRESSURES, Wording, pressure, prose, served_wards
from scenarios.planning.measures import EVERYWHERE
from scenarios.planning.result import Result
from scenarios.planning.search import Search
from scenarios.planning.what_ifs import BASE
from scenarios.report.outcome import KeyFigure

LOSSES = ("p_turned_away", "p_overflow", "p_gave_up")
NOTABLE_LOSS = 0.01
MAX_KEY_FIGURES = 6
MAX_WHAT_IFS_TOLD = 3


def answer(words: Wording) -> str:
    """What the scenario asked, answered."""
    findings = words.findings
    wards = served_wards(findings.base)
    sentences = []
    if findings.experiment.lacks_a_mean(findings.base):
        sentences.append(prose("undetermined"))
    if findings.searches:
        sentences += [_found(words, search) for search in findings.searches if search.what_if == BASE]
        for name in list(findings.questions.what_if)[:MAX_WHAT_IFS_TOLD]:
            searches = [search for search in findings.searches if search.what_if == name]
            sentences.append(prose("beds_in_what_if", name=name, searches=searches))
    else:
        sentences += [_as_it_is(words, findings.base, ward) for ward in wards[:2]]
    return " ".join([*sentences, *_first_what_if(words, wards)])


def _found(words: Wording, search: Search) -> str:
    goal, measure = words.goal(search.goal), search.goal.measure
    figures = {beds: words.value(search.at(beds).estimate, measure) for beds in search.curve}
    figures |= {
        beds: "no steady state" for beds, result in search.curve.items() if search.ward in result.unsettled
    }
    if search.beds is None:
        return prose(
            "no_beds_will_do", ward=search.ward, goal=goal, figure=figures[max(figures)], most=max(figures)
        )
    # Turning patients away is one way to keep beds empty and queues short.
    losses = {}
    for loss in LOSSES:
        share = search.curve[search.beds].interval(search.ward, loss, search.goal.group).estimate
        if loss != measure and not measure.startswith("p_met") and share >= NOTABLE_LOSS:
            losses[loss] = words.value(share, loss)
    return prose("beds_found", search=search, goal=goal, figures=figures, losses=losses)


def _as_it_is(words: Wording, result: Result, ward: str) -> str:
    beds = result.run.plan.network.wards[ward].beds
    if ward in result.unsettled:
        return prose("unsettled", ward=ward, beds=beds, reason=result.unsettled[ward])
    measure = pressure(result, ward)
    waits = measure == "p_wait" and result.interval(ward, "mean_wait_if_waiting").estimate > 0
    return prose(
        "as_it_is",
        ward=ward,
        beds=beds,
        in_use=words.estimate(result, ward, "occupancy"),
        measure=measure if measure in PRESSURES else None,
        share=words.estimate(result, ward, measure),
        wait=words.estimate(result, ward, "mean_wait_if_waiting") if waits else None,
    )


def _first_what_if(words: Wording, wards: list[str]) -> Iterator[str]:
    findings, base = words.findings, words.findings.base
    if not findings.questions.what_if:
        return
    name = next(iter(findings.questions.what_if))
    result = findings.results[name]
    before, after = base.run.plan.network.wards, result.run.plan.network.wards
    ward = next((ward for ward in wards if before[ward] != after.get(ward)), wards[0])
    measure = pressure(base, ward)
    changes = result.changes(base)
    if (EVERYWHERE, None, "deaths") in changes:
        told = [(ward, "admissions"), (ward, "occupancy"), (EVERYWHERE, "deaths"), (EVERYWHERE, "cost")]
        effects = {
            words.label(measure): words.value(changes[place, None, measure].estimate, measure, "+")
            for place, measure in told
            if (place, None, measure) in changes
        }
        yield prose("effects_on_cohort", name=name, days=result.run.plan.days, effects=effects)
    elif not findings.searches and (ward, None, measure) in changes:
        figure = None if ward in result.unsettled else words.estimate(result, ward, measure)
        yield prose("effect_on_ward", name=name, ward=ward, measure=measure, figure=figure)


def key_figures(words: Wording) -> list[KeyFigure]:
    """The beds needed, and how the wards fare as they are."""
    findings, base = words.findings, words.findings.base
    figures = []
    for search in findings.searches:
        if search.beds is not None and (search.what_if == BASE or len(findings.results) == 2):
            label = prose("beds_needed_label", search=search, base=BASE)
            figures.append(KeyFigure(label, f"{search.beds:,}", prose("plausible_beds", search=search)))
    for ward in served_wards(base):
        beds = base.run.plan.network.wards[ward].beds
        targets = [f"p_met.{name}" for name, target in base.run.targets.items() if target.ward == ward]
        for measure in dict.fromkeys([*targets[:1], pressure(base, ward), "occupancy"]):
            found = base.interval(ward, measure)
            if not math.isnan(found.estimate):
                label = prose("ward_figure_label", label=words.label(measure), ward=ward, beds=beds)
                ends = words.span(found.overall_low, found.overall_high, measure)
                figures.append(KeyFigure(label, words.value(found.estimate, measure), ends))
    return figures[:MAX_KEY_FIGURES]
