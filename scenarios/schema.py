"""The keys of every kind of scenario, as a JSON Schema and as the reference, made from the fields."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from scenarios.loading import all_kinds, kind_named
from scenarios.scenario import Scenario
from sim.models.model import FORMAT_VERSION

Schema = dict[str, Any]
SHORTHAND = "x-shorthand"
TYPE_NAMES = {"string": "text", "integer": "whole number", "boolean": "true or false", "object": "table"}


class _FileSchema(GenerateJsonSchema):
    """What a file may hold: no Python function, but the short spellings that some tables have."""

    ignored_warning_kinds = {"non-serializable-default", "skipped-choice"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {"not": {}}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        full = super().function_before_schema(schema)
        is_field = schema["schema"]["type"] not in ("model", "model-fields", "function-before")
        return _or_shorthand(full) if is_field else full

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        table = super().model_schema(schema)
        if schema["cls"].has_shorthand():
            if not issubclass(schema["cls"], Scenario):
                del table["type"], table["additionalProperties"]
            table["x-required"] = table.pop("required", [])
            table["properties"] = {key: _or_shorthand(field) for key, field in table["properties"].items()}
        return table


def _or_shorthand(full: Schema) -> Schema:
    """A table or list, or any short spelling of it, which only loading the scenario can judge."""
    choices = full.get("anyOf", [full])
    if not any(choice.get("type") in ("object", "array") for choice in choices):
        return full
    notes = {key: full[key] for key in ("description", "default") if key in full}
    return notes | {"anyOf": [*choices, {SHORTHAND: True}]}


def json_schema(kind: str | None = None) -> Schema:
    """The JSON Schema of a scenario file of one `kind`, or of any."""
    kinds = {kind: kind_named(kind)} if kind else all_kinds()
    references, schema = models_json_schema(
        [(scenario, "validation") for scenario in kinds.values()], schema_generator=_FileSchema
    )
    rules = []
    for name, scenario in kinds.items():
        reference = references[scenario, "validation"]
        keys = schema["$defs"][_target(reference)]["properties"]
        keys["format_version"] = {
            "type": "integer",
            "default": FORMAT_VERSION,
            "description": "The version of the file's format. Later releases open every earlier one.",
        }
        rules.append({"if": {"properties": {"kind": {"const": name}}}, "then": reference})
    return {
        "$schema": _FileSchema.schema_dialect,
        "title": "A Truthbed scenario",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"enum": list(kinds)}},
        "allOf": rules,
        **schema,
    }


def _target(reference: Schema) -> str:
    return str(reference["$ref"].rpartition("/")[2])


def _type_text(schema: Schema) -> str:
    """A type in words, with a link for a table that has its own keys."""
    if "$ref" in schema:
        return f"[{_target(schema)}](#{_target(schema).lower()})"
    if "anyOf" in schema or "oneOf" in schema:
        choices = [_type_text(choice) for choice in schema.get("anyOf") or schema["oneOf"]]
        return " or ".join(dict.fromkeys(choice for choice in choices if choice))
    if "const" in schema or "enum" in schema:
        return ", ".join(f"`{json.dumps(value)}`" for value in schema.get("enum", [schema.get("const")]))
    if "not" in schema or SHORTHAND in schema or schema.get("type") == "null":
        return ""
    if schema.get("type") == "array":
        items = schema.get("items") or schema.get("prefixItems", [{}])[0]
        return f"list of {_type_text(items)}" if _type_text(items) else "list"
    if isinstance(values := schema.get("additionalProperties"), dict):
        return f"by name: {_type_text(values)}" if _type_text(values) else "table"
    name = str(schema.get("format", schema.get("type", "any")))
    return TYPE_NAMES.get(name, name)


def _one_line(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _key_rows(table: Schema, skipped: set[str]) -> Iterator[str]:
    required = [*table.get("required", ()), *table.get("x-required", ())]
    for key, field in table["properties"].items():
        if key in skipped:
            continue
        default = field.get("default")
        shown = (
            "" if default in (None, "", [], {}) or isinstance(default, dict) else f"`{json.dumps(default)}`"
        )
        cells = (
            f"`{key}`",
            _type_text(field),
            "required" if key in required else shown,
            field.get("description", ""),
        )
        yield f"| {' | '.join(map(_one_line, cells))} |"


def _section(heading: str, table: Schema, skipped: set[str]) -> list[str]:
    header = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    return [heading, "", _one_line(table.get("description", "")), "", *header, *_key_rows(table, skipped), ""]


def reference() -> str:
    """The reference page of every key, in Markdown."""
    schema = json_schema()
    tables = dict(schema["$defs"])
    lines = [
        "# Every key of a scenario",
        "",
        "Made from the fields themselves by `truthbed schema --markdown`. "
        "[Scenario files](scenarios.md) explains the format.",
        "",
        "## Kinds",
        "",
    ]
    for rule in schema["allOf"]:
        kind = rule["if"]["properties"]["kind"]["const"]
        lines += _section(f"### Kind `{kind}`", tables.pop(_target(rule["then"])), {"kind", "format_version"})
    lines += ["## Tables", ""]
    for name, table in tables.items():
        lines += _section(f"### {name}", table, set())
    return "\n".join(lines)
