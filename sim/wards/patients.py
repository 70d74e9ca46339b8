"""Draws every patient's arrival, route, stays and patience before any of them competes for a bed.

So what a patient needs does not depend on the beds, and runs that differ in one thing share all else.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from sim.core.spec import Array
from sim.core.streams import Streams
from sim.wards.arrivals import AtStart, Intake, draw_arrivals
from sim.wards.census import census_intakes
from sim.wards.pathways import Pathways
from sim.wards.plan import Plan
from sim.wards.stays import Adjust
from sim.wards.timed_pathways import TimedPathways


@dataclass(frozen=True)
class Patients:
    """People in order of arrival, and the visits that each will make unless turned away or giving up.

    `arrived` and `first` have an entry for each person, and the other arrays one for each visit.
    """

    streams: Streams
    """What they were drawn from."""
    arrived: Array
    in_bed: int
    """How many, at the front, hold a bed at the start. They `arrived` as long ago as they have spent."""
    in_census: int
    """Those, and the ones who are already waiting."""
    first: Array
    """Each person's first visit. The others follow it."""
    covariates: list[tuple[Array, pd.DataFrame]]
    """Some people's positions, with their rows."""
    person: Array
    group: Array
    ward: Array
    stay: Array
    """Days in the bed; for somebody in a bed at the start, the days still to come."""
    patience: Array
    """Days until giving up; for somebody waiting at the start, the days still to come."""
    to: Array
    steps: Array
    """The visits that remain, this one included."""
    due: Array
    """When the visit would start if nobody ever waited."""
    timing: Array | None = None
    """Where discharges are timed, what `Plan.calendar.stays` needs to start a stay at another time."""
    delay: Array | None = None
    """Where the network has delays, the days of each stay that follow being ready to leave."""

    def followed_by(self, others: Sequence["Patients"]) -> "Patients":
        """These people and then `others`, who are numbered on from them and are not of the census."""
        if not others:
            return self
        parts = [self]
        people, visits = len(self.arrived), len(self.person)
        for more in others:
            covariates = [(positions + people, rows) for positions, rows in more.covariates]
            parts.append(
                replace(more, person=more.person + people, first=more.first + visits, covariates=covariates)
            )
            people += len(more.arrived)
            visits += len(more.person)
        arrays = [field.name for field in fields(self) if isinstance(getattr(self, field.name), np.ndarray)]
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays
        }
        return replace(self, covariates=[entry for part in parts for entry in part.covariates], **joined)


def draw_patients(
    plan: Plan,
    streams: Streams,
    arrivals: Mapping[str, pd.DataFrame] | None = None,
    census: pd.DataFrame | None = None,
    adjust: Adjust | None = None,
) -> Patients:
    """One replication's patients.

    Args:
        plan: The network and the length of the run.
        streams: The replication's random streams.
        arrivals: Tables of `time` that replace the rates of some classes.
        census: The patients present on day 0.
        adjust: Changes what is drawn from phase-type stays.
    """
    intakes = [] if census is None else census_intakes(plan, census, streams)
    intakes += draw_arrivals(plan, streams, arrivals or {})
    return patients_of(plan, streams, intakes, adjust)


def patients_of(
    plan: Plan, streams: Streams, intakes: list[Intake], adjust: Adjust | None = None
) -> Patients:
    """The people in `intakes`, in order, with their visits drawn. The rest is as for `draw_patients`."""
    drawn = (TimedPathways if plan.network.follows_calendar() else Pathways)(plan, intakes, adjust)
    in_bed = int(np.sum(drawn.status == AtStart.IN_BED))
    in_census = int(np.sum(drawn.status != AtStart.TO_COME))
    order = np.argsort(drawn.arrived, kind="stable")
    if in_census:
        order = order[np.argsort(drawn.status[order], kind="stable")]
    position = _inverse(order)
    lengths = np.bincount(drawn.person, minlength=len(order))[order]
    first = np.cumsum(lengths) - lengths
    person = np.repeat(np.arange(len(order)), lengths)
    visit = _inverse(first[position[drawn.person]] + drawn.step)
    by_intake = zip(np.split(position, drawn.bounds[1:-1]), drawn.covariates, strict=True)
    return Patients(
        streams=streams,
        arrived=drawn.arrived[order],
        in_bed=in_bed,
        in_census=in_census,
        first=first,
        covariates=[(people, table) for people, table in by_intake if table is not None],
        person=person,
        group=drawn.group[visit],
        ward=drawn.ward[visit],
        stay=drawn.stay[visit],
        patience=drawn.patience[visit],
        to=drawn.to[visit],
        steps=lengths[person] - drawn.step[visit],
        due=drawn.due[visit],
        timing=drawn.timing[visit] if drawn.timing is not None and plan.calendar.rules > 1 else None,
        delay=drawn.delay[visit] if drawn.delay is not None and plan.network.delays else None,
    )


def _inverse(permutation: Array) -> Array:
    inverse = np.empty(len(permutation), int)
    inverse[permutation] = np.arange(len(permutation))
    return inverse
