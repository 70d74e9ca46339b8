"""What the calendar and the next place add to a stay: seasons, delays, and the day and hour of discharge."""

import datetime
import math

import numpy as np

from sim.core.spec import Array
from sim.models.stays.durations import Duration
from sim.models.wards.network import Pathway
from sim.models.wards.periods import WEEKDAYS
from sim.models.wards.timetable import DAYS_IN_MONTH
from sim.wards.law_tables import plain_law
from sim.wards.stays import by_value

AT_ONCE = 0
"""The rule of those who leave when they are due."""
# Nobody is thought to have been held for longer, and no month is looked up further from day 0.
LONGEST_HOLD, FARTHEST_DAY = 14, 2_000_000


class StayCalendar:
    """A network's seasons, delays and rules of discharge, as arrays by ward and place."""

    def __init__(self, network: Pathway, places: list[str], start: datetime.date) -> None:
        self._start = start
        shape = len(network.wards), len(places)
        self._monthly = np.ones((len(network.wards), 12))
        self.rule = np.full(shape, AT_ONCE)
        """By ward and destination, a row of the rules."""
        held, hours = [np.zeros(7)], [np.zeros(25)]
        for w, ward in enumerate(network.wards.values()):
            if ward.stay_monthly:
                self._monthly[w] = np.array(ward.stay_monthly) / np.average(
                    ward.stay_monthly, weights=DAYS_IN_MONTH
                )
            # The first rule that names a destination holds, so it is laid down last.
            for times in reversed(ward.discharges):
                self.rule[w, [places.index(place) for place in times.to or places]] = len(held)
                held.append(np.array([times.held.get(day, 0.0) for day in WEEKDAYS]))
                hours.append(np.cumsum([0, *times.hourly]) / sum(times.hourly) if times.hourly else hours[0])
        self._held, self._hours = np.array(held), np.array(hours)
        self.rules = len(held)

        self._delays = {}
        self._delay_factor = np.zeros(shape)
        for name, delay in network.delays_in_force().items():
            self._delays[places.index(name)] = (delay.share, plain_law(delay.days))
            self._delay_factor[:, places.index(name)] = [delay.factor(ward) for ward in network.wards]

    def tabulate(self) -> None:
        """Draw the delays from tables, which is quicker for very many."""
        for place, (share, law) in self._delays.items():
            self._delays[place] = (share, plain_law(law, quick=True) if isinstance(law, Duration) else law)

    def season(self, ward: Array, start: Array) -> Array | float:
        """The factor on stays that begin at these times."""
        if not len(start) or np.all(self._monthly == 1):
            return 1.0
        day = np.floor(np.minimum(start, FARTHEST_DAY)).astype(np.intp)
        dates = np.datetime64(self._start) + np.arange(day.min(), day.max() + 1)
        month = dates.astype("datetime64[M]").astype(np.intp) % 12
        return np.asarray(self._monthly[ward, month[day - day.min()]])

    def delays(self, ward: Array, to: Array, u: Array) -> Array:
        """The delay of each visit, from a uniform number."""
        days = np.zeros(len(u))
        if self._delays:
            factor = self._delay_factor[ward, to]
            delayed = np.flatnonzero(factor)
            for place, here in by_value(to[delayed]):
                share, law = self._delays[place]
                visits = delayed[here][u[delayed[here]] < share]
                days[visits] = factor[visits] * law.isf(1 - u[visits] / share)
        return days

    def days_held_until(self, now: int, rule: Array, u: Array) -> Array:
        """From a uniform number, over how many of the days before `now` a discharge would have been held."""
        before = (now - 1 - np.arange(LONGEST_HOLD) + self._start.weekday()) % 7
        days = np.zeros(len(u))
        for chances in np.cumprod(self._held[:, before], axis=1).T:
            if not chances.any():
                break
            days += u < chances[rule]
        return days

    def stays(self, start: Array, timing: Array, now: float = -math.inf) -> Array:
        """The days that stays last from `start`, or a later `now`, given their rows of `Patients.timing`."""
        if self.rules == 1:
            return np.asarray(np.maximum(timing[:, 0] - np.maximum(now - start, 0), 0))
        # The compiler takes a while to import, and only a rule of discharge needs it.
        from sim.wards.leaving import days_until_leaving

        return days_until_leaving(start, timing, self._held, self._hours, self._start.weekday(), float(now))
