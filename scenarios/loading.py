"""From a preset's name or a file, and any changes to it, to a validated scenario."""

import importlib
import pkgutil
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scenarios import catalogue, kinds
from scenarios.scenario import Scenario
from sim.core.errors import InputError, suggest
from sim.core.keys import split_key, with_changes
from sim.core.toml_files import located_in, read_toml
from sim.models.model import current_format

Source = str | Path | Mapping[str, Any] | Scenario


def parse_setting(setting: str) -> tuple[str, Any]:
    """`KEY=VALUE` from the command line. The value is TOML if it can be, and otherwise text."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"--set {setting}: write KEY=VALUE, such as wards.acute.beds=12.")
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), text.strip()


def _anchored(data: Any, folder: Path) -> Any:
    """A `file` that a scenario names lies beside the scenario, wherever that is run from."""
    if isinstance(data, list):
        return [_anchored(item, folder) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        key: str(folder / value)
        if split_key(key)[-1] == "file" and isinstance(value, str)
        else _anchored(value, folder)
        for key, value in data.items()
    }


def _kinds(module: str) -> dict[str, type[Scenario]]:
    return dict(importlib.import_module(f"{kinds.__name__}.{module}").SCENARIOS)


def build(data: Mapping[str, Any]) -> Scenario:
    """The scenario of whichever kind `data` names."""
    kind = str(data.get("kind", ""))
    modules = [module.name for module in pkgutil.iter_modules(kinds.__path__)]
    if (module := kind.removeprefix("fit_")) in modules and kind in _kinds(module):
        return _kinds(module)[kind].parse(current_format(dict(data)))
    if not kind:
        raise InputError("'kind' is missing. Start the file with a line such as: kind = \"capacity\"")
    known = [name for module in modules for name in _kinds(module)]
    raise InputError(f"kind: '{kind}' is not a kind of scenario. {suggest(kind, known)}")


def load(source: Source, changes: Mapping[str, Any] | None = None) -> Scenario:
    """The scenario that `source` names or holds, with `changes` (dotted keys) made to it."""
    if isinstance(source, Scenario):
        return type(source).parse(with_changes(source.to_data(), changes)) if changes else source
    if isinstance(source, Mapping):
        return build(with_changes(source, changes or {}))
    path = catalogue.find(source)
    if path.suffix.lower() in (".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".xls"):
        raise InputError(f"{source} holds data, not a scenario. See `truthbed fit --help`.")
    data = _anchored(read_toml(path), path.parent)
    if "uncertainty" in data:
        raise InputError(f'{source} is a fitted model. Name it in a scenario, as {{ file = "{path.name}" }}.')
    with located_in(path, str(source)):
        return build(with_changes(data, changes or {}))
