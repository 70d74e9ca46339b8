"""Who counts as having the outcome, when cover ends early, deaths are late, or the outcome is a claim."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from estimators.mortality.cohort import StudyCohort
from estimators.mortality.completeness import MONTH, shortfall_before
from estimators.mortality.estimator import fit_mortality
from estimators.mortality.options import StudyPeriod, Training
from sim.core.errors import InputError
from sim.core.streams import Streams

END = 1460
DEATH_RATE, ADMISSION_RATE = 0.12, 0.3


@cache
def insured(size=20_000):
    """Four years of constant rates. `death` is known for everyone."""
    rng = np.random.default_rng(0)
    death = np.ceil(rng.exponential(365 / DEATH_RATE, size))
    people = pd.DataFrame({"id": np.arange(size), "entry": 0, "exit": np.minimum(death, END)})
    people["death"] = np.where(death <= END, death, np.nan)
    parts = []
    for kind, rate, cost in (("visit", 2, 50), ("admission", ADMISSION_RATE, 1000)):
        ids = np.repeat(people["id"], rng.poisson(rate * people["exit"] / 365)).to_numpy()
        times = np.ceil(rng.random(len(ids)) * people["exit"].to_numpy()[ids])
        parts.append(pd.DataFrame({"id": ids, "time": times, "kind": kind, "cost": cost}))
    return pd.concat(parts, ignore_index=True), people


def data_set(people=None, events=None, complete_until=None, **period):
    events = insured()[0] if events is None else events
    people = insured()[1] if people is None else people
    cohort = StudyCohort.read(events, people, Training(), Streams(1), complete_until=complete_until)
    return cohort.data_set(StudyPeriod.parse(period), Streams(1))


def assert_rate(data, expected):
    se = np.sqrt(expected * (1 - expected) / len(data.people.rows))
    assert data.people.rate() == pytest.approx(expected, abs=3.5 * se)


def with_leavers(people, keep_deaths):
    leaves = np.ceil(np.random.default_rng(1).exponential(365 / 0.3, len(people)))
    left = leaves < people["exit"]
    return people.assign(
        exit=people["exit"].mask(left, leaves), death=people["death"].where(~left | keep_deaths)
    )


@pytest.mark.parametrize("horizon", [30, 365, 1000])
def test_the_risk_of_death_at_any_horizon(horizon):
    assert_rate(data_set(index_time=400, horizon=horizon), 1 - np.exp(-DEATH_RATE * horizon / 365))


@pytest.mark.parametrize("horizon", [30, 365])
def test_cover_that_ends_in_the_month_before_a_death_loses_no_death(horizon):
    people = insured()[1]
    early = people["death"].notna() & (people["id"] % 2 == 0)
    ended = people.assign(exit=people["exit"].mask(early, np.maximum(people["exit"] // 30 * 30 - 1, 0)))
    found, right = (data_set(table, index_time=380, horizon=horizon) for table in (ended, people))
    assert found.people.rate() == right.people.rate()
    assert "count as covered until they died" in found.notes[0]


@pytest.mark.parametrize("keep_deaths", [True, False])
def test_leavers_give_the_right_risk_whether_or_not_their_deaths_are_known(keep_deaths):
    data = data_set(with_leavers(insured()[1], keep_deaths), index_time=365, horizon=900)
    assert_rate(data, 1 - np.exp(-DEATH_RATE * 900 / 365))
    assert ("people who left during the target period" in data.left_out) != keep_deaths


def test_a_person_with_a_gap_counts_by_the_period_that_holds_the_index_date():
    rows = [(-4, 0, 100), (-4, 300, END), (-3, 0, 400), (-3, 500, END), (-2, 0, 800), (-2, 1200, END)]
    people = pd.concat([insured()[1], pd.DataFrame(rows, columns=["id", "entry", "exit"])], ignore_index=True)
    assert list(data_set(people, index_time=730).people.rows[:2]) == [0, 2]
    assert list(data_set(people, index_time=730, outcome="admission").people.rows[:2]) != [0, 2]
    with pytest.raises(InputError, match="appears more than once"):
        data_set(pd.concat([people, people[:1]]))


def unreported(mean_delay):
    people = insured()[1]
    late = people["death"] + np.random.default_rng(2).exponential(mean_delay, len(people)) > END
    return people.assign(exit=people["exit"].mask(late, END), death=people["death"].mask(late))


@pytest.mark.parametrize("mean_delay", [45, 120])
def test_the_default_year_is_one_whose_deaths_are_reported(mean_delay):
    data = data_set(unreported(mean_delay))
    assert data.index_time < END - 365 - mean_delay
    assert data.people.rate() == pytest.approx(data_set(index_time=data.index_time).people.rate(), rel=0.05)
    assert "not all to have been reported" in data.notes[-1]
    assert data_set().index_time == END - 365


def test_deaths_that_stop_over_two_years_before_the_end_are_traced_to_where_they_stop():
    people = insured()[1]
    unknown = people["death"] > END - 26 * MONTH
    people = people.assign(exit=people["exit"].mask(unknown, END), death=people["death"].mask(unknown))
    data = data_set(people, horizon=180)
    assert data.index_time + 180 <= END - 26 * MONTH
    assert_rate(data, 1 - np.exp(-DEATH_RATE * 180 / 365))


def test_a_year_with_unreported_deaths_is_refused_unless_they_are_said_to_be_complete():
    with pytest.raises(InputError, match=r"rate of deaths is \d+% of what it was.*complete_until"):
        data_set(unreported(120), index_time=END - 365)
    assert data_set(unreported(120), complete_until=END).index_time == END - 365
    assert data_set(complete_until=1000).index_time == 635


def test_complete_deaths_with_seasons_are_seldom_taken_for_late():
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(300):
        times = rng.uniform(0, END, int(10 ** rng.uniform(2, 5)))
        winter = 1 + 0.2 * np.cos(2 * np.pi * (times / 365 + rng.random()))
        times = times[rng.random(len(times)) < winter / 1.2]
        alarms += shortfall_before(END, times, np.zeros(1), np.full(1, END + MONTH)) is not None
    assert alarms <= 3


def test_death_competes_with_an_admission():
    total = DEATH_RATE + ADMISSION_RATE
    expected = ADMISSION_RATE / total * (1 - np.exp(-2 * total))
    assert_rate(data_set(index_time=365, horizon=730, outcome="admission"), expected)
    people = with_leavers(insured()[1], keep_deaths=False)
    events = insured()[0]
    events = events[events["time"] <= people["exit"].to_numpy()[events["id"]]]
    assert_rate(data_set(people, events, index_time=365, horizon=730, outcome="admission"), expected)


def test_a_cost_is_net_of_reversals_and_a_reversed_claim_is_no_outcome():
    events, people = insured()
    inside = events[(events["time"] >= 400) & (events["time"] < 490)]
    costly = data_set(index_time=400, horizon=90, outcome="cost > 1020").people
    totals = inside.groupby("id")["cost"].sum()
    assert set(costly.rows[costly.outcome]) == set(totals.index[totals > 1020])
    undone = inside[(inside["kind"] == "admission") & (inside["id"] % 2 == 0)]
    events = pd.concat([events, undone.assign(cost=-1000)])
    admitted = data_set(people, events, index_time=400, horizon=90, outcome="admission").people
    assert set(admitted.rows[admitted.outcome] % 2) == {1}


def test_late_claims_move_the_default_period_of_a_claims_outcome():
    events = insured()[0]
    arrived = events[events["time"] + np.random.default_rng(3).exponential(60, len(events)) <= END]
    assert data_set(events=arrived, outcome="admission").index_time < END - 365 - 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "admision"}, "Did you mean 'admission'"),
        ({"outcome": "cost > lots"}, "cost_above"),
        ({"outcome": "admission", "design": "death_anchored"}, "only death"),
        ({"outcome": "cost > 1e9"}, "The 0 cases"),
        ({"horizon": 2000}, "after the data do"),
        ({"groups": ["regoin"]}, "no column 'regoin'"),
        ({"split": (0.7, 0.2, 0.1), "folds": 3}, "not cross-validated"),
    ],
)
def test_impossible_outcomes_get_a_message(options, message):
    with pytest.raises(InputError, match=message):
        fit_mortality(*insured(2000), learner="logistic", **options)
