"""The warm-up that a network needs, from pilot runs."""

import math
from dataclasses import dataclass

import numpy as np

from scenarios.planning.overload import keeps_everyone, overload
from scenarios.planning.replication import Run
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards.flow import Flow
from sim.wards.plan import Plan

PILOT_PATIENTS = 10_000
PILOT_RUNS = 8
UNFILLED = 1e-3
"""The share of their long-run occupancy that unlimited beds may still lack after a warm-up."""
RELAXATION_TIMES = 3
BUSIEST = 0.98
MAX_WARM_UP = 7300


@dataclass(frozen=True)
class Pilot:
    """What a few runs say of how long a network takes to forget that it started empty."""

    fill: float
    """The days after which an empty network of unlimited beds is as good as full."""
    warm_up: float
    """That, and the time that its queues then take to settle."""

    @classmethod
    def of(cls, run: Run, seed: int) -> "Pilot":
        """From the pilot runs of one variant."""
        flows = pilot_flows(run, seed)
        fill = _time_to_fill(flows)
        warm_up = fill + RELAXATION_TIMES * _slowest_relaxation(run.plan, flows)
        return cls(fill, min(math.ceil(warm_up), MAX_WARM_UP))


def pilot_flows(run: Run, seed: int) -> list[Flow]:
    """A few runs, on random numbers that no replication uses."""
    flows: list[Flow] = []
    while len(flows) < PILOT_RUNS and sum(len(flow.patients.arrived) for flow in flows) < PILOT_PATIENTS:
        flow, _ = run.flow(Streams(seed, len(flows), ("pilot",)))
        flows.append(flow)
    return flows


def _time_to_fill(flows: list[Flow]) -> float:
    pathways: list[Array] = [np.zeros(1)]
    for flow in flows:
        patients = flow.patients
        pathways.append(
            np.bincount(patients.person, patients.stay + np.nan_to_num(patients.patience, posinf=0))
        )
    longest = np.sort(np.concatenate(pathways))[::-1]
    # The bed-days beyond each length: what a network that opened that long ago would still lack.
    lacking = np.cumsum(longest) - np.arange(1, len(longest) + 1) * longest
    return float(np.interp(UNFILLED * longest.sum(), lacking, longest))


def _beds_held(plan: Plan, flow: Flow) -> Array:
    """By ward, the mean beds held by its patients, turnaround included, in the second half of a run."""
    wards = flow.patients.ward
    half = (plan.warm_up + plan.days) / 2
    turnaround = np.array([ward.turnaround for ward in plan.network.wards.values()])[wards]
    freed = np.maximum(flow.left + turnaround, flow.admitted)
    held = np.clip(freed, plan.days - half, plan.days) - np.clip(flow.admitted, plan.days - half, plan.days)
    return np.bincount(wards, held, len(plan.wards)) / half


def _longest_queue(plan: Plan, w: int) -> float:
    """Patients who wait in another ward's bed can be no more than those beds."""
    ward, traffic = plan.network.wards[plan.wards[w]], plan.traffic
    if traffic.entry[:, w].any() or not ward.wait_in_bed:
        return ward.queue_limit or math.inf
    feeding = {
        (g, v) for g, v in zip(*np.nonzero(traffic.onward[:, :, w]), strict=True) if (g, v) in plan.access
    }
    return sum(map(plan.mean_beds, {bay for at in feeding for bay in plan.access[at].bays}))


def _slowest_relaxation(plan: Plan, flows: list[Flow]) -> float:
    """The longest relaxation time of any ward's queue, by its formula for heavy traffic."""
    wards = np.concatenate([flow.patients.ward for flow in flows])
    stays = np.concatenate([flow.patients.stay for flow in flows])
    days = np.bincount(wards, stays, len(plan.wards))
    squares = np.bincount(wards, stays**2, len(plan.wards))
    held = np.mean([_beds_held(plan, flow) for flow in flows], axis=0)
    queues = keeps_everyone(plan)
    never_settle, may_never_settle = overload(plan)
    slowest = 0.0
    for w, ward in enumerate(plan.network.wards.values()):
        bays = {bay for (_, where), access in plan.access.items() if where == w for bay in access.bays}
        beds = sum(map(plan.mean_beds, bays))
        has_queue = ward.queue_limit or queues[:, w].any()
        if w in never_settle or not (has_queue and days[w] and 0 < beds < math.inf):
            continue
        busy = min(held[w] / beds, BUSIEST)
        if busy == BUSIEST and w in may_never_settle:
            continue
        discharges = min((1 - math.sqrt(busy)) ** -2, _longest_queue(plan, w) ** 2)
        between_discharges = squares[w] / days[w] / 2 / beds
        slowest = max(slowest, discharges * between_discharges)
    return slowest
