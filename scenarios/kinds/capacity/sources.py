"""Patients who do not come from a rate: a file of arrivals, a simulated cohort, and today's census."""

import datetime
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import simpy
from pydantic import Field, model_validator

from scenarios.extracts.source import DataFile
from scenarios.files.stack import ColumnType, Rows
from sim.claims.design import CohortDesign
from sim.core import terms
from sim.core.errors import InputError, suggest
from sim.core.spec import NonNegative, Spec
from sim.core.streams import Streams
from sim.models.claims.cohort import CohortModel
from sim.models.wards.network import Arrivals, Pathway
from sim.models.wards.timetable import YEAR

COHORT_TOTALS = ("deaths", "person_years", "programme_cost", "claims_cost")
_REACHED = "reached by a programme"


def covariates_read(network: Pathway) -> dict[str, ColumnType]:
    """The columns that a network's stays depend on."""
    models = [stay.phase_type for _, _, care in network.cares() for stay in care.stays() if stay.phase_type]
    return {
        column: "label" if column in model.levels else "any"
        for model in models
        for column in terms.columns_of(model.terms())
    }


def _refuse_gaps(rows: Rows, columns: list[str]) -> None:
    for column in columns:
        if column in rows.frame:
            rows.refuse(rows.frame[column].isna(), f"'{column}' is empty. Fill it in, or remove the row.")


class CohortSource(Spec):
    """A claims cohort that starts with the warm-up. Its interventions are dated from day 0."""

    model: CohortModel
    design: CohortDesign = Field(default_factory=CohortDesign)
    admitted: terms.Term | None = None
    """Which claims are admissions, such as `kind == "admission"`. All of them by default."""
    cost: str | None = None
    """The mark that holds what the other claims cost."""
    programme_cost: NonNegative = 0
    """For each year that a person spends under an intervention."""

    @model_validator(mode="after")
    def _known_marks(self) -> Self:
        self.design.check(self.model)
        for mark in [
            *terms.columns_of([self.admitted] if self.admitted else []),
            *([self.cost] if self.cost else []),
        ]:
            if mark not in self.model.marks:
                raise ValueError(f"'{mark}' is not a mark of the model. {suggest(mark, self.model.marks)}")
        return self

    def draw(self, streams: Streams, warm_up: float, days: float) -> tuple[pd.DataFrame, list[float]]:
        """The admissions, with each person's covariates on the day; and `COHORT_TOTALS`."""
        from sim.claims.process import simulate_cohort

        population = self.design.population or self.model.population
        interventions = self.design.interventions
        cohort = simulate_cohort(
            self.model,
            self.design,
            rng=streams,
            env=simpy.Environment(0.0 - warm_up),
            end=days,
            population={"covariates": {**(population.covariates if population else {}), _REACHED: 0}},
            interventions={name: i.replace(set=i.set | {_REACHED: 1}) for name, i in interventions.items()},
        )
        people, events = cohort.people.set_index("id"), cohort.events
        admitted = (
            terms.design([self.admitted], events)[:, 0] > 0 if self.admitted else np.ones(len(events), bool)
        )
        table = people.loc[events["id"][admitted]].assign(time=events["time"][admitted].to_numpy(float))
        if self.design.whole_days or self.model.recorded == "contact_days":
            table["time"] -= streams("time of day").random(len(table))
        for name, period in self.model.steps.items():
            table[name] += np.maximum(table["time"] - table["entry"], 0) // period
        stop = max((np.inf if i.stop is None else i.stop for i in interventions.values()), default=0)
        since = cohort.changes.groupby("id")["time"].min().clip(lower=0)
        under = (people["exit"].loc[since.index].clip(upper=stop) - since).clip(lower=0)
        others = ~admitted & (events["time"] >= 0)
        return table, [
            people["died"][people["exit"] >= 0].sum(),
            (people["exit"] - people["entry"].clip(lower=0)).clip(lower=0).sum() / YEAR,
            under.sum() / YEAR * self.programme_cost,
            events[self.cost][others].sum() if self.cost else 0,
        ]


class Source(Arrivals):
    """A class of patients in a scenario file."""

    replay: DataFile | None = None
    cohort: CohortSource | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.rate, self.replay, self.cohort)) != 1:
            raise ValueError("give exactly one of `rate` (per day), `replay` and `cohort`.")
        return self


@dataclass(frozen=True)
class Replay:
    """Arrivals from a file. `time` counts from the start of the run or, if dated, from the day `first`."""

    table: pd.DataFrame
    first: datetime.date | None

    @classmethod
    def read(cls, file: DataFile, network: Pathway) -> "Replay":
        covariates = covariates_read(network)
        rows = file.read({"time": "time"}, {"los": "number", **covariates})
        _refuse_gaps(rows, ["time", *covariates])
        table = rows.frame
        if not len(table):
            raise InputError(f"{file.file}: there are no arrivals. Give a row for each.")
        if "los" in table:
            rows.refuse(table["los"] < 0, "'los' is {}. Give a number of days from 0 up.", showing="los")
        if table["time"].dtype.kind != "M":
            rows.refuse(
                table["time"] < 0, "'time' is {}. Count the days from the start of the run.", showing="time"
            )
            return cls(table, None)
        first = table["time"].min().normalize()
        return cls(table.assign(time=(table["time"] - first) / pd.Timedelta(days=1)), first.date())

    def opens(self, warm_up: float, start: datetime.date | None) -> float:
        """The scenario's day on which the file's clock starts."""
        return (self.first - start).days if self.first and start else -warm_up

    def draw(self, streams: Streams, warm_up: float, start: datetime.date | None) -> pd.DataFrame:
        times = self.table["time"].to_numpy(float)
        if self.first and not np.any(times % 1):
            # Dates alone would bring a whole day's patients to the door at midnight.
            times = times + streams("time of day").random(len(times))
        return self.table.assign(time=times + self.opens(warm_up, start))


class Census(DataFile):
    """The patients present on day 0: a file, or the days that each has spent, by ward and class."""

    file: str = ""
    days: dict[str, dict[str, tuple[NonNegative, ...]]] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if bool(self.file) == bool(self.days):
            raise ValueError("give either `file` or `days`.")
        return self

    def table(self, network: Pathway) -> pd.DataFrame:
        """`ward`, `class`, `days`, and any `waiting` and covariates."""
        if self.days:
            listed = [(ward, c, d) for ward, by in self.days.items() for c, days in by.items() for d in days]
            return pd.DataFrame(listed, columns=["ward", "class", "days"], index=range(1, len(listed) + 1))
        covariates = covariates_read(network)
        rows = self.read(
            {"days": "number"}, {"ward": "label", "class": "label", "waiting": "any", **covariates}
        )
        _refuse_gaps(rows, ["days", "ward", "class", *covariates])
        table: Any = rows.frame.copy()
        rows.refuse(table["days"] < 0, "'days' is {}. Give the days spent so far, from 0 up.", showing="days")
        for column, names in (("ward", network.wards), ("class", network.arrivals)):
            if column in table:
                spellings = {name.casefold(): name for name in names} | {name: name for name in names}
                given = table[column].astype(str)
                table[column] = given.map(spellings).fillna(given.str.casefold().map(spellings))
                rows.refuse(
                    table[column].isna(),
                    f"'{column}' is {{}}. Choose from: {', '.join(names)}.",
                    showing=column,
                )
        if "waiting" in table:
            words = (
                table["waiting"].astype(object).fillna(0).astype(str).str.casefold().str.removesuffix(".0")
            )
            table["waiting"] = words.map({"1": 1, "yes": 1, "y": 1, "0": 0, "no": 0, "n": 0})
            rows.refuse(table["waiting"].isna(), "'waiting' is {}. Write yes or no.", showing="waiting")
        return table
