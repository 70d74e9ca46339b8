"""Exact sampling, with random numbers that belong to a person or a contact rather than to a sequence.

Each draw is a hash (SplitMix64) of its owner's key and a counter. So a what-if leaves the history of
everyone whom it does not touch exactly as it was.
"""

import math
from typing import NamedTuple

import numpy as np

from sim.core.compiling import kernel
from sim.core.spec import Array

_STRIDE = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
UNDRAWN = -1.0
"""In place of an exponential variate that has yet to be drawn."""


class Chains(NamedTuple):
    """By person, how far their hidden chain has been followed. Death is the state after the last."""

    keys: Array
    state: Array
    clock: Array
    hazard_left: Array
    """By destination, the cumulative hazard that must still build up before the person moves there."""
    drawn: Array
    """By destination, how many exponential variates have been drawn."""


class SpellBuffer(NamedTuple):
    """Room for the spells that `move` finds. `row` is the person's position among those who were moved."""

    row: Array
    state: Array
    start: Array
    end: Array
    ongoing: Array

    @classmethod
    def empty(cls, size: int) -> "SpellBuffer":
        rows, states = np.empty((2, size), np.int64)
        starts, ends = np.empty((2, size))
        return cls(rows, states, starts, ends, np.empty(size, bool))


class ContactProcesses(NamedTuple):
    """By person, how far their contacts have been drawn."""

    keys: Array
    contacts: Array
    last_time: Array
    hazard_left: Array
    """The cumulative contact rate that must still build up before the next contact."""


def new_keys(rng: np.random.Generator, count: int) -> Array:
    """Keys for people. The first n are the same however many are asked for."""
    return rng.integers(2**64, size=count, dtype=np.uint64)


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
        key = keys[e]
        shape = shapes[e]
        # A shape under 1 is raised by 1 here, and brought down again by a power of a uniform variate.
        d = shape - 1 / 3 + (shape < 1)
        counter = 0
        while True:
            counter += 3
            a = 2 * _uniform(key, counter) - 1
            b = 2 * _uniform(key, counter + 1) - 1
            radius = a * a + b * b
            if radius >= 1:
                continue
            z = a * math.sqrt(-2 * math.log(radius) / radius)
            root = 1 + z / math.sqrt(9 * d)
            v = root * root * root
            if v <= 0:
                continue
            u = _uniform(key, counter + 2)
            if u < 1 - 0.0331 * z * z * z * z or math.log(u) < z * z / 2 + d * (1 - v + math.log(v)):
                break
        out[e] = d * v
        if shape < 1:
            out[e] *= math.exp(math.log(_uniform(key, 0)) / shape)
    return out


@kernel
def poissons(u: Array, means: Array) -> Array:
    """Turn uniform variates into Poisson ones in place, by a search outwards from the mode."""
    for e in range(len(u)):
        mean = max(means[e], 1e-300)
        low = high = found = np.floor(mean)
        chance_of_low = chance_of_high = math.exp(found * math.log(mean) - mean - math.lgamma(found + 1))
        left = u[e] - chance_of_high
        while left > 0 and chance_of_high > 1e-30:
            found = high = high + 1
            chance_of_high *= mean / high
            left -= chance_of_high
            if left > 0 and low > 0:
                chance_of_low *= low / mean
                found = low = low - 1
                left -= chance_of_low
        u[e] = found
    return u


@kernel
def choices(u: Array, cumulative: Array, rows: Array, out: Array) -> Array:
    """For each uniform variate, a column of its row of cumulative weights, by bisection."""
    for e in range(len(u)):
        row = rows[e]
        low = 0
        size = cumulative.shape[1]
        target = u[e] * cumulative[row, size - 1]
        while size > 1:
            half = size // 2
            # Arithmetic in place of a branch, which the processor could not predict.
            low += half * (cumulative[row, low + half - 1] <= target)
            size -= half
        out[e] = low
    return out


@kernel
def move(
    who: Array, first_row: int, stops: Array, present: float, rates: Array, chains: Chains, found: SpellBuffer
) -> tuple[int, int]:
    """Move people on to their stops. Returns the spells found and, if those fill the buffer, the next row.

    Each destination, death too, has its own unit exponential variate, and the move comes when the cumulative
    hazard reaches it. A lower hazard then means a later move. A spell that goes on past the `present` is
    noted as ongoing, and leaves the person at its start.
    """
    keys, state, clock, hazard_left, drawn = chains
    rows, states, starts, ends, ongoing = found
    dead = rates.shape[1]
    count = 0
    for row in range(first_row, len(who)):
        p = who[row]
        while state[p] != dead and clock[p] < stops[row]:
            if count == len(rows):
                return count, row
            here = state[p]
            to = -1
            wait = stops[row] - clock[p]
            for j in range(dead + 1):
                if hazard_left[p, j] < 0:
                    drawn[p, j] += 1
                    hazard_left[p, j] = -math.log(_uniform(keys[p], drawn[p, j] * (dead + 1) + j))
                if hazard_left[p, j] < wait * rates[row, here, j]:
                    to = j
                    wait = hazard_left[p, j] / rates[row, here, j]
            end = stops[row] if to < 0 else min(clock[p] + wait, stops[row])
            rows[count] = row
            states[count] = here
            starts[count] = clock[p]
            ends[count] = min(end, present)
            ongoing[count] = end > present
            count += 1
            if end > present:
                break
            for j in range(dead + 1):
                hazard_left[p, j] = max(hazard_left[p, j] - wait * rates[row, here, j], 0.0)
            clock[p] = end
            if to >= 0:
                hazard_left[p, to] = UNDRAWN
                state[p] = to
    return count, len(who)


@kernel
def contacts(
    person: Array, start: Array, end: Array, rate: Array, ongoing: Array, processes: ContactProcesses,
    spells: Array, times: Array, own_keys: Array,
) -> int:  # fmt: skip
    """The contacts, not drawn before, in spells that are in order of time: each one's spell, time and key.

    A spell with a negative rate is one certain contact.
    """
    keys, contacts_so_far, last_time, hazard_left = processes
    count = 0
    for s in range(len(person)):
        p = person[s]
        key = keys[p]
        if rate[s] < 0:
            spells[count] = s
            times[count] = start[s]
            own_keys[count] = _hash(key, int(rate[s]))
            count += 1
            continue
        number = contacts_so_far[p]
        time = max(start[s], last_time[p])
        left = hazard_left[p]
        if left == UNDRAWN:
            left = -math.log(_uniform(key, 0))
        while left < (end[s] - time) * rate[s]:
            time += left / rate[s]
            spells[count] = s
            times[count] = min(time, end[s])
            own_keys[count] = _hash(key, 2 * number + 1)
            count += 1
            number += 1
            left = -math.log(_uniform(key, 2 * number))
        if not ongoing[s]:
            left -= (end[s] - time) * rate[s]
        contacts_so_far[p] = number
        last_time[p] = time
        hazard_left[p] = left
    return count
