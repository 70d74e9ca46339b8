"""The answer in a sentence, the key figures, and the warnings."""

import math
from collections.abc import Iterator
from typing import Any

from scenarios.kinds.capacity.experiment import Result
from scenarios.kinds.capacity.findings import Findings
from scenarios.kinds.capacity.questions import BASE, EVERYWHERE, Goal, counted, describe, impossible, show
from scenarios.kinds.capacity.search import Search
from scenarios.report.outcome import KeyFigure
from sim.core.errors import listing

PRESSURES = {
    "p_turned_away": "are turned away",
    "p_wait": "wait for a bed",
    "p_overflow": "are placed elsewhere",
}
LOSSES = {"p_turned_away": "are turned away", "p_overflow": "are placed elsewhere", "p_gave_up": "give up"}
NOTABLE_LOSS = 0.01
MAX_KEY_FIGURES = 6
MAX_WHAT_IFS_TOLD = 3
UNDETERMINED = (
    "The data do not determine the mean of a fitted stay, so they do not determine the beds. "
    "Check the stays that have not ended, and fit again. What follows takes the fit at face value."
)


def span(low: float, high: float, measure: str, sign: str = "") -> str:
    """An interval, with its unit once. One of no width is left out."""
    if math.isnan(low) or high - low < 1e-9 * abs(high) or low == high:
        return ""
    return f"{show(low, measure, sign).split()[0]} to {show(high, measure, sign)}"


def stated(found: Any, measure: str) -> str:
    """An estimate and its interval, with all the uncertainty that is known."""
    ends = span(found.overall_low, found.overall_high, measure)
    return show(found.estimate, measure) + f" ({ends})" * bool(ends)


def pressure(result: Result, ward: str) -> str:
    """The measure that best says how full a ward is."""
    seen = {m: result.interval((ward, None, m)).estimate for m in PRESSURES}
    possible = [m for m in seen if m not in impossible(result.run.plan.network, ward) and seen[m] >= 0]
    return max(possible, key=seen.__getitem__, default="occupancy")


def served_wards(result: Result) -> list[str]:
    """The wards that have patients of their own: first those unsettled, last those that never fill."""

    wards = [ward for ward in result.run.plan.wards if (ward, None, "arrivals") in result.estimates]
    return sorted(
        wards, key=lambda ward: (ward not in result.unsettled, pressure(result, ward) not in PRESSURES)
    )


def goal_text(goal: Goal, findings: Findings) -> str:
    """Such as 'at least 95% admitted within 4 hours'."""
    level = f"{goal.level * 100:g}%" if describe(goal.measure).unit == "share" else f"{goal.level:g}"
    among = f", among {goal.group} patients" if goal.group else ""
    if target := findings.scenario.targets.get(goal.measure.partition(".")[2]):
        return f"at least {level} {target.text}{among}"
    if goal.measure in PRESSURES:
        who = PRESSURES[goal.measure].removeprefix("are ").replace("wait ", "waiting ")
        return f"at most {level} {who}{among}"
    unit = " days" * (goal.measure == "mean_wait")
    return f"'{describe(goal.measure).label.lower()}' of at most {level}{unit}{among}"


def beds_range(search: Search) -> str:
    """The numbers of beds that the uncertainty allows, if there is more than one."""
    if search.beds is None or search.fewest == search.most == search.beds:
        return ""
    fewest = "far fewer" if search.fewest is None else search.fewest
    return f"{fewest} to {'many more' if search.most is None else search.most}"


def _found(search: Search, findings: Findings) -> str:
    goal, measure = goal_text(search.goal, findings), search.goal.measure
    if search.beds is None:
        most = max(search.curve)
        best = search.at(most).estimate
        why = "it has no such patients" if math.isnan(best) else f"the figure is still {show(best, measure)}"
        why = "it has no steady state" if search.ward in search.curve[most].unsettled else why
        return f"No number of beds gives {search.ward} {goal}: with {most:,}, {why}."
    text = f"For {goal}, {search.ward} needs {counted(search.beds, 'bed')}"
    text += f" ({allowed}, given the uncertainty)" if (allowed := beds_range(search)) else ""
    text += f": {show(search.at(search.beds).estimate, measure)} with {search.beds:,}"
    if (fewer := search.beds - 1) in search.curve:
        settled = search.ward not in search.curve[fewer].unsettled
        figure = show(search.at(fewer).estimate, measure) if settled else "no steady state"
        text += f", and {figure} with {fewer:,}"
    # Turning patients away is one way to keep beds empty and queues short.
    for loss in () if measure.startswith("p_met") else LOSSES:
        share = search.curve[search.beds].interval((search.ward, search.goal.group, loss)).estimate
        if loss != measure and share >= NOTABLE_LOSS:
            text += f". With {search.beds:,}, {show(share, loss)} of its patients {LOSSES[loss]}"
    return text + "."


def _as_it_is(result: Result, ward: str) -> str:
    def value(measure: str) -> str:
        return show(result.interval((ward, None, measure)).estimate, measure)

    beds, measure = counted(result.run.plan.network.wards[ward].beds, "bed"), pressure(result, ward)
    if reason := result.unsettled.get(ward):
        state = "is overloaded" if reason == "overloaded" else "can fall into gridlock"
        return f"With {beds}, {ward} {state} and has no steady state."
    text = f"With {beds}, {ward} has {value('occupancy')} in use on average"
    text += f", and {value(measure)} of its patients {PRESSURES[measure]}" if measure in PRESSURES else ""
    waits = measure == "p_wait" and result.interval((ward, None, measure)).estimate > 0
    return text + (f" ({value('mean_wait_if_waiting')} each)." if waits else ".")


def _first_what_if(findings: Findings, wards: list[str]) -> Iterator[str]:
    for name in list(findings.scenario.what_if)[:1]:
        result = findings.results[name]
        before, changed = findings.base.run.plan.network.wards, result.run.plan.network.wards
        ward = next((ward for ward in wards if before[ward] != changed.get(ward)), wards[0])
        measure = pressure(findings.base, ward)
        if (EVERYWHERE, None, "deaths") in result.estimates.keys() & findings.base.estimates.keys():
            keys = [(ward, "admissions"), (ward, "occupancy"), (EVERYWHERE, "deaths"), (EVERYWHERE, "cost")]
            effects = [
                f"{describe(m).label.lower()} by "
                + show(result.change(findings.base, (w, None, m)).estimate, m, "+")
                for w, m in keys
                if (w, None, m) in result.estimates and (w, None, m) in findings.base.estimates
            ]
            days = result.run.plan.days
            yield f"Over {days:,.0f} days, '{name}' changes {', '.join(effects[:-1])} and {effects[-1]}."
        elif not findings.searches and (ward, None, measure) in result.estimates:
            if ward in result.unsettled:
                yield f"With '{name}', {ward} has no steady state."
                continue
            after = show(result.interval((ward, None, measure)).estimate, measure)
            told = f"{after} {PRESSURES[measure]}" if measure in PRESSURES else f"{after} beds are in use"
            yield f"With '{name}', {told} in {ward}."


def _beds_in_what_ifs(findings: Findings) -> Iterator[str]:
    for name in list(findings.scenario.what_if)[:MAX_WHAT_IFS_TOLD] if findings.searches else ():
        needs = [
            f"no number of beds will do for {search.ward}"
            if search.beds is None
            else f"{search.ward} needs {counted(search.beds, 'bed')}"
            for search in findings.searches
            if search.what_if == name
        ]
        yield f"With '{name}', {' and '.join(needs)}."


def answer(findings: Findings) -> str:
    """What the scenario asked, answered."""
    base, wards = findings.base, served_wards(findings.base)
    searched = [_found(search, findings) for search in findings.searches if search.what_if == BASE]
    found = searched or [_as_it_is(base, ward) for ward in wards[:2]]
    caveat = [UNDETERMINED] if findings.experiment.lacks_a_mean(base) else []
    return " ".join([*caveat, *found, *_beds_in_what_ifs(findings), *_first_what_if(findings, wards)])


def key_figures(findings: Findings) -> list[KeyFigure]:
    base, figures = findings.base, []
    for search in findings.searches:
        if search.beds is not None and (search.what_if == BASE or len(findings.results) == 2):
            allowed, case = beds_range(search), "" if search.what_if == BASE else f", '{search.what_if}'"
            detail = f"{allowed} are plausible" if allowed else "clear of the uncertainty"
            figures.append(KeyFigure(f"Beds needed in {search.ward}{case}", f"{search.beds:,}", detail))
    for ward in served_wards(base):
        measure, beds = pressure(base, ward), counted(base.run.plan.network.wards[ward].beds, "bed")
        targets = [f"p_met.{name}" for name, target in base.run.targets.items() if target.ward == ward]
        for name in dict.fromkeys([*targets[:1], measure, "occupancy"]):
            if not math.isnan((found := base.interval((ward, None, name))).estimate):
                label, ends = (
                    f"{describe(name).label}: {ward}, with {beds}",
                    (found.overall_low, found.overall_high),
                )
                figures.append(KeyFigure(label, show(found.estimate, name), span(*ends, name)))
    return figures[:MAX_KEY_FIGURES]


def warnings(findings: Findings) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    scenario, horizon = findings.scenario, findings.experiment.horizon
    cases: dict[tuple[str, str], list[str]] = {}
    for name, result in findings.results.items():
        for ward, reason in result.unsettled.items():
            cases.setdefault((ward, reason), []).append(name)
    for (ward, reason), names in cases.items():
        first = findings.results[names[0]]
        left = show(first.interval((ward, None, "still_waiting")).estimate, "still_waiting")
        share = show(first.interval((ward, None, "p_gridlock")).estimate, "p_gridlock")
        cause = (
            f"patients need its beds faster than they come free, and {left} were still waiting at the end"
            if reason == "overloaded"
            else f"{share} of runs ended in gridlock, with patients waiting for each other's beds"
        )
        yield (
            f"{ward} has no steady state ({listing(names)}): {cause}. It is given no mean wait, "
            "and its other figures depend on the length of the run."
        )
    if not findings.warmed_up:
        yield (
            f"The wards start empty and need about {findings.needed:,.0f} days to settle, but the warm-up is "
            f"{horizon.warm_up:,.0f}. Occupancy and waits are lower than in a ward that has long been open."
        )
    if findings.precise is False and scenario.precision:
        yield (
            f"{scenario.precision.measure} in {scenario.precision.ward} did not reach the precision asked "
            f"for in {findings.experiment.replications:,} replications."
        )
    if not all(doubt.determined.all() for doubt in findings.experiment.doubts):
        yield "The data do not determine a fitted stay's mean or spread, so its uncertainty is understated."
    shared = {
        f"wards.{ward}"
        for _, ward, care in scenario.cares()
        if care.stay and care.stay.phase_type and len(care.stay.phase_type.exits) > 1 and not care.by_exit()
    }
    if shared:
        yield (
            f"In {listing(sorted(shared))}, the shares in `next` apply to all who leave, "
            "whichever exit of the stay "
            "they take. To send on only one exit's patients, write next = { EXIT = { ... } }."
        )
