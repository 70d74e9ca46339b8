"""Running a scenario, as the command line does."""

import datetime
import importlib
import json
import re
import shlex
import threading
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from scenarios import output
from scenarios.execution.batch import Collector
from scenarios.execution.fingerprint import fingerprint
from scenarios.execution.folder import Folder
from scenarios.execution.identity import MARKER, FolderMarker, Identity
from scenarios.execution.progress import ProgressCallback
from scenarios.execution.reproducing import NotReproduced
from scenarios.execution.runner import Runner
from scenarios.execution.seeking import find_task
from scenarios.execution.software import in_words
from scenarios.export.dates import calendar_clock, with_dates
from scenarios.loading import Source, input_files, load
from scenarios.report.disclosure import shareable_settings
from scenarios.report.outcome import Outcome
from scenarios.scenario import MAX_REPLICATIONS, Scenario
from sim.core.clock import Clock
from sim.core.disclosure import min_cell
from sim.core.errors import InputError, Option, Spelling, spell_options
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
    stem = re.sub(r"[\W_]+", "-", name)[:60]
    identity = scenario.identity()
    digest = fingerprint(sorted(identity.digests.items()), *identity.sources.values())
    own = Path("results", f"{stem}-{digest[:8]}")
    return own if own.exists() else _folder_from_before_upgrade(stem, identity) or own


def _folder_from_before_upgrade(stem: str, identity: Identity) -> Path | None:
    """The scenario's latest folder under another digest, which an upgrade can change."""
    markers = Path("results").glob(f"{stem}-{'?' * 8}/{MARKER}")
    for file in sorted(markers, key=lambda file: file.stat().st_mtime, reverse=True):
        marker = FolderMarker.read(file.parent)
        if marker.identity and not identity.differences(marker).edited:
            return file.parent
    return None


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
    spelling: Spelling = Option.in_python,
) -> Outcome:
    """Run a scenario.

    name_or_path: a preset's name, a TOML file, a mapping of the same keys, or a scenario.
    out: the folder for its files, and for its replications as they finish. The same call resumes from those.
    seed, replications: these replace the scenario's own.
    set: new values, by dotted key.
    workers: how many processes to use. By default every core, once the work repays that.
    scheduler: the address of a Dask scheduler, whose workers are used in place of those.
    timeout: the seconds that one replication may take.
    overwrite: whether to replace the results in `out`, whoever's they are, with ones that are made afresh.
    progress: a function that is called with each `Progress`, in the caller's thread; or True for a bar.
    cancel: an event that any thread may set. The run then raises `Cancelled`, and writes no results.
    command: what the report gives as the way to reproduce it.
    spelling: how a front end writes an option that a warning names.
    """
    changes = _changes(set, seed=seed, replications=replications)
    scenario = load(name_or_path, changes)
    runner = Runner(scenario.seed, workers, progress, scheduler, timeout, cancel=cancel)
    folder = None
    if out is not None:
        folder = Folder(
            Path(out), scenario.identity(), overwrite, input_files(name_or_path, changes, scenario)
        )
        folder.prepare()
    # What is worked out from a user's files may be about individuals, so it is not left on disk.
    runner.folder = None if scenario.kind.startswith("fit_") else folder
    # Simulated people need no protection. A scenario that fits a user's files sets its own `min_cell`.
    with runner, min_cell(1):
        runner.stop_if_cancelled()
        if folder:
            runner.meanwhile(lambda: importlib.import_module("scenarios.report.drawing"))
        outcome = _run_or_restart(scenario, runner)
        runner.stop_if_cancelled()
    outcome = _with_every_warning(outcome, scenario, spelling)
    if folder:
        with folder.replacing_results() as draft:
            output.write_results(draft, scenario, outcome, command or _command(name_or_path, changes))
    return outcome


def _run_or_restart(scenario: Scenario, runner: Runner) -> Outcome:
    """With `overwrite`, saved replications that cannot be reproduced are all dropped, and not refused."""
    folder = runner.folder
    try:
        outcome = scenario.run(runner)
    except NotReproduced:
        if folder is None or not folder.overwrite:
            raise
        folder.discard_replications()
        outcome = scenario.run(runner)
    if folder and folder.superseded:
        warning = (
            f"The replications were run afresh. The results that {in_words(folder.other_makers[-1])} made "
            f"are kept in {folder.superseded.relative_to(folder.path).as_posix()}."
        )
        return replace(outcome, warnings=[*outcome.warnings, warning])
    return outcome


def _with_every_warning(outcome: Outcome, scenario: Scenario, spelling: Spelling) -> Outcome:
    """The outcome with the warnings of its fit, and of the fitted models that it rests on, before its own."""
    of_fit = outcome.fit.warnings if outcome.fit else ()
    every = (*of_fit, *scenario.inherited_warnings(), *outcome.warnings)
    return replace(outcome, warnings=list(dict.fromkeys(spell_options(text, spelling) for text in every)))


def _command(source: Source, changes: Mapping[str, Any]) -> str:
    """The command that repeats a run from Python, if its scenario has a name."""
    if not isinstance(source, str | Path):
        return ""
    words = ["truthbed", "run", Path(source).name]
    for key, value in changes.items():
        words += ["--set", f"{key}={_toml(shareable_settings({key: value}).get(key))}"]
    return shlex.join(words)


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
    with Runner(scenario.seed), min_cell(1):
        if hasattr(scenario, "rerun"):
            return scenario.rerun(streams, part)
        if part is None and hasattr(scenario, "replication"):
            task = scenario.replication
        else:
            task = find_task(scenario.run, scenario.seed, part)
        results = Collector()
        results.add(task(streams), replication)
        return results.table()


def simulate(
    name_or_path: Source,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    replication: int = 0,
    set: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    format: str = "csv",
    dates: bool = False,
    start: datetime.date | None = None,
    time_unit: str | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables of one replication, by name.

    name_or_path, seed, set: as for `run`.
    out: a folder to which the tables are also written.
    replication: its number, from 0.
    overwrite: whether to replace different files of the same names in `out`.
    format: "csv" or "parquet"; or "meds" or "omop", for that standard's own layout, which has dates.
    dates: whether moments are dates, and not numbers.
    start: the date of time 0, which implies `dates`. By default the scenario's own, if it has one.
    time_unit: that of the times, from "minute" to "year", if the scenario does not say.
    """
    # Imported here, as a run need not wait for the writers.
    from scenarios.export import exporting

    exporting.require_format(format)
    changes = _changes(set, seed=seed)
    scenario = load(name_or_path, changes)
    if start:
        scenario = _starting_on(scenario, start)
    tables = scenario.simulate(_streams(scenario.seed, replication))
    if dates or start or format in exporting.STANDARDS:
        own = _clock_of(scenario)
        tables = with_dates(tables, calendar_clock(tables, start or own.origin, time_unit or own.unit))
    if out is not None:
        inputs = input_files(name_or_path, changes, scenario)
        exporting.write_tables(tables, Path(out), format, overwrite, inputs)
    return tables


def _clock_of(scenario: Scenario) -> Clock:
    """What a scenario, or else its model, says of its times."""
    model = getattr(scenario, "model", None)
    clock = getattr(model, "clock", None) or Clock()
    origin = getattr(scenario, "start", None) or getattr(model, "start", None)
    if not isinstance(origin, datetime.date):
        origin = clock.origin
    return Clock(unit=clock.unit or getattr(scenario, "time_unit", None), origin=origin)


def _starting_on(scenario: Scenario, start: datetime.date) -> Scenario:
    """Weekdays and seasons bear on what is simulated, so a scenario that has a `start` is given this one."""
    model = getattr(scenario, "model", None)
    if "start" in type(scenario).model_fields:
        return load(scenario, {"start": start})
    if "start" in getattr(type(model), "model_fields", ()):
        return load(scenario, {"model.start": start})
    if getattr(model, "calendar", None) and _clock_of(scenario).origin != start:
        problem = "The model's contacts follow a calendar of its own."
        raise InputError(problem, f"Leave {Option('start')} out, and give {Option('dates', True)}.")
    return scenario
