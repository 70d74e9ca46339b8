"""Running a scenario, as the command line does."""

import filecmp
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
from scenarios.execution.batch import columns_of, table_of
from scenarios.execution.fingerprint import fingerprint
from scenarios.execution.folder import Folder, drafting, move_in, refuse_to_replace_inputs
from scenarios.execution.identity import MARKER, Identity, Marker
from scenarios.execution.progress import ProgressCallback
from scenarios.execution.reproducing import NotReproduced
from scenarios.execution.runner import Runner
from scenarios.execution.seeking import find_task
from scenarios.execution.software import in_words
from scenarios.loading import Source, input_files, load
from scenarios.report.disclosure import shareable_settings
from scenarios.report.outcome import Outcome
from scenarios.scenario import MAX_REPLICATIONS, Scenario
from sim.core.disclosure import min_cell
from sim.core.errors import InputError, Option, Spelling, listing, spell_options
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
        marker = Marker.read(file.parent)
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
    changes = _changes(set, seed=seed)
    scenario = load(name_or_path, changes)
    tables = scenario.simulate(_streams(scenario.seed, replication))
    if out is not None:
        folder = Path(out)
        inputs = input_files(name_or_path, changes, scenario)
        refuse_to_replace_inputs(folder, [f"{name}.csv" for name in tables], inputs)
        with drafting(folder) as draft:
            output.write_tables(draft, tables)
            if not overwrite:
                _refuse_to_replace(draft, folder)
            move_in(draft, folder)
    return tables


def _refuse_to_replace(draft: Path, folder: Path) -> None:
    """A file called people.csv may well be the user's own."""
    different = [
        new.name
        for new in sorted(draft.iterdir())
        if (folder / new.name).is_file() and not filecmp.cmp(new, folder / new.name, shallow=False)
    ]
    if different:
        raise InputError(
            f"{folder} holds a different {listing(different)}.",
            f"Name another {Option('out')}, or add {Option('overwrite', True)}.",
        )
