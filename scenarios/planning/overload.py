"""Wards that have no steady state, because they are overloaded or in gridlock."""

import math
from typing import NamedTuple

import numpy as np

from sim.core.clock import YEAR
from sim.core.spec import Array
from sim.wards.flow import Flow
from sim.wards.plan import Access, Plan


class Overload(NamedTuple):
    """What the mean flows say of the wards, by position."""

    certain: set[int]
    """Their own patients need more bed-days than they can get."""
    possible: set[int]
    """They lie behind such a ward, or are blocked by one. Only the run can tell."""


def _never_full(plan: Plan, access: Access) -> bool:
    return any(plan.bays[bay].beds.min() == math.inf for bay in access.bays)


def _listed(plan: Plan) -> Array:
    """By class, whether it comes by way of a waiting list, and so only when there is a bed."""
    lists = plan.network.waiting_lists.values()
    return np.isin(plan.classes, [group for waiting_list in lists for group in waiting_list.classes])


def keeps_everyone(plan: Plan) -> Array:
    """By class and ward, whether a patient is sure to be admitted in the end."""
    sure = np.zeros(plan.traffic.entry.shape, bool)
    for at, access in plan.access.items():
        waits_for_ever = access.waits and access.queue_limit == math.inf and not plan.cares[at].patience
        sure[at] = waits_for_ever or _never_full(plan, access)
    return sure


def overload(plan: Plan) -> Overload:
    """Over the period or, since demand can outgrow the beds, over its last year."""
    certain: set[int] = set()
    possible: set[int] = set()
    sure = keeps_everyone(plan)
    for since in {0, max(plan.days - YEAR, 0)}:
        found = _Loads(plan, sure, since).overload()
        certain |= found.certain
        possible |= found.certain | found.possible
    return Overload(certain, _with_those_blocked(plan, possible) - certain)


def _with_those_blocked(plan: Plan, wards: set[int]) -> set[int]:
    traffic = plan.traffic
    sends_to = np.einsum("gw,gwv->wv", traffic.visits, traffic.onward) > 0
    sends_to &= [ward.wait_in_bed for ward in plan.network.wards.values()]
    while True:
        wider = wards | set(np.flatnonzero(sends_to[:, sorted(wards)].any(axis=1)).tolist())
        if wider == wards:
            return wards
        wards = wider


class _Loads:
    """The beds that patients who never leave a queue need, and those that there are, from one day on."""

    def __init__(self, plan: Plan, sure: Array, since: float) -> None:
        self.plan = plan
        self.sure = sure
        rates = plan.arriving(since, plan.days) / (plan.days - since)
        self.rates = rates * plan.traffic.known * ~_listed(plan)
        self.beds = [plan.mean_beds(bay, since) for bay in range(len(plan.bays))]
        for unit in plan.unit_plans:
            self.beds[unit.bays[-1]] += sum(step.beds for step in unit.spec.escalation)

    def overload(self) -> Overload:
        at_first = self._exceeded(self.sure)
        if len(at_first) < 2:
            return Overload(at_first, set())
        # A ward behind an overloaded one gets only what that one lets through.
        certain = set()
        for w in at_first:
            passable = self.sure.copy()
            passable[:, sorted(at_first - {w})] = False
            certain |= {w} & self._exceeded(passable)
        return Overload(certain or at_first, at_first)

    def _exceeded(self, passable: Array) -> set[int]:
        """The wards whose patients do not fit in their bays, beside those who can use fewer of them."""
        plan = self.plan
        flows = self.rates[:, None] * plan.traffic.reach(passable) * self.sure
        loads: dict[frozenset[int], float] = {}
        wards: dict[frozenset[int], set[int]] = {}
        for at, access in plan.access.items():
            if flows[at]:
                bays = frozenset(bay for bay in access.bays if self.beds[bay])
                turnaround = min((plan.bays[bay].turnaround for bay in bays), default=0)
                loads[bays] = loads.get(bays, 0) + flows[at] * (plan.traffic.mean[at] + turnaround)
                wards.setdefault(bays, set()).add(access.ward)
        found: set[int] = set()
        for bays, load in loads.items():
            within = [fewer for fewer in loads if fewer < bays]
            # Others cannot take more than the beds that they can reach.
            reachable = sum(self.beds[bay] for bay in frozenset[int]().union(*within))
            others = min(sum(loads[fewer] for fewer in within), reachable)
            if load + others >= sum(self.beds[bay] for bay in bays) * (1 - 1e-9):
                found |= wards[bays]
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
        held = np.bincount(flow.bay_of_bed[flow.last_bed()[stuck]], minlength=len(most_beds))
        choices = [list(plan.access[patients.group[visit], patients.ward[visit]].bays) for visit in stuck + 1]
        remain = np.array([held[bays].any() and np.all(held[bays] >= most_beds[bays]) for bays in choices])
        if remain.all():
            break
        stuck = stuck[remain]
    return np.bincount(patients.ward[stuck], minlength=len(plan.wards)) > 0
