"""Digests that tell whether saved results came from the same settings, functions and software."""

import copyreg
import functools
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from scenarios.scenario import Scenario

PACKAGES = ("sim", "estimators", "scenarios")
INCIDENTAL = ("title", "description", "aims", "replications")
"""A scenario's keys that change no replication's result."""


@functools.cache
def libraries() -> dict[str, str]:
    """The versions on which a replication's numbers depend."""
    names = ("truthbed", "numpy", "scipy", "pandas", "numba", "simpy", "scikit-learn")
    return {name: metadata.version(name) for name in names}


@functools.cache
def software() -> str:
    """A digest of those versions and of Truthbed's own source, which an edit changes and no version shows."""
    root = Path(__file__).parents[2]
    files = sorted(path for package in PACKAGES for path in (root / package).rglob("*.py"))
    return fingerprint(libraries(), [path.read_bytes() for path in files])


@functools.cache
def _installed() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own code: neither ours nor an installed library's."""
    if module is None or (name := getattr(module, "__name__", "")) == "__main__":
        return True
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    return file.endswith(".py") and not file.startswith(_installed()) and name.split(".")[0] not in PACKAGES


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _function(function: FunctionType) -> list[Any]:
    """What a function does: its code and every value that it refers to, but not its comments or place."""
    parts = [function.__defaults__, function.__kwdefaults__, function.__closure__]
    if not is_users(sys.modules.get(function.__module__)):
        return [function.__module__, function.__qualname__, parts]
    names = list(_names(function.__code__))
    used = {name: function.__globals__[name] for name in names if name in function.__globals__}
    modules = [value for value in used.values() if isinstance(value, ModuleType) and is_users(value)]
    members = [vars(module)[name] for module in modules for name in names if name in vars(module)]
    return [function.__code__, parts, used, members]


def _parts(item: Any) -> Any:
    """The simpler things that `item` is made of."""
    match item:
        case Mapping():
            return list(item.items())
        case set() | frozenset():
            return sorted(fingerprint(member) for member in item)
        case np.random.RandomState() if item is np.random.mtrand._rand:
            # SciPy's distributions all hold NumPy's global generator, which each process seeds anew.
            return []
        case CellType():
            with suppress(ValueError):
                return [item.cell_contents]
            return []
        case np.ndarray():
            return [str(item.dtype), item.shape, item.tolist() if item.dtype.hasobject else item.tobytes()]
        case BaseModel():
            skipped = INCIDENTAL if isinstance(item, Scenario) else ()
            return [
                type(item),
                {key: getattr(item, key) for key in type(item).model_fields if key not in skipped},
            ]
        case FunctionType():
            return _function(item)
        case CodeType():
            return [item.co_code, item.co_consts, item.co_names]
        case ModuleType():
            return [item.__name__, vars(item).get("__version__")]
        case staticmethod() | classmethod():
            return [item.__func__]
        case property():
            return [item.fget]
        case type() if is_users(sys.modules.get(item.__module__)):
            own = {
                k: v for k, v in vars(item).items() if isinstance(v, FunctionType) or not k.startswith("_")
            }
            return [item.__qualname__, item.__bases__, own]
        case type():
            return [item.__module__, item.__qualname__]
    if hasattr(item, "__func__"):
        return [item.__func__, item.__self__]
    if hasattr(item, "__wrapped__"):
        return [item.__wrapped__]
    try:
        reduce = copyreg.dispatch_table.get(type(item))
        recipe = reduce(item) if reduce else item.__reduce_ex__(4)
        # A container's contents come last, as iterators.
        return (
            [recipe] if isinstance(recipe, str) else [recipe[:3], *(list(each or ()) for each in recipe[3:5])]
        )
    except Exception:
        # A lock or an open file has no value to compare.
        return [type(item), getattr(item, "__name__", None)]


def fingerprint(*items: Any) -> str:
    """A digest that is the same for equal things in any process, as a pickle of them is not."""
    digest = hashlib.blake2b(digest_size=8)
    code_seen: dict[int, tuple[int, Any]] = {}
    open_now: set[int] = set()

    def feed(item: Any) -> None:
        if isinstance(item, bytes):
            digest.update(b"%d:" % len(item) + item)
        elif item is None or isinstance(item, str | int | float | complex | np.generic):
            digest.update(f"{item!r},".encode(errors="backslashreplace"))
        elif id(item) in code_seen or id(item) in open_now:
            feed(code_seen.get(id(item), (-1,))[0])
        else:
            if isinstance(item, FunctionType | type):
                code_seen[id(item)] = len(code_seen), item
            open_now.add(id(item))
            digest.update(b"[")
            for part in item if isinstance(item, list | tuple) else _parts(item):
                feed(part)
            digest.update(b"]")
            open_now.remove(id(item))

    feed(items)
    return digest.hexdigest()
