"""Does a fitted model give back its data? Simulate the same people, and compare."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from estimators.core.fit import Fit, model_of
from estimators.mmmpp.decoding import records_under
from estimators.mmmpp.records import Records
from sim.claims.process import Cohort, simulate_cohort
from sim.core.spec import Array
from sim.core.streams import RngLike, as_streams
from sim.models.claims.cohort import CohortModel
from sim.models.claims.marks import AMOUNTS

MOST_LEVELS = 10


def waits(records: Records) -> tuple[Array, Array]:
    """The times between a person's successive contacts, and the contact that ends each."""
    ends = np.flatnonzero(np.diff(records.person) == 0) + 1
    return records.time[ends] - records.time[ends - 1], ends


def _statistics(records: Records, period: float, deaths: bool) -> dict[str, float]:
    counted, exposure = records.time > records.entry[records.person], records.exit - records.entry
    counts, periods = np.bincount(records.person[counted], minlength=len(exposure)), exposure.sum() / period
    found = {
        "contact days" if records.dated else "contacts": counts.sum() / periods,
        "share without contact": np.mean(counts == 0),
        "dispersion between people": np.sum((counts - exposure * counts.sum() / exposure.sum()) ** 2)
        / max(counts.sum(), 1),
    }
    if len(between := waits(records)[0]):
        found |= dict(
            zip(("median wait", "99th percentile of waits"), np.quantile(between, [0.5, 0.99]), strict=True)
        )
    if deaths:
        found["deaths"] = records.died.sum() / periods
    for name, values in records.marks.items():
        known = values.y[counted & ~np.isnan(values.y)]
        if values.family in AMOUNTS:
            found[f"total {name}"] = known.sum() / periods
        if values.levels:
            shares = np.bincount(known.astype(int), minlength=len(values.levels)) / max(len(known), 1)
            found |= {
                f"share of {name} {level}": p
                for level, p in zip(values.levels[:MOST_LEVELS], shares, strict=False)
            }
        elif len(known):
            found[f"mean {name}"] = known.mean()
            if values.family != "bernoulli":
                found[f"99th percentile of {name}"] = np.quantile(known, 0.99)
    return found


@dataclass(frozen=True)
class Twin:
    """The observed people, to be simulated under a model."""

    model: CohortModel
    observed: Records

    def simulate(self, rng: RngLike) -> tuple[Cohort, Records]:
        """One simulated cohort, and its contacts. Marks are missing as often as in the data."""
        streams, seen = as_streams(rng), self.observed
        length = seen.exit - seen.entry
        if self.model.death and len(survivors := np.sort(length[~seen.died])):
            # Had they lived, the dead would have been followed as a survivor who outlasted them was.
            shorter = np.searchsorted(survivors, length[seen.died])
            chosen = shorter + streams("follow_up").random(len(shorter)) * (len(survivors) - shorter)
            length[seen.died] = np.maximum(length[seen.died], survivors.take(chosen.astype(int), mode="clip"))
        people = seen.people.table.frame[self.model.columns()].assign(
            entry=seen.entry, exit=seen.entry + length
        )
        missing = {
            name: np.isnan(values.y).mean()
            for name, values in seen.marks.items()
            if not self.model.marks[name].only
        }
        whole_days = seen.ties == "merge" and bool(np.all(seen.time % 1 == 0))
        cohort = simulate_cohort(
            self.model, people=people, rng=streams, missing=missing, whole_days=whole_days
        )
        return cohort, records_under(self.model, cohort.events, cohort.people, None, quiet_time=True)

    def compare(self, replications: int, period: float, rng: RngLike) -> pd.DataFrame:
        """See `compare_with_simulation`."""
        streams, deaths = as_streams(rng), bool(self.model.death)
        observed = pd.Series(_statistics(self.observed, period, deaths))
        cohorts = (self.simulate(streams.within("comparison", number))[1] for number in range(replications))
        simulated = pd.DataFrame(
            [_statistics(records, period, deaths) for records in cohorts], columns=observed.index
        )
        mean, reach = simulated.mean(), 2 * np.sqrt(1 + 1 / replications) * simulated.std()
        table = {"observed": observed, "simulated": mean, "low": mean - reach, "high": mean + reach}
        return pd.DataFrame(table).rename_axis("statistic")


def compare_with_simulation(
    fit: Fit[CohortModel] | CohortModel,
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    *,
    replications: int = 20,
    period: float = 365.25,
    quiet_time: bool = True,
    rng: RngLike = 0,
) -> pd.DataFrame:
    """Statistics of the data, beside their mean and range (2 sd) in simulations of the same people.

    Contacts, deaths and totals are per person and `period` of follow-up.
    """
    model = model_of(fit)
    return Twin(model, records_under(model, events, people, None, quiet_time)).compare(
        replications, period, rng
    )
