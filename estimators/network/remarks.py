"""What the fit of a hospital could not look for, and what is known against it."""

from collections.abc import Iterator

import numpy as np

from estimators.network import calendar_terms
from estimators.network.hospital import Hospital
from estimators.network.ward_stays import NOT_FOLLOWED
from sim.core.disclosure import POOLED, smallest_cell
from sim.core.errors import plural

DAYS_NEEDED = {
    "a weekly pattern": calendar_terms.DAYS_FOR_WEEKDAYS,
    "drift": calendar_terms.DAYS_FOR_DRIFT,
    "a season": calendar_terms.DAYS_FOR_SEASON,
    "a trend": calendar_terms.DAYS_FOR_TREND,
}
# Assumed: the share of stays, bound for a ward and not found there, that suggests a missing id.
UNFOLLOWED = 0.02

HIDDEN_WAITS = (
    "A recorded stay includes any wait for the next ward's bed, and the extract does not say how long that "
    "was. So that it is not counted twice, a patient who waits to transfer in the model gives up their bed "
    "(`wait_in_bed = false`). The model cannot show blocking beyond today's, nor its relief by more beds."
)
UNMET_DEMAND = (
    "The extract holds only those who got a bed. Demand that was turned away or put off is not in the model, "
    "nor are stays that shorten when a ward is full."
)


def notes_of(hospital: Hospital) -> Iterator[str]:
    """The conventions of the fit, and what the extract is too short or too bare to show."""
    edges, extract = hospital.edges, hospital.extract
    first, last = extract.date_of(edges.first), extract.date_of(edges.end - 1)
    yield f"Arrivals are counted from {first} to {last}. Day 0 of the model is {extract.date_of(edges.end)}."
    if not extract.dated:
        yield f"The times have no dates, so time 0 is taken as Monday {extract.origin}."
    if edges.settled > edges.first:
        settled = extract.date_of(edges.settled)
        yield f"Nobody was present at first, so the census is complete only from {settled}."
    if not extract.episodes.timed:
        yield "The extract has no times of day, so stays are whole nights and the model has no hours."
    lacking = [f"{term} (which needs {days} days)" for term, days in DAYS_NEEDED.items() if edges.days < days]
    if lacking:
        yield f"The extract is too short to show {', '.join(lacking)}."
    if POOLED in (*extract.episodes.labels.wards, *extract.episodes.labels.classes):
        yield f"Wards or classes of fewer than {smallest_cell()} people are pooled as '{POOLED}'."
    yield from _openings(hospital)
    if hospital.care.hidden_waits.any():
        yield HIDDEN_WAITS
    yield UNMET_DEMAND
    yield "The log-likelihood adds those of the arrivals, routes and stays, which are fitted apart."


def _openings(hospital: Hospital) -> Iterator[str]:
    edges, date_of = hospital.edges, hospital.extract.date_of
    for ward, name in enumerate(hospital.episodes.labels.wards):
        if edges.opens[ward] == edges.closes[ward]:
            yield f"{name} took no patients in that time, and is not in the model."
        elif edges.closes[ward] < edges.end:
            yield f"{name} took no patients after {date_of(edges.closes[ward] - 1)}, and is not in the model."
        elif edges.opens[ward] > edges.first:
            yield f"{name} opened on {date_of(edges.opens[ward])}."


def warnings_of(hospital: Hospital) -> Iterator[str]:
    """What is known against the fit."""
    edges, stays = hospital.edges, hospital.care.stays
    for fault in hospital.extract.faults:
        yield f"In the extract, {fault.problem} They are too few to change the fit."
    if edges.trimmed:
        yield (
            "Nobody is in hospital at the end of the extract, so it seems to hold only finished spells. Its "
            f"last {edges.trimmed} days lack those who were still in, and are not used. Add the unfinished "
            "stays."
        )
    if never_closed := int(hospital.episodes.guessed.sum()):
        yield (
            f"{never_closed:,} {plural('stay', never_closed)} without a discharge would be far too long to "
            "be still going on. They count as having left, after their ward's mean stay. Fill in their "
            "discharges."
        )
    unfollowed = np.char.endswith(stays.places, NOT_FOLLOWED)[stays.to].mean()
    if unfollowed > UNFOLLOWED:
        yield (
            f"{unfollowed:.0%} of stays have a ward as their destination, and no next stay with the same id. "
            "Their next stays count as new arrivals. Give the column `id` of each spell."
        )
    if edges.days < calendar_terms.DAYS_FOR_DRIFT:
        yield f"The rates rest on {edges.days} {plural('day', edges.days)}, which may not be typical."
    yield from _closures(hospital)


def _closures(hospital: Hospital) -> Iterator[str]:
    edges = hospital.edges
    for ward in hospital.open_wards:
        closed = np.flatnonzero(~edges.is_open[ward, edges.opens[ward] - edges.first :]) + edges.opens[ward]
        if len(closed):
            yield (
                f"'{hospital.episodes.labels.wards[ward]}' took no patients on {len(closed)} days, the first "
                f"in {hospital.extract.date_of(closed[0]):%B %Y}: it was closed, or rows are missing. Those "
                "days are not used, and the model never closes it. For a closure that will recur, add a "
                "surge with factor 0."
            )
