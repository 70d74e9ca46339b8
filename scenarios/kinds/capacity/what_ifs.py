"""From a what-if's keys to the changes that they stand for."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sim.core.errors import suggest

MAX_WHAT_IFS = 200
NAMED = ("arrivals", "wards", "pools")
CHANGEABLE = (*NAMED, "exits", "census")

Path = tuple[str, ...]


def _leaves(path: Path, value: Any, present: Any) -> Iterator[tuple[Path, Any]]:
    """TOML reads an unquoted `wards.acute.beds = 12` as nested tables, which must not replace all wards."""
    merges = isinstance(value, dict) and isinstance(present, dict) and value
    if not (merges and (len(path) < 3 or set(value) <= set(present))):
        yield path, value
        return
    for key, inner in value.items():
        yield from _leaves((*path, key), inner, present.get(key))


def _paths(key: str, value: Any, data: Mapping[str, Any]) -> Iterator[tuple[Path, Any]]:
    path = tuple(quoted or plain for quoted, plain in re.findall(r'"([^"]*)"|([^.]+)', key)) or (key,)
    if path[0] not in CHANGEABLE:
        raise ValueError(f"'{key}' matches nothing that a what-if can change. {suggest(path[0], CHANGEABLE)}")
    for leaf, inner in _leaves(path, value, data.get(path[0])) if len(path) == 1 else [(path, value)]:
        if leaf[0] not in NAMED or len(leaf) < 3:
            yield leaf, inner
            continue
        names = [name for name in data[leaf[0]] if leaf[1] in (name, "*")]
        if not names:
            raise ValueError(
                f"'{key}' matches nothing: there is no '{leaf[1]}'. {suggest(leaf[1], data[leaf[0]])}"
            )
        yield from (((leaf[0], name, *leaf[2:]), inner) for name in names)


def expand(changes: Mapping[str, Any], data: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted keys for `with_changes`. A `*` stands for every class, ward or pool."""
    return {
        ".".join(f'"{part}"' if "." in part else part for part in path): inner
        for key, value in changes.items()
        for path, inner in _paths(key, value, data)
    }


def swept(sweep: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Any]]:
    """A what-if for every combination of the values."""
    if math.prod(map(len, sweep.values())) > MAX_WHAT_IFS:
        raise ValueError(f"sweep: the limit is {MAX_WHAT_IFS} combinations. Give fewer values.")
    # A table or a list is too long for a name, and may hold a path.
    axes = [
        [
            (f"{key} no. {i + 1}" if isinstance(v, dict | list) else f"{key} = {v}", key, v)
            for i, v in enumerate(values)
        ]
        for key, values in sweep.items()
    ]
    points = (point for point in itertools.product(*axes) if point)
    return {", ".join(name for name, _, _ in point): {key: v for _, key, v in point} for point in points}
