"""Laws of stay that are read from a file of past stays."""

from collections.abc import Mapping
from typing import Any

from scenarios.extracts.data import Data
from scenarios.extracts.source import DataFile


def with_stays_read(data: Any) -> Any:
    """A scenario's data, with each `empirical = { file = ... }` replaced by the lengths in that file."""
    if not isinstance(data, dict):
        return data
    if list(data) == ["empirical"] and isinstance(data["empirical"], dict):
        return {"empirical": _lengths(data["empirical"])}
    return {key: with_stays_read(value) for key, value in data.items()}


def _lengths(file: Mapping[str, Any]) -> list[float]:
    """In order of length, so that the file's order changes no result."""
    rows = Data(stays=(DataFile.parse(file),)).read("stays")["stays"]
    if "destination" in rows.frame:
        rows.refuse(
            rows.frame["destination"].isna(),
            "these stays have not ended, and a list of lengths without them would be too short.",
            "Use `truthbed fit stays`, which allows for them, or keep only earlier admissions with `where`.",
        )
    return sorted(rows.frame["los"].astype(float))
