"""Dates, however they are spelt. Day and month are never guessed."""

import calendar
import datetime
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from scenarios.files.cells import Cells, distinct
from scenarios.files.raw import byte_at, holds
from sim.core.spec import Array

Order = Literal["day_first", "month_first"]

EPOCH = datetime.date(1970, 1, 1)
YEAR = 365.25
FIRST_YEAR, LAST_YEAR = 1802, 2199
SAMPLE = 2000

# What databases and spreadsheets write for "no date", besides the first or last day of a far year.
_PLACEHOLDERS = {(0, 0, 0), (1582, 10, 14), (1582, 10, 15), (1899, 12, 30), (1899, 12, 31), (1900, 1, 0)}
_PLACEHOLDERS |= {(1900, 1, 1), (2099, 12, 31), (9999, 9, 9), (9999, 99, 99)}
_NOTHING = ("0", "0.0", "00000000", "99999999", "None")
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: i + 1 for i, name in enumerate(_NAMES.split()) for size in (3, 4, 9)}
_SHAPES = [
    re.compile(rf"(?:[a-z]{{3,6}}day,? |(?:mon|tue|wed|thu|fri|sat|sun),? )?{shape}")
    for shape in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)(?:\.0)?",
        r"(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?(?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<name>[a-z]+)[.,]?[-/ ]?(?P<year>\d{4}|\d\d)",
        r"(?P<name>[a-z]+)\.?[- ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[- ](?P<year>\d{4})",
    )
]
_BEFORE_THE_MINUTE = r"(?is)^(?P<date>.*?)(?:(?:t|,? +)(?P<hour>\d\d?))?$"
_AFTER_THE_HOUR = (
    r"(?i)^(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:\.\d+)?))?(?P<more>:[0-6]\d(?:\.\d+)?)?\s*"
    r"(?P<half>[ap]m)?\s*(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?$"
)


class _Spelling(NamedTuple):
    """A date's parts. If `either_way`, `day` and `month` are only the first and the second number."""

    year: int
    month: int
    day: int
    either_way: bool
    short_year: bool


def _spelling(text: str | None) -> _Spelling | None:
    if text is None:
        return None
    if text in _NOTHING:
        return _Spelling(0, 0, 0, False, False)
    for shape in _SHAPES:
        if found := shape.fullmatch(text.lower()):
            part = found.groupdict()
            month = _MONTHS.get(part["name"]) if "name" in part else int(part.get("month") or part["second"])
            year, short = int(part["year"]), len(part["year"]) == 2
            year += short * (2000 if year < 69 else 1900)
            day = int(part.get("day") or part["first"])
            return None if month is None else _Spelling(year, month, day, "first" in part, short)
    return None


def _sample(values: pa.ChunkedArray) -> list[str]:
    """The first distinct cells that hold anything, without any time of day."""
    found: list[str] = []
    for start in range(0, len(values), 20 * SAMPLE):
        texts = pc.unique(values.slice(start, 20 * SAMPLE)).drop_null()[:SAMPLE].cast(pa.string()).to_pylist()
        found += [
            head
            for text in texts
            if re.search("[1-8]", head := re.sub(r"([tT ]\d\d?)?:.*", "", text).strip(" \"'=,"))
        ]
        if len(found) >= 20:
            break
    return found


def holds_dates(cells: Cells) -> bool:
    """Whether most of a column's first cells are dates rather than numbers."""
    texts = _sample(cells.values)[:200]
    dates = sum(
        spelt is not None and (not text.replace(".0", "").isdecimal() or _day(spelt, "day_first") != np.inf)
        for text, spelt in zip(texts, map(_spelling, texts), strict=True)
    )
    return dates > 0 and dates >= len(texts) / 2


def _orders(spellings: Iterable[_Spelling | None]) -> set[Order]:
    """The orders of day and month that some date shows."""
    numeric = [s for s in spellings if s and s.either_way and FIRST_YEAR <= s.year < 2099]
    shown: set[Order] = {"day_first"} if any(31 >= s.day > 12 >= s.month for s in numeric) else set()
    return shown | {"month_first"} if any(31 >= s.month > 12 >= s.day for s in numeric) else shown


def _day(spelt: _Spelling, order: Order) -> float:
    """Days since 1970; NaN for a placeholder, and infinity for a date that there is not."""
    year, month, day = spelt[:3]
    readings = [(month, day), (day, month)] if spelt.either_way else [(month, day)]
    far = not FIRST_YEAR <= year <= LAST_YEAR
    if any((year, *pair) in _PLACEHOLDERS or (far and pair in ((1, 1), (12, 31))) for pair in readings):
        return np.nan
    month, day = readings[-1 if order == "month_first" else 0]
    if far or not 1 <= month <= 12 or not 1 <= day <= calendar.monthrange(year, month)[1]:
        return np.inf
    return day_number(datetime.date(year, month, day))


def day_number(date: datetime.date) -> float:
    """Days since 1970."""
    return float(date.toordinal() - EPOCH.toordinal())


def as_date(day: float) -> datetime.date:
    """The date of a `day_number`."""
    return EPOCH + datetime.timedelta(days=int(np.floor(day)))


def first_of_year(years: Array) -> Array:
    """The `day_number` of each 1 January."""
    days = (np.nan_to_num(years) - 1970).astype(int).astype("datetime64[Y]").astype("datetime64[D]")
    return np.where(np.isnan(years), np.nan, days.astype(float))


@dataclass(frozen=True)
class Times:
    """Plain numbers or, if `dated`, each date as it is written in days since 1970."""

    days: Array
    dated: bool = False
    clock: Array | None = None
    """The time of day, as a share of the day, if every date has one."""
    offset: Array | float = 0
    """How far `clock` is ahead of UTC."""
    placeholders: int = 0

    def at(self, clock: Array, offset: Array | float) -> "Times":
        """The same dates with these times of day, unless some have none."""
        known = ~np.isnan(self.days)
        # A database writes a plain date as midnight.
        timed = (
            not (np.isnan(clock) & known).any() and np.count_nonzero(clock > 0) > np.count_nonzero(known) / 2
        )
        return replace(self, clock=clock, offset=offset) if timed else self

    def instants(self) -> Array:
        """Days, with their times of day in UTC."""
        return self.days if self.clock is None else np.asarray(self.days + self.clock - self.offset)


def _iso_timestamps(cells: Cells) -> Times | None:
    """ISO timestamps as Arrow reads them, if all are local or all UTC and none could be a placeholder."""
    days, clock, filled = np.empty(len(cells.lines)), np.empty(len(cells.lines)), 0
    for chunk in cells.values.chunks:
        rows, filled = slice(filled, filled + len(chunk)), filled + len(chunk)
        given = byte_at(chunk, 0) > 0
        utc = (byte_at(chunk, -1)[given] == ord("Z")).all()
        if cells.missing or (byte_at(chunk, 10)[given] == 0).any():
            return None
        try:
            moments = (chunk if given.all() else pc.if_else(given, chunk, None)).cast(
                pa.timestamp("us", "UTC" if utc else None)
            )
        except pa.ArrowInvalid:
            return None
        exact = np.asarray(moments.cast(pa.int64())) / 86400e6
        np.subtract(exact, np.floor(exact, out=days[rows]), out=clock[rows])
    ordinary = np.fmin.reduce(days) > day_number(datetime.date(1900, 1, 1)) and np.fmax.reduce(
        days
    ) < day_number(datetime.date(2099, 1, 1))
    return Times(days, True).at(clock, 0) if ordinary else None


def _numbers(found: pa.StructArray, name: str, absent: str | None) -> Array:
    digits = pc.struct_field(found, name)
    return np.asarray(
        pc.if_else(pc.equal(digits, ""), pa.scalar(absent, pa.string()), digits).cast(pa.float64())
    )


def _clock(cells: Cells, hours: Array, rests: pa.ChunkedArray) -> tuple[Array, Array]:
    """Each row's time of day, NaN if it has none, and its offset from UTC."""
    rows, texts = distinct(rests)
    found = pc.extract_regex(pc.utf8_rtrim(texts, ' "'), _AFTER_THE_HOUR)

    def part(name: str) -> Array:
        return _numbers(found, name, "0")

    def says(name: str, text: str) -> Array:
        return np.asarray(pc.equal(pc.utf8_lower(pc.struct_field(found, name)), text).fill_null(False))

    unreadable = np.asarray(pc.and_(found.is_null(), texts.is_valid()))[rows]
    cells.refuse(unreadable | (hours > 24), "has a time of day that cannot be read ({}). Write it as 14:30.")
    minutes = (part("minute") + part("second") / 60)[rows]
    morning, afternoon = says("half", "am")[rows], says("half", "pm")[rows]
    hours = np.where(morning | afternoon, hours % 12 + 12 * afternoon, hours)
    offset = np.where(says("sign", "-"), -1, 1) * (part("hours") + part("minutes") / 60)
    # SAS puts a colon before the hour too: 15MAR2008:14:30:00.
    return np.where(np.isnan(hours), minutes, hours + minutes / 60) / 24, np.nan_to_num(offset / 24)[rows]


def read_dates(
    cells: Cells, order: Order | None, beside: Iterable[pa.ChunkedArray], *, of_birth: bool = False
) -> Times:
    """A column of dates. Where it does not show the order of day and month, those `beside` it may."""
    heads, rests, hours = cells.values.cast(pa.string()), None, np.empty(0)
    if any(holds(chunk, ":") for chunk in heads.chunks):
        if times := _iso_timestamps(cells):
            return times
        # Few distinct texts come before the first colon, and few after it.
        parts = pc.split_pattern(heads, ":", max_splits=1)
        heads = pc.list_element(parts, 0)
        rests = pc.list_element(pc.list_slice(parts, 1, 2, return_fixed_size_list=True), 0)
    rows, texts = distinct(heads)
    if rests is not None:
        found = pc.extract_regex(pc.utf8_trim(texts, ' "='), _BEFORE_THE_MINUTE)
        hours = _numbers(found, "hour", None)[rows]
        dates, texts = distinct(pa.chunked_array([pc.struct_field(found, "date")]))
        rows = dates[rows]
    texts = cells.clean(texts).to_pylist()
    spellings = [_spelling(text) for text in texts]

    def refuse(bad: Iterable[object], problem: str) -> None:
        if (found := np.array([bool(item) for item in bad])).any():
            cells.refuse(found[rows], problem)

    refuse(
        (s and s.short_year and (of_birth or (s.either_way and not order)) for s in spellings),
        "has a two-digit year ({}). Save it with four digits"
        + ("." if of_birth else ", or add --dates day_first or --dates month_first."),
    )
    unsure = [s and s.either_way and s.day != s.month and _day(s, "day_first") > -np.inf for s in spellings]
    shown = {order} if order else _orders(spellings)
    if not shown and any(unsure):
        shown = _orders(_spelling(text) for column in beside for text in _sample(column))
        shown = shown if len(shown) == 1 else set()
        refuse(
            (not shown and item for item in unsure),
            "could have the day or the month first ({}). Add --dates day_first or --dates month_first.",
        )
    if len(shown) > 1:
        rarer = min((sum(_orders([s]) == {way} for s in spellings), way) for way in shown)[1]
        refuse(
            (_orders([s]) == {rarer} for s in spellings),
            "has day and month in another order ({}) than its other dates. Write them all one way.",
        )
    chosen: Order = min(shown, default="day_first")
    days = np.array(
        [_day(s, chosen) if s else np.inf if t else np.nan for t, s in zip(texts, spellings, strict=True)]
    )
    refuse(
        np.isinf(days),
        "is not a date ({}). Write it as 2008-03-15, or name it with --missing if it means an empty cell.",
    )
    stand_ins = np.isnan(days) & np.array([s is not None and s.year > 0 for s in spellings])
    times = Times(days[rows], True, placeholders=int(stand_ins[rows].sum()) if stand_ins.any() else 0)
    return times if rests is None else times.at(*_clock(cells, hours, rests))
