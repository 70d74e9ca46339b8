import random
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, find, given, settings
from hypothesis import strategies as st
from hypothesis.errors import NoSuchExample

from sim import state_at, strategies

PIPELINE = runpy.run_path(str(Path(__file__).with_name("claims_pipeline.py")))
BUGS = [name.removeprefix("right_") for name in PIPELINE if name.startswith("right_")]
DRAWING = [Phase.generate]


def counterexample(bug, seed, phases):
    """What the default strategy finds within 100 examples, or None."""

    def is_wrong(extract):
        right = PIPELINE[f"right_{bug}"](extract)
        try:
            return PIPELINE[bug](extract) != right
        except ValueError:
            return True

    strategy = strategies.hospital_extracts() if bug == "readmissions" else strategies.claims_extracts()
    limits = settings(
        max_examples=100, phases=phases, derandomize=False, suppress_health_check=list(HealthCheck)
    )
    try:
        return find(strategy, is_wrong, settings=limits, random=random.Random(seed))
    except NoSuchExample:
        return None


def rows(found):
    return len(found) if isinstance(found, pd.DataFrame) else sum(map(len, found))


def test_the_defaults_find_nine_of_ten_bugs():
    assert len(BUGS) == 10
    assert sum(counterexample(bug, 0, DRAWING) is not None for bug in BUGS) >= 9


@pytest.mark.slow
def test_how_often_the_bugs_are_found_and_how_far_they_shrink():
    found = pd.DataFrame(
        {bug: [counterexample(bug, seed, DRAWING) is not None for seed in range(20)] for bug in BUGS}
    )
    shrunk = {bug: counterexample(bug, found[bug].idxmax(), [*DRAWING, Phase.shrink]) for bug in BUGS}
    sizes = {bug: rows(example) for bug, example in shrunk.items()}
    print(found.sum().to_dict(), found.sum(axis=1).value_counts().to_dict(), sizes)
    assert (found.sum(axis=1) >= 9).all()
    assert max(sizes.values()) <= 5


def on_days(tables, test):
    dates = [
        table[name].dropna()
        for table in tables
        for name in table.select_dtypes("datetime")
        if name != "birth"
    ]
    return any(test(column.dt.strftime("%m-%d")).any() for column in dates)


def joined(extract):
    return extract.claims.merge(extract.people, on="id")


CLAIMS_MESS = {
    "reversals": lambda extract: (extract.claims["amount"] < 0).any(),
    "duplicates": lambda extract: extract.claims.duplicated().any(),
    "gaps": lambda extract: extract.enrolment["id"].duplicated().any(),
    "after_death": lambda extract: (joined(extract)["date"] > joined(extract)["death"]).any(),
    "year_ends": lambda extract: on_days(extract, lambda days: (days >= "12-29") | (days <= "01-03")),
    "leap_days": lambda extract: on_days(extract, lambda days: days == "02-29"),
    "leading_zeros": lambda extract: extract.people["id"].str.startswith("0").any(),
    "extreme_amounts": lambda extract: not extract.claims["amount"].abs().between(1, 1000).all(),
}
VISITS_MESS = {
    "moves": lambda visits: (visits.groupby("spell")["ward"].nunique() > 1).any(),
    "readmissions": lambda visits: (visits.groupby("id")["spell"].nunique() > 1).any(),
    "unfinished": lambda visits: visits["discharge"].isna().any(),
    "zero_stays": lambda visits: (visits["admission"] == visits["discharge"]).any(),
    "duplicates": lambda visits: visits[visits["admission"] != visits["discharge"]].duplicated().any(),
    "year_ends": lambda visits: on_days([visits], lambda days: (days >= "12-29") | (days <= "01-03")),
    "leap_days": lambda visits: on_days([visits], lambda days: days == "02-29"),
    "leading_zeros": lambda visits: visits["id"].str.startswith("0").any(),
}
EXTRACTS = [(strategies.claims_extracts, CLAIMS_MESS), (strategies.hospital_extracts, VISITS_MESS)]


@pytest.mark.parametrize(("strategy", "messes"), EXTRACTS)
def test_each_mess_is_reached(strategy, messes):
    for has_mess in messes.values():
        assert has_mess(find(strategy(), has_mess, settings=settings(max_examples=200, phases=DRAWING)))


@pytest.mark.parametrize(("strategy", "messes"), EXTRACTS)
@settings(max_examples=60)
@given(st.data())
def test_a_mess_that_is_switched_off_never_appears(strategy, messes, data):
    off = data.draw(st.sets(st.sampled_from(sorted(messes)), min_size=3))
    extract = data.draw(strategy(**dict.fromkeys(off, False)))
    assert not [name for name in off if messes[name](extract)]


@given(strategies.claims_extracts(after_death=False))
def test_claims_lie_within_cover_and_reversals_cancel(extract):
    claims = extract.claims.drop_duplicates()
    pairs = claims.reset_index().merge(extract.enrolment, on="id")
    assert sorted(pairs.loc[pairs["date"].between(pairs["start"], pairs["end"]), "index"]) == list(
        claims.index
    )
    by_claim = claims.groupby("claim_id")["amount"]
    assert ((by_claim.sum() == 0) == (by_claim.size() == 2)).all()


@given(strategies.hospital_extracts(duplicates=False))
def test_no_patient_is_in_two_wards_at_once(visits):
    ordered = visits.sort_values(["id", "admission", "discharge"])
    previous = ordered.groupby("id")[["spell", "discharge"]].shift()
    moved = previous["spell"] == ordered["spell"]
    readmitted = previous["spell"].notna() & ~moved
    assert (ordered["admission"] == previous["discharge"])[moved].all()
    assert (ordered["admission"] > previous["discharge"])[readmitted].all()


@settings(max_examples=10)
@given(strategies.simulated_cohorts(), strategies.simulated_stays())
def test_simulated_tables_come_with_their_truth(cohort, ward):
    events = cohort.tables["events"]
    states = state_at(cohort.tables["path"], events["id"], events["time"])
    assert set(states) <= set(cohort.model.states)
    assert set(ward.tables["stays"]["destination"].dropna()) <= set(ward.model.exits)


@settings(max_examples=10)
@given(strategies.simulated_joint_cohorts(), strategies.simulated_networks())
def test_simulated_markers_and_visits_are_of_their_model(cohort, hospital):
    assert np.isin(cohort.tables["measurements"]["id"], cohort.tables["people"]["id"]).all()
    assert set(hospital.tables["visits"]["ward"]) <= set(hospital.model.wards)
