"""Reading scenario and model files, finding a key's line in one, and writing a file whole or not at all."""

import os
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sim.core.confinement import check_confinement
from sim.core.errors import InputError
from sim.core.keys import MAX_DEPTH, KeyPath, split_key

_PART = r"""(?:[\w-]+|"[^"\n]*")"""
_DOTTED = rf"{_PART}(?:\.{_PART})*"
_KEY_OR_HEADER = re.compile(rf"\s*(?:(?P<open>\[\[?)\s*(?P<header>{_DOTTED})\s*\]|(?P<key>{_DOTTED})\s*=)")


def read_toml(path: Path) -> dict[str, Any]:
    """The contents of a scenario or model file."""
    check_confinement(path)
    file = str(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror}).", "Check the path.", file=file) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{error}.", "Save it as UTF-8 TOML.", file=file) from None
    too_deep = InputError(f"its keys lie more than {MAX_DEPTH} deep.", "Correct it.", file=file)
    # Parsing takes time and memory in the square of a key's parts.
    if re.search(rf"(?:\.\s*{_PART}\s*){{{MAX_DEPTH}}}[.=\]]", text):
        raise too_deep
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(error, text).within(file=file) from None
    except RecursionError:
        raise too_deep from None
    if _depth(data) > MAX_DEPTH:
        raise too_deep
    return data


def _syntax_error(error: tomllib.TOMLDecodeError, text: str) -> InputError:
    lines = text.rstrip().split("\n")
    place = re.search(r"at line (\d+)", str(error))
    number = min(int(place[1]), len(lines)) if place else len(lines)
    return InputError(
        f"{error} in `{lines[number - 1].strip()[:80]}`.",
        "Text needs straight quotes, paths need /, numbers look like 0.5, and a key is given once.",
        lines=[number],
    )


def _depth(data: dict[str, Any]) -> int:
    depth = 0
    level: list[Any] = [data]
    while level:
        contents = (holder.values() if isinstance(holder, dict) else holder for holder in level)
        level = [item for items in contents for item in items if isinstance(item, dict | list)]
        depth += 1
    return depth


def _keys_by_line(text: str) -> Iterator[tuple[int, KeyPath]]:
    table: KeyPath = ()
    seen = Counter[KeyPath]()
    for number, line in enumerate(text.split("\n"), start=1):
        found = _KEY_OR_HEADER.match(line)
        if found and found["key"]:
            yield number, (*table, *split_key(found["key"]))
        elif found:
            table = split_key(found["header"])
            if found["open"] == "[[":
                seen[table] += 1
                table = (*table, str(seen[table] - 1))
            yield number, table


def line_of(key: str, text: str) -> int | None:
    """The line of TOML `text` that sets `key` or, failing that, the nearest table that holds it."""
    wanted = split_key(key)
    best_line, best_depth = None, 0
    for number, path in _keys_by_line(text):
        depth = min(len(path), len(wanted))
        if depth > best_depth and path[:depth] == wanted[:depth]:
            best_line, best_depth = number, depth
    return best_line


@contextmanager
def located_in(path: Path, name: str = "") -> Iterator[None]:
    """Add this TOML file, under `name` if given, and the key's line to any error that names no other file."""
    try:
        yield
    except InputError as error:
        if error.file:
            raise
        line = line_of(error.key, path.read_text("utf-8-sig")) if error.key else None
        raise error.within(file=name or str(path), lines=[line] if line else ()) from None


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """A draft to write to, which replaces `path` only once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
