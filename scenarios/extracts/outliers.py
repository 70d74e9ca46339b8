"""The evidence that a few values are no data: a leap beyond the tail, a code for "unknown", or a total."""

from typing import NamedTuple

import numpy as np
from scipy import special

from sim.core.spec import Array

SAMPLE = 20_000
FEWEST = 10
"""With fewer other values, nothing is known of their tail."""
FEW_SHARE = 0.03
"""Assumed: more values than three, or than this share, are a group of their own, unless all are equal."""
PLACEHOLDERS = np.array(
    [
        *(-9999, -999, -99, -9, -1, 0, 88, 99, 99.9, 99.99, 777, 888, 998, 999, 999.9, 999.99),
        *(7777, 8888, 9998, 9999, 9999.99, 88888, 99999, 99999.99, 999999, 9999999, 99999999),
    ]
)
# Assumed: the least spread, on the log scale, that any tail is taken to have.
_LEAST_SIGMA, _LEAST_SPACING = 0.25, 0.1
# Assumed: the share of values that tell of the tail, and the ratio of misfits that rules a law out.
_UPPER_SHARE, _AS_GOOD_A_FIT = 0.9, 2


def thinned(values: Array) -> Array:
    """The known values; of very many, an even sample and all those that lie outside its range."""
    sample = values[:: len(values) // SAMPLE + 1]
    sample = sample[~np.isnan(sample)]
    if len(values) < SAMPLE:
        return sample
    outside = (values < sample.min(initial=np.inf)) | (values > sample.max(initial=-np.inf))
    return np.concatenate([sample, values[outside]])


class Leap(NamedTuple):
    """The values from `smallest` up stand apart, by a gap that a share `chance` of clean files show."""

    smallest: float = np.inf
    chance: float = 1.0


def _descending_logs(descending: Array) -> Array:
    """Logarithms, with the ties among whole numbers spread evenly over the unit that each stands for."""
    if (descending[:1000] % 1 > 0).mean() > 0.1:
        return np.asarray(np.log(descending))
    first = np.searchsorted(-descending, -descending, "left")
    ties = np.searchsorted(-descending, -descending, "right") - first
    return np.asarray(
        np.log(np.maximum(descending, 1) + 0.5 - (np.arange(len(descending)) - first + 0.5) / ties)
    )


def _pareto_chance(logs: Array, least_spacing: float) -> float:
    """The chance of the gap below the largest value, if the tail is a power law.

    The gaps between log order statistics, each times its rank, are then independent exponentials (Renyi).
    """
    m = min(len(logs) - 2, max(10, len(logs) // 10), 50)
    spacings = -np.diff(logs[: m + 2]) * np.arange(1, m + 2)
    return float((1 + spacings[0] / max(spacings[1:].mean(), least_spacing) / m) ** -m)


class _Line(NamedTuple):
    """The normal law that the top of a quantile plot implies, and how well it fits."""

    mean: float
    sd: float
    correlation: float


def _normal_line(descending: Array, top: int, among: int) -> _Line:
    """The line through the `top` largest of `among` values."""
    ranks = np.arange(0, top, top // 2000 + 1)
    scores = -special.ndtri((ranks + 0.625) / (among + 0.25))
    (score_variance, covariance), (_, variance) = np.cov(scores, descending[ranks])
    sd = max(covariance / score_variance, 1e-9)
    correlation = covariance / np.sqrt(max(score_variance * variance, 1e-18))
    return _Line(descending[ranks].mean() - sd * scores.mean(), sd, correlation)


def _normal_chance(descending: Array, least_sd: float) -> float:
    """The chance that the largest value lies so far beyond the next, if the others' tail is normal.

    The law is fitted to all the others if they are many and their upper half agrees, or else to that half;
    but to their tip if that is clearly more spread.
    """
    others = descending[1:]
    n = len(others)
    half, tip = max(n // 2, FEWEST), min(max(n // 20, 15), n)
    whole, upper, top = (_normal_line(others, count, n) for count in (n, half, tip))
    if tip < half and top.sd > upper.sd * (1 + 2 / np.sqrt(tip)):
        line, freedom = top, 3.0 * tip
    elif n >= 100 and abs(upper.sd / whole.sd - 1) < 1 / np.sqrt(half) and top.sd < 1.2 * whole.sd:
        line, freedom = whole, n - 1.0
    else:
        line, freedom = upper, 0.7 * half
    # Student's t allows for the error in the SD.
    beyond_leap, beyond_next = special.stdtr(freedom, (line.mean - descending[:2]) / max(line.sd, least_sd))
    return float(beyond_leap / beyond_next) if beyond_next > 0 else 1.0


def _light_tail_chance(logs: Array) -> float:
    """The chance of the gap below the largest value, under a lognormal law or a gamma that fits better."""
    chance = _normal_chance(logs, _LEAST_SIGMA)
    # The cube root of a gamma variable is nearly normal (Wilson and Hilferty).
    roots = np.exp((logs - logs[1]) / 3)
    n = len(logs) - 1
    misfit_of_logs, misfit_of_roots = (1 - _normal_line(x[1:], n, n).correlation for x in (logs, roots))
    if misfit_of_roots < misfit_of_logs / 3:
        # Real stays with a gamma's bulk often have a longer tail, so this counts for less.
        chance = min(chance, _normal_chance(roots, _LEAST_SIGMA * np.median(roots) / 3) ** 0.6)
    power_law = _pareto_chance(logs, _LEAST_SPACING)
    return min(max(chance, power_law**3), power_law)


def leap_in_tail(sizes: Array, *, heavy_tail: bool = False) -> Leap:
    """The most surprising gap between the few largest positive `sizes` and the others.

    The others' tail is taken as lognormal or gamma, or with `heavy_tail` as a power law. A gap that a power
    law often gives is never surprising, since real tails are often heavier than their bulk suggests.
    """
    descending = np.sort(sizes[sizes > 0])[::-1]
    n = len(descending)
    if n <= FEWEST + 1:
        return Leap()
    logs = _descending_logs(descending)
    tied = int(np.count_nonzero(descending == descending[0]))
    few = min(max(3, int(FEW_SHARE * n), tied if tied < n / 3 else 0), n - FEWEST - 1)
    counts = np.arange(1, few + 1)
    gaps = np.log(descending[:few] / descending[1 : few + 1])
    best = Leap()
    for k in counts[np.argsort(-gaps)[:3]].tolist():
        if heavy_tail:
            chance = _pareto_chance(logs[k - 1 :], 2 * _LEAST_SPACING)
        else:
            chance = _light_tail_chance(logs[k - 1 :])
        # Several values beyond one gap are rarer still, but real ones come in clusters: two count at most.
        if k > 1:
            chance = min(chance, 10 * chance**2)
        if gaps[k - 1] > 0 and chance < best.chance:
            best = Leap(float(descending[k - 1]), chance)
    return best


def chance_of_largest(sizes: Array) -> float:
    """The share of files whose largest size would be as large, under a law that is fitted to the others.

    The law is lognormal or gamma; where both fit, whichever gives less. This is a sharper test than that for
    a leap, but trusts the law's tail, and so is fit to name a row and not to stop at it.
    """
    descending = np.sort(sizes[sizes > 0])[::-1]
    n = len(descending)
    if n <= FEWEST + 1 or descending[0] == descending[1]:
        return 1.0
    logs = _descending_logs(descending) - np.log(descending[1])
    # Stays of no nights are the foot of the same law, so they count in the ranks.
    among = int(np.count_nonzero(sizes >= 0)) - 1
    top = min(n - 1, max(FEWEST, int(_UPPER_SHARE * among)))
    chances, misfits = [], []
    for values in (logs, np.exp(logs / 3)):
        line = _normal_line(values[1:], top, among)
        chances.append(among * special.stdtr(top - 1, (line.mean - values[0]) / line.sd))
        misfits.append(1 - line.correlation)
    fitting = np.array(misfits) <= _AS_GOOD_A_FIT * max(min(misfits), 1e-9)
    return float(np.min(np.array(chances)[fitting], initial=1))


def _is_isolated(code: float, count: int, others: Array) -> bool:
    """Whether a code lies far outside all the other values."""
    low, high = others.min(), others.max()
    gap = max(code - high, low - code)
    if abs(code) < 10 and len(np.unique(others[:10_000])) <= FEWEST:
        return False
    if code < 0 < low:
        return True
    return bool(gap > 2 * (high - low) or (count > 1 and gap > 2 * others.std()))


def _is_spike(code: float, count: int, others: Array) -> bool:
    """Whether a code within the range of the other values is far more common than those near it."""
    if abs(code) < 10 or count < 3:
        return False
    reach = abs(code) / 4
    near = others[np.abs(others - code) <= reach]
    adjacent = max(np.count_nonzero(near == code + step) for step in (-1, 1))
    expected = max((len(near) + 1) / (2 * reach), adjacent if adjacent > 2 else 0)
    return bool(count > 4 * expected and special.pdtrc(count - 1, expected) < 1e-5)


def placeholders_in(values: Array, codes: Array = PLACEHOLDERS, *, spikes: bool = True) -> Array:
    """Which `codes`, such as 999, stand out among known values. `spikes` looks inside their range too."""
    low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
    counts = {code: int(np.count_nonzero(values == code)) for code in codes[(low <= codes) & (codes <= high)]}
    present = [code for code, count in counts.items() if count]
    if not present:
        return codes[:0]
    found: list[float] = []
    others = values
    # From the outside in, so that 9999 does not hide 999.
    for code in sorted(present, key=abs, reverse=True):
        rest = others[others != code]
        if len(rest) < 3 or counts[code] > 2 * len(rest):
            continue
        if _is_isolated(code, counts[code], rest) or (spikes and _is_spike(code, counts[code], rest)):
            found.append(code)
            others = rest
    return np.array(found)


def repeated_maximum(values: Array) -> Array:
    """The largest value, if it is common and nothing is near it: a code that is on no list."""
    largest = values.max(initial=0)
    near = values[values > 0.75 * largest]
    is_alone = len(near) >= 5 and near.min() == largest
    return np.array([largest] if is_alone else [])


def _subtotals_up_to(sums: Array, values: Array, last: int) -> list[int]:
    """The rows that each sum the block above them, if such blocks fill all the rows up to `last`."""
    rows: list[int] = []
    while last > 0:
        slack = 0.005 * values[last] if not rows and values[last] > 0.99 * sums[last] else 0.011
        start = int(np.searchsorted(sums[:last], sums[last] - values[last] - slack))
        if start == last or abs(sums[last] - sums[start] - values[last]) > slack:
            return []
        rows.append(last)
        last = start - 1
    return rows if last < 0 else []


def sums_of_rows(values: Array) -> list[int]:
    """The positions of a total at the top or near the foot, and of any subtotals, by their arithmetic."""
    n = len(values)
    if n <= FEWEST:
        return []
    ends = np.nan_to_num(np.append(values[-5:], values[0]))
    if n > SAMPLE and ends.max() < 3 * np.nan_to_num(values[1:SAMPLE]).mean():
        return []
    if np.fmin.reduce(values) < 0:
        return []
    values = np.nan_to_num(values) if np.isnan(values.sum()) else values
    sums = np.concatenate([[0], np.cumsum(values)])
    if np.count_nonzero(values[:1000]) < FEWEST:
        return []
    if np.isclose(2 * values[0], sums[-1], rtol=0.0025):
        return [0]
    # A mean or a count may follow the total.
    for last in range(n - 1, max(n - 6, FEWEST - 1), -1):
        rows = _subtotals_up_to(sums, values, last)
        if rows and len(rows) <= (last + 1) / 3:
            is_grand_total = np.isclose(values[last + 1 :], sums[last + 1] / 2, rtol=0.005)
            return [*rows, *(last + 1 + np.flatnonzero(is_grand_total))]
    return []


def far_from_the_rest(times: Array, least_gap: float) -> Array:
    """Which few `times` lie beyond a gap that is wider than `least_gap` and than the span of the rest."""
    known = thinned(times)
    far = np.zeros(len(times), bool)
    if len(known) <= 2 * FEWEST:
        return far
    few = max(1, int(FEW_SHARE * len(known)))
    low, high = np.quantile(known, [few / (len(known) - 1), 1 - few / (len(known) - 1)])
    for sign, edge, extreme in ((1, high, known.max()), (-1, low, known.min())):
        widest = max(high - low, least_gap)
        if sign * (extreme - edge) > widest > 0:
            outer = np.sort(np.append(sign * known[sign * known > sign * edge], sign * edge))
            beyond = outer[1:][np.diff(outer) > widest]
            far |= sign * times >= beyond.min(initial=np.inf)
    return far
