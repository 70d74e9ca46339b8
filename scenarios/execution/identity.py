"""What a scenario is, what its folder says that it was, and whether the two are the same."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from scenarios.execution.fingerprint import Fingerprint, fingerprint
from scenarios.execution.first_release import (
    FORMER_DEFAULTS,
    FirstReleaseFingerprint,
    digests_on_other_platforms,
    software_in_summary,
)
from scenarios.execution.software import SOURCE, Software, changed_since
from scenarios.execution.users_code import source_digests

MARKER = ".truthbed.json"


@dataclass(frozen=True)
class FolderMarker:
    """What a folder records of itself. An unclaimed one records nothing."""

    identity: Mapping[str, str] = field(default_factory=dict)
    """A digest of each of the scenario's settings, by its dotted key."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """A digest of each of the user's modules that it runs, by name."""
    software: Software | None = None
    """What worked out those digests. The first release did not say."""
    made_by: Sequence[Software] = ()
    """What ran the replications behind the results, the earliest first."""
    files: Sequence[str] = ()
    """The results. There are none until a run has finished."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """Of those files, as they were written."""
    overwrites: int = 0
    """How often finished results have been overwritten. Each time, the replications start afresh."""

    @classmethod
    def read(cls, folder: Path) -> "FolderMarker":
        """The folder's marker, or an empty one if it has none that can be read."""
        try:
            kept = json.loads((folder / MARKER).read_bytes())
            return cls(
                identity=dict(kept["identity"]),
                sources=dict(kept.get("sources", {})),
                software=kept.get("software"),
                made_by=kept.get("made_by") or [software_in_summary(folder)],
                files=[Path(name).name for name in kept["files"]],
                digests=dict(kept.get("digests", {})),
                overwrites=int(kept.get("overwrites", 0)),
            )
        except (OSError, ValueError, KeyError, TypeError):
            return cls()

    def write(self, file: Path) -> None:
        """Save it as JSON."""
        file.write_text(json.dumps(asdict(self)), "utf-8")


class Differences(NamedTuple):
    """The keys in which a scenario is not what a folder records."""

    edited: list[str]
    unsure: list[str]
    """Those whose digests differ, but which an upgrade since then can change with no edit."""


class Identity:
    """Digests of a scenario's settings and of the user's code. They give away no value and no path.

    settings: those that bear on the results and are not at their defaults, by dotted key.
    every_setting: gives them with the defaults too.
    """

    def __init__(
        self, settings: Mapping[str, Any], every_setting: Callable[[], Mapping[str, Any]] = dict
    ) -> None:
        self._settings = settings
        self._every_setting = every_setting
        self._fingerprints = {key: Fingerprint(value) for key, value in settings.items()}
        self.digests = {key: found.digest for key, found in self._fingerprints.items()}
        self.sources = source_digests(name for found in self._fingerprints.values() for name in found.modules)

    @cached_property
    def _as_first_released(self) -> Mapping[str, Fingerprint]:
        return {key: FirstReleaseFingerprint(value) for key, value in self._settings.items()}

    @cached_property
    def _with_defaults(self) -> Mapping[str, Any]:
        return self._every_setting()

    def _is_as_recorded(self, key: str, marker: FolderMarker) -> bool:
        recorded = marker.identity[key]
        if marker.software:
            return recorded == self.digests[key]
        if recorded == self._as_first_released[key].digest:
            return True
        return recorded in digests_on_other_platforms(self._settings[key])

    def _only_its_default_changed(self, key: str, marker: FolderMarker) -> bool:
        """A setting is recorded only if it is not the default, so a new default adds or removes its key."""
        if key not in self._settings:
            return key in self._with_defaults and marker.identity[key] == fingerprint(
                self._with_defaults[key]
            )
        if key in marker.identity or marker.software is not None:
            return False
        defaults = FORMER_DEFAULTS.get(self._settings["kind"], {})
        former = [value for end, value in defaults.items() if f".{key}".endswith(f".{end}")]
        return self._settings[key] in former

    def differences(self, marker: FolderMarker) -> Differences:
        """How this scenario differs from a folder's, beyond what upgrades since then account for."""
        found = Differences([], [])
        if not marker.identity:
            return found
        ours = self._fingerprints if marker.software else self._as_first_released
        upgraded = changed_since(marker.software or marker.made_by[0])
        for key in {**ours, **marker.identity}:
            in_both = key in ours and key in marker.identity
            if in_both and self._is_as_recorded(key, marker):
                continue
            if in_both and ours[key].rests_on.intersection(upgraded):
                found.unsure.append(key)
            elif SOURCE not in upgraded or not self._only_its_default_changed(key, marker):
                found.edited.append(key)
        for name, digest in self.sources.items():
            if marker.sources.get(name, digest) != digest:
                found.edited.append(f"the source of {name}")
        return found
