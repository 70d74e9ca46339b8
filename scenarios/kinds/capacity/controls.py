"""Control variates: what a ward's patients would do with unlimited beds, less its known mean.

None depends on the number of beds, so what-ifs that change only beds are adjusted alike.
"""

import numpy as np
from scipy import special

from scenarios.kinds.capacity.theory import demand_of, due
from sim.core.spec import Array
from sim.models.wards.traffic import poisson_pmf
from sim.wards.patients import Patients
from sim.wards.plan import Plan

# A queue remembers the work that came in over about this many mean stays.
MEMORY = 8
STEPS_PER_MEMORY = 8
MAX_STEPS = 100_000
# In standard deviations above the mean demand, most useful first.
KNOTS = (0.5, -0.5, 1.5)
# A control that answers to fewer busy spells than this in a batch is too skewed to trust.
MIN_SPELLS = 4


def _memory(plan: Plan, w: int) -> float:
    visits, bed_days = due(plan, w)
    return MEMORY * bed_days / visits if visits else 0


def busy_spells(plan: Plan, patients: Patients, w: int) -> Array:
    """The mean square and cube of the recent excess of work, each less an unbiased estimate of itself.

    A weighted sum over Poisson arrivals has as its second and third central moments the expected sums
    of its terms' squares and cubes. So both differences have a mean of exactly 0, for any law of stay.
    """
    if not (memory := _memory(plan, w)):
        return np.zeros(2)
    lap = plan.warm_up + plan.days
    steps = int(min(STEPS_PER_MEMORY * lap / memory, MAX_STEPS)) + 1
    here = patients.ward == w
    work = np.bincount(patients.person[here], patients.stay[here], len(patients.arrived))
    step = np.minimum(((patients.arrived + plan.warm_up) * (steps / lap)).astype(int), steps - 1)
    weights = np.exp(-np.arange(5 * STEPS_PER_MEMORY) / STEPS_PER_MEMORY)
    first = int(plan.warm_up / lap * steps)

    def recent(power: int, expected: float = 0) -> Array:
        totals = np.bincount(step, work**power, steps) - expected
        return np.convolve(totals, weights**power)[first:steps]

    excess = recent(1, demand_of(plan, w) * lap / steps)
    return np.array([np.mean(excess**power - recent(power)) for power in (2, 3)])


def of_steady_demand(
    plan: Plan, w: int, shares: Array, spells: Array, arrivals: Array, batch: float
) -> list[Array]:
    """Most useful first. `shares` is the time at each level of demand, whose law is Poisson."""
    load, visits = demand_of(plan, w), due(plan, w)[0] * batch
    levels = np.arange(max(len(shares), int(load + 12 * load**0.5) + 30))
    surprise = np.pad(shares, ((0, len(levels) - len(shares)), (0, 0))) - poisson_pmf(levels, load)[:, None]
    knots = [knot for z in KNOTS if (knot := round(load + z * load**0.5)) > 0]
    hinges = [
        np.maximum(levels - knot, 0) @ surprise
        for knot in dict.fromkeys(knots)
        if special.pdtrc(knot, load) * visits >= MIN_SPELLS * load
    ]
    long = list(spells) if visits >= MIN_SPELLS * MEMORY * max(load, 1) else []
    return [levels @ surprise, *hinges[:1], *long, arrivals, *hinges[1:]]
