"""Routes that depend on the ward before, as the plain routes that carry the same flows."""

from collections.abc import Mapping

import numpy as np

from sim.core.errors import InputError
from sim.core.spec import Array
from sim.models.wards.care import Care

# Far above the limit on visits, so that only a pathway with no way out is refused here.
ENDLESS = 1e9


def averaged_routes(
    cares: Mapping[str, Care], wards: list[str], entry: Array, onward: Array
) -> dict[str, dict[str, float]]:
    """For each of one class's `cares` that has `next_after`, the share of all its visits to each place.

    `entry` is by ward, and `onward` is from ward to ward as `next` alone has it.
    """
    exceptions = [(name, before) for name, care in cares.items() for before in care.next_after]
    # The states are the wards, and then each ward as it is reached from one that has a route of its own.
    ward_of = np.array([*range(len(wards)), *(wards.index(name) for name, _ in exceptions)])
    own_rows = [[cares[name].next_after[before].get(to, 0.0) for to in wards] for name, before in exceptions]
    moves = np.pad(np.vstack([onward, *own_rows]), [(0, 0), (0, len(exceptions))])
    for state, (name, before) in enumerate(exceptions, start=len(wards)):
        leaving = ward_of == wards.index(before)
        moves[leaving, state] = moves[leaving, wards.index(name)]
        moves[leaving, wards.index(name)] = 0
    # Slightly leaky, so that a circle with no way out has a huge number of visits, and not none at all.
    system = np.eye(len(moves)) - (1 - 1 / ENDLESS**1.5) * moves.T
    visits = np.linalg.solve(system, np.pad(entry, (0, len(exceptions))))
    if not 0 <= visits.sum() < ENDLESS:
        raise InputError(
            "some patients can never leave.", "Send a share of `next_after` to an exit.", key="wards"
        )

    averages = {}
    for name in dict.fromkeys(name for name, _ in exceptions):
        routes = [cares[name].routes()[0], *cares[name].next_after.values()]
        weights = np.maximum(visits[ward_of == wards.index(name)], 0)
        weights = weights / weights.sum() if weights.any() else np.eye(len(routes))[0]
        places = dict.fromkeys(place for route in routes for place in route)
        averages[name] = {to: float(weights @ [route.get(to, 0.0) for route in routes]) for to in places}
    return averages
