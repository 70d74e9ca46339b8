"""Control variates: what a ward's patients would do with unlimited beds, less its known mean.

None depends on the number of beds, so what-ifs that change only beds are adjusted alike.
"""

import numpy as np
from scipy import special

from scenarios.planning.demand import KnownDemand
from scenarios.planning.spans import split_by
from sim.core.spec import Array
from sim.models.wards.traffic import poisson_pmf
from sim.wards.patients import Patients
from sim.wards.plan import Plan

# A queue remembers the work that came in over about this many mean stays.
MEMORY = 8
STEPS_PER_MEMORY = 8
MAX_STEPS = 100_000
FADING = np.exp(-np.arange(5 * STEPS_PER_MEMORY) / STEPS_PER_MEMORY)
# Levels of demand, in standard deviations above its mean, most useful first.
THRESHOLDS = (0.5, -0.5, 1.5)
# A control that answers to fewer busy spells than this in a batch is too skewed to trust.
MIN_SPELLS = 4


def busy_spells(plan: Plan, patients: Patients, demand: KnownDemand) -> Array:
    """By ward, the mean square and cube of the recent excess of work, less unbiased estimates of them.

    A weighted sum over Poisson arrivals has as its second and third central moments the expected sums
    of its terms' squares and cubes. So both differences have a mean of exactly 0, for any law of stay.
    """
    controls = np.zeros((len(plan.wards), 2))
    lap = plan.warm_up + plan.days
    for w, visits in enumerate(split_by(patients.ward, len(plan.wards))):
        if not demand.bed_days[w]:
            continue
        memory = MEMORY * demand.bed_days[w] / demand.visits[w]
        steps = int(min(STEPS_PER_MEMORY * lap / memory, MAX_STEPS)) + 1
        reported = slice(int(plan.warm_up / lap * steps), steps)
        # A person's return visits are not independent, so all their work counts on arrival.
        people = patients.person[visits]
        is_first = np.diff(people, prepend=-1) > 0
        work = np.bincount(np.cumsum(is_first) - 1, patients.stay[visits])
        arrived = patients.arrived[people[is_first]] + plan.warm_up
        step = np.minimum((arrived * (steps / lap)).astype(int), steps - 1)
        expected = demand.bed_days[w] / plan.days * lap / steps
        excess = np.convolve(np.bincount(step, work, steps) - expected, FADING)[reported]
        for column, power in enumerate((2, 3)):
            moment = np.convolve(np.bincount(step, work**power, steps), FADING**power)[reported]
            controls[w, column] = np.mean(excess**power - moment)
    return controls


def of_steady_demand(
    load: float, visits: float, shares: Array, spells: Array, arrivals: Array
) -> list[Array]:
    """The controls of a ward whose demand is Poisson, by batch, most useful first.

    load: the mean of that demand.
    visits: those expected in the smallest batch.
    shares: the time at each level of demand.
    spells: the ward's `busy_spells`.
    arrivals: its visits, less their mean.
    """
    levels = np.arange(max(len(shares), int(load + 12 * load**0.5) + 30))
    deviations = np.pad(shares, ((0, len(levels) - len(shares)), (0, 0))) - poisson_pmf(levels, load)[:, None]
    above_thresholds = []
    for threshold in dict.fromkeys(round(load + z * load**0.5) for z in THRESHOLDS):
        if threshold > 0 and special.pdtrc(threshold, load) * visits >= MIN_SPELLS * load:
            above_thresholds.append(np.maximum(levels - threshold, 0) @ deviations)
    controls = [levels @ deviations, *above_thresholds[:1]]
    if visits >= MIN_SPELLS * MEMORY * max(load, 1):
        controls += list(spells)
    return [*controls, arrivals, *above_thresholds[1:]]
