"""The unit of times that are plain numbers: stated, or plain from the data, or else asked for."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scenarios.extracts.follow_up import FollowUp
from scenarios.extracts.records import Records
from sim.core.clock import DAYS_IN
from sim.core.errors import Option
from sim.core.spec import Array

FEW_ROWS = 30
LONGEST_IN_OTHER_UNITS = 170
"""Assumed: whole numbers that span more are days, since few files hold more weeks or months."""
LONGEST_IN_YEARS = 30
"""Assumed: few files of events span more years."""
MANY_TIES = 0.01
_DAY_COUNTS = (("year", 365.25), ("year", 365.0), ("month", 365.25 / 12), ("month", 30.0), ("week", 7.0))


@dataclass(frozen=True)
class Scale:
    """From the times in the files to those of the fit."""

    unit: str | None
    """The unit of the fit's times, if it is known."""
    factor: float = 1
    """How many of those are in one of the files' units."""
    whole_days: bool = False
    """Whether the times were dates, and so are to be rounded to whole days."""
    step: float = 0
    """The period, such as a month, to which the files round times, if it is longer than a day."""
    lead: float = 0
    """How long before its number such a period begins."""
    overrun: float = 0
    """How long after the number of an exit follow-up ends."""

    def bounds(self, times: Array) -> Array:
        """Entries, exits or deaths on the fit's clock."""
        if self.factor == 1:
            return times
        return np.round(times * self.factor) if self.whole_days else times * self.factor

    def exits(self, times: Array) -> Array:
        """Exits or deaths on the fit's clock."""
        return self.bounds(times + self.overrun)

    def events(self, times: Array) -> Array:
        """Records' times on the fit's clock. Those known only to a period are spread through it."""
        if self.step:
            # A fixed seed, so that one file always gives one table.
            times = times - self.lead + self.step * np.random.default_rng(0).random(len(times))
        return self.bounds(times)


def _resolution(times: Array) -> float:
    """The power of ten to which the times were rounded; 0 if they were not."""
    return next(
        (10.0**-digits for digits in range(9) if np.allclose(times, times.round(digits), 0, 1e-10)), 0.0
    )


def _are_dates(times: Array, days_in_unit: float) -> bool:
    """Whether these times are whole days, given in another unit and then rounded."""
    days = np.unique(times) * days_in_unit
    error = _resolution(times) * days_in_unit / 2 + 1e-6
    if len(days) < FEW_ROWS or error > 0.2 or np.abs(days - days.round()).max() > error:
        return False
    return bool(np.gcd.reduce(days.round().astype(np.int64)) == 1)


def _sample(records: Records) -> tuple[Array, float]:
    """The times of some of the people, and the share of them that repeat a time of their person."""
    rows = records.sample()
    sample = pd.DataFrame({"id": records.ids.codes[rows], "time": records.time[rows]}).dropna()
    return sample["time"].to_numpy(), float(sample.duplicated().mean()) if len(sample) else 0.0


def _in_periods(records: Records, follow_up: FollowUp | None, unit: str, step: float) -> Scale:
    """Times such as whole months. A period may be numbered by its start, as from 0, or its end, as from 1."""
    records.stack.doubt(
        f"The times are known only to {step:g} {unit}, so each is placed at random within that period. The "
        "rates hold, but nothing shorter can be told: give dates if you have them."
    )
    lead = overrun = 0.0
    if follow_up and not (records.time <= records.of_their_person(follow_up.entry)).any():
        lead = step
    elif follow_up and (records.time >= records.of_their_person(follow_up.exit)).any():
        overrun = step
    return Scale("day", DAYS_IN[unit], step=step, lead=lead, overrun=overrun)


def _stated_scale(records: Records, follow_up: FollowUp | None, unit: str) -> Scale:
    times, _ = _sample(records)
    if unit == "day":
        return Scale("day")
    for name, days in _DAY_COUNTS:
        if name == unit and _are_dates(times, days):
            return Scale("day", days, whole_days=True)
    step = _resolution(times)
    if step * DAYS_IN[unit] > 1:
        return _in_periods(records, follow_up, unit, step)
    return Scale("day", DAYS_IN[unit])


def _seem_finer_than_days(times: Array) -> bool:
    """Whether whole numbers are all multiples of 24, or as days would span too many years."""
    if len(times) < FEW_ROWS:
        return False
    early, late = np.quantile(times, [0.05, 0.95])
    return bool((times % 24 == 0).all() or late - early > LONGEST_IN_YEARS * DAYS_IN["year"])


def _evident_scale(records: Records, follow_up: FollowUp | None) -> Scale:
    """The scale of events of no stated unit. A fit counts a day's events once, so it must know a day."""
    stack, title = records.stack, records.stack.title_of("time")
    times, ties = _sample(records)
    span = np.fmax.reduce(records.time) - np.fmin.reduce(records.time)
    if follow_up and len(follow_up.periods):
        span = max(span, follow_up.periods["exit"].max() - follow_up.periods["entry"].min())
    step = _resolution(times)
    if step < 1 and ties > MANY_TIES:
        for unit, days in _DAY_COUNTS:
            if _are_dates(times, days):
                stack.notes.append(f"'{title}' is in {unit}s: that alone makes its values whole days.")
                return Scale("day", days, whole_days=True)
    is_short = span < LONGEST_IN_OTHER_UNITS or (ties > 0.5 and span < 2 * LONGEST_IN_OTHER_UNITS)
    is_coarse = step == 1 or (step >= 0.001 and ties > MANY_TIES)
    if is_short and is_coarse and len(records.time) >= FEW_ROWS:
        answers = ", ".join(str(Option("time_unit", unit)) for unit in ("day", "week", "month"))
        problem = f"'{title}' could be in days, or in a longer unit."
        raise stack.error(problem, f"Give {answers} or {Option('time_unit', 'year')}.", "time")
    if step == 1 and _seem_finer_than_days(times):
        answers = " or ".join(str(Option("time_unit", unit)) for unit in ("hour", "minute", "day"))
        raise stack.error(f"'{title}' looks like hours or minutes, and not days.", f"Give {answers}.", "time")
    if step == 1:
        stack.notes.append(f"'{title}' holds whole numbers, which are taken to be days.")
        return Scale("day")
    stack.notes.append(
        f"The files do not give the unit of '{title}', so figures are in that unit, whatever it is."
    )
    return Scale(None)


def scale_of(records: Records, follow_up: FollowUp | None, own_unit: str | None) -> Scale:
    """The scale of numeric times. Events of a known unit come out in days, and measurements as given."""
    stack, title = records.stack, records.stack.title_of("time")
    unit = own_unit or stack.unit_of("time")
    if unit:
        basis = "as stated" if own_unit or stack.setting("time_unit") else "as its name says"
        stack.notes.append(f"The unit of '{title}' is the {unit}, {basis}.")
    if unit and (own_unit or records.table == "measurements"):
        return Scale(unit)
    if unit:
        return _stated_scale(records, follow_up, unit)
    if records.table == "events":
        return _evident_scale(records, follow_up)
    stack.notes.append(
        f"The files do not give the unit of '{title}', so figures are in that unit, whatever it is."
    )
    return Scale(None)
