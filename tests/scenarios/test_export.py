import datetime
import json
import shutil
from pathlib import Path

import duckdb
import meds
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import scenarios
from scenarios.export import records
from scenarios.export.omop_columns import COLUMNS
from sim import simulate_cohort
from sim.core.errors import InputError
from sim.models import CohortModel

START = datetime.date(2020, 2, 28)
BY_HAND = {
    "people": pd.DataFrame(
        {"id": [7, 9], "entry": [0, 1.0], "exit": [3, 2.5], "died": [0, 1], "age": [1, 80], "male": [1, 0]}
    ),
    "events": pd.DataFrame(
        {
            "id": [9, 7, 7],
            "time": [2.5, 1.25, 0.0],
            "kind": ["emergency", '=a,"b', None],
            "cost": [1234567.891, np.nan, 0.01],
            "code": ["I50", None, "I50"],
            "dose": [np.nan, 2, np.nan],
        }
    ),
    "path": pd.DataFrame({"id": [7, 9], "start": [0, 1.0], "end": [3, 2.5], "state": ["well", "ill"]}),
}
SMALL = {
    "elderly-mortality": {"cohort.people": 30, "further_test_people": 0},
    "claims-counts": {"people": 30},
    "insured-survival": {"people": 30},
    "stroke-compliance": {"days": 60},
    "stroke-beds": {"days": 20, "warm_up": 10},
}
REQUIRED = {
    "person": "gender_concept_id year_of_birth race_concept_id ethnicity_concept_id",
    "observation_period": "person_id observation_period_start_date observation_period_end_date "
    "period_type_concept_id",
    "visit_occurrence": "person_id visit_concept_id visit_start_date visit_end_date visit_type_concept_id",
    "visit_detail": "person_id visit_detail_concept_id visit_detail_start_date visit_detail_end_date "
    "visit_detail_type_concept_id visit_occurrence_id",
    "death": "person_id death_date",
    "cost": "cost_event_id cost_domain_id cost_type_concept_id",
    "condition_occurrence": "person_id condition_concept_id condition_start_date condition_type_concept_id",
    "measurement": "person_id measurement_concept_id measurement_date measurement_type_concept_id",
    "observation": "person_id observation_concept_id observation_date observation_type_concept_id",
    "concept": "concept_name domain_id vocabulary_id concept_class_id concept_code "
    "valid_start_date valid_end_date",
}
TEXT_KEYS = ("domain_id", "vocabulary_id", "concept_class_id")
PARENTS = ("concept", "person", "visit_occurrence", "care_site", "domain", "vocabulary", "concept_class")


@pytest.fixture(autouse=True)
def in_small_groups(monkeypatch):
    monkeypatch.setattr(records, "CHUNK_ROWS", 1000)


def sql_type(column):
    if column.endswith(("_date", "_datetime")):
        return "DATE" if column.endswith("_date") else "TIMESTAMP"
    if column.endswith(("_id", "_of_birth")) and not column.endswith(TEXT_KEYS):
        return "INTEGER"
    return "DOUBLE" if column in ("total_paid", "value_as_number") else "VARCHAR"


def loaded(folder):
    """The export in DuckDB, once the standard's types, required columns and keys are seen to hold."""
    database = duckdb.connect(config={"threads": 1})
    for table, names in COLUMNS.items():
        rules = dict.fromkeys(REQUIRED.get(table, "").split(), "NOT NULL") | {f"{table}_id": "PRIMARY KEY"}
        columns = ", ".join(f"{name} {sql_type(name)} {rules.get(name, '')}" for name in names)
        database.sql(f"CREATE TABLE {table} ({columns})")
        database.sql(f"COPY {table} FROM '{folder / table.upper()}.csv' (HEADER, AUTO_DETECT false)")
    for table, names in COLUMNS.items():
        for name in names:
            parent = "visit_occurrence" if name == "cost_event_id" else None
            parent = next((each for each in PARENTS if name.endswith(f"{each}_id")), parent)
            if parent:
                orphans = f"SELECT {name} FROM {table} EXCEPT SELECT {parent}_id FROM {parent}"
                assert set(database.sql(orphans).fetchall()) <= {(None,)}, (table, name)
    return database


def valid_meds(folder):
    """Every row, once the schemas and the rules of order are seen to hold."""
    shards = []
    splits = pq.read_table(folder / meds.subject_splits_filepath)
    codes = pq.read_table(folder / meds.code_metadata_filepath)
    meds.SubjectSplitSchema.validate(splits)
    meds.CodeMetadataSchema.validate(codes)
    meds.DatasetMetadataSchema.validate(
        json.loads((folder / meds.dataset_metadata_filepath).read_text("utf-8"))
    )
    split_of = splits.to_pandas().set_index("subject_id")["split"]
    for file in sorted((folder / meds.data_subdirectory).rglob("*.parquet")):
        meds.DataSchema.validate(pq.read_table(file))
        shard = pd.read_parquet(file)
        assert shard.equals(shard.sort_values(["subject_id", "time"], na_position="first", kind="stable"))
        assert set(split_of[shard["subject_id"]]) == {file.parent.name}
        shards.append(shard)
    rows = pd.concat(shards, ignore_index=True)
    assert (
        sum(shard["subject_id"].nunique() for shard in shards)
        == rows["subject_id"].nunique()
        == len(split_of)
    )
    assert set(rows["code"]) <= set(codes["code"].to_pylist())
    assert all(
        code.startswith("INVENTED//") for code in set(rows["code"]) - {meds.birth_code, meds.death_code}
    )
    assert not (rows.drop(rows.groupby("subject_id").tail(1).index)["code"] == meds.death_code).any()
    return rows


def test_meds_worked_by_hand(tmp_path):
    scenarios.export_tables(BY_HAND, tmp_path, "meds", start=START)
    rows = valid_meds(tmp_path).query("subject_id == 9")
    assert [
        (str(time), code.removeprefix("INVENTED//")) for time, code in zip(rows.time, rows.code, strict=True)
    ] == [
        ("NaT", "age"),
        ("NaT", "male"),
        ("1939-08-30 00:00:00", "MEDS_BIRTH"),
        ("2020-02-29 00:00:00", "OBSERVATION_START"),
        ("2020-03-01 12:00:00", "CLAIM//emergency"),
        ("2020-03-01 12:00:00", "code//I50"),
        ("2020-03-01 12:00:00", "MEDS_DEATH"),
    ]
    truth = pd.read_parquet(tmp_path / "true_states.parquet")
    assert list(map(str, truth.iloc[1])) == ["9", "2020-02-29 00:00:00", "2020-03-01 12:00:00", "ill"]


def test_omop_worked_by_hand(tmp_path):
    scenarios.export_tables(BY_HAND, tmp_path, "omop", start=START)
    database = loaded(tmp_path)
    visits = database.sql(
        """SELECT visit.person_id, visit_start_date::VARCHAR, visit_concept_id, visit_source_value,
            total_paid, condition_source_value, value_as_number
        FROM visit_occurrence visit LEFT JOIN cost ON cost_event_id = visit_occurrence_id
        LEFT JOIN condition_occurrence USING (visit_occurrence_id)
        LEFT JOIN measurement USING (visit_occurrence_id) ORDER BY 2"""
    )
    assert visits.fetchall() == [
        (7, "2020-02-28", 9202, None, 0.01, "INVENTED:I50", None),
        (7, "2020-02-29", 9202, "'=a,\"b", None, None, 2),
        (9, "2020-03-01", 9203, "emergency", 1234567.89, "INVENTED:I50", None),
    ]
    people = database.sql(
        """SELECT gender_concept_id, year_of_birth, observation_period_end_date::VARCHAR, death_date::VARCHAR
        FROM person JOIN observation_period USING (person_id) LEFT JOIN death USING (person_id)
        ORDER BY person_id"""
    )
    assert people.fetchall() == [(8507, 2018, "2020-03-01", None), (8532, 1939, "2020-03-01", "2020-03-01")]


@pytest.mark.parametrize("preset", SMALL)
def test_every_kind_meets_both_standards_and_loses_no_row(preset, tmp_path):
    tables = scenarios.simulate(preset, set=SMALL[preset], out=tmp_path / "meds", format="meds")
    scenarios.simulate(preset, set=SMALL[preset], out=tmp_path / "omop", format="omop")
    codes = valid_meds(tmp_path / "meds")["code"]
    database = loaded(tmp_path / "omop")
    if "visits" in tables:
        expected, table, word = tables["visits"]["admitted"].count(), "visit_detail", "WARD"
    elif "measurements" in tables:
        word = tables["measurements"].columns[2]
        expected, table = (
            tables["measurements"][word].count(),
            f"measurement WHERE measurement_source_value = '{word}'",
        )
    else:
        main, word = ("events", "CLAIM") if "events" in tables else ("stays", "ADMISSION")
        expected, table = len(tables[main]), "visit_occurrence"
    assert (codes.str.split("//").str[1] == word).sum() == len(database.sql(f"FROM {table}")) == expected > 0
    outside = """FROM visit_occurrence JOIN observation_period USING (person_id)
        WHERE visit_start_date < observation_period_start_date
        OR visit_end_date > observation_period_end_date"""
    assert not database.sql(outside).fetchall()


def test_our_own_recipe_recovers_the_model_from_omop(tmp_path):
    rates = {"high": 0.2, "low": 0.02}
    moves = {"high": {"low": 0.02}, "low": {"high": 0.005}}
    keys = {"states": ["high", "low"], "initial": "stationary", "rates": rates, "transitions": moves}
    model = CohortModel.parse(keys | {"death": {"high": 0.001, "low": 0.0002}})
    population = {"age": {"uniform": [60, 90]}, "male": {"bernoulli": 0.5}}
    cohort = simulate_cohort(model, people=400, follow_up=730, population=population, rng=1)
    scenarios.export_tables(cohort.tables(), tmp_path, "omop")
    recipe = shutil.copy(Path(__file__).parents[2] / "examples" / "omop-claims.toml", tmp_path)
    fit = scenarios.run(recipe, set={"fit.states": 2, "fit.frailty": "none"}, workers=1).fit
    high, low = sorted(fit.model.rates, key=lambda state: -fit.params[f"rate.{state}"])
    truth = {f"rate.{high}": 0.2, f"rate.{low}": 0.02, f"death.{high}": 0.001, f"death.{low}": 0.0002}
    truth |= {f"transition.{high}.{low}": 0.02, f"transition.{low}.{high}": 0.005}
    errors = (fit.params[list(truth)] / fit.model.per - pd.Series(truth)) / (
        fit.bse[list(truth)] / fit.model.per
    )
    assert errors.abs().max(skipna=False) < 3.2, errors


def test_claims_in_whole_days_are_dated_the_day_on_which_they_fell(tmp_path):
    people = pd.DataFrame({"id": [1], "entry": 0.0, "exit": 2.0, "died": 0})
    scenarios.export_tables(
        {"people": people, "events": pd.DataFrame({"id": 1, "time": [1.0, 2.0]})}, tmp_path, start=START
    )
    assert (tmp_path / "events.csv").read_text("utf-8").split() == ["id,time", "1,2020-02-28", "1,2020-02-29"]
    assert (tmp_path / "people.csv").read_text("utf-8").split()[1] == "1,2020-02-28,2020-02-29,0"


def test_a_start_moves_the_wards_own_calendar(tmp_path):
    ward = {"kind": "capacity", "days": 28, "warm_up": 0, "wards": {"w": {"beds": 9, "stay": {"fixed": 1}}}}
    ward["arrivals"] = {"all": {"rate": 1, "to": "w", "weekdays": [7, 0, 0, 0, 0, 0, 0]}}
    scenarios.simulate(ward, start=START, format="parquet", out=tmp_path)
    assert set(pd.read_parquet(tmp_path / "visits.parquet")["requested"].dt.day_name()) == {"Monday"}


def test_a_smaller_export_leaves_no_shard_of_a_larger_one_and_the_users_files_stay(tmp_path):
    scenarios.simulate("copd-recovery", set={"cohort.people": 30}, out=tmp_path, format="meds")
    (tmp_path / "data" / "mine.txt").write_text("mine")
    with pytest.raises(InputError, match="holds a different"):
        scenarios.export_tables(BY_HAND, tmp_path, "meds")
    scenarios.export_tables(BY_HAND, tmp_path, "meds", overwrite=True)
    assert set(valid_meds(tmp_path)["subject_id"]) == {7, 9}
    assert (tmp_path / "data" / "mine.txt").exists()


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        (BY_HAND, {"format": "ompo"}, "Did you mean 'omop'"),
        (BY_HAND, {"time_unit": "visits"}, "have no dates"),
        ({"people": BY_HAND["people"], "measurements": BY_HAND["events"]}, {}, "unit of time is not known"),
        ({"data": BY_HAND["people"]}, {"format": "meds"}, "hold no people"),
        (BY_HAND | {"people": BY_HAND["people"][:1]}, {"format": "omop"}, "not in the table of people"),
    ],
)
def test_bad_input_writes_nothing(tables, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        scenarios.export_tables(tables, tmp_path, **options)
    assert not list(tmp_path.iterdir())
