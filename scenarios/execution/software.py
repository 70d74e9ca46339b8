"""What makes a replication: the platform, Python, the numerical libraries, and Truthbed's own source."""

import contextlib
import functools
import hashlib
import platform
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

Software = Mapping[str, str]
"""Versions by name. That of `SOURCE` is a digest, as an edit to Truthbed shows in no version number."""

PACKAGES = ("sim", "estimators", "scenarios")
SOURCE = "source"
PLATFORM = "platform"
DISTRIBUTIONS = {"sklearn": "scikit-learn"}
"""The libraries that are installed under one name and imported under another."""
_LIBRARIES = ("truthbed", "numpy", "scipy", "pandas", "numba", "simpy", "scikit-learn", "xgboost")


def _version(library: str) -> str:
    # XGBoost is also distributed without its code for GPUs.
    for name in (library, f"{library}-cpu"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            return metadata.version(name)
    return "absent"


def _source_digest() -> str:
    root = Path(__file__).parents[2]
    files = [path for package in PACKAGES for path in (root / package).rglob("*.py")]
    digest = hashlib.blake2b(digest_size=8)
    # A checkout on Windows has other line ends, and sorts paths otherwise.
    for path in sorted(files, key=Path.as_posix):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


@functools.cache
def software() -> Software:
    """What is running now."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    libraries = {name: _version(name) for name in _LIBRARIES}
    return {
        "python": python,
        **libraries,
        PLATFORM: f"{sys.platform}-{platform.machine()}",
        SOURCE: _source_digest(),
    }


def changed_since(earlier: Software) -> list[str]:
    """The names whose version is not what it was, or was not recorded."""
    return [name for name, version in software().items() if earlier.get(name) != version]


def in_words(versions: Software) -> str:
    """Truthbed's version, and then the rest in brackets."""
    others = ", ".join(f"{name} {version}" for name, version in versions.items() if name != "truthbed")
    return f"Truthbed {versions.get('truthbed', 'of an unknown version')} ({others or 'no more is recorded'})"
