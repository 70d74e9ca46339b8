"""The files that `--out` gets."""

import json
import math
import platform
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from scenarios.report.outcome import Outcome
from scenarios.scenario import Scenario
from sim.core.errors import InputError
from sim.models.model import FORMAT_VERSION


def versions() -> dict[str, str]:
    """The versions on which a result can depend."""
    packages = ("truthbed", "numpy", "scipy", "pandas", "numba", "simpy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in packages}


@contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    """A place for files, which reach `folder` only once all are whole."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".draft", dir=folder) as draft:
            yield Path(draft)
            for path in Path(draft).iterdir():
                path.replace(folder / path.name)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Free some space, or name another --out."
        ) from None


def prepare(folder: Path) -> None:
    """Find out before the work, not after it, that its results cannot be written."""
    with _staged(folder):
        pass


def _as_text(value: Any) -> Any:
    """A spreadsheet runs a cell that starts with one of these signs; an apostrophe keeps it text."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value
    )


def _cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column)
    codes, values = column.factorize()
    texts = pa.array(values.map(_as_text).astype(str), pa.string())
    return texts.take(pa.array(codes, mask=codes < 0))


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    columns = [_cells(column) for _, column in table.items()]
    # Arrow is ten times as fast as pandas, but it quotes all text or none.
    texts = (column.unique() for column in columns if column.type == pa.string())
    quoted = any(pc.match_substring_regex(text, r'[,"\r\n]').true_count for text in texts)
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    with path.open("wb") as file:
        table.head(0).rename(columns=_as_text).to_csv(file, index=False, lineterminator="\n")
        pyarrow.csv.write_csv(pa.table(columns, [str(name) for name in table]), file, options)


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """A CSV file for each table."""
    with _staged(folder) as draft:
        for name, table in tables.items():
            _write_csv(table, draft / f"{name}.csv")


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN and no infinity."""
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write(folder: Path, scenario: Scenario, outcome: Outcome, command: str) -> None:
    """The report, summary, tables and, after a fit, the model."""
    from scenarios.report.page import render

    summary = {
        "format_version": FORMAT_VERSION,
        "kind": scenario.kind,
        "answer": outcome.answer,
        "passed": outcome.passed,
        "checks": outcome.checks.to_dict("records"),
        "warnings": outcome.warnings,
        "seed": scenario.seed,
        "versions": versions(),
    }
    with _staged(folder) as draft:
        if fit := outcome.fit:
            summary |= {
                key: getattr(fit, key) for key in ("llf", "converged", "aic", "bic", "nobs", "left_out")
            }
            fit.model.save(draft / "model.toml")
        for name, table in {"results": outcome.results, **outcome.tables}.items():
            _write_csv(table, draft / f"{name}.csv")
        (draft / "summary.json").write_text(
            json.dumps(_plain({**summary, **outcome.summary}), indent=1), "utf-8"
        )
        (draft / "report.html").write_text(render(scenario, outcome, command, versions()), "utf-8")
