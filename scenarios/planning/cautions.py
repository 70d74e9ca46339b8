"""What a reader must know before trusting the figures."""

from collections.abc import Iterator

from scenarios.planning.findings import Findings
from scenarios.planning.horizon import SHORT_WARM_UP
from sim.core.errors import listing


def cautions(findings: Findings) -> list[str]:
    """Each warning, as a sentence or two."""
    return [
        *_of_the_network(findings),
        *_of_unsettled_wards(findings),
        *_of_the_experiment(findings),
        *_of_the_stays(findings),
    ]


def _of_the_network(findings: Findings) -> Iterator[str]:
    """A ward that only a what-if uses is no slip."""
    by_what_if = []
    for result in findings.results.values():
        census = result.run.census
        occupied = census["ward"].unique() if census is not None and "ward" in census else ()
        by_what_if.append(result.run.plan.network.cautions(occupied))
    yield from (caution for caution in by_what_if[0] if all(caution in each for each in by_what_if))
    for name, waiting_list in findings.questions.waiting_lists.items():
        if not (waiting_list.backlog or findings.questions.census):
            yield (
                f"The list '{name}' has no backlog, so it starts empty with the warm-up. If its referrals "
                "exceed its slots, its size and its waits depend on the length of that warm-up."
            )


def _of_unsettled_wards(findings: Findings) -> Iterator[str]:
    what_ifs: dict[tuple[str, str], list[str]] = {}
    for name, result in findings.results.items():
        for ward, reason in result.unsettled.items():
            what_ifs.setdefault((ward, reason), []).append(name)
    for (ward, reason), names in what_ifs.items():
        first = findings.results[names[0]]
        if reason == "overloaded":
            waiting = first.interval(ward, "still_waiting").estimate
            cause = (
                f"patients need its beds faster than they come free, and {waiting:,.0f} were still waiting"
            )
            cause += " at the end"
        else:
            share = first.interval(ward, "p_gridlock").estimate
            cause = f"{share:.0%} of runs ended in gridlock, with patients waiting for each other's beds"
        yield (
            f"{ward} has no steady state ({listing(names)}): {cause}. It is given no mean wait, "
            "and its other figures depend on the length of the run."
        )


def _of_the_experiment(findings: Findings) -> Iterator[str]:
    experiment, precision = findings.experiment, findings.questions.precision
    warm_ups = [(experiment.horizon.warm_up, experiment.horizon.needed)]
    for search in findings.searches.values():
        if search.confirmation:
            warm_ups.append((search.confirmation.run.plan.warm_up, search.warm_up_needed))
    short = [(needed, given) for given, needed in warm_ups if given < SHORT_WARM_UP * needed]
    if short:
        needed, given = max(short)
        yield (
            f"The wards start empty and need about {needed:,.0f} days to settle, but the warm-up is "
            f"{given:,.0f}. Occupancy and waits are lower than in a ward that has long been open."
        )
    if precision and not findings.precise:
        yield (
            f"{precision.measure} in {precision.ward} did not reach the precision asked for in "
            f"{experiment.replications:,} replications."
        )


def _of_the_stays(findings: Findings) -> Iterator[str]:
    draws = findings.experiment.draws
    if draws and not all(stay.determined.all() for stay in draws.stays):
        yield "The data do not determine a fitted stay's mean or spread, so its uncertainty is understated."
    ignoring_exits = set()
    for _, ward, care in findings.questions.cares():
        model = care.stay.model if care.stay else None
        if model and len(model.exits) > 1 and not care.by_exit():
            ignoring_exits.add(f"wards.{ward}")
    if ignoring_exits:
        yield (
            f"In {listing(sorted(ignoring_exits))}, the shares in `next` apply to all who leave, whichever "
            "exit of the stay they take. To send on only one exit's patients, write "
            "next = { EXIT = { ... } }."
        )
