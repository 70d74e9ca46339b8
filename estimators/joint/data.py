"""The tables of a joint model, checked and joined on id."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from estimators.core.formulas import complete_rows
from estimators.core.tables import People, Table, TableError
from estimators.evaluation.survival import CENSORED
from estimators.joint.readings import Readings, check_family, marker_values
from sim.core.errors import Option, listing, suggest
from sim.core.expressions import expression, quote
from sim.core.spec import Array
from sim.core.terms import labels
from sim.models.joint.model import DEATH, MAX_CAUSES, JointModel
from sim.models.joint.shapes import TIME

NO_EVENT = ("", "0", "alive", "censored", "none")
"""The labels in `cause` that mean censored."""


def only_marker(measurements: Table, covariates: list[str]) -> str:
    """The marker, where no formula names it."""
    columns = [str(column) for column in measurements.frame if column not in ("id", TIME, *covariates)]
    if len(columns) != 1:
        found = f"it could be any of {listing(columns)}" if columns else "there is no column for it"
        example = Option("marker", f"{quote(columns[0]) if columns else 'bili'} ~ time")
        raise TableError(measurements.name, f"the marker is not named, and {found}.", f"Give {example}.")
    return columns[0]


def check_follow_up(people: People) -> Array:
    """Each person's exit."""
    people.table.column("exit")
    people.table.refuse(people.entry < 0, "this person enters before time 0.", "Count time from 0.")
    assert people.exit is not None
    return people.exit


def read_causes(people: People, known: Sequence[str] = ()) -> tuple[Array, list[str]]:
    """What ended each person's follow-up, as a position among the causes or `CENSORED`; and the causes.

    A table with both `died` and `cause` is read by `died`, unless `known` has several causes.
    """
    table = people.table
    if len(known) < 2 and ("died" in table or "cause" not in table):
        table.column("died")
        return np.where(people.died, 0, CENSORED), list(known) or [DEATH]
    codes, found = labels(table.column("cause"))
    found = [name.strip() for name in found]
    events = sorted({name for name in found if name.lower() not in NO_EVENT})
    if len(events) > MAX_CAUSES:
        problem = f"'cause' has {len(events):,} labels, over the limit of {MAX_CAUSES}."
        raise TableError(table.name, problem, "Group them, and leave it empty for the censored.")
    causes = events if not known or (list(known) == [DEATH] and len(events) == 1) else list(known)
    for name in events:
        if name not in causes:
            raise TableError(table.name, f"the model knows no cause '{name}'.", suggest(name, causes))
    positions = [causes.index(name) if name in events else CENSORED for name in found]
    return np.array([*positions, CENSORED])[codes], list(known) or causes


def _offsets(text: str | None, table: Table, people: People, person: Array) -> Array:
    """Each row's offset, from columns of the measurements or else of the people."""
    if not text:
        return np.zeros(len(table))
    columns = {}
    for column in expression(text).columns:
        if column in table or column not in people.table:
            columns[column] = table.numbers(column)
        else:
            columns[column] = people.table.numbers(column, allow_missing=True)[person]
    offsets = expression(text)(columns) + np.zeros(len(table))
    remedy = "Give every measurement an exposure above 0, or remove the row."
    table.refuse(~np.isfinite(offsets), f"the offset '{text}' has no finite value.", remedy)
    return offsets


def _follows_time(values: pd.Series, time: Array, person: Array) -> bool:
    """Whether a column rises in step with time within every person, as an age or another clock does."""
    frame = pd.DataFrame({"value": pd.to_numeric(values, errors="coerce").to_numpy(float), TIME: time})
    within = frame - frame.groupby(person).transform("mean")
    return bool(abs(within.corr().iloc[0, 1]) > 0.9999)


def _first_values(rows: pd.DataFrame, person: Array, people: People) -> People:
    """`people`, with each one's first value of every column of `rows`."""
    first = rows.groupby(person).first().reindex(range(len(people)))
    frame = people.table.frame.assign(**{column: first[column].array for column in first})
    return replace(people, table=Table(people.table.name, frame))


@dataclass(frozen=True)
class JointData:
    """People, and each marker's readings by its name."""

    table: Table
    people: People
    readings: dict[str, Readings]
    changes: pd.DataFrame | None
    """`time` and the covariates that change with it, in order, indexed by the person's position."""
    left_out: dict[str, int]

    @classmethod
    def read(
        cls,
        table: Table,
        people: People,
        offsets: Mapping[str, str | None],
        covariates: Sequence[str],
        may_change: Collection[str] = (),
    ) -> "JointData":
        """Every person, and every measurement that has a value.

        offsets: each marker's offset, or None, by the marker's name.
        covariates: columns of the people. Any that they lack is looked for beside the measurements.
        may_change: those of the covariates that may change with time.
        """
        beside = [column for column in covariates if column not in people.table]
        for column in beside:
            if column not in table:
                remedy = suggest(column, people.table.frame)
                raise TableError("people", f"there is no column '{column}'.", remedy)
        values = {name: marker_values(table, name) for name in offsets}
        present = {name: ~np.isnan(value) for name, (value, _) in values.items()}
        has_covariate = [table.column(column).notna().to_numpy() for column in beside if column in may_change]
        used = np.any([*present.values(), *has_covariate], axis=0)
        person = np.full(len(table), -1)
        person[used] = people.locate(table.where(used))
        readings = {}
        for name, (value, below) in values.items():
            rows = np.flatnonzero(present[name])
            theirs = table.where(present[name])
            offset = _offsets(offsets[name], theirs, people, person[rows])
            readings[name] = Readings(
                person[rows], theirs.numbers(TIME), value[rows], offset, below[rows], rows
            )
        data = cls(table, people, readings, None, {})
        if beside:
            data = data._with_covariates(table.where(used), person[used], beside, may_change)
        # A row that only gives a covariate's new value is no measurement.
        measured = np.any(list(present.values()), axis=0)
        meant = measured | ~used if data.changes is not None else np.ones(len(table), dtype=bool)
        for name, has_value in present.items():
            reason = "measurements without a value" + (f" of {name}" if len(present) > 1 else "")
            data.left_out[reason] = int(np.sum(meant & ~has_value))
        return data

    @classmethod
    def for_model(cls, model: JointModel, measurements: pd.DataFrame, people: People) -> "JointData":
        """The data that `model` reads, with values that its families allow."""
        table = Table("measurements", measurements)
        offsets = {name: marker.offset for name, marker in model.all_markers.items()}
        data = cls.read(table, people, offsets, model.covariates, model.may_change)
        for name, marker in model.all_markers.items():
            check_family(table, name, data.readings[name], marker.family)
        return data

    def _with_covariates(
        self, table: Table, person: Array, columns: list[str], may_change: Collection[str]
    ) -> "JointData":
        """With the covariates that are given only beside the measurements."""
        changing = []
        for column in columns:
            varies = table.frame[column].groupby(person).transform("nunique") > 1
            if not varies.any():
                continue
            if column not in may_change or _follows_time(table.frame[column], table.numbers(TIME), person):
                table.refuse(
                    varies,
                    f"'{column}' changes over time, which only a covariate of the hazard alone may do, and "
                    "not in step with time.",
                    f"Give its value at entry, in people; or, if it is the time of measurement, write "
                    f"'{TIME}' in the formula.",
                )
            changing.append(column)
        people = _first_values(table.frame[columns], person, self.people)
        if not changing:
            return replace(self, people=people)
        changes = table.frame[changing].assign(**{TIME: table.numbers(TIME)}).set_axis(person)
        for column in changing:
            values_at_once = changes[column].groupby([person, changes[TIME].to_numpy()]).transform("nunique")
            table.refuse(values_at_once > 1, f"'{column}' has two values at one time.", "Keep one.")
        return replace(self, people=people)._with_changes(changes.iloc[np.lexsort((changes[TIME], person))])

    def _with_changes(self, changes: pd.DataFrame) -> "JointData":
        people = _first_values(changes.drop(columns=TIME), changes.index.to_numpy(), self.people)
        return replace(self, people=people, changes=changes)

    def until(self, times: Array) -> "JointData":
        """What was known of each person at their own time."""
        readings = {name: one.where(one.time <= times[one.person]) for name, one in self.readings.items()}
        data = replace(self, readings=readings)
        if self.changes is None:
            return data
        return data._with_changes(self.changes[self.changes[TIME] <= times[self.changes.index]])

    def where(self, keep: Array) -> "JointData":
        """The data of the people to keep."""
        position = np.cumsum(keep) - 1
        readings = {}
        for name, everyones in self.readings.items():
            theirs = everyones.where(keep[everyones.person])
            readings[name] = theirs._replace(person=position[theirs.person])
        changes = self.changes
        if changes is not None:
            changes = changes[keep[changes.index]]
            changes = changes.set_axis(position[changes.index])
        return replace(self, people=self.people.where(keep), readings=readings, changes=changes)

    def complete(self, covariates: list[str]) -> "JointData":
        """Without the people who lack a covariate."""
        keep = complete_rows(self.people.table, covariates)
        if keep.all():
            return self
        left_out = self.left_out | {"people with a missing covariate": int(np.sum(~keep))}
        return replace(self.where(keep), left_out=left_out)

    @property
    def exit(self) -> Array:
        assert self.people.exit is not None
        return self.people.exit

    @property
    def censored_markers(self) -> list[int]:
        """The positions of the markers that have values below a limit of detection."""
        return [k for k, readings in enumerate(self.readings.values()) if readings.below.any()]

    def episodes(self, until: Array | None = None) -> tuple[Array, Array, pd.DataFrame]:
        """For each stretch of time with constant covariates: its person, its start, and the covariates.

        A value holds from just after its time, and a person's first value from the beginning.
        """
        frame = self.people.table.frame
        if self.changes is None:
            return np.arange(len(frame)), np.zeros(len(frame)), frame
        filled = self.changes.groupby(level=0).ffill().groupby(level=0).bfill()
        values = filled.drop(columns=TIME)
        first = ~filled.index.duplicated()
        changed = (values != values.shift()).any(axis=1).to_numpy(bool)
        in_time = True if until is None else filled[TIME].to_numpy() < until[filled.index]
        keep = first | (changed & in_time)
        person = filled.index.to_numpy()[keep]
        covariates = frame.iloc[person].assign(**{column: values[column].array[keep] for column in values})
        return person, np.where(first, 0, filled[TIME])[keep], covariates

    def check_for_fitting(self) -> None:
        """Refuse data that could follow no joint model."""
        exit = check_follow_up(self.people)
        if np.all(exit == self.people.entry):
            raise TableError(
                "people", "every exit equals its entry, so nobody was followed.", "Correct them."
            )
        for name, readings in self.readings.items():
            # A time that was rounded in one table and not in the other is still at the exit.
            late = readings.time > exit[readings.person] + 1e-6 * exit.max()
            if late.any():
                problem = "this person has a measurement after their exit."
                remedy = "Correct the time or the exit, or remove the row."
                raise TableError(self.table.name, problem, remedy, self.table.frame.index[readings.row[late]])
            detected = readings.value[~readings.below]
            if not len(detected):
                raise TableError(self.table.name, f"the marker '{name}' has no values.", "Name another.")
            if not np.ptp(detected):
                problem = f"the marker '{name}' is the same in every row."
                raise TableError(self.table.name, problem, "Name a column that varies.")
