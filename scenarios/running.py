"""Running a scenario, as the command line does."""

import filecmp
import json
import re
import shlex
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from scenarios import output
from scenarios.execution.batch import columns_of, table_of
from scenarios.execution.fingerprint import fingerprint
from scenarios.execution.folder import STANDARD, Folder, identity
from scenarios.execution.progress import ProgressCallback
from scenarios.execution.runner import Runner
from scenarios.execution.seeking import find_task
from scenarios.loading import Source, load
from scenarios.report.outcome import Outcome
from scenarios.scenario import MAX_REPLICATIONS
from sim.core.errors import InputError, Option, listing
from sim.core.streams import Streams


def _changes(set: Mapping[str, Any] | None, **options: int | None) -> dict[str, Any]:
    """The changes in `set`, and those of `options` that were given."""
    given = {key: value for key, value in options.items() if value is not None}
    return {**(set or {}), **given}


def _streams(seed: int, replication: int) -> Streams:
    if not 0 <= replication < MAX_REPLICATIONS:
        raise InputError(f"There is no replication {replication}.", "They are numbered from 0.")
    return Streams(seed, replication)


def default_folder(
    name_or_path: Source, *, seed: int | None = None, set: Mapping[str, Any] | None = None
) -> Path:
    """A folder under results/ that no other scenario has, and that this one finds again to resume."""
    scenario = load(name_or_path, _changes(set, seed=seed))
    name = Path(name_or_path).stem if isinstance(name_or_path, str | Path) else scenario.kind
    digest = fingerprint(sorted(identity(scenario).items()))
    return Path("results", re.sub(r"[\W_]+", "-", name)[:60] + f"-{digest[:8]}")


def run(
    name_or_path: Source,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    replications: int | None = None,
    set: Mapping[str, Any] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    timeout: float | None = None,
    overwrite: bool = False,
    progress: bool | ProgressCallback = False,
    cancel: threading.Event | None = None,
    command: str = "",
) -> Outcome:
    """Run a scenario.

    name_or_path: a preset's name, a TOML file, a mapping of the same keys, or a scenario.
    out: the folder for its files, and for its replications as they finish. The same call resumes from those.
    seed, replications: these replace the scenario's own.
    set: new values, by dotted key.
    workers: how many processes to use. By default every core, once the work repays that.
    scheduler: the address of a Dask scheduler, whose workers are used in place of those.
    timeout: the seconds that one replication may take.
    overwrite: whether to replace another scenario's results in `out`.
    progress: a function that is called with each `Progress`, in the caller's thread; or True for a bar.
    cancel: an event that any thread may set. The run then raises `Cancelled`, and writes no results.
    command: what the report gives as the way to reproduce it.
    """
    changes = _changes(set, seed=seed, replications=replications)
    scenario = load(name_or_path, changes)
    runner = Runner(scenario.seed, workers, progress, scheduler, timeout, cancel=cancel)
    folder = None if out is None else Folder(Path(out), identity(scenario), overwrite)
    if folder:
        folder.check()
        output.prepare(folder.path)
    # What is worked out from a user's files may be about individuals, so it is not left on disk.
    runner.folder = None if scenario.kind.startswith("fit_") else folder
    with runner:
        runner.stop_if_cancelled()
        outcome = scenario.run(runner)
        runner.stop_if_cancelled()
    if folder:
        if not command and isinstance(name_or_path, str | Path):
            settings = [word for key, value in changes.items() for word in ("--set", f"{key}={_toml(value)}")]
            command = shlex.join(["truthbed", "run", Path(name_or_path).name, *settings])
        files = [*STANDARD, *(f"{name}.csv" for name in outcome.tables), *["model.toml"] * bool(outcome.fit)]
        folder.claim(files)
        output.write(folder.path, scenario, outcome, command)
        folder.tidy(files)
    return outcome


def _toml(value: Any) -> str:
    """A value on one line, as `--set` reads it."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{json.dumps(str(key))} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value) if isinstance(value, str | bool) else str(value)


def rerun(
    name_or_path: Source,
    replication: int,
    *,
    part: str | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """One replication's rows, worked out in this process. Its error, if it has one, is raised.

    name_or_path, seed, set: as for `run`.
    replication: its number, from 0.
    part: a name that the progress bar showed. By default the refit, or a study's every setting.
    """
    scenario = load(name_or_path, _changes(set, seed=seed))
    streams = _streams(scenario.seed, replication)
    # As a context, the runner limits threads as it does in a run, so the digits are the same.
    with Runner(scenario.seed):
        if hasattr(scenario, "rerun"):
            return scenario.rerun(streams, part)
        if part is None and hasattr(scenario, "replication"):
            task = scenario.replication
        else:
            task = find_task(scenario.run, scenario.seed, part)
        return table_of([columns_of(task(streams), replication)])


def simulate(
    name_or_path: Source,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    replication: int = 0,
    set: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> dict[str, pd.DataFrame]:
    """The tables of one replication, by name.

    name_or_path, seed, set: as for `run`.
    out: a folder to which the tables are also written, as CSV files.
    replication: its number, from 0.
    overwrite: whether to replace different files of the same names in `out`.
    """
    scenario = load(name_or_path, _changes(set, seed=seed))
    tables = scenario.simulate(_streams(scenario.seed, replication))
    if out is not None:
        if not overwrite:
            _refuse_to_replace(Path(out), tables)
        output.write_tables(Path(out), tables)
    return tables


def _refuse_to_replace(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """A file called people.csv may well be the user's own."""
    with tempfile.TemporaryDirectory() as scratch:
        there = {name: table for name, table in tables.items() if (folder / f"{name}.csv").is_file()}
        output.write_tables(Path(scratch), there)
        other = [
            new.name
            for new in sorted(Path(scratch).iterdir())
            if not filecmp.cmp(new, folder / new.name, False)
        ]
    if other:
        raise InputError(
            f"{folder} holds a different {listing(other)}.",
            f"Name another {Option('out')}, or add {Option('overwrite', True)}.",
        )
