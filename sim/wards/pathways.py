"""Follows people from ward to ward, drawing each visit's destination, stay and patience.

Everybody takes their first step together, then their second, and so on, so the work grows with the
visits and not with the number of classes and wards.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.wards.arrivals import AtStart, Intake, draw_covariates
from sim.wards.plan import Plan
from sim.wards.routes import choose
from sim.wards.stays import SMALLEST_CHANCE, Adjust, by_value

# Up to this visit, a patient's random numbers are the same whatever routes the others take.
ALIGNED_VISITS = 6
# The columns of a visit's uniforms.
FOR_STAY, FOR_ROUTE, FOR_PATIENCE = range(3)


@dataclass
class PathwayStep:
    """The first visits of everybody, or the second visits of those who make one, and so on."""

    number: int
    person: Array
    """Positions among the people of all the intakes, in rising order."""
    group: Array
    ward: Array
    previous: Array
    """The ward before, or -1."""
    u: Array
    spent: Array
    """Days already spent in the bed, on the scale of the law of stay."""
    to: Array
    stay: Array
    """Before scaling. Only models of a stay are drawn step by step, because their exit may decide `to`."""


class Pathways:
    """The visits of the people in `intakes`, listed step after step."""

    uniforms_each = 3
    aligned_visits = ALIGNED_VISITS
    timing: Array | None = None
    delay: Array | None = None

    def __init__(self, plan: Plan, intakes: list[Intake], adjust: Adjust | None) -> None:
        self._plan = plan
        self._intakes = intakes
        self._adjust = adjust
        sizes = [len(intake.arrived) for intake in intakes]
        self.bounds = np.append(0, np.cumsum(sizes))
        """Where each intake's people start, and where the last one's end."""
        self.covariates = [draw_covariates(plan, intake) for intake in intakes]
        self.arrived = np.concatenate([intake.arrived for intake in intakes])
        self.status = np.concatenate([intake.status for intake in intakes])
        self.given_stays = np.zeros(0, int)
        """The people whose first stay a table gives."""
        steps = self._walk(np.repeat([intake.group for intake in intakes], sizes))
        self.step = np.repeat(np.arange(len(steps)), [len(step.person) for step in steps])
        self.person = joined([step.person for step in steps])
        self.group = joined([step.group for step in steps])
        self.ward = joined([step.ward for step in steps])
        self.to = joined([step.to for step in steps])
        u = joined([step.u for step in steps])
        self.stay = self._stays(steps, u[:, FOR_STAY])
        self.patience = self._patience(u[:, FOR_PATIENCE])
        self.due = self._times_due(steps)

    def _walk(self, group: Array) -> list[PathwayStep]:
        ward = np.concatenate([self._first_wards(intake) for intake in self._intakes])
        previous = np.concatenate(
            [
                np.full(len(each.arrived), -1) if each.previous is None else each.previous
                for each in self._intakes
            ]
        )
        steps = [self._step(0, np.arange(len(group)), group, ward, previous, self._days_spent(ward))]
        while len(on := np.flatnonzero(steps[-1].to < len(self._plan.wards))):
            last = steps[-1]
            moving = (last.person[on], last.group[on], last.to[on], last.ward[on])
            steps.append(self._step(len(steps), *moving, np.zeros(len(on))))
        return steps

    def _days_spent(self, ward: Array) -> Array:
        return np.asarray(
            np.where(self.status == AtStart.IN_BED, -self.arrived, 0) / self._plan.stays.scale[ward]
        )

    def _first_wards(self, intake: Intake) -> Array:
        if intake.ward is not None:
            return intake.ward
        entry = self._plan.traffic.entry[intake.group]
        if entry.max() == 1:
            return np.full(len(intake.arrived), entry.argmax())
        return choose(entry, intake.streams("entry").random(len(intake.arrived)))

    def _step(
        self, number: int, person: Array, group: Array, ward: Array, previous: Array, spent: Array
    ) -> PathwayStep:
        u = self._uniforms(number, person)
        to = self._plan.routes.draw(group, ward, u[:, FOR_ROUTE], previous=previous)
        step = PathwayStep(number, person, group, ward, previous, u, spent, to, np.zeros(len(person)))
        if spent.any():
            self._route_given_days_spent(step)
        if self._plan.stays.is_model.any():
            self._draw_from_models(step)
        return step

    def _uniforms(self, number: int, person: Array) -> Array:
        u = np.empty((len(person), self.uniforms_each))
        cuts = np.searchsorted(person, self.bounds)
        for i in np.flatnonzero(np.diff(cuts)).tolist():
            intake, theirs = self._intakes[i], slice(cuts[i], cuts[i + 1])
            rng = intake.streams("visit", number)
            if 0 < number < self.aligned_visits:
                everyone = rng.random((len(intake.arrived), self.uniforms_each))
                u[theirs] = everyone[person[theirs] - self.bounds[i]]
            else:
                rng.random(out=u[theirs])
        return u

    def _alike(self, step: PathwayStep, chosen: Array, kind: Array | int = 0) -> list[tuple[int, Array]]:
        """The `chosen` visits, in sets of one intake, ward and `kind`, each after its intake's position."""
        intake = np.searchsorted(self.bounds, step.person[chosen], "right") - 1
        key = (intake * len(self._plan.wards) + step.ward[chosen]) * len(self._plan.places) + kind
        return [(int(intake[same][0]), chosen[same]) for _, same in by_value(key)]

    def _covariates_of(self, i: int, person: Array) -> pd.DataFrame | None:
        table = self.covariates[i]
        if table is None:
            return None
        # With no columns only the number of rows matters, and a slice is far cheaper than a selection.
        return table.iloc[person - self.bounds[i]] if len(table.columns) else table[: len(person)]

    def _route_given_days_spent(self, step: PathwayStep) -> None:
        """Where stays differ by destination, the days already spent say where a patient is bound."""
        plan = self._plan
        informed = np.flatnonzero((step.spent > 0) & plan.stays.by_destination[step.group, step.ward])
        for i, here in self._alike(step, informed):
            at = step.group[here[0]], step.ward[here[0]]
            care = plan.cares[at]
            names, shares = care.destinations(), care.routes()[0]
            covariates = self._covariates_of(i, step.person[here])
            weights = []
            for name in names:
                law = plan.stays.stay_law[(*at, plan.places.index(name))]
                lasting = plan.stays.chance_of_lasting(law, step.spent[here], covariates)
                weights.append(shares[name] * (lasting + SMALLEST_CHANCE))
            chosen = choose(np.column_stack(weights), step.u[here, FOR_ROUTE])
            step.to[here] = np.array([plan.places.index(name) for name in names])[chosen]

    def _draw_from_models(self, step: PathwayStep) -> None:
        """Draw the stays that follow a model and, where their exits decide, the destinations."""
        plan = self._plan
        law = plan.stays.stay_law[step.group, step.ward, step.to]
        phased = np.flatnonzero(plan.stays.is_model[law])
        by_destination = plan.stays.by_destination[step.group, step.ward]
        for i, here in self._alike(step, phased, np.where(by_destination, step.to, 0)[phased]):
            first = here[0]
            model = plan.stays.laws[law[first]].model
            assert model
            streams = self._intakes[i].streams.within(step.number, int(step.ward[first]))
            name = plan.places[step.to[first]] if by_destination[first] else ""
            covariates = self._covariates_of(i, step.person[here])
            stay, exit = model.draw(covariates, streams("phases", name), step.spent[here])
            if self._adjust:
                stay, exit = self._adjust(model, stay, exit, streams("adjust", name))
            step.stay[here] = stay
            if plan.cares[step.group[first], step.ward[first]].by_exit():
                step.to[here] = plan.routes.draw(
                    step.group[here], step.ward[here], step.u[here, FOR_ROUTE], exit
                )

    def _stays(self, steps: list[PathwayStep], u: Array) -> Array:
        table = self._plan.stays
        stay = joined([step.stay for step in steps])
        spent = joined([step.spent for step in steps])
        table.draw_stays(table.stay_law[self.group, self.ward, self.to], u, spent, stay)
        for intake, start in zip(self._intakes, self.bounds, strict=False):
            if intake.los is not None:
                known = np.flatnonzero(~np.isnan(intake.los))
                stay[start + known] = intake.los[known]
                self.given_stays = np.append(self.given_stays, start + known)
        return np.asarray(stay * table.scale[self.ward])

    def _patience(self, u: Array) -> Array:
        waited = np.zeros(len(u))
        waiting = np.flatnonzero(self.status == AtStart.WAITING)
        waited[waiting] = -self.arrived[waiting]
        return self._plan.stays.draw_patience(self.group, self.ward, u, waited)

    def _times_due(self, steps: list[PathwayStep]) -> Array:
        """When each visit would start if nobody ever waited."""
        clock = np.where(self.status == AtStart.TO_COME, self.arrived, 0)
        due = np.empty(len(self.stay))
        start = 0
        for step in steps:
            visits = slice(start, start + len(step.person))
            due[visits] = clock[step.person]
            clock[step.person] = due[visits] + self.stay[visits]
            start = visits.stop
        return due


def joined(parts: list[Array]) -> Array:
    """The steps' arrays as one, without a copy if there is only one step."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
