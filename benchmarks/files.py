"""Reading users' files, beside plain `pandas.read_csv`."""

import atexit
import shutil
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from benchmarks._timing import cpu_seconds
from scenarios.extracts.data import Data
from scenarios.extracts.source import DataFile

LARGE = 5_000_000
FOLDER = Path(tempfile.mkdtemp(prefix="truthbed-benchmark-"))
atexit.register(shutil.rmtree, FOLDER, ignore_errors=True)


def _names(pattern: str, count: int, rows: int, rng: np.random.Generator) -> pa.Array:
    return pa.array([pattern.format(i) for i in range(count)]).take(rng.integers(count, size=rows))


def _claims(rows: int, rng: np.random.Generator) -> dict[str, object]:
    return {
        "id": _names("P{:09d}", rows // 50, rows, rng),
        "time": np.datetime64("2008-01-01") + rng.integers(2190, size=rows),
        "kind": _names("kind {}", 15, rows, rng),
        "code": _names("{:05d}", 20_000, rows, rng),
        "cost": rng.gamma(1, 300, rows).round(2),
    }


def _stays(rows: int, rng: np.random.Generator) -> dict[str, object]:
    return {
        "id": np.arange(rows),
        "los": rng.gamma(2, 4, rows).round(),
        "destination": _names("exit {}", 3, rows, rng),
        "age": rng.uniform(20, 95, rows).round(1),
    }


def _numbers(rows: int, rng: np.random.Generator) -> dict[str, object]:
    return {
        "id": np.sort(rng.integers(rows // 50, size=rows)),
        "time": rng.uniform(0, 3650, rows),
        "cost": rng.gamma(1, 300, rows),
    }


def _timed_stays(rows: int, rng: np.random.Generator) -> dict[str, object]:
    admission = np.datetime64("2015-01-01T00:00:00") + rng.integers(3 * 10**8, size=rows)
    discharge = admission + rng.integers(10**6, size=rows)
    return {"admission": admission, "discharge": discharge, "destination": _names("exit {}", 3, rows, rng)}


def _day_first_stays(rows: int, rng: np.random.Generator) -> dict[str, object]:
    stays = _timed_stays(rows, rng)
    spelt = {
        name: pc.strftime(pa.array(stays[name]), "%d/%m/%Y %H:%M") for name in ("admission", "discharge")
    }
    return stays | spelt


def _european(rows: int, rng: np.random.Generator) -> dict[str, object]:
    claims = _claims(rows, rng)
    days = pd.date_range("2008-01-01", periods=2190).strftime("%d.%m.%Y")
    cost = pc.replace_substring(pa.array(claims["cost"]).cast(pa.string()), ".", ",")
    return claims | {"time": pa.array(list(days)).take(rng.integers(2190, size=rows)), "cost": cost}


# Each layout's columns, table, further columns to read, and separator.
LAYOUTS = {
    "dated claims": (_claims, "events", ["kind", "code", "cost"], ","),
    "claims with exact times": (_numbers, "events", ["cost"], ","),
    "claims with decimal commas": (_european, "events", ["kind", "code", "cost"], ";"),
    "stays": (_stays, "stays", ["age"], ","),
    "stays with timestamps": (_timed_stays, "stays", [], ","),
    "stays with day-first times": (_day_first_stays, "stays", [], ","),
}


def _write(layout: str, rows: int, suffix: str = "csv") -> Path:
    columns, _, _, separator = LAYOUTS[layout]
    table, path = pa.table(columns(rows, np.random.default_rng(1))), FOLDER / f"{layout}.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(table, path)
    elif suffix == "xlsx":
        table.to_pandas().to_excel(path, index=False)
    else:
        pyarrow.csv.write_csv(
            table, path, pyarrow.csv.WriteOptions(delimiter=separator, quoting_style="none")
        )
    return path


def _reading(layout: str, path: Path) -> Callable[[], object]:
    _, table, columns, _ = LAYOUTS[layout]
    return partial(Data.parse({table: {"file": str(path)}}).read, table, columns)


def _case(layout: str, rows: int, suffix: str = "csv") -> Callable[[int], Callable[[], object]]:
    return lambda scale: _reading(layout, _write(layout, rows * scale, suffix))


def _with_people(scale: int) -> Callable[[], object]:
    """Two yearly rows a person, and a death for one in ten."""
    rows, rng = 500_000 * scale, np.random.default_rng(2)
    people = pd.DataFrame({"id": [f"P{i:09d}" for i in range(rows // 50)]})
    people["birth"] = np.datetime64("1920-01-01") + rng.integers(9000, size=len(people))
    people["death"] = pd.Series(np.datetime64("2009-01-01") + rng.integers(365, size=len(people)))[::10]
    pd.concat(people.assign(calendar_year=year) for year in (2008, 2009)).to_csv(FOLDER / "people.csv")
    files = {"events": _write("dated claims", rows), "people": FOLDER / "people.csv"}
    data = Data.parse({table: {"file": str(path)} for table, path in files.items()})
    return partial(data.read, "events", ["kind", "code", "cost", "age"])


CASES: dict[str, Callable[[int], Callable[[], object]]] = {
    **{f"read CSV: {layout}": _case(layout, 500_000) for layout in LAYOUTS},
    "read CSV: claims and people": _with_people,
    "read Parquet": _case("dated claims", 500_000, "parquet"),
    "read xlsx": _case("stays", 10_000, "xlsx"),
    "DataFile.read": lambda scale: partial(
        DataFile(file=str(_write("stays", 500_000 * scale))).read, {"los": "number"}, others="any"
    ),
}


def _best_seconds(call: Callable[[], object]) -> float:
    """The least of three runs, unless they are long: the system's cost for fresh memory varies widely."""
    first = cpu_seconds(call)
    return first if first > 4 else min(first, cpu_seconds(call), cpu_seconds(call))


def peers() -> Iterator[tuple[str, str, float, float]]:
    """Plain `read_csv` leaves dates as text and drops leading zeros, so it is also timed told the types."""
    for layout, (*_, separator) in LAYOUTS.items():
        path = _write(layout, LARGE)
        plain = partial(pd.read_csv, path, sep=separator, decimal="," if separator == ";" else ".")
        first = plain(nrows=1)
        dates = [
            name
            for name in ("time", "admission", "discharge")
            if name in first.select_dtypes(exclude="number")
        ]
        labels = ["id", "kind", "code"] if "time" in first else ["destination"]
        day_first = separator == ";" or "day-first" in layout
        typed = partial(plain, dtype=dict.fromkeys(labels, "category"), parse_dates=dates, dayfirst=day_first)
        assert all(typed(nrows=1000)[name].dtype.kind == "M" for name in dates), "pandas left dates as text"
        ours = _best_seconds(_reading(layout, path))
        yield f"5 million rows of {layout}", "pandas.read_csv, plain", ours, _best_seconds(plain)
        yield f"5 million rows of {layout}", "pandas.read_csv, to the same types", ours, _best_seconds(typed)
        path.unlink()
