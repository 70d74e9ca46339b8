"""Pathways on a calendar: stays by month, the delays that follow them, and the day and hour of leaving."""

import math
import weakref

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.wards.timetable import Timetable
from sim.wards.arrivals import AtStart, Intake
from sim.wards.pathways import FOR_ROUTE, Pathways, PathwayStep, joined
from sim.wards.plan import Plan
from sim.wards.stay_calendar import AT_ONCE
from sim.wards.stays import SMALLEST_CHANCE, Adjust, by_value

FOR_DELAY, FOR_LEAVING = 3, 4
# The destinations, delays and held days among which those of a patient in the census are chosen.
CANDIDATES = 128
_LATTICE = np.arange(CANDIDATES)[:, None] * [1 / CANDIDATES, (5**0.5 - 1) / 2, 2**0.5 - 1]
PILOT_PEOPLE, PILOT_ROUNDS, PILOT_FEWEST = 60_000, 4, 10
SHORTENING = (0.5, 1.5)
# The keys on which the pilot depends, and how many pilots' results are kept.
CALIBRATED, REMEMBERED = {"arrivals", "wards", "delays", "start"}, 16

_by_plan: weakref.WeakKeyDictionary[Plan, Array] = weakref.WeakKeyDictionary()
_by_network: dict[tuple[object, ...], Array] = {}


class TimedPathways(Pathways):
    """The visits of the people in `intakes`, of whom any in a bed were counted at the midnight `now`.

    `stretch` has factors on stays by run and ward, and each person's run. `timing` has, for each visit, the
    days until discharge is due, its rule and a uniform number: with these, a stay can begin at another time.
    """

    uniforms_each = 5

    def __init__(
        self,
        plan: Plan,
        intakes: list[Intake],
        adjust: Adjust | None,
        now: int = 0,
        stretch: tuple[Array, Array] | None = None,
        shortening: Array | None = None,
    ) -> None:
        self._calendar = plan.calendar
        self._now = now
        self._stretch = stretch
        if stretch:
            # Runs that are drawn together are not paired with any others.
            self.aligned_visits = 1
        self._shortening = _shortening(plan) if shortening is None else shortening
        self._census_delays = (np.zeros(0, int), np.zeros(0))
        super().__init__(plan, intakes, adjust)

    def _days_spent(self, ward: Array) -> Array:
        return np.where(self.status == AtStart.IN_BED, self._now - self.arrived, 0)

    def _route_given_days_spent(self, step: PathwayStep) -> None:
        """Choose a destination, a delay and the days held, in proportion to the chance of still being here.

        `step.spent` becomes the least that the stay itself must have lasted.
        """
        plan, who = self._plan, np.flatnonzero(step.spent > 0)
        # Patients who are alike in all but their covariates share their candidates.
        own = who if plan.stays.is_model.any() else 0
        columns = {
            "g": step.group[who],
            "w": step.ward[who],
            "p": step.previous[who],
            "s": step.spent[who],
            "i": own,
        }
        number = pd.DataFrame(columns).groupby(list(columns), sort=False).ngroup().to_numpy()
        example = np.empty(number.max() + 1, int)
        example[number] = who
        visit = np.repeat(example, CANDIDATES)
        shift = self._intakes[0].streams("candidates").random((len(example), 1, 3))
        u = ((_LATTICE + shift) % 1).reshape(-1, 3)

        group, ward = step.group[visit], step.ward[visit]
        to = plan.routes.draw(group, ward, u[:, 0], previous=step.previous[visit])
        law, rule = plan.stays.stay_law[group, ward, to], self._calendar.rule[ward, to]
        delay = self._calendar.delays(ward, to, u[:, 1])
        due_after = step.spent[visit] - self._calendar.days_held_until(self._now, rule, u[:, 2])
        scale = plan.stays.scale[ward] * self._calendar.season(ward, self.arrived[visit])
        # Where the exit of a stay decides the destination, that is drawn later, with its delay.
        settled = ~plan.stays.by_exit[group, ward]
        least = np.where(settled, due_after / self._shortening[law, rule] - delay, step.spent[visit])
        least = np.maximum(least, 0) / scale

        weights = self._chances_of_lasting(law, least, visit).reshape(-1, CANDIDATES) + SMALLEST_CHANCE
        totals = (
            np.cumsum(weights / weights.sum(axis=1, keepdims=True), axis=1) + np.arange(len(example))[:, None]
        )
        chosen = np.searchsorted(totals.ravel(), number + step.u[who, FOR_ROUTE], "right")
        chosen = np.clip(chosen, number * CANDIDATES, (number + 1) * CANDIDATES - 1)
        step.to[who] = to[chosen]
        step.spent[who] = least[chosen]
        self._census_delays = (who[settled[chosen]], delay[chosen][settled[chosen]])

    def _chances_of_lasting(self, law: Array, days: Array, person: Array) -> Array:
        table, chances = self._plan.stays, np.empty(len(law))
        for number, here in by_value(law):
            if not table.is_model[number]:
                chances[here] = table.chance_of_lasting(number, days[here], None)
                continue
            rows = np.arange(len(law))[here]
            for i, same in by_value(np.searchsorted(self.bounds, person[rows], "right") - 1):
                covariates = self._covariates_of(i, person[rows[same]])
                chances[rows[same]] = table.chance_of_lasting(number, days[rows[same]], covariates)
        return chances

    def _times_due(self, steps: list[PathwayStep]) -> Array:
        """Also puts `stay`, which so far is the time until the patient is ready, on the calendar."""
        plan, calendar = self._plan, self._calendar
        people = len(self.arrived)
        if self._stretch:
            factors, run = self._stretch
            self.stay *= factors[run[self.person], self.ward]
        self.stay[:people] += steps[0].spent * plan.stays.scale[steps[0].ward]
        delay = calendar.delays(self.ward, self.to, joined([step.u[:, FOR_DELAY] for step in steps]))
        delay[self._census_delays[0]] = self._census_delays[1]
        # A length of stay that a table gives is already whole.
        given = np.zeros(len(delay), bool)
        given[self.given_stays] = True
        delay[given] = 0
        self.delay = delay
        rule = np.where(given, AT_ONCE, calendar.rule[self.ward, self.to])
        self.kind = (plan.stays.stay_law[self.group, self.ward, self.to], rule)
        self.timing = np.column_stack([delay, rule, joined([step.u[:, FOR_LEAVING] for step in steps])])
        shortening = self._shortening[self.kind]

        now = self._now if np.any(self.status != AtStart.TO_COME) else -math.inf
        clock = np.where(self.status == AtStart.WAITING, self._now, self.arrived)
        due = np.empty(len(delay))
        visits = slice(0, 0)
        for step in steps:
            visits = slice(visits.stop, visits.stop + len(step.person))
            start = clock[step.person]
            season = np.where(given[visits], 1, calendar.season(step.ward, start))
            self.timing[visits, 0] = (self.stay[visits] * season + delay[visits]) * shortening[visits]
            self.stay[visits] = calendar.stays(start, self.timing[visits], now)
            due[visits] = np.maximum(start, now)
            clock[step.person] = due[visits] + self.stay[visits]
        return due


def _shortening(plan: Plan) -> Array:
    """By law of stay and rule of discharge, the factor on stays that keeps their mean."""
    if plan not in _by_plan:
        # A search makes many plans that differ only in their beds.
        network = plan.network
        but_beds = network.model_dump_json(include=CALIBRATED, exclude={"wards": {"__all__": {"beds"}}})
        key = (but_beds, *network.delays_in_force(), len(plan.stays.laws))
        factors = _by_network.get(key)
        if factors is None:
            factors = np.ones((len(plan.stays.laws), plan.calendar.rules))
            if plan.calendar.rules > 1:
                _calibrate(plan, factors)
            if len(_by_network) >= REMEMBERED:
                _by_network.clear()
            _by_network[key] = factors
        _by_plan[plan] = factors
    return _by_plan[plan]


def _calibrate(plan: Plan, factors: Array) -> None:
    """Finds the factors on a pilot of patients who arrive through the week as the plan's do."""
    pilot = TimedPathways(plan, _pilot_intakes(plan), None, shortening=factors)
    assert pilot.timing is not None
    kind = np.ravel_multi_index(pilot.kind, factors.shape)
    needed, timing = pilot.timing[:, 0], pilot.timing.copy()
    wanted = np.bincount(kind, needed, factors.size)
    seen = (np.bincount(kind, minlength=factors.size) >= PILOT_FEWEST) & (wanted > 0)
    for _ in range(PILOT_ROUNDS):
        timing[:, 0] = needed * factors.ravel()[kind]
        lasted = np.bincount(kind, plan.calendar.stays(pilot.due, timing), factors.size)
        factors.ravel()[seen] = np.clip(factors.ravel()[seen] + 1 - lasted[seen] / wanted[seen], *SHORTENING)


def _pilot_intakes(plan: Plan) -> list[Intake]:
    classes = plan.network.arrivals.values()
    rates = np.array([(arrivals.rate or 1) * (arrivals.scale or 1) for arrivals in classes])
    intakes = []
    for group, arrivals in enumerate(classes):
        streams = Streams(0).within("pilot", group)
        week = Timetable(rate=1, hourly=arrivals.hourly, weekdays=arrivals.weekdays).intensity(
            0, 7, plan.run_days.start
        )
        people = math.ceil(PILOT_PEOPLE * rates[group] / rates.sum())
        times = week.times(week.totals[-1] * (np.arange(people) + 0.5) / people)
        intakes.append(Intake(group, streams, times, np.full(people, AtStart.TO_COME)))
    return intakes
