"""The measures of a ward: their names, units and definitions, and which of them a ward can have."""

import math
from typing import Literal, NamedTuple

from sim.models.wards.beds import UNLIMITED
from sim.models.wards.network import Pathway

EVERYWHERE = "(all)"
"""Stands for the ward, in figures for the whole network."""


class DayWindow(NamedTuple):
    """A part of the period, from one day to another."""

    since: float
    until: float
    limit: float | None = None
    """For a share of nights, the most that a night may have."""


class Key(NamedTuple):
    """What an estimate is of."""

    ward: str
    """Or a pool, or a waiting list."""
    group: str | None
    """A class, or None for all of them."""
    measure: str
    window: DayWindow | None = None
    """None for the whole period."""


class Measure(NamedTuple):
    """How a report names, writes and defines a measure."""

    label: str
    unit: Literal["share", "days", "beds", "count", "money"]
    definition: str


QUANTILES = {"occupancy_p10": 0.1, "occupancy_p50": 0.5, "occupancy_p90": 0.9, "occupancy_p95": 0.95}

MEASURES = {
    "arrivals": Measure("Arrivals", "count", "Requests for a bed in the period, transfers included."),
    "admissions": Measure("Admissions", "count", "Stays that began in the period, in whichever bed."),
    "p_turned_away": Measure(
        "Turned away", "share", "Arrivals who found no bed and no place in a queue. They leave the pathway."
    ),
    "p_overflow": Measure(
        "Sent to overflow", "share", "Admissions to another ward's bed, as a share of arrivals."
    ),
    "p_wait": Measure("Had to wait", "share", "Arrivals who joined a queue, for however short a time."),
    "p_gave_up": Measure(
        "Gave up", "share", "People who left a queue without a bed, as a share of arrivals."
    ),
    "mean_wait": Measure(
        "Mean wait",
        "days",
        "All days of waiting in the period, over the arrivals who were not turned away. It counts those who "
        "did not wait, those who gave up, the wait so far of those still waiting at the end, and the time "
        "already waited by those in a census.",
    ),
    "mean_wait_if_waiting": Measure(
        "Mean wait of those who waited", "days", "The same days, over those who waited."
    ),
    "mean_queue": Measure("Mean queue", "beds", "People waiting for the ward, averaged over time."),
    "still_waiting": Measure("Still waiting at the end", "beds", "People in the queue when the period ends."),
    "occupancy": Measure(
        "Beds in use",
        "beds",
        "The ward's own beds that hold a patient, averaged over time. Blocked beds and other wards' overflow "
        "count; turnaround does not.",
    ),
    "utilisation": Measure(
        "Share of beds in use", "share", "Beds in use, over those open and any closed ones not yet empty."
    ),
    **{
        name: Measure(
            f"Beds in use, {p * 100:.0f}th percentile", "beds", f"Not exceeded for {p:.0%} of the time."
        )
        for name, p in QUANTILES.items()
    },
    "blocked_bed_days": Measure(
        "Blocked bed-days",
        "count",
        "Days for which its beds were kept by patients waiting for their next ward.",
    ),
    "p_gridlock": Measure(
        "Runs that ended in gridlock",
        "share",
        "Replications that ended with its patients waiting for beds whose holders were waiting for theirs.",
    ),
    "demand": Measure("Beds wanted", "beds", "The mean beds in use if every ward had unlimited beds."),
    "p_demand_full": Measure(
        "Demand fills the beds",
        "share",
        "With unlimited beds, the share of time with at least this many in use.",
    ),
    "p_delay": Measure(
        "Delay, as a loss",
        "share",
        "With unlimited beds, the time with exactly this many in use over the time with at most this many. "
        "For steady random arrivals it is Erlang B: the share who would be turned away if nobody could wait.",
    ),
    "p_nights_in_use": Measure(
        "Nights within the limit", "share", "Midnights at which the share of beds in use was within the goal."
    ),
    "p_nights_queue": Measure(
        "Nights with a short enough queue", "share", "Midnights at which the queue was within the goal."
    ),
    "escalation_days": Measure(
        "Days in escalation", "count", "Days on which escalation beds were in service."
    ),
    "escalation_bed_days": Measure(
        "Escalation bed-days", "count", "Those beds, times their days in service."
    ),
    "escalation_cost": Measure("Cost of escalation", "money", "Of those bed-days. It is part of the cost."),
    "referrals": Measure("Referrals", "count", "Patients who joined the waiting list in the period."),
    "treated": Measure("Treated", "count", "Patients admitted from the list."),
    "removals": Measure("Removals", "count", "Patients who left the list untreated."),
    "cancellations": Measure("Cancellations", "count", "Booked admissions put off for want of a bed."),
    "p_cancelled": Measure("Cancelled", "share", "Cancellations, as a share of booked admissions."),
    "p_slots_unused": Measure("Slots left empty", "share", "Theatre slots for which nobody could be booked."),
    "mean_list_wait": Measure(
        "Mean wait on the list", "days", "From referral to admission, of those treated."
    ),
    "list_size": Measure("On the list at the end", "count", "Patients still waiting when the period ends."),
    "p_within_standard": Measure(
        "Within the standard",
        "share",
        "Of those still on the list at the end, the share who have waited under the standard's weeks. It "
        "covers only the list for admission.",
    ),
    "theatre_cost": Measure("Cost of theatres", "money", "Of the slots and cancellations of a list."),
    "cost": Measure("Cost", "money", "Over the whole period, at the unit costs given."),
    "deaths": Measure("Deaths in the cohort", "count", "In the period, in hospital or out of it."),
    "person_years": Measure("Years lived by the cohort", "count", "In follow-up, during the period."),
    "programme_cost": Measure("Programme cost", "money", "For the years lived by those whom it reached."),
    "claims_cost": Measure("Cost of other claims", "money", "The cohort's claims that are not admissions."),
}
OF_TARGETS = {
    "met": Measure(
        "Met", "count", "Patients who met the target, among those whose deadline fell in the period."
    ),
    "missed": Measure("Missed", "count", "The others: still waiting or in, turned away, or gave up."),
    "p_met": Measure("Share who met", "share", "Met, over met and missed."),
}
"""Each is followed by a dot and the target's name, as in `p_met.four_hours`."""

OF_QUEUES = ("mean_wait", "mean_wait_if_waiting", "mean_queue")
"""These have no value in a ward whose queue grows without end."""
OF_FULL_WARDS = ("p_turned_away", "p_overflow", "p_wait", "p_gave_up")
"""What happens to patients who find no bed."""
OF_DEMAND = ("demand", "p_delay", "p_demand_full")
"""These come from the same patients in unlimited beds."""


def describe(name: str) -> Measure:
    """A measure, or a target's, such as `p_met.four_hours`."""
    kind, _, target = name.partition(".")
    if target:
        return OF_TARGETS[kind]._replace(label=f"{OF_TARGETS[kind].label} '{target}'")
    return MEASURES[name]


def highest(measure: str) -> float:
    """The top of a measure's range."""
    return 1 if describe(measure).unit == "share" else math.inf


def impossible(network: Pathway, name: str) -> dict[str, str]:
    """The measures that must be 0 in a ward, each with the key that would change that."""
    ward = network.wards[name]
    endless = {other for other, unit in network.wards.items() if unit.beds == UNLIMITED and not unit.calendar}
    cares = [] if name in endless else [care for care in map(ward.care, network.arrivals) if care.stay]
    may_find_no_bed = [care for care in cares if endless.isdisjoint(care.overflow or ())]
    waits = any(care.when_full != "turn_away" for care in may_find_no_bed)
    found = {}
    if not any(care.when_full == "turn_away" or ward.queue_limit is not None for care in may_find_no_bed):
        found["p_turned_away"] = 'when_full = "turn_away"'
    if not any(care.overflow for care in cares):
        found["p_overflow"] = "`overflow`"
    if not (waits and any(care.patience for care in cares)):
        found["p_gave_up"] = "`patience`"
    listed = {group for waiting_list in network.waiting_lists.values() for group in waiting_list.classes}
    if name in endless or not any(network.arrivals[group].to.get(name) for group in listed):
        found["p_cancelled"] = "patients from a waiting list"
    if not waits:
        found |= dict.fromkeys(("p_wait", *OF_QUEUES, "still_waiting"), 'when_full = "wait"')
    return found
