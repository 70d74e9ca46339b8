"""One replication of one variant. This is the only file of the package that runs the simulator."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scenarios.planning import audit
from scenarios.planning.cohort_source import COHORT_TOTALS, CohortSource
from scenarios.planning.demand import KnownDemand
from scenarios.planning.lists import list_totals
from scenarios.planning.periods import Breakdown, PeriodTally
from scenarios.planning.sources import Replay
from scenarios.planning.tally import Tally
from scenarios.planning.totals import Block, Totals
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.wards.network import Pathway
from sim.models.wards.targets import Target
from sim.wards.engine import simulate_flow
from sim.wards.flow import Flow
from sim.wards.patients import Patients, draw_patients
from sim.wards.plan import Plan
from sim.wards.stays import Adjust
from sim.wards.tables import referrals_table, visits_table

if TYPE_CHECKING:
    # It loads numba, which a run that has no use for it need not wait for.
    from scenarios.planning.queue_control import PlainQueues

MAX_WARD_NIGHTS = 200_000
AUDITED_REPLICATIONS = 2


@dataclass(frozen=True)
class Run:
    """One variant, ready to be replicated: the runner's task."""

    plan: Plan
    targets: Mapping[str, Target]
    sources: Mapping[str, Replay | CohortSource]
    census: pd.DataFrame | None
    demand: KnownDemand
    breakdowns: tuple[Breakdown, ...] = ()
    goal_days: Mapping[str, float] = field(default_factory=dict)
    """By waiting list, the day by which it must meet its standard."""
    detailed: bool = True
    """Whether to keep the percentiles and the midnights, which a search can do without."""
    plain_queues: "PlainQueues | None" = None
    extra_draws: int = 0
    """How many further sets of patients are drawn for the plain queues alone."""
    adjust: Adjust | None = None
    """Changes the stays that are drawn from fitted models."""
    scope: tuple[str | int, ...] = ()
    """Gives a run random numbers of its own."""

    def __reduce__(self) -> tuple[Any, ...]:
        # A plan is far larger than what it is made from, and is slow to send to a worker or to fingerprint.
        plan, *others = (getattr(self, each.name) for each in fields(self))
        return _rebuilt, (plan.network, plan.days, plan.warm_up, *others)

    def patients(self, streams: Streams) -> tuple[Patients, Array]:
        """One replication's patients, and the totals of its cohorts."""
        plan = self.plan
        tables = {}
        cohort_totals = np.zeros(len(COHORT_TOTALS))
        for name, source in self.sources.items():
            if isinstance(source, Replay):
                tables[name] = source.draw(streams.within("replay", name), plan.warm_up, plan.network.start)
            else:
                tables[name], totals = source.draw(streams.within("cohort", name), plan.warm_up, plan.days)
                cohort_totals += totals
        return draw_patients(plan, streams, tables, self.census, self.adjust), cohort_totals

    def flow(self, streams: Streams) -> tuple[Flow, Array]:
        """What became of one replication's patients, and the totals of its cohorts."""
        patients, cohort_totals = self.patients(streams)
        return simulate_flow(self.plan, patients), cohort_totals

    def tables(self, streams: Streams) -> dict[str, pd.DataFrame]:
        """One replication's table of visits and, if there are waiting lists, of referrals."""
        flow, _ = self.flow(streams)
        tables = {"visits": visits_table(self.plan, flow)}
        if flow.referrals:
            tables["referrals"] = referrals_table(self.plan, flow)
        return tables

    @property
    def changes_through_time(self) -> bool:
        """Whether one day can differ from another in law."""
        return not (self.demand.steady and all(len(bay.times) == 1 for bay in self.plan.bays))

    def midnights(self) -> Array:
        """The days at whose start a run that changes through time is looked at."""
        if not (self.detailed and self.changes_through_time):
            return np.empty(0)
        step = math.ceil(self.plan.days * len(self.plan.units) / MAX_WARD_NIGHTS)
        if step % 7 == 0:
            # A step of whole weeks would show one weekday only.
            step += 1
        return np.arange(0, self.plan.days, step, dtype=float)

    def __call__(self, streams: Streams) -> dict[str, Array]:
        """The `key` and `value` of each of one replication's totals."""
        streams = streams.within(*self.scope)
        patients, cohort_totals = self.patients(streams)
        tally = Tally(self.plan, simulate_flow(self.plan, patients), self.demand)
        midnights = self.midnights()
        parts = [
            Totals.of(Block.FINISHED, np.ones(1)),
            Totals.of(Block.COHORT, cohort_totals),
            *tally.totals(list(self.targets.values())),
            *list_totals(self.plan, tally.flow, self.goal_days, midnights),
            *self._by_period(tally),
        ]
        if self.detailed:
            parts += tally.occupancy()
        if len(midnights):
            parts += tally.at_midnights(midnights)
        if self.plain_queues:
            others = (self.patients(streams.within("control", draw))[0] for draw in range(self.extra_draws))
            parts.append(Totals.of(Block.PLAIN_QUEUE, self.plain_queues.controls(patients, others)))
        if self.detailed and streams.replication < AUDITED_REPLICATIONS:
            parts.append(Totals.of(Block.AUDIT, audit.breaches(tally)))
        return Totals.join(parts)._asdict()

    def _by_period(self, tally: Tally) -> Iterator[Totals]:
        period_tally = functools.cache(functools.partial(PeriodTally, tally))
        for position, breakdown in enumerate(self.breakdowns):
            target = self.targets.get(breakdown.measure.partition(".")[2])
            periods = period_tally(breakdown.edges, breakdown.group)
            totals = [*periods.ratio(breakdown, target), periods.extra_work]
            yield Totals.of(Block.PERIOD, np.reshape(totals, (3, -1)), 3 * position)


def _rebuilt(network: Pathway, days: float, warm_up: float, *others: Any) -> Run:
    return Run(Plan(network, days, warm_up), *others)
