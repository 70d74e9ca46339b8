"""The OMOP Common Data Model 5.4, as a CSV file for each table."""

import datetime
from collections import Counter
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from scenarios.export import omop_concepts as standard
from scenarios.export.omop_columns import COLUMNS
from scenarios.export.omop_concepts import NO_MATCH, LocalConcepts
from scenarios.export.records import CohortRecords, Facts, RecordSource
from scenarios.files.writing import as_text

Columns = dict[str, Any]
"""By column, a value for each row or one for all. The first has one for each row."""

YEAR_OF_BIRTH = 1950
"""Assumed for people with no age, as the standard requires one."""
LONGEST_TEXT = 50
LONGEST_NAME = 255
_NUMBERED = (
    "observation_period",
    "visit_detail",
    "cost",
    "condition_occurrence",
    "measurement",
    "observation",
)
"""The tables whose rows are given their ids as they are written."""


def _when(prefix: str, moments: pd.Series) -> Columns:
    return {f"{prefix}_date": moments, f"{prefix}_datetime": moments}


def _array(name: str, values: Any, rows: int) -> pa.Array:
    longest = LONGEST_NAME if name.endswith(("_name", "_description")) else LONGEST_TEXT
    if values is None:
        return pa.nulls(rows, pa.int8())
    if not np.ndim(values):
        return pa.repeat(as_text(values[:longest]) if isinstance(values, str) else values, rows)
    if values.dtype.kind == "M":
        return pa.array(np.asarray(values, "datetime64[D]" if name.endswith("_date") else "datetime64[s]"))
    if values.dtype.kind in "iuf":
        return pa.array(values, from_pandas=True)
    positions, levels = pd.factorize(values)
    texts = pa.array([as_text(str(level))[:longest] for level in levels.tolist()], pa.string())
    return texts.take(pa.array(positions, mask=positions < 0))


class _OmopWriter:
    """Adds one group of people after another to the tables."""

    def __init__(self, folder: Path, in_hospital: bool) -> None:
        self.folder = folder
        self.record_type = standard.HEALTH_RECORD if in_hospital else standard.CLAIM
        self.period_type = standard.HEALTH_RECORD if in_hospital else standard.ENROLMENT
        self.concepts = LocalConcepts()
        self.wards: dict[str, int] = {}
        self._written: Counter[str] = Counter()
        for table, names in COLUMNS.items():
            self._file(table).write_bytes(f"{','.join(names)}\n".encode())

    def _file(self, table: str) -> Path:
        return self.folder / f"{table.upper()}.csv"

    def append(self, table: str, columns: Mapping[str, Any]) -> None:
        """Add rows. A column that is not given is empty."""
        rows = len(next(iter(columns.values())))
        if not rows:
            return
        if table in _NUMBERED:
            columns = {**columns, f"{table}_id": self._written[table] + 1 + np.arange(rows)}
        self._written[table] += rows
        arrays = {name: _array(name, columns.get(name), rows) for name in COLUMNS[table]}
        with self._file(table).open("ab") as file:
            pyarrow.csv.write_csv(pa.table(arrays), file, pyarrow.csv.WriteOptions(include_header=False))

    def tables(self, records: CohortRecords) -> Iterator[tuple[str, Columns]]:
        """The rows that some people's records give."""
        yield from self._of_people(records.people)
        if len(records.visits):
            yield from self._of_visits(records.visits)
        if len(records.ward_stays):
            yield "visit_detail", self._of_ward_stays(records.ward_stays)
        for facts in records.facts:
            yield self._of_facts(facts)

    def _of_people(self, people: pd.DataFrame) -> Iterator[tuple[str, Columns]]:
        birth = people["birth"]
        person = {
            "person_id": people["person"],
            "gender_concept_id": people["sex"]
            .map(standard.GENDERS)
            .astype(float)
            .fillna(NO_MATCH)
            .astype(int),
            "year_of_birth": birth.dt.year.fillna(YEAR_OF_BIRTH).astype(int),
            "month_of_birth": birth.dt.month.astype("Int64"),
            "day_of_birth": birth.dt.day.astype("Int64"),
            "birth_datetime": birth,
            "race_concept_id": NO_MATCH,
            "ethnicity_concept_id": NO_MATCH,
            "person_source_value": people["id"],
            "gender_source_value": people["sex"],
        }
        yield "person", person
        period = {
            "person_id": people["person"],
            "observation_period_start_date": people["entry"],
            "observation_period_end_date": people["exit"],
            "period_type_concept_id": self.period_type,
        }
        yield "observation_period", period
        dead = people[people["died"]]
        death = {
            "person_id": dead["person"],
            **_when("death", dead["exit"]),
            "cause_source_value": dead["cause"],
        }
        yield "death", death | {"death_type_concept_id": self.record_type}

    def _of_visits(self, visits: pd.DataFrame) -> Iterator[tuple[str, Columns]]:
        positions, kinds = pd.factorize(visits["kind"])
        concepts = np.array([*(standard.visit_concept(str(kind)) for kind in kinds), standard.OUTPATIENT])
        columns = {
            "visit_occurrence_id": visits["visit"],
            "person_id": visits["person"],
            "visit_concept_id": concepts[positions],
            **_when("visit_start", visits["start"]),
            **_when("visit_end", visits.get("end", visits["start"])),
            "visit_type_concept_id": self.record_type,
            "visit_source_value": visits["kind"],
            "visit_source_concept_id": self.concepts.ids("Visit", visits["kind"]),
        }
        if "end" in visits:
            columns |= {
                "visit_concept_id": standard.INPATIENT,
                "visit_type_concept_id": np.where(
                    visits["unfinished"], standard.STILL_PATIENT, self.record_type
                ),
                "discharged_to_source_value": visits["destination"],
            }
        yield "visit_occurrence", columns
        if "cost" in visits:
            billed = visits.dropna(subset="cost")
            cost = {"cost_event_id": billed["visit"], "total_paid": billed["cost"].round(2)}
            yield "cost", cost | {"cost_domain_id": "Visit", "cost_type_concept_id": self.record_type}

    def _of_ward_stays(self, stays: pd.DataFrame) -> Columns:
        wards = stays["ward"].astype(str)
        for ward in wards.unique():
            self.wards.setdefault(ward, len(self.wards) + 1)
        return {
            "person_id": stays["person"],
            "visit_detail_concept_id": standard.INPATIENT,
            **_when("visit_detail_start", stays["start"]),
            **_when("visit_detail_end", stays["end"]),
            "visit_detail_type_concept_id": self.record_type,
            "care_site_id": wards.map(self.wards),
            "visit_detail_source_value": wards,
            "visit_occurrence_id": stays["visit"],
        }

    def _of_facts(self, facts: Facts) -> tuple[str, Columns]:
        """A `code` is a condition, a number a measurement, and a covariate or a label an observation."""
        rows = facts.rows
        place = {"person_id": rows["person"], "visit_occurrence_id": rows.get("visit")}
        if facts.name == "code" and not facts.is_covariate:
            codes = rows["value"].astype("category").cat.remove_unused_categories()
            return "condition_occurrence", {
                **place,
                "condition_concept_id": NO_MATCH,
                **_when("condition_start", rows["time"]),
                "condition_type_concept_id": self.record_type,
                "condition_source_value": codes.cat.rename_categories(
                    "INVENTED:" + codes.cat.categories.astype(str)
                ),
                "condition_source_concept_id": self.concepts.ids("Condition", codes),
            }
        table = "measurement" if facts.is_numeric and not facts.is_covariate else "observation"
        value = {"value_as_string": rows["value"]}
        if facts.is_numeric:
            value = {"value_as_number": rows["value"].astype(float)}
        return table, {
            **place,
            **value,
            f"{table}_concept_id": NO_MATCH,
            **_when(table, rows["time"]),
            f"{table}_type_concept_id": self.record_type,
            f"{table}_source_value": facts.name,
            f"{table}_source_concept_id": self.concepts.id(table.title(), facts.name),
        }


def _cdm_source(released: datetime.date) -> Columns:
    return {
        "cdm_source_name": pd.Series(["Simulated by Truthbed"]),
        "cdm_source_abbreviation": "Truthbed",
        "cdm_holder": "Whoever ran the simulation",
        "source_description": f"No person or code is real. Anyone with no age was born in {YEAR_OF_BIRTH}.",
        "cdm_etl_reference": f"truthbed {metadata.version('truthbed')}",
        "source_release_date": released,
        "cdm_release_date": released,
        "cdm_version": "5.4",
        "cdm_version_concept_id": NO_MATCH,
        "vocabulary_version": "none",
    }


def write_omop(source: RecordSource, folder: Path) -> None:
    """Every table in `COLUMNS`, even one with no rows."""
    writer = _OmopWriter(folder, source.in_hospital)
    for records in source:
        for table, columns in writer.tables(records):
            writer.append(table, columns)
    wards = pd.Series(list(writer.wards), dtype=object)
    writer.append("care_site", {"care_site_id": np.arange(len(wards)) + 1, "care_site_name": wards})
    for table, columns in writer.concepts.tables():
        writer.append(table, columns)
    writer.append("cdm_source", _cdm_source(source.people["exit"].max().date()))
