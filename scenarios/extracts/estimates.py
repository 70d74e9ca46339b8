"""A table of estimates that were made elsewhere."""

from collections.abc import Sequence

from scenarios.extracts.source import DataFile
from scenarios.files.stack import ColumnType, Rows

_OPTIONAL: dict[str, ColumnType] = {
    "se": "number",
    "low": "number",
    "high": "number",
    "truth": "number",
    "method": "label",
    "estimand": "label",
    "replication": "any",
}


def read_estimates(file: DataFile, by: Sequence[str] = ()) -> Rows:
    """`estimate`, the settings that a study varied, and what else the file says of each estimate."""
    settings: dict[str, ColumnType] = dict.fromkeys(by, "any")
    return file.read({"estimate": "number", **settings}, _OPTIONAL)
