"""An output folder belongs to one scenario, whose results no other may mix with or overwrite."""

import json
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scenarios.execution.fingerprint import fingerprint
from scenarios.scenario import Scenario
from sim.core.errors import InputError, listing
from sim.core.toml_files import atomically

MARKER = ".truthbed.json"
SAVED = "replications"
STANDARD = ("report.html", "summary.json", "results.csv")


def _flat(data: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", fingerprint(value)


def identity(scenario: Scenario) -> dict[str, str]:
    """A digest for each setting that bears on the results, by its dotted key. It gives away no path."""
    data = scenario.model_dump(by_alias=True, exclude_defaults=True, exclude=set(scenario.incidental_keys))
    return dict(_flat(data | {"kind": scenario.kind} | getattr(scenario, "depends_on", dict)()))


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Turn a full or read-only disk into a message."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Free some space and run the same command, "
            "which resumes from what was saved; or name another --out."
        ) from None


@dataclass
class Folder:
    """Nothing is written until there is a result, so a run that bad input stopped leaves no claim."""

    path: Path
    identity: dict[str, str]
    overwrite: bool = False

    def _marker(self) -> dict[str, Any]:
        try:
            marker = json.loads((self.path / MARKER).read_bytes())
            return {"identity": dict(marker["identity"]), "files": list(map(str, marker["files"]))}
        except (OSError, ValueError, KeyError, TypeError):
            return {"identity": {}, "files": []}

    def check(self, files: Iterable[str] = STANDARD) -> None:
        """Refuse a folder that is another scenario's, or that holds someone else's file of these names."""
        marker = self._marker()
        theirs = marker["identity"]
        if self.overwrite:
            return
        if theirs and theirs != self.identity:
            keys = [key for key in self.identity | theirs if theirs.get(key) != self.identity.get(key)]
            differences = "kind" if "kind" in keys else listing(keys)
            problem = f"the results of a different scenario (it differs in {differences})"
        elif foreign := [
            name for name in files if name not in marker["files"] and (self.path / name).exists()
        ]:
            problem = f"{listing(foreign)}, which this scenario did not write"
        else:
            return
        raise InputError(
            f"{self.path} holds {problem}. Name another --out, or add --overwrite to replace them."
        )

    def claim(self, files: Iterable[str] = ()) -> None:
        """Make the folder this scenario's, ahead of writing `files` or a saved batch to it."""
        self.check(files := list(files))
        marker = self._marker()
        with writing(self.path):
            if marker["identity"] and marker["identity"] != self.identity:
                self.tidy(())
                for saved in (self.path / SAVED).glob("task-*"):
                    shutil.rmtree(saved)
                marker["files"] = []
            claimed = {"identity": self.identity, "files": sorted({*marker["files"], *files})}
            if claimed != marker:
                self.path.mkdir(parents=True, exist_ok=True)
                with atomically(self.path / MARKER) as draft:
                    draft.write_text(json.dumps(claimed), "utf-8")

    def tidy(self, files: Collection[str]) -> None:
        """Remove what an earlier run wrote, other than `files`: a stale table would pass for this run's."""
        written = self._marker()["files"]
        for path in self.path.iterdir():
            # A fitted model stays: it may be this very scenario's input.
            if path.name in written and path.name not in (*files, "model.toml"):
                path.unlink()
