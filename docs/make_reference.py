"""Writes the manual's two reference pages from the fields and docstrings: `python docs/make_reference.py`."""

import importlib
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from pydantic import BaseModel

from scenarios import schema

PACKAGES = ("sim", "sim.models", "sim.strategies", "estimators", "scenarios", "scenarios.planning")
ARGUMENT = re.compile(r"^([*\w]+(?:, \w+)*): ", re.M)


class _Shown(str):
    """A default that prints as its own text."""

    __repr__ = str.__str__


def _signature(function: object) -> str:
    """Its arguments, without their types, nor any default that is more than a plain value."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        is_plain = parameter.default is parameter.empty or "<" not in repr(parameter.default)
        default = parameter.default if is_plain and len(repr(parameter.default)) < 60 else _Shown("...")
        if parameter.name not in ("self", "cls"):
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def _description(thing: object) -> str:
    """Its docstring, with a line on each argument as an item of a list."""
    text, _, arguments = inspect.cleandoc(thing.__doc__ or "").partition("Args:\n")
    return ARGUMENT.sub(r"- `\1`: ", text + textwrap.dedent(arguments))


def _members(kind: type) -> Iterator[str]:
    for name, member in list(vars(kind).items()):
        function = getattr(member, "__func__", None) or getattr(member, "fget", None)
        function = function or getattr(member, "func", member)
        if not name.startswith("_") and inspect.isfunction(function) and function.__doc__:
            is_called = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
            summary = " ".join(inspect.cleandoc(function.__doc__).split("\n\n")[0].split())
            yield f"- `{name}{_signature(function) if is_called else ''}`: {summary}"


def _entry(name: str, thing: object) -> list[str]:
    lines = [f"### `{name}`", ""]
    is_class = inspect.isclass(thing)
    if not is_class or (inspect.isfunction(vars(thing).get("__init__")) and not issubclass(thing, BaseModel)):
        lines += ["```text", name + _signature(thing), "```", ""]
    lines += [_description(thing), ""]
    members = list(_members(thing)) if is_class else []
    return [*lines, *members, ""] if members else lines


def python_reference() -> str:
    lines = [
        "# Every Python name",
        "",
        "Made from the docstrings. [Python](python.md) has the conventions.",
        "",
    ]
    for name in PACKAGES:
        package = importlib.import_module(name)
        lines += [f"## `{name}`", ""]
        for member in sorted(package.__all__, key=str.lower):
            if not isinstance(getattr(package, member), ModuleType):
                lines += _entry(member, getattr(package, member))
    return "\n".join(lines)


def pages() -> dict[Path, str]:
    folder = Path(__file__).parent
    return {folder / "reference.md": schema.reference(), folder / "api.md": python_reference()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")
