"""One replication of one variant. This is the only file of the package that runs the simulator."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scenarios.planning import audit
from scenarios.planning.cohort_source import COHORT_TOTALS, CohortSource
from scenarios.planning.demand import KnownDemand
from scenarios.planning.sources import Replay
from scenarios.planning.tally import Tally
from scenarios.planning.totals import Block, Totals
from sim.core.spec import Array
from sim.core.streams import Streams
from sim.models.wards.targets import Target
from sim.wards.engine import simulate_flow
from sim.wards.flow import Flow
from sim.wards.patients import Patients, draw_patients
from sim.wards.plan import Plan
from sim.wards.stays import Adjust
from sim.wards.tables import visits_table

MAX_MIDNIGHTS = 200
AUDITED_REPLICATIONS = 2


@dataclass(frozen=True)
class Run:
    """One variant, ready to be replicated: the runner's task."""

    plan: Plan
    targets: Mapping[str, Target]
    sources: Mapping[str, Replay | CohortSource]
    census: pd.DataFrame | None
    demand: KnownDemand
    adjust: Adjust | None = None
    """Changes the stays that are drawn from fitted models."""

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

    def visits(self, streams: Streams) -> pd.DataFrame:
        """One replication's table of visits."""
        flow, _ = self.flow(streams)
        return visits_table(self.plan, flow)

    def midnights(self) -> Array:
        """The days at whose start a run that changes through time is looked at."""
        if self.demand.steady and all(len(bay.times) == 1 for bay in self.plan.bays):
            return np.empty(0)
        step = int(self.plan.days // MAX_MIDNIGHTS) + 1
        if step % 7 == 0:
            # A step of whole weeks would show one weekday only.
            step += 1
        return np.arange(0, self.plan.days, step, dtype=float)

    def __call__(self, streams: Streams) -> dict[str, Array]:
        """The `key` and `value` of each of one replication's totals."""
        flow, cohort_totals = self.flow(streams)
        tally = Tally(self.plan, flow, self.demand)
        parts = [
            Totals.of(Block.FINISHED, np.ones(1)),
            Totals.of(Block.COHORT, cohort_totals),
            *tally.totals(list(self.targets.values()), self.midnights()),
        ]
        if streams.replication < AUDITED_REPLICATIONS:
            parts.append(Totals.of(Block.AUDIT, audit.breaches(tally)))
        return Totals.join(parts)._asdict()
