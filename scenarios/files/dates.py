"""Dates, however they are spelt. Arrow and pandas parse them; the order of day and month is never guessed."""

import datetime
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from scenarios.files.buffers import cut_before_times, holds, lengths
from scenarios.files.cells import Cells, distinct
from scenarios.files.numbers import matches
from scenarios.files.times import FIRST_YEAR, LAST_YEAR, Times, day_number
from sim.core.errors import Option
from sim.core.spec import Array

Order = Literal["day_first", "month_first"]
SAMPLE = 1000

# Formats for dates whose parts have been set apart by single spaces.
_CERTAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d", "%d %b %y", "%d %B %y")
_DAY_FIRST = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST = ("%m %d %Y", "%m %d %y")
_TIMES = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M%p", "%I:%M:%S%p", "%I:%M:%S.%f%p")
_TO_PLAIN_DATE = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ", ""),
    (r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1 \2 \3"),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"([a-z]+)", r" \1 "),
    (r"[-/., ]+", " "),
    (r"^ | $", ""),
    (r"\bsept\b", "sep"),
)
_TO_PLAIN_TIME = ((r"^(\d+)\.(\d\d)", r"\1:\2"), (r"^(\d+:\d\d)\.(\d\d)", r"\1:\2"), (",", "."), (" ", ""))
_HL7 = r"^(\d{8})t?(\d\d)(\d\d)(\d\d(?:\.\d+)?)?(z|[-+]\d{4})?$"
_DATE_AND_TIME = (
    r"^(?P<date>.*?)(?:(?:t|,? +|:)(?P<time>\d\d?[:.]\d\d(?:[:.]\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?)"
    r" ?(?P<zone>(?:z|utc|gmt)?(?:[-+]\d\d:?(?:\d\d)?)?))?$"
)

# What databases and spreadsheets write for "no date", besides the first or last day of a far year.
_NO_DATE = r"^(0|0 0|none|0+ 0+ 0+|9999 99 99|99 99 9999|1900 0?1 0?0|0?0 0?1 1900|0?1 0?0 1900)$"
_PLACEHOLDERS = np.array(
    [
        "1582-10-14",
        "1582-10-15",
        "1899-12-30",
        "1899-12-31",
        "1900-01-01",
        "2079-06-06",
        "2099-01-01",
        "2099-12-31",
        "9999-09-09",
    ],
    "M8[D]",
).astype(float)
_YEAR_1900 = day_number(datetime.date(1900, 1, 1))
_YEAR_2079 = day_number(datetime.date(2079, 1, 1))
_END_OF_9999 = day_number(datetime.date.max)
_FIRST_DAY = day_number(datetime.date(FIRST_YEAR, 1, 1))
_LAST_DAY = day_number(datetime.date(LAST_YEAR, 12, 31))


def _rewritten(texts: pa.Array, rules: Iterable[tuple[str, str]]) -> pa.Array:
    for pattern, replacement in rules:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts


def _parse(texts: pa.Array, formats: Sequence[str], shape: str) -> Array:
    """Days since 1970 by the first of `formats` that fits, for the texts of this `shape`; else NaN."""
    days = np.full(len(texts), np.nan)
    todo = np.flatnonzero(matches(texts, shape))
    for layout in formats:
        if not len(todo):
            break
        moments = pd.to_datetime(texts.take(todo).to_pandas(), format=layout, errors="coerce").to_numpy(
            "M8[us]"
        )
        fits = ~np.isnat(moments)
        days[todo[fits]] = moments[fits].astype(np.int64) / 86400e6
        todo = todo[~fits]
    return days


def _is_far(days: Array) -> Array:
    return np.asarray((days < _FIRST_DAY) | (days > _LAST_DAY))


def _is_placeholder(days: Array) -> Array:
    found = np.isin(days, _PLACEHOLDERS)
    far = np.flatnonzero(_is_far(days))
    dates = days[far].astype(int).astype("M8[D]")
    found[far] |= (dates - 1).astype("M8[Y]") != (dates + 1).astype("M8[Y]")
    return found


class _Readings(NamedTuple):
    """Distinct dates in days since 1970, under each order of day and month; NaN if there is none such."""

    day_first: Array
    month_first: Array
    placeholder: Array
    """Which stand for no date."""
    short_year: Array
    numeric_and_short: Array
    """Which are like 15/03/08, where even the year's place is in doubt."""

    @classmethod
    def of(cls, dates: pa.Array) -> "_Readings":
        plain = _rewritten(dates, _TO_PLAIN_DATE)
        certain = _parse(plain, _CERTAIN, r"^\d{4} \w+ \d+$|^\d+ [a-z]+ \d+$|^[a-z]+ \d+ \d+$")
        day_first = np.fmin(certain, _parse(plain, _DAY_FIRST, r"^\d\d? \d\d? \d+$"))
        month_first = np.fmin(certain, _parse(plain, _MONTH_FIRST, r"^\d\d? \d\d? \d+$"))
        placeholder = matches(plain, _NO_DATE) | _is_placeholder(day_first) | _is_placeholder(month_first)
        for days in (day_first, month_first):
            days[placeholder | _is_far(days)] = np.nan
        short_year = matches(plain, r"^\d\d? \w+ \d\d$") & ~placeholder
        return cls(day_first, month_first, placeholder, short_year, short_year & np.isnan(certain))

    def only(self, order: Order) -> Array:
        """Which dates exist in this order alone."""
        other = self.month_first if order == "day_first" else self.day_first
        return np.asarray(~np.isnan(getattr(self, order)) & np.isnan(other))

    def orders_shown(self) -> list[Order]:
        """The orders that some date shows, the more common first."""
        orders: list[Order] = ["day_first", "month_first"]
        shown = [order for order in orders if self.only(order).any()]
        return sorted(shown, key=lambda order: -self.only(order).sum())


def _split(texts: pa.Array) -> pa.StructArray:
    """Each text's `date`, `time` and `zone`."""
    texts = pc.utf8_lower(texts)
    if matches(texts[:SAMPLE], _HL7).any():
        texts = _rewritten(texts, [(_HL7, r"\1 \2:\3:\4\5"), (r":(z|[-+]\d{4})?$", r"\1")])
    return pc.extract_regex(texts, _DATE_AND_TIME)


def _distinct_part(parts: pa.StructArray, name: str) -> tuple[Array, pa.Array]:
    return distinct(pa.chunked_array([pc.struct_field(parts, name)]))


def _sample(cells: Cells) -> pa.Array:
    """The dates, without their times, of the first distinct cells that hold anything."""
    found = pa.array([], pa.string())
    start = 0
    while len(found) < 20 and start < len(cells.values):
        # In a column such as deaths, the first dates may lie far down.
        rows = max(SAMPLE, start)
        texts = cells.clean(distinct(cells.values.slice(start, rows))[1][:SAMPLE])
        found = pa.concat_arrays([found, texts.filter(pa.array(matches(texts, "[1-8]")))])
        start += rows
    return pc.struct_field(_split(found), "date")


def holds_dates(cells: Cells) -> bool:
    """Whether most of a column's first cells are dates rather than numbers."""
    if pa.types.is_temporal(cells.values.type):
        return True
    sample = _sample(cells)[:200]
    if not matches(sample, r"\d{8}|\d\D+\d+\D+\d|\d.*[a-z]{3}|[a-z]{3}.*\d").any():
        return False
    readings = _Readings.of(sample)
    is_date = ~np.isnan(np.fmin(readings.day_first, readings.month_first)) | readings.placeholder
    is_date |= matches(sample, r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d|\d{4}))$")
    return bool(is_date.any() and is_date.mean() >= 0.5)


def _iso_chunk(chunk: pa.Array) -> tuple[Array, bool] | None:
    """A chunk's microseconds since 1970 and whether they are UTC, if it is all timestamps or ISO 8601."""
    utc = False
    if pa.types.is_string(chunk.type):
        given = lengths(chunk) > 0
        # Arrow refuses a chunk in which only some are UTC.
        utc = chunk[int(given.argmax())].as_py().endswith("Z") if given.any() else False
        chunk = chunk if given.all() else pc.if_else(given, chunk, None)
    try:
        moments = chunk.cast(pa.timestamp("us", "UTC" if utc else None), safe=False)
    except pa.ArrowException:
        return None
    return np.asarray(moments.cast(pa.int64())), utc


def _iso_timestamps(cells: Cells) -> Times | None:
    """Timestamps that Arrow can read, all local or all UTC. They are too many to take the distinct ones."""
    first = cells.values[:SAMPLE]
    has_times = cells.is_text and pc.any(pc.match_substring(first, ":")).as_py()
    if cells.missing or not (has_times or pa.types.is_timestamp(first.type)):
        return None
    written = np.empty(len(cells.lines))
    filled = 0
    zones = set()
    for chunk in cells.values.chunks:
        parsed = _iso_chunk(chunk)
        if parsed is None:
            return None
        microseconds, is_utc = parsed
        np.divide(microseconds, 86400e6, out=written[filled : filled + len(chunk)])
        zones.add(is_utc)
        filled += len(chunk)
    if len(zones) > 1:
        return None
    placeholder = np.zeros(0, bool)
    if np.fmin.reduce(written) < _YEAR_1900 + 1 or np.fmax.reduce(written) >= _YEAR_2079:
        # The last microseconds of 9999-12-31 round up into the next year.
        placeholder = _is_placeholder(np.floor(np.minimum(written, _END_OF_9999)))
        written[placeholder] = np.nan
        cells.refuse(
            _is_far(written), "is not a date ({}).", f"Give a year from {FIRST_YEAR} to {LAST_YEAR}."
        )
    return Times(written, True, True, 0.0 if True in zones else np.nan, int(placeholder.sum()))


def _dates_and_times(cells: Cells) -> tuple[Cells, Cells] | None:
    """The cells' dates, and their times of day. Each has few spellings, where whole cells have millions."""
    if not cells.is_text or any(re.search(r"\d[:.]\d", text) for text in cells.missing):
        return None
    if not any(holds(chunk, ":") or holds(chunk, " ") for chunk in cells.values.chunks):
        return None
    codes, texts = distinct(pa.chunked_array(map(cut_before_times, cells.values.chunks), pa.string()))
    (date_codes, dates), (time_codes, times) = (
        distinct(pa.chunked_array([pa.DictionaryArray.from_arrays(codes[half::2], texts)])) for half in (0, 1)
    )
    dates = cells.clean(dates)
    is_cut_wrongly = (
        matches(pc.struct_field(_split(dates), "time"), ".").any()
        or matches(pc.struct_field(_split(times), "date"), ".").any()
        or (np.asarray(dates.is_null())[date_codes] & matches(times, ".")[time_codes]).any()
    )
    if is_cut_wrongly:
        return None
    return replace(cells, part=(date_codes, dates)), replace(cells, part=(time_codes, times))


def _times_of_day(cells: Cells, parts: pa.StructArray) -> tuple[Array, Array] | None:
    """Each spelling's time of day, and its offset from UTC, both in days; None if there are no times."""
    codes, texts = _distinct_part(parts, "time")
    given = matches(texts, ".")
    if not given.any():
        return None
    plain = _rewritten(texts, _TO_PLAIN_TIME)
    # pandas puts a time alone on 1 January 1900.
    times = np.round((_parse(plain, _TIMES, ".") - _YEAR_1900) * 86400, 3) / 86400
    times[matches(plain, r"^24:00(:00)?$")] = 1
    unreadable = given & np.isnan(times)
    cells.refuse_spellings(
        unreadable[codes], "has a time of day that cannot be read ({}).", "Write it as 14:30."
    )
    zone_codes, zones = _distinct_part(parts, "zone")
    offsets = np.array([_offset(zone) for zone in zones.to_pylist()])
    return np.nan_to_num(times)[codes], offsets[zone_codes]


def _offset(zone: str | None) -> float:
    if not zone:
        return np.nan
    digits = zone.lstrip("zutcgm").replace(":", "")
    if not digits:
        return 0.0
    hours = int(digits[1:3]) + int(digits[3:] or 0) / 60
    return -hours / 24 if digits[0] == "-" else hours / 24


def _order(cells: Cells, readings: _Readings, codes: Array, beside: Iterable[Cells]) -> Order:
    """The order of day and month that this column shows, or else that the other columns of its file do."""
    question = f"{Option('dates', 'day_first')} or {Option('dates', 'month_first')}"
    cells.refuse_spellings(
        readings.numeric_and_short[codes],
        "has a two-digit year ({}).",
        f"Save it with four digits, or give {question}.",
    )
    shown = readings.orders_shown()
    if len(shown) > 1:
        cells.refuse_spellings(
            readings.only(shown[1])[codes],
            "has day and month in another order ({}) than its other dates.",
            "Write them all one way.",
        )
    if shown:
        return shown[0]
    ambiguous = np.abs(readings.day_first - readings.month_first) > 0
    if not ambiguous.any():
        return "day_first"
    elsewhere = {order for other in beside for order in _Readings.of(_sample(other)).orders_shown()}
    if len(elsewhere) != 1:
        problem = "could have the day or the month first ({})."
        cells.refuse_spellings(ambiguous[codes], problem, f"Give {question}.")
    return elsewhere.pop()


def read_dates(
    cells: Cells, order: Order | None, beside: Iterable[Cells], *, full_years: bool = False
) -> Times:
    """A column of dates.

    cells: The column.
    order: The order of day and month, if the user stated it.
    beside: The file's other columns, which may show the order where this one does not.
    full_years: Whether to refuse a year of two digits, whose century could be either.
    """
    timestamps = _iso_timestamps(cells)
    if timestamps is not None:
        return timestamps
    cells, times = _dates_and_times(cells) or (cells, cells)
    parts = _split(cells.spellings)
    codes, dates = _distinct_part(parts, "date")
    readings = _Readings.of(dates)
    if full_years:
        problem = "has a two-digit year ({})."
        cells.refuse_spellings(readings.short_year[codes], problem, "Save it with four digits.")
    order = order or _order(cells, readings, codes, beside)
    days = (readings.day_first if order == "day_first" else readings.month_first)[codes]
    placeholder = readings.placeholder[codes]
    bad = np.isnan(days) & ~placeholder & np.asarray(cells.spellings.is_valid())
    if bad.any():
        cells.refuse_spellings(
            bad, "is not a date ({}).", f"Dates look like 2008-03-15. {cells.or_missing(bad)}"
        )
    placeholder &= matches(cells.spellings, "[1-9]")
    placeholders = int(placeholder[cells.codes].sum()) if placeholder.any() else 0
    clocks = _times_of_day(times, parts if times is cells else _split(times.spellings))
    if clocks is None:
        return Times(days[cells.codes], True, placeholders=placeholders)
    time_of_day, offset = clocks
    written = days[cells.codes]
    written += time_of_day[times.codes]
    return Times(written, True, True, np.nan if np.isnan(offset).all() else offset[times.codes], placeholders)
