"""Patients who come from the user's files: replayed arrivals, and today's census."""

import datetime
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from scenarios.extracts.source import DataFile
from scenarios.files.stack import ColumnType, Rows
from sim.core import terms
from sim.core.errors import InputError
from sim.core.spec import NonNegative
from sim.core.streams import Streams
from sim.models.wards.network import Pathway

YES_OR_NO = {"1": 1, "yes": 1, "y": 1, "0": 0, "no": 0, "n": 0}


def covariates_read(network: Pathway) -> dict[str, ColumnType]:
    """The columns that a network's stays depend on."""
    models = [stay.model for _, _, care in network.cares() for stay in care.stays() if stay.model]
    return {
        column: "label" if column in model.levels else "any"
        for model in models
        for column in terms.columns_of(model.terms())
    }


def _refuse_gaps(rows: Rows, columns: Iterable[str]) -> None:
    for column in columns:
        if column in rows.frame:
            rows.refuse(rows.frame[column].isna(), f"'{column}' is empty.", "Fill it in, or remove the row.")


@dataclass(frozen=True)
class Replay:
    """Arrivals from a file. `time` counts from the start of the run or, if dated, from the day `first`."""

    table: pd.DataFrame
    first: datetime.date | None

    @classmethod
    def read(cls, file: DataFile, network: Pathway) -> "Replay":
        """The file's `time`, and any `los` and covariates that the network's stays need."""
        covariates = covariates_read(network)
        rows = file.read({"time": "time"}, {"los": "duration", **covariates})
        _refuse_gaps(rows, ["time", *covariates])
        table = rows.frame
        if "los" in table:
            rows.refuse(table["los"] < 0, "'los' is {}.", "Give a number of days from 0 up.", showing="los")
        if table["time"].dtype.kind == "M":
            first = table["time"].min().normalize()
            return cls(table.assign(time=(table["time"] - first) / pd.Timedelta(days=1)), first.date())
        remedy = "Count the days from the start of the run."
        rows.refuse(table["time"] < 0, "'time' is {}.", remedy, showing="time")
        return cls(table, None)

    @property
    def length(self) -> int:
        """The whole days that the file covers."""
        return math.floor(float(self.table["time"].max())) + 1

    def opens(self, warm_up: float, start: datetime.date | None) -> float:
        """The scenario's day on which the file's clock starts."""
        if self.first and start:
            return (self.first - start).days
        return -warm_up

    def draw(self, streams: Streams, warm_up: float, start: datetime.date | None) -> pd.DataFrame:
        """The arrivals on the scenario's clock."""
        times = self.table["time"].to_numpy(float)
        if self.first and not np.any(times % 1):
            # Dates alone would bring a whole day's patients to the door at midnight.
            times = times + streams("time of day").random(len(times))
        return self.table.assign(time=times + self.opens(warm_up, start))


class Census(DataFile):
    """The patients present on day 0: a file, or the days that each has spent, by ward and class."""

    file: str = ""
    """A file with a row for each patient: `days` so far or the date of `admission`, and `ward`, `class` and
    `waiting` if needed."""
    days: dict[str, dict[str, tuple[NonNegative, ...]]] = Field(default_factory=dict)
    """In place of a file: by ward and class, the days that each patient has spent so far."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if bool(self.file) == bool(self.days):
            raise InputError("a census has one form.", "Give either `file` or `days`.")
        return self

    def table(self, network: Pathway) -> pd.DataFrame:
        """`ward`, `class`, `days`, and any `waiting` and covariates."""
        if self.file:
            return self._read_table(network)
        listed = [
            (ward, group, spent)
            for ward, by_class in self.days.items()
            for group, days in by_class.items()
            for spent in days
        ]
        return pd.DataFrame(listed, columns=["ward", "class", "days"], index=range(1, len(listed) + 1))

    def _read_table(self, network: Pathway) -> pd.DataFrame:
        covariates = covariates_read(network)
        optional: dict[str, ColumnType] = {"ward": "label", "class": "label", "waiting": "any"}
        optional |= {"days": "number", "previous": "label"}
        rows = self.read({}, optional | covariates | {"admission": "time"})
        if "days" not in rows.frame and "admission" not in rows.frame:
            remedy = (
                "Add `days`, the days spent so far, or `admission`, its date; or name yours in `columns`."
            )
            raise InputError("nothing says how long each patient has been in.", remedy, file=self.file)
        _refuse_gaps(rows, ["days" if "days" in rows.frame else "admission", "ward", "class", *covariates])
        table = rows.frame.copy()
        if "days" in table:
            rows.refuse(
                table["days"] < 0, "'days' is {}.", "Give the days so far, from 0 up.", showing="days"
            )
        else:
            table["days"] = self._days_since_admission(rows, network.start)
        if "ward" in table:
            table["ward"] = _as_spelt_in_scenario(rows, "ward", network.wards)
        if "class" in table:
            table["class"] = _as_spelt_in_scenario(rows, "class", network.arrivals)
        if "waiting" in table:
            words = table["waiting"].astype(object).fillna(0).astype(str)
            table["waiting"] = words.str.casefold().str.removesuffix(".0").map(YES_OR_NO)
            rows.refuse(table["waiting"].isna(), "'waiting' is {}.", "Write yes or no.", showing="waiting")
        return table

    def _days_since_admission(self, rows: Rows, start: datetime.date | None) -> pd.Series:
        """Somebody who came in on day 0 itself, before the census was taken, has just arrived."""
        admission = rows.frame["admission"]
        if admission.dtype.kind != "M":
            raise InputError("'admission' holds no dates.", "Give dates, or a column `days`.", file=self.file)
        if start is None:
            remedy = "Add `start`, the date of the census, at the top of the scenario."
            raise InputError("the census has dates of admission.", remedy, file=self.file)
        days = (pd.Timestamp(start) - admission) / pd.Timedelta(days=1)
        rows.refuse(days <= -1, f"the admission is after {start}, day 0.", "Correct it, or change `start`.")
        return days.clip(lower=0)


def _as_spelt_in_scenario(rows: Rows, column: str, names: Collection[str]) -> pd.Series:
    given = rows.frame[column].astype(str)
    ignoring_case = given.str.casefold().map({name.casefold(): name for name in names})
    spelt = given.where(given.isin(list(names)), ignoring_case)
    rows.refuse(spelt.isna(), f"'{column}' is {{}}.", f"Choose from: {', '.join(names)}.", showing=column)
    return spelt
