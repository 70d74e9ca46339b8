"""Rules that every visit of a replication must obey, worked out afresh from its times.

They test the simulator in any scenario, where theory has no exact result to offer.
"""

import numpy as np

from scenarios.planning.tally import Tally
from sim.core.spec import Array
from sim.models.wards import cases

RULES = (
    "Stays that were not as long as the care that was needed",
    "Admissions to a ward that was full",
    "Waits for a ward that had a free bed",
)
# In days. Each instant is looked at this much later, when all of its events are over.
MOMENT = 1e-7


def breaches(tally: Tally) -> Array:
    """By rule, the visits that broke it."""
    found = np.array([_wrong_stays(tally), 0, 0])
    for w, ward in enumerate(tally.plan.network.wards.values()):
        if cases.uses_only(ward, cases.CALENDAR_BEDS) and not len(tally.flow.moves.visit):
            found[1:] += _wrong_admissions_and_waits(tally, w)
    return found


def _wrong_stays(tally: Tally) -> int:
    """Care ends when the patient leaves, or asks for the next ward."""
    flow, patients = tally.flow, tally.patients
    if not cases.stays_follow_their_laws(tally.plan.network):
        return 0
    admitted = np.flatnonzero(flow.bed >= 0)
    ended = np.where(patients.steps > 1, np.append(flow.requested[1:], np.inf), flow.left)[admitted]
    due = np.where(tally.is_new, flow.admitted, 0)[admitted] + patients.stay[admitted]
    gap = np.minimum(ended, tally.plan.days) - np.minimum(due, tally.plan.days)
    return int(np.count_nonzero(np.abs(gap) > MOMENT))


def _wrong_admissions_and_waits(tally: Tally, w: int) -> tuple[int, int]:
    flow, patients, plan = tally.flow, tally.patients, tally.plan
    (bay,) = [bay for bay in plan.bays if bay.unit == w]
    in_its_beds = tally.unit == w
    # A patient who moves on within one bed keeps it: it is not cleaned, and does not close.
    carries_on = (patients.steps[:-1] > 1) & (flow.bed[:-1] == flow.bed[1:])
    carries_on &= flow.left[:-1] == flow.admitted[1:]
    takes_a_bed = in_its_beds & ~np.append(False, carries_on)
    taken = np.sort(flow.admitted[takes_a_bed])
    returned = np.sort(flow.left[in_its_beds & ~np.append(carries_on, False)]) + bay.turnaround

    def free_beds_after(times: Array) -> Array:
        times = times[times + MOMENT < plan.days] + MOMENT
        opened = bay.beds[np.searchsorted(bay.times, times) - 1]
        return np.asarray(opened - np.searchsorted(taken, times) + np.searchsorted(returned, times))

    waits_began = np.maximum(flow.requested, -plan.warm_up)
    waits = waits_began[(patients.ward == w) & (tally.wait_ended > waits_began + 2 * MOMENT)]
    admissions = flow.admitted[takes_a_bed & tally.is_new]
    return int(np.sum(free_beds_after(admissions) < 0)), int(np.sum(free_beds_after(waits) > 0))
