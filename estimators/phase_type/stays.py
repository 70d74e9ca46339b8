"""From a table of stays to the distinct observations that the likelihood needs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from estimators.core.tables import Table, TableError, is_whole
from estimators.phase_type.kernel import CENSORED, POINT, RAMP, TRIANGLE, UNIFORM, Sample
from sim.core.errors import listing
from sim.core.spec import Array
from sim.core.terms import labels
from sim.models.stays.model import MAX_EXITS, ONLY_EXIT

Recorded = Literal["exact", "nights", "days_started"]
MAX_DAYS = 1e7
# In standard deviations. Bands this wide lose a third of a percent of a covariate's variance.
BAND = 0.2

CONVENTIONS = {
    "exact": "Stays are taken as exact times.",
    "nights": "Stays are taken as nights: discharge date minus admission date, admitted at any hour.",
    "days_started": "Stays are taken as days started: a stay of d days ended after d - 1 and by d.",
}


@dataclass(frozen=True)
class Stays:
    """Checked stays. `outcome` is a position in `exits`, or CENSORED."""

    los: Array
    outcome: Array
    exits: tuple[str, ...]
    recorded: Recorded

    @classmethod
    def read(cls, table: Table, recorded: Recorded | None) -> "Stays":
        los = table.numbers("los")
        table.refuse(los < 0, "'los' is negative ({}). Correct the stay, or its dates.", showing="los")
        table.refuse(
            los > MAX_DAYS, f"'los' is {{}}, over the limit of {MAX_DAYS:,.0f}. Use days.", showing="los"
        )
        outcome, exits = np.zeros(len(los), dtype=int), [ONLY_EXIT]
        if "destination" in table:
            codes, names = labels(table.column("destination"))
            exits = sorted({name.strip() for name in names} - {""})
            if len(exits) > MAX_EXITS:
                raise TableError(
                    table.name, f"'destination' has over {MAX_EXITS} values ({listing(exits)}). Group them."
                )
            outcome = np.array(
                [exits.index(n.strip()) if n.strip() else CENSORED for n in names] + [CENSORED]
            )[codes]
        if not len(los):
            raise TableError(table.name, "there are no rows. Give a row for each stay.")
        if not np.any(outcome != CENSORED):
            raise TableError(table.name, "no stay has ended, so there is nothing to fit. Add finished stays.")
        if not los.any():
            raise TableError(table.name, "every stay is 0 days. Give the stays in fractions of a day.")
        recorded = recorded or ("nights" if is_whole(los) else "exact")
        if recorded != "exact":
            table.refuse(
                los % 1 != 0, f"'los' is {{}}, but {recorded} are whole. Use recorded=exact.", showing="los"
            )
        if recorded == "days_started":
            table.refuse(
                (los == 0) & (outcome != CENSORED), "a stay starts at least 1 day. Use recorded=nights."
            )
        return cls(los, outcome, tuple(exits), recorded)

    def notes(self) -> list[str]:
        notes = [CONVENTIONS[self.recorded]]
        if unfinished := np.sum(self.outcome == CENSORED):
            notes.append(f"{unfinished:,} stays had not ended, and count as lasting longer than recorded.")
        if self.recorded == "exact" and (zeros := np.sum((self.los == 0) & (self.outcome != CENSORED))):
            notes.append(f"{zeros:,} stays of 0 are taken as shorter than {self.resolution / 2:.3g} days.")
        return notes

    @property
    def resolution(self) -> float:
        """The shortest stay that the records can show."""
        return float(self.los[self.los > 0].min()) if self.recorded == "exact" else 1.0

    def sample(self, case: Array, covariates: Array) -> Sample:
        ended, zero = self.outcome != CENSORED, self.los == 0
        if self.recorded == "nights":
            # An unfinished stay did not end on its last date, so it has more nights than are recorded.
            window = np.where(ended, np.where(zero, RAMP, TRIANGLE), UNIFORM)
        else:
            # As a point, an exact zero would make the likelihood unbounded.
            window = np.where(ended & (zero | (self.recorded == "days_started")), UNIFORM, POINT)
        time = np.where(zero | ~ended | (window == POINT), self.los, self.los - 1)
        width = self.resolution / 2 if self.recorded == "exact" else 1.0
        return _collect(time, time, self.outcome, np.ones(len(time)), window, case, covariates, width)


def _rank(*columns: Array) -> Array:
    """Each row's position among the distinct rows, sorted."""
    rank = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        if column.min() < column.max():
            codes, distinct = pd.factorize(column, sort=True)
            rank = pd.factorize(rank * len(distinct) + codes, sort=True)[0] if rank.any() else codes
    return rank


def _collect(
    key: Array,
    time: Array,
    outcome: Array,
    weight: Array,
    window: Array,
    case: Array,
    covariates: Array,
    width: float,
) -> Sample:
    """Merge the rows that differ in nothing but `time`, where they have the same `key`."""
    group = _rank(case, *covariates.T, window)
    row = _rank(group, key, outcome)
    example = np.zeros(row.max() + 1, dtype=np.int64)
    example[row] = np.arange(len(row))
    total = np.bincount(row, weight)
    merged = time[example] if key is time else np.bincount(row, weight * time) / total
    order = np.arange(len(example)) if key is time else np.lexsort((merged, group[example]))
    example = example[order]
    first = np.searchsorted(group[example], np.arange(group.max() + 2))
    leaders = example[first[:-1]]
    by_group = window[leaders], case[leaders], np.ascontiguousarray(covariates[leaders])
    return Sample(merged[order], outcome[example], total[order], first, *by_group, width)


def _groups(sample: Sample) -> Array:
    return np.repeat(np.arange(len(sample.window)), np.diff(sample.first))


def short_stay(sample: Sample) -> float:
    """A length that about a tenth of stays are under. Day cases put it far below the mean."""
    time = np.where(sample.time > 0, sample.time, sample.width / 2)
    return float(np.quantile(time, 0.1, weights=sample.weight, method="inverted_cdf"))


def binned(sample: Sample, step: float) -> Sample:
    """With stays within a share `step` of each other merged, and covariates in bands: quick to search."""
    shortest = 2 * step * short_stay(sample)
    group, key = _groups(sample), np.floor(np.log(sample.time + shortest) / step)
    covariates = sample.covariates[group]
    for column in covariates.T:
        band = pd.factorize(np.floor(column / BAND))[0]
        column[:] = (np.bincount(band, sample.weight * column) / np.bincount(band, sample.weight))[band]
    by_row = sample.window[group], sample.case[group], covariates
    return _collect(key, sample.time, sample.outcome, sample.weight, *by_row, sample.width)


def thinned(sample: Sample, stays: int) -> Sample:
    """About that many stays, spread evenly over the groups and times."""
    weight = np.diff(np.floor(np.cumsum(sample.weight) * (stays / sample.weight.sum())), prepend=0)
    kept = weight > 0
    time, group = sample.time[kept], _groups(sample)[kept]
    by_row = sample.window[group], sample.case[group], sample.covariates[group]
    return _collect(time, time, sample.outcome[kept], weight[kept], *by_row, sample.width)
