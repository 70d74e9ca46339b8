"""From a what-if's keys to the changes that they stand for."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scenarios.planning.variant import Variant
from sim.core.errors import InputError, suggest
from sim.core.keys import KeyPath, join_key, split_key, with_changes
from sim.core.spec import ROUNDING

BASE = "base"
MAX_WHAT_IFS = 200
CHANGEABLE = tuple(key for key in Variant.model_fields if key != "start")
ROUTES = ("to", "next", "next_after")


def changed(data: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a network's `data` with a what-if's `changes`. A `*` stands for every name in a table."""
    dotted: dict[str, Any] = {}
    for key, value in changes.items():
        path = split_key(key)
        if path[0] not in CHANGEABLE:
            problem = f"'{key}' matches nothing that a what-if can change."
            raise InputError(problem, suggest(path[0], CHANGEABLE))
        leaves = _merged_leaves(path, value, data.get(path[0])) if len(path) == 1 else [(path, value)]
        for leaf, inner in leaves:
            dotted |= {join_key(match): inner for match in _matches(key, leaf, data)}
    return with_changes(data, dotted)


def merged(data: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a network's `data` with the nested tables of `changes` laid over it."""
    dotted: dict[str, Any] = {}
    for key, value in changes.items():
        for leaf, inner in _merged_leaves((key,), value, data.get(key)):
            dotted |= {join_key(match): inner for match in _matches(join_key(leaf), leaf, data)}
    return with_changes(data, dotted)


def _merged_leaves(path: KeyPath, value: Any, present: Any) -> Iterator[tuple[KeyPath, Any]]:
    """TOML reads an unquoted `wards.acute.beds = 12` as nested tables, which must not replace all wards."""
    if path[1:] == ("*",) and isinstance(value, dict):
        present = {}
    if isinstance(value, dict) and isinstance(present, dict) and value and _merges(path, value, present):
        for key, inner in value.items():
            yield from _merged_leaves((*path, key), inner, present.get(key))
    else:
        yield path, value


def _merges(path: KeyPath, value: Mapping[str, Any], present: Mapping[str, Any]) -> bool:
    """Whether a table changes some keys of the present one. A whole route, or another law, replaces it."""
    if len(path) < 3 or (path[2] == "classes" and len(path) < 5):
        return True
    shares = [share for share in value.values() if isinstance(share, int | float)]
    is_whole_route = not set(ROUTES).isdisjoint(path[2:]) and abs(sum(shares) - 1) <= ROUNDING
    return set(value) <= set(present) and not is_whole_route


def _matches(key: str, path: KeyPath, data: Mapping[str, Any]) -> list[KeyPath]:
    if path[0] == "census" or not isinstance(data.get(path[0]), dict) or len(path) < 3:
        return [path]
    table, wanted, *rest = path
    names = [name for name in data[table] if wanted in (name, "*")]
    if not names:
        raise InputError(f"'{key}' matches nothing: there is no '{wanted}'.", suggest(wanted, data[table]))
    return [(table, name, *rest) for name in names]


def swept(sweep: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """By name, a what-if for every combination of the values."""
    if math.prod(map(len, sweep.values())) > MAX_WHAT_IFS:
        raise InputError(f"the limit is {MAX_WHAT_IFS} combinations.", "Give fewer values.", key="sweep")
    if not sweep:
        return {}
    points = {}
    for combination in itertools.product(*map(enumerate, sweep.values())):
        chosen = dict(zip(sweep, combination, strict=True))
        name = ", ".join(_point_name(key, position, value) for key, (position, value) in chosen.items())
        points[name] = {key: value for key, (_, value) in chosen.items()}
    return points


def _point_name(key: str, position: int, value: Any) -> str:
    # A table or a list is too long for a name, and may hold a path.
    return f"{key} no. {position + 1}" if isinstance(value, dict | list) else f"{key} = {value}"
