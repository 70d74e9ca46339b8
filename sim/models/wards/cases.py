"""The keys with which each exact result holds.

A result is offered only where every key that differs from its default is listed here. So a key that is
added to `Network` switches those results off until somebody has shown that they still hold, and lists it.
"""

from collections.abc import Collection

import numpy as np

from sim.core.spec import Array, Spec
from sim.models.wards.network import Pathway

STEADY_ARRIVALS = frozenset({"rate", "scale", "to", "priority", "population", "counted_days"})
"""A Poisson process at a constant rate."""
TIMETABLED_ARRIVALS = STEADY_ARRIVALS | {
    *("hourly", "weekdays", "monthly", "holidays", "growth", "surges", "group_size", "booked", "drift")
}
"""Arrivals whose expected number in any period is the integral of a known rate."""

CARE = frozenset({"stay", "stay_before", "next", "when_full", "overflow", "patience"})
"""Stays and routes that are independent of the date and of each other."""
FIXED_BEDS = CARE | {"beds", "turnaround", "costs", "queue_limit", "wait_in_bed", "stay_scale", "classes"}
"""A ward whose beds are always open, and open to all of its patients alike."""
CALENDAR_BEDS = FIXED_BEDS | {"calendar"}
"""A ward whose open beds are known in advance."""
ANY_BEDS = CALENDAR_BEDS | {"ring_fenced", "escalation", "move_back"}
"""A ward whose keys decide who gets a bed and when, and not what a patient needs."""

NETWORK = frozenset({"arrivals", "wards", "pools", "waiting_lists", "drifts", "exits", "start"})


def uses_only(spec: Spec, listed: Collection[str], among: type[Spec] | None = None) -> bool:
    """Whether every key of `spec` is listed or at its default; with `among`, every key of that class."""
    return all(
        name in listed or getattr(spec, name) == field.get_default(call_default_factory=True)
        for name, field in (among or type(spec)).model_fields.items()
    )


def stays_follow_their_laws(network: Pathway) -> bool:
    """Whether each stay and route is a plain draw from its law, as `Traffic` takes it to be."""
    return uses_only(network, NETWORK, among=Pathway) and all(
        uses_only(ward, ANY_BEDS) and all(uses_only(care, CARE) for care in ward.classes.values())
        for ward in network.wards.values()
    )


def timetabled_classes(network: Pathway) -> Array:
    """By class, whether the expected number of its arrivals in any period is known."""
    listed = {group for waiting_list in network.waiting_lists.values() for group in waiting_list.classes}
    return np.array(
        [
            arrivals.rate is not None and group not in listed and uses_only(arrivals, TIMETABLED_ARRIVALS)
            for group, arrivals in network.arrivals.items()
        ]
    )


def has_steady_arrivals(network: Pathway) -> bool:
    """Whether every class arrives as a Poisson process at a constant rate."""
    return not network.waiting_lists and all(
        arrivals.rate is not None and uses_only(arrivals, STEADY_ARRIVALS)
        for arrivals in network.arrivals.values()
    )
