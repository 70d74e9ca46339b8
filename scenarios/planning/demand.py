"""What is known, without simulating, of the demand that a run's patients make on unlimited beds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from scenarios.planning.cohort_source import CohortSource
from scenarios.planning.sources import Replay, covariates_read
from sim.core.spec import Array
from sim.models.wards import cases
from sim.wards.patients import Patients
from sim.wards.plan import Plan


def of_period(patients: Patients) -> Array:
    """By visit, whether its patient arrived in the reported period."""
    return np.asarray((patients.arrived[patients.person] >= 0) & (patients.person >= patients.in_census))


@dataclass(frozen=True)
class KnownDemand:
    """The means on which control variates and checks rest. They hold only in the listed cases."""

    counted: Array
    """By class, whether its expected visits and bed-days are known."""
    by_law: Array
    """By class, whether only its mean stays are known, and not how many come."""
    visits: Array
    """By ward, the visits that the period's arrivals of the counted classes are expected to need."""
    bed_days: Array
    """By ward, the bed-days that they are expected to need."""
    steady: bool
    """Whether the beds wanted in each ward have one Poisson law at all times."""

    @classmethod
    def of(cls, plan: Plan, sources: Mapping[str, Replay | CohortSource], stationary: bool) -> "KnownDemand":
        """`stationary` is whether the run starts from no census and is long beside its pathways."""
        network, traffic = plan.network, plan.traffic
        lawful = cases.stays_follow_their_laws(network)
        timetabled = cases.timetabled_classes(network)
        counted = timetabled & traffic.known & lawful
        by_law = traffic.known & ~timetabled & lawful
        if lawful and sources and not covariates_read(network):
            for name, source in sources.items():
                gives_stays = isinstance(source, Replay) and "los" in source.table
                by_law[plan.classes.index(name)] = not gives_stays
        visits = (plan.arriving(0, plan.days) * counted)[:, None] * traffic.visits
        steady = stationary and counted.all() and cases.has_steady_arrivals(network)
        return cls(counted, by_law, visits.sum(axis=0), np.sum(visits * traffic.mean, axis=0), bool(steady))

    def counts(self, patients: Patients) -> Array:
        """By visit, whether it is one of those whose `visits` and `bed_days` are known."""
        return np.asarray(of_period(patients) & self.counted[patients.group])

    def leading(self, plan: Plan, edges: Sequence[float]) -> Array:
        """Windows moved earlier by the time that a patient in a bed has typically been there.

        The patients who arrive in such a window say most about the beds in use in the window itself.
        """
        squares = plan.arriving(0, plan.days) @ (
            plan.traffic.visits * self.counted[:, None] * plan.traffic.mean_square
        )
        lead = squares.sum() / self.bed_days.sum() / 2 if self.bed_days.any() else 0
        return np.maximum(np.subtract(edges, lead), -plan.warm_up)

    def bed_days_between(self, plan: Plan, edges: Array) -> Array:
        """By ward, the bed-days that the counted classes' arrivals in each window are expected to need."""
        arrivals = np.array([np.diff(intensity.expected(edges)) for intensity in plan.intensities])
        return np.asarray((plan.traffic.visits * plan.traffic.mean * self.counted[:, None]).T @ arrivals)
