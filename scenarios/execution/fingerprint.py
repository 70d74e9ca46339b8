"""Digests that tell whether saved results came from the same settings and functions."""

import copyreg
import dis
import hashlib
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from pydantic import BaseModel

from scenarios.execution.software import DISTRIBUTIONS, PACKAGES, SOURCE
from scenarios.execution.users_code import IMPORTS_BY_NAME, imported_names, is_users
from sim.core.spec import Array

LOOKS_UP_BY_NAME = frozenset({"globals", "eval", "exec", "getattr", "vars"})
DIGITS = 12
"""The significant digits of a number that count. Platforms differ in the last of exp(x), and of the like."""


def rounded(number: float) -> float:
    """To `DIGITS` digits, which leaves one that a person typed as it is."""
    return float(f"{number:.{DIGITS}g}")


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def names_in(function: FunctionType) -> list[str]:
    """The global names and the attributes that a function mentions."""
    return [name for code in _nested(function.__code__) for name in code.co_names]


def _texts_in(function: FunctionType) -> list[str]:
    return [text for code in _nested(function.__code__) for text in code.co_consts if isinstance(text, str)]


def _imports_in(function: FunctionType) -> Iterator[str]:
    """The modules that a function imports for itself."""
    package = function.__globals__.get("__package__")
    for code in _nested(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                yield from imported_names(step.argval, names.argval or (), level.argval, package)
    if IMPORTS_BY_NAME.intersection(names_in(function)):
        yield from _texts_in(function)


def _members(module: ModuleType, names: list[str], seen: set[str]) -> Iterator[Any]:
    """What these names stand for in a user's module and, as in `package.module.f`, in those under it."""
    if module.__name__ in seen or not (is_users(module) or vars(module).get("__file__", "") is None):
        return
    seen.add(module.__name__)
    for name in names:
        if name in vars(module):
            member = vars(module)[name]
            yield member
            if isinstance(member, ModuleType):
                yield from _members(member, names, seen)


def is_users_own(thing: FunctionType | type) -> bool:
    """Whether the user wrote a function or class."""
    return is_users(sys.modules.get(thing.__module__))


class Fingerprint:
    """A digest of nested values that is the same for equal things in any process, as a pickle is not.

    A user's function counts as its code and every value that it refers to, but not its comments or place.
    """

    def __init__(self, *items: Any) -> None:
        self.modules: set[str] = set()
        """The modules in which the user's code stands, and those that it names."""
        self.rests_on: set[str] = set()
        """The software whose upgrade can change the digest with no edit."""
        self._hash = hashlib.blake2b(digest_size=8)
        # Each function or class is read once. It is kept with its number, so that its id is not reused.
        self._code_seen: dict[int, tuple[int, Any]] = {}
        self._being_read: set[int] = set()
        self._add(items)
        self.digest = self._hash.hexdigest()

    def _add(self, item: Any) -> None:
        if isinstance(item, bytes):
            self._hash.update(b"%d:" % len(item) + item)
        elif isinstance(item, float):
            self._hash.update(f"{self._number(item)!r},".encode())
        elif item is None or isinstance(item, str | int | complex | np.generic):
            self._hash.update(f"{item!r},".encode(errors="backslashreplace"))
        elif id(item) in self._code_seen:
            self._add(self._code_seen[id(item)][0])
        elif id(item) in self._being_read:
            self._add(-1)
        else:
            self._add_parts(item)

    def _add_parts(self, item: Any) -> None:
        if isinstance(item, FunctionType | type):
            self._code_seen[id(item)] = (len(self._code_seen), item)
        parts = item if isinstance(item, list | tuple) else self._parts(item)
        self._being_read.add(id(item))
        self._hash.update(b"[")
        for part in parts:
            self._add(part)
        self._hash.update(b"]")
        self._being_read.remove(id(item))

    def _rest_on(self, module: str | None) -> None:
        package = str(module).split(".")[0]
        if package in PACKAGES:
            self.rests_on.add(SOURCE)
        elif package in sys.stdlib_module_names:
            self.rests_on.add("python")
        else:
            self.rests_on.add(DISTRIBUTIONS.get(package, package))

    def _parts(self, item: Any) -> Any:
        """The simpler things that a value is made of."""
        match item:
            case Mapping():
                return list(item.items())
            case set() | frozenset():
                members = [type(self)(member) for member in item]
                self.modules.update(*(member.modules for member in members))
                self.rests_on.update(*(member.rests_on for member in members))
                return sorted(member.digest for member in members)
            case np.random.RandomState() if item is np.random.mtrand._rand:
                # SciPy's distributions all hold NumPy's global generator, which each process seeds anew.
                return []
            case CellType():
                with suppress(ValueError):
                    return [item.cell_contents]
                return []
            case np.ndarray():
                content = item.tolist() if item.dtype.hasobject else self._bytes(item)
                return [str(item.dtype), item.shape, content]
            case PurePath():
                return self._path(item)
            case BaseModel():
                skipped = getattr(item, "incidental_keys", ())
                fields = {key: getattr(item, key) for key in type(item).model_fields if key not in skipped}
                return [type(item), fields]
        return self._code_parts(item)

    def _number(self, number: float) -> float:
        return rounded(number)

    def _bytes(self, array: Array) -> bytes:
        if array.dtype != np.float64:
            return array.tobytes()
        bits = round(DIGITS * np.log2(10))
        with np.errstate(all="ignore"):
            fraction, exponent = np.frexp(array)
            return bytes(np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits).tobytes())

    def _path(self, path: PurePath) -> Any:
        # Its class and its separators are the platform's.
        return ["path", path.as_posix()]

    def _code_parts(self, item: Any) -> Any:
        """The simpler things that a function, class or module is made of."""
        match item:
            case FunctionType():
                return self._function(item)
            case CodeType():
                self.rests_on.add("python")
                return self._code(item)
            case ModuleType():
                return self._module(item)
            case staticmethod() | classmethod():
                return [item.__func__]
            case property():
                return [item.fget]
            case type() if is_users_own(item):
                self.modules.add(item.__module__)
                members = {name: value for name, value in vars(item).items() if self._counts(name, value)}
                return [item.__qualname__, item.__bases__, members]
            case type():
                self._rest_on(item.__module__)
                return [item.__module__, item.__qualname__]
        if hasattr(item, "__func__"):
            return [item.__func__, item.__self__]
        if hasattr(item, "__wrapped__"):
            return [item.__wrapped__]
        return _pickled_parts(item)

    def _function(self, function: FunctionType) -> list[Any]:
        if not is_users_own(function):
            # Its package and not its file, which an upgrade may move.
            return [function.__module__.split(".")[0], function.__qualname__, function.__closure__]
        self.modules.update([function.__module__, *_imports_in(function)])
        names = names_in(function)
        if LOOKS_UP_BY_NAME.intersection(names):
            names += _texts_in(function)
        used = {name: function.__globals__[name] for name in names if name in function.__globals__}
        seen: set[str] = set()
        modules = [value for value in used.values() if isinstance(value, ModuleType)]
        members = [member for module in modules for member in _members(module, names, seen)]
        values = [function.__defaults__, function.__kwdefaults__, function.__closure__, vars(function)]
        return [function.__code__, values, used, members]

    def _code(self, code: CodeType) -> list[Any]:
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        return [code.co_code, code.co_consts, code.co_names, parameters, code.co_exceptiontable]

    def _module(self, module: ModuleType) -> list[Any]:
        self.modules.add(module.__name__)
        return [module.__name__]

    def _counts(self, name: str, member: Any) -> bool:
        """Whether a member of a class is the user's, and not Python's own bookkeeping."""
        return isinstance(member, FunctionType) or not name.startswith(("__", "_abc_"))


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


def fingerprint(*items: Any) -> str:
    """The digest of these things' `Fingerprint`."""
    return Fingerprint(*items).digest
