"""The jobs: each calls what the command calls, on a scenario file in the work's folder."""

import json
import shlex
import threading
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scenarios import running
from scenarios.app.plotting import interactive_chart
from scenarios.app.work import UPLOADS, digest_of
from scenarios.execution.progress import ProgressCallback
from scenarios.extracts.data import Data
from scenarios.extracts.preview import Preview, preview
from scenarios.files.writing import write_csv
from scenarios.loading import input_files, kind_named, load
from scenarios.report.page import render_body
from sim.core.errors import Option
from sim.core.toml_files import atomically

EXAMPLE_PRESET = "hospital-twin"


@dataclass(frozen=True)
class Context:
    """A job's folder, where it reports, and what tells it to stop."""

    folder: Path
    progress: ProgressCallback
    cancel: threading.Event


def warm_up() -> None:
    """Import what a planner's first job needs, while they are still reading the page."""
    kind_named("fit_hospital")
    kind_named("capacity")


def read_previews(
    context: Context, data: dict[str, Any], names: dict[str, list[str]]
) -> dict[str, list[Preview]]:
    """The first rows of each table's files. `names` are the columns that are sought in each table."""
    settings = Data.parse(data)
    return {
        table: [
            preview(file.replace(file=str(context.folder / file.file)), sought, settings)
            for file in getattr(settings, table)
        ]
        for table, sought in names.items()
    }


def write_example(context: Context, file: str) -> None:
    """An invented hospital's extract, with dates as a real one has."""
    visits = running.simulate(EXAMPLE_PRESET, dates=True)["visits"]
    (context.folder / UPLOADS).mkdir(exist_ok=True)
    write_csv(visits, context.folder / file)


def run(context: Context, name: str, file: str, write: bool = True) -> None:
    """Run the scenario in `file`, and keep what the page shows. With `write`, results go to folder `name`."""
    path = context.folder / file
    text = path.read_bytes()
    scenario = load(path)
    beside = _files_beside(path, input_files(path, {}, scenario))
    outcome = running.run(
        scenario,
        out=context.folder / name if write else None,
        overwrite=True,
        progress=context.progress,
        cancel=context.cancel,
        command=shlex.join(["truthbed", "run", path.name]),
        spelling=Option.in_toml,
    )
    if write:
        _pack(context.folder / f"{name}.zip", path.name, text, beside)
    view = {
        "html": render_body(outcome, interactive_chart),
        "scenario": text.decode("utf-8-sig"),
        "beside": {each.name: digest_of(each) for each in beside},
        "private": sorted(outcome.private),
    }
    with atomically(context.folder / f"{name}.view.json") as draft:
        draft.write_text(json.dumps(view), "utf-8")


def _files_beside(scenario: Path, inputs: set[Path]) -> list[Path]:
    """The files in its own folder that a scenario names, but for uploaded rows."""
    near = [path for path in sorted(inputs - {scenario}) if path.is_file() and path.parent == scenario.parent]
    return [path for path in near if path.parent.name != UPLOADS or path.suffix.lower() == ".toml"]


def _pack(archive: Path, name: str, text: bytes, beside: list[Path]) -> None:
    """The scenario as it was run, with the files beside it."""
    with atomically(archive) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as packed:
        packed.writestr(name, text)
        for path in beside:
            packed.write(path, path.name)
