"""A form's fields, from the JSON Schema of the scenario whose keys they set."""

import datetime
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from scenarios.app.problems import in_words
from scenarios.loading import parse_setting
from scenarios.schema import SHORTHAND, json_schema
from sim.core.errors import InputError
from sim.core.keys import KeyPath, split_key

Schema = dict[str, Any]
Control = Literal["text", "number", "date", "choice", "flag", "list", "texts"]
"""Commas part a `list`. Formulas have commas, so semicolons part `texts`, which may be just one."""


@dataclass(frozen=True)
class Field:
    """One input of a form. `name` is its key, under that of its form."""

    name: str
    label: str
    help: str
    control: Control
    choices: tuple[tuple[str, str], ...] = ()
    """Each choice's value and label."""
    placeholder: str = ""
    value: str = ""
    required: bool = False
    multiplies: bool = False
    """Whether a percentage is a change, so that +10% is 1.1."""

    def parse(self, text: str) -> Any:
        """What was typed, as a file would hold it; None if nothing was. The scenario judges it."""
        text = text.strip()
        if not text:
            return None
        if self.control == "list":
            return [item.strip() for item in text.split(",") if item.strip()]
        if self.control == "texts" and ";" in text:
            return [item.strip() for item in text.split(";") if item.strip()]
        if self.control in ("text", "texts", "choice"):
            return text
        text = text.replace("\N{MINUS SIGN}", "-")
        if text.endswith("%"):
            try:
                share = float(text[:-1]) / 100
            except ValueError:
                return text
            return self._as_multiplier(text, share) if self.multiplies else share
        return parse_setting(f"value={text}")[1]

    def showing(self, value: Any) -> "Field":
        """The field with a key's present value in it."""
        if self.control == "texts" and isinstance(value, list):
            value = "; ".join(map(as_text, value)) + (";" if len(value) == 1 else "")
        return replace(self, value=as_text(value))

    def _as_multiplier(self, text: str, share: float) -> float:
        if not text.startswith(("+", "-")):
            raise InputError(f"is that {text} more, or less?", f"Write +{text} or -{text}.", key=self.name)
        return round(1 + share, 12)


def as_text(value: Any) -> str:
    """A key's value as its field shows it."""
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime.date):
        return value.isoformat()
    return "" if value is None or isinstance(value, dict) else str(value)


class KindSchema:
    """The keys of one kind of scenario."""

    def __init__(self, kind: str) -> None:
        schema = json_schema(kind)
        self.tables = schema["$defs"]
        self.root = schema["allOf"][0]["then"]

    def _alternatives(self, schema: Schema) -> list[Schema]:
        """The types that a key may have, with each table looked up."""
        if "$ref" in schema:
            return self._alternatives(self.tables[schema["$ref"].rpartition("/")[2]])
        if "anyOf" in schema:
            return [each for choice in schema["anyOf"] for each in self._alternatives(choice)]
        return [] if SHORTHAND in schema or schema.get("type") == "null" else [schema]

    def _inside(self, schema: Schema, part: str) -> Schema | None:
        for choice in self._alternatives(schema):
            inner = choice.get("properties", {}).get(part) or choice.get("additionalProperties")
            if isinstance(inner, dict):
                return inner
            if "items" in choice and (inner := self._inside(choice["items"], part)):
                return inner
        return None

    def at(self, path: KeyPath) -> Schema | None:
        """The schema of the key at `path`, if there is such a key. A list of tables counts as one of them."""
        schema: Schema | None = self.root
        for part in path:
            schema = self._inside(schema, part) if schema else None
        return schema

    def types_at(self, key: str) -> set[str]:
        """The JSON types that a key may have."""
        schema = self.at(split_key(key))
        return {choice.get("type", "") for choice in self._alternatives(schema)} if schema else set()

    def plain_keys(self, table: str) -> list[str]:
        """The keys of a table that one field can set."""
        (choice, *_) = self._alternatives(self.at(split_key(table)) or {})
        return [key for key, schema in choice["properties"].items() if self._control(schema)]

    def _control(self, schema: Schema) -> Control | None:
        choices = self._alternatives(schema)
        types = {choice.get("type") for choice in choices}
        if any(choice.get("format") == "date" for choice in choices):
            return "date"
        if types & {"number", "integer"}:
            return "number"
        if "boolean" in types:
            return "flag"
        if choices and all("enum" in choice or "const" in choice for choice in choices):
            return "choice"
        if "string" in types:
            return "texts" if "array" in types else "text"
        items = [item for choice in choices for item in self._alternatives(choice.get("items", {}))]
        return "list" if any(item.get("type") in ("string", "integer") for item in items) else None

    def field(self, key: str, name: str, label: str = "") -> Field:
        """The field for a dotted key, with the key's own description, choices and default."""
        schema = self.at(split_key(key)) or {}
        control = self._control(schema) or "text"
        values = [
            value
            for choice in self._alternatives(schema)
            for value in choice.get("enum", [choice.get("const")])
        ]
        choices = [(str(value), in_words(str(value))) for value in values if value is not None]
        if control == "flag":
            choices = [("true", "Yes"), ("false", "No")]
        description = " ".join(schema.get("description", "").replace("`", "").split())
        return Field(
            name,
            label or in_words(split_key(key)[-1]),
            f"{description} Put a semicolon between several." if control == "texts" else description,
            control,
            tuple(choices) if control in ("choice", "flag") else (),
            as_text(schema.get("default")),
            multiplies=key.endswith("scale"),
        )


@cache
def schema_of(kind: str) -> KindSchema:
    """The schema of a kind, made once."""
    return KindSchema(kind)
