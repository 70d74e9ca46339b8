"""Points from which to search a phase-type likelihood."""

import itertools

import numpy as np

from estimators.core.stay_observations import Observations
from estimators.phase_type.layout import PhaseTypeLayout
from sim.core.spec import Array


def day_case_rate(layout: PhaseTypeLayout, data: Observations) -> float | None:
    """A rate for a phase of day cases, if many stays are far shorter than the mean."""
    rate = 0.2 / data.short_stay()
    return rate if rate * layout.mean_stay > 20 else None


def random_starts(
    layout: PhaseTypeLayout, count: int, data: Observations, rng: np.random.Generator, *, slowing: bool
) -> list[Array]:
    """Phases of very different lengths. Any Coxian has a form with `slowing` phases, the easiest to find."""
    wiring = layout.wiring
    source, target = wiring.routes.T
    typical = np.full(len(source), 3.0)
    typical[wiring.internal :] = layout.exit_shares[target[wiring.internal :]]
    fastest = day_case_rate(layout, data)
    starts = []
    for _ in range(count):
        totals = np.exp(rng.uniform(np.log(0.3), np.log(20), wiring.phases)) / layout.mean_stay
        if fastest:
            totals[totals.argmax()] = fastest
        if slowing:
            totals = np.sort(totals)[::-1]
        shares = rng.gamma(1.5, size=len(source)) * typical
        rates = totals[source] * shares / np.bincount(source, shares)[source]
        hazards = rng.uniform(0.2, 1.2, len(wiring.hazards))
        starts.append(layout.working(np.r_[rates, hazards]))
    return starts


def _coxian_rows(layout: PhaseTypeLayout, x: Array) -> Array:
    """For each phase of a Coxian: its onward rate, and then its rate to each exit."""
    rates = layout.natural(x)
    phases = layout.wiring.phases
    return np.column_stack([np.r_[rates[: phases - 1], 0], rates[phases - 1 :].reshape(phases, -1)])


def _coxian_start(layout: PhaseTypeLayout, rows: Array) -> Array:
    return layout.working(np.r_[rows[:-1, 0], rows[:, 1:].ravel()])


def grown_starts(layout: PhaseTypeLayout, smaller: PhaseTypeLayout, x: Array) -> list[Array]:
    """A Coxian with one phase fewer, at `x`: with a short delay before each phase, and a slow phase last."""
    rows = _coxian_rows(smaller, x)
    grown = []
    for place, row in enumerate(rows):
        delay = np.r_[1, 0.05 * layout.exit_shares] * 3 * row.sum()
        grown.append(np.insert(rows, place, delay, axis=0))
    longer_tail = np.vstack([rows, rows[-1] / 4])
    longer_tail[-2, 0] = rows[-1].sum() / 50
    return [_coxian_start(layout, start) for start in [*grown, longer_tail]]


def reordered_starts(layout: PhaseTypeLayout, x: Array) -> list[Array]:
    """A Coxian at `x`, with a phase moved by one place, or to or from an end; and with its exits alone moved.

    Where covariates act differently on leaving and on moving onward, every such order has its own maximum.
    """
    rows = _coxian_rows(layout, x)
    totals = np.maximum(rows.sum(axis=1, keepdims=True), 0.1 / layout.mean_stay)
    # With an onward route from the last phase, and a little of each exit from all, any can stand anywhere.
    rows[-1, 0] = totals[-1, 0]
    rows[:, 1:] += 0.02 * totals * layout.exit_shares
    shares = rows / rows.sum(axis=1, keepdims=True)
    orders = {}
    for old, new in itertools.permutations(range(len(rows)), 2):
        order = list(range(len(rows)))
        order.insert(new, order.pop(old))
        if abs(new - old) == 1 or {old, new} & {0, len(rows) - 1}:
            orders[tuple(order)] = abs(new - old)
    variants = [(totals[list(order)], shares[list(order)]) for order in orders]
    variants += [(totals, shares[list(order)]) for order, distance in orders.items() if distance == 1]
    starts = []
    for speeds, routes in variants:
        routes[-1, 0] = 0
        moved = speeds * routes / routes.sum(axis=1, keepdims=True)
        starts.append(np.r_[_coxian_start(layout, moved), x[layout.intensities :]])
    return starts


def reassigned_starts(layout: PhaseTypeLayout, x: Array, others: list[Array]) -> list[Array]:
    """The intensities of each of `others`, with the effects of `x` left to one block of rates at a time.

    A covariate can lengthen stays by slowing the exits or by slowing the moves, and each has its own maximum.
    """
    starts = []
    for number, intensities in enumerate(others):
        block = layout.blocks[number % len(layout.blocks)]
        alike = [x[other.parameters] for other in layout.blocks if other.design.terms == block.design.terms]
        start = np.pad(intensities[: layout.intensities], (0, layout.size - layout.intensities))
        start[block.parameters] = np.clip(1.5 * np.median(alike, axis=0), -1, 1)
        starts.append(start)
    return starts
