"""What a claims fit tells its reader: the conventions that it followed, and what is known against it."""

import numpy as np
import pandas as pd

from estimators.core.tables import is_whole
from estimators.mmmpp.records import ContactRecords
from sim.core.errors import listing
from sim.models.claims.cohort import CohortModel
from sim.models.claims.summaries import lasting_groups

TICK_SAMPLE = 100_000
HARMLESS_TICKS = 0.02
"""Assumed: when under this share of the waits are one step long, the rounding of times does no harm."""

COLLAPSED_STATE = "A state narrowed onto one value of a mark, or onto waits of zero. Use fewer states."
MORE_STATES = "BIC was still falling at the most states that are tried by default. Give `states` to try more."
BETTER_DID_NOT_CONVERGE = "Another number of states had a lower BIC, but its fit did not converge."
NO_BETTER_HELD_OUT = (
    "For people and time that were held out, the states predict no better than a model without states. "
    "Do not read them as real."
)


def title(model: CohortModel) -> str:
    """What the model is, in a line."""
    n = len(model.states)
    parts = ["1 state" if n == 1 else f"{n} states"]
    if len(lasting_groups(model, model.follow_up or 1)) == n:
        parts = [f"{n} groups of people"]
    if model.frailty:
        parts.append("frailty")
    if model.calendar:
        parts.append("a calendar")
    listed = parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"
    return f"Markov-modulated marked Poisson process with {listed}"


def _tick(records: ContactRecords) -> float | None:
    """The shortest wait, if so many have just that length that times must be coarsely rounded."""
    waits = np.diff(records.time[:TICK_SAMPLE])[np.diff(records.person[:TICK_SAMPLE]) == 0]
    waits = waits[waits > 0]
    shortest = waits[waits < 1.001 * waits.min(initial=np.inf)]
    return float(shortest.mean()) if len(shortest) > max(10, HARMLESS_TICKS * len(waits)) else None


def notes_on_time(records: ContactRecords, model: CohortModel) -> list[str]:
    """The unit of the rates, and how the times were taken."""
    unit = model.clock.unit if model.clock else "unit of time"
    units = model.clock.units if model.clock else "units of time"
    notes = [f"Rates are per {unit}." if model.per == 1 else f"Rates are per {model.per:g} {units}."]
    if records.dated:
        notes.append(
            "Times are days: a day shows whether there was contact, and the marks describe the whole day."
        )
    elif is_whole(records.time):
        notes.append(
            "Whole-number times were taken as exact, which understates high rates if they are dates."
        )
    elif tick := _tick(records):
        notes.append(
            f"Times come in steps of {tick:.4g}, as dates do, and were taken as exact, which understates "
            "high rates. Give them in whole days."
        )
    if model.calendar and not (model.clock and model.clock.origin):
        notes.append(
            "The times have no dates, so the calendar takes day 0 for a Monday and the first of January."
        )
    return notes


def notes_on_structure(records: ContactRecords, model: CohortModel) -> list[str]:
    """What the frailty and the states mean, and which marks were pooled."""
    notes = []
    if model.frailty:
        notes.append(
            "Contact rates are those of a person of level 1, which is the mean among those who use care."
        )
    groups = lasting_groups(model, model.follow_up or 1)
    if groups:
        names = listing(groups, 10)
        notes.append(f"Hardly anyone leaves or joins these states, so they are groups of people: {names}.")
    for name, values in records.marks.items():
        if values.pooled:
            notes.append(
                f"Levels of {name} that very few people have are pooled, so that the fit tells of no one."
            )
    return notes


def notes_on_choice(compared: pd.DataFrame, by_default: bool) -> list[str]:
    """What the table of the numbers of states shows besides the one chosen."""
    notes = [
        f"A model with {row.states} states has a lower BIC, and was passed over because {row.objection}."
        for row in compared.itertuples()
        if row.objection
    ]
    if by_default and compared["chosen"].iloc[-1]:
        notes.append(MORE_STATES)
    return notes


def note_on_held_out(gain: pd.Series) -> str:
    """What a row of `held_out_gain` shows."""
    verdict = "better than" if gain["low"] > 0 else "not clearly better than"
    return (
        f"For {gain['people']:,.0f} people who were held out, the states forecast their later follow-up "
        f"{verdict} a model without states: a gain in log-likelihood of {gain['estimate']:.3g} a person "
        f"(standard error {gain['se']:.2g})."
    )
