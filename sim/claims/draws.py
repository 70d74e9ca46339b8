"""Exact sampling, with random numbers that belong to a person or a contact rather than to a sequence.

Each draw is a hash (SplitMix64) of its owner's key and a counter. So a what-if leaves the history of
everyone whom it does not touch exactly as it was.
"""

import math

import numpy as np

from sim.core.compiling import kernel
from sim.core.spec import Array

_STRIDE, _FIRST, _SECOND = (
    np.uint64(0x9E3779B97F4A7C15),
    np.uint64(0xBF58476D1CE4E5B9),
    np.uint64(0x94D049BB133111EB),
)


@kernel
def _hash(key: np.uint64, counter: int) -> np.uint64:
    z = key + np.uint64(counter) * _STRIDE
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


@kernel
def _uniform(key: np.uint64, counter: int) -> float:
    return (float(np.int64(_hash(key, counter) >> np.uint64(12))) + 0.5) * 2.0**-52


@kernel
def uniforms(keys: Array, out: Array) -> Array:
    """A uniform variate for each key."""
    for e in range(len(keys)):
        out[e] = _uniform(keys[e], 0)
    return out


@kernel
def gammas(keys: Array, shapes: Array, out: Array) -> Array:
    """Gamma variates of unit scale, by Marsaglia and Tsang's rejection from polar normals."""
    for e in range(len(keys)):
        key, shape, counter = keys[e], shapes[e], 0
        d = shape - 1 / 3 + (shape < 1)
        while True:
            counter += 3
            a, b = 2 * _uniform(key, counter) - 1, 2 * _uniform(key, counter + 1) - 1
            radius = a * a + b * b
            if radius >= 1:
                continue
            z = a * math.sqrt(-2 * math.log(radius) / radius)
            root, u = 1 + z / math.sqrt(9 * d), _uniform(key, counter + 2)
            v = root * root * root
            if v > 0 and (
                u < 1 - 0.0331 * z * z * z * z or math.log(u) < z * z / 2 + d * (1 - v + math.log(v))
            ):
                break
        out[e] = d * v * (math.exp(math.log(_uniform(key, 0)) / shape) if shape < 1 else 1.0)
    return out


@kernel
def poissons(u: Array, means: Array) -> Array:
    """Turn uniform variates into Poisson ones, by a search outwards from the mode."""
    for e in range(len(u)):
        mean = max(means[e], 1e-300)
        low = high = found = np.floor(mean)
        below = above = math.exp(found * math.log(mean) - mean - math.lgamma(found + 1))
        left = u[e] - above
        while left > 0 and above > 1e-30:
            found = high = high + 1
            above *= mean / high
            left -= above
            if left > 0 and low > 0:
                below *= low / mean
                found = low = low - 1
                left -= below
        u[e] = found
    return u


@kernel
def choices(u: Array, cumulative: Array, rows: Array, out: Array) -> Array:
    """For each uniform variate, a column of its row of cumulative weights."""
    for e in range(len(u)):
        row, low, size = rows[e], 0, cumulative.shape[1]
        target = u[e] * cumulative[row, size - 1]
        while size > 1:
            half = size // 2
            low += half * (cumulative[row, low + half - 1] <= target)
            size -= half
        out[e] = low
    return out


@kernel
def move(
    who: Array, stops: Array, rates: Array, keys: Array, state: Array, clock: Array, left: Array, used: Array,
    rows: Array, states: Array, ends: Array,
) -> int:  # fmt: skip
    """Move people on to their stops, noting each spell's row of `who`, state and end, until `rows` is full.

    Each destination, death too, has its own unit exponential, which its hazard wears down: `left` is what
    remains of it, and `used` counts how many have gone. A lower hazard then means a later move.
    """
    count, dead = 0, rates.shape[1]
    for row in range(len(who)):
        p = who[row]
        while state[p] != dead and clock[p] < stops[row]:
            if count == len(rows):
                return count
            here, to, wait = state[p], -1, stops[row] - clock[p]
            for j in range(dead + 1):
                if left[p, j] < 0:
                    used[p, j] += 1
                    left[p, j] = -math.log(_uniform(keys[p], used[p, j] * (dead + 1) + j))
                if left[p, j] < wait * rates[row, here, j]:
                    to, wait = j, left[p, j] / rates[row, here, j]
            for j in range(dead + 1):
                left[p, j] = -1.0 if j == to else max(left[p, j] - wait * rates[row, here, j], 0.0)
            clock[p] = stops[row] if to < 0 else min(clock[p] + wait, stops[row])
            state[p] = here if to < 0 else to
            rows[count], states[count], ends[count] = row, here, clock[p]
            count += 1
    return count


@kernel
def contacts(
    person: Array, start: Array, end: Array, rate: Array, keys: Array, spells: Array, times: Array, own: Array
) -> int:
    """The contacts in spells that are sorted by person and time: each one's spell, time and own key.

    A spell with a negative rate is one certain contact.
    """
    count, number, left = 0, 0, 0.0
    for s in range(len(person)):
        key, time = keys[person[s]], start[s]
        if s == 0 or person[s] != person[s - 1]:
            number, left = 0, -math.log(_uniform(key, 0))
        if rate[s] < 0:
            spells[count], times[count], own[count] = s, time, _hash(key, int(rate[s]))
            count += 1
            continue
        while left < (end[s] - time) * rate[s]:
            time += left / rate[s]
            spells[count], times[count], own[count] = s, min(time, end[s]), _hash(key, 2 * number + 1)
            count, number = count + 1, number + 1
            left = -math.log(_uniform(key, 2 * number))
        left -= (end[s] - time) * rate[s]
    return count


def new_keys(rng: np.random.Generator, count: int) -> Array:
    """Keys for people. The first n are the same however many are asked for."""
    return rng.integers(2**64, size=count, dtype=np.uint64)
