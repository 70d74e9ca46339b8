"""Control variates for waits, which hold under any pattern of demand.

The control is the wait of a replication's patients at each ward taken alone: first come first served, with
no blocking, priority or giving up. That is a recursion which costs a small part of a simulation, so its mean
comes from further patients who are drawn for it alone. Where the ward is much like that queue, a replication
is then worth several. The estimates stay those of the simulator: the controls have a mean of 0 however
little the two agree.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from scenarios.planning.demand import KnownDemand
from sim.core.compiling import kernel
from sim.core.spec import Array
from sim.models.wards.theory import pollaczek_khinchine
from sim.wards.flow import Flow
from sim.wards.patients import Patients
from sim.wards.plan import Plan

# Assumed, from the benchmark's ward: the cost of drawing patients for the control, as a share of a run.
RELATIVE_COST = 0.08
MAX_EXTRA_DRAWS = 14
MIN_SQUARED_CORRELATION = 0.9


@kernel
def _first_come_first_served(
    order: Array, ward: Array, due: Array, service: Array, servers: Array, days: float
) -> tuple[Array, Array]:
    """Each visit's wait; and by ward, the days of waiting and the visits that wait, from day 0 to `days`."""
    waits = np.zeros(len(due))
    totals = np.zeros((len(servers), 2))
    first = np.cumsum(servers) - servers
    # For each ward, a binary heap of the times at which its servers come free.
    free_at = np.full(servers.sum(), -np.inf)
    for visit in order:
        w = ward[visit]
        if servers[w] == 0:
            continue
        heap = first[w]
        start = max(due[visit], free_at[heap])
        if start > due[visit]:
            waits[visit] = start - due[visit]
            totals[w, 0] += max(min(start, days) - max(due[visit], 0.0), 0.0)
            totals[w, 1] += 0 <= due[visit] < days
        end = start + service[visit]
        node = 0
        while 2 * node + 1 < servers[w]:
            child = 2 * node + 1
            if child + 1 < servers[w]:
                child += free_at[heap + child + 1] < free_at[heap + child]
            if free_at[heap + child] >= end:
                break
            free_at[heap + node] = free_at[heap + child]
            node = child
        free_at[heap + node] = end
    return waits, totals


class PlainQueues:
    """The wards of a plan as plain queues, each with its mean number of beds."""

    def __init__(self, plan: Plan, demand: KnownDemand, warmed_up: bool) -> None:
        self.days = plan.days
        self.demand = demand
        beds = np.array([plan.unit_beds(w) for w in range(len(plan.wards))])
        has_queue = np.isin(np.arange(len(beds)), [each.ward for each in plan.access.values() if each.waits])
        self.beds = np.where(has_queue & np.isfinite(beds), beds, 0).round().astype(int)
        self.turnaround = np.array([ward.turnaround for ward in plan.network.wards.values()])
        self.fast_server_days = np.full(len(beds), np.nan)
        """By ward, the mean days of waiting at one server as fast as all its beds, where known."""
        if demand.steady and warmed_up:
            self._add_fast_servers(plan)

    def _add_fast_servers(self, plan: Plan) -> None:
        traffic = plan.traffic
        rates = plan.arriving(0, plan.days)[:, None] / plan.days * traffic.visits
        # The arrivals at a ward to which nobody returns are Poisson, were beds unlimited before it.
        later_visits = np.linalg.solve(np.eye(len(self.beds)) - traffic.onward, traffic.onward)
        returns = np.einsum("gww->w", later_visits) > 1e-12
        for w in np.flatnonzero((self.beds > 0) & rates.any(axis=0) & ~returns):
            rate, pause = rates[:, w].sum(), self.turnaround[w]
            stay = rates[:, w] @ traffic.mean[:, w] / rate
            square = rates[:, w] @ traffic.mean_square[:, w] / rate + pause * (2 * stay + pause)
            service = (stay + pause) / self.beds[w]
            if rate * service < 1:
                wait = pollaczek_khinchine(rate, service, square / self.beds[w] ** 2)
                self.fast_server_days[w] = rate * plan.days * wait

    def _run(self, patients: Patients, order: Array, servers: Array) -> tuple[Array, Array]:
        speed = servers / np.maximum(self.beds, 1)
        service = (patients.stay + self.turnaround[patients.ward]) * speed[patients.ward]
        return _first_come_first_served(order, patients.ward, patients.due, service, servers, self.days)

    def totals(self, patients: Patients) -> Array:
        """By ward: the days of waiting, the visits that wait, and a statistic less its known mean.

        That is the wait at the fast server where its mean is known, and otherwise the days of care needed.
        """
        order = np.argsort(patients.due, kind="stable")
        _, totals = self._run(patients, order, self.beds)
        needed = patients.stay * self.demand.counts(patients)
        excess = np.bincount(patients.ward, needed, len(self.beds)) - self.demand.bed_days
        known = np.isfinite(self.fast_server_days)
        if known.any():
            _, fast = self._run(patients, order, known.astype(int))
            excess[known] = fast[known, 0] - self.fast_server_days[known]
        return np.column_stack([totals, excess])

    def controls(self, own: Patients, others: Iterable[Patients]) -> Array:
        """By ward, three statistics whose means are 0, from a replication's patients and further draws."""
        totals = np.array([self.totals(own), *map(self.totals, others)])
        controls = totals.mean(axis=0)
        controls[:, :2] = totals[0, :, :2] - controls[:, :2]
        return np.asarray(controls[:, [0, 2, 1]])

    def squared_correlation(self, flows: Sequence[Flow]) -> float:
        """How well the plain queues give the waits of some runs. NaN if nobody waited in them."""
        plain, actual = [], []
        for flow in flows:
            patients = flow.patients
            waits, _ = self._run(patients, np.argsort(patients.due, kind="stable"), self.beds)
            made = np.isfinite(flow.requested)
            began = np.maximum(flow.requested, patients.due)[made]
            plain.append(np.clip(self.days - patients.due, 0, waits)[made])
            actual.append(
                np.maximum(np.minimum(flow.admitted, flow.left).clip(max=self.days)[made] - began, 0)
            )
        x, y = np.concatenate(plain), np.concatenate(actual)
        if not (y > 1e-6).any():
            return math.nan
        return float(np.corrcoef(x, y)[0, 1] ** 2) if x.any() else 0


def extra_draws(squared_correlations: Sequence[float]) -> int:
    """The further draws that give the least variance for their cost; none unless every variant would gain."""
    worst = min((each for each in squared_correlations if not math.isnan(each)), default=0)
    if worst < MIN_SQUARED_CORRELATION:
        return 0
    best = math.sqrt(worst / max(1 - worst, 1e-9) / RELATIVE_COST) - 1
    return min(round(best), MAX_EXTRA_DRAWS)
