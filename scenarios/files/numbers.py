"""Numbers and durations as people write them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sim.core.spec import Array

# A number with this decimal mark, and perhaps the other between its thousands (or India's lakhs).
_WITH_DECIMAL = {
    mark: rf"^[-+]?((\d+|[1-9]\d{{0,2}}([{other}]\d\d)*([{other}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][-+]?\d+)?$"
    for mark, other in (".,", ",.")
}
_TO_PLAIN = (
    (r"^\((.*)\)$|^([\d.,]+)-$|^[\x{2212}\x{2013}](.*)", r"-\1\2\3"),  # Accountants' and printers' minus.
    (r"\s*\p{Sc}\s*|[\x{a0}]+$", ""),  # A currency.
    (r"[ '\x{a0}\x{202f}\x{2009}\x{2019}](\d{3})\b", r"\1"),  # A space between thousands.
)
_TO_PANDAS_DURATION = (
    (r"(\d),(\d\d?)\b", r"\1.\2"),
    (r"(\d) ?(d|days?|day\(s\)|nights?)\b,?", r"\1 days"),
    (r"(\d) ?(h|hrs?|hours?)\b,?", r"\1 hours"),
    (r"(\d) ?(mins?|minutes?)\b,?", r"\1 minutes"),
    (r"(\d) ?(w|wks?|weeks?)\b,?", r"\1 W"),
    (r"^(\d+) (\d+:)", r"\1 days \2"),
    (r"(^| )(\d+:\d\d)$", r"\1\2:00"),
)
# pandas would also make something of "12-3", so it gets only these forms, and ISO 8601's.
_DURATION = r"^(\d+(\.\d+)? (days|hours|minutes|W) ?)*(\d+:\d\d:\d\d(\.\d+)?)?$"
_ISO_DURATION = r"^P(\d+[WD])*(T(\d+[HMS])+)?$"


def matches(texts: pa.Array, pattern: str) -> Array:
    """Which of `texts` hold a regular expression."""
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))


class SpeltNumbers(NamedTuple):
    """For each text: its value, whether it is no number, and whether it could be read as two."""

    values: Array
    bad: Array
    ambiguous: Array


def spelt_numbers(texts: pa.Array, stated_mark: str | None, usual_mark: str | None) -> SpeltNumbers:
    """Read `texts` with the decimal mark that is stated, or else that they show, or else that is usual."""
    texts = pc.if_else(pc.equal(texts, "None"), None, texts)
    if matches(texts, r"[^-\d.,]|-$").any():
        for pattern, plain in _TO_PLAIN:
            texts = pc.replace_substring_regex(texts, pattern, plain)
    point = matches(texts, _WITH_DECIMAL["."])
    comma = matches(texts, _WITH_DECIMAL[","])
    shown = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    mark = stated_mark or (shown[0] if len(shown) == 1 else None)
    ambiguous = np.zeros(len(texts), bool)
    if mark is None:
        mark = None if shown else usual_mark
        unexpected_mark = {".": ",", ",": r"\.", None: "[.,]"}[mark]
        ambiguous = point & comma & matches(texts, unexpected_mark)
    by_point = pc.replace_substring(texts, ",", "")
    by_comma = pc.replace_substring(pc.replace_substring(texts, ".", ""), ",", ".")
    chosen = pc.if_else(comma & (~point | (mark == ",")), by_comma, by_point)
    values = np.asarray(pc.if_else(point | comma, chosen, None).cast(pa.float64()))
    return SpeltNumbers(values, ~np.isfinite(values) & np.asarray(texts.is_valid()), ambiguous)


def spelt_durations(texts: pa.Array) -> Array:
    """Days, from texts such as `3 days`, `2 days 04:00:00`, `36:00` or `P3DT4H`; NaN for any other."""
    plain = pc.utf8_lower(texts)
    for pattern, replacement in _TO_PANDAS_DURATION:
        plain = pc.replace_substring_regex(plain, pattern, replacement)
    plain = pc.if_else(matches(plain, _DURATION), plain, None)
    plain = pc.if_else(matches(texts, _ISO_DURATION), texts, plain)
    return np.asarray(pd.to_timedelta(plain.to_pandas(), errors="coerce") / pd.Timedelta(days=1), float)
