import json
import tomllib
from pathlib import Path

import jsonschema
import pytest

import scenarios
from scenarios import catalogue

ROOT = Path(__file__).parents[2]
SCENARIOS = [*sorted(catalogue.PRESETS.glob("*.toml")), *sorted((ROOT / "examples").glob("*.toml"))]


@pytest.fixture(scope="module")
def validator():
    made = scenarios.json_schema()
    jsonschema.Draft202012Validator.check_schema(made)
    return jsonschema.Draft202012Validator(made)


def as_json(path):
    return json.loads(json.dumps(tomllib.loads(path.read_text("utf-8")), default=str))


def test_every_key_has_a_description(validator):
    tables = validator.schema["$defs"]
    keys = [
        (name, key, field) for name, table in tables.items() for key, field in table["properties"].items()
    ]
    assert len(keys) > 228
    assert [f"{name}.{key}" for name, key, field in keys if not field.get("description")] == []


@pytest.mark.parametrize("path", SCENARIOS, ids=lambda path: path.stem)
def test_the_schema_takes_each_scenario_and_no_unknown_key(validator, path):
    data = as_json(path)
    validator.validate(data)
    assert not validator.is_valid(data | {"seed": "one"})
    assert not validator.is_valid(data | {"replicas": 5})
