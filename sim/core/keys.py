"""Dotted keys, such as `wards.acute.beds` or `wards."Ward 3.1".beds`, which name a place in nested data."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sim.core.errors import InputError

MAX_DEPTH = 50

KeyPath = tuple[str, ...]


def split_key(key: str) -> KeyPath:
    """The parts of a dotted key. Quotes keep a part with dots in it whole."""
    path = tuple(quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|([^.]+)', key)) or (key,)
    if len(path) > MAX_DEPTH:
        raise InputError(f"The key '{key[:40]}...' has {len(path):,} parts.", f"Use at most {MAX_DEPTH}.")
    return path


def join_key(path: Iterable[object]) -> str:
    """The dotted key that `split_key` turns back into `path`."""
    return ".".join(f'"{part}"' if "." in str(part) else str(part) for part in path)


def leaves(
    data: Mapping[Any, Any], above: KeyPath = (), whole: Callable[[str, Any], bool] | None = None
) -> Iterator[tuple[KeyPath, Any]]:
    """Each value in nested tables that is no table with keys of its own, after its path.

    A table also counts as one value if `whole(key, table)` says so.
    """
    for key, value in data.items():
        if isinstance(value, dict) and value and not (whole and whole(str(key), value)):
            yield from leaves(value, (*above, str(key)), whole)
        else:
            yield (*above, str(key)), value


def with_changes(data: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of `data` with the value at each dotted key replaced. List items count from 0."""
    changed = copy.deepcopy(dict(data))
    for key, value in changes.items():
        *parents, last = split_key(key)
        holder: Any = changed
        try:
            for part in parents:
                holder = holder[int(part)] if isinstance(holder, list) else holder.setdefault(part, {})
            holder[int(last) if isinstance(holder, list) else last] = copy.deepcopy(value)
        except (AttributeError, IndexError, TypeError, ValueError):
            problem = f"'{key}' matches nothing in the scenario."
            raise InputError(problem, "Set the key above it as a whole.") from None
    return changed
