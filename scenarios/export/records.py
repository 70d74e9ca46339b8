"""Any kind's dated tables as the people, visits and facts from which both standards are written."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from scenarios.export.dates import Tables
from sim.core.clock import YEAR
from sim.core.errors import InputError, Option, listing
from sim.core.spec import Array

CHUNK_ROWS = 500_000
"""People are written in groups of about this many rows, which bounds the memory."""
SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
DEATHS = ("death", "died", "dead")
"""The destinations that mean a death in hospital."""
_OF_FOLLOW_UP = ("id", "entry", "exit", "died", "cause")
_OF_WARD_STAYS = (
    "id", "ward", "class", "admission", "discharge", "destination", "los", "admitted", "discharged", "left",
    "requested", "wait", "stay", "status", "placed", "bed", "ready", "referred", "cancellations",
    "moved_back",
)  # fmt: skip


class Facts(NamedTuple):
    """One variable's values, which are numbers or labels."""

    name: str
    rows: pd.DataFrame
    """`person`, `time` and `value`, and the `visit` if there is one."""
    is_covariate: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.rows["value"].dtype.kind in "biuf"


@dataclass(frozen=True)
class CohortRecords:
    """Some people's records. People and visits are numbered from 1."""

    people: pd.DataFrame
    """`person`, `id`, `entry`, `exit`, `died`, `cause`, `birth` and `sex`. The last three may be empty."""
    visits: pd.DataFrame
    """A claim or a spell: `visit`, `person`, `start` and `kind`; a claim's `cost`; a spell's `end`,
    `unfinished` and `destination`."""
    ward_stays: pd.DataFrame
    """`visit`, `person`, `ward`, `start` and `end`."""
    facts: list[Facts]


def _births(people: pd.DataFrame) -> pd.Series:
    if "age" not in people or people["age"].dtype.kind not in "iuf":
        return pd.Series(pd.NaT, people.index, "datetime64[s]")
    age = people["age"]
    # An age in whole years is half a year short, on average.
    years = age + 0.5 if (age.dropna() % 1 == 0).all() else age
    return people["entry"].dt.floor("D") - (years * YEAR).round().to_numpy().astype("timedelta64[D]")


def _sexes(people: pd.DataFrame) -> pd.Series:
    if "male" in people:
        return people["male"].map({1: "M", 0: "F"})
    if "female" in people:
        return people["female"].map({1: "F", 0: "M"})
    if "sex" in people:
        return people["sex"].astype(str).str.lower().map(SEXES)
    return pd.Series(None, people.index, object)


def _ward_stays(tables: Tables) -> pd.DataFrame:
    """A row for each stay in a bed, in order, with `admission` and `discharge`."""
    stays = tables["visits"] if "visits" in tables else tables["stays"]
    stays = stays.rename(columns={"admitted": "admission", "left": "discharge", "discharged": "discharge"})
    if "placed" in stays:
        stays = stays.assign(ward=stays["placed"])
    return stays.dropna(subset="admission").sort_values(["id", "admission"], kind="stable")


def _patients(stays: pd.DataFrame) -> pd.DataFrame:
    """A row for each spell, as one person who is followed from its start to its end."""
    first = stays.drop_duplicates("id").reset_index(drop=True)
    last = stays.drop_duplicates("id", keep="last").reset_index(drop=True)
    destination = last["destination"].astype(object)
    return first.drop(columns=first.columns.intersection(_OF_WARD_STAYS[1:])).assign(
        entry=first["admission"],
        exit=last["discharge"].fillna(stays[["admission", "discharge"]].max().max()),
        died=destination.astype(str).str.lower().isin(DEATHS) & last["discharge"].notna(),
    )


class RecordSource:
    """Gives the `CohortRecords` of one group of people after another."""

    def __init__(self, tables: Tables) -> None:
        self.in_hospital = "people" not in tables and ("visits" in tables or "stays" in tables)
        self.main = next(
            (name for name in ("events", "measurements", "visits", "stays") if name in tables), ""
        )
        if not self.main or not (self.in_hospital or "people" in tables):
            raise InputError(
                f"The tables ({listing(tables)}) hold no people with claims or markers, and no stays.",
                f"Use {Option('format', 'csv')} or {Option('format', 'parquet')}.",
            )
        self.rows = _ward_stays(tables) if self.in_hospital else tables[self.main]
        self.people = _patients(self.rows) if self.in_hospital else tables["people"].reset_index(drop=True)
        if self.people.empty:
            raise InputError("There is nobody in the tables.", "Simulate more people, or more days.")
        ids = self.people["id"]
        are_numbers = ids.dtype.kind in "iu" and ids.between(1, 2**31 - 1).all()
        self.numbers = ids.to_numpy(np.int64) if are_numbers else np.arange(1, len(ids) + 1)
        """Each person's number, which is their id if that is a whole number."""
        self.unused = {name: table for name, table in tables.items() if name not in ("people", self.main)}

    def numbers_of(self, ids: pd.Series) -> Array:
        """The numbers of the people with these ids."""
        return np.asarray(self.numbers[self._positions(ids)])

    def _positions(self, ids: pd.Series) -> Array:
        positions: Array = pd.Index(self.people["id"]).get_indexer(ids)
        if (positions < 0).any():
            raise InputError("An `id` is not in the table of people.", "Add that person, or remove the row.")
        return positions

    def __iter__(self) -> Iterator[CohortRecords]:
        position = self._positions(self.rows["id"])
        order = np.argsort(position, kind="stable")
        ends = np.cumsum(np.bincount(position, minlength=len(self.people)))
        group = (ends + np.arange(len(ends))) // CHUNK_ROWS
        done = 0
        for people in np.split(np.arange(len(ends)), np.flatnonzero(np.diff(group)) + 1):
            taken = order[done : ends[people[-1]]]
            rows = self.rows.take(taken).reset_index(drop=True)
            yield self._records(people, rows, position[taken], done)
            done += len(taken)

    def _records(self, chosen: Array, rows: pd.DataFrame, position: Array, done: int) -> CohortRecords:
        given = self.people.take(chosen).reset_index(drop=True)
        people = given.reindex(columns=_OF_FOLLOW_UP).assign(
            person=self.numbers[chosen], birth=_births(given), sex=_sexes(given)
        )
        people["died"] = people["died"].fillna(0).astype(bool) if "died" in given else people["cause"].notna()
        at_entry = pd.DataFrame({"person": people["person"], "time": people["entry"]})
        facts = _facts(given.drop(columns=list(_OF_FOLLOW_UP), errors="ignore"), at_entry, is_covariate=True)
        person = self.numbers[position]
        ward_stays = pd.DataFrame(columns=["visit", "person", "ward", "start", "end"])
        if self.in_hospital:
            visits = _spells(people, rows).assign(visit=chosen + 1)
            if "ward" in rows:
                end = rows["discharge"].fillna(self.people["exit"].max())
                times = {"ward": rows["ward"], "start": rows["admission"], "end": end}
                ward_stays = pd.DataFrame({"visit": position + 1, "person": person, **times})
            return CohortRecords(people, visits, ward_stays, facts)

        place = pd.DataFrame({"person": person, "time": rows["time"]})
        values = rows.drop(columns=["id", "time"])
        visits = pd.DataFrame(columns=["visit", "person", "start", "kind"])
        if self.main == "events":
            place["visit"] = done + 1 + np.arange(len(rows))
            visits = place.rename(columns={"time": "start"})
            visits["kind"] = values.pop("kind") if "kind" in values else None
            if "cost" in values and values["cost"].dtype.kind in "iuf":
                visits["cost"] = values.pop("cost")
        return CohortRecords(people, visits, ward_stays, facts + _facts(values, place))


def _spells(people: pd.DataFrame, stays: pd.DataFrame) -> pd.DataFrame:
    last = stays.drop_duplicates("id", keep="last").reset_index(drop=True)
    return pd.DataFrame(
        {
            "person": people["person"],
            "start": people["entry"],
            "end": people["exit"],
            "kind": last.get("class"),
            "unfinished": last["discharge"].isna(),
            "destination": last["destination"].where(last["discharge"].notna()),
        }
    )


def _facts(values: pd.DataFrame, place: pd.DataFrame, is_covariate: bool = False) -> list[Facts]:
    return [
        Facts(str(name), place.assign(value=column)[column.notna()], is_covariate)
        for name, column in values.items()
    ]
