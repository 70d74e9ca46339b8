"""The files that a run writes to its folder."""

import json
import math
import platform
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scenarios.files.writing import write_csv, write_workbook
from scenarios.report.outcome import Outcome
from scenarios.scenario import Scenario
from sim.core.errors import InputError
from sim.models.model import FORMAT_VERSION

FIT_SUMMARY = ("llf", "converged", "aic", "bic", "nobs", "left_out")
OWNER_ONLY = 0o600


def versions() -> dict[str, str]:
    """The versions on which a result can depend."""
    packages = ("truthbed", "numpy", "scipy", "pandas", "numba", "simpy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in packages}


def _inside(folder: Path, name: str) -> Path:
    """A result's path. Its name may hold one of the user's, which must not lead out of the folder."""
    if re.search(r"[/\\:]", name):
        raise InputError(f"A result cannot be called '{name}'.", "Rename what it is named after.")
    return folder / name


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """A CSV file for each table."""
    for name, table in tables.items():
        write_csv(table, _inside(folder, f"{name}.csv"))


def _strict_json(value: Any) -> Any:
    """Plain values, with None for NaN and infinity."""
    if isinstance(value, Mapping):
        return {str(key): _strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict_json(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _summary(scenario: Scenario, outcome: Outcome) -> dict[str, Any]:
    summary = {
        "format_version": FORMAT_VERSION,
        "kind": scenario.kind,
        "answer": outcome.answer,
        "passed": outcome.passed,
        "verdict": outcome.verdict,
        "checks": outcome.checks.to_dict("records"),
        "warnings": outcome.warnings,
        "seed": scenario.seed,
        "versions": versions(),
    }
    if outcome.private:
        summary["private"] = sorted(outcome.private)
    if outcome.fit:
        summary |= {key: getattr(outcome.fit, key) for key in FIT_SUMMARY}
    return summary | dict(outcome.summary)


def write_results(folder: Path, scenario: Scenario, outcome: Outcome, command: str) -> None:
    """The report, summary, tables and, after a fit, the model."""
    from scenarios.report.page import render

    settings = scenario.model_dump(
        mode="json", by_alias=True, exclude_defaults=True, fallback=lambda function: function.__name__
    )
    settings = {"kind": scenario.kind, **settings}
    heading = {"title": scenario.title, "description": scenario.description, "seed": scenario.seed}
    files: dict[str, str | bytes] = {
        "report.html": render(outcome, heading, settings, command, versions()),
        "summary.json": json.dumps(_strict_json(_summary(scenario, outcome)), indent=1),
        **outcome.files,
    }
    if outcome.fit:
        files["model.toml"] = outcome.fit.model.to_toml()
    for name, content in files.items():
        _inside(folder, name).write_bytes(content.encode() if isinstance(content, str) else content)
    write_tables(folder, {"results": outcome.results, **outcome.tables})
    if outcome.workbook:
        write_workbook(outcome.workbook, folder / "tables.xlsx")
    for name in outcome.private:
        (folder / name).chmod(OWNER_ONLY)
