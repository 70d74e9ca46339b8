"""Keeps a scenario that came from someone else from reading files outside its own folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from sim.core.errors import InputError

_FOLDERS = ContextVar[tuple[Path, ...] | None]("folders", default=None)


@contextmanager
def confined_to(*folders: Path) -> Iterator[None]:
    """Within this block, scenarios, models and data are read from these folders only."""
    earlier = _FOLDERS.set(tuple(folder.resolve() for folder in folders))
    try:
        yield
    finally:
        _FOLDERS.reset(earlier)


def check_confinement(path: Path) -> None:
    """Refuse a path outside the folders that may be read, whether or not there is such a file."""
    folders = _FOLDERS.get()
    if folders is None:
        return
    # Windows would contact another machine to resolve a path such as //host/share.
    on_our_drive = path.absolute().anchor in {folder.anchor for folder in folders}
    if not (on_our_drive and any(path.resolve().is_relative_to(folder) for folder in folders)):
        raise InputError(
            f"'{path.name}' lies outside the scenario's own folder.",
            "Give the file with the scenario, and name it without a folder.",
        )
