"""A small pipeline over claims and ward stays, with a bug of a common kind in each of its ten steps.

`people` has id, birth and death; `enrolment` has id, start and end (both covered); `claims` has claim_id,
id, date and amount; `visits` has spell, id, ward, admission and discharge. Beside each step, `right_...`
works the answer out row by row.
"""

import io
from collections import Counter

import pandas as pd


def cents(amounts):
    return sum(round(100 * amount) for amount in amounts)


def members(extract):
    """Bug: the ids are read back as numbers, so 007 and 7 are one person."""
    return pd.read_csv(io.StringIO(extract.people.to_csv(index=False)))["id"].nunique()


def right_members(extract):
    return len(set(extract.people["id"]))


def net_paid(extract):
    """Bug: a reversal is dropped as a bad row, and the claim that it reverses stays."""
    claims = extract.claims.drop_duplicates()
    return cents(claims.loc[claims["amount"] > 0, "amount"])


def right_net_paid(extract):
    return cents(
        amount for _, amount in set(zip(extract.claims["claim_id"], extract.claims["amount"], strict=True))
    )


def paid_claims(extract):
    """Bug: a row that was sent twice is counted twice."""
    return int((extract.claims["amount"] > 0).sum())


def right_paid_claims(extract):
    return len({claim.claim_id for claim in extract.claims.itertuples() if claim.amount > 0})


def covered_days(extract):
    """Bug: cover is taken to run from the first start to the last end."""
    spans = extract.enrolment.groupby("id").agg(start=("start", "min"), end=("end", "max"))
    return int(((spans["end"] - spans["start"]).dt.days + 1).sum())


def right_covered_days(extract):
    periods = extract.enrolment.itertuples()
    return len(
        {
            (each.id, day)
            for each in periods
            for day in range(each.start.toordinal(), each.end.toordinal() + 1)
        }
    )


def look_back_years(extract):
    """Bug: the year before 29 February has no such day, so this raises."""
    return [date.replace(year=date.year - 1).year for date in extract.claims["date"]]


def right_look_back_years(extract):
    return [date.year - 1 for date in extract.claims["date"]]


def claims_by_year(extract):
    """Bug: the year is that of the ISO week, which differs for a few days round New Year."""
    return Counter(extract.claims["date"].dt.isocalendar()["year"])


def right_claims_by_year(extract):
    return Counter(date.year for date in extract.claims["date"])


def months_with_claims(extract):
    """Bug: the same month of different years is one month."""
    claims = extract.claims
    return claims.groupby([claims["id"], claims["date"].dt.month]).ngroups


def right_months_with_claims(extract):
    return len({(claim.id, claim.date.year, claim.date.month) for claim in extract.claims.itertuples()})


def claims_in_last_year_of_life(extract):
    """Bug: a claim dated after the death also counts."""
    joined = extract.claims.merge(extract.people[["id", "death"]], on="id")
    return int(((joined["death"] - joined["date"]).dt.days < 365).sum())


def right_claims_in_last_year_of_life(extract):
    deaths = {person.id: person.death for person in extract.people.itertuples() if pd.notna(person.death)}
    of_the_dead = [claim for claim in extract.claims.itertuples() if claim.id in deaths]
    return sum(0 <= (deaths[claim.id] - claim.date).days < 365 for claim in of_the_dead)


def amounts_in_cents(extract):
    """Bug: to save memory the amounts are single floats, which lose the cents of a large one."""
    return [cents([float(amount)]) for amount in extract.claims["amount"].astype("float32")]


def right_amounts_in_cents(extract):
    return [cents([amount]) for amount in extract.claims["amount"]]


def readmissions(visits):
    """Bug: a move to another ward counts as a readmission within 30 days."""
    rows = visits.drop_duplicates().sort_values(["id", "admission", "discharge"])
    since = rows["admission"] - rows.groupby("id")["discharge"].shift()
    return int((since <= pd.Timedelta(days=30)).sum())


def right_readmissions(visits):
    spells = {}
    for row in sorted(
        visits.itertuples(), key=lambda row: (row.admission, pd.isna(row.discharge), row.discharge)
    ):
        spells.setdefault(row.spell, [row.id, row.admission, None])[2] = row.discharge
    count = 0
    last_discharge = {}
    for id, admission, discharge in spells.values():
        if id in last_discharge and admission - last_discharge[id] <= pd.Timedelta(days=30):
            count += 1
        last_discharge[id] = discharge
    return count
