"""The one way in which a report writes a number, a share, and either with its interval."""

import math
from typing import Any

import numpy as np
import pandas as pd

NO_VALUE = "\N{EN DASH}"
NEGLIGIBLE = 1e-9


def number(value: float, spec: str = "") -> str:
    """A number in the format `spec`, such as `.1%`; by default to three figures, with no exponent."""
    if not math.isfinite(value):
        return NO_VALUE
    if spec:
        return format(value, spec)
    if abs(value) >= 100 or abs(value) < NEGLIGIBLE:
        return f"{value:z,.0f}"
    return np.format_float_positional(value, 3, fractional=False, trim="-")


def percent(share: float, digits: int = 1) -> str:
    """A share as a percentage."""
    return number(share, f".{digits}%")


def span(low: float, high: float, spec: str = "") -> str:
    """The ends of an interval, as `4.1 to 5.3`. Empty if there is no interval."""
    if math.isnan(low) or math.isnan(high):
        return ""
    if math.isinf(low):
        return "any value" if math.isinf(high) else f"at most {number(high, spec)}"
    if math.isinf(high):
        return f"at least {number(low, spec)}"
    return f"{number(low, spec)} to {number(high, spec)}"


def with_interval(estimate: float, low: float, high: float, spec: str = "", unit: str = "") -> str:
    """An estimate and its interval, as `4.7 days (4.1 to 5.3)`; the estimate alone if it has none."""
    text = f"{number(estimate, spec)} {unit}".strip()
    ends = span(low, high, spec)
    return f"{text} ({ends})" if ends and low != high else text


def interval(row: Any, spec: str = "", unit: str = "") -> str:
    """`with_interval` for a table's row, or any other object, that has `estimate`, `low` and `high`."""
    return with_interval(row.estimate, row.low, row.high, spec, unit)


def with_mcse(value: float, mcse: float, share: bool = False) -> str:
    """A value and its Monte Carlo error, as `4.71 (0.12)`, to the digits that the error supports."""
    if not math.isfinite(value):
        return NO_VALUE
    unit = ""
    if share:
        value *= 100
        mcse *= 100
        unit = "%"
    if not 0 < mcse < math.inf:
        return f"{value:.4g}{unit}"
    digits = 1 if share else max(0, 1 - math.floor(math.log10(mcse)))
    if digits > 7 or abs(value) > 1e9:
        return f"{value:.3g}{unit} ({mcse:.1e})"
    return f"{value:z,.{digits}f}{unit} ({mcse:,.{digits}f})"


def cell(value: Any, spec: str = "") -> str:
    """Any value of a table, as a reader would write it."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or value is pd.NA:
        return NO_VALUE
    if not isinstance(value, int | float | np.number):
        return str(value)
    size = abs(float(value))
    if size < 1e12 and (size >= 1000 or size.is_integer()):
        return number(float(value), spec or ",.0f") if spec != "d" else str(int(value))
    return number(float(value), spec or (".3g" if size < 1 else ".4g"))
