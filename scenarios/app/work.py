"""One piece of work: a folder of scenario files, which are all that the forms change, and their results."""

import hashlib
import json
import shutil
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tomli_w

from scenarios.app.problems import Problem
from sim.core.toml_files import atomically

if TYPE_CHECKING:
    from scenarios.extracts.preview import Preview

FIT, PLAN, FIRST_LOOK, SCENARIO = "fit", "plan", "first-look", "scenario"
"""The scenarios that a piece of work may have. NAME.toml is run into the folder NAME."""
UPLOADS = "uploads"
NOTES = "work.json"

Purpose = Literal["hospital", "fit", "predict", "scenario"]


def digest_of(path: Path) -> str:
    """Tells whether a file has changed. It is empty for one that is not there."""
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


@dataclass
class Work:
    """What is on disk outlasts the app. Previews and problems may quote a file, so they do not."""

    folder: Path
    title: str
    purpose: Purpose
    keep_uploads: bool = False
    scenario_file: str = f"{SCENARIO}.toml"
    """For a scenario that was uploaded, its place among the files that came with it."""
    previews: "dict[str, list[Preview]]" = field(default_factory=dict)
    problem: Problem | None = None

    @classmethod
    def open(cls, folder: Path) -> "Work":
        return cls(folder, **json.loads((folder / NOTES).read_bytes()))

    @property
    def name(self) -> str:
        return self.folder.name

    def save(self) -> None:
        notes = {key: getattr(self, key) for key in ("title", "purpose", "keep_uploads", "scenario_file")}
        with atomically(self.folder / NOTES) as draft:
            draft.write_text(json.dumps(notes), "utf-8")

    def path(self, scenario: str) -> Path:
        return self.folder / (self.scenario_file if scenario == SCENARIO else f"{scenario}.toml")

    def read(self, scenario: str) -> dict[str, Any]:
        """A scenario's keys, or none if it has no file yet."""
        path = self.path(scenario)
        return tomllib.loads(path.read_text("utf-8")) if path.is_file() else {}

    def write(self, scenario: str, keys: dict[str, Any]) -> None:
        with atomically(self.path(scenario)) as draft:
            draft.write_text(tomli_w.dumps(keys), "utf-8")

    def view(self, scenario: str) -> dict[str, Any] | None:
        """The last results: their `html`, the `scenario` then, and digests of the files `beside` it."""
        path = self.folder / f"{scenario}.view.json"
        return json.loads(path.read_bytes()) if path.is_file() else None

    def is_stale(self, scenario: str, view: dict[str, Any]) -> bool:
        """Whether the scenario, or a file beside it such as the twin, has changed since these results."""
        text = self.path(scenario).read_bytes().decode("utf-8-sig", "replace")
        beside = view.get("beside", {})
        now = {name: digest_of(self.path(scenario).with_name(name)) for name in beside}
        return bool(view["scenario"] != text or now != beside)

    def has_results(self, scenario: str) -> bool:
        return (self.folder / f"{scenario}.view.json").is_file()

    def forget_results(self, scenario: str) -> None:
        (self.folder / f"{scenario}.view.json").unlink(missing_ok=True)

    def take_upload(self, upload: Path) -> str:
        """Move an uploaded file in, and give its path as the scenarios name it."""
        (self.folder / UPLOADS).mkdir(exist_ok=True)
        upload.replace(self.folder / UPLOADS / upload.name)
        return f"{UPLOADS}/{upload.name}"

    def clear_uploads(self) -> None:
        """Remove the uploaded tables, and any results that have a row for each person."""
        for path in (self.folder / UPLOADS).glob("*"):
            if path.suffix.lower() != ".toml":
                path.unlink()
        for summary in self.folder.glob("*/summary.json"):
            for name in json.loads(summary.read_bytes()).get("private", ()):
                if name.endswith(".csv"):
                    summary.with_name(Path(name).name).unlink(missing_ok=True)

    def delete(self) -> None:
        shutil.rmtree(self.folder)
