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

PACKAGES = ("sim", "estimators", "scenarios")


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
    name = getattr(module, "__name__", "")
    if module is None or name == "__main__":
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
    """The simpler things that a value is made of."""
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
            skipped = getattr(item, "incidental_keys", ())
            fields = {key: getattr(item, key) for key in type(item).model_fields if key not in skipped}
            return [type(item), fields]
    return _code_parts(item)


def _code_parts(item: Any) -> Any:
    """The simpler things that a function, class or module is made of."""
    match item:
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
            members = {
                name: member
                for name, member in vars(item).items()
                if isinstance(member, FunctionType) or not name.startswith("_")
            }
            return [item.__qualname__, item.__bases__, members]
        case type():
            return [item.__module__, item.__qualname__]
    if hasattr(item, "__func__"):
        return [item.__func__, item.__self__]
    if hasattr(item, "__wrapped__"):
        return [item.__wrapped__]
    return _pickled_parts(item)


def _pickled_parts(item: Any) -> Any:
    """What pickle would build any other object from."""
    try:
        reduce = copyreg.dispatch_table.get(type(item))
        recipe = reduce(item) if reduce else item.__reduce_ex__(4)
        if isinstance(recipe, str):
            return [recipe]
        # A container's contents come last, as iterators.
        return [recipe[:3], *(list(contents or ()) for contents in recipe[3:5])]
    except Exception:
        # A lock or an open file has no value to compare.
        return [type(item), getattr(item, "__name__", None)]


class _Digest:
    """A running hash of nested values, which may refer to themselves."""

    def __init__(self) -> None:
        self.hash = hashlib.blake2b(digest_size=8)
        # Each function or class is read once. It is kept with its number, so that its id is not reused.
        self._code_seen: dict[int, tuple[int, Any]] = {}
        self._being_read: set[int] = set()

    def add(self, item: Any) -> None:
        if isinstance(item, bytes):
            self.hash.update(b"%d:" % len(item) + item)
        elif item is None or isinstance(item, str | int | float | complex | np.generic):
            self.hash.update(f"{item!r},".encode(errors="backslashreplace"))
        elif id(item) in self._code_seen:
            self.add(self._code_seen[id(item)][0])
        elif id(item) in self._being_read:
            self.add(-1)
        else:
            self._add_parts(item)

    def _add_parts(self, item: Any) -> None:
        if isinstance(item, FunctionType | type):
            self._code_seen[id(item)] = (len(self._code_seen), item)
        parts = item if isinstance(item, list | tuple) else _parts(item)
        self._being_read.add(id(item))
        self.hash.update(b"[")
        for part in parts:
            self.add(part)
        self.hash.update(b"]")
        self._being_read.remove(id(item))


def fingerprint(*items: Any) -> str:
    """A digest that is the same for equal things in any process, as a pickle of them is not."""
    digest = _Digest()
    digest.add(items)
    return digest.hash.hexdigest()
