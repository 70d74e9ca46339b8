"""The Medical Event Data Standard, version 0.4."""

import json
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from scenarios.export.records import CohortRecords, RecordSource
from sim.core.spec import Array

MEDS_VERSION = "0.4.1"
INVENTED = "INVENTED"
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
SPLITS = np.array(["train"] * 8 + ["tuning", "held_out"])
"""By the last digit of a subject's id."""
SHARDS = "data/*/[0-9]*.parquet"
_CODES = pa.schema({"code": pa.string(), "description": pa.string(), "parent_codes": pa.list_(pa.string())})


class _Codes(dict[str, int]):
    """Numbers each code as it is first asked for."""

    def __missing__(self, code: str) -> int:
        self[code] = len(self)
        return self[code]

    def numbers(self, name: str, labels: Any = None) -> Array:
        """That of `INVENTED//name//label` for each of `labels`, with no last part where one is empty."""
        positions, levels = pd.factorize(pd.Series([None]) if labels is None else labels)
        numbers = [self[f"{INVENTED}//{name}//{level}"] for level in levels.tolist()]
        if (positions < 0).any():
            numbers.append(self[f"{INVENTED}//{name}"])
        return np.asarray(np.array(numbers, np.int32)[positions])


def _rows(person: pd.Series, time: Any, code: Any, value: Any = np.nan) -> dict[str, Array]:
    columns = {
        "subject_id": np.asarray(person, np.int64),
        "time": np.asarray(time, "datetime64[us]"),
        "code": np.asarray(code, np.int32),
        "numeric_value": np.asarray(value, np.float32),
    }
    return {name: np.broadcast_to(values, len(person)) for name, values in columns.items()}


def _parts(records: CohortRecords, codes: _Codes) -> Iterator[dict[str, Array]]:
    """In the order in which rows of the same moment are to stand."""
    people, visits, stays = records.people, records.visits, records.ward_stays
    born = people.dropna(subset="birth")
    yield _rows(born["person"], born["birth"], codes[BIRTH])
    yield _rows(people["person"], people["entry"], codes.numbers("OBSERVATION_START"))
    if "end" in visits:
        yield _rows(visits["person"], visits["start"], codes.numbers("ADMISSION", visits["kind"]))
        yield _rows(stays["person"], stays["start"], codes.numbers("WARD", stays["ward"]))
        left = visits[~visits["unfinished"]]
        yield _rows(left["person"], left["end"], codes.numbers("DISCHARGE", left["destination"]))
    else:
        cost = visits.get("cost", np.nan)
        yield _rows(visits["person"], visits["start"], codes.numbers("CLAIM", visits["kind"]), cost)
    for facts in records.facts:
        rows = facts.rows
        time = np.datetime64("NaT") if facts.is_covariate else rows["time"]
        if facts.is_numeric:
            yield _rows(rows["person"], time, codes.numbers(facts.name), rows["value"])
        else:
            yield _rows(rows["person"], time, codes.numbers(facts.name, rows["value"]))
    alive, dead = people[~people["died"]], people[people["died"]]
    yield _rows(alive["person"], alive["exit"], codes.numbers("OBSERVATION_END"))
    caused = people.dropna(subset="cause")
    yield _rows(caused["person"], caused["exit"], codes.numbers("CAUSE", caused["cause"]))
    yield _rows(dead["person"], dead["exit"], codes[DEATH])


def _shards(records: CohortRecords, codes: _Codes) -> Iterator[tuple[str, pa.Table]]:
    """A table for each split: by subject, with the rows that have no time first, and the rest in order."""
    parts = list(_parts(records, codes))
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    # As an integer, a missing time is the lowest there is.
    order = np.lexsort((columns["time"].view(np.int64), columns["subject_id"]))
    digit = columns["subject_id"][order] % len(SPLITS)
    texts = pa.array(list(codes), pa.string())
    for split in dict.fromkeys(SPLITS.tolist()):
        taken = order[(split == SPLITS)[digit]]
        arrays = {name: pa.array(values[taken], from_pandas=True) for name, values in columns.items()}
        if len(taken):
            yield split, pa.table(arrays | {"code": texts.take(arrays["code"])})


def _description(code: str) -> str:
    if not code.startswith(INVENTED):
        return {BIRTH: "Birth", DEATH: "Death"}[code]
    return f"Invented for a simulation, and in no vocabulary: {', '.join(code.split('//')[1:])}"


def write_meds(source: RecordSource, folder: Path) -> None:
    """The folders `data` and `metadata`."""
    codes = _Codes()
    for number, records in enumerate(source):
        for split, table in _shards(records, codes):
            (folder / "data" / split).mkdir(parents=True, exist_ok=True)
            pq.write_table(table, folder / "data" / split / f"{number}.parquet")

    about = folder / "metadata"
    about.mkdir()
    described = [{"code": code, "description": _description(code)} for code in sorted(codes)]
    pq.write_table(pa.Table.from_pylist(described, _CODES), about / "codes.parquet")
    splits = {
        "subject_id": source.numbers,
        "split": pa.array(SPLITS[source.numbers % len(SPLITS)], pa.string()),
    }
    pq.write_table(pa.table(splits), about / "subject_splits.parquet")
    dataset = {
        "dataset_name": "Simulated by Truthbed: no person or code is real",
        "etl_name": "truthbed",
        "etl_version": metadata.version("truthbed"),
        "meds_version": MEDS_VERSION,
    }
    (about / "dataset.json").write_text(json.dumps(dataset, indent=1), "utf-8")
