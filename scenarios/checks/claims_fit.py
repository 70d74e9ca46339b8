"""Does a fitted claims model give back its data? Simulate the same people, and compare."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from estimators.core.fit import Fit, model_of
from estimators.mmmpp.records import ContactRecords, records_under
from estimators.mmmpp.residuals import residuals_of
from scenarios.checks.check import FALSE_FAILURE
from scenarios.checks.claims_statistics import (
    OF_PEOPLE,
    Histogram,
    histograms,
    persistence_span,
    residual_quantiles,
    statistics,
)
from sim.claims.process import Cohort, simulate_cohort, state_at
from sim.core.clock import YEAR
from sim.core.streams import RngLike, Streams, as_streams
from sim.models.claims.cohort import CohortModel

REPLICATIONS = 20
SAMPLED_CONTACTS = 200_000
"""Data with over twice as many contacts are checked on a sample of the people that has about this many."""
NO_MATTER = 0.05
"""Assumed: a statistic within this share of its simulated value is reproduced, however sure the gap."""


class Replicate(NamedTuple):
    """The observed people simulated under a model, and their claims read as the data's were."""

    cohort: Cohort
    records: ContactRecords


def replicate(model: CohortModel, observed: ContactRecords, streams: Streams) -> Replicate:
    """Simulate the observed people, with their gaps, and with marks missing as often as in the data."""
    people = observed.people.table.frame[model.columns()]
    people = people.assign(entry=observed.entry, exit=observed.entry + _planned_follow_up(observed, streams))
    missing = {
        name: np.isnan(values.y).mean()
        for name, values in observed.marks.items()
        if not model.marks[name].only
    }
    whole_days = observed.ties == "merge" and bool(np.all(observed.time % 1 == 0))
    cohort = simulate_cohort(model, people=people, rng=streams, missing=missing, whole_days=whole_days)
    records = records_under(model, cohort.events, cohort.people)
    if len(observed.gaps):
        gaps = observed.gaps.within(records.entry, records.exit)
        records = replace(records.of_contacts(gaps.containing(records.person, records.time) < 0), gaps=gaps)
    return Replicate(cohort, records)


def _planned_follow_up(observed: ContactRecords, streams: Streams) -> np.ndarray:
    """Had they lived, the dead would have been followed as some survivor who outlasted them was."""
    length = observed.exit - observed.entry
    survivors = np.sort(length[~observed.died])
    if len(survivors):
        shorter = np.searchsorted(survivors, length[observed.died])
        chosen = shorter + streams("follow_up").random(len(shorter)) * (len(survivors) - shorter)
        theirs = survivors.take(chosen.astype(int), mode="clip")
        length[observed.died] = np.maximum(length[observed.died], theirs)
    return np.asarray(length)


def _comparison(
    model: CohortModel, observed: ContactRecords, replications: int, period: float, streams: Streams
) -> pd.DataFrame:
    """By statistic: `observed`, `simulated`, `low`, `high`, and the `people` that the first rests on."""
    span = persistence_span(observed, model)
    seen = statistics(observed, model, period, span)
    found = pd.DataFrame(seen.values(), list(seen), ["value", "people"])
    rows = []
    for number in range(replications):
        records = replicate(model, observed, streams.within("comparison", number)).records
        rows.append({name: value for name, (value, _) in statistics(records, model, period, span).items()})
    simulated = pd.DataFrame(rows, columns=found.index)
    mean = simulated.mean()
    reach = 2 * np.sqrt(1 + 1 / replications) * simulated.std()
    table = {"observed": found["value"], "simulated": mean, "low": mean - reach, "high": mean + reach}
    return pd.DataFrame(table).assign(people=found["people"]).rename_axis("statistic")


def compare_with_simulation(
    fit: Fit[CohortModel] | CohortModel,
    events: pd.DataFrame,
    people: pd.DataFrame | None = None,
    *,
    replications: int = REPLICATIONS,
    period: float = YEAR,
    quiet_time: bool = True,
    rng: RngLike = 0,
) -> pd.DataFrame:
    """Statistics of the data, beside their mean and range (2 sd) in simulations of the same people.

    Args:
        fit: a fit, or any cohort model.
        events: the claims.
        people: their follow-up and covariates.
        replications: how many times to simulate them.
        period: contacts, deaths and totals are per person and this much follow-up.
        quiet_time: False ignores `entry` and `exit`, as in `fit_mmmpp`.
        rng: a seed, a generator or `Streams`.
    """
    model = model_of(fit)
    observed = records_under(model, events, people, None, quiet_time)
    return _comparison(model, observed, replications, period, as_streams(rng)).drop(columns="people")


@dataclass(frozen=True)
class GoodnessOfFit:
    """A fitted model beside its data."""

    table: pd.DataFrame
    """`observed`, `simulated`, `low` and `high`, by statistic."""
    people: pd.Series
    """How many people each observed statistic rests on."""
    missed: list[str]
    """The statistics that the model does not reproduce."""
    sample: int | None
    """How many people were checked, if not all."""
    span: float
    """The length of the spans between which persistence is measured."""
    histograms: list[Histogram]
    residuals: dict[str, pd.DataFrame]

    @property
    def unusual(self) -> list[str]:
        """The statistics outside their usual range, whether or not chance could explain that."""
        return _further_than(self.table, (self.table["high"] - self.table["low"]) / 2)

    @property
    def people_differ_more(self) -> bool:
        """Whether the counts of contacts vary more between people than the model allows."""
        row = self.table.loc["dispersion between people"]
        return bool(row.name in self.missed and row["observed"] > row["high"])


def _missed(table: pd.DataFrame) -> list[str]:
    """The statistics too far from their simulations.

    Those on who uses care share one small chance of a false alarm, and the others share another.
    """
    of_people = table.index.str.startswith(OF_PEOPLE)
    companions = np.where(of_people, of_people.sum(), (~of_people).sum())
    critical = -special.stdtrit(REPLICATIONS - 1, FALSE_FAILURE / 2 / companions)
    sd = (table["high"] - table["low"]) / 4
    return _further_than(table, critical * sd)


def _further_than(table: pd.DataFrame, reach: pd.Series) -> list[str]:
    gap = np.abs(table["observed"] - table["simulated"])
    return list(table.index[(gap > reach) & (gap > NO_MATTER * np.abs(table["observed"]))])


def goodness_of_fit(
    model: CohortModel, observed: ContactRecords, period: float, streams: Streams
) -> GoodnessOfFit:
    """Compare the data's statistics, waits and marks with those of simulations, and find the residuals."""
    sample = None
    if len(observed.time) > 2 * SAMPLED_CONTACTS:
        draws = streams("sample").random(len(observed.people))
        share = max(SAMPLED_CONTACTS / len(observed.time), draws[observed.person].min())
        observed = observed.where(draws <= share)
        sample = len(observed.people)
    table = _comparison(model, observed, REPLICATIONS, period, streams)
    people = table.pop("people")
    cohort, simulated = replicate(model, observed, streams.within("figure"))
    # A day is named after its end, so its middle is half a day earlier.
    times = simulated.time - 0.5 if simulated.dated else simulated.time
    states = state_at(cohort.path, simulated.people.ids[simulated.person], times).codes
    return GoodnessOfFit(
        table,
        people,
        _missed(table),
        sample,
        persistence_span(observed, model),
        histograms(model, observed, simulated, states),
        residual_quantiles(residuals_of(model, observed, streams("residuals"))),
    )
