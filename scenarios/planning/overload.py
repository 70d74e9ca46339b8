"""Wards that have no steady state, because they are overloaded or in gridlock."""

import math

import numpy as np

from sim.core.clock import YEAR
from sim.core.spec import Array
from sim.wards.flow import Flow
from sim.wards.plan import Access, Plan


def _never_full(plan: Plan, access: Access) -> bool:
    return any(plan.bays[bay].beds.min() == math.inf for bay in access.bays)


def keeps_everyone(plan: Plan) -> Array:
    """By class and ward, whether a patient is sure to be admitted in the end."""
    sure = np.zeros(plan.traffic.entry.shape, bool)
    for at, access in plan.access.items():
        waits_for_ever = access.waits and access.queue_limit == math.inf and not plan.cares[at].patience
        sure[at] = waits_for_ever or _never_full(plan, access)
    return sure


def overloaded(plan: Plan) -> set[int]:
    """The wards where patients who never leave the queue need more bed-days than there are.

    That is over the period or, since demand can outgrow the beds, over its last year.
    """
    return _overloaded_since(plan, 0) | _overloaded_since(plan, max(plan.days - YEAR, 0))


def _overloaded_since(plan: Plan, since: float) -> set[int]:
    traffic, sure = plan.traffic, keeps_everyone(plan)
    rates = plan.arriving(since, plan.days) / (plan.days - since) * traffic.known

    def exceeded(passable: Array) -> set[int]:
        flows, found = rates[:, None] * traffic.reach(passable) * sure, set()
        bays = {at: set(access.bays) for at, access in plan.access.items() if flows[at]}
        for shared in set(map(frozenset, bays.values())):
            confined = [at for at in bays if bays[at] <= shared]
            turnaround = min(plan.bays[bay].turnaround for bay in shared)
            load = sum(flows[at] * (traffic.mean[at] + turnaround) for at in confined)
            if load >= sum(plan.mean_beds(bay, since) for bay in shared) * (1 - 1e-9):
                found |= {w for _, w in confined}
        return found

    # A ward behind an overloaded one gets only what that one lets through.
    suspects = exceeded(sure)
    found = {
        w for w in suspects if w in exceeded(sure & ~np.isin(np.arange(sure.shape[1]), list(suspects - {w})))
    }
    found = found or suspects
    flows = rates[:, None] * traffic.reach(sure) * sure
    for _ in plan.wards if found else ():
        blocking = [w for w in found if plan.network.wards[plan.wards[w]].wait_in_bed]
        behind = flows * (traffic.onward[:, :, blocking] * sure[:, None, blocking]).sum(axis=2)
        found |= {
            w for (g, w), access in plan.access.items() if behind[g, w] and not _never_full(plan, access)
        }
    return found


def gridlocked(plan: Plan, flow: Flow) -> Array:
    """By ward, whether its patients wait, for ever, for beds held by others who wait likewise."""
    patients = flow.patients
    still_in_bed = flow.left[:-1] == np.inf
    waits_for_next = (patients.steps[:-1] > 1) & (flow.requested[1:] < np.inf)
    stuck = np.flatnonzero(still_in_bed & waits_for_next & (patients.patience[1:] == np.inf))
    most_beds = np.array([bay.beds.max() for bay in plan.bays])
    # Whoever waits for a bay in which some bed will come free is not stuck, and will free a bed in turn.
    while len(stuck):
        held = np.bincount(flow.bay_of_bed[flow.bed[stuck]], minlength=len(most_beds))
        choices = [list(plan.access[patients.group[visit], patients.ward[visit]].bays) for visit in stuck + 1]
        remain = np.array([held[bays].any() and np.all(held[bays] >= most_beds[bays]) for bays in choices])
        if remain.all():
            break
        stuck = stuck[remain]
    return np.bincount(patients.ward[stuck], minlength=len(plan.wards)) > 0
