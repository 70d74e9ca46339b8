"""The moment at which a patient leaves, given when their discharge is due."""

import math

import numpy as np

from sim.core.compiling import kernel
from sim.core.spec import Array


@kernel
def days_until_leaving(
    start: Array, timing: Array, held: Array, hours: Array, weekday: int, now: float
) -> Array:
    """For each stay, the days from its start, or from `now` if that is later, until the patient leaves.

    A row of `timing` has the days until discharge is due, a row of `held` and `hours`, and a uniform number.
    `held` is by weekday, `hours` is cumulative or all zeros, and day 0 falls on `weekday`.
    """
    days = np.empty(len(start))
    for i in range(len(start)):
        due, rule, u = start[i] + timing[i, 0], int(timing[i, 1]), timing[i, 2]
        day = math.floor(due)
        time_of_day = due - day
        if day < now:
            # Due before the census, and still here: held until today.
            day = int(now)
        # What is left of a uniform number after each choice is uniform again.
        chance = held[rule, (day + weekday) % 7]
        while u < chance:
            u /= chance
            day += 1
            chance = held[rule, (day + weekday) % 7]
        if hours[rule, 24] > 0 and day > start[i]:
            u = (u - chance) / (1 - chance)
            hour = 0
            while hour < 23 and hours[rule, hour + 1] <= u:
                hour += 1
            within = (u - hours[rule, hour]) / max(hours[rule, hour + 1] - hours[rule, hour], 1e-12)
            time_of_day = (hour + min(within, 0.999999)) / 24
        days[i] = max(day + time_of_day - max(start[i], now), 0.0)
    return days
