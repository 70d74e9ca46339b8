"""The tables of a joint model, checked and joined on id."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from estimators.core.formulas import complete_rows
from estimators.core.tables import People, Table, TableError
from estimators.joint.histories import Readings
from sim.core.errors import listing, suggest
from sim.core.expressions import expression, quote
from sim.core.spec import Array
from sim.models.joint.model import TIME, Schedule


def only_marker(measurements: Table, covariates: list[str]) -> str:
    """The marker, where no formula names it."""
    columns = [str(column) for column in measurements.frame if column not in ("id", TIME, *covariates)]
    if len(columns) != 1:
        found = f"it could be any of {listing(columns)}" if columns else "there is no column for it"
        example = quote(columns[0]) if columns else "bili"
        raise TableError(measurements.name, f'name the marker, as in --marker "{example} ~ time": {found}.')
    return columns[0]


def _marker(table: Table, name: str) -> Array:
    """The marker's values, NaN where missing. A column may be named for the whole expression."""
    if name in table:
        return table.numbers(name, allow_missing=True)
    if not (formula := expression(name)).columns:
        raise TableError(table.name, f"the marker '{name}' reads no column. Name one.")
    columns = {column: table.numbers(column, allow_missing=True) for column in formula.columns}
    values, missing = formula(columns), np.isnan(sum(columns.values()))
    problem = f"'{name}' has no finite value where {formula.columns[0]} is {{}}."
    table.refuse(
        ~np.isfinite(values) & ~missing,
        f"{problem} Correct the row, or the formula: log1p suits a count that may be 0.",
        showing=formula.columns[0],
    )
    return np.where(missing, np.nan, values)


def _with_covariates(people: People, table: Table, person: Array, columns: list[str]) -> People:
    """`people`, with any covariate that is given only beside the measurements."""
    frame = people.table.frame
    for column in (column for column in columns if column not in frame):
        if column not in table:
            raise TableError("people", f"there is no column '{column}'. {suggest(column, frame)}")
        by_person = table.frame[column].groupby(person)
        table.refuse(
            by_person.transform("nunique") > 1,
            f"'{column}' changes over time for id {{}}. Give its value at entry, in people; "
            f"or, if it is the time of measurement, write '{TIME}' in the formula.",
            showing="id",
        )
        frame = frame.assign(**{column: by_person.first().reindex(range(len(frame))).array})
    return replace(people, table=Table(people.table.name, frame))


@dataclass(frozen=True)
class JointData:
    """`rows` labels each of the `readings`, for messages."""

    people: People
    readings: Readings
    rows: pd.Index
    left_out: dict[str, int]

    @classmethod
    def read(cls, table: Table, people: People, marker: str, covariates: list[str]) -> "JointData":
        """Every person, and every measurement that has a value."""
        values = _marker(table, marker)
        table = table.where(present := ~np.isnan(values))
        person = people.locate(table)
        return cls(
            _with_covariates(people, table, person, covariates),
            Readings(person, table.numbers(TIME), values[present]),
            table.frame.index,
            {"measurements without a value": int((~present).sum())},
        )

    def complete(self, covariates: list[str]) -> "JointData":
        """Without the people who lack a covariate."""
        keep = complete_rows(self.people.table, covariates)
        if keep.all():
            return self
        readings = self.readings.where(theirs := keep[self.readings.person])
        readings = readings._replace(person=(np.cumsum(keep) - 1)[readings.person])
        left_out = self.left_out | {"people with a missing covariate": int((~keep).sum())}
        return JointData(self.people.where(keep), readings, self.rows[theirs], left_out)

    def tables(self, marker: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The measurements, with their values under the name `marker`, and the people."""
        person, time, value = self.readings
        measurements = pd.DataFrame({"id": self.people.ids.take(person), TIME: time, marker: value})
        return measurements, self.people.table.frame

    @property
    def exit(self) -> Array:
        assert self.people.exit is not None
        return self.people.exit

    def check_for_fitting(self) -> None:
        people, (person, time, value) = self.people, self.readings
        check_follow_up(people)
        # A time that was rounded in one table and not in the other is still at the exit.
        if (late := time > self.exit[person] + 1e-6 * self.exit.max()).any():
            raise TableError(
                "measurements",
                f"id {listing(people.ids[person[late]].unique(), 3)} has a measurement after its exit. "
                "Correct the time or the exit, or remove the row.",
                rows=self.rows[late],
            )
        if not people.died.any():
            raise TableError("people", "there are no deaths, so no hazard can be fitted. Check 'died'.")
        if np.all(self.exit == people.entry):
            raise TableError("people", "every exit equals its entry, so nobody was followed. Correct them.")
        if not len(value) or not np.ptp(value):
            problem = "is the same in every row" if len(value) else "has no values"
            raise TableError("measurements", f"the marker {problem}. Name a column that varies.")

    def gap(self) -> float:
        """The usual time between one person's measurements; an eighth of the follow-up if there is none."""
        # About 2,000 people say enough. Chosen by their values, they are the same in any row order.
        person, time, value = self.readings
        highest = np.full(len(self.exit), -np.inf)
        np.maximum.at(highest, person, value)
        chosen = np.sort(highest)[:: 1 + len(highest) // 2000]
        person, time, _ = self.readings.where(np.isin(highest, chosen)[person])
        order = np.lexsort((time, person))
        gaps = np.diff(time[order])[np.diff(person[order]) == 0]
        return float(np.median(gaps[gaps > 0]) if gaps.any() else self.exit.max() / 8)

    def schedule(self, gap: float) -> Schedule:
        """A schedule like that of these data; rounded, and without the extremes, which are somebody's own."""
        entry, exit, died = self.people.entry, self.exit, self.people.died
        earliest, end = np.quantile(entry[exit > entry], 0.01), np.quantile(exit[exit > entry], 0.99)
        span = end - earliest
        lapses = np.sum(~died & (exit < end - span / 100)) / np.sum(exit - entry)
        first = np.clip(np.quantile(self.readings.time, 0.01), 0, end - span / 2)
        latest = np.clip(np.quantile(entry, 0.99), earliest, end - span / 10)
        times = np.round([end, first, earliest, latest], 2 - int(np.floor(np.log10(span)))).tolist()
        every, lapse_rate = float(f"{gap:.3g}"), float(f"{lapses:.3g}")
        return Schedule(
            follow_up=times[0], every=every, first=times[1], lapse_rate=lapse_rate, entry=times[2:]
        )


def check_follow_up(people: People) -> Array:
    """Each person's exit, from a table that says how their follow-up ended."""
    people.table.column("exit")
    people.table.column("died")
    people.table.refuse(people.entry < 0, "id {} enters before time 0. Count time from 0.", showing="id")
    assert people.exit is not None
    return people.exit
