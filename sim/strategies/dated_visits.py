"""Dated stays in wards, with the mess that real extracts hold."""

import datetime
import itertools
from typing import Any

import pandas as pd
from hypothesis import strategies as st

from sim.strategies.dated import (
    FIRST_DAY,
    LAST_DAY,
    ExtractDays,
    dated_table,
    ids,
    is_present,
    present,
    sometimes,
)

WARDS = ("assessment", "medical", "surgical", "intensive care")
DAY = 1440
"""Times are drawn in minutes."""
_COLUMNS = {
    "spell": object,
    "id": object,
    "ward": object,
    "admission": pd.Timestamp,
    "discharge": pd.Timestamp,
}
_LENGTHS = st.one_of(
    st.integers(1, 10).map(lambda days: days * DAY), st.integers(1, DAY), st.integers(1, 400 * DAY)
)
_TIMES_AT_HOME = st.sampled_from((40 * DAY, 30 * DAY, 30 * DAY + 1, 1)) | _LENGTHS


def _patient_rows(days: ExtractDays, id: str, now: int, spells: list[Any], unfinished: bool) -> list[Any]:
    """One patient's rows from minute `now`, up to the extract's end. Each starts with its spell's number."""
    end = (days.last + 1) * DAY - 1

    def moment(minute: int) -> pd.Timestamp:
        return days.dates[minute // DAY] + pd.Timedelta(minutes=minute % DAY)

    rows: list[Any] = []
    for number, (stays, time_at_home) in enumerate(spells):
        ward = None
        for step, length, twice in stays:
            if now >= end:
                return rows
            # A move is always to another ward.
            ward = step if ward is None else (ward + 1 + step) % len(WARDS)
            discharge = None if unfinished and now + length > end else moment(min(now + length, end))
            rows.append((number, id, WARDS[ward], moment(now), discharge))
            if twice:
                rows.append(rows[-1])
            now += length
        now += time_at_home
    return rows


def hospital_extracts(
    *,
    min_people: int = 1,
    max_people: int = 3,
    first: datetime.date = FIRST_DAY,
    last: datetime.date = LAST_DAY,
    moves: bool = True,
    readmissions: bool = True,
    unfinished: bool = True,
    zero_stays: bool = True,
    duplicates: bool = True,
    year_ends: bool = True,
    leap_days: bool = True,
    leading_zeros: bool = True,
) -> st.SearchStrategy[pd.DataFrame]:
    """A row for each stay in a ward, in any order: `spell`, `id`, `ward`, `admission` and `discharge`.

    min_people, max_people: the fewest and the most patients.
    first, last: the days that the extract covers.
    moves: spells through up to three wards. Each stay begins at the minute that the one before ends.
    readmissions: up to three spells a patient, some a minute or just 30 days apart.
    unfinished: stays that go on past `last`, and have no discharge.
    zero_stays: stays that end at the minute that they begin.
    duplicates, year_ends, leap_days, leading_zeros: as for `claims_extracts`.
    """
    days = ExtractDays(first, last, year_ends, leap_days)
    lengths = _LENGTHS | st.just(0) if zero_stays else _LENGTHS
    stay = st.tuples(st.integers(0, len(WARDS) - 2), lengths, sometimes(duplicates))
    spell = st.tuples(st.lists(stay, min_size=1, max_size=3 if moves else 1), _TIMES_AT_HOME)
    spells = st.lists(spell, min_size=1, max_size=3 if readmissions else 1)
    day = days.positions | st.just(days.last)
    patient = st.tuples(ids(max_people, leading_zeros), day, st.integers(0, DAY - 2), spells, is_present)
    patients = st.lists(patient, min_size=min_people, max_size=max_people, unique_by=lambda drawn: drawn[0])

    @st.composite
    def extracts(draw: st.DrawFn) -> pd.DataFrame:
        rows: list[Any] = []
        numbers = itertools.count(1)
        drawn = draw(patients)
        for position in present([each[-1] for each in drawn], min_people):
            id, day, minute, spells, _ = drawn[position]
            own = _patient_rows(days, id, day * DAY + minute, spells, unfinished)
            for _, stays in itertools.groupby(own, key=lambda row: row[0]):
                spell = f"S{next(numbers)}"
                rows.extend((spell, *row[1:]) for row in stays)
        return dated_table(draw(st.permutations(rows)), _COLUMNS)

    return extracts()
