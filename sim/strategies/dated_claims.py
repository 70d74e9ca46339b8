"""Dated claims, with the mess that real extracts hold."""

import datetime
from typing import Any, NamedTuple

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

KINDS = ("outpatient", "inpatient", "pharmacy")
ORDINARY_CENTS = st.integers(100, 100_000)
EXTREME_CENTS = (st.integers(1, 99), st.integers(0, 900_000_000).map(lambda cents: 100_000_000 + cents))
LONGEST_DELAY = 90
"""Days from a claim to its reversal, or from a death to a late claim."""
LONGEST_GAP = 400


class ClaimsExtract(NamedTuple):
    """An insurer's three tables."""

    people: pd.DataFrame
    """`id`, `birth`, and `death`, which is empty for the living."""
    enrolment: pd.DataFrame
    """`id`, and the `start` and `end` of each period of cover. Both days are covered."""
    claims: pd.DataFrame
    """`claim_id`, `id`, `date`, `kind` and `amount`, in any order. A reversal has its claim's `claim_id`."""


class _DrawnMember(NamedTuple):
    """Days are positions among the extract's."""

    is_present: bool
    id: str
    birth: datetime.date
    cover: tuple[int, int]
    gaps: list[tuple[int, int]]
    """The last day before each, and its length."""
    died: bool

    def periods(self) -> list[range]:
        start, end = sorted(self.cover)
        periods = []
        for lapse, length in sorted(self.gaps):
            if start <= lapse < end - length:
                periods.append(range(start, lapse + 1))
                start = lapse + 1 + length
        return [*periods, range(start, end + 1)]


class _DrawnClaim(NamedTuple):
    """Every claim draws the same things, and apart from its member, so that it shrinks alone."""

    is_present: bool
    member: int
    day: int
    kind: str
    cents: int
    delay: int
    is_late: bool
    is_reversed: bool
    is_sent_twice: bool


def _rows_of(claim: _DrawnClaim, member: _DrawnMember, last: int) -> list[tuple[int, int]]:
    """The day and cents of each row of a claim. It is moved to a covered day, unless it follows a death."""
    periods = member.periods()
    end = periods[-1][-1]

    def next_covered(day: int) -> int:
        return next((max(day, period.start) for period in periods if day < period.stop), end)

    day = next_covered(claim.day)
    if claim.is_late and member.died:
        day = min(end + 1 + claim.delay, last)
    rows = [(day, claim.cents)]
    if claim.is_sent_twice:
        rows.append((day, claim.cents))
    if claim.is_reversed:
        rows.append((max(day, next_covered(day + claim.delay)), -claim.cents))
    return rows


def _births(before: datetime.date, leap_days: bool) -> st.SearchStrategy[datetime.date]:
    births = st.dates(datetime.date(before.year - 105, 1, 1), before)
    if not leap_days:
        return births.filter(lambda date: (date.month, date.day) != (2, 29))
    leap_years = [year for year in range(before.year - 100, before.year) if pd.Period(str(year)).is_leap_year]
    return births | st.sampled_from([datetime.date(year, 2, 29) for year in leap_years])


@st.composite
def _extracts(
    draw: st.DrawFn,
    days: ExtractDays,
    member_lists: st.SearchStrategy[list[_DrawnMember]],
    claim_lists: st.SearchStrategy[list[_DrawnClaim]],
    min_people: int,
) -> ClaimsExtract:
    members = draw(member_lists)
    shown = present([member.is_present for member in members], min_people)
    dates = days.dates
    people = []
    enrolment: list[tuple[Any, ...]] = []
    for position in shown:
        member = members[position]
        people.append((member.id, member.birth, dates[max(member.cover)] if member.died else None))
        enrolment.extend((member.id, dates[period[0]], dates[period[-1]]) for period in member.periods())
    claims = []
    for number, claim in enumerate(draw(claim_lists) if members else [], 1):
        position = claim.member % len(members)
        if not claim.is_present or position not in shown:
            continue
        member = members[position]
        for day, cents in _rows_of(claim, member, days.last):
            claims.append((f"C{number}", member.id, dates[day], claim.kind, cents / 100))
    date = pd.Timestamp
    return ClaimsExtract(
        dated_table(people, {"id": object, "birth": date, "death": date}),
        dated_table(enrolment, {"id": object, "start": date, "end": date}),
        dated_table(
            draw(st.permutations(claims)),
            {"claim_id": object, "id": object, "date": date, "kind": object, "amount": float},
        ),
    )


def claims_extracts(
    *,
    min_people: int = 1,
    max_people: int = 4,
    max_claims: int = 20,
    first: datetime.date = FIRST_DAY,
    last: datetime.date = LAST_DAY,
    reversals: bool = True,
    duplicates: bool = True,
    gaps: bool = True,
    after_death: bool = True,
    year_ends: bool = True,
    leap_days: bool = True,
    leading_zeros: bool = True,
    extreme_amounts: bool = True,
) -> st.SearchStrategy[ClaimsExtract]:
    """`people`, `enrolment` and `claims`. A kind of mess that is switched off never appears.

    min_people, max_people: the fewest and the most people.
    max_claims: the most in all, besides reversals and duplicates.
    first, last: the days that the extract covers.
    reversals: rows that take a claim's amount back, on its day or later.
    duplicates: rows that are there twice.
    gaps: several periods of cover for one person. No claim is dated in a gap.
    after_death: claims dated after the person's death, at which cover ends.
    year_ends: events from 29 December to 3 January, whose ISO year may not be their calendar year.
    leap_days: events and births on 29 February.
    leading_zeros: ids such as `001`, beside `1`.
    extreme_amounts: from a cent to ten million, and not only from 1 to 1,000.
    """
    days = ExtractDays(first, last, year_ends, leap_days)
    member = st.builds(
        _DrawnMember,
        is_present,
        ids(max_people, leading_zeros),
        _births(first, leap_days),
        st.tuples(st.just(0) | days.positions, st.just(days.last) | days.positions),
        st.lists(st.tuples(days.positions, st.integers(1, LONGEST_GAP)), max_size=2 if gaps else 0),
        st.booleans(),
    )
    claim = st.builds(
        _DrawnClaim,
        is_present,
        st.integers(0, max_people),
        days.positions,
        st.sampled_from(KINDS),
        st.one_of(ORDINARY_CENTS, *EXTREME_CENTS) if extreme_amounts else ORDINARY_CENTS,
        st.integers(0, LONGEST_DELAY - 1),
        sometimes(after_death),
        sometimes(reversals),
        sometimes(duplicates),
    )
    members = st.lists(member, min_size=min_people, max_size=max_people, unique_by=lambda drawn: drawn.id)
    return _extracts(days, members, st.lists(claim, max_size=max_claims), min_people)
