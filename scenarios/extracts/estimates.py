"""A table of estimates that were made elsewhere."""

from collections.abc import Sequence

from scenarios.extracts.source import DataFile
from scenarios.files.stack import ColumnType, Rows

_OPTIONAL: dict[str, ColumnType] = {
    "se": "number",
    "low": "number",
    "high": "number",
    **dict.fromkeys(("lower", "upper", "ci_low", "ci_high", "ci_lower", "ci_upper"), "number"),
    **dict.fromkeys(("conf_low", "conf_high", "std_error", "df", "p_value", "pvalue"), "number"),
    "truth": "number",
    "method": "label",
    "estimand": "label",
    "replication": "any",
}
_STANDARD = ("truth", "method", "estimand")
"""These keep their type as settings too."""


def read_estimates(file: DataFile, by: Sequence[str] = ()) -> Rows:
    """`estimate`, the settings that a study varied, and what else the file says of each estimate."""
    settings: dict[str, ColumnType] = dict.fromkeys(by, "any")
    optional = {name: kind for name, kind in _OPTIONAL.items() if name not in by or name in _STANDARD}
    return file.read({"estimate": "number", **settings}, optional)
