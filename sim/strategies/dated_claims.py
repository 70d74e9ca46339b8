"""Dated claims, with the mess that real extracts hold."""

import bisect
import datetime
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from hypothesis import strategies as st

from sim.strategies.dated import FIRST_DAY, LAST_DAY, ExtractDays, dated_table, ids, sometimes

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


class _DrawnClaim(NamedTuple):
    day: int
    kind: str
    cents: int
    reversed_on: int | None
    sent_twice: bool


class _DrawnMember(NamedTuple):
    id: str
    birth: datetime.date
    periods: list[range]
    died: bool
    claims: list[_DrawnClaim]


@dataclass(frozen=True)
class _Members:
    """Draws one member. Days are positions in `days`."""

    days: ExtractDays
    ids: st.SearchStrategy[str]
    births: st.SearchStrategy[datetime.date]
    cents: st.SearchStrategy[int]
    max_claims: int
    reversals: bool
    duplicates: bool
    gaps: bool
    after_death: bool

    def member(self, draw: st.DrawFn) -> _DrawnMember:
        id = draw(self.ids)
        periods = self._periods(draw)
        died = draw(st.booleans())
        covered = [day for period in periods for day in period]
        claims = st.lists(st.composite(self._claim)(covered, died), max_size=self.max_claims)
        return _DrawnMember(id, draw(self.births), periods, died, draw(claims))

    def _periods(self, draw: st.DrawFn) -> list[range]:
        """All the days, less any before joining, after leaving, and in gaps."""
        start = draw(st.just(0) | self.days.positions)
        end = draw(st.just(self.days.last) | self.days.positions)
        start, end = sorted([start, end])
        periods = []
        while draw(sometimes(self.gaps)):
            lapse = max(start, draw(self.days.positions))
            back = lapse + 1 + draw(st.integers(1, LONGEST_GAP))
            if back > end:
                break
            periods.append(range(start, lapse + 1))
            start = back
        return [*periods, range(start, end + 1)]

    def _claim(self, draw: st.DrawFn, covered: list[int], died: bool) -> _DrawnClaim:
        def next_covered(day: int) -> int:
            return covered[min(bisect.bisect_left(covered, day), len(covered) - 1)]

        day = next_covered(draw(self.days.positions))
        if draw(sometimes(self.after_death)) and died:
            day = min(covered[-1] + draw(st.integers(1, LONGEST_DELAY)), self.days.last)
        reversed_on = None
        if draw(sometimes(self.reversals)):
            reversed_on = max(day, next_covered(day + draw(st.integers(0, LONGEST_DELAY))))
        kind = draw(st.sampled_from(KINDS))
        return _DrawnClaim(day, kind, draw(self.cents), reversed_on, draw(sometimes(self.duplicates)))


def _births(before: datetime.date, leap_days: bool) -> st.SearchStrategy[datetime.date]:
    births = st.dates(datetime.date(before.year - 105, 1, 1), before)
    if not leap_days:
        return births.filter(lambda date: (date.month, date.day) != (2, 29))
    leap_years = [year for year in range(before.year - 100, before.year) if pd.Period(str(year)).is_leap_year]
    return births | st.sampled_from([datetime.date(year, 2, 29) for year in leap_years])


@st.composite
def _extracts(draw: st.DrawFn, members: _Members, min_people: int, max_people: int) -> ClaimsExtract:
    one = st.composite(members.member)()
    drawn = draw(st.lists(one, min_size=min_people, max_size=max_people, unique_by=lambda member: member.id))
    dates = members.days.dates
    numbers = itertools.count(1)
    people = []
    enrolment: list[tuple[Any, ...]] = []
    claims = []
    for member in drawn:
        people.append((member.id, member.birth, dates[member.periods[-1][-1]] if member.died else None))
        enrolment.extend((member.id, dates[period[0]], dates[period[-1]]) for period in member.periods)
        for claim in member.claims:
            claim_id = f"C{next(numbers)}"
            row = (claim_id, member.id, dates[claim.day], claim.kind, claim.cents / 100)
            claims.append(row)
            if claim.sent_twice:
                claims.append(row)
            if claim.reversed_on is not None:
                claims.append((claim_id, member.id, dates[claim.reversed_on], claim.kind, -claim.cents / 100))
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
    max_claims: int = 5,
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
    max_claims: the most that one person has, besides reversals and duplicates.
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
    members = _Members(
        ExtractDays(first, last, year_ends, leap_days),
        ids(max_people, leading_zeros),
        _births(first, leap_days),
        st.one_of(ORDINARY_CENTS, *EXTREME_CENTS) if extreme_amounts else ORDINARY_CENTS,
        max_claims,
        reversals=reversals,
        duplicates=duplicates,
        gaps=gaps,
        after_death=after_death,
    )
    return _extracts(members, min_people, max_people)
