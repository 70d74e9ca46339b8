"""Points from which to search a phase-type likelihood. They hold the intensities, and no effects."""

import numpy as np

from estimators.core.stay_observations import Observations
from estimators.phase_type.layout import PhaseTypeLayout
from sim.core.spec import Array


def random_starts(
    layout: PhaseTypeLayout, count: int, data: Observations, rng: np.random.Generator, *, slowing: bool
) -> list[Array]:
    """Phases of very different lengths. Any Coxian has a form with `slowing` phases, the easiest to find."""
    wiring = layout.wiring
    source, target = wiring.routes.T
    typical = np.full(len(source), 3.0)
    typical[wiring.internal :] = layout.exit_shares[target[wiring.internal :]]
    day_case_rate = 0.2 / data.short_stay()
    starts = []
    for _ in range(count):
        totals = np.exp(rng.uniform(np.log(0.3), np.log(20), wiring.phases)) / layout.mean_stay
        if day_case_rate * layout.mean_stay > 20:
            totals[totals.argmax()] = day_case_rate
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
