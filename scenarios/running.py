"""Running a scenario, as the command line does."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from scenarios import output
from scenarios.loading import Source, load
from scenarios.outcome import Outcome
from scenarios.runner import Runner
from sim.streams import Streams


def _changes(set: Mapping[str, Any] | None, **options: int | None) -> dict[str, Any]:
    return {**(set or {}), **{key: value for key, value in options.items() if value is not None}}


def run(
    name_or_path: Source,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    replications: int | None = None,
    set: Mapping[str, Any] | None = None,
    workers: int | None = None,
    progress: bool = False,
    command: str = "",
) -> Outcome:
    """Run a preset, a TOML file, a mapping of the same keys, or a scenario; `out` gets its files.

    `set` maps dotted keys to new values. `command` is what the report gives as the way to reproduce it.
    """
    changes = _changes(set, seed=seed, replications=replications)
    scenario = load(name_or_path, changes)
    if out is not None:
        output.prepare(Path(out))
    with Runner(scenario.seed, workers=workers, progress=progress) as runner:
        outcome = scenario.run(runner)
    if out is not None:
        if not command and isinstance(name_or_path, str | Path):
            settings = [
                word for key, value in changes.items() for word in ("--set", f"{key}={json.dumps(value)}")
            ]
            command = shlex.join(["truthbed", "run", Path(name_or_path).name, *settings])
        output.write(Path(out), scenario, outcome, command)
    return outcome


def simulate(
    name_or_path: Source,
    *,
    out: str | Path | None = None,
    seed: int | None = None,
    replication: int = 0,
    set: Mapping[str, Any] | None = None,
) -> dict[str, pd.DataFrame]:
    """The tables of one replication; with `out`, also as CSV files there."""
    scenario = load(name_or_path, _changes(set, seed=seed))
    tables = scenario.simulate(Streams(scenario.seed, replication))
    if out is not None:
        output.write_tables(Path(out), tables)
    return tables
