"""The user's own modules: which they are, what they import, and a digest of each one's source.

Nothing is imported to find out, so a module that a function imports for itself is seen before it has run.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.util
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from scenarios.execution.software import PACKAGES

IMPORTS_BY_NAME = frozenset({"import_module", "__import__"})


@functools.cache
def _installed() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())


def _is_users_place(name: str, place: str) -> bool:
    return not place.startswith(_installed()) and name.split(".")[0] not in PACKAGES


def is_users(module: ModuleType | None) -> bool:
    """Whether a module is the user's own code: neither ours nor an installed library's."""
    name = getattr(module, "__name__", "")
    if module is None or name == "__main__":
        return True
    file = getattr(module, "__dict__", {}).get("__file__") or ""
    return file.endswith(".py") and _is_users_place(name, file)


def imported_names(module: str, names: Iterable[str], level: int, package: str | None) -> list[str]:
    """The modules that `from module import names` may load, `level` dots up from `package`."""
    try:
        module = importlib.util.resolve_name("." * level + module, package)
    except ImportError:
        return []
    return [module, *(f"{module}.{name}" for name in names)]


def _spec(name: str) -> ModuleSpec | None:
    parent, _, last = name.rpartition(".")
    loaded = getattr(sys.modules.get(name), "__spec__", None)
    if isinstance(loaded, ModuleSpec):
        return loaded
    if not last.isidentifier() or name in sys.modules:
        return None
    if not parent:
        return importlib.util.find_spec(last)
    above = _spec(parent)
    if above is None or not above.submodule_search_locations:
        return None
    return PathFinder.find_spec(last, list(above.submodule_search_locations))


def _users_file(name: str) -> Path | None:
    spec = _spec(name)
    if spec is None or not spec.origin or not spec.origin.endswith(".py"):
        return None
    return Path(spec.origin) if _is_users_place(name, spec.origin) and Path(spec.origin).is_file() else None


def _imports(tree: ast.AST, file: Path, package: str) -> Iterator[str]:
    """All that a module may import, wherever in it the statement stands."""
    nodes = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = [alias.name for alias in node.names]
            yield from imported_names(node.module or "", names, node.level, package)
    if any(getattr(node, "attr", getattr(node, "id", "")) in IMPORTS_BY_NAME for node in nodes):
        # The name is worked out as it runs: it may be any of its texts, or any module of its package.
        constants = (node.value for node in nodes if isinstance(node, ast.Constant))
        yield from (text for text in constants if isinstance(text, str))
        if package:
            yield from (f"{package}.{path.stem}" for path in file.parent.glob("*.py"))


def _callers() -> set[str]:
    """The script, and the modules that are running this call."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return {"__main__", *(str(frame.f_globals.get("__name__")) for frame in frames)}


def source_digests(modules: Iterable[str]) -> dict[str, str]:
    """A digest of each of these modules that is the user's, and of those that they import, by name.

    Comments and layout do not count. The modules that start the run are left out, since they also say how
    many replications to run and what to do with the results. Their functions have their own fingerprints.
    """
    digests = {}
    seen = _callers() | {""}
    waiting = list(modules)
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        waiting.append(parent)
        file = _users_file(name)
        if file is None:
            continue
        source = file.read_bytes()
        with contextlib.suppress(SyntaxError, ValueError):
            tree = ast.parse(source)
            waiting.extend(_imports(tree, file, name if file.stem == "__init__" else parent))
            source = ast.unparse(tree).encode(errors="backslashreplace")
        digests[name] = hashlib.blake2b(source, digest_size=8).hexdigest()
    return dict(sorted(digests.items()))
