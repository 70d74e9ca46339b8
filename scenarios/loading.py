"""From a preset's name or a file, and any changes to it, to a validated scenario."""

import importlib
import pkgutil
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scenarios import catalogue
from scenarios.scenario import Scenario
from sim.core.errors import InputError, Option, suggest
from sim.core.keys import split_key, with_changes
from sim.core.toml_files import located_in, read_toml
from sim.models.model import current_format

Source = str | Path | Mapping[str, Any] | Scenario
KINDS = "scenarios.kinds"
DATA_SUFFIXES = (".csv", ".tsv", ".gz", ".parquet", ".xlsx", ".xls")


def parse_setting(setting: str) -> tuple[str, Any]:
    """`KEY=VALUE` as a pair. The value is TOML if it can be, and otherwise text."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(
            f"{Option('set', setting)} has no value.", "Write KEY=VALUE, such as wards.acute.beds=12."
        )
    try:
        return key.strip(), tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return key.strip(), text.strip()


def _names_a_file(key: Any, value: Any) -> bool:
    return split_key(str(key))[-1] == "file" and isinstance(value, str | Path)


def _anchored(data: Any, folder: Path) -> Any:
    """A `file` that a scenario names lies beside the scenario, wherever that is run from."""
    if isinstance(data, list):
        return [_anchored(item, folder) for item in data]
    if not isinstance(data, dict):
        return data
    return {
        key: str(folder / value) if _names_a_file(key, value) else _anchored(value, folder)
        for key, value in data.items()
    }


def _named_files(data: Any) -> Iterator[Path]:
    if isinstance(data, list | tuple):
        for item in data:
            yield from _named_files(item)
    elif isinstance(data, Mapping):
        for key, value in data.items():
            yield from [Path(value)] if _names_a_file(key, value) else _named_files(value)


def input_files(source: Source, changes: Mapping[str, Any], scenario: Scenario) -> set[Path]:
    """Every file that `scenario`, loaded from `source` with `changes`, reads: its own, models and data."""
    files = {*_named_files(changes), *_named_files(scenario.model_dump(exclude_defaults=True))}
    if isinstance(source, str | Path):
        path = catalogue.find(source)
        return {path, *files, *_named_files(_anchored(read_toml(path), path.parent))}
    return files | set(_named_files(source))


def _kinds_in(package: str) -> dict[str, type[Scenario]]:
    return dict(importlib.import_module(f"{KINDS}.{package}").SCENARIOS)


def _packages() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(importlib.import_module(KINDS).__path__)]


def all_kinds() -> dict[str, type[Scenario]]:
    """The class of every kind of scenario. This imports them all."""
    return {name: kind for package in _packages() for name, kind in _kinds_in(package).items()}


def kind_named(kind: str) -> type[Scenario]:
    """The class of one kind of scenario, which imports no other kind."""
    if not kind:
        remedy = 'Start the file with a line such as: kind = "capacity"'
        raise InputError("this key is missing.", remedy, key="kind")
    package = kind.removeprefix("fit_")
    if package in _packages() and kind in _kinds_in(package):
        return _kinds_in(package)[kind]
    raise InputError(f"'{kind}' is not a kind of scenario.", suggest(kind, all_kinds()), key="kind")


def build(data: Mapping[str, Any]) -> Scenario:
    """The scenario of whichever kind `data` names."""
    return kind_named(str(data.get("kind", ""))).parse(current_format(dict(data)))


def load_beside(folder: Path, data: Mapping[str, Any]) -> Scenario:
    """The scenario that `data` would be as a file in `folder`."""
    return build(_anchored(dict(data), folder))


def load(source: Source, changes: Mapping[str, Any] | None = None) -> Scenario:
    """A validated scenario.

    source: a preset's name, a TOML file, a mapping of the same keys, or a scenario.
    changes: new values, by dotted key.
    """
    if isinstance(source, Scenario):
        return type(source).parse(with_changes(source.to_data(), changes)) if changes else source
    if isinstance(source, Mapping):
        return build(with_changes(source, changes or {}))
    path = catalogue.find(source)
    if path.suffix.lower() in DATA_SUFFIXES:
        raise InputError("it holds data, not a scenario.", "See `truthbed fit --help`.", file=str(source))
    data = _anchored(read_toml(path), path.parent)
    if "uncertainty" in data:
        remedy = f'Name it in a scenario, as {{ file = "{path.name}" }}.'
        raise InputError("it is a fitted model.", remedy, file=str(source))
    with located_in(path, str(source)):
        return build(with_changes(data, changes or {}))
